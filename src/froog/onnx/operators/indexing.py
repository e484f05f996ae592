"""Reading and writing at positions that are themselves tensors."""

from __future__ import annotations

import math

import numpy as np

import froog
from froog.core import dtypes
from froog.core import primitives as P
from froog.core.shapes import Shape
from froog.core.tensor import Tensor
from froog.functions.arguments import one_axis
from froog.nn import functional as F
from froog.onnx.operators.table import one_of, operator
from froog.onnx.values import Array, Quantized, Value, along, as_tensor, checked_shape, like


def _checked(index: Tensor, size: int) -> Tensor:
    return P.check_index(index.astype(dtypes.int64), size=size, what="index")


def _flat_index(tuples: Tensor, sizes: Shape) -> Tensor:
    """(..., K) positions along K axes as (...) positions along those axes flattened."""
    flat = froog.broadcast_to(like(tuples, 0, dtypes.int64), tuples.shape[:-1])
    for axis, size in enumerate(sizes):
        flat = flat * size + _checked(tuples[..., axis], size)
    return flat


def _corner(x: Tensor, shape: Shape, axis: int) -> tuple[slice, ...]:
    """The part of `x` that an index of `shape` reaches: it may be smaller on the other axes."""
    return tuple(slice(None if other == axis % x.ndim else size) for other, size in enumerate(shape))


@operator("Gather")
def gather(x: Value, indices: Tensor, *, axis: int = 0) -> Tensor:
    if isinstance(x, Quantized) and not x.is_transposed and axis == 0:
        return F.embedding(_checked(indices, x.shape[0]), x.weight)
    return froog.take(as_tensor(x, indices.device), indices, axis)


@operator("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return froog.take_along_axis(x[_corner(x, indices.shape, axis)], indices, axis)


@operator("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    end = batch_dims + indices.shape[-1]
    batch, sizes, rest = x.shape[:batch_dims], x.shape[batch_dims:end], x.shape[end:]
    rows = _flat_index(indices, sizes).reshape(*batch, math.prod(indices.shape[batch_dims:-1]), 1)
    picked = froog.take_along_axis(x.reshape(*batch, math.prod(sizes), math.prod(rest)), rows, batch_dims)
    return picked.reshape(indices.shape[:-1] + rest)


def _scatter(x: Tensor, index: Tensor, updates: Tensor, axis: int, reduction: str) -> Tensor:
    one_of("reduction", reduction, "none", "add", "mean", "mul", "max", "min")
    if reduction not in ("mean", "mul"):
        return froog.scatter(x, index, updates, axis, reduce=None if reduction == "none" else reduction)
    if reduction == "mean":
        wide = dtypes.promote(x.dtype, dtypes.float32 if dtypes.is_float(x.dtype) else dtypes.int64)
        old, new = x.astype(wide), updates.astype(wide)
        total = P.scatter(old, index, new, axis=axis, add=True)
        count = P.scatter(old._filled(1), index, new._filled(1), axis=axis, add=True)
        return (total / count if dtypes.is_float(wide) else total // count).astype(x.dtype)
    hits = froog.expand_dims(index, axis) == froog.expand_dims(P.positions(x, axis), axis + 1)
    factors = froog.where(hits, froog.expand_dims(updates, axis), like(x, 1))
    return x * froog.prod(factors, axis + 1, dtype=x.dtype)


@operator("Scatter")
@operator("ScatterElements")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    axis, corner = one_axis("axis", axis, x.ndim), _corner(x, indices.shape, axis)
    part = x[corner]
    if indices.shape != updates.shape or part.shape != (
        *indices.shape[:axis],
        x.shape[axis],
        *indices.shape[axis + 1 :],
    ):
        raise ValueError(f"indices {indices.shape} and updates {updates.shape} do not fit data {x.shape}")
    result = x._alias()
    result[corner] = _scatter(part, _checked(indices, x.shape[axis]), updates, axis, reduction)
    return result


@operator("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    sizes, width = x.shape[: indices.shape[-1]], math.prod(x.shape[indices.shape[-1] :])
    rows = _flat_index(indices, sizes)
    index = froog.broadcast_to(rows.reshape(rows.size, 1), (rows.size, width))
    table = x.reshape(math.prod(sizes), width)
    return _scatter(table, index, updates.reshape(index.shape), 0, reduction).reshape(x.shape)


@operator("TensorScatter")
def write_to_cache(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    one_of("mode", mode, "linear", "circular")
    index = P.positions(update, one_axis("axis", axis, cache.ndim))
    index = index if starts is None else index + along(starts, 0, cache.ndim)
    return scatter_elements(
        cache, index % cache.shape[axis] if mode == "circular" else index, update, axis=axis
    )


@operator("OneHot")
def one_hot(indices: Tensor, depth: int, values: Tensor, *, axis: int = -1) -> Tensor:
    checked_shape((*indices.shape, depth))
    labels = froog.expand_dims(indices.astype(dtypes.int64), axis)
    classes = like(labels, along(np.arange(depth), axis, labels.ndim))
    return froog.where((labels == classes) | (labels == classes - depth), values[1], values[0])


# The shapes of these results depend on the data.


@operator("NonZero")
def nonzero(x: Array) -> Array:
    return np.array(np.nonzero(np.atleast_1d(x)), np.int64)


@operator("Compress")
def compress(x: Tensor, condition: Array, *, axis: int | None = None) -> Tensor:
    return froog.take(x, np.flatnonzero(condition), axis)


@operator("Unique")
def unique(x: Array, *, axis: int | None = None, sorted: int = 1) -> tuple[Array, ...]:
    keys = x.astype(np.float32) if x.dtype.name == "bfloat16" else x
    _, first, inverse, counts = np.unique(keys, True, True, True, axis)
    order = np.arange(len(first)) if sorted else np.argsort(first)
    return np.take(x, first[order], axis), first[order], np.argsort(order)[inverse.reshape(-1)], counts[order]
