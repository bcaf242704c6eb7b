"""Hands what Sparkplug nodes report to the sensors that listen to them."""

from collections.abc import Callable

from edge_agent.ingest.decoder import Tap
from edge_agent.ingest.payload import ABSENT, find
from edge_agent.ingest.sparkplug import EVERY_DEVICE, NODE, Address, Node, Report
from edge_agent.readings import Invalid, Reading

DEATH = "death"


class SparkplugRoutes:
    def __init__(self, send: Callable[[str, bytes], None]) -> None:
        self._send = send
        self._nodes: dict[tuple[str, str], Node] = {}
        self._taps: dict[tuple[str, str], dict[str, list[Tap]]] = {}

    @property
    def topics(self) -> list[str]:
        """A node numbers the messages of all its devices together, so all are needed to notice a gap."""
        return [f"spBv1.0/{group}/+/{node}/#" for group, node in self._nodes]

    def add(self, topic: str, tap: Tap) -> bool:
        """False if the topic is not that of a node or device."""
        if (address := Address.of(topic)) is None:
            return False
        key = address.group, address.node
        self._nodes.setdefault(key, Node(*key))
        self._taps.setdefault(key, {}).setdefault(address.device, []).append(tap)
        return True

    def taps(self, topic: str) -> list[Tap]:
        """Those of the topic's device or, for a node's own topic, of the node and all its devices."""
        if (address := Address.of(topic)) is None:
            return []
        devices = self._taps.get((address.group, address.node), {})
        return [tap for device, taps in devices.items() if address.device in (NODE, device) for tap in taps]

    def take_over(self, old: "SparkplugRoutes") -> None:
        self._nodes |= {key: node for key, node in old._nodes.items() if key in self._nodes}

    def ask_for_births(self, now: float) -> None:
        for node in self._nodes.values():
            node.needs_rebirth = True
            self._ask(node, now)

    def ask_again(self, now: float) -> None:
        for node in self._nodes.values():
            self._ask(node, now)

    def route(self, topic: str, payload: bytes, retained: bool, now: float, out: list[Reading]) -> None:
        address = Address.of(topic)
        if address is None or (key := (address.group, address.node)) not in self._nodes:
            return
        node, devices = self._nodes[key], self._taps[key]
        for index, report in enumerate(node.read(address, payload)):
            for device in devices if report.device is EVERY_DEVICE else [report.device]:
                for tap in devices.get(device, ()):
                    self._hand_over(report, index == 0, tap, retained, now, out)
        self._ask(node, now)

    @staticmethod
    def _hand_over(report: Report, first: bool, tap: Tap, retained: bool, now: float, out: list[Reading]) -> None:
        channel, metrics = tap.channel, report.metrics
        if metrics is None or report.birth:
            channel.note("offline", DEATH, metrics is None)
            channel.announce(now, out)
        if metrics is None:
            return
        if report.birth and first and tap.paths and all(find(metrics, path) is ABSENT for path in tap.paths):
            metrics = Invalid(f"the birth has no current value of a metric {'.'.join(tap.paths[0])!r}")
        tap.take(metrics, retained, now, out)

    def _ask(self, node: Node, now: float) -> None:
        if request := node.rebirth_request(now):
            self._send(node.command_topic, request)
