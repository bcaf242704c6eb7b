"""The faults of an analogue sensor: out of range, stuck, spikes, noise and drift.

A fire is not a fault. Each rule here stands back from a rise that is sustained or that another sensor shares.
"""

from typing import Any

from edge_agent.config.fusion import Fusion
from edge_agent.config.sensor import Sensor
from edge_agent.engine.health.monitor import OFTEN, REPEAT_STREAK, STRIKES, Group, Monitor
from edge_agent.engine.health.signal import DRIFT_PER_S, MAX_CREEP, Signal
from edge_agent.engine.saved import LONG_AGO, NEVER, SavedHistory, SavedMonitor, times

# A rise starts at a level that the sensor's own noise does not reach.
MIN_RISE, NOISE_WIDTHS, MAX_RISE = 0.1, 5.0, 0.8
CLIMB = 0.05
HOLD_S = 60.0  # a raised value that is reported only on change is scored again this often, so that it can age

STEP = 0.5
STUCK_REPEATS, STUCK_S, STUCK_SLOW_S = 3, 20.0, 120.0  # after a step
FLAT_REPEATS, FLAT_S, LIVELY_CHANGES = 60, 900.0, 20  # without one

SCATTER = frozenset({"spikes", "noise"})
NOISY, QUIET_AGAIN = 0.4, 0.25
SPIKE_READINGS, SPIKES, SPIKE_HALF_LIFE_READINGS = 2, 2.5, 300
RARE = 0.4  # spikes and noise pass the level in fewer of an episode's readings than this; a flickering flame, in more
DUTY_GAIN, SUSTAINED = 1 / 16, 0.55

DRIFT_OVER, SURGE = 0.4, 0.5
# Baselines that creep up within hours of each other show a hot day or a very slow fire, and not ageing.
CREEP_TOGETHER_S, CREEP_EXCUSED_S = 3 * 3600.0, 12 * 3600.0
STEEP_HEAT = 0.2  # above the two-minute average: 7 °C for the usual levels
MILD_HEAT = 0.6


class History:
    """What the fault rules remember."""

    __slots__ = (
        "changed",
        "count",
        "crept",
        "duty",
        "excursion",
        "longest_run",
        "moves",
        "peak",
        "range_strikes",
        "repeats",
        "rose",
        "spike_count",
        "spikes",
        "stepped",
    )

    def __init__(self) -> None:
        self.count = self.repeats = self.longest_run = self.moves = self.spike_count = self.excursion = 0
        self.stepped = False  # the present value was reached in one step from rest
        self.range_strikes = self.peak = self.spikes = self.duty = 0.0
        self.changed = self.rose = self.crept = LONG_AGO

    def save(self, now: float) -> dict[str, Any]:
        return {
            "count": self.count,
            "repeats": self.repeats,
            "longest_run": self.longest_run,
            "stepped": self.stepped,
            "moves": self.moves,
            "range_strikes": self.range_strikes,
            "peak": self.peak,
            "spikes": self.spikes,
            "spike_count": self.spike_count,
            "excursion": self.excursion,
            "duty": self.duty,
        } | times(now, changed=self.changed, rose=self.rose, crept=self.crept)

    def load(self, saved: SavedHistory, then: float) -> None:
        self.count, self.repeats, self.longest_run = saved["count"], saved["repeats"], saved["longest_run"]
        self.stepped, self.moves, self.range_strikes = saved["stepped"], saved["moves"], saved["range_strikes"]
        self.peak, self.spikes, self.spike_count = saved["peak"], saved["spikes"], saved["spike_count"]
        self.excursion, self.duty = saved["excursion"], saved["duty"]
        self.changed = then + saved.get("changed", LONG_AGO)
        self.rose = then + saved.get("rose", LONG_AGO)
        self.crept = then + saved.get("crept", LONG_AGO)


class AnalogMonitor(Monitor):
    __slots__ = ("high", "history", "low", "signal")

    def __init__(self, sensor: Sensor, fusion: Fusion, group: Group, now: float) -> None:
        super().__init__(sensor, fusion, group, now)
        self.signal, self.history = Signal(sensor), History()
        self.low, self.high = sensor.limits

    @property
    def level(self) -> float | None:
        return self.signal.level if self.has_value else None

    def factors(self, now: float) -> dict[str, float]:
        return self.reliability.factors(now, self.signal.creep, self.signal.jitter)

    def read(self, now: float, value: float, cached: bool = False) -> tuple[float, ...] | None:
        """Returns the running values that the features are made from, or None if the value is of no use."""
        signal, history = self.signal, self.history
        beyond = not self.low <= value <= self.high
        if beyond or not self.settled:
            if self._is_warming(now) or (beyond and (value > self.high) == (signal.direction < 0)):
                self._discard(now, value, beyond)
                return None
            value = min(max(value, self.low), self.high)

        before = signal.level
        level = signal.update(now, value)
        history.count += 1
        if value != self.value:
            if history.repeats > history.longest_run and not history.stepped:
                history.longest_run = history.repeats
            history.repeats, history.changed, history.stepped = 0, now, False
        elif not cached:
            history.repeats += 1

        at_rest = level < MIN_RISE or level < NOISE_WIDTHS * signal.usual < MAX_RISE
        if self.settled and at_rest and signal.jitter < NOISY and not cached and history.count & 15:
            self.heard, self.value = now, value
        else:
            # Every sixteenth quiet reading comes here too, for the faults that take long to show.
            self._examine(now, value, before, beyond, cached)
        return signal.bounded, signal.fast, signal.medium, signal.slow, signal.usual

    def due(self, now: float) -> float:
        return min(super().due(now), max(self._hold_at, now))

    def hold(self, now: float) -> tuple[float, ...] | None:
        if now < self._hold_at or self.value is None:
            return None
        signal, before = self.signal, self.signal.level
        signal.update(now, self.value)
        self._follow_rise(now, before)
        return signal.bounded, signal.fast, signal.medium, signal.slow, signal.usual

    def save(self, now: float) -> dict[str, Any]:
        return super().save(now) | {"signal": self.signal.save(now), "history": self.history.save(now)}

    def load(self, state: SavedMonitor, then: float) -> None:
        super().load(state, then)
        self.signal.load(state["signal"], then)
        self.history.load(state["history"], then)
        if self.history.crept > LONG_AGO:
            self.group.creeping[self] = self.history.crept

    @property
    def _hold_at(self) -> float:
        return self.signal.time + HOLD_S if self.period is None and self.risen and not self.exceedance.past else NEVER

    @property
    def _rise(self) -> float:
        return min(max(MIN_RISE, NOISE_WIDTHS * self.signal.usual), MAX_RISE)

    @property
    def _stays_past(self) -> bool:
        """For longer, or more often, than spikes and noise do."""
        return self.exceedance.past and (self.exceedance.streak >= REPEAT_STREAK or self.history.duty > OFTEN)

    def _discard(self, now: float, value: float, beyond: bool) -> None:
        """A value from warming up, or one beyond the range on the side that no fire could cause."""
        self.heard = now
        self.faults.pop("silent", None)
        if beyond and not self._is_warming(now):
            self.history.range_strikes = min(self.history.range_strikes + 1, STRIKES)
            if self.history.range_strikes >= STRIKES or self.period is None:
                self._blame_range(value)
                self._lose_value()
        self.refresh(now)

    def _examine(self, now: float, value: float, before: float, beyond: bool, cached: bool) -> None:
        history, level, rise = self.history, self.signal.level, self._rise
        if not self.has_value:
            before = 0.0
        was_climbing = before >= rise and (not self.risen or now - self.climbed <= self.share_window)
        if not history.repeats:
            history.stepped = level - before >= STEP and level >= rise and not was_climbing
            self.shared &= not history.stepped  # an earlier rise's partner does not vouch for this one
        self._accept(now, value, level >= 1, cached)
        self._judge_range(value, beyond, was_climbing)
        self._follow_rise(now, before)
        self._judge_stuck(now)
        self._judge_scatter()
        self.refresh(now)
        if history.range_strikes:
            self.settled = False

    def _follow_rise(self, now: float, before: float) -> None:
        signal, history, level, rise = self.signal, self.history, self.signal.level, self._rise
        if level >= 1 or (level >= rise and before >= rise):
            has_stayed = self._stays_past and not SCATTER.isdisjoint(self.faults)
            # After a gap, a broken sensor's same old value is no new rise.
            is_new = not self.risen and not (history.repeats and self.faults)
            if is_new or has_stayed or (self.risen and level > history.peak + CLIMB):
                history.peak, history.rose = level, history.rose if self.risen else now
                self._climb(now)
        elif level < rise / 2 or (level < rise and signal.fast < rise / 2):
            self._settle(now)
        # A rise that has averaged less than the drift rate, a plateau for one, is the new ambient.
        is_ambient = not self.risen or history.peak * (1 - signal.creep) < DRIFT_PER_S * (now - history.rose)
        is_ambient &= level < 1
        signal.frozen = not is_ambient or "noise" in self.faults
        self._judge_drift(now, is_ambient)

    def _judge_range(self, value: float, beyond: bool, was_climbing: bool) -> None:
        history = self.history
        if beyond and not history.repeats and not was_climbing and not self.shared:
            self._blame_range(value)
        elif history.range_strikes and not beyond:
            history.range_strikes = 0 if self.period is None else history.range_strikes - 0.5
            if history.range_strikes <= STRIKES - 1:
                self.faults.pop("out_of_range", None)

    def _blame_range(self, value: float) -> None:
        self.history.range_strikes = STRIKES
        side = f"under {self.low:g}" if value <= self.low else f"over {self.high:g}"
        self.faults.setdefault("out_of_range", f"the value is {side}")

    def _judge_stuck(self, now: float) -> None:
        history = self.history
        if "stuck" in self.faults:
            history.moves += not history.repeats or (history.moves > 0 and not self.exceedance.past)
            # One that was merely flat and now climbs is alive, and there is no time to wait.
            if history.moves >= STRIKES or (history.moves and self.climbed == now and not self.exceedance.streak > 1):
                del self.faults["stuck"]
            return
        if not history.repeats or self.shared or self.period is None:
            return
        flat_for = now - history.changed
        lively = history.count - history.repeats > LIVELY_CHANGES * (1 + history.longest_run / 4)
        if history.stepped and (self.exceedance.past or lively):
            soon = history.repeats >= STUCK_REPEATS and flat_for >= min(STUCK_S, 10 * self.period)
            stuck = soon or flat_for >= STUCK_SLOW_S
        else:
            long = history.repeats >= max(FLAT_REPEATS, 10 * history.longest_run) and flat_for >= FLAT_S
            stuck = long and lively and not self.exceedance.past
        if stuck:
            history.moves = 0
            self.faults["stuck"] = f"the value stays at {self.value:g}"

    def _judge_scatter(self) -> None:
        """Spikes and noise."""
        history, exceedance, jitter = self.history, self.exceedance, self.signal.jitter
        history.duty += (exceedance.past - history.duty) * DUTY_GAIN
        spikes = history.spikes * 0.5 ** ((history.count - history.spike_count) / SPIKE_HALF_LIFE_READINGS)
        rare = exceedance.share < RARE and not self.shared
        if exceedance.past:
            history.excursion = exceedance.streak
        elif exceedance.streak == SPIKE_READINGS + 2 and history.excursion:
            # Only a fall to well under the level is a spike: smoke that hovers about the level crosses it too.
            if history.excursion <= SPIKE_READINGS and rare and self.signal.level < STEP and self.signal.slow < STEP:
                spikes = history.spikes = min(spikes + 1, 2 * SPIKES)
                history.spike_count = history.count
            history.excursion = 0

        if history.duty > SUSTAINED or self.shared:
            history.spikes = spikes = jitter = 0.0
        if spikes >= SPIKES:
            self.faults.setdefault("spikes", "single readings keep jumping past the level")
        elif spikes < 1:
            self.faults.pop("spikes", None)
        if jitter >= NOISY and rare:
            self.faults.setdefault("noise", "the readings scatter widely")
        elif jitter < QUIET_AGAIN:
            self.faults.pop("noise", None)
        if not self.faults and not exceedance.readings:
            self.has_warned = False

    def _judge_drift(self, now: float, is_ambient: bool) -> None:
        """The baseline follows only slow change, so one that has crept to its limit has drifted."""
        signal, history, creeping, creep = self.signal, self.history, self.group.creeping, self.signal.creep
        if creep >= MAX_CREEP / 2:
            history.crept = creeping.setdefault(self, now)
        elif creeping.pop(self, None) is not None:
            history.crept = LONG_AGO
        if creep >= MAX_CREEP and is_ambient:
            if not self._creeps_in_company(now):
                self.faults.setdefault("drift", "the clean-air value has crept half way to the alarm level")
        elif creep < DRIFT_OVER or signal.medium - signal.slow > SURGE:
            self.faults.pop("drift", None)

    def _creeps_in_company(self, now: float) -> bool:
        crept = self.history.crept
        return now - crept < CREEP_EXCUSED_S and any(
            other is not self and abs(time - crept) < CREEP_TOGETHER_S and not other.faults
            for other, time in self.group.creeping.items()
        )

    def _can_vouch(self, now: float) -> bool:
        """What was taken for a fault can still turn out to be the start of a fire."""
        faults, exceedance = self.faults.keys(), self.exceedance
        if not faults:
            excusable = True
        elif faults <= {"stuck", "out_of_range"}:
            excusable = self.history.stepped or exceedance.past
        elif faults <= SCATTER:
            excusable = self._stays_past
        else:
            excusable = faults == {"drift"} and self.signal.fast - self.signal.slow > SURGE / 2
        return excusable and self._is_heeded(now)

    def _is_steep(self) -> bool:
        """The rate-of-rise rule of a heat detector. The return to normal after a cold draught is not a rise."""
        signal = self.signal
        return self.sensor.kind == "heat" and self.risen and signal.level - max(signal.medium, 0) >= STEEP_HEAT

    def _is_mild(self) -> bool:
        return self.sensor.kind == "heat" and self.signal.level < MILD_HEAT

    def _lose_value(self) -> None:
        super()._lose_value()
        self.signal.forget()
