"""Fits the smoke, gas, flame and heat models."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from edge_agent.evaluation.cases import Case
from edge_agent.evaluation.folds import splits
from edge_agent.evaluation.simulation.plant import COURSES, FIRES, simulate
from edge_agent.inference.features import FEATURES
from edge_agent.inference.model import Input, Model, write_model
from edge_agent.readings import Kind
from edge_agent.training.export import INPUT, export
from edge_agent.training.labels import FIRE, QUIET, Examples, examples_from

# Rows taken from each band of level in each recording. Without bands, hours of clean air and of roaring fire
# would drown the few readings in between, which are those that decide how early an alarm is.
ROWS_PER_BAND = 30
LONG_ROWS, MOST_SHARES = 3000, 8  # a recording gives that many more for each so many rows of its own
BANDS = (0.05, 0.12, 0.25, 0.5, 1.0)
SIMULATED_ROOMS = 12  # of each course
FOLDS = 5
# A lone tree is jumpy, so it is held to this: a higher level never lowers the probability of fire.
_RISES_WITH_LEVEL = [int(name in ("level", "smoothed")) for name in FEATURES]
TEST_VECTORS = ([0, 0, 0, 0, 0, 0.01, 0, 0], [0.3, 0.25, 0.05, 0.15, 0.22, 0.01, 0.1, 0], [1.5, 1.5, 0, 0, 0, 0, 0, 1])


class Recipe(NamedTuple):
    description: str
    make: Callable[[int], Any]
    fire_weight: float = 1.0  # of a row of fire, against a quiet one


RECIPES: dict[Kind, Recipe] = {
    "smoke": Recipe(
        "random forest",
        lambda seed: RandomForestClassifier(16, max_depth=5, min_samples_leaf=40, max_features=3, random_state=seed),
        fire_weight=1.5,
    ),
    "gas": Recipe(
        "linear support vector machine with Platt scaling",
        lambda seed: CalibratedClassifierCV(LinearSVC(C=10, random_state=seed), ensemble=False),
        fire_weight=3.0,  # gas is often the first sign, and alone it can only warn
    ),
    "flame": Recipe(
        "decision tree",
        lambda seed: DecisionTreeClassifier(
            max_depth=5, min_samples_leaf=15, monotonic_cst=_RISES_WITH_LEVEL, random_state=seed
        ),
    ),
    "heat": Recipe(
        "logistic regression", lambda seed: LogisticRegression(C=30, class_weight="balanced", max_iter=1000)
    ),
}


class TrainingRows(NamedTuple):
    features: NDArray[np.float32]
    labels: NDArray[np.int8]
    groups: NDArray[np.int64]

    def take(self, rows: NDArray[np.intp]) -> "TrainingRows":
        return TrainingRows(self.features[rows], self.labels[rows], self.groups[rows])

    @classmethod
    def joined(cls, parts: Sequence["TrainingRows"]) -> "TrainingRows":
        return cls(*(np.concatenate(column) for column in zip(*parts, strict=True)))


@cache
def simulated_examples(seed: int = 0) -> list[Examples]:
    """Simulated fires, nuisances and clean air, for every kind."""
    examples = []
    for course in COURSES:
        for number in range(SIMULATED_ROOMS * (2 if course in FIRES else 1)):
            room = simulate(course, seed * 1000 + number)
            examples += examples_from(Case.simulated(room, f"simulated {room.name}"))
    return examples


def sample(examples: Sequence[Examples], kind: Kind, seed: int = 0) -> TrainingRows:
    """The rows to fit on: a few from each recording, label and band of level."""
    rng = np.random.default_rng(seed)
    parts = []
    for number, example in enumerate(example for example in examples if example.kind == kind):
        bands = np.digitize(example.features[:, 0], BANDS)
        wanted = ROWS_PER_BAND * min(1 + len(bands) // LONG_ROWS, MOST_SHARES)
        for label in (QUIET, FIRE):
            for band in range(len(BANDS) + 1):
                rows = rng.permutation(np.flatnonzero((example.labels == label) & (bands == band)))[:wanted]
                parts.append(TrainingRows(example.features[rows], example.labels[rows], np.full(len(rows), number)))
    return TrainingRows.joined(parts)


def fit(kind: Kind, rows: TrainingRows, seed: int = 0) -> Any:
    weights = np.where(rows.labels == FIRE, RECIPES[kind].fire_weight, 1.0)
    return RECIPES[kind].make(seed).fit(rows.features, rows.labels, sample_weight=weights)


def left_out_accuracy(kind: Kind, rows: TrainingRows, seed: int = 0) -> float:
    """Balanced accuracy, with whole recordings left out in turn."""
    guesses = np.empty_like(rows.labels)
    for train, test in splits(rows.labels, rows.groups, seed, FOLDS, stratify=False):
        guesses[test] = fit(kind, rows.take(train), seed).predict(rows.features[test])
    return float(balanced_accuracy_score(rows.labels, guesses))


def train(kind: Kind, examples: Sequence[Examples], bundle: Path, version: int = 1, seed: int = 0) -> Model:
    """Fit the kind's model on `examples` and write it into the bundle."""
    rows = sample(examples, kind, seed)
    return write(kind, rows, bundle, version, left_out_accuracy(kind, rows, seed), seed)


def write(kind: Kind, rows: TrainingRows, bundle: Path, version: int, performance: float, seed: int = 0) -> Model:
    return write_model(
        bundle / f"{kind}.onnx",
        export(fit(kind, rows, seed), rows.features),
        TEST_VECTORS,
        kind=kind,
        version=version,
        description=RECIPES[kind].description,
        input=Input(name=INPUT, shape=[len(FEATURES)], features=list(FEATURES)),
        performance=round(performance, 3),
    )
