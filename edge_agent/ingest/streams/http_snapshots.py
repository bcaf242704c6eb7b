"""Fetches a picture per period over HTTP. An MJPEG stream gives its first picture each time."""

import asyncio
import base64
import ssl
from typing import Any

import aiohttp

from edge_agent.ingest.streams.feed import SUSPECT_PERIOD_S, TIMEOUT_S, CameraSource, LoginRefusedError, OnFrame

MAX_SNAPSHOT_BYTES = 16 << 20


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
                        login = _answer(response.headers.get("WWW-Authenticate", ""), *source.login)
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


def _answer(challenge: str, username: str, password: str) -> dict[str, Any]:
    if challenge.lower().startswith("digest"):
        return {"middlewares": (aiohttp.DigestAuthMiddleware(username, password),)}
    return {"headers": {"Authorization": f"Basic {base64.b64encode(f'{username}:{password}'.encode()).decode()}"}}


async def _picture(response: aiohttp.ClientResponse) -> bytes:
    if response.status == 401:
        raise LoginRefusedError
    if response.status != 200:
        mend = ": give the address that it redirects to" if 300 <= response.status < 400 else ""
        raise ConnectionError(f"HTTP status {response.status}{mend}")
    read: Any = response.content.readany
    if response.content_type.startswith("multipart/"):
        part = await aiohttp.MultipartReader(response.headers, response.content).next()
        if not isinstance(part, aiohttp.BodyPartReader):
            raise ConnectionError("the stream holds no picture")
        read = part.read_chunk
    picture = bytearray()
    while chunk := await read():
        picture += chunk
        if len(picture) > MAX_SNAPSHOT_BYTES:
            raise ConnectionError(f"the picture is over the limit of {MAX_SNAPSHOT_BYTES >> 20} MiB")
    return bytes(picture)
