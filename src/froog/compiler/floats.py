"""The stand-in for a float argument of a jitted function, so that a new value needs no new program."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from froog.dtypes import DType
from froog.tensor import Tensor, produced


def _arithmetic(op: Callable[[Any, Any], Any], reflected: bool = False, decides: bool = False) -> Any:
    def method(self: LateFloat, other: Any) -> Any:
        if not isinstance(other, (LateFloat, int, float)):
            return NotImplemented
        a, b = self.compute, other.compute if isinstance(other, LateFloat) else lambda: other
        compute = (lambda: op(b(), a())) if reflected else (lambda: op(a(), b()))
        return self.pin(compute) if decides else LateFloat(compute, self.pin)

    return method


class LateFloat:
    """Arithmetic on it is repeated in Python at each call, and its result fed to the program.

    Where Python needs an answer now, as in `if rate > 0`, `pin` gives it and makes it a guard.
    """

    def __init__(self, compute: Callable[[], float], pin: Callable[[Callable[[], Any]], Any]) -> None:
        self.compute, self.pin = compute, pin

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return float  # so that `isinstance(rate, float)` takes the branch that it would without jit

    def _as_tensor(self, dtype: DType, device: str) -> Tensor:
        return produced(self.compute, (), dtype, device)

    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, True)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv), _arithmetic(operator.truediv, True)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv), _arithmetic(operator.floordiv, True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, True)
    __pow__, __rpow__ = _arithmetic(operator.pow), _arithmetic(operator.pow, True)
    __lt__, __le__ = _arithmetic(operator.lt, decides=True), _arithmetic(operator.le, decides=True)
    __gt__, __ge__ = _arithmetic(operator.gt, decides=True), _arithmetic(operator.ge, decides=True)
    __eq__, __ne__ = _arithmetic(operator.eq, decides=True), _arithmetic(operator.ne, decides=True)

    def __neg__(self) -> LateFloat:
        return LateFloat(lambda: -self.compute(), self.pin)

    def __abs__(self) -> LateFloat:
        return LateFloat(lambda: abs(self.compute()), self.pin)

    def __bool__(self) -> bool:
        return self.pin(lambda: bool(self.compute()))

    def __float__(self) -> float:
        return float(self.pin(self.compute))

    def __int__(self) -> int:
        return self.pin(lambda: int(self.compute()))

    def __round__(self, digits: int | None = None) -> Any:
        return self.pin(lambda: round(self.compute(), digits))

    def __hash__(self) -> int:
        return hash(float(self))

    def __format__(self, style: str) -> str:
        return format(self.compute(), style)

    def __repr__(self) -> str:
        return repr(self.compute())
