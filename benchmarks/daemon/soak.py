"""A long run with cameras, lost connections and reloads. Memory must stay flat, and every reading be scored."""

import itertools
import signal
import time

import numpy as np
import paho.mqtt.client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from plant import (
    KINDS,
    Publisher,
    background,
    cameras,
    cpu_seconds,
    full_hd_frames,
    memory_mb,
    mosquitto,
    packet,
    readings,
    running_agent,
    scalar_sensors,
    show,
)
from scalars import agent_with

from edge_agent.evaluation.simulation.frames import thermal_frame

ROUND_S = 30
CLIENT_ID = "soak"


def cut_connection(port):
    """The broker closes the agent's connection when another takes its session."""
    properties = Properties(PacketTypes.CONNECT)
    properties.SessionExpiryInterval = 3600
    client = paho.Client(paho.CallbackAPIVersion.VERSION2, CLIENT_ID, protocol=paho.MQTTv5)
    client.on_connect = lambda *_: client.disconnect()
    client.connect("127.0.0.1", port, clean_start=False, properties=properties)
    client.loop_forever()


def half_of_capacity(folder):
    with agent_with(folder, 600, 30_000, qos=1) as agent:
        return round(agent.per_cpu_second() / 2, -2)


def measure(folder, options):
    rate = options.rate or half_of_capacity(folder)
    scalars, rgb, ir = scalar_sensors(600), cameras(2, "rgb"), cameras(2, "ir")
    frames = [
        packet(view["topic"], picture if view in rgb else thermal_frame(40 + 25 * (seed % 2), seed))
        for seed, picture in enumerate(full_hd_frames(True))
        for view in rgb + ir
    ]
    packets, sent, memory = itertools.cycle(readings(scalars, 60_000, qos=1)), 0, []
    print(f"\nSoak: {options.minutes:g} minutes at {rate:,.0f} readings (QoS 1) and 4 frames a second", flush=True)
    with (
        mosquitto(folder) as broker,
        running_agent(folder, broker, scalars + rgb + ir, mqtt={"client_id": CLIENT_ID}) as agent,
        background(broker.port, frames, 4),
    ):

        def scored():
            return sum(agent.metric("edge_agent_readings_total", kind=kind, outcome="scored") for kind in KINDS)

        publisher, pid, started = Publisher(broker.port), agent.process.pid, time.monotonic()
        while time.monotonic() - started < 60 * options.minutes:
            # Each cut comes when all is acknowledged, so that no duplicate can hide a loss. Sending goes on at once.
            cut_connection(broker.port)
            sent += publisher.stream(packets, rate, ROUND_S / 2)
            if len(memory) % 4 == 0:
                agent.process.send_signal(signal.SIGHUP)
            sent += publisher.stream(packets, rate, ROUND_S / 2)
            agent.wait(lambda sent=sent: scored() >= sent, f"all {sent} readings")
            memory.append(memory_mb(pid, "VmRSS"))
        show("readings sent / scored", f"{sent:,} / {scored():,.0f}")
        connections = agent.metric("edge_agent_broker_connections_total")
        show("connections / reloads", f"{connections:.0f} / {agent.log.count(' reloaded ')}")
        counts = (
            agent.metric("edge_agent_readings_total", outcome="dropped"),
            agent.metric("edge_agent_sensor_faulty"),
        )
        show("frames shed / sensors faulty at the end", "{:.0f} / {:.0f}".format(*counts))
        show("CPU", f"{cpu_seconds(pid) / (time.monotonic() - started):.0%}")
        fifths = np.array_split(memory, min(5, len(memory)))
        show("mean memory in each fifth of the run, MB", " ".join(f"{part.mean():.0f}" for part in fifths))
