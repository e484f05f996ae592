"""The stand-in for a float argument of a jitted function, so that a new value needs no new program."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from froog.core.dtypes import DType
from froog.core.tensor import Tensor, constant, produced


@dataclass
class Computed:
    """A `LateFloat` that the function returns or stores. Each call hands out a plain float for it."""

    compute: Callable[[], float]


def _arithmetic(op: Callable[[Any, Any], Any], reflected: bool = False) -> Any:
    def method(self: LateFloat, other: Any) -> Any:
        if not isinstance(other, (int, float)):
            return NotImplemented
        return _apply(op, other, self) if reflected else _apply(op, self, other)

    return method


def _apply(op: Callable[..., Any], *operands: Any, pinned: bool = False) -> Any:
    """`op` now, and again at each call: to feed the program or, if it is pinned or no float, as a guard."""
    late = [x for x in operands if isinstance(x, LateFloat) and x.capture.active]
    value = op(*(x.value if isinstance(x, LateFloat) else x for x in operands))
    if not late:
        return value
    a, b = _source(operands[0]), _source(operands[-1])
    compute = (lambda: op(a(), b())) if len(operands) == 2 else (lambda: op(a()))
    if isinstance(value, (float, np.floating)) and not pinned:
        return LateFloat(value, compute, late[0].capture)
    late[0].capture.pins.append((compute, value))
    return value


def _source(number: Any) -> Callable[[], Any]:
    return number.compute if isinstance(number, LateFloat) else lambda: number


class LateFloat:
    """Arithmetic on it is repeated in Python at each call, and its result fed to the program.

    Where Python needs an answer now, as in `if rate > 0`, that answer becomes a guard. One that outlives
    its trace, in a list of records for instance, keeps the `value` that it had then.
    """

    def __init__(self, value: Any, compute: Callable[[], float], capture: Any) -> None:
        self.value, self._compute, self.capture = value, compute, capture

    @property
    def compute(self) -> Callable[[], float]:
        return self._compute if self.capture.active else _source(self.value)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return float  # so that `isinstance(rate, float)` takes the branch that it would without jit

    def _as_tensor(self, dtype: DType, device: str) -> Tensor:
        if self.capture.active:
            return produced(self._compute, (), dtype, device)
        return constant(self.value, dtype, device)

    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, True)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv), _arithmetic(operator.truediv, True)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv), _arithmetic(operator.floordiv, True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, True)
    __pow__, __rpow__ = _arithmetic(operator.pow), _arithmetic(operator.pow, True)
    __divmod__, __rdivmod__ = _arithmetic(divmod), _arithmetic(divmod, True)
    __lt__, __le__ = _arithmetic(operator.lt), _arithmetic(operator.le)
    __gt__, __ge__ = _arithmetic(operator.gt), _arithmetic(operator.ge)
    __eq__, __ne__ = _arithmetic(operator.eq), _arithmetic(operator.ne)

    def __pos__(self) -> LateFloat:
        return self

    def __neg__(self) -> LateFloat:
        return _apply(operator.neg, self)

    def __abs__(self) -> LateFloat:
        return _apply(abs, self)

    def __bool__(self) -> bool:
        return _apply(bool, self)

    def __float__(self) -> float:
        return _apply(float, self, pinned=True)

    def __int__(self) -> int:
        return _apply(int, self)

    __trunc__ = __int__

    def __round__(self, digits: int | None = None) -> Any:
        return _apply(round, self, digits)

    def __hash__(self) -> int:
        return hash(float(self))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(float(self), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        numbers = all(isinstance(x, (int, float, np.number)) for x in operands)
        if numbers and method == "__call__" and len(operands) <= 2 and not options:
            return _apply(ufunc, *operands)
        plain = [float(x) if isinstance(x, LateFloat) else x for x in operands]
        return getattr(ufunc, method)(*plain, **options)

    def __getattr__(self, name: str) -> Any:
        if not hasattr(float, name):
            raise AttributeError(f"'float' object has no attribute {name!r}")
        return getattr(float(self), name)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return float, (float(self),)

    def __format__(self, style: str) -> str:
        return format(self.value, style)

    def __repr__(self) -> str:
        return repr(self.value)
