"""What rendered footage is made of: noise that evolves in time, and layers that are painted over a picture."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]
# Paints itself on a canvas (3, height, width) of levels from 0 to 255, as it looks at a time in seconds.
# Flames and smoke return their opacity (height, width).
Layer: TypeAlias = Callable[[Floats, float], Floats | None]

_SIDE = 512
_BLOB = 32  # pixels of a table to one unit of its coordinates


class Turbulence:
    """Noise of unit spread whose largest blobs are about 1 across, and last for about 1 in time."""

    def __init__(self, rng: np.random.Generator, roughness: int = 1) -> None:
        self._table = _table(roughness)
        self._offsets = rng.integers(0, _SIDE, (61, 2)).tolist()

    def __call__(self, x: Floats, y: Floats, t: float) -> Floats:
        columns, rows = (x * _BLOB).astype(np.int32), (y * _BLOB).astype(np.int32)
        step = math.floor(t)
        before, after = (
            self._table.take((rows + down & _SIDE - 1) * _SIDE + (columns + across & _SIDE - 1))
            for across, down in (self._offsets[step % 61], self._offsets[(step + 1) % 61])
        )
        angle = (t - step) * math.pi / 2
        return np.asarray(math.cos(angle) * before + math.sin(angle) * after)


@cache
def _table(roughness: int) -> Floats:
    """Noise that tiles. Roughness 0 has only large blobs, and 2 has much fine detail."""
    frequency = _BLOB * np.hypot(np.fft.fftfreq(_SIDE)[:, None], np.fft.rfftfreq(_SIDE))
    spectrum = (1 + (frequency / 0.45) ** 2) ** -(2.6, 1.2, 0.9)[roughness] * (1 - np.exp(-((frequency / 0.15) ** 2)))
    table = np.fft.irfft2(spectrum * np.fft.rfft2(np.random.default_rng(roughness).standard_normal((_SIDE, _SIDE))))
    return np.asarray(table / table.std(), np.float32).ravel()


def wobble(rng: np.random.Generator, rate: float) -> Callable[[float], float]:
    """A number of unit spread that wanders smoothly, about `rate` times a second."""
    waves = [(6.3 * rate * rng.uniform(0.3, 1.7), rng.uniform(0, 6.3)) for _ in range(3)]
    return lambda t: 0.8 * sum(math.sin(speed * t + phase) for speed, phase in waves)


def between(rng: np.random.Generator, low: float, high: float) -> float:
    """A random size or rate, with each doubling as likely as the next."""
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def grid(canvas: Floats) -> tuple[Floats, Floats]:
    """Each pixel's x, of shape (1, width), and y, of shape (height, 1)."""
    _, height, width = canvas.shape
    return np.arange(width, dtype=np.float32)[None], np.arange(height, dtype=np.float32)[:, None]


def colour(*levels: float) -> Floats:
    return np.array(levels, np.float32)[:, None, None]


def sample(picture: Floats, x: Floats, y: Floats) -> Floats:
    """`picture` (channels, height, width) at places between its pixels. Its edges go on for ever."""
    channels, height, width = picture.shape
    x, y = x.clip(0, width - 1.001), y.clip(0, height - 1.001)
    left, top = np.floor(x), np.floor(y)
    flat, at = picture.reshape(channels, -1), top.astype(np.intp) * width + left.astype(np.intp)
    across, down = x - left, y - top
    upper, lower = (flat.take(n, 1) * (1 - across) + flat.take(n + 1, 1) * across for n in (at, at + width))
    mixed: Floats = upper + (lower - upper) * down
    return mixed
