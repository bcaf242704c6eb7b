"""edge-agent train"""

import logging
from pathlib import Path

import click
import tomli_w

from edge_agent.cli.options import echo_json, json_option
from edge_agent.cli.study_output import FOLDER, echo_progress, echo_study, echo_table
from edge_agent.config.sensor import Sensor
from edge_agent.config.units import RADIOMETRIC_UNITS
from edge_agent.errors import RunError
from edge_agent.evaluation.cases import Case, load_cases
from edge_agent.evaluation.outcome import Totals, first_few
from edge_agent.evaluation.tables import NONE, TOTALS_HEADER, TextTable, totals_cells
from edge_agent.readings import CAMERA_KINDS, KINDS, Kind
from edge_agent.training import retrain, shipped
from edge_agent.training.learners import Confusion
from edge_agent.training.retrain import PictureFolders, RetrainResult


@click.command()
@click.argument("folders", metavar="DATA...", nargs=-1, required=True, type=FOLDER)
@click.option(
    "-o", "--out", type=click.Path(file_okay=False, path_type=Path), metavar="BUNDLE", help="A new folder to write to."
)
@click.option(
    "--kind",
    "kinds",
    type=click.Choice(KINDS, case_sensitive=False),
    multiple=True,
    help="Fit only this kind. Repeatable. Default: each that the data has.",
)
@click.option(
    "--models", "bundle", type=FOLDER, metavar="BUNDLE", help="The current models. Default: the shipped ones."
)
@click.option(
    "--unit", type=click.Choice(list(RADIOMETRIC_UNITS), case_sensitive=False), help="What a thermal pixel holds."
)
@click.option("--correct", is_flag=True, help="Keep each scalar model, and mend it only where the data shows it wrong.")
@click.option("--force", is_flag=True, help="Also write models that are worse than the current ones.")
@click.option("--cross-validate", is_flag=True, help="Leave each recording out in turn, report, and write no model.")
@click.option(
    "--shipped", "public", is_flag=True, help="Use the shipped models' recipe. DATA is the public data folder."
)
@click.option(
    "--report", type=click.Path(dir_okay=False, path_type=Path), help="An HTML report, with --shipped --cross-validate."
)
@json_option
def command(
    folders: tuple[Path, ...],
    out: Path | None,
    kinds: tuple[Kind, ...],
    bundle: Path | None,
    unit: str | None,
    correct: bool,
    force: bool,
    cross_validate: bool,
    public: bool,
    report: Path | None,
    as_json: bool,
) -> None:
    """Fit models to your own data, compare them with the current ones, and write a bundle that `run` loads.

    DATA are labelled recordings, folders that hold them, or folders of pictures with the subfolders fire and no_fire.
    Exits 1, and writes nothing, if every new model is worse than the current one.
    """
    if bool(out) == cross_validate:
        raise click.UsageError("give either --out BUNDLE, to write models, or --cross-validate, to only measure")
    if report and not (public and cross_validate):
        raise click.UsageError("--report goes with --shipped --cross-validate; for a bundle, use evaluate --models")
    if public:
        if len(folders) > 1 or bundle or unit or correct or (kinds and cross_validate):
            raise click.UsageError(
                "--shipped takes one folder, no --models, --unit or --correct, and --kind with --out"
            )
        _by_shipped_recipe(folders[0], out, kinds or KINDS, report, as_json)
        return
    retrain.check_destination(out)
    cases, pictures = _find_data(folders, kinds, unit)
    current = [bundle] if bundle else list(dict.fromkeys(case.site.models for case in cases if case.site.models))
    learners = retrain.gather(cases, kinds, current, pictures, echo_progress, correct)
    folds = max(len(cases), retrain.FOLDS) if cross_validate else retrain.FOLDS
    result = retrain.retrain(learners, cases, out, current, folds=folds, force=force, progress=echo_progress)
    if as_json:
        echo_json(result.as_json())
    else:
        _echo_result(result, out)
    if out and not result.written:
        raise RunError("no new model is as good as the current one, so nothing was written: keep the current models")


def _by_shipped_recipe(
    data: Path, out: Path | None, kinds: tuple[Kind, ...], report: Path | None, as_json: bool
) -> None:
    if out is None:
        study = shipped.cross_validate(data, report is not None, echo_progress)
        echo_study(study, as_json, report, "models fitted without the recording that they are measured on")
        return
    logging.getLogger("edge_agent.training").setLevel(logging.INFO)
    shipped.rebuild(data, out, kinds, echo_progress)
    if as_json:
        echo_json({"format": 1, "written": kinds})
    else:
        click.echo(f"Wrote {', '.join(kinds)} to {out}.")


def _find_data(
    folders: tuple[Path, ...], kinds: tuple[Kind, ...], unit: str | None
) -> tuple[list[Case], PictureFolders | None]:
    of_pictures = [folder for folder in folders if _holds_pictures(folder)]
    cases = load_cases(folder for folder in folders if folder not in of_pictures)
    if not of_pictures:
        return cases, None
    cameras = set(kinds).intersection(CAMERA_KINDS)
    if len(cameras) != 1:
        raise click.UsageError(f"{of_pictures[0]} holds pictures: say which camera's, with --kind rgb or --kind ir")
    kind = cameras.pop()
    return cases, PictureFolders(of_pictures, Sensor(id=kind, zone=kind, kind=kind, topic=kind, unit=unit))


def _holds_pictures(folder: Path) -> bool:
    """Recordings may be sorted into a folder named fire, too."""
    return any(folder.glob("*[Ff][Ii][Rr][Ee]/")) and not any(folder.rglob("truth.json"))


def _echo_result(result: RetrainResult, out: Path | None) -> None:
    if result.tallies:
        rows = [
            [f"{kind}: {side}", *_tally_cells(tally)]
            for kind, both in result.tallies.items()
            for side, tally in zip(("new", "current"), both, strict=True)
        ]
        echo_table(TextTable(["Left-out rows or pictures", "Fires found", "Quiet taken for fire"], rows))
    else:
        click.echo("With a single recording nothing can be left out, so the gain on other days is unknown.")
    if result.checks:
        rows = [
            [f"{name}: {side}", *totals_cells(Totals.of(outcomes))]
            for name, check in result.checks.items()
            for side, outcomes in zip(("new", "current"), check, strict=True)
        ]
        click.echo()
        echo_table(TextTable(["End to end", *TOTALS_HEADER], rows))
    click.echo()
    for kind, version in result.versions.items():
        if reasons := result.refused.get(kind):
            click.echo(f"{kind}: worse than the current model: {first_few(reasons)}")
        else:
            price = ", but for the wait below" * result.waits
            click.echo(f"{kind}: version {version} is not worse than the current model{price}")
    if result.waits:
        click.echo(
            "The false fire began as real ones do. Such a rise still warns, and is now a fire only once it outgrows "
            "the false one or passes the alarm levels. The simulated rooms above show what that costs."
        )
    if out and result.written:
        click.echo(f"Wrote {', '.join(result.written)}. To use the bundle, put this at the top of the site file:")
        click.echo(tomli_w.dumps({"models": str(out.absolute())}), nl=False)


def _tally_cells(tally: Confusion) -> list[str]:
    shares = (tally.recall, tally.fires), (tally.false_share, tally.quiet)
    return [NONE if share is None else f"{share:.1%} of {count:,}" for share, count in shares]
