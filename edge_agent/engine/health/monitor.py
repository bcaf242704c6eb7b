"""What is watched on every sensor. A monitor shows each message to the sensor's checks, and sums up their verdicts."""

from typing import Any

from edge_agent.config.fusion import Fusion
from edge_agent.config.sensor import Sensor
from edge_agent.engine.alarms.policy import SLOW_REPORT_S
from edge_agent.engine.health import limits
from edge_agent.engine.health.condition import Condition, Disturbance
from edge_agent.engine.health.device_faults import Check, InvalidPayloads, LowSupply, Offline, Silent, Trouble
from edge_agent.engine.health.exceedance import Exceedance
from edge_agent.engine.health.flags import Flags
from edge_agent.engine.health.ordinary import ZoneActivity
from edge_agent.engine.health.reliability import Reliability
from edge_agent.engine.saved import LONG_AGO, NEVER, SavedMonitor, times
from edge_agent.events import Fault, State, Suppression
from edge_agent.inference.features import Running
from edge_agent.readings import Flag

NO_READING: frozenset[Fault] = frozenset({"offline", "silent", "invalid", "covered", "corrupt"})
NOT_WATCHING: frozenset[Fault] = NO_READING | {"out_of_range", "frozen", "stuck", "moved"}


class Monitor:
    """Subclasses take the readings. After any change, `refresh` brings `condition` up to date."""

    __slots__ = (
        "activity", "armed", "cached", "checks", "condition", "exceedance", "flags", "guarded_until", "has_value",
        "heard", "inhibited", "invalid", "late", "live_past", "period", "reliability", "sensor", "settled", "silent",
        "stale", "supply", "tested_until", "value",
    )  # fmt: skip

    def __init__(self, sensor: Sensor, fusion: Fusion, activity: ZoneActivity, now: float) -> None:
        self.sensor, self.activity, self.period = sensor, activity, sensor.report_seconds
        self.flags, self.exceedance = Flags(sensor.warm_up), Exceedance(self.period)
        self.reliability = Reliability(sensor.cwf, fusion)
        self.silent, self.invalid = Silent(sensor.silence_limit, now), InvalidPayloads(self.period is None)
        self.supply = LowSupply(self.flags, sensor.supply_min)
        # The first verdict is the one reported.
        self.checks: tuple[Check, ...] = (
            Offline(self.flags),
            self.silent,
            self.invalid,
            Trouble(self.flags),
            self.supply,
        )
        self.condition = Condition()
        self.inhibited: Suppression | None = None
        self.settled = False  # healthy and at rest, so that a quiet reading needs no further thought
        self.armed = NEVER  # the deadline that the engine holds for this sensor
        self.value: float | None = None
        self.has_value = self.cached = self.late = self.stale = False
        self.live_past: int | None = None  # live readings past the level since one under it; None if none was seen
        self.heard = self.guarded_until = LONG_AGO
        self.tested_until = LONG_AGO  # until when it may still show a walk test that has ended

    @property
    def level(self) -> float | None:
        """0 at rest and 1 at the alarm level."""
        return self.value

    def factors(self, now: float) -> dict[str, float]:
        return self.reliability.factors(now)

    def read(self, now: float, value: float, cached: bool = False) -> Running | None:
        """Take a number. Returns None if it is of no use, as any is to a camera."""
        self.reject(now, "a number is not a frame")
        self.refresh(now)
        return None

    def hear(self, now: float) -> None:
        """A message without a value. That is life for a sensor that reports on change, and not for a periodic one."""
        if self.period is None:
            self.heard, self.silent.detail = now, None

    def reject(self, now: float, reason: str, certain: bool = False) -> None:
        self.heard, self.silent.detail = now, None
        if self.flags.is_warming(now):
            return  # it has said that it has no reading yet, and a warm-up that never ends is a fault of its own
        self.invalid.bad(reason, certain)
        if self.invalid.detail:
            self._lose_value()

    def take_supply(self, volts: float) -> bool:
        """Returns whether anything may have changed."""
        before = self.supply.detail
        self.supply.look(volts)
        return self.supply.detail != before

    def take_flag(self, now: float, flag: Flag) -> None:
        if not self.flags.take(now, flag):
            return
        if flag.name == "warming":
            self._lose_value()
            if flag.raised:  # "no reading" may have come just before the word that explains it
                self.invalid.detail, self.invalid.strikes = None, 0.0
        elif flag.name == "offline" and not self.exceedance.past:
            self.live_past = None

    def due(self, now: float) -> float:
        """The next time at which the condition may change with no message."""
        silence = NEVER if self.silent.detail else self.silent.due(self.heard)
        test = self.tested_until if now < self.tested_until else NEVER
        return max(min(silence, test, self.flags.next_change(now), self._repeat_at), now)

    def wake(self, now: float) -> Running | None:
        """A deadline has come. Returns running values if it is time to score a held value again."""
        self.silent.look(now, self.heard)
        if self.silent.detail:  # its past is kept, or a sensor that is merely late could never bear out a jump
            self.has_value, self.live_past = False, None
        return self._repeat(now) if now >= self._repeat_at else None

    def expect_missed(self, now: float) -> None:
        """The next reading was kept by the broker. If it is past the level, nobody saw it get there."""
        self.live_past, self.settled = None, False

    def note_reset(self, now: float, alarm_since: float) -> None:
        """Only a sensor that was in alarm can have left an old alarm in a cache."""
        if self.exceedance.past or self.exceedance.last_past >= alarm_since - limits.RECURS_WITHIN_S:
            self.guarded_until = now + limits.REPLAY_GUARD_S
        if self.live_past:
            self.live_past = None  # one rise warrants one shutdown

    def note_test_end(self, now: float, shows_until: float) -> None:
        """While a walk test may still show, the sensor learns nothing and counts towards no shutdown."""
        self.tested_until, self.activity.alarming_at = shows_until, now
        if shows_until > LONG_AGO and not self.exceedance.past:
            self.exceedance.forget()

    def refresh(self, now: float) -> Condition:
        """Returns the very same object while nothing has changed."""
        faults = {check.fault: detail for check in self.checks if (detail := check.verdict(now))}
        fault = next(iter(faults), None)
        if fault and self.condition.fault is None:
            self.reliability.note_failure(now)
        warming, past = self.flags.is_warming(now), self.has_value and self.exceedance.past
        in_test = now < self.flags.test_until and self.inhibited != "shelved"
        suppressed: Suppression | None = "test" if in_test else self.inhibited
        # A detector's own alarm stands whatever else it says of itself, unless it is gone.
        insists = past and self.sensor.binary
        meaningful = self.has_value and "offline" not in faults and (insists or not warming)
        usable = meaningful and not suppressed and (insists or NO_READING.isdisjoint(faults))
        replayed = self.cached and now < self.guarded_until
        trusted = usable and not replayed and (insists or not faults)
        disturbance = self._disturbance(now, replayed) if meaningful else None
        condition = Condition(
            "faulty" if fault else "warming" if warming else "ok",
            fault,
            faults[fault] if fault else "",
            suppressed,
            self._healthy_weight(now) if trusted else self.reliability.weight(self.factors(now)) if usable else 0.0,
            not self._is_set_aside and not warming and NOT_WATCHING.isdisjoint(faults),
            trusted,
            past,
            disturbance._replace(stale=True) if disturbance and self.stale else disturbance,
        )
        if condition.disturbance or self.condition.disturbance:
            self.activity.note(now, self.sensor.kind, self.condition, condition)
        at_rest = not (
            faults or self.stale or condition.disturbance or self.invalid.strikes or self.exceedance.readings
        )
        self.settled = trusted and at_rest and self.live_past == 0
        if condition != self.condition:
            self.condition = condition
        return self.condition

    def resume(self, now: float, downtime: float, incident: State | None) -> None:
        """After a time in which nobody listened. `incident` is the state of its zone's, if one is open.

        A restart must not clear an incident, so it keeps its evidence until the sensors speak or fall silent. Nor must
        an old value turn an urgent warning into a fire. A sensor that was shelved in alarm keeps the alarm, which it
        may not say again. After a long stop that is a fire only for a detector that is still shelved.
        """
        self.silent.listening_since, self.live_past = now, None
        is_silent = downtime > self.silent.limit
        is_old_alarm = self.exceedance.past and downtime > limits.EXCEEDANCE_S
        was_shelved = self.condition.suppressed in ("shelved", "permit")
        if was_shelved and not is_silent and (self.sensor.binary or self.period is None):
            self.stale |= is_old_alarm and not (self.sensor.binary and self.inhibited)
        elif is_silent or is_old_alarm:
            if incident is None:
                self._lose_value()
            self.stale |= incident == "warning"

    def save(self, now: float) -> dict[str, Any]:
        return {
            "value": self.value,
            "has_value": self.has_value,
            "cached": self.cached,
            "late": self.late,
            "stale": self.stale,
            "live_past": self.live_past,
            "flags": self.flags.save(now),
            "silent": self.silent.detail,
            "invalid": self.invalid.save(),
            "supply": self.supply.save(),
            "exceedance": self.exceedance.save(now),
            "reliability": self.reliability.save(now),
        } | times(
            now,
            started=self.silent.listening_since,
            heard=self.heard,
            guarded_until=self.guarded_until,
            tested_until=self.tested_until,
        )

    def load(self, saved: SavedMonitor, then: float) -> None:
        self.value, self.has_value = saved["value"], saved["has_value"]
        self.cached, self.live_past = saved["cached"], saved["live_past"]
        self.late, self.stale = saved["late"], saved["stale"]
        self.silent.detail, self.silent.listening_since = saved["silent"], then + saved["started"]
        self.heard, self.guarded_until = (
            then + saved.get("heard", LONG_AGO),
            then + saved.get("guarded_until", LONG_AGO),
        )
        self.tested_until = then + saved.get("tested_until", LONG_AGO)
        self.flags.load(saved["flags"], then)
        self.invalid.load(saved["invalid"])
        self.supply.load(saved["supply"])
        self.exceedance.load(saved["exceedance"], then)
        self.reliability.load(saved["reliability"], then)

    @property
    def _is_set_aside(self) -> bool:
        """A detector in a walk test is not: an alarm that lasts ends the test, and its time then counts."""
        return self.inhibited in ("shelved", "permit")

    @property
    def _is_held(self) -> bool:
        return self.period is None and self.has_value and not self.stale

    @property
    def _repeat_at(self) -> float:
        """A value that is held until it changes brings no reading to count its time by."""
        waits = self._is_held and self.exceedance.past and self.exceedance.exposure < 1
        wait = limits.HOLD_S if self.exceedance.agreed else limits.HELD_JUMP_S
        return self.exceedance.time + wait if waits else NEVER

    def _repeat(self, now: float) -> Running | None:
        self.exceedance.update(now, self.exceedance.level, jumped=False, counts=not self._is_set_aside)
        return None

    def _accept(
        self, now: float, value: float | None, level: float, jumped: bool, cached: bool, counts: bool = True
    ) -> None:
        """The bookkeeping for any valid reading."""
        self.late, self.stale = now - SLOW_REPORT_S >= self.heard > LONG_AGO, False
        self.heard, self.value, self.has_value, self.silent.detail = now, value, True, None
        self.invalid.good()
        self.flags.take_value(now, cached)
        past = level >= 1
        if not past:
            self.live_past = 0
            if cached:
                self.guarded_until = LONG_AGO
        elif not cached:
            self.live_past = None if self.live_past is None else self.live_past + 1
        elif self.exceedance.past:
            return  # a repeat of what was said before is no news, and does not make it less believable
        else:
            self.live_past = None
        self.cached = cached and past
        self.exceedance.update(now, level, jumped, counts and not self._is_set_aside)

    def _healthy_weight(self, now: float) -> float:
        return 1.0

    def _disturbance(self, now: float, replayed: bool) -> Disturbance | None:
        """What the exceedance alone says. Subclasses add what they know."""
        exceedance = self.exceedance
        if not exceedance.past:
            return None
        return Disturbance(
            exceedance.level,
            jumped=not exceedance.agreed,
            past_readings=exceedance.streak,
            faulty_s=now - self.reliability.failed,
            exposure=exceedance.exposure,
            recurring=exceedance.recurring,
            replayed=replayed,
            late=self.late,
            seen_rising=(self.live_past or 0) >= (1 if self.sensor.binary else 2) and now >= self.tested_until,
        )

    def _danger(self, clean: float) -> float:
        danger, value = self.sensor.danger_level, self.value
        return 0.0 if danger is None or value is None else (value - clean) / ((danger - clean) or 1)

    def _lose_value(self) -> None:
        self.has_value, self.cached, self.live_past = False, False, None
        self.exceedance.end()
