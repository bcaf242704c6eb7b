# mypy: disable-error-code="misc"
"""The networks: a backbone, a map of where fire is, and the pooled embedding that the linear head reads."""

import io
import warnings

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

from edge_agent.training.cameras.backbones import EFFICIENTNET, IMAGENET_MEAN, IMAGENET_STD, MOBILENET, load_stages
from edge_agent.training.cameras.dataset import FIRE
from edge_agent.training.cameras.head import Head, add_head
from edge_agent.training.graph import Graph
from edge_agent.vision.inputs import CHANNELS, NEUTRAL, STEPS_TO_ALARM


class Detector(nn.Module):
    """Subclasses give `features`: some for each cell of a grid, and some for the whole picture."""

    def __init__(self, cell_width: int, whole_width: int) -> None:
        super().__init__()
        self.heat = nn.Conv2d(cell_width, 1, 1)
        self.head = nn.Linear(cell_width + whole_width, 1)

    def features(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """The embedding and the heat map. Pooling by heat keeps a small flame that an average would drown."""
        cells, whole = self.features(pixels)
        heat = self.heat(cells)
        hottest = (cells.flatten(2) @ heat.flatten(2).softmax(2).transpose(1, 2)).flatten(1)
        return torch.cat([hottest, whole], 1), heat[:, 0]

    def loss(self, pixels: Tensor, cells: Tensor) -> Tensor:
        """Boxes are loose, so of the cells that may hold fire only the hottest must say so."""
        embedding, heat = self(pixels)
        maybe, surely = cells > 0, cells == FIRE
        fire = maybe.flatten(1).any(1)
        hottest = heat.masked_fill(~maybe & fire[:, None, None], -1e4).flatten(1).amax(1)
        logits = torch.stack([self.head(embedding)[:, 0], hottest])
        pictures = functional.binary_cross_entropy_with_logits(logits, (0.01 + 0.98 * fire.float()).expand_as(logits))
        elsewhere = functional.max_pool2d(maybe.float(), 3, 1, 1) == 0
        flames = (functional.softplus(-heat) * surely).sum((1, 2)) / (surely.sum((1, 2)) + 1)
        return pictures + (functional.softplus(heat) * elsewhere).mean() + 0.3 * flames.mean()


class RgbDetector(Detector):
    """MobileNetV3-Large. Its last stage knows what things are, and the one before it sees smaller ones."""

    def __init__(self, width: int = 64) -> None:
        super().__init__(width, 960)
        stages = load_stages(MOBILENET)
        self.early, self.middle, self.late = (nn.Sequential(*part) for part in (stages[:3], stages[3:6], stages[6:]))
        self.fine, self.coarse = nn.Conv2d(112, width, 1), nn.Conv2d(960, width, 1)
        self.fine.weight.data *= 0.2
        self.head.weight.data[:, width:] = 0
        self.dropout = nn.Dropout2d(0.2)
        self.register_buffer("mean", 255 * torch.tensor(IMAGENET_MEAN)[:, None, None])
        self.register_buffer("gain", 1 / (255 * torch.tensor(IMAGENET_STD)[:, None, None]))

    def features(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        fine = self.middle(self.early((pixels.permute(0, 3, 1, 2).float() - self.mean) * self.gain))
        coarse = self.dropout(self.late(fine))
        cells = functional.relu(self.fine(fine) + functional.interpolate(self.coarse(coarse), scale_factor=2.0))
        return cells, functional.adaptive_avg_pool2d(coarse, 1).flatten(1)


class ThermalDetector(Detector):
    """EfficientNet-B0's first three stages, beside each cell's own highest readings."""

    def __init__(self, width: int = 48) -> None:
        super().__init__(width, width + 1)
        channels = len(CHANNELS["ir"])
        self.trunk = nn.Sequential(*load_stages(EFFICIENTNET)[:4])
        stem = self.trunk[0][0]
        grey = stem.weight.data.sum(1, keepdim=True)
        stem.weight = nn.Parameter(grey * torch.tensor([1, 0.3, 0.7, 0.3])[:, None, None])
        self.shapes, self.readings = nn.Conv2d(40, width, 1), nn.Conv2d(channels, width, 1)
        self.shapes.weight.data *= 0.1
        self.readings.weight.data *= 3
        self.head.weight.data[0, -1] = 3

    def features(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        scaled = (pixels.permute(0, 3, 1, 2).float() - NEUTRAL["ir"]) * (2 / STEPS_TO_ALARM)
        cells = functional.relu(self.shapes(self.trunk(scaled)) + self.readings(functional.max_pool2d(scaled, 8) - 1))
        # Given straight to the head, so that great heat is fire even in a shape that no simulated fire had.
        excess = (scaled[:, :1].amax((2, 3)) - 1.6).clamp(0, 2)
        return cells, torch.cat([cells.amax((2, 3)), excess], 1)


def export(detector: Detector, shape: list[int]) -> bytes:
    """The ONNX model, with weights stored in half precision and the head left where `head.with_head` finds it."""
    file = io.BytesIO()
    names = ["pixels", "embedding", "heat"]
    with warnings.catch_warnings(action="ignore"):  # the newer exporter needs onnxscript, for no gain here
        torch.onnx.export(
            detector.eval(),
            (torch.zeros(1, *shape, dtype=torch.uint8),),
            file,
            input_names=names[:1],
            output_names=names[1:],
            dynamic_axes={name: {0: "frames"} for name in names},
            opset_version=17,
            dynamo=False,
        )
    graph = Graph.load(file.getvalue())
    graph.store_in_half_precision(larger_than=1024)
    add_head(graph, Head(detector.head.weight.detach().numpy()[0], detector.head.bias.item()))
    onnx.checker.check_model(graph.model)
    return graph.serialise()
