"""Reads a video file as the frames that a camera would have sent."""

from collections.abc import Iterator
from pathlib import Path

import av

from edge_agent.errors import InputError
from edge_agent.ingest.streams.rtsp import MAX_PIXELS, as_jpeg

# A playlist or a list of files would make FFmpeg open other things than the file that was given.
FORMATS = "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,h264,hevc,m4v,dhav,gif"


def read_video(path: Path, fps: float) -> Iterator[tuple[float, bytes]]:
    """Seconds from the start and a JPEG, at most `fps` times a second. Raises InputError."""
    options = {"format_whitelist": FORMATS, "protocol_whitelist": "file", "max_pixels": str(MAX_PIXELS)}
    taken, start, damage = -1, None, None
    try:
        with av.open(f"file:{path}", options=options) as container:
            if not container.streams.video or not container.streams.video[0].codec_context:
                raise InputError("it holds no video that can be decoded")
            stream, count = container.streams.video[0], 0
            for packet in container.demux(stream):
                try:
                    frames = packet.decode()
                except av.error.InvalidDataError as error:  # a recorder's files often have a bad packet or two
                    frames, damage = [], error
                for frame in frames:
                    t = count / float(stream.guessed_rate or 25) if frame.time is None else frame.time
                    start, count = t if start is None else start, count + 1
                    if (number := int((t - start) * fps + 0.01)) > taken:
                        taken = number
                        yield t - start, as_jpeg(frame)
    except av.error.FFmpegError as error:
        raise InputError(f"it is neither a picture nor a video that can be read ({error.strerror})") from None
    if taken < 0:
        raise InputError(f"the video has no frame that can be decoded{f' ({damage.strerror})' if damage else ''}")
