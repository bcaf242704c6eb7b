import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support.agents import Agent, sensor
from support.brokers import TIMEOUT

from edge_agent.evaluation.simulation.frames import rgb_frame, thermal_frame
from edge_agent.readings import CAMERA_KINDS, KINDS

UNIT = Path(__file__).parents[2] / "systemd/edge-agent.service"

pytestmark = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")


def analyze(*arguments):
    return subprocess.run(["systemd-analyze", *map(str, arguments)], capture_output=True, text=True)


def settings(key):
    return re.findall(rf"^{key}=(.*)$", UNIT.read_text(), re.MULTILINE)


def system_calls(name):
    if not name.startswith("@"):
        return {name}
    members = re.findall(r"^\s+([@\w-]+)$", analyze("syscall-filter", name).stdout, re.MULTILINE)
    return set().union(*map(system_calls, members))


def test_the_unit_verifies_without_a_word():
    result = analyze("verify", UNIT)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


def test_the_unit_is_exposed_no_more_than_2():
    assert analyze("security", "--offline=true", "--threshold=20", UNIT).returncode == 0


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
def test_with_every_model_at_work_the_agent_does_nothing_that_the_unit_forbids(any_broker, connect, tmp_path):
    allowed = set()
    for rule in settings("SystemCallFilter"):
        calls = set().union(*map(system_calls, rule.lstrip("~").split()))
        allowed = allowed - calls if rule.startswith("~") else allowed | calls
    trace = tmp_path / "trace"
    agent = Agent(tmp_path / "agent", any_broker.url, {"sensor": [sensor(kind, kind) for kind in KINDS]})
    command = ["strace", "-fqq", "-o", trace, sys.executable, "-B", "-m", "edge_agent", "run", "-c", agent.site_path]
    with (agent.folder / "log").open("wb") as log:
        agent.process = subprocess.Popen(command, stderr=log, env=agent.env)
    try:
        agent.wait(lambda: agent.get("/readyz")[0] == 200)
        client = connect(any_broker)
        frames = {"rgb": rgb_frame(1, 0), "ir": thermal_frame(300, 0)}
        for kind in KINDS * 2:  # a jump counts once the next reading agrees
            client.publish(f"plant/{kind}", frames[kind] if kind in CAMERA_KINDS else "20")
        for kind in KINDS:
            agent.wait_readings(1, kind=kind, outcome="scored")
        client.wait_event(state="fire")
    finally:
        for child in psutil.Process(agent.process.pid).children():
            os.kill(child.pid, signal.SIGTERM)
    assert agent.process.wait(TIMEOUT) == 0

    text = trace.read_text()
    made = set(re.findall(r"^\d+ +(\w+)\(", text, re.MULTILINE))
    assert made >= {"mmap", "mprotect", "socket", "openat"}
    assert made - allowed <= ({"fchown"} if os.getuid() == 0 else set())  # SQLite calls it only as root
    assert not re.findall(r"mmap\(.*PROT_WRITE\|PROT_EXEC.*|mprotect\(.*PROT_EXEC.*", text)
    assert set(re.findall(r" socket\((\w+)", text)) <= set(settings("RestrictAddressFamilies")[0].split())
    written = re.findall(r'openat\(\w+, "(/[^"]*)", O_(?:WRONLY|RDWR)', text)
    writable = (str(agent.state_dir), agent.env["RUNTIME_DIRECTORY"], "/dev/null")
    assert written
    assert [path for path in written if not path.startswith(writable)] == []
