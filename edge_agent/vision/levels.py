"""The alarm level of each pixel of a thermal camera: its region's, or else the camera's own."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_agent.config.camera import ThermalRegion
from edge_agent.config.sensor import Sensor
from edge_agent.readings import Box
from edge_agent.vision.arrays import Floats
from edge_agent.vision.inputs import box_around, hot_from, masked_region, slices, span_to


class Peak(NamedTuple):
    """The pixel that is furthest past its own level, or nearest to it."""

    celsius: float
    region: ThermalRegion | None
    past_level: bool
    box: Box | None  # around the hot pixels near it


class Levels:
    def __init__(self, sensor: Sensor) -> None:
        self._sensor = sensor
        # The smaller of two regions wins where they overlap, as a motor does on its belt.
        self._regions = sorted(sensor.region, key=lambda r: (r.box[0] - r.box[2]) * (r.box[3] - r.box[1]))
        self._numbers: NDArray[np.intp] = np.zeros((0, 0), np.intp)

    def scaled(self, celsius: Floats) -> Floats:
        """Each pixel as far towards the camera's level as it really is towards its own, so that one model serves."""
        if not self._regions:
            return celsius
        if self._numbers.shape != celsius.shape:
            self._numbers = np.full(celsius.shape, -1)
            for number, region in enumerate(self._regions):
                self._numbers[slices(region.box, celsius.shape)] = number
            self._numbers[masked_region(self._sensor.mask, celsius.shape)] = -1
        own = self._sensor.level
        levels = [*(region.alarm_at for region in self._regions), own]
        gains = np.array([span_to(own) / span_to(level) for level in levels], np.float32)
        past = celsius - np.array(levels, np.float32)[self._numbers]
        return np.asarray(own + past * gains[self._numbers], np.float32)

    def peak(self, scaled: Floats) -> Peak:
        row, column = divmod(int(scaled.argmax()), scaled.shape[1])
        highest, own = float(scaled[row, column]), self._sensor.level
        number = self._numbers[row, column] if self._regions else -1
        region = self._regions[number] if number >= 0 else None
        value = region.alarm_at + (highest - own) * span_to(region.alarm_at) / span_to(own) if region else highest
        box = None
        if highest > (hot := hot_from(own)):
            box = box_around(scaled >= (hot + highest) / 2, row, column)
        return Peak(value, region, highest >= own, box)
