"""Convolutions with any number of axes."""

from __future__ import annotations

import math

import froog
from froog.composites.pooling import added_up
from froog.core.shapes import Shape
from froog.core.tensor import Tensor
from froog.nn import _convolving
from froog.nn._checks import lowered
from froog.nn._convolving import Geometry
from froog.onnx.operators.movement import pad
from froog.onnx.operators.table import operator
from froog.onnx.operators.windows import Window, shared_out, window_of
from froog.onnx.values import along


def convolve(x: Tensor, w: Tensor, window: Window, groups: int) -> Tensor:
    return _convolving.convolve(x, w, Geometry(window.stride, window.padding, window.dilation), groups)


def _spread(x: Tensor, w: Tensor, window: Window, groups: int) -> Tensor:
    """The transposed convolution, before any of its border is cut away."""
    extent = tuple((n - 1) * step + reach for n, step, reach in zip(x.shape[2:], window.stride, window.spans))
    geometry = Geometry(window.stride, ((0, 0),) * len(extent), window.dilation)
    return _convolving.convolve_transposed(x, w, extent, geometry, groups)


def with_bias(y: Tensor, bias: Tensor | None) -> Tensor:
    return y if bias is None else y + along(bias.astype(y.dtype), 1, y.ndim)


@operator("Conv")
def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Shape = (),
    group: int = 1,
    kernel_shape: Shape = (),
    pads: Shape = (),
    strides: Shape = (),
) -> Tensor:
    window = window_of(x.shape[2:], w.shape[2:], strides, pads, dilations, auto_pad)
    x, w = lowered("Conv", x, w)
    return with_bias(convolve(x, w, window, group), bias)


@operator("ConvTranspose")
def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Shape = (),
    group: int = 1,
    kernel_shape: Shape = (),
    output_padding: Shape = (),
    output_shape: Shape = (),
    pads: Shape = (),
    strides: Shape = (),
) -> Tensor:
    rank, window = x.ndim - 2, window_of(x.shape[2:], w.shape[2:], strides, pads, dilations, auto_pad)
    if x.shape[1] != w.shape[0] or group < 1 or x.shape[1] % group:
        raise ValueError(f"input {x.shape} does not fit weight {w.shape} in {group} groups")
    x, w = lowered("ConvTranspose", x, w)
    y, cuts, extra = _spread(x, w, window, group), window.padding, output_padding or (0,) * rank
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape[-rank:] or [length * step for length, step in zip(x.shape[2:], window.stride)]
        totals = [length + more - size for length, more, size in zip(y.shape[2:], extra, wanted)]
        cuts = tuple(shared_out(total, auto_pad) if total > 0 else (0, total) for total in totals)
    widths = (*(-before for before, _ in cuts), *(more - after for (_, after), more in zip(cuts, extra)))
    return with_bias(pad(y, widths, axes=tuple(range(2, x.ndim))), bias)


@operator("Col2Im")
def columns_to_image(
    x: Tensor, extent: Shape, block: Shape, *, dilations: Shape = (), pads: Shape = (), strides: Shape = ()
) -> Tensor:
    window = window_of(extent, block, strides, pads, dilations)
    lead, counts = (x.shape[0], x.shape[1] // math.prod(block)), window.counts(extent)
    taps = froog.swapaxes(x.reshape(*lead, math.prod(block), x.shape[2]), 2, 3).reshape(lead + counts + block)
    return added_up(taps, lead + extent, window.stride, window.padding, window.dilation)
