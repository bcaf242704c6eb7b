"""A possible sensor, and what its name and unit suggest."""

import re
from dataclasses import dataclass, field
from typing import Any

from edge_agent.config.units import LEVELS, canonical_unit
from edge_agent.readings import Kind

# The first that fits wins, so that smoke_temperature is heat and flame_gas_valve nothing at all.
_KIND_WORDS: tuple[tuple[Kind | None, str], ...] = (
    (None, "battery|batt|voltage|linkquality|rssi|test|fault|trouble|tamper|mute|preheat|sensitivity|valve|humidity"),
    (None, "setpoint|target|threshold|calibration|offset|dewpoint|dew|pressure|unit|tempunit|time|ts|id|meter|supply"),
    (None, "co2|eco2|dioxide|cpu|chip|esp32|internal|wifi|uptime|bdseq|control|selftest|buzzer|resistance"),
    ("heat", "temperature|temp|heat|thermocouple|objtmp|tempc"),
    ("flame", "flame"),
    ("smoke", "smoke|obscuration|pm25"),
    ("gas", "gas|co|monoxide|tvoc|voc|lel|lpg|methane|ch4|mq"),
)
_FINE_PARTICLES = re.compile(r"(?<![a-z])(?:pm|particulate[ _-]matter)[ _<-]*2[ ._,p-]?5(?!\d)")


@dataclass
class Candidate:
    """`keys` are those of a [[sensor]] table. A remark says where a key came from, and a doubt what is unknown."""

    name: str
    keys: dict[str, Any]
    origin: str
    remarks: dict[str, str] = field(default_factory=dict)
    doubts: dict[str, str] = field(default_factory=dict)
    polarity_known: bool = False
    unusable: str | None = None  # why it cannot be switched on as it stands


def words_of(name: str) -> list[str]:
    spaced = _FINE_PARTICLES.sub(" pm25 ", re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", name).lower())
    return re.findall(r"e?co2|ch4|esp32|pm25|[a-z]+", spaced)


def rules_out(name: str) -> bool:
    """True if the name is that of something other than a fire sensor's value."""
    words = set(words_of(name))
    return {"device", "temperature"} <= words or any(
        kind is None and words & set(listed.split("|")) for kind, listed in _KIND_WORDS
    )


def kind_of(name: str, unit: str | None = None) -> Kind | None:
    words = set(words_of(name))
    by_name = next((kind for kind, listed in _KIND_WORDS if kind and words & set(listed.split("|"))), None)
    unit = canonical_unit(unit or "")
    if "pm25" in words:  # and not its count, its index or its mean over a day
        return "smoke" if unit in ("", "ug/m3") and not words & {"aqi", "index", "count", "avg", "average"} else None
    if unit == "ug/m3":  # also the unit of coarse dust, ozone and solvents
        return by_name
    levels = LEVELS.get(unit)
    return levels.kind if levels and (by_name or levels.kind != "gas") else by_name


def unit_keys(unit: Any) -> dict[str, str]:
    return {"unit": canonical_unit(unit)} if isinstance(unit, str) and unit.strip() else {}
