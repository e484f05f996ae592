"""Reverse-mode differentiation: primitives record a graph, and `gradients` walks it backward."""

from __future__ import annotations

import contextvars
import heapq
import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

import froog.core.tensor as tensors
from froog.core import shapes
from froog.core.dispatch import context, using
from froog.core.dtypes import is_float
from froog.core.records import ELEMENTWISE, Op
from froog.core.shapes import Buffer, Shape

# A pullback turns the gradient of a result into that of an input. An operation has one for each input
# (None where there is no gradient), or a single one that returns the gradients of all its inputs.
Pullback = Callable[[Any], Any]
Pullbacks = Pullback | Sequence[Pullback | None]

_clock = itertools.count()
passes = [0]  # how often `Tensor.backward` has run
# Infinity and NaN are values, not accidents. This context is a cheap `np.errstate`.
with np.errstate(all="ignore"):
    _quiet = contextvars.copy_context()


def no_grad() -> AbstractContextManager[None]:
    """Within this block, or a function decorated with it, nothing is recorded for `backward`.

    >>> x = froog.Tensor([1.0, 2.0])
    >>> with froog.no_grad():
    ...     (x * 2).requires_grad
    False
    """
    return using(recording=False)


class Node:
    """One value in the graph. It points at its inputs only, so the graph has no cycles."""

    __slots__ = ("parents", "pullbacks", "shape", "time", "owner", "hooks", "__weakref__")

    def __init__(self, parents: Sequence[Node | None], pullbacks: Pullbacks, shape: Shape | None) -> None:
        self.parents = parents
        self.pullbacks = pullbacks
        self.shape = shape
        self.time = next(_clock)  # inputs are older than results, so age is a topological order
        self.owner: weakref.ref[tensors.Tensor] | None = None  # the tensor that wants a `.grad`
        self.hooks: tuple[Pullback, ...] = ()  # each may replace the gradient once it is complete

    def pull(self, gradient: Any) -> Sequence[Any]:
        if callable(self.pullbacks):
            pulled = self.pullbacks(gradient)
            return pulled if isinstance(pulled, (list, tuple)) else [pulled]
        return [pullback and pullback(gradient) for pullback in self.pullbacks]


class Result:
    """Gives a gradient rule its own result. Holding the tensor itself would make a cycle."""

    __slots__ = ("buffer", "node")
    buffer: Buffer
    node: weakref.ref[Node]

    def __call__(self) -> Any:
        if type(self.buffer) is tuple:
            return [tensors.wrap(buffer) for buffer in self.buffer]
        return tensors.wrap(self.buffer, self.node())


class Primitive(Op):
    """An operation that back ends implement: its meaning in NumPy, its result's shape, and its gradient."""

    infer: Callable[..., Any]
    real_only = holomorphic = False  # see "Complex numbers" in primitives.py

    def __init__(
        self,
        name: str,
        reference: Callable[..., Any],
        infer: Callable[..., Any] = shapes.elementwise,
        kind: str = ELEMENTWISE,
        effect: str | None = None,
        rule: Callable[..., Pullbacks] | None = None,
    ) -> None:
        super().__init__(name, kind, infer, effect)
        self.reference = reference  # (*arrays, **params) -> array
        self.rule = rule  # (result, *tensors, **params) -> pullbacks

    def __call__(self, *arguments: tensors.Tensor, **params: Any) -> Any:
        if self.real_only and arguments[-1]._buffer.dtype.kind == "c":
            raise TypeError(f"{self.name}: not defined for complex numbers; take their real, imag or abs")
        mode, wrap = context.mode, tensors.wrap
        inputs, parents = [], []
        for tensor in arguments:
            # Fresh handles, so that a later `w -= ...` cannot change what the gradient rule has kept.
            inputs.append(wrap(mode.read(tensor), tensor._node))
            parents.append(tensor._node)
        buffer = mode.run(self, inputs, params)
        several = type(buffer) is tuple
        if not (self.rule and any(parents) and context.recording and (several or is_float(buffer.dtype))):
            return [wrap(part) for part in buffer] if several else wrap(buffer)

        result = Result()
        result.buffer = buffer
        pullbacks = self.rule(result, *inputs, **params)
        if several:
            assert callable(pullbacks)
            return attach(result(), inputs, pullbacks)
        if self.holomorphic and buffer.dtype.kind == "c":
            pullbacks = [*map(_conjugated, [pullbacks] if callable(pullbacks) else pullbacks)]
        if None in parents and not callable(pullbacks):  # lets go of what only a constant's gradient needs
            pullbacks = [pullback if parent else None for parent, pullback in zip(parents, pullbacks)]
        node = Node(parents, pullbacks, buffer.shape)
        result.node = weakref.ref(node)
        return wrap(buffer)._own(node)

    def evaluate(self, arrays: Sequence[np.ndarray], params: dict[str, Any]) -> Any:
        try:
            result = _quiet.copy().run(self.reference, *arrays, **params)
        except ValueError:
            self.infer(self.name, *arrays, **params)  # says what is wrong in froog's terms
            raise
        return result if type(result) is np.ndarray or type(result) is tuple else np.asarray(result)


def _conjugated(pullback: Any) -> Pullback:
    """From `g * slope`, makes `g * conj(slope)`."""
    return lambda g: pullback(g.conj()).conj()


class _Parts(dict[int, Any]):
    """The gradient of an operation with several results: one entry for each result that has any."""

    def __add__(self, other: _Parts) -> _Parts:
        self.update(other)
        return self


def attach(
    results: Sequence[tensors.Tensor], inputs: Sequence[tensors.Tensor], pullback: Pullback
) -> list[tensors.Tensor]:
    """`results` as one operation on `inputs`. `pullback` gets a list: each result's gradient, or None.

    Compute `results` from `inputs` with recording on: a `vmap` around this differentiates those primitives.
    """
    outputs = [tensors.wrap(context.mode.read(result)) for result in results]
    parents = [tensor._node for tensor in inputs]
    if context.recording and any(parents):
        count = len(outputs)
        hub = Node(parents, lambda parts: pullback([parts.get(i) for i in range(count)]), None)
        for i, output in enumerate(outputs):
            if is_float(output.dtype):
                output._own(Node([hub], lambda g, i=i: _Parts({i: g}), output.shape))  # type: ignore[misc]
    return outputs


def gradients(
    seeds: Sequence[tuple[Node, tensors.Tensor]], targets: Sequence[Node] | None = None
) -> Iterator[tuple[Node, tensors.Tensor]]:
    """Yield nodes with their complete gradients, youngest first; with `targets`, go no further back."""
    oldest = min((node.time for node in targets), default=0) if targets is not None else 0
    pending: dict[Node, Any] = {}
    queue: list[tuple[int, Node]] = []

    def send(node: Node, gradient: Any) -> None:
        if node.shape is not None and gradient.shape != node.shape:
            gradient = tensors.primitives.sum_to(gradient, node.shape)  # undoes broadcasting
        if node in pending:
            gradient = pending[node] + gradient
        else:
            heapq.heappush(queue, (-node.time, node))
        pending[node] = gradient

    for node, seed in seeds:
        send(node, seed)
    while queue:
        _, node = heapq.heappop(queue)
        gradient = pending.pop(node)
        for hook in node.hooks:
            gradient = hook(gradient)
        yield node, gradient
        if any(parent and parent.time >= oldest for parent in node.parents):
            for parent, pulled in zip(node.parents, node.pull(gradient)):
                if parent and pulled is not None and parent.time >= oldest:
                    send(parent, pulled)
