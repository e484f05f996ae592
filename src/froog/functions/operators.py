"""Python's operators and protocols for tensors: arithmetic, indexing, printing, conversion and pickling."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from froog.core import autograd, devices, dtypes
from froog.core.dispatch import TraceError, context
from froog.functions import (
    elementwise,
    exchange,
    in_place,
    indexing,
    logic,
    lost_writes,
    numpy_calls,
    products,
    reductions,
)
from froog.support import ledger

if TYPE_CHECKING:
    from froog.core.tensor import Tensor


def _is_operand(value: Any) -> bool:
    return isinstance(
        value, (Operators, int, float, complex, list, tuple, np.ndarray, np.number, np.bool_)
    ) or hasattr(value, "_as_tensor")


class Operators:
    _source: Any = None  # a weak reference to the tensor that this one was cut from

    __add__ = elementwise.add

    def __radd__(self, other: Any) -> Tensor:
        return elementwise.add(other, self)

    def __iadd__(self: Any, other: Any) -> Tensor:
        return self._update("+=", elementwise.add(self, other))

    __sub__ = elementwise.subtract

    def __rsub__(self, other: Any) -> Tensor:
        return elementwise.subtract(other, self)

    def __isub__(self: Any, other: Any) -> Tensor:
        return self._update("-=", elementwise.subtract(self, other))

    __mul__ = elementwise.multiply

    def __rmul__(self, other: Any) -> Tensor:
        return elementwise.multiply(other, self)

    def __imul__(self: Any, other: Any) -> Tensor:
        return self._update("*=", elementwise.multiply(self, other))

    __truediv__ = elementwise.divide

    def __rtruediv__(self, other: Any) -> Tensor:
        return elementwise.divide(other, self)

    def __itruediv__(self: Any, other: Any) -> Tensor:
        return self._update("/=", elementwise.divide(self, other))

    __floordiv__ = elementwise.floor_divide

    def __rfloordiv__(self, other: Any) -> Tensor:
        return elementwise.floor_divide(other, self)

    def __ifloordiv__(self: Any, other: Any) -> Tensor:
        return self._update("//=", elementwise.floor_divide(self, other))

    __mod__ = elementwise.remainder

    def __rmod__(self, other: Any) -> Tensor:
        return elementwise.remainder(other, self)

    def __imod__(self: Any, other: Any) -> Tensor:
        return self._update("%=", elementwise.remainder(self, other))

    __pow__ = elementwise.pow

    def __rpow__(self, other: Any) -> Tensor:
        return elementwise.pow(other, self)

    def __ipow__(self: Any, other: Any) -> Tensor:
        return self._update("**=", elementwise.pow(self, other))

    __matmul__ = products.matmul

    def __rmatmul__(self, other: Any) -> Tensor:
        return products.matmul(other, self)

    def __imatmul__(self: Any, other: Any) -> Tensor:
        return self._update("@=", products.matmul(self, other))

    __and__ = logic.bitwise_and

    def __rand__(self, other: Any) -> Tensor:
        return logic.bitwise_and(other, self)

    def __iand__(self: Any, other: Any) -> Tensor:
        return self._update("&=", logic.bitwise_and(self, other))

    __or__ = logic.bitwise_or

    def __ror__(self, other: Any) -> Tensor:
        return logic.bitwise_or(other, self)

    def __ior__(self: Any, other: Any) -> Tensor:
        return self._update("|=", logic.bitwise_or(self, other))

    __xor__ = logic.bitwise_xor

    def __rxor__(self, other: Any) -> Tensor:
        return logic.bitwise_xor(other, self)

    def __ixor__(self: Any, other: Any) -> Tensor:
        return self._update("^=", logic.bitwise_xor(self, other))

    __lshift__ = logic.bitwise_left_shift

    def __rlshift__(self, other: Any) -> Tensor:
        return logic.bitwise_left_shift(other, self)

    def __ilshift__(self: Any, other: Any) -> Tensor:
        return self._update("<<=", logic.bitwise_left_shift(self, other))

    __rshift__ = logic.bitwise_right_shift

    def __rrshift__(self, other: Any) -> Tensor:
        return logic.bitwise_right_shift(other, self)

    def __irshift__(self: Any, other: Any) -> Tensor:
        return self._update(">>=", logic.bitwise_right_shift(self, other))

    __lt__ = logic.less
    __le__ = logic.less_equal
    __gt__ = logic.greater
    __ge__ = logic.greater_equal
    __neg__ = elementwise.negative
    __pos__ = elementwise.positive
    __abs__ = elementwise.abs
    __invert__ = logic.bitwise_invert

    def __eq__(self, other: Any) -> Tensor:  # type: ignore[override]
        return logic.equal(self, other) if _is_operand(other) else NotImplemented

    def __ne__(self, other: Any) -> Tensor:  # type: ignore[override]
        return logic.not_equal(self, other) if _is_operand(other) else NotImplemented

    __hash__ = object.__hash__

    def __divmod__(self: Any, other: Any) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __getitem__(self: Any, index: Any) -> Tensor:
        return lost_writes.cut_from(self, indexing.read(self, index))

    def __setitem__(self: Any, index: Any, values: Any) -> None:
        self._update("indexing", in_place.written(self, index, values))


class Protocols:
    def __repr__(self: Any) -> str:
        details = "" if self.dtype == dtypes.float32 else f", dtype={self.dtype}"
        details += "" if self.device == "cpu" else f", device={self.device!r}"
        try:
            values = np.asarray(self._read())
        except TraceError:
            return f"Tensor(<traced>, shape={self.shape}{details})"
        values = values.astype(np.float32) if self.dtype.name == "bfloat16" else values
        details = details if self.size else f", shape={self.shape}{details}"
        return f"Tensor({np.array2string(values, separator=', ', prefix='Tensor(')}{details})"

    def __format__(self: Any, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __len__(self: Any) -> int:
        if not self.shape:
            raise TypeError("len: a tensor of shape () has no length")
        return self.shape[0]

    def __iter__(self: Any) -> Iterator[Tensor]:
        if not self.shape:
            raise TypeError("iter: a tensor of shape () has no rows")
        return self._rows(lost_writes.cut_from(self, self._alias()))

    @staticmethod
    def _rows(x: Tensor) -> Iterator[Tensor]:
        yield from x.unstack()  # not before the first is asked for: `np.iterable` asks for none

    def __contains__(self: Any, value: Any) -> bool:
        return _is_operand(value) and bool(reductions.any(self == value))

    def __bool__(self: Any) -> bool:
        if self.size == 1:
            return bool(self.item())
        if self.dtype == dtypes.boolean:
            raise ValueError(f"bool: a mask of shape {self.shape} is not one truth value; use any() or all()")
        return self.size > 0

    def __int__(self: Any) -> int:
        return int(self.item())

    def __float__(self: Any) -> float:
        return float(self.item())

    def __round__(self: Any, digits: int | None = None) -> Any:
        return round(self.item(), digits)

    def __complex__(self: Any) -> complex:
        return complex(self.item())

    def __index__(self: Any) -> int:
        if self.dtype.kind not in "iu" or self.size != 1:
            raise TypeError(f"only one integer can be an index, not {self.dtype} of shape {self.shape}")
        return self.item()

    def __array__(self: Any, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False and self.device != "cpu":
            raise ValueError(f"__array__: a tensor on {self.device} needs a copy, which copy=False forbids")
        return np.asarray(self.numpy(), dtype, copy=copy)

    __array_priority__ = 1000  # a masked array leaves `array + tensor` to us too

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return numpy_calls.call_ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return numpy_calls.call_function(function, args, kwargs)

    def __dlpack__(
        self: Any,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: Any = None,
        **options: Any,
    ) -> Any:
        return exchange.export(
            self, stream=stream, max_version=max_version, dl_device=dl_device, copy=copy, **options
        )

    def __dlpack_device__(self: Any) -> tuple[int, int]:
        return (exchange.CPU, 0) if self.device == "cpu" else self.data.__dlpack_device__()

    def __getstate__(self: Any) -> dict[str, Any]:
        """The values, the device, the gradient and whether one is wanted; not the graph."""
        skipped = ("_buffer", "_node", "_source")
        attributes = {name: value for name, value in vars(self).items() if name not in skipped}
        return {
            "version": 1,
            "values": self.numpy(),
            "device": self.device,
            "requires_grad": self.requires_grad,
            "attributes": ledger.stored(attributes),
        }

    def __setstate__(self: Any, state: dict[str, Any]) -> None:
        if state.get("version") != 1:
            raise ValueError(
                f"pickle: this tensor has format {state.get('version')}, and froog reads format 1"
            )
        self._buffer = context.mode.place(state["values"], devices.resolve(state["device"]))
        self._own(autograd.Node((), (), self.shape) if state["requires_grad"] else None)
        vars(self).update(ledger.restored(state["attributes"]))
