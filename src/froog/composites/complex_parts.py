"""The complex primitives on real and imaginary parts. Devices compute with these, and know only reals.

Each takes the two parts of every operand. Sums, products and movement need no formula.
"""

from __future__ import annotations

import math

from froog.composites.composite import composite
from froog.core import primitives as P
from froog.core.records import Op
from froog.core.tensor import Tensor
from froog.functions import complex_numbers
from froog.functions.logic import where

Parts = tuple[Tensor, Tensor]


def _equal(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
    return (a == c) & (b == d)


def _magnitude(a: Tensor, b: Tensor) -> Tensor:
    return a.hypot(b)


def _divide(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Parts:
    """Smith's way: only the ratio of the divisor's parts is used, so that no square overflows."""
    wide = abs(c) >= abs(d)
    large, small = where(wide, c, d), where(wide, d, c)
    ratio = where(small == 0, 0, small / large)
    scale = large + small * ratio
    return where(wide, a + b * ratio, a * ratio + b) / scale, where(
        wide, b - a * ratio, b * ratio - a
    ) / scale


def _sqrt(a: Tensor, b: Tensor) -> Parts:
    large = where(b.isinf(), math.inf, (abs(a) * 0.5 + a.hypot(b) * 0.5).sqrt())
    small = where(b.isinf(), math.inf, where(large == 0, 0, abs(b) / (2 * large)))
    return where(a < 0, small, large), where(a < 0, large, small).copysign(b)


def _scaled(factor: Tensor, x: Tensor) -> Tensor:
    """`factor * x`, where a zero `x` hides even an infinite factor."""
    return where(x == 0, x, factor * x)


def _exp(a: Tensor, b: Tensor) -> Parts:
    return a.exp() * b.cos(), _scaled(a.exp(), b.sin())


def _expm1(a: Tensor, b: Tensor) -> Parts:
    return a.expm1() * b.cos() - 2 * (b * 0.5).sin() ** 2, _scaled(a.exp(), b.sin())


def _log(a: Tensor, b: Tensor) -> Parts:
    return a.hypot(b).log(), b.atan2(a)


def _log1p(a: Tensor, b: Tensor) -> Parts:
    near = (a * (2 + a) + b * b).log1p() * 0.5
    return where(abs(a) + abs(b) < 0.5, near, (1 + a).hypot(b).log()), b.atan2(1 + a)


def _sin(a: Tensor, b: Tensor) -> Parts:
    return _scaled(b.cosh(), a.sin()), a.cos() * b.sinh()


def _cos(a: Tensor, b: Tensor) -> Parts:
    return a.cos() * b.cosh(), -_scaled(b.sinh(), a.sin())


def _tanh(a: Tensor, b: Tensor) -> Parts:
    t, sech_squared = a.tanh(), 1 / a.cosh() ** 2
    below = t * t + b.cos() ** 2 * sech_squared
    return t / below, b.sin() * b.cos() * sech_squared / below


def _sinh(a: Tensor, b: Tensor) -> Parts:
    return a.sinh() * b.cos(), _scaled(a.cosh(), b.sin())


def _cosh(a: Tensor, b: Tensor) -> Parts:
    return a.cosh() * b.cos(), _scaled(a.sinh(), b.sin())


# Kahan's formulas ("Branch cuts for complex elementary functions", 1987), in which nothing cancels.


def _acos(a: Tensor, b: Tensor) -> Parts:
    (p, q), (r, s) = _sqrt(1 - a, -b), _sqrt(1 + a, b)
    return 2 * p.atan2(r), (r * q - s * p).asinh()


def _acosh(a: Tensor, b: Tensor) -> Parts:
    (p, q), (r, s) = _sqrt(a - 1, b), _sqrt(a + 1, b)
    return (p * r + q * s).asinh(), 2 * q.atan2(r)


def _asinh(a: Tensor, b: Tensor) -> Parts:
    (p, q), (r, s) = _sqrt(1 - b, a), _sqrt(1 + b, -a)
    return (q * r - p * s).asinh(), b.atan2(p * r - q * s)


def _atanh(a: Tensor, b: Tensor) -> Parts:
    (p, q), (r, s) = _log1p(a, b), _log1p(-a, -b)
    return (p - r) * 0.5, (q - s) * 0.5


def _sigmoid(a: Tensor, b: Tensor) -> Parts:
    c, d = _exp(-a, -b)
    return _divide(a._scalar(1), a._scalar(0), 1 + c, d)


def _power(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Parts:
    size, angle = _log(a, b)
    real, imag = _exp(c * size - d * angle, d * size + c * angle)
    is_one, is_zero = (c == 0) & (d == 0), (a == 0) & (b == 0) & (c > 0)
    return where(is_one, 1, where(is_zero, 0, real)), where(is_one | is_zero, 0, imag)


FORMULAS: dict[Op, composite] = {
    P.equal: composite(_equal),
    P.magnitude: composite(_magnitude),
    P.divide: composite(_divide),
    P.sqrt: composite(_sqrt),
    P.exp: composite(_exp),
    P.expm1: composite(_expm1),
    P.log: composite(_log),
    P.log1p: composite(_log1p),
    P.sin: composite(_sin),
    P.cos: composite(_cos),
    P.tanh: composite(_tanh),
    complex_numbers.sinh: composite(_sinh),
    complex_numbers.cosh: composite(_cosh),
    complex_numbers.acos: composite(_acos),
    complex_numbers.acosh: composite(_acosh),
    complex_numbers.asinh: composite(_asinh),
    complex_numbers.atanh: composite(_atanh),
    P.sigmoid: composite(_sigmoid),
    P.power: composite(_power),
}
