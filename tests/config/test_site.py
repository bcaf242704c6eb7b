import math
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_agent.config.sensor import Sensor
from edge_agent.config.site import load_site, parse_site
from edge_agent.errors import InputError

SENSOR = {"id": "s1", "zone": "bay", "kind": "smoke", "topic": "plant/s1"}
TEXT = (
    'site = "Süd"\nstate_dir = "state"\n[[sensor]]\nid = "s1"\nzone = "bay"\nkind = "Heat"\ntopic = "t"\nunit = "°C"\n'
)


def sensor(**keys):
    return parse_site({"site": "a", "sensor": [SENSOR | keys]}).sensor[0]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"alarm_att": 6}, "sensor 's1': unknown key 'alarm_att'; did you mean 'alarm_at'"),
        ({}, "add alarm_at"),
        ({"unit": "degC"}, "add alarm_at"),
        ({"alarm_at": math.nan}, "alarm_at: .*finite"),
        ({"alarm_at": 6, "baseline": 6}, "equals baseline"),
        ({"alarm_at": 6, "range": [0, 5]}, "outside range"),
        ({"alarm_at": 6, "range": [9, 0]}, "lowest, highest"),
        ({"alarm_at": 6, "period": "often"}, 'period: .*"on_change"'),
        ({"unit": "%/m", "baseline": 200}, "add alarm_at"),
        ({"kind": "smell"}, "kind: .*'smoke'"),
        ({"binary": True, "zone": "a/b"}, "zone: .*MQTT topic"),
    ],
)
def test_a_bad_sensor_is_refused_with_the_file_the_key_and_the_mend(keys, message):
    with pytest.raises(InputError, match=rf"^site\.toml: .*{message}"):
        sensor(**keys)


def test_two_sensors_cannot_share_an_id():
    with pytest.raises(InputError, match="'s1' is used 2 times"):
        parse_site({"site": "a", "sensor": [SENSOR | {"binary": True}] * 2})


def test_a_known_unit_supplies_the_level_and_the_range():
    heat = sensor(kind="heat", unit="Celsius")
    assert (heat.unit, heat.level, heat.limits) == ("degC", 57, (-60, 1400))


def test_the_direction_comes_from_the_config():
    assert [sensor(alarm_at=3, **keys).falling for keys in ({"baseline": 5}, {"active_low": True}, {})] == [1, 1, 0]


def test_silence_follows_from_the_period():
    limits = [sensor(alarm_at=3, period=period).silence_limit for period in (1, 60, "on_change")]
    assert limits == [30, 360, math.inf]


def test_a_file_saved_on_windows_loads_and_its_paths_are_beside_it(tmp_path):
    (tmp_path / "site.toml").write_text(TEXT, encoding="utf-8-sig", newline="\r\n")
    site = load_site(tmp_path / "site.toml")
    assert (site.site, site.sensor[0].kind, site.state_folder) == ("Süd", "heat", tmp_path / "state")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT.encode("utf-16"), "save it as UTF-8"),
        (b"site = \n", "line 1"),
        (b"a = " + b"[" * 5000, "nested"),
        (b"", "site"),
    ],
    ids=["utf-16", "syntax", "deep", "empty"],
)
def test_an_unreadable_file_is_named_with_the_cause(tmp_path, content, message):
    (tmp_path / "site.toml").write_bytes(content)
    with pytest.raises(InputError, match=rf"site\.toml: .*{message}"):
        load_site(tmp_path / "site.toml")


toml_values = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=4,
)


@given(st.dictionaries(st.sampled_from(list(Sensor.model_fields)), toml_values, max_size=3))
def test_any_values_give_a_sensor_or_a_message(keys):
    try:
        assert math.isfinite(sensor(**({"alarm_at": 6} | keys)).level)
    except InputError as error:
        assert str(error).startswith("site.toml: sensor")


def test_the_example_site_is_valid():
    assert len({s.kind for s in load_site(Path(__file__).parents[2] / "deploy/site.toml").sensor}) == 7
