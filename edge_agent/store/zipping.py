"""Puts the state folder's files into a ZIP a piece at a time, since one may be larger than the spare memory."""

import os
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path

PIECE_BYTES = 256 << 10
_APPENDED_TO = (".csv", ".jsonl")
_COMPRESSED = (".jpg", ".jpeg", ".png", ".gz")


def add_file(archive: zipfile.ZipFile, name: str, path: Path) -> Iterator[None]:
    """Yields after each piece. A file that still grows is taken up to its last whole row. Raises OSError."""
    member = zipfile.ZipInfo(name, max(time.localtime()[:6], (1980, 1, 1, 0, 0, 0)))
    member.compress_type = zipfile.ZIP_DEFLATED  # even at level 0, as some tools cannot read a stored member's stream
    member._compresslevel = 0 if path.suffix in _COMPRESSED else 1  # type: ignore[attr-defined]
    with path.open("rb") as source:
        size = member.file_size = os.fstat(source.fileno()).st_size
        with archive.open(member, "w") as target:
            while source.tell() < size and (piece := source.read(PIECE_BYTES)):
                if path.suffix in _APPENDED_TO and not (piece := piece + source.readline()).endswith(b"\n"):
                    piece, size = piece[: piece.rfind(b"\n") + 1], 0
                target.write(piece)
                yield
