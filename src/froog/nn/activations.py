"""Activations. `inplace` is accepted and has no effect: tensors are values, and `jit` reuses memory."""

from __future__ import annotations

from typing import Any

from froog.composites import activations
from froog.composites import softmax as softmaxes
from froog.core import primitives as P
from froog.core.tensor import Tensor
from froog.functions import reductions
from froog.functions.arguments import one_axis, wide
from froog.functions.manipulation import split
from froog.nn._checks import floats, narrowed, one_of, view


def relu(x: Any, inplace: bool = False) -> Tensor:
    """max(x, 0). Keeps any shape.

    >>> [round(y, 2) for y in F.relu([-1.0, 2.0]).tolist()]
    [0.0, 2.0]
    """
    (x,) = floats("relu", x)
    return P.relu(x)


def relu6(x: Any, inplace: bool = False) -> Tensor:
    """x, kept between 0 and 6. Keeps any shape.

    >>> [round(y, 2) for y in F.relu6([-1.0, 2.0]).tolist()]
    [0.0, 2.0]
    """
    (x,) = floats("relu6", x)
    return hardtanh(x, 0, 6)


def hardtanh(x: Any, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """x, kept between two bounds. Keeps any shape.

    >>> [round(y, 2) for y in F.hardtanh([-1.0, 2.0]).tolist()]
    [-1.0, 1.0]
    """
    (x,) = floats("hardtanh", x)
    return P.where(x <= min_val, x._scalar(min_val), P.where(x >= max_val, x._scalar(max_val), x))


def leaky_relu(x: Any, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """x where it is positive, else a small share of it. Keeps any shape.

    >>> [round(y, 2) for y in F.leaky_relu([-1.0, 2.0]).tolist()]
    [-0.01, 2.0]
    """
    (x,) = floats("leaky_relu", x)
    return P.where(x > 0, x, x * negative_slope)


def elu(x: Any, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """x where it is positive, else alpha (exp(x) - 1). Keeps any shape.

    >>> [round(y, 2) for y in F.elu([-1.0, 2.0]).tolist()]
    [-0.63, 2.0]
    """
    (x,) = floats("elu", x)
    return P.where(x > 0, x, P.expm1(P.where(x > 0, x._scalar(0), x)) * alpha)


def selu(x: Any, inplace: bool = False) -> Tensor:
    """ELU, scaled to keep mean 0 and variance 1. Keeps any shape.

    >>> [round(y, 2) for y in F.selu([-1.0, 2.0]).tolist()]
    [-1.11, 2.1]
    """
    (x,) = floats("selu", x)
    return elu(x, 1.6732632423543772) * 1.0507009873554805


def gelu(x: Any, approximate: str = "none") -> Tensor:
    """x times the normal distribution function, or its "tanh" approximation. Keeps any shape.

    >>> [round(y, 2) for y in F.gelu([-1.0, 2.0]).tolist()]
    [-0.16, 1.95]
    """
    (x,) = floats("gelu", x)
    one_of("gelu", "approximate", approximate, "none", "tanh")
    return activations.gelu(x, tanh=approximate == "tanh")


def silu(x: Any, inplace: bool = False) -> Tensor:
    """x sigmoid(x). Keeps any shape.

    >>> [round(y, 2) for y in F.silu([-1.0, 2.0]).tolist()]
    [-0.27, 1.76]
    """
    (x,) = floats("silu", x)
    return activations.silu(x)


def mish(x: Any, inplace: bool = False) -> Tensor:
    """x tanh(softplus(x)). Keeps any shape.

    >>> [round(y, 2) for y in F.mish([-1.0, 2.0]).tolist()]
    [-0.3, 1.94]
    """
    (x,) = floats("mish", x)
    return x * P.tanh(softplus(x))


def sigmoid(x: Any) -> Tensor:
    """1 / (1 + exp(-x)). Keeps any shape.

    >>> [round(y, 2) for y in F.sigmoid([-1.0, 2.0]).tolist()]
    [0.27, 0.88]
    """
    (x,) = floats("sigmoid", x)
    return P.sigmoid(x)


def logsigmoid(x: Any) -> Tensor:
    """log(sigmoid(x)), without overflow. Keeps any shape.

    >>> [round(y, 2) for y in F.logsigmoid([-1.0, 2.0]).tolist()]
    [-1.31, -0.13]
    """
    (x,) = floats("logsigmoid", x)
    negative = x < 0
    return P.where(negative, x, x._scalar(0)) - P.log1p(P.exp(P.where(negative, x, -x)))


def tanh(x: Any) -> Tensor:
    """The hyperbolic tangent. Keeps any shape.

    >>> [round(y, 2) for y in F.tanh([-1.0, 2.0]).tolist()]
    [-0.76, 0.96]
    """
    (x,) = floats("tanh", x)
    return P.tanh(x)


def softplus(x: Any, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """log(1 + exp(beta x)) / beta, or x itself past the threshold. Keeps any shape.

    >>> [round(y, 2) for y in F.softplus([-1.0, 2.0]).tolist()]
    [0.31, 2.13]
    """
    (x,) = floats("softplus", x)
    return P.where(x * beta > threshold, x, logsigmoid(x * -beta) * (-1 / beta))


def hardsigmoid(x: Any, inplace: bool = False) -> Tensor:
    """relu6(x + 3) / 6. Keeps any shape.

    >>> [round(y, 2) for y in F.hardsigmoid([-1.0, 2.0]).tolist()]
    [0.33, 0.83]
    """
    (x,) = floats("hardsigmoid", x)
    return relu6(x + 3) * (1 / 6)


def hardswish(x: Any, inplace: bool = False) -> Tensor:
    """x hardsigmoid(x). Keeps any shape.

    >>> [round(y, 2) for y in F.hardswish([-1.0, 2.0]).tolist()]
    [-0.33, 1.67]
    """
    (x,) = floats("hardswish", x)
    return x * hardsigmoid(x)


def softmax(x: Any, dim: int = -1) -> Tensor:
    """Positive shares that add up to 1 along `dim`. Keeps any shape.

    >>> [round(y, 2) for y in F.softmax([-1.0, 2.0]).tolist()]
    [0.05, 0.95]
    """
    (x,) = floats("softmax", x)
    return narrowed(reductions.softmax(wide(x), dim), x.dtype)


def log_softmax(x: Any, dim: int = -1) -> Tensor:
    """The log of the softmax along `dim`, without overflow. Keeps any shape.

    >>> [round(y, 2) for y in F.log_softmax([-1.0, 2.0]).tolist()]
    [-3.05, -0.05]
    """
    (x,) = floats("log_softmax", x)
    return narrowed(softmaxes.log_softmax(wide(x), axis=one_axis("log_softmax", dim, x.ndim)), x.dtype)


def swish(x: Any) -> Tensor:
    """froog 0.5's name for `silu`. Keeps any shape.

    >>> nn.swish(froog.Tensor([0])).tolist()
    [0.0]
    """
    return silu(x)


def glu(x: Any, dim: int = -1) -> Tensor:
    """The first half of axis `dim` times the sigmoid of the second: (..., 2D) gives (..., D).

    >>> F.glu([4.0, 0.0]).tolist()
    [2.0]
    """
    (x,) = floats("glu", x)
    axis = one_axis("glu", dim, x.ndim)
    if x.shape[axis] % 2:
        raise ValueError(f"glu: axis {dim} of shape {x.shape} must have an even size")
    value, gate = split(x, 2, axis)
    return value * P.sigmoid(gate)


def prelu(x: Any, weight: Any) -> Tensor:
    """Leaky ReLU of (N, C, ...) with slopes `weight`, (1,) or (C,).

    >>> F.prelu(froog.Tensor([-2, 2]), froog.Tensor([0.5])).tolist()
    [-1.0, 2.0]
    """
    x, weight = floats("prelu", x, weight)
    if weight.size != 1 and weight.shape != x.shape[1:2]:
        raise ValueError(f"prelu: slopes of shape {weight.shape} do not fit the channels of {x.shape}")
    shape = () if weight.size == 1 else (weight.size,) + (1,) * (x.ndim - 2)
    return P.where(x > 0, x, x * view(weight, *shape))
