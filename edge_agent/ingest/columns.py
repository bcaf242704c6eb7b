"""How each kind of value is spelled in a recording. `<id>` holds what the device sent, and `<id>.<suffix>` the rest."""

import os
from collections.abc import Callable
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import TypeAlias, get_args

import orjson
from pydantic import TypeAdapter

from edge_agent.config.base import did_you_mean
from edge_agent.config.sensor import Sensor
from edge_agent.config.site import Site
from edge_agent.errors import InputError
from edge_agent.ingest.csv_reader import CsvReader, column_key
from edge_agent.ingest.values import ALIVE, LARGEST, NO_READING, TRUTH, Converter, normal_form
from edge_agent.readings import Alive, Cached, Flag, FlagName, FrameScore, Invalid, Supply, Value

FLAGS: tuple[FlagName, ...] = get_args(FlagName)
SUFFIXES = ("value", "cached", "supply", "invalid", "alive", "score", *FLAGS)

CellReader: TypeAlias = Callable[[str], Value | Path | None]


def spell(value: Value, as_sent: bool) -> tuple[str, str]:
    """The suffix, with its dot, and the cell. `as_sent` says that the sensor's values need no conversion."""
    match value:
        case Cached(number):
            return ".cached", repr(number)
        case Supply(volts):
            return ".supply", repr(volts)
        case Flag(name, raised):
            return f".{name}", str(int(raised))
        case Invalid(reason):
            return ".invalid", orjson.dumps(reason).decode()  # in quotes, so that no spreadsheet runs it
        case Alive():
            return ".alive", "1"
        case FrameScore():
            return ".score", orjson.dumps(asdict(value), option=orjson.OPT_SERIALIZE_NUMPY).decode()
    return "" if as_sent else ".value", repr(float(value))


class Columns:
    """Finds the sensor and the reader for each name in a recording."""

    def __init__(self, table: CsvReader, site: Site) -> None:
        self._table = table
        self._sensors = {sensor.id: sensor for sensor in site.sensor}
        self._by_key: dict[str, list[Sensor]] = {}
        for sensor in site.sensor:
            self._by_key.setdefault(column_key(sensor.id), []).append(sensor)

    def knows(self, name: str) -> bool:
        return self._resolve(name) is not None

    def column(self, name: str) -> tuple[str, bool, CellReader]:
        """The sensor's id, whether a plain number is its value as it stands, and the reader. Raises InputError."""
        if (found := self._resolve(name)) is None:
            name = name.strip()[:140]
            raise self._table.error(f"the site file has no sensor {name!r}{did_you_mean(name, list(self._sensors))}")
        sensor, suffix = found
        converter = Converter(sensor)

        def read(cell: str) -> Value | Path | None:
            if not (text := cell.strip()):
                return None
            try:
                return self._read_suffixed(suffix, text) if suffix else self._read_plain(sensor, converter, text)
            except InputError:
                raise
            except ValueError as error:
                raise self._table.error(f"{name.strip()}: {error}") from None

        as_it_stands = suffix == "value" or (not suffix and converter.keeps_numbers and not sensor.is_camera)
        return sensor.id, as_it_stands and self._table.plain_numbers, read

    def _resolve(self, name: str) -> tuple[Sensor, str] | None:
        name = name.strip()
        stem, _, suffix = name.rpartition(".")
        if sensor := self._sensor(name):
            return sensor, ""
        if suffix.lower() in SUFFIXES and (sensor := self._sensor(stem)):
            return sensor, suffix.lower()
        return None

    def _sensor(self, name: str) -> Sensor | None:
        """A leading apostrophe is how a spreadsheet is told that a cell is text."""
        if sensor := self._sensors.get(name) or self._sensors.get(name.removeprefix("'")):
            return sensor
        alike = self._by_key.get(column_key(name), [])
        return alike[0] if len(alike) == 1 else None

    def _read_plain(self, sensor: Sensor, converter: Converter, text: str) -> Value | Path:
        if sensor.is_camera:
            return self._frame(text)
        number = self._table.number_or_none(text)
        return converter.convert(text if number is None else number)

    def _frame(self, text: str) -> Path | Invalid:
        if text.lower() in NO_READING or text.lower() == "nan":
            return Invalid("the recording has no frame here")
        path = self._table.path.parent / text.replace("\\", "/")
        if not os.path.isfile(path):  # noqa: PTH113 (it is False, and no error, for a name that no file can have)
            raise ValueError(f"there is no frame file {text[:200]!r} beside the recording")
        return path

    def _read_suffixed(self, suffix: str, text: str) -> Value | None:
        if suffix == "invalid":
            return Invalid(str(orjson.loads(text)) if text.startswith('"') else text)
        if suffix == "alive":
            return ALIVE
        if suffix == "score":
            return self._score(text)
        if suffix in FLAGS:
            raised = TRUTH.get(normal_form(text) or 0.0)
            if raised is None:
                raise ValueError(f"{text[:40]!r} is neither 1 nor 0")
            return Flag(suffix, raised)
        number = float("nan") if text.lower() in NO_READING else self._table.number(text)
        if not -LARGEST < number < LARGEST:
            return None if suffix == "supply" else Invalid(f"the recording holds {text[:40]!r}, which is no reading")
        return Supply(number) if suffix == "supply" else Cached(number) if suffix == "cached" else number

    def _score(self, text: str) -> FrameScore:
        try:
            score = self._scores.validate_json(text.replace('"p_fire":null', '"p_fire":NaN'))  # a rejected frame
        except ValueError:
            score = None
        if score is None or score.p_fire < 0 or score.p_fire > 1 or not -LARGEST < (score.peak or 0) < LARGEST:
            raise ValueError('a score is JSON like {"p_fire": 0.5, "peak": 80}')
        return score

    @cached_property
    def _scores(self) -> TypeAdapter[FrameScore]:
        return TypeAdapter(FrameScore)
