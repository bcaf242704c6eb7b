"""Prometheus metrics. Labels come from the site file or from fixed sets, never from a payload."""

import asyncio
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from typing import TYPE_CHECKING, get_args

from prometheus_client import CollectorRegistry, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from edge_agent.daemon.service import Host
from edge_agent.events import State

if TYPE_CHECKING:
    from edge_agent.daemon.mqtt.link import MqttLink
    from edge_agent.daemon.pipeline import Pipeline

OUTCOMES = ("scored", "skipped", "invalid", "dropped")
BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
ITEMS_PER_TURN = 200

SITE_GAUGES = {
    "zone_state": "1 for the state that the zone is in.",
    "zone_belief": "Belief in fire.",
    "zone_plausibility": "Plausibility of fire.",
    "zone_conflict": "Conflict between the zone's sensors.",
    "sensor_faulty": "1 while the sensor is faulty.",
    "sensor_fault_info": "Why a sensor is not healthy: its fault, or warming.",
    "sensor_weight": "The sensor's weight in the fusion.",
    "sensor_age_seconds": "Time since the sensor's last message. Absent until the first.",
}


class Stages:
    def __init__(self, registry: CollectorRegistry) -> None:
        seconds = Histogram(
            "edge_agent_stage_seconds",
            "Time that a batch of messages, or a frame, spends in each stage.",
            ["stage"],
            buckets=BUCKETS,
            registry=registry,
        )
        self.wait, self.decode, self.engine, self.frame, self.announce = (
            seconds.labels(stage) for stage in ("wait", "decode", "engine", "frame", "announce")
        )


class AgentMetrics(Collector):
    """What is read from the daemon at each scrape, so that the hot path updates nothing per reading."""

    def __init__(self, host: Host, pipeline: "Pipeline", link: "MqttLink") -> None:
        self._host, self._pipeline, self._link = host, pipeline, link
        self._components = {"broker", "subscription", "overload", "config"}
        self._version = version("edge-fire-agent")

    def collect(self) -> Iterator[Metric]:
        host, pipeline, link = self._host, self._pipeline, self._link
        counts = pipeline.counts
        kinds = sorted({sensor.kind for sensor in host.site.sensor} | {kind for kind, _ in counts})
        readings = CounterMetricFamily("edge_agent_readings", "Readings that were handled.", labels=["kind", "outcome"])
        for kind in kinds:
            for outcome in OUTCOMES:
                readings.add_metric([kind, outcome], counts[kind, outcome])
        yield readings
        yield CounterMetricFamily("edge_agent_broker_connections", "Connections to the broker.", link.connections)
        yield GaugeMetricFamily("edge_agent_broker_connected", "1 while connected and subscribed.", link.connected)
        yield GaugeMetricFamily("edge_agent_backlog_bytes", "Messages received and not yet read.", link.backlog_bytes)
        yield GaugeMetricFamily("edge_agent_backlog_seconds", "How long the oldest of them has waited.", pipeline.lag())
        yield GaugeMetricFamily("edge_agent_frames_waiting", "Cameras with a frame to score.", len(pipeline.frames))
        self._components |= host.faults.keys()
        faults = (([name], name in host.faults) for name in sorted(self._components))
        yield _gauge("fault", "1 while a part of the agent is at fault.", ["component"], faults)
        models = (
            ([key, str(model.manifest.version), model.manifest.sha256[:12]], 1)
            for key, model in host.engine.models.items()
        )
        yield _gauge("model_info", "The models in use.", ["model", "version", "sha256"], models)
        yield _gauge("info", "The site and the release.", ["site", "version"], [([host.site.site, self._version], 1)])


def _gauge(name: str, text: str, labels: list[str], samples: Iterable[tuple[list[str], float]]) -> Metric:
    family = GaugeMetricFamily(f"edge_agent_{name}", text, labels=labels)
    for values, value in samples:
        family.add_metric(values, value)
    return family


def _quoted(label: str) -> str:
    return '"' + label.replace("\\", r"\\").replace('"', r"\"") + '"'  # names hold no line breaks


async def exposition(host: Host) -> bytes:
    """All metrics. Those per zone and sensor are written a slice at a time, so that readings are handled meanwhile."""
    site, engine = host.site, host.engine
    lines: dict[str, list[str]] = {name: [] for name in SITE_GAUGES}

    def add(name: str, labels: str, value: float) -> None:
        lines[name].append(f"edge_agent_{name}{{{labels}}} {value:.6g}\n")

    for count, name in enumerate(dict.fromkeys(sensor.zone for sensor in site.sensor), 1):
        zone, labels = engine.zone_status(name), f"zone={_quoted(name)}"
        for state in get_args(State):
            add("zone_state", f'state="{state}",{labels}', zone.state == state)
        add("zone_belief", labels, zone.belief)
        add("zone_plausibility", labels, zone.plausibility)
        add("zone_conflict", labels, zone.conflict)
        if count % ITEMS_PER_TURN == 0:
            await asyncio.sleep(0)
    for count, keys in enumerate(site.sensor, 1):
        sensor = engine.sensor_status(keys.id)
        labels = f'kind="{keys.kind}",sensor={_quoted(keys.id)},zone={_quoted(keys.zone)}'
        add("sensor_faulty", labels, sensor.health == "faulty")
        add("sensor_weight", labels, sensor.weight)
        if sensor.health != "ok":
            add("sensor_fault_info", f'{labels},reason="{sensor.reason or sensor.health}"', 1)
        if sensor.last_heard is not None:
            add("sensor_age_seconds", labels, host.now() - sensor.last_heard)
        if count % ITEMS_PER_TURN == 0:
            await asyncio.sleep(0)
    text = "".join(
        f"# HELP edge_agent_{name} {meaning}\n# TYPE edge_agent_{name} gauge\n{''.join(lines[name])}"
        for name, meaning in SITE_GAUGES.items()
    )
    return generate_latest(host.registry) + text.encode()
