"""Long work: spread by joblib, with progress on standard error."""

import importlib
import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from joblib import Parallel, delayed, parallel_config

from edge_agent.errors import InputError, RunError

T = TypeVar("T")
PROGRESS_EVERY_S = 2.0


class _Progress:
    """A line now and then, which suits a terminal and a log alike."""

    shown = -math.inf

    def show(self, line: str) -> None:
        if time.monotonic() - self.shown >= PROGRESS_EVERY_S:
            self.shown = time.monotonic()
            print(line, file=sys.stderr)


_PROGRESS = _Progress()


def run_all(what: str | None, work: Callable[..., T], tasks: Sequence[tuple[Any, ...]]) -> list[T]:
    """`work(*task)` for each task, in order, on the backend that joblib is configured with. No `what`, no progress."""
    pending = Parallel(return_as="generator_unordered")(delayed(_numbered)(n, work, t) for n, t in enumerate(tasks))
    results: dict[int, T] = {}
    for number, result in pending:
        results[number] = result
        if what:
            _PROGRESS.show(f"{what}: {len(results)} of {len(tasks)}")
    return [results[number] for number in range(len(tasks))]


def _numbered(number: int, work: Callable[..., T], task: tuple[Any, ...]) -> tuple[int, T]:
    return number, work(*task)


@contextmanager
def workers(jobs: int, dask: str | None = None) -> Iterator[None]:
    """Run on `jobs` local processes (-1: one for each core), or on the Dask cluster whose scheduler is at `dask`."""
    if dask is None:
        with parallel_config(n_jobs=jobs):
            yield
        return
    try:
        distributed = importlib.import_module("distributed")
    except ModuleNotFoundError:
        raise InputError('--dask needs Dask: pip install "dask[distributed]"') from None
    try:
        client = distributed.Client(dask, timeout=10)
    except (OSError, ValueError) as error:
        raise RunError(f"cannot reach the Dask scheduler at {dask}: {error}") from None
    with client, parallel_config(backend="dask", n_jobs=-1):
        yield
