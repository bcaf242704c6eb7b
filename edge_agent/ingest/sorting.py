"""Sorts more readings than fit in memory, by time. Readings with equal times keep their order."""

import pickle
import tempfile
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import IO, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from edge_agent.errors import RunError

MEMORY_ROWS = 100_000  # more readings than this are sorted through a temporary file
BLOCK_ROWS = 8192  # what is held of each sorted run while the runs are merged


class Columns(NamedTuple):
    """Readings, with an array for each of their parts."""

    micros: NDArray[np.int64]
    sources: NDArray[np.int32]
    numbers: NDArray[np.float64]  # nan where the value is in `others`
    others: NDArray[np.object_]

    def at(self, places: Any) -> "Columns":
        return Columns(*(column[places] for column in self))


def _in_order(parts: Sequence[Columns]) -> Columns:
    joined = parts[0] if len(parts) == 1 else Columns(*map(np.concatenate, zip(*parts, strict=True)))
    micros = joined.micros
    return joined if (micros[:-1] <= micros[1:]).all() else joined.at(np.argsort(micros, kind="stable"))


class _Block(NamedTuple):
    first: int
    last: int
    stored: int | Columns  # its place in the file, or itself


class Sorter:
    """Keeps sorted runs of readings in a temporary file that has no name."""

    def __init__(self) -> None:
        self._runs: list[deque[_Block]] = []
        self._waiting: list[Columns] = []
        self._count = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if "_file" in vars(self):
            self._file.close()

    @cached_property
    def _file(self) -> IO[bytes]:
        return tempfile.TemporaryFile()

    def add(self, readings: Columns) -> None:
        """Raises RunError."""
        if self._count >= MEMORY_ROWS:
            try:
                self._end_run(to_file=True)
            except OSError as error:
                cause = f"no temporary file to sort in: {error.strerror}"
                raise RunError(f"{cause}: set TMPDIR to a folder with room") from None
        self._waiting.append(readings)
        self._count += len(readings.micros)

    def _end_run(self, to_file: bool) -> None:
        run = _in_order(self._waiting)
        if not self._runs or run.micros[0] < self._runs[-1][-1].last:
            self._runs.append(deque())
        for start in range(0, self._count, BLOCK_ROWS):
            block = run.at(slice(start, start + BLOCK_ROWS))
            stored = self._store(block) if to_file else block
            self._runs[-1].append(_Block(int(block.micros[0]), int(block.micros[-1]), stored))
        self._waiting, self._count = [], 0

    def _store(self, block: Columns) -> int:
        position = self._file.tell()
        pickle.dump(block._replace(others=block.others[np.isnan(block.numbers)]), self._file)
        self._file.flush()
        return position

    def _load(self, stored: int | Columns) -> Columns:
        if isinstance(stored, Columns):
            return stored
        self._file.seek(stored)
        block: Columns = pickle.load(self._file)
        others = np.empty(len(block.micros), object)
        others[np.isnan(block.numbers)] = block.others
        return block._replace(others=others)

    def merged(self) -> Iterator[Columns]:
        """All readings in order. Each round ends where the first of the runs' foremost blocks does."""
        if self._count:
            self._end_run(to_file=False)
        runs = self._runs
        while runs := [run for run in runs if run]:
            end, ending = min((run[0].last, number) for number, run in enumerate(runs))
            parts = []
            for number, run in enumerate(runs):
                before = end + (number <= ending)  # a later run waits, as that block's successor may begin at `end`
                if run[0].first < before:
                    block = self._load(run.popleft().stored)
                    cut = int(block.micros.searchsorted(before))
                    parts.append(block.at(slice(cut)))
                    if cut < len(block.micros):
                        run.appendleft(
                            _Block(int(block.micros[cut]), int(block.micros[-1]), block.at(slice(cut, None)))
                        )
            yield _in_order(parts)
