import json
import subprocess
import sys

import pytest
import tomli_w
from click.testing import CliRunner
from support.rooms import analog, binary, camera

from edge_agent.cli.main import COMMANDS, cli
from edge_agent.evaluation.simulation.frames import rgb_frame
from edge_agent.evaluation.simulation.plant import FIRES, NUISANCES, simulate


def run(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)


def write_site(folder, *sensors, **keys):
    (folder / "site.toml").write_text(tomli_w.dumps({"site": "a", "state_dir": "state", "sensor": sensors} | keys))
    return folder / "site.toml"


def replayed(folder, name="readings.csv.gz"):
    result = run("replay", "-c", folder / "site.toml", folder / name, "--json")
    assert result.exit_code == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(name):
    assert run(name, "--help").stdout.startswith("Usage:")


def test_help_imports_nothing_heavy():
    code = "import sys, edge_agent.cli.main; print({'numpy', 'pydantic', 'aiohttp'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_check_prints_coverage_and_the_time_to_a_silence_fault(tmp_path):
    site = write_site(tmp_path, analog("smoke", period=20), binary("heat"), analog("gas", zone="boiler", max_silence=2))
    text = run("check", "-c", site).stdout
    for part in ("zone room: 1 smoke, 1 heat", "silent after 120 s", "never called silent", "never confirm a fire"):
        assert part in text
    assert "gas will be called silent between reports" in text
    room, boiler = json.loads(run("check", "-c", site, "--json").stdout)["zones"]
    assert ([sensor["silent_after_s"] for sensor in room["sensors"]], boiler["fire_when"]) == ([120, None], [])


@pytest.mark.parametrize(("keys", "is_named"), [({}, True), ({"period": 2}, False), ({"fixed": False}, False)])
def test_check_names_a_camera_that_is_too_slow_to_see_smoke(tmp_path, keys, is_named):
    site = write_site(tmp_path, {"id": "cam", "zone": "room", "kind": "rgb", "topic": "cam"} | keys)
    assert ("cam will see no smoke" in run("check", "-c", site).stdout) == is_named


def test_a_bad_site_file_exits_two(tmp_path):
    result = run("check", "-c", write_site(tmp_path, analog("smoke", perid=5)))
    assert (result.exit_code, result.stdout) == (2, "")
    assert "site.toml: sensor 'smoke': unknown key 'perid'; did you mean 'period'?" in result.stderr


def test_replay_gives_the_published_form_of_events_and_stores_nothing(tmp_path):
    write_site(tmp_path, analog("smoke"), analog("heat"))
    rows = "time,smoke,heat\n2027-01-02T10:15:00Z,0,0\n2027-01-02T10:15:03Z,2,2\n"
    rows += "2027-01-02T10:15:05.12Z,2,2\n2027-01-02T10:17:00Z,,\n"
    (tmp_path / "rows.csv").write_text(rows)
    events = replayed(tmp_path, "rows.csv")
    fire = next(event for event in events if event.get("state") == "fire")
    assert (fire["type"], fire["site"], fire["t"], fire["time"]) == ("zone", "a", 5.12, "2027-01-02T10:15:05.120Z")
    assert {"id", "zone", "verdict", "belief", "plausibility", "conflict", "ensemble", "incident", "reason"} <= set(
        fire
    )
    assert {"sensor", "value", "p_fire", "weight", "health"} <= set(fire["evidence"][0])
    assert [event["reason"] for event in events if event["type"] == "sensor"] == ["silent", "silent"]
    assert not (tmp_path / "state").exists()
    assert "0:00:05  room  FIRE" in run("replay", "-c", tmp_path / "site.toml", tmp_path / "rows.csv").stdout


def test_replay_scores_frames(tmp_path):
    write_site(tmp_path, camera("rgb"))
    for n in range(10):
        (tmp_path / f"{n}.jpg").write_bytes(rgb_frame(fire=float(n >= 5), seed=n))
    (tmp_path / "rows.csv").write_text("time,rgb\n" + "".join(f"{5 * n},{n}.jpg\n" for n in range(10)))
    seen = [(event["state"], event["urgent"], event["t"] >= 25) for event in replayed(tmp_path, "rows.csv")]
    assert seen == [("warning", True, True)]


def test_replay_tells_an_urgent_warning_from_a_plain_one(tmp_path):
    (tmp_path / "rows.csv").write_text("time,gas\n0,0\n5,2\n10,2.1\n")
    text = run("replay", "-c", write_site(tmp_path, analog("gas")), tmp_path / "rows.csv").stdout
    parts = ["0:00:05  room  WARNING", "0:00:10  room  URGENT   gas is past its level", "Zones: 1 urgent"]
    assert sorted(parts, key=text.index) == parts


def test_replay_follows_a_schedule_in_the_sites_time_and_says_when_it_cannot(tmp_path):
    zone = {"id": "room", "schedule": [{"from": "06:00", "to": "18:00", "sensitivity": "low"}]}
    site = write_site(tmp_path, analog("smoke"), analog("gas"), timezone="Asia/Tokyo", zone=[zone])

    def replay(stamp):
        levels = {t: 0.7 * t / 600 for t in range(0, 600, 5)}
        rows = "".join(f"{stamp}:{t // 60:02}:{t % 60:02},{level},{level}\n" for t, level in levels.items())
        (tmp_path / "rows.csv").write_text(f"time,smoke,gas\n{rows}")
        result = run("replay", "-c", site, tmp_path / "rows.csv")
        return "FIRE" in result.stdout, "the schedule of room was not followed" in result.stderr

    assert [replay("2027-01-04 12"), replay("2027-01-04 22"), replay("12")] == [
        (False, False),
        (True, False),
        (True, True),
    ]


def test_decode_reads_a_contact_and_a_particle_counter(tmp_path):
    counter = {"id": "dust", "zone": "room", "topic": "tele/a/SENSOR", "field": "PMS5003.PM2.5"}
    site = write_site(tmp_path, binary("contact", binary=None, active_low=True), counter)
    for topic, payload, meaning in (
        ("contact", "OFF", "contact: ALARM"),
        ("contact", "ON", "contact: no alarm"),
        ("tele/a/SENSOR", '{"PMS5003": {"PM2.5": 12}}', "dust: 12 ug/m3 (alarm at 500)"),
    ):
        (tmp_path / "payload").write_text(payload)
        assert run("decode", "-c", site, topic, tmp_path / "payload").stdout.strip() == meaning


@pytest.mark.parametrize("course", [*FIRES, *NUISANCES])
def test_simulated_fires_are_confirmed_and_simulated_nuisances_are_not(tmp_path, course):
    for seed in range(9000, 9003):
        simulate(course, seed, period=10).write(tmp_path)
        assert any(event.get("state") == "fire" for event in replayed(tmp_path)) == (course in FIRES)


def test_every_public_fire_is_confirmed_and_no_ordinary_day_is(shared_data):
    folders = [folder for folder in (shared_data / "recordings").iterdir() if folder.name != "intel-lab"]
    expected = {folder: json.loads((folder / "truth.json").read_text())["expect"] for folder in folders}
    assert "fire" in expected.values()
    for folder, expect in expected.items():
        if expect != "unscored":
            assert any(event.get("state") == "fire" for event in replayed(folder)) == (expect == "fire"), folder.name
