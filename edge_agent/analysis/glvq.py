"""Generalised learning vector quantisation (Sato and Yamada, 1995), with a learned weight for each sensor."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit, log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from edge_agent.analysis.table import Scaler, columns_by_sensor
from edge_agent.combiners.arrays import Floats, Ints

TINY = 1e-9
CLUSTER_STEPS = 5
FEATURE_CAUTION = 3.0
KNEE = 2.0  # times the median distance from the median


@dataclass(frozen=True)
class AsinhScaler:
    """Removes units and draws in long tails, so that a glitch or a roaring fire does not flatten all other rows.

    It is arcsinh(z / knee) / spread, which is nearly linear over the bulk of a column.
    """

    scaler: Scaler
    knee: Floats
    spread: Floats

    @classmethod
    def fit(cls, values: Floats) -> Self:
        scaler = Scaler.fit(values)
        scores = scaler(values)
        apart = np.sort(np.where(scores == 0, np.inf, np.abs(scores)), axis=0)
        middle = apart[np.count_nonzero(scores, axis=0) // 2, np.arange(scores.shape[1])]
        knee = KNEE * np.where(np.isfinite(middle), np.maximum(middle, TINY), 1)
        return cls(scaler, knee, np.maximum(np.arcsinh(scores / knee, dtype=np.float32).std(axis=0, dtype=float), TINY))

    def __call__(self, values: Floats) -> Floats:
        return np.asarray(np.arcsinh(self.scaler(values) / self.knee) / self.spread)

    def undo(self, x: Floats) -> Floats:
        factor = np.where(self.scaler.factor > 0, self.scaler.factor, np.inf)
        return np.asarray(self.scaler.centre + np.sinh(x * self.spread) * self.knee / factor)


class GLVQ(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Nearest prototype by D = Σ α_s · d_s, where d_s is sensor s's mean squared difference in standard deviations.

    `sensors` names the sensor of each column; None makes them all one sensor's. The cost is the mean of
    sigmoid(`steepness` · μ), with μ = (D⁺ − D⁻) / (D⁺ + D⁻). `evenness` pulls the weights α towards each other, since
    otherwise the best of several similar sensors takes all. The mean within a sensor has learned weights too, so that
    idle features do not dilute it. `balanced` gives each class the same say. NaN stands for the column's median.

    After `fit`: `prototypes_` (classes, prototypes, columns) in the input's units, and `contribution_`, the
    softmax-normalised α in the order in which the sensors first appear.
    """

    def __init__(
        self,
        prototypes: int = 3,
        sensors: ArrayLike | None = None,
        steepness: float = 6.0,
        evenness: float = 0.003,
        balanced: bool = False,
        max_iter: int = 40,
        random_state: Any = None,
    ) -> None:
        self.prototypes, self.sensors, self.steepness, self.evenness = prototypes, sensors, steepness, evenness
        self.balanced, self.max_iter, self.random_state = balanced, max_iter, random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """X is (rows, columns)."""
        values, y = validate_data(self, X, y, dtype=float, ensure_all_finite="allow-nan")
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("there is only one class: GLVQ needs at least two")
        if self.prototypes < 1:
            raise ValueError("each class needs at least one prototype")
        self.asinh_ = AsinhScaler.fit(values)
        share = self._column_shares(self.asinh_.scaler.factor > 0)
        # In this space a sensor's distance is a plain sum, and repeating its columns changes nothing at all.
        root = np.sqrt(share.sum(axis=0))
        scaled, random = self.asinh_(values), check_random_state(self.random_state)
        x = np.multiply(scaled, root, dtype=np.float32)  # the fit is bound by memory speed
        start = np.stack([_clusters(x[labels == c], self.prototypes, random) for c in range(len(self.classes_))])
        weights = 1 / np.bincount(labels)[labels] if self.balanced else np.ones(len(labels))
        cost = _Cost(x, labels, weights / weights.sum(), share, start, self.steepness, self.evenness)
        found = minimize(
            cost, cost.start(), jac=True, method="L-BFGS-B", options={"maxiter": self.max_iter, "ftol": 1e-6}
        )
        centres, self.contribution_, emphasis = cost.unpack(found.x)
        self.n_iter_ = max(found.nit, 1)
        self.centres_ = centres.reshape(start.shape) / np.where(root > 0, root, 1)
        self.relevance_ = self.contribution_ @ share * emphasis
        self.prototypes_ = self.asinh_.undo(self.centres_)
        self.sharpness_ = _calibrate(_closeness(self._distances(scaled)), labels, weights)
        return self

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        nearest = self.distances(X).argmin(axis=1)
        return np.asarray(self.classes_[nearest])

    def predict_proba(self, X: ArrayLike) -> Floats:
        """A softmax of each class's relative margin to the winner, fitted to the training rows."""
        return np.asarray(softmax(_closeness(self.distances(X)) * self.sharpness_, axis=1))

    def certainty(self, X: ArrayLike) -> Floats:
        """The relative margin (D** − D*) / (D** + D*) between the two nearest classes, from 0 to 1. Reject under θ."""
        return -np.sort(_closeness(self.distances(X)), axis=1)[:, -2]

    def distances(self, X: ArrayLike) -> Floats:
        """To each class's nearest prototype, of shape (rows, classes)."""
        check_is_fitted(self)
        values = validate_data(self, X, dtype=float, ensure_all_finite="allow-nan", reset=False)
        return self._distances(self.asinh_(values))

    def _distances(self, x: Floats) -> Floats:
        centres = self.centres_.reshape(-1, x.shape[1])
        to_all = _weighted_distances(x, x * x, centres, self.relevance_)
        return np.asarray(to_all.reshape(len(x), len(self.classes_), -1).min(axis=2))

    def _column_shares(self, varies: NDArray[np.bool_]) -> Floats:
        """Shape (sensors, columns): 1 / n on each of a sensor's n columns that vary."""
        sensors = columns_by_sensor(self.sensors, len(varies))
        owns = np.array([np.isin(np.arange(len(varies)), columns) for columns in sensors]) & varies
        return np.asarray(owns / np.maximum(owns.sum(axis=1, keepdims=True), 1))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


@dataclass
class _Cost:
    """The cost and its gradient. The parameters are the prototypes, a logit per sensor and a logit per column."""

    x: NDArray[Any]
    labels: Ints
    weights: Floats
    share: Floats  # (sensors, columns)
    anchors: Floats  # (classes, prototypes, columns): where the prototypes start, and are loosely tied
    steepness: float
    evenness: float

    def __post_init__(self) -> None:
        self._squares, self._rows = self.x * self.x, np.arange(len(self.x))
        self._owns, self._share = self.share > 0, self.share.sum(axis=0)
        self._stretch = 1 / np.sqrt(np.where(self._share > 0, self._share, np.inf))
        # A sensor that never varies has no distance, and all weight would flee to it.
        self._live = self._owns.any(axis=1) | ~self._owns.any()
        self._own = self.labels[:, None] * self.anchors.shape[1] + np.arange(self.anchors.shape[1])

    def start(self) -> Floats:
        return np.concatenate([self.anchors.ravel(), np.zeros(sum(self.share.shape))])

    def unpack(self, parameters: Floats) -> tuple[Floats, Floats, Floats]:
        """The prototypes, α, and each column's emphasis, whose mean within a sensor is 1."""
        centres, by_sensor, by_column = np.split(parameters, [self.anchors.size, self.anchors.size + len(self.share)])
        emphasis = np.exp((by_column * self._stretch).clip(-100, 100))
        emphasis /= np.maximum(self.share @ emphasis @ self._owns, 1e-300) + (self._share == 0)
        return centres.reshape(-1, self.x.shape[1]), softmax(np.where(self._live, by_sensor, -np.inf)), emphasis

    def __call__(self, parameters: Floats) -> tuple[float, Floats]:
        centres, alpha, emphasis = self.unpack(parameters)
        loss, by_centre, by_relevance = self._margin_loss(centres, alpha @ self._owns * emphasis)
        moved, stiffness = centres - self.anchors.reshape(centres.shape), 1 / len(self.x)
        by_alpha = self._owns @ (by_relevance * emphasis)
        by_sensor = alpha * (by_alpha - alpha @ by_alpha) + self.evenness * (alpha - self._live / self._live.sum())
        unevenness = -np.log(alpha[self._live] + 1e-300).mean()
        # Within a sensor the penalty is the divergence from equal emphasis. More rows may justify more of it.
        caution = (self.evenness + FEATURE_CAUTION / len(self.x)) / self._live.sum()
        divergence = self._share * emphasis * np.log(emphasis)
        by_log = by_relevance * emphasis * (alpha @ self._owns) + caution * divergence
        by_column = (by_log - self._share * emphasis * (self._owns @ by_log @ self._owns)) * self._stretch
        value = loss + stiffness * (moved**2).sum() / 2 + self.evenness * unevenness + caution * divergence.sum()
        return float(value), np.concatenate([(by_centre + stiffness * moved).ravel(), by_sensor, by_column])

    def _margin_loss(self, centres: Floats, relevance: Floats) -> tuple[float, Floats, Floats]:
        """The GLVQ cost, with its gradients by the centres and by each column's relevance."""
        distances, rows = _weighted_distances(self.x, self._squares, centres, relevance), self._rows
        right = self._own[rows, distances[rows[:, None], self._own].argmin(axis=1)]
        near = distances[rows, right]
        distances[rows[:, None], self._own] = np.inf
        wrong = distances.argmin(axis=1)
        far = distances[rows, wrong]
        total = near + far + TINY
        loss = expit(self.steepness * (near - far) / total)
        slope = 2 * self.steepness * self.weights * loss * (1 - loss) / total**2
        pull = np.zeros((len(centres), len(rows)), self.x.dtype)  # ∂cost / ∂distance
        pull[right, rows], pull[wrong, rows] = slope * far, -slope * near
        mass, moment = pull.sum(axis=1)[:, None], pull @ self.x
        by_relevance = pull.sum(axis=0) @ self._squares + (centres * (mass * centres - 2 * moment)).sum(axis=0)
        return float(self.weights @ loss), 2 * relevance * (mass * centres - moment), by_relevance


def _weighted_distances(x: Floats, squares: Floats, centres: Floats, relevance: Floats) -> Floats:
    """Shape (rows, centres)."""
    distances: Floats = x @ (-2 * relevance * centres).T.astype(x.dtype)
    distances += (squares @ relevance.astype(x.dtype))[:, None]
    distances += (centres**2 @ relevance).astype(x.dtype)
    return np.maximum(distances, 0, out=distances)


def _clusters(x: NDArray[Any], count: int, random: np.random.RandomState) -> Floats:
    """A few steps of k-means from random rows. A centre that loses all its rows stays where it is."""
    centres: Floats = x[np.resize(random.permutation(len(x)), count)]
    for _ in range(CLUSTER_STEPS):
        members = np.eye(count)[((centres**2).sum(axis=1) - 2 * x @ centres.T).argmin(axis=1)].T
        centres = (members @ x + TINY * centres) / (members.sum(axis=1, keepdims=True) + TINY)
    return centres


def _closeness(distances: Floats) -> Floats:
    nearest = distances.min(axis=1, keepdims=True)
    return np.asarray((nearest - distances) / (nearest + distances + TINY))


def _calibrate(closeness: Floats, labels: Ints, weights: Floats) -> float:
    def log_loss(log_sharpness: float) -> float:
        return float(-weights @ log_softmax(np.exp(log_sharpness) * closeness, axis=1)[np.arange(len(labels)), labels])

    return float(np.exp(minimize_scalar(log_loss, bounds=(-2, 4), options={"xatol": 0.1}).x))
