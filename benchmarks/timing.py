"""What the benchmarks of commands and requests share. Linux only."""

import contextlib
import http.client
import json
import subprocess
import sys
import threading
import time
from pathlib import Path
from urllib.parse import urlsplit

sys.path += [str(Path(__file__).parent / "daemon"), str(Path(__file__).parents[1] / "tests")]

from plant import cpu_seconds, memory_mb, spread

RUNS = 3
PROBE_EVERY_S = 0.005  # a hold may be this much longer than the wait that is seen
DIGITS = {"CPU-s": 2, "% of a core": 1, "CPU-ms": 1}
AGENT = [sys.executable, "-m", "edge_agent"]
# A process inherits its parent's peak of memory, so a small one starts the command.
LAUNCHER = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print([usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6])
sys.exit(status)
"""


def show_runs(what, runs):
    """Each run is a dictionary of figures by their units."""
    figures = (f"{spread([run[unit] for run in runs], DIGITS.get(unit, 0))} {unit}" for unit in runs[0])
    print(f"  {what:<32}", ", ".join(figures), flush=True)


def command_cost(*command, **options):
    """With its start-up, and with the processes that it starts."""
    launch = [sys.executable, "-S", "-c", LAUNCHER, *map(str, command)]
    ended = subprocess.run(launch, capture_output=True, text=True, check=False, **options)
    assert ended.returncode == 0, ended.stderr
    return dict(zip(("CPU-s", "MB"), json.loads(ended.stdout), strict=True))


def time_command(what, *command, **options):
    show_runs(what, [command_cost(*command, **options) for _ in range(RUNS)])


def share_of_a_core(pid, seconds):
    """In per cent."""
    used, began = cpu_seconds(pid), time.monotonic()
    time.sleep(seconds)
    return 100 * (cpu_seconds(pid) - used) / (time.monotonic() - began)


def connect(agent):
    return contextlib.closing(http.client.HTTPConnection(urlsplit(agent.url).netloc, timeout=600))


def fetch(agent, path):
    with connect(agent) as connection:
        connection.request("GET", path)
        answer = connection.getresponse()
        assert answer.status == 200, answer.read()
        return b"".join(iter(lambda: answer.read(1 << 20), b""))


def agent_cost(agent, job):
    """What the agent spends on `job()`, and the longest that /healthz waits meanwhile, as an alarm would.

    On a busy machine, go by the agent's CPU time within that wait.
    """
    pid, done, waits = agent.process.pid, threading.Event(), []

    def probe():
        with connect(agent) as connection:
            while not done.wait(PROBE_EVERY_S):
                began, cpu = time.perf_counter(), cpu_seconds(pid)
                connection.request("GET", "/healthz")
                connection.getresponse().read()
                waits.append((time.perf_counter() - began, cpu_seconds(pid) - cpu))

    def used():
        children = Path(f"/proc/{pid}/stat").read_text().split()[15:17]
        return cpu_seconds(pid) + sum(map(int, children)) / 100

    Path(f"/proc/{pid}/clear_refs").write_text("5")  # the peak of memory starts afresh
    prober, memory, cpu = threading.Thread(target=probe), memory_mb(pid), used()
    prober.start()
    try:
        job()
        cpu = used() - cpu
        time.sleep(0.3)  # for the saves and messages that follow
    finally:
        done.set()
        prober.join()
    wait, wait_cpu = (1000 * max(each) for each in zip(*waits, strict=True))
    return {"CPU-s": cpu, "MB more": memory_mb(pid) - memory, "ms held": wait, "ms of CPU": wait_cpu}
