"""How the hub keeps up with many sites: shared trips to the database, and a limit on each site's pace."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from edge_agent.tasks import Worker

Item = TypeVar("Item")
Result = TypeVar("Result")
MAX_BATCH = 500


class Batcher(Generic[Item, Result]):
    """Calls that arrive while `work` runs in the worker make up its next batch. No timer delays a lone one."""

    def __init__(self, worker: Worker, work: Callable[[Sequence[Item]], Sequence[Result]]) -> None:
        self._worker, self._work = worker, work
        self._waiting: list[tuple[Item, asyncio.Future[Result]]] = []
        self._task: asyncio.Task[None] | None = None

    def __call__(self, item: Item) -> asyncio.Future[Result]:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, future))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain())
        return future

    async def _drain(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting[:MAX_BATCH], self._waiting[MAX_BATCH:]
            try:
                results = await self._worker.call(self._work, [item for item, _ in batch])
            except Exception as error:
                for _, future in batch:
                    if not future.done():
                        future.set_exception(error)
            else:
                for (_, future), result in zip(batch, results, strict=True):
                    if not future.done():
                        future.set_result(result)


class RateLimit:
    """A token bucket for each name, which holds `burst_s` seconds' worth."""

    def __init__(self, per_second: float, burst_s: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._per_second, self._burst_s, self._clock = per_second, burst_s, clock
        self._full_at: dict[str, float] = {}

    def wait(self, name: str) -> float:
        """Seconds until `name` may go on. 0 if it may now."""
        return max(self._full_at.get(name, float("-inf")) - self._burst_s - self._clock(), 0.0)

    def charge(self, name: str, cost: float) -> None:
        now = self._clock()
        self._full_at[name] = max(self._full_at.get(name, now), now) + cost / self._per_second
