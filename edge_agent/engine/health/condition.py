"""All that the fusion and the alarm policy know of a sensor, apart from its score."""

from typing import NamedTuple

from edge_agent.events import Fault, Health, Suppression
from edge_agent.readings import Box, Sight


class Disturbance(NamedTuple):
    """What is measured of a sensor that is not at rest."""

    level: float  # 0 in clean air, 1 at the alarm level
    jumped: bool = False  # the last reading leapt there, and no other has borne it out yet
    steady: bool = True  # raised now, and at the reading before
    growth: float = 0.0  # how much of the rise was a steady climb
    high_s: float = 0.0  # how long it has been near its level
    steep: bool = False  # heat that climbs as only a fire makes it
    danger: float = 0.0  # as the level, with 1 at its danger level
    late: bool = False  # the reading came after a silence, so the next may be long in coming
    stale: bool = False  # kept over a long stop, and not heard since
    past_readings: int = 0  # in a row
    faulty_s: float = 0.0  # since it last became faulty
    exposure: float = 0.0  # the share of its time on the inverse-time curve that it has spent
    recurring: bool = False  # it was past its level earlier within the hour too
    replayed: bool = False  # a cached alarm soon after a reset, which is probably the old one
    seen_rising: bool = False  # it passed its level live, by two readings if it is analogue
    pictured: bool = False  # judged by the look of a picture, and not by a measured value
    sees: Sight = "flame"
    box: Box | None = None
    region: str | None = None


class Condition(NamedTuple):
    health: Health = "ok"
    fault: Fault | None = None
    detail: str = ""
    suppressed: Suppression | None = None
    weight: float = 0.0  # in the fusion; 0 without a usable reading
    watching: bool = True  # it could still notice a fire
    trusted: bool = False  # healthy, heard and not set aside
    past_level: bool = False
    disturbance: Disturbance | None = None  # None at rest, and while its value means nothing
