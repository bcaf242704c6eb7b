"""What a plot needs of a recording, in a fixed amount of memory however long it is."""

from typing import NamedTuple

import numpy as np

from edge_agent.config.site import Site
from edge_agent.engine import Trace
from edge_agent.fusion.evidence import Floats

BUCKETS = 2048
FIRST_WIDTH_S = 0.25
_UNUSABLE = -1024.0  # below every level, so that any usable reading in the same span goes before it


class TimeSeries(NamedTuple):
    times: Floats
    values: Floats  # NaN where the sensor had nothing usable


class Envelopes:
    """The lowest and the highest value of each series in each span of time. The spans double as time goes on."""

    def __init__(self, series: int, start: float) -> None:
        self._start, self._width = start, FIRST_WIDTH_S
        # Highest, and lowest negated, so that one maximum keeps both. -inf is no reading.
        self._peaks = np.full((2, series, BUCKETS), -np.inf, np.float32)

    def add(self, series: np.ndarray, times: Floats, values: Floats) -> None:
        while times[-1] >= self._start + self._width * BUCKETS:
            halved = self._peaks.reshape(2, -1, BUCKETS // 2, 2).max(axis=3)
            self._peaks, self._width = np.concatenate([halved, np.full_like(halved, -np.inf)], axis=2), self._width * 2
        kept = times >= self._start
        places = series[kept] * BUCKETS + ((times[kept] - self._start) / self._width).astype(int)
        for peaks, signed in zip(self._peaks, (values[kept], -values[kept]), strict=True):
            np.maximum.at(peaks.reshape(-1), places, np.nan_to_num(signed, nan=_UNUSABLE).astype(np.float32))

    def line(self, series: int, until: float, points: int) -> TimeSeries:
        """Through the lowest and the highest value of each of about `points` spans, so that no spike is lost."""
        count = min(int((until - self._start) / self._width) + 1, BUCKETS)
        firsts = np.arange(0, max(count, 1), max(count // points, 1))
        high, low = np.maximum.reduceat(self._peaks[:, series, : max(count, 1)], firsts, axis=1)
        heard = high > -np.inf
        high, low = high[heard], -low[heard]
        pairs = np.where(high > _UNUSABLE, [low, high], np.nan).astype(float)
        # A span ends on the value nearer to the next, so that a peak does not seem to last through a silence.
        following = np.append(low[1:] + high[1:], low[-1:] + high[-1:])
        pairs = np.where(following < low + high, pairs[::-1], pairs)
        return TimeSeries((self._start + firsts[heard] * self._width).repeat(2), pairs.T.ravel())


class Traces:
    """Each sensor's level, and each zone's belief and plausibility."""

    def __init__(self, site: Site, start: float) -> None:
        self.start = start
        self._sensors = {sensor.id: number for number, sensor in enumerate(site.sensor)}
        self._zones = {zone: number for number, zone in enumerate(site.zones)}
        self._zone_of = np.array([self._zones[sensor.zone] for sensor in site.sensor])
        self._is_camera = np.array([sensor.is_camera for sensor in site.sensor])
        self._levels = Envelopes(len(self._sensors), start)
        self._beliefs, self._plausibilities = (Envelopes(len(self._zones), start) for _ in range(2))

    def take(self, trace: Trace) -> None:
        sensors, times = np.array([self._sensors[name] for name in trace.sensors]), np.array(trace.times)
        self._levels.add(sensors, times, np.where(self._is_camera[sensors], trace.p_fire, trace.features[:, 0]))
        self._beliefs.add(self._zone_of[sensors], times, trace.belief)
        self._plausibilities.add(self._zone_of[sensors], times, trace.plausibility)

    def level(self, sensor: str, until: float, points: int) -> TimeSeries:
        """0 in clean air and 1 at the alarm level. For a camera, its probability of fire."""
        return self._levels.line(self._sensors[sensor], until, points)

    def belief_and_plausibility(self, zone: str, until: float, points: int) -> tuple[TimeSeries, TimeSeries]:
        number = self._zones[zone]
        return self._beliefs.line(number, until, points), self._plausibilities.line(number, until, points)
