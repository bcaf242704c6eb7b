"""The time column of a recording, in whole microseconds so that differences are exact."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_agent.ingest.cells import Cells
from edge_agent.ingest.local_time import MICROS as MICROS
from edge_agent.ingest.local_time import LocalClock, offsets_called
from edge_agent.ingest.table_reader import TableReader

DAY = 86_400 * MICROS
EPOCH_FROM_S = 3e8  # 1979: a smaller number is seconds since some start
LATEST = 250_000_000_000 * MICROS  # within the years that a date can have
LONGEST = 64  # characters
SERIAL_OF_1970 = 25_569  # spreadsheets keep a date as days since 1900
UNITS = {"s": MICROS, "sec": MICROS, "seconds": MICROS, "ms": 1000, "min": 60 * MICROS, "h": 3600 * MICROS}

_NAME = re.compile(
    r"(?:_?time|time[ _]?stamp|t_stamp|date[ _/]*time|date|t|ts|last[ _](?:changed|updated)(?:_ts)?|local[ _]time"
    r"|unix[ _]?time|(?:created|recorded|measured)[ _]at)"
    r"(?:[ _,]*[(\[]?(s|sec|seconds|ms|min|h|days|local|(?:utc|gmt)(?:([-+][01]?\d)(?::?([0-5]\d))?)?)[)\]]?)?"
)
_MINUTES_AND_SECONDS = re.compile(r"\d:(\d\d:\d\d)(?:[.,](\d{1,6}))?")
_SERIAL = re.compile(r"(3[6-9]|[4-6]\d)\d{3}[.,]\d{5,}")  # a time of day in this century, in such days
_CLOCK = re.compile(
    r"(?:^|[ T,_]+)(\d{1,4}):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))?\s*([ap]m)?\s*(z|utc|gmt)?"
    r"(?:([-+]\d\d):?(\d\d)?)?(?: ([a-z]{3,5}))?$",
    re.IGNORECASE,
)
_YEAR_LAST = ("%d.%m.", "%d/%m/", "%m/%d/", "%d-%m-", "%m-%d-", "%d-%b-", "%d %b ", "%d %B ", "%b %d, ", "%B %d, ")
_DATE_FORMS = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", *(form + year for form in _YEAR_LAST for year in ("%Y", "%y")))


def is_time_column(key: str) -> bool:
    return bool(_NAME.fullmatch(key))


@lru_cache(maxsize=4096)
def midnights(date: str) -> dict[str, int]:
    """The start of the day under each form that fits."""
    found = {}
    for form in _DATE_FORMS:
        with suppress(ValueError):
            found[form] = round(datetime.strptime(date, form).replace(tzinfo=UTC).timestamp()) * MICROS
    return found


def _split(text: str) -> tuple[str, int | None, str]:
    """The date as text, the time of day if there is one, and the name of its time zone if it has one."""
    if not (match := _CLOCK.search(text)):
        return text, None, ""
    hours, minutes, seconds, half, utc, zone_hours, zone_minutes, zone_name = match.groups()
    hour = int(hours) % 12 + 12 * (half.lower() == "pm") if half else int(hours)
    offset = int(zone_hours) * 60 + int(zone_hours[0] + (zone_minutes or "0")) if zone_hours else 0
    whole = (hour * 60 + int(minutes) - offset) * 60 * MICROS
    clock = whole + round(float((seconds or "0").replace(",", ".")) * MICROS)
    return text[: match.start()], clock, "UTC" if utc or zone_hours else (zone_name or "").upper()


def _runs(cells: Cells) -> tuple[NDArray[np.int64] | None, NDArray[np.bool_]]:
    """Each time's microseconds since its full hour, and whether it differs in anything else from the one before it.

    Where the times differ in length, or few share an hour, the first is None and only equal times make a run.
    """
    first, width = cells.string(0), int(cells.lengths[0])
    clock = _MINUTES_AND_SECONDS.search(first)
    if clock and first.isascii() and width <= LONGEST and (cells.lengths == width).all():
        letters = (words := cells.words(width)).view(np.uint8)
        worth = {clock.start(1) + place: seconds * MICROS for place, seconds in ((0, 600), (1, 60), (3, 10), (4, 1))}
        worth |= {place: 10 ** (5 - place + clock.start(2)) for place in range(*clock.span(2))}
        digits = letters.T[list(worth)] - np.uint8(ord("0"))
        if digits.max() <= 9 and digits[[0, 2]].max() <= 5:
            letters.T[list(worth)] = 0
            if (is_new := _changes(words.T, len(cells))).sum() * 4 < len(cells):
                return np.einsum("i,ij", np.array(list(worth.values())), digits), is_new
    return None, _changes(cells.signature(), len(cells))


def _changes(keys: Iterable[NDArray[Any]], count: int) -> NDArray[np.bool_]:
    is_new = np.equal(np.arange(count), 0)
    for key in keys:
        is_new[1:] |= key[1:] != key[:-1]
    return is_new


class TimeReader:
    """Reads seconds, epoch times, dates or times of day. The first row decides which, and the rest must agree."""

    def __init__(self, table: TableReader, key: str, sample: list[str], zone: tzinfo | None = None) -> None:
        """A date without an offset is in `zone`, unless the column's name gives one. With no zone it is in UTC."""
        self._table, self._zone = table, zone
        self._offsets = {"UTC": 0}  # of the time zones that the file names
        name = _NAME.fullmatch(key)
        if name and name[1] and name[1].startswith(("utc", "gmt")):
            hours = name[2] or "+0"
            zone = timezone(timedelta(hours=int(hours), minutes=int(hours[0] + (name[3] or "0"))))
        self._local = LocalClock(zone) if zone else None
        self._unit: float | None = UNITS.get(name[1]) if name else None
        self._is_serial = bool(name and name[1] == "days")
        self._may_be_serial = not self._unit and any(_SERIAL.fullmatch(cell.strip()) for cell in sample[:20])
        self._form: str | None = None
        self._previous_clock = 0
        self._sample = sample
        self._date_forms: set[str] | None = None
        self._factor = 0.0  # microseconds per unit, once the times are known to be plain numbers
        self._lowest = self._highest = 0.0  # what such a number may then be

    @property
    def is_dated(self) -> bool:
        return self._form in ("a date", "an epoch time")

    def read(self, cells: Cells, lines: Sequence[int]) -> NDArray[np.int64]:
        """Of each run of times within one hour, only the first and the last are read in full. Raises InputError."""

        def read_one(at: int, cell: str = "") -> int:
            self._table.line = lines[at]
            return self._read_one(cell or cells.string(at))

        if self._form is None:
            read_one(0)
        if self._factor:
            exact = np.rint(self._table.numbers(cells).clip(-1e30, 1e30) * self._factor)
            if self._lowest <= exact.min() and exact.max() < self._highest:
                return np.asarray(exact, np.int64)
        into_hour, is_new = _runs(cells)
        starts = np.flatnonzero(is_new).tolist()
        if into_hour is None:
            firsts = [read_one(at, cell) for at, cell in zip(starts, cells.at(is_new).strings(), strict=True)]
            return np.repeat(np.array(firsts, np.int64), np.diff(starts, append=len(cells)))
        micros = np.empty(len(cells), np.int64)
        for start, end in pairwise([*starts, len(cells)]):
            first = read_one(start)
            if self._local and self._local.changes_near(first):
                micros[start:end] = [read_one(at) for at in range(start, end)]
            else:
                micros[start:end] = into_hour[start:end] + (first - into_hour[start])
                read_one(end - 1)  # the next row is judged by the one before it
        return micros

    def _read_one(self, cell: str) -> int:
        text = cell.strip()
        if not text or len(text) > LONGEST:
            raise self._table.error("the time is missing" if not text else "the time is too long to be one")
        number = None if ":" in text else self._table.number_or_none(text)
        form, micros = self._from_text(text) if number is None else self._from_number(number, text)
        if self._form not in (None, form):
            raise self._table.error(f"the time {text!r} is {form}, but the first row's is {self._form}")
        self._form = form
        return micros

    def _from_number(self, number: float, text: str) -> tuple[str, int]:
        if self._is_serial and 0 < number < 1e6:
            return "a date", self._real(round((number - SERIAL_OF_1970) * DAY / 1000) * 1000, text)
        if self._may_be_serial:
            raise self._table.error(
                f'{text!r} may be seconds or a spreadsheet\'s date: name the column "time (s)" or "time (days)"'
            )
        # Epoch times in seconds, milliseconds, microseconds and nanoseconds lie a thousandfold apart.
        steps = ((1e17, 1e-3), (1e14, 1), (1e11, 1000))
        factor = self._unit or next((factor for least, factor in steps if number >= least), MICROS)
        if not abs(number * factor) < LATEST:
            raise self._table.error(f"{text!r} is not a time")
        micros = round(number * factor)
        dated = micros >= EPOCH_FROM_S * MICROS
        if self._form is None:
            self._factor = factor
            self._lowest, self._highest = (
                (EPOCH_FROM_S * MICROS, 1e11 * MICROS) if dated else (-LATEST, EPOCH_FROM_S * MICROS)
            )
        return "an epoch time" if dated else "a number of seconds", micros

    def _from_text(self, text: str) -> tuple[str, int]:
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            date, clock, zone_name = _split(text)
        else:
            micros = round((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp() * MICROS)
            return "a date", micros if moment.tzinfo else self._real(micros, text)
        if date or clock is None:
            micros = self._midnight(date, text) + (clock or 0)
            return "a date", micros - self._offset(zone_name, micros, text) if zone_name else self._real(micros, text)
        if text.count(":") == 1:
            raise self._table.error(f"{text!r} may be hours and minutes, or minutes and seconds: write HH:MM:SS")
        if self._previous_clock - clock > DAY // 2:
            raise self._table.error(f"{text!r} seems to be on another day: add the date to each time")
        self._previous_clock = clock
        return "a time of day", clock

    def _offset(self, zone_name: str, shown: int, text: str) -> int:
        if zone_name not in self._offsets:
            offsets = offsets_called(zone_name, shown, self._zone)
            if not offsets:
                raise self._table.error(f"{text!r} names no known time zone: write its offset, such as +01:00")
            if len(offsets) > 1:
                taken = f"{zone_name} is taken as {timezone(offsets[0])}"
                self._table.notes.append(f"{taken}, though it has other meanings: set timezone in the site file")
            self._offsets[zone_name] = round(offsets[0].total_seconds()) * MICROS
        return self._offsets[zone_name]

    def _real(self, shown: int, text: str) -> int:
        try:
            return self._local.real(shown) if self._local else shown
        except (ValueError, OverflowError) as error:
            raise self._table.error(f"{text!r} {error}: write the times with their offset, such as +01:00") from None

    def _midnight(self, date: str, text: str) -> int:
        found = midnights(date)
        if not found:
            raise self._table.error(f"{text!r} is not a time: write seconds, or ISO 8601 like 2027-01-31T09:00:00Z")
        if self._date_forms is None:
            fitting = (midnights(_split(cell.strip()[:LONGEST])[0]).keys() for cell in self._sample)
            self._date_forms = set(found).intersection(*(forms for forms in fitting if forms))
        starts = {start for form, start in found.items() if form in self._date_forms}
        if len(starts) != 1:
            raise self._table.error(f"the order of day and month in {text!r} is ambiguous: write dates as YYYY-MM-DD")
        return starts.pop()
