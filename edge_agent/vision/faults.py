"""Notices a camera that sends good frames and no longer shows its scene. Each fault is one small class."""

import math
from collections import deque

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from edge_agent.config.sensor import Sensor
from edge_agent.readings import PictureFault
from edge_agent.vision.arrays import Floats
from edge_agent.vision.inputs import Pixels, Region, grown, masked_region
from edge_agent.vision.scene import Blocks
from edge_agent.vision.views import CameraView, are_alike

FROZEN_FRAMES = 10
CODINGS = 3  # of one picture, that are remembered
CLOCK_SHARE = 0.06  # of the picture: the most that a clock and a caption take
CLOCK_ROWS = 0.3  # of its rows
TEXT_HEIGHT, TEXT_LEVELS = 0.09, 32  # the tallest line, and the least that a new digit changes a pixel
CLOCK_MARGIN = 0.25  # of its height: cameras draw their text along the top or the bottom
BRIEF_FRAMES, BRIEF_S = 3, 5.0
DECODER_GREY = 128  # what a decoder fills a picture with when it has no key frame
GREY_WITHIN, GREY_SHARE = 3, 0.6

SETTLED_S = 5.0  # a view must last this long to be the usual one
COMPARED_EVERY_S, STILL_COMPARED_EVERY_S = 1.9, 9.5
CHANGED_S = 20.0
USUAL_VIEW_S = 600.0
NEW_VIEW_S = 86400.0  # after this long, a camera was turned on purpose
SAME_VIEW, OTHER_VIEW = 0.7, 0.3  # how well the directions of two pictures' edges agree
LEAST_SHARPNESS = 0.6  # of the usual
EDGE_LEVELS = 3.0
BOLD_LEVELS, BOLD_SHARE = 40, 0.03  # a step between blocks that noise does not make, in more of them than a clock has
SHADING_BLOCKS = 5  # to either side: a slope that goes on for this far is light, and no edge


class _Streak:
    """For how many frames and seconds on end something has been so."""

    def __init__(self) -> None:
        self._frames, self._since = 0, 0.0

    def lasted(self, holds: bool, now: float, frames: int, seconds: float) -> bool:
        self._frames = self._frames + 1 if holds else 0
        if self._frames <= 1:
            self._since = now
        return self._frames >= frames and now - self._since >= seconds


class _RecentPictures:
    """An encoder that is fed one picture may code it in a few ways by turns. Noise never brings a picture back."""

    def __init__(self, sensor: Sensor) -> None:
        self._checksums: deque[int] = deque(maxlen=CODINGS if sensor.url else 1)
        self._blocks: Blocks | None = None

    def is_repeat(self, view: CameraView) -> bool:
        before, self._blocks = self._blocks, view.blocks
        if view.checksum not in self._checksums:
            self._checksums.append(view.checksum)
            return False
        return are_alike(view.blocks, before)


class _RunningClock:
    """Tells a frame in which nothing but a line of text has changed. A live picture has noise all over."""

    def __init__(self) -> None:
        self._pixels: Pixels | None = None
        self._changed: Region | bool = False

    def alone_changed(self, pixels: Pixels) -> bool:
        before, self._pixels = self._pixels, pixels.copy()
        middle = slice(margin := int(CLOCK_MARGIN * len(pixels)), -margin)
        if before is None or not np.array_equal(pixels[middle], before[middle]):
            self._changed = False
            return False
        changed = (pixels != before).reshape(len(pixels), -1) | self._changed
        small = changed.mean() <= CLOCK_SHARE and changed.max(1).mean() <= CLOCK_ROWS
        small = small and _is_a_line(np.abs(pixels[..., 1].astype(np.int16) - before[..., 1]).max(1) > TEXT_LEVELS)
        self._changed = changed if small else False
        return bool(small)


def _is_a_line(rows: Region) -> bool:
    return not sliding_window_view(rows, int(TEXT_HEIGHT * len(rows)) + 1).all(1).any()


class _UsualView:
    """Where the scene's edges lie, and how sharp they are. Neither depends on the light."""

    def __init__(self, sensor: Sensor) -> None:
        self._mask = sensor.mask
        self._usual: NDArray[np.complex64] | None = None
        self._last: NDArray[np.complex64] | None = None
        self._usual_blocks: Blocks | None = None  # of the last frame compared, if it showed the usual view
        self._sharpness = 0.0
        self._checked_at = self._fault_since = -math.inf
        self._steady, self._moved, self._blurred, self._noise = _Streak(), _Streak(), _Streak(), _Streak()
        self._fault: PictureFault | None = None

    def fault(self, view: CameraView, now: float) -> PictureFault | None:
        if 0 <= (seconds := now - self._checked_at) < COMPARED_EVERY_S:
            return self._fault
        if 0 <= seconds < STILL_COMPARED_EVERY_S and are_alike(view.blocks, self._usual_blocks):
            return None
        self._usual_blocks = None
        edges, sharpness = self._edges(view.pixels)
        steadiness = 0.0 if self._last is None else _agreement(edges, self._last)
        self._last, self._checked_at = edges, now
        settled = self._steady.lasted(steadiness > SAME_VIEW, now, 2, SETTLED_S)
        # In the dark a camera raises its gain, and shows noise whose edges never stay. A crowd's are bolder.
        is_noise = steadiness < OTHER_VIEW and (np.abs(np.diff(view.blocks[1])) > BOLD_LEVELS).mean() < BOLD_SHARE
        noise = self._noise.lasted(bool(is_noise), now, BRIEF_FRAMES, CHANGED_S)
        agreement = 0.0 if self._usual is None else _agreement(edges, self._usual)
        turned_on_purpose = self._fault and agreement < OTHER_VIEW and now > self._fault_since + NEW_VIEW_S
        if self._usual is None or self._usual.shape != edges.shape or turned_on_purpose:
            self._usual, self._sharpness = edges if settled else None, sharpness
            self._fault = "covered" if noise else None
            return self._fault
        soft = sharpness < LEAST_SHARPNESS * self._sharpness
        moved = self._moved.lasted(agreement < OTHER_VIEW, now, BRIEF_FRAMES, CHANGED_S)
        blurred = self._blurred.lasted(soft, now, BRIEF_FRAMES, CHANGED_S)
        if not self._fault:
            self._fault_since = now
        self._fault = "blurred" if blurred else "moved" if moved else None
        if agreement >= OTHER_VIEW and not soft:
            self._usual_blocks = view.blocks
            share = -math.expm1(-min(max(seconds, 0), 60) / USUAL_VIEW_S)
            self._usual = self._usual + np.float32(share) * (edges - self._usual)
            self._sharpness += share * (sharpness - self._sharpness)
        return self._fault

    def _edges(self, pixels: Pixels) -> tuple[NDArray[np.complex64], float]:
        """Each block's edge as a complex number, with twice its angle so that dark and light may swap."""
        grey = _halved(pixels[..., 1].astype(np.float32))
        fine, coarse = _gradient(grey), _gradient(_halved(grey))
        for gradient in (fine, coarse) if self._mask else ():
            gradient[grown(masked_region(self._mask, gradient.shape))] = 0
        steps = coarse - _smoothed(coarse)  # a night camera's own lamp lights the middle, and fades to the corners
        edges = steps**2 / (np.abs(steps) ** 2 + EDGE_LEVELS**2)
        # Blur takes the bend out of an edge long before it lowers the step between two blocks.
        bends = sum(float(np.mean(np.abs(np.diff(fine, axis=axis)) ** 2)) for axis in (0, 1))
        sharpness = bends / (np.mean(np.abs(steps) ** 2) + 1e-3)
        return edges.astype(np.complex64), math.sqrt(sharpness)


def _halved(grey: Floats) -> Floats:
    rows = grey[:-1:2] + grey[1::2]
    return (rows[:, :-1:2] + rows[:, 1::2]) * np.float32(0.25)


def _smoothed(values: NDArray[np.complex64]) -> NDArray[np.complex64]:
    """A running mean each way, with the last value repeated past each end."""
    width = 2 * SHADING_BLOCKS + 1
    for _ in range(2):
        sums = values.take(np.arange(-SHADING_BLOCKS - 1, len(values) + SHADING_BLOCKS), 0, mode="clip").cumsum(0)
        values = ((sums[width:] - sums[:-width]) * np.float32(1 / width)).T
    return values


def _gradient(grey: Floats) -> NDArray[np.complex64]:
    falling, rising = grey[1:, 1:] - grey[:-1, :-1], grey[:-1, 1:] - grey[1:, :-1]
    return np.stack([falling, rising], -1).view(np.complex64)[..., 0]


def _agreement(edges: NDArray[np.complex64], others: NDArray[np.complex64]) -> float:
    """1 if the edges that both pictures have run the same way, and about 0 for two unrelated pictures."""
    if edges.shape != others.shape:
        return 0.0
    # Most edges in a building are upright or level, so some agree by chance. A shifted copy shows how many.
    chance = np.mean([_alignment(edges, np.roll(others, shift, (0, 1))) for shift in ((5, 9), (-7, 14))])
    return float((_alignment(edges, others) - chance) / max(1 - chance, 0.1))


def _alignment(edges: NDArray[np.complex64], others: NDArray[np.complex64]) -> float:
    products = edges * others.conj()
    return float((products.real.sum() + 1e-3) / (np.abs(products).sum() + 1e-3))


class PictureFaults:
    def __init__(self, sensor: Sensor) -> None:
        self._sensor = sensor
        self._repeats, self._blanks = _Streak(), _Streak()
        self._fires, self._grey = 0, False
        self._clock, self._view = _RunningClock(), _UsualView(sensor)
        self._recent = _RecentPictures(sensor)
        self.repeated = False  # the last frame was an earlier one again

    def reported(self, fault: PictureFault | None, p_fire: float) -> PictureFault | None:
        """A flame in a dark room, or the last frame of a camera that it destroyed, is evidence and no fault.

        A scrap of a broken picture can look like anything, so there the fire must last.
        """
        self._fires = self._fires + 1 if p_fire > 0.5 else 0
        return None if self._fires >= (BRIEF_FRAMES if self._grey else 1) else fault

    def check(self, view: CameraView, now: float) -> PictureFault | None:
        rgb = self._sensor.kind == "rgb"
        self.repeated = self._recent.is_repeat(view)
        stopped = (rgb and self._clock.alone_changed(view.pixels)) or self.repeated
        self._grey = grey = rgb and (self._grey or not view.blank) and _is_decoder_grey(view)
        frozen = self._repeats.lasted(stopped, now, FROZEN_FRAMES, self._sensor.frozen_after)
        covered = self._blanks.lasted(view.blank or grey, now, BRIEF_FRAMES, BRIEF_S)
        if grey and covered:
            return "corrupt"
        if covered or frozen:
            return "covered" if covered else "frozen"
        return self._view.fault(view, now) if rgb and self._sensor.fixed and not (view.blank or grey) else None


def _is_decoder_grey(view: CameraView) -> bool:
    return bool((np.abs(view.blocks - DECODER_GREY).max(0) <= GREY_WITHIN).mean() > GREY_SHARE)
