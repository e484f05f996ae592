"""Shapes, and operators that only move values."""

from __future__ import annotations

import itertools
import math

import numpy as np

import froog
from froog.core import dtypes
from froog.core import primitives as P
from froog.core.shapes import Shape
from froog.core.tensor import Tensor
from froog.functions.arguments import listed_axes, one_axis
from froog.onnx.operators.table import one_of, operator
from froog.onnx.values import Array, Quantized, Value, as_tensor, checked_shape, dtype_of


@operator("Shape")
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], np.int64)


@operator("Size")
def size_of(x: Value) -> Array:
    return np.array(x.size, np.int64)


@operator("ConstantOfShape")
def filled(shape: Shape, *, value: Array | None = None) -> Array:
    return np.broadcast_to(np.float32(0) if value is None else value.reshape(()), checked_shape(shape))


@operator("EyeLike")
def eye_like(x: Value, *, dtype: int = 0, k: int = 0) -> Array:
    rows, columns = x.shape
    return np.eye(rows, columns, k, dtype_of(dtype) if dtype else x.dtype)


@operator("Range")
def steps(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    first, last, step = start.item(), limit.item(), delta.item()
    (count,) = checked_shape([max(math.ceil((last - first) / step), 0)])
    return (first + np.arange(count) * step).astype(start.dtype)


@operator("Reshape")
def reshape(x: Tensor, shape: Shape, *, allowzero: int = 0) -> Tensor:
    return froog.reshape(x, tuple(size if size or allowzero else x.shape[i] for i, size in enumerate(shape)))


@operator("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return froog.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@operator("Squeeze")
def squeeze(x: Tensor, axes: Shape | None = None) -> Tensor:
    return froog.squeeze(x, axes or None)


@operator("Unsqueeze")
def unsqueeze(x: Tensor, axes: Shape) -> Tensor:
    return froog.expand_dims(x, axes)


@operator("Transpose")
def transpose(x: Value, *, perm: Shape | None = None, device: str) -> Value:
    if isinstance(x, Quantized) and perm != (0, 1):
        return x.T
    return froog.permute_dims(as_tensor(x, device), tuple(range(x.ndim))[::-1] if perm is None else perm)


@operator("Expand")
def expand(x: Tensor, shape: Shape) -> Tensor:
    return froog.broadcast_to(x, np.broadcast_shapes(x.shape, checked_shape(shape)))


@operator("Tile")
def tile(x: Tensor, repeats: Shape) -> Tensor:
    checked_shape(size * count for size, count in zip(x.shape, repeats, strict=True))
    return froog.tile(x, repeats)


@operator("Concat")
def concat(*parts: Tensor, axis: int) -> Tensor:
    return froog.concat([part for part in parts if part.shape != (0,)] or parts, axis)


@operator("Split")
def split(
    x: Tensor, split: Shape = (), *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> tuple[Tensor, ...]:
    length, count = x.shape[axis], num_outputs or outputs
    if split and (sum(split) != length or min(split) < 0):
        raise ValueError(f"parts of {split} do not add up to axis {axis} of {x.shape}")
    ends = itertools.accumulate(split or [math.ceil(length / count)] * count)
    return tuple(froog.split(x, list(ends)[:-1], axis))


@operator("Slice")
def slice_of(x: Tensor, starts: Shape, ends: Shape, axes: Shape = (), steps: Shape = ()) -> Tensor:
    key = [slice(None)] * x.ndim
    axes = listed_axes("axes", axes or range(len(starts)), x.ndim)
    for axis, start, end, step in zip(axes, starts, ends, steps or [1] * len(axes), strict=True):
        # Going backward from before the first cell, Python takes nothing and ONNX takes that cell.
        key[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(key)]


@operator("Pad")
def pad(
    x: Tensor, pads: Shape, value: Value = None, axes: Shape | None = None, *, mode: str = "constant"
) -> Tensor:
    one_of("mode", mode, "constant", "reflect", "edge", "wrap")
    axes, widths = listed_axes("axes", axes, x.ndim), [(0, 0)] * x.ndim
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        widths[axis] = before, after
    shape = checked_shape(size + sum(width) for size, width in zip(x.shape, widths))
    if mode == "constant" and any(size + min(width) < 0 for size, width in zip(x.shape, widths)):
        return x._filled(0, shape) + (0 if value is None else value)  # more is cut away than there is
    x = x[
        tuple(slice(max(-before, 0), size + min(after, 0)) for size, (before, after) in zip(x.shape, widths))
    ]
    widths = [(max(before, 0), max(after, 0)) for before, after in widths]
    if mode != "constant" or value is None or not math.prod(np.shape(value)):
        return froog.pad(x, widths, mode)
    if not isinstance(value, Tensor):
        return froog.pad(x, widths, constant_values=np.asarray(value).item())
    inside = froog.pad(P.broadcast(as_tensor(np.True_, x.device), shape=x.shape), widths)
    return froog.where(inside, froog.pad(x, widths), value.reshape(()))


@operator("Trilu")
def triangle(x: Tensor, k: int = 0, *, upper: int = 1) -> Tensor:
    return froog.triu(x, k) if upper else froog.tril(x, k)


@operator("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    one_of("mode", mode, "DCR", "CRD")
    (batch, depth, height, width), block = x.shape, (blocksize, blocksize)
    depth //= blocksize**2
    if mode == "DCR":
        x = x.reshape(batch, *block, depth, height, width).permute_dims(0, 3, 4, 1, 5, 2)
    else:
        x = x.reshape(batch, depth, *block, height, width).permute_dims(0, 1, 4, 2, 5, 3)
    return x.reshape(batch, depth, height * blocksize, width * blocksize)


@operator("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    one_of("mode", mode, "DCR", "CRD")
    batch, depth, height, width = x.shape
    x = x.reshape(batch, depth, height // blocksize, blocksize, width // blocksize, blocksize)
    x = x.permute_dims((0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return x.reshape(batch, depth * blocksize**2, height // blocksize, width // blocksize)


@operator("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    time = P.positions(x, one_axis("time_axis", time_axis, x.ndim))
    lengths = lengths.astype(dtypes.int64).reshape((-1,) + (1,) * (x.ndim - 1 - batch_axis))
    return froog.take_along_axis(x, froog.where(time < lengths, lengths - 1 - time, time), time_axis)
