"""Loops and branches become Loop and If, whose bodies read what they need from around them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from froog.core import dtypes
from froog.exporting.to_onnx.builder import FAR, Block, Builder, Value, rule
from froog.transforms.control import primitives as C
from froog.transforms.graph import Graph, Node


def _block(g: Builder, inputs: Sequence[Value], write: Callable[..., list[Value]]) -> Block:
    around, g.steps = g.steps, []
    own = [Value(x.dtype, x.shape) for x in inputs]
    block = Block(own, g.steps, write(*own))
    g.steps = around
    return block


def _loop(
    g: Builder, rounds: int, going: Value, state: Sequence[Value], write: Callable[..., list[Value]]
) -> list[Value]:
    """`write` takes the round's number, `going` and the state. It gives the last two, and rows to stack."""
    body = _block(g, [Value(dtypes.int64, ()), Value(dtypes.boolean, ()), *state], write)
    return g.several("Loop", [rounds, going, *state], [x.dtype for x in body.outputs[1:]], body=body)


@rule(C.scan)
def _scan(
    g: Builder,
    node: Node,
    *inputs: Value,
    bodies: tuple[Graph],
    carries: int,
    scanned: int,
    length: int,
    reverse: bool,
) -> list[Value]:
    def flipped(x: Value) -> Value:
        return g("Slice", x, [-1], [-FAR], [0], [-1]) if reverse else x

    stacks, rest = list(map(flipped, inputs[carries : carries + scanned])), inputs[carries + scanned :]

    def write(number: Value, going: Value, *state: Value) -> list[Value]:
        return [going, *g.graph(bodies[0], [*state, *(g("Gather", x, number) for x in stacks), *rest])]

    results = _loop(g, length, g.constant(True, dtypes.boolean), inputs[:carries], write)
    return [*results[:carries], *map(flipped, results[carries:])]


@rule(C.while_)
def _while(g: Builder, node: Node, *inputs: Value, bodies: tuple[Graph], carries: int) -> list[Value]:
    def write(number: Value, *state: Value) -> list[Value]:
        return g.graph(bodies[0], [*state, *inputs[carries:]])

    return [g.constant(False, dtypes.boolean), *_loop(g, FAR, inputs[0], inputs[1:carries], write)]


@rule(C.cond)
def _cond(g: Builder, node: Node, *inputs: Value, bodies: tuple[Graph, Graph], carries: int) -> list[Value]:
    yes = _block(g, [], lambda: g.graph(bodies[0], inputs))
    no = _block(g, [], lambda: g.graph(bodies[1], inputs))
    return g.several("If", inputs[:1], [x.dtype for x in yes.outputs], then_branch=yes, else_branch=no)
