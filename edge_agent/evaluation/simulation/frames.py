"""Simulated camera frames of one fixed plant room, as the bytes that a camera would publish."""

import io
from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

from edge_agent.evaluation.simulation.combustion import HEAT_COLOURS, HEAT_STEPS, plume
from edge_agent.evaluation.simulation.turbulence import Layer, colour

ROOM_SIZE = (480, 360)
THERMAL_SHAPE = (24, 32)
FLAME_BASE = (0.62, 0.84)  # where the fire stands, as fractions of the width and height

Floats = NDArray[np.float32]


def rgb_frame(fire: float, seed: int, smoke_s: float = 0.0) -> bytes:
    """A JPEG of the room with sensor noise. `fire`, from 0 to 1, grows a flame that differs with each seed.

    `smoke_s` is for how long smoke has been rising from the place of the fire.
    """
    rng = np.random.default_rng(seed)
    room = plant_room()
    if smoke_s > 0:
        canvas = np.asarray(room, np.float32).transpose(2, 0, 1).copy()
        _smoke()(canvas, smoke_s)
        room = Image.fromarray(canvas.transpose(1, 2, 0).clip(0, 255).astype(np.uint8))
    if fire > 0:
        width, height = ROOM_SIZE
        tall = round(height * (0.16 + 0.44 * min(fire, 1)) * rng.uniform(0.92, 1.08))
        sprite = flame(round(tall * 0.75), tall, rng)
        room = room.copy()
        room.paste(
            sprite, (round(width * FLAME_BASE[0] - sprite.width / 2), round(height * FLAME_BASE[1] - tall)), sprite
        )
    noise = 2.5 * rng.standard_normal((room.height, room.width, 1), np.float32)
    file = io.BytesIO()
    Image.fromarray((np.asarray(room) + noise).clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=80)
    return file.getvalue()


@cache
def _smoke() -> Layer:
    source = ROOM_SIZE[0] * FLAME_BASE[0], ROOM_SIZE[1] * (FLAME_BASE[1] - 0.05)
    return plume(np.random.default_rng(1), source, 70, colour(45, 45, 48), thickness=1.3, speed=1, start=0, length=6)


def thermal_frame(hot_spot_c: float | None, seed: int) -> bytes:
    """32×24 little-endian float32 in °C, as an MLX90640 gives: a warm pump and pipe, and a hot spot if asked."""
    rng = np.random.default_rng(seed)
    celsius = np.broadcast_to(np.linspace(23, 20.5, THERMAL_SHAPE[0])[:, None], THERMAL_SHAPE).copy()
    celsius[3, :] += 12
    celsius[14:19, 3:9] += 17
    if hot_spot_c is not None:
        rows, columns = np.indices(THERMAL_SHAPE)
        share = np.exp(-((rows - 18) ** 2 / 5 + (columns - 20) ** 2 / 3))
        celsius += share * (hot_spot_c - celsius)
    return (celsius + rng.normal(0, 0.25, THERMAL_SHAPE)).astype("<f4").tobytes()


def smooth_noise(shape: tuple[int, int], cells: tuple[int, int], rng: np.random.Generator) -> Floats:
    """Noise of about unit spread and the given (height, width), with `cells` blobs down and across."""
    coarse = Image.fromarray(rng.standard_normal(cells, np.float32))
    return np.asarray(coarse.resize(shape[::-1], Image.Resampling.BICUBIC))


def flame(width: int, height: int, rng: np.random.Generator) -> Image.Image:
    """An RGBA flame: turbulent tongues, white-yellow at the base and red at the tips."""
    shape = (height, width)
    up = np.linspace(1, 0, height, dtype=np.float32)[:, None]
    across = np.linspace(-1, 1, width, dtype=np.float32) + 0.2 * up * smooth_noise(shape, (6, 3), rng)
    body = (1 - (across / (0.85 - 0.55 * up)) ** 2) * (1 - 0.75 * up) * np.minimum(0.3 + up * 9, 1)
    turbulence = sum(smooth_noise(shape, (n, 2 * n), rng) * gain for n, gain in ((4, 0.16), (8, 0.11), (16, 0.06)))
    heat = (body + turbulence * (0.6 + up) - 0.15 * up).clip(0, 1)
    colours = [np.interp(heat, HEAT_STEPS, channel) for channel in HEAT_COLOURS]
    opacity = (heat * 5).clip(0, 1) * (np.minimum(up, 1 - up) * 20).clip(0, 1)
    return Image.fromarray(np.dstack([*colours, 255 * opacity]).astype(np.uint8))


@cache
def plant_room() -> Image.Image:
    """The room without noise. The picture is shared: copy it before drawing on it."""
    width, height = ROOM_SIZE
    room = Image.new("RGB", ROOM_SIZE, (150, 154, 152))
    draw = ImageDraw.Draw(room)
    draw.rectangle((0, 245, width, height), (98, 101, 104))
    for x in range(-240, 760, 80):
        draw.line((240 + (x - 240) * 0.6, 245, x, height), (84, 87, 90), 2)
    for y, paint in ((38, (176, 180, 186)), (60, (62, 98, 142))):
        draw.rectangle((0, y, width, y + 11), paint)
        for x in range(30, width, 105):
            draw.rectangle((x, y - 3, x + 7, y + 14), (70, 73, 78))
    draw.rectangle((180, 8, 300, 17), (240, 244, 248))
    draw.rectangle((72, 71, 84, 215), (62, 98, 142))
    draw.rounded_rectangle((42, 208, 138, 276), 16, (44, 92, 84), (28, 50, 48), 3)
    draw.rectangle((34, 274, 146, 286), (52, 54, 58))
    for x in (170, 222):
        draw.rectangle((x, 118, x + 48, 252), (190, 193, 188), (96, 99, 98), 2)
        draw.rectangle((x + 10, 134, x + 38, 152), (36, 48, 56))
    draw.rectangle((388, 108, 456, 246), (78, 90, 108), (50, 56, 66), 3)
    for left, top in ((262, 268), (300, 262), (282, 236)):
        draw.rectangle((left, top, left + 38, 304 if top > 250 else 268), (140, 120, 94), (92, 78, 60), 2)
    rows, columns = np.indices((height, width))
    light = 1.05 - 0.35 * ((columns / width - 0.5) ** 2 + (rows / height - 0.2) ** 2)
    light += 0.025 * smooth_noise((height, width), (18, 24), np.random.default_rng(0))
    lit = np.asarray(room.filter(ImageFilter.GaussianBlur(0.7))) * light[..., None]
    return Image.fromarray(lit.clip(0, 255).astype(np.uint8))
