"""Max pooling. `window` is size, stride, padding and dilation, over the last axes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from froog.composites.composite import composite
from froog.core import dtypes
from froog.core import primitives as P
from froog.core.autograd import Pullbacks, Result
from froog.core.shapes import Shape
from froog.core.tensor import Tensor


def window_cells(
    x: Tensor, size: Shape, stride: Shape, padding: Any, dilation: Shape, value: float
) -> Tensor:
    """(..., H, W) as (..., rows, columns, *size)."""
    lead = x.ndim - len(size)
    starts, padded = with_padding(x.shape, padding)
    if padded != x.shape:
        x = P.pad(x, starts=starts, steps=(1,) * x.ndim, shape=padded, value=value)
    spread = P.windows(x, size=span(size, dilation), stride=stride)
    steps = (1,) * (lead + len(size)) + dilation
    return P.slice(spread, starts=(0,) * spread.ndim, steps=steps, shape=spread.shape[: x.ndim] + size)


def added_up(taps: Tensor, shape: Shape, stride: Shape, padding: Any, dilation: Shape) -> Tensor:
    """The adjoint of `window_cells`: each cell of `shape` is the sum of the taps that lie on it."""
    counts, size = taps.shape[: len(shape)], taps.shape[len(shape) :]
    steps = (1,) * len(shape) + dilation
    taps = P.pad(taps, starts=(0,) * taps.ndim, steps=steps, shape=counts + span(size, dilation), value=0)
    starts, padded = with_padding(shape, padding)
    total = P.overlap_add(taps, stride=stride, shape=padded)
    return P.slice(total, starts=starts, steps=(1,) * len(shape), shape=shape)


def span(size: Shape, dilation: Shape) -> Shape:
    return tuple((taps - 1) * gap + 1 for taps, gap in zip(size, dilation))


def with_padding(shape: Shape, padding: Any) -> tuple[Shape, Shape]:
    pads = [(0, 0)] * (len(shape) - len(padding)) + list(padding)
    return tuple(before for before, _ in pads), tuple(size + sum(pad) for size, pad in zip(shape, pads))


def _tap_numbers(like: Tensor, size: Shape) -> Tensor:
    return P.reshape(P.iota(like._scalar(0, dtypes.int32), shape=(math.prod(size),)), shape=size)


def _is_winner(winners: Tensor, size: Shape) -> Tensor:
    return P.reshape(winners, shape=winners.shape + (1,) * len(size)) == _tap_numbers(winners, size)


@composite
def max_pool(x: Tensor, size: Shape, **window: Any) -> tuple[Tensor, Tensor]:
    """The largest value in each window, and the number of the first cell that holds it."""
    lowest = -math.inf if dtypes.is_float(x.dtype) else np.iinfo(x.dtype).min
    taps = window_cells(x, size, **window, value=lowest)
    axes, shape = tuple(range(x.ndim, taps.ndim)), taps.shape[: x.ndim]
    best, numbers = P.max(taps, axes=axes), _tap_numbers(x, size)
    first = P.min(P.where((taps == best) | (taps != taps), numbers, numbers._scalar(numbers.size)), axes=axes)
    return P.reshape(best, shape=shape), P.reshape(first, shape=shape)


@max_pool.gradient
def _max_pool_gradient(out: Result, x: Tensor, **window: Any) -> Pullbacks:
    shape, winners = x.shape, out()[1]
    return lambda g: max_unpool(g[0], winners, shape=shape, **window)


@composite
def max_unpool(
    g: Tensor, winners: Tensor, shape: Shape, size: Shape, stride: Shape, padding: Any, dilation: Shape
) -> Tensor:
    """Each value goes to the cell that won its window."""
    taps = P.where(_is_winner(winners, size), P.reshape(g, shape=g.shape + (1,) * len(size)), g._scalar(0))
    return added_up(taps, shape, stride, padding, dilation)


@max_unpool.gradient
def _max_unpool_gradient(
    out: Result, y: Tensor, winners: Tensor, shape: Shape, size: Shape, **window: Any
) -> Pullbacks:
    def from_winners(g: Tensor) -> Tensor:
        taps = P.where(_is_winner(winners, size), window_cells(g, size, **window, value=0), g._scalar(0))
        return P.reshape(P.sum(taps, axes=tuple(range(g.ndim, taps.ndim))), shape=winners.shape)

    return from_winners, None
