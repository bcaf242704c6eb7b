"""Shows incidents, actions and the outbox, through the HTTP API and as metrics."""

from collections.abc import Iterator, Sequence
from typing import Any, get_args

from aiohttp import web
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from edge_agent.daemon.http.guard import Guard, json_response, refusal
from edge_agent.daemon.service import Host, Service
from edge_agent.delivery.notification import Lane, Result
from edge_agent.delivery.outbox import Line
from edge_agent.delivery.service import Delivery
from edge_agent.delivery.shutdown import ShutdownLine
from edge_agent.store.incidents import delivery
from edge_agent.store.stamp import age

DEFAULT_LIMIT = 50


def _limit(request: web.Request) -> int:
    text = request.query.get("limit", str(DEFAULT_LIMIT))
    if not text.isdecimal() or len(text) > 9:
        raise refusal(web.HTTPBadRequest, "limit must be a whole number")
    return int(text)


def _oldest_s(line: Line) -> float:
    """Sensor faults that wait to be grouped are not late."""
    heads = (next(iter(letters.values()), None) for lane, letters in line.lanes.items() if lane is not Lane.GATHERING)
    return max((age(letter.posted) for letter in heads if letter), default=0.0)


class History(Service, Collector):
    def __init__(self, host: Host, desk: Delivery) -> None:
        super().__init__(host)
        self._desk = desk

    async def start(self) -> None:
        self.host.registry.register(self)

    def routes(self) -> Sequence[web.AbstractRouteDef]:
        view = Guard.of(self.host).view
        return [
            web.get("/api/incidents", view(self._incidents)),
            web.get("/api/incidents/{id}", view(self._incident)),
            web.get("/api/actions", view(self._actions)),
            web.get("/api/deliveries", view(self._deliveries)),
        ]

    def collect(self) -> Iterator[Metric]:
        pending = GaugeMetricFamily("edge_agent_outbox_pending", "Messages that wait.", labels=["channel"])
        oldest = GaugeMetricFamily("edge_agent_outbox_oldest_seconds", "The longest wait.", labels=["channel"])
        results = CounterMetricFamily(
            "edge_agent_deliveries", "Messages by how they ended, and failed attempts.", labels=["channel", "outcome"]
        )
        for name, line in list(self._desk.outbox.lines.items()):
            pending.add_metric([name], len(line))
            oldest.add_metric([name], _oldest_s(line))
            results.add_metric([name, "failed"], line.failures)
            for result in get_args(Result):
                results.add_metric([name, result], line.results[result])
        yield from (pending, oldest, results)
        waiting = sum(not incident.acknowledged for incident in self._desk.incidents.open.values())
        yield GaugeMetricFamily("edge_agent_unacknowledged_incidents", "Fires that nobody has acknowledged.", waiting)

    def _with_recording(self, summary: dict[str, Any]) -> dict[str, Any]:
        folder = self._desk.recorder.folder_of(summary["id"])
        return summary | {"recording": folder and str(folder)}

    async def _incidents(self, request: web.Request) -> web.Response:
        summaries = self._desk.incidents.summaries(_limit(request), request.query.get("zone"))
        return json_response({"incidents": [self._with_recording(summary) for summary in summaries]})

    async def _incident(self, request: web.Request) -> web.Response:
        incident = self._desk.incidents.get(request.match_info["id"])
        if incident is None:
            raise refusal(web.HTTPNotFound, "there is no such incident")
        pending = [
            delivery(name, letter.event, "pending", letter.attempts, letter.error or line.error)
            for name, line in self._desk.outbox.lines.items()
            for letter in line
            if letter.event.get("incident") == incident.id
        ]
        details = {"evidence": incident.events[0]["evidence"], "events": incident.events}
        details["deliveries"] = incident.deliveries + pending
        return json_response(self._with_recording(incident.summary()) | details)

    async def _actions(self, request: web.Request) -> web.Response:
        return json_response({"actions": self._desk.incidents.actions(min(_limit(request), 10_000))})

    async def _deliveries(self, request: web.Request) -> web.Response:
        channels = [
            {
                "name": name,
                "shutdown": isinstance(line, ShutdownLine),
                "pending": len(line),
                "alarms_pending": len(line.lanes[Lane.ALARM]) + len(line.lanes[Lane.REJECTED]),
                "oldest_s": _oldest_s(line),
                "delivered": line.results["delivered"],
                "failures": line.failures,
                "error": line.error,
            }
            for name, line in self._desk.outbox.lines.items()
        ]
        return json_response({"channels": channels})
