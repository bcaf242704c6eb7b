"""The backup file: a ZIP of `backup.json`, the store as `records.json`, and the state folder's files under `files/`.

Every call blocks.
"""

import contextlib
import lzma
import os
import shutil
import tempfile
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import IO, Any, TypeAlias

import orjson
from pydantic import BaseModel, Field, TypeAdapter

from edge_agent.errors import InputError, RunError
from edge_agent.store.database import Changes, CorruptError, StateDatabase
from edge_agent.store.folder import memory_file
from edge_agent.store.incident_files import LEAVE_FREE_BYTES
from edge_agent.store.records import FILE_NAME, pack
from edge_agent.store.write_ahead_log import WriteAheadLog
from edge_agent.store.zipping import add_file

KIND, FORMAT = "edge-agent backup", 1
MANIFEST, RECORDS, FILES = "backup.json", "records.json", "files"
STAGING_PREFIX, REPLACED_PREFIX = "restoring-", "before-restore-"
MAX_JSON_BYTES = 256 << 20
ATTEMPTS = 3
# The database goes in as records. The token is a secret, and the next two belong to this very folder.
_LEFT_OUT = (
    f"{FILE_NAME}*",
    "token",
    "created",
    "client-id.json",
    "lost+found",
    f"{STAGING_PREFIX}*",
    f"{REPLACED_PREFIX}*",
)
_BAD_ZIP = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError, LookupError)

_STAGED = "records.lines"

Records: TypeAlias = dict[str, dict[str, bytes]]  # as JSON, by collection and key


class Manifest(BaseModel):
    kind: str = KIND
    format: int = FORMAT
    site: str
    made: float = Field(default_factory=time.time, ge=0, lt=1e11)
    files: list[str] = Field(default_factory=list)


def read_stopped(state_folder: Path) -> tuple[Records, str | None]:
    """The records that the next start would have, and the database's damage if it has any. Changes nothing."""
    database, changes, damage = StateDatabase(state_folder / FILE_NAME), Changes(), None
    with tempfile.TemporaryDirectory() as scratch:
        try:
            database.read_copy_into(changes, Path(scratch, FILE_NAME))
        except CorruptError as error:
            damage = str(error)
            database.salvage_into(changes)
    changes |= WriteAheadLog(memory_file(state_folder, "journal")).read()
    records: Records = {}
    for (collection, key), value in changes.items():
        if value is not None:
            records.setdefault(collection, {})[key] = value
    return records, damage


def to_json(records: Records) -> bytes:
    return orjson.dumps({name: {key: orjson.Fragment(each[key]) for key in each} for name, each in records.items()})


def from_document(document: Any) -> Records:
    """Of what `to_json` gave, once it is parsed. Raises ValueError."""
    parsed = TypeAdapter(dict[str, dict[str, Any]]).validate_python(document)
    return {name: {key: pack(each.pop(key)) for key in list(each)} for name, each in parsed.items()}


def write(
    target: IO[bytes], site: str, records: Records, state_folder: Path, wanted: Callable[[str], bool] = lambda _: True
) -> Manifest:
    """`wanted` picks among the names at the top of the folder, in which an agent may be at work. Raises OSError."""
    made = time.time()
    for _ in range(ATTEMPTS):
        target.seek(0)
        target.truncate()
        manifest = Manifest(site=site, made=made)
        # A file goes when a model update or the recordings' quota deletes its folder. Half of that would be no use.
        with contextlib.suppress(FileNotFoundError), zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(RECORDS, to_json(records), compresslevel=1)
            for path in _files(state_folder, wanted):
                manifest.files.append(name := path.relative_to(state_folder).as_posix())
                list(add_file(archive, f"{FILES}/{name}", path))
            archive.writestr(MANIFEST, manifest.model_dump_json())
            return manifest
    raise RunError(f"files keep disappearing from {state_folder} while they are copied: try again")


def _files(folder: Path, wanted: Callable[[str], bool]) -> Iterator[Path]:
    """A folder's own files come before its subfolders are listed, so what a file names is there too."""

    def fail(error: OSError) -> None:
        raise error

    for top in sorted(folder.iterdir()):
        if wanted(top.name) and not _is_left_out(top.name):
            walk = os.walk(top, onerror=fail) if top.is_dir() else [(str(folder), [], [top.name])]
            for parent, _, names in walk:
                for path in (Path(parent, name) for name in sorted(names) if not name.endswith(".new")):
                    if path.is_file() or not os.path.lexists(path):
                        yield path


def _is_left_out(name: str) -> bool:
    return any(fnmatch(name, pattern) for pattern in _LEFT_OUT)


def unpack(source: IO[bytes], name: str, site: str, staging: Path) -> None:
    """Check all of the backup as it is written into `staging`. Raises InputError, or OSError for the disk."""
    try:
        with zipfile.ZipFile(source) as archive:
            manifest = _manifest(archive, name, site)
            members = [archive.getinfo(each) for each in (MANIFEST, RECORDS, *(f"{FILES}/{f}" for f in manifest.files))]
            if members[1].file_size > MAX_JSON_BYTES:
                raise ValueError(f"its records take over {MAX_JSON_BYTES >> 20} MiB")
            disk, size = shutil.disk_usage(staging), sum(member.file_size for member in members)
            if disk.free - size < min(LEAVE_FREE_BYTES, disk.total / 10):
                raise RunError(f"{name} unpacks to {size / 1e6:.0f} MB, for which {staging.parent} has no room")
            for member in members:
                (staging / member.filename).parent.mkdir(parents=True, exist_ok=True)
                with _open(archive, member) as content, (staging / member.filename).open("wb") as file:
                    shutil.copyfileobj(content, file)
        _stage_records(staging)
    except InputError:
        raise
    except _BAD_ZIP as error:
        source.seek(0)
        if source.read(2) != b"PK":
            raise InputError(f"{name} is not a backup that `edge-agent backup` made") from None
        cause = "it is cut short" if "not a zip file" in str(error) else str(error).partition("\n")[0]
        raise InputError(f"{name} is damaged ({cause}): copy it again, or use another backup") from None


def _stage_records(staging: Path) -> None:
    """A line for each, since parsing them all in one call would hold up a running agent, even from a thread."""
    with (staging / _STAGED).open("wb") as file:
        for collection, records in from_document(orjson.loads((staging / RECORDS).read_bytes())).items():
            file.writelines(b"%b\t%b\n" % (orjson.dumps([collection, key]), value) for key, value in records.items())


def read_unpacked(staging: Path) -> tuple[Manifest, Records]:
    records: Records = {}
    with (staging / _STAGED).open("rb") as file:
        for address, value in (line.rstrip().split(b"\t") for line in file):
            collection, key = orjson.loads(address)
            records.setdefault(collection, {})[key] = value
    return Manifest.model_validate_json((staging / MANIFEST).read_bytes()), records


def _open(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    # Other methods and places give OSError, which would blame the disk.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or member.header_offset < 0:
        raise ValueError(f"the entry of {member.filename} is garbled")
    return archive.open(member)


def _manifest(archive: zipfile.ZipFile, name: str, site: str) -> Manifest:
    keys = None
    if MANIFEST in archive.namelist() and archive.getinfo(MANIFEST).file_size <= MAX_JSON_BYTES:
        with _open(archive, archive.getinfo(MANIFEST)) as file:
            keys = orjson.loads(file.read())
    if not isinstance(keys, dict) or keys.get("kind") != KIND:
        raise InputError(f"{name} is not a backup that `edge-agent backup` made: it lacks that command's {MANIFEST}")
    if keys.get("format") != FORMAT:
        raise InputError(f"{name} has format {keys.get('format')}, and this release reads {FORMAT}: upgrade first")
    manifest = Manifest.model_validate(keys)
    if manifest.site != site:
        raise InputError(f"{name} is a backup of the site {manifest.site!r}, and this site is {site!r}")
    for path in manifest.files:
        if {"", ".", ".."} & {*path.split("/")} or _is_left_out(path.partition("/")[0]):
            raise ValueError(f"{path!r} has no place in a state folder")
    return manifest
