"""A labelled table of sensor features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge_agent.combiners.arrays import Floats, Ints
from edge_agent.config.base import did_you_mean
from edge_agent.errors import InputError

MIN_ROWS = 12
MIN_CLASS_ROWS = 3
FIRE_CLASSES = ("no_fire", "fire")
LIMIT = 1e6  # standard deviations: keeps a wild value finite in single precision


@dataclass(frozen=True)
class FeatureTable:
    values: Floats  # (rows, columns); NaN is a missing value
    sensor_of: tuple[str, ...]  # for each column
    features: tuple[str, ...]  # for each column
    labels: Ints  # indices into `classes`
    classes: tuple[str, ...]
    groups: Ints | None = None  # rows of one group stay on one side of every split
    notes: tuple[str, ...] = ()  # what was left out or filled in, for the user

    @classmethod
    def of(cls, values: ArrayLike, columns: Sequence[str], labels: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """`columns` are named <sensor>.<feature>. A sensor's name may have dots in it."""
        sensor_of, _, features = zip(*(column.rpartition(".") for column in columns), strict=True)
        classes, indices = np.unique(np.asarray(labels), return_inverse=True)
        numbered = None if groups is None else np.unique(np.asarray(groups), return_inverse=True)[1]
        return cls(np.asarray(values, float), sensor_of, features, indices, tuple(map(str, classes)), numbered)

    @property
    def columns(self) -> list[str]:
        return [f"{sensor}.{feature}" for sensor, feature in zip(self.sensor_of, self.features, strict=True)]

    @property
    def sensors(self) -> list[str]:
        return list(dict.fromkeys(self.sensor_of))

    def rows(self, chosen: NDArray[Any]) -> Self:
        groups = None if self.groups is None else self.groups[chosen]
        return replace(self, values=self.values[chosen], labels=self.labels[chosen], groups=groups)

    def only(self, sensors: Sequence[str]) -> Self:
        return self._columns(np.isin(self.sensor_of, sensors))

    def without(self, sensors: Sequence[str]) -> Self:
        for sensor in sensors:
            if sensor not in self.sensor_of:
                raise InputError(f"there is no sensor {sensor!r}{did_you_mean(sensor, self.sensors)}")
        if not (rest := [sensor for sensor in self.sensors if sensor not in sensors]):
            raise InputError("every sensor has failed, so there is nothing to fuse")
        return self.only(rest)

    def noting(self, note: str) -> Self:
        return replace(self, notes=(*self.notes, note))

    def sample(self, most: int, seed: int = 0) -> Self:
        """About `most` random rows, in their order. Classes keep their shares, but a rare one keeps 30 rows."""
        if len(self.labels) <= most:
            return self
        rng, kept = np.random.default_rng(seed), []
        for label in np.unique(self.labels):
            rows = rng.permutation(np.flatnonzero(self.labels == label))
            kept.append(rows[: max(len(rows) * most // len(self.labels), 30)])
        sampled = self.rows(np.sort(np.concatenate(kept)))
        return sampled.noting(f"Used {len(sampled.labels)} of the {len(self.labels)} rows, drawn at random.")

    def usable(self) -> Self:
        """Without constant columns and classes that are too rare. Raises InputError if too little is left."""
        table = self._with_enough_rows()
        finite = np.isfinite(table.values)
        table = replace(table, values=np.where(finite, table.values, np.nan))
        varies = np.fmax.reduce(table.values, axis=0) > np.fmin.reduce(table.values, axis=0)
        if not varies.any():
            raise InputError("every feature column is constant or empty, so nothing tells the classes apart")
        if not varies.all():
            table = table.noting(f"Left out as constant or empty: {listed(np.array(self.columns)[~varies])}.")
        if missing := np.count_nonzero(~finite[:, varies]):
            table = table.noting(f"{missing} missing values stand in as their column's typical value.")
        return table._columns(varies)._with_usable_groups()

    def _with_enough_rows(self) -> Self:
        counts = np.bincount(self.labels, minlength=len(self.classes))
        if np.count_nonzero(counts) == 1:
            name = self.classes[self.labels[0]]
            raise InputError(f"there is only one class, {name!r}: at least two different labels are needed")
        kept = counts >= MIN_CLASS_ROWS
        if kept.sum() < 2 or counts[kept].sum() < max(MIN_ROWS, counts.sum() / 2):
            raise InputError(
                f"too few rows: {counts.sum()} in {np.count_nonzero(counts)} classes. At least {MIN_ROWS} are needed, "
                f"with {MIN_CLASS_ROWS} of each label; a label is the name of a class, not a measurement"
            )
        table, names = self.rows(kept[self.labels]), np.array(self.classes)
        if (rare := ~kept & (counts > 0)).any():
            table = table.noting(f"Left out classes with under {MIN_CLASS_ROWS} rows: {listed(names[rare])}.")
        return replace(table, labels=(kept.cumsum() - 1)[table.labels], classes=tuple(names[kept].tolist()))

    def _with_usable_groups(self) -> Self:
        if self.groups is None:
            return self
        spread = np.array([len(np.unique(self.groups[self.labels == label])) for label in range(len(self.classes))])
        if (spread > 1).sum() < 2:
            raise InputError(
                "too few groups: a group (or recording) stays on one side of a split, so a class must occur in at "
                f"least two to be tested. These occur in one: {listed(np.array(self.classes)[spread == 1])}"
            )
        if (spread == 1).any():
            names = listed(np.array(self.classes)[spread == 1])
            return self.noting(f"These classes occur in one group only, so no split can get them right: {names}.")
        return self

    def _columns(self, kept: NDArray[np.bool_]) -> Self:
        sensor_of, features = (tuple(np.array(names)[kept].tolist()) for names in (self.sensor_of, self.features))
        return replace(self, values=self.values[:, kept], sensor_of=sensor_of, features=features)


def listed(names: Any, most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def columns_by_sensor(sensor_of: ArrayLike | None, columns: int) -> list[Ints]:
    """The columns of each sensor, in order of first appearance. None means that all are one sensor's."""
    names = np.zeros(columns) if sensor_of is None else np.asarray(sensor_of)
    if names.shape != (columns,):
        raise ValueError(f"sensors names the sensor of each of the {columns} columns, but has the shape {names.shape}")
    return [np.flatnonzero(names == name) for name in dict.fromkeys(names.tolist())]


def typical_values(values: Floats) -> Floats:
    """Each column's median, or 0 for an empty one: what stands in for a missing value."""
    ordered, counts = np.sort(values, axis=0), np.count_nonzero(~np.isnan(values), axis=0)
    middle = np.take_along_axis(ordered, np.stack([(counts - 1) // 2, counts // 2]), axis=0)
    return np.asarray(np.nan_to_num((middle / 2).sum(axis=0)))


@dataclass(frozen=True)
class Scaler:
    """Fills in missing values and removes units. A constant column becomes 0."""

    centre: Floats
    factor: Floats

    @classmethod
    def fit(cls, values: Floats) -> Self:
        centre = typical_values(values)
        offsets = np.nan_to_num(values - centre)
        reach = np.maximum(np.abs(offsets).max(axis=0), 1e-300)  # so that no unit is too large to square
        spread = (offsets / reach).std(axis=0) * reach
        return cls(centre, np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0))

    def __call__(self, values: Floats) -> Floats:
        scores: Floats = (values - self.centre) * self.factor
        scores[np.isnan(scores)] = 0
        return scores.clip(-LIMIT, LIMIT, out=scores)
