"""The parts of complex numbers, and the functions whose formulas for real numbers do not carry over."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

import froog.core.tensor as tensors
from froog.core import dtypes
from froog.core import primitives as P
from froog.core.autograd import Primitive
from froog.functions.arguments import floating, tensor, wide
from froog.functions.promotion import pair

if TYPE_CHECKING:
    from froog.core.tensor import Tensor


def complex(real: Any, imag: Any, /) -> Tensor:
    """`real + 1j * imag`, in the shape that the two broadcast to.

    >>> froog.complex([1.0, 2.0], 3.0).tolist()
    [(1+3j), (2+3j)]
    """
    real, imag = pair("complex", real, imag, floating=True)
    if dtypes.is_complex(real.dtype):
        raise TypeError(f"complex: both parts must be real, not {real.dtype}")
    return P.from_parts(wide(real), wide(imag))


def real(x: Any, /) -> Tensor:
    """The real parts, in the shape of `x`.

    >>> froog.real([1 + 2j]).tolist()
    [1.0]
    """
    x = tensor("real", x)
    return P.cast(x, dtype=dtypes.real_of(x.dtype)) if dtypes.is_complex(x.dtype) else x._alias()


def imag(x: Any, /) -> Tensor:
    """The imaginary parts, in the shape of `x`. Those of real numbers are 0.

    >>> froog.imag([1 + 2j]).tolist()
    [2.0]
    """
    x = tensor("imag", x)
    return P.imag(x) if dtypes.is_complex(x.dtype) else x._filled(0)


def conj(x: Any, /) -> Tensor:
    """The complex conjugates, in the shape of `x`.

    >>> froog.conj([1 + 2j]).tolist()
    [(1-2j)]
    """
    x = tensor("conj", x)
    return P.conj(x) if dtypes.is_complex(x.dtype) else x._alias()


def angle(x: Any, /) -> Tensor:
    """The angles from the positive real axis, from -pi to pi, in the shape of `x`. At 0 the gradient is 0.

    >>> round(froog.angle(1j).item(), 4)
    1.5708
    """
    x = floating("angle", x)
    x = P.where(x == 0, x._scalar(1), x)
    return P.atan2(imag(x), real(x))


class Part:
    """Makes `x.real` an attribute, as in NumPy, that can also be called like any other method."""

    def __init__(self, function: Callable[[Any], Tensor]) -> None:
        self.function = function

    def __get__(self, x: Any, owner: type) -> Any:
        if x is None:
            return self.function
        part = self.function(x)
        part.__class__ = _callable_class()
        return part

    def __set__(self, x: Any, value: Any) -> None:
        raise AttributeError(f"{self.function.__name__} cannot be set; make a new tensor with froog.complex")


@functools.cache
def _callable_class() -> type:
    class CallablePart(tensors.Tensor):
        def __call__(self) -> Tensor:
            return self._alias()

        def __reduce__(self) -> Any:
            return object.__new__, (tensors.Tensor,), self.__getstate__()

    return CallablePart


def _times_i(z: Tensor) -> Tensor:
    return P.from_parts(-imag(z), real(z))


def _over_i(z: Tensor) -> Tensor:
    return P.from_parts(imag(z), -real(z))


def _root(z: Tensor) -> Tensor:
    return P.sqrt(z)


def _analytic(reference: np.ufunc, slope: Callable[[Tensor], Tensor]) -> Primitive:
    """A primitive for complex numbers alone, since no formula gets infinities and cuts as right as NumPy."""
    return Primitive(reference.__name__, reference, rule=lambda out, z: lambda g: g * conj(slope(z)))


sinh: Primitive = _analytic(np.sinh, lambda z: cosh(z))
cosh: Primitive = _analytic(np.cosh, lambda z: sinh(z))
asinh = _analytic(np.arcsinh, lambda z: 1 / _root(1 + z * z))
acosh = _analytic(np.arccosh, lambda z: 1 / (_root(z - 1) * _root(z + 1)))
atanh = _analytic(np.arctanh, lambda z: 1 / (1 - z * z))
acos = _analytic(np.arccos, lambda z: -1 / _root(1 - z * z))


def tan(z: Tensor) -> Tensor:
    return _over_i(P.tanh(_times_i(z)))


def atan(z: Tensor) -> Tensor:
    return _over_i(atanh(_times_i(z)))


def asin(z: Tensor) -> Tensor:
    return _over_i(asinh(_times_i(z)))
