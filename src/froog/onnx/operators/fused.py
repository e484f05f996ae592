"""The nodes that `fusions` makes. `NotImplemented` leaves the work to the nodes that one stands for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import froog
from froog.core import dtypes
from froog.core.shapes import Shape
from froog.core.tensor import Tensor
from froog.functions.arguments import broadcasts, listed_axes
from froog.nn import functional as F
from froog.onnx.operators.reductions import log_softmax
from froog.onnx.operators.table import operator
from froog.onnx.values import Value, as_tensor, like


def _number(value: Value, ndim: int) -> float | None:
    """The one number in a constant that leaves the shape of a tensor with `ndim` axes as it is."""
    is_number = isinstance(value, np.ndarray) and value.size == 1 and value.ndim <= ndim
    return float(value.item()) if is_number else None


def _apart(x: Value, factor: Value, device: str) -> tuple[Tensor, float]:
    """`x * factor` as a tensor and a number."""
    if factor is None:
        return as_tensor(x, device), 1.0
    for tensor, other in (x, factor), (factor, x):
        if (number := _number(other, tensor.ndim)) is not None:
            return as_tensor(tensor, device), number
    return as_tensor(x, device) * as_tensor(factor, device), 1.0


@operator("froog.Attention")
def attention(
    q: Value,
    keys: Value,
    v: Tensor,
    q_factor: Value = None,
    k_factor: Value = None,
    factor: Value = None,
    divisor: Value = None,
    bias: Tensor | None = None,
    shown: Tensor | None = None,
    hidden: Tensor | None = None,
    fill: Value = None,
    *,
    axis: int,
) -> Any:
    (q, q_scale), (keys, k_scale) = _apart(q, q_factor, v.device), _apart(keys, k_factor, v.device)
    times, over = (1.0 if x is None else _number(x, q.ndim) for x in (factor, divisor))
    alike = q.ndim >= 2 and q.ndim == keys.ndim == v.ndim and q.shape[:-2] == keys.shape[:-2] == v.shape[:-2]
    if not alike or axis not in (-1, q.ndim - 1) or not times or not over or not q.size * keys.size:
        return NotImplemented
    if hidden is not None:
        shown = ~hidden
    if shown is not None:
        lowest = _number(fill, q.ndim)
        if lowest is None or lowest > -1e30:  # only then is adding it the same as putting it in place
            return NotImplemented
        hiding = froog.where(shown, like(q, 0), like(q, lowest))
        bias = hiding if bias is None else hiding + bias
    if bias is not None and not broadcasts(bias.shape, q.shape[:-1] + keys.shape[-1:]):
        return NotImplemented
    return F.scaled_dot_product_attention(q, keys.mT, v, bias, scale=q_scale * k_scale * times / over)


def _common_axes(x: Tensor, reductions: Sequence[dict[str, Any]], axes: Sequence[Shape]) -> Shape | None:
    """The axes of `x` that all the reductions run over and keep, if they agree."""
    listed = [each["axes"] for each in reductions if "axes" in each] + [each for each in axes if each]
    kept = all(each.get("keepdims", 1) for each in reductions)
    if len(listed) != len(reductions) or not kept or not x.size or not dtypes.is_float(x.dtype):
        return None
    distinct = {tuple(sorted(listed_axes("axes", each, x.ndim))) for each in listed}
    return distinct.pop() or None if len(distinct) == 1 else None


def _normalized_shape(x: Tensor, axes: Shape | None) -> Shape | None:
    """The sizes of `axes`, if those are the last ones."""
    return x.shape[axes[0] :] if axes and axes[0] + len(axes) == x.ndim else None


@operator("froog.LayerNorm")
def layer_norm(
    x: Tensor,
    eps: Value,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    axes: Shape = (),
    other_axes: Shape = (),
    *,
    reductions: Any,
) -> Any:
    shape, epsilon = (
        _normalized_shape(x, _common_axes(x, reductions, [axes, other_axes])),
        _number(eps, x.ndim),
    )
    if shape is None or epsilon is None:
        return NotImplemented
    if all(part is None or part.shape == shape for part in (weight, bias)):
        return F.layer_norm(x, shape, weight, bias, epsilon)
    y = F.layer_norm(x, shape, eps=epsilon)
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


@operator("froog.RMSNorm")
def rms_norm(x: Tensor, eps: Value, axes: Shape = (), *, reductions: Any) -> Any:
    shape, epsilon = _normalized_shape(x, _common_axes(x, reductions, [axes])), _number(eps, x.ndim)
    return NotImplemented if shape is None or epsilon is None else F.rms_norm(x, shape, eps=epsilon)


@operator("froog.Gelu")
def gelu(x: Tensor) -> Tensor:
    return F.gelu(x)


@operator("froog.LogSoftmax")
def fused_log_softmax(x: Tensor, axes: Shape = (), other_axes: Shape = (), *, reductions: Any) -> Any:
    common = _common_axes(x, reductions, [axes, other_axes])
    return NotImplemented if common is None else log_softmax(x, common)
