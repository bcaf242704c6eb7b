"""An `Engine.snapshot()` of release 0.1.0. frozen.py says how it was made."""

import json

import pytest
from formats.frozen import V1

from edge_agent.config.site import load_site
from edge_agent.engine import Engine
from edge_agent.inference.bundle import load_models

SITE = load_site(V1 / "state/site.toml")


@pytest.fixture(scope="module")
def models():
    return load_models(SITE)


@pytest.fixture(params=["as it was released", "saved again"])
def engine(request, models):
    state = json.loads((V1 / "state/snapshot.json").read_text())
    # The boiler's gas is past its level, which now calls a person, once.
    for news in ([("boiler", True)], [])[: 1 + (request.param == "saved again")]:
        engine = Engine(SITE, models)
        assert [(event.zone, event.urgent) for event in engine.restore(state)] == news
        state = json.loads(json.dumps(engine.snapshot()))
    return engine


def picked(found, *names):
    return tuple(getattr(found, name) for name in names)


def test_each_zone_has_its_state_and_incident(engine):
    fields = ("state", "since", "incident", "acknowledged", "cleared")
    assert {zone: picked(engine.zone_status(zone), *fields) for zone in SITE.zones} == {
        "press": ("fire", -100, "old-10", False, False),
        "kiln": ("fire", -160, "old-6", True, False),
        "dock": ("fire", -100, "old-13", False, True),
        "boiler": ("warning", -100, "r-1", False, False),
        "yard": ("blind", 0, None, False, False),
        "store": ("normal", -1860, None, False, False),
    } | dict.fromkeys(("paint", "weld", "office", "hall"), ("normal", -3000, None, False, False))
    reasons = [engine.zone_status(zone).reason for zone in ("press", "kiln", "yard")]
    assert reasons == ["press-smoke is in alarm", "heat and smoke agree", "no sensor is usable"]


def test_shelves_and_permits_keep_their_terms(engine):
    fields = ("zone", "sensor", "kinds", "by", "note", "until")
    assert [picked(shelf, *fields) for zone in SITE.zones for shelf in engine.zone_status(zone).shelves] == [
        ("weld", None, ("flame",), "kim", "welding a rail", 14400),
        ("office", "office-smoke", (), "kim", "dusty work", 7200),
        ("yard", None, (), "kim", "steam cleaning", 600),
    ]


def test_each_sensor_has_its_health_value_and_baseline(engine):
    fields = ("health", "reason", "value", "baseline", "past_level", "suppressed", "last_heard")
    for name, expected in {
        "press-smoke": ("ok", None, 1, None, True, None, -100),
        "dock-smoke": ("ok", None, 0, None, False, None, -80),
        "kiln-heat": ("ok", None, 101.0244, 21.0079, True, None, 0),
        "kiln-smoke": ("ok", None, 10.3181, 0.3063, True, None, 0),
        "paint-1": ("faulty", "invalid", 18.0986, 18.0027, False, None, 0),
        "paint-smoke": ("faulty", "invalid", 0, None, False, None, -2990),
        "office-gas": ("ok", None, 209.7402, 209.9648, False, None, 0),
        "office-smoke": ("ok", None, 0, None, False, "shelved", -2990),
        "weld-flame": ("ok", None, 0, None, False, "permit", -2990),
        "store-ir": ("ok", None, 24, None, False, None, 0),
    }.items():
        assert picked(engine.sensor_status(name), *fields) == pytest.approx(expected, abs=1e-4), name


def test_what_was_learned_of_each_sensors_reliability_is_kept(engine):
    for name, expected in {
        "office-gas": (0.8005, 0.9979, 0.9999, 1),  # it failed once
        "store-smoke": (1, 0.9983, 1, 0.9402),  # it rose alone once
        "kiln-heat": (1, 0.9433, 0.9046, 1),
    }.items():
        found = [engine.factors(name)[factor] for factor in ("history", "calibration", "noise", "environment")]
        assert found == pytest.approx(expected, abs=1e-4), name


def test_the_latest_events_keep_their_ids_and_times(engine):
    latest = {event.id: event for event in engine.latest_events() if event.id.startswith("old-")}
    assert {id: picked(event, "type", "zone", "t") for id, event in latest.items()} == {
        "old-2": ("sensor", "office", -2390),
        "old-4": ("zone", "store", -1860),
        "old-7": ("zone", "kiln", -160),
        "old-8": ("sensor", "paint", -100),
        "old-11": ("zone", "press", -100),
        "old-14": ("zone", "dock", -100),
        "old-16": ("sensor", "paint", -80),
        "old-22": ("zone", "yard", 0),
    }
    assert {item.sensor for item in latest["old-7"].evidence} == {"kiln-heat", "kiln-smoke"}


def test_a_fire_that_goes_on_is_not_announced_or_shut_down_twice(engine):
    readings = [(10, "press-smoke", 1.0), (10, "press-gas", 1.0), (10, "kiln-heat", 105.0), (10, "kiln-smoke", 10.8)]
    assert engine.step(readings, 10) == []


def test_a_trouble_flag_stays_raised_while_values_come(engine):
    engine.step([(t, "paint-smoke", 0.0) for t in range(10, 100, 10)], 100)
    assert engine.sensor_status("paint-smoke").health == "faulty"
