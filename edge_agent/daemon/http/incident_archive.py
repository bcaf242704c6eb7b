"""An incident as a ZIP file. It is made a piece at a time, since a recording may be larger than the spare memory."""

import io
import zipfile
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path

from edge_agent.store.zipping import add_file


class _Pipe(io.BytesIO):
    """It cannot seek, so `zipfile` never goes back to what has been taken out."""

    def tell(self) -> int:
        raise io.UnsupportedOperation

    def drain(self) -> bytes:
        written = self.getvalue()
        self.truncate(self.seek(0))
        return written


def archive(made: Mapping[str, bytes], folder: Path | None) -> Iterator[bytes]:
    """The files in `made`, by name, beside those of the recording in `folder`. Each step blocks."""
    # An urgent warning that became a fire much later has a recording of its own.
    folders = {"": folder, "warning/": folder.with_name(f"{folder.name}-warning")} if folder else {}
    pipe = _Pipe()
    with zipfile.ZipFile(pipe, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as zipped:
        for name, content in made.items():
            zipped.writestr(name, content)
        for prefix, each in folders.items():
            # It may still be growing, so the rows are taken before the frames that they name are listed.
            for path in chain(each.glob("*"), each.glob("*/*")):
                if path.suffix != ".new" and path.is_file():  # such a draft is about to replace its file
                    yield from (pipe.drain() for _ in add_file(zipped, prefix + str(path.relative_to(each)), path))
    yield pipe.drain()
