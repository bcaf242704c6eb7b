"""The paper's way to watch cameras: decode each stream, and run MobileNetV2 on a frame each period.

    python paper_cameras.py WORK PERIOD URL...

WORK is `all` or `key-frames`. For each frame that it looks at, it prints the CPU seconds that came on top of decoding.
"""

import os
import runpy
import sys
import threading
import time
from pathlib import Path

import av
import numpy as np

RTSP = {"rtsp_transport": "tcp", "allowed_media_types": "video", "analyzeduration": "1", "fpsprobesize": "0"}


def watch(url, period, network, key_frames_only):
    due = 0.0
    with av.open(url, options=RTSP) as container:
        stream = container.streams.video[0]
        stream.codec_context.thread_count = 1
        for packet in container.demux(stream):
            for frame in packet.decode() if packet.is_keyframe or not key_frames_only else ():
                if (now := time.monotonic()) > due - period / 10:
                    due = max(due, now - period / 10) + period
                    started = time.thread_time()
                    pixels = frame.to_ndarray(width=224, height=224, format="rgb24", threads=1)
                    network.run(None, {"pixels": pixels.transpose(2, 0, 1)[None] / np.float32(255)})
                    os.write(1, b"%f\n" % (time.thread_time() - started))


if __name__ == "__main__":
    work, period, *urls = sys.argv[1:]
    rivals = runpy.run_path(str(Path(__file__).parents[1] / "frames.py"))
    network = rivals["rival_network"](rivals["MOBILENET_V2"], False)
    for url in urls:
        threading.Thread(target=watch, args=(url, float(period), network, work == "key-frames")).start()
