"""The graph of primitives that tracing records and the passes rewrite."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from froog.core.dtypes import DType
from froog.core.shapes import Shape

# "taps" is the compiler's own: see `simplify._overlap_add`.
VIEWS = frozenset({"reshape", "permute", "broadcast", "slice", "windows", "pad", "taps"})
REDUCTIONS = frozenset({"sum", "max", "min"})
# Each cell of the result comes from one formula. In the graph, inputs already have the result's shape.
CELLWISE = frozenset(
    """less less_equal equal bitwise_and bitwise_or bitwise_xor left_shift right_shift bitcast random_bits
    check_index cast negative add subtract multiply divide floor_divide remainder power maximum minimum where
    relu absolute floor sqrt exp expm1 log log1p sin cos atan2 tanh sigmoid erf
    barrier copy constant iota gather""".split()  # noqa: SIM905
)
# The compiler writes the kernels for these. Any other operation is a call: to a back end, or to Python.
GENERATED = VIEWS | REDUCTIONS | CELLWISE | {"concat", "scatter", "cumsum"}


@dataclass(eq=False, repr=False, slots=True)
class Node:
    """One operation. One with several results lists them in `results`, and "pick" nodes stand for each."""

    op: str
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
        return self.op not in GENERATED and self.op not in ("input", "pick")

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

    def rewritten(self, rewrite: Callable[[Node], Node], nodes: list[Node]) -> Graph:
        """Pass each node, on its new inputs, to `rewrite`, which appends what it makes to `nodes`."""
        new = {node: node for node in self.inputs}
        nodes.extend(self.inputs)
        for node in self.nodes:
            if node.op != "input":
                new[node] = rewrite(node.on(*(new[source] for source in node.inputs)))
        return replace(self, nodes=nodes, outputs=[new[node] for node in self.outputs])

    def pruned(self) -> Graph:
        """Without the nodes that no output needs. Python calls stay, for their side effects."""
        live = set(self.outputs) | set(self.inputs)
        for node in reversed(self.nodes):
            if node in live or node.op == "host":
                live.add(node)
                live.update(node.inputs)
        return replace(self, nodes=[node for node in self.nodes if node in live])


def constant(value: Any, shape: Shape, dtype: DType) -> Node:
    """A tensor with one value in every cell."""
    return Node("constant", (), shape, dtype, {"value": np.asarray(value).astype(dtype).reshape(())})


def base(node: Node) -> Node:
    """The node that a chain of views looks at."""
    while node.op in VIEWS:
        node = node.inputs[0]
    return node
