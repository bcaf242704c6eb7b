"""Events as the daemon publishes them."""

import itertools

from edge_agent.events import SystemEvent, ZoneEvent

NUMBERS = itertools.count()
HEADING = {"time": "2027-01-02T10:15:00.000Z", "site": "p"}


def zone(state, name="bay1", **fields):
    incident = f"i{next(NUMBERS)}" if state == "fire" else None
    fused = {"verdict": "fire", "belief": 0.93, "plausibility": 0.95, "conflict": 0.1, "ensemble": 0.5}
    about = {"zone": name, "state": state, "incident": incident, "reason": "why", "evidence": []}
    return ZoneEvent(**{"id": f"e{next(NUMBERS)}"} | HEADING | fused | about | fields)


def fault():
    return SystemEvent(
        id=f"e{next(NUMBERS)}", **HEADING, component=f"part{next(NUMBERS)}", health="faulty", reason="broken"
    )
