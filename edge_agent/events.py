"""What the engine gives out. An event is sent on a change, never per reading."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, TypeAlias

from edge_agent.readings import Kind

State: TypeAlias = Literal["normal", "warning", "fire", "blind"]
Verdict: TypeAlias = Literal["fire", "no_fire", "uncertain"]
Health: TypeAlias = Literal["ok", "warming", "faulty"]
Fault: TypeAlias = Literal[
    "silent",
    "offline",
    "invalid",
    "out_of_range",
    "stuck",
    "spikes",
    "noise",
    "drift",
    "low_supply",
    "frozen",
    "covered",
]
Outcome: TypeAlias = Literal["real", "false_alarm", "drill"]
Suppression: TypeAlias = Literal["shelved", "permit", "test"]

# An event as it is published: JSON-ready, with the site and the time of day.
Payload: TypeAlias = dict[str, Any]


def iso_time(epoch: float) -> str:
    return datetime.fromtimestamp(epoch, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


@dataclass(frozen=True, kw_only=True)
class Event:
    id: str
    type: str
    t: float  # on the engine's clock

    def fields(self) -> dict[str, Any]:
        """`dataclasses.asdict` would be a quarter of the time from a reading to its alert."""
        return dict(vars(self))

    def payload(self, site: str, epoch: float) -> Payload:
        """The published form, given the event's time in seconds since 1970."""
        fields = self.fields()
        del fields["t"]
        return {"id": self.id, "type": self.type, "time": iso_time(epoch), "site": site} | fields


@dataclass(frozen=True)
class Evidence:
    sensor: str
    kind: Kind
    value: float | None
    p_fire: float | None
    weight: float
    health: Health
    past_level: bool
    suppressed: Suppression | None


@dataclass(frozen=True, kw_only=True)
class ZoneEvent(Event):
    type: str = "zone"
    zone: str
    state: State
    verdict: Verdict
    belief: float
    plausibility: float
    conflict: float
    ensemble: float
    incident: str | None
    reason: str
    evidence: list[Evidence]  # strongest first

    def fields(self) -> dict[str, Any]:
        return vars(self) | {"evidence": [dict(vars(item)) for item in self.evidence]}


@dataclass(frozen=True, kw_only=True)
class SensorEvent(Event):
    type: str = "sensor"
    zone: str
    sensor: str
    health: Health
    reason: Fault | None
    detail: str = ""


@dataclass(frozen=True, kw_only=True)
class IncidentEvent(Event):
    """`cleared`: the evidence is gone. `returned`: it is back. `shutdown_warranted`: at most once per incident."""

    type: Literal["cleared", "returned", "shutdown_warranted"]
    zone: str
    incident: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class ActionEvent(Event):
    """What an operator did, or with `by` empty, a shelf or permit that ran out or a detector's own test."""

    type: Literal["ack", "reset", "shelve", "unshelve", "permit", "end_permit", "drill", "test"]
    zone: str
    by: str | None
    sensor: str | None = None
    incident: str | None = None
    outcome: Outcome | None = None
    kinds: list[Kind] = field(default_factory=list)
    seconds: float | None = None
    note: str = ""


@dataclass(frozen=True, kw_only=True)
class SystemEvent(Event):
    """A fault of the agent or its surroundings, such as a lost broker or a full disk, and its end."""

    type: str = "system"
    component: str
    health: Literal["ok", "faulty"]
    reason: str
