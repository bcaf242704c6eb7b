"""Hears a site's sensors as the daemon does, for the commands that run beside it."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import lru_cache
from typing import Protocol, TypeAlias

from paho.mqtt.client import topic_matches_sub

from edge_agent.cli.listen import TICK_S
from edge_agent.config.site import Site
from edge_agent.daemon.camera_feeds import camera_sources
from edge_agent.daemon.mqtt.link import MqttLink, listening
from edge_agent.daemon.preflight import check_modbus
from edge_agent.errors import InputError
from edge_agent.ingest.modbus.devices import Devices
from edge_agent.ingest.modbus.poller import Poller
from edge_agent.ingest.router import MAX_MATCHED_TOPICS, Message, Router
from edge_agent.ingest.streams.feed import CameraSource, follow
from edge_agent.readings import Flag, Invalid, Payload, Reading
from edge_agent.tasks import cancel_all, in_thread


class Sink(Protocol):
    """Times are those of `time.monotonic`."""

    def take_raw(self, sensor: str, sent: bytes) -> None:
        """What came from the place of the sensor's value, just before any readings that were made of it."""

    def take(self, readings: Sequence[Reading]) -> None: ...

    def take_frame(self, sensor: str, frame: bytes, retained: bool = False) -> None: ...


# While its context is open, a source feeds the sink with those of the site's sensors that are its own.
# Entering raises RunError if it cannot reach any of them.
Source: TypeAlias = Callable[[Site, Sink], AbstractAsyncContextManager[None]]


@asynccontextmanager
async def broker(site: Site, sink: Sink) -> AsyncIterator[None]:
    subscribed: MqttLink | None = None

    def send(topic: str, payload: bytes) -> None:
        if subscribed:
            subscribed.publish(topic, payload)

    router = Router(site, sink.take_frame, send)
    places = {sensor.id: [sensor.topic, *(place.topic for place in sensor.also)] for sensor in site.sensor}

    @lru_cache(maxsize=MAX_MATCHED_TOPICS)
    def listeners(topic: str) -> list[str]:
        """Those whose value may be on the topic, and not only their flags."""
        return [
            name
            for name in router.listeners(topic)
            if any(place and topic_matches_sub(place, topic) for place in places[name])
        ]

    def take_messages(messages: list[Message], arrived: float) -> None:
        for topic, payload, retained in messages:
            for sensor in listeners(topic):
                sink.take_raw(sensor, payload)
            readings: list[Reading] = []
            router.route(topic, payload, retained, arrived, readings)
            sink.take(readings)

    def on_connection(connected: bool) -> None:
        if connected:
            router.on_subscribed(time.monotonic())

    async def tick() -> None:
        while True:
            await asyncio.sleep(TICK_S)
            router.tick(time.monotonic())

    if not router.topics:
        yield
        return
    async with listening(site.mqtt, router.topics, take_messages) as link, _running([asyncio.create_task(tick())]):
        subscribed, link.on_connection = link, on_connection
        on_connection(True)
        yield


def cameras(site: Site, sink: Sink) -> AbstractAsyncContextManager[None]:
    return _running([asyncio.create_task(_camera(*camera, sink)) for camera in camera_sources(site).items()])


async def _camera(name: str, source: CameraSource, sink: Sink) -> None:
    """A stream's frames become JPEGs off the loop. Where they come faster than that, the newest wins."""
    frames: asyncio.Queue[Payload] = asyncio.Queue()

    def offer(frame: Payload) -> None:
        if not frames.empty():
            frames.get_nowait()
        frames.put_nowait(frame)

    def flag(offline: bool) -> None:
        sink.take([(time.monotonic(), name, Flag("offline", offline))])

    async with _running([asyncio.create_task(follow(name, source, offer, flag))]):
        while True:
            try:
                sink.take_frame(name, await in_thread(bytes, await frames.get()))
            except InputError as error:
                sink.take([(time.monotonic(), name, Invalid(str(error)))])


def registers(site: Site, sink: Sink) -> AbstractAsyncContextManager[None]:
    check_modbus(site)
    poller = Poller(Devices(), time.monotonic, sink.take, sink.take_raw)
    poller.configure(site.sensor)
    return _running([asyncio.create_task(poller.run())])


SOURCES: tuple[Source, ...] = (broker, cameras, registers)


@asynccontextmanager
async def _running(tasks: list[asyncio.Task[None]]) -> AsyncIterator[None]:
    try:
        yield
    finally:
        await cancel_all(tasks)
