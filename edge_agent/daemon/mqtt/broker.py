"""The embedded broker, for small sites, the demo and tests."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator
from typing import Any

from edge_agent.config.runtime import Address
from edge_agent.errors import RunError

SHUTDOWN_S = 3


@contextlib.asynccontextmanager
async def embedded_broker(address: Address) -> AsyncIterator[None]:
    from amqtt.broker import Broker
    from amqtt.errors import BrokerError

    # It logs a traceback for every client that leaves without a word.
    for name in ("amqtt", "transitions"):
        logging.getLogger(name).setLevel(logging.CRITICAL)

    class QuietBroker(Broker):  # type: ignore[misc]
        async def stream_connected(self, *arguments: Any, **options: Any) -> None:
            with contextlib.suppress(OSError):
                await super().stream_connected(*arguments, **options)

    broker = QuietBroker(
        {
            "listeners": {"default": {"type": "tcp", "bind": address.authority}},
            "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
        }
    )
    try:
        await broker.start()
    except BrokerError as error:
        raise RunError(f"the embedded broker cannot listen on {address.authority}: {error.__cause__}") from None
    if address.host not in ("127.0.0.1", "::1", "localhost"):
        logging.getLogger(__name__).warning("anyone who can reach %s can publish readings", address.authority)
    try:
        yield
    finally:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(broker.shutdown(), SHUTDOWN_S)
