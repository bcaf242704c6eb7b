"""Keeps the daemon's memory small and its garbage collections short.

All that exists after a load is frozen, which means that collections pass it over. That takes in things that will end
later, such as the connection to the broker, so now and then one collection looks at everything.
"""

import asyncio
import contextlib
import ctypes
import gc
from collections.abc import Iterator

M_ARENA_MAX = -8
TIDY_EVERY_S = 300.0
RELOADS_PER_FULL_COLLECTION = 10

_reloads = 0  # since the last full collection


def tune_allocators() -> None:
    """For a process that is only the daemon."""
    gc.set_threshold(20_000)  # a batch makes thousands of tuples, all of which go by their reference counts
    _glibc("mallopt", M_ARENA_MAX, 1)  # or each thread keeps freed memory that the others cannot use


def settle_memory() -> None:
    """After a load: give back what it freed, and keep what it made out of collections, which would delay an alarm."""
    global _reloads
    _reloads = 0
    gc.unfreeze()
    gc.collect()
    gc.freeze()
    return_memory()


@contextlib.contextmanager
def without_collections() -> Iterator[None]:
    """For building much while readings come. If that succeeds, what it made is kept out of later collections too."""
    global _reloads
    gc.collect()  # quick, as all that was there after the last load is left out
    gc.disable()
    try:
        yield
        gc.freeze()
        _reloads += 1
    finally:
        gc.enable()


async def tidy_regularly() -> None:
    """Python collects by the number of objects, so it would keep old connections, with their buffers, for days."""
    while True:
        await asyncio.sleep(TIDY_EVERY_S)
        if not gc.isenabled():  # a reload is under way
            continue
        if _reloads >= RELOADS_PER_FULL_COLLECTION:
            settle_memory()
        else:
            gc.collect()
            return_memory()


def return_memory() -> None:
    _glibc("malloc_trim", 0)


def _glibc(name: str, *arguments: int) -> None:
    if function := getattr(ctypes.CDLL(None), name, None):
        function(*arguments)
