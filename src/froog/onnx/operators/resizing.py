"""Resize, one axis at a time. Which cells are mixed, and how, is worked out in NumPy."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import froog
from froog.core import dtypes
from froog.core.shapes import Shape
from froog.core.tensor import Tensor
from froog.functions.arguments import listed_axes, wide
from froog.nn.resizing import mixed
from froog.onnx.operators.table import choose, one_of, operator
from froog.onnx.values import Array, along, checked_shape, like

_ROUNDINGS = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _sources(mode: str, old: int, new: int, scale: float, roi: tuple[float, float]) -> Array:
    """Where in the input each cell of the output lies."""
    cells, exact, (start, end) = np.arange(new, dtype=float), old * scale, roi
    centres = (cells + 0.5) / scale
    share = cells / (exact - 1) if new > 1 else cells
    places = {
        "half_pixel": centres - 0.5,
        "half_pixel_symmetric": old / 2 * (1 - new / exact) + centres - 0.5,
        "pytorch_half_pixel": centres - 0.5 if new > 1 else cells,
        "tf_half_pixel_for_nn": centres,
        "asymmetric": cells / scale,
        "align_corners": cells * (old - 1) / (new - 1) if new > 1 else cells,
        "tf_crop_and_resize": (start + (share if new > 1 else cells + 0.5) * (end - start)) * (old - 1),
    }
    return choose("coordinate_transformation_mode", mode, places)


def _sizes_and_scales(
    old: Shape, scales: Array | None, sizes: Shape, policy: str
) -> tuple[Shape, list[float]]:
    if not sizes:
        factors = [] if scales is None else scales.astype(float).tolist()
        if len(factors) != len(old) or not all(0 < factor < math.inf for factor in factors):
            raise ValueError(f"it needs sizes, or a positive scale for each of {len(old)} axes: {factors}")
        return checked_shape(length * factor for length, factor in zip(old, factors)), factors
    factors = [new / length for new, length in zip(sizes, old, strict=True)]
    if pick := choose(
        "keep_aspect_ratio_policy", policy, {"stretch": None, "not_larger": min, "not_smaller": max}
    ):
        return checked_shape(length * pick(factors) + 0.5 for length in old), [pick(factors)] * len(old)
    return checked_shape(sizes), factors


@operator("Resize", 11)
def resize(
    x: Tensor,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Shape = (),
    *,
    antialias: int = 0,
    axes: Shape | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    one_of("mode", mode, "nearest", "linear", "cubic")
    axes, crops = listed_axes("axes", axes, x.ndim), coordinate_transformation_mode == "tf_crop_and_resize"
    old = tuple(x.shape[axis] for axis in axes)
    sizes, factors = _sizes_and_scales(old, scales, sizes, keep_aspect_ratio_policy)
    bounds: Any = roi.astype(float).reshape(2, -1).T if crops and roi is not None else [(0, 1)] * len(axes)
    y = x if mode == "nearest" else wide(x) if dtypes.is_float(x.dtype) else x.astype(dtypes.float32)
    outside = np.False_
    for axis, length, new, factor, (start, end) in zip(axes, old, sizes, factors, bounds, strict=True):
        at = _sources(coordinate_transformation_mode, length, new, factor, (start, end))
        if factor == 1 and (start, end) == (0, 1):
            continue
        if mode == "nearest":
            cells = choose("nearest_mode", nearest_mode, _ROUNDINGS)(at).clip(0, length - 1)
            y = froog.take(y, cells.astype(np.int64), axis)
        else:
            stretch = max(1 / factor, 1) if antialias else 1
            y = mixed(y, axis, at, cubic_coeff_a if mode == "cubic" else None, stretch, bool(exclude_outside))
        if crops:
            outside = outside | along((at < 0) | (at > length - 1), axis, x.ndim)
    if outside.any():
        y = froog.where(like(y, outside, bool), like(y, extrapolation_value), y)
    if y.dtype != x.dtype and not dtypes.is_float(x.dtype):
        y = froog.clip(froog.round(y), np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return y.astype(x.dtype)


@operator("Upsample")
@operator("Resize")
def upsample(x: Tensor, scales: Array, *, mode: str = "nearest") -> Tensor:
    """Up to opset 10, the first cells of input and output lie on each other."""
    if mode == "nearest" and scales.min() < 1:
        raise NotImplementedError("before opset 11, ONNX does not say which cell is nearest when shrinking")
    mode = "linear" if mode == "bilinear" else mode
    return resize(
        x, None, scales, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    )
