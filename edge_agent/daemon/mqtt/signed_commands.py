"""Commands over MQTT are signed with a token, so that other subscribers learn nothing that they could use."""

import time
import uuid
from collections.abc import Sequence
from typing import Any

import orjson

from edge_agent.config.tokens import Holder, matches, sign
from edge_agent.errors import InputError

MAX_COMMAND_BYTES = 8192


def signed_command(site: str, token: str, action: dict[str, Any]) -> bytes:
    command = orjson.dumps({"site": site, "id": uuid.uuid4().hex, "time": round(time.time(), 3)} | action)
    return orjson.dumps({"command": command.decode(), "signature": sign(token, command)})


def open_command(payload: bytes, holders: Sequence[Holder]) -> tuple[Holder, dict[str, Any]]:
    """Who signed it, and what it says. Raises InputError."""
    if len(payload) > MAX_COMMAND_BYTES:
        raise InputError(f"a command may be at most {MAX_COMMAND_BYTES} bytes")
    match _parse(payload):
        case {"command": str(command), "signature": str(signature)}:
            for holder in holders:
                if matches(signature.lower(), sign(holder.token, command.encode())):
                    return holder, _parse(command.encode())
            raise InputError("the signature fits no operator's token")
    raise InputError('a command must be signed: {"command": "<JSON>", "signature": "<HMAC-SHA256 of it, in hex>"}')


def _parse(text: bytes) -> dict[str, Any]:
    try:
        value = orjson.loads(text)
    except orjson.JSONDecodeError:
        value = None
    if not isinstance(value, dict):
        raise InputError("a command must be a JSON object")
    return value
