"""A table's cells as places in its text, so that a million can be compared and read without making a string of each."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import orjson
from numpy.typing import NDArray

LONGEST_NUMBER, WIDEST = 31, 256  # in bytes
_WORD = np.dtype("<u8")  # eight bytes are handled as one number
_EACH_BYTE = 0x0101010101010101
_DIGIT, _FOREIGN = 1, 2
_KINDS = {
    mark: bytes(_DIGIT if c in "0123456789" else 0 if c in f"+-eE {mark}" else _FOREIGN for c in map(chr, range(256)))
    for mark in (".", ",", "")
}
_AS_JSON = bytes.maketrans(b",;", b".,")
_BARE_MARK = re.compile(rb"\.(?!\d)")


@dataclass(frozen=True)
class Cells:
    """An array of cells, of any shape. `text` is UTF-8, and ends with WIDEST spare bytes."""

    text: bytes
    starts: NDArray[np.intp]
    lengths: NDArray[np.intp]

    @classmethod
    def of(cls, strings: Sequence[str]) -> Self:
        joined = "".join(strings)
        lengths = np.fromiter(
            map(len, strings if joined.isascii() else map(str.encode, strings)), np.intp, len(strings)
        )
        return cls(joined.encode() + bytes(WIDEST), lengths.cumsum() - lengths, lengths)

    @classmethod
    def split(cls, lines: str, delimiter: str, width: int) -> Self | None:
        """Cuts at every delimiter and line feed. None unless each line has so many cells and is ended."""
        text = lines.encode() + bytes(WIDEST)
        letters = np.frombuffer(text, np.uint8)
        is_line_end = letters == ord("\n")
        ends = np.flatnonzero(is_line_end | (letters == ord(delimiter)))
        if (
            not lines.endswith("\n")
            or len(ends) != width * np.count_nonzero(is_line_end)
            or not is_line_end[ends[width - 1 :: width]].all()
        ):
            return None
        starts = np.concatenate(([0], ends[:-1] + 1))
        return cls(text, starts, ends - starts).in_rows(width)

    def in_rows(self, width: int) -> Self:
        return type(self)(self.text, self.starts.reshape(-1, width), self.lengths.reshape(-1, width))

    def at(self, places: Any) -> Self:
        return type(self)(self.text, self.starts[places], self.lengths[places])

    def take(self, places: NDArray[np.intp]) -> Self:
        """They are counted row by row."""
        return type(self)(self.text, self.starts.take(places), self.lengths.take(places))

    def replaced(self, places: Any, string: str) -> Self:
        starts, lengths = self.starts.copy(), self.lengths.copy()
        starts[places], lengths[places] = len(self.text), len(string.encode())
        return type(self)(self.text + string.encode() + bytes(WIDEST), starts, lengths)

    def __len__(self) -> int:
        return len(self.starts)

    def string(self, at: int) -> str:
        return self.text[(start := self.starts[at]) : start + self.lengths[at]].decode()

    def strings(self) -> list[str]:
        """Row by row."""
        text, starts, ends = self.text, self.starts.ravel().tolist(), (self.starts + self.lengths).ravel().tolist()
        return [text[start:end].decode() for start, end in zip(starts, ends, strict=True)]

    def begin_with_digits(self) -> bool:
        return self.words(1).view(np.uint8)[:, 0].tobytes().isdigit()

    def words(self, width: int) -> NDArray[np.uint64]:
        """A row for each cell: its first bytes, with blanks after it, in words that hold `width`, at most WIDEST."""
        size = max(-(-width // 8), 1) * 8
        from_each_byte = np.ndarray(len(self.text) - size + 1, f"V{size}", self.text, strides=(1,))
        words = from_each_byte[self.starts].view(_WORD).reshape(len(self), size // 8)
        is_inside = np.tri(size + 1, size, -1, np.uint8)  # for each length
        words &= (is_inside * 255).view(_WORD).take(self.lengths, 0, mode="clip")
        words |= ((1 - is_inside) * ord(" ")).view(_WORD).take(self.lengths, 0, mode="clip")
        return words

    def signature(self) -> list[NDArray[Any]]:
        """Numbers that are all equal only for equal cells. A cell that is far longer than the rest equals no other."""
        width = int(min(self.lengths.max(initial=0), WIDEST, 64 + 4 * self.lengths.sum() // max(len(self), 1)))
        return [np.where(self.lengths > width, ~np.arange(len(self)), self.lengths), *self.words(width).T]

    def numbers(self, mark: str) -> NDArray[np.float64]:
        """`mark` is the decimal mark, or "" for whole numbers. nan stands for a cell that needs a closer look."""
        words = self.words(min(int(self.lengths.max(initial=0)), LONGEST_NUMBER) + 1)
        kinds = np.zeros(len(self), _WORD)
        for column in np.frombuffer(words.tobytes().translate(_KINDS[mark]), _WORD).reshape(words.shape).T:
            kinds |= column
        is_likely = (kinds != 0) & (kinds & np.uint64(_FOREIGN * _EACH_BYTE) == 0) & (self.lengths <= LONGEST_NUMBER)
        letters = (words if is_likely.all() else words[is_likely]).view(np.uint8)
        letters[:, -1] = ord(";")
        listed, numbers = letters.tobytes()[:-1].translate(_AS_JSON), np.full(len(self), math.nan)
        try:
            found = orjson.loads(b"[%b]" % listed)  # five times as fast as float
        except orjson.JSONDecodeError:  # JSON has no +1, .5 or 01
            found = map(_number_or_nan, listed.split(b","))
        numbers[is_likely] = np.fromiter(found, np.float64, len(letters))
        return numbers


def _number_or_nan(text: bytes) -> float:
    try:
        return math.nan if _BARE_MARK.search(text) else float(text)
    except ValueError:
        return math.nan


def group(count: int, keys: Sequence[NDArray[Any]]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Gathers the places at which all `keys` are equal. Returns each group's first place, and each place's group."""
    rows = np.stack(keys or [np.zeros(count)], axis=1, dtype=np.uint64, casting="unsafe")
    as_one = rows.view(f"V{rows.itemsize * rows.shape[1]}").ravel()
    _, firsts, groups = np.unique(as_one, return_index=True, return_inverse=True)
    order = firsts.argsort()  # so that an error names the first line that has it
    return firsts[order], order.argsort()[groups]
