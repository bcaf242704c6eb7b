"""An incident as its page and its report show it: the log's record, joined with the recording."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from edge_agent.config.sensor import Sensor
from edge_agent.daemon.http import incident_words as words
from edge_agent.daemon.http.recorded import Recorded, Trace
from edge_agent.daemon.http.sensor_view import is_alarmed, scale_of
from edge_agent.events import Evidence, Payload, ZoneEvent, iso_time
from edge_agent.readings import CAMERA_KINDS
from edge_agent.store.incidents import Incident

MAX_SENSORS = 48


def incident_view(
    incident: Incident, pending: list[Payload], sensors: Sequence[Sensor], recorded: Recorded | None
) -> dict[str, Any]:
    """`sensors` are the zone's of today. They give the units and levels if there is no recording."""
    known = {sensor.id: sensor for sensor in (recorded.sensors if recorded else sensors)}
    sightings: dict[str, list[tuple[str, Evidence]]] = {name: [] for name in known}
    for event in (*incident.before, *incident.events):
        for item in event.evidence if isinstance(event, ZoneEvent) else ():
            sightings.setdefault(item.sensor, []).append((event.time, item))
    traces, at_alarm = recorded.traces if recorded else {}, {item.sensor: item for item in incident.alarm.evidence}
    courses = [_course(known.get(name), seen, traces.get(name), at_alarm.get(name)) for name, seen in sightings.items()]
    courses.sort(key=lambda course: (course["joined"] is None, course["joined"]))
    shown = [each for place, each in enumerate(courses) if place < MAX_SENSORS or each["kind"] in CAMERA_KINDS]
    return {
        "alarmed": incident.alarm.time,
        "evidence": incident.alarm.payload()["evidence"],
        "before": [event.payload() for event in incident.before],
        "events": [event.payload() for event in incident.events],
        "milestones": [entry._asdict() for entry in words.milestones(incident)],
        "timeline": [entry._asdict() for entry in words.timeline(incident)],
        "deliveries": [_delivery(each, incident) for each in (*incident.deliveries, *pending)],
        "sensors": shown,
        "sensors_left_out": len(courses) - len(shown),
        "span": recorded and {"start": iso_time(recorded.start), "end": iso_time(recorded.end)},
        "frames": recorded.frames_listed if recorded else [],
    }


def epoch_of(time: str) -> float:
    return datetime.fromisoformat(time).timestamp()


def _delivery(delivery: Payload, incident: Incident) -> Payload:
    event = next((each for each in incident.events if each.id == delivery["event"]), None)
    # The records of release 0.1.0 have no delay of their own.
    delay = epoch_of(delivery["time"]) - epoch_of(event.time) if event and delivery["time"] else None
    return {"delay_s": delay} | delivery | words.delivery_words(delivery, event)


def _course(
    sensor: Sensor | None, seen: list[tuple[str, Evidence]], trace: Trace | None, at_alarm: Evidence | None
) -> dict[str, Any]:
    """A sensor joined when it first passed its level, or was first evidence of fire in an event."""
    has_values = any(item.value is not None for _, item in seen)
    if sensor:
        scale = scale_of(sensor, trace.by_score if trace else sensor.is_camera and not has_values)
    else:  # it has left the site file
        name, kind = seen[0][1].sensor, seen[0][1].kind
        scale = {
            "sensor": name,
            "kind": kind,
            "measure": "value" if has_values else "score",
            "unit": None,
            "alarm_at": None,
        }
    past = [time for time, item in seen if item.past_level]
    if trace and trace.past_level_at is not None:
        past.append(iso_time(trace.past_level_at))
    is_usable = at_alarm and (at_alarm.weight > 0 or at_alarm.suppressed)
    return scale | {
        "joined": min([*past, *(time for time, item in seen if is_alarmed(item))], default=None),
        "passed_level": min(past, default=None),
        "at_alarm": (at_alarm.p_fire if scale["measure"] == "score" else at_alarm.value)
        if at_alarm and is_usable
        else None,
        "health": at_alarm and at_alarm.health,
        "suppressed": at_alarm and at_alarm.suppressed,
        "worst": trace and trace.worst,
        "trace": trace and trace.values.round(4),
    }
