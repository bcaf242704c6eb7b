"""`edge-agent advise`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from edge_agent.analysis.advice import Advice, measured_advice, predicted_advice
from edge_agent.analysis.reader import load
from edge_agent.analysis.table import FeatureTable
from edge_agent.cli.analysis_options import echo_rows, named, output_option, source_options, worker_options
from edge_agent.cli.options import echo_json, json_option
from edge_agent.errors import InputError


@click.command()
@source_options
@click.option("--measure", is_flag=True, help="Cross-validate every method, instead of predicting the best.")
@output_option("--export", help="Measure, and write the winner as a zone's ONNX model.")
@click.option("--repeats", type=click.IntRange(1, 1000), default=5, show_default=True, help="Of three folds each.")
@click.option("--trees", type=click.IntRange(1, 1000), default=20, show_default=True, help="In each small forest.")
@click.option("--shuffles", type=click.IntRange(1, 1000), default=3, show_default=True, help="Tried on inner folds.")
@click.option("--rows", type=click.IntRange(30), default=1500, show_default=True, help="A larger table is sampled.")
@worker_options
@json_option
def command(
    paths: tuple[Path, ...],
    zone: str | None,
    failed: tuple[str, ...],
    report: Path | None,
    measure: bool,
    export: Path | None,
    jobs: int | None,
    dask: str | None,
    as_json: bool,
    **effort: int,
) -> None:
    """Find out which fusion method suits a table, or folders of labelled recordings."""
    if export and export.suffix != ".onnx":
        raise InputError("--export names a file that ends in .onnx; its manifest is written beside it")
    table, recordings = load(paths, zone)
    if (
        export
        and recordings
        and (cameras := [s.id for s in recordings.sensors if s.is_camera and s.id in table.sensors])
    ):
        if len(cameras) == len(table.sensors):
            raise InputError("a zone's model takes no pictures, and this zone has only cameras")
        table = table.without(cameras).noting(f"Left out, as a zone's model takes no pictures: {', '.join(cameras)}.")
    table = table.without(failed)
    advice = _measure(table, export, jobs, dask, effort) if measure or export else predicted_advice(table.usable())
    if as_json:
        echo_json(advice.as_json())
    else:
        click.echo("\n".join([advice.answer, *advice.reasons]))
        if advice.rows:
            echo_rows([advice.header, *advice.rows])
        for note in advice.notes:
            click.echo(note)
    if report:
        advice.write_report(report, named(paths))


def _measure(
    table: FeatureTable, export: Path | None, jobs: int | None, dask: str | None, keys: dict[str, Any]
) -> Advice:
    from edge_agent.analysis.cross_validation import Effort
    from edge_agent.analysis.deploy import export_zone, for_daemon
    from edge_agent.analysis.parallel import workers

    effort = Effort(**keys)
    table = (for_daemon(table) if export else table).usable().sample(effort.rows, effort.seed)
    with workers(jobs or -1, dask):
        advice = measured_advice(table, effort)
    if export:
        try:
            model = export_zone(table, advice.best, export, effort)
        except InputError as error:
            raise InputError(f"the winner, {advice.best}, was not exported: {error}") from None
        advice.details["model"] = asdict(model)
        advice.notes.append(
            f"Wrote {export}. On left-out rows it saw {model.fire_rows_seen:.0%} of the fire and warned on "
            f"{model.quiet_rows_warned:.1%} of the quiet ones. Name it as `model` in the zone's [[zone]] table."
        )
    return advice
