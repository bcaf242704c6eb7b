"""A bounded record of what was heard on a broker."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from edge_agent.config.source import MAX_TOPIC_LENGTH, SPARKPLUG_PREFIX
from edge_agent.ingest.router import Message
from edge_agent.ingest.sparkplug import Node, SparkplugTopic

MAX_TOPICS = 50_000
MAX_BYTES = 256 << 20
MAX_METRICS = 100_000
SAMPLES = 50  # per topic or metric
LARGE_BYTES = 4096  # of larger payloads, only the newest is kept
OWN_PREFIX = "edge-agent/"


@dataclass
class TopicHistory:
    """The latest messages of one topic, or values of one Sparkplug metric."""

    samples: deque[Any] = field(default_factory=lambda: deque(maxlen=SAMPLES))
    live_times: deque[float] = field(default_factory=lambda: deque(maxlen=SAMPLES))

    def add(self, sample: Any, retained: bool, now: float) -> None:
        self.samples.append(sample)
        if not retained:
            self.live_times.append(now)


class Survey:
    """`send` carries Sparkplug rebirth requests, without which a running node's metrics have no names."""

    def __init__(self, send: Callable[[str, bytes], None]) -> None:
        self.topics: dict[str, TopicHistory] = {}
        self.metrics: dict[tuple[str, str], TopicHistory] = {}  # by data topic and name
        self.nodes: dict[tuple[str, str], Node] = {}
        self.is_full = False
        self._send = send
        self._bytes = 0

    def hear(self, messages: list[Message], now: float) -> None:
        for topic, payload, retained in messages:
            if not payload or topic.startswith(OWN_PREFIX) or len(topic) > MAX_TOPIC_LENGTH:
                continue
            if topic.startswith(SPARKPLUG_PREFIX):
                self._hear_sparkplug(topic, payload, now)
            else:
                self._keep(topic, payload, retained, now)

    def ask_for_births(self) -> None:
        for node in self.nodes.values():
            if request := node.rebirth_request(time.monotonic()):
                self._send(node.command_topic, request)

    def _keep(self, topic: str, payload: bytes, retained: bool, now: float) -> None:
        heard = self.topics.get(topic) or TopicHistory()
        while heard.samples and (len(heard.samples) == SAMPLES or len(payload) > LARGE_BYTES):
            self._bytes -= len(heard.samples.popleft())
        if self._bytes + len(payload) > MAX_BYTES or (topic not in self.topics and len(self.topics) >= MAX_TOPICS):
            self.is_full = True
            if not heard.samples:
                self.topics.pop(topic, None)
            return
        self._bytes += len(payload)
        heard.add(payload, retained, now)
        self.topics[topic] = heard

    def _hear_sparkplug(self, topic: str, payload: bytes, now: float) -> None:
        address = SparkplugTopic.of(topic)
        if address is None or not address.verb.endswith(("BIRTH", "DATA", "DEATH")) or len(self.nodes) > MAX_TOPICS:
            return
        node = self.nodes.setdefault((address.group, address.node), Node(address.group, address.node))
        verb = "DDATA" if address.device else "NDATA"
        data_topic = f"{SPARKPLUG_PREFIX}{address.group}/{verb}/{address.node}/{address.device}".removesuffix("/")
        for report in node.read(address, payload):
            for name, value in report.metrics.items() if isinstance(report.metrics, dict) else ():
                if len(self.metrics) >= MAX_METRICS and (data_topic, name) not in self.metrics:
                    self.is_full = True
                elif not isinstance(value, bytes | str) or len(value) <= LARGE_BYTES:
                    self.metrics.setdefault((data_topic, name), TopicHistory()).add(value, False, now)
