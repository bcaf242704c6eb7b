import tomllib
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import check_grad
from sklearn.utils.estimator_checks import check_estimator
from support.tables import answer, ask_oracle, run, simulated_table, write_table

from edge_agent.analysis.glvq import GLVQ, _Cost
from edge_agent.analysis.noise import NOISES, with_noise
from edge_agent.analysis.rejection import THETAS, RejectCurve
from edge_agent.analysis.sensors import CLEAN, GlvqSettings, evaluate_sensors
from edge_agent.analysis.table import FeatureTable
from edge_agent.analysis.to_onnx import glvq_to_onnx
from edge_agent.config.sensor import Factors
from edge_agent.inference.model import open_session

QUICK = GlvqSettings(repeats=1)


def xor(rows=300):
    values = np.random.default_rng(0).normal(size=(rows, 3))
    return FeatureTable.of(values, ["a.x", "b.x", "noise.x"], (values[:, 0] > 0) ^ (values[:, 1] > 0))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_glvq_passes_scikit_learns_checks():
    check_estimator(GLVQ(random_state=0, max_iter=15))


def test_the_gradient_is_that_of_the_cost():
    rng = np.random.default_rng(0)
    share = np.array([[0.5, 0.5, 0, 0, 0, 0], [0, 0, 1 / 3, 1 / 3, 1 / 3, 0], [0] * 6])
    x = rng.normal(size=(40, 6)) * share.any(axis=0)
    cost = _Cost(x, np.arange(40) % 3, np.full(40, 1 / 40), share, rng.normal(size=(3, 2, 6)), 6.0, 0.01)
    at = cost.start() + rng.normal(0, 0.3, len(cost.start()))
    assert check_grad(lambda p: cost(p)[0], lambda p: cost(p)[1], at) < 1e-5


def test_several_prototypes_solve_what_one_cannot():
    table = xor()
    one, two = (
        GLVQ(n, random_state=0).fit(table.values, table.labels).score(table.values, table.labels) for n in (1, 4)
    )
    assert one < 0.75
    assert two > 0.9


def test_glvq_is_as_accurate_as_sklvq(tmp_path):
    table = simulated_table(1200, classes=3, a=(1.5, 3), b=(1, 4))
    x, y = table.values, table.labels
    script = """import sklvq, warnings; warnings.simplefilter('ignore')
model = sklvq.GLVQ(solver_type='lbfgs', prototype_n_per_class=2, random_state=0).fit(given['x'][:600], given['y'][:600])
found['accuracy'] = model.score(given['x'][600:], given['y'][600:])"""
    theirs = ask_oracle(script, tmp_path, x=x, y=y)["accuracy"]
    assert GLVQ(2, random_state=0).fit(x[:600], y[:600]).score(x[600:], y[600:]) > theirs - 0.02


@pytest.mark.parametrize(("rows", "apart", "width"), [(240, 2.5, 2), (60, 2, 40), (300, 0.8, 1), (200, 8, 3)])
def test_a_sensor_of_pure_noise_gets_under_five_percent_and_is_removable(rows, apart, width):
    found = evaluate_sensors(simulated_table(rows, real=(apart, 3), noise=(0, width)), QUICK)
    assert found.contribution["noise"] < 0.05
    assert found.removable == ["noise"]
    assert sum(found.contribution.values()) == pytest.approx(1)


def test_shares_depend_neither_on_units_nor_on_repeating_features():
    table = simulated_table()
    expected = evaluate_sensors(table, QUICK).contribution
    assert list(expected) == ["strong", "weak", "noise"]
    rescaled = replace(table, values=table.values * [1e-9, 1e-9, 1e200, -50, 1, 1] + [0, 0, 0, 273, 1e4, 0])
    columns = [0, 1, *[2, 3] * 10, 4, 5]
    names = [f"{table.sensor_of[column]}.f{number}" for number, column in enumerate(columns)]
    for changed in rescaled, FeatureTable.of(table.values[:, columns], names, table.labels):
        assert evaluate_sensors(changed, QUICK).contribution == pytest.approx(expected, abs=0.01)


def test_one_wild_value_does_not_cost_a_sensor_its_share():
    table = simulated_table()
    table.values[7, :2] = 65535
    assert evaluate_sensors(table, QUICK).contribution["strong"] > 0.6


def test_sensors_that_tell_only_together_are_both_kept():
    found = evaluate_sensors(xor(), QUICK)
    assert min(found.contribution["a"], found.contribution["b"]) > 0.3
    assert found.removable == ["noise"]


def test_only_one_of_two_twins_is_removable():
    table = simulated_table(a=(3, 2))
    found = evaluate_sensors(
        FeatureTable.of(np.tile(table.values, 2), ["a.x", "a.y", "b.x", "b.y"], table.labels), QUICK
    )
    assert found.contribution["a"] == pytest.approx(0.5, abs=0.01)
    assert len(found.removable) == 1


def test_a_table_of_noise_alone_is_called_so():
    found = evaluate_sensors(simulated_table(a=(0, 2), b=(0, 2)), QUICK)
    assert "better than chance" in found.notes[0]
    assert not found.removable


def test_rejects_are_counted_as_true_or_wrong():
    curve = RejectCurve.of(np.array([0.055, 0.155, 0.5, 0.9]), np.array([False, True, True, True]))
    assert (THETAS[0], THETAS[-1], curve.theta) == (0, 0.8, 0.06)
    assert [(curve.true_rejects[i], curve.wrong_rejects[i]) for i in (0, 10, 20, 80)] == [
        (0, 0),
        (1, 0),
        (1, 1),
        (1, 2),
    ]
    assert (curve.accuracy[0], curve.accuracy[10], curve.kept[10]) == (0.75, 1, 0.75)


def test_rejection_raises_accuracy_and_noise_lowers_it():
    alone = evaluate_sensors(simulated_table(900, a=(2, 2)), QUICK).alone["a"]
    assert alone.curves[CLEAN].accuracy[40] > alone.curves[CLEAN].accuracy[0] + 0.02
    assert 0.7 < alone.factors["noise"] < 0.99


@pytest.mark.parametrize("name", NOISES)
def test_noise_follows_the_unit_and_leaves_gaps_alone(name):
    values = np.random.default_rng(0).normal(size=(400, 2))
    values[0, 0] = np.nan
    noisy, in_other_unit = (with_noise(name, v, v, np.random.default_rng(1)) for v in (values, values * 1024))
    np.testing.assert_allclose(in_other_unit, noisy * 1024)
    assert np.isnan(noisy).sum() == 1
    assert 0.2 < np.nanstd(noisy - values) < 0.8


def test_the_export_rejects_the_unsure_but_not_a_larger_fire_than_it_has_seen():
    labels = np.arange(200) % 2
    values = (labels + np.random.default_rng(0).normal(0, 0.1, 200))[:, None]
    model = GLVQ(1).fit(values, labels)
    session = open_session(glvq_to_onnx(model, 0.5, values))
    answers = session.run(None, {"features": np.array([[0], [0.5], [1], [1000]], np.float32)})[0]
    assert answers.argmax(axis=1).tolist() == [0, 2, 1, 1]


def test_the_command_prints_shares_and_writes_factors_and_a_report(tmp_path):
    table = simulated_table(**{"<b>": (2.5, 2), "_weak.one": (1, 2), "dead": (0, 1)})
    table.values[:, -1], table.values[::9, 0] = 7, np.nan
    path, config, report = write_table(tmp_path / "t.csv", table), tmp_path / "cwf.toml", tmp_path / "r.html"
    found = answer("sensors", path, "--repeats", 1, "--write-config", config, "--report", report)
    assert list(found["contribution"]) == ["<b>", "_weak.one", "dead"]
    assert found["contribution"]["dead"] == 0 < found["spread"]["<b>"]
    assert len(found["alone"]["<b>"]["reject"]["poisson"]["true_rejects"]) == len(found["thetas"])
    factors = {keys["id"]: Factors(**keys["cwf"]) for keys in tomllib.loads(config.read_text())["sensor"]}
    assert factors["<b>"].performance > factors["_weak.one"].performance > 0.6
    assert "&lt;b&gt;" in report.read_text()
    assert "<b>" not in report.read_text()
    assert run("sensors", path, "--repeats", 1, "--failed", "<b>").stdout.startswith("_weak.one contributes most")


def test_no_sensor_is_named_the_most_important_when_none_beats_chance(tmp_path):
    path = write_table(tmp_path / "noise.csv", simulated_table(rows=24, a=(0, 2), b=(0, 2)))
    text = run("sensors", path, "--repeats", 1).stdout
    assert text.startswith("These rows do not show which sensors matter")
    assert "contributes most" not in text
