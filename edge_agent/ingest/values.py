"""What a device sent, to a value in the sensor's unit and polarity."""

from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from typing import Any

from edge_agent.config.conversion import CONVERTIBLE_UNITS, unit_converter
from edge_agent.config.sensor import Sensor
from edge_agent.config.units import canonical_unit
from edge_agent.ingest.payload import Quantity
from edge_agent.readings import Alive, Invalid

LARGEST = 1e30  # no sensor means more, and the models compute in 32 bits
ALIVE = Alive()

TRUTH: dict[str | float, bool] = {
    **dict.fromkeys((1.0, "true", "on", "yes", "high", "alarm", "detected", "active"), True),
    **dict.fromkeys((0.0, "false", "off", "no", "low", "clear", "normal", "ok", "inactive"), False),
}
NO_READING = frozenset(("none", "null", "unknown", "unavailable", "n/a", "na", "#n/a", "error", "bad"))


class UnreadableError(ValueError):
    """Neither a value nor one of the ways in which a device says that it has none."""


def normal_form(raw: Any) -> str | float | None:
    """A number or a lower-case word, so that 1, "1" and "1.0" are the same. None for a list or an object."""
    if type(raw) is bool:
        return "true" if raw else "false"
    if type(raw) is str:
        try:
            return raw.strip().lower() if "_" in raw else float(raw)
        except ValueError:
            return raw.strip().lower()
    if type(raw) is int:
        return float(raw) if -LARGEST < raw < LARGEST else float("inf")
    if type(raw) is float:
        return raw
    return "null" if raw is None else None


def is_one_of(word: str | float, choices: Iterable[str | float | None]) -> bool:
    return any(
        fnmatchcase(word, choice) if isinstance(word, str) and isinstance(choice, str) else word == choice
        for choice in choices
    )


def _show(word: str | float) -> str:
    return f"{word:g}" if isinstance(word, float) else repr(word[:40])


class Converter:
    """Applies, in order: invalid and ignore, the value map, scale and offset, the unit, and polarity."""

    def __init__(self, sensor: Sensor) -> None:
        self._sensor = sensor
        self._words = {normal_form(word): number for word, number in sensor.values.items()}
        self._sentinels = {normal_form(word) for word in sensor.invalid}
        self._ignored = {normal_form(word) for word in sensor.ignore}
        self._to_unit = self._unit_converter(sensor.device_unit)
        self._named_unit = ""  # the last that a message named
        self._from_named_unit: Callable[[float], float] | None = None
        self._remembered: dict[str | bool, float] = {}  # a detector says the same two words for ever
        self._scaled = (sensor.scale, sensor.offset) != (1, 0)
        self.keeps_numbers = not (
            sensor.binary or self._words or self._sentinels or self._ignored or self._scaled or self._to_unit
        )

    def read(self, raw: Any, unit: Any = None) -> float | Invalid | Alive:
        """As `convert`, for live traffic, in which nothing is an error."""
        is_word = self._sensor.binary and type(raw) in (str, bool)
        if is_word and raw in self._remembered:
            return self._remembered[raw]
        try:
            value = self.convert(raw, unit)
        except UnreadableError as error:
            return Invalid(str(error))
        if is_word and type(value) is float and len(self._remembered) < 4:
            self._remembered[raw] = value
        return value

    def convert(self, raw: Any, unit: Any = None) -> float | Invalid | Alive:
        """`unit` is the one that the message names, if any. Raises UnreadableError."""
        if type(raw) is Quantity:
            raw, unit = raw
        if type(raw) is Invalid:
            return raw
        word = self._highest(raw) if type(raw) is list else normal_form(raw)
        if word is None:
            raise UnreadableError("an object where a value should be: set field to one of its keys")
        if word in self._sentinels:
            return Invalid(f"the device sent {_show(word)}, which means no reading")
        if word in self._ignored:
            return ALIVE
        word = self._words.get(word, word)
        if word in NO_READING or (isinstance(word, float) and not -LARGEST < word < LARGEST):
            return Invalid(f"the device sent {_show(word)}, which is no reading")
        if self._sensor.binary:
            if word not in TRUTH:
                raise UnreadableError(f"{_show(word)} is neither on nor off: map it with values")
            return float(TRUTH[word] != self._sensor.active_low)
        if isinstance(word, str):
            mend = "set binary = true" if word in TRUTH else "map it with values"
            raise UnreadableError(f"{_show(word)} is not a number: if the device means it, {mend}")
        return self._in_own_unit(word, unit)

    def _highest(self, points: list[Any]) -> float:
        if self._sensor.max_from is None:
            raise UnreadableError("a list where a value should be: add a position to field, or set max_from")
        numbers = (normal_form(point) for point in points[self._sensor.max_from :])
        usable = (n for n in numbers if isinstance(n, float) and -LARGEST < n < LARGEST and n not in self._sentinels)
        return max(usable, default=float("nan"))

    def _in_own_unit(self, number: float, unit: Any) -> float | Invalid:
        if self._scaled:
            number = round(number * self._sensor.scale + self._sensor.offset, 9)
        to_unit = self._to_unit
        if type(unit) is str and not self._sensor.device_unit:
            if unit != self._named_unit:
                known = canonical_unit(unit) in CONVERTIBLE_UNITS and self._sensor.unit in CONVERTIBLE_UNITS
                self._from_named_unit = self._unit_converter(canonical_unit(unit)) if known else None
                self._named_unit = unit
            to_unit = self._from_named_unit
        if to_unit:
            number = to_unit(number)
        return number if -LARGEST < number < LARGEST else Invalid("the value is too large to be a reading")

    def _unit_converter(self, unit: str | None) -> Callable[[float], float] | None:
        if not unit or not self._sensor.unit:
            return None
        try:
            return unit_converter(unit, self._sensor.unit, self._sensor.lel_ppm)
        except ValueError as error:
            raise UnreadableError(str(error)) from None
