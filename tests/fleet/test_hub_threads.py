import asyncio
import threading

from edge_agent.hub.database import THREADS, Database


async def test_calls_are_bounded_and_closing_waits_for_those_under_way_even_if_cancelled(tmp_path):
    database, may_end, begun, ended = Database(None, tmp_path), threading.Event(), [], []

    def slow():
        begun.append(None)
        may_end.wait()
        ended.append(None)

    calls = [asyncio.create_task(database.worker.call(slow)) for _ in range(2 * THREADS)]
    while len(begun) < THREADS:
        await asyncio.sleep(0.01)
    for call in calls:
        call.cancel()
    closing = asyncio.create_task(database.close())
    await asyncio.sleep(0.05)
    assert not closing.done()
    may_end.set()
    await closing
    assert len(begun) == len(ended) == THREADS
