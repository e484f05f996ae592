"""The one door through which every primitive runs, and the per-thread settings that steer it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from froog.core import devices
from froog.core.dtypes import DType
from froog.core.shapes import Buffer, Shape
from froog.support.interrupts import Override

if TYPE_CHECKING:
    from froog.core.autograd import Primitive
    from froog.core.tensor import Tensor

_SMALL = 4096  # elements; NumPy finishes these before a back end could start


class TraceError(RuntimeError):
    """A jitted function did something that its compiled program could not repeat.

    >>> froog.jit(lambda x: x.item())(froog.Tensor([1.0]))  # doctest: +IGNORE_EXCEPTION_DETAIL
    Traceback (most recent call last):
    TraceError: jit: ... needs the value of a tensor
    """


class Mode:
    """How primitives run. This one runs them at once; `jit` and `vmap` put their own in its place."""

    def run(self, primitive: Primitive, inputs: Sequence[Tensor], params: dict[str, Any]) -> Buffer:
        buffers, simple = [], "device" not in params
        for tensor in inputs:
            buffers.append(buffer := tensor._buffer)
            simple = simple and type(buffer) is np.ndarray and buffer.size <= _SMALL
        return primitive.evaluate(buffers, params) if simple else devices.run(primitive, buffers, params)

    def read(self, tensor: Tensor) -> Buffer:
        return tensor._buffer

    def place(self, array: np.ndarray, device: str, source: Any = None) -> Buffer:
        """A buffer on `device` with the values of `array`, which was converted from `source`."""
        return array if device == "cpu" else devices.place(array, device)

    def produce(self, make: Callable[[], Any], shape: Shape, dtype: DType, device: str) -> Buffer:
        """A buffer whose values, of `shape`, Python makes anew for each run: random keys, learning rates."""
        return self.place(np.asarray(make(), dtype), device)

    def touch(self, owner: object, attribute: str, writing: bool = False) -> None:
        """Notice that state which outlives the call is about to be read or written."""


class Context(threading.local):
    mode = Mode()
    recording = True  # whether operations join the autograd graph
    autocast: DType | None = None


context = Context()


def using(**settings: Any) -> Override:
    """Change some of this thread's `context` for the length of a block."""
    return Override(context, settings)
