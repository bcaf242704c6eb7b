"""A zone's state machine: it applies the rules to each new piece of evidence and says what changed."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from edge_agent.config.fusion import Fusion
from edge_agent.config.sensor import Sensor
from edge_agent.config.site import Site
from edge_agent.config.zone import Zone
from edge_agent.engine.alarms import lifecycle, policy
from edge_agent.engine.alarms.calls import Calls
from edge_agent.engine.alarms.lifecycle import ACKNOWLEDGED, CLEARED, Phase, Trigger
from edge_agent.engine.alarms.schedule import Calendar, Schedule
from edge_agent.engine.alarms.tally import SensorState, Tally, names
from edge_agent.engine.alarms.walk_test import WalkTest
from edge_agent.engine.health.condition import Condition
from edge_agent.engine.saved import NEVER, SavedAlarm, times
from edge_agent.events import (
    ActionEvent,
    ActionType,
    Event,
    IncidentChange,
    IncidentEvent,
    SensorEvent,
    State,
    Verdict,
    ZoneEvent,
)

MAX_EVIDENCE = 32
_BACK_UNDER = "no sensor is past its level any more"
_NOBODY_LEFT = "no sensor is left to tell"
_IN_TEST = "a walk test is running"


class FusionResult(NamedTuple):
    belief: float = 0.0
    disbelief: float = 0.0
    plausibility: float = 1.0
    conflict: float = 0.0
    ensemble: float = 0.0


@dataclass
class EventBuffer:
    """Where all zones put their events and timers."""

    new_id: Callable[[], str]
    events: list[Event] = field(default_factory=list)
    timers: list[tuple[float, str]] = field(default_factory=list)  # a heap of (time, zone)
    latest: dict[tuple[str, str], ZoneEvent | SensorEvent] = field(default_factory=dict)
    unsaved: set[str] = field(default_factory=set)  # zones in which a sensor said something that it will not repeat
    stirred: dict[str, bool] = field(default_factory=dict)  # zones whose own evidence has risen (True) or gone


class ZoneAlarm:
    """An incident is open while the state is `fire`, and while a `warning` is urgent."""

    def __init__(
        self, keys: Zone, sensors: list[Sensor], fusion: Fusion, calendar: Calendar, buffer: EventBuffer, now: float
    ) -> None:
        self.name, self.keys, self.fusion, self.buffer = keys.id, keys, fusion, buffer
        self.sensors = {sensor.id: SensorState(sensor) for sensor in sensors}
        self.tally, self.watching = Tally(), len(sensors)
        self.schedule, self.sensitivity = Schedule(keys, calendar), keys.sensitivity
        self.one_is_enough = keys.confirm == "one"
        self.hold = policy.MIN_HOLD_S  # that of the last sensor to give up a part
        self.fused: list[float] = list(FusionResult())
        self.advised = False  # the zone's own model sees a fire
        self.quiet = not keys.model  # nothing is going on, so a reading at rest cannot change the state
        self.state: State = "normal"
        self.reason, self.since = "nothing is wrong", now
        self.phase = Phase.IDLE
        self.incident: str | None = None
        self.announced_incident: str | None = None  # of the last zone event, which differs for a moment after a close
        self.told_cleared = self.told_shutdown = False
        self.calls, self.calls_due = Calls(), NEVER  # and the time of its next news or all-clear
        self.warned_kinds: dict[str, float | None] = {}  # how far into the warning each left it, if it has
        self.calm_at = NEVER  # when an alarm whose cause is gone is said to be over
        self.lost: set[SensorState] = set()  # they showed the incident, and have not been heard since
        self.walk_test: WalkTest | None = None
        self.left_in_alarm: list[SensorState] = []  # by a walk test that has just ended, until the next `decide`
        self.burning = False  # the incident's evidence stands here
        self.burns_elsewhere = False  # it stands at the partner agent
        self.told_elsewhere: set[str] = set()  # the causes that came with the partner's news
        self.from_backup = False  # the incident is old news, and gives way to a new one

    @classmethod
    def of_site(cls, site: Site, fusion: Fusion, calendar: Calendar, buffer: EventBuffer, now: float) -> list[Self]:
        keys = {zone.id: zone for zone in site.zone}
        return [
            cls(keys.get(name) or Zone(id=name), sensors, fusion, calendar, buffer, now)
            for name, sensors in site.zones.items()
        ]

    @property
    def verdict(self) -> Verdict:
        belief, disbelief = self.fused[:2]
        threshold = self.fusion.fire_belief
        return "fire" if belief > threshold else "no_fire" if disbelief > threshold else "uncertain"

    @property
    def unheard(self) -> set[SensorState]:
        """The sensors that would have to speak for the open incident's evidence to be known gone."""
        return self.lost | self.calls.unheard

    def hear(self, now: float, sensor: SensorState, condition: Condition) -> None:
        """Take a sensor's condition. Its value and score, and the zone's fusion result, are already in place."""
        before, sensor.condition = sensor.condition, condition
        self.watching += condition.watching - before.watching
        if (condition.health, condition.fault) != (before.health, before.fault):
            self._record(self.sensor_event(now, sensor))
        if condition.past_level != before.past_level and (sensor.config.binary or not sensor.config.report_seconds):
            self.buffer.unsaved.add(self.name)
        if before.suppressed == "test" != condition.suppressed:  # a test that a crash brought back would hide an alarm
            self.buffer.unsaved.add(self.name)
        if condition.suppressed == "test" != before.suppressed:
            self._note_test(now, "test", sensor)
        if self.walk_test and self.walk_test.follow(now, sensor):
            self._note_test(now, "tripped", sensor, "by its test button" if condition.suppressed == "test" else "")
        self._assign_roles(now, sensor)

    def decide(self, now: float) -> None:
        if (sensitivity := self.schedule.sensitivity(now)) != self.sensitivity:
            self.sensitivity = sensitivity
            for sensor in self.sensors.values():
                self._assign_roles(now, sensor)
        # An urgent warning that has just closed is no standing warning: what follows it needs signs of its own.
        thresholds, warning = policy.THRESHOLDS[sensitivity], self.state == "warning" and not self.announced_incident
        situation = policy.Situation(
            self.tally, self.fused[0], self.fusion, thresholds, warning, self.advised, self.one_is_enough
        )
        rule = policy.first(policy.FIRE, situation) if self.tally else None
        lost = self._lost_in_test() if self.left_in_alarm else None
        if self.from_backup and (rule or self.calls.news or lost):
            self.incident, self.phase, self.since, self.lost, self.from_backup = None, Phase.IDLE, now, set(), False
        if lost:
            self._call_for_lost(now, lost)
        if rule:
            self._raise_fire(now, rule)
        elif self.incident and self.state == "fire":
            self._hold_latch(now)
        elif self.incident or self.calls.news:
            self._call_person(now)
        if not self.incident:
            self._watch(now, policy.first(policy.WARNING, situation))
        elif self.state == "fire" and not self.told_shutdown and policy.SHUTDOWN.applies(situation):
            self.told_shutdown = True
            self._tell(now, "shutdown_warranted", policy.SHUTDOWN.reason(self.tally))
        self.quiet = self.state == "normal" and not self.tally and not self.keys.model

    def why_no_test(self, now: float, test: WalkTest) -> str | None:
        trips = ((self.sensors[name], trip) for name, trip in test.trips.items() if name in self.sensors)
        tested = {sensor: trip.ends if trip and trip.cleared == NEVER else NEVER for sensor, trip in trips}
        return policy.why_no_test(now, tested, self.tally, policy.THRESHOLDS[self.sensitivity], bool(self.incident))

    def acknowledge(self) -> None:
        self._advance(Trigger.ACK)

    def adopt(self, now: float, report: ZoneEvent) -> None:
        """Tell an alarm that this engine's own evidence does not raise, in the words and with the evidence given."""
        self._open(now, report.state, report.reason)
        self._record(replace(report, id=self.buffer.new_id(), t=now, time="", site="", incident=self.incident))

    def hold_for_partner(self, now: float, burns_elsewhere: bool) -> None:
        if self.burns_elsewhere and not burns_elsewhere:
            self.calls.clear_at = max(self.calls.clear_at, now + self.hold)
        self.burns_elsewhere = burns_elsewhere

    def reset(self, *, force: bool = False) -> None:
        """End the incident. The next `decide` gives the state that follows."""
        if force:
            self._advance(Trigger.CLEAR)
        self._advance(Trigger.RESET)
        self.incident, self.calm_at, self.calls, self.lost = None, NEVER, Calls(), set()
        self.burning, self.burns_elsewhere, self.told_elsewhere = False, False, set()
        self.from_backup = False

    def zone_event(self, now: float) -> ZoneEvent:
        fused = FusionResult(*(round(number, 4) for number in self.fused))
        strongest = heapq.nlargest(MAX_EVIDENCE, self.sensors.values(), key=_strength)
        return ZoneEvent(
            id=self.buffer.new_id(),
            t=now,
            zone=self.name,
            state=self.state,
            verdict=self.verdict,
            belief=fused.belief,
            plausibility=fused.plausibility,
            conflict=fused.conflict,
            ensemble=fused.ensemble,
            incident=self.incident,
            reason=self.reason,
            evidence=[sensor.evidence() for sensor in strongest],
        )

    def sensor_event(self, now: float, sensor: SensorState) -> SensorEvent:
        c = sensor.condition
        return SensorEvent(
            id=self.buffer.new_id(),
            t=now,
            zone=self.name,
            sensor=sensor.id,
            health=c.health,
            reason=c.fault,
            detail=c.detail,
        )

    def save(self, now: float) -> dict[str, Any]:
        return {
            "state": self.state,
            "phase": self.phase.value,
            "reason": self.reason,
            "incident": self.incident,
            "told_cleared": self.told_cleared,
            "told_shutdown": self.told_shutdown,
            "calls": self.calls.save(now),
            "lost": sorted(sensor.id for sensor in self.lost),
            "from_backup": self.from_backup,
            "hold": self.hold,
            "warned_kinds": dict(self.warned_kinds),
        } | times(now, since=self.since, calm_at=self.calm_at)

    def load(self, saved: SavedAlarm, then: float) -> None:
        self.state, self.phase, self.reason = saved["state"], Phase(saved["phase"]), saved["reason"]
        self.incident, self.told_cleared = saved["incident"], saved["told_cleared"]
        self.told_shutdown, self.warned_kinds = saved["told_shutdown"], saved["warned_kinds"]
        self.calls.load(saved["calls"], then)
        self.lost = {self.sensors[name] for name in saved.get("lost", ()) if name in self.sensors}
        self.hold, self.from_backup = saved["hold"], saved.get("from_backup", False)
        self.since, self.calm_at = then + saved["since"], then + saved.get("calm_at", NEVER)
        self.announced_incident = self.incident
        self.burning = self.incident is not None and self.phase not in CLEARED
        if self.calm_at < NEVER:
            heapq.heappush(self.buffer.timers, (self.calm_at, self.name))

    def _note_test(self, now: float, what: ActionType, sensor: SensorState, note: str = "") -> None:
        self.buffer.events.append(
            ActionEvent(id=self.buffer.new_id(), type=what, t=now, zone=self.name, by=None, sensor=sensor.id, note=note)
        )

    def _assign_roles(self, now: float, sensor: SensorState) -> None:
        roles = policy.roles_of(sensor, policy.THRESHOLDS[self.sensitivity])
        if len(roles) < len(sensor.roles):
            self.hold = policy.period_hold(sensor.config.report_seconds)
        if self.incident:
            if policy.lingering_step(sensor) is not None:
                self.lost.discard(sensor)
            elif "past" in sensor.roles or "supports" in sensor.roles:
                self.lost.add(sensor)
        self.tally.assign(sensor, roles)
        self.calls.follow(now, sensor, self.phase in ACKNOWLEDGED)

    def _advance(self, trigger: Trigger) -> None:
        self.phase = lifecycle.advance(self.phase, trigger, self.name)

    def _announce(self, now: float, state: State, reason: str) -> None:
        """Open an incident, or tell the open one afresh."""
        self._open(now, state, reason)
        self.burning = self.buffer.stirred[self.name] = True
        self._record(self.zone_event(now))

    def _open(self, now: float, state: State, reason: str) -> None:
        if self.incident is None:
            self.incident, self.told_shutdown = self.buffer.new_id(), False
        self._advance(Trigger.NEWS)
        self.told_cleared, self.calm_at = False, NEVER
        self._set_state(now, state, reason)

    def _stands(self, burning: bool) -> bool:
        """Note whether the evidence stands here. Returns whether it does here or at the partner."""
        if burning != self.burning:
            self.burning = burning
            self.buffer.stirred[self.name] = burning or self.buffer.stirred.get(self.name, False)
        return burning or self.burns_elsewhere

    def _keep_open(self, now: float, reason: Callable[[], str]) -> None:
        self._advance(Trigger.EVIDENCE)
        self.calm_at = NEVER
        if self.told_cleared:
            self.told_cleared = False
            self._tell(now, "returned", reason())

    def _raise_fire(self, now: float, rule: policy.Rule) -> None:
        if self.incident and self.state == "fire":
            self._stands(True)
            self._keep_open(now, lambda: rule.reason(self.tally))
        else:
            self._announce(now, "fire", rule.reason(self.tally))

    def _lost_in_test(self) -> list[SensorState]:
        tested, self.left_in_alarm = self.left_in_alarm, []
        return [each for each in tested if policy.is_lost(each.condition) and not each.condition.suppressed]

    def _call_for_lost(self, now: float, lost: list[SensorState]) -> None:
        """The walk test excused their alarm, and they are not there to raise it now."""
        self.lost.update(lost)
        if not (self.incident and self.state == "fire"):
            is_fire = policy.lost_ones_are_a_fire(lost, self.tally, self.one_is_enough)
            reason = f"{names(lost)} {'was' if len(lost) == 1 else 'were'} lost while in alarm during a walk test"
            self._announce(now, "fire" if is_fire else "warning", reason)

    def _hold_latch(self, now: float) -> None:
        """The fire is latched, and no rule would raise it afresh."""
        if self._stands("calls" in self.tally):
            self._keep_open(now, self._calling)
            return
        self._advance(Trigger.CLEAR)
        if not self.told_cleared and self._has_been_calm(now):
            self.told_cleared = True
            self._tell(now, "cleared", self._all_clear("no sensor shows a fire any more"))

    def _call_person(self, now: float) -> None:
        """An urgent warning, from its first news to its close."""
        calls = self.calls
        if not self.incident and self.state != "warning":
            self.warned_kinds = {}
        # A sensor that is stuck past its level for weeks must not hide the early signs of a fire beside it.
        has_newcomer = self._has_newcomer(now, {*self.tally.kinds("sure", "steep")})
        if calls.news and calls.is_old_news(self.told_elsewhere):
            calls.take_news(now)
            has_newcomer = False
        if calls.news and now >= calls.news_at:
            self._announce(now, "warning", policy.unconfirmed(policy.past_reason(calls.take_news(now)), self.tally))
        elif has_newcomer and self.phase in ACKNOWLEDGED and calls.standing and not calls.news:
            rule = policy.STEEP if "steep" in self.tally else policy.SIGNS
            self._announce(now, "warning", rule.reason(self.tally))
        elif self._stands(bool(calls.standing or calls.news)):
            self._keep_open(now, self._calling)
        else:
            self._let_urgent_warning_clear(now)
        if (due := calls.news_at if calls.news else calls.clear_at) > now and due != self.calls_due:
            self.calls_due = due
            heapq.heappush(self.buffer.timers, (due, self.name))

    def _let_urgent_warning_clear(self, now: float) -> None:
        """A sensor that was lost has not said that all is well, so then only a person can end the incident."""
        self._advance(Trigger.CLEAR)
        if now < self.calls.clear_at:
            return
        if self.phase in ACKNOWLEDGED and not self.unheard:
            self._tell(now, "closed", _BACK_UNDER)
            self.reset()
        elif not self.told_cleared:
            self.told_cleared = True
            self._tell(now, "cleared", self._all_clear(_BACK_UNDER))

    def _all_clear(self, reason: str) -> str:
        """The reason, unless nobody has seen the evidence go."""
        if unheard := self.unheard:
            return f"{_NOBODY_LEFT}: lost {names(unheard)} while in alarm"
        return reason if self.watching else _NOBODY_LEFT

    def _calling(self) -> str:
        calling = [*self.tally.sensors("calls")] or self.calls.standing
        return policy.past_reason(calling) if calling or not self.burns_elsewhere else self.reason

    def _watch(self, now: float, rule: policy.Rule | None) -> None:
        """No incident is open."""
        warning = self.state == "warning" and not self.announced_incident
        if rule:
            self.calm_at = NEVER
            if not warning:
                self.warned_kinds = {each.kind: None for each in self.tally.sensors("past") if each.condition.trusted}
            # A standing warning must not hide that another kind has joined it, nor a faulty sensor a healthy one.
            kinds = {
                *self.tally.kinds("supports", "steep"),
                *(f"erratic {kind}" for kind in self.tally.kinds("erratic")),
            }
            if self._has_newcomer(now, kinds) or not warning:
                self._enter(now, "warning", policy.unconfirmed(rule.reason(self.tally), self.tally))
        elif not warning or self._has_been_calm(now):
            state: State = "normal" if self.watching else "blind"
            reason = "no sensor is usable" if not self.watching else _IN_TEST if self.walk_test else "nothing is wrong"
            if state != self.state or (reason == _IN_TEST) != (self.reason == _IN_TEST):
                self._enter(now, state, reason)

    def _has_newcomer(self, now: float, kinds: set[str]) -> bool:
        age, known = now - self.since, self.warned_kinds
        for kind, left in list(known.items()):
            if left is not None and age - left > policy.FORGET_KIND_S:
                del known[kind]
            elif left is None and kind not in kinds:
                known[kind] = age
        is_new = not kinds <= known.keys()
        known.update(dict.fromkeys(kinds))
        return is_new

    def _has_been_calm(self, now: float) -> bool:
        if self.calm_at == NEVER:
            self.calm_at = now + self.hold
            heapq.heappush(self.buffer.timers, (self.calm_at, self.name))
        if now < self.calm_at:
            return False
        self.calm_at = NEVER
        return True

    def _enter(self, now: float, state: State, reason: str) -> None:
        self._set_state(now, state, reason)
        self._record(self.zone_event(now))

    def _set_state(self, now: float, state: State, reason: str) -> None:
        if state != self.state:
            self.since = now
        self.state, self.reason, self.announced_incident = state, reason, self.incident

    def _record(self, event: ZoneEvent | SensorEvent) -> None:
        self.buffer.events.append(event)
        self.buffer.latest[event.type, event.sensor if isinstance(event, SensorEvent) else self.name] = event

    def _tell(self, now: float, what: IncidentChange, reason: str) -> None:
        assert self.incident
        event = IncidentEvent(
            id=self.buffer.new_id(),
            type=what,
            t=now,
            zone=self.name,
            incident=self.incident,
            reason=reason,
            alarm="fire" if self.state == "fire" else "urgent",
        )
        self.buffer.events.append(event)


def _strength(sensor: SensorState) -> tuple[bool, float]:
    return "past" in sensor.roles or "steep" in sensor.roles, sensor.condition.weight * (sensor.p_fire or 0.0)
