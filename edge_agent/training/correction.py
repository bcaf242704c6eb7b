"""Mends a model where labelled rows show it to be wrong, and leaves its output exactly as it was everywhere else.

A model fitted afresh forgets the recordings that its fitter does not have. So the model is kept, and gains spheres
in feature space inside which it says "no fire", or "fire". No sphere reaches a row that is known to be of the other
class. This is the restricted Coulomb energy rule, with the old model as the default answer.

Spheres span only the features that every release has, so rows and models of any release can be mixed. A nuisance that
begins as a fire does leaves no room for one: see `envelope`.
"""

import itertools
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from edge_agent.inference.features import FIRST_FEATURES
from edge_agent.inference.model import Manifest, Model, write_revision
from edge_agent.readings import Kind
from edge_agent.training.envelope import Envelope, add_envelope
from edge_agent.training.export import check_parity
from edge_agent.training.graph import Graph
from edge_agent.training.labels import FIRE, QUIET, UNSURE, Examples
from edge_agent.training.learners import Confusion, Learner

Features = NDArray[np.float32]

# Features are shares of the way to the alarm level, and so are these.
MAX_RADIUS, MIN_RADIUS = 0.25, 0.03
CLEARANCE = 0.9  # a sphere's radius, at most, as a share of the way to the nearest row of the other class
RIM = 0.3  # the outer share of the squared radius, over which a sphere fades into the old model
MAX_SPHERES = 32  # of each class
MAX_CENTRES_TRIED, ROWS_PER_GROUP = 2000, 200
VARIES_BY, MOST_VARIED = 0.2, 200
UNLIKE = 0.1  # a row that is nearer than this to a fire is not varied
DOUBTFUL = 0.3  # scores are smoothed and fused, so a quiet row matters before it reaches one half


class Spheres(NamedTuple):
    label: int
    centres: Features
    radii: NDArray[np.float64]

    def share(self, features: Features) -> NDArray[np.float64]:
        """How far each row's answer is taken over, from 0 to 1."""
        inside = (1 - cdist(features[:, :FIRST_FEATURES], self.centres, "sqeuclidean") / self.radii**2) / RIM
        return np.asarray(inside.clip(0).sum(axis=1).clip(max=1))


class CorrectionLearner(Learner):
    """A sphere needs rows that the model gets wrong from `quorum` groups. `known` examples only limit the spheres.

    `envelopes` are of the groups that made a false fire.
    """

    def __init__(
        self,
        kind: Kind,
        examples: Sequence[Examples],
        current: Model,
        known: Sequence[Examples],
        quorum: int = 1,
        envelopes: Mapping[str, Envelope] | None = None,
    ) -> None:
        super().__init__(kind, current)
        own = [example for example in examples if example.kind == kind]
        self._names = sorted({example.group for example in own})
        numbers = {name: number for number, name in enumerate(self._names)}
        self._groups = np.concatenate([np.full(len(example.labels), numbers[example.group]) for example in own])
        rows, self._labels = _joined(own)
        self._whole = ~np.isnan(rows[:, : current.manifest.input.shape[0]]).any(axis=1)
        self._inputs = np.nan_to_num(rows)
        self._features, self._envelopes = rows[:, :FIRST_FEATURES], envelopes or {}
        self._known = _joined([example for example in known if example.kind == kind])
        self._p_fire, self._quorum = current.p_fire(self._inputs), quorum

    @property
    def may_wait(self) -> bool:
        return bool(self._envelopes)

    @property
    def groups(self) -> dict[str, float]:
        shares = np.bincount(self._groups, self._labels == FIRE) / np.bincount(self._groups)
        return dict(zip(self._names, shares.tolist(), strict=True))

    def spheres(self, without: Collection[str] = ()) -> list[Spheres]:
        """The groups left out still say which mistakes are shared, or a fold of two sites would test nothing."""
        used, found = ~self._rows_of(without), []
        known_features, known_labels = self._known[0][:, :FIRST_FEATURES], self._known[1]
        # A row that lacks its growth is scored as if it had none, so it cannot show that a fire was missed.
        missed = (self._p_fire <= 0.5) & self._whole
        # Spheres along a rise that is like a fire's would only fill the gaps between the fires that are known.
        mistaken = (self._p_fire > DOUBTFUL) & ~self._rows_of(self._envelopes)
        for label, wrong in ((QUIET, mistaken), (FIRE, missed)):
            # A sensor past its level alarms whatever its model says, so there is nothing to learn there.
            rows = self._fair_share(wrong & (self._labels == label) & (self._features[:, 0] < 1))
            near = cdist(self._features[rows], self._features[rows]) <= MAX_RADIUS
            rows = rows[(_support(near, self._groups[rows]) >= self._quorum) & used[rows]]
            if len(rows):
                others = [known_features[known_labels != label], self._features[used & (self._labels != label)]]
                quorum = self._quorum - bool(without)
                found.append(_cover(label, self._features[rows], self._groups[rows], np.vstack(others), quorum))
        return [spheres for spheres in found if len(spheres.radii)]

    def fit(self, folder: Path, version: int, without: Collection[str] = (), performance: float | None = None) -> Model:
        """`performance` is passed over: the model is the same on all but a few rows, and keeps its own."""
        manifest, spheres = self.current.manifest, self.spheres(without)
        envelopes = [envelope for group, envelope in self._envelopes.items() if group not in without]
        width = manifest.input.shape[0]
        inside = [np.pad(of_class.centres, ((0, 0), (0, width - FIRST_FEATURES))) for of_class in spheres]
        checked_on = np.vstack([self._inputs[:: 1 + len(self._inputs) // MAX_CENTRES_TRIED, :width], *inside])
        data = corrected(Path(self.current.name).read_bytes(), self.current, spheres, envelopes, checked_on)
        centres = [rows[0].astype(float).round(4).tolist() for rows in inside]
        places = sum(len(one.radii) for one in spheres) + len(envelopes)
        description = f"{manifest.description}, corrected in {places} places"
        path = folder / f"{self.kind}.onnx"
        return write_revision(path, data, self.current, centres, version=version, description=description)

    def tally(self, model: Model, groups: Collection[str]) -> Confusion:
        rows = self._rows_of(groups) & (self._labels != UNSURE)
        return (
            Confusion.of(self._labels[rows] == FIRE, model.p_fire(self._inputs[rows]) > 0.5)
            if rows.any()
            else Confusion()
        )

    def objections(self, candidate: Confusion, current: Confusion) -> list[str]:
        """An envelope gives up fire rows by design. What that costs is judged end to end."""
        return losses(candidate._replace(found=current.found) if self.may_wait else candidate, current)

    def _rows_of(self, groups: Collection[str]) -> NDArray[np.bool_]:
        return np.isin(self._groups, [number for number, name in enumerate(self._names) if name in groups])

    def _fair_share(self, wanted: NDArray[np.bool_]) -> NDArray[np.intp]:
        """The groups take turns, so that one with many rows crowds out no other."""
        rows = np.random.default_rng(0).permutation(np.flatnonzero(wanted))
        rows = rows[np.argsort(self._groups[rows], kind="stable")]
        turns = np.arange(len(rows)) - np.searchsorted(self._groups[rows], self._groups[rows])
        order = np.argsort(turns, kind="stable")
        centres: NDArray[np.intp] = rows[order[turns[order] < ROWS_PER_GROUP]][:MAX_CENTRES_TRIED]
        return centres


def losses(candidate: Confusion, current: Confusion) -> list[str]:
    """Not one more mistake of either sort is allowed."""
    if candidate.found < current.found:
        return [f"it finds {candidate.found} of {current.fires} left-out fire rows instead of {current.found}"]
    if candidate.mistaken > current.mistaken:
        return [
            f"it takes {candidate.mistaken} of {current.quiet} left-out quiet rows for fire, not {current.mistaken}"
        ]
    return []


def _joined(examples: Sequence[Examples]) -> tuple[Features, NDArray[np.int8]]:
    return np.vstack([one.features for one in examples]), np.concatenate([one.labels for one in examples])


def _varied(rows: Features, groups: NDArray[np.int64], fires: KDTree) -> tuple[Features, NDArray[np.int64]]:
    """With copies that are larger or smaller, and have lasted longer or less long: no nuisance returns the same."""
    some = np.flatnonzero(fires.query(rows)[0] > UNLIKE)
    some = some[:: 1 + len(some) // MOST_VARIED]
    level, smoothed, _, trend, rise, spread = rows[some].T
    parts = [rows]
    for size, age in itertools.product((1 - VARIES_BY, 1 + VARIES_BY), repeat=2):
        # The averages lag behind the level, and catch up with it as time passes.
        aged = np.minimum(age * smoothed, np.maximum(level, smoothed))
        copy = size * np.column_stack([level, aged, level - aged, age * trend, age * rise, spread / size])
        parts.append(np.where(copy[:, :1] < 1, copy, rows[some]).astype(np.float32))
    return np.vstack(parts), np.concatenate([groups, *[groups[some]] * (len(parts) - 1)])


def _support(holds: NDArray[np.bool_], groups: NDArray[np.int64]) -> NDArray[np.int64]:
    """For each line of `holds`, how many groups have a row in it."""
    return np.array([len(np.unique(groups[held])) for held in holds], int)


def _cover(label: int, rows: Features, groups: NDArray[np.int64], others: Features, quorum: int) -> Spheres:
    """Greedily, with each group weighing the same however many rows it gave."""
    tree = KDTree(others)
    if label == QUIET:
        rows, groups = _varied(rows, groups, tree)
    near = cdist(rows, rows) <= MAX_RADIUS
    # The middle of a cluster comes first, since a sphere there also holds the most of what is yet unseen.
    centres = np.vstack([near @ rows / near.sum(axis=1, keepdims=True), rows]).astype(np.float32)
    radii = np.minimum(CLEARANCE * tree.query(centres)[0], MAX_RADIUS)
    holds = cdist(centres, rows, "sqeuclidean") <= (1 - RIM) * radii[:, None] ** 2
    holds[(_support(holds, groups) < quorum) | (radii < MIN_RADIUS)] = False
    worth, chosen = 1 / np.bincount(groups)[groups], list[int]()
    while len(chosen) < MAX_SPHERES and (gains := holds @ worth).max() > 0:
        chosen.append(int(gains.round(9).argmax()))
        worth[holds[chosen[-1]]] = 0
    return Spheres(label, centres[chosen], radii[chosen])


def corrected(
    data: bytes, model: Model, spheres: Sequence[Spheres], envelopes: Sequence[Envelope], rows: Features
) -> bytes:
    """`data`, which is the ONNX file of `model`, with the corrections added. The result is checked on `rows`."""
    graph, manifest = Graph.load(data), model.manifest
    expected = model.probabilities(rows).astype(float)
    for envelope in envelopes:
        expected = add_envelope(graph, manifest, envelope, rows, expected)
    for of_class in spheres:
        target = np.array([name == ("fire" if of_class.label == FIRE else "no_fire") for name in manifest.classes])
        _append(graph, manifest, of_class, target)
        expected += of_class.share(rows)[:, None] * (target - expected)
    result = graph.serialise()
    check_parity(result, rows, expected)
    return result


def _append(graph: Graph, manifest: Manifest, spheres: Spheres, target: NDArray[np.bool_]) -> None:
    graph.prefix = f"sphere{len(graph.model.graph.node)}."  # a model can be corrected more than once
    op, features, before = graph.op, manifest.input.name, graph.prefix + "before"
    graph.rename(manifest.output, before)

    def constant(name: str, values: object) -> str:
        return graph.constant(np.array(values, np.float32), graph.prefix + name)

    # `Spheres.share` is linear in the features and their squares, so one product serves all spheres.
    centres, steepness = spheres.centres.astype(float), 1 / (RIM * spheres.radii**2)
    unused = (0, manifest.input.shape[0] - FIRST_FEATURES), (0, 0)
    weights = np.vstack([np.pad(part, unused) for part in (2 * centres.T, -np.ones_like(centres.T))]) * steepness
    biases = (spheres.radii**2 - (centres**2).sum(axis=1)) * steepness
    terms = op("Concat", features, op("Mul", features, features), axis=1)
    inside = op("Relu", op("Gemm", terms, constant("weights", weights), constant("biases", biases)))
    share = op("Min", op("MatMul", inside, constant("sum", np.ones((len(biases), 1)))), constant("one", 1))
    op("Add", before, op("Mul", share, op("Sub", constant("target", target), before)), output=manifest.output)
