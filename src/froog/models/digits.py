"""Two small networks for small images, such as handwritten digits."""

from __future__ import annotations

import math
from collections.abc import Sequence

from froog import nn
from froog.core.tensor import Tensor
from froog.data import Preprocessing
from froog.models.classifier import Classifier
from froog.nn import functional as F


class MLP(Classifier):
    """One hidden layer of 128 units, over images of `shape`, which is `(C, H, W)`.

    >>> froog.models.MLP()(froog.zeros((2, 1, 28, 28))).shape
    (2, 10)
    """

    _head = "fc2"

    def __init__(self, shape: Sequence[int] = (1, 28, 28), classes: int | Sequence[str] = 10) -> None:
        super().__init__(classes, _unnormalised(shape))
        self._options = {"shape": tuple(shape)}
        self.fc1 = nn.Linear(math.prod(shape), 128)
        self.fc2 = nn.Linear(128, len(self.classes))

    def forward(self, x: Tensor) -> Tensor:
        return self.fc2(F.relu(self.fc1(_rows(x))))


class ConvNet(Classifier):
    """Two rounds of 3 x 3 convolution, ReLU and pooling, then a linear layer. `shape` is `(C, H, W)`.

    >>> froog.models.ConvNet()(froog.zeros((2, 1, 28, 28))).shape
    (2, 10)
    """

    _head = "fc"

    def __init__(self, shape: Sequence[int] = (1, 28, 28), classes: int | Sequence[str] = 10) -> None:
        super().__init__(classes, _unnormalised(shape))
        self._options = {"shape": tuple(shape)}
        if min(shape[1:]) < 10:
            raise ValueError(f"ConvNet: images of shape {tuple(shape)} are under 10 x 10; use the MLP")
        height, width = (((side - 2) // 2 - 2) // 2 for side in shape[1:])
        self.conv1 = nn.Conv2d(shape[0], 32, 3)
        self.conv2 = nn.Conv2d(32, 64, 3)
        self.fc = nn.Linear(64 * height * width, len(self.classes))

    def forward(self, x: Tensor) -> Tensor:  # (N, 1, 28, 28)
        x = F.max_pool2d(F.relu(self.conv1(x)), 2)  # (N, 32, 13, 13)
        x = F.max_pool2d(F.relu(self.conv2(x)), 2)  # (N, 64, 5, 5)
        return self.fc(_rows(x))


def _rows(x: Tensor) -> Tensor:
    return x.reshape((x.shape[0], math.prod(x.shape[1:])))


def _unnormalised(shape: Sequence[int]) -> Preprocessing:
    channels, height, width = shape
    if channels not in (1, 3):
        raise ValueError(f"images of shape {tuple(shape)} have {channels} channels; they need 1 or 3")
    return Preprocessing((height, width), 1.0, (0.0,) * channels, (1.0,) * channels, squash=True)
