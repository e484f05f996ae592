"""The one door through which every primitive runs, and the per-thread settings that steer it."""

from __future__ import annotations

import io
import threading
from collections.abc import Callable, Sequence
from contextlib import ContextDecorator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from froog import backends
from froog.dtypes import DType

if TYPE_CHECKING:
    from froog.autograd import Primitive
    from froog.tensor import Tensor

Shape = tuple[int, ...]
# What a tensor holds: a NumPy array, memory on a device, or a stand-in of `jit` or `vmap`.
# Each has `shape`, `dtype` and `device`, and `np.asarray` reads it. No primitive writes to one.
Buffer = Any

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
        return primitive.evaluate(buffers, params) if simple else backends.run(primitive, buffers, params)

    def read(self, tensor: Tensor) -> Buffer:
        return tensor._buffer

    def place(self, array: np.ndarray, device: str, source: Any = None) -> Buffer:
        """A buffer on `device` with the values of `array`, which was converted from `source`."""
        return array if device == "cpu" else backends.place(array, device)

    def produce(self, make: Callable[[], Any], shape: Shape, dtype: DType, device: str) -> Buffer:
        """A buffer whose values, of `shape`, Python makes anew for each run: random keys, learning rates."""
        return self.place(np.asarray(make(), dtype), device)

    def touch(self, owner: object, attribute: str, writing: bool = False) -> None:
        """Notice that state which outlives the call is about to be read or written."""


class Context(threading.local):
    mode = Mode()
    recording = True  # whether operations join the autograd graph
    autocast: DType | None = None
    weights_to_load: float | None = None  # while a model is built for a file: how many more it may ask for


context = Context()


class using(io.IOBase, ContextDecorator):
    """Change some of this thread's `context` for the length of one block, or of each decorated call.

    Ctrl-C can stop an `__exit__` that is written in Python before its first line, and the settings would
    stay. So this borrows the one of `IOBase`, which is in C and only calls `close`.
    """

    closed = True  # or `IOBase` would call `close` again when the object is freed

    def __init__(self, **settings: Any) -> None:
        self.settings = settings

    def __enter__(self) -> None:  # type: ignore[override]
        if "close" in vars(self):
            raise RuntimeError(
                "with: no_grad() and autocast() serve one block each; call them anew for this one"
            )
        current, before = vars(context), {name: getattr(context, name) for name in self.settings}
        self.close = partial(current.update, before)  # type: ignore[method-assign]
        current |= self.settings  # not `update`: Ctrl-C arrives after calls

    def _recreate_cm(self) -> using:
        return using(**self.settings)


class Watched:
    """An object whose attributes steer a computation. One counter tells `jit` that none has changed."""

    _edits = [0]

    def __setattr__(self, name: str, value: Any) -> None:
        if vars(self).get(name, self) is not value:
            Watched._edits[0] += 1
        object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        Watched._edits[0] += 1
        object.__delattr__(self, name)
