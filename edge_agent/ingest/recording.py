"""Reading and writing recordings: CSV in long or wide form, of any length."""

import csv
import gzip
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import Self, TextIO, TypeAlias

from edge_agent.config.site import Site
from edge_agent.errors import InputError
from edge_agent.ingest.columns import CellReader, Columns, spell
from edge_agent.ingest.csv_reader import CsvReader, open_table
from edge_agent.ingest.times import LATEST, MICROS, TimeReader, is_time_column
from edge_agent.ingest.values import LARGEST, TRUTH, Converter, normal_form
from edge_agent.readings import Reading, Value

BATCH_ROWS = 4096
WINDOW_ROWS = 100_000  # how far a reading may lie from its place in time order
SENSOR_COLUMNS = ("sensor", "sensor_id", "sensor id", "id", "tag", "tagname", "tag name", "name")
VALUE_COLUMNS = ("value", "reading", "val")
REMARK_COLUMNS = ("", "note", "notes", "remark", "remarks", "comment", "comments")
EXPECTED_HEADER = "time,sensor,value or time,<id>,<id>..."

Row: TypeAlias = tuple[float, str, Value | Path]
_Parsed: TypeAlias = tuple[int, str, Value | Path]


def _first_of(names: Iterable[str], keys: list[str]) -> int | None:
    return next((keys.index(name) for name in names if name in keys), None)


class Recording:
    """Iterating gives lists of (seconds since the first row, sensor id, value or frame file), in time order.

    Rows with equal times keep their order. Iterating raises InputError with the line and the cause.
    """

    def __init__(self, path: Path, site: Site) -> None:
        self.path, self.site = path, site
        self.start: float | None = None
        """The first row's time since 1970, if the times are dates. Known with the first batch."""
        self.end = 0.0
        """The last row's time. Known after the last batch."""

    def __iter__(self) -> Iterator[list[Row]]:
        with open_table(self.path, self._is_header, EXPECTED_HEADER) as table:
            parser = _Parser(table, self.site)
            waiting: list[_Parsed] = []
            origin: int | None = None
            for finished in parser.fill(waiting):
                waiting.sort(key=itemgetter(0))
                if origin is None:
                    origin = parser.earliest
                    self.start = origin / MICROS if parser.times.is_dated else None
                count = len(waiting) if finished else len(waiting) - WINDOW_ROWS
                self.end = (parser.latest - origin) / MICROS
                for first in range(0, count, BATCH_ROWS):
                    batch = waiting[first : min(first + BATCH_ROWS, count)]
                    parser.passed = batch[-1][0]
                    yield [((micros - origin) / MICROS, sensor, value) for micros, sensor, value in batch]
                del waiting[:count]

    def _is_header(self, keys: list[str]) -> bool:
        """A line such as "Date:,2027-01-31" above the header also starts with a time column's name."""
        if not any(map(is_time_column, keys)):
            return False
        sensors = {sensor.id.casefold() for sensor in self.site.sensor}
        return any(key in VALUE_COLUMNS or key in sensors or key.rpartition(".")[0] in sensors for key in keys) or all(
            re.match(r"[^\W\d]|$", key) for key in keys
        )


class _Parser:
    def __init__(self, table: CsvReader, site: Site) -> None:
        self._table, self._columns = table, Columns(table, site)
        keys = table.keys
        timed = [index for index, key in enumerate(keys) if is_time_column(key) and not self._columns.knows(key)]
        timed = timed or [next(index for index, key in enumerate(keys) if is_time_column(key))]
        split = "date" in keys and "time" in keys
        self._date = keys.index("date") if split else None
        self._time = keys.index("time") if split else timed[0]
        sample = [self._time_cell(row) for row in table.sample if len(row) > max(timed)]
        self.times = TimeReader(table, keys[self._time], sample, site.tzinfo)
        self._sensor, self._value = _first_of(SENSOR_COLUMNS, keys), _first_of(VALUE_COLUMNS, keys)
        self._others = [index for index in range(len(keys)) if index not in timed]
        self.earliest, self.latest, self.passed = LATEST * 2, -LATEST * 2, -LATEST * 2

    def _time_cell(self, row: list[str]) -> str:
        return row[self._time] if self._date is None else f"{row[self._date].strip()} {row[self._time].strip()}"

    def fill(self, out: list[_Parsed]) -> Iterator[bool]:
        """Append to `out`. Yields False whenever it holds two windows, and True at the end."""
        table, sensor_at, value_at, time_at, date_at = self._table, self._sensor, self._value, self._time, self._date
        known: dict[str, tuple[str, bool, CellReader]] = {}
        is_long = sensor_at is not None and value_at is not None
        wide = [] if is_long else [(index, *self._wide_column(index)) for index in self._others]
        append, last_cell, micros = out.append, None, 0
        for row in self._rows():
            cell = row[time_at] if date_at is None else self._time_cell(row)
            if cell != last_cell:
                if not any(map(str.strip, row)) if not cell.strip() else cell == table.header[time_at]:
                    continue  # spaces only, or the header again where files were joined
                last_cell, micros = cell, self.times.read(cell)
                if micros > self.latest:
                    self.latest = micros
                if micros < self.earliest:
                    self.earliest = micros
            if micros < self.passed:
                raise table.error(f"this row is over {WINDOW_ROWS:,} readings out of order: sort the file by time")
            if sensor_at is not None and value_at is not None:
                name, cell = row[sensor_at], row[value_at]
                if name not in known:
                    if not name.strip() and not cell.strip():
                        continue  # a row with only a time runs the clock
                    known[name] = self._columns.column(name)
                sensor, as_it_stands, read = known[name]
                if (value := _read_cell(cell, as_it_stands, read)) is not None:
                    append((micros, sensor, value))
            for index, sensor, as_it_stands, read in wide:
                if (cell := row[index]) and (value := _read_cell(cell, as_it_stands, read)) is not None:
                    append((micros, sensor, value))
            if len(out) >= 2 * WINDOW_ROWS:
                yield False
        if last_cell is None:
            raise InputError(f"{table.path}: no rows under the header")
        yield True

    def _wide_column(self, index: int) -> tuple[str, bool, CellReader]:
        """A column with no name is a margin, or a data frame's row numbers."""
        name, key = self._table.header[index], self._table.keys[index]
        if not self._columns.knows(name):
            if key in REMARK_COLUMNS:
                return "", False, lambda cell: None
            if key in SENSOR_COLUMNS + VALUE_COLUMNS:
                raise self._table.error(f"the header must be {EXPECTED_HEADER}: a column is missing")
        return self._columns.column(name)

    def _rows(self) -> Iterator[list[str]]:
        """Loggers often put a row of units under the header."""
        rows = iter(self._table)
        first = next(rows, None)
        if first is None or not any(re.search(r"^\W*\d|\d\d", cell) or normal_form(cell) in TRUTH for cell in first):
            return rows
        return chain([first], rows)


def _read_cell(cell: str, as_it_stands: bool, read: CellReader) -> Value | Path | None:
    if as_it_stands:
        try:
            number = float(cell)
        except ValueError:
            return read(cell)
        if -LARGEST < number < LARGEST and "_" not in cell:
            return number
    return read(cell)


class RecordingWriter:
    """Writes the long form, with frames in a folder beside it. A reading's time plus `epoch` is its time since 1970."""

    def __init__(self, path: Path, site: Site, epoch: float = 0.0) -> None:
        self.path, self._epoch = path, epoch
        self._as_sent = {sensor.id for sensor in site.sensor if Converter(sensor).keeps_numbers}
        self._frame_folder = Path(f"{path.name}.frames")
        self._frames = 0
        self._file: TextIO = (gzip.open if path.suffix.lower() == ".gz" else open)(
            path, "wt", encoding="utf-8", newline=""
        )
        self._rows = csv.writer(self._file, lineterminator="\n")
        self._rows.writerow(("time", "sensor", "value"))

    def write(self, readings: Iterable[Reading]) -> None:
        for t, sensor, value in readings:
            suffix, cell = spell(value, sensor in self._as_sent)
            self._write_row(t, sensor + suffix, cell)

    def write_frame(self, t: float, sensor: str, payload: bytes) -> None:
        self._frames += 1
        extension = {b"\xff\xd8": "jpg", b"\x89P": "png"}.get(payload[:2], "bin")
        name = self._frame_folder / f"{self._frames:07d}.{extension}"
        (self.path.parent / self._frame_folder).mkdir(exist_ok=True)
        (self.path.parent / name).write_bytes(payload)
        self._write_row(t, sensor, f"./{name.as_posix()}")

    def mark(self, t: float) -> None:
        """A row with only a time, so that the clock starts or runs on while no sensor speaks."""
        self._write_row(t, "", "")

    def flush(self) -> None:
        self._file.flush()

    def close(self) -> None:
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _write_row(self, t: float, name: str, cell: str) -> None:
        time = datetime.fromtimestamp(t + self._epoch, UTC).isoformat(timespec="microseconds")
        self._rows.writerow((time.replace("+00:00", "Z"), f"'{name}" if name.startswith(tuple("=-@'")) else name, cell))
