"""An engine that takes over from another, as in a reload."""

import gc
import random

import pytest
from support.rooms import Room, analog, binary, camera, scalar_models

from edge_agent.config.site import parse_site
from edge_agent.ingest.router import Router

ZONES = ("room", "hall", "store")
SENSORS = [analog(f"{kind}-{zone}", zone=zone) for zone in ZONES for kind in ("smoke", "gas")]


def reload(room, sensors, **keys):
    room.site = parse_site({"site": "test", "sensor": sensors, **keys})
    old, room.engine = room.engine, room.engine.successor(room.site)
    room.events += room.engine.take_over(old, scalar_models())
    return room


def told(room):
    """Without ids, and by zone, since zones may take their turns in another order."""
    facts = [(e.zone, e.type, round(e.t, 6), getattr(e, "state", ""), getattr(e, "reason", "")) for e in room.events]
    return sorted((fact for fact in facts if fact[0] in ZONES), key=lambda fact: fact[0])


@pytest.mark.parametrize("seed", range(6))
def test_reloads_that_rebuild_some_zones_or_all_change_no_event(seed):
    steady, reloaded, dice = Room(*SENSORS), Room(*SENSORS), random.Random(seed)
    for turn in range(30):
        courses = {sensor["id"]: dice.choice([0, 0, 0, 0.5, 2, None]) for sensor in SENSORS}
        seconds, shelved = dice.choice([5, 20, 60]), dice.random() < 0.1 and dice.choice(SENSORS)["id"]
        for room in (steady, reloaded):
            room.run(seconds, courses | {"flame": None}, exact=courses)
            if shelved:
                room.act("shelve", sensor=shelved, seconds=42)
        edited = [keys | {"also": f"spare/{turn}"} if dice.random() < 0.4 else keys for keys in SENSORS]
        reload(reloaded, edited + [analog("flame", zone="new")] * (turn % 2))
        reloaded.engine.carry_over(len(ZONES))
    assert "fire" in steady.states
    assert told(reloaded) == told(steady)


def test_a_scrape_that_began_before_a_reload_may_go_on_with_the_old_engine():
    room = Room(*SENSORS)
    room.run(20, {})
    old = room.engine
    reload(room, [*SENSORS, analog("flame", zone="hall")]).run(20, {"flame": None})
    room.engine.step([], room.engine.now)
    assert old.zone_status("room") == room.engine.zone_status("room")


def test_only_the_zones_that_changed_are_rebuilt():
    room = Room(*SENSORS)
    assert reload(room, [*SENSORS, binary("heat", zone="hall")]).engine.new_zones == ["hall"]


def test_a_zone_whose_state_has_not_moved_yet_shows_its_latch_saves_it_and_takes_readings():
    sensors = [binary(f"smoke-{zone}", zone=zone) for zone in ZONES]
    room = Room(*sensors).say("smoke-room", 1.0).say("smoke-hall", 1.0).say("smoke-store", 1.0, 0.0)
    reload(room, sensors, fusion={"smoothing": 0.4})
    assert room.state == "fire"
    assert room.engine.snapshot(["hall"])["zones"]["hall"]["alarm"]["state"] == "fire"
    room.say("smoke-store", 1.0)
    assert not room.engine.zone_status("store").cleared
    assert room.states == ["fire"] * 3


def test_a_look_at_every_sensor_gives_their_values_and_moves_no_zone():
    room = Room(*SENSORS).run(30, {"smoke-hall": 0.05}, exact=["smoke-hall"])
    reload(room, SENSORS, fusion={"smoothing": 0.4})
    values = {sensor["id"]: room.status(sensor["id"]).value for sensor in SENSORS}
    assert (values["smoke-hall"], room.engine.carry_over(0)) == (0.05, True)


def test_a_sensor_takes_its_alarm_and_its_shelf_to_another_zone():
    room = Room(binary("smoke", zone="hall"), binary("heat")).act("shelve", sensor="smoke").say("smoke", 1.0)
    assert reload(room, [binary("smoke"), binary("heat")]).state == "normal"
    assert room.act("unshelve", sensor="smoke").state == "fire"


def test_the_timers_of_a_removed_zone_do_no_harm():
    room = Room(*SENSORS).run(30, {"smoke-hall": 2}).run(5)
    assert reload(room, SENSORS[:2]).run(600).state == "normal"


def test_replaced_zones_and_decoders_are_freed_without_the_garbage_collector():
    sensors = [*(analog(f"smoke-{number}") for number in range(40)), binary("heat"), camera("rgb"), camera("ir")]
    room = Room(*sensors).run(30, {"smoke-1": 2})
    router = Router(room.site, print, print)
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        reload(room, [keys | {"max_silence": 99} for keys in sensors]).engine.carry_over(1)
        successor = Router(room.site, print, print, router)
        router.dismantle(successor)
        del router
        gc.collect()
        assert not {type(each) for each in gc.garbage if type(each).__module__.startswith("edge_agent")}
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
