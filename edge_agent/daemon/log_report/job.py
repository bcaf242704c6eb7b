"""Writes a report for the running agent, in a process of its own: it delays no alarm, and its memory goes with it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from edge_agent.config.site import parse_site
from edge_agent.daemon.log_report.content import gather
from edge_agent.daemon.log_report.formats import FORMATS
from edge_agent.daemon.log_report.period import Period
from edge_agent.errors import RefusedError
from edge_agent.fleet.jobs import serve
from edge_agent.store.log_files import LogFiles

MOST_BYTES = 16e6  # of log, since a caller such as `report --url` parses the whole answer at once


def _write(request: dict[str, Any]) -> Iterator[bytes] | str:
    """The report, or why there is none."""
    site, files, period = parse_site(request["site"]), LogFiles(Path(request["folder"])), Period(**request["period"])
    stored = {name: [record.encode() for record in records] for name, records in request["stored"].items()}
    try:
        return FORMATS[request["format"]].write(gather(site, files, stored, period, MOST_BYTES))
    except RefusedError as error:
        return str(error)
    except OSError as error:
        return f"cannot read the log: {error.strerror}"


if __name__ == "__main__":
    serve(_write)
