"""The site's link to a hub, and whose models it accepts."""

import base64
import ipaddress
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from edge_agent.config.base import Seconds, Section, SitePath
from edge_agent.config.secret import Secret

KEY_PREFIX = "ed25519:"
KEY_BYTES = 32


def key_bytes(key: str) -> bytes:
    try:
        raw = base64.b64decode(key.removeprefix(KEY_PREFIX), validate=True)
    except ValueError:
        raw = b""
    if not key.startswith(KEY_PREFIX) or len(raw) != KEY_BYTES:
        raise ValueError(f"not a public key: copy the {KEY_PREFIX}… text of `hub add-site` or `models keygen`")
    return raw


def _check_key(key: str) -> str:
    key_bytes(key)
    return key


def is_loopback(name: str) -> bool:
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost"


def _check_url(url: str) -> str:
    parts = urlsplit(url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or "@" in url or parts.query:
        raise ValueError("write the address as https://host:port, and give the token as `token`")
    if parts.scheme == "http" and not is_loopback(parts.hostname):
        raise ValueError("plain HTTP would expose the token, so it is for loopback only: use https://")
    return parts.geturl().rstrip("/")


class Hub(Section):
    url: Annotated[str, AfterValidator(_check_url)]
    token: Secret
    """This site's token, from `edge-agent hub add-site`."""
    ca_file: SitePath | None = None
    """The authority that signed the hub's certificate. Default: those that the system trusts."""
    poll_every: Seconds = 300
    """Seconds between reports of the site's state, and between looks for a new bundle."""
    sample_every: Seconds = 3600
    """Seconds between samples of quiet periods. A sample is sent if no incident follows within this time."""
    share_pictures: bool = False
    """Also send the frames of labelled incidents. By default only their embeddings leave the site."""


class Updates(Section):
    keys: list[Annotated[str, AfterValidator(_check_key)]] = Field(default_factory=list)
    """The public keys whose bundles are accepted. With none, no bundle is."""
    shadow: Annotated[float, Field(ge=0)] = 600
    """Seconds for which new models run beside the present ones before they take over."""


class FleetKeys(Section):
    hub: Hub | None = None
    """Nothing leaves the site for a hub unless this table is there."""
    updates: Updates = Field(default_factory=Updates)

    @model_validator(mode="after")
    def _hub_has_a_key(self) -> Self:
        if self.hub and not self.updates.keys:
            raise ValueError("[hub] needs the hub's public key in [updates] keys: `edge-agent hub key` prints it")
        return self
