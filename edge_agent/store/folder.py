"""The state folder, its lock, and its companion in memory."""

import contextlib
import fcntl
import hashlib
import os
import stat
from pathlib import Path

from edge_agent.errors import RunError

_MARKER = "created"


def claim(folder: Path) -> int:
    """Create the folder and lock it for as long as the returned descriptor stays open. Raises OSError."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)  # the folder itself, which can be locked on a read-only disk too
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise RunError(f"another agent is using the state folder {folder}: stop it, or set another state_dir") from None
    with contextlib.suppress(OSError):
        (folder / _MARKER).touch(exist_ok=False)
    return descriptor


def memory_file(folder: Path, name: str) -> Path | None:
    """Where the state folder's companion file of this name lies in RAM: it outlives the process, not the machine."""
    try:
        # A folder that was deleted and made again must not inherit the old one's files.
        created = (folder / _MARKER).stat().st_mtime_ns
    except OSError:
        created = 0
    identity = hashlib.sha256(os.fsencode(f"{folder.resolve()} {created}")).hexdigest()[:24]
    home = Path(os.environ.get("RUNTIME_DIRECTORY", "/dev/shm").split(":")[0], f"edge-agent-{os.geteuid()}")
    try:
        home.mkdir(mode=0o700, exist_ok=True)
        found = home.lstat()
    except OSError:
        return None
    # Anyone can write to /dev/shm, so trust only a real folder that is ours alone.
    private = stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid() and not found.st_mode & 0o077
    return home / f"{identity}.{name}" if private else None


def write_private(path: Path, content: bytes) -> None:
    """Replace a file in one step with one that only its owner can read."""
    draft = path.with_name(f"{path.name}.new")
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise
