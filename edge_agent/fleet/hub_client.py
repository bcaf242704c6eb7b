"""A gateway's calls to its hub."""

import ssl
from collections.abc import Mapping
from typing import Any

import aiohttp
import orjson

from edge_agent.config.fleet import Hub
from edge_agent.config.tokens import is_token
from edge_agent.delivery.notification import SendError
from edge_agent.delivery.webhook import retry_after
from edge_agent.errors import InputError
from edge_agent.events import Payload
from edge_agent.store.model_store import MAX_BUNDLE_BYTES

SILENCE_S = 60.0  # on a connection. A whole call has no limit: a bundle takes long on a cellular link.
MAX_ANSWER_BYTES = 1 << 20
_ABOUT_THIS_UPDATE = (400, 413)


class HubClient:
    """Its calls raise SendError."""

    def __init__(self, hub: Hub) -> None:
        """Raises InputError."""
        self.settings = hub
        if not is_token(token := hub.token.reveal()):
            raise InputError("hub token: copy it as `edge-agent hub add-site` printed it")
        self._headers = {"Authorization": f"Bearer {token}", "User-Agent": "edge-agent"}
        try:
            self._tls = ssl.create_default_context(cafile=hub.ca_file) if hub.ca_file else True
        except OSError as error:
            raise InputError(f"hub ca_file {hub.ca_file}: {error.strerror}") from None

    async def send(self, update: Payload) -> None:
        answer = _parsed(
            await self._call("POST", "/models/update", orjson.dumps(update, option=orjson.OPT_NON_STR_KEYS))
        )
        if answer.get("result") not in ("stored", "duplicate"):  # a proxy's or a portal's 200 is no receipt
            raise SendError("the answer is not a hub's")

    async def latest(self) -> tuple[int | None, list[int], dict[str, Any]]:
        """The version on offer, those that were halted, and the signed order for each that was rolled back."""
        answer = _parsed(await self._call("GET", "/models/latest"))
        version, halted, orders = answer.get("version"), answer.get("halted"), answer.get("rolled_back", {})
        if not (isinstance(version, int | None) and isinstance(halted, list) and isinstance(orders, dict)):
            raise SendError("the answer is not a hub's")
        return version, halted, orders

    async def bundle(self, version: int) -> bytes:
        return await self._call("GET", f"/models/bundles/{version}", limit=MAX_BUNDLE_BYTES)

    async def _call(self, method: str, path: str, body: bytes | None = None, limit: int = MAX_ANSWER_BYTES) -> bytes:
        timeout = aiohttp.ClientTimeout(connect=SILENCE_S, sock_read=SILENCE_S)
        headers = self._headers | ({"Content-Type": "application/json"} if body else {})
        url, content = self.settings.url + path, bytearray()
        try:
            async with (
                aiohttp.ClientSession(timeout=timeout, headers=headers) as session,
                session.request(method, url, data=body, ssl=self._tls, allow_redirects=False) as response,
            ):
                async for part in response.content.iter_any():
                    content += part
                    if len(content) > limit:
                        raise SendError(f"the answer is longer than {limit >> 20} MiB")
        except aiohttp.ClientSSLError:
            raise SendError("TLS failed: check the hub's certificate and ca_file") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise SendError(str(error) or "no answer") from None
        if response.status != 200:
            reason = f"HTTP {response.status} {str(_parsed(content).get('error', ''))[:300]}".strip()
            rejected = response.status in _ABOUT_THIS_UPDATE
            raise SendError(reason, retry_after=retry_after(response.headers), rejected=rejected)
        return bytes(content)


def _parsed(content: bytes | bytearray) -> Mapping[str, Any]:
    try:
        answer = orjson.loads(content)
    except orjson.JSONDecodeError:
        return {}
    return answer if isinstance(answer, dict) else {}
