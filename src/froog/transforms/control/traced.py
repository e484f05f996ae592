"""Loops and branches whose functions are traced once, and their gradients. Internal.

The gradient of a scan is a scan the other way, and that of a branch is a branch. Both are made by the
function that made the first, and so can be differentiated again.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from froog.core import dtypes
from froog.core import primitives as P
from froog.core.autograd import Primitive
from froog.core.dispatch import context, using
from froog.core.records import HEAVY, REDUCTION
from froog.core.tensor import Tensor, produced, wrap
from froog.transforms import batching
from froog.transforms.control import primitives as C
from froog.transforms.control.body import Body, input_like
from froog.transforms.graph import PICK, Node
from froog.transforms.keys import Keys
from froog.transforms.modes import snapshot
from froog.transforms.tracing import Placeholder

Tensors = list[Tensor]
Gradients = list[Tensor | None]

# Beside products and reductions, the backward pass keeps these rather than computing them again.
_COSTLY = {P.exp, P.expm1, P.log, P.log1p, P.tanh, P.sigmoid, P.erf, P.sin, P.cos, P.power, P.atan2}


class Row(NamedTuple):
    variable: Tensor  # in the body
    stack: Tensor  # outside: its value in each round


class Carried(NamedTuple):
    variable: Tensor  # in the body
    first: Tensor  # outside: its value in the first round
    next: Tensor  # in the body: its value in the next round


# scan


def scan(
    name: str, step: Callable[..., Any], init: Tensors, xs: Tensors, length: int, reverse: bool
) -> tuple[Tensors, Tensors]:
    body = Body(name, repeats=True)
    with body.tracing():
        state = [body.variable(x) for x in init]
        rows = [Row(body.variable(x, x.requires_grad, row=True), x) for x in xs]
        after, ys = map(_read, step(state, [row.variable for row in rows]))
    rows += _keys_for_rounds(body, length, reverse)
    carries = [Carried(*each) for each in zip(state, init, after)]
    # What is only passed on, as weights may be, is no carry: the backward pass would keep a copy a round.
    passed_on = [
        x.next._buffer.node is x.variable._buffer.node and x.next._node is x.variable._node for x in carries
    ]
    for carry, is_fixed in zip(carries, passed_on):
        if is_fixed:
            body.fix(carry.variable, carry.first)
    moving = [carry for carry, is_fixed in zip(carries, passed_on) if not is_fixed]
    last, stacks = _scan(body, moving, rows, ys, length, reverse)
    return [first if is_fixed else last.pop(0) for first, is_fixed in zip(init, passed_on)], stacks


def _keys_for_rounds(body: Body, length: int, reverse: bool) -> list[Row]:
    """The very keys that Python's loop would draw."""
    if not body.keys:
        return []
    counts = [math.prod(keys.shape[:2]) for _, keys in body.keys]
    keys = Keys(length * sum(counts))
    drawn = produced(keys, keys.shape, dtypes.uint32, body.keys[0][0].device).reshape((length, -1, 2))
    drawn = drawn[::-1] if reverse else drawn
    return [
        Row(key, P.slice_axis(drawn, 1, sum(counts[:i]), counts[i]).reshape((length, *key.shape)))
        for i, (key, _) in enumerate(body.keys)
    ]


def _scan(
    body: Body, carries: list[Carried], rows: list[Row], ys: Tensors, length: int, reverse: bool
) -> tuple[Tensors, Tensors]:
    state, after = [x.variable for x in carries], [x.next for x in carries]
    variables, given = (
        state + [x.variable for x in rows],
        [x.first for x in carries] + [x.stack for x in rows],
    )
    sources = list(body.sources.values())
    inputs = given + [outside for outside, _ in sources]
    followed = context.recording and any(x.requires_grad for x in inputs)
    # All that the backward pass might want is stacked too. The compiler drops what it does not.
    results = after + ys + (state if followed else [])
    kept = _worth_keeping(body, variables, results) if followed else []
    graph, outside = body.graph(variables, results + kept)
    params = {"carries": len(carries), "scanned": len(rows), "length": length, "reverse": reverse}
    values = _run(C.scan, given + outside, results + kept, bodies=(graph,), **params)

    def pullback(gradients: Gradients) -> Gradients:
        seeded = [
            i for i, x in enumerate(results) if i < len(state) and state[i]._node or gradients[i] is not None
        ]
        first = {i: _or_zeros(gradients[i], outputs[i]) for i in seeded}
        with body.tracing():
            seeds = {i: body.variable(results[i]) for i in seeded}
            wanted = variables + [inside for _, inside in sources]
            pulled = body.gradients([results[i] for i in seeded], list(seeds.values()), wanted)
            # A carry's gradient is carried back, a row's is stacked, and any other is added up.
            back = {i: (seeds[i], _or_zeros(pulled[i], state[i])) for i in seeded if i < len(state)}
            found = {i: g for i, g in enumerate(pulled) if g is not None and i >= len(state)}
            stacked = {i: g for i, g in found.items() if i < len(variables)}
            for i in sorted(found.keys() - stacked.keys()):
                back[i] = (total := body.variable(found[i])), total + found[i]
        carried = [
            Carried(x, first[i] if i < len(state) else inputs[i]._filled(0), y) for i, (x, y) in back.items()
        ]
        known = [Row(seeds[i], first[i]) for i in seeded if i >= len(state)] + rows
        known += map(Row, state + kept, outputs[len(after + ys) :] + values[len(results) :])
        last, stacks = _scan(body, carried, known, list(stacked.values()), length, not reverse)
        totals = dict(zip([*back, *stacked], last + stacks))
        return [totals.get(i) for i in range(len(inputs))]

    outputs = batching.attach(values[: len(results)], inputs, pullback) if followed else values
    handed_out = [snapshot(x) for x in outputs[: len(after + ys)]]
    return handed_out[: len(after)], handed_out[len(after) :]


def _worth_keeping(body: Body, variables: Tensors, results: Tensors) -> Tensors:
    needed = body.needed(variables, results)
    varying = C.depending_on(needed, [x._buffer.node for x in variables])

    def is_costly(node: Node) -> bool:
        return node.results is None and (
            node.op in _COSTLY or node.op is PICK or node.op.kind in (HEAVY, REDUCTION)
        )

    # A composite's gradient may want results that nothing else reads. A loop in a loop runs again instead.
    calls = {node for node in needed if node in varying and node.op not in C.CONTROL}
    others = [node for node in body.nodes if node.op is PICK and node.inputs[0] in calls]
    kept = dict.fromkeys([node for node in needed if node in varying and is_costly(node)] + others)
    return [wrap(Placeholder(body, node, _device(variables + results))) for node in kept]


# while


def while_loop(name: str, holds: Callable[..., Any], step: Callable[..., Any], init: Tensors) -> Tensors:
    body, init = Body(name, repeats=True), [holds(init), *init]
    with body.tracing():
        state = [body.variable(x) for x in init]
        after = _read(step(state[1:]))
        after = [snapshot(holds(after)), *after, *(_next_keys(key) for key, _ in body.keys)]
    state += [key for key, _ in body.keys]
    keys = [produced(keys, keys.shape, key.dtype, key.device).reshape(key.shape) for key, keys in body.keys]
    return _while(body, [Carried(*each) for each in zip(state, init + keys, after)])[1 : len(init)]


def _next_keys(keys: Tensor) -> Tensor:
    """Each key's successor is the end of its own stream of bits, where no draw reaches in practice."""
    pairs = keys.reshape((-1, 2))
    last_two = P.iota(keys._scalar(0), shape=(2,)) + keys._scalar(2**32 - 2)
    return P.random_bits(pairs[:, :1], pairs[:, 1:], last_two).reshape(keys.shape)


def _while(body: Body, carries: list[Carried]) -> Tensors:
    state, given, after = ([x[part] for x in carries] for part in range(3))
    graph, outside = body.graph(state, after)
    values = _run(C.while_, given + outside, after, bodies=(graph,), carries=len(carries))
    sources = list(body.sources.values())
    inputs, floats = given + [x for x, _ in sources], [i for i, x in enumerate(state) if x._node]

    def pullback(gradients: Gradients) -> Gradients:
        """It has no values, but it is linear, and `jvp` only asks for its own pullback."""
        seeds = [_or_zeros(gradients[i], values[i]) for i in floats]
        with using(recording=False):
            unknown = [C.unknown_gradient(x) for x in inputs]
        return list(_attach(unknown, seeds, push_forward))

    def push_forward(directions: Gradients) -> Gradients:
        first = [_or_zeros(directions[i], given[i]) for i in floats]
        with body.tracing():
            tangents = [body.variable(state[i]) for i in floats]
            moving = [(state[i], tangent) for i, tangent in zip(floats, tangents)]
            moving += [
                (x, snapshot(v)) for (_, x), v in zip(sources, directions[len(given) :]) if v is not None
            ]
            slopes = _slopes(body, [after[i] for i in floats], moving)
        return list(_while(body, carries + [*map(Carried, tangents, first, slopes)])[len(carries) :])

    return _attach(values, inputs, pullback)


def _slopes(body: Body, results: Tensors, moving: list[tuple[Tensor, Tensor]]) -> Tensors:
    """How `results` change if each variable moves in its direction. As in `jvp`, by two walks backward."""
    with using(recording=True):
        seeds = [wrap(x._filled(0)._buffer, body.variable(x)._node) for x in results]
        pulled = body.gradients(results, seeds, [x for x, _ in moving])
    pairs = [(g, direction) for g, (_, direction) in zip(pulled, moving) if g is not None]
    slopes = body.gradients([g for g, _ in pairs], [direction for _, direction in pairs], seeds)
    return [_or_zeros(slope, x) for slope, x in zip(slopes, results)]


# cond


def cond(pred: Tensor, true_fun: Callable[[], Tensors], false_fun: Callable[[], Tensors]) -> Tensors:
    bodies, results = [Body("cond", repeats=False) for _ in range(2)], []
    for body, function in zip(bodies, (true_fun, false_fun)):
        with body.tracing():
            results.append(_read(function()))
    return _cond(pred, bodies, results)


def _cond(pred: Tensor, bodies: list[Body], results: list[Tensors]) -> Tensors:
    (yes, for_yes), (no, for_no) = (body.graph([], own) for body, own in zip(bodies, results))
    # Each graph gets the other's inputs too, and ignores them.
    graphs = []
    for graph, before, behind in (yes, [pred], for_no), (no, [pred, *for_yes], []):
        ahead, after = [*map(input_like, before)], [*map(input_like, behind)]
        graphs.append(replace(graph, nodes=ahead + after + graph.nodes, inputs=ahead + graph.inputs + after))
    models = [b if a.device == "cpu" else a for a, b in zip(*results)]  # one may have given a number
    values = _run(C.cond, [pred, *for_yes, *for_no], models, bodies=tuple(graphs), carries=0)
    sources = {node: outside for body in bodies for node, (outside, _) in body.sources.items()}

    def pullback(gradients: Gradients) -> Gradients:
        """Only the branch that was taken runs again, so the other's infinities cannot get in."""
        seeded = [i for i, g in enumerate(gradients) if g is not None]
        pulled: list[Tensors] = []
        for body, own in zip(bodies, results):
            with body.tracing():
                inside = {node: body.sources[node][1] for node in sources if node in body.sources}
                seeds = [snapshot(_or_zeros(gradients[i], own[i])) for i in seeded]
                found = dict(zip(inside, body.gradients([own[i] for i in seeded], seeds, [*inside.values()])))
                pulled.append([_or_zeros(found.get(node), x) for node, x in sources.items()])
        return list(_cond(pred, bodies, pulled))

    return _attach(values, list(sources.values()), pullback)


# Shared


def _run(primitive: Primitive, inputs: Tensors, results: Tensors, **params: Any) -> Tensors:
    """A graph knows no devices, so all goes to one, and each result to where its body had it."""
    device = _device(inputs + results)
    with using(recording=False):
        values = primitive(*(x.to(device) for x in inputs), **params)
        return [value.to(result.device) for value, result in zip(values, results)]


def _attach(values: Tensors, inputs: Sequence[Tensor], pullback: Callable[[Gradients], Gradients]) -> Tensors:
    followed = context.recording and any(x.requires_grad for x in inputs)
    return batching.attach(values, inputs, pullback) if followed else values


def _read(results: Tensors) -> Tensors:
    """A function may hand back a tensor from outside without having looked at it."""
    return [*map(snapshot, results)]


def _device(tensors: Tensors) -> str:
    return next((x.device for x in tensors if x.device != "cpu"), "cpu")


def _or_zeros(gradient: Tensor | None, like: Tensor) -> Tensor:
    return like._filled(0) if gradient is None else gradient
