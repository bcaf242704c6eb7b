"""Fits a camera model's linear head to new pictures. The trunk stays as it is, so PyTorch is not needed.

Embeddings come from the trunk alone, and so stay valid across every version that differs only in its head.
"""

import hashlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import numpy_helper
from scipy.optimize import minimize
from scipy.special import expit

from edge_agent.config.sensor import Sensor
from edge_agent.errors import InputError, RunError
from edge_agent.inference.model import Model, open_session
from edge_agent.training.graph import Graph
from edge_agent.vision.arrays import Floats
from edge_agent.vision.frames import decode_frame, read_frame_file
from edge_agent.vision.inputs import ask, frame_input

WEIGHTS, BIAS, LOGIT = "head.weights", "head.bias", "logit"
LABELS = {"fire": True, "no_fire": False}
FRAME_SUFFIXES = {".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp", ".bmp", ".csv", ".json", ".bin", ".raw"}
PARITY_TOLERANCE = 1e-3


class Head(NamedTuple):
    weights: Floats
    bias: float

    def p_fire(self, embeddings: ArrayLike) -> NDArray[np.float64]:
        return np.asarray(expit(np.asarray(embeddings, np.float64) @ self.weights + self.bias))


class LabelledPictures(NamedTuple):
    paths: list[Path]
    labels: NDArray[np.bool_]
    groups: list[str]  # pictures of one group must stay on one side of a split


def find_pictures(folder: Path) -> LabelledPictures:
    """The frames under `folder`/fire and `folder`/no_fire. Those in one subfolder, such as a video's, are a group."""
    paths, labels, groups = [], [], []
    for labelled in sorted(folder.iterdir()) if folder.is_dir() else []:
        label = LABELS.get(labelled.name.lower().replace("-", "_").replace(" ", "_"))
        for path in sorted(labelled.rglob("*")) if label is not None else []:
            if path.suffix.lower() in FRAME_SUFFIXES and not path.name.startswith("."):
                first, *rest = path.relative_to(labelled).parts
                paths.append(path)
                labels.append(label)
                groups.append(first if rest else str(path))
    if not paths:
        raise InputError(f"{folder}: no pictures: put them in its subfolders fire and no_fire")
    return LabelledPictures(paths, np.array(labels), groups)


def embed(
    model: Model, frames: Iterable[Path | bytes], sensor: Sensor, advance: Callable[[], object] = lambda: None
) -> Floats:
    """A row for each file or payload, read as `sensor` would read it. `advance` is called after each."""
    rows = []
    for number, source in enumerate(frames, 1):
        try:
            frame = decode_frame(read_frame_file(source) if isinstance(source, Path) else source, sensor)
        except InputError as error:
            raise InputError(f"{source if isinstance(source, Path) else f'frame {number}'}: {error}") from None
        rows.append(ask(model, frame_input(frame, sensor, model.manifest.input.shape)).embedding)
        advance()
    return np.array(rows, np.float32)


def read_head(model: bytes) -> Head:
    tensors = _head_tensors(onnx.load_from_string(model))
    return Head(numpy_helper.to_array(tensors[WEIGHTS])[:, 0], float(numpy_helper.to_array(tensors[BIAS])[0]))


def trunk_digest(model: bytes) -> str:
    """Equal for two models exactly when their embeddings mean the same."""
    graph = onnx.load_from_string(model)
    for tensor in _head_tensors(graph).values():
        tensor.Clear()
    return hashlib.sha256(graph.SerializeToString()).hexdigest()


def fit_head(start: Head, embeddings: ArrayLike, labels: ArrayLike, stiffness: float = 20.0) -> Head:
    """Logistic regression, pulled towards `start` so that a few pictures adjust the model and do not replace it.

    `labels` are true for fire. Each class weighs the same in all, and both must be present: a head fitted to false
    alarms alone would learn to say no to everything.
    """
    rows, fire = np.asarray(embeddings, np.float64), np.asarray(labels, bool)
    if rows.shape != (len(fire), len(start.weights)) or not np.isfinite(rows).all():
        raise InputError(f"each of the {len(fire)} labels needs an embedding of {len(start.weights)} finite numbers")
    if fire.all() or not fire.any():
        raise InputError(f"there is no example of {'no_fire' if fire.any() else 'fire'}, and both classes are needed")
    rows = np.column_stack([rows, np.ones(len(rows))])
    signs = np.where(fire, 1.0, -1.0)
    shares = 0.5 / np.where(fire, fire.mean(), 1 - fire.mean())
    prior = np.append(start.weights, start.bias)

    def loss_and_gradient(head: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        margins, moved = signs * (rows @ head), head - prior
        loss = shares @ np.logaddexp(0, -margins) + stiffness / 2 * moved @ moved
        return float(loss), stiffness * moved - (shares * signs * expit(-margins)) @ rows

    fitted = minimize(loss_and_gradient, prior, jac=True, method="L-BFGS-B").x
    return Head(fitted[:-1].astype(np.float32), float(fitted[-1]))


def add_head(graph: Graph, head: Head) -> None:
    """Give a network that ends in its embedding the output `probabilities`, by a head that `with_head` can replace."""
    weights = graph.constant(head.weights.astype(np.float32)[:, None], WEIGHTS)
    bias = graph.constant(np.array([head.bias], np.float32), BIAS)
    signs = graph.constant(np.array([-1, 1], np.float32), "class_signs")
    logit = graph.op("Gemm", "embedding", weights, bias, output=LOGIT)
    graph.op("Sigmoid", graph.op("Mul", logit, signs, output="logits"), output="probabilities")
    graph.add_output("probabilities", ["frames", 2])


def with_head(model: bytes, head: Head) -> bytes:
    """`model` with another head, once ONNX Runtime has been seen to give what `head` gives."""
    graph = Graph.load(model)
    tensors = _head_tensors(graph.model)
    tensors[WEIGHTS].CopyFrom(numpy_helper.from_array(head.weights.astype(np.float32)[:, None], WEIGHTS))
    tensors[BIAS].CopyFrom(numpy_helper.from_array(np.array([head.bias], np.float32), BIAS))
    result = graph.serialise()
    # Compared as logits, since two probabilities near 0 agree whatever the head is.
    graph.add_output(LOGIT, None)
    session = open_session(graph.serialise())
    (pixels,) = session.get_inputs()
    noise = np.random.default_rng(0).integers(0, 256, (2, *pixels.shape[1:]), np.uint8)
    logits, embeddings = session.run([LOGIT, "embedding"], {pixels.name: noise})
    if not np.allclose(logits[:, 0], embeddings @ head.weights + head.bias, PARITY_TOLERANCE, PARITY_TOLERANCE):
        raise RunError("the ONNX model does not give what the fitted head gives")
    return result


def refit(model: bytes, embeddings: ArrayLike, labels: ArrayLike) -> bytes:
    """ONNX in, ONNX out: `fit_head` from the model's own head, then `with_head`."""
    return with_head(model, fit_head(read_head(model), embeddings, labels))


def _head_tensors(graph: onnx.ModelProto) -> dict[str, onnx.TensorProto]:
    tensors = {tensor.name: tensor for tensor in graph.graph.initializer if tensor.name in (WEIGHTS, BIAS)}
    if len(tensors) != 2:
        raise InputError(f"this model has no head to refit: it needs the initialisers {WEIGHTS} and {BIAS}")
    return tensors
