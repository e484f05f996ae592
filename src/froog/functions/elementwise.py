"""Arithmetic and rounding, cell by cell. Operands are tensors, numbers or arrays, and they broadcast."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any

import froog.core.tensor as tensors
from froog.core import dtypes
from froog.core import primitives as P
from froog.core.autograd import Primitive
from froog.functions.arguments import cast, floating, tensor
from froog.functions.promotion import pair, result_type

if TYPE_CHECKING:
    from froog.core.tensor import Tensor


def _signed(name: str, x: Tensor) -> Tensor:
    if x.dtype.kind == "b":
        raise TypeError(f"{name}: booleans have no sign; use ~ or ^, or convert them with astype")
    return x


def _numbers(name: str, a: Any, b: Any) -> list[Tensor]:
    """Like `pair`, for operations that count booleans as 0 and 1."""
    a, b = pair(name, a, b)
    return [a, b] if a.dtype.kind != "b" else [cast(a, dtypes.int64), cast(b, dtypes.int64)]


def _scaling(primitive: Primitive, a: Any, b: Any, floating: bool = False) -> Tensor:
    """A product or quotient. A scalar keeps its range and digits beside 16-bit floats, as in PyTorch."""
    name = primitive.name
    if _is_narrow(a) != _is_narrow(b) and (dtype := result_type(name, a, b)).itemsize == 2:
        a, b = (cast(x, dtypes.float32) if _is_narrow(x) else x for x in (a, b))
        return cast(primitive(*pair(name, a, b)), dtype)
    return primitive(*pair(name, a, b, floating))


def _is_narrow(x: Any) -> bool:
    return (
        isinstance(x, tensors.Tensor) and (dtype := x._buffer.dtype).itemsize == 2 and dtypes.is_float(dtype)
    )


def _simple_power(x: Tensor, exponent: float) -> Tensor:
    if exponent == 2:
        return P.multiply(x, x)
    if exponent == 3:
        return P.multiply(P.multiply(x, x), x)
    root = x if exponent == -1 else P.sqrt(x)
    return root if exponent > 0 else 1 / root


def add(a: Any, b: Any, /) -> Tensor:
    """`a + b`, in the shape that `a` and `b` broadcast to.

    >>> froog.add([1, 2], 10).tolist()
    [11, 12]
    """
    return P.add(*pair("add", a, b))


def subtract(a: Any, b: Any, /) -> Tensor:
    """`a - b`, in the shape that `a` and `b` broadcast to.

    >>> froog.subtract([1, 2], 10).tolist()
    [-9, -8]
    """
    a, b = pair("subtract", a, b)
    return P.subtract(_signed("subtract", a), b)


def multiply(a: Any, b: Any, /) -> Tensor:
    """`a * b`, in the shape that `a` and `b` broadcast to.

    >>> froog.multiply([1, 2], 10).tolist()
    [10, 20]
    """
    return _scaling(P.multiply, a, b)


def divide(a: Any, b: Any, /) -> Tensor:
    """`a / b` as floats, in the shape that `a` and `b` broadcast to.

    >>> froog.divide([1, 2], 4).tolist()
    [0.25, 0.5]
    """
    return _scaling(P.divide, a, b, floating=True)


def floor_divide(a: Any, b: Any, /) -> Tensor:
    """`a // b`, rounded down, in the shape that `a` and `b` broadcast to.

    >>> froog.floor_divide([-9, 9], 4).tolist()
    [-3, 2]
    """
    return P.floor_divide(*_numbers("floor_divide", a, b))


def remainder(a: Any, b: Any, /) -> Tensor:
    """`a % b`, with the sign of `b`, in the shape that `a` and `b` broadcast to.

    >>> froog.remainder([-9, 9], 4).tolist()
    [3, 1]
    """
    return P.remainder(*_numbers("remainder", a, b))


def pow(a: Any, b: Any, /) -> Tensor:
    """`a ** b`, in the shape that `a` and `b` broadcast to.

    >>> froog.pow([2, 3], 2).tolist()
    [4, 9]
    """
    base, exponent = _numbers("pow", a, b)
    if type(b) in (int, float) and b in (2, 3, 0.5, -0.5, -1) and dtypes.is_float(base.dtype):
        return _simple_power(base, b)
    return P.power(base, exponent)


def maximum(a: Any, b: Any, /) -> Tensor:
    """The larger value, or NaN if either is, in the shape that `a` and `b` broadcast to.

    >>> froog.maximum([1, 5], 3).tolist()
    [3, 5]
    """
    return P.maximum(*pair("maximum", a, b))


def minimum(a: Any, b: Any, /) -> Tensor:
    """The smaller value, or NaN if either is, in the shape that `a` and `b` broadcast to.

    >>> froog.minimum([1, 5], 3).tolist()
    [1, 3]
    """
    return P.minimum(*pair("minimum", a, b))


def negative(x: Any, /) -> Tensor:
    """`-x`, in the shape of `x`.

    >>> froog.negative([1, -2]).tolist()
    [-1, 2]
    """
    return P.negative(_signed("negative", tensor("negative", x)))


def positive(x: Any, /) -> Tensor:
    """`+x`, in the shape of `x`.

    >>> froog.positive([1, -2]).tolist()
    [1, -2]
    """
    return tensor("positive", x)._alias()


def abs(x: Any, /) -> Tensor:
    """The absolute values, in the shape of `x`.

    >>> froog.abs([1, -2]).tolist()
    [1, 2]
    """
    x = tensor("abs", x)
    if dtypes.is_complex(x.dtype):
        return P.magnitude(x)
    return x._alias() if x.dtype.kind in "bu" else P.absolute(x)


def square(x: Any, /) -> Tensor:
    """`x * x`, in the shape of `x`.

    >>> froog.square([1, -2]).tolist()
    [1, 4]
    """
    x = tensor("square", x)
    return P.multiply(x, x)


def reciprocal(x: Any, /) -> Tensor:
    """`1 / x`, in the shape of `x`.

    >>> froog.reciprocal([2, 4]).tolist()
    [0.5, 0.25]
    """
    return 1 / floating("reciprocal", x)


def sign(x: Any, /) -> Tensor:
    """-1, 0 or 1 (NaN stays NaN), in the shape of `x`. A complex number is scaled to length 1.

    >>> froog.sign([-3, 0, 2]).tolist()
    [-1, 0, 1]
    """
    x = tensor("sign", x)
    if dtypes.is_complex(x.dtype):
        length = P.where(x == 0, x._scalar(math.inf, dtypes.real_of(x.dtype)), P.magnitude(x))
        return P.from_parts(x.real / length + 0, x.imag / length + 0)
    rest = floor(x) if x.dtype.kind in "bu" else P.where(x < 0, x._scalar(-1), abs(floor(x)))
    return P.where(x > 0, x._scalar(1), rest)


def floor(x: Any, /) -> Tensor:
    """The values rounded down, in the shape of `x`.

    >>> froog.floor([-1.5, 1.5]).tolist()
    [-2.0, 1.0]
    """
    x = tensor("floor", x)
    return P.floor(x) if dtypes.is_float(x.dtype) else x._alias()


def ceil(x: Any, /) -> Tensor:
    """The values rounded up, in the shape of `x`.

    >>> froog.ceil([-1.5, 1.5]).tolist()
    [-1.0, 2.0]
    """
    x = tensor("ceil", x)
    return -P.floor(-x) if dtypes.is_float(x.dtype) else x._alias()


def trunc(x: Any, /) -> Tensor:
    """The values rounded toward zero, in the shape of `x`.

    >>> froog.trunc([-1.5, 1.5]).tolist()
    [-1.0, 1.0]
    """
    x = tensor("trunc", x)
    return P.where(x < 0, ceil(x), floor(x))


def round(x: Any, /) -> Tensor:
    """The nearest whole numbers, with halves going to the even one, in the shape of `x`.

    >>> froog.round([0.5, 1.5, 2.6]).tolist()
    [0.0, 2.0, 3.0]
    """
    x = tensor("round", x)
    if dtypes.is_complex(x.dtype):
        return P.from_parts(P.rint(x.real), P.rint(x.imag))
    return P.rint(x) if dtypes.is_float(x.dtype) else x._alias()


def clip(x: Any, /, min: Any = None, max: Any = None) -> Tensor:
    """`x` held between bounds, which broadcast with it. A value on a bound keeps its gradient.

    >>> froog.clip([1, 5, 9], 2, 6).tolist()
    [2, 5, 6]
    """
    x = tensor("clip", x)._alias()
    for bound, beyond in (min, operator.lt), (max, operator.gt):
        if bound is not None:
            x, bound = pair("clip", x, bound)
            x = P.where(beyond(x, bound) | (bound != bound), bound, x)
    return x
