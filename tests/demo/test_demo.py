import contextlib
import json
import os
import pty
import re
import socket
import subprocess
import sys
from itertools import groupby

import pytest
from rich.console import Console
from support.brokers import TIMEOUT
from support.rooms import Room

from edge_agent.cli.demo.plant import PERIOD_S, ROOMS, Plant, sensor_tables
from edge_agent.cli.demo.show import reserved_address
from edge_agent.cli.demo.views import zone_table
from edge_agent.readings import KINDS, SCALAR_KINDS


@pytest.fixture
def start_demo(tmp_path, cleanup):
    """All that the demo could write to lies in tmp_path."""

    def start(*arguments, stdout=subprocess.PIPE):
        names = ("HOME", "TMPDIR", "XDG_STATE_HOME", "XDG_CACHE_HOME", "RUNTIME_DIRECTORY")
        env = os.environ | dict.fromkeys(names, str(tmp_path)) | {"TERM": "xterm", "COLUMNS": "80"}
        command = [sys.executable, "-m", "edge_agent", "demo", *arguments]
        process = subprocess.Popen(command, stdout=stdout, stderr=subprocess.PIPE, text=True, env=env, cwd=tmp_path)
        cleanup.enter_context(process)
        cleanup.callback(process.kill)
        return process

    return start


def test_a_fault_gives_no_alarm_steam_a_warning_and_then_it_ends_after_the_fire(start_demo, tmp_path, cleanup):
    for port in (1883, 9464):
        with contextlib.suppress(OSError):  # already taken, which serves as well
            cleanup.enter_context(socket.create_server(("127.0.0.1", port)))
    demo = start_demo("--json")
    output, log = demo.communicate(timeout=2 * TIMEOUT)
    assert demo.returncode == 0, log
    events = [json.loads(line) for line in output.splitlines()]
    story = [(e["zone"], e.get("state") or e["health"]) for e in events if e["type"] in ("zone", "sensor")]
    assert story[:2] == [("warehouse", "faulty"), ("wash-bay", "warning")]
    assert [step for step in story if step[0] == "warehouse" or step[1] in ("fire", "faulty")] == [
        ("warehouse", "faulty"),
        ("boiler-room", "fire"),
    ]
    assert {event["zone"] for event in events if event.get("urgent")} == {"boiler-room"}
    first = next(event for event in events if event.get("zone") == "boiler-room")
    assert (first["state"], first["evidence"][0]["kind"], first["evidence"][0]["sees"]) == ("warning", "rgb", "smoke")
    fire = next(event for event in events if event.get("state") == "fire")
    assert {item["kind"] for item in fire["evidence"] if item["p_fire"] is not None} == set(KINDS)
    assert list(tmp_path.iterdir()) == []


def test_a_terminal_gets_a_live_view_for_the_seconds_asked(start_demo):
    screen, terminal = pty.openpty()
    demo = start_demo("--seconds", "0.5", stdout=terminal)
    os.close(terminal)
    shown = b""
    with os.fdopen(screen, "rb", buffering=0) as reader, contextlib.suppress(OSError):
        while chunk := reader.read(4096):
            shown += chunk
    assert demo.wait(TIMEOUT) == 0
    assert re.search(r"Console: +http://127.0.0.1:\d+.*belief in fire.*boiler-room +normal", shown.decode(), re.DOTALL)


def test_the_live_view_names_an_urgent_warning():
    room, screen = Room("gas").run(60).run(30, {"gas": 1.5}), Console(record=True, width=100)
    screen.print(zone_table(room))
    assert re.search(r"room +URGENT", screen.export_text())


@pytest.mark.parametrize("zone", ROOMS)
def test_steam_that_runs_its_whole_course_calls_nobody(zone):
    plant, room = Plant(), Room(*(table for table in sensor_tables() if table["kind"] in SCALAR_KINDS))
    for tick in range(400):
        if tick in (10, 11, 30):  # an impatient visitor
            plant.rooms[zone].let_happen("steam")
        now = tick * PERIOD_S
        readings = [(now, "-".join(topic.split("/")[1:]), float(value)) for topic, value in plant.readings(PERIOD_S)]
        room.events += room.engine.step(readings, now)
    assert [step for step, _ in groupby(room.steps)] == ["warning", "normal"]


def test_two_demos_never_pick_the_same_port():
    with reserved_address() as first, reserved_address(int(first.split(":")[1])) as second:
        assert first != second


def test_a_console_address_that_was_asked_for_and_is_taken_is_an_error(start_demo):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        demo = start_demo("--listen", f"127.0.0.1:{taken.getsockname()[1]}")
        assert "cannot listen on" in demo.communicate(timeout=TIMEOUT)[1]
    assert demo.returncode == 1
