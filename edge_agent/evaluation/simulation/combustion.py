"""Rendered flames and smoke that move. Places and sizes are in pixels, and all else is drawn at random."""

import math

import numpy as np

from edge_agent.evaluation.simulation.turbulence import Floats, Layer, Turbulence, between, colour, grid, sample, wobble

Place = tuple[float, float]

HEAT_STEPS = (0, 0.15, 0.4, 0.7, 1)
HEAT_COLOURS = ((150, 215, 250, 255, 255), (30, 70, 140, 210, 250), (5, 10, 20, 70, 205))
_PALETTE = np.array([np.interp(np.linspace(0, 1, 64), HEAT_STEPS, levels) for levels in HEAT_COLOURS], np.float32)


def drawn_flame(rng: np.random.Generator, base: Place, width: float, height: float) -> Layer:
    """Tongues that are torn off a steady base, several times a second."""
    sway, tongues = Turbulence(rng, 0), Turbulence(rng, int(rng.integers(3)))
    leap, rate = wobble(rng, rng.uniform(1, 4)), between(rng, 1.5, 8)
    leaping, swaying, ragged = rng.uniform(0.03, 0.2), rng.uniform(0.15, 0.5), rng.uniform(0.15, 0.5)
    lean, taper, detail = rng.normal(0, 0.4), rng.uniform(0.1, 0.7), between(rng, 0.5, 2) * max(width / height, 0.7)
    hottest, sharpness = between(rng, 0.6, 2.2), between(rng, 2.5, 12)
    paint = _FlamePainter(rng, base, width, height)

    def layer(canvas: Floats, t: float) -> Floats:
        x, y = grid(canvas)
        up = (base[1] - y) / (height * (1 + leaping * leap(t)))
        across = (x - base[0]) / (width / 2) - lean * up
        across = across + swaying * (up + 0.15) * sway(0.4 * across, 1.2 * up - rate * t, rate * t)
        body = (1 - (across / (1 - taper * up.clip(0, 1))) ** 2) - 0.8 * up - 8 * (0.1 - up).clip(0)
        heat = body + ragged * (0.5 + up.clip(0, 1)) * tongues(detail * across, 1.5 * up - rate * t, rate * t)
        opacity: Floats = (heat * sharpness).clip(0, 1)
        paint(canvas, t, _PALETTE.take((63 * hottest * heat).clip(0, 63).astype(np.intp), 1), opacity)
        return opacity

    return layer


def photographed_flame(rng: np.random.Generator, sprite: Floats, base: Place) -> Layer:
    """A real flame from a photograph, set moving. `sprite` is (4, height, width): colours, then opacity up to 1."""
    _, height, width = sprite.shape
    sprite = np.pad(sprite, ((0, 0), (1, 1), (1, 1)), "edge")
    sprite[3, [0, -1]] = sprite[3, :, [0, -1]] = 0
    sideways, upwards, gaps = (Turbulence(rng, int(rng.integers(2))) for _ in range(3))
    size = math.sqrt(width * height)
    blob, rate = size * between(rng, 0.2, 0.7), between(rng, 1.5, 8)
    reach, torn = max(size * between(rng, 0.05, 0.18), 1), rng.uniform(0, 0.5)
    paint = _FlamePainter(rng, base, width, height)

    def layer(canvas: Floats, t: float) -> Floats:
        x, y = grid(canvas)
        x, y = x - base[0] + width / 2, y - base[1] + height
        loose = (1.3 - y / height).clip(0.3, 1.3)
        where = (x / blob, 0.6 * y / blob + rate * t, rate * t)
        moved = sample(sprite, x + 0.7 * reach * loose * sideways(*where), y + 1.5 * reach * loose * upwards(*where))
        opacity: Floats = moved[3] * (1.1 + torn * loose * gaps(*where)).clip(0, 1)
        paint(canvas, t, moved[:3], opacity)
        return opacity

    return layer


class _FlamePainter:
    """Paints a flame as a camera shows it: often overexposed, and lighting up what is near."""

    def __init__(self, rng: np.random.Generator, base: Place, width: float, height: float) -> None:
        self._middle = base[0], base[1] - 0.4 * height
        self._reach = math.sqrt(width * height) * between(rng, 0.5, 2)
        self._light = rng.uniform(0, 0.6) * (rng.random() < 0.5) * colour(1, 0.65, 0.3)
        self._exposure = between(rng, 1, 2.5) if rng.random() < 0.45 else rng.uniform(0.9, 1.1)
        self._clear = rng.uniform(0, 1) * (rng.random() < 0.5)
        self._flicker = wobble(rng, 3)

    def __call__(self, canvas: Floats, t: float, colours: Floats, opacity: Floats) -> None:
        if self._light.any():
            x, y = grid(canvas)
            near = 1 / (1 + ((x - self._middle[0]) ** 2 + (y - self._middle[1]) ** 2) / self._reach**2)
            canvas += (canvas + 60) * self._light * near * (1 + 0.15 * self._flicker(t))
        colours = (colours * self._exposure).clip(0, 255)
        canvas += (colours + self._clear * canvas * (1 - colours / 255) - canvas) * opacity


def plume(
    rng: np.random.Generator,
    source: Place,
    width: float,
    tone: Floats,
    *,
    thickness: float,
    speed: float,
    start: float = -math.inf,
    heading: float = 0.0,
    length: float = 20.0,
) -> Layer:
    """Smoke, steam or dust. `width` is taken two widths from the source, where the plume has spread.

    `speed` is in widths a second, `length` in widths, and `heading` in radians from straight up.
    """
    meander, curl = Turbulence(rng, 0), Turbulence(rng, int(rng.integers(2)))
    billows, shading = Turbulence(rng, int(rng.integers(3))), Turbulence(rng, int(rng.integers(1, 3)))
    spread, bend, wander = rng.uniform(0.04, 0.2), rng.normal(0, 0.04), rng.uniform(0.1, 0.45)
    detail, churn = between(rng, 0.8, 3) * min(max(width / 25, 0.6), 1.5), speed * rng.uniform(0.4, 1.5)
    patchy, shade = rng.uniform(0.2, 0.7), rng.uniform(0, 0.13) * (float(tone.mean()) ** 0.5 * 10 + 20)
    look = rng.choice(["soft", "puffy", "wispy"])
    cos, sin = math.cos(heading), math.sin(heading)

    def layer(canvas: Floats, t: float) -> Floats | None:
        if t <= start:
            return None
        x, y = grid(canvas)
        x, y = (x - source[0]) / width, (source[1] - y) / width
        along, across = y * cos + x * sin, x * cos - y * sin
        radius = np.maximum(0.5 + spread * (along - 2), 0.1)
        carried = along - speed * t
        across = across - bend * along**2 + 2 * wander * radius * meander(0.6 * across, 0.5 * carried, 0.5 * churn * t)
        swirl = wander * curl(across, carried, churn * t)
        where = (detail * (across + 0.4 * swirl), detail * (0.7 * carried + swirl), churn * t)
        texture = billows(*where)
        front = (speed * min(t - start, 1e4) - along + swirl).clip(0, 1) * (4 * along + swirl).clip(0, 1)
        density = np.exp(-((across / radius) ** 2) - (along / length) ** 2) * front
        if look == "soft":
            density = density * np.exp(patchy * texture)
        elif look == "puffy":
            density = 2 * (density * (1 + patchy * texture) - 0.2).clip(0)
        else:
            density = density * (0.25 + 1.6 * np.exp(-((texture / patchy) ** 2)))
        opacity: Floats = 1 - np.exp(-thickness * min((t - start) / 2, 1) * density)
        canvas += (tone + shade * shading(*where) - canvas) * opacity
        return opacity

    return layer


def smoke(rng: np.random.Generator, source: Place, width: float, speed: float, start: float = -math.inf) -> Layer:
    """White, grey or black smoke that rises, and leans with the draught."""
    level = rng.choice([rng.uniform(10, 70), rng.uniform(70, 170), rng.uniform(170, 245)], p=[0.35, 0.15, 0.5])
    warmth = rng.normal(0, 0.035)
    tone = colour(level * (1 + warmth), level, level * (1 - warmth))
    heading = rng.normal(0, 0.25 if rng.random() < 0.7 else 0.7)
    thickness, length = between(rng, 0.3, 3.5), between(rng, 3, 15)
    return plume(
        rng, source, width, tone, thickness=thickness, speed=speed, start=start, heading=heading, length=length
    )


def licking(rng: np.random.Generator, loose: Floats, burning: Floats) -> Layer:
    """Sets the flames that a picture already shows moving. `loose` and `burning` say where, from 0 to 1."""
    sideways, upwards, glare = (Turbulence(rng, int(rng.integers(2))) for _ in range(3))
    blob, rate, reach, flicker = between(rng, 4, 14), between(rng, 1.5, 8), between(rng, 1, 3.5), rng.uniform(0, 0.15)

    def layer(canvas: Floats, t: float) -> Floats:
        x, y = grid(canvas)
        where = (x / blob, 0.6 * y / blob + rate * t, rate * t)
        moved = sample(canvas, x + 0.7 * reach * loose * sideways(*where), y + 1.5 * reach * loose * upwards(*where))
        canvas[:] = moved * (1 + flicker * loose * glare(*where))
        return burning

    return layer
