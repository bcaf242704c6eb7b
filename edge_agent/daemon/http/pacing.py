"""The console shares the event loop with the alarms, so it works in small slices."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from typing import TypeVar

T = TypeVar("T")

SLICE = 100
TURN_S = 0.001


class Pace:
    """Gives the loop a turn after each millisecond of work, however many short lists that work is spread over."""

    def __init__(self) -> None:
        self._turn_began = 0.0

    async def slices(self, items: Sequence[T]) -> AsyncIterator[Sequence[T]]:
        for start in range(0, len(items), SLICE):
            if time.perf_counter() - self._turn_began > TURN_S:
                await asyncio.sleep(0)
                self._turn_began = time.perf_counter()
            yield items[start : start + SLICE]
