"""The incident log, and the log of operators' actions."""

import itertools
import time
from dataclasses import dataclass, field
from typing import Any

from edge_agent.events import Outcome, Payload, iso_time
from edge_agent.store.records import Store
from edge_agent.store.stamp import Stamp, age, stamp

MAX_INCIDENTS = 1000
MAX_LOG_BYTES = 8 << 20
MAX_ACTIONS = 5000
FIRST_EVENTS, LAST_EVENTS = 20, 40  # of a long incident, the middle goes
LOGGED_EVIDENCE = 20
SHUTDOWN_WORST_FIRST = ("unconfirmed", "pending", "cancelled", "confirmed")


@dataclass
class Incident:
    id: str
    zone: str
    serial: int
    since: Stamp
    events: list[Payload]  # the first is the fire
    deliveries: list[dict[str, Any]] = field(default_factory=list)  # those that are over
    told: list[str] = field(default_factory=list)  # the channels that have been sent the fire
    reminded_s: float = 0.0  # its age at the last repeat
    shutdowns: dict[str, str] = field(default_factory=dict)  # by channel
    acknowledged: dict[str, str] | None = None
    closed: dict[str, str | None] | None = None
    outcome: Outcome | None = None

    def summary(self) -> dict[str, Any]:
        fire = self.events[0]
        return {
            "id": self.id,
            "zone": self.zone,
            "opened": fire["time"],
            "reason": fire["reason"],
            "belief": fire["belief"],
            "acknowledged": self.acknowledged,
            "closed": self.closed,
            "outcome": self.outcome,
            "shutdown": min(self.shutdowns.values(), key=SHUTDOWN_WORST_FIRST.index, default=None),
        }


class IncidentLog:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.open: dict[str, Incident] = {}  # by zone
        self._zones: dict[str, str] = {}  # of every incident, oldest first
        self._serials = itertools.count()
        self._actions = 0

    def load(self) -> None:
        index = []
        for _, record in self._store.all("incidents"):
            incident = Incident(**record)
            index.append((incident.serial, incident.id, incident.zone))
            if not incident.closed:
                # A gateway without a clock chip may wake up in the past.
                incident.since = stamp(ago=max(age(incident.since), incident.reminded_s))
                self.open[incident.zone] = incident
        self._zones = {incident_id: zone for _, incident_id, zone in sorted(index)}
        self._serials = itertools.count(max(index, default=(0,))[0] + 1)
        self._actions = self._store.get("agent", "actions") or 0

    def get(self, incident_id: str | None) -> Incident | None:
        if incident_id is None or incident_id not in self._zones:
            return None
        current = self.open.get(self._zones[incident_id])
        return (
            current if current and current.id == incident_id else Incident(**self._store.get("incidents", incident_id))
        )

    def save(self, incident: Incident) -> None:
        self._store.put("incidents", incident.id, incident)

    def summaries(self, limit: int = MAX_INCIDENTS, zone: str | None = None) -> list[dict[str, Any]]:
        """Newest first."""
        ids = (incident_id for incident_id, place in reversed(self._zones.items()) if zone in (None, place))
        return [incident.summary() for incident in map(self.get, itertools.islice(ids, limit)) if incident]

    def actions(self, limit: int = MAX_ACTIONS) -> list[Payload]:
        """Newest first."""
        numbers = range(self._actions, max(self._actions - limit, 0), -1)
        return [event for number in numbers if (event := self._store.get("actions", str(number)))]

    def note(self, event: Payload) -> bool:
        """Log the event. True if it opens an incident."""
        if "by" in event:
            self._actions += 1
            self._store.put("agent", "actions", self._actions)
            self._store.put("actions", str(self._actions), event)
            self._store.put("actions", str(self._actions - MAX_ACTIONS), None)
        if "evidence" in event:
            event = event | {"evidence": event["evidence"][:LOGGED_EVIDENCE]}
        if event["type"] == "zone" and event["state"] == "fire" and event["incident"] not in self._zones:
            self._begin(event)
            return True
        incident = self.get(event.get("incident")) or self.open.get(event.get("zone", ""))
        if incident:
            self._add(incident, event)
        return False

    def note_delivery(self, channel: str, event: Payload, state: str, attempts: int, error: str | None) -> None:
        incident = self.get(event.get("incident"))
        if incident is None:
            return
        if event["type"] == "shutdown" or any(logged["id"] == event["id"] for logged in incident.events):
            incident.deliveries.append(delivery(channel, event, state, attempts, error))
            self.save(incident)

    def abandon(self, incident: Incident, why: str) -> None:
        """Close an incident that the engine no longer has."""
        self._close(incident, {"by": None, "time": iso_time(time.time()), "note": why})
        self.save(incident)

    def _begin(self, fire: Payload) -> None:
        if previous := self.open.get(fire["zone"]):
            self.abandon(previous, "a new incident took its place")
        incident = Incident(fire["incident"], fire["zone"], next(self._serials), stamp(), [fire])
        self.open[incident.zone], self._zones[incident.id] = incident, incident.zone
        self.save(incident)

    def _add(self, incident: Incident, event: Payload) -> None:
        incident.events.append(event)
        if len(incident.events) > FIRST_EVENTS + LAST_EVENTS:
            dropped = incident.events.pop(FIRST_EVENTS)["id"]
            incident.deliveries = [entry for entry in incident.deliveries if entry["event"] != dropped]
        if event["type"] == "ack":
            incident.acknowledged = incident.acknowledged or {"by": event["by"], "time": event["time"]}
        elif event["type"] == "repeat":
            incident.reminded_s = age(incident.since)
        elif event["type"] == "reset":
            incident.outcome = event["outcome"]
            self._close(incident, {key: event[key] for key in ("by", "time", "note")})
        self.save(incident)

    def _close(self, incident: Incident, closed: dict[str, str | None]) -> None:
        incident.closed = closed
        self.open.pop(incident.zone, None)
        keep = {incident.id, *(other.id for other in self.open.values())}
        for oldest in [incident_id for incident_id in self._zones if incident_id not in keep]:
            if len(self._zones) <= MAX_INCIDENTS and self._store.size("incidents") <= MAX_LOG_BYTES:
                break
            del self._zones[oldest]
            self._store.put("incidents", oldest, None)


def delivery(channel: str, event: Payload, state: str, attempts: int, error: str | None) -> dict[str, Any]:
    return {
        "event": event["id"],
        "type": event["type"],
        "channel": channel,
        "state": state,
        "attempts": attempts,
        "time": None if state == "pending" else iso_time(time.time()),
        "error": error,
    }
