"""Lets the requests of many sites share one trip to the database."""

import asyncio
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
