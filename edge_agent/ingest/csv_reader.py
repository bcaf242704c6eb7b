"""The one reader of users' CSV files. It finds the header and reads the cells, a row at a time."""

import csv
import gzip
import re
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

from edge_agent.errors import InputError

DELIMITERS = ",;\t|"
HEADER_WITHIN_LINES = 100
SAMPLE_LINES = 2000  # that decide the decimal mark and the order of day and month
MAX_SAMPLE_CHARS = 8 << 20
MAX_LINE_CHARS = 4 << 20

_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}
_DECIMAL = {mark: re.compile(rf"[-+]?\d*[{mark}]\d+([eE][-+]?\d+)?") for mark in ".,"}
_SPACED = re.compile(r"(?<=\d)[ \u00a0\u202f'\u2019](?=\d{3}(?!\d))")


def column_key(name: str) -> str:
    """A name without its letter case and padding."""
    return name.strip().casefold()


def _marks_shown(cell: str) -> set[str]:
    """The decimal marks under which the cell is a number that has a mark."""
    return {mark for mark in ".," if _DECIMAL[mark].fullmatch(cell) or _GROUPED[mark].fullmatch(cell)}


class CsvReader:
    """Iterating gives each row that is not empty, with as many cells as the header. Cells keep their padding."""

    def __init__(self, path: Path, file: TextIO, is_header: Callable[[list[str]], bool], expected: str) -> None:
        self.path = path
        lines = self._lines(file)
        head, size = [], 0
        for line in islice(lines, SAMPLE_LINES):
            head.append(line)
            if (size := size + len(line)) > MAX_SAMPLE_CHARS:
                break
        self._above, self._delimiter = self._find_header(head, is_header, expected)
        self._reader = csv.reader(chain(head[self._above :], lines), delimiter=self._delimiter, skipinitialspace=True)
        self.header = [name.strip() for name in next(self._reader)]
        while not self.header[-1]:
            self.header.pop()
        self.keys = [column_key(name) for name in self.header]
        for key, count in Counter(self.keys).items():
            if key and count > 1:
                raise self.error(f"the column {key!r} appears twice")
        self.sample = list(csv.reader(head[self._above + 1 :], delimiter=self._delimiter, skipinitialspace=True))
        """The first rows, as they stand."""
        shown = {
            mark
            for mark in ".,"
            if any(mark in cell and _marks_shown(cell.strip()) == {mark} for row in self.sample for cell in row)
        }
        self._mark = shown.pop() if len(shown) == 1 else None

    @property
    def line(self) -> int:
        """The line of the file on which the latest row ended."""
        return self._above + self._reader.line_num

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.path}, line {self.line}: {cause}")

    def __iter__(self) -> Iterator[list[str]]:
        width = len(self.header)
        try:
            for row in self._reader:
                if len(row) == width and row[0]:
                    yield row
                elif any(map(str.strip, row)):
                    if any(map(str.strip, row[width:])):
                        raise self.error(f"{len(row)} cells under a header of {width}: quote any cell with a comma")
                    yield row[:width] + [""] * (width - len(row))
        except csv.Error as error:
            raise self.error(f"{error}: look for a quote that is not closed") from None

    @property
    def plain_numbers(self) -> bool:
        """True if whatever `float` makes of a cell is right."""
        return self._mark == "." or (self._mark is None and self._delimiter != ";")

    def number(self, cell: str, column: str = "") -> float:
        """The cell as a number, which may be nan. Raises InputError."""
        number = self.number_or_none(cell)
        if number is None:
            raise self.error(f"{cell.strip()[:40]!r}{f' in column {column}' if column else ''} is not a number")
        return number

    def number_or_none(self, cell: str) -> float | None:
        """Raises InputError only for a number that can be read in two ways."""
        try:
            if "_" not in cell and "," not in cell and ("." not in cell or self.plain_numbers):
                return float(cell)
        except ValueError:
            pass
        text = _SPACED.sub("", cell.strip().replace("\u2212", "-"))
        marks = _marks_shown(text)
        if len(marks) == 2:
            marks = {self._settle(text)}
        elif marks and self._mark is None:
            self._mark = next(iter(marks))
        if marks:
            text = text.replace(".", "").replace(",", ".") if "," in marks else text.replace(",", "")
        try:
            return None if "_" in text else float(text)
        except ValueError:
            return None

    def _settle(self, text: str) -> str:
        """The decimal mark of a number like 1,234."""
        usual = "," if self._delimiter == ";" else "."
        if self._mark is None and usual not in text:
            raise self.error(f"{text!r} may hold a decimal mark or a thousands separator: save it without separators")
        return self._mark or usual

    def _lines(self, file: TextIO) -> Iterator[str]:
        try:
            for line in iter(partial(file.readline, MAX_LINE_CHARS), ""):
                if len(line) == MAX_LINE_CHARS:
                    raise InputError(f"{self.path}: a line may be at most {MAX_LINE_CHARS:,} characters long")
                yield line
        except UnicodeDecodeError:
            raise InputError(f'{self.path}: not UTF-8 text: save it as "CSV UTF-8"') from None
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"{self.path}: cannot be read to its end: {error}") from None

    def _find_header(self, head: list[str], is_header: Callable[[list[str]], bool], expected: str) -> tuple[int, str]:
        for index, line in enumerate(head[:HEADER_WITHIN_LINES]):
            splits = {mark: next(csv.reader([line], delimiter=mark, skipinitialspace=True), []) for mark in DELIMITERS}
            for delimiter in sorted(splits, key=lambda mark: -len(splits[mark])):
                keys = [column_key(cell) for cell in splits[delimiter]]
                if sum(map(bool, keys)) > 1 and is_header(keys):
                    return index, delimiter
        raise InputError(f"{self.path}: no header in the first {HEADER_WITHIN_LINES} lines: expected {expected}")


@contextmanager
def open_table(
    path: Path, header: Collection[str] | Callable[[list[str]], bool], expected: str = ""
) -> Iterator[CsvReader]:
    """Open a CSV file, plain or .gz. Raises InputError.

    `header` is the lower-case names that the header must hold, or a test of a row's lower-case cells, which
    `expected` then puts into words.
    """
    is_header = header if callable(header) else set(header).issubset
    if not callable(header):
        expected = expected or f"a row that names the columns {', '.join(header)}"
    try:
        file = (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig", newline="")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    with file:
        try:
            table = CsvReader(path, file, is_header, expected)
        except csv.Error as error:
            raise InputError(f"{path}: not CSV: {error}") from None
        yield table
