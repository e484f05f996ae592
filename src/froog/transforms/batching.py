"""The mode behind `vmap`. Internal.

Inside `vmap` a tensor has the shape of one example, and its buffer wraps an outer tensor that holds them
all. Both have a graph: the inner one serves a `grad` inside `vmap`, the outer one a `grad` around it.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from froog.composites.composite import Composite
from froog.core import autograd
from froog.core import primitives as P
from froog.core.autograd import Node, Primitive, Pullback
from froog.core.dispatch import TraceError, using
from froog.core.dtypes import DType
from froog.core.shapes import Buffer, Shape
from froog.core.tensor import Tensor, wrap
from froog.transforms import modes
from froog.transforms.batching_rules import Operand, rule_for
from froog.transforms.keys import Keys, keys_of
from froog.transforms.tracing import infer


class Level(NamedTuple):
    """One call of `vmap`. Levels are compared by identity."""

    examples: int


class Batched:
    __slots__ = ("outer", "level", "shape", "dtype", "device")

    def __init__(self, outer: Tensor, level: Level) -> None:
        self.outer, self.level = outer, level
        self.shape, self.dtype, self.device = outer.shape[1:], outer.dtype, outer.device

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        raise TraceError(
            "vmap: this tensor has another value for each example, so Python cannot read it; choose with "
            "froog.where instead of `if`, and return what you want to look at"
        )


class Batching(modes.Layer):
    def __init__(self, level: Level) -> None:
        super().__init__()
        self.level = level
        self.written: list[tuple[weakref.ref[Tensor], Buffer, Node | None]] = []

    def owns(self, tensor: Tensor) -> bool:
        return type(tensor._buffer) is Batched and tensor._buffer.level is self.level

    def inner(self, outer: Tensor) -> Tensor:
        """One example of `outer`, whose first axis is the batch."""
        buffer = Batched(wrap(self.parent.read(outer), outer._node), self.level)
        return wrap(buffer, Node((), (), buffer.shape) if outer._node else None)

    def operand(self, tensor: Tensor) -> Operand:
        if not self.owns(tensor):
            return Operand(tensor, False, self.level.examples)
        outer = tensor._buffer.outer
        # What is a constant inside is one outside too.
        return Operand(wrap(outer._buffer, tensor._node and outer._node), True, self.level.examples)

    def run(self, primitive: Primitive, inputs: Sequence[Tensor], params: dict[str, Any]) -> Buffer:
        if not any(map(self.owns, inputs)):
            return self.parent.run(primitive, inputs, params)
        if rule := rule_for(primitive):
            infer(primitive, [x._buffer for x in inputs], params)  # errors for one example
            with using(mode=self.parent):
                result = rule(primitive, *map(self.operand, inputs), **params)
            if isinstance(result, Tensor):
                return Batched(result, self.level)
            if result is not None:  # else the rule leaves this case to the composite's definition
                return tuple(Batched(part, self.level) for part in result)
        if not isinstance(primitive, Composite):
            raise NotImplementedError(f"vmap: {primitive.name} has no batching rule; loop over the examples")
        with using(mode=self):
            return primitive.expand(inputs, params)

    def read(self, tensor: Tensor) -> Buffer:
        return tensor._buffer if self.owns(tensor) else self.parent.read(tensor)

    def produce(self, make: Callable[[], Any], shape: Shape, dtype: DType, device: str) -> Buffer:
        count = self.level.examples  # each draws random numbers of its own, as it would in a loop
        if keys := keys_of(make):
            wider = Keys(keys.draws, count * keys.examples)
            drawn = wrap(self.parent.produce(wider, wider.shape, dtype, device))
            with using(mode=self.parent):
                drawn = P.permute(
                    P.reshape(drawn, shape=(keys.draws, count, keys.examples * 2)), axes=(1, 0, 2)
                )
                return Batched(P.reshape(drawn, shape=(count, *shape)), self.level)
        every = self.parent.produce(lambda: [make() for _ in range(count)], (count, *shape), dtype, device)
        return Batched(wrap(every), self.level)

    def touch(self, owner: Any, attribute: str, writing: bool = False) -> None:
        if attribute == "backward":
            raise RuntimeError("vmap: backward() would need a .grad for each example; use vmap(grad(f))")
        if writing and attribute == "_buffer" and self.owns(owner):
            return
        self.parent.touch(owner, attribute, writing)
        if writing and attribute == "_buffer":
            self.written.append((weakref.ref(owner), owner._buffer, owner._node))

    def undo_leaks(self) -> bool:
        """Was a tensor that outlives `vmap` given one example's value? If so, every write is undone."""
        alive = [(t, buffer, node) for ref, buffer, node in self.written if (t := ref()) is not None]
        leaked = any(self.owns(tensor) for tensor, *_ in alive)
        for tensor, buffer, node in reversed(alive) if leaked else ():
            tensor._buffer, tensor._node = buffer, node
        return leaked


def attach(results: Sequence[Tensor], inputs: Sequence[Tensor], pullback: Pullback) -> list[Tensor]:
    """`autograd.attach` for results with no graph of primitives: each `vmap` gets the rule too."""
    mode = next((mode for mode in modes.in_force() if isinstance(mode, Batching)), None)
    if mode is None:
        return autograd.attach(results, inputs, pullback)
    if not any(map(mode.owns, results)):
        with using(mode=mode.parent):
            return attach(results, inputs, pullback)
    level, operands = mode.level, [mode.operand(tensor) for tensor in inputs]
    varies = [operand.batched for operand in operands]

    def for_all_examples(gradients: list[Tensor | None]) -> list[Tensor | None]:
        again = Batching(level)
        with using(mode=again):
            pulled = pullback([None if g is None else again.inner(g) for g in gradients])
        stacks = [None if g is None else again.operand(g).full() for g in pulled]
        return [g if batched or g is None else P.sum_to(g, g.shape[1:]) for g, batched in zip(stacks, varies)]

    with using(mode=mode.parent):
        stacks = [mode.operand(result).full() for result in results]
        stacks = attach(stacks, [operand.tensor for operand in operands], for_all_examples)
    return autograd.attach([mode.inner(stack) for stack in stacks], inputs, pullback)
