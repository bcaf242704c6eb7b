"""The connection to the broker: it reconnects, fails over between addresses and subscribes again."""

import asyncio
import contextlib
import logging
import math
import secrets
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any

from paho.mqtt import client as paho
from paho.mqtt.enums import MQTTProtocolVersion

from edge_agent.config.runtime import Address, Mqtt
from edge_agent.daemon.credentials import broker_login, broker_tls
from edge_agent.daemon.mqtt.client import PACKET_OVERHEAD, READ_AHEAD_BYTES, BufferedClient, Limits
from edge_agent.daemon.mqtt.handshake import Handshake, Will
from edge_agent.daemon.mqtt.kept_messages import LONG_PAUSE_S, KeptMessages
from edge_agent.daemon.mqtt.subscriptions import Subscriptions
from edge_agent.errors import InputError, RunError
from edge_agent.ingest.router import Message
from edge_agent.tasks import wait_for

log = logging.getLogger(__name__)

RETRY_S = (0.1, 0.25, 0.5, 1.0)
ASK_AGAIN_S = 3.0
STEADY_S = 5.0  # a shorter connection does not end the back-off
GAP_S, GAP_FAULT_S = 2.0, 600.0


class MqttLink:
    """`on_messages(messages, arrived)` gets each batch, with its time of arrival on `clock`.

    With a `client_id` the broker keeps our session. What it kept for us is marked as retained, and goes to `on_missed`.
    Its end is found by a message on `marker_topic`, which the agent must be allowed to write and to read.
    """

    def __init__(
        self,
        settings: Mqtt,
        on_messages: Callable[[list[Message], float], None],
        *,
        client_id: str | None = None,
        will: Will | None = None,
        marker_topic: str = "edge-agent/sync",
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.on_missed = on_messages
        self.on_session: Callable[[], None] = lambda: None  # before the first message of a connection
        self.on_subscribed: Callable[[], None] = lambda: None  # after connecting, and after a change of topics
        self.on_connection: Callable[[bool], None] = lambda connected: None
        self.on_fault: Callable[[str, str | None], None] = lambda component, fault: None
        # It calls the handling of a batch, and returns what the acknowledgement must wait for.
        self.saving: Callable[[Callable[[], None]], asyncio.Future[None] | None] = lambda handle: handle()
        self.connected = False
        self.connections = 0
        self.client_id, self.subscriptions = client_id, Subscriptions()
        self.keeps_session = client_id is not None and not settings.embedded  # that one ends with the agent
        self.read_ahead = READ_AHEAD_BYTES
        self._settings, self._on_messages, self._clock = settings, on_messages, clock
        self._handshake = Handshake(self._new_client, will)
        self._kept = KeptMessages(marker_topic, self.deliver)
        self._client: BufferedClient | None = None
        self._topics: dict[str, int] = {}
        self._said_once: Collection[str] = ()
        self._handlers: dict[str, list[Callable[[bytes, bool], None]]] = {marker_topic: [self._kept.on_marker]}
        self._optional = {marker_topic}
        self._watched: tuple[str, Callable[[str, bytes, bool], None]] | None = None
        self._changed = asyncio.Event()
        self._topics_are_new = self._has_dropped_message = False
        self._acknowledging = True
        self._deliveries: set[asyncio.Future[None]] = set()
        self._unheard_since: float | None = None  # of a lost connection that no fault has told of
        self._gap_ends: asyncio.TimerHandle | None = None
        broker_login(settings)
        broker_tls(settings)

    @property
    def backlog_since(self) -> float | None:
        """When the oldest message arrived that has not been handed over."""
        return self._client.backlog[0][0] if self._client and self._client.backlog else None

    @property
    def backlog_bytes(self) -> int:
        return self._client.backlog_bytes if self._client else 0

    def configure(self, settings: Mqtt) -> None:
        if settings != self._settings:
            self._settings = settings
            if self._client:
                self._client.end("the settings have changed")

    def set_topics(self, topics: Mapping[str, int], said_once: Collection[str] = ()) -> None:
        """The filters for `on_messages`, each with the highest QoS wanted.

        A broker keeps all messages at QoS 1 in one short queue, so if there are filters in `said_once`, only they get
        QoS 1. Under 3.1.1 no others ever do: Mosquitto then drops past 1,020 messages even while the agent is there.
        """
        self._topics, self._said_once = dict(topics), said_once
        self._topics_are_new = True
        self._changed.set()

    def ask_again(self, topics: Iterable[str]) -> None:
        """Subscribe to these afresh, so that the broker sends their retained messages."""
        self.subscriptions.forget_answers(topics)
        self._changed.set()

    def subscribe(self, topic: str, handler: Callable[[bytes, bool], None], *, optional: bool = False) -> None:
        self._handlers.setdefault(topic, []).append(handler)
        if optional:
            self._optional.add(topic)
        self._changed.set()

    def watch(self, prefix: str, handler: Callable[[str, bytes, bool], None]) -> None:
        """Call `handler(name, payload, retained)` for the topics one level under one prefix, if the broker allows."""
        self._watched = prefix, handler
        self._optional.add(f"{prefix}+")
        self._changed.set()

    async def round_trip(self) -> None:
        """By its end, as a rule, the retained messages of the subscriptions have come. Raises OSError."""
        if client := self._client:
            await client.answer(client.ping(), None)

    def room(self, topic: str) -> int:
        limits = self._client.limits if self._client else Limits()
        return limits.packet_bytes - PACKET_OVERHEAD - len(topic.encode())

    def publish(self, topic: str, payload: bytes, *, retain: bool = False) -> None:
        if (client := self._client) and client.is_connected() and self._fits(client, topic, payload):
            client.publish(topic, payload, retain=retain and client.limits.retain)

    def deliver(self, topic: str, payload: bytes, *, retain: bool = False) -> asyncio.Future[None]:
        delivery: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        delivery.add_done_callback(self._forget)
        client = self._client
        if not (client and client.is_connected() and client.socket()):
            delivery.set_exception(ConnectionError("the broker is not connected"))
        elif not self._fits(client, topic, payload):
            delivery.set_exception(ConnectionError("the message is too long for the broker"))
        elif (sent := client.publish(topic, payload, client.limits.qos, retain and client.limits.retain)).rc:
            delivery.set_exception(ConnectionError(paho.error_string(sent.rc)))
        else:
            self._deliveries.add(delivery)
            answer = client.ask(sent.mid) if client.limits.qos else client.ping()
            answer.add_done_callback(partial(_settle, delivery))
            client.flush()
        return delivery

    def stop_acknowledging(self) -> None:
        """Nothing more will be handled, so let the broker keep what follows for the next run."""
        self._acknowledging = False
        if self._client:
            self._client.acknowledging = False

    def withdraw_will(self) -> None:
        """End the connection with a DISCONNECT when the link is cancelled."""
        self._handshake.will = None

    def flush(self) -> None:
        """Write what has been published now, and not at the loop's next turn."""
        if self._client:
            self._client.flush()

    async def run(self) -> None:
        """Stay connected until cancelled."""
        failures = 0
        while True:
            problems = []
            for address in self._settings.addresses:
                try:
                    started = time.monotonic()
                    await self._serve(address)
                    failures = 0 if time.monotonic() - started > STEADY_S else failures
                except (OSError, InputError) as error:
                    problems.append(f"{address}: {getattr(error, 'strerror', None) or str(error) or 'no answer'}")
            if len(problems) == len(self._settings.addresses):
                self._unheard_since = None
                self.on_fault("broker", f"cannot connect to {'; '.join(problems)}")
            await asyncio.sleep(RETRY_S[min(failures, len(RETRY_S) - 1)])
            failures += 1

    async def _serve(self, address: Address) -> None:
        """One connection, from start to end. Raises OSError if it never becomes usable."""
        settings, caught_up = self._settings, asyncio.Event()
        catching_up: asyncio.Task[None] | None = None
        try:
            client = self._client = await self._handshake.connect(settings, address, self.keeps_session)
            if self.keeps_session:
                await self.subscriptions.add(client, {self._kept.topic: 1})
            catching_up = asyncio.create_task(self._catch_up(client, caught_up))
            await self._update_subscriptions(client)
            self._report_gap()
            if client.behind.is_set():  # so that, as a rule, what is sent once the agent is online counts as live
                await wait_for(caught_up, LONG_PAUSE_S + 1)
            if settings != self._settings:
                return
            self._announce(client)
            with contextlib.suppress(OSError):
                await self._follow_topics(client)
            client.end("the broker did not answer a subscription")
            log.warning("lost %s: %s", address, await client.closed)
            self._unheard_since = client.heard_at if settings == self._settings else None
        finally:
            if catching_up:
                catching_up.cancel()
            self._drop_connection()

    def _new_client(self, address: Address, protocol: MQTTProtocolVersion, keeps_session: bool) -> BufferedClient:
        # A client per connection, so that nothing unacknowledged is ever sent again behind our back.
        client_id = self.client_id or f"edge-agent-{secrets.token_hex(6)}"
        client = BufferedClient(address, client_id, protocol, keeps_session, self._clock, self._take)
        client.read_ahead, client.acknowledging = self.read_ahead, self._acknowledging
        client.on_accepted = partial(self._on_accepted, client)
        return client

    def _on_accepted(self, client: BufferedClient) -> None:
        self._client, self._has_dropped_message = client, False
        client.acknowledging = self._acknowledging
        if not client.has_session:
            self.subscriptions.held = set()
        self.on_session()

    def _announce(self, client: BufferedClient) -> None:
        self.connected = True
        self.connections += 1
        version = "5" if client.protocol == paho.MQTTv5 else "3.1.1"
        log.info("connected to %s with MQTT %s as %s", client.address, version, self.client_id or "a guest")
        if self.keeps_session and not client.limits.qos:
            log.warning("the broker has no QoS 1, so an alarm that is sent while the agent is away is lost")
        if self.keeps_session and not client.limits.retain:
            log.warning("the broker retains nothing, so a dashboard sees a zone's state only once it changes")
        self.on_fault("broker", None)
        if not self._has_dropped_message:
            self.on_fault("packet_size", None)
        self.on_connection(True)

    async def _catch_up(self, client: BufferedClient, caught_up: asyncio.Event) -> None:
        with contextlib.suppress(OSError):
            while await client.behind.wait():
                await self._kept.wait_for_end(client, self._kept.topic in self.subscriptions.granted)
                client.behind.clear()
                client.heard_at = asyncio.get_running_loop().time()
                caught_up.set()
                log.info("all that the broker kept for the agent has been read")
        caught_up.set()  # the connection has ended, and there is nothing to wait for

    def _report_gap(self) -> None:
        since, self._unheard_since, loop = self._unheard_since, None, asyncio.get_running_loop()
        if since is None or (seconds := loop.time() - since) < GAP_S:
            return
        lost = "at QoS 0 " if self._client and self._client.has_session else ""
        self.on_fault(
            "gap",
            f"the connection to the broker broke, and for {seconds:.0f} s nothing was heard: "
            f"an alarm that was sent {lost}then and not retained is lost, so check the detectors",
        )
        if self._gap_ends:
            self._gap_ends.cancel()
        self._gap_ends = loop.call_later(GAP_FAULT_S, self.on_fault, "gap", None)

    async def _follow_topics(self, client: BufferedClient) -> None:
        client.closed.add_done_callback(lambda _: self._changed.set())
        while not client.closed.done():
            await self._update_subscriptions(client)
            if self._topics_are_new:
                self._topics_are_new = False
                self.on_subscribed()
            # A refusal can pass: an ACL is mended, or a cluster has elected its leader.
            await wait_for(self._changed, ASK_AGAIN_S if self.subscriptions.refused - {self._kept.topic} else math.inf)

    async def _update_subscriptions(self, client: BufferedClient) -> None:
        self._changed.clear()
        wanted, subscriptions = self._topics, self.subscriptions
        if self._said_once or client.protocol != paho.MQTTv5:
            wanted = {topic: qos if topic in self._said_once else 0 for topic, qos in wanted.items()}
        wanted = wanted | {topic: 1 for topic in self._handlers if self.keeps_session or topic != self._kept.topic}
        if self._watched:
            wanted[f"{self._watched[0]}+"] = 0
        self._topics_are_new |= await subscriptions.add(client, wanted)
        await subscriptions.keep_only(client, wanted)
        refused = sorted(subscriptions.refused - self._optional)
        more = f" and {len(refused) - 3} more" if len(refused) > 3 else ""
        self.on_fault("subscription", f"the broker refused {', '.join(refused[:3])}{more}" if refused else None)

    def _drop_connection(self) -> None:
        client, self._client = self._client, None
        if client:
            client.leave(quietly=not self._handshake.will)
        self.subscriptions.forget_answers()
        for delivery in self._deliveries:
            if not delivery.done():
                delivery.set_exception(ConnectionError("the connection to the broker was lost"))
        if self.connected:
            self.connected = False
            self.on_connection(False)

    def _fits(self, client: BufferedClient, topic: str, payload: bytes) -> bool:
        """A broker ends the connection over a packet that is too long."""
        if len(payload) <= self.room(topic):
            return True
        if not self._has_dropped_message:
            self._has_dropped_message = True
            fault = f"the broker takes at most {client.limits.packet_bytes} bytes, too few for a message on {topic}"
            asyncio.get_running_loop().call_soon(self.on_fault, "packet_size", fault)
        return False

    def _forget(self, delivery: asyncio.Future[None]) -> None:
        self._deliveries.discard(delivery)
        if not delivery.cancelled():
            delivery.exception()  # nobody need be waiting

    def _take(self, messages: list[Message], arrived: float, missed: bool) -> asyncio.Future[None] | None:
        return self.saving(partial(self._dispatch, messages, arrived, missed))

    def _dispatch(self, messages: list[Message], arrived: float, missed: bool = False) -> None:
        handlers, topics = self._handlers, [message[0] for message in messages]
        own = [] if handlers.keys().isdisjoint(topics) else [each for each in messages if each[0] in handlers]
        if own:
            messages = [message for message in messages if message[0] != self._kept.topic]
        if self._watched and self._watched[0] in "".join(topics):  # one search spares most batches the loop
            prefix, watcher = self._watched
            for topic, payload, retained in messages:
                if topic.startswith(prefix):
                    watcher(topic.removeprefix(prefix), payload, retained)
        (self.on_missed if missed else self._on_messages)(messages, arrived)
        for topic, payload, retained in own:
            for handler in handlers[topic]:
                try:
                    handler(payload, retained)
                except Exception:
                    log.exception("a message on %s could not be handled", topic)


def _settle(delivery: asyncio.Future[None], answer: asyncio.Future[Any]) -> None:
    if delivery.done():
        return
    if (reason := answer.result()) is not None and reason.is_failure:
        delivery.set_exception(ConnectionError(f"the broker refused the message: {reason}"))
    else:
        delivery.set_result(None)


@contextlib.asynccontextmanager
async def listening(
    settings: Mqtt, topics: Iterable[str], on_messages: Callable[[list[Message], float], None]
) -> AsyncIterator[MqttLink]:
    """A subscribed link for a command. Raises RunError unless the first connection works; later ones are retried."""
    link = MqttLink(settings, on_messages)
    link.set_topics(dict.fromkeys(topics, 0))
    ready: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def on_fault(component: str, fault: str | None) -> None:
        if ready.done():
            return
        if fault and component == "broker":
            ready.set_exception(RunError(fault))
        elif fault:
            log.warning("%s", fault)
        elif component == "broker":
            ready.set_result(None)

    link.on_fault = on_fault
    try:
        async with asyncio.TaskGroup() as tasks:
            running = tasks.create_task(link.run())
            await ready
            yield link
            running.cancel()
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
