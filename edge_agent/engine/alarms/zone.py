"""A zone's state machine: it applies the rules to each new piece of evidence and says what changed."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from edge_agent.config.fusion import Fusion
from edge_agent.config.sensor import Sensor
from edge_agent.engine.alarms import lifecycle
from edge_agent.engine.alarms.lifecycle import Phase, Trigger
from edge_agent.engine.alarms.rules import (
    SUPPORT,
    FusionResult,
    SensorState,
    fire_reason,
    shutdown_reason,
    warning_reason,
)
from edge_agent.engine.health.condition import Condition
from edge_agent.engine.saved import NEVER, SavedAlarm, times
from edge_agent.events import ActionEvent, Event, IncidentChange, IncidentEvent, SensorEvent, State, Verdict, ZoneEvent

MAX_EVIDENCE = 32
# A warning outlasts its cause by three report periods, within these bounds, so that it does not chatter.
MIN_HOLD_S, MAX_HOLD_S = 5.0, 60.0
BELIEF_HYSTERESIS = 0.6
FORGET_KIND_S = 600.0


@dataclass
class EventBuffer:
    """Where all zones put their events and timers."""

    new_id: Callable[[], str]
    events: list[Event] = field(default_factory=list)
    timers: list[tuple[float, str]] = field(default_factory=list)  # a heap of (time, zone)
    latest: dict[tuple[str, str], ZoneEvent | SensorEvent] = field(default_factory=dict)


class ZoneAlarm:
    def __init__(self, name: str, sensors: list[Sensor], fusion: Fusion, buffer: EventBuffer, now: float) -> None:
        self.name, self.fusion, self.buffer = name, fusion, buffer
        self.sensors = {sensor.id: SensorState(sensor) for sensor in sensors}
        self.hold = min(max(3 * max(sensor.report_seconds or 0 for sensor in sensors), MIN_HOLD_S), MAX_HOLD_S)
        self.alarmed: dict[SensorState, None] = {}  # those that support a fire or are past their level
        self.watching = len(sensors)
        self.fused: list[float] = list(FusionResult())
        self.advised = False  # the zone's own model sees a fire
        self.quiet = True  # nothing is going on, so a quiet reading cannot change the state
        self.state: State = "normal"
        self.reason, self.since = "nothing is wrong", now
        self.phase = Phase.IDLE
        self.incident: str | None = None
        self.told_cleared = self.told_shutdown = False
        self.warned_kinds: dict[str, float | None] = {}  # how far into the warning each left it, if it has
        self.calm_at = NEVER  # when a warning or a fire whose cause is gone is said to be over

    @property
    def verdict(self) -> Verdict:
        belief, disbelief = self.fused[:2]
        threshold = self.fusion.fire_belief
        return "fire" if belief > threshold else "no_fire" if disbelief > threshold else "uncertain"

    def hear(self, now: float, sensor: SensorState, condition: Condition) -> None:
        """Take a sensor's condition. Its value and score, and the zone's fused, are already in place."""
        before, sensor.condition = sensor.condition, condition
        self.watching += condition.watching - before.watching
        if (condition.health, condition.fault) != (before.health, before.fault):
            self._record(self.sensor_event(now, sensor))
        if condition.suppressed == "test" != before.suppressed:
            event = ActionEvent(id=self.buffer.new_id(), type="test", t=now, zone=self.name, by=None, sensor=sensor.id)
            self.buffer.events.append(event)
        if condition.past_level or condition.warns or (sensor.p_fire or 0.0) > SUPPORT:
            self.alarmed[sensor] = None
        else:
            self.alarmed.pop(sensor, None)

    def decide(self, now: float) -> None:
        if reason := fire_reason(self.alarmed, self.verdict == "fire"):
            self._raise_fire(now, reason)
        elif self.incident:
            self._hold_latch(now, self.incident)
        else:
            self._watch(now)
        if self.incident and not self.told_shutdown and (reason := shutdown_reason(self.alarmed)):
            self.told_shutdown = True
            self._tell(now, "shutdown_warranted", self.incident, reason)
        self.quiet = self.state == "normal" and not self.alarmed

    def acknowledge(self) -> None:
        self.phase = lifecycle.advance(self.phase, Trigger.ACK, self.name)

    def reset(self) -> None:
        """End the incident. The next `decide` gives the state that follows."""
        self.phase = lifecycle.advance(self.phase, Trigger.RESET, self.name)
        self.incident, self.calm_at = None, NEVER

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
            "reason": self.reason,
            "incident": self.incident,
            "told_cleared": self.told_cleared,
            "told_shutdown": self.told_shutdown,
            "warned_kinds": self.warned_kinds.copy(),
            "phase": self.phase.value,
        } | times(now, since=self.since, calm_at=self.calm_at)

    def load(self, saved: SavedAlarm, then: float) -> None:
        self.state, self.reason, self.incident = saved["state"], saved["reason"], saved["incident"]
        self.told_cleared, self.told_shutdown, self.warned_kinds = (
            saved["told_cleared"],
            saved["told_shutdown"],
            saved["warned_kinds"],
        )
        self.since = then + saved["since"]
        self.calm_at = then + saved.get("calm_at", NEVER)
        self.phase = Phase(saved["phase"])
        if self.calm_at < NEVER:
            heapq.heappush(self.buffer.timers, (self.calm_at, self.name))

    def _raise_fire(self, now: float, reason: str) -> None:
        self.phase = lifecycle.advance(self.phase, Trigger.FIRE, self.name)
        self.calm_at = NEVER
        if self.incident is None:
            self.incident = self.buffer.new_id()
            self.told_cleared = self.told_shutdown = False
            self._enter(now, "fire", reason)
        elif self.told_cleared:
            self.told_cleared = False
            self._tell(now, "returned", self.incident, reason)

    def _hold_latch(self, now: float, incident: str) -> None:
        """The fire is latched, and no rule would raise it afresh."""
        if past := [sensor for sensor in self.alarmed if sensor.confirms]:
            self._raise_fire(now, f"{past[0].id} is past its level")
            return
        self.phase = lifecycle.advance(self.phase, Trigger.CLEAR, self.name)
        if not self.told_cleared and self._has_been_calm(now):
            self.told_cleared = True
            reason = "no sensor shows a fire any more" if self.watching else "no sensor is left to tell"
            self._tell(now, "cleared", incident, reason)

    def _watch(self, now: float) -> None:
        warning = self.state == "warning"
        raised = self.fused[0] >= self.fusion.warning_belief * (BELIEF_HYSTERESIS if warning else 1)
        reason = warning_reason(self.alarmed, raised, warning) or (
            "the zone's own model sees a fire" if self.advised else None
        )
        if reason:
            self.calm_at = NEVER
            if not warning:
                self.warned_kinds = {}
            if self._has_newcomer(now) or not warning:
                self._enter(now, "warning", reason)
        elif not warning or self._has_been_calm(now):
            state: State = "normal" if self.watching else "blind"
            if state != self.state:
                self._enter(now, state, "nothing is wrong" if self.watching else "no sensor is usable")

    def _has_newcomer(self, now: float) -> bool:
        """A standing warning, such as a stuck sensor's, must not hide that healthy sensors of a kind have joined it."""
        kinds = {w.kind for w in self.alarmed if w.supports or (w.condition.trusted and w.condition.warns)}
        age, known = now - self.since, self.warned_kinds
        for kind, left in list(known.items()):
            if left is not None and age - left > FORGET_KIND_S:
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
        if state != self.state:
            self.since = now
        self.state, self.reason = state, reason
        self._record(self.zone_event(now))

    def _record(self, event: ZoneEvent | SensorEvent) -> None:
        self.buffer.events.append(event)
        self.buffer.latest[event.type, event.sensor if isinstance(event, SensorEvent) else self.name] = event

    def _tell(self, now: float, what: IncidentChange, incident: str, reason: str) -> None:
        event = IncidentEvent(
            id=self.buffer.new_id(), type=what, t=now, zone=self.name, incident=incident, reason=reason
        )
        self.buffer.events.append(event)


def _strength(sensor: SensorState) -> tuple[bool, float]:
    return sensor.condition.warns, sensor.condition.weight * (sensor.p_fire or 0.0)
