"""The connection to the broker: it reconnects, fails over between addresses and subscribes again."""

import asyncio
import contextlib
import logging
import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from typing import Any, TypeVar

from paho.mqtt import client as paho
from paho.mqtt.enums import MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from edge_agent.config.runtime import Address, Mqtt
from edge_agent.daemon.credentials import broker_login, broker_tls
from edge_agent.daemon.mqtt.client import READ_AHEAD_BYTES, BufferedClient
from edge_agent.errors import InputError, RunError
from edge_agent.ingest.router import Message
from edge_agent.tasks import in_thread

log = logging.getLogger(__name__)

T = TypeVar("T")

CONNECT_TIMEOUT_S = 3.0
VERSION_PROBE_S = 1.0  # some 3.1.1 brokers never answer a CONNECT of version 5
SUBSCRIBE_TIMEOUT_S = 30.0
RETRY_S = (0.1, 0.25, 0.5, 1.0)
ASK_AGAIN_S = 3.0
STEADY_S = 5.0  # a shorter connection does not end the back-off
SESSION_S = 3600
TOPICS_PER_REQUEST = 200
PROTOCOLS = {"auto": (paho.MQTTv5, paho.MQTTv311), "5": (paho.MQTTv5,), "3.1.1": (paho.MQTTv311,)}


class HandshakeError(ConnectionError):
    """The address took the connection but gave no usable answer, perhaps for our version of MQTT."""


class MqttLink:
    """`on_messages(messages, arrived)` gets each batch, with its time of arrival on `clock`.

    With a `client_id`, an MQTT 5 broker keeps our session, and what it kept for us arrives marked as retained.
    """

    def __init__(
        self,
        settings: Mqtt,
        on_messages: Callable[[list[Message], float], None],
        *,
        client_id: str | None = None,
        will: tuple[str, bytes] | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.on_session: Callable[[], None] = lambda: None  # before the first message of a connection
        self.on_subscribed: Callable[[], None] = lambda: None  # after connecting, and after a change of topics
        self.on_connection: Callable[[bool], None] = lambda connected: None
        self.on_fault: Callable[[str, str | None], None] = lambda component, fault: None
        self.connected = False
        self.connections = 0
        self.as_published: set[str] = set()  # under MQTT 5, a live message on these keeps its retain flag too
        self.keeps_session, self.read_ahead = client_id is not None, READ_AHEAD_BYTES
        self._settings, self._on_messages, self._client_id = settings, on_messages, client_id
        self._will, self._clock = will, clock
        self._client: BufferedClient | None = None
        self._topics: dict[str, int] = {}
        self._handlers: dict[str, list[Callable[[bytes, bool], None]]] = {}
        self._optional: set[str] = set()
        self._subscribed: dict[str, bool] = {}  # on this connection: was it granted?
        self._changed = asyncio.Event()
        self._topics_are_new = False
        self._speaks_version_5: set[Address] = set()
        self._answers: dict[int, asyncio.Future[Any]] = {}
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

    def set_topics(self, topics: Mapping[str, int]) -> None:
        """The filters for `on_messages`, each with the highest QoS wanted."""
        self._topics = dict(topics)
        self._topics_are_new = True
        self._changed.set()

    def subscribe(self, topic: str, handler: Callable[[bytes, bool], None], *, optional: bool = False) -> None:
        self._handlers.setdefault(topic, []).append(handler)
        if optional:
            self._optional.add(topic)
        self._changed.set()

    def publish(self, topic: str, payload: bytes, *, retain: bool = False) -> None:
        if self._client and self._client.is_connected():
            self._client.publish(topic, payload, retain=retain)

    def deliver(self, topic: str, payload: bytes, *, retain: bool = False) -> asyncio.Future[None]:
        answer: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        client = self._client
        if not (client and client.is_connected() and client.socket()):
            answer.set_exception(ConnectionError("the broker is not connected"))
        elif (sent := client.publish(topic, payload, qos=1, retain=retain)).rc:
            answer.set_exception(ConnectionError(paho.error_string(sent.rc)))
        else:
            self._answers[sent.mid] = answer
            client.flush()
        return answer

    def stop_acknowledging(self) -> None:
        """Nothing more will be handled, so let the broker keep what follows for the next run."""
        if self._client:
            self._client.acknowledging = False

    def withdraw_will(self) -> None:
        """End the connection with a DISCONNECT when the link is cancelled."""
        self._will = None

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
                self.on_fault("broker", f"cannot connect to {'; '.join(problems)}")
            await asyncio.sleep(RETRY_S[min(failures, len(RETRY_S) - 1)])
            failures += 1

    async def _serve(self, address: Address) -> None:
        """One connection, from start to end. Raises OSError if it never becomes usable."""
        try:
            client = await self._connect_in_any_version(address)
            self.on_session()
            await self._update_subscriptions(client)
            self.connected = True
            self.connections += 1
            version = "5" if client.protocol == paho.MQTTv5 else "3.1.1"
            log.info("connected to %s with MQTT %s as %s", address, version, self._client_id or "a guest")
            self.on_fault("broker", None)
            self.on_connection(True)
            client.closed.add_done_callback(lambda _: self._changed.set())
            with contextlib.suppress(OSError):
                while not client.closed.done():
                    await self._update_subscriptions(client)
                    if self._topics_are_new:
                        self._topics_are_new = False
                        self.on_subscribed()
                    # A refusal can pass: an ACL is mended, or a cluster has elected its leader.
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(None if all(self._subscribed.values()) else ASK_AGAIN_S):
                            await self._changed.wait()
            client.end("the broker did not answer a subscription")
            log.warning("lost %s: %s", address, await client.closed)
        finally:
            self._drop_connection()

    async def _connect_in_any_version(self, address: Address) -> BufferedClient:
        *newer, last = PROTOCOLS["3.1.1" if self._settings.embedded else self._settings.protocol]
        for protocol in newer:
            try:
                known = address in self._speaks_version_5
                client = await self._connect(address, protocol, CONNECT_TIMEOUT_S if known else VERSION_PROBE_S)
                self._speaks_version_5.add(address)
                return client
            except HandshakeError:
                self._drop_connection()
        return await self._connect(address, last, CONNECT_TIMEOUT_S)

    async def _connect(self, address: Address, protocol: MQTTProtocolVersion, timeout: float) -> BufferedClient:
        # A client per connection, so that nothing unacknowledged is ever sent again behind our back.
        client_id = self._client_id or f"edge-agent-{secrets.token_hex(6)}"
        client = BufferedClient(address, client_id, protocol, self._clock, self._dispatch)
        client.read_ahead = self.read_ahead
        await in_thread(lambda: self._open(client, address))
        self._client = client
        accepted: asyncio.Future[ReasonCode] = asyncio.get_running_loop().create_future()

        def on_connect(
            _client: Any, _data: Any, flags: paho.ConnectFlags, reason: ReasonCode, _properties: Any
        ) -> None:
            client.replaying = flags.session_present
            if not accepted.done():
                accepted.set_result(reason)

        client.on_connect, client.on_subscribe, client.on_puback = on_connect, self._on_suback, self._on_puback
        client.attach()
        if (reason := await _answer(client, accepted, timeout)).is_failure:
            wrong_version = reason.getName() == "Unsupported protocol version"
            raise (HandshakeError if wrong_version else ConnectionError)(f"refused: {reason}")
        self._keep_alive(client)
        return client

    def _open(self, client: BufferedClient, address: Address) -> None:
        """The part that blocks: files, DNS, TCP and TLS."""
        settings = self._settings
        client.connect_timeout = CONNECT_TIMEOUT_S
        client.username_pw_set(*broker_login(settings))
        if address.tls:
            client.tls_set_context(broker_tls(settings))
        if self._will:
            client.will_set(*self._will, qos=1, retain=True)
        options: dict[str, Any] = {}
        if client.protocol == paho.MQTTv5:
            properties: Any = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            properties.ReceiveMaximum = 65535
            properties.SessionExpiryInterval = SESSION_S if self.keeps_session else 0
            options = {"clean_start": not self.keeps_session, "properties": properties}
        try:
            client.connect(address.host, address.port, settings.keepalive, **options)
        except ValueError as error:
            raise ConnectionError(str(error)) from None

    def _keep_alive(self, client: BufferedClient) -> None:
        if client is self._client:
            client.keep_alive()
            asyncio.get_running_loop().call_later(min(self._settings.keepalive / 4, 1), self._keep_alive, client)

    def _drop_connection(self) -> None:
        client, self._client = self._client, None
        if client:
            if client.is_connected() and not self._will:
                client.disconnect()
            client.closed.cancel()
            client.end("closed")
        self._subscribed.clear()
        answers, self._answers = self._answers, {}
        for answer in answers.values():
            if not answer.done():
                answer.set_exception(ConnectionError("the connection to the broker was lost"))
                answer.exception()  # nobody need be waiting
        if self.connected:
            self.connected = False
            self.on_connection(False)

    async def _update_subscriptions(self, client: BufferedClient) -> None:
        self._changed.clear()
        # Under 3.1.1 Mosquitto holds only 1,020 messages at QoS 1, and a whole socket buffer more at QoS 0.
        wanted = self._topics if client.protocol == paho.MQTTv5 else dict.fromkeys(self._topics, 0)
        wanted = wanted | dict.fromkeys(self._handlers, 1)
        new = [(topic, qos) for topic, qos in wanted.items() if not self._subscribed.get(topic)]
        for start in range(0, len(new), TOPICS_PER_REQUEST):
            request = new[start : start + TOPICS_PER_REQUEST]
            _, mid = client.subscribe(self._with_options(request) if client.protocol == paho.MQTTv5 else request)
            if mid is None:
                raise ConnectionError(await client.closed)
            answer = self._answers[mid] = asyncio.get_running_loop().create_future()
            for (topic, _), reason in zip(request, await _answer(client, answer, SUBSCRIBE_TIMEOUT_S), strict=False):
                self._subscribed[topic] = not reason.is_failure
                self._topics_are_new |= not reason.is_failure
        for topic in [topic for topic in self._subscribed if topic not in wanted]:
            client.unsubscribe(topic)
            del self._subscribed[topic]
        refused = [topic for topic, granted in self._subscribed.items() if not (granted or topic in self._optional)]
        more = f" and {len(refused) - 3} more" if len(refused) > 3 else ""
        self.on_fault("subscription", f"the broker refused {', '.join(refused[:3])}{more}" if refused else None)

    def _with_options(self, request: list[tuple[str, int]]) -> list[tuple[str, SubscribeOptions]]:
        return [(topic, SubscribeOptions(qos, retainAsPublished=topic in self.as_published)) for topic, qos in request]

    def _on_suback(self, client: Any, _data: Any, mid: int, reasons: list[ReasonCode], _properties: Any) -> None:
        client.replaying = False
        if answer := self._answers.pop(mid, None):
            answer.set_result(reasons)

    def _on_puback(self, mid: int, reason: ReasonCode) -> None:
        if (answer := self._answers.pop(mid, None)) and not answer.done():
            if reason.is_failure:
                answer.set_exception(ConnectionError(f"the broker refused the message: {reason}"))
            else:
                answer.set_result(None)

    def _dispatch(self, messages: list[Message], arrived: float) -> None:
        self._on_messages(messages, arrived)
        handlers = self._handlers
        for topic, payload, retained in [message for message in messages if message[0] in handlers]:
            for handler in handlers[topic]:
                try:
                    handler(payload, retained)
                except Exception:
                    log.exception("a message on %s could not be handled", topic)


async def _answer(client: BufferedClient, answer: asyncio.Future[T], timeout: float) -> T:
    either: list[asyncio.Future[Any]] = [answer, client.closed]
    await asyncio.wait(either, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
    if not answer.done():
        raise HandshakeError(client.closed.result() if client.closed.done() else "no answer")
    return answer.result()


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
