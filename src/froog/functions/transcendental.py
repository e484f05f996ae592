"""Roots, exponentials, trigonometry and activations, cell by cell. Integers become float32."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from froog.core import primitives as P
from froog.core.dtypes import is_complex
from froog.functions import complex_numbers
from froog.functions.arguments import cast, floating, tensor, widened
from froog.functions.promotion import pair

if TYPE_CHECKING:
    from froog.core.tensor import Tensor


def sqrt(x: Any, /) -> Tensor:
    """The square roots, in the shape of `x`.

    >>> froog.sqrt([4, 9]).tolist()
    [2.0, 3.0]
    """
    return P.sqrt(floating("sqrt", x))


def exp(x: Any, /) -> Tensor:
    """e to the power of each value, in the shape of `x`.

    >>> froog.exp([0]).tolist()
    [1.0]
    """
    return P.exp(floating("exp", x))


def expm1(x: Any, /) -> Tensor:
    """`exp(x) - 1`, accurate near 0, in the shape of `x`.

    >>> froog.expm1([0]).tolist()
    [0.0]
    """
    return P.expm1(floating("expm1", x))


def log(x: Any, /) -> Tensor:
    """The natural logarithms, in the shape of `x`.

    >>> froog.log([1, 0]).tolist()
    [0.0, -inf]
    """
    return P.log(floating("log", x))


def log1p(x: Any, /) -> Tensor:
    """`log(1 + x)`, accurate near 0, in the shape of `x`.

    >>> froog.log1p([0]).tolist()
    [0.0]
    """
    return P.log1p(floating("log1p", x))


def sin(x: Any, /) -> Tensor:
    """The sines of angles in radians, in the shape of `x`.

    >>> froog.sin([0]).tolist()
    [0.0]
    """
    return P.sin(floating("sin", x))


def cos(x: Any, /) -> Tensor:
    """The cosines of angles in radians, in the shape of `x`.

    >>> froog.cos([0]).tolist()
    [1.0]
    """
    return P.cos(floating("cos", x))


def tanh(x: Any, /) -> Tensor:
    """The hyperbolic tangents, in the shape of `x`.

    >>> froog.tanh([0, 50]).tolist()
    [0.0, 1.0]
    """
    return P.tanh(floating("tanh", x))


def sigmoid(x: Any, /) -> Tensor:
    """`1 / (1 + exp(-x))`, in the shape of `x`.

    >>> froog.sigmoid([0, 50]).tolist()
    [0.5, 1.0]
    """
    return P.sigmoid(floating("sigmoid", x))


def erf(x: Any, /) -> Tensor:
    """The error function, in the shape of `x`.

    >>> froog.erf([0, 50]).tolist()
    [0.0, 1.0]
    """
    return P.erf(floating("erf", x))


def relu(x: Any, /) -> Tensor:
    """`x` with negative values set to 0, in the shape of `x`.

    >>> froog.relu([-1.0, 2.0]).tolist()
    [0.0, 2.0]
    """
    return P.relu(tensor("relu", x))


def rsqrt(x: Any, /) -> Tensor:
    """`1 / sqrt(x)`, in the shape of `x`.

    >>> froog.rsqrt([4]).tolist()
    [0.5]
    """
    x, dtype = widened("rsqrt", x)
    return cast(1 / P.sqrt(x), dtype)


def log2(x: Any, /) -> Tensor:
    """The logarithms to base 2, in the shape of `x`.

    >>> froog.log2([1, 2]).tolist()
    [0.0, 1.0]
    """
    x, dtype = widened("log2", x)
    return cast(P.log(x) / math.log(2), dtype)


def log10(x: Any, /) -> Tensor:
    """The logarithms to base 10, in the shape of `x`.

    >>> froog.log10([1, 10]).tolist()
    [0.0, 1.0]
    """
    x, dtype = widened("log10", x)
    return cast(P.log(x) / math.log(10), dtype)


def tan(x: Any, /) -> Tensor:
    """The tangents of angles in radians, in the shape of `x`.

    >>> froog.tan([0]).tolist()
    [0.0]
    """
    x, dtype = widened("tan", x)
    if is_complex(dtype):
        return complex_numbers.tan(x)
    return cast(P.sin(x) / P.cos(x), dtype)


def asin(x: Any, /) -> Tensor:
    """The inverse sines, in the shape of `x`.

    >>> froog.asin([0]).tolist()
    [0.0]
    """
    x, dtype = widened("asin", x)
    if is_complex(dtype):
        return complex_numbers.asin(x)
    return cast(P.atan2(x, P.sqrt((1 - x) * (1 + x))), dtype)


def acos(x: Any, /) -> Tensor:
    """The inverse cosines, in the shape of `x`.

    >>> froog.acos([1]).tolist()
    [0.0]
    """
    x, dtype = widened("acos", x)
    if is_complex(dtype):
        return complex_numbers.acos(x)
    return cast(P.atan2(P.sqrt((1 - x) * (1 + x)), x), dtype)


def atan(x: Any, /) -> Tensor:
    """The inverse tangents, in the shape of `x`.

    >>> froog.atan([0]).tolist()
    [0.0]
    """
    x, dtype = widened("atan", x)
    if is_complex(dtype):
        return complex_numbers.atan(x)
    return cast(P.atan2(x, x._scalar(1)), dtype)


def sinh(x: Any, /) -> Tensor:
    """The hyperbolic sines, in the shape of `x`.

    >>> froog.sinh([0]).tolist()
    [0.0]
    """
    x, dtype = widened("sinh", x)
    if is_complex(dtype):
        return complex_numbers.sinh(x)
    return cast((P.expm1(x) - P.expm1(-x)) * 0.5, dtype)


def cosh(x: Any, /) -> Tensor:
    """The hyperbolic cosines, in the shape of `x`.

    >>> froog.cosh([0]).tolist()
    [1.0]
    """
    x, dtype = widened("cosh", x)
    if is_complex(dtype):
        return complex_numbers.cosh(x)
    return cast((P.exp(x) + P.exp(-x)) * 0.5, dtype)


def asinh(x: Any, /) -> Tensor:
    """The inverse hyperbolic sines, in the shape of `x`.

    >>> froog.asinh([0]).tolist()
    [0.0]
    """
    x, dtype = widened("asinh", x)
    if is_complex(dtype):
        return complex_numbers.asinh(x)
    size = P.where(x < 0, -x, x)
    huge = size > 1e9  # its square might overflow, and the 1 beside it no longer counts
    small, large = P.where(huge, x._scalar(1), size), P.where(huge, size, x._scalar(1))
    near = P.log1p(small + small * small / (1 + P.sqrt(1 + small * small)))
    result = P.where(huge, P.log(large) + math.log(2), near)
    return cast(P.where(x == 0, x, P.where(x < 0, -result, result)), dtype)


def acosh(x: Any, /) -> Tensor:
    """The inverse hyperbolic cosines, in the shape of `x`.

    >>> froog.acosh([1]).tolist()
    [0.0]
    """
    x, dtype = widened("acosh", x)
    if is_complex(dtype):
        return complex_numbers.acosh(x)
    return cast(2 * asinh(P.sqrt((x - 1) * 0.5)), dtype)


def atanh(x: Any, /) -> Tensor:
    """The inverse hyperbolic tangents, in the shape of `x`.

    >>> froog.atanh([0, 1]).tolist()
    [0.0, inf]
    """
    x, dtype = widened("atanh", x)
    if is_complex(dtype):
        return complex_numbers.atanh(x)
    return cast((P.log1p(x) - P.log1p(-x)) * 0.5, dtype)


def atan2(a: Any, b: Any, /) -> Tensor:
    """The angle of the point with height `a` and abscissa `b`, in the shape that `a` and `b` broadcast to.

    >>> froog.atan2([0], 1).tolist()
    [0.0]
    """
    return P.atan2(*pair("atan2", a, b, floating=True))


def hypot(a: Any, b: Any, /) -> Tensor:
    """`sqrt(a * a + b * b)` without overflow, in the shape that `a` and `b` broadcast to.

    >>> froog.hypot([3], 4).tolist()
    [5.0]
    """
    a, b = pair("hypot", a, b, floating=True)
    scale = P.maximum(P.absolute(a), P.absolute(b)).detach()
    scale = P.where((scale > 0) & (scale < math.inf), scale, a._scalar(1))
    length = P.sqrt((a / scale) ** 2 + (b / scale) ** 2) * scale
    return P.where(a.isinf() | b.isinf(), a._scalar(math.inf), length)


def logaddexp(a: Any, b: Any, /) -> Tensor:
    """`log(exp(a) + exp(b))` without overflow, in the shape that `a` and `b` broadcast to.

    >>> froog.logaddexp([1000.0], 0.0).tolist()
    [1000.0]
    """
    a, b = pair("logaddexp", a, b, floating=True)
    high, low = P.where(a > b, a, b), P.where(a > b, b, a)
    gap = P.where((a == b) & a.isinf(), a._scalar(0), low - high)
    return high + P.log1p(P.exp(gap))
