"""Ends a false fire that began as a real one does.

No feature tells the two apart until the real one goes further. So the model withholds its support from a sensor that
is nearly high, for as long as its rise is no higher, faster or longer than the false one with a margin. Lower down
the model is unchanged, so a warning that came there stays. No envelope reaches the alarm level.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_agent.config.site import Site
from edge_agent.config.zone import Sensitivity
from edge_agent.engine.alarms import policy
from edge_agent.engine.health import limits
from edge_agent.evaluation.cases import Case
from edge_agent.fusion.evidence import Floats
from edge_agent.inference.features import FEATURES
from edge_agent.inference.model import Manifest
from edge_agent.readings import Kind
from edge_agent.training.graph import Graph
from edge_agent.training.labels import Examples

HELD_AT = 0.3  # the score inside: too low to support a fire, and high enough to keep a warning standing
EDGE = 0.01  # over this much the envelope fades into the old model
# Scores are smoothed, so they must start to fall this far under `high`, and earlier by so many slopes in a fast climb.
RUN_UP, SLOPES_AHEAD = 0.12, 1.5


class Bound(NamedTuple):
    """A sum of features may reach `factor` times the most that it did in the false fire, plus `margin`."""

    terms: dict[str, float]
    factor: float
    margin: float


# A rise that is a fifth larger and a fifth faster climbs at 1.5 times the rate.
BOUNDS = (
    Bound({"level": 1}, 1.22, 0.04),
    Bound({"slope": 1}, 1.6, 0.06),
    Bound({"trend": 1}, 1.6, 0.03),
    Bound({"smoothed": 1, "rise": -1}, 1.5, 0.03),  # the level over 15 minutes, which tells how long it has lasted
    Bound({"growth": 1}, 1.8, 0.08),
)
_SUMS = np.array([[bound.terms.get(name, 0) for bound in BOUNDS] for name in FEATURES], float)
_LEVEL, _SLOPE, _TREND = map(FEATURES.index, ("level", "slope", "trend"))


class Envelope(NamedTuple):
    floor: float
    ceilings: Floats  # one for each of BOUNDS


def envelopes_of(kind: Kind, examples: Sequence[Examples], false_fires: Sequence[Case]) -> dict[str, Envelope]:
    """By recording, for those in which this kind came near enough to being high."""
    highs, found = {case.name: _lowest_high(case.site) for case in false_fires}, {}
    for example in examples:
        rows = example.features[example.features[:, _LEVEL] < 1]
        if example.kind != kind or example.group not in highs or not len(rows):
            continue
        most = (rows @ _SUMS).max(axis=0)
        ceilings = np.array([b.factor * top + b.margin for b, top in zip(BOUNDS, most, strict=True)])
        ceilings[0] = min(ceilings[0], 1.0)
        high = highs[example.group] / (2 if kind == "heat" and _is_nearly_steep(rows) else 1)  # as the policy has it
        if ceilings[0] >= high:
            found[example.group] = Envelope(high - RUN_UP, ceilings)
    return found


def _lowest_high(site: Site) -> float:
    used: set[Sensitivity] = {"normal"}
    for zone in site.zone:
        used |= zone.sensitivities
    return min(policy.THRESHOLDS[sensitivity].level for sensitivity in used)


def _is_nearly_steep(rows: NDArray[np.float32]) -> bool:
    slopes, leads = rows[:, _SLOPE], rows[:, _SLOPE] + rows[:, _TREND]
    return bool(1.5 * max(slopes.max() / limits.STEEP_OVER_FAST, leads.max() / limits.STEEP_OVER_MEDIUM) >= 1)


def add_envelope(
    graph: Graph, manifest: Manifest, envelope: Envelope, rows: NDArray[np.float32], before: Floats
) -> Floats:
    """Returns what the graph must now give for `rows`, for which it gave `before`."""
    width = manifest.input.shape[0]
    sums, level, slope = _SUMS[:width], np.eye(width)[:, [_LEVEL]], np.eye(width)[:, [_SLOPE]]
    fire, no_fire = (np.array([name == wanted for name in manifest.classes], float) for wanted in ("fire", "no_fire"))

    graph.prefix = f"envelope{len(graph.model.graph.node)}."
    op, features, old = graph.op, manifest.input.name, graph.prefix + "before"
    graph.rename(manifest.output, old)

    def single(values: object) -> str:
        return graph.constant(np.array(values, np.float32))

    climb = op("Relu", op("MatMul", features, single(SLOPES_AHEAD * slope)))
    over_floor = op("Sub", op("Add", op("MatMul", features, single(level)), climb), single(envelope.floor))
    under_ceilings = op("Sub", single(envelope.ceilings), op("MatMul", features, single(sums)))
    room = op("Min", over_floor, op("ReduceMin", under_ceilings, axes=[1]))
    share = op("Clip", op("Div", room, single(EDGE)), single(0), single(1))
    excess = op("Relu", op("Sub", op("MatMul", old, single(fire[:, None])), single(HELD_AT)))
    op("Add", old, op("Mul", op("Mul", share, excess), single(no_fire - fire)), output=manifest.output)

    ahead = rows[:, _LEVEL] + SLOPES_AHEAD * rows[:, _SLOPE].clip(0)
    inside = np.minimum(ahead - envelope.floor, (envelope.ceilings - rows @ sums).min(axis=1))
    moved = (inside / EDGE).clip(0, 1) * (before @ fire - HELD_AT).clip(0)
    return np.asarray(before + moved[:, None] * (no_fire - fire))
