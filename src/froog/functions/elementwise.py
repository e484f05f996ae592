"""Functions that work cell by cell, with broadcasting."""

from typing import Any

from froog import primitives as P
from froog.promotion import pair
from froog.tensor import Tensor


def add(a: Any, b: Any, /) -> Tensor:
    return P.add(*pair("add", a, b))


def subtract(a: Any, b: Any, /) -> Tensor:
    return P.subtract(*pair("subtract", a, b))


def multiply(a: Any, b: Any, /) -> Tensor:
    return P.multiply(*pair("multiply", a, b))


def divide(a: Any, b: Any, /) -> Tensor:
    return P.divide(*pair("divide", a, b, floating=True))


def floor_divide(a: Any, b: Any, /) -> Tensor:
    return P.floor_divide(*pair("floor_divide", a, b))


def remainder(a: Any, b: Any, /) -> Tensor:
    return P.remainder(*pair("remainder", a, b))


def bitwise_and(a: Any, b: Any, /) -> Tensor:
    return P.bitwise_and(*pair("bitwise_and", a, b))


def bitwise_or(a: Any, b: Any, /) -> Tensor:
    return P.bitwise_or(*pair("bitwise_or", a, b))


def bitwise_xor(a: Any, b: Any, /) -> Tensor:
    return P.bitwise_xor(*pair("bitwise_xor", a, b))


def less(a: Any, b: Any, /) -> Tensor:
    return P.less(*pair("less", a, b))


def less_equal(a: Any, b: Any, /) -> Tensor:
    return P.less_equal(*pair("less_equal", a, b))


def equal(a: Any, b: Any, /) -> Tensor:
    return P.equal(*pair("equal", a, b))


def pow(a: Any, b: Any, /) -> Tensor:
    return P.power(*pair("pow", a, b))


def greater(a: Any, b: Any, /) -> Tensor:
    return less(b, a)


def greater_equal(a: Any, b: Any, /) -> Tensor:
    return less_equal(b, a)


def not_equal(a: Any, b: Any, /) -> Tensor:
    return bitwise_xor(equal(a, b), True)


def negative(x: Tensor, /) -> Tensor:
    return P.negative(x)
