"""Runs a whole camera on rendered scenes: python -m edge_agent.training.cameras.scenes DATA

The scenes are pictures that were left out of fitting, with the training clips' people laid over them. They show
how narrow a flame or a plume can be, and which nuisances give an alarm.
"""

import io
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import click
import numpy as np
from PIL import Image

from edge_agent.config.sensor import Sensor
from edge_agent.evaluation.simulation import combustion, nuisances
from edge_agent.evaluation.simulation.turbulence import Layer, between
from edge_agent.inference.bundle import load_model, model_path
from edge_agent.readings import FrameScore
from edge_agent.training.cameras.dataset import read_index
from edge_agent.training.cameras.footage import Footage, as_canvas, read_footage
from edge_agent.vision.camera import Camera

SIZE = (960, 540)
SIDE = 192  # of the part that things are rendered into
ONSET_S = 4.0
NUISANCES = ("lamp", "beacon", "sign", "welding", "shadow", "swaying", "steam", "dust")

MakeLayer = Callable[[np.random.Generator], Layer]


def film(scene: Path, people: Layer, thing: Layer, rng: np.random.Generator, times: Sequence[float]) -> Iterator[bytes]:
    """JPEGs of `scene` with people in one part of it and, from time 0, `thing` in another."""
    still = as_canvas(Image.open(scene).convert("RGB").resize(SIZE, Image.Resampling.BICUBIC))
    picture, half = Image.fromarray(still.transpose(1, 2, 0).astype(np.uint8)), SIZE[0] // 2
    corners = [
        (n * half + int(rng.integers(half - SIDE)), int(rng.integers(SIZE[1] - SIDE))) for n in rng.permutation(2)
    ]
    noisy = [np.asarray(picture) + rng.normal(0, 2, (*SIZE[::-1], 1)) for _ in range(3)]
    frames = [Image.fromarray(pixels.clip(0, 255).astype(np.uint8)) for pixels in noisy]
    for number, t in enumerate(times):
        frame = frames[number % len(frames)].copy()
        for layer, (left, top) in zip([people, thing][: 1 + (t >= 0)], corners, strict=False):
            canvas = as_canvas(frame.crop((left, top, left + SIDE, top + SIDE)))
            layer(canvas, t)
            frame.paste(Image.fromarray(canvas.transpose(1, 2, 0).clip(0, 255).astype(np.uint8)), (left, top))
        frame.save(file := io.BytesIO(), "JPEG", quality=85)
        yield file.getvalue()


def delays(scenes: Sequence[Path], clips: Sequence[Footage], make: MakeLayer, fps: float, within: float) -> list[float]:
    """For each scene, the seconds from the onset to the third frame in a row that says fire."""
    model, found = load_model(model_path("rgb"), "rgb"), []
    times = np.arange(-ONSET_S, within + 0.001, 1 / fps).round(3).tolist()
    for seed, scene in enumerate(scenes):
        rng = np.random.default_rng(seed)
        camera = Camera(Sensor(id="a", zone="a", topic="a", kind="rgb"), model)
        frames = film(scene, clips[seed % len(clips)].movers(rng, SIDE), make(rng), rng, times)
        found.append(math.inf)
        run = 0
        for t, frame in zip(times, frames, strict=True):
            score = camera.score(frame, t, calm=True)
            run = run + 1 if isinstance(score, FrameScore) and score.p_fire > 0.5 else 0
            if run == 3:
                found[-1] = t
                break
    return found


def _flame(share: float) -> MakeLayer:
    return lambda rng: combustion.drawn_flame(rng, (SIDE / 2, SIDE * 0.7), share * SIZE[0], 1.7 * share * SIZE[0])


def _smoke(share: float) -> MakeLayer:
    return lambda rng: combustion.smoke(rng, (SIDE / 2, SIDE * 0.95), share * SIZE[0], between(rng, 0.4, 1.5), 0)


@click.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--fps", default=5.0)
@click.option("--count", default=12, help="Scenes for each line.")
def main(data: Path, fps: float, count: int) -> None:
    quiet = [p.path for p in read_index(data / "rgb") if p.left_out and (p.source, p.label) == ("cair", "no_fire")]
    scenes, clips = quiet[:: len(quiet) // count][:count], read_footage(data / "video")
    things = [(f"a flame {share:.1%} wide", _flame(share), 15) for share in (0.005, 0.007, 0.01, 0.016)]
    things += [(f"smoke {share:.1%} wide", _smoke(share), 25) for share in (0.01, 0.015, 0.023, 0.05)]
    things += [(name, partial(getattr(nuisances, name), side=SIDE), 15) for name in NUISANCES]
    for name, make, within in things:
        seconds = np.array(delays(scenes, clips, make, fps, within))
        found = seconds[(seconds >= 0) & (seconds < math.inf)]
        median = f", in a median of {np.median(found):.1f} s; {(found <= 4).sum()} within 4 s" if len(found) else ""
        click.echo(f"{name}: {len(found)} of {count} within {within} s{median}; {(seconds < 0).sum()} before the onset")


if __name__ == "__main__":
    main()
