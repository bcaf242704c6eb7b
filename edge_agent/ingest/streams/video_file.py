"""Reads a video file as the frames that a camera would have sent."""

from collections.abc import Iterator
from itertools import repeat
from pathlib import Path
from typing import Any

import av

from edge_agent.errors import InputError
from edge_agent.ingest.streams.pictures import MAX_PIXELS, Picture, decoded

# A playlist or a list of files would make FFmpeg open other things than the file that was given.
FORMATS = "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,h264,hevc,m4v,dhav,gif,mjpeg,jpeg_pipe,mpjpeg,mxf,dv"
CUT_SHORT_S = 2.0  # before the end that the file states


def read_video(path: Path, fps: float) -> Iterator[tuple[float, Picture]]:
    """Seconds from the start and a picture, at most `fps` times a second. Raises InputError, also after some frames."""
    options = {"format_whitelist": FORMATS, "protocol_whitelist": "file", "max_pixels": str(MAX_PIXELS)}
    taken, t = -1, 0.0
    try:
        with av.open(f"file:{path}", options=options, metadata_errors="replace") as container:
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream) or not stream.codec_context:
                raise InputError("it holds no video that can be decoded")
            step = 1 / float(stream.guessed_rate or 25)
            for t, frame in _timed(decoded(stream, container.demux(stream)), step):
                if (number := int(t * fps + 0.01)) > taken:
                    taken = number
                    yield t, Picture(repeat(frame).__next__)
            length = _stated_length(container, stream)
    except av.error.FFmpegError as error:
        if taken >= 0:
            raise InputError(f"the video cannot be read after {t:.1f} s ({error.strerror})") from None
        raise InputError(f"it is neither a picture nor a video that can be read ({error.strerror})") from None
    if taken < 0:
        raise InputError("the video has no frame that can be decoded")
    if t + max(step, float(frame.duration * (frame.time_base or 0))) < length - CUT_SHORT_S:
        raise InputError(f"the video is cut short or damaged: only {t:.1f} of its {length:.1f} s could be read")


def _timed(frames: Iterator[Any], step: float) -> Iterator[tuple[float, Any]]:
    """Seconds from the start. Where recordings were joined the clock goes back, and the count goes on."""
    t, last = -step, None
    for frame in frames:
        t += step if last is None or frame.time is None or frame.time < last - 1 else frame.time - last
        last = frame.time
        yield round(t, 6), frame


def _stated_length(container: Any, stream: Any) -> float:
    """Seconds, or 0 if unknown. Sound may go on after the pictures."""
    if stream.duration:
        return float(stream.duration * stream.time_base)
    return float(container.duration or 0) / av.time_base if len(container.streams) == 1 else 0
