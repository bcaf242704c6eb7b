"""What is watched on every sensor: silence, invalid payloads, supply, the device's own flags, and its level."""

from typing import Any

from edge_agent.config.fusion import Fusion
from edge_agent.config.sensor import Sensor
from edge_agent.engine.health.condition import Condition
from edge_agent.engine.health.exceedance import WINDOW_S, Exceedance
from edge_agent.engine.health.reliability import Reliability
from edge_agent.engine.saved import LONG_AGO, NEVER, SavedMonitor, times
from edge_agent.events import Fault, Health, Suppression
from edge_agent.readings import Flag, FlagName

# The first that applies is the one reported.
FAULT_ORDER: tuple[Fault, ...] = (
    "offline", "silent", "invalid", "low_supply", "out_of_range", "covered", "frozen",
    "stuck", "noise", "spikes", "drift",
)  # fmt: skip
NO_READING: frozenset[Fault] = frozenset({"offline", "silent", "invalid", "covered"})
NOT_WATCHING: frozenset[Fault] = NO_READING | {"out_of_range", "frozen", "stuck"}

NEVER_ALONE = ("gas", "rgb")  # a leak or an exhaust; a lamp or the sun
SELF_DECIDING = ("smoke", "heat")  # a binary detector of these kinds has made its own decision

STRIKES = 3  # bad readings, each good one cancelling half of one, that make a fault
SUPPLY_MARGIN = 1.05
TEST_LIMIT_S = 120.0  # bridges cache the test flag, so it cannot be believed for long
TEST_END_S = 2.0
WARMING_LIMIT_S = 1800.0
REPLAY_GUARD_S = 86400.0  # after a reset, a cached alarm is taken for the old one for this long
SHARE_WINDOW_S, SHARE_PERIODS = 300.0, 2.5
BOTH_PAST_WINDOW_S = 900.0  # two sensors seldom break at once, and both on the alarm side
WARN_AGAIN_S = 3600.0
REPEAT_STREAK, OFTEN = 4, 0.3  # readings in a row that start a repeat warning, and the share that keeps it up


class Group:
    """A zone's sensors, as far as health is concerned: a rise that two of them share is no fault."""

    __slots__ = ("acquitted", "creeping", "risen", "size")

    def __init__(self, size: int) -> None:
        self.size = size
        self.risen: dict[Monitor, None] = {}  # an ordered set
        self.creeping: dict[Monitor, float] = {}  # when each baseline was half way to its limit
        self.acquitted: list[Monitor] = []  # their condition changed through another's reading


class Monitor:
    """Subclasses take the readings. After any change, `refresh` brings `condition` up to date."""

    __slots__ = (
        "armed",
        "cached",
        "climbed",
        "condition",
        "exceedance",
        "faults",
        "flags",
        "group",
        "guarded_until",
        "has_value",
        "has_warned",
        "heard",
        "inhibited",
        "period",
        "reliability",
        "risen",
        "seen_below",
        "seen_rising",
        "sensor",
        "settled",
        "share_window",
        "shared",
        "silence_limit",
        "started",
        "strikes",
        "supply_strikes",
        "test_until",
        "value",
        "warm_until",
        "warming_since",
        "warning",
    )

    def __init__(self, sensor: Sensor, fusion: Fusion, group: Group, now: float) -> None:
        self.sensor, self.group = sensor, group
        self.period, self.silence_limit = sensor.report_seconds, sensor.silence_limit
        self.share_window = max(SHARE_WINDOW_S, SHARE_PERIODS * (self.period or 0))
        self.exceedance = Exceedance(self.period)
        self.reliability = Reliability(sensor.cwf, fusion)
        self.condition = Condition()
        self.inhibited: Suppression | None = None
        self.settled = False  # healthy and at rest, so that a quiet reading needs no further thought
        self.armed = NEVER  # the deadline that the engine holds for this sensor
        self.started, self.heard = now, LONG_AGO
        self.faults: dict[Fault, str] = {}
        self.flags: dict[FlagName, bool] = {}
        self.value: float | None = None
        self.has_value = self.cached = False
        self.strikes = self.supply_strikes = 0.0
        self.risen = self.shared = self.warning = self.has_warned = self.seen_below = self.seen_rising = False
        self.climbed = self.test_until = self.warm_until = self.guarded_until = LONG_AGO
        self.warming_since = NEVER

    @property
    def level(self) -> float | None:
        """0 at rest and 1 at the alarm level."""
        return self.value

    def factors(self, now: float) -> dict[str, float]:
        return self.reliability.factors(now, 0.0, 0.0)

    def hear(self, now: float) -> None:
        """A message without a value. That is life for a sensor that reports on change, and not for a periodic one."""
        if self.period is None:
            self.heard = now
            self.faults.pop("silent", None)

    def reject(self, now: float, reason: str) -> None:
        self.heard = now
        self.faults.pop("silent", None)
        # A sensor that reports on change may say nothing more, so one invalid payload is its state.
        self.strikes = STRIKES if self.period is None else min(self.strikes + 1, STRIKES)
        if self.strikes >= STRIKES:
            self.faults.setdefault("invalid", reason)
            self._lose_value()

    def supply(self, volts: float) -> bool:
        """Returns whether anything may have changed."""
        least, was_low = self.sensor.supply_min, "low_supply" in self.faults
        if least is None:
            return False
        if volts < least:
            self.supply_strikes = STRIKES
            self.faults.setdefault("low_supply", f"{volts:g} V is under {least:g} V")
        elif self.supply_strikes and volts >= least * SUPPLY_MARGIN:
            self.supply_strikes -= 1
            if not self.supply_strikes and not self.flags.get("low_battery"):
                self.faults.pop("low_supply", None)
        return was_low != ("low_supply" in self.faults)

    def flag(self, now: float, flag: Flag) -> None:
        if self.flags.get(flag.name, False) == flag.raised:
            return
        self.flags[flag.name] = flag.raised
        match flag.name, flag.raised:
            case "offline", True:
                self.faults["offline"] = "the device or its bridge is offline"
                self.seen_below = False
            case "offline", False:
                self.faults.pop("offline", None)
                self.warm_until = now + (self.sensor.warm_up or 0)
            case "warming", raised:
                self.warming_since = now if raised else NEVER
                self._lose_value()
            case "test", raised:
                # The flag drops before the value that came with it, and the test's alarm must not show in between.
                self.test_until = now + TEST_LIMIT_S if raised else min(self.test_until, now + TEST_END_S)
            case "low_battery", True:
                self.faults.setdefault("low_supply", "the device reports a low battery")
            case "low_battery", False if not self.supply_strikes:
                self.faults.pop("low_supply", None)

    def due(self, now: float) -> float:
        """The next time at which the condition may change with no message."""
        due = self.exceedance.recheck_at
        if "silent" not in self.faults:
            due = min(due, max(self.heard, self.started) + self.silence_limit)
        for end in (self.test_until, self.warm_until, self.warming_since + WARMING_LIMIT_S):
            if now < end < due:
                due = end
        return max(due, now)

    def wake(self, now: float) -> bool:
        """A deadline has come. Returns whether anything may have changed."""
        if now >= max(self.heard, self.started) + self.silence_limit:
            self.faults.setdefault("silent", f"no reading for {self.silence_limit:g} s")
            self._lose_value()
            return True
        self.exceedance.recheck(now)
        return not self.settled

    def hold(self, now: float) -> tuple[float, ...] | None:
        """Running values, if it is time to score a held value again."""
        return None

    def note_reset(self, now: float) -> None:
        self.guarded_until = now + REPLAY_GUARD_S
        self.seen_rising = False  # one rise warrants one shutdown

    def refresh(self, now: float) -> Condition:
        """Returns the very same object while nothing has changed."""
        faults = self.faults
        if self.flags.get("trouble"):
            faults = {"invalid": "the device reports trouble", **faults}
        if now >= self.warming_since + WARMING_LIMIT_S:
            faults = {"invalid": "the device never finished warming up", **faults}
        fault = next(name for name in FAULT_ORDER if name in faults) if faults else None
        warming = self._is_warming(now)
        health: Health = "faulty" if fault else "warming" if warming else "ok"
        if fault and self.condition.fault is None:
            self.reliability.note_failure(now)

        suppressed: Suppression | None = self.inhibited or ("test" if now < self.test_until else None)
        past = self.has_value and self.exceedance.past
        # A detector's own alarm stands whatever else it says of itself, unless it is gone.
        insists = past and self.sensor.binary and "offline" not in faults
        heeded = self.has_value and not suppressed and "offline" not in faults
        usable = heeded and (insists or (not warming and NO_READING.isdisjoint(faults)))
        replayed = self.cached and past and now < self.guarded_until
        trusted = usable and not replayed and (insists or fault is None)
        warns = past and heeded and (insists or not warming) and (self.warning or self._starts_warning(fault))
        if warns:
            self.warning = self.has_warned = True
        condition = Condition(
            health,
            fault,
            faults[fault] if fault else "",
            suppressed,
            1.0 if trusted else self.reliability.weight(self.factors(now)) if usable else 0.0,
            not self.inhibited and not warming and NOT_WATCHING.isdisjoint(faults),
            trusted,
            past,
            warns or (trusted and self._is_steep()),
            self._is_mild(),
            self._decision() if trusted and past else None,
            past and self.seen_rising and health == "ok",
        )
        self.settled = trusted and not (faults or self.risen or self.strikes or self.cached or self.exceedance.readings)
        self.settled &= self.seen_below
        if condition != self.condition:
            self.condition = condition
        return self.condition

    def save(self, now: float) -> dict[str, Any]:
        return {
            "faults": self.faults.copy(),
            "flags": self.flags.copy(),
            "value": self.value,
            "has_value": self.has_value,
            "cached": self.cached,
            "strikes": self.strikes,
            "supply_strikes": self.supply_strikes,
            "risen": self.risen,
            "shared": self.shared,
            "warning": self.warning,
            "has_warned": self.has_warned,
            "seen_below": self.seen_below,
            "seen_rising": self.seen_rising,
            "exceedance": self.exceedance.save(now),
            "reliability": self.reliability.save(now),
        } | times(
            now,
            started=self.started,
            heard=self.heard,
            climbed=self.climbed,
            test_until=self.test_until,
            warming_since=self.warming_since,
            warm_until=self.warm_until,
            guarded_until=self.guarded_until,
        )

    def load(self, saved: SavedMonitor, then: float) -> None:
        self.faults, self.flags, self.value = saved["faults"], saved["flags"], saved["value"]
        self.has_value, self.cached, self.strikes = saved["has_value"], saved["cached"], saved["strikes"]
        self.supply_strikes, self.risen, self.shared = saved["supply_strikes"], saved["risen"], saved["shared"]
        self.warning, self.has_warned, self.seen_below = saved["warning"], saved["has_warned"], saved["seen_below"]
        self.seen_rising = saved["seen_rising"]
        self.started = then + saved["started"]
        self.heard = then + saved.get("heard", LONG_AGO)
        self.climbed = then + saved.get("climbed", LONG_AGO)
        self.test_until = then + saved.get("test_until", LONG_AGO)
        self.warming_since = then + saved.get("warming_since", NEVER)
        self.warm_until = then + saved.get("warm_until", LONG_AGO)
        self.guarded_until = then + saved.get("guarded_until", LONG_AGO)
        self.exceedance.load(saved["exceedance"], then)
        self.reliability.load(saved["reliability"], then)
        if self.sensor.supply_min is None and not self.flags.get("low_battery"):
            self.supply_strikes = 0
            self.faults.pop("low_supply", None)
        if self.risen:
            self.group.risen[self] = None

    def resume(self, now: float, downtime: float, keep_value: bool) -> None:
        """After a time in which nobody listened."""
        self.started = now
        self.seen_below = self.seen_rising = False
        is_stale = downtime > self.silence_limit or (self.exceedance.past and downtime > WINDOW_S)
        if is_stale and not keep_value:
            self._lose_value()

    def _accept(self, now: float, value: float | None, past: bool, cached: bool) -> None:
        """The bookkeeping for any valid reading."""
        self.heard, self.value, self.has_value = now, value, True
        self.faults.pop("silent", None)
        if self.strikes:
            # Two good readings end the fault, and the strikes that are left bring it back sooner.
            self.strikes = 0 if self.period is None else self.strikes - 0.5
            if self.strikes <= STRIKES - 1:
                self.faults.pop("invalid", None)
        if not self.flags.get("test"):
            self.test_until = LONG_AGO
        if not cached and "offline" in self.faults:
            self.flag(now, Flag("offline", raised=False))
        if not past:
            self.seen_below, self.seen_rising = True, False
            if cached:
                self.guarded_until = LONG_AGO
        elif not self.exceedance.past:
            self.has_warned &= now - self.exceedance.last_past < WARN_AGAIN_S
            self.seen_rising, self.seen_below = self.seen_below and not cached, False
        # A repeat of what was said live is no news, and does not make it less believable.
        if not (cached and past and self.exceedance.past):
            self.cached = cached and past
            self.exceedance.update(now, past)
        if not past and self.exceedance.share < OFTEN:
            self.warning = False

    def _climb(self, now: float) -> None:
        """The sensor has reached a new height. If another did so lately, each vouches for the other."""
        self.risen, self.climbed = True, now
        self.group.risen[self] = None
        if not self._can_vouch(now):
            return
        for other in self.group.risen:
            both_past = self.exceedance.past and other.exceedance.past
            window = max(self.share_window, other.share_window, BOTH_PAST_WINDOW_S * both_past)
            if other is not self and now - other.climbed <= window and other._can_vouch(now):
                self.shared = other.shared = True
                if other.faults:
                    other.faults.clear()
                    self.group.acquitted.append(other)
                self.faults.clear()

    def _settle(self, now: float) -> None:
        if self.risen:
            if not self.shared:
                self.reliability.note_disturbance(now)
            self.risen = self.shared = False
            del self.group.risen[self]

    def _can_vouch(self, now: float) -> bool:
        return not self.faults and self._is_heeded(now)

    def _is_heeded(self, now: float) -> bool:
        return not self.inhibited and now >= self.test_until and not self._is_warming(now)

    def _is_steep(self) -> bool:
        return False

    def _is_mild(self) -> bool:
        return False

    def _is_warming(self, now: float) -> bool:
        return self.warming_since <= now < self.warming_since + WARMING_LIMIT_S or now < self.warm_until

    def _lose_value(self) -> None:
        self.has_value = self.seen_below = self.seen_rising = self.warning = False
        self.exceedance.end()
        self.risen = self.shared = False
        self.group.risen.pop(self, None)

    def _starts_warning(self, fault: Fault | None) -> bool:
        """A sensor known to cross its level for no reason warns once, and after that only if it stays there."""
        if fault not in ("spikes", "noise", "drift", "low_supply") or self.sensor.binary:
            return True
        return not self.has_warned or self.exceedance.streak >= REPEAT_STREAK

    def _decision(self) -> str | None:
        """Why this sensor, trusted and past its level, needs no second witness."""
        kind = self.sensor.kind
        if kind in NEVER_ALONE:
            return None
        if self.sensor.binary and kind in SELF_DECIDING:
            return "is in alarm"
        if self.group.size == 1 and self.exceedance.streak >= 2:
            return "is past its level, and is the zone's only sensor"
        return "has stayed past its level" if self.exceedance.persists else None
