import json
import tomllib

from hypothesis import given, settings
from hypothesis import strategies as st

from edge_agent.config.site import parse_site
from edge_agent.ingest.discovery import survey as limits
from edge_agent.ingest.discovery.site_file import find_sensors, site_file
from edge_agent.ingest.discovery.survey import Survey


def discover(*messages, every=10):
    """Each message is (topic, payload, payload...). Returns the file's text, and its sensors by topic and field."""
    survey = Survey(lambda *_: None)
    for topic, *payloads in messages:
        for number, payload in enumerate(payloads):
            text = payload if isinstance(payload, str) else json.dumps(payload)
            survey.hear([(topic, text.encode(), False)], number * every)
    text = site_file("plant", {"url": "mqtt://127.0.0.1:1"}, find_sensors(survey), 60)
    site = parse_site(tomllib.loads(text))
    return text, {f"{sensor.topic} {sensor.field or ''}".strip(): sensor for sensor in site.sensor}


def test_period_and_baseline_are_measured_in_the_sensors_unit():
    reports = [{"AM2301": {"Temperature": t, "Humidity": 40, "DewPoint": 50}, "TempUnit": "F"} for t in (68, 68, 200)]
    _, sensors = discover(("tele/a/SENSOR", *reports), every=30)
    (sensor,) = sensors.values()
    assert (sensor.kind, sensor.period, sensor.baseline, sensor.zone) == ("heat", 30, 20, "unassigned")


def test_readings_during_a_warm_up_are_no_baseline_and_a_guessed_level_is_marked():
    times = {"1970-01-01T00:00:10": 900, "1970-01-01T00:00:20": 800, "1970-01-01T00:04:00": 210}
    text, sensors = discover(("tele/mq_panel/SENSOR", *({"Time": t, "ANALOG": {"A0": v}} for t, v in times.items())))
    (sensor,) = sensors.values()
    assert (sensor.kind, sensor.baseline, sensor.alarm_at, sensor.warm_up) == ("gas", 210, 420, 180)
    assert "TODO: a guess" in text


def test_what_cannot_be_known_is_commented_out_with_what_to_add():
    text, sensors = discover(("tele/panel/SENSOR", {"ANALOG": {"A0": 5}}), ("plant/flame_raw", "980"))
    assert sensors == {}
    assert "TODO: say what is wired" in text
    assert "TODO: add alarm_at" in text


def test_things_that_only_sound_like_fire_sensors_are_left_out():
    _, sensors = discover(
        ("zigbee2mqtt/plug", {"device_temperature": 35, "co2": 450, "current_heating_setpoint": 21, "gas_valve": 1}),
        ("homeassistant/sensor/meter/config", {"name": "Gas", "dev_cla": "gas", "stat_t": "meter/total"}),
        ("frigate/yard/fire/snapshot", "x" * 200),
        ("edge-agent/other/zone/smoke", "1"),
        ("plant/smoke/set", "ON"),
    )
    assert sensors == {}


def test_only_a_flame_module_that_rests_on_is_turned_round():
    text, sensors = discover(("plant/flame", "1", "1"), ("plant/smoke", "ON"))
    assert (sensors["plant/flame"].active_low, sensors["plant/smoke"].active_low) == (True, False)
    assert "TODO: polarity is a guess" in text
    assert "IN ALARM" in text


def test_a_silent_zigbee_detector_comes_from_the_device_list_with_its_own_unit_and_polarity():
    exposes = [
        {"type": "binary", "property": "smoke", "value_on": False, "value_off": True},
        {"type": "numeric", "property": "gas_density", "unit": "ppm"},
        {"type": "binary", "property": "smoke_test"},
    ]
    devices = [{"friendly_name": "hall/one", "definition": {"exposes": exposes}}, {"friendly_name": "Coordinator"}]
    _, sensors = discover(("z2m/bridge/devices", devices))
    assert list(sensors) == ["z2m/hall/one smoke", "z2m/hall/one gas_density"]
    smoke, gas = sensors.values()
    assert (smoke.values, smoke.availability[1].topic, gas.unit) == ({"false": 1, "true": 0}, "z2m/bridge/state", "ppm")


def test_home_assistant_messages_give_topic_field_words_availability_and_area():
    short = {"~": "diy/7", "stat_t": "~/state", "val_tpl": "{{ value_json['a b'].x | int }}", "dev_cla": "smoke"}
    short |= {"pl_on": "FIRE", "pl_off": "calm", "avty_t": "~/up", "pl_avail": "alive", "dev": {"sa": "Paint shop"}}
    component = {"p": "sensor", "device_class": "temperature", "unit_of_measurement": "°F"}
    odd = component | {"value_template": "{{ value_json.t / 10 }}", "state_topic": "diy/9"}
    text, sensors = discover(
        ("homeassistant/binary_sensor/n7/a/config", short),
        ("homeassistant/device/n8/config", {"state_topic": "diy/8", "cmps": {"one": component, "two": odd}}),
    )
    smoke = sensors.pop("diy/7/state a b.x")
    assert (smoke.zone, smoke.values, smoke.availability[0].when) == ("paint-shop", {"fire": 1, "calm": 0}, ["alive"])
    assert [(place, sensor.unit) for place, sensor in sensors.items()] == [("diy/8", "degF")]
    assert "value_json.t / 10" in text


def test_a_detector_that_is_both_announced_and_heard_is_written_once():
    config = {"state_topic": "zigbee2mqtt/a", "value_template": "{{ value_json.smoke }}", "device_class": "smoke"}
    text, _ = discover(("homeassistant/binary_sensor/a/smoke/config", config), ("zigbee2mqtt/a", {"smoke": False}))
    assert text.count("[[sensor]]") == 1


def test_a_sleeping_detector_is_found_by_its_last_will_and_an_unheard_tasmota_is_named():
    text, sensors = discover(("shellyplussmoke-0a/online", "false"), ("tele/kiln/LWT", "Online"))
    assert [(sensor.topic, sensor.kind) for sensor in sensors.values()] == [("shellyplussmoke-0a/events/rpc", "smoke")]
    assert "No report came from these Tasmota devices: kiln." in text


def test_a_flood_of_topics_is_cut_off_and_said(monkeypatch):
    monkeypatch.setattr(limits, "MAX_TOPICS", 3)
    text, sensors = discover(*((f"{n}/temperature", "20") for n in range(9)))
    assert len(sensors) == 3
    assert "narrow the search" in text


HOSTILE = st.text(max_size=8) | st.sampled_from(['"\n[[notify]]\nurl="x"', "smoke", "a/+/#", "{x}", "temperature"])


@settings(max_examples=60)
@given(HOSTILE, HOSTILE, HOSTILE, HOSTILE | st.integers() | st.none() | st.lists(st.integers(), max_size=1))
def test_whatever_is_on_the_broker_the_file_loads_and_gains_no_table(name, field, unit, anything):
    expose = {"type": "numeric", "property": f"smoke {field}", "unit": unit}
    config = {"name": name, "stat_t": name, "val_tpl": anything, "dev_cla": "smoke", "pl_on": anything}
    text, _ = discover(
        ("z/bridge/devices", [{"friendly_name": name, "definition": {"model": name, "exposes": [expose, anything]}}]),
        ("homeassistant/binary_sensor/a/config", config | {"dev": {"sa": anything, "name": anything}}),
        (f"{name}/heat", {field: anything, f"temp {field}": 20, "unit": unit, "value": anything}),
    )
    assert tomllib.loads(text).keys() <= {"site", "mqtt", "sensor"}


def test_a_particle_counter_gives_its_fine_particles_and_nothing_else_in_the_same_unit():
    exposes = [{"type": "numeric", "property": name, "unit": "µg/m³", "access": 1} for name in ("pm25", "pm10", "hcho")]
    entity = {"name": "Dust", "dev_cla": "pm25", "unit_of_meas": "μg/m³", "stat_t": "diy/fine"}
    _, sensors = discover(
        ("tele/a/SENSOR", {"PMS5003": {"CF2.5": 9, "PM1": 4, "PM2.5": 8, "PM10": 11, "PB2.5": 30}}),
        ("zigbee2mqtt/bridge/devices", [{"friendly_name": "air", "definition": {"exposes": exposes}}]),
        ("homeassistant/sensor/fine/config", entity),
        ("homeassistant/sensor/ozone/config", entity | {"name": "Ozone", "dev_cla": None, "stat_t": "diy/ozone"}),
        ("hall/sensor/pm_2_5/state", "0", "1"),
        ("hall/sensor/pm_2_5_aqi/state", "40"),
    )
    assert set(sensors) == {
        "tele/a/SENSOR PMS5003.PM2.5",
        "zigbee2mqtt/air pm25",
        "diy/fine",
        "hall/sensor/pm_2_5/state",
    }
    assert {(sensor.kind, sensor.unit, sensor.binary) for sensor in sensors.values()} == {("smoke", "ug/m3", False)}
