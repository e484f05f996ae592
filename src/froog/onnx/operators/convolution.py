"""Convolutions with any number of axes, built on the primitive that has two."""

from __future__ import annotations

import math

import froog
from froog.core import primitives as P
from froog.core.shapes import Shape
from froog.core.tensor import Tensor
from froog.nn._checks import lowered
from froog.onnx.operators.movement import pad
from froog.onnx.operators.table import operator
from froog.onnx.operators.windows import Window, shared_out, window_of
from froog.onnx.values import along


def _with_height(window: Window) -> Window:
    return Window((1, *window.size), (1, *window.stride), ((0, 0), *window.padding), (1, *window.dilation))


def convolve(x: Tensor, w: Tensor, window: Window, groups: int) -> Tensor:
    _, stride, padding, dilation = window
    if x.ndim == 3:
        return convolve(x[:, :, None], w[:, :, None], _with_height(window), groups)[:, :, 0]
    if x.ndim == 4:
        return P.conv(x, w, stride=stride, padding=padding, dilation=dilation, groups=groups)
    # The positions along the first axis join the batch, and the filter's taps along it join the channels.
    batch, depth, taps = x.shape[0], window.counts(x.shape[2:])[0], w.shape[2]
    x = froog.pad(x, [(0, 0), (0, 0), padding[0]] + [(0, 0)] * (x.ndim - 3))
    met = froog.stack([x[:, :, tap * dilation[0] :: stride[0]][:, :, :depth] for tap in range(taps)], 2)
    met = froog.moveaxis(met, 3, 1).reshape(batch * depth, x.shape[1] * taps, *x.shape[3:])
    y = convolve(met, froog.flatten(w, 1, 2), Window._make(part[1:] for part in window), groups)
    return froog.moveaxis(y.reshape(batch, depth, *y.shape[1:]), 1, 2)


def _spread(x: Tensor, w: Tensor, window: Window, groups: int) -> Tensor:
    """The transposed convolution, before any of its border is cut away."""
    extent = tuple((n - 1) * step + reach for n, step, reach in zip(x.shape[2:], window.stride, window.spans))
    if x.ndim == 3:
        return _spread(x[:, :, None], w[:, :, None], _with_height(window), groups)[:, :, 0]
    if x.ndim == 4:
        shape = (x.shape[0], w.shape[1] * groups, *extent)
        geometry = {"stride": window.stride, "padding": ((0, 0), (0, 0)), "dilation": window.dilation}
        return P.conv_input(x, w, shape=shape, groups=groups, **geometry)
    # It is a convolution of the input, with zeros between its cells, by the mirrored filters.
    border = tuple(reach - 1 for reach in window.spans)
    shape = x.shape[:2] + tuple(length + more for length, more in zip(extent, border))
    x = P.pad(x, starts=(0, 0, *border), steps=(1, 1, *window.stride), shape=shape, value=0)
    w = froog.flip(w, tuple(range(2, w.ndim))).reshape(groups, -1, *w.shape[1:])
    plain = window_of(shape[2:], window.size, (), (), window.dilation)
    return convolve(x, froog.flatten(froog.swapaxes(w, 1, 2), 0, 1), plain, groups)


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
    window, rank = window_of(extent, block, strides, pads, dilations), len(extent)
    lead, counts = (x.shape[0], x.shape[1] // math.prod(block)), window.counts(extent)
    taps = froog.swapaxes(x.reshape(*lead, math.prod(block), x.shape[2]), 2, 3).reshape(lead + counts + block)
    steps = (1,) * (2 + rank) + window.dilation
    taps = P.pad(taps, starts=(0,) * taps.ndim, steps=steps, shape=lead + counts + window.spans, value=0)
    padded = tuple(length + sum(width) for length, width in zip(extent, window.padding))
    image = P.overlap_add(taps, stride=window.stride, shape=lead + padded)
    return image[(..., *(slice(before, before + n) for n, (before, _) in zip(extent, window.padding)))]
