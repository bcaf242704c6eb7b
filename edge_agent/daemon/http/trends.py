"""The last half hour of every zone and sensor, sampled on a timer so that a reading costs nothing."""

import math
from collections.abc import Iterable
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Series: TypeAlias = tuple[Literal["belief", "plausibility", "sensor"], str]

SPAN_S = 1800
# A larger site is sampled less often, which bounds both the work and the memory (7.2 MB) for any size.
SAMPLES_PER_S = 1000
MAX_POINTS = 300


class Trends:
    def __init__(self, series: Iterable[Series], before: "Trends | None" = None) -> None:
        """What `before` knows of the same series is kept."""
        self.columns = {name: column for column, name in enumerate(series)}
        self.interval = max(1.0, len(self.columns) / SAMPLES_PER_S)
        rows = math.ceil(SPAN_S / self.interval)
        # Rows are written in turn, so memory is only taken up as they fill.
        self._times, self._values = np.empty(rows), np.empty((rows, len(self.columns)), np.float32)
        self._count = 0
        if before:
            kept = [name for name in self.columns if name in before.columns]
            old_rows = before._rows()[-rows:]
            self._count = len(old_rows)
            self._times[: self._count], self._values[: self._count] = before._times[old_rows], np.nan
            old = before._values[old_rows].take([before.columns[name] for name in kept], axis=1)
            self._values[: self._count, [self.columns[name] for name in kept]] = old

    def add(self, time: float, values: list[float]) -> None:
        """A value for each series, in order. NaN is no value."""
        row = self._count % len(self._times)
        self._times[row] = time
        with np.errstate(over="ignore"):
            self._values[row] = values
        self._count += 1

    def window(self, start: float, seconds: float) -> "Window":
        rows = self._rows()
        rows = rows[self._times[rows] >= start]
        return Window(self._times[rows], self._values, rows, self.columns, seconds / MAX_POINTS)

    def _rows(self) -> NDArray[np.intp]:
        """Oldest first."""
        return np.arange(max(self._count - len(self._times), 0), self._count) % len(self._times)


class Window:
    """Samples joined into points of `step` seconds. Each point keeps its worst sample, so no peak is smoothed away."""

    def __init__(
        self,
        times: NDArray[np.float64],
        values: NDArray[np.float32],
        rows: NDArray[np.intp],
        columns: dict[Series, int],
        step: float,
    ) -> None:
        self._values, self._rows, self._columns = values, rows, columns
        self._starts = np.unique(times // step, return_index=True)[1]
        self.times = times[self._starts]

    def trace(self, series: Series, falling: bool = False) -> NDArray[np.float32]:
        samples = self._values[self._rows, self._columns[series]]
        return (np.fmin if falling else np.fmax).reduceat(samples, self._starts)
