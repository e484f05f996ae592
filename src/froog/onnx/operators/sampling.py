"""Reading an image between its cells, at places that are themselves tensors."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

import froog
from froog.core import dtypes
from froog.core.shapes import Shape
from froog.core.tensor import Tensor
from froog.functions.arguments import wide
from froog.onnx.operators.convolution import with_bias
from froog.onnx.operators.resizing import cubic
from froog.onnx.operators.table import choose, one_of, operator
from froog.onnx.operators.windows import window_of
from froog.onnx.values import like


def _reflected(at: Tensor, size: int, align_corners: bool) -> Tensor:
    low, span = (0.0, size - 1) if align_corners else (-0.5, size)
    return low + span - abs((at - low) % (2 * span) - span) if span else at * 0


def _taps(at: Tensor, size: int, mode: str, padding: str, align_corners: bool) -> list[tuple[Tensor, Tensor]]:
    """The cells along one axis that a place mixes, each with its weight."""
    if mode != "cubic" and padding != "zeros":
        at = froog.clip(_reflected(at, size, align_corners) if padding == "reflection" else at, 0, size - 1)
    base, taps = (froog.round(at) if mode == "nearest" else froog.floor(at)).detach(), []
    for offset in {"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}[mode]:
        cell = base + offset
        distance = at - cell if offset <= 0 else cell - at
        weight = (
            like(at, 1)
            if mode == "nearest"
            else 1 - distance
            if mode == "linear"
            else cubic(distance, -0.75, froog.where)
        )
        if padding == "zeros":
            weight = froog.where((cell >= 0) & (cell < size), weight, 0)
        elif padding == "reflection":
            cell = _reflected(cell, size, align_corners)
        cell = froog.where(cell > 0, froog.minimum(cell, size - 1), 0)  # also for a place that is NaN
        taps.append((cell.astype(dtypes.int64), weight))
    return taps


def interpolated_parts(
    x: Tensor,
    places: Sequence[Tensor],
    mode: str = "linear",
    padding: str = "zeros",
    align_corners: bool = False,
) -> list[Tensor]:
    """The terms, each (N, C, P), that add up to `x` (N, C, ...) at `places`, an (N, P) for each axis."""
    extent, flat, parts = x.shape[2:], froog.flatten(x, 2), []
    axes = [_taps(at, size, mode, padding, align_corners) for at, size in zip(places, extent, strict=True)]
    for corner in itertools.product(*axes):
        index, weight = corner[0]
        for size, (cell, share) in zip(extent[1:], corner[1:]):
            index, weight = index * size + cell, weight * share
        weight = froog.broadcast_to(weight, index.shape)
        parts.append(froog.take_along_axis(flat, index[:, None], 2) * weight[:, None])
    return parts


@operator("GridSample")
def grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    modes = {
        "nearest": "nearest",
        "linear": "linear",
        "bilinear": "linear",
        "cubic": "cubic",
        "bicubic": "cubic",
    }
    one_of("padding_mode", padding_mode, "zeros", "border", "reflection")
    shares = froog.unstack((wide(froog.flatten(grid, 1, -2)) + 1) / 2, -1)[::-1]  # the grid has x before y
    places = [at * (size - 1) if align_corners else at * size - 0.5 for at, size in zip(shares, x.shape[2:])]
    parts = interpolated_parts(x, places, choose("mode", mode, modes), padding_mode, bool(align_corners))
    return functools.reduce(froog.add, parts).reshape(x.shape[:2] + grid.shape[1:-1]).astype(x.dtype)


@operator("DeformConv")
def deformable_conv(
    x: Tensor,
    w: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Shape = (),
    group: int = 1,
    kernel_shape: Shape = (),
    offset_group: int = 1,
    pads: Shape = (),
    strides: Shape = (),
) -> Tensor:
    window, counts = window_of(x.shape[2:], w.shape[2:], strides, pads, dilations), offsets.shape[2:]
    rank, taps, cells, images = (
        len(counts),
        math.prod(window.size),
        math.prod(counts),
        x.shape[0] * offset_group,
    )
    offsets = wide(offsets).reshape(images, taps, rank, cells)
    tap, cell = np.indices(window.size).reshape(rank, taps, 1), np.indices(counts).reshape(rank, 1, cells)
    places = [
        froog.flatten(offsets[:, :, axis] + like(offsets, cell[axis] * step + tap[axis] * gap - before), 1)
        for axis, (_, step, (before, _), gap) in enumerate(zip(*window))
    ]
    met = functools.reduce(froog.add, interpolated_parts(x.reshape(images, -1, *x.shape[2:]), places))
    met = met if mask is None else met * mask.reshape(images, 1, taps * cells)
    y = w.reshape(group, w.shape[0] // group, -1) @ met.reshape(x.shape[0], group, -1, cells)
    return with_bias(y.reshape(x.shape[0], w.shape[0], *counts).astype(x.dtype), bias)
