# mypy: disable-error-code="misc"
"""The networks: a backbone, a map of where fire is, and the pooled embedding that the linear head reads."""

import io
import warnings

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import nn
from torch.nn import functional

from edge_agent.training.cameras.backbones import EFFICIENTNET, IMAGENET_MEAN, IMAGENET_STD, MOBILENET, load_stages
from edge_agent.training.cameras.head import BIAS, WEIGHTS
from edge_agent.vision.inputs import CHANNELS, NEUTRAL, STEPS_TO_ALARM

Tensor = torch.Tensor


class Detector(nn.Module):
    """Subclasses give `cells`: features for each cell of a grid."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.heat = nn.Conv2d(width, 1, 1)
        self.head = nn.Linear(2 * width, 1)

    def cells(self, pixels: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        return self.pool(self.cells(pixels))

    def pool(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        """The embedding and the heat map. Pooling by heat keeps a small flame that an average would drown."""
        heat = self.heat(cells)
        flat = cells.flatten(2)
        hottest = (flat @ heat.flatten(2).softmax(2).transpose(1, 2)).flatten(1)
        return torch.cat([hottest, flat.mean(2)], 1), heat[:, 0]

    def loss(self, cells: Tensor, where: Tensor) -> Tensor:
        """`where` marks the cells that may hold the fire. Boxes are loose, so only the hottest of them must say so."""
        embedding, heat = self.pool(cells)
        fire = where.flatten(1).any(1)
        candidates = heat.masked_fill(~where & fire[:, None, None], -1e4).flatten(1).amax(1)
        logits = torch.stack([self.head(embedding)[:, 0], candidates])
        targets = (0.01 + 0.98 * fire.float()).expand_as(logits)
        elsewhere = functional.max_pool2d(where.float(), 3, 1, 1) == 0
        background = (functional.softplus(heat) * elsewhere).mean()
        return functional.binary_cross_entropy_with_logits(logits, targets) + background


class RgbDetector(Detector):
    """MobileNetV3-Large. Its last stage knows what things are, and the one before it sees smaller ones."""

    def __init__(self, width: int = 96) -> None:
        super().__init__(width)
        stages = load_stages(MOBILENET)
        self.early, self.middle, self.late = (
            nn.Sequential(*stages[:4]),
            nn.Sequential(*stages[4:6]),
            nn.Sequential(*stages[6:]),
        )
        self.fine, self.coarse = nn.Conv2d(112, width, 1), nn.Conv2d(960, width, 1)
        self.fine.weight.data *= 0.2
        self.dropout = nn.Dropout(0.2)
        self.register_buffer("mean", 255 * torch.tensor(IMAGENET_MEAN)[:, None, None])
        self.register_buffer("gain", 1 / (255 * torch.tensor(IMAGENET_STD)[:, None, None]))

    def cells(self, pixels: Tensor) -> Tensor:
        fine = self.middle(self.early((pixels.permute(0, 3, 1, 2).float() - self.mean) * self.gain))
        return self.merge(fine, self.late(fine))

    def merge(self, fine: Tensor, coarse: Tensor) -> Tensor:
        coarse = functional.interpolate(self.coarse(self.dropout(coarse)), scale_factor=2.0)
        return functional.relu(self.fine(fine) + coarse)


class ThermalDetector(Detector):
    """EfficientNet-B0's first three stages, beside each cell's own highest readings."""

    def __init__(self, width: int = 48) -> None:
        super().__init__(width)
        channels = len(CHANNELS["ir"])
        self.trunk = nn.Sequential(*load_stages(EFFICIENTNET)[:4])
        stem = self.trunk[0][0]
        grey = stem.weight.data.sum(1, keepdim=True)
        stem.weight = nn.Parameter(grey * torch.tensor([1, 0.3, 0.7, 0.3])[:, None, None])
        self.shapes, self.readings = nn.Conv2d(40, width, 1), nn.Conv2d(channels, width, 1)
        self.shapes.weight.data *= 0.1
        self.readings.weight.data *= 3

    def cells(self, pixels: Tensor) -> Tensor:
        scaled = (pixels.permute(0, 3, 1, 2).float() - NEUTRAL["ir"]) * (2 / STEPS_TO_ALARM)
        return functional.relu(self.shapes(self.trunk(scaled)) + self.readings(functional.max_pool2d(scaled, 8) - 1))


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
    model = onnx.load_from_string(file.getvalue())
    graph = model.graph
    for tensor in graph.initializer:
        if (values := numpy_helper.to_array(tensor)).size > 1024:
            name = tensor.name
            tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), f"{name}.half"))
            graph.node.insert(0, helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT))
    graph.initializer.extend(
        [
            numpy_helper.from_array(detector.head.weight.detach().numpy().T, WEIGHTS),
            numpy_helper.from_array(detector.head.bias.detach().numpy(), BIAS),
            numpy_helper.from_array(np.array([-1, 1], np.float32), "class_signs"),
        ]
    )
    graph.node.extend(
        [
            helper.make_node("Gemm", ["embedding", WEIGHTS, BIAS], ["logit"]),
            helper.make_node("Mul", ["logit", "class_signs"], ["logits"]),
            helper.make_node("Sigmoid", ["logits"], ["probabilities"]),
        ]
    )
    graph.output.insert(0, helper.make_tensor_value_info("probabilities", onnx.TensorProto.FLOAT, ["frames", 2]))
    onnx.checker.check_model(model)
    return bytes(model.SerializeToString())
