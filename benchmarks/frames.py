"""CPU time per camera frame, beside the plain way of doing the same job.

    python benchmarks/frames.py [--picture PHOTO]

The rival networks have their published layers and random weights, which take as long to run as trained ones.
"""

import argparse
import io
import statistics
import time
from pathlib import Path

import numpy as np
from PIL import Image

from edge_agent.config.sensor import Sensor
from edge_agent.evaluation.simulation.frames import plant_room, thermal_frame
from edge_agent.inference.bundle import load_model, model_path
from edge_agent.inference.model import open_session
from edge_agent.training.graph import Graph
from edge_agent.vision.camera import Camera

FRAMES = 8
# Each stage: expansion, channels, blocks, stride, kernel.
MOBILENET_V2 = [(1, 16, 1, 1, 3), (6, 24, 2, 2, 3), (6, 32, 3, 2, 3), (6, 64, 4, 2, 3), (6, 96, 3, 1, 3)]
MOBILENET_V2 += [(6, 160, 3, 2, 3), (6, 320, 1, 1, 3)]
EFFICIENTNET_B0 = [(1, 16, 1, 1, 3), (6, 24, 2, 2, 3), (6, 40, 2, 2, 5), (6, 80, 3, 2, 3), (6, 112, 3, 1, 5)]
EFFICIENTNET_B0 += [(6, 192, 4, 2, 5), (6, 320, 1, 1, 3)]


def rival_network(stages, efficient):
    """A session of MobileNetV2's or EfficientNet-B0's layers at 224 px."""
    rng = np.random.default_rng(0)
    graph = Graph.empty("rival")
    graph.add_input("pixels", [1, 3, 224, 224])
    node = graph.op

    def constant(values):
        return graph.constant(np.asarray(values, np.float32))

    def convolve(x, inputs, outputs, size=1, stride=1, groups=1, activate=True):
        kernel = constant(
            rng.normal(0, 1 / (size * (inputs // groups) ** 0.5), (outputs, inputs // groups, size, size))
        )
        bias = constant(rng.normal(0, 0.5, outputs))
        x = node("Conv", x, kernel, bias, strides=[stride] * 2, pads=[size // 2] * 4, group=groups)
        if not activate:
            return x
        return node("Mul", x, node("Sigmoid", x)) if efficient else node("Clip", x, constant(0), constant(6))

    x, width = convolve("pixels", 3, 32, 3, 2), 32
    for expansion, channels, blocks, first_stride, size in stages:
        for stride in [first_stride] + [1] * (blocks - 1):
            wide = width * expansion
            y = convolve(convolve(x, width, wide) if expansion > 1 else x, wide, wide, size, stride, wide)
            if efficient:
                squeezed = convolve(node("GlobalAveragePool", y), wide, width // 4)
                y = node("Mul", y, node("Sigmoid", convolve(squeezed, width // 4, wide, activate=False)))
            y = convolve(y, wide, channels, activate=False)
            x, width = node("Add", x, y) if stride == 1 and width == channels else y, channels
    x = convolve(node("GlobalAveragePool", convolve(x, width, 1280)), 1280, 2, activate=False)
    graph.add_output(x, None)
    return open_session(graph.serialise())


def jpegs(scene, moving):
    """1080p frames with fresh sensor noise, panning if `moving`."""
    pixels, frames = np.asarray(scene.convert("RGB").resize((1920, 1080), Image.Resampling.BICUBIC)), []
    for n in range(FRAMES):
        noise = 2 * np.random.default_rng(n).standard_normal(pixels.shape, np.float32)
        frame = (np.roll(pixels, 60 * n * moving, 1) + noise).clip(0, 255).astype(np.uint8)
        Image.fromarray(frame).save(file := io.BytesIO(), "JPEG", quality=85)
        frames.append(file.getvalue())
    return frames


def agent(kind, frames, skips=None, fps=5):
    """Scores the next of `frames`, at `fps` a second. Fails if the share that is skipped is not the one meant."""
    camera = Camera(Sensor(id=kind, zone="bay", kind=kind, topic=kind), load_model(model_path(kind), kind))
    skipped = []

    def score(n):
        skipped.append(camera.score(frames[n % FRAMES], len(skipped) / fps, True).skipped)
        if skips is not None and len(skipped) == 3 * FRAMES and abs(np.mean(skipped) - skips) > 0.1:
            raise SystemExit(f"{np.mean(skipped):.0%} of the {kind} frames were skipped: try another picture")

    return score


def milliseconds(jobs, rounds):
    """Mean CPU time per call in each job's median round. Jobs take turns, so that a busy spell hits all alike."""
    times = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            start = time.process_time()
            for n in range(FRAMES):
                job(n)
            times[name].append((time.process_time() - start) * 1000 / FRAMES)
    return {name: statistics.median(values) for name, values in times.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--picture", type=Path, help="a photograph without fire; default: the simulated plant room")
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    scene = Image.open(options.picture) if options.picture else plant_room()
    changing, still = jpegs(scene, moving=True), jpegs(scene, moving=False)
    mobilenet, efficientnet = rival_network(MOBILENET_V2, False), rival_network(EFFICIENTNET_B0, True)

    def pillow(n, resample=None):
        return Image.open(io.BytesIO(changing[n])).convert("RGB").resize((224, 224), resample)

    def plain_pipeline(n):
        mobilenet.run(None, {"pixels": np.asarray(pillow(n), np.float32).transpose(2, 0, 1)[None] / 255})

    grey = np.ones((1, 3, 224, 224), np.float32)
    ms = milliseconds(
        {
            "Pillow decode and resize, 1080p": pillow,
            "the same, then MobileNetV2": plain_pipeline,
            "Pillow with its quicker bilinear filter": lambda n: pillow(n, Image.Resampling.BILINEAR),
            "agent, changing 1080p": agent("rgb", changing),
            "agent, unchanged 1080p": agent("rgb", still, skips=1),
            "EfficientNet-B0 at 224 px": lambda n: efficientnet.run(None, {"pixels": grey}),
            "agent, changing 32×24 thermal": agent("ir", [thermal_frame(30 + n % 2 * 40, n) for n in range(FRAMES)], 0),
            "agent, changing 1080p at one frame a second": agent("rgb", changing, skips=0, fps=1),
        },
        options.rounds,
    )
    print(f"1080p frames of {len(changing[0]) // 1000} kB; CPU time on one thread, at five frames a second")
    for name, value in ms.items():
        print(f"{value:8.2f} ms  {name}")
    plain, pipeline, bilinear, changed, unchanged, b0, thermal, _ = ms.values()
    print(f"changing frame against Pillow alone:   {plain / changed:5.2f}× (target 2)")
    print(f"changing frame against bilinear alone: {bilinear / changed:5.2f}×")
    print(f"changing frame against the pipeline:   {pipeline / changed:5.2f}×")
    print(f"unchanged against changing:            {changed / unchanged:5.2f}× (target 2)")
    print(f"thermal frame against EfficientNet-B0: {b0 / thermal:5.2f}× (target 4)")


if __name__ == "__main__":
    main()
