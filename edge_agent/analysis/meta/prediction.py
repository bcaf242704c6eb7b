"""Asks the shipped meta-model. It needs no training and no scikit-learn, so that the answer is quick."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from edge_agent.analysis.signature import NAMES, signature
from edge_agent.analysis.table import FeatureTable
from edge_agent.combiners.arrays import Floats
from edge_agent.errors import RunError
from edge_agent.inference.model import open_session

FORMAT = 1
FOLDER = Path(__file__).parent
META_DATA, META_MODEL = "meta_data.json", "meta_model.onnx"


@dataclass(frozen=True)
class Prediction:
    predicted: str
    probabilities: dict[str, float]
    nearest: str  # the set in the meta-data with the most similar signature
    distance: float
    familiar: bool  # no further from that set than the loneliest set is from its own neighbour
    oddest: str  # the part of the signature that is furthest from that set's
    beats_aggregation: bool  # on sources that the model had not seen
    evaluation: dict[str, Any]


def predict_method(table: FeatureTable, folder: Path = FOLDER) -> Prediction:
    meta = orjson.loads((folder / META_DATA).read_bytes())
    if meta["format"] != FORMAT:
        raise RunError(f"{folder / META_DATA} has format {meta['format']}, and this release reads {FORMAT}")
    own, known = signature(table)[None], np.array([row["signature"] for row in meta["sets"]])
    session = open_session((folder / META_MODEL).read_bytes())
    probabilities = session.run(None, {session.get_inputs()[0].name: own.astype(np.float32)})[0][0]
    distances, left_out = distances_between(own, known)[0], meta["evaluation"]["sources_left_out"]
    nearest, by_source = distances.argmin(), left_out.pop("by_source").values()
    return Prediction(
        predicted=meta["classes"][probabilities.argmax()],
        probabilities={name: round(float(p), 3) for name, p in zip(meta["classes"], probabilities, strict=True)},
        nearest=meta["sets"][nearest]["name"],
        distance=float(distances[nearest]),
        familiar=bool(distances[nearest] <= meta["familiar_within"]),
        oddest=NAMES[(np.abs(own[0] - known[nearest]) / _scale(known)).argmax()],
        beats_aggregation=_beats_aggregation(left_out),
        evaluation=left_out | {"sources": len(by_source), "sources_gained": sum(map(_beats_aggregation, by_source))},
    )


def _beats_aggregation(figures: dict[str, Any]) -> bool:
    return bool(
        figures["regret"] < figures["aggregation_regret"] and figures["accuracy"] > figures["aggregation_accuracy"]
    )


def distances_between(signatures: Floats, known: Floats) -> Floats:
    """Root-mean-square differences, in standard deviations of the known signatures. Shape (signatures, known)."""
    return np.asarray(np.sqrt((((signatures[:, None] - known) / _scale(known)) ** 2).mean(axis=2)))


def _scale(known: Floats) -> Floats:
    return np.asarray(np.maximum(known.std(axis=0), 1e-3))
