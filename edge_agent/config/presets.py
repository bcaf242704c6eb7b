"""Fills in a sensor's keys from presets.toml."""

import re
import tomllib
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from importlib.resources import files
from typing import Any

from edge_agent.config.base import did_you_mean

NO_PRESET = "none"

# A preset's key is left out if the user gave one of these, since it would then contradict the user.
YIELDS_TO = {
    "binary": ("unit", "baseline", "alarm_at"),
    "unit": ("alarm_at", "scale"),
    "alarm_at": ("unit",),
    "max_silence": ("period",),
}


@dataclass(frozen=True)
class Preset:
    name: str
    recognise: re.Pattern[str] | None  # topics that can only be this kind of device
    parts: re.Pattern[str]  # names the parts of a topic that the keys refer to
    example: str
    keys: dict[str, Any]
    under: str  # the envelope in which fields lie
    rules: list[dict[str, Any]]

    def fill(self, given: dict[str, Any]) -> dict[str, Any]:
        topic = str(given.get("topic", ""))
        if not (match := self.parts.fullmatch(topic)):
            raise ValueError(f"preset {self.name!r} expects a topic like {self.example}")
        keys = dict(self.keys)
        for rule in self.rules:
            facts = keys | given
            if all(_matches(facts.get(key), patterns) for key, patterns in rule["if"].items()):
                keys |= {key: value for key, value in rule.items() if key != "if"}
        if keys.get("kind") != "ir":  # a thermal camera's levels are in °C whatever its unit, so nothing contradicts
            keys = {key: value for key, value in keys.items() if not _yields(key, value, given)}
        keys = _substitute(keys, match.groupdict() | {"topic": topic, "field": (keys | given).get("field")})
        filled: dict[str, Any] = keys | given | {"preset": self.name}
        field = filled.get("field")
        if self.under and isinstance(field, str) and field.split(".")[0] != self.under.split(".")[0]:
            filled["field"] = f"{self.under}.{field}"
        return filled


def _yields(key: str, value: Any, given: dict[str, Any]) -> bool:
    if key == "period" and isinstance(value, int) and isinstance(silence := given.get("max_silence"), int | float):
        return silence <= value
    return any(given.get(other) not in (None, "on_change") for other in YIELDS_TO.get(key, ()))


def _matches(value: Any, patterns: list[str]) -> bool:
    return value is not None and any(fnmatchcase(str(value).lower(), pattern.lower()) for pattern in patterns)


def _substitute(value: Any, parts: dict[str, Any]) -> Any:
    if isinstance(value, dict):
        return {key: _substitute(inner, parts) for key, inner in value.items()}
    if isinstance(value, list):
        return [_substitute(inner, parts) for inner in value]
    return value.format_map(parts) if isinstance(value, str) else value


@cache
def presets() -> dict[str, Preset]:
    tables = tomllib.loads(files("edge_agent.config").joinpath("presets.toml").read_text(encoding="utf-8"))
    return {
        name: Preset(
            name,
            re.compile(table["recognise"]) if "recognise" in table else None,
            re.compile(table.get("parts", ".*")),
            table.get("example", "a/b"),
            table.get("keys", {}),
            table.get("under", ""),
            table.get("rule", []),
        )
        for name, table in tables.items()
    }


def recognise(topic: str) -> Preset | None:
    known = (preset for preset in presets().values() if preset.recognise and preset.recognise.fullmatch(topic))
    return next(known, None)


def apply_preset(given: dict[str, Any]) -> dict[str, Any]:
    """The user's keys, with the preset's beneath them."""
    name, topic = given.get("preset"), given.get("topic")
    if name is None:
        preset = recognise(topic) if isinstance(topic, str) else None
        return preset.fill(given) if preset else given
    name = str(name).lower()
    if name == NO_PRESET:
        return given
    if name not in presets():
        raise ValueError(f"unknown preset {name!r}{did_you_mean(name, [*presets(), NO_PRESET])}")
    return presets()[name].fill(given)
