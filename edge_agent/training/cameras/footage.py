"""The quiet videos that may be trained on, cut into excerpts that look like many other places."""

import csv
from collections.abc import Callable
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageFilter

from edge_agent.errors import InputError
from edge_agent.evaluation.simulation.turbulence import Floats, Layer, between

MOVING_LEVELS = 18


def as_canvas(image: Image.Image) -> Floats:
    return np.asarray(image).transpose(2, 0, 1).astype(np.float32, order="C")


class Footage:
    def __init__(self, path: Path) -> None:
        with av.open(str(path)) as video:
            self._rate = float(video.streams.video[0].average_rate or 10)
            self._frames = [Image.fromarray(frame.to_ndarray(format="rgb24")) for frame in video.decode(video=0)]
        self._empty = Image.fromarray(np.median([np.asarray(f) for f in self._frames[::15]], 0).astype(np.uint8))
        coarse = np.stack([np.asarray(frame.reduce(16).convert("L"), np.int16) for frame in self._frames])
        self._moving = np.argwhere(np.abs(np.diff(coarse, axis=0)) > 4)  # frame, row and column

    def excerpt(self, rng: np.random.Generator, side: int) -> Callable[[float], tuple[Floats, Floats]]:
        """Gives a frame for each time, and the same view with nobody in it. Something moves there at time 0."""
        number, row, column = self._moving[rng.integers(len(self._moving))]
        span = min(between(rng, side * 0.8, 600), *self._empty.size)
        corner = (16 * np.array([column, row]) - span * rng.random(2)).clip(0, np.subtract(self._empty.size, span))
        left, top = corner.astype(int).tolist()
        box = (left, top, left + int(span), top + int(span))
        pace = self._rate * between(rng, 0.25, 1.5) * rng.choice([-1, 1])
        turn = Image.Transpose(int(rng.integers(7))) if rng.random() < 0.7 else None
        order, negative = rng.permutation(3) if rng.random() < 0.6 else np.arange(3), rng.random() < 0.3

        def view(frame: Image.Image) -> Floats:
            frame = frame.resize((side, side), Image.Resampling.BILINEAR, box, reducing_gap=1)
            canvas = as_canvas(frame if turn is None else frame.transpose(turn))[order]
            return 255 - canvas if negative else canvas

        empty = view(self._empty)
        return lambda t: (view(self._frames[int(np.clip(number + pace * t, 0, len(self._frames) - 1))]), empty)

    def movers(self, rng: np.random.Generator, side: int) -> Layer:
        """The people or cars of an excerpt, to lay over another place."""
        film, gain = self.excerpt(rng, side), between(rng, 0.6, 2.2)

        def layer(canvas: Floats, t: float) -> None:
            frame, empty = film(t)
            moving = Image.fromarray(255 * (np.abs(frame - empty).max(0) > MOVING_LEVELS).astype(np.uint8))
            opacity = (np.asarray(moving.filter(ImageFilter.BoxBlur(1)), np.float32) / 128 - 0.6).clip(0, 1)
            canvas += (gain * frame - canvas) * opacity

        return layer


def read_footage(folder: Path) -> list[Footage]:
    """The clips without fire that `folder`/index.csv marks for training."""
    try:
        with (folder / "index.csv").open(newline="") as file:
            rows = [row for row in csv.DictReader(file) if (row["use"], row["label"]) == ("train", "none")]
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None
    return [Footage(folder / f"{row['name']}.mp4") for row in rows]
