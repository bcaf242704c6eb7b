"""The simulated load, and what the measurements share."""

import contextlib
import io
import itertools
import multiprocessing
import random
import resource
import socket
import statistics
import struct
import time
from pathlib import Path

import numpy as np
import psutil
from PIL import Image
from support.agents import Agent, sensor
from support.brokers import Broker

from edge_agent.evaluation.simulation.frames import rgb_frame

KINDS = ("smoke", "gas", "flame")
# Slow rivals must get every message too, and Nagle's algorithm would add 40 ms to our own listener at random.
BROKER_CONFIG = "allow_anonymous true\nmax_queued_messages 0\nset_tcp_nodelay true"


def scalar_sensors(count):
    """Zones of three analogue sensors, which may be quiet for an hour."""
    return [
        sensor(f"z{n // 3}-{KINDS[n % 3]}", KINDS[n % 3], f"z{n // 3}", baseline=1, alarm_at=10, max_silence=3600)
        for n in range(count)
    ]


def cameras(count, kind):
    return [sensor(f"{kind}{n}", kind, f"{kind}-view{n}", max_silence=3600) for n in range(count)]


def packet(topic, payload, qos=0, number=0):
    """A PUBLISH, built ahead of time, because no Python client sends as fast as the subscribers read."""
    body = struct.pack("!H", len(topic)) + topic.encode() + (struct.pack("!H", number % 65535 + 1) if qos else b"")
    size, length = len(body) + len(payload), b""
    while size > 127:
        size, length = size >> 7, length + bytes([size & 127 | 128])
    return bytes([0x30 | qos << 1]) + length + bytes([size]) + body + payload


def readings(sensors, count, qos=0, raised_every=None):
    """Clean air with noise, as small JSON, from each sensor in turn. A raised one is 30% of the way to its level."""
    noise, raised = random.Random(0), {keys["id"] for keys in sensors[::raised_every]} if raised_every else ()
    return [
        packet(keys["topic"], b'{"value": %.3f}' % noise.gauss(3.7 if keys["id"] in raised else 1, 0.05), qos, number)
        for number, keys in zip(range(count), itertools.cycle(sensors))
    ]


def full_hd_frames(changing, count=8):
    """1080p JPEGs of a simulated room with sensor noise. In a changing scene, a dark shape moves across it."""
    room = np.asarray(Image.open(io.BytesIO(rgb_frame(0, 0))).resize((1920, 1080), Image.Resampling.BICUBIC))
    frames = []
    for number in range(count):
        pixels = room + np.random.default_rng(number).normal(0, 4, (1080, 1920, 1))
        if changing:
            pixels[400:900, 200 * number : 200 * number + 150] *= 0.3
        file = io.BytesIO()
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=80)
        frames.append(file.getvalue())
    return frames


class Publisher:
    def __init__(self, port):
        self.sock = socket.create_connection(("127.0.0.1", port))
        self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.sock.sendall(b"\x10\x0c\x00\x04MQTT\x04\x02\x00\x00\x00\x00")  # CONNECT: anonymous, no keep-alive
        self.sock.recv(4)

    def send(self, packets):
        self.sock.sendall(b"".join(packets))
        with contextlib.suppress(BlockingIOError):
            self.sock.recv(1 << 20, socket.MSG_DONTWAIT)  # acknowledgements

    def stream(self, packets, rate, seconds):
        """Send from the iterator `packets` at an even rate. Returns how many."""
        started, sent = time.monotonic(), 0
        while sent < (total := int(rate * seconds)):
            due = min(int((time.monotonic() - started) * rate) + 1, total, sent + max(1, int(rate / 20)))
            self.send(itertools.islice(packets, due - sent))
            sent = due
            time.sleep(max(0.0005, started + sent / rate - time.monotonic()))
        return sent


def _stream_for_ever(port, packets, rate):
    Publisher(port).stream(itertools.cycle(packets), rate, 1e9)


@contextlib.contextmanager
def background(port, packets, rate):
    process = multiprocessing.get_context("spawn").Process(target=_stream_for_ever, args=(port, packets, rate))
    process.start()
    try:
        yield
    finally:
        process.kill()
        process.join()


def mosquitto(folder):
    return Broker.mosquitto(folder, BROKER_CONFIG)


@contextlib.contextmanager
def running_agent(folder, broker, sensors, wait="/readyz", **keys):
    """With the default settings."""
    agent = Agent(folder / f"agent-{time.monotonic_ns()}", broker.url, {"sensor": sensors} | keys)
    try:
        yield agent.start(wait)
    finally:
        agent.kill()


def cpu_seconds(pid):
    """Of all the process's threads, user and system, in nanosecond steps."""
    return time.clock_gettime(~pid << 3 | 2)  # Linux's clock id for another process


def children_cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def settle(pid):
    """Wait until the process has nothing to do, without asking it. Returns its CPU time."""
    before, quiet = cpu_seconds(pid), 0
    while quiet < 3:
        time.sleep(0.1)
        after = cpu_seconds(pid)
        sleeping = psutil.Process(pid).status() == psutil.STATUS_SLEEPING
        before, quiet = after, quiet + 1 if sleeping and after - before < 0.002 else 0
    return before


def memory_mb(pid, field="VmHWM"):
    """The peak of resident memory, or with VmRSS its present size."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def spread(values, digits=0, kind="f"):
    """The median, with the least and the most. `kind` may also be "%"."""
    return "{} ({}–{})".format(*(f"{pick(values):,.{digits}{kind}}" for pick in (statistics.median, min, max)))


def show(what, value, target=""):
    print(f"{what:<62} {value:>32}  {target}".rstrip(), flush=True)
