"""What a fixed camera saw before: its last few frames, and the background that they move in front of."""

import math
from collections import deque

import numpy as np
from numpy.typing import NDArray

Grey = NDArray[np.uint8]  # (height, width)

FRAMES = 8
EARLIER_S = 2.5  # slow smoke hardly moves between two frames, so the model also gets one that is about this old
BACKGROUND_LEVELS_PER_S = 1.5
REPEATED_FOR_S = 2.5
# A coarse stream of a still scene changes at each key frame, as smoke would. The stillness after one must count.
KEY_FRAME_REPEATED_FOR_S = 0.6
REPEATED_WITHIN = 0.12  # of the change that the picture itself brought: a repeat may have been compressed anew


def follow_background(background: Grey, grey: Grey, levels: int) -> Grey:
    """Move each pixel at most `levels` towards the frame. Unlike a mean, this keeps no trace of a passer-by."""
    step = np.full_like(grey, min(levels, 255))
    lowest, highest = np.maximum(background, step) - step, np.minimum(background, ~step) + step
    followed: Grey = np.minimum(np.maximum(grey, lowest), highest)
    return followed


class Repeats:
    """A camera that is asked faster than it takes pictures sends each one again, which makes a flame look still."""

    def __init__(self) -> None:
        self._picture: NDArray[np.uint8] = np.zeros(0, np.uint8)
        self._change, self._taken_at, self._longest_s = 0, -math.inf, REPEATED_FOR_S

    def is_repeat(self, pixels: NDArray[np.uint8], now: float, is_key: bool = False) -> bool:
        comparable = pixels.shape == self._picture.shape
        change = int(difference(pixels, self._picture).max()) if comparable else 0
        if comparable and change <= REPEATED_WITHIN * self._change and 0 <= now - self._taken_at < self._longest_s:
            return True
        if change or not comparable:
            self._picture, self._change, self._taken_at = pixels.copy(), change, now
            self._longest_s = KEY_FRAME_REPEATED_FOR_S if is_key else REPEATED_FOR_S
        return False


def difference(pixels: NDArray[np.uint8], others: NDArray[np.uint8]) -> NDArray[np.uint8]:
    apart: NDArray[np.uint8] = np.maximum(pixels, others) - np.minimum(pixels, others)
    return apart


class History:
    def __init__(self, grey: Grey, now: float) -> None:
        self.background = grey
        self._frames = deque([(now, grey)], maxlen=FRAMES)
        self._owed = 0.0

    @property
    def ready(self) -> bool:
        return len(self._frames) >= 3

    @property
    def last(self) -> Grey:
        return self._frames[-1][1]

    @property
    def earlier(self) -> Grey:
        newest = self._frames[-1][0]
        return next(
            grey for n, (t, grey) in enumerate(self._frames, 3) if newest - t <= EARLIER_S or n == len(self._frames)
        )

    def looks(self, place: tuple[slice, slice]) -> list[Grey]:
        return [past[place] for _, past in self._frames]

    def planes(self) -> list[Grey]:
        """The last frame, the one before, an earlier one and the background."""
        return [self.last, self._frames[-2][1], self.earlier, self.background]

    def add(self, grey: Grey, now: float, learn: bool = True) -> None:
        self._owed += BACKGROUND_LEVELS_PER_S * (now - self._frames[-1][0]) * learn
        if self._owed >= 1:
            self.background = follow_background(self.background, grey, int(self._owed))
            self._owed %= 1
        self._frames.append((now, grey))
