"""When evidence means a warning, a fire or a shutdown. Each rule returns its reason, or None.

The models may make an alarm earlier than a conventional panel's, never later.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from edge_agent.config.sensor import Sensor
from edge_agent.engine.health.condition import Condition
from edge_agent.events import Evidence
from edge_agent.readings import KINDS, Kind

SUPPORT = 0.5
# With few kinds in a zone there is little to dilute a doubtful score, so one kind alone must be this sure to warn.
SURE = 0.8
NAMES_SHOWN = 3

_ALONE: dict[Kind, str] = {
    "gas": "gas alone, which may be a leak or an exhaust",
    "rgb": "a camera alone, which may be a lamp or the sun",
}


class FusionResult(NamedTuple):
    """The fusion's answer for a zone."""

    belief: float = 0.0
    disbelief: float = 0.0
    plausibility: float = 1.0
    conflict: float = 0.0
    ensemble: float = 0.0


class SensorState:
    """A sensor as its zone last saw it."""

    __slots__ = ("condition", "id", "kind", "p_fire", "value")

    def __init__(self, sensor: Sensor) -> None:
        self.id, self.kind = sensor.id, sensor.kind
        self.condition = Condition()
        self.value: float | None = None
        self.p_fire: float | None = None

    @property
    def supports(self) -> bool:
        return self.condition.trusted and (self.p_fire or 0.0) > SUPPORT

    @property
    def confirms(self) -> bool:
        return self.condition.trusted and self.condition.past_level

    def evidence(self) -> Evidence:
        c = self.condition
        p_fire = None if self.p_fire is None else round(self.p_fire, 4)
        return Evidence(self.id, self.kind, self.value, p_fire, c.weight, c.health, c.past_level, c.suppressed)


def fire_reason(alarmed: Collection[SensorState], verdict_is_fire: bool) -> str | None:
    kinds = {sensor.kind for sensor in alarmed if sensor.supports}
    if verdict_is_fire and len(kinds) >= 2:
        return f"{_kinds(kinds)} agree"
    past = [sensor for sensor in alarmed if sensor.confirms]
    if len(past) >= 2 and {sensor.kind for sensor in past} not in ({"gas"}, {"rgb"}):
        return f"{_names(past)} are past their levels"
    return next((f"{w.id} {w.condition.decides}" for w in past if w.condition.decides), None)


def warning_reason(alarmed: Collection[SensorState], belief_is_raised: bool, already_warning: bool) -> str | None:
    warning = [sensor for sensor in alarmed if sensor.condition.warns]
    past = [sensor for sensor in warning if sensor.condition.past_level]
    rising = [sensor for sensor in alarmed if sensor.supports]
    kinds = {sensor.kind for sensor in (*warning, *rising)}
    if past:
        reason = f"{_names(past)} {'is past its level' if len(past) == 1 else 'are past their levels'}"
        if faults := sorted({sensor.condition.fault or "" for sensor in past} - {""}):
            return f"{reason} (sensor fault: {', '.join(faults)})"
    elif warning:
        reason = f"the temperature is climbing fast at {_names(warning)}"
    elif belief_is_raised and rising and (already_warning or len(kinds) > 1 or any(map(_is_sure, rising))):
        reason = f"signs of fire from {_names(rising)}"
    else:
        return None
    if len(kinds) > 1:
        return reason
    (kind,) = kinds
    return f"{reason}: {_ALONE.get(kind, f'{kind} alone, not confirmed')}"


def shutdown_reason(alarmed: Collection[SensorState]) -> str | None:
    """A false shutdown stops a plant. RGB does not count, nor do IR and flame together, which welding trips."""
    kinds = {w.kind for w in alarmed if w.confirms and w.condition.seen_rising and w.kind != "rgb"}
    if len(kinds) >= 2 and kinds != {"ir", "flame"}:
        return f"{_kinds(kinds)} rose past their levels"
    return None


def _is_sure(sensor: SensorState) -> bool:
    return (sensor.p_fire or 0.0) >= SURE and not sensor.condition.mild


def _kinds(kinds: Collection[Kind]) -> str:
    return _listed([kind for kind in reversed(KINDS) if kind in kinds])


def _names(sensors: Iterable[SensorState]) -> str:
    names = sorted(sensor.id for sensor in sensors)
    if len(names) > NAMES_SHOWN:
        names[NAMES_SHOWN - 1 :] = [f"{len(names) - NAMES_SHOWN + 1} more"]
    return _listed(names)


def _listed(words: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))
