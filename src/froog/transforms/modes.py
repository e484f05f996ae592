"""Modes that the transforms lay over the one in force. Internal."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from froog.core.autograd import Primitive
from froog.core.dispatch import Mode, context, using
from froog.core.dtypes import DType
from froog.core.shapes import Buffer, Shape
from froog.core.tensor import Tensor, wrap
from froog.support.interrupts import call_then


class Layer(Mode):
    """Leaves everything to the mode below. Its presence alone tells a jitted function to inline."""

    def __init__(self, parent: Mode | None = None) -> None:
        self.parent = parent or context.mode

    def run(self, primitive: Primitive, inputs: Sequence[Tensor], params: dict[str, Any]) -> Buffer:
        return self.parent.run(primitive, inputs, params)

    def read(self, tensor: Tensor) -> Buffer:
        return self.parent.read(tensor)

    def place(self, array: np.ndarray, device: str, source: Any = None) -> Buffer:
        return self.parent.place(array, device, source)

    def produce(self, make: Callable[[], Any], shape: Shape, dtype: DType, device: str) -> Buffer:
        return self.parent.produce(make, shape, dtype, device)

    def touch(self, owner: object, attribute: str, writing: bool = False) -> None:
        self.parent.touch(owner, attribute, writing)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.parent, name)


def in_force() -> Iterator[Mode]:
    """The current mode and those below it, from the top down."""
    mode = context.mode
    while isinstance(mode, Layer):
        yield mode
        mode = mode.parent
    yield mode


def snapshot(tensor: Tensor) -> Tensor:
    """A handle on the value and history that `tensor` has now, whatever becomes of it later."""
    return wrap(tensor._read(), tensor._node)


class Substituting(Layer):
    """Lets some tensors stand for other values for a while. Writes to them are undone afterwards."""

    def __init__(self, pairs: Sequence[tuple[Tensor, Tensor]]) -> None:
        super().__init__()
        self.pairs = pairs
        self.values = {id(tensor): value._buffer for tensor, value in pairs}
        self.overwritten: dict[int, Buffer] = {}

    def read(self, tensor: Tensor) -> Buffer:
        if id(tensor) in self.overwritten:
            return tensor._buffer
        return self.values[id(tensor)] if id(tensor) in self.values else self.parent.read(tensor)

    def touch(self, owner: Any, attribute: str, writing: bool = False) -> None:
        if writing and attribute == "_buffer" and id(owner) in self.values:
            self.overwritten.setdefault(id(owner), owner._buffer)
        else:
            self.parent.touch(owner, attribute, writing)

    def call(self, function: Callable[[], Any]) -> Any:
        nodes = [tensor._node for tensor, _ in self.pairs]

        def give_back() -> None:
            for (tensor, _), node in zip(self.pairs, nodes):
                tensor._buffer, tensor._node = self.overwritten.get(id(tensor), tensor._buffer), node

        def substituted() -> Any:
            for tensor, value in self.pairs:
                tensor._node = value._node
            with using(mode=self):
                return function()

        return call_then(substituted, give_back)
