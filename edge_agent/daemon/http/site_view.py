"""The site as the console shows it. One `SiteView` lasts as long as one engine."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from edge_agent.config.sensor import Sensor
from edge_agent.daemon.http import walk_test_view
from edge_agent.daemon.http.pacing import Pace
from edge_agent.daemon.http.search import search_key
from edge_agent.daemon.http.sensor_view import SensorView, needs_repair
from edge_agent.daemon.http.trends import Series, Trends
from edge_agent.delivery.link import Link
from edge_agent.delivery.wording import first_names
from edge_agent.engine.alarms.shelves import Shelf
from edge_agent.engine.alarms.status import ZoneStatus
from edge_agent.engine.alarms.steps import WORST_FIRST, step_of
from edge_agent.engine.hearing import why_unheard
from edge_agent.engine.live import LiveSite
from edge_agent.events import Event, WalkTestEvent, iso_time, zone_of

SENSORS_NAMED = 6  # in a zone's summary
SEVERITY = {step: place for place, step in enumerate(WORST_FIRST)}


class Rank(NamedTuple):
    """Sorts the worst zone first. No reading changes it but a sensor's first, so the zones keep their places."""

    severity: int
    cleared: bool
    acknowledged: bool
    watched: bool  # a sensor is heard that could raise an alarm
    sound: bool  # no sensor is faulty
    unshelved: bool
    age: float


def _series_of(sensor: Sensor) -> Series:
    return "falling" if sensor.falling else "sensor", sensor.id


class SiteView:
    def __init__(self, live: LiveSite, link: Link, before: "SiteView | None" = None) -> None:
        self._live, self._link, self._engine, self._site = live, link, live.engine, live.site
        self.zones, self._pace = self._site.zones, Pace()
        self._ranks: dict[str, Rank] = {}
        self._faulty: dict[str, int] = {}
        self._changed = set(self.zones)
        self._heard: bool = before._heard if before else False  # a sensor has spoken since the agent started
        self._watching: set[str] = set()  # sensors
        self._had_broker = link.connected
        old_times = before.frame_times.items() if before else ()
        self.frame_times: dict[str, float] = {name: at for name, at in old_times if live.frames.get(name)}
        self._walk_tests: dict[str, WalkTestEvent] = before._walk_tests if before else {}  # each zone's last event
        series: list[Series] = [*map(_series_of, self._site.sensor)]
        for zone in self.zones:
            series += [("belief", zone), ("plausibility", zone)]
        self.trends: Trends = Trends(series, before.trends if before else None)

    def note_change(self, events: Sequence[Event]) -> None:
        self._changed.update(zone for zone in map(zone_of, events) if zone in self.zones)
        self._walk_tests.update((event.zone, event) for event in events if isinstance(event, WalkTestEvent))

    async def sample(self) -> None:
        """A sensor or a zone that gives no usable reading leaves a gap, not its last value."""
        values: list[float] = []
        reading: set[str] = set()
        async for sensors in self._pace.slices(self._site.sensor):
            for view in map(self._look_at, sensors):
                values.append(math.nan if (value := view.traced) is None else value)
                if value is not None:
                    reading.add(view.sensor.zone)
        async for zones in self._pace.slices(list(self.zones)):
            for status in map(self._engine.zone_status, zones):
                values += (status.belief, status.plausibility) if status.zone in reading else (math.nan, math.nan)
        self.trends.add(self._live.now(), values)

    async def overview(self, search: str, limit: int) -> dict[str, Any]:
        """The counts, and the worst zones whose names hold `search`. A search hides no alarm. One call at a time."""
        await self._rank_changed_zones()
        ranks, wanted = self._ranks, search_key(search)
        alarms = {name for name, rank in ranks.items() if rank.severity <= SEVERITY["urgent"]}
        names = [name for name in self.zones if not wanted or wanted in self._search_keys[name] or name in alarms]
        names.sort(key=ranks.__getitem__)
        return {
            "heard": self._heard,
            "counts": self._counts(),
            "alarms": [_alarm(self._engine.zone_status(name)) for name in names[: len(alarms)]],
            "matching": len(names),
            "zones": [self._summary(name, await self._sensors_of(name)) for name in names[:limit]],
        }

    async def zone(self, name: str, seconds: float, offset: int, limit: int) -> dict[str, Any]:
        """The summary, the zone's history, and a page of its sensors with theirs."""
        sensors = await self._sensors_of(name)
        summary, shares, now = self._summary(name, sensors), self._engine.shares(name), self._live.now()
        summary["walk_test"] = self._walk_test(name, sensors)
        if len(sensors) > limit:
            sensors.sort(key=lambda view: (not view.is_alarmed, view.status.health == "ok"))
        trace = partial(self.trends.trace, now=now, seconds=seconds)
        return summary | {
            "fire_belief": self._site.fusion.fire_belief,
            "history": {
                "ages": np.round(now - self.trends.times(now, seconds), 1),
                "belief": trace(("belief", name)),
                "plausibility": trace(("plausibility", name)),
            },
            "sensors": [
                self._sensor(view)
                | {
                    "share": shares[view.sensor.id],
                    "trace": trace(_series_of(view.sensor)),
                }
                for view in sensors[offset : offset + limit]
            ],
        }

    @cached_property
    def _search_keys(self) -> dict[str, str]:
        return {name: search_key(name) for name in self.zones}

    def _counts(self) -> dict[str, int]:
        ranks = self._ranks
        severities = Counter(rank.severity for rank in ranks.values())
        counts: dict[str, int] = {step: severities[SEVERITY[step]] for step in WORST_FIRST}
        counts["warning"] += counts["urgent"]  # its state is still `warning`
        return counts | {
            "unknown": sum(rank.severity == SEVERITY["normal"] and not rank.watched for rank in ranks.values()),
            "zones": len(ranks),
            "sensors": len(self._site.sensor),
            "faulty": sum(self._faulty.values()),
            "shelved": sum(not rank.unshelved for rank in ranks.values()),
        }

    async def _rank_changed_zones(self) -> None:
        if self._had_broker != self._link.connected:
            self._had_broker = self._link.connected
            self._changed.update(self.zones)
        for name in list(self._changed):
            # Taken off first, so that an event that comes meanwhile puts it back.
            self._changed.remove(name)
            try:
                sensors = await self._sensors_of(name)
            except BaseException:
                self._changed.add(name)
                raise
            self._faulty[name] = faulty = sum(needs_repair(view.status) for view in sensors)
            self._ranks[name] = _rank(self._engine.zone_status(name), any(view.is_watching for view in sensors), faulty)

    async def _sensors_of(self, zone: str) -> list[SensorView]:
        views: list[SensorView] = []
        async for sensors in self._pace.slices(self.zones[zone]):
            views += map(self._look_at, sensors)
        return views

    def _look_at(self, sensor: Sensor) -> SensorView:
        """A sensor's first reading makes no event, so it is noted here."""
        status = self._engine.sensor_status(sensor.id)
        view = SensorView(sensor, status, why_unheard(self._live, sensor, status, self._link.connected))
        self._heard = self._heard or not view.unheard
        if view.is_watching != (sensor.id in self._watching):
            self._watching ^= {sensor.id}
            self._changed.add(sensor.zone)
        return view

    def _summary(self, name: str, sensors: Sequence[SensorView]) -> dict[str, Any]:
        zone = self._engine.zone_status(name)
        alarmed = sorted((view for view in sensors if view.is_alarmed), key=lambda view: not view.status.past_level)
        faulty = [view for view in sensors if needs_repair(view.status)]
        return _alarm(zone) | {
            "state": zone.state,
            "urgent": zone.urgent,
            "unknown": zone.state == "normal" and not any(view.is_watching for view in sensors),
            "sensitivity": zone.sensitivity,
            "reason": zone.reason,
            "since": self._time_of_day(zone.since),
            "verdict": zone.verdict,
            "belief": zone.belief,
            "plausibility": zone.plausibility,
            "conflict": zone.conflict,
            "cleared": zone.cleared,
            "doubt": _doubt(zone, sensors),
            "sensor_count": len(sensors),
            "reading_count": sum(view.is_reading for view in sensors),
            "faulty_count": len(faulty),
            "unheard_count": sum(view.unheard is not None for view in sensors),
            "kinds": list(dict.fromkeys(view.sensor.kind for view in sensors)),
            "camera": self._best_camera(sensors),
            "alarmed": [self._sensor(view) for view in alarmed[:SENSORS_NAMED]],
            "faulty": [self._sensor(view) for view in faulty[:SENSORS_NAMED]],
            "shelves": [self._shelf(shelf) for shelf in zone.shelves],
        }

    def _shelf(self, shelf: Shelf) -> dict[str, Any]:
        terms = {name: getattr(shelf, name) for name in ("purpose", "sensor", "kinds", "by", "note")}
        return terms | {"until": self._time_of_day(shelf.until)} | (shelf.test.result() if shelf.test else {})

    def _walk_test(self, zone: str, sensors: Sequence[SensorView]) -> dict[str, Any] | None:
        if shelf := next((shelf for shelf in self._engine.zone_status(zone).shelves if shelf.test), None):
            return walk_test_view.running(shelf, sensors, self._time_of_day)
        end = self._walk_tests.get(zone)
        is_recent = end and self._live.now() - end.t < walk_test_view.RESULT_SHOWN_S
        return walk_test_view.result(end, self._time_of_day) if end and is_recent else None

    def _best_camera(self, sensors: Sequence[SensorView]) -> str | None:
        showing = (view for view in sensors if view.sensor.id in self.frame_times)
        cameras = [view for view in showing if view.status.health == "ok" and not view.unheard]
        best = min(cameras, key=lambda view: (view.sensor.kind != "rgb", not view.is_alarmed), default=None)
        return best.sensor.id if best else None

    def _sensor(self, view: SensorView) -> dict[str, Any]:
        heard, framed = view.status.last_heard, self.frame_times.get(view.sensor.id)
        return view.fields() | {"age": self._age(heard), "frame_age": self._age(framed)}

    def _age(self, t: float | None) -> float | None:
        return None if t is None else round(self._live.now() - t, 1)

    def _time_of_day(self, t: float) -> str:
        return iso_time(time.time() + t - self._live.now())


def _alarm(zone: ZoneStatus) -> dict[str, Any]:
    return {"zone": zone.zone, "step": step_of(zone), "incident": zone.incident, "acknowledged": zone.acknowledged}


def _rank(zone: ZoneStatus, watched: bool, faulty: int) -> Rank:
    severity, newest_first = SEVERITY[step_of(zone)], 0.0 if zone.state == "normal" else -zone.since
    return Rank(severity, zone.cleared, zone.acknowledged, watched, not faulty, not zone.shelves, newest_first)


def _doubt(zone: ZoneStatus, sensors: Sequence[SensorView]) -> str | None:
    """Why an alarm may not be over, although no evidence stands. A fire silences sensors too."""
    if not zone.cleared:
        return None
    if muted := [view.sensor.id for view in sensors if view.status.past_level and view.is_reading]:
        return f"the alarm level is still passed by {first_names(muted, SENSORS_NAMED)}"
    if zone.unheard:
        lost = first_names(zone.unheard, SENSORS_NAMED)
        return f"no sensor is left to tell whether it is over: lost {lost} while in alarm"
    return None if any(view.is_reading for view in sensors) else "no sensor is left to tell whether it is over"
