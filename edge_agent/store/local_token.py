"""The local token: an operator's token that needs no set-up, kept in the state folder."""

import contextlib
import logging
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

from edge_agent.config.tokens import MIN_TOKEN_LENGTH, is_token
from edge_agent.errors import InputError
from edge_agent.store.folder import memory_file, write_private

log = logging.getLogger(__name__)

TOKEN_FILE = "token"
TOKEN_VARIABLE = "EDGE_AGENT_TOKEN"
SERVICE_STATE_FOLDER = Path("/var/lib/edge-agent")


def _places(state_folder: Path) -> Iterator[Path]:
    yield state_folder / TOKEN_FILE
    # With a full or read-only disk, people must still be able to acknowledge.
    if in_memory := memory_file(state_folder, TOKEN_FILE):
        yield in_memory


def _read_token(path: Path) -> str | None:
    with contextlib.suppress(OSError, UnicodeDecodeError):
        if is_token(token := path.read_text().strip()):
            return token
    return None


def read_local_token(state_folder: Path) -> str | None:
    return next(filter(None, map(_read_token, _places(state_folder))), None)


def ensure_local_token(state_folder: Path, in_use: str | None = None) -> str:
    """Put the token where commands find it. One is made if none is `in_use` and none is there."""
    token = in_use or read_local_token(state_folder) or secrets.token_urlsafe(32)
    for path in _places(state_folder):
        with contextlib.suppress(OSError):
            if _read_token(path) != token:
                write_private(path, f"{token}\n".encode())
            if path.parent != state_folder:
                log.warning("the state folder takes no file, so the local token is in %s", path)
            elif in_memory := memory_file(state_folder, TOKEN_FILE):
                in_memory.unlink(missing_ok=True)  # or deleting the file would not change the token
            break
    return token


def find_token(state_folder: Path | None) -> str | None:
    """What a command presents: $EDGE_AGENT_TOKEN, else the site's local token if this user may read it."""
    if token := os.environ.get(TOKEN_VARIABLE, "").strip():
        if not is_token(token):
            raise InputError(f"${TOKEN_VARIABLE} is no token: one has {MIN_TOKEN_LENGTH} or more ASCII characters")
        return token
    return read_local_token(state_folder) if state_folder else None
