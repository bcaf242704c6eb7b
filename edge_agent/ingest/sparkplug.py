"""Follows one Sparkplug B edge node: its births, aliases, sequence numbers and deaths."""

import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from edge_agent.ingest.payload import Quantity
from edge_agent.ingest.sparkplug_schema import Payload
from edge_agent.readings import Invalid

log = logging.getLogger(__name__)

MAX_PAYLOAD_BYTES = 4 << 20  # a birth lists every metric of a PLC
MAX_DEVICES = 10_000
REBIRTH_SECONDS = 5.0  # between requests, doubling while they stay necessary
LONGEST_REBIRTH_SECONDS = 160.0
BOOLEAN = 11
SIGNED_BITS = {1: 8, 2: 16, 3: 32, 4: 64}  # by datatype
GOOD_QUALITY = range(192, 256)
NODE = ""  # stands for the node itself where a device is named
EVERY_DEVICE = None


class SparkplugTopic(NamedTuple):
    group: str
    verb: str
    node: str
    device: str

    @staticmethod
    @lru_cache(maxsize=4096)
    def of(topic: str) -> "SparkplugTopic | None":
        levels = topic.split("/")
        return SparkplugTopic(*[*levels, NODE][1:5]) if len(levels) in (4, 5) else None


class DeviceReport(NamedTuple):
    """What one message says of a device. `metrics` is None for a death, and holds one value of each metric."""

    device: str | None
    metrics: dict[str, Any] | Invalid | None
    birth: bool = False


@dataclass
class _Birth:
    names: dict[int, str] = field(default_factory=dict)  # by alias
    datatypes: dict[str, int] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)


class Node:
    def __init__(self, group: str, name: str) -> None:
        self.command_topic = f"spBv1.0/{group}/NCMD/{name}"
        self.needs_rebirth = False
        self._births: dict[str, _Birth] = {}
        self._session: Any = None
        self._sequence: int | None = None
        self._asked_at, self._wait = float("-inf"), REBIRTH_SECONDS
        self._told_of_history = False

    def rebirth_request(self, now: float) -> bytes | None:
        """The payload to send to `command_topic`, if one is due."""
        if not self.needs_rebirth or now - self._asked_at < self._wait:
            return None
        lately = now - self._asked_at < 2 * self._wait + REBIRTH_SECONDS
        self._wait = min(2 * self._wait, LONGEST_REBIRTH_SECONDS) if lately else REBIRTH_SECONDS
        self._asked_at, stamp = now, int(time.time() * 1000)
        request = Payload(timestamp=stamp)
        request.metrics.add(name="Node Control/Rebirth", timestamp=stamp, datatype=BOOLEAN, boolean_value=True)
        return bytes(request.SerializeToString())

    def read(self, address: SparkplugTopic, payload: bytes) -> list[DeviceReport]:
        verb, device = address.verb[1:], address.device
        if verb not in ("BIRTH", "DATA", "DEATH") or address.verb[0] != ("D" if device else "N"):
            return []
        if len(payload) > MAX_PAYLOAD_BYTES:
            return [DeviceReport(device, Invalid(f"a Sparkplug payload may be at most {MAX_PAYLOAD_BYTES:,} bytes"))]
        try:
            message = Payload.FromString(payload)
        except DecodeError:
            self.needs_rebirth = True
            return [DeviceReport(device, Invalid("the payload is not Sparkplug B"))]
        if address.verb == "NDEATH":
            return self._node_death(message)
        if address.verb == "NBIRTH":
            self._births.clear()
            self._session, self._sequence = _session_of(message), None
            self.needs_rebirth = self._told_of_history = False
        self._count(message)
        if verb == "DEATH":
            self._births.pop(device, None)
            return [DeviceReport(device, None)]
        if verb == "BIRTH" and (device in self._births or len(self._births) < MAX_DEVICES):
            self._births[device] = _Birth()
        return [
            DeviceReport(device, metrics, verb == "BIRTH") for metrics in self._values(device, message, verb == "BIRTH")
        ]

    def _node_death(self, message: Any) -> list[DeviceReport]:
        session = _session_of(message)
        ahead = 0 if None in (session, self._session) else (session - self._session) % 256
        if ahead > 1:
            return []  # the broker's late will for a session that has already been replaced
        # Some libraries sign off with the number of their next session. If it was a late will, the node will answer.
        self.needs_rebirth = ahead == 1
        self._births.clear()
        self._session = self._sequence = None
        return [DeviceReport(EVERY_DEVICE, None)]

    def _count(self, message: Any) -> None:
        """A gap means a lost change, which only a birth brings back."""
        if message.HasField("seq"):
            if self._sequence is not None and message.seq != (self._sequence + 1) % 256:
                self.needs_rebirth = True
            self._sequence = message.seq

    def _values(self, device: str, message: Any, is_birth: bool) -> list[dict[str, Any]]:
        """The message's values in order. A metric that comes again starts a new dict, so that no pulse is lost."""
        if device not in self._births:
            self.needs_rebirth = True
        birth = self._births.get(device) or _Birth()
        rounds: list[dict[str, Any]] = [{}]
        for name, metric in self._named(message.metrics, birth, is_birth):
            properties = _properties(metric) if metric.HasField("properties") else {}
            if is_birth:
                birth.datatypes[name] = metric.datatype
                if type(unit := properties.get("engunit")) is str:
                    birth.units[name] = unit
            if metric.is_historical:
                self._note_history(name)
                continue
            value = _value(metric, birth.datatypes.get(name) or metric.datatype, properties.get("quality"))
            if name in rounds[-1]:
                rounds.append({})
            rounds[-1][name] = Quantity(value, birth.units[name]) if name in birth.units else value
        return rounds

    def _named(self, metrics: Any, birth: _Birth, is_birth: bool, within: str = "") -> Iterator[tuple[str, Any]]:
        """A member of a template is named <instance>/<member>."""
        for metric in metrics:
            name = f"{within}{metric.name}"[:512] if metric.name else birth.names.get(metric.alias)
            if name is None or not (metric.name or metric.HasField("alias")):
                self.needs_rebirth = True
                continue
            if is_birth and metric.HasField("alias"):
                birth.names[metric.alias] = name
            if not metric.HasField("template_value"):
                yield name, metric
            elif not metric.template_value.is_definition and not metric.is_historical:
                yield from self._named(metric.template_value.metrics, birth, is_birth, f"{name}/")

    def _note_history(self, name: str) -> None:
        if not self._told_of_history:
            self._told_of_history = True
            log.warning("%s sends historical values, first of %r: they are not acted on", self.command_topic, name)


def _session_of(message: Any) -> Any:
    return next((metric.long_value or metric.int_value for metric in message.metrics if metric.name == "bdSeq"), None)


def _properties(metric: Any) -> dict[str, Any]:
    pairs = zip(metric.properties.keys, metric.properties.values, strict=False)
    return {key.lower(): getattr(value, kind) for key, value in pairs if (kind := value.WhichOneof("value"))}


def _value(metric: Any, datatype: int, quality: Any) -> Any:
    if type(quality) is int and quality not in GOOD_QUALITY:
        return Invalid(f"the metric's quality is {quality}, not good")
    kind = metric.WhichOneof("value")
    if metric.is_null or kind is None:
        return Invalid("the metric is null")
    value = getattr(metric, kind)
    if kind == "float_value":
        return float(f"{value:.7g}")  # the digits that 32 bits hold
    if type(value) is int and datatype in SIGNED_BITS:
        half = 1 << (min(SIGNED_BITS[datatype], 32 if kind == "int_value" else 64) - 1)
        return (value + half) % (2 * half) - half
    if type(value) is int and not datatype and value >= 1 << 31:
        return Invalid("the sign of the metric is unknown until its birth")
    return value
