"""What holds for any readings."""

import json
import math
import random
from dataclasses import asdict
from operator import methodcaller

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.rooms import Room, analog, binary, camera, puff, ramp, scalar_models, step_of

from edge_agent.config.site import parse_site
from edge_agent.engine import Engine
from edge_agent.engine.alarms.actions import Action
from edge_agent.errors import RefusedError
from edge_agent.inference.model import Model
from edge_agent.readings import SCALAR_KINDS, Alive, Cached, Flag, FrameScore, Invalid, Supply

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


def anything(seed, count=500, site=SITE, wildness=None, oddness=0.06):
    """Readings of every sort, from sensors that wander, jump, stick and pause."""
    rng, now, levels, readings = random.Random(seed), 0.0, {}, []
    wildness = wildness or rng.choice([0.003, 0.02, 0.1])
    for _ in range(count):
        now += rng.choice([0, 0, 0.5, 1, 1, 2, 5]) + 60 * (rng.random() < 0.005)
        sensor = rng.choice(site.sensor)
        level = rng.choice([0, 0, 0.6, 1.5, 5, -2]) if rng.random() < wildness else levels.get(sensor.id, 0)
        level = levels[sensor.id] = level + rng.choice([0, rng.gauss(0, 0.01)])
        value = FrameScore(min(abs(level), 1)) if sensor.is_camera else float(level > 0.5 if sensor.binary else level)
        if rng.random() < oddness:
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


def rounded(record):
    """ONNX Runtime's last digits depend on the size of the batch."""
    return json.loads(json.dumps(record, default=asdict), parse_float=lambda text: pytest.approx(float(text), abs=2e-4))


@settings(max_examples=12)
@given(seeds)
def test_putting_off_quiet_readings_changes_no_event_and_no_status(seed):
    twins = [analog("smoke-2"), analog("smoke-3")]
    site, rng = parse_site({"site": "test", "sensor": SENSORS + twins}), random.Random(seed)
    readings = anything(seed, 1000, site, wildness=0.003, oddness=0.005)
    lazy, eager = (Engine(site, scalar_models()) for _ in range(2))
    eager.observer = lambda trace: None  # it is shown every row, so that none can wait

    def plain(record):
        return json.loads(json.dumps(record, default=asdict))

    for first in range(0, len(readings), 5):
        part = readings[first : first + 5]
        assert plain(lazy.step(part, part[-1][0])) == rounded(eager.step(part, part[-1][0]))
        if rng.random() < 0.05:
            sensor = rng.choice(site.sensor)
            look = rng.choice(
                [
                    methodcaller("zone_status", sensor.zone),
                    methodcaller("sensor_status", sensor.id),
                    methodcaller("snapshot"),
                    methodcaller("swap_models", scalar_models()),
                ]
            )
            assert plain(look(lazy)) == rounded(look(eager))
    assert lazy.counts == eager.counts


def test_quiet_readings_share_their_calls_of_the_model(monkeypatch):
    engine, calls, run = new_engine(), [], Model.run
    engine.step([(0.0, "smoke", 0.0)], 0.0)
    monkeypatch.setattr(Model, "run", lambda *arguments: calls.append(1) or run(*arguments))
    for t in range(1, 1001):
        engine.step([(t, "smoke", 0.001 * (t % 7))], t)
    assert len(calls) < 10
    assert engine.counts["smoke", "scored"] == 1001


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


def some_course(rng):
    size, seconds = rng.choice([0, 0.3, 0.6, 0.9, 1.3, 3]), rng.choice([5, 40, 200, 600])
    return rng.choice([ramp(size, seconds), puff(size, seconds), lambda t: size * (t > seconds)])


def first_times(room):
    """When the zone first reached each step or a higher one, and a shutdown."""
    order = ["warning", "urgent", "fire"]
    reached = [(event.t, order.index(step_of(event))) for event in room.of("zone") if step_of(event) in order]
    times = [min((t for t, step in reached if step >= least), default=math.inf) for least in range(3)]
    return [*times, min((event.t for event in room.of("shutdown_warranted")), default=math.inf)]


@settings(max_examples=120)
@given(seeds)
def test_adding_a_quiet_dead_or_shelved_sensor_never_delays_any_step(seed):
    rng = random.Random(seed)
    courses = {f"{rng.choice(SCALAR_KINDS)}-{n}": some_course(rng) for n in range(rng.randint(1, 3))}
    added = {
        f"{rng.choice(SCALAR_KINDS)}-more{n}": rng.choice(["quiet", "dead", "shelved"])
        for n in range(rng.randint(1, 20))
    }
    keys = {"zone": [{"id": "room", "sensitivity": rng.choice(["low", "normal", "high"])}]}

    def run(added):
        room = Room(*courses, *added, **keys)
        for name in [name for name, what in added.items() if what == "shelved"]:
            room.act("shelve", sensor=name)
        others = {name: {"quiet": 0.0, "dead": None, "shelved": some_course(rng)}[what] for name, what in added.items()}
        # The same noise with and without the others.
        noisy = {name: lambda t, c=course: c(t) + 0.003 * math.sin(t * t) for name, course in courses.items()}
        return first_times(room.run(60, exact=[*courses, *added]).run(700, noisy | others, exact=[*courses, *added]))

    assert all(more <= few for more, few in zip(run(added), run({}), strict=True))


@settings(max_examples=120)
@given(seeds)
def test_no_single_reading_from_each_of_any_sensors_at_rest_gives_a_fire_or_a_shutdown(seed):
    rng = random.Random(seed)
    period = rng.choice([1, 5, 20, 60, 600])
    names = [f"{rng.choice(SCALAR_KINDS)}-{n}" for n in range(rng.randint(1, 8))]
    sensitivity = rng.choice(["low", "normal", "high"])
    room = Room(*(analog(name, period=period) for name in names), zone=[{"id": "room", "sensitivity": sensitivity}])
    glitches = {
        name: (rng.randint(1, 3) * period, rng.choice([0.4, 0.9, 1, 2, 1e6]) * rng.uniform(1, 1.1)) for name in names
    }
    room.run(20 * period, step=period)
    room.run(40 * period, {name: lambda t, g=g: g[1] * (t == g[0]) for name, g in glitches.items()}, step=period)
    assert ("fire" in room.states, room.of("shutdown_warranted")) == (False, [])


@settings(max_examples=30)
@given(seeds)
def test_nothing_that_a_zone_learns_delays_an_alarm_past_the_sensors_own_level(seed):
    rng, kinds = random.Random(seed), ["smoke", "gas", "heat"]
    room = Room(*(analog(kind, period=20) for kind in kinds), zone=[{"id": "room", "sensitivity": "low"}])
    habits = {kind: (rng.uniform(0.2, 0.8), rng.uniform(60, 400), rng.choice([20, 200])) for kind in kinds}
    for _ in range(8):
        for kind in kinds:
            room.run(900, {kind: puff(*habits[kind])}, step=20)
    assert room.step in ("normal", "warning") and min(room.engine.factors(k)["environment"] for k in kinds) < 0.5

    room.run(1200, step=20).events.clear()
    seconds, burning = rng.uniform(100, 4000), rng.sample(kinds, 2)
    start, fire = room.now, ramp(2, 2 * seconds)
    _, urgent, fire, _ = first_times(room.run(seconds + 60, dict.fromkeys(burning, fire), exact=burning, step=20))
    assert urgent <= fire <= start + seconds + 20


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
