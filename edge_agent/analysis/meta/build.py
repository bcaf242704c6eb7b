"""Builds the meta-data set and the meta-model, and measures how well the model predicts."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from edge_agent.analysis import signature
from edge_agent.analysis.cross_validation import compare
from edge_agent.analysis.meta import sets
from edge_agent.analysis.meta.measurements import EFFORT, scores_of
from edge_agent.analysis.meta.prediction import FORMAT, META_DATA, META_MODEL, distances_between
from edge_agent.analysis.methods import BASELINE, METHODS, PAPER_METHODS
from edge_agent.analysis.reader import read_table
from edge_agent.analysis.recordings import Recordings
from edge_agent.combiners.arrays import Floats, Ints
from edge_agent.evaluation.folds import splits
from edge_agent.training.export import export

COMPONENTS = 15
TREES = 100
SEEDS = 5
FIRE_SETS = {"nist": 12, "nazir": 8}  # by the start of the recordings' names
PAPER_SOURCES = ("gas", "daily-sports", "facial")


def derived_sets(data: Path) -> Iterator[sets.DerivedSet]:
    yield from sets.gas_sets(read_table(data / "tables/gas-month36.csv.gz"))
    yield from sets.sports_sets(sets.sports_table(data / "tables/daily-sports.npz"))
    yield from sets.facial_sets(data / "tables/facial-expressions.npz")
    for source, count in FIRE_SETS.items():
        yield from fire_sets(source, Recordings.load(sorted(data.glob(f"recordings/{source}-*"))), count)


def fire_sets(source: str, recordings: Recordings, count: int) -> Iterator[sets.DerivedSet]:
    """Random choices of two to four sensors. The labels come from all of the zone's sensors."""
    table = recordings.table()
    choices = [chosen for size in (2, 3, 4) for chosen in combinations(table.sensors, size)]
    of_size = Counter(map(len, choices))
    odds = np.array([1 / of_size[len(chosen)] for chosen in choices])
    for number in np.random.default_rng(0).choice(len(choices), count, replace=False, p=odds / odds.sum()):
        yield sets.DerivedSet(source, "-".join([source, *choices[number]]), table.only(choices[number]))


def meta_row(derived: sets.DerivedSet, work: Path) -> dict[str, Any]:
    scores = scores_of(derived, work)
    return {
        "source": derived.source,
        "name": derived.name,
        "best": compare(scores).best,
        "best_of_eight": compare(scores[:, : len(PAPER_METHODS)], PAPER_METHODS).best,
        "accuracy": scores.mean(axis=0).round(4).tolist(),
        "signature": signature.signature(derived.table.usable()).round(3).tolist(),
    }


def write_meta(rows: list[dict[str, Any]], folder: Path) -> dict[str, Any]:
    """Writes both files, and returns the evaluation."""
    signatures, winners = _column(rows, "signature"), _winners(rows, "best")
    model = _fit(signatures, winners, seed=0)
    apart = distances_between(signatures, signatures) + np.diag(np.full(len(rows), np.inf))
    evaluation = {
        "winners": {s: dict(Counter(r["best"] for r in rows if r["source"] == s)) for s in _sources(rows)},
        "explained_variance": round(float(model[1].explained_variance_ratio_.sum()), 3),
        "paper_protocol": _paper_protocol([row for row in rows if row["source"] in PAPER_SOURCES]),
        "sources_left_out": sources_left_out(rows),
        "table_9": _against_table_9(rows),
    }
    head = {
        "format": FORMAT,
        "effort": asdict(EFFORT),
        "methods": list(METHODS),
        "classes": [list(METHODS)[index] for index in model.classes_],
        "familiar_within": round(float(apart.min(axis=1).max()), 3),
        "evaluation": evaluation,
    }
    lines = [f" {json.dumps(key)}: {json.dumps(value)}," for key, value in head.items()]
    listing = ",\n".join(json.dumps(row, separators=(",", ":")) for row in rows)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / META_MODEL).write_bytes(export(model, signatures))
    (folder / META_DATA).write_text("\n".join(["{", *lines, ' "sets": [', listing, "]}\n"]))
    return evaluation


def sources_left_out(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """Regret is the accuracy lost against a set's most accurate method."""
    signatures, accuracy, winners = _column(rows, "signature"), _column(rows, "accuracy"), _winners(rows, "best")
    sources, chosen = _column(rows, "source"), np.empty((SEEDS, len(rows)), np.intp)
    for train, test in splits(winners, sources, seed=0, folds=len(set(sources)), stratify=False):
        for seed in range(SEEDS):
            chosen[seed, test] = _fit(signatures[train], winners[train], seed).predict(signatures[test])
    regret, base = accuracy.max(axis=1, keepdims=True) - accuracy, list(METHODS).index(BASELINE)

    def figures(among: Any) -> dict[str, float]:
        raw = {
            "accuracy": (chosen == winners)[:, among],
            "regret": regret[np.arange(len(rows)), chosen][:, among],
            "aggregation_accuracy": winners[among] == base,
            "aggregation_regret": regret[among, base],
        }
        return {name: round(float(values.mean()), 4) for name, values in raw.items()}

    return {**figures(slice(None)), "by_source": {source: figures(sources == source) for source in _sources(rows)}}


def _paper_protocol(rows: list[dict[str, Any]]) -> dict[str, float]:
    """Three folds over the sets, with the paper's eight methods. It up-samples first, so copies sit on both sides."""
    signatures, winners = _column(rows, "signature"), _winners(rows, "best_of_eight")

    def accuracy(among: Ints, seed: int) -> float:
        x, y, right = signatures[among], winners[among], 0
        for train, test in splits(y, None, seed, folds=3, stratify=False):
            right += int(np.sum(_fit(x[train], y[train], seed).predict(x[test]) == y[test]))
        return right / len(y)

    return {
        "upsampled_first": round(float(np.mean([accuracy(_upsampled(winners, s), s) for s in range(SEEDS)])), 3),
        "not_upsampled": round(float(np.mean([accuracy(np.arange(len(rows)), s) for s in range(SEEDS)])), 3),
        "always_aggregation": round(float(np.mean(winners == list(METHODS).index(BASELINE))), 3),
    }


def _against_table_9(rows: list[dict[str, Any]]) -> dict[str, int]:
    stacking = {sets.gas_name(pair) for pair in sets.TABLE_9_STACKING}
    pairs = [
        f"theirs {'stacking_shuffled' if row['name'] in stacking else BASELINE}, ours {row['best_of_eight']}"
        for row in rows
        if row["source"] == "gas"
    ]
    return dict(sorted(Counter(pairs).items()))


def _upsampled(winners: Ints, seed: int) -> Ints:
    rng, most = np.random.default_rng(seed), np.bincount(winners).max()
    of_class = [np.flatnonzero(winners == winner) for winner in np.unique(winners)]
    return np.concatenate([rows if len(rows) == most else rng.choice(rows, most) for rows in of_class])


def _fit(signatures: Floats, winners: Ints, seed: int) -> Any:
    reduction = PCA(min(COMPONENTS, len(signatures)), svd_solver="full")
    # Weights balance the classes as the paper's up-sampling does, but within the training sets alone.
    forest = RandomForestClassifier(TREES, class_weight="balanced", random_state=seed)
    return make_pipeline(StandardScaler(), reduction, forest).fit(signatures, winners)


def _column(rows: Sequence[dict[str, Any]], key: str) -> Any:
    return np.array([row[key] for row in rows])


def _winners(rows: Sequence[dict[str, Any]], key: str) -> Ints:
    return np.array([list(METHODS).index(row[key]) for row in rows])


def _sources(rows: Sequence[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(row["source"] for row in rows))
