"""The retained topics: the agent's status, and each zone's and each sensor's latest event."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence

import orjson

from edge_agent.config.site import Site
from edge_agent.daemon.mqtt.link import MqttLink
from edge_agent.engine.live import LiveSite
from edge_agent.events import Event, SensorEvent, ZoneEvent

TOPICS_PER_TURN = 100
GOODBYE_S = 2.0


def status_topic(site: Site) -> str:
    return site.topic("status") + (f"/{site.mqtt.agent}" if site.mqtt.agent else "")


def _kept(event: Event) -> tuple[str, bytes]:
    return event.id, bytes(memoryview(orjson.dumps(event.payload())))  # a copy, since orjson's own holds on to 4 kB


class RetainedTopics:
    def __init__(self, live: LiveSite, link: MqttLink, stamp: Callable[[Event], Event]) -> None:
        self._live = live
        self.online = False
        self._link, self._stamp = link, stamp
        self._status = status_topic(live.site)
        self._sent: dict[str, tuple[str, bytes]] = {}  # topic: (event id, payload), so that a resend is the same
        self._due: dict[str, Event | None] = {}  # None clears the topic
        self._wanted = asyncio.Event()
        link.subscribe(self._status, self._on_status, optional=True)

    async def run(self) -> None:
        while True:
            await self._wanted.wait()
            self._wanted.clear()
            latest = {self._topic(event): event for event in self._live.engine.latest_events()}
            self._due = dict.fromkeys(self._sent.keys() - latest.keys()) | latest
            for count, topic in enumerate(list(self._due), 1):
                if self._link.connected and topic in self._due:
                    self._resend(topic, self._due.pop(topic))
                if count % TOPICS_PER_TURN == 0:
                    await asyncio.sleep(0)
            if self._link.connected and not self.online and not self._wanted.is_set():
                self.online = True
                self._say_online()

    async def stop(self) -> None:
        self.online = False
        with contextlib.suppress(ConnectionError, TimeoutError):
            await asyncio.wait_for(self._link.deliver(self._status, b"offline", retain=True), GOODBYE_S)
            self._link.withdraw_will()

    def on_events(self, events: Sequence[Event]) -> None:
        for event in events:
            if isinstance(event, ZoneEvent | SensorEvent):
                topic = self._topic(event)
                self._due.pop(topic, None)
                self._sent[topic] = _kept(event)
                self._link.publish(topic, self._sent[topic][1], retain=True)

    def on_connection(self, connected: bool) -> None:
        self.online = False
        if connected:
            self._wanted.set()

    def on_reload(self) -> None:
        if self._link.connected:
            self._wanted.set()

    def _topic(self, event: ZoneEvent | SensorEvent) -> str:
        return self._live.site.topic(f"zone/{event.zone}" if isinstance(event, ZoneEvent) else f"sensor/{event.sensor}")

    def _resend(self, topic: str, event: Event | None) -> None:
        if event is None:
            del self._sent[topic]
        elif topic not in self._sent or self._sent[topic][0] != event.id:
            self._sent[topic] = _kept(self._stamp(event))
        self._link.publish(topic, self._sent[topic][1] if event else b"", retain=True)

    def _on_status(self, payload: bytes, retained: bool) -> None:
        # The will of our last connection can arrive after we are back, from another node of a cluster.
        if self.online and payload == b"offline":
            self._say_online()

    def _say_online(self) -> None:
        self._link.deliver(self._status, b"online", retain=True).add_done_callback(asyncio.Future.exception)
