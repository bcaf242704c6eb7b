"""Scores camera frames off the event loop. Each camera has one slot, and its newest frame wins."""

import asyncio
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol

from edge_agent.readings import FrameScore, Invalid

if TYPE_CHECKING:
    from edge_agent.vision.camera import Camera


STUCK_S = 60.0
PAUSE_WHILE_BEHIND_S = 0.25


class FrameUser(Protocol):
    cameras: dict[str, "Camera"]

    def now(self) -> float: ...

    def lag(self) -> float: ...

    def is_calm(self, sensor: str) -> bool: ...

    def take_score(self, sensor: str, payload: bytes, score: FrameScore | Invalid, seconds: float) -> None: ...


class FrameQueue:
    def __init__(self, user: FrameUser, on_drop: Callable[[str], None]) -> None:
        self._user, self._on_drop = user, on_drop
        # A replaced frame keeps its camera's place, so cameras take turns whatever their rates.
        self._waiting: dict[str, tuple[bytes, bool]] = {}
        self._offered = asyncio.Event()
        self._busy_since = math.inf

    def __len__(self) -> int:
        return len(self._waiting)

    @property
    def stuck(self) -> bool:
        return self._user.now() - self._busy_since > STUCK_S

    def offer(self, sensor: str, payload: bytes, retained: bool = False) -> None:
        if sensor in self._waiting:
            self._on_drop(sensor)
        self._waiting[sensor] = payload, retained
        self._offered.set()

    async def run(self) -> None:
        worker = ThreadPoolExecutor(1, "frames")
        try:
            while True:
                await self._offered.wait()
                self._offered.clear()
                while self._waiting:
                    await self._score_next(worker)
                    if self._user.lag() > PAUSE_WHILE_BEHIND_S:
                        await asyncio.sleep(PAUSE_WHILE_BEHIND_S)  # scalar readings go first
        finally:
            worker.shutdown(wait=False)

    async def _score_next(self, worker: ThreadPoolExecutor) -> None:
        user = self._user
        sensor = next(iter(self._waiting))
        payload, retained = self._waiting.pop(sensor)
        if (camera := user.cameras.get(sensor)) is None:
            return
        self._busy_since, started = user.now(), time.perf_counter()
        try:
            score = await asyncio.wrap_future(worker.submit(camera.score, payload, user.now(), user.is_calm(sensor)))
        except Exception as error:
            score = Invalid(f"the frame could not be scored: {error!r}")
        self._busy_since = math.inf
        if retained and isinstance(score, FrameScore):
            score = replace(score, cached=True)
        if sensor in user.cameras:
            user.take_score(sensor, payload, score, time.perf_counter() - started)
