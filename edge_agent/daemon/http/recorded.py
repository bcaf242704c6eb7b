"""An incident's recording, boiled down to a trace for each sensor and a list of frames.

These are the values and scores that the agent had at the time. Nothing is run through the engine or a model again.
"""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from edge_agent.config.sensor import Sensor
from edge_agent.config.site import load_site
from edge_agent.daemon.http.trends import MAX_POINTS
from edge_agent.engine.alarms.policy import SUPPORT
from edge_agent.errors import InputError
from edge_agent.events import iso_time
from edge_agent.ingest.recording import Recording
from edge_agent.ingest.times import MICROS
from edge_agent.readings import Box, Cached, Flag, FrameScore, Invalid
from edge_agent.store.incident_files import READINGS, SCORES

T = TypeVar("T")


class Frame(NamedTuple):
    time: float  # since 1970, as are all times here
    sensor: Sensor
    path: Path
    box: Box | None

    def jpeg(self) -> bytes:
        """Blocks, and raises InputError."""
        from edge_agent.vision.frames import preview, read_frame_file  # a site without cameras never loads Pillow

        return preview(read_frame_file(self.path), self.sensor, self.box)


class Trace(NamedTuple):
    values: NDArray[np.float64]  # MAX_POINTS of them, evenly from the recording's start to its end. NaN is a gap
    by_score: bool
    past_level_at: float | None
    worst: float


@dataclass(frozen=True)
class Recorded:
    start: float
    end: float
    sensors: list[Sensor]
    traces: dict[str, Trace]
    frames: list[Frame]
    frames_listed: list[dict[str, str]]  # as the API gives them: thousands would take too long at each request


class _Batch(NamedTuple):
    times: NDArray[np.float64]
    places: NDArray[np.intp]  # of the sensors, in the site
    numbers: NDArray[np.float64]  # nan where the value is in `others`
    others: NDArray[np.object_]

    def of(self, kind: type[T]) -> Iterator[tuple[float, int, T]]:
        rest = np.isnan(self.numbers)
        rows = zip(self.times[rest].tolist(), self.places[rest].tolist(), self.others[rest], strict=True)
        return (row for row in rows if isinstance(row[2], kind))


class _Traces:
    """Keeps only the latest and the worst value up to each point, since a busy zone's recording has millions.

    The values of a sensor that falls in a fire are negated, so that the greater is always the worse.
    """

    def __init__(self, sensors: list[Sensor], start: float, end: float) -> None:
        self._sensors, self._points = sensors, np.linspace(start, end, MAX_POINTS)
        self._signs = np.array([-1 if sensor.falling else 1 for sensor in sensors])
        self._levels = self._signs * [sensor.level for sensor in sensors]
        self._lowest = self._signs * [sensor.limits[sensor.falling] for sensor in sensors]
        self._errors = np.array([*zip_longest(*(sensor.error_values for sensor in sensors), fillvalue=math.nan)])
        self._times = np.full((len(sensors), MAX_POINTS), -math.inf)
        self._latest, self._worst = np.full((2, len(sensors), MAX_POINTS), math.nan)
        self._past_level_at, self._by_score = np.full(len(sensors), math.inf), set[int]()

    def take(self, batch: _Batch) -> None:
        times, places, values, others = batch
        levels, (is_news, is_measured) = self._levels[places], np.ones((2, len(times)), bool)
        for at in np.flatnonzero(np.isnan(values)).tolist():
            match others[at]:
                case Cached(number):
                    values[at] = number
                case Invalid() | Flag("offline", True) | FrameScore(fault="covered" | "corrupt"):
                    pass  # a gap
                case FrameScore(peak=float(peak), alarm_at=level):
                    values[at], levels[at], is_measured[at] = peak, level or levels[at], False
                case FrameScore(p_fire=score):
                    values[at], levels[at], is_measured[at] = score, math.nextafter(SUPPORT, 1), False
                    self._by_score.add(places[at])
                case _:
                    is_news[at] = False
        signed = values * self._signs[places]
        is_impossible = signed < self._lowest[places]
        for errors in self._errors:
            is_impossible |= values == errors[places]
        signed[is_impossible & is_measured] = math.nan
        np.minimum.at(self._past_level_at, places[is_past := signed >= levels], times[is_past])
        times, signed = times[is_news].clip(self._points[0], self._points[-1]), signed[is_news]
        cells = places[is_news] * MAX_POINTS + np.searchsorted(self._points, times)
        np.fmax.at(self._worst.ravel(), cells, signed)
        is_later = times >= self._times.take(cells)
        self._times.put(cells[is_later], times[is_later])
        self._latest.put(cells[is_later], signed[is_later])

    def __iter__(self) -> Iterator[tuple[str, Trace]]:
        """A value stands until the next, or until the sensor is silent. Each point keeps the worst of its span."""
        for place, sensor in enumerate(self._sensors):
            times, worst, sign, past = (e[place] for e in (self._times, self._worst, self._signs, self._past_level_at))
            if not np.isnan(worst).all():
                last = np.maximum.accumulate(np.where(times > -math.inf, np.arange(MAX_POINTS), 0))
                is_heard = (times[last] > -math.inf) & (self._points - times[last] <= sensor.silence_limit)
                values = sign * np.fmax(np.where(is_heard, self._latest[place, last], math.nan), worst)
                past_level_at = float(past) if past < math.inf else None
                yield sensor.id, Trace(values, place in self._by_score, past_level_at, float(sign * np.nanmax(worst)))


def read_recorded(folder: Path) -> Recorded:
    """Blocks, and raises InputError."""
    site = load_site(folder / "site.toml")
    readings = Recording(folder / READINGS, site)
    batches = _batches(readings)
    first = list(islice(batches, 1))  # the span is known from then on
    start = readings.start or 0
    end = start + max(readings.end, 1)
    traces, boxes = _Traces(site.sensor, start, end), dict[tuple[int, float], Box]()
    with contextlib.suppress(InputError):  # release 0.1.0 kept no scores, and a zone without cameras has none
        for batch in _batches(Recording(folder / SCORES, site)):
            boxes |= {(place, round(t, 2)): score.box for t, place, score in batch.of(FrameScore) if score.box}
            traces.take(batch)
    frames: list[Frame] = []
    for batch in chain(first, batches):
        frames += (Frame(t, site.sensor[at], path, boxes.get((at, round(t, 2)))) for t, at, path in batch.of(Path))
        traces.take(batch)
    listed = [{"sensor": frame.sensor.id, "time": iso_time(frame.time)} for frame in frames]
    return Recorded(start, end, site.sensor, dict(traces), frames, listed)


def _batches(recording: Recording) -> Iterator[_Batch]:
    known, places = {sensor.id: place for place, sensor in enumerate(recording.site.sensor)}, None
    for micros, sources, numbers, others in recording.columns():
        places = np.array([known.get(name, 0) for name in recording.sensors]) if places is None else places
        yield _Batch((recording.start or 0) + micros / MICROS, places[sources], numbers.copy(), others)
