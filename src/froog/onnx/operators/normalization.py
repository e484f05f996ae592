"""Norms, on froog's fused ones."""

from __future__ import annotations

from typing import Any

import froog
from froog.core.tensor import Tensor
from froog.functions.arguments import wide
from froog.nn import functional as F
from froog.onnx.operators.table import one_of, operator
from froog.onnx.values import along


@operator("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Tensor | tuple[Tensor, ...]:
    if not spatial or x.ndim == 1:  # each cell has its own statistics
        return (x - mean) / froog.sqrt(variance + epsilon) * scale + bias
    if not training_mode:
        return F.batch_norm(x, mean, variance, scale, bias, eps=epsilon)
    axes = (0, *range(2, x.ndim))
    seen = froog.mean(wide(x), axes), froog.var(wide(x), axes)
    y = (x - along(seen[0], 1, x.ndim)) * along(scale / froog.sqrt(seen[1] + epsilon), 1, x.ndim)
    running = [
        (old * momentum + new * (1 - momentum)).astype(old.dtype) for old, new in zip((mean, variance), seen)
    ]
    return (y + along(bias, 1, x.ndim)).astype(x.dtype), *running


@operator("LayerNormalization")
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int,
) -> Any:
    shape = x.shape[axis:]
    if outputs > 1 or scale.shape != shape or bias is not None and bias.shape != shape:
        return NotImplemented
    return F.layer_norm(x, shape, scale, bias, epsilon)


@operator("RMSNormalization")
def rms_norm(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    return (F.rms_norm(x, x.shape[axis:], eps=epsilon) * scale).astype(scale.dtype)


@operator("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return F.group_norm(x, x.shape[1], scale, bias, epsilon)


@operator("GroupNormalization")
def group_norm(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    # Before opset 21, there is one scale and one bias for each group.
    scale, bias = (froog.repeat(part, x.shape[1] // part.size) for part in (scale, bias))
    return F.group_norm(x, num_groups, scale, bias, epsilon)


@operator("LpNormalization")
def lp_norm(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    one_of("p", p, 1, 2)
    total = froog.sum(abs(wide(x)) if p == 1 else wide(x).square(), axis, keepdims=True)
    total = froog.where(total == 0, 1, total)
    return (x / (total if p == 1 else total.sqrt())).astype(x.dtype)
