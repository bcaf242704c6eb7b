"""Splits rows into the folds of a cross-validation."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_agent.combiners.arrays import Ints


def splits(
    labels: NDArray[Any], groups: NDArray[Any] | None, seed: int, folds: int = 3, *, stratify: bool = True
) -> Iterator[tuple[Ints, Ints]]:
    """(training rows, test rows) for each random fold. Every row is tested once, and a group is never parted.

    With `stratify` the classes are spread evenly over the folds. Rows without groups may have any numbers as labels.
    No fold is empty, so there are fewer than `folds` if the rows or the groups run out.
    """
    if not stratify:
        fold_of = _shuffled(np.arange(len(labels)) if groups is None else groups, seed, folds)
    elif groups is None:
        fold_of = _stratified_rows(labels, seed, folds)
    else:
        fold_of = _stratified_groups(labels, groups, seed, folds)
    for fold in np.unique(fold_of):
        yield np.flatnonzero(fold_of != fold), np.flatnonzero(fold_of == fold)


def repeated_splits(labels: Ints, groups: Ints | None, seed: int, repeats: int) -> list[tuple[Ints, Ints]]:
    seeds = np.random.SeedSequence(seed).generate_state(repeats).tolist()
    return [split for own_seed in seeds for split in splits(labels, groups, own_seed)]


def _shuffled(groups: NDArray[Any], seed: int, folds: int) -> Ints:
    """The folds of scikit-learn's shuffled GroupKFold, on which the shipped models' figures were measured."""
    names, group_of = np.unique(groups, return_inverse=True)
    placed = np.empty(len(names), int)
    for fold, members in enumerate(np.array_split(np.random.RandomState(seed).permutation(len(names)), folds)):
        placed[members] = fold
    return placed[group_of]


def _stratified_rows(labels: NDArray[Any], seed: int, folds: int) -> Ints:
    """Rows are dealt out in order of their labels."""
    order = np.lexsort((np.random.default_rng(seed).random(len(labels)), labels))
    fold_of = np.empty(len(labels), int)
    fold_of[order] = np.arange(len(labels)) % folds
    return fold_of


def _stratified_groups(labels: Ints, groups: NDArray[Any], seed: int, folds: int) -> Ints:
    """Each group in turn goes to the fold that so far has the least of its classes."""
    group_of = np.unique(groups, return_inverse=True)[1]
    shares = np.zeros((group_of.max() + 1, labels.max() + 1))
    np.add.at(shares, (group_of, labels), 1 / np.bincount(labels)[labels])
    filled, placed = np.zeros((folds, shares.shape[1])), np.empty(len(shares), int)
    for group in np.random.default_rng(seed).permutation(len(shares)):
        placed[group] = (filled @ (shares[group] + 1e-9)).argmin()
        filled[placed[group]] += shares[group]
    return placed[group_of]
