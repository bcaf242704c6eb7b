"""Measures every configuration by repeated, grouped cross-validation, and tests them against aggregation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from edge_agent.analysis.configurations import EnsembleFitter
from edge_agent.analysis.methods import BASELINE, METHODS
from edge_agent.analysis.parallel import run_all
from edge_agent.analysis.table import FeatureTable, columns_by_sensor
from edge_agent.combiners.arrays import Floats, Ints
from edge_agent.evaluation.folds import repeated_splits

ALPHA = 0.05


@dataclass(frozen=True)
class Effort:
    repeats: int = 5
    trees: int = 20
    shuffles: int = 3
    rows: int = 1500
    seed: int = 0


@dataclass(frozen=True)
class Comparison:
    best: str  # the most accurate of those that beat aggregation significantly, else aggregation
    accuracy: dict[str, float]
    spread: dict[str, float]  # standard deviation over the folds
    rank: dict[str, float]  # mean over the folds; 1 is best
    friedman_p: float
    holm_p: dict[str, float]  # adjusted, for being better than aggregation
    better: list[str]


def measure(table: FeatureTable, effort: Effort, progress: str | None = "measuring folds") -> Floats:
    """Accuracies of shape (folds of all repeats, METHODS). Every method gets the same folds."""
    folds = repeated_splits(table.labels, table.groups, effort.seed, effort.repeats)
    tasks = [(table, train, test, effort, effort.seed + number) for number, (train, test) in enumerate(folds)]
    return np.array(run_all(progress, _fold_accuracies, tasks))


def _fold_accuracies(table: FeatureTable, train: Ints, test: Ints, effort: Effort, seed: int) -> list[float]:
    known, sensors = table.rows(train), columns_by_sensor(table.sensor_of, len(table.sensor_of))
    fits = EnsembleFitter(
        known.values, known.labels, len(table.classes), known.groups, sensors, effort.trees, effort.shuffles, seed
    )
    answers = (fits.ensemble(method)(table.values[test]).argmax(axis=1) for method in METHODS)
    return [float(np.mean(answer == table.labels[test])) for answer in answers]


def compare(scores: Floats, methods: Sequence[str] = tuple(METHODS)) -> Comparison:
    """Friedman's test over the folds, then Holm's correction of a signed-rank test of each method against aggregation.

    The usual test on mean ranks cannot be used: with ten methods, nothing could beat an aggregation that comes second.
    """
    base, mean = methods.index(BASELINE), scores.mean(axis=0)
    ranks = stats.rankdata(-scores, axis=1).mean(axis=0)
    friedman = float(stats.friedmanchisquare(*scores.T).pvalue) if np.ptp(scores, axis=1).any() else 1.0
    rivals = [index for index in range(len(methods)) if index != base]
    gains = (scores[:, rivals] - scores[:, [base]]).round(12)
    tested = stats.wilcoxon(gains, zero_method="zsplit", alternative="greater", method="approx")
    adjusted = dict(zip(rivals, holm(tested.pvalue).tolist(), strict=True))
    better = [index for index, p in adjusted.items() if max(friedman, p) < ALPHA and mean[index] > mean[base]]

    def named(values: Floats) -> dict[str, float]:
        return dict(zip(methods, values.tolist(), strict=True))

    return Comparison(
        best=methods[max(better, key=lambda index: mean[index], default=base)],
        accuracy=named(mean),
        spread=named(scores.std(axis=0)),
        rank=named(ranks),
        friedman_p=friedman,
        holm_p={methods[index]: p for index, p in adjusted.items()},
        better=[methods[index] for index in better],
    )


def holm(p: Floats) -> Floats:
    """Holm's step-down adjustment of p-values."""
    order, adjusted = np.argsort(p), np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)).clip(max=1)
    return adjusted
