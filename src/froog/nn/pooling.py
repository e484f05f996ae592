"""Pooling, over the last one, two or three axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from froog.composites import normalization, pooling
from froog.core import primitives as P
from froog.core import shapes
from froog.core.tensor import Tensor
from froog.functions.arguments import wide
from froog.nn._checks import Size, expect_spatial, floats, sizes, view
from froog.nn.module import Module
from froog.nn.resizing import along, take_cells


def _window(
    name: str,
    rank: int,
    x: Tensor,
    kernel: Size,
    stride: Size | None,
    padding: Size,
    dilation: Size,
    ceil: bool,
) -> dict[str, Any]:
    expect_spatial(name, x, rank)
    size, dilation = sizes(name, "kernel_size", kernel, rank), sizes(name, "dilation", dilation, rank)
    stride = size if stride is None else sizes(name, "stride", stride, rank)
    spans, pads = pooling.span(size, dilation), []
    for room, span, step, pad in zip(
        x.shape[-rank:], spans, stride, sizes(name, "padding", padding, rank, 0)
    ):
        if 2 * pad > span:
            raise ValueError(f"{name}: padding {padding} must be at most half of the window, {spans}")
        last = -(-(room + 2 * pad - span) // step) * step  # where the last window starts, rounding up
        overhang = last + span - room - 2 * pad if ceil and 0 <= last < room + pad else 0
        pads.append((pad, pad + overhang))
    shapes.window_counts(name, pooling.with_padding(x.shape, pads)[1][-rank:], spans, stride)
    return {"size": size, "stride": stride, "padding": tuple(pads), "dilation": dilation}


def _max_pool(rank: int, x: Any, *window: Any) -> Tensor:
    name = f"max_pool{rank}d"
    x = x if isinstance(x, Tensor) else floats(name, x)[0]
    return pooling.max_pool(x, **_window(name, rank, x, *window))[0]


def _avg_pool(
    rank: int, x: Any, kernel: Size, stride: Any, padding: Size, ceil: bool, count_pad: bool
) -> Tensor:
    name = f"avg_pool{rank}d"
    (x,) = floats(name, x)
    window = _window(name, rank, x, kernel, stride, padding, 1, ceil)
    taps = pooling.window_cells(wide(x), **window, value=0)
    total = view(P.sum(taps, axes=tuple(range(x.ndim, taps.ndim))), *taps.shape[: x.ndim])
    counts = np.ones(())
    for axis, size, step, (pad, _) in zip(
        range(-rank, 0), window["size"], window["stride"], window["padding"]
    ):
        starts, margin = np.arange(total.shape[axis]) * step - pad, pad if count_pad else 0
        cells = np.minimum(starts + size, x.shape[axis] + margin) - np.maximum(starts, -margin)
        counts = counts[..., None] * (cells if np.ptp(cells) else cells[:1])
    return (total * total._scalar(1 / (counts if counts.size > 1 else counts.item()))).astype(x.dtype)


def max_pool1d(
    x: Any,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    dilation: Size = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The largest value in each window: (N, C, L) to (N, C, L').

    >>> F.max_pool1d(froog.Tensor([[1, 3, 2, 0]]), 2).tolist()
    [[3.0, 2.0]]
    """
    return _max_pool(1, x, kernel_size, stride, padding, dilation, ceil_mode)


def max_pool2d(
    x: Any,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    dilation: Size = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The largest value in each window: (N, C, H, W) to (N, C, H', W'). The first tie gets the gradient.

    >>> F.max_pool2d(froog.ones((1, 3, 8, 8)), 2).shape
    (1, 3, 4, 4)
    """
    return _max_pool(2, x, kernel_size, stride, padding, dilation, ceil_mode)


def max_pool3d(
    x: Any,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    dilation: Size = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The largest value in each window: (N, C, D, H, W) to (N, C, D', H', W').

    >>> F.max_pool3d(froog.ones((1, 3, 4, 8, 8)), 2).shape
    (1, 3, 2, 4, 4)
    """
    return _max_pool(3, x, kernel_size, stride, padding, dilation, ceil_mode)


def avg_pool1d(
    x: Any,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window: (N, C, L) to (N, C, L').

    >>> F.avg_pool1d(froog.Tensor([[1, 3, 2, 0]]), 2).tolist()
    [[2.0, 1.0]]
    """
    return _avg_pool(1, x, kernel_size, stride, padding, ceil_mode, count_include_pad)


def avg_pool2d(
    x: Any,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window: (N, C, H, W) to (N, C, H', W').

    >>> F.avg_pool2d(froog.ones((1, 3, 8, 8)), 2).shape
    (1, 3, 4, 4)
    """
    return _avg_pool(2, x, kernel_size, stride, padding, ceil_mode, count_include_pad)


def avg_pool3d(
    x: Any,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window: (N, C, D, H, W) to (N, C, D', H', W').

    >>> F.avg_pool3d(froog.ones((1, 3, 4, 8, 8)), 2).shape
    (1, 3, 2, 4, 4)
    """
    return _avg_pool(3, x, kernel_size, stride, padding, ceil_mode, count_include_pad)


def _adaptive(name: str, rank: int, x: Any, output_size: Any, largest: bool) -> Tensor:
    (x,) = floats(name, x)
    expect_spatial(name, x, rank)
    lead, extent, dtype = x.shape[:-rank], x.shape[-rank:], x.dtype
    if isinstance(output_size, (tuple, list)) and len(output_size) == rank:
        output_size = [room if count is None else count for count, room in zip(output_size, extent)]
    counts = sizes(name, "output_size", output_size, rank)
    x = wide(x)
    if not any(room % count for room, count in zip(extent, counts)):
        kernel = tuple(room // count for room, count in zip(extent, counts))
        if largest:
            return _max_pool(rank, x, kernel, None, 0, 1, False).astype(dtype)
        if kernel == extent:
            return normalization.mean(x, tuple(range(len(lead), x.ndim))).astype(dtype)
        return _avg_pool(rank, x, kernel, None, 0, False, True).astype(dtype)
    # Uneven windows, one axis at a time: each is filled up to the longest with its last cell.
    for axis in reversed(range(len(lead), x.ndim)):
        room, count = x.shape[axis], counts[axis - len(lead)]
        starts, stops = np.arange(count) * room // count, -(-np.arange(1, count + 1) * room // count)
        cells = starts[:, None] + np.arange((stops - starts).max())
        taps = take_cells(x, axis, np.minimum(cells, stops[:, None] - 1))
        taps = view(taps, *x.shape[:axis], *cells.shape, *x.shape[axis + 1 :])
        if largest:
            order = (*range(axis + 1), *range(axis + 2, taps.ndim), axis + 1)
            window = {"size": cells.shape[1:], "stride": (1,), "padding": ((0, 0),), "dilation": (1,)}
            pooled = pooling.max_pool(P.permute(taps, axes=order), **window)[0]
        else:
            shares = (cells < stops[:, None]) / (stops - starts)[:, None]
            pooled = P.sum(taps * along(x, axis, shares, x.dtype), axes=(axis + 1,))
        x = view(pooled, *x.shape[:axis], count, *x.shape[axis + 1 :])
    return x.astype(dtype)


def adaptive_avg_pool1d(x: Any, output_size: Any) -> Tensor:
    """Means that take (N, C, L) to (N, C, output_size).

    >>> F.adaptive_avg_pool1d(froog.Tensor([[1, 3, 5]]), 2).tolist()
    [[2.0, 4.0]]
    """
    return _adaptive("adaptive_avg_pool1d", 1, x, output_size, False)


def adaptive_avg_pool2d(x: Any, output_size: Any) -> Tensor:
    """Means that take (N, C, H, W) to (N, C, *output_size). None keeps a size.

    >>> F.adaptive_avg_pool2d(froog.ones((1, 3, 7, 7)), 1).shape
    (1, 3, 1, 1)
    """
    return _adaptive("adaptive_avg_pool2d", 2, x, output_size, False)


def adaptive_avg_pool3d(x: Any, output_size: Any) -> Tensor:
    """Means that take (N, C, D, H, W) to (N, C, *output_size). None keeps a size.

    >>> F.adaptive_avg_pool3d(froog.ones((1, 3, 4, 8, 8)), 1).shape
    (1, 3, 1, 1, 1)
    """
    return _adaptive("adaptive_avg_pool3d", 3, x, output_size, False)


def adaptive_max_pool1d(x: Any, output_size: Any) -> Tensor:
    """Maxima that take (N, C, L) to (N, C, output_size).

    >>> F.adaptive_max_pool1d(froog.Tensor([[1, 3, 5]]), 2).tolist()
    [[3.0, 5.0]]
    """
    return _adaptive("adaptive_max_pool1d", 1, x, output_size, True)


def adaptive_max_pool2d(x: Any, output_size: Any) -> Tensor:
    """Maxima that take (N, C, H, W) to (N, C, *output_size). None keeps a size.

    >>> F.adaptive_max_pool2d(froog.ones((1, 3, 7, 7)), (2, 3)).shape
    (1, 3, 2, 3)
    """
    return _adaptive("adaptive_max_pool2d", 2, x, output_size, True)


def adaptive_max_pool3d(x: Any, output_size: Any) -> Tensor:
    """Maxima that take (N, C, D, H, W) to (N, C, *output_size). None keeps a size.

    >>> F.adaptive_max_pool3d(froog.ones((1, 3, 4, 8, 8)), 1).shape
    (1, 3, 1, 1, 1)
    """
    return _adaptive("adaptive_max_pool3d", 3, x, output_size, True)


class _MaxPool(Module):
    _rank = 2

    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        dilation: Size = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding
        self.dilation, self.ceil_mode = dilation, ceil_mode

    def forward(self, x: Any) -> Tensor:
        return _max_pool(
            self._rank, x, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        )


class _AvgPool(Module):
    _rank = 2

    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding
        self.ceil_mode, self.count_include_pad = ceil_mode, count_include_pad

    def forward(self, x: Any) -> Tensor:
        window = self.kernel_size, self.stride, self.padding
        return _avg_pool(self._rank, x, *window, self.ceil_mode, self.count_include_pad)


class _AdaptivePool(Module):
    _rank = 2
    _largest = False

    def __init__(self, output_size: Any) -> None:
        self.output_size = output_size

    def forward(self, x: Any) -> Tensor:
        return _adaptive(type(self).__name__, self._rank, x, self.output_size, self._largest)


class MaxPool1d(_MaxPool):
    """The largest value of each window: (N, C, L) to (N, C, L').

    >>> nn.MaxPool1d(2)(froog.ones((1, 3, 8))).shape
    (1, 3, 4)
    """

    _rank = 1


class MaxPool2d(_MaxPool):
    """The largest value of each window: (N, C, H, W) to (N, C, H', W').

    >>> nn.MaxPool2d(2)(froog.ones((1, 3, 8, 8))).shape
    (1, 3, 4, 4)
    """


class MaxPool3d(_MaxPool):
    """The largest value of each window: (N, C, D, H, W) to (N, C, D', H', W').

    >>> nn.MaxPool3d(2)(froog.ones((1, 3, 4, 8, 8))).shape
    (1, 3, 2, 4, 4)
    """

    _rank = 3


class AvgPool1d(_AvgPool):
    """The mean of each window: (N, C, L) to (N, C, L').

    >>> nn.AvgPool1d(2)(froog.ones((1, 3, 8))).shape
    (1, 3, 4)
    """

    _rank = 1


class AvgPool2d(_AvgPool):
    """The mean of each window: (N, C, H, W) to (N, C, H', W').

    >>> nn.AvgPool2d(2)(froog.ones((1, 3, 8, 8))).shape
    (1, 3, 4, 4)
    """


class AvgPool3d(_AvgPool):
    """The mean of each window: (N, C, D, H, W) to (N, C, D', H', W').

    >>> nn.AvgPool3d(2)(froog.ones((1, 3, 4, 8, 8))).shape
    (1, 3, 2, 4, 4)
    """

    _rank = 3


class AdaptiveMaxPool1d(_AdaptivePool):
    """The largest value of each window: (N, C, L) to (N, C, output_size).

    >>> nn.AdaptiveMaxPool1d(2)(froog.ones((1, 3, 8))).shape
    (1, 3, 2)
    """

    _rank = 1
    _largest = True


class AdaptiveMaxPool2d(_AdaptivePool):
    """The largest value of each window: (N, C, H, W) to (N, C, *output_size).

    >>> nn.AdaptiveMaxPool2d(2)(froog.ones((1, 3, 8, 8))).shape
    (1, 3, 2, 2)
    """

    _largest = True


class AdaptiveMaxPool3d(_AdaptivePool):
    """The largest value of each window: (N, C, D, H, W) to (N, C, *output_size).

    >>> nn.AdaptiveMaxPool3d(2)(froog.ones((1, 3, 4, 8, 8))).shape
    (1, 3, 2, 2, 2)
    """

    _rank = 3
    _largest = True


class AdaptiveAvgPool1d(_AdaptivePool):
    """The mean of each window: (N, C, L) to (N, C, output_size).

    >>> nn.AdaptiveAvgPool1d(2)(froog.ones((1, 3, 8))).shape
    (1, 3, 2)
    """

    _rank = 1


class AdaptiveAvgPool2d(_AdaptivePool):
    """The mean of each window: (N, C, H, W) to (N, C, *output_size).

    >>> nn.AdaptiveAvgPool2d(2)(froog.ones((1, 3, 8, 8))).shape
    (1, 3, 2, 2)
    """


class AdaptiveAvgPool3d(_AdaptivePool):
    """The mean of each window: (N, C, D, H, W) to (N, C, *output_size).

    >>> nn.AdaptiveAvgPool3d(2)(froog.ones((1, 3, 4, 8, 8))).shape
    (1, 3, 2, 2, 2)
    """

    _rank = 3
