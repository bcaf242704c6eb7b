"""`edge-agent sensors`."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click

from edge_agent.analysis.deploy import SensorExport, export_sensor, write_config
from edge_agent.analysis.parallel import workers
from edge_agent.analysis.reader import load
from edge_agent.analysis.rejection import THETAS
from edge_agent.analysis.sensors import CLEAN, GlvqSettings, SensorEvaluation, evaluate_sensors
from edge_agent.analysis.table import FeatureTable, listed
from edge_agent.cli.analysis_options import echo_rows, named, output_option, source_options, worker_options
from edge_agent.cli.options import EXISTING_FILE, echo_json, json_option
from edge_agent.config.sensor import Sensor
from edge_agent.config.site import load_site
from edge_agent.errors import InputError

PARALLEL_FROM_VALUES = 50_000  # under this, starting processes takes longer than the work


@click.command()
@source_options
@output_option("--write-config", "config", help="Write each sensor's CWF factors as TOML.")
@click.option("-c", "--config", "site_path", type=EXISTING_FILE, metavar="SITE", help="Write them into a copy of this.")
@click.option("--export", type=click.Path(file_okay=False, path_type=Path), help="Write each sensor's GLVQ model here.")
@click.option("--theta", type=click.FloatRange(0, 0.8), help="Their reject threshold. Default: the best for each.")
@click.option("--prototypes", type=click.IntRange(1, 100), default=3, show_default=True, help="For each class.")
@click.option("--repeats", type=click.IntRange(1, 1000), default=2, show_default=True, help="Of three seeds and folds.")
@click.option("--rows", type=click.IntRange(30), default=4000, show_default=True, help="A larger table is sampled.")
@worker_options
@json_option
def command(
    paths: tuple[Path, ...],
    zone: str | None,
    failed: tuple[str, ...],
    report: Path | None,
    config: Path | None,
    site_path: Path | None,
    export: Path | None,
    theta: float | None,
    rows: int,
    jobs: int | None,
    dask: str | None,
    as_json: bool,
    **keys: int,
) -> None:
    """Find out which sensors matter, from a table or from folders of labelled recordings."""
    settings, known = GlvqSettings(**keys), _sensors_of(site_path, config)
    table, recordings = load(paths, zone)
    table = table.without(failed).sample(rows, settings.seed)
    if site_path and not known.keys() & set(table.sensors):
        raise InputError(f"{site_path} has none of the sensors {listed(table.sensors)}")
    if export and not (recordings or site_path):
        raise InputError("--export must know each sensor's kind: give the site file with -c")
    with workers(jobs or (-1 if table.values.size >= PARALLEL_FROM_VALUES else 1), dask):
        found = evaluate_sensors(table, settings)
    if recordings:
        found.notes.append("This holds for the recorded fires only: a sensor that none of them reached looks useless.")
    models = {}
    if export:
        sensors = [s for s in (recordings.sensors if recordings else known.values()) if s.id in found.alone]
        tables = [(s, recordings.table_of(s) if recordings else table.only([s.id])) for s in sensors]
        models = _export(tables, recordings.networks if recordings else {}, export, settings, theta, found.notes)
    if config:
        write_config(config, _config_keys(found, models, config), site_path)
    if as_json:
        echo_json(_as_json(found) | {"models": {sensor: asdict(model) for sensor, model in models.items()}})
    else:
        _echo_text(found)
    if report:
        from edge_agent.analysis.sensor_report import write_report

        write_report(report, named(paths), found, _answer(found))


def _sensors_of(site_path: Path | None, config: Path | None) -> dict[str, Sensor]:
    if site_path and config:
        if config.resolve() == site_path.resolve():
            raise InputError("--write-config would replace the site file and lose its comments: name a new file")
        if config.absolute().parent.resolve() != site_path.absolute().parent.resolve():
            raise InputError("--write-config must name a file beside the site file, so that its relative paths hold")
    elif config and config.exists() and not _is_ours(config):
        raise InputError(f"{config} holds more than factors: name a new file, and give the site file with -c")
    return {sensor.id: sensor for sensor in load_site(site_path).sensor} if site_path else {}


def _is_ours(config: Path) -> bool:
    return b"zone" not in {line.partition(b"=")[0].strip() for line in config.read_bytes().splitlines()}


def _export(
    tables: list[tuple[Sensor, FeatureTable]],
    networks: dict[str, Path],
    folder: Path,
    settings: GlvqSettings,
    theta: float | None,
    notes: list[str],
) -> dict[str, SensorExport]:
    models, refusals = {}, []
    for sensor, table in tables:
        path = folder / f"glvq-{quote(sensor.id, safe='')}.onnx"
        try:
            model = models[sensor.id] = export_sensor(table, sensor, path, settings, theta, networks.get(sensor.id))
            notes.append(
                f"Wrote {path}: {model.performance:.0%} right, {model.rejected:.0%} rejected at θ = {model.theta:g}."
            )
        except InputError as error:
            refusals.append(f"No model for {sensor.id}: {error}.")
    if not models:
        raise InputError("\n".join(["--export wrote nothing", *refusals]))
    notes += refusals
    return models


def _config_keys(found: SensorEvaluation, models: dict[str, SensorExport], config: Path) -> dict[str, dict[str, Any]]:
    keys: dict[str, dict[str, Any]] = {sensor: {"cwf": alone.factors} for sensor, alone in found.alone.items()}
    for sensor, model in models.items():
        keys[sensor]["model"] = os.path.relpath(model.path, config.absolute().parent)
    return keys


def _answer(found: SensorEvaluation) -> str:
    if len(found.uninformative) == len(found.contribution):
        return "These rows do not show which sensors matter: there are too few, or the sensors do not follow the label."
    first, share = next(iter(found.contribution.items()))
    removal = "No sensor could be removed without a loss."
    if found.removable:
        removal = f"Could be removed together, leaving {found.accuracy_without:.1%}: {listed(found.removable, 40)}."
    return (
        f"{first} contributes most ({share:.0%}). Balanced accuracy on left-out rows is {found.accuracy:.1%}. {removal}"
    )


def _echo_text(found: SensorEvaluation) -> None:
    rows = [["Sensor", "Share", "Alone", "Noise factor", ""]]
    for sensor, share in found.contribution.items():
        factors = found.alone[sensor].factors if sensor in found.alone else None
        alone = [f"{factors['performance']:.1%}", f"{factors['noise']:.2f}"] if factors else ["", ""]
        remark = "may be chance" if sensor in found.uninformative else "removable" * (sensor in found.removable)
        rows.append([sensor, f"{share:.1%} ± {found.spread[sensor]:.1%}", *alone, remark])
    click.echo(_answer(found))
    echo_rows(rows)
    for note in found.notes:
        click.echo(note)


def _as_json(found: SensorEvaluation) -> dict[str, Any]:
    summary = {key: value for key, value in vars(found).items() if key != "alone"}
    alone = {
        sensor: {
            "accuracy": one.accuracy,
            "theta": one.curves[CLEAN].theta,
            "reject": {name: vars(curve) for name, curve in one.curves.items()},
        }
        for sensor, one in found.alone.items()
    }
    return summary | {"cwf": {s: one.factors for s, one in found.alone.items()}, "thetas": THETAS, "alone": alone}
