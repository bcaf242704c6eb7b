"""The fleet at a glance, for the page, `hub status` and /metrics."""

import time
from collections import Counter
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
import orjson
import sqlalchemy as sa
from prometheus_client.core import GaugeMetricFamily

from edge_agent.errors import RunError
from edge_agent.events import iso_time
from edge_agent.hub import rollout
from edge_agent.hub.database import Database, agents, holders, settings, updates
from edge_agent.hub.registry import is_live_site

SILENT_AFTER_S = 900.0
ALARMS_SHOWN = 50
CONDITIONS = ("fire", "warning", "silent", "blind", "faulty", "never heard", "ok")  # the most urgent first
STEPS = ("fire", "urgent", *CONDITIONS[1:])  # as people are shown them


def overview(database: Database) -> dict[str, Any]:
    sites = holders.outerjoin(agents, agents.c.site == holders.c.name)
    gateways = sa.select(holders.c.name, agents.c.agent, agents.c.seen, agents.c.status).select_from(sites)
    alarms = sa.select(updates.c.body).where(updates.c.shelf == "alarm").order_by(updates.c.serial.desc())
    with database.transaction(read_only=True) as connection:
        listed = [_gateway(*row) for row in connection.execute(gateways.where(is_live_site))]
        recent = [orjson.loads(body) for body in connection.scalars(alarms.limit(ALARMS_SHOWN))]
        last = connection.execute(sa.select(settings).where(settings.c.name == "last_round")).first()
        history = rollout.history(connection)
    return {
        "gateways": sorted(listed, key=lambda gateway: (STEPS.index(gateway["step"]), gateway["site"])),
        "alarms": recent,
        "releases": [release | {"created": iso_time(release["created"])} for release in history],
        "last_round": last and {"time": iso_time(last.time), **orjson.loads(last.value)},
    }


def _gateway(site: str, agent: str | None, seen: float | None, status: dict[str, Any] | None) -> dict[str, Any]:
    if seen is None or status is None:
        unheard = {"condition": "never heard", "step": "never heard", "urgent": []}
        return {"site": site, "agent": None, "seen": None, "version": None} | unheard
    # A fire stays on show when its gateway falls silent.
    holds = {*status["zones"].values(), "faulty" if status["faults"] else "ok"}
    if time.time() - seen > SILENT_AFTER_S:
        holds.add("silent")
    condition = next(condition for condition in CONDITIONS if condition in holds)
    urgent = status.get("urgent", [])  # a hub of release 0.1.0 stored none
    trouble = {"condition": condition, "step": "urgent" if urgent and condition != "fire" else condition}
    return status | {"site": site, "agent": agent or None, "urgent": urgent, "seen": iso_time(seen)} | trouble


@cache
def _template() -> jinja2.Template:
    return jinja2.Environment(autoescape=True).from_string(files(__package__).joinpath("page.html").read_text("utf-8"))


def page(fleet: dict[str, Any]) -> str:
    return _template().render(fleet, counts=Counter(gateway["step"] for gateway in fleet["gateways"]))


class FleetMetrics:
    """Counts only: /metrics needs no token, so it names no site."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def collect(self) -> Iterator[GaugeMetricFamily]:
        up = GaugeMetricFamily("edge_agent_hub_database_up", "1 if the database answers.")
        try:
            fleet = overview(self._database)
        except RunError:
            fleet = {}
        up.add_metric([], bool(fleet))
        yield up
        if not fleet:
            return
        heard = [gateway for gateway in fleet["gateways"] if gateway["seen"]]
        urgent = sum(bool(gateway["urgent"]) for gateway in heard)
        yield GaugeMetricFamily("edge_agent_hub_urgent_gateways", "Gateways with an urgent warning.", urgent)
        conditions = dict.fromkeys(CONDITIONS, 0) | Counter(gateway["condition"] for gateway in fleet["gateways"])
        states = dict.fromkeys(("canary", "released", "halted"), 0) | Counter(r["state"] for r in fleet["releases"])
        for name, text, label, counts in (
            ("gateways", "Gateways by their most urgent condition.", "condition", conditions),
            (
                "gateway_versions",
                "Gateways by the bundle in use.",
                "version",
                Counter(str(g["version"]) for g in heard),
            ),
            ("releases", "Releases by state.", "state", states),
        ):
            family = GaugeMetricFamily(f"edge_agent_hub_{name}", text, labels=[label])
            for value, count in counts.items():
                family.add_metric([value], count)
            yield family
