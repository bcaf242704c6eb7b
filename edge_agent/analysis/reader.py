"""Turns what the user names, one CSV table or labelled recordings, into a FeatureTable."""

import math
import sys
from array import array
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from edge_agent.analysis.table import FeatureTable, listed
from edge_agent.errors import InputError
from edge_agent.ingest.cells import group
from edge_agent.ingest.table_reader import Block, TableReader, column_key, is_spreadsheet_error, open_table

if TYPE_CHECKING:
    from edge_agent.analysis.recordings import Recordings

MAX_CELLS = 50_000_000
MAX_COLUMNS = 20_000
MAX_SENSORS = 500
MAX_CLASSES = 200
MISSING = {"", "na", "n/a", "null", "none", "?", "-"}


def load(paths: Sequence[Path], zone: str | None = None) -> tuple[FeatureTable, "Recordings | None"]:
    if all(path.is_dir() for path in paths):
        from edge_agent.analysis.recordings import Recordings  # brings in the engine, which a table need not pay for

        recordings = Recordings.load(paths, zone)
        return recordings.table(), recordings
    if len(paths) > 1:
        raise InputError("give one table, or any number of folders of labelled recordings")
    if zone:
        raise InputError("--zone chooses among the zones of recordings, and a table has none")
    return read_table(paths[0]), None


def read_table(path: Path) -> FeatureTable:
    """A table with `label`, optionally `group`, and columns named <sensor>.<feature>. Raises InputError."""
    with open_table(path, ["label"], "a `label` column, and columns named <sensor>.<feature>") as source:
        numeric = _feature_columns(source)
        label_at, group_at = source.keys.index("label"), source.keys.index("group") if "group" in source.keys else None
        source.require_once(source.keys)
        values, labels, groups, unlabelled = array("d"), list[str](), list[str](), 0
        for block in source.blocks(many_tables=False):
            rows = np.flatnonzero([bool(label.strip()) for label in block.column(label_at).strings()])
            unlabelled += len(block.lines) - len(rows)
            labels += map(sys.intern, block.column(label_at).at(rows).strings())
            if group_at is not None:
                groups += map(sys.intern, block.column(group_at).at(rows).strings())
            values.frombytes(_numbers(source, block, rows, numeric).tobytes())
            if len(values) > MAX_CELLS:
                source.line = block.lines[rows[MAX_CELLS // len(numeric) - len(labels)]]
                raise source.error(f"a table may hold at most {MAX_CELLS:,} values: keep a sample of its rows")
    if not labels:
        raise InputError(f"{path}: too few rows: there is none with a label")
    named_groups = _spelled_alike(groups)
    if any(named_groups) and not all(named_groups):
        raise InputError(f"{path}: {named_groups.count('')} rows have no group: give every row one, or none")
    sensors, _, features = zip(*(source.header[index].rpartition(".") for index in numeric), strict=True)
    columns = [f"{sensor}.{feature.strip()}" for sensor, feature in zip(_spelled_alike(sensors), features, strict=True)]
    grid = np.frombuffer(values).reshape(len(labels), -1)
    table = FeatureTable.of(grid, columns, _spelled_alike(labels), named_groups if any(named_groups) else None)
    if len(table.classes) > MAX_CLASSES:
        raise InputError(f"{path}: {len(table.classes)} different labels, over {MAX_CLASSES}: a label names a class")
    if len(table.sensors) > MAX_SENSORS:
        raise InputError(f"{path}: {len(table.sensors)} sensors, over {MAX_SENSORS}: evaluate one zone at a time")
    for note in source.notes:
        table = table.noting(f"In {path.name}, {note}.")
    used = {*numeric, label_at, group_at}
    if others := [name for index, name in enumerate(source.header) if name and index not in used]:
        table = table.noting(f"Left out, as they are not named <sensor>.<feature>: {listed(others)}.")
    return table.noting(f"Left out {unlabelled} rows that have no label.") if unlabelled else table


def _feature_columns(source: TableReader) -> list[int]:
    numeric = [index for index, name in enumerate(source.header) if all(map(str.strip, name.rpartition(".")))]
    if not numeric:
        raise source.error(
            f"no column is named <sensor>.<feature>, like smoke.level. There are: {listed(source.header)}"
        )
    if len(numeric) > MAX_COLUMNS:
        raise source.error(f"a table may have at most {MAX_COLUMNS:,} feature columns")
    return numeric


def _numbers(source: TableReader, block: Block, rows: NDArray[np.intp], columns: list[int]) -> NDArray[np.float64]:
    """Row by row."""
    cells = block.cells.take((rows[:, None] * block.width + columns).ravel())
    numbers = source.numbers(cells)
    rest = np.flatnonzero(np.isnan(numbers))
    firsts, groups = group(len(rest), cells.at(rest).signature())
    found = []
    for place, cell in zip(rest[firsts].tolist(), cells.at(rest[firsts]).strings(), strict=True):
        row, column = divmod(place, len(columns))
        source.line = block.lines[rows[row]]
        found.append(math.nan if _is_missing(cell) else source.number(cell, source.header[columns[column]]))
    numbers[rest] = np.array(found)[groups]
    return numbers


def _is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING or is_spreadsheet_error(cell.strip())


def _spelled_alike(names: Sequence[str]) -> list[str]:
    """Names that differ only in letter case or padding take their first spelling."""
    first: dict[str, str] = {}
    spellings = {name: first.setdefault(column_key(name), name.strip()) for name in dict.fromkeys(names)}
    return [*map(spellings.__getitem__, names)]
