import pytest
from support.rooms import Room, analog, binary, camera, puff, ramp

from edge_agent.readings import Cached, Flag, FrameScore, Supply

FLAMES, NO_FLAMES = FrameScore(0.99), FrameScore(0.01)


def test_clean_air_gives_no_event():
    assert Room().run(3600).events == []


def test_smoke_and_gas_confirm_a_fire_before_either_passes_its_level():
    fire = Room().run(600).run(300, {"smoke": ramp(0.8, 300), "gas": ramp(0.8, 300)}).first("fire")
    assert (fire.reason, fire.verdict) == ("smoke and gas agree", "fire")
    assert 0.8 < fire.belief <= fire.plausibility
    assert {item.sensor for item in fire.evidence[:2]} == {"smoke", "gas"}
    assert not any(item.past_level for item in fire.evidence)


def test_one_reading_past_the_level_warns_at_once_and_the_warning_ends_by_itself():
    room = Room().run(60).say("smoke", 1.0)
    assert room.states == ["warning"]
    assert room.run(120).states == ["warning", "normal"]


@pytest.mark.parametrize(
    ("one", "other", "state"),
    [("smoke", "heat", "fire"), ("smoke", "smoke-2", "fire"), ("gas", "flame", "fire"), ("gas", "gas-2", "warning")],
)
def test_two_sensors_past_their_levels_are_a_fire_unless_both_are_gas(one, other, state):
    room = Room("smoke", "smoke-2", "gas", "gas-2", "flame", "heat").run(60)
    assert room.say(one, 0.6, 1.1).say(other, 0.6, 1.1).state == state


def test_gas_alone_stops_at_an_urgent_warning_that_says_why():
    room = Room("gas").run(60).run(1800, {"gas": ramp(3, 100)})
    assert room.step == "urgent" and "leak" in room.first("urgent").reason


def test_rgb_cameras_alone_stop_at_an_urgent_warning():
    room = Room(camera("rgb"), camera("rgb-2"), "smoke").run(600, {"rgb": FLAMES, "rgb-2": FLAMES})
    assert room.step == "urgent"


def test_one_frame_of_flames_does_not_warn():
    room = Room(camera("rgb")).run(60, {"rgb": NO_FLAMES}).run(5, {"rgb": FLAMES}).run(60, {"rgb": NO_FLAMES})
    assert room.states == []


def test_a_camera_confirms_rising_smoke():
    room = Room(camera("rgb"), "smoke").run(60, {"rgb": NO_FLAMES}).run(90, {"rgb": FLAMES, "smoke": ramp(0.9, 60)})
    assert room.first("fire").reason == "smoke and rgb agree"


def test_a_radiometric_camera_is_past_its_level_by_temperature_whatever_its_model_says():
    room = Room(camera("ir", alarm_at=100), "smoke").run(60, {"ir": FrameScore(0.0, peak=99)})
    assert room.states == []
    assert room.run(200, {"ir": FrameScore(0.0, peak=101)}).steps == ["urgent", "fire"]


def test_smoke_that_stays_past_its_level_is_a_fire_and_a_puff_is_not():
    room = Room().run(60).run(80, {"smoke": 1.5}).run(300).act("ack")
    assert room.steps == ["warning", "urgent", "normal"]
    assert room.run(180, {"smoke": 1.5}).state == "fire"


@pytest.mark.parametrize("pattern", ["110", "11010", "1111100"])
def test_a_flickering_flame_is_a_fire_and_not_a_fault(pattern):
    room = Room().run(600).run(200, {"flame": lambda t: 1.6 * int(pattern[int(t) % len(pattern)])}, step=1)
    assert (room.state, room.faults()) == ("fire", [])


@pytest.mark.parametrize(("level", "seconds"), [(1.02, 150), (2, 60), (4, 10), (20, 1)])
@pytest.mark.parametrize("others", [(), ("smoke", "gas")])
def test_further_past_its_level_one_sensor_confirms_sooner(level, seconds, others):
    room = Room(analog("heat", period=1), *others).run(60).run(200, {"heat": level}, step=1)
    assert room.first("fire").t - room.first("urgent").t == pytest.approx(seconds, abs=1.5)


@pytest.mark.parametrize("lasting", [60, 300, 3000])
def test_an_idling_diesel_calls_nobody(lasting):
    room = Room().run(600).run(3600, {"smoke": puff(0.55, lasting), "gas": puff(0.55, lasting)})
    assert set(room.steps) <= {"warning", "normal"}


def test_traffic_that_builds_up_and_levels_off_calls_nobody():
    room = Room().run(600).run(4 * 3600, {"smoke": ramp(0.45, 1500), "gas": ramp(0.45, 1500)}, step=20)
    assert set(room.steps) <= {"warning", "normal"}


def test_dust_on_a_hot_afternoon_is_no_fire():
    room = Room("heat", "smoke").run(3 * 3600, {"heat": ramp(0.72, 3 * 3600)}, step=20)
    assert set(room.run(600, {"heat": 0.72, "smoke": puff(0.68, 180)}).steps) <= {"warning", "normal"}


def test_a_hot_exhaust_near_a_thermometer_is_no_fire():
    room = Room().run(600).run(900, {"heat": puff(0.25, 300), "gas": puff(0.55, 300), "smoke": puff(0.4, 300)})
    assert set(room.steps) <= {"warning", "normal"}


@pytest.mark.parametrize(
    "other", [{"heat": ramp(0.35, 1800)}, {"smoke": puff(0.33, 1800, lag=180)}], ids=["warm", "hazy"]
)
def test_gas_that_builds_up_in_a_warming_or_hazy_hall_is_no_fire(other):
    assert "fire" not in Room().run(600).run(2400, other | {"gas": ramp(0.8, 1200)}).states


def test_a_sensor_on_a_low_supply_that_passes_its_level_is_told_beside_a_standing_warning():
    room = Room(analog("heat", supply_min=3), "gas").say("heat", Supply(2)).run(600, {"gas": ramp(0.8, 600)})
    assert "low_supply" in room.run(30, {"gas": 0.8, "heat": 2}).of("zone")[-1].reason


def test_two_channels_beyond_their_ranges_warrant_no_shutdown():
    room = Room(analog("smoke", range=[-1, 5]), analog("heat", range=[-1, 5])).run(60)
    assert room.run(60, {"smoke": 65535, "heat": 65535}).of("shutdown_warranted") == []


def test_a_welders_arcs_do_not_add_up_to_a_fire():
    room = Room(analog("flame", period=2)).run(60, step=2).run(900, {"flame": lambda t: 3 * (t % 60 < 14)}, step=2)
    assert room.step == "urgent"


def test_a_sensor_that_is_back_in_clean_air_supports_nothing():
    room = Room().run(600).run(300, {"gas": ramp(1.6, 200)}).run(5).run(100, {"smoke": ramp(1.2, 20)})
    assert "fire" not in room.states


def test_a_second_sensor_that_climbs_confirms_one_past_its_level():
    room = Room("smoke", "smoke-2").run(600).run(620, {"smoke": ramp(2, 1200), "smoke-2": ramp(1, 1200)})
    assert room.first("fire").reason == "smoke is past its level, and a second sensor is climbing"


def test_smoke_on_camera_is_no_second_witness_to_a_smoke_sensor_and_is_to_heat():
    plume = FrameScore(0.99, sees="smoke", box=(0.1, 0.2, 0.3, 0.4))
    room = Room(camera("rgb"), "smoke", "heat").run(60, {"rgb": NO_FLAMES}).run(60, {"rgb": plume, "smoke": 1.2})
    assert room.step == "urgent"
    fire = room.run(30, {"rgb": plume, "heat": ramp(0.6, 30)}).first("fire")
    seen = next(item for item in fire.evidence if item.sensor == "rgb")
    assert (fire.reason, seen.sees, seen.box) == ("heat and smoke agree", "smoke", plume.box)


def test_smoke_on_camera_warns_and_calls_a_person_only_once_it_has_lasted():
    plume = {"rgb": FrameScore(0.99, sees="smoke")}
    room = Room(camera("rgb"), "gas").run(60, {"rgb": NO_FLAMES}).run(140, plume | {"gas": puff(0.55, 140)})
    assert set(room.steps) == {"warning"}
    assert room.run(40, plume).step == "urgent"


def test_a_thermal_region_is_judged_by_its_own_level():
    room = Room(camera("ir")).run(60, {"ir": FrameScore(0.0, peak=170, alarm_at=180, region="motor")})
    assert room.states == []
    assert room.run(5, {"ir": FrameScore(0.0, peak=185, alarm_at=180, region="motor")}).step == "urgent"


def test_a_spike_and_then_a_gap_is_no_fire():
    room = Room(analog("heat", max_silence=1800), "smoke").run(60).say("heat", 2.0).run(600, {"heat": None})
    assert "fire" not in room.run(60).states


def test_steep_heat_warns_well_under_its_level_and_sunshine_does_not():
    assert Room("heat").run(600).run(1800, {"heat": ramp(0.4, 900)}).states == []
    assert "climbing fast" in Room("heat").run(600).run(60, {"heat": ramp(0.4, 60)}).first("warning").reason


def test_a_falling_sensor_alarms_when_it_falls():
    room = Room(analog("smoke", baseline=5, alarm_at=3)).run(60, {"smoke": 5}).run(20, {"smoke": 7})
    assert room.states == []
    assert room.run(150, {"smoke": 2.5}).state == "fire"


@pytest.mark.parametrize("kind", ["smoke", "heat"])
def test_a_binary_detector_decides_alone_even_on_a_low_battery(kind):
    assert Room(binary(kind), "gas").say(kind, Flag("low_battery", True), 1.0).state == "fire"


def test_a_binary_flame_detector_is_held_until_it_changes():
    room = Room(binary("flame"), "smoke").say("flame", 1.0).run(100)
    assert room.state == "warning"
    assert room.run(80).state == "fire"


def test_a_detectors_test_is_reported_as_a_test():
    room = Room(binary("smoke")).say("smoke", Flag("test", True), 1.0).run(30).say("smoke", Flag("test", False), 0.0)
    assert "fire" not in room.states
    assert len(room.of("test")) == 1


def test_a_cached_test_flag_cannot_hide_a_fire_for_long():
    assert Room(binary("smoke")).say("smoke", Flag("test", True), 1.0).run(125).state == "fire"


def test_a_zone_is_blind_without_a_usable_sensor_until_one_speaks():
    room = Room("smoke", "gas").run(60).run(60, {"smoke": None})
    assert room.states == []
    assert room.run(60, {"smoke": None, "gas": None}).say("gas", 0.0).states == ["blind", "normal"]


def test_a_fire_outlives_every_sensor():
    room = Room("smoke", "gas").run(30, {"smoke": 2, "gas": 2}).run(600, {"smoke": None, "gas": None})
    assert (room.state, room.faults()) == ("fire", ["silent", "silent"])


def test_a_standing_warning_does_not_hide_a_second_kind():
    room = Room().run(600).run(1200, {"gas": 2}, exact=["gas"]).act("ack")
    room.run(300, {"gas": 2, "smoke": ramp(0.7, 300)}, exact=["gas"])
    assert room.steps == ["warning", "urgent", "urgent"] and room.of("zone")[-1].reason == "signs of fire from smoke"


def test_a_shutdown_is_warranted_once_by_two_kinds_seen_to_rise():
    room = Room().run(60).run(60, {"smoke": 2, "smoke-2": 2})
    assert room.of("shutdown_warranted") == []
    room.run(60, {"smoke": 2, "heat": 2}).run(120).run(60, {"smoke": 2, "heat": 2})
    assert [event.incident for event in room.of("shutdown_warranted")] == [room.first("fire").incident]


@pytest.mark.parametrize(
    "script",
    [
        [("smoke", 0.0), ("heat", 0.0), ("smoke", Cached(2.0)), ("heat", 2.0)],
        [("smoke", 2.0), ("heat", 2.0)],
        [("flame", 0.0), ("ir", FrameScore(0, 20)), ("flame", 2.0), ("ir", FrameScore(1, 400))],
        [("smoke", 0.0), ("rgb", NO_FLAMES), ("smoke", 2.0), *[("rgb", FLAMES)] * 3],
    ],
    ids=["cached", "never seen below", "welding", "camera"],
)
def test_weaker_evidence_is_a_fire_but_no_shutdown(script):
    room = Room("smoke", "heat", "flame", camera("ir"), camera("rgb"))
    for sensor, value in script:
        room.say(sensor, value, *[getattr(value, "value", value)] * 2)
    assert (room.state, room.of("shutdown_warranted")) == ("fire", [])


@pytest.mark.parametrize("keys", [{"unit": "degC"}, {"alarm_at": 57}, {"unit": "°C", "alarm_at": 57}])
def test_a_sensor_without_a_baseline_learns_one(keys):
    room = Room(analog("heat", **{"baseline": None, "alarm_at": None} | keys)).run(3600, {"heat": 31})
    assert (room.events, round(room.status("heat").baseline)) == ([], 31)
    assert room.run(240, {"heat": ramp(60, 100, start=31)}).state == "fire"


@pytest.mark.parametrize(("smoke", "gas"), [(4.5, 40), (20, 300)])
def test_starting_in_the_middle_of_a_fire_does_not_learn_it(smoke, gas):
    unset = {"baseline": None, "alarm_at": None}
    room = Room(analog("smoke", unit="%/m", **unset), analog("gas", unit="ppm", **unset))
    assert room.run(130, {"smoke": smoke, "gas": gas}).state == "fire"


def test_a_very_slow_smouldering_fire_is_not_absorbed_by_the_baseline():
    slow = ramp(1, 2 * 3600)
    room = Room().run(600).run(5400, {"smoke": slow, "gas": slow})
    assert (room.state, room.faults()) == ("fire", [])


@pytest.mark.parametrize("first", [330, -9999])
def test_raw_counts_near_their_alarm_level_are_clean_air(first):
    room = Room(*(analog(kind, baseline=None, alarm_at=400) for kind in ("smoke", "gas")))
    assert room.run(15, {"smoke": first, "gas": first}).run(3600, {"smoke": 330, "gas": 330}).states == []


def test_a_stuck_sensors_warning_does_not_hide_a_leak_at_its_neighbour():
    room = Room("gas", "gas-2").run(600).run(3600, {"gas": 1.5}, exact=["gas"])
    room.run(300, {"gas": 1.5, "gas-2": ramp(3, 200)}, exact=["gas"])
    assert room.steps == ["warning", "urgent", "urgent"] and room.of("zone")[-1].reason.startswith("gas-2 is past")
