"""The fusion configurations, after Aguileta et al., Sensors 20(8):2350, 2020, section 3.1."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from edge_agent.analysis.classifiers import Classifier, Forest, fit_boosted, fit_cart, fit_forest, fit_logistic
from edge_agent.analysis.methods import BASELINE, METHODS
from edge_agent.analysis.table import Scaler, columns_by_sensor
from edge_agent.combiners import DempsterShaferCombiner, MajorityVoteCombiner, SimpleAverageCombiner
from edge_agent.combiners.arrays import Floats, Ints
from edge_agent.evaluation.folds import splits

PARTS = 3
# The part of a vote's result that is the mean probability. It is under one vote, so it only breaks ties.
TIE_BREAK = 0.2

# A forest as the rule is stacking.
FusionRule: TypeAlias = Literal["vote", "average", "dempster_shafer"] | Forest


class Member(NamedTuple):
    learner: Literal["forest", "large_forest", "cart", "logistic", "boosted"]
    columns: tuple[int, ...]


@dataclass(frozen=True)
class Ensemble:
    """A fitted configuration: learners on their columns, and the rule that fuses their probabilities."""

    scaler: Scaler
    learners: list[tuple[Classifier, tuple[int, ...]]]
    rule: FusionRule

    def __call__(self, values: Floats) -> Floats:
        x = self.scaler(values)
        return _fuse(self.rule, np.stack([learner(x[:, columns]) for learner, columns in self.learners]))


def _fuse(rule: FusionRule, outputs: Floats) -> Floats:
    if isinstance(rule, Forest):
        return rule(np.hstack(list(outputs)))
    if rule == "dempster_shafer":
        return DempsterShaferCombiner().support(outputs)
    mean = SimpleAverageCombiner().support(outputs)
    return mean if rule == "average" else (1 - TIE_BREAK) * MajorityVoteCombiner().support(outputs) + TIE_BREAK * mean


@dataclass
class EnsembleFitter:
    """Fits any configuration to one training set. A learner that several of them share is fitted once."""

    values: Floats
    labels: Ints
    classes: int
    groups: Ints | None
    sensors: list[Ints]
    trees: int
    shuffles: int
    seed: int

    def __post_init__(self) -> None:
        self._scaler = Scaler.fit(self.values)
        self._x = self._scaler(self.values)
        self._random = np.random.RandomState(self.seed)
        self._fitted: dict[Member, Classifier] = {}
        self._held_out: dict[Member, Floats] = {}

    def ensemble(self, method: str) -> Ensemble:
        if method not in METHODS:
            raise ValueError(f"method is one of {', '.join(METHODS)}, not {method!r}")
        members = self._members(method)
        for member in members:
            if member not in self._fitted:
                self._fitted[member] = self._fit(member, np.arange(len(self.labels)))
        learners = [(self._fitted[member], member.columns) for member in members]
        return Ensemble(self._scaler, learners, self._rule(method, members))

    def _members(self, method: str) -> list[Member]:
        everything = tuple(range(self._x.shape[1]))
        if method in (BASELINE, "adaboost"):
            return [Member("large_forest" if method == BASELINE else "boosted", everything)]
        if method.endswith("_all"):
            return [Member("large_forest", everything), Member("cart", everything), Member("logistic", everything)]
        if method.endswith("_shuffled"):
            return self._best_shuffle
        if method in ("voting", "stacking"):
            return _thirds(np.concatenate(self.sensors))
        return [Member("forest", tuple(columns.tolist())) for columns in self.sensors]

    def _rule(self, method: str, members: list[Member]) -> FusionRule:
        if method.startswith("stacking"):
            # The top forest must see what the members say of rows that they were not fitted on.
            outputs = np.hstack([self._out_of_fold(member) for member in members])
            return fit_forest(outputs, self.labels, self.classes, PARTS * self.trees, self._random)
        if method.startswith("voting"):
            return "vote"
        return "dempster_shafer" if method == "dempster_shafer" else "average"

    @cached_property
    def _best_shuffle(self) -> list[Member]:
        """The paper keeps the shuffle with the best test score, which flatters it. We choose on inner folds."""

        def inner_accuracy(members: list[Member]) -> float:
            votes = _fuse("vote", np.stack([self._out_of_fold(member) for member in members]))
            return float(np.mean(votes.argmax(axis=1) == self.labels))

        tried = [_thirds(self._random.permutation(self._x.shape[1])) for _ in range(self.shuffles)]
        return max(tried, key=inner_accuracy)

    @cached_property
    def _inner_splits(self) -> list[tuple[Ints, Ints]]:
        grouped = self.groups is not None and len(np.unique(self.groups)) > 1
        return list(splits(self.labels, self.groups if grouped else None, self.seed))

    def _out_of_fold(self, member: Member) -> Floats:
        if member not in self._held_out:
            outputs = self._held_out[member] = np.empty((len(self.labels), self.classes))
            for train, test in self._inner_splits:
                outputs[test] = self._fit(member, train)(self._x[test[:, None], member.columns])
        return self._held_out[member]

    def _fit(self, member: Member, rows: Ints) -> Classifier:
        data = self._x[rows[:, None], member.columns], self.labels[rows], self.classes
        match member.learner:
            case "forest":
                return fit_forest(*data, self.trees, self._random)
            case "large_forest":  # as many trees as three parts have, so that no rival wins by size alone
                return fit_forest(*data, PARTS * self.trees, self._random)
            case "cart":
                return fit_cart(*data, self._random)
            case "logistic":
                return fit_logistic(*data)
            case "boosted":
                return fit_boosted(*data, self.trees, self._random)


def _thirds(columns: Ints) -> list[Member]:
    return [Member("forest", tuple(sorted(part.tolist()))) for part in np.array_split(columns, PARTS) if len(part)]


class FusionClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """One of METHODS as a scikit-learn classifier. `sensors` names the sensor of each column. NaN is allowed."""

    def __init__(
        self,
        method: str = BASELINE,
        sensors: ArrayLike | None = None,
        trees: int = 20,
        shuffles: int = 3,
        random_state: Any = None,
    ) -> None:
        self.method, self.sensors, self.trees, self.shuffles = method, sensors, trees, shuffles
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, groups: Ints | None = None) -> Self:
        """X is (rows, columns). `groups` are kept whole in the inner folds."""
        values, y = validate_data(self, X, y, dtype=float, ensure_all_finite="allow-nan", ensure_min_samples=2)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        sensors = columns_by_sensor(self.sensors, values.shape[1])
        seed = check_random_state(self.random_state).randint(2**31)
        fits = EnsembleFitter(values, labels, len(self.classes_), groups, sensors, self.trees, self.shuffles, seed)
        self.ensemble_ = fits.ensemble(self.method)
        return self

    def predict_proba(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        return self.ensemble_(validate_data(self, X, dtype=float, ensure_all_finite="allow-nan", reset=False))

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        chosen = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[chosen])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
