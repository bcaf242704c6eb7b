"""From a deciding reading to the published alert, beside the broker's own round trip."""

import contextlib
import itertools
import json
import queue
import signal
import threading
import time

import numpy as np
from plant import (
    Publisher,
    background,
    cameras,
    full_hd_frames,
    packet,
    readings,
    running_agent,
    scalar_sensors,
    show,
)
from support.agents import sensor
from support.brokers import Broker, Client

PROBES = 300
RATE = 1000
CAMERAS = 8
FRAMES_PER_SECOND = 400


def alert_delays(broker):
    """Milliseconds for a message straight through the broker, and for a detector's alarm through the agent."""
    arrivals, publisher = queue.Queue(), Publisher(broker.port)
    pauses = np.random.default_rng(0).uniform(0.01, 0.03, PROBES)
    with contextlib.closing(Client(broker.port, ["echo", "edge-agent/+/alerts"])) as client:
        client.paho.on_message = lambda _client, _data, message: arrivals.put((time.perf_counter(), message.payload))

        def delay(topic, payload, expected):
            sent = time.perf_counter()
            publisher.send([packet(topic, payload)])
            while True:
                at, answer = arrivals.get(timeout=60)
                if expected.items() <= json.loads(answer).items():
                    return 1000 * (at - sent)

        delays = []
        for number, pause in enumerate(pauses):
            time.sleep(pause)
            echo = delay("echo", b'{"echo": 1}', {"echo": 1})
            time.sleep(pause)
            delays.append((echo, delay(f"plant/probe{number}", b"ON", {"zone": f"probe{number}", "state": "fire"})))
    return np.array(delays).T


@contextlib.contextmanager
def repeatedly(job, pause):
    done = threading.Event()

    def repeat():
        while not done.wait(pause):
            job()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def case(folder, what, sensors=600, rate=RATE, overload=False, disturb=None, pause=0.5, nodelay="true"):
    scalars, views = scalar_sensors(sensors), cameras(CAMERAS, "rgb") if overload else []
    probes = [sensor(f"probe{n}", "smoke", f"probe{n}", binary=True) for n in range(PROBES)]
    with contextlib.ExitStack() as stack:
        broker = stack.enter_context(Broker.mosquitto(folder, f"allow_anonymous true\nset_tcp_nodelay {nodelay}"))
        agent = stack.enter_context(running_agent(folder, broker, scalars + probes + views))
        if rate:
            stack.enter_context(background(broker.port, readings(scalars, 12_000), rate))
            agent.wait_readings(rate, kind="gas")
        if overload:
            frames = [packet(view["topic"], frame) for frame, view in itertools.product(full_hd_frames(True), views)]
            stack.enter_context(background(broker.port, frames, FRAMES_PER_SECOND))
            agent.wait_readings(100, kind="rgb")
        if disturb:
            stack.enter_context(repeatedly(lambda: disturb(agent), pause))
        echo, alert = alert_delays(broker)
        above = np.percentile(alert, [50, 99, 100]) - np.median(echo)
        show(what, " / ".join(f"{ms:.1f}" for ms in above), "target p99 50")
        if overload:
            shed = agent.metric("edge_agent_readings_total", outcome="dropped")
            total = agent.metric("edge_agent_readings_total", kind="rgb")
            fault = "raised" if agent.metric("edge_agent_fault", component="overload") else "not raised"
            show(f"  frames shed, of {FRAMES_PER_SECOND} a second", f"{shed / total:.0%}", f"overload fault {fault}")


def measure(folder, options):
    print(f"\nReading to alert above the median round trip, ms, p50 / p99 / worst, at {RATE:,} readings a second")
    case(folder, "600 sensors")
    case(folder, "600 sensors, and no other message", rate=0)
    case(folder, "600 sensors, without the broker's set_tcp_nodelay", nodelay="false")
    case(folder, "600 sensors, cameras overloaded", overload=True)
    case(folder, "6,000 sensors, scraped twice a second", 6000, disturb=lambda a: a.get("/metrics"))
    reload = {"disturb": lambda agent: agent.process.send_signal(signal.SIGHUP), "pause": 5}
    case(folder, "6,000 sensors, reloaded every 5 s", 6000, **reload)
