"""The last minutes of readings and frames, in a bounded piece of memory."""

import contextlib
import itertools
from array import array
from collections import deque
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from typing import Any, Self

from edge_agent.readings import Payload, Reading

CHUNK_READINGS = 1024
READINGS_BYTES = 10 << 20
FRAMES_BYTES = 8 << 20
FEWEST_FRAMES, MOST_FRAMES = 3, 60
_PACKED_BYTES, _BOXED_BYTES = 24, 72  # per reading


@dataclass(frozen=True, slots=True)
class Chunk:
    """Readings by column. It never changes, so a thread may read it."""

    number: int
    times: Sequence[float]
    sensors: Sequence[str]
    values: Sequence[Any]
    size: int

    @classmethod
    def packed(cls, number: int, readings: Sequence[Reading]) -> Self:
        values: Sequence[Any]
        times, sensors, values = zip(*readings, strict=True)
        each = _BOXED_BYTES
        with contextlib.suppress(TypeError):  # not all are plain numbers
            values, each = array("d", values), _PACKED_BYTES
        return cls(number, array("d", times), sensors, values, each * len(times))

    def __iter__(self) -> Iterator[Reading]:
        return zip(self.times, self.sensors, self.values, strict=True)

    def of(self, sensors: Set[str]) -> Iterator[Reading]:
        return itertools.compress(self, map(sensors.__contains__, self.sensors))


class RingBuffer:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._loose: list[Reading] = []
        self._chunks: deque[Chunk] = deque()
        self._last = -1  # the number of the newest chunk
        self._size = 0

    def add(self, readings: Sequence[Reading]) -> None:
        self._loose += readings
        if len(self._loose) >= CHUNK_READINGS:
            self._pack()

    def mark(self) -> int:
        """The number of the chunk after which the next reading will lie."""
        if self._loose:
            self._pack()
        return self._last

    def after(self, number: int) -> list[Chunk]:
        """All that is kept, from the chunk after this one."""
        self.mark()
        return [chunk for chunk in self._chunks if chunk.number > number]

    def _pack(self) -> None:
        self._last += 1
        chunk, self._loose = Chunk.packed(self._last, self._loose), []
        self._chunks.append(chunk)
        self._size += chunk.size
        while len(self._chunks) > 1 and (
            self._size > READINGS_BYTES or self._chunks[0].times[-1] < chunk.times[-1] - self.seconds
        ):
            self._size -= self._chunks.popleft().size


def keep_frame(frames: list[tuple[float, Payload]], at: float, payload: Payload, seconds: float, budget: int) -> None:
    """Add to one camera's frames, and thin them so that they lie close together now and far apart long ago."""
    frames.append((at, payload))
    while frames[0][0] < at - seconds:
        del frames[0]
    while len(frames) > MOST_FRAMES or (len(frames) > FEWEST_FRAMES and sum(len(data) for _, data in frames) > budget):
        gaps = [(frames[n + 1][0] - frames[n - 1][0]) / (at - frames[n][0] + 1) for n in range(1, len(frames) - 1)]
        del frames[1 + gaps.index(min(gaps))]
