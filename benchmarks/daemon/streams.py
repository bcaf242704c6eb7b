"""Cameras that send H.264 over RTSP: how many one core watches, and how soon a flame on one of sixteen is told."""

import asyncio
import contextlib
import itertools
import json
import math
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
from footage import KEY_FRAME_EVERY, MAIN_STREAM, SUB_STREAM, encoded, read_clips
from plant import cpu_seconds, memory_mb, mosquitto, show, spread
from support.agents import Agent
from support.brokers import Client, free_port, wait_until
from support.rtsp import FPS, RtspCamera

from edge_agent.config.source import URL_PERIOD_S

ROUNDS, ROUND_S, WARM_UP_S = 3, 12, 10
SCENE_S, LONG_SCENE_S = 8, 40  # of a clip, played in a loop
COMPARED = {SUB_STREAM: 12, MAIN_STREAM: 3}  # streams: as many as leave the core room for all contenders
TARGETS = {"quiet": 4, "busy": 2}
CAMERAS, FIRE_S, FIRE_EVERY_S = 16, 14, 4
KEY_FRAME_S = KEY_FRAME_EVERY / FPS
GOLDEN = 0.618  # its multiples spread evenly
*SERVER_CORES, CORE = sorted(os.sched_getaffinity(0))
PINNED = ("taskset", "-c", str(CORE))


class Camera(RtspCamera):
    """It plays its scene in a loop. After `cue`, it plays a clip once, from the next key frame on."""

    def __init__(self, scene):
        super().__init__(free_port(), scene)
        self.url, self._clip, self._playing, self.started_at = (
            f"rtsp://127.0.0.1:{self.port}/live",
            None,
            iter(()),
            None,
        )

    def cue(self, clip):
        self._clip = clip

    def packet(self, number):
        if self._clip and number % KEY_FRAME_EVERY == 0:
            self._playing, self._clip, self.started_at = iter(self._clip), None, time.monotonic()
        return next(self._playing, None) or super().packet(number)

    async def _play(self, writer):
        await asyncio.sleep(self.port * GOLDEN % 1 * KEY_FRAME_S)  # real cameras are not in step
        await super()._play(writer)


@contextlib.contextmanager
def serving(scenes, count):
    cameras = [Camera(scene) for scene in itertools.islice(itertools.cycle(scenes), count)]
    ready, done = threading.Event(), threading.Event()

    async def serve():
        os.sched_setaffinity(0, SERVER_CORES or [CORE])
        async with contextlib.AsyncExitStack() as stack:
            for camera in cameras:
                await stack.enter_async_context(camera)
            ready.set()
            await asyncio.to_thread(done.wait)

    (thread := threading.Thread(target=asyncio.run, args=(serve(),))).start()
    ready.wait()
    try:
        yield cameras
    finally:
        done.set()
        thread.join()


@contextlib.contextmanager
def watching(folder, broker, cameras):
    """The agent on one core, with default settings and a zone for each camera."""
    sensors = [{"id": f"c{n}", "zone": f"z{n}", "kind": "rgb", "url": camera.url} for n, camera in enumerate(cameras)]
    agent = Agent(folder / f"agent-{time.monotonic_ns()}", broker.url, {"sensor": sensors})
    try:
        agent.start(prefix=PINNED)
        yield agent
    finally:
        agent.kill()


def usage(pid, looks):
    return np.array([cpu_seconds(pid), len(looks), sum(looks)])


@contextlib.contextmanager
def rival(folder, work, cameras):
    script, looks = Path(__file__).with_name("paper_cameras.py"), folder / f"{work}.log"
    with looks.open("wb") as file:
        command = [*PINNED, sys.executable, script, work, str(URL_PERIOD_S), *(camera.url for camera in cameras)]
        process = subprocess.Popen(command, stdout=file)
    try:
        wait_until(lambda: looks.stat().st_size, "the rival's first frame")
        yield lambda: usage(process.pid, [*map(float, looks.read_text().split())])
    finally:
        process.kill()
        process.wait()


def rounds(folder, broker, scenes):
    """CPU seconds for each way to watch, in each round. All watch the same cameras at once, on the same core."""
    with (
        serving(scenes, len(scenes)) as cameras,
        watching(folder, broker, cameras) as agent,
        rival(folder, "all", cameras) as paper_usage,
        rival(folder, "key-frames", cameras) as keys_usage,
    ):

        def totals():
            looks = agent.metric("edge_agent_readings_total", kind="rgb")
            for outcome in ("dropped", "invalid"):  # these cost next to nothing
                looks -= agent.metric("edge_agent_readings_total", kind="rgb", outcome=outcome)
            return np.array([[cpu_seconds(agent.process.pid), looks, 0], paper_usage(), keys_usage()])

        time.sleep(WARM_UP_S)
        samples = [totals()]
        for _ in range(ROUNDS):
            time.sleep(ROUND_S)
            samples.append(totals())
    (ours, paper, keys), looks, (_, in_model, _) = np.diff(samples, axis=0).T
    if (looks.sum(1) < 0.97 * len(scenes) * ROUNDS * ROUND_S / URL_PERIOD_S).any():
        raise SystemExit(f"not all kept up with {len(scenes)} streams: the machine is too slow or too busy")
    decoding = paper - in_model
    return {
        "the agent": ours,
        "the paper's way, on as many frames as the agent looked at": decoding + in_model * looks[0] / looks[1],
        "the paper's way, on a frame every 2 s": paper,
        "its decoding alone": decoding,
        "only key frames decoded, and MobileNetV2 on each": keys,
    }, looks[0]


def compare(folder, broker, clips, profile, scene):
    seconds = LONG_SCENE_S if (profile, scene) == (SUB_STREAM, "busy") else SCENE_S
    used, looks = rounds(folder, broker, [encoded(clip, profile, 0, seconds, scene == "quiet") for clip in clips])
    watched, target = len(clips) * ROUND_S, TARGETS[scene]
    print(f"\nStreams per core: {profile.width}×{profile.height}, {scene}; target {target}× the paper")
    ours = used.pop("the agent")
    show(f"the agent, looking at {spread(looks / watched, 2)} frames a second", spread(watched / ours, 1))
    for what, theirs in used.items():
        show(what, spread(watched / theirs, 1), f"the agent is {spread(theirs / ours, 2)}×")


def fires(folder, broker, clips, scene):
    """Fires start on one camera after another, each at another time between two key frames."""
    clips = clips[:CAMERAS]
    leads = [KEY_FRAME_S * (1 + n * GOLDEN % 1) for n in range(len(clips))]
    videos = [encoded(clip, SUB_STREAM, clip.onset - lead, FIRE_S) for clip, lead in zip(clips, leads, strict=True)]
    scenes = [encoded(clip, SUB_STREAM, 0, SCENE_S, scene == "quiet" or clip.onset < SCENE_S) for clip in clips]
    with (
        serving(scenes, CAMERAS) as cameras,
        contextlib.closing(Client(broker.port)) as client,
        watching(folder, broker, cameras) as agent,
    ):
        time.sleep(WARM_UP_S)
        for camera, video in zip(cameras, videos, strict=False):
            camera.cue(video)
            time.sleep(FIRE_EVERY_S)
        time.sleep(FIRE_S)
        peak = memory_mb(agent.process.pid)
    alerts = [(m.timestamp, json.loads(m.payload)) for m in client.messages if m.topic.endswith("/alerts")]
    delays = {}
    for n, (clip, lead) in enumerate(zip(clips, leads, strict=True)):
        told = [at for at, event in alerts if event.get("zone") == f"z{n}" and event.get("state") == "warning"]
        delays[clip] = min(told, default=math.inf) - cameras[n].started_at - lead
    print(f"\nSeconds from a fire's start to its warning, with {CAMERAS} sub-streams on one core, in {scene} scenes")
    for label, target in (("flame", "target 5 at most"), ("smoke", "")):
        if found := [delay for clip, delay in delays.items() if clip.label == label]:
            show(f"{label}, {len(found)} clips", spread(found, 1), target)
    print("  " + ", ".join(f"{clip.path.stem} {delay:.1f}" for clip, delay in delays.items()))
    show("false warnings", sum(delay < 0 for delay in delays.values()))
    show("peak memory", f"{peak:.0f} MB", "target 400")
    if wrong := [clip.path.stem for clip, delay in delays.items() if not 0 <= delay < math.inf]:
        raise SystemExit(f"a fire was missed, or told before it began: {', '.join(wrong)}")


def measure(folder, options):
    if not options.clips:
        raise SystemExit("streams needs --clips")
    clips = read_clips(options.clips)
    with mosquitto(folder) as broker:
        for (profile, count), scene in itertools.product(COMPARED.items(), TARGETS):
            compare(folder, broker, [clip for clip in clips if clip.label == "none"][:count], profile, scene)
        for scene in TARGETS:
            fires(folder, broker, [clip for clip in clips if 2 * KEY_FRAME_S <= clip.onset < math.inf], scene)
