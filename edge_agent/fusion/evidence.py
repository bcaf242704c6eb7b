"""Masses, source weights and Dempster's rule.

After Desikan et al., Sensors 25(7):2146, 2025, Algorithm 2. docs/method.md lists where we depart from it.
The focal sets are the single classes and Θ. The batch is the last axis, so that every operation is contiguous.
"""

import math
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats: TypeAlias = NDArray[np.float64]

FIRE, NO_FIRE = 0, 1
_TINY = 1e-300
# A lone reading's cost is the number of NumPy calls, and the array methods add a Python wrapper to each.
_sum, _product = np.add.reduce, np.multiply.reduce


class Fused(NamedTuple):
    belief: Floats  # (classes, ...)
    ignorance: Floats  # (...), the mass left on Θ
    conflict: Floats  # (...), the mass that fell on the empty set

    @property
    def plausibility(self) -> Floats:
        """Shape (classes, ...)."""
        return self.belief + self.ignorance


def masses_from(p_fire: ArrayLike, weight: ArrayLike = 1.0, r_fire: float = 0.9, r_no_fire: float = 0.45) -> Floats:
    """Masses (sources, 2, ...) from probabilities (sources, ...). NaN is pure ignorance.

    A quiet sensor is believed less than a detection, since most fires reach only some sensors.
    """
    p, trust = np.asarray(p_fire, float), np.asarray(weight, float)
    if p.ndim == 0 or np.any((p < 0) | (p > 1)) or np.any((trust < 0) | (trust > 1)):
        raise ValueError("give one probability per source; probabilities and weights lie between 0 and 1")
    masses: Floats = np.nan_to_num(np.stack([trust * r_fire * p, trust * r_no_fire * (1 - p)], axis=1))
    return masses


def combine(masses: ArrayLike) -> Fused:
    """Dempster's rule over all sources. Under total contradiction the conflict is 1 and nothing is believed."""
    full = _with_ignorance(_checked(masses))
    return _combine(full[:, :-1], full[:, -1])


def deng_entropy(masses: ArrayLike) -> Floats:
    """Each source's −Σ m(A) log₂(m(A) / (2^|A| − 1)), of shape (sources, ...)."""
    return _deng_entropy(_with_ignorance(_checked(masses)))


def source_weights(masses: ArrayLike, hellinger: float = 0.5, deng: float = 0.25) -> Floats:
    """1 / (1 + hellinger · mean distance to the others + deng · entropy), scaled so that the largest is 1.

    A source that is pure ignorance gets 0 and changes no other weight, exactly as if it were absent.
    """
    return _source_weights(_with_ignorance(_checked(masses)), hellinger, deng)


def fuse(masses: ArrayLike, hellinger: float = 0.5, deng: float = 0.25) -> Fused:
    """Discount each source by its weight, then combine."""
    return fuse_valid(_checked(masses), hellinger, deng)


def fuse_valid(masses: Floats, hellinger: float, deng: float) -> Fused:
    """`fuse`, for masses that are known to be valid."""
    full = _with_ignorance(masses)
    weights = _source_weights(full, hellinger, deng)
    return _combine(masses * weights[:, None], 1 - weights * (1 - full[:, -1]))


def _checked(masses: ArrayLike) -> Floats:
    array = np.asarray(masses, float)
    if array.ndim < 2 or 0 in array.shape[:2]:
        raise ValueError(f"masses have the shape (sources, classes, ...), not {array.shape}")
    if array.size and not (array.min() >= 0 and array.sum(axis=1).max() <= 1 + 1e-6):
        raise ValueError("a source's masses are numbers from 0 that add up to at most 1")
    return array


def _with_ignorance(masses: Floats) -> Floats:
    """(sources, classes + 1, ...), with m(Θ) last."""
    return np.concatenate([masses, np.maximum(1 - _sum(masses, 1, keepdims=True), 0)], axis=1)


def _combine(masses: Floats, ignorance: Floats) -> Fused:
    # Applying the rule pair by pair multiplies the commonalities q(A) = m(A) + m(Θ), so one product does it all.
    undecided = _product(ignorance)
    support = _product(masses + ignorance[:, None]) - undecided
    agreed = _sum(support) + undecided
    scale = 1 / (agreed + _TINY)
    return Fused(support * scale, undecided * scale, np.maximum(1 - agreed, 0))


def _deng_entropy(full: Floats) -> Floats:
    subsets_of_frame = math.log2(2 ** (full.shape[1] - 1) - 1)
    entropy: Floats = full[:, -1] * subsets_of_frame - _sum(full * np.log2(full + _TINY), 1)
    return entropy


def _source_weights(full: Floats, hellinger: float, deng: float) -> Floats:
    speaks = (full[:, -1] < 1).astype(float)
    roots = np.sqrt(full)
    apart = roots[:, None] - roots
    apart *= apart
    distance_sums = _sum(np.sqrt(_sum(apart, 2)) * speaks, 1)
    per_distance = hellinger / math.sqrt(2) / np.maximum(_sum(speaks) - 1, 1)
    weights = speaks / (1 + distance_sums * per_distance + deng * _deng_entropy(full))
    scaled: Floats = weights / (np.maximum.reduce(weights) + _TINY)
    return scaled
