"""The classifiers inside a fusion configuration. All take scaled values and give a probability for every class."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from sklearn import config_context
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeRegressor

from edge_agent.combiners.arrays import Floats, Ints, one_hot

BOOSTING_ROUNDS = 3


@dataclass(frozen=True)
class Forest:
    """Breiman's random forest on scikit-learn's trees.

    RandomForestClassifier spends longer on checks and clones than on a tree of a few hundred rows, and a measurement
    grows tens of thousands of those. Squared error on one-hot classes is the Gini index, and has the fewest checks.
    """

    trees: list[Any]

    def __call__(self, x: Floats) -> Floats:
        single = np.ascontiguousarray(x, np.float32)
        total: Floats = np.reshape(sum(tree.predict(single) for tree in self.trees), (len(x), -1))
        return total / len(self.trees)


@dataclass(frozen=True)
class Logistic:
    weights: Floats  # (columns, classes)
    bias: Floats

    def __call__(self, x: Floats) -> Floats:
        scores = x @ self.weights + self.bias
        odds: Floats = np.exp(scores - scores.max(axis=1, keepdims=True))
        return np.asarray(odds / odds.sum(axis=1)[:, None])


@dataclass(frozen=True)
class Boosted:
    """AdaBoost (SAMME) over forests: the weighted share of their votes."""

    forests: list[Forest]
    shares: Floats

    def __call__(self, x: Floats) -> Floats:
        outputs = np.stack([forest(x) for forest in self.forests])
        return np.tensordot(self.shares, one_hot(outputs.argmax(axis=2), outputs.shape[2]), 1)


Classifier: TypeAlias = Forest | Logistic | Boosted


def fit_forest(
    x: Floats, y: Ints, classes: int, trees: int, random: np.random.RandomState, weights: Floats | None = None
) -> Forest:
    """Each tree sees a bootstrap sample, drawn by `weights`."""
    samples = random.choice(len(y), (trees, len(y)), p=weights)
    return _grow(x, y, classes, [np.bincount(rows, minlength=len(y)) for rows in samples], "sqrt", random)


def fit_cart(x: Floats, y: Ints, classes: int, random: np.random.RandomState) -> Forest:
    return _grow(x, y, classes, [np.ones(len(y))], None, random)


def _grow(x: Floats, y: Ints, classes: int, draws: list[Any], tried: str | None, random: Any) -> Forest:
    single, targets, trees = np.asfortranarray(x, np.float32), np.eye(classes)[y], []
    tree = DecisionTreeRegressor(max_features=tried, random_state=random)
    with config_context(skip_parameter_validation=True, assume_finite=True):
        for counts in draws:
            trees.append(tree.fit(single, targets, sample_weight=counts.astype(float), check_input=False).tree_)
    return Forest(trees)


def fit_logistic(x: Floats, y: Ints, classes: int) -> Logistic:
    seen = np.unique(y)
    weights, bias = np.zeros((x.shape[1], classes)), np.full(classes, -1e9)
    bias[seen] = 0
    if len(seen) > 1:
        model = LogisticRegression(max_iter=1000, tol=1e-3).fit(x, y)
        scored = seen[-len(model.intercept_) :]  # with two classes there is one score, for the second
        weights[:, scored], bias[scored] = model.coef_.T, model.intercept_
    return Logistic(weights, bias)


def fit_boosted(x: Floats, y: Ints, classes: int, trees: int, random: np.random.RandomState) -> Boosted:
    weights, forests, says = np.full(len(y), 1 / len(y)), [], []
    for _ in range(BOOSTING_ROUNDS):
        forests.append(fit_forest(x, y, classes, trees, random, weights))
        wrong = forests[-1](x).argmax(axis=1) != y
        # A full-grown forest often makes no error on its own rows, so half a row is the least that is counted.
        error = np.clip(weights[wrong].sum(), 0.5 / len(y), 1 - 1e-9)
        says.append(max(np.log((1 - error) / error * max(classes - 1, 1)), 1e-9))
        weights = weights * np.exp(says[-1] * wrong)
        weights /= weights.sum()
    return Boosted(forests, np.array(says) / sum(says))
