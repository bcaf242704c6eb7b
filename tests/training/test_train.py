import json
import shutil

import numpy as np
import pytest
from click.testing import CliRunner

from edge_agent.cli.main import cli
from edge_agent.config.site import parse_site
from edge_agent.evaluation.cases import load_cases, simulated_cases
from edge_agent.evaluation.runner import measure, models_for
from edge_agent.evaluation.simulation.frames import rgb_frame
from edge_agent.evaluation.simulation.plant import simulate
from edge_agent.inference.bundle import SHIPPED, load_models
from edge_agent.ingest.recording import RecordingWriter
from edge_agent.training import scalar, shipped
from edge_agent.training.head_learner import embeddings_in_recording
from edge_agent.training.labels import QUIET, Examples
from edge_agent.training.learners import ScalarLearner
from edge_agent.training.retrain import current_model, gather, left_out_groups, retrain


@pytest.fixture(autouse=True)
def few_simulated_rooms(monkeypatch):
    monkeypatch.setattr("edge_agent.training.retrain.SIMULATED_ROOMS", 2)


def train(*arguments):
    return CliRunner().invoke(cli, ["train", *map(str, arguments)], catch_exceptions=False)


def write_rooms(folder, *courses):
    for number, course in enumerate(courses):
        simulate(course, 7000 + number, period=10).write(folder / f"{course}{number}")
    return folder


def write_pictures(folder, fires, quiet):
    for name, count, size in (("fire", fires, 0.6), ("No Fire", quiet, 0)):
        (folder / name).mkdir(parents=True)
        for number in range(count):
            (folder / name / f"{number}.jpg").write_bytes(rgb_frame(size, number))
    return folder


def test_train_compares_on_left_out_recordings_and_writes_a_bundle_that_a_site_loads(tmp_path):
    data, old = write_rooms(tmp_path / "data", "smouldering", "flaming", "clean_air"), tmp_path / "old"
    old.mkdir()
    for name in ("heat.onnx", "heat.json"):
        shutil.copy(SHIPPED / name, old)
    result = train(data, "--kind", "gas", "--models", old, "--out", tmp_path / "new", "--json")
    figures = json.loads(result.stdout)
    assert figures["written"] == ["gas"]
    assert figures["end_to_end"]["left_out_recordings"]["candidate"]["confirmed"] == 2
    assert "fitting without 1 of 3" in result.stderr
    models = load_models(parse_site(simulate("clean_air", 0).keys | {"models": str(tmp_path / "new")}))
    assert models["gas"].manifest.version == current_model("gas", []).manifest.version + 1
    assert models["heat"].name == str(tmp_path / "new/heat.onnx")
    assert "already holds models" in train(data, "--out", tmp_path / "new").stderr


def test_a_single_quiet_recording_gives_a_model_that_still_finds_fires(tmp_path):
    result = train(write_rooms(tmp_path / "data", "clean_air"), "--kind", "gas", "--out", tmp_path / "new")
    assert result.exit_code == 0
    assert "nothing can be left out" in result.stdout
    fires = [case for case in simulated_cases(2) if case.course == "smouldering"]
    assert all(outcome.fire_s for outcome in measure(fires, [tmp_path / "new"]))


def test_a_correction_keeps_the_current_models_answers_away_from_the_nuisance(tmp_path):
    (learner,) = gather(load_cases([write_rooms(tmp_path / "data", "exhaust", "exhaust")]), ["gas"], correct=True)
    fire = np.float32([[1.5, 1.4, 0.1, 0.4, 1.2, 0.01, 0.2, 0.1]])
    assert learner.fit(tmp_path, 2).p_fire(fire) == learner.current.p_fire(fire)


def test_a_model_that_is_worse_end_to_end_is_not_written(tmp_path):
    cases = load_cases([write_rooms(tmp_path / "data", "smouldering", "clean_air")])

    class Deaf(ScalarLearner):
        def fit(self, folder, version, without=(), performance=None):
            rows = scalar.sample(scalar.simulated_examples(), "gas")
            labels = (rows.features[:, 0] > 1.5).astype(np.int8)
            return scalar.write("gas", rows._replace(labels=labels), folder, version, 0.9)

    result = retrain([Deaf("gas", [], current_model("gas", []))], cases, tmp_path / "new")
    assert "the fire alarm" in " ".join(result.refused["gas"])
    assert not (tmp_path / "new").exists()


def test_a_broken_sensor_far_past_its_level_teaches_the_model_nothing(tmp_path):
    features = np.tile(np.float32([2, 2, 0, 0, 0, 0.01, 0, 1]), (500, 1))
    examples = [Examples("heat", f"day{n}", features, np.full(500, QUIET, np.int8)) for n in range(30)]
    model = ScalarLearner("heat", examples, current_model("heat", [])).fit(tmp_path, 2)
    assert model.p_fire(features[:1])[0] > 0.9


def test_each_recording_is_left_out_once_and_changes_only_the_other_fits(tmp_path):
    cases = load_cases([write_rooms(tmp_path / "data", "flaming", "flaming", "sun", "sun")])
    (learner,) = gather(cases, ["heat"])
    folds = left_out_groups([learner], 2)
    assert sorted(name for fold in folds for name in fold) == [case.name for case in cases]
    assert all(sum(name.startswith("flaming") for name in fold) == 1 for fold in folds)
    (never_saw,) = gather([case for case in cases if case.name not in folds[0]], ["heat"])
    hashes = [
        one.fit(tmp_path, 2, out).manifest.sha256 for one, out in ((learner, folds[0]), (never_saw, ()), (learner, ()))
    ]
    assert hashes[0] == hashes[1] != hashes[2]


def test_a_kind_that_the_recordings_lack_is_named(tmp_path):
    simulate("flaming", 1, kinds=["smoke"]).write(tmp_path / "a")
    result = train(tmp_path / "a", "--kind", "gas", "--cross-validate")
    assert (result.exit_code, "no readings to fit gas" in result.stderr) == (2, True)


def test_a_cameras_head_is_fitted_from_folders_of_pictures(tmp_path):
    result = train(write_pictures(tmp_path / "pictures", 2, 2), "--kind", "rgb", "--out", tmp_path / "new", "--json")
    left_out = json.loads(result.stdout)["left_out_examples"]["rgb"]["candidate"]
    assert left_out == {"fires": 2, "found": 2, "quiet": 2, "mistaken": 0}
    assert current_model("rgb", [tmp_path / "new"]).manifest.sha256 != current_model("rgb", []).manifest.sha256


def test_pictures_without_a_fire_get_a_clear_message(tmp_path):
    pictures = write_pictures(tmp_path / "pictures", 0, 2)
    assert "needs examples of fire" in train(pictures, "--kind", "rgb", "--out", tmp_path / "new").stderr
    assert "--kind rgb or --kind ir" in train(pictures, "--out", tmp_path / "new").stderr


def test_a_frame_of_a_fire_that_is_out_of_view_is_not_labelled_fire(tmp_path):
    (tmp_path / "site.toml").write_text('site="s"\n[[sensor]]\nid="cam"\nzone="a"\nkind="rgb"\ntopic="cam"\nperiod=60')
    (tmp_path / "truth.json").write_text('{"expect": "fire", "not_before_s": 30}')
    site = parse_site({"site": "s"})
    with RecordingWriter(tmp_path / "readings.csv", site) as writer:
        for number, size in enumerate([0, 0, 0.6, 0.8]):
            writer.write_frame(60 * number, "cam", rgb_frame(size, number))
    (case,) = load_cases([tmp_path])
    assert [frame.fire for frame in embeddings_in_recording(case, "rgb", models_for(case))] == [False, True, True]


def test_the_shipped_recipe_never_fits_on_the_measured_recording_or_on_other_sets(tmp_path, monkeypatch):
    for name in ("nist-a", "nist-b", "office"):
        simulate("flaming", len(name), kinds=["heat"], period=10).write(tmp_path / "recordings" / name)
    fitted_on, sample = [], scalar.sample

    def watched(examples, *arguments):
        fitted_on.append({example.group for example in examples if not example.group.startswith("simulated")})
        return sample(examples, *arguments)

    monkeypatch.setattr(scalar, "sample", watched)
    assert shipped.cross_validate(tmp_path, False, print).score("agent").noticed == 3
    assert train(tmp_path, "--shipped", "--kind", "heat", "--out", tmp_path / "models").exit_code == 0
    assert fitted_on == [{"nist-b"}, {"nist-a"}, {"nist-a", "nist-b"}, {"nist-a", "nist-b"}]


@pytest.mark.parametrize("options", [[], ["--out", "x", "--cross-validate"], ["--out", "x", "--report", "r.html"]])
def test_options_that_do_not_fit_together_are_refused(tmp_path, options):
    assert train(tmp_path, *options).exit_code == 2
