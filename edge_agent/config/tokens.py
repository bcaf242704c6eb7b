"""Operators' tokens, and signatures made with them."""

import hashlib
import hmac
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from edge_agent.errors import InputError

if TYPE_CHECKING:
    from edge_agent.config.delivery import DeliveryKeys

LOCAL = "local"
LOGIN_HEADER = "X-Edge-Agent-Login"
MIN_TOKEN_LENGTH = 16


@dataclass(frozen=True)
class Holder:
    name: str
    token: str = field(repr=False)
    may_act: bool = True


def sign(key: str, message: bytes) -> str:
    return hmac.new(key.encode(), message, hashlib.sha256).hexdigest()


def matches(given: str, expected: str) -> bool:
    return given.isascii() and hmac.compare_digest(given, expected)


def is_token(text: str) -> bool:
    return len(text) >= MIN_TOKEN_LENGTH and all("!" <= character <= "~" for character in text)


def named_holders(site: "DeliveryKeys") -> list[Holder]:
    """Reads the secrets. Raises InputError."""
    holders: dict[str, Holder] = {}
    for operator in site.operator:
        token = operator.token.reveal()
        if not is_token(token):
            raise InputError(
                f"operator {operator.name!r}: a token needs {MIN_TOKEN_LENGTH} or more ASCII characters and no spaces: "
                "make one with `openssl rand -hex 24`"
            )
        if token in holders:
            raise InputError(f"operators {holders[token].name!r} and {operator.name!r} have the same token")
        holders[token] = Holder(operator.name, token, operator.role == "operator")
    return list(holders.values())
