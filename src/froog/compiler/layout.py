"""Choose the order of each tensor's axes in memory, and insert a copy where another order is needed.

Users see NCHW. A back end's convolution asks for channels-last, and cellwise results follow their inputs,
so a network changes layout once on the way in and once on the way out.
"""

from __future__ import annotations

from dataclasses import replace

from froog.compiler.interface import Backend
from froog.compiler.views import address_length, as_strided, moved, strides_of
from froog.core import primitives as P
from froog.core.records import (
    ELEMENTWISE,
    REDUCTION,
)
from froog.core.shapes import Shape
from froog.support import strides as S
from froog.transforms.graph import CONSTANT, COPY, INPUT, PICK, TAPS, Graph, Node, base

_LONGEST_ADDRESS = 64  # terms; beyond it a copy is cheaper, and the source would grow exponentially

_WORTH_TURNING = 16384  # cells


def layout(graph: Graph, backend: Backend) -> Graph:
    nodes: list[Node] = []
    copies: dict[tuple[Node, S.Order], Node] = {}
    returned = {_whole(node) for node in graph.outputs[graph.any_order :]}
    new: dict[Node, Node] = {}
    outputs: dict[int, Node] = {}
    slots: dict[Node, list[int]] = {}
    for slot, node in enumerate(graph.outputs):
        slots.setdefault(node, []).append(slot)
    taken: set[Node] = set(graph.inputs)

    def copy(x: Node, order: S.Order | None) -> Node:
        nodes.append(Node(COPY, (x,), x.shape, x.dtype, {}, x.line, strides=S.dense(x.shape, order)))
        return nodes[-1]

    def arranged(x: Node, order: S.Order | None) -> Node:
        """`x` in memory: without gaps in `order`, or with any strides if that is None."""
        view = as_strided(x)
        if view is not None and (order is None or S.is_dense(x.shape, view[0], order)):
            return x
        order = S.order_of(x.shape, strides_of(x)) if order is None else order
        if (x, order) not in copies:
            copies[x, order] = copy(x, order)
        return copies[x, order]

    def in_step(x: Node, order: S.Order) -> Node:
        """A tensor that is read several times over, and across its own order, is turned once beforehand."""
        source = x.inputs[0] if x.op is P.broadcast else x
        if not _WORTH_TURNING <= source.size < x.size or len(source.shape) != len(x.shape):
            return x
        steps = [strides_of(source)[axis] for axis in order if source.shape[axis] > 1]
        if steps[-1] in (0, 1) or 1 not in steps:
            return x
        nodes.append(x.on(arranged(source, order)))
        nodes[-1].strides = _view_strides(nodes[-1])
        return nodes[-1]

    for old in graph.nodes:
        node = new[old] = old if old.op is INPUT else old.on(*(new[x] for x in old.inputs))
        if node.is_call:
            needs = backend.layout(node, [as_strided(x) for x in node.inputs])
            node.inputs = tuple(arranged(x, order) for x, order in zip(node.inputs, needs.operands))
            node.params = {**node.params, "layout": needs}
            node.strides = () if node.results is not None else S.dense(node.shape, needs.results[0])
        elif node.op is PICK:
            node.strides = S.dense(node.shape, node.inputs[0].params["layout"].results[node.params["index"]])
        elif node.is_view:
            if node.inputs[0].is_view and address_length(node) > _LONGEST_ADDRESS:
                node.inputs = (copy(node.inputs[0], None),)
            node.strides = _view_strides(node)
        elif node.op is not INPUT:
            free = node.op.kind == REDUCTION or old not in returned
            node.strides = S.dense(node.shape, _natural_order(node) if free else None)
            if node.op.kind == ELEMENTWISE:
                node.inputs = tuple(in_step(x, S.order_of(node.shape, node.strides)) for x in node.inputs)
        nodes.append(node)

        # An output is a buffer of its own: never an input, a part of something, or another output.
        for slot in slots.get(old, ()):
            view, whole = as_strided(node), base(node)
            order = S.order_of(node.shape, strides_of(node)) if slot < graph.any_order else None
            fits = (
                view and view[1] == 0 and whole.size == node.size and S.is_dense(node.shape, view[0], order)
            )
            outputs[slot] = node if fits and whole not in taken else copy(node, order)
            taken.add(base(outputs[slot]))
    return replace(graph, nodes=nodes, outputs=[outputs[slot] for slot in range(len(outputs))])


def _whole(node: Node) -> Node:
    while node.op is P.reshape:
        node = node.inputs[0]
    return node


def _view_strides(node: Node) -> Shape:
    """For a view these only tell which axes run fastest underneath."""
    (x,) = node.inputs
    if node.op is P.pad:
        return S.dense(node.shape, S.order_of(x.shape, strides_of(x)))
    if node.op is TAPS:
        rank = len(node.shape) - len(node.params["stride"])
        *slow, fastest = S.order_of(x.shape[:rank], strides_of(x)[:rank])
        return S.dense(node.shape, (*slow, *range(rank, len(node.shape)), fastest))
    step = moved(node.op, node.params, x.shape, strides_of(x))
    return S.dense(node.shape) if step is None else step[0]


def _natural_order(node: Node) -> S.Order:
    """The order of the input with the most cells of its own. In a tie, one that is not row-major wins."""
    row_major = tuple(range(len(node.shape)))
    best, best_rank = row_major, (0, False)
    for x in node.inputs:
        if len(x.shape) == len(node.shape) and base(x).op not in (CONSTANT, P.iota):
            order = S.order_of(x.shape, strides_of(x))
            axes = sum(size > 1 and stride != 0 for size, stride in zip(x.shape, strides_of(x)))
            if (rank := (axes, order != row_major)) > best_rank:
                best, best_rank = order, rank
    return best
