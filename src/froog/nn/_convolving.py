"""Convolutions with any number of axes, on the primitives that have two.

One axis runs as an image of height 1. With three or more, the first is folded away: its positions join the
batch, and the filter's taps along it join the channels. All the arithmetic is then one call of a 2-D kernel.
"""

from __future__ import annotations

import functools
import operator
from typing import Any, NamedTuple

from froog.core import primitives as P
from froog.core import shapes
from froog.core.shapes import Shape
from froog.core.tensor import Tensor
from froog.functions.manipulation import moveaxis
from froog.nn._checks import view


class Geometry(NamedTuple):
    """How a filter moves, with an entry for each axis."""

    stride: Shape
    padding: Any  # (before, after)
    dilation: Shape

    def with_height(self) -> Geometry:
        return Geometry((1, *self.stride), ((0, 0), *self.padding), (1, *self.dilation))

    def without_depth(self) -> Geometry:
        return Geometry(self.stride[1:], self.padding[1:], self.dilation[1:])

    def counts(self, name: str, extent: Shape, kernel: Shape) -> Shape:
        """How many places the filter takes along each axis."""
        padded = tuple(size + sum(pad) for size, pad in zip(extent, self.padding))
        spans = tuple((taps - 1) * gap + 1 for taps, gap in zip(kernel, self.dilation))
        return shapes.window_counts(name, padded, spans, self.stride)


def convolve(x: Tensor, weight: Tensor, geometry: Geometry, groups: int) -> Tensor:
    """(N, C, ...) by (K, C / groups, ...) gives (N, K, ...)."""
    stride, padding, dilation = geometry
    if x.ndim == 4:
        return P.conv(x, weight, stride=stride, padding=padding, dilation=dilation, groups=groups)
    if x.ndim == 3:
        return _as_lines(convolve(_as_images(x), _as_images(weight), geometry.with_height(), groups))
    name, (batch, channels, _, *rest) = f"conv{x.ndim - 2}d", x.shape
    if channels != weight.shape[1] * groups or weight.shape[0] % groups:
        raise ValueError(f"{name}: input {x.shape} does not fit weight {weight.shape} in {groups} groups")
    depth, taps = geometry.counts(name, x.shape[2:], weight.shape[2:])[0], weight.shape[2]

    # Channels come last meanwhile, which is the order in which the kernels keep them.
    layers = view(moveaxis(x, 1, -1), batch, *x.shape[2:], groups, channels // groups)
    layers = _spaced(layers, padding[0][0], 1, x.shape[2] + sum(padding[0]))
    met = P.concat(
        *(P.slice_axis(layers, 1, i * dilation[0], depth, stride[0]) for i in range(taps)), axis=x.ndim
    )
    images = moveaxis(view(met, batch * depth, *rest, taps * channels), -1, 1)
    y = convolve(images, _folded(weight), geometry.without_depth(), groups)
    return moveaxis(view(y, batch, depth, *y.shape[1:]), 1, 2)


def convolve_transposed(x: Tensor, weight: Tensor, extent: Shape, geometry: Geometry, groups: int) -> Tensor:
    """The adjoint of `convolve` for an input of `extent`. Each of its steps is undone in turn."""
    stride, padding, dilation = geometry
    batch, width = x.shape[0], weight.shape[1]
    if x.ndim == 4:
        shape = (batch, width * groups, *extent)
        return P.conv_input(
            x, weight, shape=shape, stride=stride, padding=padding, dilation=dilation, groups=groups
        )
    if x.ndim == 3:
        images, filters = _as_images(x), _as_images(weight)
        return _as_lines(convolve_transposed(images, filters, (1, *extent), geometry.with_height(), groups))
    depth, taps = x.shape[2], weight.shape[2]
    images = view(moveaxis(x, 2, 1), batch * depth, x.shape[1], *x.shape[3:])
    met = convolve_transposed(images, _folded(weight), extent[1:], geometry.without_depth(), groups)
    met = view(moveaxis(met, 1, -1), batch, depth, *extent[1:], groups, taps * width)
    shares = (
        _spaced(
            P.slice_axis(met, x.ndim, i * width, width),
            i * dilation[0],
            stride[0],
            extent[0] + sum(padding[0]),
        )
        for i in range(taps)
    )
    layers = P.slice_axis(functools.reduce(operator.add, shares), 1, padding[0][0], extent[0])
    return moveaxis(view(layers, batch, *extent, groups * width), -1, 1)


def _as_images(x: Tensor) -> Tensor:
    return view(x, *x.shape[:2], 1, x.shape[2])


def _as_lines(x: Tensor) -> Tensor:
    return view(x, *x.shape[:2], x.shape[3])


def _folded(weight: Tensor) -> Tensor:
    """(K, C, taps, ...) as (K, taps * C, ...)."""
    filters, channels, taps, *rest = weight.shape
    return view(moveaxis(weight, 2, 1), filters, taps * channels, *rest)


def _spaced(layers: Tensor, start: int, step: int, depth: int) -> Tensor:
    """Zeros with `depth` layers along axis 1, and the given ones among them."""
    rest = layers.shape[2:]
    starts, steps = (0, start) + (0,) * len(rest), (1, step) + (1,) * len(rest)
    return P.pad(layers, starts=starts, steps=steps, shape=(layers.shape[0], depth, *rest), value=0)
