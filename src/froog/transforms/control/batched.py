"""Loops and branches under `vmap`: each becomes one whose body works on all examples. Internal.

These rules only compute values. Gradients come from `traced.py`, whose backward loops are batched likewise.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from froog.core import primitives as P
from froog.core.autograd import Primitive
from froog.core.dispatch import using
from froog.core.tensor import Tensor, constant
from froog.transforms.batching import Batching, Level
from froog.transforms.batching_rules import RULES, Operand
from froog.transforms.control import primitives as C
from froog.transforms.control.loops import run_cond, run_scan, run_while
from froog.transforms.graph import CONSTANT, INPUT, PICK, Graph, Node

Tensors = list[Tensor]


def replay(graph: Graph, inputs: Sequence[Tensor], device: str) -> Tensors:
    """The outputs of `graph`, from running its operations under the mode in force."""
    values: dict[Node, Any] = dict(zip(graph.inputs, inputs))
    for node in graph.nodes:
        operands = [values[x] for x in node.inputs]
        if node.op is CONSTANT:
            values[node] = P.broadcast(constant(node.params["value"], node.dtype, device), shape=node.shape)
        elif node.op is P.iota:
            values[node] = P.iota(constant(0, node.dtype, device), shape=node.shape)
        elif node.op is PICK:
            values[node] = operands[0][node.params["index"]]
        elif node.op in C.CONTROL:
            values[node] = _replay_control(node, operands, device)
        elif node.op is not INPUT:
            assert isinstance(node.op, Primitive)
            values[node] = node.op(*operands, **node.params)
    return [values[node] for node in graph.outputs]


def _replay_control(node: Node, inputs: Tensors, device: str) -> Tensors:
    (body, *others), carries = node.params["bodies"], node.params["carries"]
    if node.op is C.cond:
        return run_cond(
            inputs[0], lambda: replay(body, inputs, device), lambda: replay(others[0], inputs, device)
        )
    state, rest = inputs[:carries], inputs[carries:]
    if node.op is C.while_:
        return run_while(
            "while_loop", lambda now: now[0], lambda now: replay(body, now + rest, device), state
        )
    xs, fixed = rest[: node.params["scanned"]], rest[node.params["scanned"] :]

    def step(now: Tensors, row: Tensors) -> tuple[Tensors, Tensors]:
        outputs = replay(body, now + row + fixed, device)
        return outputs[:carries], outputs[carries:]

    last, stacks = run_scan("scan", step, state, xs, node.params["length"], node.params["reverse"])
    return last + stacks


def _for_all(body: Graph, operands: Sequence[Operand]) -> list[Operand]:
    """One run of `body` on all examples."""
    mode = Batching(Level(operands[0].examples))
    inputs = [mode.inner(x.tensor) if x.batched else x.tensor for x in operands]
    with using(mode=mode):
        return [mode.operand(y) for y in replay(body, inputs, operands[0].tensor.device)]


def _settled(body: Graph, operands: Sequence[Operand], carries: int) -> list[Operand]:
    """The operands, with a batch axis on each carry that gets one in some round."""
    batched = {node for node, x in zip(body.inputs, operands) if x.batched}
    while True:
        varying = C.depending_on(body.nodes, batched)
        grown = batched | {x for x, y in zip(body.inputs[:carries], body.outputs) if y in varying}
        if grown == batched:
            return [_widened(x) if node in batched else x for node, x in zip(body.inputs, operands)]
        batched = grown


def _widened(x: Operand) -> Operand:
    return Operand(x.full(), True, x.examples)


def _holding(models: Sequence[Operand], tensors: Tensors) -> list[Operand]:
    return [model._replace(tensor=tensor) for model, tensor in zip(models, tensors)]


def _carried(models: Sequence[Operand], outputs: Sequence[Operand]) -> Tensors:
    return [y.full() if model.batched else y.tensor for model, y in zip(models, outputs)]


def _choose(mask: Tensor, yes: Tensor, no: Tensor) -> Tensor:
    return P.where(P.reshape(mask, shape=mask.shape + (1,) * (yes.ndim - 1)), yes, no)


def _for_some(body: Graph, operands: Sequence[Operand], active: Tensor) -> Tensors:
    """One run of `body` whose results count only for the `active` examples, of which there is at least one.

    The others might meet a bad index or an endless loop, so they repeat the work of an active one.
    """
    if any(node.op.effect for node in body.nodes) and active.size:
        chosen = active.astype("int32").argmax().reshape((1,))
        operands = [
            x._replace(tensor=_choose(active, x.tensor, x.tensor.take(chosen, axis=0))) if x.batched else x
            for x in operands
        ]
    return [y.full() for y in _for_all(body, operands)]


@using(recording=False)
def _scan(_: Primitive, *given: Operand, bodies: Any, carries: int, scanned: int, **rounds: Any) -> Tensors:
    operands = _settled(bodies[0], given, carries)
    state, xs, fixed = (
        operands[:carries],
        operands[carries : carries + scanned],
        operands[carries + scanned :],
    )

    def step(now: Tensors, row: Tensors) -> tuple[Tensors, Tensors]:
        outputs = _for_all(bodies[0], _holding(state + xs, now + row) + fixed)
        return _carried(state, outputs), [y.full() for y in outputs[carries:]]

    rows = [x.tensor.swapaxes(0, 1) if x.batched else x.tensor for x in xs]
    last, stacks = run_scan("scan", step, [x.tensor for x in state], rows, **rounds)
    return [x.full() for x in _holding(state, last)] + [stack.swapaxes(0, 1) for stack in stacks]


@using(recording=False)
def _while(_: Primitive, *given: Operand, bodies: Any, carries: int) -> Tensors:
    operands = _settled(bodies[0], given, carries)
    state, fixed = operands[:carries], operands[carries:]
    together = not state[0].batched  # whether all examples end in the same round
    state = state if together else [*map(_widened, state)]

    def step(now: Tensors) -> Tensors:
        inputs = _holding(state, now) + fixed
        if together:
            return _carried(state, _for_all(bodies[0], inputs))
        return [_choose(now[0], new, old) for new, old in zip(_for_some(bodies[0], inputs, now[0]), now)]

    last = run_while("while_loop", lambda now: now[0].any(), step, [x.tensor for x in state])
    return [x.full() for x in _holding(state, last)]


@using(recording=False)
def _cond(_: Primitive, *operands: Operand, bodies: Any, carries: int) -> Tensors:
    pred, (yes, no) = operands[0].tensor, bodies
    if not operands[0].batched:
        return run_cond(
            pred,
            lambda: [y.full() for y in _for_all(yes, operands)],
            lambda: [y.full() for y in _for_all(no, operands)],
        )

    def branch(body: Graph, active: Tensor) -> Tensors:
        if not any(node.op.effect for node in body.nodes):
            return _for_some(body, operands, active)
        return run_cond(active.any(), lambda: _for_some(body, operands, active), unused)

    def unused() -> Tensors:
        return [constant(0, y.dtype, pred.device)._filled(0, pred.shape + y.shape) for y in yes.outputs]

    return [_choose(pred, a, b) for a, b in zip(branch(yes, pred), branch(no, ~pred))]


RULES.update({C.scan: _scan, C.while_: _while, C.cond: _cond})
