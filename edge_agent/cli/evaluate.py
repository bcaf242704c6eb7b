"""edge-agent evaluate"""

from pathlib import Path

import click

from edge_agent.cli.options import json_option
from edge_agent.cli.study_output import FOLDER, echo_progress, echo_study
from edge_agent.evaluation.cases import load_cases, simulated_cases
from edge_agent.evaluation.runner import models_for
from edge_agent.evaluation.study import Study


@click.command()
@click.argument("folders", metavar="[RECORDINGS]...", nargs=-1, type=FOLDER)
@click.option("--simulated", is_flag=True, help="Use simulated fires and nuisances in place of recordings.")
@click.option(
    "--rooms", type=click.IntRange(1, 200), default=10, show_default=True, help="Simulated rooms of each sort."
)
@click.option("--models", "bundle", type=FOLDER, metavar="BUNDLE", help="Measure these models.")
@click.option(
    "-o",
    "--report",
    "report_path",
    type=click.Path(dir_okay=False, path_type=Path),
    default="evaluation.html",
    show_default=True,
    help="Where to write the HTML report.",
)
@click.option("--no-report", is_flag=True, help="Write no report, which is quicker.")
@json_option
def command(
    folders: tuple[Path, ...],
    simulated: bool,
    rooms: int,
    bundle: Path | None,
    report_path: Path,
    no_report: bool,
    as_json: bool,
) -> None:
    """Measure times to alarm and false alarms, beside other ways of fusing and the rules of conventional panels.

    RECORDINGS are folders with site.toml, readings.csv and truth.json, or folders that hold such folders.
    """
    if bool(folders) == simulated:
        raise click.UsageError("give either folders of labelled recordings or --simulated")
    cases = simulated_cases(rooms) if simulated else load_cases(folders)
    study = Study.run(cases, lambda case: models_for(case, [bundle] if bundle else []), not no_report, echo_progress)
    models = f"the models in {bundle}" if bundle else "the models that each site file names, or the shipped ones"
    echo_study(study, as_json, None if no_report else report_path, models)
