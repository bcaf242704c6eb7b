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
from edge_agent.ingest.streams.pictures import MAX_PIXELS, Picture, StreamPictures
from edge_agent.tasks import in_thread

EARLY = 0.75  # a key frame after this share of the period is taken, not waited past
LATE = 1.25  # key frames up to this many periods apart are enough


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
            for packet in container.demux(container.streams.video[0]):
                if stopped.is_set():
                    return
                if packet.size and (frame := sampler.take(packet, time.monotonic(), source.interval())):
                    yield frame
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
        if not self._pictures.add(packet):
            return None
        if packet.is_keyframe:
            self._key_at, self._next_key_at = now, 2 * now - self._key_at
        key_is_too_late = self._taken_at + LATE * period < self._next_key_at < math.inf
        if packet.is_keyframe:  # it is taken early to get back in step, since the frames after it cost more
            wait = EARLY * (min(period, SUSPECT_PERIOD_S) if key_is_too_late else period)
        else:
            wait = period if key_is_too_late else LATE * period
        if now - self._taken_at < wait:
            return None
        self._taken_at = now
        return self._pictures.picture(packet)
