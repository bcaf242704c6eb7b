"""Rebuilds the shipped camera models from the public pictures. Needs PyTorch, safetensors and huggingface_hub."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from edge_agent.errors import RunError
from edge_agent.inference.model import Input, Model, open_session, write_model
from edge_agent.readings import Kind
from edge_agent.training.cameras import rgb_examples, thermal_examples
from edge_agent.training.cameras.dataset import Example
from edge_agent.training.cameras.detector import Detector, export
from edge_agent.training.cameras.head import probe_patterns
from edge_agent.vision.inputs import CHANNELS

SEED = 0
VERSION = 1
SHAPES = {
    "rgb": [rgb_examples.HEIGHT, rgb_examples.WIDTH, len(CHANNELS["rgb"])],
    "ir": [thermal_examples.SIDE, thermal_examples.SIDE, len(CHANNELS["ir"])],
}
DESCRIPTIONS = {
    "rgb": "MobileNetV3-Large with a flame map, tuned on public pictures and pasted flames",
    "ir": "The first stages of EfficientNet-B0, tuned on simulated fires and real aerial backgrounds",
}

log = logging.getLogger(__name__)


def write(kind: Kind, detector: Detector, left_out: Sequence[Example], out: Path) -> Model:
    """Export `detector`, check it against PyTorch on `left_out`, and write it with its manifest."""
    onnx = export(detector, SHAPES[kind])
    session = open_session(onnx)
    p_fire = np.array([session.run(["probabilities"], {"pixels": e.pixels[None]})[0][0, 1] for e in left_out])
    with torch.no_grad():
        embeddings, _ = detector(torch.from_numpy(np.stack([example.pixels for example in left_out[:64]])))
        expected = detector.head(embeddings).sigmoid()[:, 0].numpy()
    if not np.allclose(p_fire[:64], expected, rtol=0, atol=0.03):  # the weights are rounded to half precision
        raise RunError(f"the exported {kind} model does not give what PyTorch gives")
    fire = np.array([example.cells.any() for example in left_out])
    return write_model(
        out / f"{kind}.onnx",
        onnx,
        probe_patterns(len(CHANNELS[kind])),
        kind=kind,
        version=VERSION,
        description=DESCRIPTIONS[kind],
        input=Input(name="pixels", dtype="uint8", shape=SHAPES[kind], features=CHANNELS[kind]),
        performance=round(float((p_fire[fire] > 0.5).mean() + (p_fire[~fire] <= 0.5).mean()) / 2, 3),
        tolerance=0.02,  # accelerators may compute in half precision
    )
