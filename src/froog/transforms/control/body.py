"""The trace of a loop's body or of a branch. Internal.

It keeps the autograd graph that the function has built. To differentiate it, tracing is taken up again, and
that graph is walked backward. So gradients inside a loop are those outside, of any order and with any
custom rule. Each loop, forward or backward, then cuts what it needs out of the one list of nodes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from froog.core import autograd, dtypes
from froog.core.dispatch import TraceError, context, using
from froog.core.dtypes import DType
from froog.core.records import CALLS_PYTHON
from froog.core.shapes import Buffer, Shape
from froog.core.tensor import Tensor, wrap
from froog.support import strides as S
from froog.transforms.graph import INPUT, Graph, Node
from froog.transforms.keys import Keys, keys_of
from froog.transforms.tracing import Placeholder, Tracer, user_line


class Body(Tracer):
    def __init__(self, name: str, repeats: bool) -> None:
        super().__init__(name)
        self.repeats, self.line = repeats, user_line()
        self.outside: dict[Node, Tensor] = {}  # the values of inputs that are the same in every round
        self.keys: list[tuple[Tensor, Keys]] = []  # inputs that need new random bits in every round
        # For each autograd node from outside: a tensor that has it, and a variable that takes its place.
        self.sources: dict[autograd.Node, tuple[Tensor, Tensor]] = {}
        self._seen: dict[int, tuple[Buffer, Placeholder]] = {}  # by the identity of a buffer from outside
        self._effects: set[Node] = set()  # of the code that was traced last

    @contextmanager
    def tracing(self) -> Iterator[None]:
        self.outer, self.active, first = context.mode, True, len(self.nodes)
        self.outer.touch(self, "body")
        try:
            with using(mode=self):
                yield
        finally:
            self.active = False
        self.outer.touch(self, "body")  # a jitted function can now tell whether this changed Python's state
        self._effects = {node for node in self.nodes[first:] if node.op.effect == CALLS_PYTHON}

    def variable(self, like: Tensor, differentiable: bool = True, row: bool = False) -> Tensor:
        """A new input with the shape of `like`, or of one row of it."""
        shape = like.shape[row:]
        followed = differentiable and context.recording and dtypes.is_float(like.dtype)
        return wrap(
            self.input(shape, like.dtype, like.device), autograd.Node((), (), shape) if followed else None
        )

    def fix(self, variable: Tensor, value: Tensor) -> None:
        """Let `variable` be `value` in every round."""
        self.outside[variable._buffer.node] = value
        if variable._node and value._node:
            self.sources[variable._node] = value, variable

    # The Mode

    def read(self, tensor: Tensor) -> Buffer:
        if self.owns(tensor._buffer):
            return tensor._buffer
        buffer = self.outer.read(tensor)
        inside = self._brought_in(buffer)
        if tensor._node and tensor._node not in self.sources:
            stand_in = wrap(inside, autograd.Node((), (), inside.shape))
            self.sources[tensor._node] = wrap(buffer, tensor._node), stand_in
        return inside

    def _brought_in(self, buffer: Buffer) -> Buffer:
        known = getattr(buffer, "known", None)
        if known is not None and known.size == 1:
            return super().place(known, buffer.device)
        if id(buffer) not in self._seen:
            inside = self.input(buffer.shape, buffer.dtype, buffer.device)
            inside.known, self.outside[inside.node] = known, wrap(buffer)
            self._seen[id(buffer)] = buffer, inside
        return self._seen[id(buffer)][1]

    def place(self, array: np.ndarray, device: str, source: Any = None) -> Buffer:
        if array.size == 1 and not isinstance(source, np.ndarray):
            return super().place(array, device)
        return self._brought_in(self.outer.place(array, device, source))

    def produce(self, make: Callable[[], Any], shape: Shape, dtype: DType, device: str) -> Buffer:
        if not (self.repeats and (keys := keys_of(make))):
            with using(mode=self.outer):
                return self._brought_in(self.outer.produce(make, shape, dtype, device))
        self.keys.append((wrap(inside := self.input(shape, dtype, device)), keys))
        return inside

    def touch(self, owner: Any, attribute: str, writing: bool = False) -> None:
        if writing and isinstance(owner, Tensor) and not self.owns(owner._buffer):
            raise TraceError(
                f"{self.name}: {user_line()} changes a tensor from outside the function, as an optimizer or "
                f"batch norm in training does. Here the function is traced once, and cannot do that. Return "
                f"the new value instead, or write this with Python's own loop."
            )
        super().touch(owner, attribute, writing)

    # Gradients

    def gradients(
        self, results: Sequence[Tensor], seeds: Sequence[Tensor], variables: Sequence[Tensor]
    ) -> list[Tensor | None]:
        """Those of `variables`, or None for each that `results` do not depend on."""
        starts = [(self._inside(x._node), seed) for x, seed in zip(results, seeds) if x._node]
        # The walk must not leave the body, so its graph is first cut off from the one outside.
        pending = [node for node, _ in starts]
        seen = set(pending)
        while pending:
            node = pending.pop()
            node.parents = [parent and self._inside(parent) for parent in node.parents]
            pending += (new := {parent for parent in node.parents if parent} - seen)
            seen |= new
        wanted = {x._node for x in variables if x._node}
        found = {node: g for node, g in autograd.gradients(starts, list(wanted)) if node in wanted}
        return [found.get(x._node) if x._node else None for x in variables]

    def _inside(self, node: autograd.Node) -> Any:
        return self.sources[node][1]._node if node in self.sources else node

    # Graphs

    def needed(self, variables: Sequence[Tensor], results: Sequence[Tensor]) -> list[Node]:
        """The nodes that compute `results`, given `variables`, which may be any tensors of the trace."""
        given = {x._buffer.node for x in variables}
        live = {x._buffer.node for x in results} | self._effects
        for node in reversed(self.nodes):
            if node in live and node not in given:
                live.update(node.inputs)
        return [node for node in self.nodes if node in live and node not in given]

    def graph(self, variables: Sequence[Tensor], results: Sequence[Tensor]) -> tuple[Graph, list[Tensor]]:
        """A graph from `variables` to `results`, and the tensors from outside that are its further inputs."""
        needed = self.needed(variables, results)
        brought_in = [node for node in needed if node.op is INPUT]
        new = {node: input_like(node) for node in [*(x._buffer.node for x in variables), *brought_in]}
        inputs = list(new.values())
        for node in needed:
            if node not in new:
                new[node] = node.on(*(new[x] for x in node.inputs))
        graph = Graph(list(new.values()), inputs, [new[x._buffer.node] for x in results])
        return graph, [self.outside[node] for node in brought_in]


def input_like(x: Node | Tensor) -> Node:
    return Node(INPUT, (), x.shape, x.dtype, strides=S.dense(x.shape))
