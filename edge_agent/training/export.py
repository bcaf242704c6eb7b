"""scikit-learn to ONNX, refused unless both give the same probabilities."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.utils import Extractor
from skl2onnx import to_onnx
from skl2onnx.common.data_types import FloatTensorType

from edge_agent.errors import RunError
from edge_agent.inference.model import open_session
from edge_agent.training.graph import OPSETS

INPUT, OUTPUT = "features", "probabilities"
TOLERANCE = 1e-3
# A row that lies exactly on a tree's split may fall to the other side in float32.
MAX_SHARE_APART = 0.002


def export(classifier: Any, rows: NDArray[Any]) -> bytes:
    """A fitted classifier as a model from INPUT (n, features) to OUTPUT (n, classes), checked on `rows`."""
    rows = np.asarray(rows, np.float32)
    types = [(INPUT, FloatTensorType([None, rows.shape[1]]))]
    last = classifier[-1] if hasattr(classifier, "steps") else classifier
    options = {id(last): {"zipmap": False}}
    model = to_onnx(classifier, initial_types=types, options=options, target_opset=dict(OPSETS))
    # The label output would cost time on every call, and the random graph name would change the hash.
    model = Extractor(onnx.shape_inference.infer_shapes(model)).extract_model([INPUT], [OUTPUT])
    model.graph.name = type(last).__name__
    data: bytes = model.SerializeToString(deterministic=True)
    check_parity(data, rows, classifier.predict_proba(rows))
    return data


def check_parity(model: bytes, rows: NDArray[np.float32], expected: NDArray[Any]) -> None:
    gaps = np.abs(open_session(model).run([OUTPUT], {INPUT: rows})[0] - expected).max(axis=1)
    if np.mean(~(gaps <= TOLERANCE)) > MAX_SHARE_APART:
        raise RunError(f"the ONNX export differs from the fitted model by up to {gaps.max():.3f}")
