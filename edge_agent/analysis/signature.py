"""The statistical signature of a table: the same numbers whatever its width, and the same in any unit."""

import numpy as np

from edge_agent.analysis.table import FeatureTable, Scaler
from edge_agent.combiners.arrays import Floats

ROWS = 600  # the extremes grow with the number of rows, so every table is looked at through as many
MAX_CORRELATED_COLUMNS = 256
STATISTICS = ("mean", "std", "max", "min", "p25", "p50", "p75")
SHAPE = ("features", "sensors", "classes", "class balance", "correlation", "mean separation", "best separation")
NAMES = (*(f"{across} of the {of}" for across in STATISTICS for of in STATISTICS), *SHAPE)


def signature(table: FeatureTable) -> Floats:
    """As in NAMES, for a table that `usable` has cleaned.

    The paper lists seven statistics for each feature, so its signature and its PCA fit only tables of one layout. We
    take the same seven of each of those across the features, and add what the paper's one-domain PCA implies.
    """
    sample = table.sample(ROWS)
    scores = Scaler.fit(sample.values)(sample.values)
    scores -= scores.mean(axis=0)
    per_feature = _seven((scores - scores.min(axis=0)) / np.maximum(np.ptp(scores, axis=0), 1e-12))
    # On a scale from 0 to 1 the extremes say nothing, so they are in standard deviations.
    per_feature[2:4] = np.arcsinh([scores.max(axis=0), scores.min(axis=0)])
    shares = np.bincount(sample.labels) / len(scores)
    separation = sum(share * scores[sample.labels == c].mean(axis=0) ** 2 for c, share in enumerate(shares))
    some = scores[:, :: -(-scores.shape[1] // MAX_CORRELATED_COLUMNS)]
    correlations = np.abs(some.T @ some / len(some))[np.triu_indices(some.shape[1], 1)]
    shape = [
        *np.log([scores.shape[1], len(table.sensors), len(shares)]),
        -shares @ np.log(shares) / np.log(len(shares)),
        correlations.mean() if len(correlations) else 0,
        np.mean(separation),
        np.max(separation),
    ]
    return np.concatenate([_seven(per_feature.T).ravel(), shape])


def _seven(values: Floats) -> Floats:
    moments = [values.mean(axis=0), values.std(axis=0), values.max(axis=0), values.min(axis=0)]
    return np.vstack([*moments, np.percentile(values, [25, 50, 75], axis=0)])
