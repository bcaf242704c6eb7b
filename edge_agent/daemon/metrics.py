"""Prometheus metrics. Labels come from the site file or from fixed sets, never from a payload."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from importlib.metadata import version
from typing import TYPE_CHECKING, get_args

from aiohttp import web
from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from edge_agent.daemon.http.guard import Guard
from edge_agent.daemon.http.sensor_view import needs_repair
from edge_agent.daemon.mqtt.link import MqttLink
from edge_agent.delivery.notification import Result
from edge_agent.delivery.outbox import Outbox
from edge_agent.engine.live import LiveSite
from edge_agent.events import State
from edge_agent.fleet.model_updater import ModelUpdater
from edge_agent.pair.service import Partner
from edge_agent.pair.wire import Refusal
from edge_agent.store.incidents import IncidentLog

if TYPE_CHECKING:
    from edge_agent.daemon.pipeline import Pipeline

OUTCOMES = ("scored", "skipped", "invalid", "dropped")
BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
ITEMS_PER_TURN = 200
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

SITE_GAUGES = {
    "zone_state": "1 for the state that the zone is in.",
    "zone_urgent": "1 while someone must look: a fire or an urgent warning.",
    "zone_sensitivity_info": "The sensitivity in force. Absent while it is normal.",
    "zone_belief": "Belief in fire.",
    "zone_plausibility": "Plausibility of fire.",
    "zone_conflict": "Conflict between the zone's sensors.",
    "sensor_faulty": "1 while the sensor is faulty and not shelved.",
    "sensor_fault_info": "Why a sensor is not healthy: its fault, or warming.",
    "sensor_suppressed_info": "Why a sensor raises no alarm: shelved, permit, walk_test or test. Absent otherwise.",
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


class Metrics(Collector):
    """What is read from the daemon at each scrape, so that the hot path updates nothing per reading."""

    def __init__(
        self,
        registry: CollectorRegistry,
        live: LiveSite,
        pipeline: "Pipeline",
        link: MqttLink,
        faults: Mapping[str, str],
        outbox: Outbox,
        incidents: IncidentLog,
        updater: ModelUpdater,
        partner: Partner | None,
    ) -> None:
        self._partner = partner
        self._registry, self._live, self._pipeline, self._link = registry, live, pipeline, link
        self._faults, self._outbox, self._incidents, self._updater = faults, outbox, incidents, updater
        self._components = {"broker", "subscription", "overload", "config"}
        self._version = version("edge-fire-agent")
        self._scraping = asyncio.Lock()
        ProcessCollector(registry=registry)
        registry.register(self)

    def routes(self, guard: Guard) -> list[web.RouteDef]:
        """The metrics name every zone and say which is blind, so they need what the console needs."""
        return [web.get("/metrics", guard.view(self._scrape))]

    async def _scrape(self, request: web.Request) -> web.Response:
        async with self._scraping:
            of_site = await _site_gauges(self._live)
        body = b"".join([generate_latest(self._registry), *of_site])
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE})

    def collect(self) -> Iterator[Metric]:
        yield from self._of_detection()
        yield from self._of_delivery()
        yield from self._of_models()
        if self._partner:
            yield from _of_pair(self._partner)

    def _of_detection(self) -> Iterator[Metric]:
        live, pipeline, link = self._live, self._pipeline, self._link
        counts = pipeline.counts
        kinds = sorted({sensor.kind for sensor in live.site.sensor} | {kind for kind, _ in counts})
        readings = CounterMetricFamily("edge_agent_readings", "Readings that were handled.", labels=["kind", "outcome"])
        for kind in kinds:
            for outcome in OUTCOMES:
                readings.add_metric([kind, outcome], counts[kind, outcome])
        yield readings
        yield CounterMetricFamily("edge_agent_broker_connections", "Connections to the broker.", link.connections)
        if live.site.uses_broker:
            yield GaugeMetricFamily("edge_agent_broker_connected", "1 while connected and subscribed.", link.connected)
        yield GaugeMetricFamily("edge_agent_backlog_bytes", "Messages received and not yet read.", link.backlog_bytes)
        yield GaugeMetricFamily("edge_agent_backlog_seconds", "How long the oldest of them has waited.", pipeline.lag())
        yield GaugeMetricFamily("edge_agent_frames_waiting", "Cameras with a frame to score.", len(pipeline.frames))
        self._components |= self._faults.keys()
        faults = (([name], name in self._faults) for name in sorted(self._components))
        yield _gauge("fault", "1 while a part of the agent is at fault.", ["component"], faults)
        yield _gauge("info", "The site and the release.", ["site", "version"], [([live.site.site, self._version], 1)])

    def _of_delivery(self) -> Iterator[Metric]:
        queues = self._outbox.queues.items()
        yield _gauge("outbox_pending", "Messages that wait.", ["channel"], (([n], len(q)) for n, q in queues))
        yield _gauge("outbox_oldest_seconds", "The longest wait.", ["channel"], (([n], q.oldest_s) for n, q in queues))
        results = CounterMetricFamily(
            "edge_agent_deliveries", "Messages by how they ended, and failed attempts.", labels=["channel", "outcome"]
        )
        for name, queue in queues:
            results.add_metric([name, "failed"], queue.failures)
            for result in get_args(Result):
                results.add_metric([name, result], queue.results[result])
        yield results
        waiting = Counter(each.alarm.state for each in self._incidents.open.values() if not each.acknowledged)
        yield _gauge("unacknowledged_incidents", "Fires that nobody has acknowledged.", [], [([], waiting["fire"])])
        yield _gauge(
            "unacknowledged_urgent_warnings",
            "Urgent warnings that nobody has acknowledged.",
            [],
            [([], waiting["warning"])],
        )

    def _of_models(self) -> Iterator[Metric]:
        models = (
            ([key, str(model.manifest.version), model.manifest.sha256[:12]], 1)
            for key, model in self._live.engine.models.items()
        )
        yield _gauge("model_info", "The models in use.", ["model", "version", "sha256"], models)
        yield _gauge("bundle_version", "The bundle in use; 0 is the shipped models.", [], [([], self._updater.in_use)])
        bundles = CounterMetricFamily("edge_agent_bundles", "Bundles by what became of them.", labels=["result"])
        for result, count in self._updater.results.items():
            bundles.add_metric([result], count)
        yield bundles


def _of_pair(partner: Partner) -> Iterator[Metric]:
    labels = [partner.name]
    yield _gauge("pair_in_touch", "1 while the partner is heard.", ["partner"], [(labels, partner.is_in_touch)])
    differs = bool(partner.differences)
    yield _gauge("pair_site_file_differs", "1 while the two site files differ.", ["partner"], [(labels, differs)])
    refused = CounterMetricFamily("edge_agent_pair_refused", "Messages that were not believed.", labels=["reason"])
    for reason in get_args(Refusal):
        refused.add_metric([reason], partner.wire.refused[reason])
    yield refused


def _gauge(name: str, text: str, labels: list[str], samples: Iterable[tuple[list[str], float]]) -> Metric:
    family = GaugeMetricFamily(f"edge_agent_{name}", text, labels=labels)
    for values, value in samples:
        family.add_metric(values, value)
    return family


def _quoted(label: str) -> str:
    return '"' + label.replace("\\", r"\\").replace('"', r"\"") + '"'  # names hold no line breaks


async def _site_gauges(live: LiveSite) -> Iterable[bytearray]:
    """Each zone's and sensor's metrics, written a slice at a time, so that readings are handled meanwhile."""
    site, engine = live.site, live.engine
    texts = {
        name: bytearray(f"# HELP edge_agent_{name} {meaning}\n# TYPE edge_agent_{name} gauge\n".encode())
        for name, meaning in SITE_GAUGES.items()
    }

    def add(name: str, labels: str, value: float) -> None:
        texts[name] += f"edge_agent_{name}{{{labels}}} {value:.6g}\n".encode()

    for count, name in enumerate(dict.fromkeys(sensor.zone for sensor in site.sensor), 1):
        zone, labels = engine.zone_status(name), f"zone={_quoted(name)}"
        for state in get_args(State):
            add("zone_state", f'state="{state}",{labels}', zone.state == state)
        add("zone_urgent", labels, zone.urgent)
        if zone.sensitivity != "normal":
            add("zone_sensitivity_info", f'sensitivity="{zone.sensitivity}",{labels}', 1)
        add("zone_belief", labels, zone.belief)
        add("zone_plausibility", labels, zone.plausibility)
        add("zone_conflict", labels, zone.conflict)
        if count % ITEMS_PER_TURN == 0:
            await asyncio.sleep(0)
    for count, keys in enumerate(site.sensor, 1):
        sensor = engine.sensor_status(keys.id)
        labels = f'kind="{keys.kind}",sensor={_quoted(keys.id)},zone={_quoted(keys.zone)}'
        add("sensor_faulty", labels, needs_repair(sensor))
        add("sensor_weight", labels, sensor.weight)
        if sensor.suppressed:
            add("sensor_suppressed_info", f'{labels},reason="{sensor.suppressed}"', 1)
        if needs_repair(sensor) or sensor.health == "warming":
            add("sensor_fault_info", f'{labels},reason="{sensor.reason or sensor.health}"', 1)
        if sensor.last_heard is not None:
            add("sensor_age_seconds", labels, live.now() - sensor.last_heard)
        if count % ITEMS_PER_TURN == 0:
            await asyncio.sleep(0)
    return texts.values()
