"""Drop dead and repeated work, fold constants, and apply identities that change no result."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from froog.compiler.views import STRIDED
from froog.core import dtypes, shapes
from froog.core import primitives as P
from froog.core.autograd import Primitive
from froog.core.records import (
    CALLS_PYTHON,
    ELEMENTWISE,
    FENCES,
    Op,
)
from froog.core.shapes import Shape
from froog.transforms.graph import CONSTANT, PICK, TAPS, Graph, Node, constant, hashable

Rewrite = Callable[[Node, "Builder"], Node | None]
_SEVERAL = Op("several", "given")  # never reaches a graph: each PICK of it becomes one of its inputs


class Builder:
    """Adds nodes to a new graph, each in its simplest form, and never the same one twice."""

    def __init__(self, rewrite: Rewrite, frozen: Collection[Node] = (), generic: bool = False) -> None:
        self.rewrite = rewrite  # the back end's say on each call
        self.frozen = frozen  # inputs that rarely change, and so are worth preparing
        self.generic = generic  # as in `Graph`
        self.nodes: list[Node] = []
        self._known: dict[Any, Node] = {}
        self._line = ""
        self.is_rewriting = False  # rules must not undo what the back end asks for

    def add(self, node: Node) -> Node:
        self._line = node.line = node.line or self._line
        if node.op.effect in (FENCES, CALLS_PYTHON):
            self.nodes.append(node)
            return node
        params = tuple((name, hashable(value)) for name, value in sorted(node.params.items()))
        key = (node.op, node.inputs, node.shape, node.dtype, params)
        if key not in self._known:
            simpler = _fold(self, node) or _RULES.get(node.op, lambda *_: None)(self, node)
            if simpler is None and node.is_call:
                outer, self.is_rewriting = self.is_rewriting, True
                simpler = self.rewrite(node, self)
                self.is_rewriting = outer
            if simpler is None:
                self.nodes.append(node)
            self._known[key] = simpler or node
        return self._known[key]

    def op(self, op: Op, *inputs: Node, **params: Any) -> Node:
        """Add an operation that has a shape rule."""
        assert op.infer is not None
        shape, dtype = op.infer(op.name, *inputs, **params)
        return self.add(Node(op, inputs, shape, dtype, params))

    def constant(self, value: Any, like: Node) -> Node:
        return self.add(constant(value, like.shape, like.dtype))

    def several(self, *results: Node) -> Node:
        """What a rewrite returns for a call with several results, if other nodes are to give them."""
        return Node(
            _SEVERAL, results, (), results[0].dtype, results=tuple((x.shape, x.dtype) for x in results)
        )

    def swap(self, x: Node) -> Node:
        return self.op(P.permute, x, axes=_swapped(len(x.shape)))


def simplify(graph: Graph, rewrite: Rewrite) -> Graph:
    builder = Builder(rewrite, {graph.inputs[slot] for slot in graph.frozen}, graph.generic)
    return graph.rewritten(builder.add, builder.nodes).pruned()


def _swapped(rank: int) -> Shape:
    return *range(rank - 2), rank - 1, rank - 2


def _holds(node: Node, value: float) -> bool:
    return node.op is CONSTANT and bool(node.params["value"] == value)


def _fold(build: Builder, node: Node) -> Node | None:
    """Operations on constants and on empty tensors."""
    if node.op is CONSTANT or node.results is not None:
        return None
    if node.size == 0:
        return build.constant(0, node)
    if node.op not in (P.concat, P.scatter) and any(x.size == 0 and not x.results for x in node.inputs):
        return build.constant(node.params.get("value", 0), node)
    if not node.inputs or any(x.op is not CONSTANT for x in node.inputs):
        return None
    values = [x.params["value"] for x in node.inputs]
    if node.op in STRIDED:
        return build.constant(values[0], node)
    if isinstance(node.op, Primitive) and node.op.kind == ELEMENTWISE and not node.op.effect:
        return build.constant(node.op.evaluate(values, node.params), node)
    return None


def _same_shape(build: Builder, node: Node) -> Node | None:
    """A view that moves nothing, or two of a kind in a row."""
    (x,) = node.inputs
    if x.shape == node.shape and all(step == 1 for step in node.params.get("steps", ())):
        return x
    if x.op == node.op and node.op in (P.reshape, P.broadcast):
        return build.op(node.op, x.inputs[0], shape=node.shape)
    return None


def _slice(build: Builder, node: Node) -> Node | None:
    """One whole part of a concat, as when a complex number is joined and split again."""
    (x,), starts = node.inputs, node.params["starts"]
    if x.op is P.concat and {*node.params["steps"]} == {1}:
        edges = itertools.accumulate((part.shape[x.params["axis"]] for part in x.inputs), initial=0)
        for part, edge in zip(x.inputs, edges):
            if (part.shape, edge) == (node.shape, starts[x.params["axis"]]):
                return part
    return _same_shape(build, node)


def _permute(build: Builder, node: Node) -> Node | None:
    (x,), axes = node.inputs, node.params["axes"]
    if axes == tuple(range(len(axes))):
        return x
    if x.op is P.permute:
        return build.op(P.permute, x.inputs[0], axes=tuple(x.params["axes"][axis] for axis in axes))
    return None


def _pick(build: Builder, node: Node) -> Node | None:
    (call,) = node.inputs
    return call.inputs[node.params["index"]] if call.op is _SEVERAL else None


def _times_one(build: Builder, node: Node) -> Node | None:
    a, b = node.inputs
    return a if _holds(b, 1) else b if node.op is P.multiply and _holds(a, 1) else None


def _where(build: Builder, node: Node) -> Node | None:
    mask, a, b = node.inputs
    return (a if mask.params["value"] else b) if mask.op is CONSTANT else None


def _reduce(build: Builder, node: Node) -> Node | None:
    return node.inputs[0] if node.inputs[0].shape == node.shape else None


def _check_index(build: Builder, node: Node) -> None:
    """Picking from an empty tensor is folded away, and its check with it, so the check is made now."""
    if node.params["size"] == 0:
        raise IndexError(
            f"{node.params['what']}: every index is out of range for an empty axis ({node.line})"
        )


def _concat(build: Builder, node: Node) -> Node | None:
    parts = [part for part in node.inputs if part.size]
    if len(parts) == 1:
        return parts[0]
    return build.op(P.concat, *parts, **node.params) if len(parts) < len(node.inputs) else None


def _add(build: Builder, node: Node) -> Node | None:
    """The gradient of cutting a tensor up, as into queries, keys and values, is a concat."""
    terms = [term for x in node.inputs for term in (x.inputs if x.op is P.add else [x])]
    if any(x.op is not P.pad or x.params["value"] for x in terms):
        return None
    terms.sort(key=lambda pad: pad.params["starts"])
    parts = [pad.inputs[0] for pad in terms]
    cut = {axis for part in parts for axis, size in enumerate(part.shape) if size != node.shape[axis]}
    if len(cut) != 1 or any(step < 0 for pad in terms for step in pad.params["steps"]):
        return None
    (axis,), count = cut, len(terms)
    starts, steps = ([pad.params[name][axis] for pad in terms] for name in ("starts", "steps"))
    *edges, end = itertools.accumulate((part.shape[axis] for part in parts), initial=0)
    if (starts, steps, end) == (edges, [1] * count, node.shape[axis]):
        return build.op(P.concat, *parts, axis=axis)
    if (starts, steps, end) != ([*range(count)], [count] * count, node.shape[axis]) or end % count:
        return None
    shape = (*node.shape[:axis], end // count, 1, *node.shape[axis + 1 :])  # the parts take turns
    turns = build.op(P.concat, *(build.op(P.reshape, x, shape=shape) for x in parts), axis=axis + 1)
    return build.op(P.reshape, turns, shape=node.shape)


def _scatter(build: Builder, node: Node) -> Node | None:
    """One write for each row of a constant, as in the gradient of picking labels, is a comparison."""
    (x, index, updates), axis = node.inputs, node.params["axis"]
    if index.size == 0:
        return x
    if not _holds(x, 0) or index.shape[axis] != 1:
        return None
    narrow = dtypes.int32 if x.shape[axis] < 2**31 else dtypes.int64
    line = build.add(Node(P.iota, (), (x.shape[axis],), narrow))
    line = build.op(P.reshape, line, shape=line.shape + (1,) * (len(x.shape) - axis - 1))
    line, index, updates = (
        build.op(P.broadcast, part, shape=x.shape)
        for part in (line, build.op(P.cast, index, dtype=narrow), updates)
    )
    return build.op(P.where, build.op(P.equal, line, index), updates, x)


def _conv(build: Builder, node: Node) -> Node | None:
    """A border of zeros, as some models add for uneven "same" padding, is the convolution's own padding."""
    x, weight = node.inputs
    if build.is_rewriting or x.op is not P.pad or x.params["value"] or {*x.params["steps"]} != {1}:
        return None
    (inner,) = x.inputs
    sides = zip(node.params["padding"], x.params["starts"][2:], x.shape[2:], inner.shape[2:])
    padding = tuple((low + start, high + size - start - cells) for (low, high), start, size, cells in sides)
    if inner.shape[:2] != x.shape[:2]:
        return None
    return build.op(P.conv, inner, weight, **{**node.params, "padding": padding})


def _overlap_add(build: Builder, node: Node) -> Node:
    """Let each cell collect from the windows that cover it, so that no two threads write one cell.

    The view "taps" lists them: on each axis cell `h` meets window `h // stride - j`, for a few `j`.
    """
    (x,), stride = node.inputs, node.params["stride"]
    covering = tuple(math.ceil(size / step) for size, step in zip(x.shape[-len(stride) :], stride))
    taps = build.add(Node(TAPS, (x,), node.shape + covering, node.dtype, {"stride": stride}))
    total = build.op(P.sum, taps, axes=tuple(range(len(node.shape), len(taps.shape))))
    return build.op(P.reshape, total, shape=node.shape)


_RULES: dict[Op, Callable[[Builder, Node], Node | None]] = {
    **dict.fromkeys((P.reshape, P.broadcast, P.pad), _same_shape),
    P.slice: _slice,
    **dict.fromkeys((P.multiply, P.divide), _times_one),
    **dict.fromkeys((P.sum, P.max, P.min), _reduce),
    P.cast: lambda build, node: node.inputs[0] if node.inputs[0].dtype == node.dtype else None,
    PICK: _pick,
    P.add: _add,
    P.permute: _permute,
    P.where: _where,
    P.check_index: _check_index,
    P.concat: _concat,
    P.conv: _conv,
    P.scatter: _scatter,
    P.overlap_add: _overlap_add,
}


def transpose_products(graph: Graph) -> Graph:
    """Where only (a b)^T is wanted, as for a linear layer's weight gradient, compute b^T a^T instead."""
    uses = dict.fromkeys(graph.nodes, 0)
    for source in (*graph.outputs, *(source for node in graph.nodes for source in node.inputs)):
        uses[source] += 1
    turned: dict[Node, Node] = {}
    for node in graph.nodes:
        if node.op is P.permute and node.params["axes"] == _swapped(len(node.shape)):
            (product,) = node.inputs
            if product.op is P.matmul and uses[product] == 1:
                turned[product] = node
            while product.op is P.cast:
                product = product.inputs[0]
            if product.op is P.permute and turned.get(product.inputs[0]) is product:
                del turned[product.inputs[0]]  # it is turned back, as for `linear(x, weight.T)`
    if not turned:
        return graph
    nodes: list[Node] = []
    new: dict[Node, Node] = {}
    for old in graph.nodes:
        node = old.on(*(new[x] for x in old.inputs)) if old.inputs else old
        if old in turned:
            axes = _swapped(len(old.shape))
            b, a = (Node(P.permute, (x,), *shapes.permute("", x, axes), {"axes": axes}) for x in node.inputs)
            nodes += [a, b]
            node.inputs, node.shape = (a, b), turned[old].shape
        if old.inputs and old.inputs[0] in turned:
            new[old] = node.inputs[0]
        else:
            new[old] = node
            nodes.append(node)
    return replace(graph, nodes=nodes, outputs=[new[node] for node in graph.outputs])
