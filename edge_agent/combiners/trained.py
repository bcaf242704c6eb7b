"""Rules that learn how the classifiers behave."""

import numpy as np

from edge_agent.combiners.arrays import UNDECIDED, Floats, Ints, best_class, has_undefined, one_hot, ratio, votes_of
from edge_agent.combiners.base import Combiner, Decisions


class NaiveBayesCombiner(Combiner):
    """The posterior of each class, taking the votes as independent. Each label is a two-class problem of its own."""

    def _fit(self, tensor: Floats, truth: Ints) -> None:
        if self.multilabel:
            self.tables_ = [_Tables(v, t, 2) for v, t in zip(_label_votes(tensor), truth.T, strict=True)]
        else:
            self.tables_ = [_Tables(votes_of(tensor), truth, tensor.shape[2])]

    def _support(self, tensor: Floats) -> Floats:
        self._require_fit(tensor)
        if not self.multilabel:
            return self.tables_[0].posterior(votes_of(tensor))
        labels = zip(self.tables_, _label_votes(tensor), strict=True)
        return np.column_stack([tables.posterior(votes)[:, 1] for tables, votes in labels])


class _Tables:
    """log P(class) and, for each classifier, log P(vote | class) with Titterington's smoothing."""

    def __init__(self, votes: Ints, truth: Ints, classes: int) -> None:
        with np.errstate(divide="ignore"):
            self.prior = np.log(np.bincount(truth, minlength=classes) / len(truth))
        # The last row is for UNDECIDED and stays 0: an abstention is no evidence.
        self.likelihood = np.zeros((len(votes), classes + 1, classes))
        for table, cast in zip(self.likelihood, votes, strict=True):
            counts = np.bincount((cast + 1) * classes + truth, minlength=table.size).reshape(table.shape)[1:]
            table[:-1] = np.log((counts + 1 / classes) / (counts.sum(axis=0) + 1))

    def posterior(self, votes: Ints) -> Floats:
        logs = np.tile(self.prior, (votes.shape[1], 1))
        for table, cast in zip(self.likelihood, votes, strict=True):
            logs += table.take(cast, axis=0)
        by_class = np.ascontiguousarray(logs.T)
        odds = np.exp(by_class - by_class.max(axis=0))
        return ratio(odds, odds.sum(axis=0) * (votes != UNDECIDED).any(axis=0)).T


def _label_votes(tensor: Floats) -> Ints:
    """Shape (classes, classifiers, samples)."""
    has_undefined(tensor)
    return np.where(np.isnan(tensor), UNDECIDED, tensor >= 0.5).transpose(2, 0, 1)


class DecisionTemplatesCombiner(Combiner):
    """Picks the class, or set of labels, whose mean decision profile in training is nearest by squared distance.

    `templates_` is (templates, classifiers, classes), and `assignments_` is what each template stands for.
    """

    def _fit(self, tensor: Floats, truth: Ints) -> None:
        if self.multilabel:
            self.assignments_, template_of = np.unique(truth, axis=0, return_inverse=True)
        else:
            seen = np.bincount(truth) > 0
            self.assignments_, template_of = one_hot(np.flatnonzero(seen), tensor.shape[2]), (seen.cumsum() - 1)[truth]
        cells = (template_of.reshape(-1, 1) * tensor.shape[2] + np.arange(tensor.shape[2])).ravel()

        def totals(values: Floats) -> Floats:
            sums = np.stack([np.bincount(cells, plane.ravel()) for plane in values], dtype=float)
            return sums.reshape(len(tensor), -1, tensor.shape[2]).transpose(1, 0, 2)

        if has_undefined(tensor):
            self.templates_ = ratio(totals(np.nan_to_num(tensor)), totals(1.0 - np.isnan(tensor)))
        else:
            self.templates_ = totals(tensor) / np.bincount(template_of.ravel())[:, None, None]

    def combine(self, decision_tensor: Decisions) -> Ints:
        nearest = best_class(self._similarity(self._tensor(decision_tensor)))
        return np.pad(self.assignments_, ((0, 1), (0, 0))).take(nearest, axis=0)

    def predict(self, decisions: Decisions) -> Ints:
        return self.combine(decisions) if self.multilabel else super().predict(decisions)

    def _support(self, tensor: Floats) -> Floats:
        """For each class, the similarity of the nearest template that has it."""
        similarity = self._similarity(tensor)
        having = [similarity[:, has == 1] for has in self.assignments_.T]
        return np.column_stack([np.fmax.reduce(among, axis=1, initial=np.nan) for among in having])

    def _similarity(self, tensor: Floats) -> Floats:
        """1 − the mean squared difference over the entries that both define, of shape (samples, templates)."""
        self._require_fit(tensor)
        templates = self.templates_.transpose(1, 2, 0)
        if has_undefined(tensor) or has_undefined(templates):
            given, known = 1.0 - np.isnan(tensor), 1.0 - np.isnan(templates)
            tensor, templates = np.nan_to_num(tensor), np.nan_to_num(templates)
            squares = _pairs(tensor**2, known) - 2 * _pairs(tensor, templates) + _pairs(given, templates**2)
            return 1 - ratio(squares, _pairs(given, known))
        profiles = np.ascontiguousarray(tensor.transpose(0, 2, 1)).reshape(templates[..., 0].size, -1)
        flat = templates.reshape(len(profiles), -1).T
        squares = (-2 * flat) @ profiles + np.einsum("fn,fn->n", profiles, profiles) + (flat**2).sum(axis=1)[:, None]
        similarity: Floats = 1 - squares.T / len(profiles)
        return similarity


def _pairs(profiles: Floats, templates: Floats) -> Floats:
    return np.tensordot(profiles, templates, ((0, 2), (0, 1)))
