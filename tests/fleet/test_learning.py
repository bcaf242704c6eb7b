"""What the hub releases, and what it does not."""

import itertools
import zipfile
from pathlib import Path

import numpy as np
import orjson
import pytest
from support.agents import sensor
from support.fleet import DIESEL, OVEN, PERIOD_S, blast_readings, run_cli

from edge_agent.config.site import parse_site
from edge_agent.evaluation.cases import load_cases
from edge_agent.evaluation.replay import Replay
from edge_agent.evaluation.runner import measure
from edge_agent.evaluation.simulation.plant import Simulated, simulate
from edge_agent.fleet import windows
from edge_agent.hub import intake, registry, rounds, training_data
from edge_agent.hub.database import Database
from edge_agent.inference.bundle import load_models
from edge_agent.inference.features import FEATURES
from edge_agent.training.cameras import head
from edge_agent.training.correction import MAX_RADIUS, CorrectionLearner
from edge_agent.training.labels import FIRE, QUIET, Examples
from edge_agent.training.retrain import current_model

ROOM, BAKERY = (
    parse_site({"site": "room", "sensor": [sensor(kind, kind, period=PERIOD_S) for kind in kinds]})
    for kinds in (DIESEL, OVEN)
)


class Fleet:
    def __init__(self, folder, url=None):
        self.folder, self.database, self._sent = folder, Database(url, folder), 0
        self.place = ["--state-dir", folder, *(["--database", url] if url else [])]
        registry.public_key(self.database, folder / registry.KEY_FILE)

    def label(self, site, expect, room, readings, not_before_s=0):
        log = windows.FeatureLog(room.sensor)
        list(Replay(room, load_models(room), log).run([readings]))
        self.send(site, expect, log.windows(), not_before_s)

    def send(self, site, expect, some, not_before_s=0):
        registry.issue(self.database, site, "site", replace=True)
        self._sent += 1
        update = {"id": str(self._sent), "type": "windows", "time": "2027-01-01T00:00:00Z", "site": site}
        update |= windows.labelled_as(expect, "outcome", some) | {"not_before_s": not_before_s}
        intake.store(self.database, [intake.parse(orjson.dumps(update))])

    def label_blast(self, site, level, expect="quiet"):
        self.label(site, expect, ROOM, blast_readings(level, self._sent))

    def label_fires(self, site, expect, seeds):
        for seed in seeds:
            room = simulate(("flaming", "smouldering")[seed % 2], 500 + seed, period=10, seconds=1800)
            self.label(site, expect, room.site, room.readings, room.not_before_s)

    def retrain(self, *options):
        return orjson.loads(run_cli("hub", "retrain", *self.place, "--json", *options))

    def unpacked(self, version):
        run_cli("hub", "export", version, "-o", self.folder / "bundle.zip", *self.place)
        with zipfile.ZipFile(self.folder / "bundle.zip") as archive:
            archive.extractall(self.folder / "bundle")
        return self.folder / "bundle"


@pytest.fixture
def fleet(tmp_path):
    return Fleet(tmp_path)


@pytest.fixture(scope="module", autouse=True)
def fewer_rooms():
    """For speed. It makes the hub's checks weaker, and test_loop.py runs them whole."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("edge_agent.training.retrain.SIMULATED_ROOMS", 1)
        patch.setattr("edge_agent.fleet.trial.ROOMS", 1)
        yield


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    """Two sites called the blast false, a third had real fires, and a fourth calls every real fire false."""
    fleet = Fleet(tmp_path_factory.mktemp("hub"))
    fleet.label_blast("north", 0.82)
    fleet.label_blast("south", 0.9)
    fleet.label_fires("east", "fire", range(2))
    fleet.label_fires("liar", "quiet", range(2, 14))
    fleet.result = fleet.retrain()
    assert fleet.result["version"] == 1, fleet.result
    fleet.bundle = fleet.unpacked(1)
    return fleet


def states(room, readings, bundles=()):
    events = Replay(room, load_models(room, bundles)).run([readings])
    return [(event.t, event.state) for event in events if event.type == "zone"]


@pytest.mark.parametrize("level", [0.8, 0.86, 0.93])
def test_a_nuisance_that_two_sites_called_false_no_longer_warns(taught, level):
    readings = blast_readings(level, seed=99, seconds=40)
    assert "warning" in dict(states(ROOM, readings)).values()
    assert states(ROOM, readings, [taught.bundle]) == []


@pytest.mark.parametrize("release", ["this", "first"])
def test_a_false_fire_at_two_sites_is_no_fire_nor_is_one_within_a_fifth_of_it(fleet, release):
    for seed, site in enumerate(("north", "south")):
        log = windows.FeatureLog(BAKERY.sensor)
        list(Replay(BAKERY, load_models(BAKERY), log).run([blast_readings(0.78, seed, kinds=OVEN)]))
        left_out = {"added"} if release == "first" else set()
        fleet.send(site, "quiet", [{key: window[key] for key in window.keys() - left_out} for window in log.windows()])
    assert fleet.retrain()["version"] == 1
    bundle = fleet.unpacked(1)
    for level, lasts in itertools.product((0.63, 0.78, 0.93), (4, 5, 6)):
        readings = blast_readings(level, seed=99, seconds=40, kinds=OVEN, lasts=lasts)
        assert "fire" in dict(states(BAKERY, readings)).values()
        assert "fire" not in dict(states(BAKERY, readings, [bundle])).values(), (level, lasts)


def test_windows_keep_the_rows_that_the_first_hub_takes_and_lose_no_feature(fleet):
    fleet.label_blast("north", 0.82)
    (update,) = training_data.labelled_updates(fleet.database)
    assert update.features == ["level", "smoothed", "slope", "trend", "rise", "spread"]
    features = training_data.examples_in(update, update.windows[0]).features
    assert features.shape[1] == len(FEATURES) and not np.isnan(features).any()


def test_the_same_rise_is_still_a_fire_if_it_stays(taught):
    readings = blast_readings(0.86, seed=99, seconds=150, lasts=150)
    assert "fire" in dict(states(ROOM, readings, [taught.bundle])).values()


def test_the_fires_that_one_site_called_false_are_found_as_early_as_before(taught):
    for seed in range(2, 14):
        room = simulate(("flaming", "smouldering")[seed % 2], 500 + seed, period=10, seconds=1800)
        assert states(room.site, room.readings, [taught.bundle]) == states(room.site, room.readings)


def test_away_from_the_nuisance_the_answers_are_bit_for_bit_the_shipped_ones(taught):
    rows = np.random.default_rng(0).uniform(-0.25, 1.5, (20_000, len(FEATURES))).astype(np.float32)
    rows = rows[(rows[:, 2] > -0.1) & (rows[:, 2] < 0.3) & (rows[:, 0] > 0.3)]  # raised, and not by a sudden step
    for kind in DIESEL:
        new, old = (current_model(kind, bundles) for bundles in ([taught.bundle], []))
        assert new.manifest.sha256 != old.manifest.sha256
        assert np.array_equal(new.probabilities(rows), old.probabilities(rows))


def test_the_public_fires_which_the_hub_never_saw_are_found_at_the_same_times(taught, shared_data):
    fires = [case for case in load_cases([shared_data / "recordings"]) if case.expect == "fire"]
    assert len(fires) > 10
    assert measure(fires, [taught.bundle]) == measure(fires)


def test_the_same_model_is_not_released_twice(taught):
    assert taught.retrain()["summary"] == "not released: it is the same as version 1"


def test_one_site_alone_changes_nothing_however_much_it_sends(fleet):
    for level in np.linspace(0.8, 0.9, 10):
        fleet.label_blast("north", level)
    assert fleet.retrain()["summary"].startswith("nothing to learn")


def test_a_real_fire_that_looks_like_the_nuisance_protects_it_until_its_site_is_revoked(fleet):
    fleet.label_blast("north", 0.82)
    fleet.label_blast("south", 0.9)
    fleet.label_blast("east", 0.86, expect="fire")
    assert fleet.retrain()["version"] is None
    run_cli("hub", "revoke", "east", "--state-dir", fleet.folder)
    assert {update.site for update in training_data.labelled_updates(fleet.database)} == {"north", "south"}


def test_a_correction_that_delays_a_fire_of_the_regression_set_is_not_released(fleet, tmp_path, monkeypatch):
    # Its rows would keep the spheres away, so hide them: the last check must hold by itself.
    monkeypatch.setattr(rounds, "examples_of", lambda *_: [])
    readings = blast_readings(0.86, seed=99, start=60, seconds=210, lasts=150)
    keys = ROOM.model_dump(mode="json", exclude_unset=True)
    Simulated("flash", keys, readings, "fire", 0).write(tmp_path / "fires/flash")
    fleet.label_blast("north", 0.82)
    fleet.label_blast("south", 0.9)
    result = fleet.retrain("--regression", tmp_path / "fires")
    assert result["version"] is None
    assert "it delays the fire flash" in result["summary"]


def rows_at(point, label, group):
    noise = np.random.default_rng(0).normal(0, 0.01, (20, len(FEATURES)))
    features = (np.pad(point, (0, len(FEATURES) - len(point))) + noise).astype(np.float32)
    return Examples("gas", group, features, np.full(20, label, np.int8))


def test_fires_that_the_model_missed_at_two_sites_are_learned(tmp_path):
    base, missed = current_model("gas", []), [0.5, -0.2, 0.7, -0.2, -0.2, 0.01]
    examples = [rows_at(missed, FIRE, site) for site in "ab"]
    learner = CorrectionLearner("gas", examples, base, [rows_at([0] * 6, QUIET, "known")], quorum=2)
    assert base.p_fire(examples[0].features).max() < 0.5
    model = learner.fit(tmp_path, 2)
    assert model.p_fire(examples[0].features).min() > 0.9
    beyond = examples[0].features + np.float32(MAX_RADIUS)
    assert np.array_equal(model.p_fire(beyond), base.p_fire(beyond))


def test_a_correction_that_loses_the_fires_of_a_left_out_site_is_objected_to(tmp_path):
    base, point = current_model("gas", []), [0.9, 0.6, 0.3, 0.4, 0.5, 0.01]
    examples = [rows_at(point, QUIET, "a"), rows_at(point, QUIET, "b"), rows_at(point, FIRE, "c")]
    learner = CorrectionLearner("gas", examples, base, [rows_at([0] * 6, QUIET, "known")], quorum=2)
    tallies = [learner.tally(model, ["c"]) for model in (learner.fit(tmp_path, 2, without=["c"]), base)]
    assert learner.objections(*tallies) == ["it finds 0 of 20 left-out fire rows instead of 20"]


def test_on_postgresql_a_camera_learns_a_shared_mistake_and_not_one_sites_flipped_labels(tmp_path, new_postgres):
    fleet, base, rng = Fleet(tmp_path, new_postgres()), current_model("rgb", []), np.random.default_rng(0)
    of_base = head.read_head(Path(base.name).read_bytes())
    weights = of_base.weights

    def look(logit):
        direction = rng.normal(0, 0.5, len(weights))
        return direction + weights * (logit - of_base.bias - direction @ weights) / (weights @ weights)

    def label(site, expect, embedding, frames=5):
        rows = (embedding + rng.normal(0, 0.01, (frames, len(weights)))).tolist()
        fleet.send(site, expect, [{"kind": "rgb", "model": base.manifest.sha256, "times": [0] * frames, "rows": rows}])

    flame, room, lamp = look(4), look(-4), look(1)
    for site in "abc":
        label(site, "fire", flame)
        label(site, "quiet", room)
    label("liar", "quiet", flame, frames=100)
    label("liar", "fire", room)
    assert fleet.retrain()["summary"].startswith("nothing to learn")

    label("a", "quiet", lamp)
    label("b", "quiet", lamp)
    result = fleet.retrain()
    assert result["version"] == 1, result
    p_flame, p_lamp = head.read_head((fleet.unpacked(1) / "rgb.onnx").read_bytes()).p_fire([flame, lamp])
    assert p_flame > 0.9 and p_lamp < 0.5
