"""The incident log, and the log of operators' actions."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from edge_agent.events import (
    ActionEvent,
    Event,
    IncidentEvent,
    Outcome,
    Payload,
    RepeatEvent,
    ShutdownCommand,
    ZoneEvent,
    ZoneReport,
    incident_of,
    iso_time,
    parse_event,
    zone_of,
)
from edge_agent.store.records import Store
from edge_agent.store.stamp import Stamp, age, parse_stamp, stamp

MAX_INCIDENTS = 1000
MAX_LOG_BYTES = 8 << 20
MAX_ACTIONS = 5000
FIRST_EVENTS, LAST_EVENTS = 20, 40  # of a long incident, the middle goes
MAX_ACKNOWLEDGEMENTS = 100
LEAD_UP_EVENTS, LEAD_UP_EVIDENCE, LEAD_UP_S = 20, 4, 1800.0
LOGGED_EVIDENCE = 20
_CLEARED_NOTE = "it was acknowledged, and has cleared"
_ROUTINE = ("repeat", "sensor", "test", "tripped", "cleared", "returned")  # they go before what people did and heard
SHUTDOWN_WORST_FIRST = ("unconfirmed", "pending", "cancelled", "confirmed")


def _acknowledgement(event: ActionEvent) -> dict[str, Any]:
    return {"by": event.by, "time": event.time, "note": event.note}


@dataclass
class Incident:
    id: str
    zone: str
    serial: int
    since: Stamp  # from when it has been waiting for an acknowledgement
    first: ZoneEvent  # the fire or the urgent warning that opened it
    later: list[Event] = field(default_factory=list)
    deliveries: list[dict[str, Any]] = field(default_factory=list)  # those that are over
    told: list[str] = field(default_factory=list)  # the channels that have been sent the alarm
    reminded_s: float = 0.0  # its age at the last repeat
    shutdowns: dict[str, str] = field(default_factory=dict)  # by channel
    acknowledged: dict[str, str | None] | None = None
    closed: dict[str, str | None] | None = None
    outcome: Outcome | None = None
    before: list[Event] = field(default_factory=list)  # the zone's events that led up to it
    acknowledgements: list[dict[str, Any]] = field(default_factory=list)  # `acknowledged` ends with fresh news
    left_out: int = 0  # of its events
    from_backup: bool = False  # nobody is reminded of it

    @property
    def events(self) -> list[Event]:
        return [self.first, *self.later]

    @property
    def alarm(self) -> ZoneEvent:
        """Its latest news: the fire, if it has become one."""
        later = (event for event in reversed(self.later) if isinstance(event, ZoneEvent) and event.incident == self.id)
        return next(later, self.first)

    @property
    def ending(self) -> Literal["reset", "cleared", "abandoned"] | None:
        """Abandoned: it was closed though nobody saw it end."""
        if not self.closed:
            return None
        return "reset" if self.outcome else "cleared" if self.closed.get("note") == _CLEARED_NOTE else "abandoned"

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        first, *later = map(parse_event, record["events"])
        if not isinstance(first, ZoneEvent) or first.incident is None:
            raise ValueError("it does not begin with an alarm")
        acks = [_acknowledgement(event) for event in later if isinstance(event, ActionEvent) and event.type == "ack"]
        if not acks and record["acknowledged"]:  # release 0.1.0 may have dropped the event
            acks = [record["acknowledged"] | {"note": ""}]
        return cls(
            id=first.incident,
            zone=first.zone,
            serial=int(record["serial"]),
            since=parse_stamp(record["since"]),
            first=first,
            later=later,
            deliveries=[*map(dict, record["deliveries"])],
            told=[*map(str, record["told"])],
            reminded_s=float(record["reminded_s"]),
            shutdowns=dict(record["shutdowns"]),
            acknowledged=record["acknowledged"] and dict(record["acknowledged"]),
            closed=record["closed"] and dict(record["closed"]),
            outcome=record["outcome"],
            before=[*map(parse_event, record.get("before", ()))],
            acknowledgements=[*map(dict, record.get("acknowledgements", acks))],
            left_out=int(record.get("left_out", 0)),
            from_backup=bool(record.get("from_backup")),
        )

    def record(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "zone": self.zone,
            "serial": self.serial,
            "since": self.since,
            "events": [event.payload() for event in self.events],
            "deliveries": self.deliveries,
            "told": self.told,
            "reminded_s": self.reminded_s,
            "shutdowns": self.shutdowns,
            "acknowledged": self.acknowledged,
            "closed": self.closed,
            "outcome": self.outcome,
            "before": [event.payload() for event in self.before],
            "acknowledgements": self.acknowledgements,
            "left_out": self.left_out,
            "from_backup": self.from_backup,
        }

    def summary(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "zone": self.zone,
            "state": self.alarm.state,
            "opened": self.first.time,
            "reason": self.alarm.reason,
            "belief": self.alarm.belief,
            "acknowledged": self.acknowledged,
            "closed": self.closed,
            "outcome": self.outcome,
            "acknowledgements": self.acknowledgements,
            "ending": self.ending,
            "events_left_out": self.left_out,
            "shutdown": next((state for state in SHUTDOWN_WORST_FIRST if state in self.shutdowns.values()), None),
        }


def parse_incident(key: str, record: dict[str, Any]) -> Incident:
    incident = Incident.from_record(record)
    if incident.id != key:
        raise ValueError("it begins with another incident's alarm")
    return incident


class IncidentLog:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.open: dict[str, Incident] = {}  # by zone
        self._summaries: dict[str, dict[str, Any]] = {}  # of every incident, oldest first
        self._serials: dict[str, int] = {}
        self._actions = 0
        self._recent: dict[
            str, list[tuple[float, Event]]
        ] = {}  # by zone, while it has no incident, and when each ended

    def load(self) -> None:
        self._store.load("actions", lambda number, record: (int(number), parse_event(record)))
        self._take(self._store.load("incidents", parse_incident).values())

    def on_restored(self, ids: Iterable[str]) -> None:
        """A restore has stored these incidents, and perhaps actions."""
        self._take([parse_incident(key, self._store.get("incidents", key)) for key in ids])

    def _take(self, incidents: Iterable[Incident]) -> None:
        for incident in sorted(incidents, key=lambda incident: incident.serial):
            self._summaries[incident.id], self._serials[incident.id] = incident.summary(), incident.serial
            if not incident.closed:
                # A gateway without a clock chip may wake up in the past.
                incident.since = stamp(ago=max(age(incident.since), incident.reminded_s))
                self.open[incident.zone] = incident
        self._summaries = {key: self._summaries[key] for key in sorted(self._summaries, key=self._serials.__getitem__)}
        self._actions = max(map(int, self._store.keys("actions")), default=0)

    def get(self, incident_id: str | None) -> Incident | None:
        if incident_id is None or incident_id not in self._summaries:
            return None
        current = self.open.get(self._summaries[incident_id]["zone"])
        if current and current.id == incident_id:
            return current
        return Incident.from_record(self._store.get("incidents", incident_id))

    def save(self, incident: Incident) -> None:
        self._store.put("incidents", incident.id, incident.record())
        self._summaries[incident.id], self._serials[incident.id] = incident.summary(), incident.serial

    def summaries(self, limit: int = MAX_INCIDENTS, zone: str | None = None) -> list[dict[str, Any]]:
        """Newest first."""
        return [summary for summary in reversed(self._summaries.values()) if zone in (None, summary["zone"])][:limit]

    def actions(self, limit: int = MAX_ACTIONS) -> list[Payload]:
        """Newest first."""
        numbers = range(self._actions, max(self._actions - limit, 0), -1)
        return [event for number in numbers if (event := self._store.get("actions", str(number)))]

    def note(self, event: Event) -> bool:
        """Log the event. True if it opens an incident or tells one afresh. Noting it again changes nothing."""
        if isinstance(event, ActionEvent) and [event.id] != [last["id"] for last in self.actions(1)]:
            self._store.put("actions", str(self._actions + 1), event.payload())
            self._actions += 1
            self._store.put("actions", str(self._actions - MAX_ACTIONS), None)
        if isinstance(event, ZoneReport):
            event = replace(event, evidence=event.evidence[:LOGGED_EVIDENCE])
        if isinstance(event, ZoneEvent) and event.incident and event.incident not in self._summaries:
            self._begin(event, event.incident)
        incident = self.get(incident_of(event)) or self.open.get(zone_of(event) or "")
        if incident and incident.first.id != event.id:
            self._add(incident, event)
        elif incident is None and (zone := zone_of(event)) and event.type != "drill":
            self._remember(zone, event)
        return incident is not None and incident.alarm.id == event.id

    def note_delivery(self, event: Event, entry: dict[str, Any]) -> None:
        incident = self.get(incident_of(event))
        if incident is None:
            return
        if isinstance(event, ShutdownCommand) or any(logged.id == event.id for logged in incident.events):
            incident.deliveries.append(entry)
            self.save(incident)

    def abandon(self, incident: Incident, why: str) -> None:
        """Close an incident that the engine no longer has."""
        self._close(incident, {"by": None, "time": iso_time(time.time()), "note": why})

    def _remember(self, zone: str, event: Event) -> None:
        """A sensor's fault gives way first, so that one that flaps pushes out no warning or permit."""
        recent = self._recent.setdefault(zone, [])
        if not recent or recent[-1][1].id != event.id:
            brief = (
                replace(event, evidence=event.evidence[:LEAD_UP_EVIDENCE]) if isinstance(event, ZoneEvent) else event
            )
            recent.append((time.monotonic() + (event.seconds or 0 if isinstance(event, ActionEvent) else 0), brief))
        if len(recent) > LEAD_UP_EVENTS:
            routine = (place for place, (_, each) in enumerate(recent) if each.type in _ROUTINE)
            del recent[next(routine, 0)]

    def _begin(self, alarm: ZoneEvent, incident_id: str) -> None:
        if previous := self.open.get(alarm.zone):
            self.abandon(previous, "a new incident took its place")
        incident = Incident(incident_id, alarm.zone, max(self._serials.values(), default=0) + 1, stamp(), alarm)
        incident.before = [each for at, each in self._recent.pop(alarm.zone, ()) if time.monotonic() - at < LEAD_UP_S]
        self.save(incident)
        self.open[incident.zone] = incident

    def _add(self, incident: Incident, event: Event) -> None:
        if all(logged.id != event.id for logged in incident.later):
            if isinstance(event, ZoneEvent) and event.incident:
                # More news of an alarm that nobody has answered must not put off its escalation.
                if incident.acknowledged:
                    incident.since, incident.reminded_s = stamp(), 0.0
                incident.acknowledged = None
            incident.later.append(event)
            if (
                isinstance(event, ActionEvent)
                and event.type == "ack"
                and len(incident.acknowledgements) < MAX_ACKNOWLEDGEMENTS
            ):
                incident.acknowledgements.append(_acknowledgement(event))
        if len(incident.events) > FIRST_EVENTS + LAST_EVENTS:
            _drop_an_event(incident)
        match event:
            case ActionEvent(type="ack"):
                incident.acknowledged = incident.acknowledged or {"by": event.by, "time": event.time}
            case RepeatEvent(type="repeat"):
                incident.reminded_s = age(incident.since)
            case ActionEvent(type="reset"):
                incident.outcome = event.outcome
                self._close(incident, {"by": event.by, "time": event.time, "note": event.note})
            case IncidentEvent(type="closed"):
                self._close(incident, {"by": None, "time": event.time, "note": _CLEARED_NOTE})
        self.save(incident)

    def _close(self, incident: Incident, closed: dict[str, str | None]) -> None:
        incident.closed = closed
        self.save(incident)
        self.open.pop(incident.zone, None)
        keep = {incident.id, *(other.id for other in self.open.values())}
        for oldest in [incident_id for incident_id in self._summaries if incident_id not in keep]:
            if len(self._summaries) <= MAX_INCIDENTS and self._store.size("incidents") <= MAX_LOG_BYTES:
                break
            del self._summaries[oldest], self._serials[oldest]
            self._store.put("incidents", oldest, None)


def _drop_an_event(incident: Incident) -> None:
    """The oldest of the middle: a routine one if there is any, and never the latest news."""
    alarm = incident.alarm
    middle = [event for event in incident.later[FIRST_EVENTS - 1 : -1] if event is not alarm]
    dropped = next((event for event in middle if event.type in _ROUTINE), middle[0])
    incident.later.remove(dropped)
    incident.deliveries = [entry for entry in incident.deliveries if entry.get("event") != dropped.id]
    incident.left_out += 1


def delivery(
    channel: str, event: Event, state: str, attempts: int, error: str | None, delay_s: float = 0.0
) -> dict[str, Any]:
    """`error` is the last one, also if a later attempt got through."""
    return {
        "event": event.id,
        "type": event.type,
        "channel": channel,
        "state": state,
        "attempts": attempts,
        "time": None if state == "pending" else iso_time(time.time()),
        "error": error,
        "delay_s": round(delay_s, 3),
    }
