"""Finds flames and smoke by how they move in front of a fixed camera.

Each look runs the motion model on the whole picture, scaled down, and on a few crops at full resolution where the
picture keeps changing. The model's answers add up, place by place. A flame or a plume stays where it is, and so builds
up evidence there. A person or a vehicle that fools the model for a moment has moved on by the next look.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from edge_agent.config.camera import Rectangle
from edge_agent.config.sensor import Sensor
from edge_agent.inference.features import LONGEST_GAP_S, MOTION_CHANNELS
from edge_agent.inference.model import Model
from edge_agent.readings import Box, Sight
from edge_agent.vision.arrays import Floats
from edge_agent.vision.flicker import blinking, has_flame_colour, is_in_colour
from edge_agent.vision.history import Grey, History, Repeats, difference
from edge_agent.vision.inputs import NEUTRAL, Pixels, box_around, grown, slices
from edge_agent.vision.scene import Blocks

CELL = 8  # pixels to each of the model's answers
CROP = 64
CROP_CELLS = CROP // CELL
FINE_SIZE = (720, 400)  # a JPEG is decoded no smaller than this
FINE_PIXELS = 1280 * 720  # and a larger picture is scaled down to it
COARSE_PIXELS = 20_000
FOLLOWED_CROPS, NEW_CROPS = 2, 2

LOOK_EVERY_S = 0.48
SUSPECT_LOOK_EVERY_S = 0.28  # for a flame: smoke is slow, and gains nothing from it
SETTLED_LOOK_EVERY_S = 0.95
FIRST_LOOKS_EVERY_S = 0.18
LIVE_LOOKS, LIVE_S = 4, 10.0  # a picture is live if this many looks saw movement in this time
UNCHANGED_WITHIN = 5  # levels of 255, in every pixel of the small picture
NOISE_WITHIN, NOISE_PEAKS = 18, 14  # the most that noise changes a pixel: in levels, and in times its mean
BLOCKS_WITHIN = 3  # levels of green, which a codec keeps best
MOVED_LEVELS, MOVED_ROWS = 5, 3  # a change that is neither noise nor a clock, in rows of cells
CUT_LEVELS, CUT_SHARE = 20, 0.6  # this much change, in this much of the picture, is a new scene

SIGHTS: tuple[Sight, ...] = ("flame", "smoke")  # the model's two answers for a cell


class _Average(NamedTuple):
    sees: Sight
    seconds: float  # over which the model's answers are averaged
    alarm_at: float


# A clear flame is an alarm soon, and a doubtful one if it lasts. Smoke is slow, and so is what is taken for it.
# Each level is at least 1.5 times the most that the training clips without fire reach.
AVERAGES = (_Average("flame", 1, 0.75), _Average("flame", 5, 0.47), _Average("smoke", 5, 0.55))
QUICKEST = 0
_ANSWER = [SIGHTS.index(average.sees) for average in AVERAGES]
_SECONDS = np.array([average.seconds for average in AVERAGES], np.float32)[:, None, None]
MOST_LIGHTS, DOUBTFUL = 6, 0.3  # how many places are checked for blinking and colour, from which answer on
LARGEST_SHARE = 0.45  # that one look has in the average, so that slow cameras need three looks too
SUSPECT_AT = 0.4  # of an average's alarm level
SETTLED = 0.8  # a probability that needs no more hurry
HELD_FROM = 0.3  # a probability from which the background is held
FOLLOWED_AT = 0.12


class Sighting(NamedTuple):
    p_fire: float
    sees: Sight = "flame"
    box: Box | None = None


class _Scale:
    """The picture at one resolution, and the evidence in each of its cells."""

    def __init__(self, image: Image.Image, now: float) -> None:
        self.size, self.grey = image.size, _grey(image)
        self.history = History(self.grey, now)
        self.evidence = np.zeros((len(AVERAGES), image.height // CELL, image.width // CELL), np.float32)

    def changes(self, before: Grey) -> Floats:
        """Each cell's mean change, less what the camera's noise explains."""
        cells = np.asarray(Image.fromarray(difference(self.grey, before)).reduce(CELL), np.float32)
        ordered = np.sort(cells[::2, ::2], axis=None)
        noise = min(float(ordered[len(ordered) // 2]), 4)
        return (cells - np.float32(2 * noise + 2)).clip(0)

    def crop(self, image: Image.Image, row: int, column: int, rows: int, columns: int) -> Pixels:
        """The model's input for these cells."""
        top, left, bottom, right = CELL * row, CELL * column, CELL * (row + rows), CELL * (column + columns)
        colours = np.asarray(image.crop((left, top, right, bottom)))
        pixels = np.empty((bottom - top, right - left, len(MOTION_CHANNELS)), np.uint8)
        planes = (*colours.transpose(2, 0, 1), *(plane[top:bottom, left:right] for plane in self.history.planes()))
        for channel, plane in enumerate(planes):
            pixels[..., channel] = plane
        return pixels

    def no_answers(self) -> Floats:
        return np.zeros((len(SIGHTS), *self.evidence.shape[1:]), np.float32)

    def doubt_flames(self, flame: Floats, image: Image.Image, in_colour: bool) -> None:
        """Lower the model's highest answers where the light blinks, or has no flame's colour."""
        unchecked = flame.copy()
        for _ in range(MOST_LIGHTS):
            row, column = divmod(int(unchecked.argmax()), flame.shape[1])
            if unchecked[row, column] < DOUBTFUL:
                return
            pixels = (
                slice(CELL * max(row - 1, 0), CELL * (row + 2)),
                slice(CELL * max(column - 1, 0), CELL * (column + 2)),
            )
            cells = tuple(slice(max(n - 2, 0), n + 3) for n in (row, column))
            looks = [*self.history.looks(pixels), self.grey[pixels]]
            top, left, (height, width) = pixels[0].start, pixels[1].start, looks[-1].shape
            colours = np.asarray(image.crop((left, top, left + width, top + height)))
            wrong_colour = in_colour and not has_flame_colour(colours, looks)
            flame[cells] *= 0 if wrong_colour else 1 - blinking(looks)
            unchecked[cells] = 0

    def add(self, answers: Floats, seconds: float) -> None:
        """A flame leaps and a plume sways, so a cell may carry on the evidence of the one beside it."""
        if not (answers.any() or self.evidence.any()):
            return
        share = np.minimum(-np.expm1(-seconds / _SECONDS), LARGEST_SHARE)
        near = np.array([grown(sight) for sight in answers])[_ANSWER]
        self.evidence += share * (near - self.evidence)
        self.evidence[self.evidence < 0.01] = 0


class MotionWatcher:
    def __init__(self, sensor: Sensor, model: Model) -> None:
        self._sensor, self._model = sensor, model
        self._sights = np.array([1, sensor.detect_smoke], np.float32)[:, None, None]
        self._scales: list[_Scale] = []  # the coarse one, then the fine one unless the picture is small
        self._restless = self._rested = np.zeros(0, np.float32)
        self._small: Pixels | None = None
        self._blocks: Blocks = np.zeros(0, np.int16)
        self._seen_at = self._looked_at = -math.inf
        self._repeats = Repeats()
        self.sighting = Sighting(0.0)
        self.suspect = self._hint = self._was_still = False
        self._changed_at: deque[float] = deque([-math.inf], maxlen=LIVE_LOOKS)

    @property
    def wants_frames(self) -> bool:
        """Frames that are seconds apart show a small flame only faintly, so a hint of one is followed up at once."""
        return self._hint or (self.suspect and self.sighting.sees == "smoke")

    def is_live(self, now: float) -> bool:
        """True if frames come often enough to compare, and things have been moving in them."""
        return 0 <= now - self._seen_at <= LONGEST_GAP_S and now - self._changed_at[0] < LIVE_S

    def is_due(self, now: float) -> bool:
        if self._scales and not self._scales[0].history.ready:
            return now - self._looked_at >= FIRST_LOOKS_EVERY_S
        if self.sighting.p_fire > SETTLED and self.sighting.sees == "flame":
            return now - self._looked_at >= SETTLED_LOOK_EVERY_S
        hurried = self._hint or (self.suspect and self.sighting.sees == "flame")
        return now - self._looked_at >= (SUSPECT_LOOK_EVERY_S if hurried else LOOK_EVERY_S)

    def watch(
        self, small: Pixels, blocks: Blocks, picture: Callable[[], Image.Image], now: float, is_key: bool
    ) -> bool:
        """Take in a frame, and say whether the model ran. `picture` decodes it in full, which is often not needed."""
        gap, self._seen_at = now - self._seen_at, now
        if not 0 <= gap <= LONGEST_GAP_S:
            self._scales, self.sighting, self._looked_at = [], Sighting(0.0), -math.inf
            self.suspect = self._hint = False
            if gap != math.inf:  # a slow camera is not decoded in full for nothing
                return False
        if not self.is_due(now) or self._repeats.is_repeat(small, now, is_key):
            return False
        seconds, self._looked_at = now - self._looked_at, now
        ran = False
        if self.suspect or not self._is_unchanged(small, blocks):
            self._small, self._blocks, images = small.copy(), blocks, _scaled(picture(), self._sensor.mask)
            if [image.size for image in images] != [scale.size for scale in self._scales]:
                self._start(images, now)
                return False
            for scale, image in zip(self._scales, images, strict=True):
                scale.grey = _grey(image)
            ran = self._look(images, now, seconds)
            self._was_still = not (ran or any(scale.evidence.any() for scale in self._scales))
        else:
            for scale in self._scales:
                scale.add(scale.no_answers(), seconds)
        self._conclude()
        for scale in self._scales:
            # Smoke must not become background, so that is held while any is suspected.
            scale.history.add(scale.grey, now, learn=self.sighting.p_fire < HELD_FROM)
        return ran

    def _is_unchanged(self, small: Pixels, blocks: Blocks) -> bool:
        """Noise that covers the picture may reach higher in single pixels, so long as it averages out of each block.

        A tiny flame flickers by no more than that. So this is allowed only after a full look that found all still.
        """
        if not self._scales or self._small is None or self._small.shape != small.shape:
            return False
        change = difference(small, self._small)
        if (largest := int(change.max())) <= UNCHANGED_WITHIN:
            return True
        is_noise = self._was_still and largest <= NOISE_WITHIN and largest <= NOISE_PEAKS * change[::3].mean()
        return bool(is_noise and np.abs(blocks[1] - self._blocks[1]).max() <= BLOCKS_WITHIN)

    def _start(self, images: list[Image.Image], now: float) -> None:
        self._scales = [_Scale(image, now) for image in images]
        self._restless, self._rested = np.zeros((2, *self._scales[-1].evidence.shape[1:]), np.float32)

    def _look(self, images: list[Image.Image], now: float, seconds: float) -> bool:
        coarse = self._scales[0]
        changes = coarse.changes(coarse.history.last)
        if np.count_nonzero(changes.max(1) > MOVED_LEVELS) >= MOVED_ROWS:
            self._changed_at.append(now)
        if (changes > CUT_LEVELS).mean() > CUT_SHARE:  # a light was switched, or the camera was turned
            for scale in self._scales:
                scale.history.background = scale.grey
        if not coarse.history.ready:
            return False
        ran, in_colour = False, self._small is not None and is_in_colour(self._small)
        for scale, image in zip(self._scales, images, strict=True):
            answers = scale.no_answers()
            if scale is coarse:
                changed = changes.any() or coarse.changes(coarse.history.earlier).any()
                places, size = [(0, 0)] if changed else [], answers.shape[1:]
            else:
                places, size = self._pick_crops(scale, seconds), (CROP_CELLS, CROP_CELLS)
            if places:
                ran = True
                crops = np.stack([scale.crop(image, *place, *size) for place in places])
                (cells,) = self._model.run(crops, ["cells"])
                for (row, column), found in zip(places, cells * self._sights, strict=True):
                    part = answers[:, row : row + size[0], column : column + size[1]]
                    np.maximum(part, found, out=part)
                scale.doubt_flames(answers[0], image, in_colour)
            scale.add(answers, seconds)
        return ran

    def _pick_crops(self, fine: _Scale, seconds: float) -> list[tuple[int, int]]:
        """First where there is evidence. Then where the picture keeps changing, and was not looked at for longest."""
        change = np.minimum(fine.changes(fine.history.last), 12)
        # It rises slowly and falls fast, so that what flickers in place goes before what passes by.
        self._restless += np.where(change > self._restless, np.float32(0.3), np.float32(0.6)) * (
            change - self._restless
        )
        self._rested = np.minimum(self._rested + np.float32(seconds), 10)
        brightness = fine.grey[CELL // 2 :: CELL, CELL // 2 :: CELL] / np.float32(255)
        interest = self._restless * (change > 0) * self._rested * (0.3 + brightness)
        evidence = fine.evidence.max(0)
        coarse = self._scales[0].evidence[QUICKEST]
        if (highest := coarse.max()) >= FOLLOWED_AT:  # the coarse picture may find a flame first
            middle = (np.array(np.unravel_index(coarse.argmax(), coarse.shape)) + 1.5) * evidence.shape / coarse.shape
            place = tuple(np.minimum(middle.astype(int), evidence.shape) - 1)
            evidence[place] = max(evidence[place], highest)
        evidence[evidence < FOLLOWED_AT] = 0
        places: list[tuple[int, int]] = []
        for wanted, most in ((evidence, FOLLOWED_CROPS), (interest, NEW_CROPS)):
            for _ in range(most):
                if not wanted.any():
                    break
                # The middle of a plateau, since evidence is spread to the cells around it.
                row, column = np.unravel_index(wanted.argmax(), wanted.shape)
                spread = wanted is evidence
                top = min(max(int(row) + spread - CROP_CELLS // 2, 0), wanted.shape[0] - CROP_CELLS)
                left = min(max(int(column) + spread - CROP_CELLS // 2, 0), wanted.shape[1] - CROP_CELLS)
                places.append((top, left))
                for done in (evidence, interest, self._rested):
                    done[top : top + CROP_CELLS, left : left + CROP_CELLS] = 0
        return places

    def _conclude(self) -> None:
        sightings = []
        for number, (sees, _, level) in enumerate(AVERAGES):
            evidence = max((scale.evidence[number] for scale in self._scales), key=np.max)
            highest, box = float(evidence.max()), None
            if highest >= SUSPECT_AT * level:
                box = box_around(evidence > 0.6 * highest, *divmod(int(evidence.argmax()), evidence.shape[1]))
            p_fire = np.interp(highest / level, (0, 0.5, 0.8, 1, 1.12, 1.25), (0, 0.03, 0.2, 0.5, 0.9, 0.99))
            sightings.append(Sighting(float(p_fire), sees, box))
        self.sighting = strongest(sightings)
        self.suspect = self.sighting.box is not None
        self._hint = any(scale.evidence[QUICKEST].max() >= FOLLOWED_AT for scale in self._scales)


def strongest(sightings: Sequence[Sighting]) -> Sighting:
    """A flame that is seen goes before any smoke, since steam can look like smoke."""
    return max(sightings, key=lambda sighting: (sighting.sees == "flame" and sighting.p_fire > 0.5, sighting.p_fire))


def _grey(image: Image.Image) -> Grey:
    return np.asarray(image.convert("L"))


def _scaled(image: Image.Image, mask: Sequence[Rectangle]) -> list[Image.Image]:
    """The coarse picture and the fine one, masked. The model takes sides that are a multiple of two cells."""
    if (factor := math.ceil(math.sqrt(image.width * image.height / FINE_PIXELS))) > 1:
        image = image.reduce(factor)
    elif mask:
        image = image.copy()
    for rectangle in mask:
        rows, columns = slices(rectangle, image.size[::-1])
        image.paste((NEUTRAL["rgb"],) * 3, (columns.start, rows.start, columns.stop, rows.stop))
    shrink = max(math.sqrt(image.width * image.height / COARSE_PIXELS), 1)
    width, height = (2 * CELL * max(round(side / shrink / (2 * CELL)), 1) for side in image.size)
    coarse = image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=1)
    if shrink < 1.4 or min(image.size) < CROP:
        return [coarse]
    whole_cells = image.width // CELL * CELL, image.height // CELL * CELL
    return [coarse, image if whole_cells == image.size else image.crop((0, 0, *whole_cells))]
