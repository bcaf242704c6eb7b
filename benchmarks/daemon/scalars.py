"""Scalar readings per CPU-second: the agent and its rivals, on the same messages through the same broker."""

import contextlib
import itertools
import subprocess
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import node_red
import rivals
from plant import (
    Publisher,
    cpu_seconds,
    memory_mb,
    mosquitto,
    readings,
    running_agent,
    scalar_sensors,
    settle,
    show,
    spread,
)
from support.brokers import Client, wait_until

from edge_agent.engine.health.analog import LOOK_EVERY

ROUNDS = 5
STREAM_RATES = (10_000, 1000, 100)
STREAM_S = 4
BACKLOG, LARGE_BACKLOG = 3 * 600 * LOOK_EVERY, 6000 * LOOK_EVERY
AGENT, NODE_RED = "the agent", "Node-RED, smoothing and a threshold"


class Subscriber(NamedTuple):
    pid: int
    handled: Callable[[], float]
    publisher: Publisher
    packets: list[bytes]

    def per_cpu_second(self, rate=None):
        """For one backlog of all the packets, or for an even stream at `rate`."""
        before, started = self.handled(), settle(self.pid)
        if rate:
            sent = self.publisher.stream(itertools.cycle(self.packets), rate, STREAM_S)
        else:
            sent = len(self.packets)
            self.publisher.send(self.packets)
        wait_until(lambda: cpu_seconds(self.pid) - started > 0.01)
        used = settle(self.pid) - started
        assert self.handled() - before == sent, "not every reading was handled"
        return sent / used


@contextlib.contextmanager
def agent_with(folder, sensors, count, qos=0, raised_every=None):
    keys = scalar_sensors(sensors)
    with mosquitto(folder) as broker, running_agent(folder, broker, keys) as agent:
        publisher, packets = Publisher(broker.port), readings(keys, count, qos, raised_every)
        # Out of step, so that a short round holds its share of the slower checks, which follow a count of readings.
        head_start = [each for n, each in enumerate(packets) if n // sensors < n % sensors % LOOK_EVERY]
        publisher.send(head_start)
        agent.wait_readings(len(head_start))
        yield Subscriber(
            agent.process.pid, lambda: agent.metric("edge_agent_readings_total", outcome="scored"), publisher, packets
        )
        assert not agent.metric("edge_agent_sensor_faulty"), "the load was meant to be healthy"


@contextlib.contextmanager
def rival(folder, command_for, count):
    with mosquitto(folder) as broker, contextlib.closing(Client(broker.port, ["rival/count"])) as client:
        if not (command := command_for(broker.port)):
            yield None
            return
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)

        def ask():
            client.publish("plant/count", b"", qos=0)
            time.sleep(0.2)
            return client.messages

        def handled():
            client.messages.clear()
            return int(wait_until(ask, "the rival")[-1].payload)

        try:
            yield Subscriber(process.pid, handled, Publisher(broker.port), readings(scalar_sensors(600), count))
        finally:
            process.kill()
            process.wait()


def compare(title, running, rate=None):
    """They take turns, so that a busy moment hits all alike. Each ratio is of two figures from the same round."""
    print(f"\nReadings per CPU-second from {title}: median (least to most) of {ROUNDS} rounds")
    rounds = [{name: one.per_cpu_second(rate) for name, one in running.items()} for _ in range(ROUNDS)]
    for name, one in running.items():
        if not name.startswith(AGENT):
            ratios = f"the agent is {spread([each[AGENT] / each[name] for each in rounds], 2)} times this"
        elif name != AGENT:
            ratios = f"{spread([each[name] / each[AGENT] for each in rounds], kind='%')} of the first"
        else:
            ratios = f"peak {memory_mb(one.pid):.0f} MB"
        show(name, spread([each[name] for each in rounds]), ratios)


def measure(folder, options):
    def python(name):
        return lambda port: [sys.executable, rivals.__file__, name, str(port), folder]

    rivals.train(folder)
    always = {
        AGENT: agent_with(folder, 600, BACKLOG),
        NODE_RED: rival(folder, lambda port: node_red.command(options.node_red, folder, port), BACKLOG),
        "paho doing nothing": rival(folder, python("nothing"), BACKLOG),
        f"{AGENT}, 1 sensor in 20 raised": agent_with(folder, 600, BACKLOG, raised_every=20),
    }
    for_backlogs = {
        f"{AGENT}, 6,000 sensors": agent_with(folder, 6000, LARGE_BACKLOG),
        f"{AGENT}, readings sent at QoS 1": agent_with(folder, 600, BACKLOG // 3, qos=1),
        "paho and ONNX Runtime per message": rival(folder, python("onnx"), 6000),
        "paho and scikit-learn per message": rival(folder, python("sklearn"), 300),
    }
    with contextlib.ExitStack() as stack:

        def started(contenders):
            running = {name: one for name, made in contenders.items() if (one := stack.enter_context(made))}
            for one in running.values():
                one.per_cpu_second()  # to warm it up
            return running

        running = started(always)
        if NODE_RED not in running:
            show(NODE_RED, "needs npm")
        for rate in STREAM_RATES:
            compare(f"an even stream of {rate:,} a second", running, rate)
        compare("a backlog", running | started(for_backlogs))
