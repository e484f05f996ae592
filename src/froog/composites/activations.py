"""Activations, computed in at least float32."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from froog.composites.composite import Composite
from froog.core import primitives as P
from froog.core import shapes
from froog.core.autograd import Pullbacks, Result
from froog.core.dispatch import context
from froog.core.tensor import Tensor
from froog.functions.arguments import wide


def _activation(forward: Callable[..., Tensor], backward: Callable[..., Tensor]) -> Composite:
    fused = Composite(backward, shapes.elementwise, None)

    def rule(out: Result, x: Tensor, **options: Any) -> Pullbacks:
        return lambda g: (backward if context.recording else fused)(g, x, **options)

    return Composite(forward, shapes.elementwise, rule)


def _silu(x: Tensor) -> Tensor:
    return (wide(x) * P.sigmoid(wide(x))).astype(x.dtype)


def _silu_backward(g: Tensor, x: Tensor) -> Tensor:
    x = wide(x)
    gate = P.sigmoid(x)
    return (wide(g) * (gate * (1 + x * (1 - gate)))).astype(g.dtype)


# (1 + tanh(u)) / 2 is sigmoid(2u), which costs less.
_LINEAR, _CUBIC = 2 * math.sqrt(2 / math.pi), 2 * math.sqrt(2 / math.pi) * 0.044715


def _gelu_gate(x: Tensor, tanh: bool) -> Tensor:
    return P.sigmoid(x * (x * x * _CUBIC + _LINEAR)) if tanh else P.erf(x * math.sqrt(0.5)) * 0.5 + 0.5


def _gelu(x: Tensor, tanh: bool) -> Tensor:
    return (wide(x) * _gelu_gate(wide(x), tanh)).astype(x.dtype)


def _gelu_backward(g: Tensor, x: Tensor, tanh: bool) -> Tensor:
    x = wide(x)
    gate = _gelu_gate(x, tanh)
    if tanh:
        slope = gate * (1 - gate) * (x * x * (3 * _CUBIC) + _LINEAR)
    else:
        slope = P.exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi))
    return (wide(g) * (gate + x * slope)).astype(g.dtype)


silu = _activation(_silu, _silu_backward)
gelu = _activation(_gelu, _gelu_backward)
