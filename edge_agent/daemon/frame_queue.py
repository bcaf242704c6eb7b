"""Scores camera frames off the event loop. Each camera has one slot, and its newest frame wins."""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import replace

from edge_agent.engine.live import LiveSite
from edge_agent.readings import FrameScore, Invalid
from edge_agent.tasks import Worker

STUCK_S = 60.0
PAUSE_WHILE_BEHIND_S = 0.25


class FrameQueue:
    """`lag()` is how long scalar readings are waiting. `on_score` gets the sensor, frame, score and seconds taken."""

    def __init__(
        self,
        live: LiveSite,
        lag: Callable[[], float],
        on_score: Callable[[str, bytes, FrameScore | Invalid, float], None],
        on_drop: Callable[[str], None],
    ) -> None:
        self._live, self._lag, self._on_score, self._on_drop = live, lag, on_score, on_drop
        # A replaced frame keeps its camera's place, so cameras take turns whatever their rates.
        self._waiting: dict[str, tuple[bytes, bool]] = {}
        self._offered = asyncio.Event()
        self._busy_since = math.inf

    def __len__(self) -> int:
        return len(self._waiting)

    @property
    def stuck(self) -> bool:
        return self._live.now() - self._busy_since > STUCK_S

    def offer(self, sensor: str, payload: bytes, retained: bool = False) -> None:
        if sensor in self._waiting:
            self._on_drop(sensor)
        self._waiting[sensor] = payload, retained
        self._offered.set()

    async def run(self) -> None:
        worker = Worker("frames")
        try:
            while True:
                await self._offered.wait()
                self._offered.clear()
                while self._waiting:
                    await self._score_next(worker)
                    if self._lag() > PAUSE_WHILE_BEHIND_S:
                        await asyncio.sleep(PAUSE_WHILE_BEHIND_S)  # scalar readings go first
        finally:
            worker.close()

    async def _score_next(self, worker: Worker) -> None:
        live = self._live
        sensor = next(iter(self._waiting))
        payload, retained = self._waiting.pop(sensor)
        if (camera := live.cameras.get(sensor)) is None:
            return
        self._busy_since, started = live.now(), time.perf_counter()
        try:
            score = await worker.call(camera.score, payload, live.now(), live.engine.is_calm(sensor))
        except Exception as error:
            score = Invalid(f"the frame could not be scored: {error!r}")
        self._busy_since = math.inf
        if retained and isinstance(score, FrameScore):
            score = replace(score, cached=True)
        if sensor in live.cameras:
            self._on_score(sensor, payload, score, time.perf_counter() - started)
