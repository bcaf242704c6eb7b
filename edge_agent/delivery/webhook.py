"""POST <url>/alert/<channel> on the site's alert service."""

import base64
import contextlib
import logging
import ssl
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import TypeAlias

import aiohttp
import orjson
from yarl import URL

from edge_agent.config.delivery import Notify
from edge_agent.config.fleet import is_loopback
from edge_agent.config.tokens import sign
from edge_agent.delivery.notification import SendError
from edge_agent.errors import InputError
from edge_agent.events import Event

log = logging.getLogger(__name__)

# The JPEG that goes with an event, if there is one.
Picture: TypeAlias = Callable[[Event], Awaitable[bytes | None]]

_ABOUT_THIS_MESSAGE = (400, 409, 413, 415, 422)
_ABOUT_THE_SERVICE = (429, 502, 503, 504)


def retry_after(headers: Mapping[str, str]) -> float:
    """The seconds that a Retry-After header asks for. A date is read against the sender's own clock."""
    wanted = headers.get("Retry-After", "").strip()
    with contextlib.suppress(ValueError, OverflowError):
        if wanted.replace(".", "", 1).isdecimal():
            return float(wanted)
        now = parsedate_to_datetime(headers["Date"]).timestamp() if "Date" in headers else time.time()
        return max(0.0, parsedate_to_datetime(wanted).timestamp() - now)
    return 0.0


def http_url(text: str) -> URL:
    """Raises InputError, which does not repeat the URL, since that may be a secret."""
    with contextlib.suppress(ValueError):
        if (url := URL(text)).host and url.scheme in ("http", "https"):
            return url
    raise InputError("url is not an address such as https://alerts.example.com")


def tls_for(ca_file: Path | None) -> ssl.SSLContext | bool:
    """Raises InputError."""
    try:
        return ssl.create_default_context(cafile=ca_file) if ca_file else True
    except OSError as error:
        raise InputError(f"ca_file {ca_file}: {error.strerror}") from None


@contextlib.contextmanager
def as_send_errors(timeout: float) -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise SendError(f"no answer within {timeout:g} s") from None
    except aiohttp.ClientSSLError:
        raise SendError("TLS failed: check the service's certificate and ca_file") from None
    except aiohttp.ClientConnectorError as error:
        raise SendError(f"cannot connect to {error.host}:{error.port}") from None
    except aiohttp.ClientError as error:
        raise SendError(type(error).__name__, unclear=True) from None  # its text may hold the URL


class Webhook:
    def __init__(self, url: str, notify: Notify, picture: Picture) -> None:
        """Raises InputError."""
        base = http_url(url)
        self._url = base.with_path(f"{base.raw_path.rstrip('/')}/alert/{notify.channel}", encoded=True, keep_query=True)
        self._headers = {"Content-Type": "application/json", "User-Agent": "edge-agent"}
        if notify.token:
            token = notify.token.reveal()
            if not (token.isascii() and token.isprintable()) or base.user:
                raise InputError("token must be one line of ASCII, and cannot go with a user name in the url")
            self._headers["Authorization"] = f"Bearer {token}"
            if base.scheme == "http" and not is_loopback(base.host or ""):
                log.warning("the token for %s travels unencrypted: use https:// or hmac_key", base.host)
        self._key = notify.hmac_key.reveal() if notify.hmac_key else None
        self._proxy = notify.proxy.reveal() if notify.proxy else None
        self._tls = tls_for(notify.ca_file)
        self._timeout = notify.timeout
        self._picture = picture if notify.frame else None

    async def __call__(self, event: Event) -> None:
        payload = event.payload()
        if self._picture and (jpeg := await self._picture(event)):
            payload["frame"] = base64.b64encode(jpeg).decode()
        body = orjson.dumps(payload, option=orjson.OPT_SERIALIZE_NUMPY)
        headers = self._headers | {"Idempotency-Key": event.id}
        if self._key:
            sent = str(int(time.time()))
            signature = sign(self._key, f"{sent}.{self._url.name}.".encode() + body)
            headers |= {"X-Edge-Agent-Timestamp": sent, "X-Edge-Agent-Signature": f"sha256={signature}"}
        with as_send_errors(self._timeout):
            # A connection per call: alerts are rare, and one kept open for hours has usually died unnoticed.
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(self._timeout), proxy=self._proxy) as session,
                session.post(self._url, data=body, headers=headers, ssl=self._tls, allow_redirects=False) as response,
            ):
                status, wait = response.status, retry_after(response.headers)
        if not 200 <= status < 300:
            unclear = not wait and status not in _ABOUT_THE_SERVICE
            raise SendError(f"HTTP {status}", retry_after=wait, rejected=status in _ABOUT_THIS_MESSAGE, unclear=unclear)
