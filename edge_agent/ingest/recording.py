"""Reading and writing recordings: tables in long or wide form, of any length."""

import csv
import gzip
import logging
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Self, TextIO, TypeAlias

import numpy as np

from edge_agent.config.site import Site
from edge_agent.ingest.columns import spell
from edge_agent.ingest.layout import VALUE_COLUMNS
from edge_agent.ingest.parsing import Parser
from edge_agent.ingest.series import SensorNames
from edge_agent.ingest.sorting import Columns, Sorter
from edge_agent.ingest.table_reader import open_table
from edge_agent.ingest.times import MICROS, is_time_column
from edge_agent.ingest.values import Converter
from edge_agent.readings import Reading, Value

log = logging.getLogger(__name__)

BATCH_ROWS = 4096
EXPECTED_HEADER = "time,sensor,value or time,<id>,<id>..."

Row: TypeAlias = tuple[float, str, Value | Path]


class Recording:
    """Iterating gives lists of (seconds since the first row, sensor id, value or frame file), in time order.

    Rows with equal times keep their order. Iterating raises InputError with the line and the cause, and logs a
    warning of what was left out.
    """

    def __init__(self, path: Path, site: Site) -> None:
        self.path, self.site = path, site
        self.start: float | None = None
        """The first row's time since 1970, if the times are dates. Known with the first batch."""
        self.end = 0.0
        """The last row's time. Known with the first batch."""
        self.sensors: list[str] = []
        """The sensor of each source in `columns`. Known with the first batch."""
        self._names = SensorNames(site)

    def __iter__(self) -> Iterator[list[Row]]:
        sensors = None
        for micros, sources, numbers, others in self.columns():
            sensors = np.array(self.sensors, object) if sensors is None else sensors
            is_other = np.isnan(numbers)
            values = np.where(is_other, others, numbers) if is_other.any() else numbers
            yield list(zip((micros / MICROS).tolist(), sensors[sources].tolist(), values.tolist(), strict=True))

    def columns(self) -> Iterator[Columns]:
        """The same batches as arrays, with times in microseconds since the first row."""
        with open_table(self.path, self._is_header, EXPECTED_HEADER) as table, Sorter() as sorter:
            parser = Parser(table, self._names, self.site.tzinfo)
            for readings in parser:
                sorter.add(readings)
            for note in table.notes:
                log.warning("%s: %s", self.path, note)
            origin, self.sensors = parser.earliest, parser.log.sensors
            self.start = origin / MICROS if parser.times.is_dated else None
            self.end = (parser.latest - origin) / MICROS
            for merged in sorter.merged():
                for start in range(0, len(merged.micros), BATCH_ROWS):
                    batch = merged.at(slice(start, start + BATCH_ROWS))
                    yield batch._replace(micros=batch.micros - origin)

    def _is_header(self, keys: list[str]) -> bool:
        """A line such as "Date:,2027-01-31" above the header also starts with a time column's name."""
        if not any(map(is_time_column, keys)):
            return False
        return any(key in VALUE_COLUMNS or self._names.match(key) for key in keys) or all(
            re.match(r"[^\W\d]|\{|$", key) for key in keys
        )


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
        spelled = ((t, sensor, spell(value, sensor in self._as_sent)) for t, sensor, value in readings)
        self._rows.writerows(self._row(t, sensor + suffix, cell) for t, sensor, (suffix, cell) in spelled)

    def write_frame(self, t: float, sensor: str, payload: bytes) -> None:
        self._frames += 1
        extension = {b"\xff\xd8": "jpg", b"\x89P": "png"}.get(payload[:2], "bin")
        name = self._frame_folder / f"{self._frames:07d}.{extension}"
        (self.path.parent / self._frame_folder).mkdir(exist_ok=True)
        (self.path.parent / name).write_bytes(payload)
        self._rows.writerow(self._row(t, sensor, f"./{name.as_posix()}"))

    def mark(self, t: float) -> None:
        """A row with only a time, so that the clock starts or runs on while no sensor speaks."""
        self._rows.writerow(self._row(t, "", ""))

    def flush(self) -> None:
        self._file.flush()

    def close(self) -> None:
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _row(self, t: float, name: str, cell: str) -> tuple[str, str, str]:
        whole, fraction = divmod(t + self._epoch, 1)
        carried, micros = divmod(round(fraction * MICROS), MICROS)
        time = f"{_second(whole + carried)}.{str(micros).zfill(6)}Z"
        return time, f"'{name}" if name.startswith(("=", "-", "@", "'")) else name, cell


@lru_cache(maxsize=1)
def _second(epoch: float) -> str:
    return datetime.fromtimestamp(epoch, UTC).isoformat().removesuffix("+00:00")
