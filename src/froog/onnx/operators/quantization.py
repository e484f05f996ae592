"""Linear quantisation. Products of 8-bit integers are exact."""

from __future__ import annotations

import functools

import numpy as np

import froog
from froog.core import dtypes
from froog.core.shapes import Shape
from froog.core.tensor import Tensor
from froog.onnx.operators.convolution import convolve, with_bias
from froog.onnx.operators.table import operator
from froog.onnx.operators.windows import window_of
from froog.onnx.values import along, dtype_of

_EXACT_TERMS = 256  # float32 holds the sum of so many products of two numbers up to 255


def _laid_over(x: Tensor, values: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """Scales or zero points, which are for all of `x`, for each slice along `axis`, or for each block."""
    if block_size:
        return froog.take(values, np.arange(x.shape[axis]) // block_size, axis)
    if values.size == 1:
        return values.reshape(())
    return along(values, axis, x.ndim) if values.ndim == 1 else values


def _centred(x: Tensor, zero: Tensor | None, axis: int, block_size: int = 0) -> Tensor:
    whole = x.astype(dtypes.float32)
    return whole if zero is None else whole - _laid_over(x, zero, axis, block_size).astype(dtypes.float32)


def _saturated(steps: Tensor, zero: Tensor | None, dtype: dtypes.DType) -> Tensor:
    rounded = froog.round(steps).astype(dtypes.float32)
    rounded = rounded if zero is None else rounded + zero.astype(dtypes.float32)
    return froog.clip(rounded, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


@operator("QuantizeLinear")
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    dtype = zero.dtype if zero is not None else dtype_of(output_dtype) if output_dtype else dtypes.uint8
    exact = dtype_of(precision) if precision else scale.dtype
    steps = x.astype(exact) / _laid_over(x, scale, axis, block_size).astype(exact)
    return _saturated(steps, None if zero is None else _laid_over(x, zero, axis, block_size), dtype)


@operator("DequantizeLinear")
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    y = _centred(x, zero, axis, block_size) * _laid_over(x, scale, axis, block_size).astype(dtypes.float32)
    return y.astype(dtype_of(output_dtype) if output_dtype else scale.dtype)


@operator("DynamicQuantizeLinear")
def quantize_by_range(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = froog.minimum(froog.min(x), 0), froog.maximum(froog.max(x), 0)
    scale = froog.where(high == low, 1.0, (high - low) / 255)
    zero = _saturated(-low / scale, None, dtypes.uint8)
    return _saturated(x / scale, zero, dtypes.uint8), scale, zero


@operator("MatMulInteger")
def integer_matmul(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    a, b = _centred(a, a_zero, -2), _centred(b, b_zero, -1)
    cuts = list(range(_EXACT_TERMS, a.shape[-1], _EXACT_TERMS))
    parts = zip(froog.split(a, cuts, -1), froog.split(b, cuts, max(b.ndim - 2, 0)))
    with froog.autocast(None):
        return functools.reduce(froog.add, [(left @ right).astype(dtypes.int32) for left, right in parts])


@operator("ConvInteger")
def integer_conv(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Shape = (),
    group: int = 1,
    kernel_shape: Shape = (),
    pads: Shape = (),
    strides: Shape = (),
) -> Tensor:
    window = window_of(x.shape[2:], w.shape[2:], strides, pads, dilations, auto_pad)
    x, w = _centred(x, x_zero, 1).astype(dtypes.float64), _centred(w, w_zero, 0).astype(dtypes.float64)
    return froog.round(convolve(x, w, window, group)).astype(dtypes.int32)


@operator("QLinearMatMul")
def quantized_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Tensor:
    scales = _laid_over(a, a_scale, -2), _laid_over(b, b_scale, -1), _laid_over(a, scale, -2)
    left, right, result = (each.astype(dtypes.float32) for each in scales)
    steps = integer_matmul(a, b, a_zero, b_zero) * (left * right / result)
    return _saturated(steps, _laid_over(a, zero, -2), zero.dtype)


@operator("QLinearConv")
def quantized_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Shape = (),
    group: int = 1,
    kernel_shape: Shape = (),
    pads: Shape = (),
    strides: Shape = (),
) -> Tensor:
    total = integer_conv(
        x, w, x_zero, w_zero, auto_pad=auto_pad, dilations=dilations, group=group, pads=pads, strides=strides
    )
    steps = with_bias(total, bias) * (x_scale * _laid_over(total, w_scale, 1) / scale)
    return _saturated(steps, zero, zero.dtype)
