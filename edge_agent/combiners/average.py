"""The arithmetic mean rule."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from edge_agent.combiners.arrays import Floats, Ints, blocks, defined_mean, first_largest
from edge_agent.combiners.base import Combiner, Decisions

# The shape of the result, and a function from some samples to their means, of shape (classes, samples).
_Means: TypeAlias = tuple[tuple[int, int], Callable[[slice], Floats]]


class SimpleAverageCombiner(Combiner):
    """The mean of the defined supports, for a tensor (classifiers, samples, classes), crisp or continuous."""

    def combine(self, decision_tensor: Decisions) -> Ints:
        # The same result as the general way, in one pass through the cache, for input that is all defined.
        with np.errstate(invalid="ignore"):
            (samples, classes), means_of = self._means(decision_tensor)
            crisp, choices = np.empty((samples, classes), np.intp), np.eye(classes, dtype=np.intp)
            for rows in blocks(samples, classes):
                means = means_of(rows)
                if not np.isfinite(np.vdot(means, means)):
                    return super().combine(decision_tensor)
                if self.multilabel:
                    crisp[rows] = self._holds(means).T
                else:
                    choices.take(first_largest(means), axis=0, out=crisp[rows], mode="clip")
        return crisp

    def _support(self, tensor: Floats) -> Floats:
        return defined_mean(tensor)

    def _means(self, decisions: Decisions) -> _Means:
        tensor = self._tensor(decisions)
        sources, samples, classes = tensor.shape
        ones = np.ones(sources)

        def means_of(rows: slice) -> Floats:
            total: Floats = (ones @ tensor[:, rows].reshape(sources, -1)).reshape(-1, classes).T.copy()
            return total / sources if self.multilabel else total  # the largest sum is the largest mean

        return (samples, classes), means_of


class CRSimpleAverageCombiner(SimpleAverageCombiner):
    """The same for complementary-redundant classifiers, which each know some classes. Call `set_coverage` first."""

    def combine(self, decision_outputs: Decisions) -> Ints:
        """`decision_outputs` has a matrix (samples, the classes that it covers) for each classifier."""
        return super().combine(decision_outputs)

    def _tensor(self, decisions: Decisions) -> Floats:
        self._covered_classes()
        return super()._tensor(decisions)

    def _means(self, decisions: Decisions) -> _Means:
        identity, outputs = np.eye(self._covered_classes()), self._covered_outputs(decisions)
        places = [identity[:, classes] for classes in self.coverage or []]
        count = np.hstack(places).sum(axis=1, keepdims=True)

        def means_of(rows: slice) -> Floats:
            # A product puts the columns in their places far quicker than indexing does.
            total: Floats = np.dot(places[0], outputs[0][rows].T)
            for place, output in zip(places[1:], outputs[1:], strict=True):
                total += np.dot(place, output[rows].T)
            total /= count
            return total

        return (len(outputs[0]), len(identity)), means_of
