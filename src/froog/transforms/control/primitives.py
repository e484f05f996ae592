"""Loops and branches as nodes of a graph. Internal.

Each holds `bodies`: graphs with an input for each of the node's inputs, and an output for each result.
The first `carries` outputs are the first inputs of the next round.

scan: the next `scanned` inputs are read a row in each round, and the other outputs are stacked.
while: goes on as long as the first carry is true.
cond: runs the first body if the first input is true, and else the second.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from froog.core import shapes
from froog.core.autograd import Primitive
from froog.core.dispatch import TraceError
from froog.core.records import CALLS_PYTHON, CHECKS, ELEMENTWISE, HEAVY
from froog.transforms.graph import Graph, Node


def _results(name: str, *_: Any, bodies: tuple[Graph, ...], carries: int, length: int = 0, **__: Any) -> Any:
    return [
        ((length, *node.shape) if name == "scan" and number >= carries else node.shape, node.dtype)
        for number, node in enumerate(bodies[0].outputs)
    ]


def _only_traced(*_: Any, **__: Any) -> None:
    raise AssertionError("with values at hand, loops and branches are plain Python")


def refuse_reverse_mode(*_: Any) -> None:
    raise TraceError(
        "while_loop: under jit, backward() and grad cannot go through a loop whose length is unknown, since "
        "each round must be kept. Use froog.scan, or fori_loop with Python's integers as bounds, for the "
        "most rounds that it can take, with froog.cond inside; or detach() the result. jvp does work."
    )


# A body may call Python. The compiler looks inside, and drops what has no effect and is not needed.
scan = Primitive("scan", _only_traced, _results, HEAVY, CALLS_PYTHON)
while_ = Primitive("while", _only_traced, _results, HEAVY, CALLS_PYTHON)
cond = Primitive("cond", _only_traced, _results, HEAVY, CALLS_PYTHON)
CONTROL = (scan, while_, cond)

# The gradient of an input of a `while`. It is an error only if it is needed, which in `jvp` it is not.
unknown_gradient = Primitive("unknown_gradient", refuse_reverse_mode, shapes.elementwise, ELEMENTWISE, CHECKS)


def calls_python(node: Node) -> bool:
    if node.op in CONTROL:
        return any(calls_python(inner) for body in node.params["bodies"] for inner in body.nodes)
    return node.op.effect == CALLS_PYTHON


def depending_on(nodes: list[Node], sources: Collection[Node]) -> set[Node]:
    """`sources`, and those of `nodes` that are computed from them."""
    found = set(sources)
    for node in nodes:
        if not found.isdisjoint(node.inputs):
            found.add(node)
    return found
