"""From simulated recordings to files that the real engine runs."""

import io
import json
import math
import shutil

import numpy as np
import pytest
from PIL import Image
from support.tables import answer, run, simulated_table, write_table

from edge_agent.analysis.recordings import Recordings
from edge_agent.config.site import load_site, parse_site
from edge_agent.evaluation.replay import Replay
from edge_agent.evaluation.simulation.plant import simulate
from edge_agent.inference.bundle import load_models

KINDS = ("smoke", "gas", "heat")


def room(course, seed=100):
    return simulate(course, seed, KINDS, period=20, seconds=2400)


def replay(site, readings):
    traces = []
    session = Replay(site, load_models(site), traces.append)
    states = [(event.t, event.state) for event in session.run([readings]) if event.type == "zone"]
    return session.engine, states, traces


def first(states, *wanted):
    return min((t for t, state in states if state in wanted), default=math.inf)


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recordings")
    for seed, course in enumerate(["flaming", "smouldering", "clean_air"] * 2):
        room(course, seed).write(folder / f"{course}-{seed}")
    return folder


@pytest.fixture(scope="module")
def tuned(recordings, tmp_path_factory):
    """The site file that `sensors` writes, with a GLVQ model and factors for each sensor."""
    folder = tmp_path_factory.mktemp("tuned")
    shutil.copy(recordings / "flaming-0/site.toml", folder)
    (folder / "site.toml").chmod(0o600)
    outputs = ["--export", folder / "models", "--write-config", folder / "new.toml", "-c", folder / "site.toml"]
    found = answer("sensors", recordings, "--repeats", 1, "--theta", 0.6, *outputs)
    assert (folder / "new.toml").stat().st_mode & 0o777 == 0o600
    return load_site(folder / "new.toml"), found


def test_exported_glvq_models_find_a_fire_and_a_rejection_is_ignorance(tuned):
    site, found = tuned
    assert all(sensor.model for sensor in site.sensor), found["notes"]
    fire = room("smouldering")
    _, states, traces = replay(site, fire.readings)
    assert fire.not_before_s < first(states, "warning", "fire") <= first(states, "fire") < math.inf
    trace = traces[0]
    rejected = np.isnan(trace.p_fire) & (trace.weight == 1) & (np.array(trace.sensors) == "smoke")
    assert rejected.any()
    assert not trace.masses[3][:, rejected].any()
    assert first(replay(site, room("clean_air").readings)[1], "warning", "fire") == math.inf


def test_the_written_factors_reach_the_engine(tuned):
    site, found = tuned
    engine, _, _ = replay(site, room("clean_air").readings[:30])
    for sensor, factors in found["cwf"].items():
        assert factors.items() <= engine.factors(sensor).items()


def test_the_exported_winner_warns_early_and_delays_no_alarm(recordings, tmp_path):
    path = tmp_path / "zone.onnx"
    found = answer("advise", recordings, "--export", path, "--repeats", 1, "--trees", 4, "--shuffles", 1, "--jobs", 1)
    assert found["model"]["method"] == found["best"]
    fire, quiet = room("smouldering"), room("clean_air")
    # With the fusion's own warning set high, an early one can only be the model's.
    keys = {"zone": [{"id": "room", "model": str(path)}]}
    late = fire.keys | {"fusion": {"warning_belief": 0.999, "fire_belief": 0.999}}
    plain, advised = (replay(parse_site(site), fire.readings)[1] for site in (late, late | keys))
    assert fire.not_before_s < first(advised, "warning") < first(plain, "warning", "fire")
    assert first(advised, "fire") == first(plain, "fire") < math.inf
    assert first(replay(parse_site(quiet.keys | keys), quiet.readings)[1], "warning") == math.inf


def test_a_recording_of_other_sensors_is_left_out_with_a_note(recordings, tmp_path):
    simulate("flaming", 0, ["flame"], period=60).write(tmp_path / "elsewhere")
    table = Recordings.load([recordings, tmp_path]).table()
    assert table.sensors == list(KINDS)
    assert len(set(table.groups)) == 6
    assert "elsewhere" in table.notes[0]


def test_what_the_daemon_could_not_use_is_refused(recordings, tmp_path):
    table, site = write_table(tmp_path / "t.csv", simulated_table()), recordings / "flaming-0/site.toml"
    before = site.read_text()
    for arguments, cause in [
        (["advise", table, "--export", tmp_path / "z.onnx"], "cannot run a model of f0, f1"),
        (["sensors", table, "--export", tmp_path], "give the site file"),
        (["sensors", recordings, "--write-config", site], "holds more than factors"),
        (["sensors", recordings, "-c", site, "--write-config", site], "would replace the site file"),
        (["sensors", recordings, "--zone", "rooms"], "did you mean 'room'"),
        (["sensors", recordings / "flaming-0"], "too few groups"),
        (["sensors", table, "--report", tmp_path / "no/r.html"], "there is no folder"),
    ]:
        result = run(*arguments)
        assert result.exit_code == 2
        assert cause in result.stderr
    assert site.read_text() == before


def picture(rng, glow):
    pixels = rng.integers(40, 110, (24, 32, 3), np.uint8)
    pixels[6:20, 10:22] = pixels[6:20, 10:22] * (1 - glow) + np.array([255, 150, 20]) * glow
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def test_a_camera_is_evaluated_on_its_embeddings_and_gets_a_glvq_head(tmp_path):
    rng = np.random.default_rng(0)
    for name in "abc":
        (folder := tmp_path / name).mkdir()
        (folder / "site.toml").write_text('site = "s"\n[[sensor]]\nid = "cam"\nzone = "z"\nkind = "rgb"\ntopic = "c"')
        (folder / "truth.json").write_text(json.dumps({"expect": "fire", "not_before_s": 50}))
        for number in range(10):
            (folder / f"{number}.png").write_bytes(picture(rng, float(number >= 5)))
        (folder / "readings.csv").write_text("time,cam\n" + "".join(f"{10 * n},{n}.png\n" for n in range(10)))
    outputs = ["--export", tmp_path / "m", "-c", folder / "site.toml", "--write-config", folder / "new.toml"]
    found = answer("sensors", tmp_path, "--repeats", 1, "--prototypes", 1, "--theta", 0.4, "--jobs", 1, *outputs)
    assert found["cwf"]["cam"]["performance"] > 0.9
    site = load_site(folder / "new.toml")
    camera = Replay(site, load_models(site)).cameras["cam"]
    scores = [camera.score(picture(rng, glow), 10.0 * n, True).p_fire for n, glow in enumerate(np.linspace(0, 1, 9))]
    assert scores[0] < 0.2
    assert scores[-1] > 0.8
    assert np.isnan(scores).any()
