"""Two agents that split a site's zones on a three-node MQTT cluster."""

import time

import pytest
from support.agents import sensor
from support.brokers import Client, wait_until
from support.fleet import NATS, nats_cluster

pytestmark = pytest.mark.skipif(not NATS, reason="nats-server is not installed")


def subscribe_at_qos_0(paho):
    """A QoS 1 subscription of the test's own could be held by the node that is killed."""
    paho.on_connect = lambda *_: paho.subscribe("edge-agent/#")


def test_both_agents_still_alert_after_a_node_is_killed(tmp_path, cleanup, start_agent):
    nodes = [cleanup.enter_context(node) for node in nats_cluster(tmp_path)]
    agents = {
        zone: start_agent(
            None,
            wait=None,
            mqtt={"url": [node.url for node in nodes[first:] + nodes[:first]], "agent": zone},
            sensor=[sensor(zone, "smoke", zone, binary=True)],
        )
        for first, zone in enumerate(("north", "south"))
    }
    for agent in agents.values():
        agent.wait(lambda agent=agent: agent.get("/readyz")[0] == 200)
    client = Client(nodes[2].port, prepare=subscribe_at_qos_0)
    cleanup.callback(client.close)
    wait_until(lambda: all(b"online" in client.payloads(f"edge-agent/plant1/status/{zone}") for zone in agents))
    assert f"connected to {nodes[0].url}" in agents["north"].log

    nodes[0].stop()  # SIGKILL
    for zone, agent in agents.items():

        def alerted(zone=zone):
            client.paho.publish(f"plant/{zone}", "ON")  # a detector in alarm says so again and again
            time.sleep(0.2)
            return client.events(type="zone", zone=zone, state="fire")

        assert len({event["id"] for event in agent.wait(alerted, f"the fire in {zone}")}) == 1
