"""Reductions, running totals, softmax and sorting."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import froog
from froog.core import dtypes
from froog.core.shapes import Shape
from froog.core.tensor import Tensor
from froog.functions.arguments import listed_axes, one_axis, wide
from froog.onnx.operators.table import operator
from froog.onnx.values import along, like


def limits(dtype: dtypes.DType) -> tuple[Any, Any]:
    if dtype == dtypes.boolean:
        return False, True
    return (-math.inf, math.inf) if dtypes.is_float(dtype) else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _extreme(largest: bool, x: Tensor, axes: Shape, keepdims: bool) -> Tensor:
    if not x.size:  # the largest of nothing is the lowest value that there is
        shape = froog.sum(x, axes, keepdims=keepdims).shape
        return froog.broadcast_to(like(x, limits(x.dtype)[not largest]), shape)
    return (froog.max if largest else froog.min)(x, axes, keepdims=keepdims)


def _precise(x: Tensor) -> Tensor:
    return wide(x) if dtypes.is_float(x.dtype) else x.astype(dtypes.float64)


_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "Sum": froog.sum,
    "Prod": froog.prod,
    "Max": functools.partial(_extreme, True),
    "Min": functools.partial(_extreme, False),
    "Mean": lambda x, axes, keepdims: froog.mean(_precise(x), axes, keepdims=keepdims),
    "L1": lambda x, axes, keepdims: froog.sum(abs(x), axes, keepdims=keepdims),
    "L2": lambda x, axes, keepdims: froog.sum(_precise(x).square(), axes, keepdims=keepdims).sqrt(),
    "SumSquare": lambda x, axes, keepdims: froog.sum(x * x, axes, keepdims=keepdims),
    "LogSum": lambda x, axes, keepdims: froog.sum(_precise(x), axes, keepdims=keepdims).log(),
    "LogSumExp": lambda x, axes, keepdims: (
        froog.logsumexp(_precise(x), axes, keepdims=keepdims) if x.size else _extreme(True, x, axes, keepdims)
    ),
}


def _reduce(
    function: Any, x: Tensor, axes: Shape = (), *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Tensor:
    # With no axes to reduce, what the operator does to each value, such as squaring it, still happens.
    axes = listed_axes("axes", axes if axes or noop_with_empty_axes else None, x.ndim)
    return function(x, axes, keepdims=bool(keepdims)).astype(x.dtype)


def _position(
    function: Any, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Tensor:
    if select_last_index:
        return x.shape[axis] - 1 - function(froog.flip(x, axis), axis, keepdims=bool(keepdims))
    return function(x, axis, keepdims=bool(keepdims))


def _running(function: Any, x: Tensor, axis: int, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    axis = one_axis("axis", axis, x.ndim)
    totals = function(
        froog.flip(x, axis) if reverse else x, axis, dtype=x.dtype, include_initial=bool(exclusive)
    )
    totals = totals[(slice(None),) * axis + (slice(x.shape[axis]),)]
    return froog.flip(totals, axis) if reverse else totals


def _hardmax(x: Tensor, axis: int) -> Tensor:
    positions = like(x, along(np.arange(x.shape[axis]), axis, x.ndim), dtypes.int64)
    return (froog.argmax(x, axis, keepdims=True) == positions).astype(x.dtype)


def log_softmax(x: Tensor, axis: Any) -> Tensor:
    """The peak's own 1 is kept out of the sum, so that a log-probability just below 0 keeps its digits."""
    if not x.size:
        return x
    shifted = wide(x) - froog.max(wide(x), axis, keepdims=True).detach()
    is_peak = (shifted == 0).astype(shifted.dtype)
    others = froog.sum(shifted.exp() - is_peak, axis, keepdims=True)
    return (shifted - froog.log1p(others + (froog.sum(is_peak, axis, keepdims=True) - 1))).astype(x.dtype)


def _along_axis(function: Any, x: Tensor, *, axis: int = -1) -> Tensor:
    return function(x, axis)


def _from_axis_on(function: Any, x: Tensor, *, axis: int = 1) -> Tensor:
    """Before opset 13, all axes from `axis` on count as one."""
    return function(froog.flatten(x, axis), -1).reshape(x.shape)


for _name, _function in _REDUCTIONS.items():
    operator(f"Reduce{_name}")(functools.partial(_reduce, _function))
for _name, _function in {"Softmax": froog.softmax, "LogSoftmax": log_softmax, "Hardmax": _hardmax}.items():
    operator(_name)(functools.partial(_from_axis_on, _function))
    operator(_name, 13)(functools.partial(_along_axis, _function))
operator("ArgMax")(functools.partial(_position, froog.argmax))
operator("ArgMin")(functools.partial(_position, froog.argmin))
operator("CumSum")(functools.partial(_running, froog.cumulative_sum))
operator("CumProd")(functools.partial(_running, froog.cumulative_prod))


@operator("TopK")
def top_k(x: Tensor, k: int, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, ...]:
    return tuple(froog.topk(x, k, axis, largest=bool(largest)))
