"""Training examples for the thermal model. Every fire in them is simulated; HIT-UAV gives real backgrounds."""

from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image

from edge_agent.config.units import IR_ALARM_AT_C
from edge_agent.evaluation.simulation.frames import smooth_noise
from edge_agent.training.cameras.dataset import MAYBE_FIRE, DatasetPicture, Example
from edge_agent.vision.arrays import Floats
from edge_agent.vision.inputs import Pixels, Region, contrast_input, pool, temperature_input

SIDE = 64
CELLS = (8, 8)
RESOLUTIONS = ((8, 8), (24, 32), (24, 32), (60, 80), (64, 64), (120, 160))

# In °C. A place is fire if it is very hot, or hot and much hotter than usual. Cases between the limits are left out.
FIRE_FROM, RISEN_FIRE_FROM, FIRE_RISE = 140, 110, 40
QUIET_UNTIL, STEADY_QUIET_UNTIL, STEADY_RISE = 100, 122, 15
# The temperatures of people, radiators, sunlit surfaces, kettles and hot machines.
WARM_THINGS = ((28, 38), (45, 90), (40, 85), (60, 100), (80, STEADY_QUIET_UNTIL))

Shape = tuple[int, int]


class ThermalExamples:
    """An endless, seeded supply: some with temperatures, and the others with counts of unknown scale."""

    def __init__(self, pictures: Sequence[DatasetPicture], seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        self._backgrounds = [Image.open(picture.path).convert("F") for picture in pictures]

    def draw(self) -> Example:
        return self._radiometric() if self._rng.random() < 0.4 else self._relative()

    def _radiometric(self) -> Example:
        rng = self._rng
        while True:
            shape = RESOLUTIONS[rng.integers(len(RESOLUTIONS))]
            usual = self._surroundings(shape)
            now = usual
            for _ in range(rng.integers(5)):
                now = self._with_thing(now, rng.uniform(*WARM_THINGS[rng.integers(len(WARM_THINGS))]), 0.01)
                usual = now if rng.random() < 0.4 else usual
            if rng.random() < 0.15:
                now = np.where(
                    smooth_noise(shape, (6, 6), rng) > 0.8, np.float32(-25), now
                )  # snow, sky or a cold store
            if rng.random() < 0.4:
                now = self._with_fire(now, rng.uniform(60, QUIET_UNTIL))  # a flame's shape must not be enough
            if rng.random() < 0.5:
                peak = RISEN_FIRE_FROM + np.exp(rng.uniform(np.log(3), np.log(900)))
                now = self._with_fire(now, peak if rng.random() < 0.7 else rng.uniform(RISEN_FIRE_FROM, 180))
            usual = now if rng.random() < 0.35 else usual + rng.uniform(0, 0.5) * (now - usual)
            now = now + rng.uniform(0, 1) * rng.standard_normal(shape, np.float32)
            hottest, usual = (pool(np.maximum, frame, (SIDE, SIDE)) for frame in (now, usual))
            fire = (hottest >= FIRE_FROM) | (hottest >= RISEN_FIRE_FROM) & (hottest - usual >= FIRE_RISE)
            quiet = (hottest <= QUIET_UNTIL) | (hottest <= STEADY_QUIET_UNTIL) & (hottest - usual <= STEADY_RISE)
            if fire.any() or quiet.all():
                return Example(temperature_input(hottest, usual, IR_ALARM_AT_C), _cells(fire))

    def _relative(self) -> Example:
        rng = self._rng
        if rng.random() < 0.6:
            scene = self._real_background()
        else:
            scene = self._surroundings(RESOLUTIONS[rng.integers(1, len(RESOLUTIONS))])
            # Without a unit, a small cup and a small flame look the same, so only large things are shown as harmless.
            for _ in range(rng.integers(4)):
                scene = self._with_thing(scene, float(np.median(scene)) + rng.choice([10, 14, 30, 50]), 0.06)
            scene = scene + rng.uniform(0.03, 0.4) * rng.standard_normal(scene.shape, np.float32)
        flames = np.zeros_like(scene)
        if rng.random() < 0.35:
            flames = self._flames((scene.shape[0], scene.shape[1]), 0.2)
            low, middle, high = np.quantile(scene[::3, ::3], [0.05, 0.5, 0.95])
            least = max(2.6 * (high - low), 2 * (scene.max() - middle))
            scene = scene + flames * np.float32(least * np.exp(rng.uniform(0, 3)))
            if rng.random() < 0.3:
                scene = np.minimum(scene, np.float32(middle + least * rng.uniform(1.5, 5)))  # the sensor saturates
        if rng.random() < 0.4:
            scene = np.round(255 * (scene - scene.min()) / max(np.ptp(scene), 1e-6))
        return Example(contrast_input(scene, (SIDE, SIDE)), _cells(flames > 0.3))

    def _real_background(self) -> Floats:
        rng = self._rng
        image = self._backgrounds[rng.integers(len(self._backgrounds))]
        size = min(rng.uniform(0.45, 1.3), 1)
        corner = rng.random(2) * (1 - size)
        image = image.crop(tuple(np.concatenate([corner, corner + size]) * (image.size * 2)))
        values = np.rot90(np.asarray(image.reduce(int(rng.integers(1, 3)))), int(rng.integers(4)))
        return np.asarray((values / 255) ** np.exp(rng.normal(0.2, 0.35)), np.float32)

    def _surroundings(self, shape: Shape) -> Floats:
        """A room or a yard in °C, at times under a cold sky."""
        rng = self._rng
        scene = np.full(shape, rng.uniform(-15, 50) if rng.random() < 0.5 else rng.uniform(15, 30), np.float32)
        roughness = np.exp(rng.uniform(-2, 1.5)) * (rng.random() > 0.1)
        for cells in (3, 9, 30):
            scene += roughness * rng.random() * smooth_noise(shape, (cells, cells), rng)
        if rng.random() < 0.25:
            horizon = rng.uniform(0.05, 0.5) + 0.05 * smooth_noise(shape, (1, 5), rng)
            scene -= roughness * rng.uniform(3, 12) * ((horizon - np.linspace(0, 1, shape[0])[:, None]) * 8).clip(0, 1)
        return scene

    def _with_thing(self, scene: Floats, celsius: float, least_size: float) -> Floats:
        """Adds something with a definite outline and a nearly even temperature."""
        rng = self._rng
        shape = scene.shape[0], scene.shape[1]
        down, across = self._axes(shape, np.exp(rng.uniform(np.log(least_size), np.log(0.4), 2)))
        distance = np.maximum(np.abs(down), np.abs(across)) if rng.random() < 0.5 else np.hypot(down, across)
        cover = ((1.1 - distance) * rng.uniform(2, 10)).clip(0, 1)
        cover *= 1 - rng.uniform(0, 0.12) * np.abs(smooth_noise(shape, (12, 12), rng))
        return np.asarray(scene + cover * np.maximum(celsius - scene, 0), np.float32)

    def _with_fire(self, scene: Floats, celsius: float) -> Floats:
        kind = self._rng.random()
        if kind < 0.25:
            return self._with_thing(scene, celsius, 0.01)
        heat = self._flames((scene.shape[0], scene.shape[1]), 0.5)
        return np.asarray(scene + (celsius - scene) * (heat == 1 if kind < 0.5 else heat), np.float32)

    def _flames(self, shape: Shape, largest: float) -> Floats:
        """From 0 to 1: one small spot, a turbulent blaze, or a front that has broken up into embers."""
        rng = self._rng
        kind = rng.random()
        if kind < 0.4:
            size = rng.uniform(0.4, 2.5) / shape[1]
        else:
            size = np.exp(rng.uniform(np.log(0.015), np.log(largest))) if kind < 0.7 else rng.uniform(0.05, 0.6)
        down, across = self._axes(shape, size * np.exp(rng.normal(0, 0.15 if kind < 0.4 else 0.5, 2)) * (1.3, 1))
        cells = int(rng.integers(12, 60) if kind < 0.7 else rng.integers(20, 120))
        turbulence = smooth_noise(shape, (cells, cells), rng)
        heat = np.exp(-(down**2) - across**2 + 0.5 * turbulence)
        if kind >= 0.7:
            heat = np.sqrt(heat) * (0.03 + (turbulence - rng.uniform(0.3, 1.6)).clip(0))
        return np.asarray(heat / heat.max(), np.float32)

    def _axes(self, shape: Shape, size: Iterable[float]) -> tuple[Floats, Floats]:
        """Each row's and column's distance from a random pixel, in units of `size` as a share of the frame."""
        down, across = (
            ((np.arange(length) - self._rng.integers(length)) / (length * share)).astype(np.float32)
            for length, share in zip(shape, size, strict=True)
        )
        return down[:, None], across[None]


def _cells(fire: Region) -> Pixels:
    return (MAYBE_FIRE * pool(np.maximum, fire.astype(np.float32), CELLS)).astype(np.uint8)
