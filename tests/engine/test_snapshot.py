import pytest
from support.rooms import PERIOD, Room, analog, binary, ramp, scalar_models

from edge_agent.errors import InputError
from edge_agent.readings import Cached, Flag, Missed


def restarted(room, *sensors, downtime=30.0):
    after = Room(*sensors)
    after.events += after.engine.restore(room.engine.snapshot(), downtime)
    return after


def test_a_latched_fire_survives_a_restart_and_is_not_announced_twice():
    room = Room().run(60).run(30, {"smoke": 2, "heat": 2}).act("ack")
    after = restarted(room, downtime=86400)
    status = after.engine.zone_status("room")
    assert (status.state, status.acknowledged, status.cleared) == ("fire", True, False)
    assert (status.incident, after.events) == (room.first("fire").incident, [])
    assert room.first("fire").id in [event.id for event in after.engine.latest_events()]


def test_a_latch_survives_the_replacement_of_every_sensor():
    assert restarted(Room(binary("smoke")).say("smoke", 1.0), "heat").state == "fire"


def test_a_shutdown_is_not_warranted_again_after_a_restart():
    room = Room().run(60).run(30, {"smoke": 2, "heat": 2})
    after = restarted(room).run(60).run(30, {"smoke": 2, "heat": 2})
    assert (len(room.of("shutdown_warranted")), after.of("shutdown_warranted")) == (1, [])


def test_a_replayed_alarm_opens_no_second_incident_after_a_restart():
    room = Room(binary("smoke")).say("smoke", 1.0, 0.0).act("reset", outcome="real")
    assert restarted(room, binary("smoke")).say("smoke", Cached(1.0)).state == "warning"


def test_a_missed_alarm_is_a_new_fire_after_a_reset_and_a_missed_all_clear_does_not_revive_a_replayed_one():
    room = Room(binary("smoke")).say("smoke", 1.0, 0.0).act("reset", outcome="real")
    assert restarted(room, binary("smoke")).say("smoke", Missed(1.0)).state == "fire"
    assert restarted(room, binary("smoke")).say("smoke", Missed(0.0), Cached(1.0)).state == "warning"


def test_the_end_of_a_self_test_is_worth_saving_or_a_crash_would_bring_it_back_and_hide_an_alarm():
    room = Room(binary("smoke")).say("smoke", 0.0, Flag("test", True))
    assert restarted(room, binary("smoke")).say("smoke", Missed(1.0), Missed(0.0)).state == "normal"
    room.engine.unsaved.clear()
    assert room.say("smoke", Flag("test", False), 0.0).engine.unsaved == {"room"}


def test_a_zone_that_a_backup_replaces_while_a_reload_is_prepared_still_alarms():
    room = Room(binary("smoke"))
    old, new = room.engine, room.engine.successor(room.engine.site)
    old.replace_zones(old.snapshot(), {})
    new.take_over(old, old.models)
    room.engine = new
    assert room.say("smoke", 1.0).state == "fire"


def test_a_zone_that_is_replaced_by_its_own_state_goes_on_as_if_it_had_not_been():
    def story(is_replaced):
        room = Room("smoke", "heat", analog("gas", zone="store"), analog("flame", zone="store")).run(300)
        if is_replaced:
            room.events += room.engine.replace_zones(room.engine.snapshot(["store"]), {})
        room.run(60, {"gas": ramp(2, 30), "flame": ramp(2, 30), "smoke": ramp(0.5, 30)})
        told = [(event.t, event.zone, event.state, round(event.belief, 4)) for event in room.of("zone")]
        return told, [room.engine.factors(name) for name in ("gas", "flame")]

    assert story(True) == story(False)
    assert ("store", "fire") in [each[1:3] for each in story(True)[0]]


def test_a_detector_that_is_still_shelved_keeps_its_alarm_over_a_long_stop():
    room = Room(binary("smoke")).act("shelve", sensor="smoke", seconds=7200).say("smoke", 1.0)
    assert restarted(room, binary("smoke"), downtime=3600).act("unshelve", sensor="smoke").state == "fire"


def test_an_alarm_whose_shelf_ran_out_during_a_stop_is_a_fire_or_after_a_long_stop_calls_a_person():
    room = Room(binary("smoke")).act("permit", seconds=10).say("smoke", 1.0)
    assert restarted(room, binary("smoke"), downtime=30).step == "fire"
    after = restarted(room, binary("smoke"), downtime=86400)
    assert (after.step, after.say("smoke", 1.0).step) == ("urgent", "fire")


def test_a_shelved_sensor_that_reports_on_change_and_is_past_its_level_calls_a_person_after_a_long_stop():
    gas = analog("gas", period="on_change")
    room = Room(gas).act("shelve", sensor="gas", seconds=7200).say("gas", 0.0, 1.5, 2.0)
    assert restarted(room, gas, downtime=600).act("unshelve", sensor="gas").step == "urgent"


def missed(room, seconds, courses):
    """What the sensors said in that time, as a broker hands it over: all at once."""
    times = range(PERIOD, seconds + 1, PERIOD)
    readings = [(room.now, name, Missed(course(t))) for t in times for name, course in courses.items()]
    room.events += room.engine.step(readings, room.now)
    return room


def test_a_warm_morning_that_the_broker_kept_is_no_fire_though_it_arrives_in_an_instant():
    room = missed(Room("heat", "gas").run(600), 7200, {"heat": ramp(0.35, 7200), "gas": ramp(0.35, 7200)})
    assert room.run(600, {"heat": 0.35, "gas": 0.35}).steps == []


def test_a_fire_that_the_broker_kept_is_raised_at_once_and_orders_no_shutdown():
    room = missed(Room("heat", "smoke").run(600), 300, {"heat": ramp(1.5, 300), "smoke": ramp(2, 300)})
    assert (room.state, room.of("shutdown_warranted")) == ("fire", [])


def test_old_readings_are_no_evidence_after_a_long_stop():
    after = restarted(Room().run(60).run(10, {"smoke": 2}), downtime=3600)
    assert after.say("heat", 2.0).state == "warning"


def test_a_learned_baseline_is_kept_unless_the_sensors_levels_change():
    room = Room("smoke").run(3 * 3600, {"smoke": ramp(0.3, 2 * 3600)})
    assert restarted(room, "smoke").status("smoke").baseline == pytest.approx(0.3, abs=0.01)
    assert restarted(room, analog("smoke", alarm_at=50)).status("smoke").baseline == 0


def test_a_shelf_runs_down_while_the_agent_is_stopped():
    room = Room().act("shelve", sensor="smoke", seconds=100)
    assert restarted(room, downtime=60).engine.zone_status("room").shelves[0].until == 40
    assert [event.type for event in restarted(room, downtime=200).events] == ["unshelve"]


@pytest.mark.parametrize("state", [{"format": 99, "zones": {}}, {"format": 1}, {"format": 1, "zones": {"room": {}}}])
def test_an_unreadable_state_is_refused(state):
    with pytest.raises(InputError, match="saved state"):
        Room().engine.restore(state)


def keys_of(saved, path=()):
    for key, value in saved.items() if isinstance(saved, dict) else ():
        yield saved, key, (*path, key)
        if key not in ("warned_kinds",):
            for part in value if isinstance(value, list) else [value]:
                yield from keys_of(part, (*path, key))


def test_any_key_that_is_renamed_is_damage():
    room = Room("smoke", "heat", binary("gas")).run(60).run(30, {"smoke": 2, "heat": 2}).act("shelve", sensor="gas")
    state = room.engine.snapshot()
    places = [place for place in keys_of(state["zones"]["room"]) if place[2][-2:-1] != ("sensors",)]
    assert ("alarm", "incident") in [path for _, _, path in places]
    for owner, key, path in places:
        if path[-2:] in (("event", "time"), ("event", "site"), ("event", "urgent")):
            continue  # empty until the event is published, or derived
        owner["renamed"] = owner.pop(key)
        with pytest.raises(InputError, match="zone 'room' is damaged"):
            Room("smoke", "heat", binary("gas")).engine.restore(state)
        owner[key] = owner.pop("renamed")


def test_a_latch_without_its_incident_is_damage():
    state = Room(binary("smoke")).say("smoke", 1.0).engine.snapshot()
    del state["zones"]["room"]["alarm"]["incident"]
    with pytest.raises(InputError, match=r"alarm\.incident"):
        Room(binary("smoke")).engine.restore(state)


def test_a_swapped_model_scores_the_next_reading():
    room = Room("smoke", "gas").run(60).run(600, {"smoke": ramp(0.45, 600)})
    assert room.status("smoke").p_fire > 0.8
    room.engine.swap_models(scalar_models() | {"smoke": scalar_models()["flame"]})
    assert room.run(60, {"smoke": 0.45}).status("smoke").p_fire < 0.3


def test_a_flag_does_not_outlive_the_key_that_raised_it():
    room = Room(analog("gas", warming="preheat")).say("gas", Flag("warming", True))
    assert restarted(room, analog("gas", warming="preheat")).status("gas").health == "warming"
    assert restarted(room, "gas").say("gas", 2.0).state == "warning"
