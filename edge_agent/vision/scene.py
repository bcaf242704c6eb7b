"""Learns a fixed camera's scenery, so that a lamp or a poster stops warning.

The rules:
- A place that the model suspects becomes scenery only after all of it has been still for a long time, in a calm zone.
  Flames flicker, and stillness is judged against the look at its start, so slow growth ends it too.
- Scenery is hidden from the model block by block, and only while a block still looks as it was learned. Whatever
  appears beside it, or in front of it, is seen.
"""

import base64
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_agent.vision.arrays import Floats
from edge_agent.vision.inputs import Region, grown, hottest_cells, pool

Blocks = NDArray[np.int16]  # (channels, rows, columns): the picture's mean levels, from 0 to 255

STILL_WITHIN = 12
ALIKE_WITHIN = 20
BRIGHT = 170
MOVES_TO_RESET = 5  # so a passer-by is forgiven, and a flicker is not
MOVES_FORGIVEN_PER_FRAME = 0.1
LONGEST_STEP_S = 30  # a gap between frames is not time seen to be still
NEWCOMER_FACTOR = 3
MAX_LOOKS = 8


@dataclass(frozen=True)
class _Appearance:
    """A piece of scenery under one lighting."""

    region: Region
    blocks: Blocks
    light: float


class Scene:
    def __init__(self, shape: tuple[int, ...], learn_after: float) -> None:
        self.shape, self._learn_after = shape, learn_after
        self._looks: list[_Appearance] = []
        self._anchor: Blocks | None = None
        self._anchor_light = np.ones(shape[1:], np.float32)
        self._moves = np.zeros(shape[1:], np.float32)
        self._still_s = np.zeros(shape[1:], np.float32)
        self._needs_s = np.full(shape[1:], learn_after, np.float32)
        self._unmoved = np.zeros(shape[1:], bool)

    def watch(self, blocks: Blocks, seconds: float, calm: bool) -> None:
        """Take in a frame that came `seconds` after the last one."""
        light = _light(blocks)
        if self._anchor is None:
            self._anchor = blocks.copy()
            self._anchor_light[:] = light
        self._unmoved = _alike(blocks, self._anchor, light / self._anchor_light, STILL_WITHIN)
        self._moves = np.where(self._unmoved, np.maximum(self._moves - MOVES_FORGIVEN_PER_FRAME, 0), self._moves + 1)
        self._still_s = (self._still_s + min(seconds, LONGEST_STEP_S)) * calm
        if (moved := self._moves >= MOVES_TO_RESET).any():
            moved = grown(moved, 2)  # or the faint edge of a new thing would start its wait again, later
            np.copyto(self._anchor, blocks, where=moved)
            self._anchor_light[moved] = light
            self._moves[moved] = self._still_s[moved] = 0
            self._needs_s[moved] = NEWCOMER_FACTOR * self._learn_after

    def consider(self, blocks: Blocks, heat: Floats) -> None:
        """Learn the places that the model suspects in the frame just watched, if all have been still long enough."""
        suspected = grown(hottest_cells(heat), 1)
        region = pool(np.maximum, suspected.astype(np.float32), self.shape[1:]) > 0
        if (self._unmoved & (self._still_s >= self._needs_s))[region].all() and (region & ~self.hidden(blocks)).any():
            self._looks = [*self._looks, _Appearance(region, blocks, _light(blocks))][-MAX_LOOKS:]

    def hidden(self, blocks: Blocks) -> Region:
        """The blocks that are scenery in this frame."""
        hidden, brighter = np.zeros_like(self._unmoved), np.zeros_like(self._unmoved)
        light = _light(blocks)
        for look in self._looks:
            alike = look.region & _alike(blocks, look.blocks, np.float32(light / look.light), ALIKE_WITHIN)
            if alike.sum() > 0.4 * look.region.sum():
                hidden |= alike
                brighter |= look.region & ((blocks - look.blocks).sum(0) > ALIKE_WITHIN)
        # Parts of a flame can match the poster behind it, so the model also gets what surrounds a bright change.
        intruding = brighter & ~hidden & (blocks.max(0) > BRIGHT)
        return hidden & ~grown(intruding, 2) if intruding.any() else hidden

    def snapshot(self) -> list[dict[str, Any]]:
        return [
            {
                "region": _text(np.packbits(look.region)),
                "blocks": _text(look.blocks[:, look.region].astype(np.uint8)),
                "light": look.light,
            }
            for look in self._looks
        ]

    def restore(self, looks: list[dict[str, Any]]) -> None:
        """Raises KeyError, TypeError or ValueError, and changes nothing, if `looks` is no snapshot of this shape."""
        restored = []
        for look in looks[-MAX_LOOKS:]:
            region = np.unpackbits(_bytes(look["region"]), count=self._moves.size).reshape(self.shape[1:]) > 0
            blocks = np.zeros(self.shape, np.int16)
            blocks[:, region] = _bytes(look["blocks"]).reshape(self.shape[0], -1)
            restored.append(_Appearance(region, blocks, max(float(look["light"]), 1)))
        self._looks = restored


def _light(blocks: Blocks) -> float:
    return float(blocks.mean()) + 1


def _alike(blocks: Blocks, look: Blocks, gain: Floats | np.float32, within: int) -> Region:
    """A lamp keeps its brightness when the light changes and a poster follows it, so either is a match."""
    alike: Region = np.abs(blocks - look).max(0) <= within
    if not alike.all():
        alike |= np.abs(blocks - np.minimum(look * gain.clip(0.5, 2), 255)).max(0) <= within
    return alike


def _text(array: NDArray[np.uint8]) -> str:
    return base64.b64encode(array.tobytes()).decode()


def _bytes(text: str) -> NDArray[np.uint8]:
    return np.frombuffer(base64.b64decode(text), np.uint8)
