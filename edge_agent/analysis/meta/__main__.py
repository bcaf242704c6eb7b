"""Rebuilds the shipped meta-model: python -m edge_agent.analysis.meta DATA --work FOLDER."""

import json
from pathlib import Path

import click

from edge_agent.analysis.meta.build import derived_sets, meta_row, write_meta
from edge_agent.analysis.meta.prediction import FOLDER
from edge_agent.analysis.parallel import run_all, workers

FOLDER_PATH = click.Path(file_okay=False, path_type=Path)


@click.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--work", required=True, type=FOLDER_PATH, help="Keeps each set's result, so that a stopped build goes on."
)
@click.option("--out", type=FOLDER_PATH, default=FOLDER, help="Default: into the package.")
@click.option("--jobs", type=click.IntRange(1), help="Processes to use. Default: up to one per core.")
@click.option("--dask", metavar="ADDRESS", help="Run on the Dask cluster whose scheduler is at this address.")
def main(data: Path, work: Path, out: Path, jobs: int | None, dask: str | None) -> None:
    """DATA holds tables/ and recordings/, as docs/advisor.md describes."""
    with workers(jobs or -1, dask):
        rows = run_all("measuring sets", meta_row, [(derived, work) for derived in derived_sets(data)])
    click.echo(json.dumps(write_meta(rows, out), indent=1))


if __name__ == "__main__":
    main()
