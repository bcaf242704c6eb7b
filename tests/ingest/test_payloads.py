import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.listening import Listener, site_of

from edge_agent.config.conversion import unit_converter
from edge_agent.errors import InputError
from edge_agent.ingest.payload import MAX_PAYLOAD_BYTES, parse
from edge_agent.readings import Alive, Cached, Flag, Invalid, Supply

HEAT = {"kind": "heat", "topic": "t", "unit": "degC"}
SWITCH = {"kind": "flame", "topic": "t", "binary": True}
JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.sampled_from(["ON", "1", "x", ""]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "b", "0", "value", "n"]), inner),
    max_leaves=6,
)


@pytest.mark.parametrize(
    "payload", ["21", "21.0", " 21\r\n", '"21"', "+21", "21\0", "\ufeff21", '{"value": 21}', "021"]
)
def test_a_number_is_read_however_it_is_wrapped(payload):
    value = Listener(HEAT).value("t", payload)
    assert (value, type(value)) == (21, float)


@pytest.mark.parametrize(
    ("field", "payload"),
    [
        ("a.b", {"a": {"b": 5}}),
        ("a.1", {"a": [4, 5]}),
        ("a[1].v", {"a": [{}, {"v": 5}]}),
        ("pm2.5", {"pm2.5": 5}),
        ("params.smoke:0.v", {"params": {"smoke:0": {"v": "5"}}}),
    ],
)
def test_a_field_is_a_path_through_objects_and_lists(field, payload):
    assert Listener(HEAT | {"field": field}).value("t", payload) == 5


@pytest.mark.parametrize(
    "payload",
    [
        *("nan", "NaN", "inf", "-Infinity", "1e999", "1e200", "9" * 5000, "None", "null", "true", "2_1", "21 C", " "),
        *('{"value": NaN}', '{"value": null}', '{"value": {}}', "[1, 2]", '{"value": 2', b"\xff\xfe\x00"),
    ],
    ids=lambda payload: repr(payload[:20]),
)
def test_what_is_no_finite_number_is_invalid(payload):
    assert isinstance(Listener(HEAT).value("t", payload), Invalid)


def test_oversized_and_deeply_nested_payloads_are_refused_with_the_cause():
    listener = Listener(HEAT)
    assert "over the limit" in listener.value("t", " " * MAX_PAYLOAD_BYTES + "1").reason
    assert "nested too deeply" in listener.value("t", "[" * 100_000 + "]" * 100_000).reason
    assert listener.value("t", "20") == 20


@pytest.mark.parametrize("broken", ["nan", "NaN", "-inf", "1e999"])
def test_one_broken_field_does_not_cost_its_neighbour_an_alarm(broken):
    listener = Listener(HEAT | {"field": "heat"}, SWITCH | {"field": "flame"})
    (_, heat), flame = listener.hear("t", f'{{"heat": {broken}, "flame": true}}')
    assert isinstance(heat, Invalid)
    assert flame == ("s2", 1.0)


def test_a_message_without_the_field_shows_life_unless_it_is_retained():
    listener = Listener(HEAT | {"field": "heat"})
    assert listener.value("t", {"other": 1}) == Alive()
    assert listener.hear("t", {"other": 1}, retained=True) == []
    assert listener.hear("t", "") == listener.hear("elsewhere", "1") == []


def test_a_retained_value_is_cached():
    assert Listener(HEAT).value("t", "80", retained=True) == Cached(80)


@pytest.mark.parametrize(("on", "off"), [("true", "false"), ("ON", "OFF"), ("1", "0"), ("True", "off"), ("1.0", '"0"')])
def test_polarity_turns_a_binary_value_round(on, off):
    listener = Listener(SWITCH, SWITCH | {"active_low": True})
    assert listener.hear("t", on) == [("s", 1.0), ("s2", 0.0)]
    assert listener.hear("t", off) == [("s", 0.0), ("s2", 1.0)]


def test_an_unknown_word_or_count_is_never_taken_for_no_alarm():
    assert all(isinstance(Listener(SWITCH).value("t", word), Invalid) for word in ("fire!", "1023", "none"))


def test_a_falling_analogue_value_is_not_turned_round():
    sensor = {"kind": "flame", "topic": "t", "active_low": True, "baseline": 1000, "alarm_at": 300}
    assert Listener(sensor).value("t", "38") == 38


def test_sentinels_come_before_the_map_and_the_map_before_scaling():
    listener = Listener(HEAT | {"invalid": [-1, "ERR"], "values": {"Hot": 900}, "scale": 0.1, "offset": -10})
    assert [listener.value("t", payload) for payload in ("310", "HOT")] == [21, 80]
    assert all(isinstance(listener.value("t", payload), Invalid) for payload in ("-1.0", "err"))


@pytest.mark.parametrize(
    ("kind", "sent", "device_unit", "unit", "expected"),
    [
        ("heat", 134.6, "°F", "degC", 57),
        ("heat", 300, "K", "degF", 80.33),
        ("smoke", 2, "%/ft", "%/m", 6.413),
        ("smoke", 1, "dB/m", "%/m", 20.567),
        ("smoke", 100, "%/ft", "%/m", 100),
        ("gas", 4, "%LEL", "ppm", 2000),
    ],
)
def test_the_devices_unit_is_converted_to_the_sensors(kind, sent, device_unit, unit, expected):
    sensor = {"kind": kind, "topic": "t", "unit": unit, "device_unit": device_unit, "lel_ppm": 50000}
    assert Listener(sensor).value("t", sent) == pytest.approx(expected, abs=1e-3)


@given(st.floats(-2, 60), st.sampled_from([("degF", "K"), ("%/ft", "dB/m"), ("%/m", "%/ft"), ("%LEL", "ppb")]))
def test_a_conversion_can_be_undone(value, units):
    there, back = unit_converter(*units, 44000), unit_converter(*reversed(units), 44000)
    assert back(there(value)) == pytest.approx(value, abs=1e-6)


def test_supply_and_flags_come_before_the_value():
    listener = Listener(HEAT | {"supply_min": 2.4, "warming": "cold"})
    said = listener.hear("t", {"value": 20, "supply": 2.1, "cold": 1})
    assert [value for _, value in said] == [Flag("warming", True), Supply(2.1), 20]
    assert listener.hear("t", {"value": 21, "cold": 1}) == [("s", 21)]


def test_supply_and_validity_may_come_on_topics_of_their_own():
    listener = Listener(HEAT | {"supply": {"topic": "mv", "scale": 0.001}, "valid": {"topic": "ok"}})
    assert listener.value("mv", "2900") == Supply(2.9)
    assert isinstance(listener.value("ok", "false"), Invalid)
    assert isinstance(listener.value("t", "20"), Invalid)
    listener.hear("ok", "true")
    assert listener.value("t", "20") == 20


def test_a_live_value_overrules_a_stale_last_will_and_a_retained_one_does_not():
    listener = Listener(HEAT | {"availability": "will"})
    listener.hear("will", "Offline", retained=True)
    listener.hear("t", "20", retained=True)
    assert listener.flags() == {"offline"}
    assert listener.hear("t", "20") == [("s", Flag("offline", False)), ("s", 20)]


def test_a_retained_last_will_is_passed_on_again_after_each_reconnect():
    listener = Listener(HEAT | {"availability": "will"})
    for _ in range(2):
        assert listener.hear("will", "offline", retained=True) == [("s", Flag("offline", True))]


def test_a_reload_keeps_flags_and_lowers_those_whose_signal_is_gone():
    old = Listener(HEAT | {"warming": {"topic": "w"}, "trouble": {"topic": "x"}})
    old.hear("w", "1")
    old.hear("x", "1")
    new = Listener(HEAT | {"warming": {"topic": "w"}})
    new.router.take_over(old.router)
    assert new.hear("t", "20") == [("s", Flag("trouble", False)), ("s", 20)]
    assert new.hear("w", "0") == [("s", Flag("warming", False))]


def test_a_topic_that_a_wildcard_covers_is_subscribed_once_and_reaches_both_sensors():
    listener = Listener(HEAT | {"topic": "a/b"}, HEAT | {"topic": "a/+"})
    assert listener.router.topics == ["a/+"]
    assert listener.hear("a/b", "20") == [("s", 20), ("s2", 20)]
    assert listener.hear("a/c", "20") == [("s2", 20)]


def test_frames_are_passed_on_untouched_or_from_their_field():
    listener = Listener({"kind": "rgb", "topic": "raw"}, {"kind": "ir", "topic": "t", "field": "px"}, HEAT)
    listener.hear("raw", b"\xff\xd8", retained=True)
    listener.hear("raw", b"")
    assert isinstance(listener.value("t", '{"px": ' + "[" * 300 + "]" * 300 + "}", sensor="s2"), Invalid)
    assert listener.hear("t", {"px": [[1, 2]], "value": 20}) == [("s3", 20)]
    assert listener.frames == [("s", b"\xff\xd8", True), ("s2", b"[[1,2]]", False)]


@settings(max_examples=300)
@given(JSON, st.sampled_from([None, "a", "a.b", "a.0", "0"]), st.booleans())
def test_the_quick_way_to_a_number_agrees_with_the_general_one(document, field, retained):
    sensor = HEAT | ({"field": field} if field else {})
    listener = Listener(sensor, sensor | {"invalid": ["never sent"]})
    said = listener.hear("t", json.dumps(document), retained)
    assert [value for name, value in said if name == "s"] == [value for name, value in said if name == "s2"]
    assert not any("could not be handled" in getattr(value, "reason", "") for _, value in said)


def test_senml_base_fields_carry_forward_and_units_are_converted():
    listener = Listener(HEAT | {"field": "bay1:temp"}, SWITCH | {"field": "bay1:flame"})
    pack = [{"bn": "bay1:", "bu": "K", "n": "temp", "v": 333.15}, {"n": "flame", "vb": True}]
    assert listener.hear("t", pack) == [("s", 60), ("s2", 1)]


@pytest.mark.parametrize("size", [100, MAX_PAYLOAD_BYTES])
@pytest.mark.parametrize(("start", "end"), [(b"", b""), (b"\xef\xbb\xbf", b"\0"), (b"", b"\0\r\n")])
def test_a_large_frame_is_read_from_senml_as_a_small_one_is(size, start, end):
    payload = start + json.dumps([{"n": "image", "vs": "A" * size}]).encode() + end
    assert parse(payload, 2 * MAX_PAYLOAD_BYTES)["image"] == "A" * size


def test_the_newest_senml_record_wins_wherever_it_stands():
    listener = Listener(HEAT)
    assert listener.value("t", [{"bn": "x", "bv": 10, "t": -5, "v": 1}, {"v": 45}, {"t": -60, "v": 2}]) == 55
    assert listener.value("t", [{"bn": "x", "bt": 1.8e9, "t": 9, "v": 3}, {"t": 1, "v": 2}]) == 3
    assert isinstance(parse(b'[{"bn": 1, "n": "x", "v": 1}]'), Invalid)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"preset": "tasmotta"}, "did you mean 'tasmota'"),
        ({"preset": "tasmota"}, "expects a topic like tele/<name>/SENSOR"),
        ({"device_unit": "ppm"}, "cannot convert ppm to degC"),
        ({"kind": "gas", "unit": "ppm", "device_unit": "%LEL"}, "add lel_ppm"),
        ({"topic": "a/#/b"}, "whole level"),
        ({"topic": ""}, "give either topic"),
        ({"topic": "", "url": "rtsp://127.0.0.1/a"}, "url is for rgb and ir"),
        ({"topic": "", "kind": "ir", "url": "ftp://me:hunter2@127.0.0.1/a"}, "write url as"),
        ({"topic": "spBv1.0/g/DDATA/n/d"}, "needs field"),
        ({"test": {"feild": "x"}}, "did you mean 'field'"),
    ],
)
def test_a_source_that_cannot_be_read_is_refused_with_the_mend(keys, message):
    with pytest.raises(InputError, match=message) as error:
        site_of(HEAT | keys)
    assert "hunter2" not in str(error.value)
