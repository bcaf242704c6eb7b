"""The one reader of users' tables, in CSV files and workbooks. It finds the header and reads the cells."""

import _csv
import csv
import gzip
import io
import re
import tempfile
import unicodedata
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
from numpy.typing import NDArray

from edge_agent.config.units import known_unit
from edge_agent.errors import InputError
from edge_agent.ingest.cells import Cells

DELIMITERS = ",;\t|"
HEADER_WITHIN_LINES = 100
SAMPLE_LINES = 2000  # that decide the decimal mark and the order of day and month
MAX_SAMPLE_CHARS = 8 << 20
MAX_LINE_CHARS = 4 << 20
BLOCK_CHARS = 512 << 10
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
ANNOTATIONS = ("#group", "#datatype", "#default")  # InfluxDB's rows above each header

_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}
_DECIMAL = {mark: re.compile(rf"[-+]?\d*[{mark}]\d+([eE][-+]?\d+)?") for mark in ".,"}
_SPACED = re.compile(r"(?<=\d)[ \u00a0\u202f'\u2019](?=\d{3}(?!\d))")


# Such as #DIV/0!, #N/A and #WERT!, the #### of a narrow column, and LibreOffice's Err:502.
_ERROR = re.compile(r"#[^\s\d#]\S{0,20}|#{3,}|Err:\d{3}")
_NUMBER_AND_REST = re.compile(
    r"([-+\u2212]?[\d.,]*\d(?:[ \u00a0\u202f'\u2019]\d[\d.,]*)*(?:[eE][-+]?\d+)?)\s*(\D.{0,20})"
)


class NoHeaderError(InputError):
    pass


def is_spreadsheet_error(text: str) -> bool:
    return bool(_ERROR.fullmatch(text))


def split_number(text: str) -> tuple[str, str]:
    """The number that a cell such as `21.5 °C` starts with, and the rest. Any other cell is all in the first."""
    parts = _NUMBER_AND_REST.fullmatch(text) if len(text) < 64 and not text[-1:].isspace() else None
    return (parts[1], parts[2]) if parts and known_unit(parts[2]) else (text, "")


def column_key(name: str) -> str:
    """A name without its letter case and padding."""
    return unicodedata.normalize("NFC", name.strip().casefold())


def _marks_shown(cell: str) -> set[str]:
    """The decimal marks under which the cell is a number that has a mark."""
    return {mark for mark in ".," if _DECIMAL[mark].fullmatch(cell) or _GROUPED[mark].fullmatch(cell)}


def _number_in(cell: str) -> str:
    return cell.strip() if cell[-1].isdigit() and " " not in cell else split_number(cell.strip())[0]


def _lines_of(text: str) -> io.StringIO:
    return io.StringIO(text, newline="")


class Block(NamedTuple):
    """Rows under one header, and the line of the file on which each ends."""

    cells: Cells
    lines: Sequence[int]

    @classmethod
    def of(cls, cells: list[str], width: int, lines: Sequence[int]) -> "Block":
        return cls(Cells.of(cells).in_rows(width), lines)

    @property
    def width(self) -> int:
        return int(self.cells.starts.shape[1])

    def column(self, index: int) -> Cells:
        return self.cells.at(np.s_[:, index])

    def part(self, start: int, end: int) -> "Block":
        return Block(self.cells.at(np.s_[start:end]), self.lines[start:end])


class TableReader:
    """`blocks` gives the rows that are not empty, each with as many cells as the header. Cells keep their padding."""

    def __init__(
        self, path: Path, file: TextIO, is_header: Callable[[list[str]], bool], expected: str, sheet: str = ""
    ) -> None:
        self.path, self.name, self._is_header = path, f"{path}, sheet {sheet!r}" if sheet else str(path), is_header
        self.notes: list[str] = []
        """What the user should know of how the file was read."""
        texts, size, rest = _texts(path, file), 0, ""
        head: list[str] = []
        while len(head) < SAMPLE_LINES and size < MAX_SAMPLE_CHARS and (text := next(texts, "")):
            lines = _lines_of(text)
            head += islice(lines, SAMPLE_LINES - len(head))
            size, rest = size + len(text), lines.read()
        above, self._delimiter = self._find_header(head, is_header, expected)
        self.annotations = {row[0]: row for row in self._split(head[:above]) if row and row[0] in ANNOTATIONS}
        rows = self._split(head[above:])
        header = next(rows)
        self.line = self._lines_read = above + rows.line_num
        """The line of the file that `error` names: the one on which the latest row ended."""
        self.keys: list[str] = []
        self.set_header(header)
        self._texts, self._after_gap = chain(["".join(head[self.line :]) + rest], texts), False
        self.sample = list(self._split(head[self.line : SAMPLE_LINES]))
        """The first rows, as they stand."""
        shown = {
            mark
            for mark in ".,"
            if any(mark in cell and _marks_shown(_number_in(cell)) == {mark} for row in self.sample for cell in row)
        }
        self._mark = shown.pop() if len(shown) == 1 else None
        self._usual_mark = "." if self._takes_points else self._mark or ""

    def _split(self, lines: Iterable[str]) -> "_csv.Reader":
        return csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True)

    def set_header(self, row: list[str]) -> bool:
        """False if it is the same again."""
        header = [name.strip() for name in row]
        while not header[-1]:
            header.pop()
        if (keys := [column_key(name) for name in header]) == self.keys:
            return False
        self.header, self.keys, self.sample = header, keys, []
        self._repeated = {key for key, count in Counter(keys).items() if key and count > 1}
        self._header_line = self.line
        return True

    def require_once(self, keys: Iterable[str]) -> None:
        """Raises InputError if the header has one of these columns twice."""
        if twice := self._repeated.intersection(keys):
            raise InputError(f"{self.name}, line {self._header_line}: the column {min(twice)!r} appears twice")

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.name}, line {self.line}: {cause}")

    def blocks(self, many_tables: bool = True) -> Iterator[Block]:
        """With `many_tables`, a header further down replaces `header` and `keys`, if it stands out from the rows."""
        for text in self._texts:
            if plain := self._plain_block(text):
                self._lines_read += len(plain.lines)
                yield plain
            else:
                yield from (block for block in self._other_blocks(text, many_tables) if block.lines)

    def _plain_block(self, text: str) -> Block | None:
        """Where every line is a full row without quotes, splitting is several times faster than the csv module."""
        mark, width = self._delimiter, len(self.keys)
        if self._after_gap or '"' in text or "#" in text or (" " in text and f"{mark} " in text):
            return None
        text = text.replace("\r\n", "\n") if "\r" in text else text
        cells = None if "\r" in text else Cells.split(text, mark, width)
        if cells is None or not (cells.lengths[:, 0].all() or cells.lengths.any(axis=1).all()):
            return None
        return Block(cells, range(self._lines_read + 1, self._lines_read + 1 + len(cells)))

    def _other_blocks(self, text: str, many_tables: bool) -> Iterator[Block]:
        rows, above, width = self._split(_lines_of(text)), self._lines_read, len(self.keys)
        cells: list[str] = []
        lines: list[int] = []
        try:
            for row in rows:
                if len(row) != width or not row[0] or row[0][0] == "#" or self._after_gap:
                    if not any(map(str.strip, row)):
                        self._after_gap = many_tables
                        continue
                    stands_out = self._after_gap or len(row) != width
                    is_annotation, is_too_long = row[0] in ANNOTATIONS, any(map(str.strip, row[width:]))
                    is_header = many_tables and (is_annotation or (stands_out and self._is_later_header(row)))
                    if is_header or is_too_long:
                        yield Block.of(cells, width, lines)
                        self.line = above + rows.line_num
                        if not is_header:
                            raise self.error(f"{len(row)} cells under a header of {width}: quote any cell with a comma")
                        self._take_heading(row)
                        cells, lines, width = [], [], len(self.keys)
                        continue
                    row, self._after_gap = row[:width] + [""] * (width - len(row)), False
                cells += row
                lines.append(above + rows.line_num)
        except csv.Error as error:
            self.line = above + rows.line_num
            raise self.error(f"{error}: look for a quote that is not closed") from None
        self._lines_read += rows.line_num
        yield Block.of(cells, width, lines)

    def _take_heading(self, row: list[str]) -> None:
        self._after_gap = row[0] in ANNOTATIONS
        if self._after_gap:
            self.annotations[row[0]] = row
        else:
            self.set_header(row)

    def _is_later_header(self, row: list[str]) -> bool:
        keys = [column_key(cell) for cell in row]
        if [key for key in keys if key] == ["error", "reference"]:
            raise InputError(f"{self.name}: InfluxDB broke the export off with an error: see the file's last line")
        return not any(key[:1].isdigit() for key in keys) and self._is_header(keys)

    def numbers(self, cells: Cells) -> NDArray[np.float64]:
        """Many at once. nan stands for a cell that needs a closer look."""
        return cells.numbers(self._usual_mark)

    @property
    def _takes_points(self) -> bool:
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
            if "_" not in cell and "," not in cell and ("." not in cell or self._takes_points):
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

    def _find_header(self, head: list[str], is_header: Callable[[list[str]], bool], expected: str) -> tuple[int, str]:
        for index, line in enumerate(head[:HEADER_WITHIN_LINES]):
            splits = {mark: next(csv.reader([line], delimiter=mark, skipinitialspace=True), []) for mark in DELIMITERS}
            for delimiter in sorted(splits, key=lambda mark: -len(splits[mark])):
                keys = [column_key(cell) for cell in splits[delimiter]]
                if sum(map(bool, keys)) > 1 and not keys[0].startswith(ANNOTATIONS) and is_header(keys):
                    return index, delimiter
        raise NoHeaderError(f"{self.name}: no header in the first {HEADER_WITHIN_LINES} lines: expected {expected}")


def _texts(path: Path, file: TextIO) -> Iterator[str]:
    """The file in pieces that end with a row, and so not between quotes."""
    try:
        while text := file.read(BLOCK_CHARS):
            parts, quotes, more = [text], text.count('"') if '"' in text else 0, 0
            while (not more or quotes % 2) and more < MAX_LINE_CHARS and (line := file.readline(MAX_LINE_CHARS)):
                if len(line) == MAX_LINE_CHARS:
                    raise InputError(f"{path}: a line may be at most {MAX_LINE_CHARS:,} characters long")
                parts.append(line)
                quotes, more = quotes + line.count('"'), more + len(line)
            yield "".join(parts)
    except UnicodeDecodeError:
        raise InputError(f'{path}: not UTF-8 text: save it as "CSV UTF-8"') from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: cannot be read to its end: {error}") from None


@contextmanager
def open_table(
    path: Path, header: Collection[str] | Callable[[list[str]], bool], expected: str = ""
) -> Iterator[TableReader]:
    """Open a CSV file, plain or .gz, or the first sheet of a workbook that has the header. Raises InputError.

    `header` is the lower-case names that the header must hold, or a test of a row's lower-case cells, which
    `expected` then puts into words.
    """
    is_header = header if callable(header) else set(header).issubset
    if not callable(header):
        expected = expected or f"a row that names the columns {', '.join(header)}"
    with ExitStack() as stack:
        try:
            if path.suffix.lower() in WORKBOOKS:
                table = _first_sheet(path, is_header, expected, stack)
            else:
                opener = gzip.open if path.suffix.lower() == ".gz" else open
                file = stack.enter_context(opener(path, "rt", encoding="utf-8-sig", newline=""))
                table = TableReader(path, file, is_header, expected)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
        except csv.Error as error:
            raise InputError(f"{path}: not CSV: {error}") from None
        yield table


def _first_sheet(path: Path, is_header: Callable[[list[str]], bool], expected: str, stack: ExitStack) -> TableReader:
    from edge_agent.ingest.workbook import save_sheets  # calamine is loaded only for a workbook

    first: TableReader | None = None
    for name, saved in save_sheets(path, Path(stack.enter_context(tempfile.TemporaryDirectory()))).items():
        with suppress(NoHeaderError), ExitStack() as opened:
            file = opened.enter_context(saved.open(encoding="utf-8-sig", newline=""))
            table = TableReader(path, file, is_header, expected, name)
            if first:
                first.notes.append(f"the sheet {name!r} is left out, as only the first that has a header is read")
            else:
                first = table
                stack.push(opened.pop_all())
    if first is None:
        raise InputError(f"{path}: no header in the first {HEADER_WITHIN_LINES} rows of any sheet: expected {expected}")
    return first
