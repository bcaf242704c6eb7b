"""paho on the asyncio loop, for one connection. Only this file uses paho's private names.

paho does all the parsing. Left alone it makes three system calls and a dozen objects for each message, so here it
reads from and writes to buffers, and hands messages over as plain tuples.
"""

import asyncio
import contextlib
import io
import itertools
import socket
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from paho.mqtt import client as paho
from paho.mqtt._packet import decode_publish
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode, MQTTProtocolVersion
from paho.mqtt.properties import Properties, VariableByteIntegers
from paho.mqtt.reasoncodes import ReasonCode

from edge_agent.config.runtime import Address
from edge_agent.daemon.mqtt.pace import Pace
from edge_agent.ingest.router import Message

T = TypeVar("T")

BATCH = 3000  # messages: about 30 ms of work, in which each sensor of a usual site is fetched into the cache once
CHUNK_BYTES = 256 << 10
READ_AHEAD_BYTES = 16 << 20  # beyond this, a backlog waits in the socket and at the broker
MAX_PACKET_BYTES = 17 << 20  # a longer one is cut, which leaves it above every payload limit and so refused
MERGE_S = 0.05  # small reads this close together wait as one batch
ROUND_TRIP_S = 0.002  # to a broker on the local network; one on this machine answers within the system call
STALL_S = 30.0  # after the process stood still for this long, what waits in the socket is old news
PACKET_OVERHEAD = 10  # the most that a packet adds to its topic and payload
PUBACK = bytes([paho.PUBACK, 2])
PUBLISH, V311, SUCCESS = int(paho.PUBLISH), paho.MQTTv311, MQTTErrorCode.MQTT_ERR_SUCCESS  # enum look-ups are slow
QUICKACK = getattr(socket, "TCP_QUICKACK", None)


class NoAnswerError(ConnectionError):
    """The broker closed the connection, or let the time pass."""


class Limits(NamedTuple):
    """What the broker allows. It says so only under MQTT 5."""

    qos: int = 1
    retain: bool = True
    packet_bytes: int = 1 << 28


class BufferedClient(paho.Client):
    """Connect it in a thread, then `attach` it to the loop. `closed` ends with the reason when all is handed over.

    `on_messages(messages, arrived, missed)` gets each batch, which is acknowledged once that has returned and the
    future that it may return has ended. Messages that were `missed` were sent while the agent was away, and are marked
    as retained.
    """

    def __init__(
        self,
        address: Address,
        client_id: str,
        protocol: MQTTProtocolVersion,
        keeps_session: bool,
        clock: Callable[[], float],
        on_messages: Callable[[list[Message], float, bool], asyncio.Future[None] | None],
    ) -> None:
        self._event_loop = asyncio.get_running_loop()
        self.accepted: asyncio.Future[ReasonCode] = self._event_loop.create_future()
        self.closed: asyncio.Future[str] = self._event_loop.create_future()
        self.on_accepted: Callable[[], None] = lambda: None  # before the first message
        self.has_session, self.limits = False, Limits()
        self.behind = asyncio.Event()  # while it is set, what comes was sent while the agent was not listening
        self.heard_at = self._ticked_at = self._event_loop.time()
        self.received_at_qos_1 = 0
        self.address, self.read_ahead = address, READ_AHEAD_BYTES
        self.acknowledging = True
        self.owed: deque[tuple[asyncio.Future[None] | None, bytes]] = deque()  # acknowledgements, and what each awaits
        self.backlog: deque[tuple[float, bytes]] = deque()  # what has been read and not parsed, with its arrival
        self.backlog_bytes = 0
        self._clock, self._on_messages = clock, on_messages
        self._messages: list[Message] = []
        self._mids: list[int] = []
        self._answers: dict[int, asyncio.Future[Any]] = {}
        self._pings: deque[asyncio.Future[None]] = deque()
        self._unsent = bytearray()
        self._raw: socket.socket | None = None
        self._reading = self._writing = self._turn_due = self._flush_due = False
        self._ended: str | None = None
        self._pace, self._pausing, self._read_at, self._round_trip_s = Pace(), False, 0.0, 0.0
        self._has_properties = protocol == paho.MQTTv5
        transport: Any = "websockets" if address.scheme.startswith("ws") else "tcp"
        super().__init__(
            CallbackAPIVersion.VERSION2,
            client_id,
            clean_session=None if self._has_properties else not keeps_session,
            protocol=protocol,
            transport=transport,
            reconnect_on_failure=False,
        )
        self.on_connect, self.on_disconnect = self._take_connack, self._take_disconnect
        self.on_subscribe = self.on_unsubscribe = lambda _client, _data, mid, reasons, _: self._answered(mid, reasons)
        self.ws_set_options(path=address.path or "/mqtt")

    def attach(self) -> None:
        sock: Any = self._sock
        raw = self._raw = getattr(sock, "_socket", sock)
        raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError):  # reading finds that the connection has ended
            self._round_trip_s = 0.0 if raw.getpeername()[0] == raw.getsockname()[0] else ROUND_TRIP_S
        self._resume_reading()
        self.flush()

    def ask(self, mid: int | None) -> asyncio.Future[Any]:
        """The answer to the packet with this id. Like a ping's, it never comes once the connection has ended."""
        answer = self._event_loop.create_future()
        if mid is not None:
            self._answers[mid] = answer
        return answer

    def ping(self) -> asyncio.Future[None]:
        """Its answer shows that the broker has read all that was sent before."""
        self._send_pingreq()
        return self._pings[-1]

    async def answer(self, answer: asyncio.Future[T], timeout: float | None) -> T:
        either: list[asyncio.Future[Any]] = [answer, self.closed]
        if not answer.done():
            await asyncio.wait(either, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        if not answer.done():
            raise NoAnswerError(self.closed.result() if self.closed.done() else "no answer")
        return answer.result()

    def leave(self, *, quietly: bool) -> None:
        """Close the socket and hand over nothing more. Unless `quietly`, the broker publishes the will."""
        if quietly and self.is_connected():
            self.disconnect()
        self.closed.cancel()
        self.end("closed")

    def end(self, reason: str) -> None:
        """Close the socket. What has been read from it is still handed over."""
        self._ended = self._ended or reason
        self._sock_close()
        self._schedule_turn()

    def flush(self) -> None:
        self._flush_due = False
        if self._raw is None:
            return
        try:
            while self._unsent and (sent := super()._sock_send(self._unsent)):
                del self._unsent[:sent]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent.clear()  # reading finds the end of the connection, after what came before it
        if self._writing != bool(self._unsent):
            self._writing = not self._writing
            if self._writing:
                self._event_loop.add_writer(self._raw, self.flush)
            else:
                self._event_loop.remove_writer(self._raw)

    def _sock_send(self, buf: bytes | bytearray) -> int:
        self._unsent += buf
        if self._raw and not self._flush_due:
            self._flush_due = True
            self._event_loop.call_soon(self.flush)
        return len(buf)

    def _take_connack(self, _client: Any, _data: Any, flags: paho.ConnectFlags, reason: ReasonCode, said: Any) -> None:
        if self.accepted.done():
            return
        self.accepted.set_result(reason)
        if reason.is_failure:
            return
        self.has_session = flags.session_present
        if self.has_session:
            self.behind.set()
        self.limits = Limits(
            min(getattr(said, "MaximumQoS", 1), 1),
            bool(getattr(said, "RetainAvailable", True)),
            getattr(said, "MaximumPacketSize", self.limits.packet_bytes),
        )
        self._max_inflight_messages = min(self._max_inflight_messages, getattr(said, "ReceiveMaximum", 65535))
        self.on_accepted()

    def _handle_connack(self) -> MQTTErrorCode:
        # paho takes the broker's keep-alive even if it is longer, or 0 for none, and a dead line would go unnoticed.
        own, result = self._keepalive, super()._handle_connack()
        self._keepalive = min(own, self._keepalive or own)
        self._ticked_at = self._event_loop.time()
        self._keep_alive()
        return result

    def _take_disconnect(
        self, _client: Any, _data: Any, flags: paho.DisconnectFlags, reason: ReasonCode, _: Any
    ) -> None:
        if flags.is_disconnect_packet_from_server:
            self._ended = f"the broker ended the connection: {reason}"

    def _keep_alive(self) -> None:
        self._notice_stall()
        if self.backlog:
            self._ping_t = 0  # the answer may be in the backlog
        if not self._ended:
            self.loop_misc()
            self._event_loop.call_later(min(self._keepalive / 4, 1), self._keep_alive)

    def _notice_stall(self) -> None:
        now = self._event_loop.time()
        if now - self._ticked_at > STALL_S and self.is_connected():
            self.behind.set()
        self._ticked_at = now

    def _answered(self, mid: int, result: object) -> None:
        if (answer := self._answers.pop(mid, None)) and not answer.done():
            answer.set_result(result)

    def _send_pingreq(self) -> MQTTErrorCode:
        self._pings.append(self._event_loop.create_future())
        waiting_since, result = self._ping_t, super()._send_pingreq()
        self._ping_t = waiting_since or self._ping_t  # or a stream of pings would hide that none is answered
        return result

    def _handle_pingresp(self) -> MQTTErrorCode:
        if self._pings:
            self._pings.popleft().set_result(None)
        return super()._handle_pingresp()

    def _do_on_publish(self, mid: int, reason_code: ReasonCode, properties: Properties) -> MQTTErrorCode:
        # In place of on_publish, which paho also calls at QoS 0, with arguments that cost more than the publishing.
        self._answered(mid, reason_code)
        return super()._do_on_publish(mid, reason_code, properties)

    def _sock_close(self) -> None:
        if self._raw:
            self.flush()
            self._event_loop.remove_reader(self._raw)
            self._event_loop.remove_writer(self._raw)
            self._raw = None
            self._ended = self._ended or "the broker stopped answering"
            self._schedule_turn()
        super()._sock_close()

    def _resume_reading(self) -> None:
        if self._raw and not self._reading and not self._pausing:
            self._reading = True
            self._event_loop.add_reader(self._raw, self._on_readable)

    def _pause_reading(self) -> None:
        if self._raw and self._reading:
            self._reading = False
            self._event_loop.remove_reader(self._raw)

    def _on_readable(self) -> None:
        """Also the end of a pause. What that finds is a stream, and if it finds nothing the stream is over."""
        if not self._raw:
            return
        now = self._event_loop.time()
        self._notice_stall()
        self._read()
        pause = None
        if self.backlog:
            if not self.behind.is_set():
                self.heard_at = now
            if not self._turn_due:
                self._turn()
            if not (self.backlog or self._in_packet["command"] or self._answers or self._pings):
                pause = self._pace.pause_after(0.0 if self._pausing else now - self._read_at)
            self._read_at = now
        self._pausing = pause is not None
        if pause is None:
            self._resume_reading()
        else:
            self._pause_reading()
            self._event_loop.call_at(now + pause - self._round_trip_s, self._end_pause)

    def _end_pause(self) -> None:
        """Nagle's algorithm holds back most of what has gathered until a read. It must not wait for a second pause."""
        if self._raw:
            self._read()
        if self._round_trip_s:
            self._event_loop.call_later(self._round_trip_s, self._on_readable)
        else:
            self._on_readable()

    def _read(self) -> None:
        assert self._raw
        now = self._clock()
        try:
            while self.backlog_bytes < self.read_ahead:
                if not (data := paho.Client._sock_recv(self, CHUNK_BYTES)):
                    return self.end("the broker closed the connection")
                self.backlog_bytes += len(data)
                self._keep(now, data)
                if len(data) < CHUNK_BYTES and type(self._sock) is socket.socket:
                    break
            else:
                self._pause_reading()
        except BlockingIOError:
            pass
        except OSError as error:
            return self.end(error.strerror or str(error))
        if QUICKACK:
            # A broker with Nagle's algorithm on, as Mosquitto is by default, holds the next reading until we ACK.
            with contextlib.suppress(OSError):
                self._raw.setsockopt(socket.IPPROTO_TCP, QUICKACK, 1)
        return None

    def _keep(self, now: float, data: bytes) -> None:
        if self.backlog:
            arrived, earlier = self.backlog[-1]
            if now - arrived < MERGE_S and len(earlier) + len(data) <= CHUNK_BYTES:
                self.backlog[-1] = arrived, earlier + data
                return
        self.backlog.append((now, data))

    def _schedule_turn(self) -> None:
        if not self._turn_due:
            self._turn_due = True
            self._event_loop.call_soon(self._turn)

    def _turn(self) -> None:
        """Hand over one batch, and let the loop do its other work before the next."""
        self._turn_due = False
        if self.closed.done():
            return
        try:
            arrived = 0.0
            while self.backlog and not self._messages:
                arrived, data = self.backlog.popleft()
                self.backlog_bytes -= len(data)
                if rest := self._parse(data):
                    self.backlog.appendleft((arrived, rest))
                    self.backlog_bytes += len(rest)
            if self._messages:
                self._hand_over(arrived)
        except Exception as error:
            self.closed.set_exception(error)
            return
        self._resume_reading()
        if self.backlog:
            self._schedule_turn()
        elif self._ended:
            self.closed.set_result(self._ended)

    def _hand_over(self, arrived: float) -> None:
        messages, mids = self._messages, self._mids
        self._messages, self._mids = [], []
        if self.behind.is_set():
            for retained, run in itertools.groupby(messages, lambda message: message[2]):
                saved = self._on_messages([(topic, payload, True) for topic, payload, _ in run], arrived, not retained)
        else:
            saved = self._on_messages(messages, arrived, False)
        self.received_at_qos_1 += len(mids)
        self._pace.note_batch(len(mids), self._pausing)
        if mids and self.acknowledging and self._raw:
            self.owed.append((saved, b"".join([PUBACK + mid.to_bytes(2) for mid in mids])))
            self._acknowledge()
            if saved and self.owed:
                saved.add_done_callback(self._acknowledge)

    def _acknowledge(self, _: object = None) -> None:
        """MQTT demands that they keep their order."""
        while self.owed and ((saved := self.owed[0][0]) is None or saved.done()):
            self._sock_send(self.owed.popleft()[1])

    def _parse(self, data: bytes) -> bytes:
        """Returns what is left after one batch."""
        read = self._sock_recv = io.BytesIO(data).read  # type: ignore[method-assign, assignment]
        read_packet = self._packet_read
        for _ in range(BATCH):
            if code := read_packet():
                break
        else:
            return read()
        # paho takes the end of the buffer for a lost connection, and keeps the part of a packet that it has read.
        if code != MQTTErrorCode.MQTT_ERR_CONN_LOST:
            self.backlog.clear()
            self.backlog_bytes = 0
            self.end(paho.error_string(code).rstrip("."))
        del self._in_packet["packet"][MAX_PACKET_BYTES:]
        return b""

    def _packet_handle(self) -> MQTTErrorCode:
        packet = self._in_packet
        if (command := packet["command"]) & 0xF0 != PUBLISH:
            return super()._packet_handle()
        # Decoded as 3.1.1, since building version 5's properties costs more than scoring the reading.
        _, qos, retained, topic, mid, _, payload = decode_publish(command, packet["packet"], V311)
        if self._has_properties:
            payload = payload[sum(VariableByteIntegers.decode(payload)) if payload[0] else 1 :]  # type: ignore[no-untyped-call]
        self._messages.append((topic.decode("utf-8", "replace"), payload, retained))  # type: ignore[arg-type]
        if qos:
            self._mids.append(mid)
        return SUCCESS
