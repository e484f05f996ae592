"""Decide which nodes get memory. The rest are computed inside whatever reads them."""

from __future__ import annotations

from dataclasses import dataclass

from froog.compiler.views import address_length
from froog.core import primitives as P
from froog.core.records import (
    ELEMENTWISE,
    LOOKUP,
)
from froog.transforms.graph import CONSTANT, INPUT, Graph, Node, base

_LARGEST_FORMULA = 48  # nodes
_LARGEST_RECOMPUTED = 16
_MOST_TERMS = 256
_SLOW = {P.power, P.random_bits, P.sin, P.cos, P.atan2, P.log1p, P.expm1, P.floor_divide, P.remainder}
_TRIVIAL = {CONSTANT, P.iota, P.cast, P.negative, P.add, P.subtract, P.multiply, P.less, P.equal}


@dataclass
class Formula:
    """What computing a node involves: the nodes written out in it, and the stored ones that it loads."""

    inlined: frozenset[Node]
    sources: frozenset[Node]
    terms: int = 1  # in its addresses; each view repeats all that is written out behind it


def frozen_nodes(graph: Graph) -> set[Node]:
    """The nodes that depend on frozen inputs alone, and so need computing only when those change."""
    frozen = {graph.inputs[slot] for slot in graph.frozen}
    outputs = {base(node) for node in graph.outputs}
    for node in graph.nodes if frozen else ():
        fixed = node.op is not INPUT and node.results is None and node not in outputs
        if fixed and all(x in frozen for x in node.inputs):
            frozen.add(node)
    return frozen


def materialize(graph: Graph, frozen: set[Node], most_buffers: int) -> dict[Node, frozenset[Node]]:
    """The nodes to store, in order, each with the stored nodes that it reads."""
    users: dict[Node, set[Node]] = {node: set() for node in graph.nodes}
    repeated: set[Node] = set()  # their cells are read more than once by one user
    needed = {base(node) for node in graph.outputs}
    for node in graph.nodes:
        for position, x in enumerate(node.inputs if not node.is_view else ()):
            users[base(x)].add(node)
            if node.is_call:
                needed.add(base(x))
            if _repeats(x) or node.op is P.gather and position == 0 and node.size > x.size:
                repeated.add(base(x))

    stored: set[Node] = set()
    formulas: dict[Node, Formula] = {}

    def formula_of(node: Node) -> Formula:
        parts = [formulas[base(x)] for x in node.inputs]
        inlined = frozenset([node]).union(*(part.inlined for part in parts))
        direct = max((formulas[x].terms for x in node.inputs if not x.is_view), default=1)
        viewed = sum(formulas[base(x)].terms * address_length(x) for x in node.inputs if x.is_view)
        return Formula(inlined, frozenset().union(*(part.sources for part in parts)), direct + viewed)

    def store(node: Node) -> None:
        stored.add(node)
        formulas[node] = Formula(frozenset(), frozenset([node]))

    def worth_storing(node: Node, formula: Formula) -> bool:
        if len(formula.inlined) > _LARGEST_FORMULA or formula.terms > _MOST_TERMS:
            return True
        if not formula.sources and len(formula.inlined) <= _LARGEST_RECOMPUTED:
            return False
        if node in frozen and not users[node] <= frozen:
            return not all(map(_widens, formula.inlined))  # 16-bit weights stay 16 bits
        if node not in repeated and len(users[node]) == 1:
            return False
        if len(formula.inlined) > _LARGEST_RECOMPUTED or any(x.op in _SLOW for x in formula.inlined):
            return True
        if node in repeated:
            trivial = len(formula.sources) == 1 and all(x.op in _TRIVIAL for x in formula.inlined)
            return not (node.size == 1 or trivial and len(formula.inlined) <= 3)
        # Computing it again for each user beats storing it, if its one large source is there anyway.
        large = [x for x in formula.sources if x.size >= node.size > 1]
        if len(large) != 1:
            return bool(large)
        if node.dtype.itemsize > large[0].dtype.itemsize > 1:
            return False  # a float32 step between 16-bit tensors
        inner = [large[0], *(x for x in formula.inlined if x is not node and x.size >= node.size)]
        return (
            large[0].op is not INPUT
            and large[0] not in needed
            and all(users[x] <= formula.inlined for x in inner)
        )

    for node in graph.nodes:
        if node.is_view:
            continue
        formula = formula_of(node)
        if len(formula.sources) >= most_buffers and not node.is_call and node.op is not P.concat:
            for x in map(base, node.inputs):
                if len(formulas[x].sources) > 1:
                    store(x)
            formula = formula_of(node)
        inlinable = node.op.kind in (ELEMENTWISE, LOOKUP) and not node.op.effect
        if not inlinable or node in needed:
            store(node)
        elif not worth_storing(node, formula):
            formulas[node] = formula
        elif _widens(node) and not node.inputs[0].is_view and node.inputs[0] not in stored:
            store(node.inputs[0])  # the same numbers in fewer bytes
            formulas[node] = formula_of(node)
        else:
            store(node)
    return _in_order(graph, stored)


def _in_order(graph: Graph, stored: set[Node]) -> dict[Node, frozenset[Node]]:
    """A node may be stored after some of its users were seen, which then read it rather than its sources."""
    reads: dict[Node, frozenset[Node]] = {}
    for node in graph.nodes:
        reads[node] = frozenset().union(*([x] if x in stored else reads[x] for x in node.inputs))
    return {node: reads[node] for node in graph.nodes if node in stored}


def _widens(node: Node) -> bool:
    return node.op is P.cast and node.dtype.itemsize > node.inputs[0].dtype.itemsize


def _repeats(view: Node) -> bool:
    while view.is_view:
        if view.op in (P.broadcast, P.windows) and view.size > view.inputs[0].size:
            return True
        view = view.inputs[0]
    return False
