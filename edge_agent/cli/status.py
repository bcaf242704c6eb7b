"""edge-agent status"""

from datetime import datetime
from pathlib import Path
from typing import Any

import click

from edge_agent.cli.agent_client import AgentClient
from edge_agent.cli.options import echo_json, json_option
from edge_agent.cli.step_colours import COLOURS
from edge_agent.errors import InputError
from edge_agent.store.local_token import TOKEN_VARIABLE, find_token

DEFAULT_URL = "http://127.0.0.1:9464"
ZONES_SHOWN = 40


@click.command()
@click.option("-c", "--config", "site_path", type=Path, metavar="SITE", help="The agent's site file.")
@click.option("--url", metavar="URL", help=f"Default: {DEFAULT_URL}. A token is read from ${TOKEN_VARIABLE}.")
@click.option("--all", "everything", is_flag=True, help=f"List every zone, not only the worst {ZONES_SHOWN}.")
@json_option
def command(site_path: Path | None, url: str | None, everything: bool, as_json: bool) -> None:
    """Show the zones of a running agent, worst first."""
    if site_path and url:
        raise InputError("give either -c SITE or --url")
    if site_path:
        from edge_agent.config.site import load_site

        client = AgentClient.for_site(load_site(site_path, only=("site", "state_dir", "http")))
    else:
        client = AgentClient(url or DEFAULT_URL, find_token(None))
    status = client.get("/api/status" if everything or as_json else f"/api/status?limit={ZONES_SHOWN}")
    if as_json:
        echo_json(status)
    else:
        click.echo("\n".join(_lines(status)))


def _lines(status: dict[str, Any]) -> list[str]:
    counts, zones = status["counts"], status["zones"]
    urgent = counts.get("urgent", 0)  # an agent of release 0.1.0 tells of no steps and no sensitivity
    steps = counts | {"urgent": urgent, "warning": counts["warning"] - urgent}
    states = ", ".join(f"{steps[step]} {step}" for step in (*COLOURS, "normal") if steps[step]) or "no zones"
    broker = "broker connected" if status["broker_connected"] else click.style("BROKER NOT CONNECTED", "magenta")
    lines = [f"{status['site']}: {states}; {counts['faulty']} of {counts['sensors']} sensors faulty; {broker}"]
    lines += [click.style(f"FAULT {part}: {_plain(why)}", "magenta") for part, why in status["faults"].items()]
    width = max((len(zone["zone"]) for zone in zones), default=0)
    lines += ["", f"{'STATE':<8} {'ZONE':<{width}}  BELIEF  {'SINCE':<15}  REASON"]
    for zone in zones:
        step = zone.get("step", zone["state"])
        state = click.style(f"{step.upper():<8}", COLOURS[step], bold=True) if step in COLOURS else f"{step:<8}"
        lines.append(
            f"{state} {zone['zone']:<{width}}  {zone['belief']:>6.0%}  {_local(zone['since'])}  {zone['reason']}"
        )
        lines += [f"{'':<8}   {_plain(detail)}" for detail in _details(zone)]
    if rest := status["matching"] - len(zones):
        lines.append(f"and {rest} more: --all lists them")
    return lines


def _details(zone: dict[str, Any]) -> list[str]:
    details = []
    if zone["incident"]:
        cleared = "; the evidence has cleared, so it can be reset" if zone["cleared"] else ""
        details.append(f"incident {zone['incident']}: {'' if zone['acknowledged'] else 'NOT '}acknowledged{cleared}")
    if zone["state"] != "normal":
        details += [f"{sensor['sensor']}: {_reading(sensor)}" for sensor in zone["alarmed"]]
    details += [f"{sensor['sensor']}: faulty, {sensor['reason'].replace('_', ' ')}" for sensor in zone["faulty"]]
    if rest := zone["faulty_count"] - len(zone["faulty"]):
        details.append(f"and {rest} more faulty")
    if zone["unheard_count"]:
        details.append(f"{zone['unheard_count']} of {zone['sensor_count']} sensors not heard from yet")
    if zone.get("sensitivity", "normal") != "normal":
        details.append(f"sensitivity is {zone['sensitivity']}")
    for shelf in zone["shelves"]:
        what = f"permit for {', '.join(shelf['kinds'])}" if shelf["kinds"] else f"{shelf['sensor'] or 'zone'} shelved"
        details.append(f"{what} by {shelf['by']} until {_local(shelf['until'])}")
    return details


def _reading(sensor: dict[str, Any]) -> str:
    if sensor["measure"] == "binary":
        return "in alarm"
    if sensor["measure"] == "score" or sensor["value"] is None:
        return f"p(fire) {sensor['p_fire'] or 0:.0%}"
    value = f"{sensor['value']:.4g} {sensor['unit'] or ''}".strip()
    return f"{value}, {'past' if sensor['past_level'] else 'short of'} its level of {sensor['alarm_at']:g}"


def _local(time: str) -> str:
    return datetime.fromisoformat(time).astimezone().strftime("%b %d %H:%M:%S")


def _plain(text: str) -> str:
    """Text that came from a device must not drive the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)
