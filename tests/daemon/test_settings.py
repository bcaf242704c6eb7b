import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_agent.config.runtime import Address
from edge_agent.config.site import parse_site
from edge_agent.errors import InputError


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("mqtt://broker", ("mqtt", "broker", 1883, "")),
        (" MQTTS://Broker ", ("mqtts", "broker", 8883, "")),
        ("wss://[::1]:9001/mqtt", ("wss", "::1", 9001, "/mqtt")),
    ],
)
def test_an_address_gets_its_schemes_port(url, address):
    assert parse_site({"site": "s", "mqtt": {"url": url}}).mqtt.addresses == [Address(*address)]


@pytest.mark.parametrize(
    ("table", "keys", "message"),
    [
        ("mqtt", {"url": "broker:1883"}, "mqtt://host:port"),
        ("mqtt", {"url": "mqtt://broker:99999"}, "out of range"),
        ("mqtt", {"url": []}, "at least one"),
        ("mqtt", {"url": ["mqtt://a", "mqtt://b"], "embedded": True}, "single mqtt://"),
        ("mqtt", {"ca_file": "ca.pem"}, "not encrypted"),
        ("http", {"listen": "9464"}, "host:port"),
        ("http", {"key_file": "key.pem"}, "needs cert_file"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_with_the_mend(table, keys, message):
    with pytest.raises(InputError, match=message):
        parse_site({"site": "s", table: keys})


@given(st.sampled_from(["", "mqtt://", "ws://["]), st.text("ab1:/[]@. \0é", max_size=12))
def test_any_address_is_either_usable_or_refused(prefix, text):
    with contextlib.suppress(InputError):
        [address] = parse_site({"site": "s", "mqtt": {"url": prefix + text}}).mqtt.addresses
        assert address.host
        assert 0 < address.port < 65536
