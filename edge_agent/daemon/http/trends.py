"""The last half hour of every zone and sensor, sampled on a timer so that a reading costs nothing."""

import math
from collections.abc import Iterable
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

# A falling sensor is one whose value drops in a fire.
Series: TypeAlias = tuple[Literal["belief", "plausibility", "sensor", "falling"], str]

RECENT_S, SPAN_S = 300, 1800
# A larger site is sampled less often, which bounds both the work and the memory (8.4 MB) for any size.
SAMPLES_PER_S = 1000
MAX_POINTS = 300


class Points:
    """The last `span` seconds in MAX_POINTS at most. Each keeps its highest sample, so no peak is smoothed away."""

    def __init__(self, span: float, interval: float, columns: int) -> None:
        self.span, self._step = span, span / MAX_POINTS
        rows = math.ceil(span / max(self._step, interval))
        # Rows are written in turn, so memory is only taken up as they fill.
        self.times, self.values = np.empty(rows), np.empty((rows, columns), np.float32)
        self._count = 0

    def add(self, time: float, values: NDArray[np.float32]) -> None:
        last = (self._count - 1) % len(self.times)
        if self._count and time // self._step == self.times[last] // self._step:
            np.fmax(self.values[last], values, out=self.values[last])
        else:
            row = self._count % len(self.times)
            self.times[row], self.values[row] = time, values
            self._count += 1

    def rows(self, start: float = -math.inf) -> NDArray[np.intp]:
        """Oldest first."""
        rows = np.arange(max(self._count - len(self.times), 0), self._count) % len(self.times)
        return rows[self.times[rows] >= start]


class Trends:
    def __init__(self, series: Iterable[Series], before: "Trends | None" = None) -> None:
        """What `before` knows of the same series is kept."""
        self.columns = {name: column for column, name in enumerate(series)}
        self.interval = max(1.0, len(self.columns) / SAMPLES_PER_S)
        self._signs = np.array([-1 if kind == "falling" else 1 for kind, _ in self.columns], np.float32)
        spans = (RECENT_S, SPAN_S) if self.interval < SPAN_S / MAX_POINTS else (SPAN_S,)
        self._points = [Points(span, self.interval, len(self.columns)) for span in spans]
        if before and before.columns:
            old_columns = np.array([before.columns.get(name, -1) for name in self.columns], np.intp)
            if_known = np.where(old_columns < 0, np.float32("nan"), np.float32(1))
            for points in self._points:
                old = before._covering(points.span)
                for row in old.rows():
                    points.add(old.times[row], old.values[row].take(old_columns) * if_known)

    def add(self, time: float, values: list[float]) -> None:
        """A value for each series, in order. NaN is no value."""
        with np.errstate(over="ignore"):
            worst_highest = np.array(values, np.float32) * self._signs
        for points in self._points:
            points.add(time, worst_highest)

    def times(self, now: float, seconds: float) -> NDArray[np.float64]:
        """Of the points of the last `seconds`."""
        points = self._covering(seconds)
        return points.times[points.rows(now - seconds)]

    def trace(self, series: Series, now: float, seconds: float) -> NDArray[np.float32]:
        """The worst value at each of `times`."""
        points, column = self._covering(seconds), self.columns[series]
        trace: NDArray[np.float32] = points.values[points.rows(now - seconds), column] * self._signs[column]
        return trace

    def _covering(self, seconds: float) -> Points:
        return next(points for points in self._points if points.span >= seconds)
