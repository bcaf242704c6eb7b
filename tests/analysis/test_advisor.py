import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from sklearn.utils.estimator_checks import check_estimator
from support.tables import answer, run, simulated_table, write_table

from edge_agent.analysis import advice
from edge_agent.analysis.configurations import EnsembleFitter, FusionClassifier
from edge_agent.analysis.cross_validation import Effort, compare, holm, measure
from edge_agent.analysis.extractors import facial_features, gas_features, inertial_features
from edge_agent.analysis.meta import build, measurements, prediction, sets
from edge_agent.analysis.methods import METHODS
from edge_agent.analysis.reader import read_table
from edge_agent.analysis.signature import NAMES, signature
from edge_agent.analysis.table import FeatureTable, columns_by_sensor
from edge_agent.analysis.to_onnx import ensemble_to_onnx
from edge_agent.inference.model import open_session

QUICK = Effort(repeats=1, trees=3, shuffles=2)
QUICKLY = ["--repeats", 1, "--trees", 2, "--shuffles", 2]


def test_inertial_features_of_a_known_window():
    found = inertial_features([[[3, 4, 0], [6, 8, 0], [9, 12, 0]]])[0]
    root = np.sqrt(2 / 3)
    np.testing.assert_allclose(found, [6, 8, 0, 3 * root, 4 * root, 0, 9, 12, 0, 1, 0, 0, 10, 5 * root, 30, 5])


def test_gas_features_of_a_pulse():
    alphas = np.array([0.001, 0.01, 0.1])
    np.testing.assert_allclose(gas_features([2, 12, 2]), [10, 5, *(10 * alphas), *(-10 * alphas**2)])


def test_facial_features_ignore_where_the_face_is_and_slide_by_one_frame():
    frames = np.random.default_rng(0).normal(size=(5, 12, 3))
    frames[0, 3:6, :2] = [[0, 3], [0, 0], [4, 0]]
    views, moved = facial_features(frames, 2), facial_features(frames + np.array([50, -9, 0]), 2)
    assert [view.shape for view in views.values()] == [(4, 12), (4, 6), (4, 24)]
    assert (views["distance"][0, 4], views["angle"][0, 0]) == pytest.approx((4, np.pi / 2))
    np.testing.assert_allclose(np.hstack(list(moved.values())), np.hstack(list(views.values())))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_a_configuration_passes_scikit_learns_checks():
    check_estimator(FusionClassifier("stacking", trees=2, random_state=0))


@pytest.mark.parametrize("classes", [2, 3])
def test_every_configuration_learns_and_exports(classes):
    table = simulated_table(400, classes, a=(2.5, 3), b=(2.5, 3), c=(1, 3))
    table.values[::11, 0] = np.nan
    train, test = table.rows(np.arange(200)), table.rows(np.arange(200, 400))
    fits = EnsembleFitter(train.values, train.labels, classes, None, columns_by_sensor(table.sensor_of, 9), 6, 2, 0)
    for method in METHODS:
        session = open_session(ensemble_to_onnx(fits.ensemble(method), table.values))
        guesses = session.run(None, {"features": test.values.astype(np.float32)})[0].argmax(axis=1)
        assert (guesses == test.labels).mean() > 0.85, method


def test_no_method_scores_above_chance_when_only_the_group_gives_the_label_away():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(80), 4)
    table = FeatureTable.of(rng.normal(size=(80, 3))[groups], ["a.x", "a.y", "b.x"], groups % 2, groups)
    assert measure(table, QUICK).mean(axis=0).max() < 0.68
    assert measure(replace(table, groups=None), QUICK)[:, 0].mean() > 0.85


def test_trying_many_shuffles_does_not_flatter_them():
    scores = measure(simulated_table(90, a=(0, 12)), Effort(repeats=1, trees=1, shuffles=25)).mean(axis=0)
    assert scores[list(METHODS).index("voting_shuffled")] < 0.6


def test_holm_adjusts_step_by_step():
    np.testing.assert_allclose(holm(np.array([0.04, 0.01, 0.03, 0.5])), [0.09, 0.04, 0.09, 0.5])


def test_only_a_steady_gain_displaces_aggregation():
    scores = np.random.default_rng(0).normal(0.8, 0.01, (15, len(METHODS)))
    assert compare(np.ones_like(scores)).best == compare(scores).best == "aggregation"
    scores[0, 1] += 1
    scores[:, 3:] -= 0.1
    assert compare(scores).best == "aggregation"
    scores[:, 2] += 0.03
    assert compare(scores).better == ["voting"]


def test_the_signature_has_one_length_and_no_unit():
    table = simulated_table()
    np.testing.assert_allclose(signature(replace(table, values=table.values * 1e4 - 3)), signature(table), atol=1e-9)
    assert np.isfinite(signature(simulated_table(a=(1, 1)))).sum() == len(signature(table)) == len(NAMES)


def test_measuring_gives_every_methods_accuracy_and_a_report(tmp_path):
    path = write_table(tmp_path / "t.csv", simulated_table())
    found = answer("advise", path, "--measure", *QUICKLY, "--jobs", 1, "--report", tmp_path / "r.html")
    assert list(found["accuracy"]) == list(METHODS)
    assert found["accuracy"][found["best"]] > 0.9
    assert "<svg" in (tmp_path / "r.html").read_text()
    without = answer("advise", path, "--measure", *QUICKLY, "--jobs", 1, "--failed", "strong")
    assert without["accuracy"]["aggregation"] < 0.8


def test_a_dask_cluster_gives_the_same_answer(tmp_path):
    distributed = pytest.importorskip("distributed")
    command = ["advise", write_table(tmp_path / "t.csv", simulated_table(60)), "--measure", *QUICKLY]
    options = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, **options) as cluster:
        assert answer(*command, "--dask", cluster.scheduler_address) == answer(*command, "--jobs", 1)
        assert cluster.scheduler.n_tasks > 0


def test_a_prediction_loads_no_training_library_and_says_that_a_table_is_unfamiliar(tmp_path):
    path = write_table(tmp_path / "t.csv", simulated_table(600, 40, **{f"s{n}": (0, 1) for n in range(60)}))
    command = [sys.executable, "-X", "importtime", "-m", "edge_agent", "advise", path]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "sklearn" not in result.stderr
    assert "scipy" not in result.stderr
    assert "unlike anything" in result.stdout
    assert "recommend measuring" in result.stdout


def test_a_failed_sensor_changes_what_the_meta_model_sees(tmp_path):
    path = write_table(tmp_path / "t.csv", simulated_table())
    failed = answer("advise", path, "--failed", "strong", "--report", tmp_path / "r.html")
    assert failed == answer("advise", write_table(tmp_path / "u.csv", simulated_table().without(["strong"])))
    assert failed["distance"] != answer("advise", path)["distance"]
    assert "did you mean 'strong'" in run("advise", path, "--failed", "stronk").stderr


@pytest.mark.parametrize("learnable", [True, False])
def test_a_prediction_becomes_the_advice_only_if_it_held_for_sources_left_out(tmp_path, monkeypatch, learnable):
    monkeypatch.setattr(build, "SEEDS", 1)
    monkeypatch.setattr(build, "TREES", 10)
    rows = []
    for number in range(24):
        apart, source = 4 * (number % 2), build.PAPER_SOURCES[number // 8]
        best = "voting" if (apart if learnable else source == "gas") else "aggregation"
        row = {"source": source, "name": str(number), "best": best, "best_of_eight": best}
        row["signature"] = signature(simulated_table(seed=number, a=(apart, 4))).tolist()
        rows.append(row | {"accuracy": [0.9 if method == best else 0.8 for method in METHODS]})
    build.write_meta(rows, tmp_path)
    monkeypatch.setattr(prediction.predict_method, "__defaults__", (tmp_path,))
    found = advice.predicted_advice(simulated_table(seed=1, a=(4, 4)))
    assert (found.best, found.details["recommend_measuring"]) == (
        ("voting", False) if learnable else ("aggregation", True)
    )


def test_a_stopped_build_measures_only_what_is_missing(tmp_path):
    derived = sets.DerivedSet("simulated", "one", simulated_table(30))
    first = measurements.scores_of(derived, tmp_path, QUICK)
    (kept,) = tmp_path.iterdir()
    kept.write_text("[[0.123]]")
    assert measurements.scores_of(derived, tmp_path, QUICK).tolist() == [[0.123]]
    assert measurements.scores_of(derived._replace(table=simulated_table(32)), tmp_path, QUICK).shape == first.shape


def test_the_shipped_meta_data_is_of_todays_sets_and_signature(shared_data):
    meta = json.loads((prediction.FOLDER / prediction.META_DATA).read_text())
    sources = [row["source"] for row in meta["sets"]]
    assert [sources.count(source) for source in build.PAPER_SOURCES] == [36, 17, 40]
    assert meta["methods"] == list(METHODS)
    for derived in (
        next(sets.gas_sets(read_table(shared_data / "tables/gas-month36.csv.gz"))),
        next(sets.facial_sets(shared_data / "tables/facial-expressions.npz")),
    ):
        found = prediction.predict_method(derived.table.usable())
        assert (found.nearest, found.familiar) == (derived.name, True)
        assert found.distance < 0.05
