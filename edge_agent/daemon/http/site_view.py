"""The site as the console shows it. One `SiteView` lasts as long as one engine."""

import math
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from edge_agent.config.sensor import Sensor
from edge_agent.daemon.http.pacing import Pace
from edge_agent.daemon.http.trends import Series, Trends
from edge_agent.engine.alarms.policy import SUPPORT
from edge_agent.engine.alarms.status import SensorStatus, ZoneStatus
from edge_agent.engine.alarms.steps import WORST_FIRST, step_of
from edge_agent.engine.live import LiveSite
from edge_agent.events import iso_time

SENSORS_NAMED = 6  # in a zone's summary
SEVERITY = {step: place for place, step in enumerate(WORST_FIRST)}


class Rank(NamedTuple):
    """Sorts the worst zone first. Only an event changes it, so zones do not change places under the reader's hand."""

    severity: int
    cleared: bool
    acknowledged: bool
    sound: bool  # no sensor is faulty
    unshelved: bool
    age: float


class SiteView:
    def __init__(self, live: LiveSite, before: "SiteView | None" = None) -> None:
        self._live, self._engine, self._site = live, live.engine, live.site
        self.zones, self._pace = self._site.zones, Pace()
        self._ranks: dict[str, Rank] = {}
        self._faulty: dict[str, int] = {}
        self._changed = set(self.zones)
        old_times = before.frame_times.items() if before else ()
        self.frame_times: dict[str, float] = {name: at for name, at in old_times if live.frames.get(name)}
        series: list[Series] = [("sensor", sensor.id) for sensor in self._site.sensor]
        for zone in self.zones:
            series += [("belief", zone), ("plausibility", zone)]
        self.trends: Trends = Trends(series, before.trends if before else None)

    def note_change(self, zones: Iterable[str | None]) -> None:
        self._changed.update(zone for zone in zones if zone in self.zones)

    async def sample(self) -> None:
        values: list[float] = []
        async for sensors in self._pace.slices(self._site.sensor):
            values += [_traced(sensor, self._engine.sensor_status(sensor.id)) for sensor in sensors]
        async for zones in self._pace.slices(list(self.zones)):
            for status in map(self._engine.zone_status, zones):
                values += status.belief, status.plausibility
        self.trends.add(self._live.now(), values)

    async def overview(self, search: str, limit: int) -> dict[str, Any]:
        """The counts, and the worst zones whose names hold `search`. A search hides no alarm. One call at a time."""
        await self._rank_changed_zones()
        ranks, search = self._ranks, search.casefold()
        names = [name for name in self.zones if search in name.casefold() or ranks[name].severity <= SEVERITY["urgent"]]
        names.sort(key=ranks.__getitem__)
        severities = Counter(rank.severity for rank in ranks.values())
        counts: dict[str, int] = {step: severities[SEVERITY[step]] for step in WORST_FIRST}
        counts["warning"] += counts["urgent"]  # its state is still `warning`
        return {
            "counts": counts
            | {
                "zones": len(ranks),
                "sensors": len(self._site.sensor),
                "faulty": sum(self._faulty.values()),
                "shelved": sum(not rank.unshelved for rank in ranks.values()),
            },
            "matching": len(names),
            "zones": [self._summary(name, await self._sensors_of(name)) for name in names[:limit]],
        }

    async def zone(self, name: str, seconds: float, offset: int, limit: int) -> dict[str, Any]:
        """The summary, the zone's history, and a page of its sensors with theirs."""
        sensors = await self._sensors_of(name)
        summary, shares, now = self._summary(name, sensors), self._engine.shares(name), self._live.now()
        if len(sensors) > limit:
            sensors.sort(key=lambda pair: (not _is_alarmed(pair[1]), pair[1].health == "ok"))
        window = self.trends.window(now - seconds, seconds)
        return summary | {
            "fire_belief": self._site.fusion.fire_belief,
            "history": {
                "ages": np.round(now - window.times, 1),
                "belief": window.trace(("belief", name)),
                "plausibility": window.trace(("plausibility", name)),
            },
            "sensors": [
                self._sensor(sensor, status)
                | {"share": shares[sensor.id], "trace": window.trace(("sensor", sensor.id), sensor.falling)}
                for sensor, status in sensors[offset : offset + limit]
            ],
        }

    async def _rank_changed_zones(self) -> None:
        for name in list(self._changed):
            # Taken off first, so that an event that comes meanwhile puts it back.
            self._changed.remove(name)
            try:
                faulty = sum(status.health == "faulty" for _, status in await self._sensors_of(name))
            except BaseException:
                self._changed.add(name)
                raise
            self._faulty[name], self._ranks[name] = faulty, _rank(self._engine.zone_status(name), faulty)

    async def _sensors_of(self, zone: str) -> list[tuple[Sensor, SensorStatus]]:
        pairs: list[tuple[Sensor, SensorStatus]] = []
        async for sensors in self._pace.slices(self.zones[zone]):
            pairs += [(sensor, self._engine.sensor_status(sensor.id)) for sensor in sensors]
        return pairs

    def _summary(self, name: str, sensors: Sequence[tuple[Sensor, SensorStatus]]) -> dict[str, Any]:
        zone = self._engine.zone_status(name)
        alarmed = [pair for pair in sensors if _is_alarmed(pair[1])]
        alarmed.sort(key=lambda pair: not pair[1].past_level)
        faulty = [pair for pair in sensors if pair[1].health == "faulty"]
        cameras = [sensor for sensor, status in sensors if sensor.id in self.frame_times and status.health == "ok"]
        seeing = {sensor.id for sensor, _ in alarmed}
        camera = min(cameras, key=lambda sensor: (sensor.kind != "rgb", sensor.id not in seeing), default=None)
        return {
            "zone": name,
            "state": zone.state,
            "urgent": zone.urgent,
            "step": step_of(zone),
            "sensitivity": zone.sensitivity,
            "reason": zone.reason,
            "since": self._time_of_day(zone.since),
            "verdict": zone.verdict,
            "belief": zone.belief,
            "plausibility": zone.plausibility,
            "conflict": zone.conflict,
            "incident": zone.incident,
            "acknowledged": zone.acknowledged,
            "cleared": zone.cleared,
            "sensor_count": len(sensors),
            "faulty_count": len(faulty),
            "unheard_count": sum(status.last_heard is None for _, status in sensors),
            "camera": camera and camera.id,
            "alarmed": [self._sensor(*pair) for pair in alarmed[:SENSORS_NAMED]],
            "faulty": [self._sensor(*pair) for pair in faulty[:SENSORS_NAMED]],
            "shelves": [
                {"sensor": s.sensor, "kinds": s.kinds, "by": s.by, "note": s.note, "until": self._time_of_day(s.until)}
                for s in zone.shelves
            ],
        }

    def _sensor(self, sensor: Sensor, status: SensorStatus) -> dict[str, Any]:
        scored = _is_traced_by_score(sensor, status)
        return {
            "sensor": sensor.id,
            "kind": sensor.kind,
            "measure": "score" if scored else "binary" if sensor.binary else "value",
            "value": status.value,
            "unit": None if scored else "degC" if sensor.is_camera else sensor.unit,
            "baseline": status.baseline,
            "alarm_at": SUPPORT if scored else sensor.level,
            "p_fire": status.p_fire,
            "past_level": status.past_level,
            "health": status.health,
            "reason": status.reason,
            "weight": status.weight,
            "suppressed": status.suppressed,
            "age": self._age(status.last_heard),
            "frame_age": self._age(self.frame_times.get(sensor.id)),
        }

    def _age(self, t: float | None) -> float | None:
        return None if t is None else round(self._live.now() - t, 1)

    def _time_of_day(self, t: float) -> str:
        return iso_time(time.time() + t - self._live.now())


def _rank(zone: ZoneStatus, faulty: int) -> Rank:
    newest_first = 0.0 if zone.state == "normal" else -zone.since
    return Rank(SEVERITY[step_of(zone)], zone.cleared, zone.acknowledged, not faulty, not zone.shelves, newest_first)


def _is_alarmed(status: SensorStatus) -> bool:
    return status.past_level or (status.weight > 0 and (status.p_fire or 0) > SUPPORT)


def _is_traced_by_score(sensor: Sensor, status: SensorStatus) -> bool:
    """A camera that gives no temperature has only its model's score."""
    return sensor.is_camera and status.value is None


def _traced(sensor: Sensor, status: SensorStatus) -> float:
    """A sensor that gives no usable reading leaves a gap, not its last value."""
    value = status.p_fire if _is_traced_by_score(sensor, status) else status.value
    return math.nan if value is None or not (status.weight or status.suppressed) else value
