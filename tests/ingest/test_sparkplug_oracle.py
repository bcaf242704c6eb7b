"""pysparkplug, which has its own environment, publishes to the real daemon."""

import subprocess
from pathlib import Path

import pytest
from support.brokers import TIMEOUT

ORACLE = Path(__file__).parents[2] / ".tools/pysparkplug/bin/python"
PUBLISHER = """
import sys, threading, time
import pysparkplug as sp
T = sp.DataType
def metric(name, datatype, value, alias, **flags):
    return sp.Metric(sp.get_current_timestamp(), name, datatype, value=value, alias=alias, **flags)
def send(kind, payload, device=None, births=False):
    topic = sp.Topic(message_type=kind, group_id="g", edge_node_id="n", device_id=device)
    message = sp.Message(topic=topic, payload=payload, qos=sp.QoS.AT_MOST_ONCE, retain=False)
    client.publish(message, include_dtypes=births)
def on_command(_, message):
    (request,) = message.payload.metrics
    assert (request.name, request.value) == ("Node Control/Rebirth", True)
    if not asked.is_set():
        send(sp.MessageType.NBIRTH, sp.NBirth(1, 0, (session,)), births=True)
        metrics = (metric("Temp", T.INT16, 20, 1), metric("Smoke", T.BOOLEAN, False, 2))
        send(sp.MessageType.DBIRTH, sp.DBirth(1, 1, metrics), "d", births=True)
        asked.set()
asked, session, client = threading.Event(), metric("bdSeq", T.INT64, 3, None), sp.Client()
death = sp.Topic(message_type=sp.MessageType.NDEATH, group_id="g", edge_node_id="n")
client.set_will(sp.Message(topic=death, payload=sp.NDeath(1, session), qos=sp.QoS.AT_LEAST_ONCE, retain=False))
commands = sp.Topic(message_type=sp.MessageType.NCMD, group_id="g", edge_node_id="n")
client.subscribe(commands, sp.QoS.AT_MOST_ONCE, on_command)
client.connect("127.0.0.1", port=int(sys.argv[1]), callback=lambda _: print("connected", flush=True))
asked.wait()
for seq, change in enumerate([
    metric(None, T.BOOLEAN, True, 2, is_historical=True), metric(None, T.INT16, -5, 1), metric(None, T.BOOLEAN, True, 2)
], 2):
    send(sp.MessageType.DDATA, sp.DData(1, seq, (change,)), "d")
time.sleep(600)
"""


@pytest.mark.skipif(not ORACLE.exists(), reason="pysparkplug is not installed in .tools/pysparkplug")
def test_a_daemon_that_starts_late_follows_an_independent_node_to_its_death(broker, connect, start_agent, cleanup):
    client = connect(broker)
    node = cleanup.enter_context(subprocess.Popen([ORACLE, "-c", PUBLISHER, str(broker.port)], stdout=subprocess.PIPE))
    cleanup.callback(node.kill)
    assert node.stdout.readline() == b"connected\n"
    device = {"zone": "z", "topic": "spBv1.0/g/DDATA/n/d"}
    sensors = [
        device | {"id": "temp", "kind": "heat", "field": "Temp", "unit": "degC"},
        device | {"id": "smoke", "kind": "smoke", "field": "Smoke", "binary": True},
    ]
    start_agent(broker, sensor=sensors)

    fire = client.wait_event(type="zone", state="fire")
    # Had the historical alarm tripped it, the fire would have come while Temp was still 20.
    assert {item["sensor"]: item["value"] for item in fire["evidence"]} == {"smoke": 1, "temp": -5}
    node.kill()
    node.wait(TIMEOUT)
    client.wait_event(sensor="temp", reason="offline")
