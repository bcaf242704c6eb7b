"""The daemon's weighted Dempster-Shafer fusion as a combiner."""

from dataclasses import dataclass

import numpy as np

from edge_agent.combiners.arrays import Floats, Ints, blocks, has_undefined
from edge_agent.combiners.base import Combiner
from edge_agent.combiners.votes import accuracies
from edge_agent.fusion import fuse


@dataclass(eq=False)
class DempsterShaferCombiner(Combiner):
    """Supports become masses, each source is discounted for disagreeing and for being unsure, and all are combined.

    A classifier is believed as far as `reliability`, times its accuracy if `fit` was called. The rest is ignorance, as
    is NaN. The support is the pignistic probability: the belief in a class, plus an equal part of the ignorance.
    """

    reliability: float = 0.9
    hellinger: float = 0.5
    deng: float = 0.25

    def _fit(self, tensor: Floats, truth: Ints) -> None:
        self.accuracies_ = accuracies(tensor, truth)

    def _support(self, tensor: Floats) -> Floats:
        if not 0 < self.reliability < 1:
            raise ValueError("reliability lies between 0 and 1, so that no source can veto the rest")
        if (tensor < 0).any() or (tensor > 1 + 1e-6).any():
            raise ValueError("Dempster-Shafer fusion takes supports from 0 to 1")
        trust = np.full(len(tensor), self.reliability)
        if hasattr(self, "accuracies_"):
            self._require_fit(tensor)
            trust *= self.accuracies_
        if not self.multilabel:
            return self._pignistic(tensor, trust)
        held = tensor.reshape(len(tensor), -1).clip(max=1)
        return self._pignistic(np.stack([1 - held, held], axis=2), trust)[:, 1].reshape(tensor.shape[1:])

    def _pignistic(self, tensor: Floats, trust: Floats) -> Floats:
        sources, samples, classes = tensor.shape
        support, undefined = np.empty((classes, samples)), has_undefined(tensor)
        # The fusion compares every pair of sources.
        for rows in blocks(samples, -(-sources * sources * classes // 2)):
            masses = tensor[:, rows].transpose(0, 2, 1).copy()
            if undefined:
                np.nan_to_num(masses, copy=False)
            masses *= trust[:, None, None] / np.maximum(masses.sum(axis=1, keepdims=True), 1)
            fused = fuse(masses, self.hellinger, self.deng)
            support[:, rows] = fused.belief + fused.ignorance / classes
        return np.where(np.isnan(tensor).all(axis=0), np.nan, support.T) if undefined else support.T
