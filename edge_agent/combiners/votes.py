"""Rules that count votes or ranks."""

import numpy as np
from numpy.typing import NDArray

from edge_agent.combiners.arrays import UNDECIDED, Floats, Ints, defined_mean, has_undefined, ratio, votes_of
from edge_agent.combiners.base import Combiner


class MajorityVoteCombiner(Combiner):
    """Each classifier votes for its best class, and the most votes win. A label needs more than half of them."""

    def _weights(self, tensor: Floats) -> Floats:
        return np.ones(len(tensor))

    def _support(self, tensor: Floats) -> Floats:
        weights = self._weights(tensor)
        if self.multilabel:
            has_undefined(tensor)
            return ratio(np.tensordot(weights, tensor >= 0.5, 1), np.tensordot(weights, ~np.isnan(tensor), 1))
        _, samples, classes = tensor.shape
        votes = votes_of(tensor)
        cast = (votes != UNDECIDED) * weights[:, None]
        cells = np.maximum(votes, 0) * samples + np.arange(samples)
        tally = np.bincount(cells.ravel(), cast.ravel(), classes * samples).reshape(classes, samples)
        return ratio(tally.astype(float, copy=False), cast.sum(axis=0)).T

    def _holds(self, support: Floats) -> NDArray[np.bool_]:
        return support > 0.5


class WeightedVoteCombiner(MajorityVoteCombiner):
    """A vote counts as much as its classifier's accuracy, `weights_`, on the samples where it did not abstain."""

    def _fit(self, tensor: Floats, truth: Ints) -> None:
        self.weights_ = accuracies(tensor, truth)

    def _weights(self, tensor: Floats) -> Floats:
        self._require_fit(tensor)
        return self.weights_


class BordaCountCombiner(Combiner):
    """A class gets a point for each class ranked below it, and half for a tie. Multiclass only.

    Points are scaled to 0..1 among the classes that the classifier defines, so that knowing more classes earns none.
    """

    def _support(self, tensor: Floats) -> Floats:
        if self.multilabel:
            raise ValueError("the Borda count ranks the classes against each other, so it has no multilabel form")
        planes = np.ascontiguousarray(tensor.transpose(0, 2, 1))
        lead = np.zeros(planes.shape, np.int16 if planes.shape[1] < 2**15 else np.int32)
        for rival in planes.transpose(1, 0, 2):
            lead += planes > rival[:, None]
            lead -= planes < rival[:, None]
        if not has_undefined(tensor):
            mean_lead = lead.sum(axis=0).T / (len(tensor) * max(tensor.shape[2] - 1, 1))
        else:
            undefined = np.isnan(planes)
            rivals = np.maximum((~undefined).sum(axis=1, keepdims=True) - 1, 1)
            mean_lead = defined_mean(np.where(undefined, np.nan, lead / rivals)).T
        points: Floats = (mean_lead + 1) / 2
        return points


def accuracies(tensor: Floats, truth: Ints) -> Floats:
    """Each classifier's share of right answers among those that it gave, or 0 if it gave none."""
    if truth.ndim == 2:
        given = ~np.isnan(tensor)
        right = ((tensor >= 0.5) == truth) & given
    else:
        votes = votes_of(tensor)
        given, right = votes != UNDECIDED, votes == truth
    hits, answers = (np.array([np.count_nonzero(of_one) for of_one in flags]) for flags in (right, given))
    return np.asarray(hits / np.maximum(answers, 1))
