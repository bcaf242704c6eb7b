"""Start, idle CPU and memory, and how long the short commands take."""

import contextlib
import itertools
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
