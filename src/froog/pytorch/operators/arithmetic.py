"""Operators on cells, reductions, products and random draws. As in PyTorch, 16 bits compute in 32."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import froog
from froog import Tensor, random
from froog.core import dtypes
from froog.core import primitives as P
from froog.core.dtypes import DType
from froog.functions.arguments import cast, one_axis, wide
from froog.nn import functional as F

Operator = Callable[..., Any]


def _widened(dtype: DType) -> DType:
    return dtypes.promote(dtype, dtypes.float32) if dtypes.is_float(dtype) else dtype


def _cellwise(function: Operator) -> Operator:
    """The type of the result tells what PyTorch has promoted the operands to."""

    def operator(*operands: Any, dtype: DType, **options: Any) -> Tensor:
        return function(
            *(cast(x, _widened(dtype)) if isinstance(x, Tensor) else x for x in operands), **options
        )

    return operator


def _comparison(function: Operator) -> Operator:
    """PyTorch wraps a number into the tensor's type, so that for uint8, -1 equals 255."""

    def operator(a: Tensor, b: Any) -> Tensor:
        wraps = isinstance(b, int) and a.dtype.kind in "iu"
        return function(a, np.int64(b).astype(a.dtype).item() if wraps else b)

    return operator


def backward_of(function: Operator) -> Operator:
    """For PyTorch's backward operators that take the result's gradient, then the forward one's arguments."""

    def operator(g: Tensor, x: Tensor, *arguments: Any, **options: Any) -> Tensor:
        return froog.vjp(lambda x: function(x, *arguments, **options), x)[1](g)[0]

    return operator


def _divide(a: Any, b: Any, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode != "trunc":
        return a / b if rounding_mode is None else a // b
    return froog.trunc(a / b) if dtypes.is_float(a.dtype) else (a - _fmod(a, b)) // b


def _fmod(a: Any, b: Any) -> Tensor:
    """The remainder with the sign of `a`."""
    size = abs(a) % abs(b)
    return froog.where(a < 0, -size, size)


def _elu(x: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    return froog.where(x > 0, x, froog.expm1(x * input_scale) * alpha) * scale


def _where(condition: Tensor, a: Tensor, b: Tensor, *, dtype: DType) -> Tensor:
    return froog.where(condition, cast(a, dtype), cast(b, dtype))


def _masked_fill(x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return froog.where(mask, cast(value, x.dtype) if isinstance(value, Tensor) else x._scalar(value), x)


def _axes(dim: Any) -> Any:
    return dim if isinstance(dim, int) else tuple(dim) if dim else None


def _reduction(function: Operator) -> Operator:
    def operator(x: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: DType) -> Tensor:
        return function(wide(cast(x, dtype)), _axes(dim), keepdims=keepdim)

    return operator


def _position(function: Operator) -> Operator:
    return lambda x, dim, keepdim: function(x, _axes(dim), keepdims=keepdim)


def _extreme(value: Operator, position: Operator) -> Operator:
    return lambda *arguments: [_position(function)(*arguments) for function in (value, position)]


def _variance(x: Tensor, dim: Any, *, correction: float = 1, keepdim: bool = False) -> Tensor:
    return froog.var(wide(x), _axes(dim), correction=correction, keepdims=keepdim)


def _running(function: Operator) -> Operator:
    return lambda x, dim, *, dtype: function(wide(cast(x, dtype)), dim)


def _sort(x: Tensor, dim: int = -1, descending: bool = False) -> list[Tensor]:
    order = froog.argsort(x, dim, descending=descending)
    return [P.gather(x, order, axis=one_axis("sort", dim, x.ndim)), order]


def _add_product(x: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    if not dtypes.is_float(a.dtype):
        beta, alpha = int(beta), int(alpha)
    return a @ b * alpha + x * beta if beta else a @ b * alpha


def _safe_softmax(x: Tensor, dim: int, _: Any, *, dtype: DType) -> Tensor:
    blind = froog.max(x, dim, keepdims=True) == -froog.inf
    return froog.where(blind, 0, froog.softmax(wide(cast(x, dtype)), dim))


def _draw(function: Operator) -> Operator:
    def operator(*arguments: Any, dtype: DType, device: str) -> Tensor:
        return function(
            *(x.shape if isinstance(x, Tensor) else x for x in arguments), dtype=dtype, device=device
        )

    return operator


_SAME_NAME = """
    abs acos acosh asin asinh atan atan2 atanh bitwise_and bitwise_or bitwise_xor ceil copysign cos cosh erf
    exp expm1 floor hypot log log10 log1p log2 maximum minimum reciprocal relu remainder round rsqrt sigmoid
    sin sinh sqrt tan tanh trunc
"""
_CELLWISE: dict[str, Operator] = {name: getattr(froog, name) for name in _SAME_NAME.split()} | {
    "add": lambda a, b, times=1, *, alpha=1: a + (b if times == alpha == 1 else b * times * alpha),
    "sub": lambda a, b, times=1, *, alpha=1: a - (b if times == alpha == 1 else b * times * alpha),
    "mul": froog.multiply,
    "div div.Tensor_mode div.Scalar_mode": _divide,
    "fmod": _fmod,
    "pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar": froog.pow,
    "neg": froog.negative,
    "sign": lambda x: cast(x > 0, x.dtype) - cast(x < 0, x.dtype),
    "bitwise_not": froog.bitwise_invert,
    "__lshift__ bitwise_left_shift bitwise_left_shift.Tensor_Scalar": froog.bitwise_left_shift,
    "__rshift__ bitwise_right_shift bitwise_right_shift.Tensor_Scalar": froog.bitwise_right_shift,
    "clamp hardtanh": froog.clip,
    "elu": _elu,
    "gelu": F.gelu,
    "gelu_backward": backward_of(F.gelu),
    "silu": F.silu,
    "silu_backward": backward_of(F.silu),
    "threshold_backward": lambda g, x, threshold: froog.where(x <= threshold, 0, g),
    "_softmax": lambda x, dim, _: froog.softmax(x, dim),
    "_softmax_backward_data": lambda g, y, dim, _: y * (g - froog.sum(g * y, dim, keepdims=True)),
    "_log_softmax": lambda x, dim, _: froog.log_softmax(x, dim),
    "_log_softmax_backward_data": lambda g, y, dim, _: g - froog.exp(y) * froog.sum(g, dim, keepdims=True),
}
_TESTS = "isinf isnan logical_and logical_not logical_or logical_xor signbit"

OPERATORS: dict[str, Operator] = {
    **{names: _cellwise(function) for names, function in _CELLWISE.items()},
    **{name: getattr(froog, name) for name in _TESTS.split()},
    "eq": _comparison(froog.equal),
    "ne": _comparison(froog.not_equal),
    "lt": _comparison(froog.less),
    "le": _comparison(froog.less_equal),
    "gt": _comparison(froog.greater),
    "ge": _comparison(froog.greater_equal),
    "where.self": _where,
    "masked_fill": _masked_fill,
    "sum sum.dim_IntList": _reduction(froog.sum),
    "mean mean.dim": _reduction(froog.mean),
    "prod prod.dim_int": _reduction(froog.prod),
    "amax max": _reduction(froog.max),
    "amin min": _reduction(froog.min),
    "any any.dim": _reduction(froog.any),
    "any.dims": lambda x, dim, keepdim: froog.any(x, dim if dim is None else tuple(dim), keepdims=keepdim),
    "argmax": _position(froog.argmax),
    "argmin": _position(froog.argmin),
    "max.dim": _extreme(froog.max, froog.argmax),
    "min.dim": _extreme(froog.min, froog.argmin),
    "var.correction": _variance,
    "cumsum": _running(froog.cumulative_sum),
    "cumprod": _running(froog.cumulative_prod),
    "sort": _sort,
    "sort.stable": lambda x, *, stable=True, **options: _sort(x, **options),
    "topk": lambda x, k, dim, largest, _: froog.topk(x, k, dim, largest=largest),
    "_safe_softmax": _safe_softmax,
    "mm bmm": froog.matmul,
    "addmm baddbmm": _add_product,
    "rand rand_like": _draw(random.uniform),
    "randn randn_like": _draw(random.normal),
    "randint": _draw(functools.partial(random.randint, 0)),
    "randint.low": _draw(random.randint),
    "bernoulli.p": lambda x, p: random.bernoulli(p, x.shape, device=x.device),
}
