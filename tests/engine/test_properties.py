"""What holds for any readings."""

import json
import random
from dataclasses import asdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.rooms import Room, analog, binary, camera, ramp, scalar_models

from edge_agent.config.site import parse_site
from edge_agent.engine import Engine
from edge_agent.engine.alarms.actions import Action
from edge_agent.errors import RefusedError
from edge_agent.readings import Alive, Cached, Flag, FrameScore, Invalid, Supply

SENSORS = [
    analog("smoke", range=[-1, 4]),
    analog("gas", baseline=None, warm_up=30),
    analog("heat", supply_min=2.4),
    binary("flame"),
    camera("rgb"),
    analog("smoke-b", zone="other"),
    analog("gas-b", zone="other", period="on_change"),
    binary("heat-b", zone="other", max_silence=200),
]
SITE = parse_site({"site": "test", "sensor": SENSORS})
seeds = st.integers(0, 2**32)


def anything(seed, count=500):
    """Readings of every sort, from sensors that wander, jump, stick and pause."""
    rng, now, levels, readings = random.Random(seed), 0.0, {}, []
    wildness = rng.choice([0.003, 0.02, 0.1])
    for _ in range(count):
        now += rng.choice([0, 0, 0.5, 1, 1, 2, 5]) + 60 * (rng.random() < 0.005)
        sensor = rng.choice(SITE.sensor)
        level = rng.choice([0, 0, 0.6, 1.5, 5, -2]) if rng.random() < wildness else levels.get(sensor.id, 0)
        level = levels[sensor.id] = level + rng.choice([0, rng.gauss(0, 0.01)])
        value = FrameScore(min(abs(level), 1)) if sensor.is_camera else float(level > 0.5 if sensor.binary else level)
        if rng.random() < 0.06:
            flag = Flag(rng.choice(["offline", "warming", "test", "trouble", "low_battery"]), rng.random() < 0.3)
            value = rng.choice([Invalid("bad"), Alive(), Supply(rng.uniform(2.3, 3)), flag, Cached(float(level > 0.5))])
        readings.append((now, sensor.id, value))
    return readings


def summary(events):
    return [(e.type, pytest.approx(e.t), e.zone, getattr(e, "state", None), getattr(e, "reason", None)) for e in events]


def new_engine(now=0.0):
    return Engine(SITE, scalar_models(), now)


@settings(max_examples=40)
@given(seeds)
def test_batching_does_not_matter(seed):
    readings, rng = anything(seed), random.Random(seed)
    end = readings[-1][0] + 500
    whole, parted = new_engine(), new_engine()
    for engine in (whole, parted):
        engine.act(Action(action="shelve", sensor="smoke", seconds=seed % 300 + 1), "kim", 0)
    events, first = [], 0
    while first < len(readings):
        part = readings[first : (first := first + rng.choice([1, 1, 3, 40]))]
        following = readings[first][0] if first < len(readings) else end
        events += parted.step(part, rng.uniform(part[-1][0], following))
    assert summary(events + parted.step([], end)) == summary(whole.step(readings, end))
    assert parted.counts == whole.counts


@settings(max_examples=40)
@given(seeds, st.integers(1, 499))
def test_saving_and_restoring_at_any_moment_changes_no_event(seed, cut):
    readings = anything(seed)
    now, end = readings[cut - 1][0], readings[-1][0] + 500
    engine, successor = new_engine(), new_engine(now)
    engine.step(readings[:cut], now)
    assert successor.restore(json.loads(json.dumps(engine.snapshot(), allow_nan=False))) == []
    assert summary(successor.step(readings[cut:], end)) == summary(engine.step(readings[cut:], end))


@settings(max_examples=40)
@given(seeds)
def test_only_a_reset_ends_a_fire_and_every_event_is_valid_json(seed):
    readings, rng, engine, events = anything(seed), random.Random(seed), new_engine(), []
    for first in range(0, len(readings), 20):
        now = readings[first + 19][0]
        events += engine.step(readings[first : first + 20], now)
        action = rng.choice(["ack", "reset", "reset", "shelve", "unshelve", "permit", "drill"])
        try:
            events += engine.act(Action(action=action, zone="room", outcome="real", seconds=20), "kim", now)
        except RefusedError:
            assert action in ("ack", "reset", "unshelve")
    burning = False
    for event in (event for event in events if event.zone == "room"):
        assert not (burning and event.type == "zone")
        burning = event.type != "reset" and (burning or getattr(event, "state", None) == "fire")
    json.dumps([asdict(event) for event in events], allow_nan=False)
    assert len({event.id for event in events}) == len(events)


@settings(max_examples=25)
@given(
    st.floats(0.5, 3), st.floats(20, 300), st.lists(st.sampled_from(["smoke", "gas", "heat"]), min_size=1, max_size=25)
)
def test_more_quiet_sensors_of_a_kind_never_hide_a_fire(peak, seconds, more):
    def fire_time(*sensors):
        room, course = Room(*sensors), ramp(peak, seconds)
        exact = [sensor.id for sensor in room.site.sensor]
        return room.run(60, exact=exact).run(400, {"smoke": course, "gas": course}, exact=exact).first("fire").t

    few = ["smoke", "gas", "heat"]
    assert fire_time(*few, *(f"{kind}-{n}" for n, kind in enumerate(more))) <= fire_time(*few)


@settings(max_examples=20)
@given(seeds, st.permutations(SENSORS))
def test_the_order_of_sensors_in_the_site_file_does_not_matter(seed, sensors):
    readings = anything(seed)
    shuffled = Engine(parse_site({"site": "test", "sensor": sensors}), scalar_models())
    assert summary(shuffled.step(readings, 0)) == summary(new_engine().step(readings, 0))


@settings(max_examples=60)
@given(seeds)
def test_the_first_notice_is_never_later_than_a_threshold(seed):
    rng, room = random.Random(seed), Room()
    wander, levels = rng.uniform(0.02, 0.6), dict.fromkeys(["smoke", "gas", "flame", "heat"], 0.0)
    while max(levels.values()) < 1:
        sensor = rng.choice(list(levels))
        levels[sensor] = max(-0.5, levels[sensor] + rng.gauss(0.02, wander))
        room.say(sensor, levels[sensor])
    assert room.state in ("warning", "fire")
