"""A zone's sensors, counted by the part that each plays, so that no rule has to go through them."""

import heapq
from collections.abc import Collection, Iterable, Iterator
from typing import Literal, TypeAlias

from edge_agent.config.sensor import Sensor
from edge_agent.engine.health.condition import Condition
from edge_agent.events import CameraEvidence, Evidence
from edge_agent.readings import Kind

# `policy.roles_of` says what each means.
Role: TypeAlias = Literal[
    "past", "steep", "supports", "sure", "grown", "calls", "danger", "confirms", "measures", "decides",
    "seconds", "rose", "permitted", "erratic", "doubts", "high",
]  # fmt: skip
NAMES_SHOWN = 3
_KIND_ORDER: tuple[Kind, ...] = ("contact", "heat", "flame", "smoke", "gas", "ir", "rgb")


class SensorState:
    """A sensor as its zone last saw it."""

    __slots__ = ("condition", "config", "counted_as", "id", "p_fire", "roles", "value")

    def __init__(self, config: Sensor) -> None:
        self.id, self.config, self.condition = config.id, config, Condition()
        self.value: float | None = None
        self.p_fire: float | None = None
        self.roles: list[Role] = []
        self.counted_as = config.kind

    @property
    def kind(self) -> Kind:
        """Smoke on camera is no witness apart from a smoke sensor, since both see steam."""
        disturbance = self.condition.disturbance
        return "smoke" if disturbance and disturbance.sees == "smoke" else self.config.kind

    def evidence(self) -> Evidence:
        c, p_fire = self.condition, None if self.p_fire is None else round(self.p_fire, 4)
        facts = self.id, self.config.kind, self.value, p_fire, c.weight, c.health, c.past_level, c.suppressed
        if self.config.is_camera and (seen := c.disturbance):
            return CameraEvidence(*facts, seen.sees, seen.box, seen.region)
        return Evidence(*facts)


class Tally:
    def __init__(self) -> None:
        self._by_role: dict[Role, dict[Kind, set[SensorState]]] = {}

    def __bool__(self) -> bool:
        return bool(self._by_role)

    def __contains__(self, role: Role) -> bool:
        return role in self._by_role

    def assign(self, sensor: SensorState, roles: list[Role]) -> None:
        kind = sensor.kind
        if roles == sensor.roles and kind == sensor.counted_as:
            return
        for role in sensor.roles:
            kinds = self._by_role[role]
            kinds[sensor.counted_as].remove(sensor)
            if not kinds[sensor.counted_as]:
                del kinds[sensor.counted_as]
                if not kinds:
                    del self._by_role[role]
        for role in roles:
            self._by_role.setdefault(role, {}).setdefault(kind, set()).add(sensor)
        sensor.roles, sensor.counted_as = roles, kind

    def kinds(self, *roles: Role) -> set[Kind]:
        return {kind for role in roles for kind in self._by_role.get(role, ())}

    def count(self, role: Role) -> int:
        return sum(map(len, self._by_role[role].values())) if role in self._by_role else 0

    def sensors(self, role: Role) -> Iterator[SensorState]:
        for sensors in self._by_role.get(role, {}).values():
            yield from sensors


def names(sensors: Iterable[SensorState]) -> str:
    ids = [sensor.id for sensor in sensors]
    if len(ids) > NAMES_SHOWN:
        return _listed([*heapq.nsmallest(NAMES_SHOWN - 1, ids), f"{len(ids) - NAMES_SHOWN + 1} more"])
    return _listed(sorted(ids))


def kind_names(kinds: Collection[Kind]) -> str:
    return _listed([kind for kind in _KIND_ORDER if kind in kinds])


def _listed(words: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))
