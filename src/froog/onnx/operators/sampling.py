"""Reading an image between its cells, at places that are themselves tensors."""

from __future__ import annotations

import functools
import math

import numpy as np

import froog
from froog.core.shapes import Shape
from froog.core.tensor import Tensor
from froog.functions.arguments import wide
from froog.nn import sampling
from froog.nn.sampling import interpolated_parts
from froog.onnx.operators.convolution import with_bias
from froog.onnx.operators.table import choose, operator
from froog.onnx.operators.windows import window_of
from froog.onnx.values import like


@operator("GridSample")
def grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    modes = {
        "nearest": "nearest",
        "linear": "bilinear",
        "bilinear": "bilinear",
        "cubic": "bicubic",
        "bicubic": "bicubic",
    }
    return sampling.grid_sample(
        x, grid, choose("mode", mode, modes), padding_mode, bool(align_corners)
    ).astype(x.dtype)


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
