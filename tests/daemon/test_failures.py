"""Ways in which similar software has failed in the field."""

import asyncio
import contextlib
import itertools
import signal
import socket
import sys
import threading
import time
from datetime import datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import psutil
import pytest
from support.agents import sensor
from support.brokers import TIMEOUT, Broker, free_port, wait_until

from edge_agent.config.site import parse_site
from edge_agent.daemon import pipeline
from edge_agent.daemon.app import Daemon
from edge_agent.daemon.http.status import StatusApi
from edge_agent.daemon.mqtt.home_assistant import HomeAssistant
from edge_agent.evaluation.simulation.frames import rgb_frame

SMOKE = sensor("smoke", "smoke", binary=True)
STATUS = "edge-agent/plant1/status"
BROKER_WITH_A_FORBIDDEN_TOPIC = """
import asyncio, os, sys
from amqtt.broker import Broker
from amqtt.plugins.base import BaseTopicPlugin
class Acl(BaseTopicPlugin):
    async def topic_filtering(self, *, session=None, topic=None, action=None):
        return topic != "prohibited" or os.path.exists(sys.argv[2])
async def main():
    plugins = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {}, "__main__.Acl": {}}
    await Broker({"listeners": {"default": {"type": "tcp", "bind": sys.argv[1]}}, "plugins": plugins}).start()
    await asyncio.Future()
asyncio.run(main())
"""
STEPPING_CLOCK = """
import pathlib, time
real = time.time
time.time = lambda: real() + 86400 * int(pathlib.Path(__file__).with_name("days").readlink().name)
"""


class Systemd:
    """The receiving end of the notify protocol."""

    def __init__(self, folder):
        self.sock, self._lines = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM), []
        self.sock.bind(str(folder / "notify"))
        self.env = {"NOTIFY_SOCKET": str(folder / "notify"), "WATCHDOG_USEC": "400000"}
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def _read(self):
        while message := self.sock.recv(4096):
            self._lines += message.decode().splitlines()

    def lines(self, prefix=""):
        return [line for line in self._lines if line.startswith(prefix)]

    def wait_pings(self, count):
        count += len(self.lines("WATCHDOG=1"))
        wait_until(lambda: len(self.lines("WATCHDOG=1")) >= count, "the watchdog")

    def close(self):
        self.sock.sendto(b"", self.env["NOTIFY_SOCKET"])
        self._reader.join()
        self.sock.close()


@pytest.fixture
def systemd(tmp_path_factory):
    with contextlib.closing(Systemd(tmp_path_factory.mktemp("sd"))) as systemd:
        yield systemd


@pytest.fixture
def daemon_of(tmp_path, monkeypatch):
    monkeypatch.setenv("RUNTIME_DIRECTORY", str(tmp_path))

    def make(url, sensors, *jobs):
        http = {"listen": f"127.0.0.1:{free_port()}"}
        keys = {"site": "plant1", "state_dir": str(tmp_path), "mqtt": {"url": url}, "http": http, "sensor": sensors}
        daemon = Daemon(parse_site(keys))
        daemon.jobs += jobs
        return daemon

    return make


@contextlib.asynccontextmanager
async def running(daemon):
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(daemon.run())
        yield daemon
        daemon.stop()


def eventually(condition):
    return asyncio.to_thread(wait_until, condition)


def test_after_a_broker_restart_readings_resume_and_states_are_sent_again(broker, start_agent, connect):
    client, agent = connect(broker), start_agent(broker, sensor=[SMOKE, sensor("other", "smoke", "bay2", binary=True)])
    client.publish("plant/smoke", "ON")
    fire = client.wait_event(state="fire")
    broker.stop()
    agent.wait(lambda: agent.metric("edge_agent_fault", component="broker"))
    assert (agent.get("/healthz")[0], agent.get("/readyz")[0]) == (200, 503)

    client = connect(broker.start())
    assert client.wait_event("edge-agent/plant1/zone/bay1") == fire
    wait_until(lambda: client.payloads(STATUS)[-1:] == [b"online"])
    client.publish("plant/other", "ON")
    client.wait_event(zone="bay2", state="fire")
    assert not agent.metric("edge_agent_fault", component="broker")


def test_a_refused_subscription_is_a_fault_until_it_is_granted_and_the_other_sensors_work(
    start_agent, connect, cleanup, tmp_path
):
    port = free_port()
    broker = Broker(
        [sys.executable, "-c", BROKER_WITH_A_FORBIDDEN_TOPIC, f"127.0.0.1:{port}", tmp_path / "mended"], port
    )
    client = connect(cleanup.enter_context(broker))
    sensors = [SMOKE, sensor("gas", "gas", topic="prohibited")]
    agent = start_agent(broker, mqtt={"protocol": "3.1.1"}, sensor=sensors, wait="/healthz")
    assert "prohibited" in client.wait_event(component="subscription", health="faulty")["reason"]
    client.publish("plant/smoke", "ON")
    client.wait_event(state="fire")
    assert agent.get("/readyz")[0] == 503
    (tmp_path / "mended").touch()
    client.wait_event(component="subscription", health="ok")
    client.publish("prohibited", 0)
    agent.wait_readings(1, kind="gas")


def test_with_a_broker_that_never_answers_metrics_watchdog_and_notifiers_run(start_agent, systemd, cleanup):
    posts = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(204)
            self.end_headers()

    receiver = cleanup.enter_context(HTTPServer(("127.0.0.1", 0), Receiver))
    threading.Thread(target=receiver.serve_forever, args=[0.02], daemon=True).start()
    cleanup.callback(receiver.shutdown)
    mute = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    agent = start_agent(
        f"mqtt://127.0.0.1:{mute.getsockname()[1]}",
        sensor=[sensor("gas", "gas", period=0.1, max_silence=0.5)],
        notify=[{"channel": "push", "url": f"http://127.0.0.1:{receiver.server_port}"}],
        env=systemd.env,
        wait="/healthz",
    )
    systemd.wait_pings(3)
    assert systemd.lines()[:2] == ["READY=1", "STATUS=watching 1 sensors; broker not connected"]
    agent.wait(lambda: any(b'"blind"' in post for post in posts))
    assert agent.metric("edge_agent_broker_connected") == 0

    agent.reload()
    assert agent.stop() == 0
    wait_until(lambda: systemd.lines("STOPPING"))
    states = [line for line in systemd.lines() if line.startswith(("RE", "STOPPING"))]
    assert states == ["READY=1", "RELOADING=1", "READY=1", "STOPPING=1"]
    assert systemd.lines("MONOTONIC_USEC=")


def test_after_ten_thousand_malformed_payloads_a_good_one_alarms(mosquitto, start_agent, connect):
    client, agent = connect(mosquitto), start_agent(mosquitto, sensor=[SMOKE, sensor("gas", "gas")])
    for good in ("0.1", "0.2"):
        client.publish("plant/gas", good)
    bad = [b"{", b"\xff\xfe\x00", b"nan", b"-Infinity", b'{"value": NaN}', b"1e999", b"[" * 200, b'{"value": {}}']
    for payload, topic in itertools.islice(itertools.cycle(itertools.product(bad, ["smoke", "gas"])), 9_999):
        client.publish(f"plant/{topic}", payload, qos=0)
    client.publish("plant/gas", b"1" * 2_000_000)
    agent.wait_readings(10_000, outcome="invalid")
    client.wait_event(sensor="gas", health="faulty", reason="invalid")
    client.publish("plant/smoke", "ON")
    client.wait_event(state="fire")

    assert 1 <= agent.log.count("invalid payload") <= 1 + TIMEOUT / pipeline.LOG_INVALID_EVERY_S
    assert not any(word in payload for word in (b"NaN", b"Infinity") for payload in client.payloads("#"))
    values = [line.split()[-1].lower() for line in agent.get("/metrics")[1].splitlines() if line[0] != "#"]
    assert not {"nan", "inf", "+inf", "-inf"} & set(values)


async def test_a_dead_task_ends_the_daemon_and_its_watchdog_pings(daemon_of, systemd, monkeypatch):
    async def dying():
        await asyncio.to_thread(systemd.wait_pings, 2)
        raise ZeroDivisionError

    for name, value in systemd.env.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ZeroDivisionError):
        await daemon_of(f"mqtt://127.0.0.1:{free_port()}", [SMOKE], dying).run()
    wait_until(lambda: systemd.lines()[-1] == "STOPPING=1")
    assert not [task for task in asyncio.all_tasks() if "Daemon" in repr(task)]


async def test_a_task_that_swallows_its_cancellation_cannot_hold_up_a_stop(daemon_of):
    async def deaf():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Future()
        await asyncio.Future()

    daemon = daemon_of(f"mqtt://127.0.0.1:{free_port()}", [SMOKE], deaf)
    task = asyncio.create_task(daemon.run())
    await eventually(daemon.ready.is_set)
    daemon.stop()
    assert await asyncio.wait([task], timeout=TIMEOUT) == ({task}, set())


async def test_a_stuck_frame_worker_stops_the_watchdog_pings(daemon_of, systemd, monkeypatch):
    for name, value in systemd.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("edge_agent.daemon.frame_queue.STUCK_S", 0)
    release = threading.Event()
    async with running(daemon_of(f"mqtt://127.0.0.1:{free_port()}", [sensor("cam", "rgb")])) as daemon:
        await eventually(lambda: systemd.lines("WATCHDOG"))
        daemon.live.cameras["cam"].score = lambda *_: release.wait(TIMEOUT) / 0
        daemon.pipeline.offer_frame("cam", b"frame")
        await eventually(lambda: any("stuck" in line for line in systemd.lines("STATUS")))
        pings, since = len(systemd.lines("WATCHDOG")), daemon.live.now()
        await asyncio.sleep(0.6)
        assert daemon.live.now() > since
        assert len(systemd.lines("WATCHDOG")) == pings
        release.set()
        await asyncio.to_thread(systemd.wait_pings, 1)


async def test_a_defect_in_an_integration_is_reported_and_fires_still_alert(
    daemon_of, any_broker, connect, monkeypatch
):
    async def broken(self):
        raise KeyError

    monkeypatch.setattr(HomeAssistant, "run", broken)
    client = connect(any_broker)
    async with running(daemon_of(any_broker.url, [SMOKE])):
        await eventually(lambda: client.payloads(STATUS) and client.events(component="home_assistant", health="faulty"))
        client.publish("plant/smoke", "ON")
        await eventually(lambda: client.events(state="fire"))


async def test_an_error_in_the_console_is_reported_and_stops_no_other_part(daemon_of, any_broker, connect, monkeypatch):
    monkeypatch.setattr(StatusApi, "on_events", lambda self, events: {}["key"])
    client = connect(any_broker)
    async with running(daemon_of(any_broker.url, [SMOKE])):
        await eventually(lambda: client.payloads(STATUS))
        client.publish("plant/smoke", "ON")
        await eventually(lambda: client.events(state="fire") and client.events(component="console", health="faulty"))


async def test_without_a_broker_a_zone_of_on_change_detectors_goes_blind_until_it_is_back(
    daemon_of, any_broker, monkeypatch
):
    monkeypatch.setattr(pipeline, "OUTAGE_S", 0.1)
    async with running(daemon_of(any_broker.url, [SMOKE])) as daemon:
        await eventually(lambda: daemon.link.connected)
        daemon.pipeline.feed([(daemon.live.now(), "smoke", 0.0)])
        any_broker.stop()
        await eventually(lambda: daemon.live.engine.zone_status("bay1").state == "blind")
        any_broker.start()
        await eventually(lambda: daemon.live.engine.zone_status("bay1").state == "normal")


async def test_a_sensor_whose_readings_wait_in_a_backlog_is_not_silent(daemon_of, mosquitto, connect):
    client, faults = connect(mosquitto), []

    sensors = [sensor("flood", "gas", topic="f" * 200), sensor("steady", "heat", period=0.1, max_silence=1.2)]
    async with running(daemon_of(mosquitto.url, sensors)) as daemon:
        daemon.pipeline.on_readings.append(lambda readings: time.sleep(len(readings) / 2000))  # 2 s over the flood
        daemon.bus.subscribers.append(lambda events: faults.extend(e for e in events if e.reason == "silent"))
        await eventually(lambda: daemon.link.connected)

        def publish():
            for number in range(4000):
                if number % 100 == 0:
                    client.publish("plant/steady", 0, qos=0)
                client.publish("f" * 200, number % 7 / 100, qos=0)
            wait_until(
                lambda: client.publish("plant/steady", 0) or daemon.live.engine.counts.get(("gas", "scored")) == 4000
            )

        faults.clear()
        await asyncio.to_thread(publish)
        assert not faults


def test_a_stall_and_steps_of_the_clock_change_no_timer(mosquitto, start_agent, connect, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(STEPPING_CLOCK)

    def step_to(days):
        (tmp_path / "next").symlink_to(str(days))
        (tmp_path / "next").replace(tmp_path / "days")

    step_to(0)
    client = connect(mosquitto)
    sensors = [sensor("patient", "gas", max_silence=3600), sensor("quick", "heat", period=0.1, max_silence=2)]
    agent = start_agent(mosquitto, sensor=sensors, env={"PYTHONPATH": str(tmp_path)})
    step_to(1)
    client.publish("plant/quick", {"value": 0, "time": "1999-01-01T00:00:00Z"})
    agent.wait_readings(1)
    started, age = time.monotonic(), agent.metric("edge_agent_sensor_age_seconds", sensor="quick")
    agent.process.send_signal(signal.SIGSTOP)
    time.sleep(2.5)  # the stall itself
    agent.process.send_signal(signal.SIGCONT)
    assert 0 <= agent.metric("edge_agent_sensor_age_seconds", sensor="quick") - age < time.monotonic() - started - 1.5

    step_to(-1)
    client.publish("plant/quick", 0)

    def silences():
        return [datetime.fromisoformat(e["time"]).timestamp() for e in client.events(sensor="quick", reason="silent")]

    wait_until(lambda: pytest.approx(time.time() - 86400, abs=TIMEOUT) in silences())
    assert not agent.metric("edge_agent_sensor_faulty", sensor="patient")


def test_a_flood_of_frames_is_shed_and_counted_and_loses_no_smoke_edge(mosquitto, start_agent, connect):
    cameras = [sensor(f"cam{n}", "rgb", f"view{n}", topic="frames") for n in range(10)]
    detectors = [sensor(f"smoke{n}", "smoke", f"bay{n}", binary=True) for n in range(10)]
    client, agent = connect(mosquitto), start_agent(mosquitto, sensor=cameras + detectors)
    frames = itertools.cycle([rgb_frame(n % 2, n) + bytes(300_000) for n in range(4)])
    process, memory = psutil.Process(agent.process.pid), []
    for n in range(10):
        for count in range(40):
            client.publish("frames", next(frames), qos=0)
            if count == 20:
                client.publish(f"plant/smoke{n}", "ON", qos=0)
                client.publish(f"plant/smoke{n}", "OFF", qos=0)
        agent.wait_readings(400 * (n + 1), kind="rgb")
        memory.append(process.memory_info().rss)
    for n in range(10):
        client.wait_event(zone=f"bay{n}", state="fire")
    client.wait_event(type="system", component="overload", health="faulty")
    assert agent.metric("edge_agent_readings_total", kind="rgb") == 4000
    assert agent.metric("edge_agent_readings_total", outcome="dropped") > 0
    assert memory[-1] - memory[1] < 40e6  # 100 MB of frames came in between


def test_an_idle_agent_with_every_model_does_not_spin(any_broker, start_agent, connect):
    kinds = ("rgb", "ir", "gas", "smoke", "flame", "heat")
    agent = start_agent(any_broker, sensor=[sensor(kind, kind) for kind in kinds])
    connect(any_broker).publish("plant/rgb", rgb_frame(0, 0))
    agent.wait_readings(1)
    process = psutil.Process(agent.process.pid)

    def is_idle():
        before = sum(process.cpu_times()[:2])
        time.sleep(2)  # the span that is measured, in CPU time, which other work on the machine does not add to
        return sum(process.cpu_times()[:2]) - before < 0.015

    wait_until(is_idle, "two idle seconds", timeout=20)
