# mypy: disable-error-code="misc"
"""ImageNet backbones, assembled from their published weights with batch normalisation folded in.

Both are stacks of inverted residual blocks, and the weights' shapes say nearly all about them. Building them here
keeps torchvision, which is several gigabytes, out of the rebuild.
"""

from dataclasses import dataclass
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn

STAGE_STRIDES = (1, 2, 2, 2, 1, 2, 1)
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Backbone:
    repository: str
    revision: str
    activations: tuple[Any, ...]  # of the stem, then of each stage
    squeeze: Any
    gate: Any


MOBILENET = Backbone(
    "timm/mobilenetv3_large_100.ra_in1k",
    "96f46a1c52932f27492dff66c72378eb99b443a7",
    (nn.Hardswish, *[nn.ReLU] * 3, *[nn.Hardswish] * 4),
    nn.ReLU,
    nn.Hardsigmoid,
)
EFFICIENTNET = Backbone(
    "timm/efficientnet_b0.ra_in1k", "1b5383e5f79cc0f7fc067e372f8f26a5fa73f26a", (nn.SiLU,) * 8, nn.SiLU, nn.Sigmoid
)


class _Residual(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x)


class _Excitation(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * super().forward(x)


def load_stages(backbone: Backbone) -> list[nn.Sequential]:
    """The stem, then the seven stages."""
    weights = load_file(hf_hub_download(backbone.repository, "model.safetensors", revision=backbone.revision))
    stages = [nn.Sequential(_convolution(weights, "conv_stem", "bn1", 2), backbone.activations[0]())]
    for stage, stride in enumerate(STAGE_STRIDES):
        names = sorted({".".join(key.split(".")[:3]) for key in weights if key.startswith(f"blocks.{stage}.")})
        activation = backbone.activations[stage + 1]
        blocks = (_block(weights, name, 1 if n else stride, activation, backbone) for n, name in enumerate(names))
        stages.append(nn.Sequential(*blocks))
    return stages


def _block(weights: dict[str, Any], name: str, stride: int, activation: Any, backbone: Backbone) -> nn.Module:
    if f"{name}.conv.weight" in weights:
        return nn.Sequential(_convolution(weights, f"{name}.conv", f"{name}.bn1"), activation())
    steps = ["conv_pw", "conv_dw", "conv_pwl"] if f"{name}.conv_pwl.weight" in weights else ["conv_dw", "conv_pw"]
    layers: list[nn.Module] = []
    for number, step in enumerate(steps, 1):
        layers.append(_convolution(weights, f"{name}.{step}", f"{name}.bn{number}", stride if step == "conv_dw" else 1))
        if number < len(steps):
            layers.append(activation())
        if step == "conv_dw" and f"{name}.se.conv_reduce.weight" in weights:
            reduce, expand = (_convolution(weights, f"{name}.se.conv_{part}") for part in ("reduce", "expand"))
            layers.append(_Excitation(nn.AdaptiveAvgPool2d(1), reduce, backbone.squeeze(), expand, backbone.gate()))
    keeps_shape = stride == 1 and layers[0].in_channels == layers[-1].out_channels
    return _Residual(*layers) if keeps_shape else nn.Sequential(*layers)


def _convolution(weights: dict[str, Any], name: str, norm: str | None = None, stride: int = 1) -> nn.Conv2d:
    kernel = weights[f"{name}.weight"]
    if norm:
        scale = weights[f"{norm}.weight"] / (weights[f"{norm}.running_var"] + 1e-5).sqrt()
        kernel = kernel * scale[:, None, None, None]
        bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
    else:
        bias = weights[f"{name}.bias"]
    outputs, inputs, size, _ = kernel.shape
    groups = outputs if name.endswith("conv_dw") else 1
    layer = nn.Conv2d(inputs * groups, outputs, size, stride, size // 2, groups=groups)
    layer.weight.data, layer.bias.data = kernel, bias
    return layer
