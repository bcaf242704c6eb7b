"""edge-agent report"""

import contextlib
from collections import defaultdict
from pathlib import Path
from urllib.parse import urlencode

import click
import orjson

from edge_agent.cli.agent_client import AgentClient
from edge_agent.cli.status import DEFAULT_URL
from edge_agent.config.site import Site, load_site
from edge_agent.daemon.log_report.content import Content, Stored, gather
from edge_agent.daemon.log_report.formats import FORMATS
from edge_agent.daemon.log_report.period import Period
from edge_agent.delivery.log_entries import history_entries
from edge_agent.delivery.logbook import WAITING
from edge_agent.delivery.wording import Wording
from edge_agent.errors import InputError, RunError
from edge_agent.events import parse_event
from edge_agent.store.incidents import Incident
from edge_agent.store.local_token import SERVICE_STATE_FOLDER, TOKEN_VARIABLE, find_token
from edge_agent.store.log_files import LogFiles
from edge_agent.store.records import read_stored

DEFAULT_OUTPUT = Path("log.html")
TIMEOUT_S = 120  # a busy gateway writes a report only in its spare time
_FOREIGN_SUFFIXES = ("pdf", "xls", "xlsx", "ods", "doc", "docx")


@click.command()
@click.option(
    "-c",
    "--config",
    "site_path",
    type=Path,
    metavar="SITE",
    help="The site file.",
)
@click.option("--url", metavar="URL", help=f"Default: {DEFAULT_URL}. A token is read from ${TOKEN_VARIABLE}.")
@click.option("--since", required=True, metavar="DATE", help="The first day, such as 2027-01-31, 31.1.2027 or 30d.")
@click.option("--until", metavar="DATE", help="The last day. Default: now.")
@click.option("-o", "--output", type=Path, metavar="FILE", help=f"A .html, .csv or .json. Default: {DEFAULT_OUTPUT}.")
@click.option("--csv", is_flag=False, flag_value="-", metavar="[FILE]", help="Print CSV, or write it to FILE.")
@click.option("--json", is_flag=False, flag_value="-", metavar="[FILE]", help="Print JSON, or write it to FILE.")
def command(
    site_path: Path | None, url: str | None, since: str, until: str | None, output: Path | None, **files: str | None
) -> None:
    """Write the site's log for an inspector or an insurer. With -c, the agent need not be running.

    It has every warning, incident, drill, test, shelf, permit and fault, and each zone's time protected.
    """
    if site_path and url:
        raise InputError("give either -c SITE or --url")
    targets = _targets(output, {name: file for name, file in files.items() if file})
    path = f"/api/report?{urlencode({'since': since, 'until': until or '', 'format': 'json'})}"
    if site_path:
        site = load_site(site_path, only=("site", "state_dir", "http", "timezone"))
        period = Period.parse(since, until, site.tzinfo)
        content = _from_agent(site, path) or _from_folder(site, site_path, period)
    else:
        content = AgentClient(url or DEFAULT_URL, find_token(None)).get(path, TIMEOUT_S)
    for name, target in targets:
        try:
            with click.open_file(target, "wb") as file:
                file.writelines(FORMATS[name].write(content))
        except OSError as error:
            raise InputError(f"cannot write {target}: {error.strerror}") from None
        if target != "-":
            click.echo(f"wrote {target}: {len(content['entries']):,} entries", err=True)
    for note in content["notes"]:
        click.echo(f"note: {note}", err=True)


def _targets(output: Path | None, files: dict[str, str]) -> list[tuple[str, str]]:
    """Each format with its file. The name of `output` says its format, or else a bare --csv or --json does."""
    printed = [name for name, file in files.items() if file == "-"]
    if len(printed) > 1:
        raise InputError("only one of --csv and --json can be printed: give the other a file")
    if output is None:
        return [*files.items()] or [("html", str(DEFAULT_OUTPUT))]
    suffix = output.suffix.lower().removeprefix(".")
    if suffix in _FOREIGN_SUFFIXES:
        raise InputError(f"cannot write a .{suffix}: write a .html and print it, or a .csv for a spreadsheet")
    name = suffix if suffix in FORMATS else printed[0] if printed else "html"
    return [(name, str(output)), *(each for each in files.items() if each != (name, "-"))]


def _from_agent(site: Site, path: str) -> Content | None:
    """Only the agent knows the last minutes, and a user may have its token and no access to its folder."""
    with contextlib.suppress(RunError):
        content: Content = AgentClient.for_site(site).get(path, TIMEOUT_S)
        return content if content["site"] == site.site and not content["too_large"] else None
    return None


def _from_folder(site: Site, site_path: Path, period: Period) -> Content:
    folders = [site.state_folder, *([] if site.state_dir else [SERVICE_STATE_FOLDER])]
    try:
        folder = next((each for each in folders if (each / "agent.db").exists() or (each / "log").is_dir()), None)
        if folder is None:
            raise RunError(f"no agent answers at {site.http.address}, and there is no log in {site.state_folder}")
        stored: defaultdict[str, list[bytes]] = defaultdict(list)
        for (collection, _), value in (records := read_stored(folder)).items():
            stored[collection] += [value] if value else []
        if ("agent", "logged") not in records:
            stored[WAITING] += _history(stored, site, site_path)
        return gather(site, LogFiles(folder), stored, period)
    except OSError as error:
        raise RunError(f"cannot read {error.filename}: {error.strerror}: run this as the agent's user") from None


def _history(stored: Stored, site: Site, site_path: Path) -> list[bytes]:
    """Of a state folder on which only release 0.1.0 has run."""
    with contextlib.suppress(InputError):  # the sensors only add units and levels
        site = load_site(site_path)
    actions = map(parse_event, map(orjson.loads, stored["actions"]))
    incidents = map(Incident.from_record, map(orjson.loads, stored["incidents"]))
    return [*map(orjson.dumps, history_entries(actions, incidents, Wording(site)))]
