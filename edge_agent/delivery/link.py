"""The connection to the broker, as far as sending needs it. The daemon provides it."""

import asyncio
from collections.abc import Callable
from typing import Protocol


class Link(Protocol):
    @property
    def connected(self) -> bool: ...

    def publish(self, topic: str, payload: bytes, *, retain: bool = False) -> None:
        """Best effort: nothing is queued while the broker is away."""

    def deliver(self, topic: str, payload: bytes) -> asyncio.Future[None]:
        """Send now at QoS 1, not retained. The future ends with the broker's answer, or with ConnectionError.

        After a failure the message is never sent again by itself, so a command cannot arrive late.
        """

    def subscribe(self, topic: str, handler: Callable[[bytes, bool], None], *, optional: bool = False) -> None:
        """Call `handler(payload, retained)` for each message on exactly this topic, across reconnects.

        What the broker queued while we were away counts as retained. Its refusal is a fault unless `optional`.
        """
