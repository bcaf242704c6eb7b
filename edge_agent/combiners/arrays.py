"""Array steps that the combiners share. Each has a quick path for input without NaN."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.intp]

UNDECIDED = -1
BLOCK = 1 << 16
FEW_CLASSES = 64


def has_undefined(values: Floats) -> bool:
    """True if there is a NaN. Infinity is refused, since no rule can weigh it."""
    flat = values.ravel(order="K")
    if np.isfinite(flat @ flat):
        return False
    if np.isinf(values).any():
        raise ValueError("a decision is infinite: give finite numbers, or NaN for an undefined one")
    return True


def best_class(scores: Floats) -> Ints:
    """The first largest along the last axis, passing over NaN. UNDECIDED where all are NaN."""
    if not has_undefined(scores):
        return _argmax(scores)
    undefined = np.isnan(scores)
    return np.where(undefined.all(axis=-1), UNDECIDED, _argmax(np.where(undefined, -np.inf, scores)))


def votes_of(decisions: Floats) -> Ints:
    """Each classifier's class, of shape (classifiers, samples). One that supports no class abstains."""
    votes = best_class(decisions)
    top = decisions.reshape(-1).take(votes.ravel() + np.arange(0, decisions.size, decisions.shape[-1]))
    votes[top.reshape(votes.shape) == 0] = UNDECIDED
    return votes


def one_hot(chosen: Ints, classes: int) -> Ints:
    """Shape (..., classes). UNDECIDED picks the extra row, which is all zeros."""
    return np.eye(classes + 1, classes, dtype=np.intp).take(chosen, axis=0)


def ratio(total: Floats, count: NDArray[np.number]) -> Floats:
    """NaN where nothing was counted."""
    return total / np.where(count > 0, count, np.nan)


def defined_mean(decisions: Floats) -> Floats:
    """The mean over the classifiers, leaving out NaN."""
    if has_undefined(decisions):
        defined = ~np.isnan(decisions)
        return ratio(np.where(defined, decisions, 0).sum(axis=0), defined.sum(axis=0))
    return np.asarray(decisions.mean(axis=0))


def blocks(samples: int, width: int) -> list[slice]:
    """Runs of samples whose numbers fit the processor's cache."""
    step = max(BLOCK // width, 1)
    return [slice(start, start + step) for start in range(0, samples, step)]


def first_largest(by_class: Floats) -> NDArray[np.integer]:
    """argmax along axis 0. NumPy's own pays for every sample, which dominates with few classes."""
    classes = len(by_class)
    if classes == 2:
        return np.asarray(by_class[1] > by_class[0]).view(np.uint8)
    if classes > FEW_CLASSES:
        return np.asarray(by_class.argmax(axis=0))
    countdown = np.arange(classes, 0, -1, dtype=np.uint8)[:, None]
    return np.asarray(classes - ((by_class == by_class.max(axis=0)).view(np.uint8) * countdown).max(axis=0))


def _argmax(scores: Floats) -> Ints:
    flat = scores.reshape(-1, scores.shape[-1])
    chosen = np.empty(len(flat), np.intp)
    for rows in blocks(*flat.shape):
        chosen[rows] = first_largest(np.ascontiguousarray(flat[rows].T))
    return chosen.reshape(scores.shape[:-1])
