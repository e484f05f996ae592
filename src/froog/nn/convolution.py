"""Convolutions over one, two or three axes."""

from __future__ import annotations

import math
from typing import Any

from froog.core import primitives as P
from froog.core.shapes import Shape
from froog.core.tensor import Tensor
from froog.nn import init
from froog.nn._checks import Size, expect_shape, expect_spatial, floats, lowered, one_of, sizes, view
from froog.nn._convolving import Geometry, convolve, convolve_transposed
from froog.nn.module import Module
from froog.nn.padding import with_edges

Padding = Size | str


def _pads(name: str, padding: Padding, extent: Shape, kernel: Shape, stride: Shape, dilation: Shape) -> Any:
    """(before, after) for each axis. With "same", an odd cell goes at the end."""
    if not isinstance(padding, str):
        return tuple((pad, pad) for pad in sizes(name, "padding", padding, len(extent), 0))
    one_of(name, "padding", padding, "same", "valid")
    totals = [
        max((-(-size // step) - 1) * step + (taps - 1) * gap + 1 - size, 0) if padding == "same" else 0
        for size, taps, step, gap in zip(extent, kernel, stride, dilation)
    ]
    return tuple((total // 2, total - total // 2) for total in totals)


def _as_batch(x: Tensor, rank: int) -> Tensor:
    return x if x.ndim == rank + 2 else view(x, 1, *x.shape)


def _operands(name: str, rank: int, x: Any, weight: Any, bias: Any, groups: int) -> list[Any]:
    x, weight, bias = lowered(name, x, weight, bias)
    expect_spatial(name, x, rank)
    sizes(name, "groups", groups, 1)
    if weight.ndim != rank + 2:
        raise ValueError(f"{name}: the weight must have {rank + 2} axes, not shape {weight.shape}")
    return [x, weight, bias]


def _finished(name: str, y: Tensor, bias: Tensor | None, x: Tensor, rank: int) -> Tensor:
    expect_shape(name, "the bias", bias, y.shape[1:2])
    y = y if bias is None else y + view(bias, bias.size, *(1,) * rank)
    return y if x.ndim == rank + 2 else view(y, *y.shape[1:])


def _conv(
    rank: int, x: Any, weight: Any, bias: Any, stride: Size, padding: Padding, dilation: Size, groups: int
) -> Tensor:
    name = f"conv{rank}d"
    x, weight, bias = _operands(name, rank, x, weight, bias, groups)
    stride, dilation = sizes(name, "stride", stride, rank), sizes(name, "dilation", dilation, rank)
    pads = _pads(name, padding, x.shape[-rank:], weight.shape[2:], stride, dilation)
    y = convolve(_as_batch(x, rank), weight, Geometry(stride, pads, dilation), groups)
    return _finished(name, y, bias, x, rank)


def _conv_transpose(
    rank: int,
    x: Any,
    weight: Any,
    bias: Any,
    stride: Size,
    padding: Size,
    extra: Size,
    groups: int,
    dilation: Size,
) -> Tensor:
    name = f"conv_transpose{rank}d"
    x, weight, bias = _operands(name, rank, x, weight, bias, groups)
    stride, dilation = sizes(name, "stride", stride, rank), sizes(name, "dilation", dilation, rank)
    padding, extra = sizes(name, "padding", padding, rank, 0), sizes(name, "output_padding", extra, rank, 0)
    if x.shape[-rank - 1] != weight.shape[0] or weight.shape[0] % groups:
        raise ValueError(
            f"{name}: input {x.shape} does not fit weight {weight.shape}, (in, out / groups, ...)"
        )
    if any(more >= max(step, gap) for more, step, gap in zip(extra, stride, dilation)):
        raise ValueError(f"{name}: output_padding {extra} must be smaller than the stride or the dilation")
    extent = tuple(
        (size - 1) * step - 2 * pad + (taps - 1) * gap + 1 + more
        for size, taps, step, pad, gap, more in zip(
            x.shape[-rank:], weight.shape[2:], stride, padding, dilation, extra
        )
    )
    if min(extent) < 1:
        raise ValueError(f"{name}: padding {padding} leaves no output for an input of {x.shape}")
    batch, geometry = _as_batch(x, rank), Geometry(stride, tuple((pad, pad) for pad in padding), dilation)
    # Output padding of a stride or more adds windows, which the input must fill with zeros.
    needed = batch.shape[:2] + geometry.counts(name, extent, weight.shape[2:])
    if needed != batch.shape:
        batch = P.pad(batch, starts=(0,) * batch.ndim, steps=(1,) * batch.ndim, shape=needed, value=0)
    return _finished(name, convolve_transposed(batch, weight, extent, geometry, groups), bias, x, rank)


def conv1d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Size = 1,
    padding: Padding = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> Tensor:
    """(N, C, L) by (K, C / groups, R) gives (N, K, L'). `padding` may be "same" or "valid".

    >>> F.conv1d(froog.Tensor([[1, 2, 3, 4]]), froog.ones((1, 1, 3)), stride=2, padding="same").tolist()
    [[6.0, 7.0]]
    """
    return _conv(1, x, weight, bias, stride, padding, dilation, groups)


def conv2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Size = 1,
    padding: Padding = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> Tensor:
    """(N, C, H, W) by (K, C / groups, R, S) gives (N, K, H', W'). `padding` may be "same" or "valid".

    >>> F.conv2d(froog.ones((1, 3, 8, 8)), froog.ones((4, 3, 3, 3))).shape
    (1, 4, 6, 6)
    """
    return _conv(2, x, weight, bias, stride, padding, dilation, groups)


def conv3d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Size = 1,
    padding: Padding = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> Tensor:
    """(N, C, D, H, W) by (K, C / groups, T, R, S) gives (N, K, D', H', W'). `padding` may be "same".

    >>> F.conv3d(froog.ones((1, 3, 4, 8, 8)), froog.ones((4, 3, 3, 3, 3))).shape
    (1, 4, 2, 6, 6)
    """
    return _conv(3, x, weight, bias, stride, padding, dilation, groups)


def conv_transpose1d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Size = 1,
    padding: Size = 0,
    output_padding: Size = 0,
    groups: int = 1,
    dilation: Size = 1,
) -> Tensor:
    """(N, C, L) by (C, K / groups, R) gives (N, K, L'): the adjoint of `conv1d`.

    >>> F.conv_transpose1d(froog.ones((1, 3, 4)), froog.ones((3, 2, 2)), stride=2).shape
    (1, 2, 8)
    """
    return _conv_transpose(1, x, weight, bias, stride, padding, output_padding, groups, dilation)


def conv_transpose2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Size = 1,
    padding: Size = 0,
    output_padding: Size = 0,
    groups: int = 1,
    dilation: Size = 1,
) -> Tensor:
    """(N, C, H, W) by (C, K / groups, R, S) gives (N, K, H', W'): the adjoint of `conv2d`.

    >>> F.conv_transpose2d(froog.ones((1, 3, 4, 4)), froog.ones((3, 2, 2, 2)), stride=2).shape
    (1, 2, 8, 8)
    """
    return _conv_transpose(2, x, weight, bias, stride, padding, output_padding, groups, dilation)


def conv_transpose3d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Size = 1,
    padding: Size = 0,
    output_padding: Size = 0,
    groups: int = 1,
    dilation: Size = 1,
) -> Tensor:
    """(N, C, D, H, W) by (C, K / groups, T, R, S) gives (N, K, D', H', W'): the adjoint of `conv3d`.

    >>> F.conv_transpose3d(froog.ones((1, 3, 2, 4, 4)), froog.ones((3, 2, 2, 2, 2)), stride=2).shape
    (1, 2, 4, 8, 8)
    """
    return _conv_transpose(3, x, weight, bias, stride, padding, output_padding, groups, dilation)


class _Conv(Module):
    _rank = 2
    _transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Padding = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
    ) -> None:
        name, rank = type(self).__name__, self._rank
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{name}: groups={groups} must divide both {in_channels} and {out_channels} channels"
            )
        one_of(name, "padding_mode", padding_mode, "zeros", "reflect", "replicate", "circular")
        if isinstance(padding, str):
            one_of(name, "padding", padding, "same", "valid")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = sizes(name, "kernel_size", kernel_size, rank)
        self.stride = sizes(name, "stride", stride, rank)
        self.padding = padding if isinstance(padding, str) else sizes(name, "padding", padding, rank, 0)
        self.dilation = sizes(name, "dilation", dilation, rank)
        self.padding_mode = padding_mode
        first, second = (in_channels, out_channels) if self._transposed else (out_channels, in_channels)
        bound = max(second // groups * math.prod(self.kernel_size), 1) ** -0.5
        self.weight = init._parameter(first, second // groups, *self.kernel_size, bound=bound)
        self.bias = init._parameter(out_channels, bound=bound) if bias else None

    def forward(self, x: Any) -> Tensor:
        name, padding = type(self).__name__, self.padding
        if self.padding_mode != "zeros":
            (x,) = floats(name, x)
            pads = _pads(name, padding, x.shape[-self._rank :], self.kernel_size, self.stride, self.dilation)
            x, padding = with_edges(name, x, pads, self.padding_mode), (0,)
        return _conv(self._rank, x, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)


class Conv1d(_Conv):
    """Maps (N, in_channels, L) to (N, out_channels, L').

    >>> nn.Conv1d(3, 8, 3, padding="same")(froog.ones((2, 3, 10))).shape
    (2, 8, 10)
    """

    _rank = 1


class Conv2d(_Conv):
    """Maps (N, in_channels, H, W) to (N, out_channels, H', W'). "same" padding works with any stride.

    >>> nn.Conv2d(3, 8, 3, stride=2, padding="same")(froog.ones((2, 3, 9, 9))).shape
    (2, 8, 5, 5)
    """


class Conv3d(_Conv):
    """Maps (N, in_channels, D, H, W) to (N, out_channels, D', H', W').

    >>> nn.Conv3d(1, 8, 3, padding=1)(froog.ones((2, 1, 4, 5, 6))).shape
    (2, 8, 4, 5, 6)
    """

    _rank = 3


class _ConvTranspose(_Conv):
    _transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        output_padding: Size = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Size = 1,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias)
        self.output_padding = sizes(type(self).__name__, "output_padding", output_padding, self._rank, 0)

    def forward(self, x: Any) -> Tensor:
        geometry: Any = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return _conv_transpose(self._rank, x, self.weight, self.bias, *geometry)


class ConvTranspose1d(_ConvTranspose):
    """Maps (N, in_channels, L) to (N, out_channels, L'), about `stride` times as long.

    >>> nn.ConvTranspose1d(3, 8, 2, stride=2)(froog.ones((2, 3, 5))).shape
    (2, 8, 10)
    """

    _rank = 1


class ConvTranspose2d(_ConvTranspose):
    """Maps (N, in_channels, H, W) to (N, out_channels, H', W'), about `stride` times as large.

    >>> nn.ConvTranspose2d(3, 8, 4, stride=2, padding=1)(froog.ones((2, 3, 5, 5))).shape
    (2, 8, 10, 10)
    """


class ConvTranspose3d(_ConvTranspose):
    """Maps (N, in_channels, D, H, W) to (N, out_channels, D', H', W'), about `stride` times as large.

    >>> nn.ConvTranspose3d(3, 8, 2, stride=2)(froog.ones((2, 3, 2, 3, 4))).shape
    (2, 8, 4, 6, 8)
    """

    _rank = 3
