"""The gamma function's logarithm and its slope, and the inverse of `erf`, from series.

Each side of a `where` gets an argument that is safe for it, so that no gradient meets a NaN.
"""

from __future__ import annotations

import functools
import math
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from froog.composites.composite import Composite, composite
from froog.core import dtypes
from froog.core.autograd import Pullbacks, Result
from froog.core.tensor import Tensor
from froog.functions.arguments import cast, widened
from froog.functions.logic import where

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)  # B2, B4, B6...
_LARGE = 10  # from here on, Stirling's series with these is exact in float64
_TAIL = (math.log(2), math.log(40))  # the range of `log(2 - log(1 - y * y))` for any float `y` below 1


def lgamma(x: Any, /) -> Tensor:
    """The logarithm of the gamma function's absolute value, in the shape of `x`.

    >>> round(froog.lgamma(5.0).exp().item())
    24
    """
    return _applied(_lgamma, x)


def digamma(x: Any, /) -> Tensor:
    """The derivative of `lgamma`, in the shape of `x`.

    >>> round(froog.digamma(1.0).item(), 4)
    -0.5772
    """
    return _applied(_digamma, x)


def erfinv(x: Any, /) -> Tensor:
    """The inverse of `erf`, for values from -1 to 1, in the shape of `x`.

    >>> round(froog.erfinv(0.5).item(), 4)
    0.4769
    """
    return _applied(_erfinv, x)


def _applied(function: Composite, x: Any) -> Tensor:
    x, dtype = widened(function.name, x)
    if dtypes.is_complex(dtype):
        raise TypeError(f"{function.name}: expected real numbers, not {dtype}")
    return cast(function(x), dtype)


def _polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """The constant term comes first."""
    total = x._scalar(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _enough(x: Tensor, coefficients: Sequence[float]) -> Sequence[float]:
    """float32 has half the digits, and so needs half the terms."""
    return coefficients if x.dtype.itemsize == 8 else coefficients[: len(coefficients) // 2]


@functools.cache
def _series_at_two() -> list[float]:
    """Of `lgamma(2 + t) / t`. The coefficients are `(-1)^k (zeta(k) - 1) / k`."""

    def zeta_less_one(k: int, cut: int = 20) -> float:  # by Euler and Maclaurin
        tail = [
            b * math.comb(k + 2 * j, 2 * j + 1) / (2 * j + 2) / cut ** (2 * j + 1)
            for j, b in enumerate(_BERNOULLI)
        ]
        return math.fsum(n**-k for n in range(2, cut)) + (cut / (k - 1) + 0.5 + sum(tail)) / cut**k

    return [1 - np.euler_gamma, *((-1) ** k * zeta_less_one(k) / k for k in range(2, 27))]


@composite
def _lgamma(x: Tensor) -> Tensor:
    negative = x < 0
    size = where(negative, -x, x)
    is_small = size < _LARGE
    value = where(is_small, _lgamma_small(where(is_small, size, 2)), _stirling(where(is_small, _LARGE, size)))
    sine = (where(negative, x - x.round(), 0.5) * math.pi).sin()
    reflected = math.log(math.pi) - abs(sine).log() - where(negative, size, 1).log() - value
    return where(x.isinf(), math.inf, where(negative, reflected, value))


def _lgamma_small(x: Tensor) -> Tensor:
    """Whole steps lead from `x` to near 2, where a series is accurate even beside the function's zero."""
    nearest = x.round()
    t, factors = x - nearest, where(nearest == 0, x, 1)
    for step in range(2, _LARGE):
        factors = factors * where(nearest > step, t + step, 1)
    steps = where(nearest == 0, -factors.log(), factors.log()) - where(nearest < 2, t.log1p(), 0)
    return t * _polynomial(t, _enough(x, _series_at_two())) + steps


def _stirling(x: Tensor) -> Tensor:
    terms, inverse = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)], 1 / x
    series = inverse * _polynomial(inverse * inverse, _enough(x, terms))
    return (x - 0.5) * (x.log() - 1) + (math.log(2 * math.pi) - 1) / 2 + series


@_lgamma.gradient
def _lgamma_gradient(out: Result, x: Tensor) -> Pullbacks:
    return lambda g: g * _digamma(x)


@composite
def _digamma(x: Tensor) -> Tensor:
    negative = x < 0
    size = where(negative, 1 - x, x)
    # Its value at `size` follows from that at a larger argument.
    far, terms = size + _LARGE, [b / (2 * k) for k, b in enumerate(_BERNOULLI, 1)]
    inverse = 1 / far
    value = far.log() - inverse * (0.5 + inverse * _polynomial(inverse * inverse, _enough(x, terms)))
    for step in reversed(range(1, _LARGE)):
        value = value - 1 / (size + step)
    value = value - 1 / size
    turn = where(negative, x - x.round(), 0.5) * math.pi
    return where(negative, where(turn == 0, math.nan, value - math.pi * turn.cos() / turn.sin()), value)


@functools.cache
def _erfinv_series(degree: int) -> list[float]:
    """Chebyshev's series of `erfinv(y) / y`, as a function of where `y` stands in `_TAIL`."""

    def ratio(place: float) -> float:
        w = math.exp(_TAIL[0] + (place + 1) / 2 * (_TAIL[1] - _TAIL[0])) - 2
        y = math.sqrt(-math.expm1(-w))
        return -statistics.NormalDist().inv_cdf(math.exp(-w) / (1 + y) / 2) / math.sqrt(2) / y

    return np.polynomial.chebyshev.chebinterpolate(np.vectorize(ratio), degree).tolist()


@composite
def _erfinv(y: Tensor) -> Tensor:
    at_end = abs(y) == 1
    inside = where(at_end, 0, y)
    w = -((1 - inside) * (1 + inside)).log()
    place = ((w + 2).log() - _TAIL[0]) * (2 / (_TAIL[1] - _TAIL[0])) - 1
    first, *others = _erfinv_series(44 if y.dtype.itemsize == 8 else 22)
    total = before = y._scalar(0)
    for coefficient in reversed(others):  # Clenshaw's recurrence
        total, before = 2 * place * total - before + coefficient, total
    return y * where(at_end, math.inf, place * total - before + first)


@_erfinv.gradient
def _erfinv_gradient(out: Result, y: Tensor) -> Pullbacks:
    return lambda g: g * (out() ** 2).exp() * (math.sqrt(math.pi) / 2)
