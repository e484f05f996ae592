"""Reading an image between its cells, at places that are themselves tensors."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

import froog
from froog.core import dtypes
from froog.core.tensor import Tensor
from froog.functions.arguments import wide
from froog.nn._checks import expect_shape, floats, narrowed, one_of, sizes, view
from froog.nn.resizing import cubic

_OFFSETS = {"nearest": [0], "bilinear": [0, 1], "bicubic": [-1, 0, 1, 2]}


def _reflected(at: Tensor, size: int, align_corners: bool) -> Tensor:
    low, span = (0.0, size - 1) if align_corners else (-0.5, size)
    return low + span - abs((at - low) % (2 * span) - span) if span else at * 0


def _taps(at: Tensor, size: int, mode: str, padding: str, align_corners: bool) -> list[tuple[Tensor, Tensor]]:
    """The cells along one axis that a place mixes, each with its weight."""
    if mode != "bicubic" and padding != "zeros":
        at = _reflected(at, size, align_corners) if padding == "reflection" else at
        at = froog.where(at <= 0, 0, froog.minimum(at, size - 1))
    base, taps = (froog.round(at) if mode == "nearest" else froog.floor(at)).detach(), []
    for offset in _OFFSETS[mode]:
        cell = base + offset
        distance = at - cell if offset <= 0 else cell - at
        if mode == "bicubic":
            weight = cubic(distance, -0.75, froog.where)
        else:
            weight = 1 - distance if mode == "bilinear" else at._scalar(1)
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
    mode: str = "bilinear",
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


def grid_sample(
    x: Any, grid: Any, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None
) -> Tensor:
    """Read (N, C, H, W) at the points (x, y) of `grid`, (N, H', W', 2), which gives (N, C, H', W').

    The image spans -1 to 1. Volumes work alike, with points (x, y, z). `mode` is "bilinear", "nearest" or
    "bicubic". Beyond the edge lie "zeros", the "border" or a "reflection".

    >>> F.grid_sample(froog.Tensor([[[[1, 2], [3, 4]]]]), froog.zeros((1, 1, 1, 2))).tolist()
    [[[[2.5]]]]
    """
    name = "grid_sample"
    (x,), (grid,) = floats(name, x), floats(name, grid)
    one_of(name, "mode", mode, *_OFFSETS)
    one_of(name, "padding_mode", padding_mode, "zeros", "border", "reflection")
    fits = x.ndim == grid.ndim > 2 and (grid.shape[0], grid.shape[-1]) == (x.shape[0], x.ndim - 2)
    if not fits or 0 in x.shape[2:]:
        raise ValueError(
            f"{name}: input {x.shape} and grid {grid.shape} must be (N, C, H, W) and (N, H', W', 2), or "
            f"(N, C, D, H, W) and (N, D', H', W', 3)"
        )
    shares = froog.unstack((wide(froog.flatten(grid, 1, -2)) + 1) / 2, -1)[::-1]  # the grid has x before y
    places = [at * (size - 1) if align_corners else at * size - 0.5 for at, size in zip(shares, x.shape[2:])]
    parts = interpolated_parts(wide(x), places, mode, padding_mode, bool(align_corners))
    return narrowed(view(functools.reduce(operator.add, parts), *x.shape[:2], *grid.shape[1:-1]), x.dtype)


def affine_grid(theta: Any, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid with which `grid_sample` applies the maps `theta`, (N, 2, 3), for a result of `size`.

    `size` is (N, C, H, W), or (N, C, D, H, W) with maps of (N, 3, 4).

    >>> F.affine_grid(froog.Tensor([[[1, 0, 0], [0, 1, 0]]]), (1, 1, 1, 2)).tolist()
    [[[[-0.5, 0.0], [0.5, 0.0]]]]
    """
    (theta,) = floats("affine_grid", theta)
    if len(size) not in (4, 5):
        raise ValueError(f"affine_grid: size must be (N, C, H, W) or (N, C, D, H, W), not {size}")
    batch, _, *extent = sizes("affine_grid", "size", size, len(size))
    rank = len(extent)
    expect_shape("affine_grid", "theta", theta, (batch, rank, rank + 1))
    lines = [np.linspace(-1, 1, n) * (1 if align_corners and n > 1 else (n - 1) / n) for n in extent]
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(extent)], -1)
    return view(theta._scalar(points.reshape(-1, rank + 1)) @ theta.mT, batch, *extent, rank)
