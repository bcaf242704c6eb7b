"""Each device's traps."""

import math

import pytest
from support.listening import Listener, site_of

from edge_agent.evaluation.replay import Replay
from edge_agent.inference.bundle import load_models
from edge_agent.readings import Alive, Cached, Invalid, Supply

SMOKE = "zigbee2mqtt/store_smoke"
BRIDGE = "zigbee2mqtt/bridge/state"
TELE = "tele/panel/SENSOR"
SHELLY = "shellies/shellygas-0A1B2C"


@pytest.fixture
def zigbee():
    return Listener({"topic": SMOKE, "field": "smoke"})


def test_zigbee_keys_that_are_merged_into_later_messages_are_cached(zigbee):
    said = [zigbee.value(SMOKE, {"smoke": smoke, "linkquality": 9}) for smoke in (False, False, True, True)]
    assert said == [0, Cached(0), 1, Cached(1)]
    assert zigbee.value(SMOKE, {"battery": 71}) == Alive()


def test_what_zigbee_sends_again_at_its_start_is_cached_but_a_change_is_not(zigbee):
    zigbee.hear(BRIDGE, {"state": "online"}, now=100)
    assert zigbee.value(SMOKE, {"smoke": False}, now=101) == Cached(0)
    assert zigbee.value(SMOKE, {"smoke": True}, now=102) == 1


def test_a_retained_bridge_state_is_no_restart(zigbee):
    zigbee.hear(BRIDGE, {"state": "online"}, retained=True)
    assert zigbee.value(SMOKE, {"smoke": True}, now=1) == 1


def test_a_zigbee_value_whose_last_seen_stands_still_is_cached():
    listener = Listener({"topic": SMOKE, "field": "temperature"})
    said = [listener.value(SMOKE, {"temperature": 21, "last_seen": seen}) for seen in ("a", "a", "b")]
    assert said == [21, Cached(21), 21]


def test_a_zigbee_device_is_online_only_if_its_bridge_is_too(zigbee):
    zigbee.hear(BRIDGE, {"state": "offline"})
    zigbee.hear(f"{SMOKE}/availability", "online")
    assert zigbee.flags() == {"offline"}
    zigbee.hear(BRIDGE, "online")
    assert zigbee.hear(f"{SMOKE}/availability", "", retained=True) == []
    assert zigbee.flags() == set()


def test_zigbee_flags_and_voltage_are_passed_on(zigbee):
    said = zigbee.hear(SMOKE, {"smoke": False, "trouble": True, "battery_low": True, "preheat": True, "voltage": 2700})
    assert zigbee.flags() == {"trouble", "low_battery", "warming"}
    assert ("s", Supply(2.7)) in said


def test_a_test_ends_when_the_device_stops_saying_so(zigbee):
    zigbee.hear(SMOKE, {"smoke": True, "test": True})
    assert zigbee.flags() == {"test"}
    zigbee.hear(SMOKE, {"smoke": True})
    assert zigbee.flags() == set()


def test_a_cached_test_flag_delays_a_fire_and_cannot_hide_it(zigbee):
    rows = [(t, *said) for t in (0.0, 600.0) for said in zigbee.hear(SMOKE, {"smoke": True, "test": True}, now=t)]
    events = Replay(zigbee.site, load_models(zigbee.site)).run([rows])
    fires = [event.t for event in events if getattr(event, "state", None) == "fire"]
    assert len(fires) == 1
    assert 10 < fires[0] < 600


def test_tasmota_fahrenheit_is_converted_when_the_message_says_so():
    listener = Listener({"topic": TELE, "field": "DS18B20.Temperature"})
    said = [listener.value(TELE, {"DS18B20": {"Temperature": 68}, "TempUnit": unit}) for unit in "FC"]
    assert said == [20, 68]
    listener.hear("tele/panel/LWT", "Offline")
    assert listener.flags() == {"offline"}


def test_a_tasmota_that_never_gets_the_time_warms_up_only_at_boot():
    listener = Listener({"topic": TELE, "field": "ANALOG.A0", "kind": "gas", "alarm_at": 600})
    listener.hear(TELE, {"Time": "1970-01-01T00:00:12", "ANALOG": {"A0": 870}})
    assert listener.flags() == {"warming"}
    assert listener.value(TELE, {"Time": "1970-01-01T00:05:12", "ANALOG": {"A0": 1024}}) == 1024
    assert listener.flags() == set()


def test_a_tasmota_switch_is_heard_on_both_of_its_topics():
    listener = Listener({"topic": TELE, "field": "Switch1", "kind": "flame", "active_low": True})
    assert listener.value(TELE, {"Switch1": "ON"}) == 0
    assert listener.value("stat/panel/RESULT", {"Switch1": {"Action": "OFF"}}) == 1


def test_tasmotas_thermal_report_leaves_out_the_chips_own_temperature():
    listener = Listener({"topic": TELE, "field": "MLX90640.Temperature"})
    assert listener.value(TELE, {"MLX90640": {"Temperature": [70, 22, 25.5, None, 23, 21, 22]}}) == 25.5


def test_esphome_state_is_retained_and_ends_with_the_node():
    listener = Listener({"topic": "node7/binary_sensor/flame/state", "kind": "flame"})
    assert listener.value("node7/binary_sensor/flame/state", "OFF", retained=True) == Cached(0)
    listener.hear("node7/status", "offline")
    assert listener.flags() == {"offline"}
    assert listener.site.sensor[0].silence_limit == math.inf


def test_a_sensor_under_home_assistants_prefix_does_not_depend_on_home_assistant():
    topic = "homeassistant/binary_sensor/flame/state"
    assert Listener({"topic": topic, "kind": "flame", "binary": True}).router.topics == [topic]


def test_none_is_healthy_on_a_shelly_and_no_reading_on_esphome():
    listener = Listener({"topic": f"{SHELLY}/sensor/gas"}, {"topic": "n/sensor/co/state", "kind": "gas", "unit": "ppm"})
    assert [listener.value(f"{SHELLY}/sensor/gas", word) for word in ("none", "mild", "heavy")] == [0, 1, 1]
    assert isinstance(listener.value("n/sensor/co/state", "None", sensor="s2"), Invalid)


def test_a_shelly_self_test_is_no_alarm_and_warm_up_comes_on_a_sibling_topic():
    listener = Listener({"topic": f"{SHELLY}/sensor/gas"}, {"topic": f"{SHELLY}/sensor/concentration"})
    assert listener.value(f"{SHELLY}/sensor/gas", "test") == Alive()
    listener.hear(f"{SHELLY}/sensor/operation", "warmup")
    assert listener.flags() == listener.flags("s2") == {"test", "warming"}
    assert isinstance(listener.value(f"{SHELLY}/sensor/concentration", "-1", sensor="s2"), Invalid)


def test_a_sleeping_shelly_smoke_is_not_offline():
    listener = Listener({"topic": "shellyplussmoke-0a/events/rpc"})
    assert listener.value("shellyplussmoke-0a/events/rpc", {"params": {"smoke:0": {"alarm": True}}}) == 1
    assert listener.value("shellyplussmoke-0a/status/smoke:0", {"alarm": False}) == 0
    assert listener.hear("shellyplussmoke-0a/online", "false") == []
    assert 86400 < listener.site.sensor[0].silence_limit < math.inf


@pytest.mark.parametrize("whole_path", [False, True])
def test_a_lorawan_field_lies_in_an_envelope_that_may_be_absent(whole_path):
    things, chirp = "v3/plant/devices/a/up", "application/1/device/a/event/up"
    detector = {"kind": "smoke", "binary": True}
    listener = Listener(
        detector | {"topic": things, "field": "uplink_message.decoded_payload." * whole_path + "smoke"},
        detector | {"topic": chirp, "field": "object." * whole_path + "smoke"},
    )
    assert listener.value(things, {"uplink_message": {"decoded_payload": {"smoke": 1}}}) == 1
    assert listener.value(things, {"uplink_message": {"f_port": 2}}) == Alive()
    assert listener.value(chirp, {"object": {"smoke": True}}, sensor="s2") == 1
    assert listener.value(chirp, {"object": None}, sensor="s2") == Alive()


def test_the_users_keys_win_and_push_out_those_that_would_contradict_them():
    measured, bare, slow = site_of(
        {"topic": SMOKE, "field": "smoke", "unit": "%/m", "period": 10},
        {"topic": SMOKE, "field": "smoke", "kind": "smoke", "binary": True, "preset": "none"},
        {"topic": TELE, "field": "x", "kind": "heat", "unit": "degC", "max_silence": 60},
    ).sensor
    assert (measured.binary, measured.silence_limit) == (False, 60)
    assert (bare.availability, bare.test) == ((), ())
    assert slow.silence_limit == 60


def test_a_named_preset_follows_a_base_topic_of_the_users_own():
    listener = Listener({"topic": "z2m/hall/smoke", "field": "smoke", "preset": "Zigbee2MQTT"})
    assert "z2m/bridge/state" in listener.router.topics
    assert [s.kind for s in site_of(*({"topic": "a", "preset": p} for p in ("esp32-cam", "amg8833"))).sensor] == [
        "rgb",
        "ir",
    ]
