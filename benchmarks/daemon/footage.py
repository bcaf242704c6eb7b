"""Clips, encoded as an IP camera would send them."""

import csv
import hashlib
import math
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from support.rtsp import FPS

CACHE = Path.home() / ".cache/edge-agent-benchmarks/footage"
KEY_FRAME_EVERY = 2 * FPS
NOISE_LEVELS = 2
RUN_IN = 2 * KEY_FRAME_EVERY  # frames that are left out, while the encoder finds its quality


class Profile(NamedTuple):
    width: int
    height: int
    kbit: int  # a second


SUB_STREAM, MAIN_STREAM = Profile(640, 360, 512), Profile(1920, 1080, 4096)


class Clip(NamedTuple):
    path: Path
    label: str  # flame, smoke or none
    onset: float


def read_clips(folder):
    with (folder / "index.csv").open() as file:
        rows = list(csv.DictReader(file))
    return [Clip(folder / f"{row['name']}.mp4", row["label"], float(row["onset_s"] or math.inf)) for row in rows]


def encoded(clip, profile, start, seconds, still=False):
    """H.264 packets from `start` on. A still scene is one frame, with new sensor noise each time."""
    recipe = clip.path.read_bytes() + repr((profile, float(start), float(seconds), still, RUN_IN)).encode()
    path = CACHE / f"{clip.path.stem}-{hashlib.sha256(recipe).hexdigest()[:12]}.h264"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"".join(map(bytes, _encode(_pictures(clip, profile, start, seconds, still), profile))))
    with av.open(path) as video:
        packets = [bytes(packet) for packet in video.demux() if packet.size]
    return packets[RUN_IN : len(packets) // KEY_FRAME_EVERY * KEY_FRAME_EVERY]  # so that a loop keeps the pace


def _pictures(clip, profile, start, seconds, still):
    """A slower clip's frames are repeated, since a blend of two flames is no flame."""
    number, count = -RUN_IN, round(seconds * FPS)
    with av.open(clip.path) as video:
        for frame in video.decode(video=0):
            due = count if still else min(math.floor((frame.time - start) * FPS) + 1, count)
            if frame.time >= start and number < due:
                planes = frame.to_ndarray(width=profile.width, height=profile.height, format="yuv420p")
                yield from [planes] * (due - number)
                if (number := due) == count:
                    return


def _encode(pictures, profile):
    """Main profile at a constant bit rate, without B-frames or a look ahead."""
    encoder = av.CodecContext.create("libx264", "w")
    encoder.width, encoder.height, encoder.pix_fmt = profile.width, profile.height, "yuv420p"
    encoder.time_base, encoder.framerate, encoder.thread_count = Fraction(1, FPS), FPS, 1
    rate = f"bitrate={profile.kbit}:vbv-maxrate={profile.kbit}:vbv-bufsize={2 * profile.kbit}"
    keys = f"keyint={KEY_FRAME_EVERY}:scenecut=0:ref=1:{rate}"
    encoder.options = {"preset": "veryfast", "tune": "zerolatency", "profile": "main", "x264-params": keys}
    rng = np.random.default_rng(0)
    noise = rng.normal(0, NOISE_LEVELS, (2 * profile.height, profile.width)).round().astype(np.int16)
    for number, planes in enumerate(pictures):
        noisy, top = planes.copy(), rng.integers(profile.height)
        noisy[: profile.height] = (planes[: profile.height] + noise[top : top + profile.height]).clip(0, 255)
        frame = av.VideoFrame.from_ndarray(noisy, "yuv420p")
        frame.pts = number
        yield from encoder.encode(frame)
    yield from encoder.encode(None)
