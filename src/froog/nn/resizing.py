"""Resizing, one axis at a time."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from froog.core import dtypes
from froog.core import primitives as P
from froog.core.shapes import Shape
from froog.core.tensor import Tensor
from froog.functions.arguments import wide
from froog.nn._checks import Size, floats, narrowed, one_of, sizes, view
from froog.nn.module import Module


def along(x: Tensor, axis: int, values: np.ndarray, dtype: dtypes.DType) -> Tensor:
    """A constant that lies along `axis` of `x`."""
    return x._scalar(values.reshape(values.shape + (1,) * (x.ndim - axis - 1)), dtype)


def take_cells(x: Tensor, axis: int, cells: np.ndarray) -> Tensor:
    """The slices at `cells`, which are known to be in range."""
    shape = (*x.shape[:axis], cells.size, *x.shape[axis + 1 :])
    return P.gather(x, P.broadcast(along(x, axis, cells.ravel(), dtypes.int64), shape=shape), axis=axis)


def _nearest(x: Tensor, axis: int, count: int, step: float) -> Tensor:
    before, room, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    # PyTorch's rounding, which decides the cells on a boundary: float32, but exact for sizes times 1 and 2.
    step = room / count if count in (room, 2 * room) else step
    cells = np.minimum((np.arange(count, dtype=np.float32) * np.float32(step)).astype(np.int64), room - 1)
    if count % room or not np.array_equal(cells, np.arange(count) // (count // room)):
        return take_cells(x, axis, cells)
    repeated = P.broadcast(view(x, *before, room, 1, *after), shape=(*before, room, count // room, *after))
    return view(repeated, *before, count, *after)


def _linear(x: Tensor, axis: int, places: np.ndarray) -> Tensor:
    last = x.shape[axis] - 1
    places = places.clip(0, last)
    low = places.astype(np.int64)
    share = along(x, axis, places - low, x.dtype)
    before, after = take_cells(x, axis, low), take_cells(x, axis, np.minimum(low + 1, last))
    return P.where(share == 0, before, before * (1 - share) + after * share)  # 0 * inf would be NaN


def cubic(distance: Any, a: float, where: Any) -> Any:
    """Keys' cubic kernel, for distances of 0 to 2. `where` is NumPy's or froog's."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return where(distance <= 1, near, a * (((distance - 5) * distance + 8) * distance - 4))


def mixed(
    x: Tensor, axis: int, at: np.ndarray, cubic_a: float | None, stretch: float, exclude: bool
) -> Tensor:
    """`x` at the places `at`, by the cubic kernel or else the linear one.

    `stretch` widens the kernel, against aliasing. With `exclude`, cells beyond the edge do not count.
    """
    radius, size = 1 if cubic_a is None else 2, x.shape[axis]
    reach = math.ceil(radius * stretch)
    cells = np.floor(at).astype(np.int64) + np.arange(1 - reach, reach + 1)[:, None]
    distance = np.minimum(np.abs(cells - at) / stretch, radius)
    weights = 1 - distance if cubic_a is None else cubic(distance, cubic_a, np.where)
    if exclude:
        weights = weights * ((cells >= 0) & (cells < size))
    weights = weights / np.where(weights.sum(0) == 0, 1, weights.sum(0))
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    taps = view(take_cells(x, axis, cells.clip(0, size - 1)), *before, *cells.shape, *after)
    return view(P.sum(taps * along(x, axis, weights, x.dtype), axes=(axis,)), *before, len(at), *after)


def _smooth(
    x: Tensor, axis: int, count: int, step: float, mode: str, align_corners: bool, antialias: bool
) -> Tensor:
    if align_corners:
        step = (x.shape[axis] - 1) / (count - 1) if count > 1 else 0
    centres = (np.arange(count) + 0.5) * step - 0.5
    if antialias:  # with Pillow's kernels, as in PyTorch
        return mixed(x, axis, centres, -0.5 if mode == "bicubic" else None, max(step, 1), exclude=True)
    places = np.arange(count) * step if align_corners else centres
    return mixed(x, axis, places, -0.75, 1, exclude=False) if mode == "bicubic" else _linear(x, axis, places)


def interpolate(
    x: Any,
    size: Size | None = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize (N, C, ...) to `size`, or by `scale_factor`. `antialias` averages what shrinking would skip.

    `mode` is "nearest", "nearest-exact", "linear", "bilinear", "bicubic" or "trilinear".

    >>> F.interpolate(froog.Tensor([[[0, 4]]]), scale_factor=2, mode="linear").tolist()
    [[[0.0, 1.0, 3.0, 4.0]]]
    """
    (x,) = floats("interpolate", x)
    extent: Shape = x.shape[2:]
    if not 1 <= len(extent) <= 3:
        raise ValueError(f"interpolate: the input must be (N, C) and one to three more axes, not {x.shape}")
    smooth = (["linear"], ["bilinear", "bicubic"], ["trilinear"])[len(extent) - 1]
    one_of("interpolate", f"mode for {x.shape}", mode, "nearest", "nearest-exact", *smooth)
    if antialias and mode not in smooth:
        raise ValueError(
            f"interpolate: antialias needs the mode {' or '.join(map(repr, smooth))}, not {mode!r}"
        )
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate: give either size or scale_factor")
    if size is None:
        factors = scale_factor if isinstance(scale_factor, (tuple, list)) else [scale_factor] * len(extent)
        if len(factors) != len(extent):
            raise ValueError(f"interpolate: scale_factor {scale_factor} does not fit shape {x.shape}")
        size = [math.floor(room * factor) for room, factor in zip(extent, factors)]
    counts = sizes("interpolate", "the output size", size, len(extent))
    x, dtype = wide(x) if mode in smooth else x, x.dtype
    for i, (room, count) in enumerate(zip(extent, counts)):
        step = room / count if scale_factor is None or recompute_scale_factor else 1 / factors[i]
        if mode == "nearest":
            x = _nearest(x, i + 2, count, step)
        elif mode == "nearest-exact":
            centres = ((np.arange(count) + 0.5) * np.float32(step)).astype(np.float32)
            x = take_cells(x, i + 2, np.minimum(centres.astype(np.int64), room - 1))
        elif count != room or mode == "bicubic" and step != 1 and not antialias:
            x = _smooth(x, i + 2, count, step, mode, bool(align_corners), antialias)
    return narrowed(x, dtype)


class Upsample(Module):
    """Resizes (N, C, ...) as `F.interpolate` does.

    >>> nn.Upsample(scale_factor=2, mode="bilinear")(froog.ones((1, 3, 4, 4))).shape
    (1, 3, 8, 8)
    """

    def __init__(
        self,
        size: Size | None = None,
        scale_factor: Any = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
    ) -> None:
        self.size, self.scale_factor, self.mode, self.align_corners = size, scale_factor, mode, align_corners

    def forward(self, x: Any) -> Tensor:
        return interpolate(x, self.size, self.scale_factor, self.mode, self.align_corners)
