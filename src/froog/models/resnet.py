"""ResNet (He et al., 2015), with the stride in the 3 x 3 convolution. Keys are timm's and torchvision's."""

from __future__ import annotations

from collections.abc import Sequence

from froog import nn
from froog.core.tensor import Tensor
from froog.data import Preprocessing
from froog.models.classifier import Classifier
from froog.nn import functional as F


def _conv(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Conv2d:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
    nn.init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="relu")
    return conv


def _shortcut(inputs: int, outputs: int, stride: int) -> nn.Module:
    if inputs == outputs and stride == 1:
        return nn.Identity()
    return nn.Sequential(_conv(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs))


class BasicBlock(nn.Module):
    expansion = 1

    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = _conv(inputs, width, 3, stride), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = _conv(width, width, 3), nn.BatchNorm2d(width)
        self.downsample = _shortcut(inputs, width, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = F.relu(self.bn1(self.conv1(x)))
        return F.relu(self.bn2(self.conv2(y)) + self.downsample(x))


class Bottleneck(nn.Module):
    expansion = 4

    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        outputs = width * self.expansion
        self.conv1, self.bn1 = _conv(inputs, width, 1), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = _conv(width, width, 3, stride), nn.BatchNorm2d(width)
        self.conv3, self.bn3 = _conv(width, outputs, 1), nn.BatchNorm2d(outputs)
        self.downsample = _shortcut(inputs, outputs, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = F.relu(self.bn1(self.conv1(x)))
        y = F.relu(self.bn2(self.conv2(y)))
        return F.relu(self.bn3(self.conv3(y)) + self.downsample(x))


DEPTHS: dict[int, tuple[type[BasicBlock | Bottleneck], tuple[int, ...]]] = {
    18: (BasicBlock, (2, 2, 2, 2)),
    34: (BasicBlock, (3, 4, 6, 3)),
    50: (Bottleneck, (3, 4, 6, 3)),
    101: (Bottleneck, (3, 4, 23, 3)),
    152: (Bottleneck, (3, 8, 36, 3)),
}


class ResNet(Classifier):
    """An untrained ResNet of depth 18, 34, 50, 101 or 152: `(N, 3, H, W)` to `(N, classes)`.

    >>> froog.models.ResNet(18, classes=5)(froog.zeros((2, 3, 32, 32))).shape
    (2, 5)
    """

    _head = "fc"

    def __init__(self, depth: int = 18, classes: int | Sequence[str] = 1000) -> None:
        if depth not in DEPTHS:
            raise ValueError(f"ResNet: the depth is one of {', '.join(map(str, DEPTHS))}, not {depth!r}")
        super().__init__(classes, Preprocessing())
        self._options = {"depth": depth}
        block, counts = DEPTHS[depth]

        def stage(inputs: int, width: int, count: int, stride: int) -> nn.Sequential:
            first = block(inputs, width, stride)
            return nn.Sequential(first, *(block(width * block.expansion, width, 1) for _ in range(count - 1)))

        self.conv1, self.bn1 = _conv(3, 64, 7, stride=2), nn.BatchNorm2d(64)
        self.layer1 = stage(64, 64, counts[0], stride=1)
        self.layer2 = stage(64 * block.expansion, 128, counts[1], stride=2)
        self.layer3 = stage(128 * block.expansion, 256, counts[2], stride=2)
        self.layer4 = stage(256 * block.expansion, 512, counts[3], stride=2)
        self.fc = nn.Linear(512 * block.expansion, len(self.classes))

    def forward(self, x: Tensor) -> Tensor:  # (N, 3, 224, 224)
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(x))), 3, stride=2, padding=1)  # (N, 64, 56, 56)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))  # (N, 512 or 2048, 7, 7)
        return self.fc(x.mean(axis=(2, 3)))
