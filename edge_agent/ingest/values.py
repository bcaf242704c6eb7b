"""What a device sent, to a value in the sensor's unit and polarity."""

from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from typing import Any

from edge_agent.config.conversion import CONVERTIBLE_UNITS, is_convertible, unit_converter
from edge_agent.config.sensor import Sensor
from edge_agent.config.units import FOREIGN_UNITS, LEVELS, canonical_unit
from edge_agent.ingest.payload import Quantity, Records
from edge_agent.readings import Alive, Invalid

LARGEST = 1e30  # no sensor means more, and the models compute in 32 bits
ALIVE = Alive()
FAILS_HIGH_MA = 21.0  # NAMUR NE 43

TRUTH: dict[str | float, bool] = {
    **dict.fromkeys((1.0, "true", "on", "yes", "high", "alarm", "detected", "active"), True),
    **dict.fromkeys((0.0, "false", "off", "no", "low", "clear", "normal", "ok", "inactive"), False),
}
NO_READING = frozenset((
    "none", "null", "unknown", "unavailable", "n/a", "na", "#n/a", "error", "bad",
    "ovf",  # an Arduino prints it for a number that is too large
    "no data", "bad input", "comm fail", "i/o timeout", "calc failed",  # a historian's, in place of a value
))  # fmt: skip


class UnreadableError(ValueError):
    """Neither a value nor one of the ways in which a device says that it has none."""


def is_hex_code(number: str) -> bool:
    """Of text that `float` reads. As numbers, the radio codes 12E004 and 120000 would be one, as would all 00E123."""
    return len(number) > 4 and number.isalnum() and "e" in number.lower()


def normal_form(raw: Any) -> str | float | None:
    """A number or a lower-case word, so that 1, "1" and "1.0" are the same. None for a list or an object."""
    if type(raw) is bool:
        return "true" if raw else "false"
    if type(raw) is str:
        try:
            number = float(raw)
        except ValueError:
            return raw.strip().lower()
        return raw.strip().lower() if "_" in raw or is_hex_code(raw) else number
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
        self._sentinels = tuple(map(normal_form, sensor.invalid))  # an empty set would take 216 bytes
        self._ignored = tuple(map(normal_form, sensor.ignore))
        self._to_unit = self._unit_converter(sensor.device_unit)
        self._named_unit = ""  # the last that a message named
        self._from_named_unit = self._to_unit
        self._remembered: dict[str | bool, float] = {}  # a detector says the same two words for ever
        self._scaled = (sensor.scale, sensor.offset) != (1, 0) or bool(sensor.current_loop)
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
        elif type(raw) is Records:
            if (record := self._own_record(raw)) is None:
                return ALIVE
            raw, unit = record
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
        if loop := self._sensor.current_loop:
            return self._from_current(loop.milliamps(word), loop.fault_below)
        return self._in_own_unit(word, unit)

    def _from_current(self, milliamps: float, fault_below: float) -> float | Invalid:
        """From 21 mA a transmitter has failed, or a gas head is over its range.

        So that value stays beyond the range, where the engine both reports a fault and calls a person.
        """
        if milliamps < fault_below:
            return Invalid(f"the loop current is {milliamps:.2f} mA, under {fault_below:g} mA")
        low, high = self._sensor.limits
        value = round(low + (high - low) * (milliamps - 4) / 16, 9)
        return min(max(value, low), high if milliamps < FAILS_HIGH_MA else LARGEST / 2)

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
        if type(unit) is str:
            if unit != self._named_unit:
                self._from_named_unit, self._named_unit = self._converter_from(canonical_unit(unit.strip())), unit
            to_unit = self._from_named_unit
        if to_unit:
            number = to_unit(number)
        return number if -LARGEST < number < LARGEST else Invalid("the value is too large to be a reading")

    def _converter_from(self, named: str) -> Callable[[float], float] | None:
        own = self._sensor.unit
        if not self._may_be_in(named):
            wanted = own or f"a unit of {self._sensor.kind}"
            raise UnreadableError(f"the value is in {named[:20]}, not {wanted}: if that is meant, set scale and offset")
        if self._sensor.device_unit or not own or not is_convertible(named, own):
            return self._to_unit
        return self._unit_converter(named)

    def _may_be_in(self, named: str) -> bool:
        """A site file that scales the value, or names no known unit, may have any signal in mind."""
        sensor, own = self._sensor, self._sensor.unit or ""
        if named in LEVELS and not (own or self._scaled or sensor.device_unit):
            # Smoke and gas are measured in each other's units, but a temperature is neither, and a switch has none.
            return not sensor.binary and (LEVELS[named].kind == "heat") == (sensor.kind in ("heat", "ir"))
        if not named or self._is_own(named) or (named == "%" and own.startswith("%")):
            return True
        takes_signals = self._scaled or sensor.device_unit or own not in CONVERTIBLE_UNITS
        return bool(takes_signals) and named not in FOREIGN_UNITS

    def _is_own(self, named: str) -> bool:
        sensor = self._sensor
        if sensor.unit:
            return named == sensor.unit or is_convertible(named, sensor.unit)
        return named in LEVELS and LEVELS[named].kind == sensor.kind

    def _own_record(self, records: Records) -> Quantity | None:
        """SenML may give a device's temperature and its battery one name, and tell them apart only by the unit."""
        numbers = [record for record in records if type(record.value) not in (bool, str)]
        words = [record for record in records if type(record.value) in (bool, str)]
        in_own_unit = [record for record in numbers if self._is_own(canonical_unit(record.unit))]
        bare = [record for record in numbers if not record.unit]
        if preferred := words + bare if self._sensor.binary else in_own_unit + bare:
            return preferred[0]
        possible = [record for record in numbers if self._may_be_in(canonical_unit(record.unit))]
        if len(possible) > 1:
            raise UnreadableError(
                f"records in {possible[0].unit[:20]} and {possible[1].unit[:20]} share a name: set unit"
            )
        return next(iter(possible + words), None)

    def _unit_converter(self, unit: str | None) -> Callable[[float], float] | None:
        if not unit or not self._sensor.unit:
            return None
        try:
            return unit_converter(unit, self._sensor.unit, self._sensor.lel_ppm)
        except ValueError as error:
            raise UnreadableError(str(error)) from None
