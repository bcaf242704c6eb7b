"""Hands what Sparkplug nodes report to the sensors that listen to them."""

from collections.abc import Callable

from edge_agent.ingest.decoder import Binding
from edge_agent.ingest.payload import ABSENT, find
from edge_agent.ingest.sparkplug import EVERY_DEVICE, NODE, DeviceReport, Node, SparkplugTopic
from edge_agent.readings import Invalid, Reading

DEATH = "death"


class SparkplugRoutes:
    def __init__(self, send: Callable[[str, bytes], None]) -> None:
        self._send = send
        self._nodes: dict[tuple[str, str], Node] = {}
        self._bindings: dict[tuple[str, str], dict[str, list[Binding]]] = {}

    @property
    def topics(self) -> list[str]:
        """A node numbers the messages of all its devices together, so all are needed to notice a gap."""
        return [f"spBv1.0/{group}/+/{node}/#" for group, node in self._nodes]

    def add(self, topic: str, binding: Binding) -> bool:
        """False if the topic is not that of a node or device."""
        if (address := SparkplugTopic.of(topic)) is None:
            return False
        key = address.group, address.node
        self._nodes.setdefault(key, Node(*key))
        self._bindings.setdefault(key, {}).setdefault(address.device, []).append(binding)
        return True

    def bindings(self, topic: str) -> list[Binding]:
        """Those of the topic's device or, for a node's own topic, of the node and all its devices."""
        if (address := SparkplugTopic.of(topic)) is None:
            return []
        devices = self._bindings.get((address.group, address.node), {})
        return [
            binding for device, bindings in devices.items() if address.device in (NODE, device) for binding in bindings
        ]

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
        address = SparkplugTopic.of(topic)
        if address is None or (key := (address.group, address.node)) not in self._nodes:
            return
        node, devices = self._nodes[key], self._bindings[key]
        for index, report in enumerate(node.read(address, payload)):
            for device in devices if report.device is EVERY_DEVICE else [report.device]:
                for binding in devices.get(device, ()):
                    self._hand_over(report, index == 0, binding, retained, now, out)
        self._ask(node, now)

    @staticmethod
    def _hand_over(
        report: DeviceReport, first: bool, binding: Binding, retained: bool, now: float, out: list[Reading]
    ) -> None:
        decoder, metrics = binding.decoder, report.metrics
        if metrics is None or report.birth:
            decoder.note("offline", DEATH, metrics is None)
            decoder.announce(now, out)
        if metrics is None:
            return
        if report.birth and first and binding.paths and all(find(metrics, path) is ABSENT for path in binding.paths):
            metrics = Invalid(f"the birth has no current value of a metric {'.'.join(binding.paths[0])!r}")
        binding.take(metrics, retained, now, out)

    def _ask(self, node: Node, now: float) -> None:
        if request := node.rebirth_request(now):
            self._send(node.command_topic, request)
