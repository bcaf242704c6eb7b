"""All that the fusion and the zone rules need to know of a sensor, apart from its score."""

from typing import NamedTuple

from edge_agent.events import Fault, Health, Suppression


class Condition(NamedTuple):
    health: Health = "ok"
    fault: Fault | None = None
    detail: str = ""
    suppressed: Suppression | None = None
    weight: float = 0.0  # 0 without a usable reading
    watching: bool = True  # it could still notice a fire
    trusted: bool = False  # it may help to confirm one
    past_level: bool = False
    warns: bool = False  # past its level, or heat that climbs as only a fire makes it
    mild: bool = False  # within what sun and machines do, so that it may support a fire but not warn alone
    decides: str | None = None  # why this sensor alone means a fire
    seen_rising: bool = False  # it passed its level live, so it may count towards a shutdown
