"""Blocking work that must not hold up the loop, nor the end of the process."""

import asyncio
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")
_NAME = "unawaited"


async def in_thread(work: Callable[[], T]) -> T:
    """Like `asyncio.to_thread`, but nothing waits for it at exit: a DNS look-up can hang for a long time."""
    result: Future[T] = Future()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, name=_NAME, daemon=True).start()
    return await asyncio.wrap_future(result)


def exit_past_threads() -> None:
    """Call it last, when a command has succeeded. A thread still in FFmpeg crashes an interpreter that is closing."""
    if any(thread.name == _NAME for thread in threading.enumerate()):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(0)
