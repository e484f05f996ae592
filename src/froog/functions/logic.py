"""Comparisons, logic and bits, cell by cell."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

import froog.core.tensor as tensors
from froog.core import dtypes
from froog.core import primitives as P
from froog.functions.arguments import cast, floating, tensor, widened
from froog.functions.promotion import pair, promoted
from froog.functions.spellings import hinted

if TYPE_CHECKING:
    from froog.core.tensor import Tensor


def _whole(name: str, *operands: Any) -> list[Tensor]:
    converted = promoted(name, *operands)
    if dtypes.is_float(dtype := converted[0].dtype):
        raise TypeError(f"{name}: expected integers or booleans, not {dtype}; use astype or a comparison")
    return converted


def _comparable(name: str, a: Any, b: Any) -> list[Tensor]:
    try:
        return pair(name, a, b)
    except OverflowError:  # such as uint8 against -1, which has an answer
        a, b = (
            cast(x, dtypes.promote(x.dtype, dtypes.int64)) if isinstance(x, tensors.Tensor) else x
            for x in (a, b)
        )
        return pair(name, a, b)


def _truths(name: str, *operands: Any) -> list[Tensor]:
    device = next((x.device for x in operands if isinstance(x, tensors.Tensor)), "cpu")
    return [cast(tensor(name, x, device), dtypes.boolean) for x in operands]


def _bits(x: Tensor) -> Tensor:
    return P.bitcast(x, dtype=np.dtype(f"int{8 * dtypes.real_of(x.dtype).itemsize}"))


def equal(a: Any, b: Any, /) -> Tensor:
    """`a == b`, in the shape that `a` and `b` broadcast to.

    >>> froog.equal([1, 2], 2).tolist()
    [False, True]
    """
    return P.equal(*_comparable("equal", a, b))


def not_equal(a: Any, b: Any, /) -> Tensor:
    """`a != b`, in the shape that `a` and `b` broadcast to.

    >>> froog.not_equal([1, 2], 2).tolist()
    [True, False]
    """
    return logical_not(P.equal(*_comparable("not_equal", a, b)))


def less(a: Any, b: Any, /) -> Tensor:
    """`a < b`, in the shape that `a` and `b` broadcast to.

    >>> froog.less([1, 2], 2).tolist()
    [True, False]
    """
    return P.less(*_comparable("less", a, b))


def less_equal(a: Any, b: Any, /) -> Tensor:
    """`a <= b`, in the shape that `a` and `b` broadcast to.

    >>> froog.less_equal([1, 2], 1).tolist()
    [True, False]
    """
    return P.less_equal(*_comparable("less_equal", a, b))


def greater(a: Any, b: Any, /) -> Tensor:
    """`a > b`, in the shape that `a` and `b` broadcast to.

    >>> froog.greater([1, 2], 1).tolist()
    [False, True]
    """
    a, b = _comparable("greater", a, b)
    return P.less(b, a)


def greater_equal(a: Any, b: Any, /) -> Tensor:
    """`a >= b`, in the shape that `a` and `b` broadcast to.

    >>> froog.greater_equal([1, 2], 2).tolist()
    [False, True]
    """
    a, b = _comparable("greater_equal", a, b)
    return P.less_equal(b, a)


def bitwise_and(a: Any, b: Any, /) -> Tensor:
    """`a & b` for integers or booleans, in the shape that `a` and `b` broadcast to.

    >>> froog.bitwise_and([5, 3], 6).tolist()
    [4, 2]
    """
    return P.bitwise_and(*_whole("bitwise_and", a, b))


def logical_and(a: Any, b: Any, /) -> Tensor:
    """Whether both are true, in the shape that `a` and `b` broadcast to.

    >>> froog.logical_and([True, False], True).tolist()
    [True, False]
    """
    return P.bitwise_and(*_truths("logical_and", a, b))


def bitwise_or(a: Any, b: Any, /) -> Tensor:
    """`a | b` for integers or booleans, in the shape that `a` and `b` broadcast to.

    >>> froog.bitwise_or([5, 3], 6).tolist()
    [7, 7]
    """
    return P.bitwise_or(*_whole("bitwise_or", a, b))


def logical_or(a: Any, b: Any, /) -> Tensor:
    """Whether either is true, in the shape that `a` and `b` broadcast to.

    >>> froog.logical_or([True, False], True).tolist()
    [True, True]
    """
    return P.bitwise_or(*_truths("logical_or", a, b))


def bitwise_xor(a: Any, b: Any, /) -> Tensor:
    """`a ^ b` for integers or booleans, in the shape that `a` and `b` broadcast to.

    >>> froog.bitwise_xor([5, 3], 6).tolist()
    [3, 5]
    """
    return P.bitwise_xor(*_whole("bitwise_xor", a, b))


def logical_xor(a: Any, b: Any, /) -> Tensor:
    """Whether exactly one is true, in the shape that `a` and `b` broadcast to.

    >>> froog.logical_xor([True, False], True).tolist()
    [False, True]
    """
    return P.bitwise_xor(*_truths("logical_xor", a, b))


def bitwise_left_shift(a: Any, b: Any, /) -> Tensor:
    """`a << b` for integers, in the shape that `a` and `b` broadcast to.

    >>> froog.bitwise_left_shift([1, 3], 2).tolist()
    [4, 12]
    """
    return P.left_shift(*_whole("bitwise_left_shift", a, b))


def bitwise_right_shift(a: Any, b: Any, /) -> Tensor:
    """`a >> b` for integers, in the shape that `a` and `b` broadcast to.

    >>> froog.bitwise_right_shift([4, -12], 2).tolist()
    [1, -3]
    """
    return P.right_shift(*_whole("bitwise_right_shift", a, b))


def bitwise_invert(x: Any, /) -> Tensor:
    """`~x` for integers or booleans, in the shape of `x`.

    >>> froog.bitwise_invert([0, 5]).tolist()
    [-1, -6]
    """
    (x,) = _whole("bitwise_invert", x)
    return P.bitwise_xor(x, x._scalar(~np.zeros((), x.dtype)))


def logical_not(x: Any, /) -> Tensor:
    """Whether each value is false or zero, in the shape of `x`.

    >>> froog.logical_not([0, 5]).tolist()
    [True, False]
    """
    x = cast(tensor("logical_not", x), dtypes.boolean)
    return P.bitwise_xor(x, x._scalar(True))


def isnan(x: Any, /) -> Tensor:
    """Whether each value is NaN, in the shape of `x`.

    >>> froog.isnan([1.0, froog.nan]).tolist()
    [False, True]
    """
    x = tensor("isnan", x)
    return x != x


def isinf(x: Any, /) -> Tensor:
    """Whether each value is infinite, in the shape of `x`.

    >>> froog.isinf([1.0, -froog.inf]).tolist()
    [False, True]
    """
    x = floating("isinf", x)
    return isinf(x.real) | isinf(x.imag) if dtypes.is_complex(x.dtype) else P.absolute(x) == math.inf


def isfinite(x: Any, /) -> Tensor:
    """Whether each value is neither infinite nor NaN, in the shape of `x`.

    >>> froog.isfinite([1.0, froog.nan]).tolist()
    [True, False]
    """
    x = floating("isfinite", x)
    return isfinite(x.real) & isfinite(x.imag) if dtypes.is_complex(x.dtype) else P.absolute(x) < math.inf


def signbit(x: Any, /) -> Tensor:
    """Whether each sign bit is set, in the shape of `x`.

    >>> froog.signbit([0.0, -0.0, -2.0]).tolist()
    [False, True, True]
    """
    return _bits(widened("signbit", x)[0]) < 0


def bitcast(x: Any, dtype: Any, /) -> Tensor:
    """The bits of `x` read as another type, without a gradient. If the two differ in size, the last axis
    grows or shrinks as in NumPy's `view`, with the low bytes first.

    >>> hex(froog.bitcast([1.0], froog.uint32).item())
    '0x3f800000'
    """
    x, dtype = tensor("bitcast", x).detach(), dtypes.as_dtype(dtype)
    if {x.dtype.kind, dtype.kind} & {"b", "c"}:
        raise TypeError(f"bitcast: expected integers or real floats, not {x.dtype} and {dtype}; use astype")
    old, new = x.dtype.itemsize, dtype.itemsize
    if old == new:
        return P.bitcast(x, dtype=dtype)
    if not x.ndim or x.shape[-1] * old % new:
        raise ValueError(
            f"bitcast: the last axis of {x.dtype} {x.shape} does not hold whole values of {dtype}"
        )
    source, target, word = (np.dtype(f"u{size}") for size in (old, new, max(old, new)))
    bits, shape = cast(P.bitcast(x, dtype=source), word), (*x.shape[:-1], x.shape[-1] * old // new)
    shifts = x._scalar(np.arange(0, 8 * word.itemsize, 8 * min(old, new)), word)
    if old > new:
        bits = bits[..., None] >> shifts
    else:
        bits = (bits.reshape((*shape, new // old)) << shifts).sum(-1, dtype=word)
    return P.bitcast(cast(bits, target), dtype=dtype).reshape(shape)


def copysign(a: Any, b: Any, /) -> Tensor:
    """The size of `a` with the sign of `b`, in the shape that `a` and `b` broadcast to.

    >>> froog.copysign([1.0, -2.0], -0.0).tolist()
    [-1.0, -2.0]
    """
    a, b = pair("copysign", a, b, floating=True)
    return P.where(signbit(a) == signbit(b), a, -a)


def nextafter(a: Any, b: Any, /) -> Tensor:
    """The float next to `a` in the direction of `b`, in the shape that `a` and `b` broadcast to.

    >>> froog.nextafter([16777216.0], froog.inf).tolist()
    [16777218.0]
    """
    a, b = (x.detach() for x in pair("nextafter", a, b, floating=True))
    bits = _bits(a)
    stepped = P.where((a < b) == (a > 0), bits + 1, bits - 1)
    # From zero, the step is to the smallest float with the sign of `b`.
    smallest = P.where(b < 0, bits._scalar(np.iinfo(bits.dtype).min + 1), bits._scalar(1))
    moved = P.bitcast(P.where(a == 0, smallest, stepped), dtype=a.dtype)
    return P.where(isnan(a) | isnan(b), a + b, P.where(a == b, b, moved))


@hinted
def where(condition: Any, a: Any, b: Any, /) -> Tensor:
    """`a` where `condition` holds and `b` elsewhere, in the shape that all three broadcast to.

    >>> froog.where([True, False], [1, 2], 0).tolist()
    [1, 0]
    """
    device = next((x.device for x in (condition, a, b) if isinstance(x, tensors.Tensor)), "cpu")
    mask = cast(tensor("where", condition, device), dtypes.boolean)
    return P.where(mask, *promoted("where", a, b, device=device))


def isclose(a: Any, b: Any, /, rtol: float = 1e-5, atol: float = 1e-8) -> Tensor:
    """Whether `|a - b| <= atol + rtol * |b|`, in the shape that `a` and `b` broadcast to.

    >>> froog.isclose([1.0, 1.1], 1.000001).tolist()
    [True, False]
    """
    a, b = pair("isclose", a, b, floating=True)
    return (a == b) | isfinite(b) & (abs(a - b) <= atol + rtol * abs(b))
