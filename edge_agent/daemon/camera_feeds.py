"""Keeps a feed running for each camera that has a url."""

import asyncio
from functools import partial

from edge_agent.config.site import Site
from edge_agent.daemon.service import Host, Service
from edge_agent.errors import InputError
from edge_agent.ingest.streams.feed import Source, follow
from edge_agent.readings import Flag


def camera_sources(site: Site) -> dict[str, Source]:
    """Raises InputError if a secret, a certificate or the rtsp extra is missing."""
    sources = {sensor.id: Source.of(sensor) for sensor in site.sensor if sensor.url}
    for name, source in sources.items():
        try:
            source.reader()
        except ModuleNotFoundError:
            raise InputError(
                f'sensor {name!r} needs the rtsp extra: in the source folder, pip install ".[rtsp]"'
            ) from None
    return sources


class CameraFeeds(Service):
    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._sources: dict[str, Source] = {}
        self._changed = asyncio.Event()

    async def start(self) -> None:
        self._sources = camera_sources(self.host.site)

    def on_reload(self) -> None:
        self._sources = camera_sources(self.host.site)
        self._changed.set()

    async def run(self) -> None:
        running: dict[tuple[str, Source], asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._changed.clear()
                for feed in running.keys() - self._sources.items():
                    running.pop(feed).cancel()
                for name, source in self._sources.items() - running.keys():
                    feed_task = follow(name, source, partial(self.host.offer_frame, name), partial(self._flag, name))
                    running[name, source] = tasks.create_task(feed_task)
                await self._changed.wait()

    def _flag(self, name: str, offline: bool) -> None:
        self.host.feed([(self.host.now(), name, Flag("offline", offline))])
