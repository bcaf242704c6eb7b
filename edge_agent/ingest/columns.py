"""How each kind of value is spelled in a recording. `<id>` holds what the device sent, and `<id>.<suffix>` the rest."""

import math
import os
from collections.abc import Callable
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import TypeAlias, get_args

import orjson
from pydantic import TypeAdapter

from edge_agent.config.conversion import is_convertible
from edge_agent.config.sensor import Sensor
from edge_agent.config.units import known_unit
from edge_agent.errors import InputError
from edge_agent.ingest.table_reader import TableReader, is_spreadsheet_error, split_number
from edge_agent.ingest.values import ALIVE, LARGEST, NO_READING, TRUTH, Converter, is_hex_code, is_one_of, normal_form
from edge_agent.readings import Alive, Cached, Flag, FlagName, FrameScore, Invalid, Supply, Value

FLAGS: tuple[FlagName, ...] = get_args(FlagName)
SUFFIXES = ("value", "cached", "supply", "invalid", "alive", "score", *FLAGS)
GAPS = ("undefined", "-", "--", "---", "\u2013")  # Grafana's in series that it has joined, and those that people type

CellReader: TypeAlias = Callable[[str], Value | Path | None]


def spell(value: Value, as_sent: bool) -> tuple[str, str]:
    """The suffix, with its dot, and the cell. `as_sent` says that the sensor's values need no conversion."""
    match value:
        case float():  # nearly all are, and each further case takes as long as writing one
            pass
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


def cell_reader(
    table: TableReader, sensor: Sensor, suffix: str, name: str, unit: str | None
) -> tuple[bool, CellReader]:
    """Whether a plain number is the value as it stands, and the reader. `unit` is one that the table names."""
    series = _Series(table, sensor, unit)

    def read(cell: str) -> Value | Path | None:
        if not (text := cell.strip()) or (text in GAPS and text not in sensor.values):
            return None
        try:
            if is_spreadsheet_error(text) and suffix in ("", "value", "cached", "score"):
                return Invalid(f"the recording holds the spreadsheet error {text}")
            return series.read_suffixed(suffix, text) if suffix else series.read_plain(text)
        except InputError:
            raise
        except ValueError as error:
            raise table.error(f"{name}: {error}") from None

    is_plain = not suffix and series.converter.keeps_numbers and not sensor.is_camera and unit in (None, sensor.unit)
    return is_plain or suffix == "value", read


class _Series:
    def __init__(self, table: TableReader, sensor: Sensor, unit: str | None) -> None:
        self._table, self._sensor, self._unit = table, sensor, unit
        self.converter = Converter(sensor)
        own_words = next((words for path, words in sensor.match.items() if path == (sensor.field or "value")), ())
        self._own_words = [normal_form(word) for word in own_words]

    def read_plain(self, text: str) -> Value | Path | None:
        sensor = self._sensor
        if sensor.is_camera:
            return self._frame(text)
        if self._own_words and not is_one_of(normal_form(text) or 0.0, self._own_words):
            return None  # another device's code
        number, unit = self._table.number_or_none(text), self._unit
        if number is None and (parts := split_number(text))[1]:
            number, unit = self._table.number_or_none(parts[0]), known_unit(parts[1])
        if number is None or math.isinf(number) or is_hex_code(text):
            return self.converter.convert(text if sensor.binary or number is None else number)
        if unit == "K" and sensor.kind != "heat":
            raise ValueError(f"the K in {text[:40]!r} may mean thousands: export the values without formatting")
        is_converted = unit and sensor.unit and is_convertible(unit, sensor.unit)
        return (self._converted if is_converted else self.converter).convert(number, unit)

    def _frame(self, text: str) -> Path | Invalid:
        if text.lower() in NO_READING or text.lower() == "nan":
            return Invalid("the recording has no frame here")
        path = self._table.path.parent / text.replace("\\", "/")
        if not os.path.isfile(path):  # noqa: PTH113 (it is False, and no error, for a name that no file can have)
            raise ValueError(f"there is no frame file {text[:200]!r} beside the recording")
        return path

    def read_suffixed(self, suffix: str, text: str) -> Value | None:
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
        is_missing = text.lower() in NO_READING or is_spreadsheet_error(text)
        number = math.nan if is_missing else self._table.number(split_number(text)[0] if suffix == "supply" else text)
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
    def _converted(self) -> Converter:
        """A number in a unit of the sensor's quantity has been scaled already, by whatever exported it."""
        unscaled = {"scale": 1.0, "offset": 0.0, "current_loop": None, "device_unit": None}
        return Converter(self._sensor.model_copy(update=unscaled))

    @cached_property
    def _scores(self) -> TypeAdapter[FrameScore]:
        return TypeAdapter(FrameScore)
