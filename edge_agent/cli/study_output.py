"""Output that `evaluate` and `train` share."""

from pathlib import Path

import click

from edge_agent.cli.options import echo_json
from edge_agent.evaluation import tables
from edge_agent.evaluation.study import Study

FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


def echo_progress(line: str) -> None:
    click.echo(line, err=True)


def echo_table(table: tables.TextTable) -> None:
    lines = [table.header, *table.rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for first, *rest in lines:
        click.echo("  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]))


def echo_study(study: Study, as_json: bool, report_path: Path | None, models: str) -> None:
    """The figures come first, so that they are not lost if the report cannot be written."""
    if as_json:
        echo_json(study.as_json())
    else:
        click.echo("\n".join(tables.answer(study)) + "\n")
        echo_table(tables.overview(study))
        click.echo("\n".join(["", "Each term, against the agent without it:", *tables.effects(study)]))
    if report_path:
        from edge_agent.evaluation.study_report import build_report

        build_report(study, models).write(report_path)
        echo_progress(f"Wrote the report to {report_path}")
