"""What each column of a recording is for: the time, a tag that says whose row it is, a unit, or values."""

import re
from collections import defaultdict
from difflib import get_close_matches
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_agent.config.units import known_unit
from edge_agent.ingest.cells import Cells, group
from edge_agent.ingest.columns import CellReader, cell_reader
from edge_agent.ingest.quality import Qualities
from edge_agent.ingest.series import Match, SensorNames, split_unit, unit_among_labels
from edge_agent.ingest.table_reader import Block, TableReader, column_key
from edge_agent.ingest.times import is_time_column
from edge_agent.ingest.values import TRUTH, normal_form

# In a long table, the first of these that it has names each row's value.
NAME_COLUMNS = (
    "_field", "sensor", "sensor_id", "sensor id", "entity_id", "entity id", "entity", "statistic_id", "tag", "tagname",
    "tag name", "series", "metric", "field", "id", "name", "sensor_name", "sensor name",
)  # fmt: skip
TAG_COLUMNS = (
    *NAME_COLUMNS, "_measurement", "measurement", "iox::measurement", "tags", "domain", "device", "device_id",
    "device id", "host", "node", "location", "room", "topic",
)  # fmt: skip
# These are tags where they hold text. Numbers in them may count the rows.
TEXT_TAG_COLUMNS = (
    "id",
    "site",
    "building",
    "area",
    "zone",
    "line",
    "station",
    "machine",
    "asset",
    "logger",
    "channel",
)
TEXT_FIELDS = ("status", "mode", "level", "message", "error")  # of InfluxDB: they change, as no tag does
VALUE_COLUMNS = ("value", "_value", "reading", "val", "state", "mean")
UNIT_COLUMNS = ("unit", "units", "unit_of_measurement", "uom")
UNMENTIONED = ("", "note", "notes", "remark", "remarks", "comment", "comments", "result", "table", "_start", "_stop")
MAX_SERIES = 200_000
NAMES_SHOWN = 20


class SeriesLog:
    """Which series each sensor was read from, and which were left out, in all the tables of one file.

    A source is a series that is read. Its number, from 1, is its place in `sensors`, `as_it_stands` and `readers`.
    """

    def __init__(self, table: TableReader, names: SensorNames) -> None:
        self._table, self._names = table, names
        self._taken: dict[tuple[str, str], str] = {}
        self._unseen: dict[int, tuple[Match, str]] = {}
        self.left_out: dict[str, None] = {}
        self.sensors = [""]
        self.as_it_stands = bytearray(1)  # whether a plain number needs no reader
        self.readers: list[CellReader] = [lambda _: None]

    def add_source(self, match: Match | None, series: str, as_it_stands: bool, read: CellReader) -> int:
        if match:
            self._unseen[len(self.sensors)] = match, series
        self.sensors.append(match.sensor.id if match else "")
        self.as_it_stands.append(as_it_stands)
        self.readers.append(read)
        return len(self.sensors) - 1

    def see(self, sources: NDArray[np.int32], rows: NDArray[np.intp], block: Block) -> None:
        """A series counts from its first value, since InfluxDB gives each table an empty column for others' fields."""
        if self._unseen:
            firsts, _ = group(len(sources), [sources])
            for at, source in zip(firsts.tolist(), sources[firsts].tolist(), strict=True):
                if source in self._unseen:
                    self._table.line = block.lines[rows[at]]
                    self._take(*self._unseen.pop(source))

    def _take(self, match: Match, series: str) -> None:
        """Two devices' values in one sensor would look like a fault, or like a fire."""
        before = self._taken.setdefault((match.sensor.id, match.suffix), series)
        if column_key(before) != column_key(series):
            raise self._table.error(
                f"both {before!r} and {series!r} fit the sensor {match.sensor.id!r}: "
                f"say which it is, as in column = {series!r}"
            )

    @property
    def left_out_in_words(self) -> str:
        names = [name[:140] for name in self.left_out]
        more = f" and {len(names) - NAMES_SHOWN:,} more" if len(names) > NAMES_SHOWN else ""
        read = set(self.sensors)
        unread = [name for name in self._names.names if (own := self._names.match(name)) and own.sensor.id not in read]
        near = (close for name in names[:NAMES_SHOWN] for close in get_close_matches(name, unread, n=1, cutoff=0.7))
        hint = next((f"; did you mean {close!r}?" for close in near), "")
        return f"the site file has no sensor {', '.join(map(repr, names[:NAMES_SHOWN]))}{more}{hint}"


class Layout:
    """The columns under one header."""

    def __init__(self, table: TableReader, names: SensorNames, log: SeriesLog) -> None:
        self._table, self._names, self._log = table, names, log
        keys = self.keys = table.keys
        own = {"sensor", "value"} if {"sensor", "value"} <= set(keys) else ()  # whatever the sensors are called
        free = {key: at for at, key in enumerate(keys) if key in own or (key and not names.match(table.header[at]))}
        timed = [index for key, index in free.items() if is_time_column(key)]
        timed = timed or [next(index for index, key in enumerate(keys) if is_time_column(key))]
        timed.sort(
            key=lambda index: keys[index].startswith("last_changed_")
        )  # often empty in Home Assistant's database
        self.date = keys.index("date") if "date" in keys and "time" in keys else None
        self.time = timed[0] if self.date is None else keys.index("time")
        plain = {split_unit(key)[0]: index for key, index in free.items()}
        self._value = next((plain[key] for key in VALUE_COLUMNS if key in plain), None)
        self._name = None if self._value is None else next((free[key] for key in NAME_COLUMNS if key in free), None)
        self._unit = next((free[key] for key in UNIT_COLUMNS if key in free), None)
        # Home Assistant keeps an entity's attributes as further fields, and names the measurement after the unit.
        self._of_home_assistant = "entity_id" in free and "domain" in free
        if self._of_home_assistant and self._unit is None:
            self._unit = free.get("_measurement", free.get("name"))
        self.qualities = Qualities(table, free, self._value)
        used = {*timed, self._value, self._unit, *self.qualities.judged}
        self._tags = [
            index for key, index in free.items() if index == self._name or (index not in used and self._is_tag(key))
        ]
        taken = {*timed, *self._tags, *(free.get(key) for key in UNMENTIONED)}
        self._tags += self._hidden_tag(timed, set(free.values()) - {*taken, self._value, *self.qualities.judged})
        taken |= {self._unit, *self._tags, *self.qualities.understood}
        self._values = [index for index, key in enumerate(keys) if key and index not in taken]
        if not self._values:
            raise table.error("no column holds values: the header must be time,sensor,value or time,<id>,<id>...")
        table.require_once({keys[index] for index in (self.time, self._value, *self._tags) if index is not None})
        self._identifying = self._tags + [free[key] for key in ("result",) if key in free and "_time" in keys]
        self._identifying += [] if self._unit is None else [self._unit]
        self._sources: dict[Any, bytes] = {}  # for the rows with these tags: each cell's source, as 32-bit numbers
        self._defaults: list[str] = []
        self.units_row: list[str] | None = None

    def time_cells(self, block: Block) -> Cells:
        times = block.column(self.time)
        if self.date is None:
            return times
        pairs = zip(block.column(self.date).strings(), times.strings(), strict=True)
        return Cells.of([f"{date.strip()} {time.strip()}" for date, time in pairs])

    def sources_of(self, block: Block) -> NDArray[np.int32]:
        """The source of each cell, or 0 for a cell that is no reading, in an array of the block's shape."""
        if self._defaults != (defaults := self._table.annotations.get("#default", [])):  # what an empty tag stands for
            self._defaults, self._sources = defaults, {}
        known, columns = self._sources, [block.column(index) for index in self._identifying]
        firsts, groups = group(len(block.lines), [key for column in columns for key in column.signature()])
        tags = list(zip(*(column.at(firsts).strings() for column in columns), strict=True)) or [()]
        for at, own in zip(firsts.tolist(), tags, strict=True):
            if own not in known:
                self._table.line = block.lines[at]
                known[own] = self._find_sources(block.cells.at(at).strings()).tobytes()
        sources = np.frombuffer(b"".join(map(known.__getitem__, tags)), np.int32).reshape(len(tags), -1).take(groups, 0)
        return np.pad(sources, ((0, 0), (0, block.width - len(self.keys)))) if block.width > len(self.keys) else sources

    def _find_sources(self, row: list[str]) -> NDArray[np.int32]:
        if len(self._sources) >= MAX_SERIES:
            raise self._table.error(f"a recording may hold at most {MAX_SERIES:,} series")
        row = [cell or "".join(self._defaults[index : index + 1] if index else ()) for index, cell in enumerate(row)]
        result = row[self.keys.index("result")].strip() if {"result", "_time"} <= set(self.keys) else ""
        sources = np.zeros(len(self.keys), np.int32)
        best: dict[tuple[str, str], list[tuple[Match, int, str, str]]] = {}
        for index in self._values:
            name, tags = self._labels(row, index)
            tags += [result] * (result != "_result")  # such as the mean and the max of one field
            series = " ".join([*filter(None, tags), name]).strip()
            is_other_field = self._of_home_assistant and "_field" in self.keys and name != "value"
            needs_name = is_other_field or (self._value is not None and index != self._value)
            if not name:
                sources[index] = self._log.add_source(None, "", False, self._refuse_nameless)
            elif (match := self._names.match(name, tags, needs_name)) and not self._is_attribute(index, match):
                best.setdefault((match.sensor.id, match.suffix), []).append((match, index, name, series))
            else:
                self._log.left_out[name if needs_name and not is_other_field else series] = None
        for rivals in best.values():
            highest = max(match.rank for match, *_ in rivals)
            for match, index, name, series in rivals:
                if match.rank < highest:
                    self._log.left_out[series] = None
                    continue
                self._table.require_once({self.keys[index]})
                is_only_label = series == name and match.rank[1]
                label = match.sensor.id if is_only_label and len(rivals) == 1 else series
                unit = self._unit_of(row, index, name, match)
                reading = cell_reader(self._table, match.sensor, match.suffix, name, unit)
                sources[index] = self._log.add_source(match, label, *reading)
        return sources

    def _is_attribute(self, index: int, match: Match) -> bool:
        """Home Assistant's history has a column `temperature` for a thermostat's set point, which is no sensor's."""
        is_history = self._name is not None and self.keys[self._name] == "entity_id" and "state" in self.keys
        return is_history and index != self._value and match.rank[0] < 2

    def _refuse_nameless(self, cell: str) -> None:
        """A row with only a time runs the clock."""
        if cell.strip():
            raise self._table.error(f"the value {cell.strip()[:40]!r} has no sensor: name one in every row")

    def _labels(self, row: list[str], index: int) -> tuple[str, list[str]]:
        """The name of the series that a cell belongs to, and its tags."""
        named_by = self._name if index == self._value else None
        name = self._table.header[index] if named_by is None else row[named_by].strip()
        return name, [row[tag].strip() for tag in self._tags if tag != named_by]

    def _unit_of(self, row: list[str], index: int, name: str, match: Match) -> str | None:
        if unit := split_unit(name)[1] or split_unit(self._table.header[index])[1]:
            return unit
        sensor = match.sensor
        if not self._of_home_assistant and (sensor.device_unit or (sensor.scale, sensor.offset) != (1, 0)):
            return None  # a logger writes the unit that it was told of beside a value that is not yet scaled
        beside = row[self._unit] if self._unit is not None and self._value in (None, index) else ""
        named = beside or (self.units_row[index] if self.units_row else "")
        return known_unit(named.strip("()[] ")) or unit_among_labels(name)

    def _is_tag(self, key: str) -> bool:
        table, index = self._table, self.keys.index(key)
        if key in UNMENTIONED or key in VALUE_COLUMNS or key.endswith("_str"):
            return False
        groups = table.annotations.get("#group", [])
        if "_field" in self.keys or groups[index : index + 1] == ["true"]:
            return True
        cells = {column_key(row[index]) for row in table.sample if len(row) == len(self.keys)} - {"", key}
        if key in TEXT_TAG_COLUMNS:
            return _is_text(cells)
        is_influx = (self.keys[0] == "name" or "_time" in self.keys) and key not in TEXT_FIELDS
        return key in TAG_COLUMNS or (_is_text(cells) and (is_influx or not cells.isdisjoint(self._names.words)))

    def _hidden_tag(self, timed: list[int], others: set[int]) -> list[int]:
        """Where each time has a row for each of several devices: the column that says whose, whatever it is called."""
        rows = [row for row in self._table.sample if len(row) == len(self.keys) and row[self.time][:1].isdigit()]
        moments: defaultdict[tuple[str, ...], list[list[str]]] = defaultdict(list)
        for row in rows if others else ():
            moments[tuple(row[index] for index in (*timed, *self._tags))].append(row)
        shared = [alike for alike in moments.values() if len(alike) > 1]
        devices, found = max(map(len, shared), default=0), {}
        for index in sorted(others) if len(shared) > 1 else ():
            cells = {row[index] for row in rows}
            if len(cells) == devices and all(len({row[index] for row in alike}) == len(alike) for alike in shared):
                found[index] = _is_text(cells)
        return [max(found, key=found.__getitem__)] if found else []


def _is_text(cells: set[str]) -> bool:
    return bool(cells) and not any(re.match(r"\W*\d", cell) or normal_form(cell) in TRUTH for cell in cells)
