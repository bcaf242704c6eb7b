"""Replays run in a process of their own. A model that crashes or hangs there, or a long recording, delays no alarm."""

import asyncio
import contextlib
import itertools
import os
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path
from typing import Any

import orjson

from edge_agent.errors import InputError, RunError

TIMEOUT_S = 1800
NICENESS = 5
SIZE_BYTES = 8  # before the answer


async def run_job(job: str, module: str = __name__, /, **arguments: Any) -> Any:
    """`module` is run, and calls `serve`. Raises InputError as the job did, and RunError if it gave no answer."""
    async with started_job(job, module, **arguments) as (result, _):
        return result


@contextlib.asynccontextmanager
async def started_job(job: str, module: str, /, **arguments: Any) -> AsyncIterator[tuple[Any, asyncio.StreamReader]]:
    """Like `run_job`, with the bytes that follow the result. They are whole if leaving the block raises nothing."""
    pipe = asyncio.subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_exec(sys.executable, "-P", "-m", module, stdin=pipe, stdout=pipe)
    except OSError as error:
        raise RunError(f"cannot start the {job}: {error.strerror}") from None
    assert process.stdin and process.stdout
    try:
        async with asyncio.timeout(TIMEOUT_S):
            process.stdin.write(orjson.dumps({"job": job, **arguments}, default=str))
            process.stdin.close()
            try:
                size = int.from_bytes(await process.stdout.readexactly(SIZE_BYTES))
                answer = orjson.loads(await process.stdout.readexactly(size))
            except asyncio.IncompleteReadError:
                answer = None
            if answer and "error" in answer:
                raise InputError(answer["error"])
            if answer:
                yield answer["result"], process.stdout
            if await process.wait() or not answer:
                raise RunError(f"the {job} ended with status {process.returncode}")
    except TimeoutError:
        raise RunError(f"the {job} did not end within {TIMEOUT_S // 60} minutes") from None
    finally:
        if process.returncode is None:
            process.kill()
        await process.communicate()  # its pipe closes only once it has been read


def _do(request: dict[str, Any]) -> Any:
    bundles = [*map(Path, request["bundles"])]
    if request["job"] == "trial":
        from edge_agent.evaluation.outcome import first_few
        from edge_agent.fleet import trial

        incidents = trial.stored_incidents([*map(Path, request["incidents"])])
        return first_few(trial.objections(Path(request["candidate"]), bundles, incidents))
    from edge_agent.fleet import windows

    return windows.of_incident(Path(request["incident"]), bundles, share_pictures=request["share_pictures"])


def serve(do: Callable[[dict[str, Any]], Any]) -> None:
    """The job's side of `run_job`. If `do` gives an iterator, the result is None, and its bytes follow."""
    with contextlib.suppress(OSError):
        os.nice(NICENESS)
    pieces: Iterator[bytes] = iter(())
    try:
        result = do(orjson.loads(sys.stdin.buffer.read()))
        result, pieces = (None, result) if isinstance(result, Iterator) else (result, pieces)
        reply = orjson.dumps({"result": result})
    except InputError as refusal:
        reply = orjson.dumps({"error": str(refusal)})
    sys.stdout.buffer.writelines(itertools.chain([len(reply).to_bytes(SIZE_BYTES), reply], pieces))


if __name__ == "__main__":
    serve(_do)
