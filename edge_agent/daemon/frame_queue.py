"""Scores camera frames off the event loop, on all cores. Each camera has one slot, and its newest frame wins."""

import asyncio
import itertools
import math
import os
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

from edge_agent.engine.live import LiveSite
from edge_agent.readings import FrameScore, Invalid, Payload, StreamFrame
from edge_agent.tasks import Worker

if TYPE_CHECKING:
    from edge_agent.vision.camera import Camera

STUCK_S = 60.0
PAUSE_WHILE_BEHIND_S = 0.25
MOST_THREADS = 8  # more would only wait for the interpreter's lock
FAIR_TURN_EVERY = 3  # such a turn goes to the camera that has waited longest, suspect or not


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class FrameQueue:
    """`lag()` is how long scalar readings are waiting. `on_score` gets the sensor, frame, score and seconds taken."""

    def __init__(
        self,
        live: LiveSite,
        lag: Callable[[], float],
        on_score: Callable[[str, Payload, FrameScore | Invalid, float], None],
        on_drop: Callable[[str], None],
    ) -> None:
        self._live, self._lag, self._on_score, self._on_drop = live, lag, on_score, on_drop
        # A replaced frame keeps its camera's place, so cameras take turns whatever their rates.
        self._waiting: dict[str, tuple[Payload, bool]] = {}
        self._offered = asyncio.Event()
        self._busy_since: dict[str, float] = {}  # the cameras whose frames are being scored
        self._turns = itertools.cycle(range(1, FAIR_TURN_EVERY + 1))

    def __len__(self) -> int:
        return len(self._waiting)

    @property
    def stuck(self) -> bool:
        return self._live.now() - min(self._busy_since.values(), default=math.inf) > STUCK_S

    def offer(self, sensor: str, payload: Payload, retained: bool = False) -> None:
        if sensor in self._waiting:
            self._on_drop(sensor)
        self._waiting[sensor] = payload, retained
        self._offered.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(min(usable_cores(), MOST_THREADS)):
                tasks.create_task(self._work())

    async def _work(self) -> None:
        with closing(Worker("frames")) as worker:
            while True:
                while (sensor := self._next()) is None:
                    self._offered.clear()
                    await self._offered.wait()
                await self._score(sensor, worker)
                if self._lag() > PAUSE_WHILE_BEHIND_S:
                    await asyncio.sleep(PAUSE_WHILE_BEHIND_S)  # scalar readings go first

    def _next(self) -> str | None:
        """One camera's frames are scored in order, so never two at once."""
        ready, cameras = [sensor for sensor in self._waiting if sensor not in self._busy_since], self._live.cameras
        if not ready:
            return None
        if next(self._turns) == FAIR_TURN_EVERY:
            return ready[0]
        return next((sensor for sensor in ready if sensor in cameras and cameras[sensor].suspect), ready[0])

    async def _score(self, sensor: str, worker: Worker) -> None:
        live = self._live
        payload, retained = self._waiting.pop(sensor)
        if (camera := live.cameras.get(sensor)) is None:
            return
        self._busy_since[sensor], started = live.now(), time.perf_counter()
        try:
            payload, score = await worker.call(_scored, camera, payload, live.now(), live.engine.is_calm(sensor))
        except Exception as error:
            score = Invalid(f"the frame could not be scored: {error!r}")
        del self._busy_since[sensor]
        if retained and isinstance(score, FrameScore):
            score = replace(score, cached=True)
        if sensor in live.cameras:
            self._on_score(sensor, payload, score, time.perf_counter() - started)


def _scored(camera: "Camera", payload: Payload, now: float, calm: bool) -> tuple[Payload, FrameScore | Invalid]:
    score = camera.score(payload, now, calm)
    return payload.kept() if isinstance(payload, StreamFrame) and isinstance(score, FrameScore) else payload, score
