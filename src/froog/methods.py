"""The operator and method spellings of froog's functions. Nothing is computed here."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import froog

if TYPE_CHECKING:
    from froog.tensor import Tensor


class Methods:
    def __add__(self: Any, other: Any) -> Tensor:
        return froog.add(self, other)

    def __radd__(self: Any, other: Any) -> Tensor:
        return froog.add(other, self)

    def __iadd__(self: Any, other: Any) -> Tensor:
        return self._update("+=", froog.add(self, other))

    def __sub__(self: Any, other: Any) -> Tensor:
        return froog.subtract(self, other)

    def __rsub__(self: Any, other: Any) -> Tensor:
        return froog.subtract(other, self)

    def __isub__(self: Any, other: Any) -> Tensor:
        return self._update("-=", froog.subtract(self, other))

    def __mul__(self: Any, other: Any) -> Tensor:
        return froog.multiply(self, other)

    def __rmul__(self: Any, other: Any) -> Tensor:
        return froog.multiply(other, self)

    def __imul__(self: Any, other: Any) -> Tensor:
        return self._update("*=", froog.multiply(self, other))

    def __truediv__(self: Any, other: Any) -> Tensor:
        return froog.divide(self, other)

    def __rtruediv__(self: Any, other: Any) -> Tensor:
        return froog.divide(other, self)

    def __itruediv__(self: Any, other: Any) -> Tensor:
        return self._update("/=", froog.divide(self, other))

    def __floordiv__(self: Any, other: Any) -> Tensor:
        return froog.floor_divide(self, other)

    def __rfloordiv__(self: Any, other: Any) -> Tensor:
        return froog.floor_divide(other, self)

    def __ifloordiv__(self: Any, other: Any) -> Tensor:
        return self._update("//=", froog.floor_divide(self, other))

    def __mod__(self: Any, other: Any) -> Tensor:
        return froog.remainder(self, other)

    def __rmod__(self: Any, other: Any) -> Tensor:
        return froog.remainder(other, self)

    def __imod__(self: Any, other: Any) -> Tensor:
        return self._update("%=", froog.remainder(self, other))

    def __pow__(self: Any, other: Any) -> Tensor:
        return froog.pow(self, other)

    def __rpow__(self: Any, other: Any) -> Tensor:
        return froog.pow(other, self)

    def __ipow__(self: Any, other: Any) -> Tensor:
        return self._update("**=", froog.pow(self, other))

    def __and__(self: Any, other: Any) -> Tensor:
        return froog.bitwise_and(self, other)

    def __rand__(self: Any, other: Any) -> Tensor:
        return froog.bitwise_and(other, self)

    def __iand__(self: Any, other: Any) -> Tensor:
        return self._update("&=", froog.bitwise_and(self, other))

    def __or__(self: Any, other: Any) -> Tensor:
        return froog.bitwise_or(self, other)

    def __ror__(self: Any, other: Any) -> Tensor:
        return froog.bitwise_or(other, self)

    def __ior__(self: Any, other: Any) -> Tensor:
        return self._update("|=", froog.bitwise_or(self, other))

    def __xor__(self: Any, other: Any) -> Tensor:
        return froog.bitwise_xor(self, other)

    def __rxor__(self: Any, other: Any) -> Tensor:
        return froog.bitwise_xor(other, self)

    def __ixor__(self: Any, other: Any) -> Tensor:
        return self._update("^=", froog.bitwise_xor(self, other))

    def __lt__(self: Any, other: Any) -> Tensor:
        return froog.less(self, other)

    def __le__(self: Any, other: Any) -> Tensor:
        return froog.less_equal(self, other)

    def __gt__(self: Any, other: Any) -> Tensor:
        return froog.greater(self, other)

    def __ge__(self: Any, other: Any) -> Tensor:
        return froog.greater_equal(self, other)

    def __eq__(self: Any, other: Any) -> Tensor:  # type: ignore[override]
        return froog.equal(self, other)

    def __ne__(self: Any, other: Any) -> Tensor:  # type: ignore[override]
        return froog.not_equal(self, other)

    def __neg__(self: Any) -> Tensor:
        return froog.negative(self)

    __hash__ = object.__hash__
