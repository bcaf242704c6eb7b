"""The data sets behind the meta-model: those of Aguileta et al., Tables 4 to 7."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edge_agent.analysis.extractors import INERTIAL_FEATURES, facial_features, inertial_features
from edge_agent.analysis.table import FeatureTable

GAS_PAIRS = (
    *((first, first + 1) for first in range(1, 16, 2)),
    *((first, last) for last in (15, 16) for first in range(1, 15)),
)
# The pairs for which Table 9 finds stacking with shuffled features best. For the rest it keeps aggregation.
TABLE_9_STACKING = (
    *((7, 8), (9, 10), (15, 16)),
    *((first, 15) for first in (3, 4, 7, 8, 11, 13, 14)),
    *((first, 16) for first in (4, 5, 8, 11, 12, 13, 14)),
)
# The places of the accelerometer and of the gyroscope.
SPORTS_PAIRS = "LaLl LaRl LlLa LlRa LlRl RaRl RlLa RlLl RlRa RlTo RaRa LaLa LlLl RlRl ToTo ToLl ToRa"
FACIAL_GROUPS = (
    (17, 27, 10, 89, 2, 39, 57, 51, 48, 54, 12),
    (16, 36, 1, 41, 9, 42, 69, 40, 43, 85, 50, 75, 25, 37, 21, 72, 58, 48, 77, 54),
    (95, 31, 96, 32, 88, 14, 11, 13, 61, 67, 51, 58, 97, 98, 27, 10, 12, 15, 62, 83, 66),
    (91, 3, 18, 73, 69, 39, 42, 44, 49, 59, 56, 86, 90, 68, 6, 70, 63, 80, 78),
    (24, 32, 46, 28, 33, 80, 39, 44, 61, 63, 59, 55, 92, 20, 23, 74, 41, 49, 89, 53),
)
FACIAL_WINDOWS = {
    **{"affirmative": 2, "conditional": 3, "doubt_question": 5, "emphasis": 2},
    **{"relative": 6, "topics": 4, "wh_question": 6, "yn_question": 2},
}
FACIAL_BLOCKS = 9


class DerivedSet(NamedTuple):
    source: str
    name: str
    table: FeatureTable


def gas_name(pair: tuple[int, int]) -> str:
    return f"S{pair[0]}S{pair[1]}gas"


def gas_sets(table: FeatureTable) -> Iterator[DerivedSet]:
    for pair in GAS_PAIRS:
        yield DerivedSet("gas", gas_name(pair), table.only([f"s{number}" for number in pair]))


def sports_table(path: Path) -> FeatureTable:
    """All ten sensors, grouped by subject."""
    with np.load(path) as data:
        features = inertial_features(data["windows"].swapaxes(1, 2))
        columns = [f"{sensor}.{feature}" for sensor in data["sensors"] for feature in INERTIAL_FEATURES]
        return FeatureTable.of(features.reshape(len(features), -1), columns, data["activity"], data["subject"])


def sports_sets(table: FeatureTable) -> Iterator[DerivedSet]:
    for first, second in re.findall(r"(\w\w)(\w\w)", SPORTS_PAIRS):
        yield DerivedSet("daily-sports", f"DSA{first}Acc{second}Gy", table.only([f"{first}Acc", f"{second}Gy"]))


def facial_sets(path: Path) -> Iterator[DerivedSet]:
    """Balanced by dropping rows, as in the paper, and grouped by blocks of time. No window spans two blocks."""
    for expression, window in FACIAL_WINDOWS.items():
        with np.load(path) as data:
            frames, labels = data[expression], data[f"{expression}_label"][window - 1 :]
        blocks = np.arange(len(frames)) * FACIAL_BLOCKS // len(frames)
        block, rng = blocks[window - 1 :], np.random.default_rng(0)
        rows = [rng.permutation(np.flatnonzero((labels == c) & (block == blocks[: len(block)]))) for c in (0, 1)]
        kept = np.sort(np.concatenate([of_class[: min(map(len, rows))] for of_class in rows]))
        for number, points in enumerate(FACIAL_GROUPS, 1):
            views = facial_features(frames[:, points], window)
            columns = [f"{name}.f{column}" for name, view in views.items() for column in range(view.shape[1])]
            table = FeatureTable.of(np.hstack(list(views.values())), columns, labels, block)
            yield DerivedSet("facial", f"{expression}V{number}", table.rows(kept))
