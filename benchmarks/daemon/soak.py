"""A simulated week of a plant's life through the real daemon. Nothing may keep growing, and nothing be lost."""

import collections
import contextlib
import heapq
import itertools
import json
import random
import statistics
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import paho.mqtt.client as paho
import psutil
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from plant import (
    KINDS,
    Publisher,
    cameras,
    cpu_seconds,
    full_hd_frames,
    memory_mb,
    mosquitto,
    packet,
    scalar_sensors,
    show,
)
from stepped_clock import STEP_AND_COUNT, STEP_S, stepped_agent
from support.agents import sensor

from edge_agent.evaluation.simulation.frames import thermal_frame

MINUTE, HOUR, DAY = 60, 3600, 86400
DAYS, ZONES = 7, 20
CLIENT_ID = "soak"
PING, PONG = b"\xc0\x00", b"\xd0\x00"
COLUMNS = ("Day", "Mean MB", "Peak MB", "Python blocks", "Open files", "Threads", "Tasks", "State folder MB")


class Service(ThreadingHTTPServer):
    """The alert service and the heartbeat's monitor. It counts what it is told."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Calls)
        self.url, self.status = f"http://127.0.0.1:{self.server_port}", 200
        self.heartbeats, self.messages, self.fires = 0, 0, set()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class Calls(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.heartbeats += 1
        self._answer(200)

    def do_POST(self):
        event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if (status := self.server.status) == 200:
            self.server.messages += 1
            if (event["type"], event.get("state")) == ("zone", "fire"):
                self.server.fires.add(event["incident"])
        self._answer(status)

    def _answer(self, status):
        self.send_response_only(status)
        self.send_header("Content-Length", "0")
        self.end_headers()


def site_keys(service):
    views = [view | {"period": 4 * MINUTE} for view in cameras(1, "rgb") + cameras(1, "ir")]
    return {
        "sensor": [keys | {"period": STEP_S, "max_silence": 2 * MINUTE} for keys in scalar_sensors(3 * ZONES)] + views,
        "mqtt": {"client_id": CLIENT_ID},
        "heartbeat": {"url": service.url, "every": 5 * MINUTE},
        "notify": [
            {"channel": "sms", "url": service.url},
            {"channel": "email", "url": service.url, "escalate_after": 2 * MINUTE, "frame": True},
            {"channel": "shutdown", "url": service.url},
        ],
        "storage": {"log_days": 2, "quota_mb": 0.4},  # so that old days and recordings are deleted within the week
    }


class Life:
    """Each story is a generator that yields the seconds for which it waits."""

    def __init__(self, agent, broker, service):
        self.agent, self.broker, self.service = agent, broker, service
        self.publisher, self.random, self.counts = Publisher(broker.port), random.Random(0), collections.Counter()
        self.levels = {keys["id"]: 1.0 for keys in agent.keys["sensor"] if keys["kind"] in KINDS}  # None is silence
        self.frames = itertools.cycle(enumerate(full_hd_frames(True)))

    def stories(self):
        """(story, its first start, seconds between starts). Each has zones of its own."""
        return [
            (self.look, 0, 5 * MINUTE),
            (self.send_frames, 0, 4 * MINUTE),
            (self.warning, 20 * MINUTE, HOUR),
            (self.faults, 25 * MINUTE, HOUR),
            (self.cut_connection, 12 * MINUTE, HOUR),
            (self.reload, 41 * MINUTE, 2 * HOUR),
            (self.fire, 35 * MINUTE, 3 * HOUR),
            (self.service_outage, 9 * HOUR + 37 * MINUTE, DAY),
            (self.maintenance, 10 * HOUR, DAY),
            (self.backlog, 14 * HOUR, DAY),
        ]

    def send_readings(self, rounds=1):
        heard = [(name, level) for name, level in self.levels.items() if level is not None]
        self.counts["readings"] += rounds * len(heard)
        packets = (
            packet(f"plant/{name}", b'{"value": %.3f}' % self.random.gauss(level, 0.05), 1, number)
            for number, (name, level) in enumerate(heard * rounds)
        )
        self.publisher.sock.sendall(b"".join(packets) + PING)
        while not self.publisher.sock.recv(1 << 20).endswith(PONG):  # the broker has passed them on
            pass

    def scored(self):
        return sum(self.agent.metric("edge_agent_readings_total", kind=kind, outcome="scored") for kind in KINDS)

    def wait_for_readings(self):
        self.agent.wait(lambda: self.scored() >= self.counts["readings"], f"all {self.counts['readings']} readings")

    def get(self, path):
        status, text = self.agent.get(path)
        assert status == 200, f"{path}: {status} {text}"
        return text

    def look(self):
        for path in ("/metrics", "/api/status", f"/api/zone?id=z{self.random.randrange(ZONES)}", "/api/incidents"):
            self.get(path)
        yield 0

    def send_frames(self):
        seed, picture = next(self.frames)
        self.publisher.send([packet("plant/rgb0", picture), packet("plant/ir0", thermal_frame(40, seed))])
        yield 0

    def climb(self, names, top):
        for level in range(2, top + 1):
            self.levels |= dict.fromkeys(names, level)
            yield STEP_S

    def warning(self):
        name = f"z{self.random.randrange(6, 14)}-smoke"
        yield from self.climb([name], 8)
        yield 2 * MINUTE
        self.levels[name] = 1.0

    def faults(self):
        name = f"z{self.random.randrange(14, 19)}-{self.random.choice(KINDS)}"
        self.levels[name] = None
        yield 10 * MINUTE
        self.levels[name] = 1.0
        self.publisher.send([packet(f"plant/{name}", b"garbage %d" % self.random.getrandbits(32))])

    def fire(self):
        zone = f"z{self.random.randrange(6)}"
        names = [f"{zone}-{kind}" for kind in KINDS]
        self.counts["fires"] += 1
        yield from self.climb(names, 20)
        yield 6 * MINUTE
        self.agent.act("ack", zone=zone)
        self.levels |= dict.fromkeys(names, 1.0)
        yield 15 * MINUTE
        self.agent.act("reset", zone=zone, outcome="real")
        incident = json.loads(self.get(f"/api/incidents?zone={zone}"))["incidents"][0]["id"]
        for page in ("", "/report"):
            self.get(f"/api/incidents/{incident}{page}")

    def cut_connection(self):
        """The broker closes the agent's connection when another takes its session."""
        self.wait_for_readings()  # so that no duplicate can hide a loss
        self.counts["cuts"] += 1
        properties = Properties(PacketTypes.CONNECT)
        properties.SessionExpiryInterval = 3600
        client = paho.Client(paho.CallbackAPIVersion.VERSION2, CLIENT_ID, protocol=paho.MQTTv5)
        client.on_connect = lambda *_: client.disconnect()
        client.connect("127.0.0.1", self.broker.port, clean_start=False, properties=properties)
        client.loop_forever()
        yield STEP_S
        self.agent.wait(lambda: self.agent.get("/readyz")[0] == 200, "the connection")

    def reload(self):
        """A sensor and its zone make way for others, with new names. It reports once, and falls silent."""
        self.counts["reloads"] += 1
        name = f"spare{self.counts['reloads']}"
        kept = [keys for keys in self.agent.keys["sensor"] if not keys["id"].startswith("spare")]
        self.agent.keys["sensor"] = [*kept, sensor(name, "heat", name, max_silence=HOUR)]
        self.agent.reload()
        yield MINUTE
        self.publisher.send([packet(f"plant/{name}", b"0")])

    def service_outage(self):
        self.service.status = 503
        yield HOUR
        self.service.status = 200

    def maintenance(self):
        zone = f"z{ZONES - 1}"
        for action in ("shelve", "permit", "walk_test", "drill"):
            self.agent.act(action, zone=zone, seconds=10 * MINUTE)
            yield 15 * MINUTE
        self.get("/api/report?format=json&since=2020-01-01")

    def backlog(self):
        self.send_readings(rounds=500)
        self.wait_for_readings()
        yield 0


def again(story, every, clock):
    while True:
        began = clock.now
        yield from story()
        yield began + every - clock.now


def sample(agent, clock):
    tasks, blocks = clock.step(STEP_AND_COUNT)
    process = psutil.Process(agent.process.pid)
    return memory_mb(process.pid, "VmRSS"), blocks, process.num_fds(), process.num_threads(), tasks


def show_day(day, samples, agent):
    """Memory is the mean of hourly samples, and the counts are their medians."""
    memory, *counts = zip(*samples, strict=True)
    folder = 0
    for path in agent.state_dir.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            folder += path.stat().st_size
    sizes = f"{statistics.mean(memory):.1f}", f"{memory_mb(agent.process.pid):.1f}"
    cells = day, *sizes, *(f"{statistics.median_high(each):,}" for each in counts), f"{folder / 1e6:.1f}"
    print(*(f"{cell:>{len(column)}}" for cell, column in zip(cells, COLUMNS, strict=True)), sep="  ", flush=True)


def live(life, clock, seconds):
    waiting = [(first, n, again(story, every, clock)) for n, (story, first, every) in enumerate(life.stories())]
    heapq.heapify(waiting)
    started, samples = time.monotonic(), []
    print(*COLUMNS, sep="  ", flush=True)
    while clock.now < DAYS * DAY:
        while waiting[0][0] <= clock.now:
            _, n, story = waiting[0]
            heapq.heapreplace(waiting, (clock.now + next(story), n, story))
        life.send_readings()
        if (clock.now + STEP_S) % HOUR:
            clock.step()
        else:
            samples.append(sample(life.agent, clock))
        if clock.now % DAY == 0:
            show_day(clock.now // DAY, samples, life.agent)
            samples = []
        time.sleep(max(0, started + seconds * clock.now / (DAYS * DAY) - time.monotonic()))


def measure(folder, options):
    print(
        f"\nSoak: {DAYS} simulated days of {3 * ZONES} sensors and two cameras, in {options.minutes:g} minutes or more"
    )
    with (
        mosquitto(folder) as broker,
        contextlib.closing(Service()) as service,
        stepped_agent(folder, broker, site_keys(service)) as (agent, clock),
    ):
        life, started = Life(agent, broker, service), time.monotonic()
        live(life, clock, 60 * options.minutes)
        life.wait_for_readings()
        counts, taken = life.counts, time.monotonic() - started
        show("readings sent / scored", f"{counts['readings']:,} / {life.scored():,.0f}")
        show("fires lit / told", f"{counts['fires']} / {len(service.fires)}")
        show("messages / heartbeats", f"{service.messages:,} / {service.heartbeats:,}")
        show("connections cut / made", f"{counts['cuts']} / {agent.metric('edge_agent_broker_connections_total'):.0f}")
        show("reloads asked / done", f"{counts['reloads']} / {agent.log.count(' reloaded ')}")
        show("tracebacks in the log", agent.log.count("Traceback"))
        show(
            "minutes / the agent's share of a core", f"{taken / 60:.1f} / {cpu_seconds(agent.process.pid) / taken:.0%}"
        )
        assert len(service.fires) == counts["fires"], "a fire was lost or invented"
        assert agent.log.count(" reloaded ") == counts["reloads"] and "Traceback" not in agent.log, agent.log[-5000:]
