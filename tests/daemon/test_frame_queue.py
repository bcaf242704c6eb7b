import asyncio
import threading
from types import SimpleNamespace

from support.brokers import TIMEOUT

from edge_agent.daemon import frame_queue
from edge_agent.readings import FrameScore
from edge_agent.tasks import cancel_all


async def turns(monkeypatch, count, cameras, suspects=(), cores=1, meanwhile=lambda queue, name: None):
    """Who is scored, in order, while each camera always has a frame waiting."""
    monkeypatch.setattr(frame_queue, "usable_cores", lambda: cores)
    order, done = [], asyncio.Event()

    def score(name, now, calm):
        meanwhile(queue, name)
        return FrameScore(0.0)

    def on_score(name, payload, score, seconds):
        order.append(name if isinstance(score, FrameScore) else score)
        queue.offer(name, name)
        if len(order) >= count:
            done.set()

    live = SimpleNamespace(now=lambda: 0.0, engine=SimpleNamespace(is_calm=lambda name: True))
    live.cameras = {name: SimpleNamespace(suspect=name in suspects, score=score) for name in cameras}
    queue = frame_queue.FrameQueue(live, lambda: 0.0, on_score, lambda name: None)
    for name in cameras:
        queue.offer(name, name)
    task = asyncio.create_task(queue.run())
    await asyncio.wait_for(done.wait(), TIMEOUT)
    await cancel_all([task])
    return order[:count]


async def test_calm_cameras_take_turns(monkeypatch):
    assert await turns(monkeypatch, 8, "abcd") == list("abcdabcd")


async def test_a_suspect_camera_goes_first_and_gets_two_turns_in_three(monkeypatch):
    assert await turns(monkeypatch, 12, "abcS", suspects="S") == list("SSaSSbSScSSa")


async def test_no_camera_starves_however_many_are_suspect_and_none_gets_more_than_a_suspect(monkeypatch):
    order = await turns(monkeypatch, 120, "aSTUVWXb", suspects="STUVWX")
    assert all(set(order[start : start + 24]) == set("aSTUVWXb") for start in range(96))
    assert max(map(order.count, "ab")) <= min(map(order.count, "STUVWX"))


async def test_each_core_scores_a_camera_at_the_same_time(monkeypatch):
    together = threading.Barrier(3, timeout=TIMEOUT / 2)
    order = await turns(monkeypatch, 3, "abc", cores=3, meanwhile=lambda queue, name: together.wait())
    together.abort()
    assert set(order) == set("abc")


async def test_a_cameras_next_frame_waits_for_its_last_although_a_core_is_free(monkeypatch):
    loop, started, others = asyncio.get_running_loop(), [], threading.Semaphore(0)

    def meanwhile(queue, name):
        started.append(name)
        if name == "b":
            others.release()
        elif started.count("S") == 1:
            loop.call_soon_threadsafe(queue.offer, "S", "S")
            assert all(others.acquire(timeout=TIMEOUT) for _ in range(6))

    assert (await turns(monkeypatch, 5, "Sb", suspects="S", cores=2, meanwhile=meanwhile)) == list("bbbbb")
