"""The certificates that an HTTP client trusts. Every aiohttp call takes its `ssl` from here."""

import importlib
import os
import ssl
from functools import cache
from pathlib import Path

_VARIABLE = "SSL_CERT_FILE"


def trust_for(ca_file: Path | None, *urls: str | None) -> ssl.SSLContext | bool:
    """For calls to or through `urls`. The system's certificates are read only if one needs them. Raises OSError."""
    if ca_file:
        return ssl.create_default_context(cafile=ca_file)
    return _system_trust() if any(url and url.strip().lower().startswith("https:") for url in urls) else True


@cache
def _system_trust() -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.set_alpn_protocols(["http/1.1"])
    return context


def import_aiohttp_without_certificates() -> None:
    """It would read the system's certificates twice, into 3 MB that `trust_for` never uses."""
    before = os.environ.get(_VARIABLE)
    os.environ[_VARIABLE] = os.devnull
    importlib.import_module("aiohttp")
    if before is None:
        del os.environ[_VARIABLE]
    else:
        os.environ[_VARIABLE] = before
