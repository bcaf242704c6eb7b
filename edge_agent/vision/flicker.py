"""Plain checks on what a model takes for a flame: a lamp is steady, a beacon blinks, and white smoke is not warm."""

from collections import deque
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from edge_agent.readings import Box
from edge_agent.vision.history import Grey, Repeats
from edge_agent.vision.inputs import Pixels, slices

FRAMES = 4
FORGOTTEN_AFTER = 20  # frames in which a lamp is not taken for a flame
BURNING_S = 5.0  # a lamp that has flickered for this much longer than it was steady is on fire
CORE_WITHIN = 60  # levels under the brightest red in the box
CHANGED_LEVELS = 10
CHANGED_SHARE = 0.02  # of the core
# The shares at which a light starts to count as blinking, and at which it surely does.
NOVELTY = (0.45, 0.25)
SWING = (0.25, 0.4)
WARM_LEVELS = 20  # of red over blue
OVEREXPOSED = 250


def is_in_colour(pixels: Pixels) -> bool:
    """False for a camera in night mode, also if its picture has a tint or a coloured caption."""
    warmth = pixels[::4, ::4, 0].astype(np.int16) - pixels[::4, ::4, 2]
    return bool((np.abs(warmth - warmth.mean()) > 6).mean() > 0.1)


def has_flame_colour(colours: Pixels, looks: Sequence[Grey]) -> bool:
    """Some of what changes is warm or overexposed. A jet of white smoke can move like a flame, and is neither."""
    changing = np.ptp(looks[-3:], axis=0) > CHANGED_LEVELS
    warm = colours[..., 0].astype(np.int16) - colours[..., 2] > WARM_LEVELS
    return bool((changing & (warm | (looks[-1] >= OVEREXPOSED))).any())


def blinking(looks: Sequence[Grey]) -> float:
    """From 0 to 1, how much a place is like a beacon or a sign: it comes back to an old look, and its light swings.

    A calm flame may sway back to an old look, but gives a steady light. A wild one swings, but never repeats itself.
    """
    frames = np.array(looks, np.float32).reshape(len(looks), -1)
    distances = np.linalg.norm(frames[:-1] - frames[-1], axis=1)
    novelty = distances.min() / (distances[-2:].max() + 1e-6)
    steps = np.diff(frames, axis=0)
    swings, changes = np.abs(steps.sum(1)), np.abs(steps).sum(1)
    lit = swings.argmax()  # a flame's light swings once too, when it starts
    swing = (swings.sum() - swings[lit]) / (changes.sum() - changes[lit] + 1e-6)
    return float(np.interp(novelty, NOVELTY[::-1], (1, 0)) * np.interp(swing, SWING, (0, 1)))


class Flicker:
    def __init__(self) -> None:
        self._frames: deque[Pixels] = deque(maxlen=FRAMES)
        self._repeats = Repeats()
        self._lamp: Box = (0, 0, 0, 0)
        self._steady_frames = self._unseen_frames = 0
        self._added_at = self._unjudged_s = self._flickered_s = 0.0

    @property
    def knows_lamp(self) -> bool:
        """True while the light that was judged last has been steady for long enough to need no more looks."""
        return self._steady_frames >= FRAMES and not (self._unseen_frames or self._flickered_s)

    def add(self, pixels: Pixels, now: float) -> None:
        if self._repeats.is_repeat(pixels, now):
            return
        if self._frames and self._frames[0].shape != pixels.shape:
            self._frames.clear()
        self._added_at, self._unjudged_s = now, min(abs(now - self._added_at), 1)
        self._frames.append(pixels.copy())

    def is_lamp(self, box: Box | None) -> bool:
        """Once a light has been steady for a few frames, someone who walks past it does not make it a flame."""
        left, top, right, bottom = self._lamp
        if box is None:
            self._unseen_frames += 1
            return False
        same_place = left <= (box[0] + box[2]) / 2 <= right and top <= (box[1] + box[3]) / 2 <= bottom
        if not same_place or self._unseen_frames > FORGOTTEN_AFTER or self._flickered_s > BURNING_S:
            self._steady_frames, self._flickered_s = 0, 0
        steady, seconds, self._unjudged_s, self._unseen_frames = self._is_steady(box), self._unjudged_s, 0, 0
        if self._steady_frames < FRAMES:
            self._lamp, self._steady_frames = box, self._steady_frames + (seconds > 0) if steady else 0
        else:
            self._flickered_s = max(self._flickered_s + (-seconds if steady else seconds), 0)
        return self._steady_frames > 0

    def _is_steady(self, box: Box) -> bool:
        """True unless, twice in the last frames, part of the box's bright core grew brighter and part darker."""
        parts = [frame[slices(box, frame.shape)].astype(np.int16) for frame in self._frames]
        flickers = 0
        for before, after in pairwise(parts):
            red = np.maximum(before[..., 0], after[..., 0])
            change = (after - before)[red >= red.max() - CORE_WITHIN].mean(1)
            flickers += int(min((change > CHANGED_LEVELS).mean(), (change < -CHANGED_LEVELS).mean()) > CHANGED_SHARE)
        return len(parts) == FRAMES and flickers < 2
