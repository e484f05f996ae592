"""Stand-ins for float arguments, and for numbers that the function itself changes, such as a count of steps.

Arithmetic on one goes onto the tape, so that a new value needs no new program. Where Python needs an answer
now, as in `if rate > 0`, the answer is pinned: a call that gets another one needs another program.
"""

from __future__ import annotations

import math
import numbers
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from froog.core.dtypes import DType
from froog.core.tensor import Tensor, constant, produced
from froog.jitting.names import names_in
from froog.jitting.tape import Step, Tape


def late(tape: Tape, step: Step) -> Late:
    """The stand-in for `step`, which joins the tape."""
    tape.sums.append(step)
    return (LateInteger if type(step.value) is int else Late)(tape, step)


def is_late(value: Any) -> bool:
    return issubclass(type(value), Late)


def _apply(function: Callable[..., Any], *operands: Any, pinned: bool = False) -> Any:
    value = function(*(x._now() if is_late(x) else x for x in operands))
    live = [x for x in operands if is_late(x) and x.tape.is_open]
    if not live:
        return value
    steps = [
        x.step if is_late(x) and x.tape.is_open else Step(x.value if is_late(x) else x) for x in operands
    ]
    step, tape = Step(value, function, steps, live[0].step.name), live[0].tape
    if not pinned and (type(value) is int or isinstance(value, (float, np.floating))):
        result = late(tape, step)
        if function is operator.pow:  # whose result may be an integer, a float or complex
            _apply(type, result, pinned=True)
        return result
    step.expected = value
    tape.sums.append(step)
    return value


def _unary(function: Callable[..., Any], pinned: bool = False) -> Any:
    return lambda self, *rest: _apply(function, self, *rest, pinned=pinned)


def _binary(function: Callable[[Any, Any], Any], reflected: bool = False) -> Any:
    def method(self: Late, other: Any) -> Any:
        if not isinstance(other, numbers.Number):
            return NotImplemented
        return _apply(function, other, self) if reflected else _apply(function, self, other)

    return method


def _both(function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    return _binary(function), _binary(function, reflected=True)


def _text(function: Callable[..., str]) -> Any:
    """Text is pinned like any other answer, unless it is only printed, which happens at a trace alone."""

    def method(self: Late, *rest: Any) -> str:
        caller = sys._getframe(1)
        if "print" in names_in(caller.f_code).words.get(caller.f_lineno, ()):
            return function(self.value, *rest)
        return _apply(function, self, *rest)

    return method


class Late:
    """A float. One that outlives its trace keeps the `value` that it had then."""

    def __init__(self, tape: Tape, step: Step) -> None:
        self.tape, self.step, self.value = tape, step, step.value

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """So that `isinstance(rate, float)` takes the branch that it would without jit."""
        return int if type(self.value) is int else float

    def _now(self) -> Any:
        if self.tape.call.value is not None:  # an effect that each call repeats is asking
            return self.step.value
        self.tape.was_used_closed |= not self.tape.is_open
        return self.value

    def compute(self) -> Any:
        """Its value in the call that is running."""
        return self.step.value

    def _as_tensor(self, dtype: DType, device: str) -> Tensor:
        if self.tape.is_open:
            return produced(self.compute, (), dtype, device)
        return constant(self._now(), dtype, device)

    def _pinned(self) -> Any:
        return _apply(self.__class__, self, pinned=True)

    __add__, __radd__ = _both(operator.add)
    __sub__, __rsub__ = _both(operator.sub)
    __mul__, __rmul__ = _both(operator.mul)
    __truediv__, __rtruediv__ = _both(operator.truediv)
    __floordiv__, __rfloordiv__ = _both(operator.floordiv)
    __mod__, __rmod__ = _both(operator.mod)
    __pow__, __rpow__ = _both(operator.pow)
    __divmod__, __rdivmod__ = _both(divmod)
    __lt__, __le__, __eq__ = _binary(operator.lt), _binary(operator.le), _binary(operator.eq)
    __gt__, __ge__, __ne__ = _binary(operator.gt), _binary(operator.ge), _binary(operator.ne)
    __pos__, __neg__, __abs__ = _unary(operator.pos), _unary(operator.neg), _unary(abs)
    __bool__, __int__, __float__ = _unary(bool), _unary(int, True), _unary(float, True)
    __trunc__, __floor__, __ceil__ = _unary(int, True), _unary(math.floor, True), _unary(math.ceil, True)
    __str__, __repr__, __format__ = _text(str), _text(repr), _text(format)

    def __round__(self, digits: int | None = None) -> Any:
        return _apply(round, self, digits, pinned=digits is None)

    def __hash__(self) -> int:
        return hash(self._pinned())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._pinned(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method == "__call__" and not options and all(isinstance(x, numbers.Number) for x in operands):
            return _apply(ufunc, *operands)
        return getattr(ufunc, method)(*(x._pinned() if is_late(x) else x for x in operands), **options)

    def __getattr__(self, name: str) -> Any:
        if not hasattr(self.__class__, name):
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        return getattr(self._pinned(), name)

    def __deepcopy__(self, memo: Any = None) -> Any:
        return self if self.tape.is_open else self.value

    __copy__ = __deepcopy__

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.__class__, (self._pinned(),)


class LateInteger(Late):
    __and__, __rand__ = _both(operator.and_)
    __or__, __ror__ = _both(operator.or_)
    __xor__, __rxor__ = _both(operator.xor)
    __lshift__, __rlshift__ = _both(operator.lshift)
    __rshift__, __rrshift__ = _both(operator.rshift)
    __invert__, __index__ = _unary(operator.invert), _unary(operator.index, True)
