"""What `sensors` and `advise` share."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from edge_agent.cli.listing import aligned

F = TypeVar("F", bound=Callable[..., Any])


def _folder_exists(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    if path and not path.absolute().parent.is_dir():
        raise click.BadParameter(f"there is no folder {path.parent}")
    return path


def output_option(*names: str, help: str) -> Callable[[F], F]:
    """A file to write, checked before the long work starts."""
    kind = click.Path(dir_okay=False, writable=True, path_type=Path)
    return click.option(*names, type=kind, callback=_folder_exists, metavar="FILE", help=help)


def _all_of(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


source_options: Callable[[Any], Any] = _all_of(
    click.argument("paths", metavar="TABLE|FOLDER...", nargs=-1, required=True, type=click.Path(True, path_type=Path)),
    click.option("--zone", help="The zone that the recordings' truth speaks of, if their site has several."),
    click.option("--failed", multiple=True, metavar="SENSOR", help="Answer as if this sensor had failed. Repeatable."),
    click.option("--seed", type=click.IntRange(0, 2**31), default=0, show_default=True),
    output_option("-o", "--report", help="Write an HTML report with plots."),
)
worker_options: Callable[[Any], Any] = _all_of(
    click.option("--jobs", type=click.IntRange(1), help="Processes to use. Default: up to one per core."),
    click.option("--dask", metavar="ADDRESS", help="Run on the Dask cluster whose scheduler is at this address."),
)


def named(paths: Sequence[Path]) -> str:
    return paths[0].resolve().name + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")


def echo_rows(rows: Sequence[Sequence[str]]) -> None:
    for line in aligned(rows):
        click.echo(line)
