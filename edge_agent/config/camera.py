"""The keys of a sensor that only cameras use."""

from itertools import product
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from edge_agent.config.base import Name, Seconds, Section

Rectangle = tuple[float, float, float, float]
Side = Annotated[int, Field(ge=2, le=2048)]


def _as_list_of_rectangles(mask: object) -> object:
    return [mask] if isinstance(mask, list) and mask and isinstance(mask[0], int | float) else mask


def _lies_in_the_picture(rectangle: Rectangle) -> Rectangle:
    left, top, right, bottom = rectangle
    if not (0 <= left < right <= 1 and 0 <= top < bottom <= 1):
        raise ValueError(f"{list(rectangle)} is not [left, top, right, bottom] as fractions from 0 to 1")
    return rectangle


def _leaves_a_view(mask: list[Rectangle]) -> list[Rectangle]:
    for rectangle in mask:
        _lies_in_the_picture(rectangle)
    points = product([(n + 0.5) / 32 for n in range(32)], repeat=2)
    if all(any(r[0] <= x <= r[2] and r[1] <= y <= r[3] for r in mask) for x, y in points):
        raise ValueError("it hides the whole picture: make it smaller")
    return mask


class ThermalRegion(Section):
    name: Name
    box: Annotated[Rectangle, AfterValidator(_lies_in_the_picture)]
    """[left, top, right, bottom] as fractions of the picture's width and height."""
    alarm_at: float
    """°C."""


class CameraKeys(Section):
    mask: Annotated[list[Rectangle], BeforeValidator(_as_list_of_rectangles), AfterValidator(_leaves_a_view)] = Field(
        default_factory=list, max_length=64
    )
    """Parts of the picture to ignore, each [left, top, right, bottom] as fractions of its width and height."""
    region: list[ThermalRegion] = Field(default_factory=list, max_length=64)
    """Parts of a thermal picture with an alarm level of their own, such as a motor that runs hot."""
    fixed: bool = True
    """The camera never pans or zooms. If it does, a new view is no fault, and it sees only large flames."""
    detect_smoke: bool = True
    """Whether an RGB camera looks for smoke as well as flames. Turn it off where steam is normal."""
    learn_scene: bool = True
    """Stop warning of a lamp or a poster once it has been perfectly still for learn_after."""
    learn_after: Annotated[float, Field(ge=60)] = 600
    """Seconds of stillness that make scenery of a thing there from the start. A new one takes three times that."""
    rescore_after: Seconds = 30
    """The longest that an unchanged scene goes without being run through the model."""
    frozen_after: Seconds = 30
    """Seconds of identical frames, and at least ten of them, after which the camera is faulty."""
    resolution: tuple[Side, Side] | None = None
    """[width, height] of a thermal camera that sends a flat array. Common sensors are known by their size."""
