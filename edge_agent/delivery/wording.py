"""Events in words. A message says where, why and how sure, in that order of what survives shortening."""

from collections import Counter

from edge_agent.events import (
    ActionEvent,
    CameraEvidence,
    Event,
    FaultDigest,
    IncidentEvent,
    RepeatEvent,
    SensorEvent,
    ShutdownResult,
    SystemEvent,
    ZoneEvent,
    ZoneReport,
    incident_of,
    zone_of,
)

SMS_LENGTH = 160
# One character outside GSM 03.38 cuts an SMS to 70, and one of its extension table counts twice.
_GSM_BASIC = frozenset(
    "@£$¥èéùìòÇ\nØø\rÅåΔ_ΦΓΛΩΠΨΣΘΞÆæßÉ !\"#¤%&'()*+,-./0123456789:;<=>?¡"
    "ABCDEFGHIJKLMNOPQRSTUVWXYZÄÖÑÜ§¿abcdefghijklmnopqrstuvwxyzäöñüà"
)
_UNICODE_SMS_LENGTH = 70
_TO_GSM = str.maketrans({"°": "", "–": "-", "…": "...", "×": "x", "[": "(", "]": ")"})
_STATES = {"fire": "FIRE", "warning": "WARNING", "normal": "Normal again", "blind": "BLIND"}
_LABELS = {
    "drill": "DRILL, no fire",
    "ack": "Acknowledged",
    "reset": "Reset",
    "cleared": "FIRE still latched",
    "returned": "FIRE evidence is back",
    "shelve": "Shelved",
    "unshelve": "Shelf ended",
    "permit": "Hot-work permit",
    "end_permit": "Permit ended",
    "test": "Detector test",
    "shutdown": "SHUTDOWN",
    "shutdown_warranted": "Shutdown warranted",
    "shutdown_result": "Shutdown",
    "faults": "Faults",
}
_URGENT_LABELS = {"cleared": "URGENT, cleared", "returned": "URGENT again", "closed": "Urgent warning over"}


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.3g} h"


def title(event: Event) -> str:
    """What and where."""
    return f"{_label(event)}: {event.site} {zone_of(event) or ''}".rstrip()


def describe(event: Event) -> str:
    """One line."""
    return f"{title(event)}{_certainty(event)}: {_why(event)}".removesuffix(": ")


def sms(event: Event) -> str:
    """Fits one SMS. Long names and reasons are cut; how sure and when are not."""
    parts = [text.translate(_TO_GSM) for text in (event.site, zone_of(event) or "", _why(event))]
    head, certainty, when = f"{_label(event)}: ", _certainty(event), f" {event.time[11:16]}Z"
    if _GSM_BASIC.issuperset("".join(parts)):
        room = SMS_LENGTH
    else:
        room, certainty = _UNICODE_SMS_LENGTH, certainty.replace("belief ", "")
    room -= len(head + certainty + when) + len(" : ")
    while sum(map(_width, parts)) > room:
        longest = max(range(len(parts)), key=lambda index: _width(parts[index]))
        parts[longest] = parts[longest][: min(room, len(parts[longest]) - 1)]
    site, zone, why = parts
    return f"{head}{site} {zone}".rstrip() + f"{certainty}: {why}".removesuffix(": ") + when


def full_text(event: Event) -> str:
    """For channels with room: the line, the time, and the evidence or the faults."""
    lines = [describe(event), f"Time: {event.time}"]
    if incident := incident_of(event):
        lines.append(f"Incident: {incident}")
    for item in event.evidence[:8] if isinstance(event, ZoneReport) else ():
        value = "no reading" if item.value is None else f"{item.value:.4g}"
        score = "" if item.p_fire is None else f", p(fire) {item.p_fire:.2f}"
        notes = [item.health, "past its level" if item.past_level else None, item.suppressed]
        notes.append(item.sighting if isinstance(item, CameraEvidence) else None)
        lines.append(f"- {item.sensor} ({item.kind}): {value}{score}, {', '.join(filter(None, notes))}")
    if isinstance(event, FaultDigest):
        members = event.events[:20]
        lines += [f"- {describe(member)}" for member in members]
        if (rest := event.count - len(members)) > 0:
            lines.append(f"- and {rest} more")
    return "\n".join(lines)


def summarise(faults: list[ZoneEvent | SensorEvent]) -> str:
    """Such as "2 zones blind, 12 sensors silent"."""
    counts: Counter[tuple[str, str]] = Counter()
    for event in faults:
        if isinstance(event, ZoneEvent):
            counts["zone", "blind" if event.state == "blind" else "no longer blind"] += 1
        else:
            counts["sensor", (event.reason or "recovered").replace("_", " ")] += 1
    ordered = sorted(counts.items(), key=lambda item: (item[0] != ("zone", "blind"), -item[1]))
    return ", ".join(f"{count} {noun}{'s' * (count > 1)} {state}" for (noun, state), count in ordered)


def _width(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


def _label(event: Event) -> str:
    if isinstance(event, ZoneEvent | RepeatEvent):
        state = "URGENT" if event.urgent and event.state == "warning" else _STATES[event.state]
        return f"{state} unacknowledged" if isinstance(event, RepeatEvent) else state
    if isinstance(event, SensorEvent | SystemEvent):
        return {"faulty": "Fault", "warming": "Warming up"}.get(event.health, "Recovered")
    if isinstance(event, IncidentEvent) and event.alarm == "urgent":
        return _URGENT_LABELS[event.type]
    return _LABELS.get(event.type, event.type)


def _certainty(event: Event) -> str:
    if isinstance(event, ZoneReport) and event.state in ("fire", "warning"):
        return f" (belief {event.belief:.0%})"
    return ""


def _why(event: Event) -> str:
    words: list[str | None] = []
    match event:
        case RepeatEvent():
            return f"{event.reason}, for {duration(event.unacknowledged_s)}"
        case ZoneReport() | IncidentEvent() | ShutdownResult() | FaultDigest():
            return event.reason
        case SensorEvent():
            words = [event.sensor, event.reason, event.detail and f"({event.detail})"]
        case SystemEvent():
            words = [event.component, event.reason]
        case ActionEvent():
            words = [
                event.sensor,
                ", ".join(event.kinds),
                event.outcome and f"as {event.outcome.replace('_', ' ')}",
                f"for {duration(event.seconds)}" if event.seconds else None,
                event.by and f"by {event.by}",
                event.note and f"({' '.join(event.note.split())})",
            ]
    return " ".join(filter(None, words))
