"""A zone's state as people are shown it, with an urgent warning told apart from a plain one."""

from typing import Literal, TypeAlias

from edge_agent.engine.alarms.status import ZoneStatus
from edge_agent.events import ZoneReport

Step: TypeAlias = Literal["fire", "urgent", "warning", "blind", "normal"]
WORST_FIRST: tuple[Step, ...] = ("fire", "urgent", "warning", "blind", "normal")


def step_of(zone: ZoneStatus | ZoneReport) -> Step:
    return "urgent" if zone.urgent and zone.state == "warning" else zone.state
