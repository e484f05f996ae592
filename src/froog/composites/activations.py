"""Activations, computed in at least float32."""

from __future__ import annotations

import math

from froog.composites.composite import composite
from froog.core import primitives as P
from froog.core.autograd import Pullbacks, Result
from froog.core.tensor import Tensor
from froog.functions.arguments import wide


@composite
def silu(x: Tensor) -> Tensor:
    return (wide(x) * P.sigmoid(wide(x))).astype(x.dtype)


@silu.gradient
def _silu_gradient(out: Result, x: Tensor) -> Pullbacks:
    return lambda g: silu_backward(g, x)


@composite
def silu_backward(g: Tensor, x: Tensor) -> Tensor:
    x = wide(x)
    gate = P.sigmoid(x)
    return (wide(g) * (gate * (1 + x * (1 - gate)))).astype(g.dtype)


# (1 + tanh(u)) / 2 is sigmoid(2u), which costs less.
_LINEAR, _CUBIC = 2 * math.sqrt(2 / math.pi), 2 * math.sqrt(2 / math.pi) * 0.044715


def _gelu_gate(x: Tensor, tanh: bool) -> Tensor:
    return P.sigmoid(x * (x * x * _CUBIC + _LINEAR)) if tanh else P.erf(x * math.sqrt(0.5)) * 0.5 + 0.5


@composite
def gelu(x: Tensor, tanh: bool) -> Tensor:
    return (wide(x) * _gelu_gate(wide(x), tanh)).astype(x.dtype)


@gelu.gradient
def _gelu_gradient(out: Result, x: Tensor, tanh: bool) -> Pullbacks:
    return lambda g: gelu_backward(g, x, tanh=tanh)


@composite
def gelu_backward(g: Tensor, x: Tensor, tanh: bool) -> Tensor:
    x = wide(x)
    gate = _gelu_gate(x, tanh)
    if tanh:
        slope = gate * (1 - gate) * (x * x * (3 * _CUBIC) + _LINEAR)
    else:
        slope = P.exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi))
    return (wide(g) * (gate + x * slope)).astype(g.dtype)
