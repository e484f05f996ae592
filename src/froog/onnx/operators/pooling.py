"""Pools with any number of axes."""

from __future__ import annotations

import functools
import math

import numpy as np

import froog
from froog.composites import pooling
from froog.core import dtypes
from froog.core.shapes import Shape
from froog.core.tensor import Tensor
from froog.functions.arguments import wide
from froog.onnx.operators.indexing import scatter_elements
from froog.onnx.operators.table import operator
from froog.onnx.operators.windows import Window, window_of
from froog.onnx.values import checked_shape, like


def _window_sums(x: Tensor, window: Window) -> Tensor:
    cells = pooling.window_cells(wide(x), *window, value=0)
    return froog.sum(cells, tuple(range(x.ndim, cells.ndim)))


@operator("MaxPool")
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Shape,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Shape = (),
    pads: Shape = (),
    storage_order: int = 0,
    strides: Shape = (),
    outputs: int,
) -> Tensor | tuple[Tensor, Tensor]:
    extent = x.shape[2:]
    window = window_of(extent, kernel_shape, strides, pads, dilations, auto_pad)
    window = window.rounded_up(extent) if ceil_mode else window
    best, winners = pooling.max_pool(x, **window._asdict())
    if outputs == 1:
        return best
    numbers = np.arange(math.prod(extent)).reshape(extent, order="F" if storage_order else "C")
    cells = pooling.window_cells(like(x, numbers[None, None], dtypes.int64), *window, value=0)
    within = froog.take_along_axis(froog.flatten(cells, x.ndim), winners[..., None], -1)[..., 0]
    planes = np.arange(math.prod(x.shape[:2])).reshape(x.shape[:2] + (1,) * len(extent))
    return best, within + planes * math.prod(extent)


@operator("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Shape,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Shape = (),
    pads: Shape = (),
    strides: Shape = (),
) -> Tensor:
    extent = x.shape[2:]
    given = window_of(extent, kernel_shape, strides, pads, dilations, auto_pad)
    window = given.rounded_up(extent) if ceil_mode else given
    overhangs = any(a[1] > b[1] for a, b in zip(window.padding, given.padding))
    if overhangs and count_include_pad and max(window.dilation) > 1:
        raise NotImplementedError(
            "ONNX and its runtimes disagree on dilations with ceil_mode and count_include_pad"
        )
    counted = []  # how many cells of each window count, along each axis
    for length, count, taps, step, (before, after), gap in zip(extent, window.counts(extent), *given):
        cells = np.arange(count)[:, None] * step + np.arange(taps) * gap - before
        low, high = (-before, length + after) if count_include_pad else (0, length)
        counted.append(((low <= cells) & (cells < high)).sum(1))
    divisor = np.maximum(functools.reduce(np.multiply.outer, counted), 1).astype(float)
    uniform = divisor.size and divisor.min() == divisor.max()
    return (_window_sums(x, window) / (float(divisor.max()) if uniform else divisor)).astype(x.dtype)


@operator("LpPool")
def lp_pool(
    x: Tensor,
    *,
    kernel_shape: Shape,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Shape = (),
    p: int = 2,
    pads: Shape = (),
    strides: Shape = (),
) -> Tensor:
    window = window_of(x.shape[2:], kernel_shape, strides, pads, dilations, auto_pad)
    window = window.rounded_up(x.shape[2:]) if ceil_mode else window
    return (_window_sums(abs(wide(x)) ** p, window) ** (1 / p)).astype(x.dtype)


@operator("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return froog.mean(x, tuple(range(2, x.ndim)), keepdims=True)


@operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return froog.max(x, tuple(range(2, x.ndim)), keepdims=True)


@operator("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return (froog.sum(abs(wide(x)) ** p, tuple(range(2, x.ndim)), keepdims=True) ** (1 / p)).astype(x.dtype)


@operator("MaxUnpool")
def max_unpool(
    x: Tensor,
    indices: Tensor,
    wanted: Shape = (),
    *,
    kernel_shape: Shape,
    pads: Shape = (),
    strides: Shape = (),
) -> Tensor:
    axes = zip(x.shape[2:], *window_of(x.shape[2:], kernel_shape, strides, pads, ()))
    shape = x.shape[:2] + tuple((n - 1) * step + taps - sum(width) for n, taps, step, width, _ in axes)
    shape = checked_shape(wanted or shape)
    zeros = x._filled(0, (math.prod(shape),))
    return scatter_elements(zeros, indices.reshape(-1), x.reshape(-1)).reshape(shape)


@operator("LRN")
def local_response_norm(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    window = Window((size,), (1,), (((size - 1) // 2, size // 2),), (1,))
    squares = froog.moveaxis(_window_sums(froog.moveaxis(wide(x).square(), 1, -1), window), -1, 1)
    return (x / (bias + squares * (alpha / size)) ** beta).astype(x.dtype)
