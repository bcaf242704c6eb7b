"""What the camera models see and say. Live scoring, `predict` and training all build their input here.

An input is uint8 of shape (height, width, channels), and the graph does its own normalising.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edge_agent.config.camera import Rectangle
from edge_agent.config.sensor import Sensor
from edge_agent.inference.features import CHANNELS as CHANNELS
from edge_agent.inference.model import Model
from edge_agent.readings import Box
from edge_agent.vision.arrays import Floats
from edge_agent.vision.frames import Frame, RgbFrame

Pixels = NDArray[np.uint8]
Region = NDArray[np.bool_]
_Value = TypeVar("_Value", bound=np.generic)

NEUTRAL = {"rgb": 96, "ir": 32}  # what a hidden pixel is painted with
ROOM_C = 25.0
HOT_SHARE = 0.5  # of the way from room temperature to alarm_at. Under it the model sees no fire
STEPS_TO_ALARM = 96  # steps of a thermal channel from room temperature to alarm_at


class ModelOutput(NamedTuple):
    p_fire: float  # NaN if the model rejects the frame as unlike anything that it knows
    embedding: Floats  # the input of the model's linear head
    heat: Floats  # a coarse map of where the evidence lies, as logits


def ask(model: Model, pixels: Pixels) -> ModelOutput:
    probabilities, embedding, heat = model.run(pixels[None], [model.manifest.output, "embedding", "heat"])
    classes = dict(zip(model.manifest.classes, probabilities[0].tolist(), strict=True))
    return ModelOutput(math.nan if classes.get("reject", 0) > 0.5 else classes["fire"], embedding[0], heat[0])


def frame_input(frame: Frame, sensor: Sensor, shape: Sequence[int]) -> Pixels:
    """The masked input for a frame that has no history."""
    if isinstance(frame, RgbFrame):
        return rgb_input(frame.image, sensor.mask, shape)
    values = without_masked(frame.values, sensor.mask)
    if frame.radiometric:
        hottest = pool(np.maximum, values, shape)
        return temperature_input(hottest, hottest, sensor.level)
    return contrast_input(values, shape)


def rgb_input(image: Image.Image, mask: Sequence[Rectangle], shape: Sequence[int]) -> Pixels:
    pixels = np.array(image.resize((shape[1], shape[0]), Image.Resampling.BILINEAR, reducing_gap=3))
    for rectangle in mask:
        pixels[slices(rectangle, shape)] = NEUTRAL["rgb"]
    return pixels


def temperature_input(hottest: Floats, usual: Floats, alarm_at: float) -> Pixels:
    """Each place's temperature and its rise over the usual one, both relative to `alarm_at`."""
    span = span_to(alarm_at)
    level, rise = 1 + (hottest - alarm_at) / span, np.maximum(hottest - usual, 0) / span
    return _thermal_channels(0, STEPS_TO_ALARM * level, STEPS_TO_ALARM * rise)


def span_to(alarm_at: float) -> float:
    """The rise from room temperature that counts as the whole way to an alarm."""
    return max(alarm_at - ROOM_C, ROOM_C)


def hot_from(alarm_at: float) -> float:
    return alarm_at - (1 - HOT_SHARE) * span_to(alarm_at)


def contrast_input(values: Floats, shape: Sequence[int]) -> Pixels:
    """How far each place stands out from the scene's own spread, which neither bit depth nor gain changes."""
    ordered = np.sort(thinned(values), axis=None)
    low, lower, middle, upper, high = ordered[(np.array([0.05, 0.25, 0.5, 0.75, 0.95]) * ordered.size).astype(int)]
    hottest = pool(np.maximum, values, shape)
    mean = pool(np.add, values, shape) / np.outer(*map(_bin_sizes, values.shape, shape[:2]))
    least = max(float(hottest.max() - low) / 64, 1e-6)  # finer differences would not survive in 8 bits
    peak_contrast = np.arcsinh((hottest - middle) / max(high - low, least))
    mean_contrast = np.arcsinh((mean - middle) / max(2 * (upper - lower), least))
    return _thermal_channels(2, 45 * peak_contrast, 45 * mean_contrast)


def pool(operation: np.ufunc, values: Floats, shape: Sequence[int]) -> Floats:
    """Scale up by repeating, or down with `operation`. Under np.maximum one hot pixel keeps its full value."""
    for axis in (1, 0):
        values = operation.reduceat(values, _bin_starts(values.shape[axis], shape[axis]), axis)
    return values


def grown(values: NDArray[_Value], steps: int = 1) -> NDArray[_Value]:
    """The highest value within `steps` rows and columns of each place."""
    for _ in range(2 * steps):
        wider = values.copy(order="K")
        np.maximum(wider[1:], values[:-1], out=wider[1:])
        np.maximum(wider[:-1], values[1:], out=wider[:-1])
        values = wider.T
    return values


def hottest_cells(heat: Floats) -> Region:
    """Where a model's map puts the fire, or would if there were one."""
    return heat >= min(float(heat.max()) - 1.5, 0)


def box_around(places: Region, row: int, column: int) -> Box:
    """The box of those `places` that no empty row or column parts from the given one."""
    top, bottom, left, right = 0, places.shape[0], 0, places.shape[1]
    for _ in range(2):
        top, bottom = _run(places[:, left:right].max(1), row)
        left, right = _run(places[top:bottom].max(0), column)
    height, width = places.shape
    return round(left / width, 3), round(top / height, 3), round(right / width, 3), round(bottom / height, 3)


def _run(filled: NDArray[Any], at: int) -> tuple[int, int]:
    gaps = np.flatnonzero(~filled)
    return int(gaps[gaps < at].max(initial=-1)) + 1, int(gaps[gaps > at].min(initial=len(filled)))


def thinned(values: Floats) -> Floats:
    """A few thousand evenly spaced pixels, which is enough for a scene's statistics."""
    step = math.isqrt(values.size // 4096) or 1
    return values[::step, ::step]


def without_masked(values: Floats, mask: Sequence[Rectangle]) -> Floats:
    """A thermal frame with every pixel that the mask touches set to the median of the others."""
    if not mask:
        return values
    hidden = masked_region(mask, values.shape)
    return np.where(hidden, np.float32(ROOM_C if hidden.all() else np.median(values[~hidden])), values)


def masked_region(mask: Sequence[Rectangle], shape: Sequence[int]) -> Region:
    region = np.zeros(shape[:2], bool)
    for rectangle in mask:
        region[slices(rectangle, shape)] = True
    return region


def slices(rectangle: Rectangle, shape: Sequence[int]) -> tuple[slice, slice]:
    left, top, right, bottom = rectangle
    rows = slice(int(top * shape[0]), math.ceil(bottom * shape[0]))
    return rows, slice(int(left * shape[1]), math.ceil(right * shape[1]))


def _bin_starts(length: int, bins: int) -> NDArray[np.intp]:
    return np.arange(bins) * length // bins


def _bin_sizes(length: int, bins: int) -> NDArray[np.intp]:
    return np.maximum(np.diff(_bin_starts(length, bins), append=length), 1)


def _thermal_channels(first: int, *channels: NDArray[Any]) -> Pixels:
    pixels = np.full((*channels[0].shape, len(CHANNELS["ir"])), NEUTRAL["ir"], np.uint8)
    for number, channel in enumerate(channels, first):
        pixels[..., number] = (channel + (NEUTRAL["ir"] + 0.5)).clip(0, 255)
    return pixels
