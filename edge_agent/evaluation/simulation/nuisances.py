"""Rendered things that move or shine in a plant, and are no fire. Each fits a canvas of `side` by `side` pixels."""

import math

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from edge_agent.evaluation.simulation.combustion import plume
from edge_agent.evaluation.simulation.turbulence import Floats, Layer, Turbulence, between, colour, grid, sample, wobble

_LIGHTS = ((255, 150, 20), (255, 190, 70), (255, 60, 20), (255, 245, 220), (255, 255, 255), (90, 140, 255))


def steam(rng: np.random.Generator, side: int) -> Layer:
    """A white jet, which is fast and evaporates near its vent. Steam that lingers looks just like white smoke."""
    source, tone = (rng.uniform(0, side), rng.uniform(0, side)), colour(*[rng.uniform(225, 255)] * 3)
    width, heading, speed = side * between(rng, 0.08, 0.25), rng.normal(0, 1.5), between(rng, 4, 10)
    return plume(rng, source, width, tone, thickness=2, speed=speed, heading=heading, length=rng.uniform(1, 1.8))


def dust(rng: np.random.Generator, side: int) -> Layer:
    """A brown cloud that drifts along the ground and settles."""
    source, tone = (rng.uniform(0, side), rng.uniform(0, side)), colour(190, 160, 115) * rng.uniform(0.7, 1.1)
    width, heading = side * between(rng, 0.15, 0.5), rng.choice([-1, 1]) * rng.uniform(1.7, 2.8)
    return plume(rng, source, width, tone, thickness=between(rng, 0.2, 0.8), speed=0.5, heading=heading, length=2.5)


def fog(rng: np.random.Generator, side: int) -> Layer:
    """An even veil that thickens over the whole picture."""
    patches, level, most, start = Turbulence(rng, 0), rng.uniform(140, 230), rng.uniform(0.2, 0.7), -between(rng, 8, 40)

    def layer(canvas: Floats, t: float) -> None:
        x, y = grid(canvas)
        uneven = 1 + 0.1 * patches(x / (2 * side), y / side, t / 30)
        canvas += (level - canvas) * most * max(1 - t / start, 0) * uneven

    return layer


def lamp(rng: np.random.Generator, side: int) -> Layer:
    """A beacon that turns, a sign that blinks, a lamp that is switched on or flutters, or headlights that pass."""
    kind = rng.choice(["beacon", "beacon", "blinks", "switched", "flutters", "headlights"])
    tone = colour(*_LIGHTS[rng.integers(len(_LIGHTS))])
    left, top = rng.uniform(0.1, 0.9, 2).tolist()
    radius, tall, squareness = side * between(rng, 0.02, 0.18), between(rng, 0.5, 2), int(rng.choice([2, 2, 6]))
    halo, edge, rate = rng.uniform(0, 0.8), between(rng, 0.6, 8), between(rng, 0.3, 4)
    phase, switched_at, core, low = rng.uniform(0, 6.3), -between(rng, 0.3, 10), rng.uniform(0, 1), rng.uniform(0, 0.5)
    flutter, sweep = wobble(rng, 3), rng.uniform(0, 1.2) * (kind == "beacon" and rng.random() < 0.6)
    across, down = (rng.normal(0, between(rng, 1, 25), 2) * (kind == "headlights")).tolist()
    pulse, tints, spread = between(rng, 1, 8), rng.random() < 0.5, between(rng, 1, 4)
    offsets = (-1.8, 1.8) if kind == "headlights" and rng.random() < 0.6 else (0,)

    def layer(canvas: Floats, t: float) -> None:
        turn = 6.3 * rate * t + phase
        power = {
            "beacon": low + (1 - low) * (0.5 + 0.5 * math.sin(turn)) ** pulse,
            "blinks": float(math.sin(turn) > 0),
            "switched": float(t > switched_at),
            "flutters": min(0.75 + 0.2 * flutter(t), 1),
        }.get(kind, 1.0)
        x, y = grid(canvas)
        for offset in offsets:
            dx = (x - side * left - across * t) / radius + offset + sweep * math.cos(turn)
            dy = (y - side * top - down * t) / (radius * tall)
            distance = (np.abs(dx) ** squareness + np.abs(dy) ** squareness) ** (1 / squareness)
            if tints:
                canvas += (tone * (1 + halo) - canvas / 2) * (power * halo * np.exp(-((distance / spread) ** 2)))
            else:
                canvas += tone * (power * halo / (1 + distance**2 / 3))
            white = power * core * (1 - distance).clip(0, 0.5) * 2
            canvas += (tone + (255 - tone) * white - canvas) * (power * (edge * (1 - distance) + 0.5).clip(0, 1))

    return layer


def beacon(rng: np.random.Generator, side: int) -> Layer:
    """A coloured dome with a mirror that turns inside it, and a glare that sweeps past as it faces the camera."""
    tone, (left, top) = colour(*_LIGHTS[rng.integers(4)]), rng.uniform(0.1 * side, 0.9 * side, 2).tolist()
    radius, tall, rate = between(rng, 1.5, 16), rng.uniform(0.9, 1.6), between(rng, 0.5, 3)
    phase, beam, dim = rng.uniform(0, 6.3), between(rng, 1, 5), rng.uniform(0.4, 0.9)
    glare, spread, sweep = rng.uniform(0.3, 1), between(rng, 1.5, 5), rng.uniform(0, 3)
    fitted_at = -between(rng, 1, 25) if rng.random() < 0.5 else -math.inf

    def layer(canvas: Floats, t: float) -> None:
        if t < fitted_at:
            return
        turn, (x, y) = 6.3 * rate * t + phase, grid(canvas)
        x, y, power = (x - left) / radius, (y - top) / (radius * tall), (0.5 + 0.5 * math.cos(turn)) ** beam
        halo = np.exp(-((x - sweep * math.sin(turn)) ** 2 + y**2) / spread**2)
        canvas += (tone * colour(1, 0.75, 0.75) - canvas) * (glare * (0.15 + 0.85 * power) * halo)
        mirror = np.exp(-3 * (x - 0.7 * math.sin(turn)) ** 2 - y**2) * (0.2 + power)
        dome = tone * dim + (tone * 0.5 + 50) * mirror
        canvas += (dome - canvas) * (radius * (1 - np.hypot(x, y)) + 0.5).clip(0, 1)

    return layer


def sign(rng: np.random.Generator, side: int) -> Layer:
    """Neon tubes or rows of bulbs, whose parts light up in turn or at random."""
    size, middle, parts = side * between(rng, 0.05, 0.5), rng.uniform(0, side, 2), []
    for _ in range(rng.integers(2, 7)):
        drawing = Image.new("L", (side, side))
        draw, thick = ImageDraw.Draw(drawing), int(rng.integers(1, 5))
        for _ in range(rng.integers(1, 5)):
            x, y = (middle + size * rng.uniform(-1, 1, 2)).tolist()
            reach = size * rng.uniform(0.05, 0.6)
            if rng.random() < 0.5:
                draw.arc((x, y, x + reach, y + reach), 0, rng.uniform(120, 360), 255, thick)
            else:
                draw.line((x, y, x + reach * rng.normal(), y + reach * rng.normal()), 255, thick)
        blurred = [np.asarray(drawing.filter(ImageFilter.GaussianBlur(r)), np.float32) for r in (0.7, 3)]
        parts.append((blurred[0] + blurred[1]) / 255)
    tone, rate = colour(*_LIGHTS[rng.integers(len(_LIGHTS))]) * between(rng, 0.6, 3), between(rng, 0.5, 6)
    lit = rng.random((23, len(parts))) < rng.uniform(0.3, 0.8)

    def layer(canvas: Floats, t: float) -> None:
        canvas += tone * sum(part * (1 if on else 0.1) for part, on in zip(parts, lit[int(rate * t) % 23], strict=True))

    return layer


def bulk(rng: np.random.Generator, side: int, texture: Floats) -> Layer:
    """Something solid of no set shape that shifts slowly: a load, a tarpaulin, or someone close to the lens."""
    shape, bend = Turbulence(rng, int(rng.integers(2))), Turbulence(rng, 0)
    size, (left, top) = side * between(rng, 0.08, 0.6), rng.uniform(0, side, 2).tolist()
    across, down = rng.normal(0, size * between(rng, 0.03, 0.6), 2).tolist()
    edge, rate, give = size / between(rng, 0.8, 4), between(rng, 0.1, 1), size * rng.uniform(0, 0.2)
    texture = texture + rng.uniform(0, 0.95) * (colour(*rng.uniform(10, 240) + rng.normal(0, 10, 3)) - texture)

    def layer(canvas: Floats, t: float) -> None:
        x, y = grid(canvas)
        x, y = x - left - across * t, y - top - down * t
        shift = give * bend(x / (3 * size), y / (3 * size), rate * t)
        x, y = x + shift, y + 0.4 * shift
        inside = 1 - np.hypot(x, 0.7 * y) / size + 0.25 * shape(0.6 * x / size, 0.6 * y / size, 0)
        canvas += (sample(texture, x + side / 2, y + side / 2) - canvas) * (edge * inside).clip(0, 1)

    return layer


def welding(rng: np.random.Generator, side: int) -> Layer:
    """A blue-white arc with rays, which flashes and lights up the scene."""
    left, top = rng.uniform(0, side, 2).tolist()
    radius, flash, rays = side * between(rng, 0.02, 0.1), wobble(rng, 7), int(rng.integers(2, 5))

    def layer(canvas: Floats, t: float) -> None:
        x, y = grid(canvas)
        power = max(0.6 + 0.6 * flash(t), 0)
        star = 1 + 0.8 * np.cos(rays * np.arctan2(y - top, x - left)) ** 8
        glare = power * star / (0.3 + ((x - left) ** 2 + (y - top) ** 2) / radius**2)
        canvas += colour(0.75, 0.85, 1) * (250 * glare + 0.2 * power * canvas)

    return layer


def shadow(rng: np.random.Generator, side: int) -> Layer:
    """Patches of shade or light that pass, as from clouds, a crane or a door."""
    patches, size, depth = Turbulence(rng, 0), side * between(rng, 0.3, 2), rng.uniform(-0.45, 0.25)
    across, down = rng.normal(0, between(rng, 0.03, 0.7), 2).tolist()
    edge = between(rng, 1, 10)

    def layer(canvas: Floats, t: float) -> None:
        x, y = grid(canvas)
        canvas *= 1 + depth * (edge * (patches(x / size + across * t, y / size + down * t, 0) - 0.5)).clip(0, 1)

    return layer


def swaying(rng: np.random.Generator, side: int) -> Layer:
    """Part of the picture ripples, as leaves, water, a flag or a strip curtain do."""
    part, sideways, upwards = Turbulence(rng, 0), Turbulence(rng), Turbulence(rng)
    blob, reach, rate, share = between(rng, 5, 50), between(rng, 0.4, 4), between(rng, 0.3, 4), rng.uniform(-0.7, 1.5)

    def layer(canvas: Floats, t: float) -> None:
        x, y = grid(canvas)
        loose, where = reach * (2 * (part(x / side, y / side, 0) + share)).clip(0, 1), (x / blob, y / blob, rate * t)
        canvas[:] = sample(canvas, x + loose * sideways(*where), y + loose * upwards(*where))

    return layer


def leaves(rng: np.random.Generator, side: int, texture: Floats) -> Layer:
    """A branch with gaps in it, which waves in front of the scene."""
    shape, part, bend = Turbulence(rng, int(rng.integers(3))), Turbulence(rng, 0), Turbulence(rng, 0)
    leaf, rate, gaps = between(rng, 4, 40), between(rng, 0.2, 2), rng.uniform(-0.3, 1)
    reach, edge, swing, lift = leaf * between(rng, 0.1, 1), between(rng, 2, 10), wobble(rng, rate), wobble(rng, rate)

    def layer(canvas: Floats, t: float) -> None:
        x, y = grid(canvas)
        gust = bend(x / side, y / side, rate * t)
        x, y = x + reach * (swing(t) + gust), y + 0.5 * reach * (lift(t) - gust)
        opacity = (edge * (shape(x / leaf, y / leaf, 0) + part(x / side, y / side, 0) - gaps)).clip(0, 1)
        canvas += (sample(texture, x, y) - canvas) * opacity

    return layer


def screen(rng: np.random.Generator, side: int, texture: Floats) -> Layer:
    """A display, a clock or a row of lights whose parts change in steps."""
    left, top = rng.integers(0, side * 3 // 4, 2)
    width, height, dot = int(between(rng, 8, side)), int(between(rng, 5, side / 2)), int(between(rng, 2, 10))
    rate, seed, tone = between(rng, 0.5, 5), int(rng.integers(1 << 30)), colour(*_LIGHTS[rng.integers(len(_LIGHTS))])
    shows_picture = rng.random() < 0.4

    def layer(canvas: Floats, t: float) -> None:
        now, part = np.random.default_rng(seed + math.floor(rate * t)), canvas[:, top:, left:][:, :height, :width]
        rows, columns = part.shape[1:]
        if shows_picture:
            part[:] = np.roll(texture, now.integers(0, 20, 2), (1, 2))[:, :rows, :columns]
        else:
            part += (tone - part) * (now.random((rows, columns)) < 0.35).repeat(dot, 0).repeat(dot, 1)[:rows, :columns]

    return layer


def passer_by(rng: np.random.Generator, side: int, texture: Floats) -> Layer:
    """A person or a vehicle, clad in `texture`, who crosses the picture or works in one place."""
    height, person = side * between(rng, 0.1, 1.3), rng.random() < 0.75
    left, top = rng.uniform(0.05, 0.95, 2).tolist()
    across, down = (rng.normal(0, height * between(rng, 0.02, 1.2), 2) * (1, 0.4)).tolist()
    fidget, reach = [wobble(rng, between(rng, 0.1, 1)) for _ in range(7)], height * between(rng, 0.005, 0.12)
    blur, shade, folds = between(rng, 0.3, 1.8), rng.uniform(0, 0.5) * (rng.random() < 0.6), rng.uniform(0, 0.3)
    stout, wide = rng.uniform(0.08, 0.17), rng.uniform(0.2, 1)
    shirt = colour(*_LIGHTS[rng.integers(5)]) if rng.random() < 0.4 else colour(*[rng.uniform(0, 255)] * 3)
    trousers, plain = colour(*[between(rng, 10, 200)] * 3), rng.uniform(0, 1)

    def layer(canvas: Floats, t: float) -> None:
        cx, cy = side * left + across * t + reach * fidget[0](t), side * top + down * t + 0.4 * reach * fidget[1](t)
        if max(abs(cx - side / 2), abs(cy - side / 2)) > side / 2 + height:
            return
        outline = Image.new("L", (2 * side, 2 * side))
        draw = ImageDraw.Draw(outline)

        def at(*points: float) -> list[float]:
            return [2 * ((cy if n % 2 else cx) + height * point) for n, point in enumerate(points)]

        if person:
            draw.ellipse(at(-0.07, -0.5, 0.07, -0.33), 255)
            draw.rounded_rectangle(at(-stout, -0.35, stout, 0.1), height * 0.1, 255)
            for n, way in enumerate((-1, 1)):
                arm = at(way * stout, -0.3, way * (stout + 0.05) + 0.1 * fidget[2 + n](t), 0.08 * fidget[4 + n](t))
                draw.line(arm, 255, round(height * 0.14))
                draw.line(at(way * 0.05, 0.05, way * (0.06 + 0.08 * fidget[6](2 * t)), 0.5), 255, round(height * 0.2))
        else:
            draw.rounded_rectangle(at(-wide, -0.3, wide, 0.3), height * 0.2, 255)
        opacity = np.asarray(outline.reduce(2).filter(ImageFilter.GaussianBlur(blur)), np.float32) / 255
        x, y = grid(canvas)
        canvas *= 1 - shade * np.exp(-(((x - cx) / (0.5 * height)) ** 2 + ((y - cy) / height * 7 - 3.3) ** 2))
        clothes = sample(texture, x - cx + side / 2 + folds * fidget[2](t) * (y - cy), y - cy + side / 2)
        clothes += plain * (np.where(y < cy + 0.08 * height, shirt, trousers) - clothes)
        canvas += (clothes - canvas) * opacity

    return layer


def shaking(rng: np.random.Generator, side: int) -> Layer:
    """The camera trembles, or is slowly turned."""
    reach, sideways, upwards = between(rng, 0.15, 3), wobble(rng, between(rng, 0.2, 4)), wobble(rng, 1.5)
    pan = rng.normal(0, 1.5) * (rng.random() < 0.25)

    def layer(canvas: Floats, t: float) -> None:
        x, y = grid(canvas)
        canvas[:] = sample(canvas, x + reach * sideways(t) + pan * t, y + reach * upwards(t))

    return layer


def relighting(rng: np.random.Generator, side: int) -> Layer:
    """A light is switched, the exposure hunts, or the camera changes to night mode."""
    at, gain, night = -between(rng, 0.2, 15), math.exp(rng.normal(0, 0.3)), rng.random() < 0.25
    patches, uneven = Turbulence(rng, 0), rng.uniform(0, 0.2)
    hunt, hunting = wobble(rng, between(rng, 0.1, 3)), between(rng, 0.005, 0.08)

    def layer(canvas: Floats, t: float) -> None:
        canvas *= 1 + hunting * hunt(t)
        if t > at:
            x, y = grid(canvas)
            canvas *= gain * (1 + uneven * patches(x / side, y / side, 0))
            if night:
                canvas[:] = 0.7 * canvas[0] + 0.3 * canvas[1]

    return layer
