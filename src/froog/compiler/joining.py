"""Make one product of several that multiply the same input, such as those for queries, keys and values.

The weights are copied side by side, so this is for inputs with many more cells than they have; siblings.py
serves the others. What follows, such as the split into heads or a rotation, reads slices of the one result.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from froog.core import dtypes
from froog.core import primitives as P
from froog.core.records import CALLS_PYTHON, Op
from froog.transforms.graph import INPUT, Graph, Node

_FEWEST_ROWS = 128


class _Matrix(NamedTuple):
    """Equal for equal matrices, though each layer reshapes and casts its input anew."""

    source: Node
    steps: tuple[Any, ...]
    is_turned: bool

    def turned(self) -> _Matrix:
        return self._replace(is_turned=not self.is_turned)


def _matrix(x: Node) -> _Matrix:
    is_turned, steps = False, []
    while x.op is P.permute and x.params["axes"] == (1, 0):
        is_turned, x = not is_turned, x.inputs[0]
    while x.op in (P.reshape, P.cast):
        steps.append((x.shape, x.dtype))
        x = x.inputs[0]
    return _Matrix(x, tuple(steps), is_turned)


def join_products(graph: Graph, has_epilogues: bool) -> Graph:
    """With epilogues, a gate, a sum of gradients and an optimizer ride on separate products for nothing.

    Joining then gains too little to pay for a copy in each run, so only frozen weights are joined.
    """
    weights = {graph.inputs[slot] for slot in graph.frozen} if has_epilogues else set(graph.inputs)
    products = [x for x in graph.nodes if x.op is P.matmul and len(x.shape) == 2 and dtypes.is_float(x.dtype)]
    families: dict[_Matrix, list[Node]] = defaultdict(list)
    for product in products:
        x, weight = product.inputs
        if _matrix(weight).source in weights and x.shape[0] >= max(2 * x.shape[1], _FEWEST_ROWS):
            families[_matrix(x)].append(product)
    wanted = [x for x in families.values() if len(x) > 1 and not (has_epilogues and is_gate(x))]
    if not wanted or graph.generic:  # whose kernels must not depend on the number of rows
        return graph
    joiner = _Joiner(graph, products)
    # Gradients get computed in another order, which calls of Python could tell.
    backward = not has_epilogues and not any(node.op.effect == CALLS_PYTHON for node in graph.nodes)
    for family in wanted:
        joiner.join(family, backward)
    return _replaced(graph, joiner.instead)


def is_gate(family: list[Node]) -> bool:
    """Two results of one shape usually meet cell by cell, which an epilogue can do if they stay apart."""
    return len(family) == 2 and family[0].shape == family[1].shape


class _Joiner:
    def __init__(self, graph: Graph, products: list[Node]) -> None:
        self.instead: dict[Node, Node] = {}  # new nodes, on old inputs
        self.users: dict[Node, list[Node | None]] = defaultdict(list)
        self.by_right: dict[_Matrix, list[Node]] = defaultdict(list)
        for user, used in [(None, graph.outputs), *((node, node.inputs) for node in graph.nodes)]:
            for x in used:
                self.users[x].append(user)
        for product in products:
            self.by_right[_matrix(product.inputs[1])].append(product)

    def join(self, family: list[Node], backward: bool) -> None:
        if any(product in self.instead for product in family):
            return
        x, weights = family[0].inputs[0], [product.inputs[1] for product in family]
        if all(_matrix(weight).is_turned for weight in weights):
            weight = _turned(_op(P.concat, *map(_turned, weights), axis=0))
        else:
            weight = _op(P.concat, *weights, axis=1)
        whole, sums = _op(P.matmul, x, weight), [*filter(None, map(self.with_bias, family))]
        if len(sums) == len(family):
            bias = _op(P.concat, *(total.inputs[1].inputs[0] for total in sums), axis=0)
            self.cut(_op(P.add, whole, _op(P.broadcast, bias, shape=whole.shape)), sums, 1)
        self.cut(whole, family, 1)
        pulls = [self.by_right[_matrix(each).turned()] for each in weights]
        if backward and all(len(found) == 1 for found in pulls):
            self.join_gradients(x, weight, [found[0] for found in pulls])

    def join_gradients(self, x: Node, weight: Node, pulls: list[Node]) -> None:
        """Each of `pulls` takes the gradient of one result back to `x`."""
        parts = [pull.inputs[0] for pull in pulls]
        if len({*map(self.sum_of, pulls)}) > 1 or len(set(parts)) < len(parts):
            return
        if any(node.op is INPUT or node.is_call or node in self.instead for node in parts):
            return
        if any(pull in self.instead for pull in pulls):
            return
        g = _op(P.concat, *(part.on(*part.inputs) for part in parts), axis=1)
        self.cut(g, parts, 1)
        self.instead[pulls[0]] = _op(P.matmul, g, _turned(weight))
        self.instead.update(dict.fromkeys(pulls[1:], _NOTHING))
        by_left = {_matrix(product.inputs[0]): product for product in self.by_right[_matrix(x)]}
        to_weights = [*filter(None, (by_left.get(_matrix(part).turned()) for part in parts))]
        if len(to_weights) == len(parts):
            self.cut(_op(P.matmul, _turned(g), x), to_weights, 0)

    def cut(self, whole: Node, parts: Sequence[Node], axis: int) -> None:
        start = 0
        for part in parts:
            starts = (0, start) if axis else (start, 0)
            self.instead[part] = _op(P.slice, whole, starts=starts, steps=(1, 1), shape=part.shape)
            start += part.shape[axis]

    def only_user(self, node: Node) -> Node | None:
        return self.users[node][0] if len(self.users[node]) == 1 else None

    def with_bias(self, product: Node) -> Node | None:
        total = self.only_user(product)
        if total is None or total.op is not P.add or total.inputs[1].op is not P.broadcast:
            return None
        bias = total.inputs[1].inputs[0]
        return total if bias.shape == product.shape[1:] and _matrix(bias).source.op is INPUT else None

    def sum_of(self, term: Node) -> Node:
        """The last of the sums that `term` goes into, if it goes nowhere else."""
        while (user := self.only_user(term)) and user.op in (P.add, P.reshape, P.cast):
            if not dtypes.is_float(user.dtype):
                break
            term = user
        return term


_NOTHING = Node(INPUT, (), (), dtypes.boolean)  # stands for a term that has moved into another


def _op(op: Op, *inputs: Node, **params: Any) -> Node:
    assert op.infer is not None
    shape, dtype = op.infer(op.name, *inputs, **params)
    return Node(op, inputs, shape, dtype, params, inputs[0].line)


def _turned(x: Node) -> Node:
    return _op(P.permute, x, axes=(1, 0))


def _replaced(graph: Graph, instead: dict[Node, Node]) -> Graph:
    """Each node comes where it was, or as soon as it is needed. If one would need itself, nothing changes."""
    new = {node: node for node in (*graph.inputs, _NOTHING)}
    nodes, waiting, stack = list(graph.inputs), set(), graph.nodes[::-1]
    while stack:
        if (old := stack[-1]) in new:
            stack.pop()
            continue
        node = instead.get(old, old)
        if missing := [x for x in node.inputs if x not in new]:
            if old in waiting:
                return graph
            waiting.add(old)
            stack += missing  # a bias thus comes before its product, and can join its epilogue
            continue
        inputs = [new[x] for x in node.inputs if new[x] is not _NOTHING]
        if node is _NOTHING or len(inputs) < len(node.inputs):
            new[old] = inputs[0] if inputs else _NOTHING
        else:
            new[old] = node.on(*inputs)
            nodes.append(new[old])
    return replace(graph, nodes=nodes, outputs=[new[x] for x in graph.outputs])
