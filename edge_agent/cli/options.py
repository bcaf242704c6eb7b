"""Options and output that commands share."""

from pathlib import Path
from typing import Any

import click
import orjson

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

site_option = click.option(
    "-c", "--config", "site_path", required=True, type=click.Path(path_type=Path), metavar="SITE", help="The site file."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def echo_json(value: Any) -> None:
    """One line of JSON on standard output."""
    click.echo(orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY))
