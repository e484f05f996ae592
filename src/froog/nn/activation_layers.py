"""Activations as layers."""

from __future__ import annotations

from typing import Any

from froog.core.tensor import Tensor
from froog.nn import activations
from froog.nn.init import _parameter
from froog.nn.module import Module


class _Plain(Module):
    def __init__(self, inplace: bool = False) -> None:
        pass


class ReLU(_Plain):
    """max(x, 0). Keeps any shape.

    >>> round(nn.ReLU()([-1.0, 2.0]).tolist()[0], 2)
    0.0
    """

    def forward(self, x: Any) -> Tensor:
        return activations.relu(x)


class ReLU6(_Plain):
    """x, kept between 0 and 6. Keeps any shape.

    >>> round(nn.ReLU6()([-1.0, 2.0]).tolist()[0], 2)
    0.0
    """

    def forward(self, x: Any) -> Tensor:
        return activations.relu6(x)


class Hardtanh(Module):
    """x, kept between two bounds. Keeps any shape.

    >>> round(nn.Hardtanh()([-1.0, 2.0]).tolist()[0], 2)
    -1.0
    """

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        self.min_val = min_val
        self.max_val = max_val

    def forward(self, x: Any) -> Tensor:
        return activations.hardtanh(x, self.min_val, self.max_val)


class LeakyReLU(Module):
    """x where it is positive, else a small share of it. Keeps any shape.

    >>> round(nn.LeakyReLU()([-1.0, 2.0]).tolist()[0], 2)
    -0.01
    """

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self.negative_slope = negative_slope

    def forward(self, x: Any) -> Tensor:
        return activations.leaky_relu(x, self.negative_slope)


class ELU(Module):
    """x where it is positive, else alpha (exp(x) - 1). Keeps any shape.

    >>> round(nn.ELU()([-1.0, 2.0]).tolist()[0], 2)
    -0.63
    """

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self.alpha = alpha

    def forward(self, x: Any) -> Tensor:
        return activations.elu(x, self.alpha)


class SELU(_Plain):
    """ELU, scaled to keep mean 0 and variance 1. Keeps any shape.

    >>> round(nn.SELU()([-1.0, 2.0]).tolist()[0], 2)
    -1.11
    """

    def forward(self, x: Any) -> Tensor:
        return activations.selu(x)


class GELU(Module):
    """x times the normal distribution function, or its "tanh" approximation. Keeps any shape.

    >>> round(nn.GELU()([-1.0, 2.0]).tolist()[0], 2)
    -0.16
    """

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, x: Any) -> Tensor:
        return activations.gelu(x, self.approximate)


class SiLU(_Plain):
    """x sigmoid(x). Keeps any shape.

    >>> round(nn.SiLU()([-1.0, 2.0]).tolist()[0], 2)
    -0.27
    """

    def forward(self, x: Any) -> Tensor:
        return activations.silu(x)


class Mish(_Plain):
    """x tanh(softplus(x)). Keeps any shape.

    >>> round(nn.Mish()([-1.0, 2.0]).tolist()[0], 2)
    -0.3
    """

    def forward(self, x: Any) -> Tensor:
        return activations.mish(x)


class Sigmoid(Module):
    """1 / (1 + exp(-x)). Keeps any shape.

    >>> round(nn.Sigmoid()([-1.0, 2.0]).tolist()[0], 2)
    0.27
    """

    def forward(self, x: Any) -> Tensor:
        return activations.sigmoid(x)


class LogSigmoid(Module):
    """log(sigmoid(x)), without overflow. Keeps any shape.

    >>> round(nn.LogSigmoid()([-1.0, 2.0]).tolist()[0], 2)
    -1.31
    """

    def forward(self, x: Any) -> Tensor:
        return activations.logsigmoid(x)


class Tanh(Module):
    """The hyperbolic tangent. Keeps any shape.

    >>> round(nn.Tanh()([-1.0, 2.0]).tolist()[0], 2)
    -0.76
    """

    def forward(self, x: Any) -> Tensor:
        return activations.tanh(x)


class Softplus(Module):
    """log(1 + exp(beta x)) / beta, or x itself past the threshold. Keeps any shape.

    >>> round(nn.Softplus()([-1.0, 2.0]).tolist()[0], 2)
    0.31
    """

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        self.beta = beta
        self.threshold = threshold

    def forward(self, x: Any) -> Tensor:
        return activations.softplus(x, self.beta, self.threshold)


class Hardsigmoid(_Plain):
    """relu6(x + 3) / 6. Keeps any shape.

    >>> round(nn.Hardsigmoid()([-1.0, 2.0]).tolist()[0], 2)
    0.33
    """

    def forward(self, x: Any) -> Tensor:
        return activations.hardsigmoid(x)


class Hardswish(_Plain):
    """x hardsigmoid(x). Keeps any shape.

    >>> round(nn.Hardswish()([-1.0, 2.0]).tolist()[0], 2)
    -0.33
    """

    def forward(self, x: Any) -> Tensor:
        return activations.hardswish(x)


class Softmax(Module):
    """Positive shares that add up to 1 along `dim`. Keeps any shape.

    >>> round(nn.Softmax()([-1.0, 2.0]).tolist()[0], 2)
    0.05
    """

    def __init__(self, dim: int = -1) -> None:
        self.dim = dim

    def forward(self, x: Any) -> Tensor:
        return activations.softmax(x, self.dim)


class LogSoftmax(Module):
    """The log of the softmax along `dim`, without overflow. Keeps any shape.

    >>> round(nn.LogSoftmax()([-1.0, 2.0]).tolist()[0], 2)
    -3.05
    """

    def __init__(self, dim: int = -1) -> None:
        self.dim = dim

    def forward(self, x: Any) -> Tensor:
        return activations.log_softmax(x, self.dim)


class GLU(Module):
    """The first half of axis `dim` times the sigmoid of the second: (..., 2D) gives (..., D).

    >>> nn.GLU()([4.0, 0.0]).tolist()
    [2.0]
    """

    def __init__(self, dim: int = -1) -> None:
        self.dim = dim

    def forward(self, x: Any) -> Tensor:
        return activations.glu(x, self.dim)


class PReLU(Module):
    """Leaky ReLU of (N, C, ...) that learns one slope, or one for each channel.

    >>> nn.PReLU()(froog.Tensor([-4, 2])).tolist()
    [-1.0, 2.0]
    """

    def __init__(self, num_parameters: int = 1, init: float = 0.25) -> None:
        self.num_parameters = num_parameters
        self.weight = _parameter(num_parameters, value=init)

    def forward(self, x: Any) -> Tensor:
        return activations.prelu(x, self.weight)
