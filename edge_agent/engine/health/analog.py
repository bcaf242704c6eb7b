"""A sensor that measures a value."""

from typing import Any

from edge_agent.config.fusion import Fusion
from edge_agent.config.sensor import Sensor
from edge_agent.engine.health import limits
from edge_agent.engine.health.condition import Disturbance
from edge_agent.engine.health.limits import MAX_RISE, MIN_RISE, NOISE_WIDTHS
from edge_agent.engine.health.monitor import Monitor
from edge_agent.engine.health.ordinary import OrdinaryRises, ZoneActivity
from edge_agent.engine.health.rise import Rise
from edge_agent.engine.health.signal import Signal, is_jump
from edge_agent.engine.health.signal_faults import Drift, Noise, OutOfRange, Spikes, Stuck
from edge_agent.engine.saved import NEVER, SavedMonitor
from edge_agent.inference.features import Running, pack_running

LOOK_EVERY = 64  # quiet readings, for the faults that take long to show


class AnalogMonitor(Monitor):
    __slots__ = (
        "drift", "high", "jumped", "learns", "low", "noise", "ordinary", "out_of_range", "readings", "rise", "signal",
        "spikes", "stuck",
    )  # fmt: skip

    def __init__(self, sensor: Sensor, fusion: Fusion, activity: ZoneActivity, now: float) -> None:
        super().__init__(sensor, fusion, activity, now)
        self.low, self.high = sensor.limits
        self.signal, self.rise, self.ordinary = Signal(sensor), Rise(), OrdinaryRises()
        self.learns = fusion.cwf.environment > 0
        self.out_of_range = OutOfRange(self.period is None)
        self.stuck = Stuck(self.period, self.low if sensor.current_loop else None)
        self.noise, self.spikes, self.drift = Noise(), Spikes(), Drift()
        self.checks += self.out_of_range, self.stuck, self.noise, self.spikes
        if sensor.kind != "heat":  # a thermometer that stays high for days is telling the truth
            self.checks += (self.drift,)
        self.readings, self.jumped = 0, False

    @property
    def level(self) -> float | None:
        return self.signal.level if self.has_value else None

    def factors(self, now: float) -> dict[str, float]:
        return self.reliability.factors(
            now, self.signal.creep, self.signal.jitter, self.ordinary.factor(now, self.rise)
        )

    def read(self, now: float, value: float, cached: bool = False) -> Running | None:
        signal = self.signal
        level = (value - signal.baseline) / (signal.alarm_at - signal.baseline)
        at_rest = level < MIN_RISE or level < NOISE_WIDTHS * signal.usual < MAX_RISE
        self.readings += 1
        if self.settled and at_rest and self.low <= value <= self.high and not cached and self.readings % LOOK_EVERY:
            if value == self.value:
                self.stuck.repeats += 1
            else:
                self.stuck.count_change(now)
            self.heard, self.value = now, value
            signal.update(now, value)
            return pack_running(signal.bounded, signal.fast, signal.medium, signal.slow, signal.usual, 0.0, 0.0)
        leaps = is_jump(level, *signal.last_levels)
        running = None if self._discards(now, value, leaps) else self._examine(now, value, cached)
        self.refresh(now)
        self.settled &= not self.out_of_range.strikes
        return running

    def expect_missed(self, now: float) -> None:
        """Kept readings come all at once. Each counts as a report period later, or a warm morning would be steep."""
        super().expect_missed(now)
        if (unseen := (self.period or limits.HOLD_S) - (now - self.signal.time)) > 0:
            self.signal.time -= unseen
            self.rise.began -= unseen

    def save(self, now: float) -> dict[str, Any]:
        analog = {
            "readings": self.readings,
            "jumped": self.jumped,
            "signal": self.signal.save(now),
            "rise": self.rise.save(now),
            "ordinary": self.ordinary.save(now),
            "out_of_range": self.out_of_range.save(),
            "stuck": self.stuck.save(now),
            "noise": self.noise.detail,
            "spikes": self.spikes.save(),
            "drift": self.drift.save(now),
        }
        return super().save(now) | {"analog": analog}

    def load(self, saved: SavedMonitor, then: float) -> None:
        super().load(saved, then)
        analog = saved["analog"]
        self.readings, self.jumped, self.noise.detail = analog["readings"], analog["jumped"], analog["noise"]
        self.signal.load(analog["signal"], then)
        self.rise.load(analog["rise"], then)
        self.ordinary.load(analog["ordinary"], then)
        self.out_of_range.load(analog["out_of_range"])
        self.stuck.load(analog["stuck"], then)
        self.spikes.load(analog["spikes"])
        self.drift.load(analog["drift"], then)

    def _discards(self, now: float, value: float, leaps: bool) -> bool:
        """A value from warming up, a chip's error value, or one beyond the range on the side no fire could cause."""
        if self.flags.is_warming(now):
            self.heard, self.silent.detail = now, None
        elif leaps and round(value, 4) in self.sensor.error_values:
            self.reject(now, f"{value:g} is what its chip sends in place of a reading", certain=True)
        elif (value > self.high) if self.signal.direction < 0 else (value < self.low):
            self.heard, self.silent.detail = now, None
            self.out_of_range.bad(self._side(value))
            if self.out_of_range.detail:
                self._lose_value()
        else:
            return False
        return True

    def _examine(self, now: float, given: float, cached: bool) -> Running:
        signal, exceedance, value = self.signal, self.exceedance, min(max(given, self.low), self.high)
        before, earlier = signal.last_levels
        was_climbing = self.rise.is_climbing(signal)
        is_tested = self._is_tested(now)
        level = signal.pass_over(now, value) if is_tested else signal.update(now, value)
        self.jumped = is_jump(level, before, earlier)
        if value != self.value:
            self.stuck.count_change(now)
        elif not cached and not is_tested:
            self.stuck.repeats += 1
        # After a rise, a value beyond the range is a sensor that a fire has saturated.
        from_rest = self.jumped and not was_climbing and not is_tested
        if value == given:
            self.out_of_range.good()
        elif from_rest:
            self.out_of_range.bad(self._side(given), certain=True)
        counts = self.condition.fault in (None, "silent") and not self.stuck.is_suspected
        self._accept(now, value, level, self.jumped, cached, counts)
        self._follow_rise(now)
        rising = level - before > limits.CLIMB and level >= Rise.threshold(signal)
        self.stuck.look(now, value, from_rest, exceedance.past, rising)
        self.noise.look(signal, exceedance)
        if not is_tested:
            self.spikes.look(self.readings, signal, exceedance)
        self.drift.look(now, signal)
        return self._running()

    def _is_tested(self, now: float) -> bool:
        """Test smoke looks like a spike, noise or a short, and is neither clean air nor the zone's ordinary life."""
        return self.inhibited == "walk_test" or now < self.tested_until

    def _follow_rise(self, now: float) -> None:
        signal, rise = self.signal, self.rise
        if not rise.is_over(signal):
            rise.follow(now, signal)
        elif rise.readings:
            if self._is_tested(now):
                signal.settle()
            elif self.learns and self.condition.trusted:
                self.ordinary.note_end(rise)
            rise.end()
        self.ordinary.learn_if_cleared(now, signal.creep, self.activity.alarming_at)
        signal.frozen = not rise.is_ambient(now, signal) or self.noise.detail is not None

    def _running(self) -> Running:
        signal, growth, persistence = self.signal, self.rise.growth, self.rise.high_s / limits.PERSISTENCE_S
        return pack_running(signal.bounded, signal.fast, signal.medium, signal.slow, signal.usual, growth, persistence)

    def _side(self, value: float) -> str:
        return f"the value is under {self.low:g}" if value < self.low else f"the value is over {self.high:g}"

    @property
    def _repeat_at(self) -> float:
        wait = limits.HELD_JUMP_S if self.jumped else limits.HOLD_S
        return self.signal.time + wait if self._is_held and self.rise.readings else NEVER

    def _repeat(self, now: float) -> Running | None:
        assert self.value is not None
        update = self.signal.pass_over if self._is_tested(now) else self.signal.update
        level, self.jumped = update(now, self.value), False
        self.exceedance.update(now, level, jumped=False, counts=not (self.condition.fault or self._is_set_aside))
        self._follow_rise(now)
        return self._running()

    def _healthy_weight(self, now: float) -> float:
        if not self.rise.readings or self.signal.level > limits.ORDINARY_BOUND:
            return 1.0
        return max(round(self.ordinary.factor(now, self.rise), 2), 0.01)

    def _disturbance(self, now: float, replayed: bool) -> Disturbance | None:
        signal, rise = self.signal, self.rise
        if not rise.readings:
            return None
        # The return to normal after a cold draught is not a rise.
        steep = self.sensor.kind == "heat" and (
            signal.level - max(signal.fast, 0) >= limits.STEEP_OVER_FAST
            or signal.level - max(signal.medium, 0) >= limits.STEEP_OVER_MEDIUM
        )
        return (super()._disturbance(now, replayed) or Disturbance(signal.level, self.jumped))._replace(
            steady=rise.readings > 1 and signal.level >= Rise.threshold(signal),
            growth=rise.growth,
            high_s=rise.high_s,
            steep=steep,
            danger=min(self._danger(signal.baseline), 0.99 if self.jumped else NEVER),
        )

    def _lose_value(self) -> None:
        super()._lose_value()
        self.signal.forget()
        self.rise.end()
