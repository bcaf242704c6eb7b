"""What differs between colour and thermal cameras: how a frame becomes a model's input, and when a lens is covered."""

import math
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from edge_agent.config.sensor import Sensor
from edge_agent.errors import InputError
from edge_agent.vision import inputs
from edge_agent.vision.arrays import Floats
from edge_agent.vision.chip import Chip
from edge_agent.vision.frames import RgbFrame, ThermalFrame
from edge_agent.vision.hot_spots import HotSpots
from edge_agent.vision.inputs import Pixels
from edge_agent.vision.levels import Levels, Peak
from edge_agent.vision.scene import LONGEST_STEP_S, Blocks

BLOCK = 4  # a flame on 0.5% of the picture fills several blocks, and sensor noise averages out of one
ALIKE_WITHIN = 8  # levels of 255, in every block
BLACK_BELOW = 20
EDGELESS_BELOW = 6
USUAL_TEMPERATURE_S = 600.0
SUSPECT_SLOWDOWN = 6
LEAST_CONTRAST_C = 2.0
COVERED_CONTRAST_SHARE = 0.15


class CameraView(NamedTuple):
    pixels: Pixels
    blocks: Blocks
    checksum: int  # of the decoded frame, so that a header with a fresh time does not hide a frozen picture
    blank: bool
    peak: Peak | None = None


def are_alike(blocks: Blocks, others: Blocks | None) -> bool:
    return others is not None and blocks.shape == others.shape and bool(np.abs(blocks - others).max() <= ALIKE_WITHIN)


def rgb_view(frame: RgbFrame, sensor: Sensor, shape: Sequence[int]) -> CameraView:
    pixels = inputs.rgb_input(frame.image, sensor.mask, shape)
    blocks = np.asarray(Image.fromarray(pixels).reduce(BLOCK)).transpose(2, 0, 1).astype(np.int16, order="C")
    brightness = blocks.max(0).astype(np.float32)
    if sensor.mask:
        brightness[inputs.masked_region(sensor.mask, brightness.shape)] = np.nan
    # Counting, not taking the largest, lets a clock drawn over a black picture pass for black.
    few = 0.02 * np.count_nonzero(brightness >= 0)
    black = np.count_nonzero(brightness >= BLACK_BELOW) < few
    edges = sum(np.count_nonzero(np.abs(np.diff(brightness, axis=axis)) >= EDGELESS_BELOW) for axis in (0, 1))
    return CameraView(pixels, blocks, zlib.crc32(frame.image.tobytes()), bool(black or edges < few))


class ThermalViews:
    """Remembers each place's usual temperature, and the scene's usual contrast."""

    def __init__(self, sensor: Sensor) -> None:
        self._sensor = sensor
        self._chip, self._levels, self._hot_spots = Chip(sensor), Levels(sensor), HotSpots(sensor.level)
        self._usual: Floats | None = None
        self._usual_contrast: float | None = None

    def view(self, frame: ThermalFrame, shape: Sequence[int], seconds: float, calm: bool, suspect: bool) -> CameraView:
        """Raises InputError for a frame that cannot be true."""
        values = inputs.without_masked(frame.values, self._sensor.mask)
        checksum = zlib.crc32(np.ascontiguousarray(frame.values).data)
        if not frame.radiometric:
            pixels = inputs.contrast_input(values, shape)
            return CameraView(
                pixels, _as_blocks(pixels), checksum, blank=bool(np.ptp(values) == 0) or _is_noise(values)
            )
        values = self._believed(values, seconds)
        hottest = inputs.pool(np.maximum, values, shape)
        if self._usual is None or self._usual.shape != hottest.shape:
            self._usual = hottest.copy()
        pixels = inputs.temperature_input(hottest, self._usual, self._sensor.level)
        share = -math.expm1(-min(seconds, 10 * LONGEST_STEP_S) / USUAL_TEMPERATURE_S)
        # Cooling is always followed. Warming is followed only in a calm zone, and slowly where it looks like fire.
        warming = share / SUSPECT_SLOWDOWN if suspect else share
        change = hottest - self._usual
        self._usual += change * np.where(change < 0, np.float32(share), np.float32(warming * calm))
        covered = self._lost_contrast(frame.values if self._sensor.region else values, share)
        return CameraView(pixels, _as_blocks(pixels), checksum, covered, self._levels.peak(values))

    def _believed(self, celsius: Floats, seconds: float) -> Floats:
        try:
            celsius = self._levels.scaled(self._chip.checked(celsius))
            celsius = self._hot_spots.checked(celsius, seconds, mended=self._chip.erred)
        except InputError:
            self._hot_spots.doubt()
            raise
        if self._chip.erred:
            self._hot_spots.doubt()
        return celsius

    def _lost_contrast(self, celsius: Floats, share: float) -> bool:
        """An even room is no fault. A scene whose standing contrast vanishes all at once has been covered."""
        contrast = _contrast(celsius)
        usual = self._usual_contrast or 0.0
        if usual >= LEAST_CONTRAST_C and contrast < COVERED_CONTRAST_SHARE * usual:
            self._usual_contrast = usual - usual * share / 144  # a day: the warm thing may really have gone
            return True
        self._usual_contrast = min(contrast, usual + share * (contrast - usual))
        return False


def _contrast(celsius: Floats) -> float:
    """The spread of the scene's larger parts. Quartiles leave out a person, or a hot thing that is carried off."""
    ordered = np.sort(inputs.thinned(celsius), axis=None)
    return float(ordered[ordered.size * 3 // 4] - ordered[ordered.size // 4])


def _is_noise(values: Floats) -> bool:
    """Automatic gain stretches a lens cap into noise, in which neighbours differ as much as any two pixels."""
    sample = inputs.thinned(values)
    return min(sample.shape) >= 16 and all(np.diff(sample, axis=axis).var() > 1.8 * sample.var() for axis in (0, 1))


def _as_blocks(pixels: Pixels) -> Blocks:
    """Not averaged, since a hot spot may be one pixel."""
    return pixels.transpose(2, 0, 1).astype(np.int16, order="C")
