"""Which of the rules for a fire a zone's sensors could ever meet."""

from collections.abc import Sequence

from edge_agent.config.sensor import Sensor
from edge_agent.engine.alarms.policy import AT_LEVEL_S, NEVER_ALONE, SELF_DECIDING


def ways_to_fire(sensors: Sequence[Sensor]) -> list[str]:
    kinds = {sensor.kind for sensor in sensors}
    strong = [sensor for sensor in sensors if sensor.kind not in NEVER_ALONE]
    deciding = [sensor for sensor in strong if sensor.binary and sensor.kind in SELF_DECIDING]
    stay = f"{AT_LEVEL_S:g} s"
    ways = {
        "two kinds agree": len(kinds) > 1,
        "two sensors pass their levels": len(sensors) > 1 and bool(len(kinds) > 1 or strong),
        "a smoke or heat detector alarms": bool(deciding),
        f"one sensor (not gas or RGB) stays past its level for {stay}": len(strong) > len(deciding),
    }
    return [way for way, possible in ways.items() if possible]
