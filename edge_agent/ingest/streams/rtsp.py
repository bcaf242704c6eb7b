"""Takes a picture per period from an RTSP stream, decoding as little as it can."""

import asyncio
import contextlib
import math
import threading
import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

import av

from edge_agent.ingest.streams.feed import SUSPECT_PERIOD_S, TIMEOUT_S, CameraSource, LoginRefusedError, OnFrame
from edge_agent.ingest.streams.pictures import MAX_PIXELS, MOST_HELD, Picture, StreamPictures
from edge_agent.tasks import in_thread

EARLY = 0.75  # a key frame after this share of the period is taken, not waited past
LATE = 1.25  # key frames up to this many periods apart are enough
TAKEN_EVERY = MOST_HELD // 3  # packets that wait to be decoded, however long the period is
LONGEST_NAP_S, WAKE_EARLY_S = 0.9, 0.02
WAIT_S, LATELY_S, FRESH_WITHIN_S = 0.005, 2.0, 0.05
RTP_CLOCK = 90_000  # ticks a second, for all video
CLOCK_DRIFT_S = 0.0001  # that each packet may add
MOST_GATHERED_BYTES = 60_000  # more could fill the socket's buffer, and then a camera drops frames


async def read_stream(source: CameraSource, on_frame: OnFrame) -> None:
    """Returns when the stream ends. Raises OSError."""
    loop, stopped = asyncio.get_running_loop(), threading.Event()

    def hand_over(frame: Picture) -> None:
        if not stopped.is_set():
            on_frame(frame)

    def read() -> None:
        for frame in _frames(source, stopped):
            with contextlib.suppress(RuntimeError):  # the loop has ended
                loop.call_soon_threadsafe(hand_over, frame)

    try:
        await in_thread(read)
    finally:
        stopped.set()


def _frames(source: CameraSource, stopped: threading.Event) -> Iterator[Picture]:
    address = source.address
    if source.login:
        address = address._replace(netloc=f"{':'.join(quote(part, safe='') for part in source.login)}@{address.netloc}")
    options = {
        "rtsp_transport": "tcp",
        "allowed_media_types": "video",
        "protocol_whitelist": "rtsp,rtsps,rtp,tcp,tls",
        "max_pixels": str(MAX_PIXELS),
        "analyzeduration": "1",  # the first key frame says all that is needed
        "fpsprobesize": "0",
    }
    if address.scheme == "rtsps":
        options |= {"tls_verify": "1"} | ({"ca_file": str(source.ca_file)} if source.ca_file else {})
    try:
        with av.open(address.geturl(), format="rtsp", options=options, timeout=TIMEOUT_S) as container:
            if not container.streams.video or not (decoder := container.streams.video[0].codec_context):
                raise ConnectionError("the stream has no video that can be decoded")
            sampler = FrameSampler(StreamPictures(decoder.name, decoder.extradata))
            naps, asked_at = Naps(), time.monotonic()
            for packet in container.demux(container.streams.video[0]):
                if stopped.is_set():
                    return
                if not packet.size:
                    continue
                now, period = time.monotonic(), source.interval()
                if frame := sampler.take(packet, naps.arrival(packet, now), period):
                    yield frame
                nap = naps.after(packet, asked_at, now, sampler.next_at(period))
                while nap > 0 and source.interval() == period:  # a suspicion ends it
                    time.sleep(min(nap, SUSPECT_PERIOD_S))
                    nap -= SUSPECT_PERIOD_S
                asked_at = time.monotonic()
    # PyAV's own messages hold the URL, and with it the password.
    except av.error.HTTPUnauthorizedError:
        raise LoginRefusedError from None
    except av.error.ExitError:
        raise ConnectionError(f"no video for {TIMEOUT_S:g} s") from None
    except av.error.FFmpegError as error:
        raise ConnectionError(error.strerror) from None


class FrameSampler:
    """Takes key frames alone while they come often enough, and the frames between them only when they do not."""

    def __init__(self, pictures: StreamPictures) -> None:
        self._pictures = pictures
        self._taken_at = self._key_at = self._next_key_at = -math.inf

    def take(self, packet: Any, now: float, period: float) -> Picture | None:
        """A picture if one is due."""
        if not (held := self._pictures.add(packet)):
            return None
        if packet.is_keyframe:
            self._key_at, self._next_key_at = now, 2 * now - self._key_at
            # It is taken early to get back in step, since the frames after it cost more.
            due = self._taken_at + EARLY * (min(period, SUSPECT_PERIOD_S) if self._key_is_late(period) else period)
        else:
            due = self._due_without_key(period)
        if now < due and held % TAKEN_EVERY:
            return None
        self._taken_at = now
        return self._pictures.picture(packet)

    def next_at(self, period: float) -> float:
        """When the next picture may come, which is any time until key frames have shown their pace."""
        return min(self._due_without_key(period), self._next_key_at) if self._next_key_at < math.inf else -math.inf

    def _key_is_late(self, period: float) -> bool:
        return self._taken_at + LATE * period < self._next_key_at < math.inf

    def _due_without_key(self, period: float) -> float:
        return self._taken_at + (1 if self._key_is_late(period) else LATE) * period


class Naps:
    """Waking for each packet costs more than decoding the key frames, so between two pictures packets may gather.

    A reader that is behind must not sleep. It is up to date if its packet's time stamp is as fresh as any so far, and
    it has lately had to wait for a packet. A camera's wrong clock fools the first test, and load fools the second.
    """

    def __init__(self) -> None:
        self._waited_at, self._least_age = -math.inf, math.inf
        self._bytes_per_s = self._read_at = self._nap = 0.0

    def arrival(self, packet: Any, now: float) -> float:
        """When a packet came. One that gathered during a nap must not pass for the newest picture."""
        if packet.pts is None:
            return now
        return min(max(float(packet.pts) / RTP_CLOCK + self._least_age, now - self._nap), now)

    def after(self, packet: Any, asked_at: float, now: float, wanted_at: float) -> float:
        """Seconds to sleep, if the next picture is wanted at `wanted_at`."""
        self._bytes_per_s = self._bytes_per_s * math.exp((self._read_at - now) / LATELY_S) + packet.size / LATELY_S
        self._read_at = now
        if now - asked_at >= WAIT_S:
            self._waited_at = now
        if packet.pts is None or now - self._waited_at > LATELY_S:
            return 0
        age = now - packet.pts / RTP_CLOCK
        self._least_age = min(age, self._least_age + CLOCK_DRIFT_S)
        if age > self._least_age + FRESH_WITHIN_S:
            return 0
        longest = min(LONGEST_NAP_S, MOST_GATHERED_BYTES / self._bytes_per_s)
        self._nap = max(min(longest, wanted_at - now - WAKE_EARLY_S), 0)
        return self._nap
