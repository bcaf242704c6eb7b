"""The four kinds of picture noise, for features. Each column's working range stands in for black to white."""

from collections.abc import Callable

import numpy as np

from edge_agent.combiners.arrays import Floats

GAUSSIAN_SD = 0.1
SPECKLE_SD = 0.2
POISSON_COUNTS = 50  # at the top of the range
SALT_AND_PEPPER_SHARE = 0.05

NOISES: dict[str, Callable[[Floats, np.random.Generator], Floats]] = {
    "gaussian": lambda unit, rng: unit + rng.normal(0, GAUSSIAN_SD, unit.shape),
    "speckle": lambda unit, rng: unit * rng.normal(1, SPECKLE_SD, unit.shape),
    "poisson": lambda unit, rng: rng.poisson(unit.clip(0) * POISSON_COUNTS) / POISSON_COUNTS + unit.clip(max=0),
    "salt_and_pepper": lambda unit, rng: np.where(
        rng.random(unit.shape) < SALT_AND_PEPPER_SHARE, rng.integers(2, size=unit.shape), unit
    ),
}


def with_noise(name: str, values: Floats, reference: Floats, rng: np.random.Generator) -> Floats:
    """The range is the middle 98% of `reference`, so that one glitch does not set it. Missing values stay missing."""
    low, high = np.nanpercentile(np.where(np.isnan(reference).all(axis=0), 0, reference), [1, 99], axis=0)
    unit = np.nan_to_num((values - low) / np.where(high > low, high - low, np.inf)).clip(-1e6, 1e6)
    noisy: Floats = values + (NOISES[name](unit, rng) - unit) * (high - low)
    return noisy
