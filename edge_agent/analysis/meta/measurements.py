"""Measures the derived sets. Each result is kept in a folder as it arrives, so that a stopped build goes on."""

from pathlib import Path

import joblib
import numpy as np
import orjson

from edge_agent.analysis.cross_validation import Effort, measure
from edge_agent.analysis.meta.sets import DerivedSet
from edge_agent.analysis.methods import METHODS
from edge_agent.combiners.arrays import Floats

EFFORT = Effort(repeats=4, trees=20, shuffles=3, rows=600)


def scores_of(derived: DerivedSet, work: Path, effort: Effort = EFFORT) -> Floats:
    """Accuracies (folds, METHODS). A result is reused only for the same rows, methods and effort."""
    table = derived.table.usable().sample(effort.rows)
    key = joblib.hash((table.values.tobytes(), table.labels.tobytes(), table.groups, list(METHODS), repr(effort)))
    path = work / f"{derived.name}-{key[:12]}.json"
    if not path.exists():
        work.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        partial.write_bytes(orjson.dumps(measure(table, effort, None).tolist()))
        partial.replace(path)
    return np.array(orjson.loads(path.read_bytes()))
