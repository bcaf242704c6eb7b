import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.listening import Listener

from edge_agent.ingest.sparkplug_schema import Payload
from edge_agent.readings import Alive, Invalid

HEAT = {"topic": "spBv1.0/g/DDATA/n/d", "field": "Temp", "kind": "heat", "unit": "degC"}


class Node:
    """Speaks for a node with one device, whose Temp has alias 1."""

    def __init__(self, listener):
        self.listener, self.sequence = listener, 0

    def send(self, verb, *metrics, now=0.0, device="d"):
        if verb == "NBIRTH":
            self.sequence = 0
        payload = Payload(metrics=metrics, seq=None if verb == "NDEATH" else self.sequence)
        self.sequence = (self.sequence + (verb != "NDEATH")) % 256
        topic = f"spBv1.0/g/{verb}/n" + (f"/{device}" if verb[0] == "D" else "")
        said = self.listener.hear(topic, payload.SerializeToString(), now=now)
        return [value for _, value in said if isinstance(value, float | Invalid | Alive)]

    def birth(self, session=7, **metric):
        self.send("NBIRTH", {"name": "bdSeq", "long_value": session})
        return self.send("DBIRTH", {"name": "Temp", "alias": 1, "datatype": 3, "int_value": 20} | metric)


@pytest.fixture
def node():
    node = Node(Listener(HEAT))
    assert node.birth() == [20]
    return node


@given(st.sampled_from([(1, 8), (2, 16), (3, 32), (4, 64)]), st.integers(-128, 127), st.booleans())
def test_the_sign_comes_from_the_birth_however_wide_the_sender_extends_it(datatype, number, narrow):
    code, bits = datatype
    node = Node(Listener(HEAT))
    node.birth(datatype=code)
    wire = {"long_value": number % 2**64} if bits == 64 else {"int_value": number % 2 ** (bits if narrow else 32)}
    assert node.send("DDATA", {"alias": 1} | wire) == [number]


def test_null_and_bad_quality_are_invalid_and_history_is_passed_over(node):
    def quality(code):
        return {"alias": 1, "int_value": 99, "properties": {"keys": ["Quality"], "values": [{"int_value": code}]}}

    assert node.send("DDATA", quality(192)) == [99]
    for metric in (quality(0), quality(500), {"alias": 1, "is_null": True}):
        assert isinstance(*node.send("DDATA", metric), Invalid)
    assert node.send("DDATA", {"alias": 1, "int_value": 99, "is_historical": True}) == [Alive()]


def test_a_pulse_within_one_message_is_not_lost(node):
    assert node.send("DDATA", {"alias": 1, "int_value": 90}, {"alias": 1, "int_value": 21}) == [90, 21]


def test_a_births_unit_is_converted(node):
    assert node.birth(int_value=68, properties={"keys": ["engUnit"], "values": [{"string_value": "°F"}]}) == [20]
    assert node.send("DDATA", {"alias": 1, "int_value": 212}) == [100]


def test_a_member_of_a_template_is_named_after_its_instance():
    node = Node(Listener(HEAT | {"field": "Oven/Temp"}))
    member = {"name": "Temp", "datatype": 9, "float_value": 21.3}
    assert node.send("DBIRTH", {"name": "Oven", "template_value": {"metrics": [member]}}) == [21.3]


def test_a_birth_without_the_metric_says_so(node):
    assert "no current value of a metric 'Temp'" in node.birth(name="Temperature")[0].reason


def test_a_late_starter_asks_for_a_rebirth_ever_less_often_until_it_has_one():
    node = Node(listener := Listener(HEAT))
    asked = []
    for second in range(100):
        assert node.send("DDATA", {"alias": 1, "int_value": 99}, now=second) == [Alive()]
        asked += [second] * (len(listener.sent) - len(asked))
    assert asked == [0, 5, 15, 35, 75]
    topic, payload = listener.sent[0]
    (metric,) = Payload.FromString(payload).metrics
    assert (topic, metric.name, metric.boolean_value) == ("spBv1.0/g/NCMD/n", "Node Control/Rebirth", True)
    node.birth()
    listener.router.tick(1000)
    assert len(listener.sent) == len(asked)


def test_a_gap_asks_for_a_rebirth_and_other_devices_and_wrapping_are_no_gap(node):
    node.send("DBIRTH", {"name": "x", "alias": 2}, device="other")
    for _ in range(300):
        node.send("DDATA", {"alias": 2, "int_value": 1}, device="other")
    assert node.listener.sent == []
    node.sequence += 1
    assert node.send("DDATA", {"alias": 1, "int_value": 30}) == [30]
    assert len(node.listener.sent) == 1


def test_a_new_session_forgets_the_old_aliases(node):
    node.send("NBIRTH", {"name": "bdSeq", "long_value": 8})
    assert node.send("DDATA", {"alias": 1, "int_value": 99}) == [Alive()]


def test_only_the_present_sessions_death_counts_and_a_birth_ends_it(node):
    node.send("NDEATH", {"name": "bdSeq", "long_value": 6})
    assert node.listener.flags() == set()
    node.send("NDEATH", {"name": "bdSeq", "long_value": 7})
    assert node.listener.flags() == {"offline"}
    node.birth(session=8)
    assert node.listener.flags() == set()
    node.send("DDEATH")
    assert node.listener.flags() == {"offline"}


def test_aliases_outlive_a_reload(node):
    old, node.listener = node.listener, Listener(HEAT)
    node.listener.router.take_over(old.router)
    assert node.send("DDATA", {"alias": 1, "int_value": 30}) == [30]


def test_bytes_that_are_not_sparkplug_are_invalid(node):
    assert isinstance(node.listener.value(HEAT["topic"], b'{"Temp": 1}'), Invalid)
