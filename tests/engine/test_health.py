import random

import pytest
from support.rooms import Room, analog, binary, camera, ramp

from edge_agent.readings import Alive, Flag, FrameScore, Invalid, Supply

HOUR, DAY = 3600, 86400


def spikes(t):
    return 2.5 * (t % 200 == 0)


def noise():
    rng = random.Random(1)
    return lambda t: rng.gauss(0, 0.8)


@pytest.mark.parametrize("sensor", ["smoke", "gas", "flame", "heat"])
@pytest.mark.parametrize(
    ("fault", "course", "seconds"),
    [
        ("stuck", 2.0, HOUR),
        ("stuck", 0.0, HOUR),
        ("spikes", spikes, HOUR),
        ("noise", noise, HOUR),
        ("silent", None, HOUR),
        ("invalid", Invalid("not a number"), HOUR),
    ],
    ids=["stuck high", "stuck low", "spikes", "noise", "silent", "invalid"],
)
def test_a_fault_is_named_is_no_fire_and_ends(sensor, fault, course, seconds):
    room = Room(sensor, "gas-2").run(HOUR / 4)
    room.run(seconds, {sensor: noise() if course is noise else course}, exact=[sensor] * (fault == "stuck"), step=10)
    assert (room.status(sensor).reason, room.faults("gas-2")) == (fault, [])
    assert room.status(sensor).weight <= 0.5
    assert room.states.count("warning") <= 4
    assert "fire" not in room.states and room.steps.count("urgent") <= 1
    if room.step == "urgent":
        room.act("ack")
    assert (room.run(2 * HOUR, step=10).status(sensor).health, room.state) == ("ok", "normal")


@pytest.mark.parametrize("sensor", ["smoke", "gas", "flame"])
def test_a_creep_over_weeks_is_named_drift_before_its_level_and_then_calls_once(sensor):
    room = Room(analog(sensor, period=600)).run(10 * DAY, {sensor: ramp(0.9, 10 * DAY)}, step=600)
    assert (room.faults(), "urgent" in room.steps) == (["drift"], False)
    room.run(4 * DAY, {sensor: ramp(1.3, 4 * DAY, start=0.9)}, step=600)
    assert (room.step, room.steps.count("urgent")) == ("urgent", 1)
    assert (room.act("ack").run(DAY, step=600).status(sensor).health, room.state) == ("ok", "normal")


@pytest.mark.parametrize(("sensor", "hours"), [("smoke", 10), ("smoke", 40), ("heat", 12), ("heat", 240)])
def test_a_slow_fire_is_a_fire_and_not_drift(sensor, hours):
    room = Room(analog(sensor, period=120)).run(1.1 * hours * HOUR, {sensor: ramp(2, 2 * hours * HOUR)}, step=120)
    assert (room.state, room.faults()) == ("fire", [])


def test_two_days_of_smog_are_no_fault_and_call_nobody():
    room = Room(analog("smoke", period=120)).run(2 * DAY, {"smoke": ramp(0.7, 6 * HOUR)}, step=120)
    assert (room.faults(), "urgent" in room.steps) == ([], False)


@pytest.mark.parametrize(("unit", "rest", "error"), [("degC", 21, 85.0), ("degF", 70, 185.0), ("degC", 21, 1023.75)])
def test_a_chips_error_value_is_a_fault_unless_the_readings_climbed_to_it(unit, rest, error):
    def probes():
        keys = {"unit": unit, "baseline": rest, "alarm_at": None}
        return Room(analog("heat", **keys), analog("heat-2", **keys)).run(60, {"heat": rest, "heat-2": rest})

    both = ["heat", "heat-2"]
    room = probes().run(600, dict.fromkeys(both, error), exact=both)
    assert (room.faults(), room.states) == (["invalid"] * 2, ["blind"])
    room = probes().run(900, {"heat": ramp(error, 300, start=rest), "heat-2": rest}, exact=["heat"])
    assert (room.faults(), room.state, room.status("heat").value) == ([], "fire", error)


def test_a_sensor_that_always_says_the_same_is_not_stuck():
    assert Room("smoke").run(6 * HOUR, exact=["smoke"]).faults() == []


def test_a_faulty_sensor_never_confirms_a_fire():
    room = Room().run(600).run(1200, {"heat": 2}, exact=["heat"])
    assert "fire" not in room.run(60, {"heat": 2, "smoke": 1.2}, exact=["heat"]).states


def test_the_others_still_find_a_fire_beside_a_faulty_sensor():
    room = Room().run(600).run(900, {"heat": noise()})
    assert room.run(240, {"heat": noise(), "smoke": ramp(0.8, 100), "gas": ramp(0.8, 100)}).state == "fire"


def test_saturation_after_a_rise_stays_evidence():
    room = Room(analog("smoke", range=[-1, 2]), "gas").run(600).run(HOUR, {"smoke": ramp(5, 200)})
    assert (room.state, room.faults(), room.status("smoke").value) == ("fire", [], 2)


def test_a_step_taken_for_a_fault_is_a_fire_once_another_sensor_follows():
    room = Room().run(600).run(120, {"smoke": 3}, exact=["smoke"])
    assert (room.step, room.faults()) == ("urgent", ["stuck"])
    assert room.run(10, {"smoke": 3, "heat": 3}, exact=["smoke", "heat"]).state == "fire"


def test_a_lone_jump_beyond_the_range_calls_a_person_and_a_shared_one_is_a_fire():
    room = Room(analog("smoke", range=[-1, 2]), analog("heat", range=[-1, 2])).run(600).run(200, {"smoke": 99})
    assert (room.steps, room.status("smoke").reason) == (["warning", "urgent"], "out_of_range")
    assert room.run(10, {"smoke": 99, "heat": 99}).state == "fire"


def test_a_value_beyond_the_range_on_the_safe_side_is_ignorance():
    room = Room(analog("smoke", range=[-1, 2])).run(60).run(5, {"smoke": -99}).run(60)
    assert room.events == []
    assert (room.run(30, {"smoke": -99}).faults(), room.state) == (["out_of_range"], "blind")
    assert room.run(10).state == "normal"


@pytest.mark.parametrize(
    ("fault", "seconds"),
    [(spikes, HOUR), (noise(), HOUR), (ramp(0.7, DAY), 4 * DAY)],
    ids=["spikes", "noise", "drift"],
)
def test_a_real_fire_is_still_found_by_a_sensor_with_a_fault(fault, seconds):
    room = (
        Room(analog("smoke", max_silence=600)).run(600).run(seconds, {"smoke": fault}, step=5 if seconds < DAY else 300)
    )
    assert room.status("smoke").health == "faulty"
    assert room.run(300, {"smoke": ramp(3, 100, start=0.7)}).state == "fire"


def test_a_dying_battery_is_no_fire_and_a_flicker_of_voltage_does_not_end_the_fault():
    room = Room(analog("heat", supply_min=2.4), analog("heat-2", supply_min=2.4)).run(60)
    room.say("heat", Supply(2.3)).say("heat-2", Supply(2.3)).say("heat", *[Supply(2.41)] * 5)
    room.run(600, {"heat": ramp(3, 300), "heat-2": ramp(3, 300)})
    assert (room.faults(), room.state) == (["low_supply"] * 2, "warning")
    assert room.run(600).say("heat", *[Supply(3.0)] * 3).status("heat").health == "ok"


def test_one_bad_payload_is_no_fault_and_a_flood_does_not_stop_the_next_alarm():
    room = Room("smoke").run(60).say("smoke", Invalid("garbled")).run(60)
    assert room.events == []
    assert room.say("smoke", *[Invalid("garbled")] * 10_000).faults() == ["invalid"]
    assert room.say("smoke", 2.0, 2.1).step == "urgent"
    assert room.engine.counts["smoke", "invalid"] == 10_001


def test_an_offline_sensor_becomes_ignorance():
    room = Room(binary("flame"), "smoke").say("flame", 1.0).say("flame", Flag("offline", True))
    assert (room.status("flame").p_fire, room.faults()) == (None, ["offline"])
    assert "fire" not in room.run(60, {"smoke": 1.5}).states


def test_a_warming_sensor_says_nothing_and_cannot_warm_for_ever():
    room = Room("gas", "smoke").say("gas", Flag("warming", True)).run(300, {"gas": 5})
    assert (room.status("gas").health, room.states) == ("warming", [])
    assert room.run(HOUR, {"gas": 5}).faults() == ["invalid"]
    assert room.say("gas", Flag("warming", False), 0.0).status("gas").health == "ok"


def test_warm_up_follows_a_return_from_offline():
    room = Room(analog("gas", warm_up=120), "smoke").run(60).say("gas", Flag("offline", True), Flag("offline", False))
    assert room.run(100, {"gas": 5}).status("gas").health == "warming"
    assert (room.run(60).status("gas").health, room.states) == ("ok", [])


def test_messages_without_a_value_keep_only_an_on_change_sensor_alive():
    room = Room(binary("smoke", max_silence=60), "gas").say("smoke", 0.0).run(300, {"smoke": Alive(), "gas": Alive()})
    assert (room.faults("smoke"), room.faults("gas")) == ([], ["silent"])


@pytest.mark.parametrize("fault", ["frozen", "covered", "corrupt", "moved", "blurred"])
def test_a_faulty_camera_confirms_nothing(fault):
    room = Room(camera("rgb"), "smoke").run(60, {"rgb": FrameScore(0.99, fault=fault), "smoke": ramp(0.8, 30)})
    assert room.faults() == [fault]
    assert "fire" not in room.states


def test_each_factor_responds_to_its_own_cause():
    room = Room("smoke", "gas").run(600)
    before = room.engine.factors("smoke")
    assert before["performance"] == room.engine.models["smoke"].manifest.performance
    for factor, course, seconds in [
        ("history", None, 60),
        ("environment", lambda t: 0.5 * (t < 60), 600),
        ("calibration", ramp(0.3, 3 * HOUR), 3 * HOUR),
        ("noise", noise(), 600),
    ]:
        assert room.run(seconds, {"smoke": course}).engine.factors("smoke")[factor] < before[factor] - 0.05


def test_configured_factors_set_a_faulty_sensors_weight():
    factors = dict.fromkeys(["history", "calibration", "noise", "performance"], 1) | {"environment": 0}
    room = Room(analog("smoke", cwf=factors, supply_min=3), fusion={"cwf": {"environment": 4}})
    assert room.run(10).say("smoke", Supply(2)).status("smoke").weight == 0.25


def test_a_very_slow_rise_that_two_sensors_share_is_a_fire_and_not_drift():
    slow = ramp(1.2, 6 * HOUR)
    room = Room("smoke", "gas").run(5 * HOUR + 60, {"smoke": slow, "gas": slow}, step=20)
    assert (room.state, room.faults()) == ("fire", [])


def test_two_sensors_pinned_minutes_apart_are_a_fire():
    room = Room().run(600).run(600, {"smoke": 3}, exact=["smoke"])
    assert room.run(10, {"smoke": 3, "heat": 3}, exact=["smoke", "heat"]).state == "fire"


def test_saturation_after_a_rise_stays_evidence_at_a_slow_report_rate():
    room = Room(analog("smoke", period=300, range=[-1, 2]), analog("gas", period=300)).run(3010, step=301)
    for level in (0.3, 0.7, 5, 5, 5):
        room.run(301, {"smoke": level}, step=301)
    assert (room.state, room.faults()) == ("fire", [])


def test_a_flame_that_flickers_from_its_start_confirms_smoke():
    courses = {"flame": lambda t: min(t / 100, 1.6) * (int(t) % 2), "smoke": ramp(2, 300)}
    assert Room("flame", "smoke").run(600).run(155, courses, step=1).state == "fire"


def test_a_stuck_sensor_stays_stuck_through_one_twitch_and_through_a_gap():
    room = Room().run(600).run(HOUR, {"smoke": 1.5}, exact=["smoke"]).run(600, {"smoke": 1.501}, exact=["smoke"])
    room.run(40, {"smoke": None, "heat": ramp(0.15, 30)}).run(60, {"smoke": 1.501, "heat": 0.15}, exact=["smoke"])
    assert (room.status("smoke").reason, room.state) == ("stuck", "warning")


def test_a_shared_warming_does_not_vouch_for_a_break_long_after():
    room = Room(analog("heat", range=[-2, 30]), "heat-2").run(900, dict.fromkeys(["heat", "heat-2"], ramp(0.25, 900)))
    room.run(1200, {"heat": 0.25, "heat-2": 0.25}).run(600, {"heat": 99, "heat-2": 0.25})
    assert (room.status("heat").reason, room.state) == ("out_of_range", "warning")


def test_a_faulty_sensor_warns_at_once_again_after_an_hour():
    room = Room(analog("smoke", supply_min=3), "gas").say("smoke", Supply(2), 1.5).run(2 * HOUR)
    assert room.say("smoke", 1.5).states == ["warning", "normal", "warning"]


def test_a_held_analogue_value_ages_like_a_repeated_one():
    room = Room(analog("smoke", period="on_change")).run(600, {"smoke": ramp(0.5, 600)}, step=60)
    assert room.run(6 * HOUR, {"smoke": None}, step=20).states == ["warning", "normal"]
    assert room.engine.counts["smoke", "scored"] == 10
