"""GLVQ models and fusion configurations as ONNX. Each export is refused unless it answers as the fitted model does."""

import math
from collections import defaultdict
from functools import reduce
from typing import Any

import numpy as np

from edge_agent.analysis.classifiers import Classifier, Forest, Logistic
from edge_agent.analysis.configurations import TIE_BREAK, Ensemble, FusionRule
from edge_agent.analysis.glvq import GLVQ, TINY
from edge_agent.analysis.table import LIMIT, Scaler
from edge_agent.combiners import DempsterShaferCombiner
from edge_agent.combiners.arrays import Floats
from edge_agent.training.export import INPUT, OUTPUT, check_parity
from edge_agent.training.graph import Graph

PREFIX = "analysis_"


def glvq_to_onnx(model: GLVQ, theta: float, rows: Floats) -> bytes:
    """Gives the classes' probabilities and a last one, reject, which is 1 when the margin is under `theta`."""
    graph = _new_graph("GLVQ", rows.shape[1], len(model.classes_) + 1)
    _add_glvq(graph, INPUT, model, theta, rows)
    data, single = graph.serialise(), rows.astype(np.float32)
    rejected = (model.certainty(single) < theta)[:, None]
    check_parity(data, single, np.hstack([model.predict_proba(single) * ~rejected, rejected]))
    return data


def with_glvq_head(network: bytes, model: GLVQ, theta: float, rows: Floats) -> bytes:
    """A camera's network, with the GLVQ model of its embedding in place of its own last step."""
    glvq_to_onnx(model, theta, rows)  # for its parity check
    graph = Graph.load(network, PREFIX)
    graph.rename(OUTPUT, "replaced")
    _add_glvq(graph, "embedding", model, theta, rows)
    probabilities = next(output for output in graph.model.graph.output if output.name == OUTPUT)
    probabilities.type.tensor_type.shape.dim[1].dim_value = len(model.classes_) + 1
    return graph.serialise()


def _new_graph(name: str, columns: int, classes: int) -> Graph:
    graph = Graph.empty(name, PREFIX)
    graph.add_input(INPUT, [None, columns])
    graph.add_output(OUTPUT, [None, classes])
    return graph


def _scaled(graph: Graph, tensor: str, scaler: Scaler) -> str:
    op = graph.op
    scores = op("Mul", op("Sub", graph.double(tensor), scaler.centre), scaler.factor)
    return op("Clip", op("Where", op("IsNaN", scores), 0.0, scores), -LIMIT, LIMIT)


def _add_glvq(graph: Graph, features: str, model: GLVQ, theta: float, rows: Floats) -> None:
    """Inputs are held to the range of `rows`. A fire larger than any of them is far from every prototype, so it would
    otherwise have no margin and be rejected."""
    op, asinh, seen = graph.op, model.asinh_, model.asinh_(rows)
    scores = op("Div", _scaled(graph, features, asinh.scaler), asinh.knee)
    x = op("Div", graph.double(op("Asinh", graph.single(scores))), asinh.spread)
    x = op("Min", op("Max", x, seen.min(axis=0)), seen.max(axis=0))
    apart = op("Sub", op("Unsqueeze", x, [1, 2]), model.centres_)
    to_prototypes = graph.sum(op("Mul", op("Mul", apart, apart), model.relevance_), 3, keep=False)
    distances = op("ReduceMin", to_prototypes, axes=[2], keepdims=0)
    nearest = op("ReduceMin", distances, axes=[1])
    margins = op("Div", op("Sub", distances, nearest), op("Add", op("Add", distances, nearest), TINY))
    # The winner's own margin is 0, so a second one under theta is a rival that is too near.
    rejected = graph.double(op("Greater", graph.sum(graph.double(op("Less", margins, float(theta))), 1), 1.5))
    probabilities = op("Softmax", op("Mul", margins, -model.sharpness_), axis=1)
    graph.single(op("Concat", op("Mul", probabilities, op("Sub", 1.0, rejected)), rejected, axis=1), OUTPUT)


def ensemble_to_onnx(ensemble: Ensemble, rows: Floats) -> bytes:
    single = rows.astype(np.float32)
    expected = ensemble(single.astype(float))
    graph = _new_graph("Fusion", rows.shape[1], expected.shape[1])
    x = _scaled(graph, INPUT, ensemble.scaler)
    outputs = [
        _learner(graph, learner, graph.op("Gather", x, columns, axis=1)) for learner, columns in ensemble.learners
    ]
    graph.single(_rule(graph, ensemble.rule, outputs, expected.shape[1]), OUTPUT)
    data = graph.serialise()
    check_parity(data, single, expected)
    return data


def _learner(graph: Graph, learner: Classifier, x: str) -> str:
    op = graph.op
    if isinstance(learner, Forest):
        totals = op("TreeEnsembleRegressor", graph.single(x), domain="ai.onnx.ml", **_tree_attributes(learner))
        return op("Div", graph.double(totals), float(len(learner.trees)))
    if isinstance(learner, Logistic):
        return op("Softmax", op("Add", op("MatMul", x, learner.weights), learner.bias), axis=1)
    votes = _votes(graph, graph.stack([_learner(graph, forest, x) for forest in learner.forests]))
    return graph.sum(op("Mul", votes, learner.shares[:, None, None]), 0, keep=False)


def _tree_attributes(forest: Forest) -> dict[str, Any]:
    lists: dict[str, list[Any]] = defaultdict(list)
    for number, tree in enumerate(forest.trees):
        is_leaf = tree.children_left < 0
        # Rounded down, a single-precision threshold splits single-precision values exactly as the double one does.
        rounded = tree.threshold.astype(np.float32)
        lists["nodes_values"] += np.where(rounded > tree.threshold, np.nextafter(rounded, -np.inf), rounded).tolist()
        lists["nodes_treeids"] += [number] * tree.node_count
        lists["nodes_nodeids"] += range(tree.node_count)
        lists["nodes_modes"] += np.where(is_leaf, "LEAF", "BRANCH_LEQ").tolist()
        lists["nodes_featureids"] += tree.feature.clip(0).tolist()
        lists["nodes_truenodeids"] += tree.children_left.clip(0).tolist()
        lists["nodes_falsenodeids"] += tree.children_right.clip(0).tolist()
        leaves, classes = np.nonzero(tree.value[:, :, 0] * is_leaf[:, None])
        lists["target_treeids"] += [number] * len(leaves)
        lists["target_nodeids"] += leaves.tolist()
        lists["target_ids"] += classes.tolist()
        lists["target_weights"] += tree.value[leaves, classes, 0].tolist()
    return {**lists, "n_targets": int(forest.trees[0].n_outputs)}


def _votes(graph: Graph, stacked: str) -> str:
    return graph.double(graph.op("Hardmax", graph.single(stacked), axis=2))


def _rule(graph: Graph, rule: FusionRule, outputs: list[str], classes: int) -> str:
    op = graph.op
    if isinstance(rule, Forest):
        return _learner(graph, rule, op("Concat", *outputs, axis=1))
    stacked = graph.stack(outputs)
    if rule == "dempster_shafer":
        return _dempster_shafer(graph, stacked, len(outputs), classes)
    if rule == "vote":
        stacked = op("Add", op("Mul", _votes(graph, stacked), 1 - TIE_BREAK), op("Mul", stacked, TIE_BREAK))
    return op("ReduceMean", stacked, axes=[0], keepdims=0)


def _dempster_shafer(graph: Graph, stacked: str, sources: int, classes: int) -> str:
    """`fusion.fuse` as a graph, for sources that each give probabilities, and so all have the same ignorance."""
    op, settings = graph.op, DempsterShaferCombiner()
    masses, doubt = op("Mul", stacked, settings.reliability), 1 - settings.reliability
    roots = op("Sqrt", masses)
    apart = op("Sub", op("Unsqueeze", roots, [1]), roots)
    distances = graph.sum(op("Sqrt", op("Mul", graph.sum(op("Mul", apart, apart), 3), 0.5)), 1, keep=False)
    negative_nats = graph.sum(op("Mul", masses, op("Log", op("Add", masses, 1e-30))), 2)
    entropy = op("Sub", doubt * math.log2((2**classes - 1) / doubt), op("Div", negative_nats, math.log(2)))
    disagreement = op("Mul", distances, settings.hellinger / max(sources - 1, 1))
    penalty = op("Add", op("Add", disagreement, op("Mul", entropy, settings.deng)), 1.0)
    discounted = op("Mul", masses, op("Div", op("ReduceMin", penalty, axes=[0]), penalty))
    ignorance = op("Sub", 1.0, graph.sum(discounted, 2))

    def product(tensor: str) -> str:
        return reduce(lambda a, b: op("Mul", a, b), (op("Gather", tensor, index, axis=0) for index in range(sources)))

    pignistic = op("Sub", product(op("Add", discounted, ignorance)), op("Mul", product(ignorance), 1 - 1 / classes))
    return op("Div", pignistic, graph.sum(pignistic, 1))
