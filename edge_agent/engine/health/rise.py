"""An analogue sensor's present rise: whether it keeps growing, and how long it has been high."""

import math
from typing import Any

from edge_agent.engine.health import limits
from edge_agent.engine.health.signal import Signal
from edge_agent.engine.saved import LONG_AGO, SavedRise, times


class Rise:
    """A fire grows, and a nuisance climbs quickly and levels off. So a climb counts only up to a slow rate."""

    __slots__ = (
        "allowance",
        "began",
        "climb_s",
        "creep",
        "crest",
        "growth",
        "high_s",
        "most_growth",
        "peak",
        "readings",
        "time",
    )

    def __init__(self) -> None:
        self.end()

    def end(self) -> None:
        self.readings = 0
        self.began = self.time = LONG_AGO
        self.creep = 0.0  # the baseline's, at the start
        self.allowance = self.climb_s = 0.0
        self.crest = self.peak = self.growth = self.most_growth = self.high_s = 0.0

    @staticmethod
    def threshold(signal: Signal) -> float:
        return min(max(limits.MIN_RISE, limits.NOISE_WIDTHS * signal.usual), limits.MAX_RISE)

    def is_over(self, signal: Signal) -> bool:
        threshold = self.threshold(signal)
        return signal.level < (threshold / 2 if self.readings and signal.fast >= threshold / 2 else threshold)

    def is_climbing(self, signal: Signal) -> bool:
        step = signal.level - signal.before - 3 * signal.usual
        return self.readings > 0 and max(step, signal.fast - signal.medium) > limits.CLIMB

    def is_ambient(self, now: float, signal: Signal) -> bool:
        """A rise that has averaged less than the baseline's own rate, a plateau for one, is the new clean air."""
        slow = self.peak * (1 - signal.creep) < limits.BASELINE_PER_S * (now - self.began)
        return signal.level < 1 and (self.readings < 2 or slow)

    def follow(self, now: float, signal: Signal) -> None:
        """Take a reading of a rise that is not over."""
        self.readings += 1
        elapsed, self.time = now - self.time, now
        if self.readings == 1:
            self.began, self.crest, self.creep = now, signal.fast, signal.creep
            # A noisy sensor has been climbing for some time when it first stands out.
            self.growth = max(min(signal.fast, signal.medium, signal.before) - max(signal.slow, 0.0), 0.0)
            return
        held = min(signal.level, signal.before)  # what two readings agree on, so that a spike adds nothing
        step_s = min(elapsed, limits.LONGEST_STEP_S)
        self.growth *= math.exp(-elapsed / limits.GROWTH_FADES_S)
        rate = limits.FULL_GROWTH_PER_S * min(self.climb_s / limits.FULL_GROWTH_AFTER_S, 1)
        self.allowance += max(rate, limits.FIRST_GROWTH_PER_S) * step_s
        if signal.fast > self.crest:
            gain = min(signal.fast - self.crest, self.allowance)
            self.growth, self.allowance, self.crest = self.growth + gain, self.allowance - gain, signal.fast
        elif (fall := self.crest - limits.RIPPLE - signal.fast) > 0:
            self.growth, self.crest = max(self.growth - fall, 0.0), self.crest - fall
        self.climb_s += step_s
        if self.allowance > limits.SAVED_GROWTH:  # it has levelled off
            self.allowance, self.climb_s = limits.SAVED_GROWTH, 0.0
        if held >= limits.HIGH:
            self.high_s = min(self.high_s + step_s, limits.PERSISTENCE_S)
        elif signal.level < limits.HIGH_NO_MORE:
            self.high_s = 0.0
        self.peak, self.most_growth = max(self.peak, held), max(self.most_growth, self.growth)

    def save(self, now: float) -> dict[str, Any]:
        shape = {"crest": self.crest, "peak": self.peak, "growth": self.growth, "most_growth": self.most_growth}
        rest = {"readings": self.readings, "creep": self.creep, "high_s": self.high_s}
        rest |= {"allowance": self.allowance, "climb_s": self.climb_s}
        return shape | rest | times(now, began=self.began, time=self.time)

    def load(self, saved: SavedRise, then: float) -> None:
        self.crest, self.peak = saved["crest"], saved["peak"]
        self.allowance, self.climb_s = saved["allowance"], saved["climb_s"]
        self.growth, self.most_growth = saved["growth"], saved["most_growth"]
        self.readings, self.creep, self.high_s = saved["readings"], saved["creep"], saved["high_s"]
        self.began, self.time = then + saved.get("began", LONG_AGO), then + saved.get("time", LONG_AGO)
