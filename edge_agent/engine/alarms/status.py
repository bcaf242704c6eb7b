"""The present picture of a zone and a sensor, for displays and metrics."""

from dataclasses import dataclass

from edge_agent.engine.alarms.shelves import Shelf
from edge_agent.events import Fault, Health, State, Suppression, Verdict
from edge_agent.readings import Kind


@dataclass(slots=True)
class ZoneStatus:
    zone: str
    state: State
    reason: str
    since: float
    verdict: Verdict
    belief: float
    plausibility: float
    conflict: float
    ensemble: float
    incident: str | None
    acknowledged: bool
    cleared: bool  # the incident's evidence is gone, so it can be reset
    shelves: list[Shelf]


@dataclass(slots=True)
class SensorStatus:
    sensor: str
    zone: str
    kind: Kind
    health: Health
    reason: Fault | None
    value: float | None
    level: float | None  # 0 in clean air, 1 at the alarm level
    baseline: float | None
    p_fire: float | None
    weight: float
    past_level: bool
    suppressed: Suppression | None
    last_heard: float | None  # on the engine's clock
