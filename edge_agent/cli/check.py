"""edge-agent check"""

import math
from collections import Counter
from pathlib import Path
from typing import Any

import click

from edge_agent.cli.options import echo_json, json_option, site_option
from edge_agent.config.sensor import Sensor
from edge_agent.config.site import load_site
from edge_agent.daemon.preflight import check_runnable
from edge_agent.engine.alarms.coverage import ways_to_fire
from edge_agent.errors import InputError
from edge_agent.inference.bundle import load_models
from edge_agent.readings import KINDS
from edge_agent.store.model_store import installed_bundles


@click.command()
@site_option
@json_option
def command(site_path: Path, as_json: bool) -> None:
    """Validate a site file and its models. Print what covers each zone, and how soon each sensor is missed."""
    site = load_site(site_path)
    if not site.sensor:
        raise InputError(f"{site_path}: nothing is watched: add a [[sensor]] table, or run edge-agent discover")
    check_runnable(site)
    models = [
        {"model": key, "version": model.manifest.version, "description": model.manifest.description, "path": model.name}
        for key, model in load_models(site, installed_bundles(site)).items()
    ]
    zones = [_zone(name, sensors) for name, sensors in site.zones.items()]
    if as_json:
        echo_json({"site": site.site, "models": models, "zones": zones})
        return
    lines = []
    for zone in zones:
        kinds = ", ".join(f"{count} {kind}" for kind, count in zone["kinds"].items())
        lines += [f"zone {zone['zone']}: {kinds}", *(f"  note: {note}" for note in zone["notes"])]
        if zone["fire_when"]:
            lines.append(f"  fire when {'; or '.join(zone['fire_when'])}")
        lines += [*_sensor_table(zone["sensors"]), ""]
    lines += [f"model {model['model']}: version {model['version']}, {model['description']}" for model in models]
    click.echo("\n".join([*lines, f"{site_path} is valid: {len(site.sensor)} sensor(s) in {len(zones)} zone(s)"]))


def _zone(name: str, sensors: list[Sensor]) -> dict[str, Any]:
    kinds, ways = Counter(sensor.kind for sensor in sensors), ways_to_fire(sensors)
    notes = [] if ways else ["this zone can warn but never confirm a fire: add a sensor of another kind"]
    if unwatched := [sensor.id for sensor in sensors if math.isinf(sensor.silence_limit)]:
        notes.append(f"the silence of {', '.join(unwatched)} goes unnoticed: set max_silence if it ever repeats itself")
    if hasty := [sensor.id for sensor in sensors if sensor.silence_limit <= (sensor.report_seconds or 0)]:
        notes.append(f"{', '.join(hasty)} will be called silent between reports: make max_silence longer than period")
    return {
        "zone": name,
        "kinds": {kind: kinds[kind] for kind in KINDS if kind in kinds},
        "fire_when": ways,
        "notes": notes,
        "sensors": [
            {
                "sensor": sensor.id,
                "kind": sensor.kind,
                "alarm": _alarm(sensor),
                "silent_after_s": sensor.silence_limit if math.isfinite(sensor.silence_limit) else None,
            }
            for sensor in sensors
        ],
    }


def _alarm(sensor: Sensor) -> str:
    if sensor.binary:
        return "when low" if sensor.active_low else "when on"
    if sensor.kind == "rgb":
        return "on flames in view"
    if sensor.kind == "ir":
        return f"at {sensor.level:g} °C" + ("" if sensor.unit else ", if its frames hold temperatures")
    start = "a learned baseline" if sensor.baseline is None else f"{sensor.baseline:g}"
    level = " ".join(filter(None, (f"{sensor.level:g}", sensor.unit)))
    return f"{'falling' if sensor.falling else 'rising'} from {start} to {level}"


def _sensor_table(sensors: list[dict[str, Any]]) -> list[str]:
    names, alarms = (max(len(sensor[key]) for sensor in sensors) for key in ("sensor", "alarm"))
    return [
        f"  {s['sensor']:{names}}  {s['kind']:5}  alarms {s['alarm']:{alarms}}  "
        + (f"silent after {s['silent_after_s']:g} s" if s["silent_after_s"] else "never called silent")
        for s in sensors
    ]
