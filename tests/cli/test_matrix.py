"""The cause-and-effect matrix of `check`, held against a real engine."""

import json
import math
import random

import pytest
import tomli_w
from click.testing import CliRunner
from support.rooms import Room, analog, binary, camera

from edge_agent.cli.main import cli
from edge_agent.config.zone import Zone
from edge_agent.engine.alarms import policy
from edge_agent.engine.alarms.coverage import EFFECTS, FAR_PAST, Family, can_cause, causes
from edge_agent.engine.alarms.steps import step_of
from edge_agent.engine.health.limits import ROOM_C
from edge_agent.readings import SCALAR_KINDS, FrameScore

URL = "http://127.0.0.1:1"  # check calls nobody
ONSET, WATCHED_S = 1200.0, 420


@pytest.fixture
def check(tmp_path):
    def run(sensors, *options, status=0, **keys):
        (tmp_path / "site.toml").write_text(tomli_w.dumps({"site": "a", "state_dir": "s", "sensor": sensors} | keys))
        result = CliRunner().invoke(cli, ["check", "-c", str(tmp_path / "site.toml"), *options], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in options else result.output

    return run


def squeezed(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def random_zone(rng):
    sensors = []
    for number in range(rng.randint(1, 4)):
        name = f"{rng.choice([*SCALAR_KINDS, 'rgb', 'ir', 'contact'])}-{number}"
        make = camera if name.startswith(("rgb", "ir")) else analog
        make = binary if name.startswith("contact") or rng.random() < 0.3 else make
        sensors.append(make(name, period=rng.choice([2, 7, 20, 60, 100, "on_change"])))
    keys = {"sensitivity": rng.choice(["low", "normal", "high"]), "confirm": rng.choice(["one", "two", "two"])}
    return sensors, {"id": "room"} | keys


def reading(sensor, level, rng):
    if sensor.binary:
        return float(level >= 1)
    level += rng.uniform(0.001, 0.004)
    if sensor.is_camera:
        peak = ROOM_C + level * (sensor.level - ROOM_C) if sensor.kind == "ir" else None
        return FrameScore(0.99 if level >= 1 else 0.01, peak)
    return level


def observed(tables, zone, raised, level=1.0):
    """The seconds until each step, once those sensors have leapt. One that reports on change speaks again at last."""
    room, rng, readings = Room(*tables, zone=[zone]), random.Random(0), []
    for sensor in room.site.sensor:
        period = sensor.report_seconds
        times = [n * period for n in range(-8, int(WATCHED_S / period) + 1)] if period else [-100, 0, WATCHED_S]
        readings += [(ONSET + t, sensor.id, reading(sensor, level * (t >= 0 and sensor in raised), rng)) for t in times]
    delays = {}
    for event in room.engine.step(sorted(readings, key=lambda each: each[0]), ONSET + WATCHED_S):
        step = "shutdown" if event.type == "shutdown_warranted" else step_of(event) if event.type == "zone" else None
        for effect in EFFECTS[: EFFECTS.index(step) + 1] if step in EFFECTS else ():
            delays.setdefault(effect, event.t - ONSET)
    return delays


@pytest.mark.parametrize("seed", range(60))
def test_the_matrix_agrees_with_a_real_engine(seed):
    tables, zone = random_zone(random.Random(seed))
    sensors = Room(*tables).site.sensor
    found = causes(sensors, Zone(**zone))
    alone = {cause.family: cause for cause in found if cause.family and not cause.partners}
    for family, cause in alone.items():
        members = [sensor for sensor in sensors if Family.of(sensor) == family]
        seen = [observed(tables, zone, [sensor]) for sensor in members]
        assert all(each.keys() == cause.delays.keys() for each in seen), (cause, seen)
        for effect, promised in cause.delays.items():
            latest = max(each[effect] for each in seen)
            # A camera's model may warn before its frames have put it past its level.
            assert latest <= promised if (family.kind, effect) == ("rgb", "warning") else latest == promised, cause
        if cause.far_past_s:
            assert max(observed(tables, zone, [each], FAR_PAST)["fire"] for each in members) == cause.far_past_s

    for place, one in enumerate(sensors):
        for other in sensors[place + 1 :]:
            pair = {Family.of(one), Family.of(other)}
            rows = [cause for cause in found if any({cause.family, partner} == pair for partner in cause.partners)]
            rows += [alone[family] for family in pair]
            seen = observed(tables, zone, [one, other])
            for effect in EFFECTS:
                promised = [row.delays[effect] for row in rows if effect in row.delays]
                assert (effect in seen) == bool(promised), (effect, rows, seen)
                assert seen.get(effect, math.inf) <= min(promised, default=math.inf), (effect, rows, seen)

    assert {effect for effect in EFFECTS if can_cause(effect, found)} == observed(tables, zone, sensors).keys()


def test_it_shows_what_gives_each_step_how_soon_and_who_is_told(check):
    notify = [
        {"channel": "push", "url": URL},
        {"channel": "sms", "name": "boss", "url": URL, "escalate_after": 600},
        {"channel": "email", "url": URL, "severity": ["fire"]},
        {"channel": "shutdown", "url": URL, "zones": ["room"]},
    ]
    shift = {"days": "mon-fri", "from": "06:00", "to": "18:00", "sensitivity": "low"}
    keys = {"notify": notify, "timezone": "Asia/Tokyo", "zone": [{"id": "room", "schedule": [shift]}]}
    sensors = [analog("smoke", period=10), analog("gas", period=10, danger_at=3), binary("contact")]
    text = check(sensors, "--strict", **keys)
    assert {
        "zone room: 1 gas, 1 smoke, 1 contact",
        "sensitivity normal, low mon-fri 06:00-18:00; confirm two",
        "gas past its level at once 10 s - -",
        "contact in alarm at once at once at once -",
        "gas together with smoke 10 s 10 s",
        "warning: tells push",
        "urgent warning: tells push, boss after 10 min unacknowledged",
        "fire: tells push, boss after 10 min unacknowledged, email",
        "shutdown: commands shutdown",
        "Schedules follow the time of Asia/Tokyo.",
    } <= set(squeezed(text))
    assert "danger at 3" in text and "is valid" in text

    report = check(sensors, "--json", **keys)
    (zone,) = report["zones"]
    assert (report["problems"], zone["schedule"], zone["confirm"], zone["kinds"]["contact"]) == ([], [shift], "two", 1)
    assert zone["told"]["urgent"] == [{"channel": "push", "after_s": 0}, {"channel": "boss", "after_s": 600}]
    rows = {row["cause"]: row["within_s"] for row in zone["matrix"]}
    assert rows["smoke past its level"] == {"warning": 0, "urgent": 10, "fire": 10 + policy.AT_LEVEL_S}
    assert rows["signs of fire under the levels"] == {"warning": None}


def test_it_says_when_nobody_would_be_called(check):
    lines = squeezed(check([analog("gas")], notify=[{"channel": "sms", "url": URL, "severity": ["fire"]}]))
    assert {"urgent warning: NOBODY is called", "fire: never"} <= set(lines)


@pytest.mark.parametrize(
    "sensors",
    [
        [analog("smoke"), analog("smoke-2")],
        [analog("smoke"), camera("rgb")],
        [analog("flame"), camera("ir", unit="degC")],
    ],
)
def test_a_shutdown_that_can_never_trigger_is_a_problem_and_the_file_still_runs(check, sensors):
    notify = [{"channel": "shutdown", "url": URL}]
    text = check(sensors, notify=notify)
    assert "can never trigger at all" in text and "is valid" not in text
    assert "can never trigger" in check(sensors, "--strict", status=2, notify=notify)

    sensors = [*sensors, analog("heat-hall", zone="hall"), analog("gas-hall", zone="hall")]
    (problem,) = check(sensors, "--json", notify=notify)["problems"]
    assert "can never trigger for room:" in problem
    assert "is valid" in check(sensors, notify=[notify[0] | {"zones": ["hall"]}])


def test_two_thousand_zones_fold_into_those_that_differ(check):
    sensors = [analog(f"{kind}-{n}", zone=f"z{n}") for n in range(2000) for kind in ("smoke", "heat", "gas")]
    keys = {"zone": [{"id": "z7", "confirm": "one"}]}
    text = check(sensors, **keys)
    assert "zones z0, z1, z2, z3 and 1,995 more: each 1 gas, 1 smoke, 1 heat" in text
    assert "zone z7:" in text and len(text.splitlines()) < 60
    assert "smoke-1234 " in check(sensors, "--zone", "z1234", **keys)


def test_an_unknown_zone_is_refused(check):
    assert "did you mean 'room'" in check([analog("gas")], "--zone", "rooom", status=2)
