"""Keeps a feed running for each camera that has a url."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from edge_agent.config.site import Site
from edge_agent.engine.live import LiveSite
from edge_agent.errors import InputError
from edge_agent.ingest.streams.feed import CameraSource, follow
from edge_agent.readings import Flag, Payload, Reading


def camera_sources(site: Site) -> dict[str, CameraSource]:
    """Raises InputError if a secret, a certificate or the rtsp extra is missing."""
    sources = {sensor.id: CameraSource.of(sensor) for sensor in site.sensor if sensor.url}
    for name, source in sources.items():
        try:
            source.reader()
        except ModuleNotFoundError:
            raise InputError(
                f'sensor {name!r} needs the rtsp extra: in the source folder, pip install ".[rtsp]"'
            ) from None
    return sources


class CameraFeeds:
    def __init__(
        self, live: LiveSite, on_frame: Callable[[str, Payload], None], feed: Callable[[Sequence[Reading]], None]
    ) -> None:
        self._live, self._on_frame, self._feed = live, on_frame, feed
        self._sources = camera_sources(live.site)
        self._changed = asyncio.Event()

    def on_reload(self) -> None:
        self._sources = camera_sources(self._live.site)
        self._changed.set()

    async def run(self) -> None:
        running: dict[tuple[str, CameraSource], asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._changed.clear()
                for feed in running.keys() - self._sources.items():
                    running.pop(feed).cancel()
                for name, source in self._sources.items() - running.keys():
                    paced = replace(source, is_suspect=partial(self._is_suspect, name))
                    feed_task = follow(name, paced, partial(self._on_frame, name), partial(self._flag, name))
                    running[name, source] = tasks.create_task(feed_task)
                await self._changed.wait()

    def _is_suspect(self, name: str) -> bool:
        camera = self._live.cameras.get(name)
        return camera is not None and camera.suspect

    def _flag(self, name: str, offline: bool) -> None:
        self._feed([(self._live.now(), name, Flag("offline", offline))])
