"""The training recipes of the two camera networks."""

import copy
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch

from edge_agent.training.cameras.dataset import DatasetPicture, Example
from edge_agent.training.cameras.detector import Detector, RgbDetector, ThermalDetector
from edge_agent.training.cameras.rgb_examples import TALL, RgbExamples
from edge_agent.training.cameras.thermal_examples import ThermalExamples

BATCH = 32
RGB_STEPS, ROW_STEPS = 450, 700
THERMAL_STEPS = 900

log = logging.getLogger(__name__)


def fit_thermal(pictures: Sequence[DatasetPicture], seed: int) -> Detector:
    torch.manual_seed(seed)
    detector = ThermalDetector()
    _descend(detector, ThermalExamples(pictures, seed).draw, THERMAL_STEPS, {detector.trunk: 4e-4}, 5e-3)
    return detector


def fit_rgb(pictures: Sequence[DatasetPicture], seed: int) -> Detector:
    """A round on taller pictures, in which small flames are easier to learn, then two at the shipped size.

    The last adds rows of small flames. The result is the mean of the last two, which errs less than either.
    """
    torch.manual_seed(seed)
    detector = RgbDetector()
    rates = {detector.middle: 1e-4, detector.late: 1e-4}
    _descend(detector, RgbExamples(pictures, seed, TALL).draw, RGB_STEPS, rates, 1e-3)
    torch.manual_seed(seed + 1)
    _descend(detector, RgbExamples(pictures, seed + 1).draw, 2 * RGB_STEPS, dict.fromkeys(rates, 7e-5), 5e-4)
    second = copy.deepcopy(detector.state_dict())
    torch.manual_seed(seed + 2)
    _descend(detector, RgbExamples(pictures, seed + 2, rows=True).draw, ROW_STEPS, dict.fromkeys(rates, 7e-5), 5e-4)
    detector.load_state_dict({name: (weights + second[name]) / 2 for name, weights in detector.state_dict().items()})
    return detector


def _descend(
    detector: Detector, draw: Callable[[], Example], steps: int, pretrained: dict[Any, float], new_rate: float
) -> None:
    """`pretrained` gives the learning rates of the backbone's parts. Its other parts stay frozen."""
    detector.to(memory_format=torch.channels_last).requires_grad_(False).train()
    new = [part for part in detector.children() if not isinstance(part, torch.nn.Sequential)]
    groups = [_group(new, new_rate, 0.05), *(_group([part], rate, 0) for part, rate in pretrained.items())]
    optimiser = torch.optim.AdamW(groups, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, [g["lr"] for g in groups], steps, pct_start=0.1)
    losses = []
    for step in range(1, steps + 1):
        pixels, cells = (torch.from_numpy(np.stack(part)) for part in zip(*(draw() for _ in range(BATCH)), strict=True))
        loss = detector.loss(pixels, cells)
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(detector.parameters(), 2)
        optimiser.step()
        schedule.step()
        losses.append(loss.item())
        if step % 100 == 0:
            log.info("step %d of %d: loss %.3f", step, steps, np.mean(losses[-100:]))


def _group(parts: Iterable[Any], rate: float, decay: float) -> dict[str, Any]:
    parameters = [parameter.requires_grad_() for part in parts for parameter in part.parameters()]
    return {"params": parameters, "lr": rate, "weight_decay": decay}
