"""EfficientNet (Tan and Le, 2019): one network, scaled in width, depth and resolution. Keys are timm's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import froog
from froog import nn
from froog.core.tensor import Tensor
from froog.data import Preprocessing
from froog.models.classifier import Classifier
from froog.nn import functional as F

VARIANTS = {  # width, depth, resolution, dropout
    "b0": (1.0, 1.0, 224, 0.2),
    "b1": (1.0, 1.1, 240, 0.2),
    "b2": (1.1, 1.2, 260, 0.3),
    "b3": (1.2, 1.4, 300, 0.3),
    "b4": (1.4, 1.8, 380, 0.4),
    "b5": (1.6, 2.2, 456, 0.4),
    "b6": (1.8, 2.6, 528, 0.5),
    "b7": (2.0, 3.1, 600, 0.5),
    "b8": (2.2, 3.6, 672, 0.5),
    "l2": (4.3, 5.3, 800, 0.5),
    "lite0": (1.0, 1.0, 224, 0.2),  # B0 with ReLU6, and without squeeze-and-excitation
}

STAGES = (  # of B0: expansion, kernel, stride, channels, blocks
    (1, 3, 1, 16, 1),
    (6, 3, 2, 24, 2),
    (6, 5, 2, 40, 2),
    (6, 3, 2, 80, 3),
    (6, 5, 1, 112, 3),
    (6, 5, 2, 192, 4),
    (6, 3, 1, 320, 1),
)


def scaled_channels(channels: int, width: float) -> int:
    """The nearest multiple of 8 that loses no more than a tenth."""
    rounded = max(8, int(channels * width + 4) // 8 * 8)
    return rounded + 8 if rounded < 0.9 * channels * width else rounded


def blocks_in_stages(variant: str) -> list[int]:
    return [math.ceil(blocks * VARIANTS[variant][1]) for *_, blocks in STAGES]


@dataclass(frozen=True)
class Style:
    """The details in which checkpoints differ."""

    tensorflow: bool
    lite: bool

    def conv(self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> nn.Conv2d:
        padding: int | str = "same" if self.tensorflow and stride > 1 else kernel // 2
        conv = nn.Conv2d(inputs, outputs, kernel, stride, padding, groups=groups, bias=False)
        nn.init.normal_(conv.weight, std=math.sqrt(2 * groups / (kernel * kernel * outputs)))
        return conv

    def norm(self, channels: int) -> nn.BatchNorm2d:
        return nn.BatchNorm2d(channels, eps=1e-3 if self.tensorflow else 1e-5)

    def activate(self, x: Tensor) -> Tensor:
        return F.relu6(x) if self.lite else F.silu(x)

    def gate(self, channels: int, squeezed: int) -> nn.Module:
        return nn.Identity() if self.lite else SqueezeExcite(channels, squeezed)


class SqueezeExcite(nn.Module):
    """Scales each channel by a gate that has seen the whole image."""

    def __init__(self, channels: int, squeezed: int) -> None:
        super().__init__()
        self.conv_reduce = nn.Conv2d(channels, squeezed, 1)
        self.conv_expand = nn.Conv2d(squeezed, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        summary = x.mean(axis=(2, 3), keepdims=True)  # (N, C, 1, 1)
        return x * F.sigmoid(self.conv_expand(F.silu(self.conv_reduce(summary))))


class Block(nn.Module):
    """A branch, added to its input where their shapes agree. Training drops it for some of the images."""

    def __init__(self, style: Style, is_residual: bool, drop_rate: float) -> None:
        super().__init__()
        self.style, self.is_residual, self.drop_rate = style, is_residual, drop_rate

    def branch(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        y = self.branch(x)
        if not self.is_residual:
            return y
        if self.training and self.drop_rate:
            kept = froog.random.bernoulli(1 - self.drop_rate, (y.shape[0], 1, 1, 1), device=y.device)
            y = y * (kept.astype(y.dtype) / (1 - self.drop_rate))
        return x + y


class SeparableBlock(Block):
    """Filter each channel alone, gate, then mix the channels."""

    def __init__(self, style: Style, inputs: int, outputs: int, kernel: int, drop_rate: float) -> None:
        super().__init__(style, inputs == outputs, drop_rate)
        self.conv_dw, self.bn1 = style.conv(inputs, inputs, kernel, groups=inputs), style.norm(inputs)
        self.se = style.gate(inputs, inputs // 4)
        self.conv_pw, self.bn2 = style.conv(inputs, outputs), style.norm(outputs)

    def branch(self, x: Tensor) -> Tensor:
        x = self.style.activate(self.bn1(self.conv_dw(x)))
        return self.bn2(self.conv_pw(self.se(x)))


class InvertedBlock(Block):
    """The same, after expanding to several times as many channels."""

    def __init__(
        self, style: Style, inputs: int, wide: int, outputs: int, kernel: int, stride: int, drop_rate: float
    ) -> None:
        super().__init__(style, inputs == outputs and stride == 1, drop_rate)
        self.conv_pw, self.bn1 = style.conv(inputs, wide), style.norm(wide)
        self.conv_dw, self.bn2 = style.conv(wide, wide, kernel, stride, groups=wide), style.norm(wide)
        self.se = style.gate(wide, inputs // 4)
        self.conv_pwl, self.bn3 = style.conv(wide, outputs), style.norm(outputs)

    def branch(self, x: Tensor) -> Tensor:
        x = self.style.activate(self.bn1(self.conv_pw(x)))
        x = self.style.activate(self.bn2(self.conv_dw(x)))
        return self.bn3(self.conv_pwl(self.se(x)))


class EfficientNet(Classifier):
    """An untrained EfficientNet, "b0" to "b8", "l2" or "lite0": `(N, 3, H, W)` to `(N, classes)`.

    `tensorflow=True` is for weights that were trained there: it pads at the bottom and right first, and
    its batch-norm epsilon is 1e-3 instead of 1e-5. `stochastic_depth` is the chance that training skips
    the last block; earlier blocks are skipped less often. `dropout` defaults to the paper's.

    >>> froog.models.EfficientNet("b0", classes=5).eval()(froog.zeros((1, 3, 32, 32))).shape
    (1, 5)
    """

    _head = "classifier"

    def __init__(
        self,
        variant: str = "b0",
        classes: int | Sequence[str] = 1000,
        *,
        tensorflow: bool = False,
        dropout: float | None = None,
        stochastic_depth: float = 0.2,
    ) -> None:
        variant = str(variant).lower()
        if variant not in VARIANTS:
            raise ValueError(f"EfficientNet: the variant is one of {', '.join(VARIANTS)}, not {variant!r}")
        width, _, resolution, usual_dropout = VARIANTS[variant]
        super().__init__(classes, Preprocessing((resolution, resolution), resolution / (resolution + 32)))
        self._options = {
            "variant": variant,
            "tensorflow": tensorflow,
            "dropout": dropout,
            "stochastic_depth": stochastic_depth,
        }
        self.style = style = Style(tensorflow, lite=variant.startswith("lite"))

        channels = scaled_channels(32, width)
        self.conv_stem, self.bn1 = style.conv(3, channels, 3, stride=2), style.norm(channels)
        counts = blocks_in_stages(variant)
        drop_rates = (stochastic_depth * index / sum(counts) for index in range(sum(counts)))
        stages = []
        for (expansion, kernel, stride, unscaled, _), count in zip(STAGES, counts):
            outputs = scaled_channels(unscaled, width)
            blocks: list[Block] = []
            for _ in range(count):
                rate, wide = next(drop_rates), channels * expansion
                if expansion == 1:
                    blocks.append(SeparableBlock(style, channels, outputs, kernel, rate))
                else:
                    blocks.append(InvertedBlock(style, channels, wide, outputs, kernel, stride, rate))
                channels, stride = outputs, 1
            stages.append(nn.Sequential(*blocks))
        self.blocks = nn.Sequential(*stages)
        features = scaled_channels(1280, width)
        self.conv_head, self.bn2 = style.conv(channels, features), style.norm(features)
        self.dropout = nn.Dropout(usual_dropout if dropout is None else dropout)
        self.classifier = nn.Linear(features, len(self.classes))

    def forward(self, x: Tensor) -> Tensor:  # B0: (N, 3, 224, 224)
        x = self.style.activate(self.bn1(self.conv_stem(x)))  # (N, 32, 112, 112)
        x = self.blocks(x)  # (N, 320, 7, 7)
        x = self.style.activate(self.bn2(self.conv_head(x)))  # (N, 1280, 7, 7)
        return self.classifier(self.dropout(x.mean(axis=(2, 3))))
