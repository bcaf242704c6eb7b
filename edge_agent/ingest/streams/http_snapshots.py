"""Fetches a picture per period over HTTP. An MJPEG stream gives its first picture each time."""

import asyncio
import base64
import re
import ssl
from types import SimpleNamespace
from typing import Any, cast

import aiohttp

from edge_agent.ingest.streams.feed import SUSPECT_PERIOD_S, TIMEOUT_S, CameraSource, LoginRefusedError, OnFrame

MAX_SNAPSHOT_BYTES = 16 << 20
MAX_PART_HEADER_LINES = 100
# A scheme's name with its parameters. A header may hold several, and a quoted value may hold commas.
_PARAMETER = r"""[\w-]+\s*=\s*(?:"(?:[^"\\]|\\.)*"|[^\s,"]*)"""
_CHALLENGE = re.compile(rf"([\w-]+)(?:\s+{_PARAMETER}(?:[\s,]+{_PARAMETER})*)?")


async def read_snapshots(source: CameraSource, on_frame: OnFrame) -> None:
    """Never returns. Raises OSError."""
    loop = asyncio.get_running_loop()
    trust = ssl.create_default_context(cafile=source.ca_file) if source.ca_file else True
    login: dict[str, Any] = {}  # sent only in the form that the camera asks for
    try:
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=TIMEOUT_S)) as session:
            while True:
                asked_at = loop.time()
                async with session.get(source.address.geturl(), ssl=trust, allow_redirects=False, **login) as response:
                    if response.status == 401 and source.login and not login:
                        login = _answer(response, *source.login)
                        continue
                    on_frame(await _picture(response))
                while (wait := asked_at + source.interval() - loop.time()) > 0:
                    await asyncio.sleep(min(wait, SUSPECT_PERIOD_S))  # this frame's score may shorten the wait
    # aiohttp's own messages may hold the URL, and a password in its query.
    except TimeoutError:
        raise ConnectionError(f"no picture within {TIMEOUT_S:g} s") from None
    except aiohttp.ClientConnectorCertificateError:
        raise ConnectionError("its certificate is not trusted: set ca_file") from None
    except aiohttp.ClientOSError as error:
        raise ConnectionError(error.strerror) from None
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, ValueError, KeyError, AssertionError) as error:
        raise ConnectionError(f"its answer cannot be read ({type(error).__name__})") from None


def _digest_challenge(response: aiohttp.ClientResponse) -> str | None:
    offered = _CHALLENGE.finditer(", ".join(response.headers.getall("WWW-Authenticate", ())))
    return next((challenge[0] for challenge in offered if challenge[1].lower() == "digest"), None)


class _DigestLogin(aiohttp.DigestAuthMiddleware):
    def _authenticate(self, response: aiohttp.ClientResponse) -> bool:
        """aiohttp looks only at the first challenge, so it is shown the Digest one alone."""
        headers = {"www-authenticate": _digest_challenge(response) or ""}
        shown = SimpleNamespace(status=response.status, url=response.url, headers=headers)
        return super()._authenticate(cast(aiohttp.ClientResponse, shown))


def _answer(response: aiohttp.ClientResponse, username: str, password: str) -> dict[str, Any]:
    """Digest wherever it is offered, since Basic shows the password to the network."""
    if _digest_challenge(response):
        return {"middlewares": (_DigestLogin(username, password),)}
    return {"headers": {"Authorization": f"Basic {base64.b64encode(f'{username}:{password}'.encode()).decode()}"}}


async def _picture(response: aiohttp.ClientResponse) -> bytes:
    if response.status == 401:
        raise LoginRefusedError
    if response.status != 200:
        mend = ": give the address that it redirects to" if 300 <= response.status < 400 else ""
        raise ConnectionError(f"HTTP status {response.status}{mend}")
    if response.content_type.startswith("multipart/"):
        return await _first_part(response)
    picture = bytearray()
    while await _read_more(response.content, picture):
        pass
    return bytes(picture)


async def _first_part(response: aiohttp.ClientResponse) -> bytes:
    """Cameras are careless about the dashes and line breaks around a boundary, and aiohttp's reader is strict."""
    declared = re.search(r'boundary\s*=\s*"?([^";]+)', response.headers["Content-Type"], re.IGNORECASE)
    boundary = declared[1].strip().encode() if declared else b""
    delimiter, headers, has_begun = b"--" + boundary.removeprefix(b"--"), {}, False
    for _ in range(MAX_PART_HEADER_LINES):
        line = (await response.content.readline()).strip()
        name, colon, value = line.partition(b":")
        if not line and has_begun:
            break
        if line.startswith(b"--") or (line and line == boundary):
            delimiter, has_begun = line, True
        elif colon:
            headers[name.strip().lower()], has_begun = value, True
    else:
        raise ConnectionError("the stream holds no picture")
    length, picture = int(headers.get(b"content-length", 0)), bytearray()
    next_part = re.compile(rb"(?:\r?\n)?" + re.escape(delimiter) + rb"(?:--|\r?\n)")
    searched = 0
    while await _read_more(response.content, picture):
        if 0 < length <= len(picture):
            return bytes(picture[:length])
        if length <= 0 and (end := next_part.search(picture, searched)):
            return bytes(picture[: end.start()])
        searched = max(len(picture) - len(delimiter) - 4, 0)
    raise ConnectionError("the stream ended within its first picture")


async def _read_more(content: aiohttp.StreamReader, picture: bytearray) -> bool:
    """False at the end."""
    picture += (chunk := await content.readany())
    if len(picture) > MAX_SNAPSHOT_BYTES:
        raise ConnectionError(f"the picture is over the limit of {MAX_SNAPSHOT_BYTES >> 20} MiB")
    return bool(chunk)
