"""Turns the blocks of a recording into readings. The usual cells are read as arrays, and the rest one by one."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import tzinfo

import numpy as np
from numpy.typing import NDArray

from edge_agent.errors import InputError
from edge_agent.ingest.cells import Cells, group
from edge_agent.ingest.layout import Layout, SeriesLog
from edge_agent.ingest.series import SensorNames
from edge_agent.ingest.sorting import Columns
from edge_agent.ingest.table_reader import Block, TableReader, column_key
from edge_agent.ingest.times import LATEST, TimeReader
from edge_agent.ingest.values import LARGEST, TRUTH, normal_form

REMEMBERED_CELLS = 30_000


class Parser:
    def __init__(self, table: TableReader, names: SensorNames, zone: tzinfo | None) -> None:
        self._table, self._names, self.log = table, names, SeriesLog(table, names)
        self._layout = layout = Layout(table, names, self.log)
        width = max(layout.time, layout.date or 0) + 1
        sample = Block.of([cell for row in table.sample if len(row) >= width for cell in row[:width]], width, ())
        self.times = TimeReader(table, table.keys[layout.time], layout.time_cells(sample).strings(), zone)
        self.earliest, self.latest = LATEST * 2, -LATEST * 2
        self._known: dict[tuple[int, str], object] = {}

    def __iter__(self) -> Iterator[Columns]:
        """Readings in the order of the file."""
        table, log = self._table, self.log
        for whole in table.blocks():
            for block, times in self._timed_parts(whole):
                micros = self.times.read(times, block.lines)
                self.earliest, self.latest = min(self.earliest, int(micros.min())), max(self.latest, int(micros.max()))
                yield self._readings(block, micros)
        if self.earliest > self.latest:
            raise InputError(f"{table.name}: no rows under the header")
        if log.left_out and not any(log.sensors):
            raise InputError(
                f"{table.name}: nothing to read, as {log.left_out_in_words}\n"
                f"Give each sensor its name in this file, as in column = {next(iter(log.left_out))[:140]!r}"
            )
        if log.left_out:
            table.notes.append(f"left out, as {log.left_out_in_words}")

    def _timed_parts(self, block: Block) -> Iterator[tuple[Block, Cells]]:
        """The block without its empty rows, its row of units and its further headers, and the cells of its times."""
        table, start = self._table, 0
        times = self._time_cells(block)
        if times.begin_with_digits():
            yield block, times
            return
        cells, width, texts = block.cells.strings(), block.width, times.strings()
        for at in range(len(times)):
            if texts[at][:1].isdigit():
                continue
            row, layout = cells[at * width : (at + 1) * width], self._layout
            is_header = column_key(row[layout.time]) == layout.keys[layout.time]
            is_first = start == at and self.earliest > self.latest and layout.units_row is None
            if is_header or not any(map(str.strip, row)) or (is_first and not any(map(_is_value, row))):
                if start < at:
                    yield block.part(start, at), times.at(np.s_[start:at])
                start, table.line = at + 1, block.lines[at]
                if is_header and table.set_header(row):
                    texts = (times := self._time_cells(block)).strings()
                elif not is_header and any(map(str.strip, row)):
                    layout.units_row = row
        if start < len(times):
            yield block.part(start, len(times)), times.at(np.s_[start:])

    def _time_cells(self, block: Block) -> Cells:
        if self._table.keys is not self._layout.keys:
            self._layout = Layout(self._table, self._names, self.log)
        return self._layout.time_cells(block)

    def _readings(self, block: Block, micros: NDArray[np.int64]) -> Columns:
        block = self._layout.qualities.strike_out_bad(block)
        sources = self._layout.sources_of(block)
        places = np.flatnonzero((sources > 0) & (block.cells.lengths > 0))
        cells, sources, rows = block.cells.take(places), sources.take(places), places // block.width
        self.log.see(sources, rows, block)
        is_plain = np.frombuffer(bytes(self.log.as_it_stands), bool)[sources]
        numbers, others = np.full(len(cells), math.nan), np.empty(len(cells), object)
        numbers[is_plain] = self._table.numbers(cells if is_plain.all() else cells.at(is_plain))
        rest = np.flatnonzero(~(np.abs(numbers) < LARGEST))
        readings = Columns(micros[rows], sources, numbers, others)
        if not len(rest):
            return readings
        firsts, groups = group(len(rest), [sources[rest], *cells.at(rest).signature()])
        firsts = rest[firsts]
        values = self._read_each(sources[firsts].tolist(), cells.at(firsts).strings(), rows[firsts], block)
        numbers[rest] = np.array([value if type(value) is float else math.nan for value in values])[groups]
        others[rest] = np.fromiter(values, object, len(values))[groups]
        is_reading = np.ones(len(cells), bool)
        is_reading[rest] = np.array([value is not None for value in values])[groups]
        return readings if is_reading.all() else readings.at(is_reading)

    def _read_each(self, sources: list[int], texts: list[str], rows: NDArray[np.intp], block: Block) -> list[object]:
        """A sensor says the same few things again and again, so they are remembered."""
        known, cells = self._known, list(zip(sources, texts, strict=True))
        with suppress(KeyError):
            return list(map(known.__getitem__, cells))
        if len(known) > REMEMBERED_CELLS:
            known.clear()
        for cell, row in zip(cells, rows.tolist(), strict=True):
            if cell not in known:
                self._table.line = block.lines[row]
                known[cell] = self.log.readers[cell[0]](cell[1])
        return list(map(known.__getitem__, cells))


def _is_value(cell: str) -> bool:
    return bool(re.search(r"^\W*\d|\d\d", cell)) or normal_form(cell) in TRUTH
