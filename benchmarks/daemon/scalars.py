"""Scalar readings per CPU-second: the agent and its rivals, on the same messages through the same broker."""

import contextlib
import itertools
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import node_red
import rivals
from plant import Publisher, cpu_seconds, memory_mb, mosquitto, readings, running_agent, scalar_sensors, settle, show
from support.brokers import Client, wait_until

ROUNDS = 3
STREAM_RATES = (1000, 10_000)
STREAM_S = 3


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
def agent_with(folder, sensors, count, qos=0):
    keys = scalar_sensors(sensors)
    with mosquitto(folder) as broker, running_agent(folder, broker, keys) as agent:
        yield Subscriber(
            agent.process.pid,
            lambda: agent.metric("edge_agent_readings_total", outcome="scored"),
            Publisher(broker.port),
            readings(keys, count, qos),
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


def measure(folder, options):
    def python(name):
        return lambda port: [sys.executable, rivals.__file__, name, str(port), folder]

    rivals.train(folder)
    contenders = {
        "agent": agent_with(folder, 600, 120_000),
        "(a) paho and scikit-learn per message": rival(folder, python("sklearn"), 600),
        "(b) paho and ONNX Runtime per message": rival(folder, python("onnx"), 9000),
        "(c) Node-RED, smoothing and a threshold": rival(
            folder, lambda port: node_red.command(options.node_red, folder, port), 120_000
        ),
        "(d) paho doing nothing": rival(folder, python("nothing"), 120_000),
        "agent, 6,000 sensors": agent_with(folder, 6000, 120_000),
        "agent, readings sent at QoS 1": agent_with(folder, 600, 30_000, qos=1),
    }
    with contextlib.ExitStack() as stack:
        running = {name: subscriber for name, made in contenders.items() if (subscriber := stack.enter_context(made))}
        # They take turns, so that a busy moment hits all alike. The first round warms them up.
        rounds = [{name: one.per_cpu_second() for name, one in running.items()} for _ in range(1 + ROUNDS)]
        speeds = {name: statistics.median(one[name] for one in rounds[1:]) for name in running}
        targets = {"(b)": "target 8×", "(c)": "target 1×, goal 2×"}
        print(f"\nReadings per CPU-second from a backlog, 600 sensors, median of {ROUNDS}")
        for name in contenders:
            if name not in running:
                show(name, "needs npm")
                continue
            ratio = (
                f"agent {speeds['agent'] / speeds[name]:.2f}×"
                if name[0] == "("
                else f"{speeds[name] / speeds['agent']:.0%}"
            )
            peak = f"peak {memory_mb(running[name].pid):.0f} MB"
            show(name, f"{speeds[name]:,.0f}", f"{ratio:<14} {peak:<12} {targets.get(name[:3], '')}")
        for rate in STREAM_RATES:
            print(f"\nReadings per CPU-second from an even stream of {rate:,} a second")
            own = running["agent"].per_cpu_second(rate)
            show("agent", f"{own:,.0f}")
            for name in running:
                if name[0] == "(" and speeds[name] > rate:
                    speed = running[name].per_cpu_second(rate)
                    show(name, f"{speed:,.0f}", f"agent {own / speed:.2f}×")
