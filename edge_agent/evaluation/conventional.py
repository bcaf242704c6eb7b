"""The two rules that fire panels use, on the same readings and alarm levels as the agent."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from edge_agent.config.sensor import Sensor
from edge_agent.config.site import Site
from edge_agent.errors import InputError
from edge_agent.evaluation.cases import Case
from edge_agent.evaluation.outcome import Outcome
from edge_agent.ingest.recording import Row
from edge_agent.readings import Cached


class Rule(NamedTuple):
    key: str
    title: str
    description: str
    needed: int


ANY_ONE = Rule("any_one", "Any one sensor", "An alarm each time that a zone comes to have a sensor past its level.", 1)
TWO_SENSORS = Rule(
    "two_sensor", "Two sensors", "An alarm when two sensors of a zone, not both gas, are past their levels at once.", 2
)
RULES = (ANY_ONE, TWO_SENSORS)


def _alarm_band(sensor: Sensor) -> tuple[float, float]:
    """A panel takes a value beyond the sensor's range for a fault, not for a fire."""
    if sensor.binary:
        return 0.5, math.inf
    low, high = sensor.range or (-math.inf, math.inf)
    return (low, sensor.level) if sensor.falling else (sensor.level, high)


class _AlarmCounter:
    def __init__(self, site: Site, without: Collection[str] = ()) -> None:
        self.alarms: dict[int, list[tuple[float, str]]] = {rule.needed: [] for rule in RULES}
        self._sensors = {s.id: s for s in site.sensor if not s.is_camera and s.id not in without}
        self._bands = {name: _alarm_band(sensor) for name, sensor in self._sensors.items()}
        self._past: set[str] = set()
        self._voters: dict[str, Counter[str]] = {zone: Counter() for zone in site.zones}

    def take(self, rows: Sequence[Row]) -> None:
        bands, past = self._bands, self._past
        for time, name, value in rows:
            number = value if type(value) is float else value.value if type(value) is Cached else None
            if number is not None and (band := bands.get(name)) and (band[0] <= number <= band[1]) != (name in past):
                self._cross(time, self._sensors[name])

    def _cross(self, time: float, sensor: Sensor) -> None:
        self._past ^= {sensor.id}
        voters = self._voters[sensor.zone]
        voter = "" if sensor.kind == "gas" else sensor.id  # all the gas sensors of a zone have one vote
        before = len(voters)
        voters[voter] += 1 if sensor.id in self._past else -1
        if not voters[voter]:
            del voters[voter]
        if len(voters) > before and len(voters) in self.alarms:
            self.alarms[len(voters)].append((time, sensor.zone))


class Conventional:
    """Sensors that truth.json lists as `spiky` trip a panel by chance, so they earn it no time to a fire."""

    def __init__(self, case: Case) -> None:
        spiky = case.truth.get("spiky") or []
        if not isinstance(spiky, list):
            raise InputError(f"{case.name}: spiky in truth.json must be a list of sensor ids")
        self._case, self._all = case, _AlarmCounter(case.site)
        self._steady = _AlarmCounter(case.site, spiky) if spiky and case.expect == "fire" else self._all

    def take(self, rows: Sequence[Row]) -> None:
        for counter in {self._all, self._steady}:
            counter.take(rows)

    def alarms(self, rule: Rule) -> list[tuple[float, str, str]]:
        return [(time, zone, "fire") for time, zone in self._steady.alarms[rule.needed]]

    def outcome(self, rule: Rule, end: float) -> Outcome:
        every, steady = (
            Outcome.of(self._case, [], [], [time for time, _ in counter.alarms[rule.needed]], end)
            for counter in (self._all, self._steady)
        )
        return replace(steady, false_fires=every.false_fires)
