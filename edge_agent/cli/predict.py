"""`edge-agent predict`: score pictures or thermal frames, each by itself."""

from pathlib import Path

import click

from edge_agent.cli.options import echo_json, json_option
from edge_agent.config.sensor import Sensor
from edge_agent.config.units import RADIOMETRIC_UNITS, canonical_unit
from edge_agent.errors import InputError
from edge_agent.inference.bundle import load_model, model_path
from edge_agent.readings import CAMERA_KINDS, Invalid, Kind
from edge_agent.vision.camera import Camera
from edge_agent.vision.frames import read_frame_file


@click.command()
@click.option(
    "--kind", required=True, type=click.Choice(CAMERA_KINDS, case_sensitive=False), help="The kind of camera."
)
@click.option("--unit", metavar="|".join(RADIOMETRIC_UNITS), help="What a thermal pixel holds. Arrays default to degC.")
@click.option("--models", type=click.Path(path_type=Path), help="A bundle to use in place of the shipped models.")
@json_option
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
def command(kind: Kind, unit: str | None, models: Path | None, as_json: bool, files: tuple[str, ...]) -> None:
    """Give the probability of fire in each FILE. One that cannot be read is named, and the rest are still scored."""
    if unit and (kind != "ir" or canonical_unit(unit) not in RADIOMETRIC_UNITS):
        raise InputError(f"--unit goes with --kind ir, and is one of {', '.join(RADIOMETRIC_UNITS)}")
    sensor = Sensor(id=kind, zone=kind, kind=kind, topic=kind, unit=unit, learn_scene=False)
    model = load_model(model_path(kind, [models] if models else []), kind)
    failures = 0
    for file in files:
        try:
            score = Camera(sensor, model).score(read_frame_file(Path(file)), now=0, calm=False)
        except InputError as error:
            score = Invalid(str(error))
        if isinstance(score, Invalid):
            failures += 1
            click.echo(f"error: {file}: {score.reason}", err=True)
        elif as_json:
            peak = {} if score.peak is None else {"peak": round(score.peak, 1)}
            echo_json({"file": click.format_filename(file), "p_fire": round(score.p_fire, 6), **peak})
        else:
            hottest = "" if score.peak is None else f"  (hottest {score.peak:.1f} °C)"
            verdict = "fire" if score.p_fire > 0.5 else "no fire"
            click.echo(f"{score.p_fire:.3f}  {verdict:7}  {click.format_filename(file)}{hottest}")
    if failures:
        raise click.exceptions.Exit(2)
