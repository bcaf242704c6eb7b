"""Turns results into what the daemon reads: a sensor's model, a zone's model, and CWF factors."""

import shutil
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from edge_agent.analysis.configurations import FusionClassifier
from edge_agent.analysis.cross_validation import Effort
from edge_agent.analysis.sensors import CLEAN, GlvqSettings, evaluate_alone, folds_of, make_glvq
from edge_agent.analysis.table import FIRE_CLASSES, FeatureTable, listed
from edge_agent.analysis.to_onnx import ensemble_to_onnx, glvq_to_onnx, with_glvq_head
from edge_agent.config.sensor import Sensor
from edge_agent.errors import InputError, RunError
from edge_agent.evaluation.folds import splits
from edge_agent.inference.features import FEATURES
from edge_agent.inference.model import Input, Model, open_session, write_model
from edge_agent.training.export import INPUT, OUTPUT

LEAST_PERFORMANCE = 0.75  # a model that is worse on left-out rows is not written


@dataclass(frozen=True)
class SensorExport:
    path: str
    performance: float  # balanced accuracy on left-out rows, before rejection
    theta: float
    rejected: float  # the share of left-out rows


@dataclass(frozen=True)
class ZoneExport:
    path: str
    method: str
    performance: float
    fire_rows_seen: float  # these two are shares of left-out rows
    quiet_rows_warned: float


def for_daemon(table: FeatureTable) -> FeatureTable:
    """The table with the classes no_fire and fire. Raises InputError unless the daemon could feed a model of it."""
    if unknown := [name for name in dict.fromkeys(table.features) if name not in FEATURES]:
        raise InputError(
            f"the daemon computes the features {', '.join(FEATURES)}, so it cannot run a model of {listed(unknown)}: "
            "export from labelled recordings"
        )
    is_fire = np.array([name.casefold() in ("fire", "1", "true") for name in table.classes])
    if not is_fire.any():
        raise InputError(f"the daemon needs a class named fire, and the labels are {listed(table.classes)}")
    return replace(table, labels=is_fire[table.labels].astype(np.intp), classes=FIRE_CLASSES)


def export_sensor(
    table: FeatureTable,
    sensor: Sensor,
    path: Path,
    settings: GlvqSettings,
    theta: float | None,
    network: Path | None = None,
) -> SensorExport:
    """`table` is the sensor's alone, and `network` is the model that gave a camera's embeddings.

    No `theta` means the one with the least cost on left-out rows.
    """
    if sensor.binary:
        raise InputError("it is an on/off detector, which makes its own decision")
    if sensor.is_camera and not network:
        raise InputError("a camera's model is fitted to its frames: export from labelled recordings")
    features = list(table.features if network else FEATURES)
    table = (table if network else for_daemon(table)).usable()
    alone = evaluate_alone(table, folds_of(table, settings))
    curve, performance = alone.curves[CLEAN], _good_enough(alone.accuracy[CLEAN])
    theta = curve.theta if theta is None else theta
    values = np.zeros((len(table.labels), len(features)))
    values[:, [features.index(name) for name in table.features]] = table.values
    model = make_glvq(table, settings.prototypes, settings.seed).set_params(sensors=None).fit(values, table.labels)
    keys: dict[str, Any] = {"kind": sensor.kind, "classes": [*FIRE_CLASSES, "reject"], "performance": performance}
    keys["description"] = f"GLVQ for {sensor.id}, rejecting under a margin of {theta:g}"
    if network:
        base = Model.load(network).manifest
        onnx = with_glvq_head(network.read_bytes(), model, theta, values)
        examples = [vector.input for vector in base.test_vectors]
        with _writing(path):
            write_model(path, onnx, examples, version=1, input=base.input, tolerance=base.tolerance, **keys)
    else:
        _write(path, glvq_to_onnx(model, theta, values), values[table.labels == 1], features, **keys)
    return SensorExport(str(path), performance, theta, round(1 - float(curve.kept[round(theta * 100)]), 3))


def export_zone(table: FeatureTable, method: str, path: Path, effort: Effort) -> ZoneExport:
    """`table` has been through `for_daemon` and `usable`."""

    def fit(rows: FeatureTable) -> FusionClassifier:
        model = FusionClassifier(method, rows.sensor_of, effort.trees, effort.shuffles, effort.seed)
        return model.fit(rows.values, rows.labels, rows.groups)

    guesses = np.empty_like(table.labels)
    for train, test in splits(table.labels, table.groups, effort.seed):
        guesses[test] = fit(table.rows(train)).predict(table.values[test])
    warned, seen = (round(float(guesses[table.labels == label].mean()), 3) for label in (0, 1))
    performance = _good_enough((seen + 1 - warned) / 2)
    onnx = ensemble_to_onnx(fit(table).ensemble_, table.values)
    fire = table.values[table.labels == 1]
    _write(path, onnx, fire, table.columns, kind="zone", description=method, performance=performance)
    return ZoneExport(str(path), method, performance, seen, warned)


def write_config(path: Path, keys_by_sensor: dict[str, dict[str, Any]], site_path: Path | None) -> None:
    """[[sensor]] tables with the given keys, or a copy of the site file with those keys set."""
    keys: dict[str, Any] = {"sensor": [{"id": sensor} for sensor in keys_by_sensor]}
    if site_path:
        keys = tomllib.loads(site_path.read_text(encoding="utf-8-sig"))
    for sensor in keys.get("sensor", []):
        if found := keys_by_sensor.get(sensor["id"]):
            sensor |= found | {"cwf": sensor.get("cwf", {}) | found["cwf"]}
    with _writing(path):
        path.touch()
        if site_path:
            shutil.copymode(site_path, path)  # it may hold a password
        path.write_text(tomli_w.dumps(keys), encoding="utf-8")


def _good_enough(performance: float) -> float:
    if performance < LEAST_PERFORMANCE:
        raise InputError(f"its balanced accuracy on left-out rows is {performance:.0%}, under {LEAST_PERFORMANCE:.0%}")
    return round(performance, 3)


def _write(path: Path, onnx: bytes, fire_rows: Any, features: list[str], **keys: Any) -> None:
    clean_air, schema = [0.0] * len(features), Input(name=INPUT, shape=[len(features)], features=features)
    if open_session(onnx).run([OUTPUT], {INPUT: schema.batch_of(clean_air)})[0][0, 1] > 0.5:
        raise InputError("the model takes clean air for a fire: add recordings of quiet days")
    examples = [clean_air, *np.nan_to_num(fire_rows[[0, -1]]).round(4).tolist()]
    with _writing(path):
        write_model(path, onnx, examples, version=1, input=schema, **keys)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror}") from None
