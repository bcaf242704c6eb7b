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
    return np.nan_to_num(np.stack([trust * r_fire * p, trust * r_no_fire * (1 - p)], axis=1))


def combine(masses: ArrayLike) -> Fused:
    """Dempster's rule over all sources. Under total contradiction the conflict is 1 and nothing is believed."""
    return _combine(_checked(masses))


def deng_entropy(masses: ArrayLike) -> Floats:
    """Each source's −Σ m(A) log₂(m(A) / (2^|A| − 1)), of shape (sources, ...)."""
    return _deng_entropy(_with_ignorance(_checked(masses)))


def source_weights(masses: ArrayLike, hellinger: float = 0.5, deng: float = 0.25) -> Floats:
    """1 / (1 + hellinger · mean distance to the others + deng · entropy), scaled so that the largest is 1.

    A source that is pure ignorance gets 0 and changes no other weight, exactly as if it were absent.
    """
    return _source_weights(_checked(masses), hellinger, deng)


def fuse(masses: ArrayLike, hellinger: float = 0.5, deng: float = 0.25) -> Fused:
    """Discount each source by its weight, then combine."""
    checked = _checked(masses)
    return _combine(checked * _source_weights(checked, hellinger, deng)[:, None])


def _checked(masses: ArrayLike) -> Floats:
    array = np.asarray(masses, float)
    if array.ndim < 2 or 0 in array.shape[:2]:
        raise ValueError(f"masses have the shape (sources, classes, ...), not {array.shape}")
    if array.size and not (array.min() >= 0 and array.sum(axis=1).max() <= 1 + 1e-6):
        raise ValueError("a source's masses are numbers from 0 that add up to at most 1")
    return array


def _ignorance(masses: Floats) -> Floats:
    rest: Floats = np.maximum(1 - masses.sum(axis=1, keepdims=True), 0)
    return rest


def _with_ignorance(masses: Floats) -> Floats:
    return np.concatenate([masses, _ignorance(masses)], axis=1)


def _combine(masses: Floats) -> Fused:
    # Applying the rule pair by pair multiplies the commonalities q(A) = m(A) + m(Θ), so one product does it all.
    ignorance = _ignorance(masses)
    common = (masses + ignorance).prod(axis=0)
    undecided = ignorance.prod(axis=0)[0]
    support = common - undecided
    agreed = support.sum(axis=0) + undecided
    scale = 1 / np.maximum(agreed, _TINY)
    return Fused(support * scale, undecided * scale, np.maximum(1 - agreed, 0))


def _deng_entropy(full: Floats) -> Floats:
    subsets_of_frame = math.log2(2 ** (full.shape[1] - 1) - 1)
    entropy: Floats = full[:, -1] * subsets_of_frame - (full * np.log2(full + _TINY)).sum(axis=1)
    return entropy


def _source_weights(masses: Floats, hellinger: float, deng: float) -> Floats:
    full = _with_ignorance(masses)
    speaks = full[:, -1] < 1
    roots = np.sqrt(full)
    apart = roots[:, None] - roots
    distances = np.sqrt(np.einsum("ijk...,ijk...->ij...", apart, apart) / 2)
    mean_distance = (distances * speaks).sum(axis=1) / np.maximum(speaks.sum(axis=0) - 1, 1)
    weights = speaks / (1 + hellinger * mean_distance + deng * _deng_entropy(full))
    scaled: Floats = weights / np.maximum(weights.max(axis=0), _TINY)
    return scaled
