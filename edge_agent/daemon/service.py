"""How the daemon's parts meet. A service adds one job to the daemon, and knows it only as a `Host`."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from aiohttp import web
from prometheus_client import CollectorRegistry

from edge_agent.config.site import Site
from edge_agent.engine import Engine
from edge_agent.engine.alarms.actions import Action
from edge_agent.events import Payload
from edge_agent.readings import Reading

if TYPE_CHECKING:
    from edge_agent.vision.camera import Camera


class Link(Protocol):
    """The connection to the broker. Topics are given in full."""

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


class Host(Protocol):
    """The daemon, as its services see it. Everything here is used on the event loop only."""

    site: Site
    registry: CollectorRegistry

    @property
    def engine(self) -> Engine:
        """Replaced on reload, so keep no reference to it. It and `cameras` are there from a service's `start` on."""

    @property
    def link(self) -> Link: ...

    @property
    def cameras(self) -> Mapping[str, "Camera"]: ...

    @property
    def faults(self) -> Mapping[str, str]:
        """The reason for each component that is at fault now."""

    def now(self) -> float:
        """The engine's clock, which never steps."""

    def topic(self, name: str) -> str:
        """edge-agent/<site>/<name>"""

    def feed(self, readings: Sequence[Reading]) -> None:
        """Hand the engine readings that did not come through the broker."""

    def offer_frame(self, sensor: str, payload: bytes) -> None:
        """Queue a frame for scoring. The newest per camera wins."""

    def latest_frame(self, sensor: str) -> bytes | None:
        """The payload of the camera's last scored frame."""

    def act(self, action: Action, by: str) -> list[Payload]:
        """Carry out an authenticated action and announce it. Raises InputError or RefusedError."""

    def announce(self, payloads: Sequence[Payload]) -> None:
        """Hand events to every service."""

    def report(self, component: str, fault: str | None) -> None:
        """Set or, with None, clear a fault of the agent itself. A change is announced as a `system` event."""

    def reload_models(self) -> None:
        """Load the models again, with each service's `bundles` first, and swap them in between two steps.

        Raises InputError and keeps the old ones if any is refused.
        """


class Service:
    """Override what you need. An error in a hook is logged and reported, and stops no other service."""

    def __init__(self, host: Host) -> None:
        self.host = host

    def routes(self) -> Sequence[web.AbstractRouteDef]:
        return ()

    def bundles(self) -> Sequence[Path]:
        """Folders of models that go before the site's own. May be called before `start`."""
        return ()

    async def start(self) -> None:
        """Called in order, before the broker is connected and before the first step. An error ends the daemon."""

    async def run(self) -> None:
        """Background work, cancelled at the end. It may return.

        An error in delivery ends the daemon, for systemd to restart. In the fleet link, an integration or the console
        it is reported, and `run` is called again later.
        """

    async def stop(self) -> None:
        """Called in reverse order after the last step, while the broker is still connected."""

    def on_readings(self, readings: Sequence[Reading]) -> None:
        """A batch that the engine has taken, before its events. This is the hot path: do no work per reading."""

    def on_frame(self, sensor: str, payload: bytes, at: float) -> None:
        """A frame that was scored."""

    def on_events(self, payloads: Sequence[Payload]) -> None:
        """Events, in order. The engine's state already reflects them."""

    def on_connection(self, connected: bool) -> None:
        """The broker is there and the subscriptions are made, or it is gone."""

    def on_reload(self) -> None:
        """`host.site` and `host.engine` are new."""
