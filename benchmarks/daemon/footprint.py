"""Start, idle CPU and memory, and how long the short commands take."""

import contextlib
import itertools
import signal
import subprocess
import sys
import time

from plant import (
    Publisher,
    cameras,
    children_cpu_seconds,
    cpu_seconds,
    memory_mb,
    mosquitto,
    readings,
    running_agent,
    scalar_sensors,
    settle,
    show,
)
from stepped_clock import STEP_S, stepped_agent
from support.brokers import Client, wait_until

IDLE_S = 10


def command_seconds(*arguments):
    times = []
    for _ in range(3):
        started, cpu = time.perf_counter(), children_cpu_seconds()
        subprocess.run([sys.executable, "-m", "edge_agent", *arguments], check=True, stdout=subprocess.DEVNULL)
        times.append((time.perf_counter() - started, children_cpu_seconds() - cpu))
    return "{:.2f} s ({:.2f})".format(*sorted(times)[1])


def case(folder, what, count, views, target=""):
    scalars = scalar_sensors(count)
    with (
        mosquitto(folder) as broker,
        contextlib.closing(Client(broker.port, ["edge-agent/+/status"])) as client,
        running_agent(folder, broker, scalars + views, wait=None) as agent,
    ):
        started, pid = time.perf_counter(), agent.process.pid
        wait_until(lambda: client.messages)
        ready = f"{time.perf_counter() - started:.2f} s ({cpu_seconds(pid):.2f})"
        Publisher(broker.port).stream(itertools.cycle(readings(scalars, 12_000)), 5000, 4)
        agent.wait_readings(20_000)
        before = settle(pid)
        time.sleep(IDLE_S)
        idle = (cpu_seconds(pid) - before) / IDLE_S
        show(what, f"{ready} / {idle:.2%} / {memory_mb(pid):.0f} MB", target)
        if views:
            broker.stop()
            time.sleep(5)  # for the agent's longest pause between attempts
            broker.start()
            started = time.perf_counter()
            agent.wait(lambda: agent.get("/readyz")[0] == 200)
            show("broker back to online", f"{time.perf_counter() - started:.2f} s", "target 5")
            show("--help", command_seconds("--help"), "target 0.3")
            show("status", command_seconds("status", "-c", agent.site_path), "target 0.5")
            show("check", command_seconds("check", "-c", agent.site_path), "target 1.5")


def in_service(folder):
    """The peak once the console's traces are full, and after each of the things that add to it for a while."""
    scalars, peaks = scalar_sensors(600), []
    packets, steps = itertools.cycle(readings(scalars, 12_000)), 12 * 3600 // STEP_S
    with (
        mosquitto(folder) as broker,
        stepped_agent(folder, broker, {"sensor": scalars}) as (agent, clock),
    ):
        publisher, pid = Publisher(broker.port), agent.process.pid
        for _ in range(steps):
            publisher.send(itertools.islice(packets, 100))
            clock.step()
        agent.wait_readings(sent := 100 * steps)
        peaks.append(memory_mb(pid))
        agent.reload()
        peaks.append(memory_mb(pid))
        for count in (100_000, 500_000):
            agent.process.send_signal(signal.SIGSTOP)
            publisher.send(itertools.islice(packets, count))
            agent.process.send_signal(signal.SIGCONT)
            agent.wait_readings(sent := sent + count)
            peaks.append(memory_mb(pid))
        for _ in range(1200 // STEP_S):
            publisher.send(itertools.islice(packets, 100))
            clock.step()
        print("\nPeak memory of 600 sensors in service")
        moments = ("after 12 simulated hours", "then a reload", "then a backlog of 100,000", "then one of 500,000")
        for moment, peak in zip(moments, peaks, strict=True):
            show(moment, f"{peak:.0f} MB")
        show("resident 20 simulated minutes later", f"{memory_mb(pid, 'VmRSS'):.0f} MB")


def measure(folder, options):
    print("\nStart to online (its CPU time) / idle CPU / peak memory")
    case(folder, "6 sensors", 6, [])
    case(folder, "600 sensors", 600, [], "target 2 s / 1% / 100 MB")
    case(folder, "3,000 sensors", 3000, [])
    case(folder, "6,000 sensors", 6000, [])
    case(
        folder,
        "600 sensors and both camera models",
        600,
        cameras(1, "rgb") + cameras(1, "ir"),
        "target 2 s / 1% / 180 MB",
    )
    in_service(folder)
