"""Sensors that announce themselves: Zigbee2MQTT's device list, and Home Assistant discovery messages.

These find the detectors that say nothing for hours.
"""

import re
from collections.abc import Iterator
from typing import Any

from edge_agent.config.presets import recognise
from edge_agent.ingest.discovery.candidate import Candidate, kind_of, rules_out, unit_keys
from edge_agent.ingest.discovery.survey import OWN_PREFIX, Survey
from edge_agent.ingest.payload import parse
from edge_agent.ingest.values import TRUTH, normal_form
from edge_agent.readings import Kind

MAX_LIST_BYTES = 16 << 20
PUBLISHED = 1  # the bit of an expose's access that says that it appears in the device's messages
DEVICE_CLASSES: dict[tuple[str, str], Kind] = {
    ("binary_sensor", "smoke"): "smoke",
    ("binary_sensor", "gas"): "gas",
    ("binary_sensor", "carbon_monoxide"): "gas",
    ("binary_sensor", "heat"): "heat",
    ("sensor", "carbon_monoxide"): "gas",
    ("sensor", "volatile_organic_compounds_parts"): "gas",
    ("sensor", "pm25"): "smoke",
    ("sensor", "temperature"): "heat",
}
VAGUE_CLASSES = (None, "safety", "problem", "light")
ABBREVIATIONS = {
    "stat_t": "state_topic",
    "val_tpl": "value_template",
    "dev_cla": "device_class",
    "unit_of_meas": "unit_of_measurement",
    "avty_t": "availability_topic",
    "avty": "availability",
    "pl_avail": "payload_available",
    "pl_on": "payload_on",
    "pl_off": "payload_off",
    "ent_cat": "entity_category",
    "dev": "device",
    "cmps": "components",
    "p": "platform",
    "t": "topic",
    "sa": "suggested_area",
}
_STEP = r"""\.(\w+)|\[\s*['"]([^'"]+)['"]\s*\]|\[(\d+)\]"""
_TEMPLATE = re.compile(
    rf"\{{\{{\s*value(?:_json(?P<path>(?:{_STEP})+))?\s*(?:\|\s*(?:float|int|is_defined|round|default)(?:\([^()]*\))?\s*)*\}}\}}"
)


def is_announcement(topic: str) -> bool:
    return topic.endswith("/config") or "/bridge/" in topic or topic.startswith("tasmota/discovery/")


def _tables(value: Any) -> list[dict[str, Any]]:
    return [table for table in value if isinstance(table, dict)] if isinstance(value, list) else []


def _table(value: Any) -> dict[str, Any]:
    return {ABBREVIATIONS.get(key) or key: inner for key, inner in value.items()} if isinstance(value, dict) else {}


def zigbee_devices(survey: Survey) -> Iterator[Candidate]:
    for topic, heard in survey.topics.items():
        if topic.endswith("/bridge/devices"):
            for device in _tables(parse(heard.samples[-1], MAX_LIST_BYTES)):
                if isinstance(device.get("friendly_name"), str) and not device.get("disabled"):
                    yield from _exposed(topic.removesuffix("/bridge/devices"), device)


def _exposed(base: str, device: dict[str, Any]) -> Iterator[Candidate]:
    name, definition = device["friendly_name"], _table(device.get("definition"))
    origin = f"Zigbee2MQTT device list: {definition.get('vendor', '')} {definition.get('model', '')}".rstrip(": ")
    for expose in _tables(definition.get("exposes")):
        field, access, unit = expose.get("property"), expose.get("access"), unit_keys(expose.get("unit"))
        if not isinstance(field, str) or rules_out(field) or (isinstance(access, int) and not access & PUBLISHED):
            continue
        kind = kind_of(field, unit.get("unit"))
        if kind and expose.get("type") in ("binary", "numeric") and not expose.get("category"):
            keys: dict[str, Any] = {"kind": kind, "topic": f"{base}/{name}", "field": field, "preset": "zigbee2mqtt"}
            keys |= (
                _binary_keys(expose.get("value_on"), expose.get("value_off")) if expose["type"] == "binary" else unit
            )
            yield Candidate(f"{name} {field}", keys, origin, polarity_known=True)


def _binary_keys(on: Any, off: Any) -> dict[str, Any]:
    meanings = [(normal_form(word), meaning) for word, meaning in ((on, 1), (off, 0)) if word is not None]
    unusual = {str(word): meaning for word, meaning in meanings if word is not None and TRUTH.get(word) != meaning}
    return {"binary": True} | ({"values": unusual} if unusual else {})


def home_assistant_entities(survey: Survey) -> Iterator[Candidate]:
    for topic, heard in survey.topics.items():
        levels = topic.split("/")
        if levels[-1] != "config" or len(levels) not in (4, 5):
            continue
        config = _table(parse(heard.samples[-1]))
        components = _table(config.get("components")) if levels[1] == "device" else {levels[-2]: {}}
        for name, component in components.items():
            entity = {"platform": levels[1]} | config | _table(component)
            if candidate := _entity(str(entity.get("name") or name), entity):
                yield candidate


def _entity(name: str, entity: dict[str, Any]) -> Candidate | None:
    platform, device_class = str(entity["platform"]), entity.get("device_class") or None
    topic, unit = _in_full(entity.get("state_topic"), entity), unit_keys(entity.get("unit_of_measurement"))
    if not topic or topic.startswith(OWN_PREFIX) or platform not in ("sensor", "binary_sensor") or rules_out(name):
        return None
    kind = DEVICE_CLASSES.get((platform, str(device_class)))
    kind = kind or (kind_of(name, unit.get("unit")) if device_class in VAGUE_CLASSES else None)
    if kind is None or entity.get("entity_category") in ("diagnostic", "config"):
        return None
    device = _table(entity.get("device"))
    keys: dict[str, Any] = {"kind": kind, "topic": topic}
    candidate = Candidate(f"{device.get('name', '')} {name}", keys, "Home Assistant discovery message")
    if isinstance(area := device.get("suggested_area"), str):
        keys["zone"] = area
    template = str(entity.get("value_template") or "{{ value }}").strip()
    if not (match := _TEMPLATE.fullmatch(template[:512])):
        candidate.unusable = f"write its template as field, scale and offset: {template[:200]}"
    elif match["path"]:
        keys["field"] = ".".join("".join(step) for step in re.findall(_STEP, match["path"]))
    keys |= unit if platform == "sensor" else _binary_keys(entity.get("payload_on"), entity.get("payload_off"))
    candidate.polarity_known = device_class not in VAGUE_CLASSES
    if not recognise(topic) and (availability := _availability(entity)):
        keys["availability"] = availability
    return candidate


def _availability(entity: dict[str, Any]) -> list[Any]:
    places = []
    for table in [
        entity | {"topic": entity.get("availability_topic")},
        *map(_table, _tables(entity.get("availability"))),
    ]:
        if topic := _in_full(table.get("topic"), entity):
            word = str(table.get("payload_available", "online"))
            places.append(topic if word.lower() == "online" else {"topic": topic, "when": [word]})
    return places


def _in_full(topic: Any, entity: dict[str, Any]) -> str | None:
    """A ~ at either end stands for the entity's base topic."""
    return re.sub(r"^~|~$", lambda _: str(entity.get("~", "")), topic) if isinstance(topic, str) else None
