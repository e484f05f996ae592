"""The graph of primitives that tracing records and the passes rewrite."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from froog.core.dtypes import DType
from froog.core.records import CALLS_PYTHON, ELEMENTWISE, FENCES, HEAVY, LOOKUP, MOVEMENT, Op
from froog.core.shapes import Shape

# Operations that only graphs have.
INPUT = Op("input", "given")
PICK = Op("pick", "given")  # result number `index` of an operation with several
CONSTANT = Op("constant", LOOKUP)
COPY = Op("copy", ELEMENTWISE, effect=FENCES)  # into memory of its own
TAPS = Op("taps", MOVEMENT)  # see `simplify._overlap_add`


@dataclass(eq=False, repr=False, slots=True)
class Node:
    """One operation. One with several results lists them in `results`, and a PICK stands for each.

    The inputs of an elementwise node already have its shape.
    """

    op: Op
    inputs: tuple[Node, ...]
    shape: Shape
    dtype: DType
    params: dict[str, Any] = field(default_factory=dict)
    line: str = ""  # the user's code that asked for it
    results: tuple[tuple[Shape, DType], ...] | None = None
    strides: Shape | None = None  # in elements; known for inputs, and set for the rest by the layout pass

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_call(self) -> bool:
        """Whether it goes to a back end's own kernel, or to Python. The compiler writes the other kernels."""
        return self.op.kind == HEAVY

    @property
    def is_view(self) -> bool:
        return self.op.kind == MOVEMENT

    def on(self, *inputs: Node) -> Node:
        """The same operation on other inputs."""
        return Node(
            self.op, inputs, self.shape, self.dtype, self.params, self.line, self.results, self.strides
        )


@dataclass
class Graph:
    nodes: list[Node]  # each after its inputs, in the order that the user's code ran
    inputs: list[Node]
    outputs: list[Node]
    updates: dict[int, int] = field(default_factory=dict)  # output -> the input that it overwrites
    frozen: frozenset[int] = frozenset()  # inputs that rarely change
    any_order: int = (
        0  # so many of the first outputs may have their axes in any order; the rest are row-major
    )
    eager: bool = False  # one primitive, whose kernels take sizes as arguments
    generic: bool = False  # its kernels should serve other sizes too, so even constants are arguments

    def rewritten(self, rewrite: Callable[[Node], Node], nodes: list[Node]) -> Graph:
        """Pass each node, on its new inputs, to `rewrite`, which appends what it makes to `nodes`."""
        new = {node: node for node in self.inputs}
        nodes.extend(self.inputs)
        for node in self.nodes:
            if node.op is not INPUT:
                new[node] = rewrite(node.on(*(new[source] for source in node.inputs)))
        return replace(self, nodes=nodes, outputs=[new[node] for node in self.outputs])

    def pruned(self) -> Graph:
        """Without the nodes that no output needs. Python calls stay, for their side effects."""
        live = set(self.outputs) | set(self.inputs)
        for node in reversed(self.nodes):
            if node in live or node.op.effect == CALLS_PYTHON:
                live.add(node)
                live.update(node.inputs)
        return replace(self, nodes=[node for node in self.nodes if node in live])


def constant(value: Any, shape: Shape, dtype: DType) -> Node:
    """A tensor with one value in every cell."""
    return Node(CONSTANT, (), shape, dtype, {"value": np.asarray(value).astype(dtype).reshape(())})


def hashable(value: Any) -> Any:
    """Of a parameter. Floats go by their bits, so that 0.0 and -0.0 stay apart and NaN equals itself."""
    return np.asarray(value).tobytes() if isinstance(value, (float, np.ndarray)) else value


def picks(call: Node) -> list[Node]:
    """A node for each of the results of `call`."""
    results = enumerate(call.results or ())
    return [Node(PICK, (call,), shape, dtype, {"index": i}, call.line) for i, (shape, dtype) in results]


def base(node: Node) -> Node:
    """The node that a chain of views looks at."""
    while node.is_view:
        node = node.inputs[0]
    return node
