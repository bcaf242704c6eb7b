"""The site's log on disk: two files of JSON lines for each day in UTC. Every call blocks.

Lines are only added, and each has a checksum, so damage costs the line that it hits and no other.
"""

import contextlib
import os
import zlib
from collections.abc import Iterable, Iterator
from datetime import date
from pathlib import Path
from typing import Any, TypeAlias

import orjson

from edge_agent.store.folder import corrupt_name, sync_folder, write_private
from edge_agent.store.salvage import mend_one_bit

FORMAT = 1
FIRST_REAL_DAY = "2020"  # an earlier one was written by a gateway that had lost the time
_LINE = b'{"format":%d,"crc":"%08x","entry":%b}\n'
_CRC, _ENTRY = slice(19, 27), slice(37, -1)
_ROUTINE = ".routine.jsonl"
_STUB_BYTES = 256  # more than the line that stands for a deleted file

Entry: TypeAlias = dict[str, Any]  # has at least `id`, `time` and `kind`


def is_routine(entry: Entry) -> bool:
    """A sensor that flaps can make any number of these, so they have a file of their own, which goes first."""
    return entry["kind"] in ("fault", "warning") or entry.get("type") in ("repeat", "cleared", "returned", "test")


def routine_beyond(sizes: dict[Path, int], most_bytes: float) -> list[Path]:
    """The oldest routine files that must go for the rest to fit, or all of them."""
    excess, beyond = sum(sizes.values()) - most_bytes, []
    for path, size in sizes.items():
        if excess > 0 and path.name.endswith(_ROUTINE) and size > _STUB_BYTES:
            excess -= size - _STUB_BYTES
            beyond.append(path)
    return beyond


def _line(entry: Entry) -> bytes:
    text = orjson.dumps(entry)
    return _LINE % (FORMAT, zlib.crc32(text), text)


def _entry(line: bytes) -> Entry | None:
    try:
        entry = orjson.loads(mend_one_bit(line[_ENTRY], int(line[_CRC], 16)) or b"")
    except ValueError:
        return None
    return entry if isinstance(entry, dict) else None


def day_of(path: Path) -> str:
    return path.name[:10]


class LogFiles:
    def __init__(self, state_folder: Path) -> None:
        self.folder = state_folder / "log"

    def append(self, entries: Iterable[Entry]) -> None:
        """On the disk when it returns. An entry that is there twice is read once. Raises OSError."""
        lines: dict[str, list[bytes]] = {}
        for entry in entries:
            name = entry["time"][:10] + (_ROUTINE if is_routine(entry) else ".jsonl")
            lines.setdefault(name, []).append(_line(entry))
        for name, each in lines.items():
            self._add(name, each)

    def merge(self, other: Path) -> None:
        """Add what another copy of the log's folder has. Raises OSError."""
        for path in _paths(other):
            own = self.folder / path.name
            known = set(own.read_bytes().splitlines()) if own.is_file() else set()
            self._add(path.name, [line + b"\n" for line in path.read_bytes().splitlines() if line not in known])

    def paths(self, first: date = date.min, last: date = date.max) -> list[Path]:
        """Oldest first. Raises OSError."""
        return [path for path in _paths(self.folder) if first.isoformat() <= day_of(path) <= last.isoformat()]

    def read(self, paths: Iterable[Path]) -> Iterator[Entry | None]:
        """None stands for a damaged line. Raises OSError."""
        for path in paths:
            with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
                yield from (_entry(line.rstrip(b"\n")) for line in file if line.strip())

    def trim(self, days: int, most_bytes: float) -> None:
        """Days are counted and not dated, so that a wrong clock deletes nothing. Raises OSError."""
        sizes = {path: path.stat().st_size for path in self.paths()}
        real = sorted({day for day in map(day_of, sizes) if day >= FIRST_REAL_DAY})
        for path in [path for path in sizes if day_of(path) in real[:-days]]:
            path.unlink()
            del sizes[path]
        for path in routine_beyond(sizes, most_bytes):
            stub = _line({"id": f"trimmed-{day_of(path)}", "time": f"{day_of(path)}T12:00:00.000Z", "kind": "trimmed"})
            write_private(path, stub)
            sizes[path] = len(stub)
        excess = sum(sizes.values()) - most_bytes
        for path in [path for path in sizes if day_of(path) not in real[-1:]]:
            if excess > 0:
                path.unlink()
                excess -= sizes[path]

    def _add(self, name: str, lines: list[bytes]) -> None:
        self.folder.mkdir(mode=0o700, exist_ok=True)
        if (path := self.folder / name).is_dir():
            path.rename(path.with_name(corrupt_name(path)))
        with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600), "r+b") as file:
            size = file.seek(0, os.SEEK_END)
            is_torn = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
            file.write(b"\n" * is_torn + b"".join(lines))
            file.flush()
            os.fsync(file.fileno())
        if not size:
            sync_folder(self.folder)


def _paths(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if path.match("????-??-??.*jsonl") and path.is_file())
    except (FileNotFoundError, NotADirectoryError):
        return []
