"""Moving an image's cells into its channels, and back."""

from __future__ import annotations

import math
from typing import Any

from froog.composites import pooling
from froog.core import primitives as P
from froog.core.shapes import Shape
from froog.core.tensor import Tensor
from froog.functions.manipulation import moveaxis
from froog.nn._checks import Size, expect_spatial, floats, sizes, view
from froog.nn._convolving import Geometry
from froog.nn.module import Module


def _window(
    name: str, kernel_size: Size, dilation: Size, padding: Size, stride: Size
) -> tuple[Shape, Geometry]:
    pads = tuple((pad, pad) for pad in sizes(name, "padding", padding, 2, 0))
    geometry = Geometry(sizes(name, "stride", stride, 2), pads, sizes(name, "dilation", dilation, 2))
    return sizes(name, "kernel_size", kernel_size, 2), geometry


def _tensor(name: str, x: Any) -> Tensor:
    return x if isinstance(x, Tensor) else floats(name, x)[0]


def unfold(x: Any, kernel_size: Size, dilation: Size = 1, padding: Size = 0, stride: Size = 1) -> Tensor:
    """Each window of (N, C, H, W) as a column of (N, C * kernel height * kernel width, windows).

    >>> F.unfold(froog.Tensor([[[1, 2, 3]]]), (1, 2)).tolist()
    [[1.0, 2.0], [2.0, 3.0]]
    """
    x = _tensor("unfold", x)
    expect_spatial("unfold", x, 2)
    size, geometry = _window("unfold", kernel_size, dilation, padding, stride)
    counts = geometry.counts("unfold", x.shape[-2:], size)
    cells = moveaxis(pooling.window_cells(x, size, *geometry, value=0), (-2, -1), (-4, -3))
    return view(cells, *x.shape[:-3], x.shape[-3] * math.prod(size), math.prod(counts))


def fold(
    x: Any, output_size: Size, kernel_size: Size, dilation: Size = 1, padding: Size = 0, stride: Size = 1
) -> Tensor:
    """Put the columns of `unfold` back into (N, C, *output_size). Where windows overlap, they add up.

    >>> F.fold(froog.Tensor([[1, 2], [2, 3]]), (1, 3), (1, 2)).tolist()
    [[[1.0, 4.0, 3.0]]]
    """
    x, extent = _tensor("fold", x), sizes("fold", "output_size", output_size, 2)
    size, geometry = _window("fold", kernel_size, dilation, padding, stride)
    counts = geometry.counts("fold", extent, size)
    if x.ndim not in (2, 3) or x.shape[-2] % math.prod(size) or x.shape[-1] != math.prod(counts):
        raise ValueError(
            f"fold: the input must be (N, C * {math.prod(size)}, {math.prod(counts)}), not {x.shape}"
        )
    lead = (*x.shape[:-2], x.shape[-2] // math.prod(size))
    cells = moveaxis(view(x, *lead, *size, *counts), (-4, -3), (-2, -1))
    return pooling.added_up(cells, lead + extent, *geometry)


def pixel_shuffle(x: Any, upscale_factor: int) -> Tensor:
    """Spread channels over the image: (..., C * r * r, H, W) becomes (..., C, H * r, W * r).

    >>> F.pixel_shuffle(froog.arange(4).reshape(4, 1, 1), 2).tolist()
    [[[0, 1], [2, 3]]]
    """
    x, (r,) = _tensor("pixel_shuffle", x), sizes("pixel_shuffle", "upscale_factor", upscale_factor, 1)
    if x.ndim < 3 or x.shape[-3] % (r * r):
        raise ValueError(f"pixel_shuffle: the input must be (..., C * {r * r}, H, W), not {x.shape}")
    *lead, channels, height, width = x.shape
    blocks = view(x, math.prod(lead), channels // r**2, r, r, height, width)
    return view(P.permute(blocks, axes=(0, 1, 4, 2, 5, 3)), *lead, channels // r**2, height * r, width * r)


def pixel_unshuffle(x: Any, downscale_factor: int) -> Tensor:
    """The reverse of `pixel_shuffle`: (..., C, H * r, W * r) becomes (..., C * r * r, H, W).

    >>> F.pixel_unshuffle(froog.ones((3, 4, 4)), 2).shape
    (12, 2, 2)
    """
    x, (r,) = _tensor("pixel_unshuffle", x), sizes("pixel_unshuffle", "downscale_factor", downscale_factor, 1)
    if x.ndim < 3 or x.shape[-2] % r or x.shape[-1] % r:
        raise ValueError(f"pixel_unshuffle: the input must be (..., C, H * {r}, W * {r}), not {x.shape}")
    *lead, channels, height, width = x.shape
    blocks = view(x, math.prod(lead), channels, height // r, r, width // r, r)
    return view(P.permute(blocks, axes=(0, 1, 3, 5, 2, 4)), *lead, channels * r**2, height // r, width // r)


class Unfold(Module):
    """Each window of (N, C, H, W) as a column; see `F.unfold`.

    >>> nn.Unfold(2, stride=2)(froog.ones((1, 3, 4, 6))).shape
    (1, 12, 6)
    """

    def __init__(self, kernel_size: Size, dilation: Size = 1, padding: Size = 0, stride: Size = 1) -> None:
        self.kernel_size, self.dilation, self.padding, self.stride = kernel_size, dilation, padding, stride

    def forward(self, x: Any) -> Tensor:
        return unfold(x, self.kernel_size, self.dilation, self.padding, self.stride)


class Fold(Module):
    """Adds columns up to an image, (N, C, *output_size); see `F.fold`.

    >>> nn.Fold((4, 6), 2, stride=2)(froog.ones((1, 12, 6))).shape
    (1, 3, 4, 6)
    """

    def __init__(
        self, output_size: Size, kernel_size: Size, dilation: Size = 1, padding: Size = 0, stride: Size = 1
    ) -> None:
        self.output_size, self.kernel_size = output_size, kernel_size
        self.dilation, self.padding, self.stride = dilation, padding, stride

    def forward(self, x: Any) -> Tensor:
        return fold(x, self.output_size, self.kernel_size, self.dilation, self.padding, self.stride)


class PixelShuffle(Module):
    """Maps (..., C * r * r, H, W) to (..., C, H * r, W * r).

    >>> nn.PixelShuffle(2)(froog.ones((1, 12, 2, 2))).shape
    (1, 3, 4, 4)
    """

    def __init__(self, upscale_factor: int) -> None:
        self.upscale_factor = upscale_factor

    def forward(self, x: Any) -> Tensor:
        return pixel_shuffle(x, self.upscale_factor)


class PixelUnshuffle(Module):
    """Maps (..., C, H * r, W * r) to (..., C * r * r, H, W).

    >>> nn.PixelUnshuffle(2)(froog.ones((1, 3, 4, 4))).shape
    (1, 12, 2, 2)
    """

    def __init__(self, downscale_factor: int) -> None:
        self.downscale_factor = downscale_factor

    def forward(self, x: Any) -> Tensor:
        return pixel_unshuffle(x, self.downscale_factor)
