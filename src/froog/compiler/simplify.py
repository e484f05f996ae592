"""Drop dead and repeated work, fold constants, and apply identities that change no result."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

import numpy as np

from froog.core import dtypes, primitives
from froog.core.shapes import Shape
from froog.transforms.graph import CELLWISE, REDUCTIONS, VIEWS, Graph, Node, constant

if TYPE_CHECKING:
    from froog.backends.base import Backend

_NEVER_MERGED = frozenset({"host", "barrier"})
_FOLDABLE = CELLWISE - {"constant", "iota", "gather", "check_index", "copy"}


class Builder:
    """Adds nodes to a new graph, each in its simplest form, and never the same one twice."""

    def __init__(self, backend: Backend, frozen: Collection[Node] = ()) -> None:
        self.backend = backend
        self.frozen = frozen  # inputs that rarely change, and so are worth preparing
        self.nodes: list[Node] = []
        self._known: dict[Any, Node] = {}
        self._line = ""

    def add(self, node: Node) -> Node:
        self._line = node.line = node.line or self._line
        if node.op in _NEVER_MERGED:
            self.nodes.append(node)
            return node
        params = tuple((name, _hashable(value)) for name, value in sorted(node.params.items()))
        key = (node.op, node.inputs, node.shape, node.dtype, params)
        if key not in self._known:
            simpler = _fold(self, node) or _RULES.get(node.op, lambda *_: None)(self, node)
            if simpler is None and node.is_call:
                simpler = self.backend.rewrite(node, self)
            if simpler is None:
                self.nodes.append(node)
            self._known[key] = simpler or node
        return self._known[key]

    def op(self, op: str, *inputs: Node, **params: Any) -> Node:
        """Add one of the primitives."""
        shape, dtype = getattr(primitives, op).infer(op, *inputs, **params)
        return self.add(Node(op, inputs, shape, dtype, params))

    def constant(self, value: Any, like: Node) -> Node:
        return self.add(constant(value, like.shape, like.dtype))

    def swap(self, x: Node) -> Node:
        return self.op("permute", x, axes=_swapped(len(x.shape)))


def simplify(graph: Graph, backend: Backend) -> Graph:
    builder = Builder(backend, {graph.inputs[slot] for slot in graph.frozen})
    return graph.pruned().rewritten(builder.add, builder.nodes).pruned()


def _hashable(value: Any) -> Any:
    """Floats go by their bits, so that 0.0 and -0.0 stay apart and NaN equals itself."""
    return np.asarray(value).tobytes() if isinstance(value, (float, np.ndarray)) else value


def _swapped(rank: int) -> Shape:
    return *range(rank - 2), rank - 1, rank - 2


def _holds(node: Node, value: float) -> bool:
    return node.op == "constant" and bool(node.params["value"] == value)


def _fold(build: Builder, node: Node) -> Node | None:
    """Operations on constants and on empty tensors."""
    if node.op == "constant" or node.results is not None:
        return None
    if node.size == 0:
        return build.constant(0, node)
    if node.op not in ("concat", "scatter") and any(x.size == 0 and not x.results for x in node.inputs):
        return build.constant(node.params.get("value", 0), node)
    if not node.inputs or any(x.op != "constant" for x in node.inputs):
        return None
    values = [x.params["value"] for x in node.inputs]
    if node.op in VIEWS - {"pad", "taps"}:
        return build.constant(values[0], node)
    if node.op in _FOLDABLE:
        return build.constant(getattr(primitives, node.op).evaluate(values, node.params), node)
    return None


def _same_shape(build: Builder, node: Node) -> Node | None:
    """A view that moves nothing, or two of a kind in a row."""
    (x,) = node.inputs
    if x.shape == node.shape and all(step == 1 for step in node.params.get("steps", ())):
        return x
    if x.op == node.op and node.op in ("reshape", "broadcast"):
        return build.op(node.op, x.inputs[0], shape=node.shape)
    return None


def _permute(build: Builder, node: Node) -> Node | None:
    (x,), axes = node.inputs, node.params["axes"]
    if axes == tuple(range(len(axes))):
        return x
    if x.op == "permute":
        return build.op("permute", x.inputs[0], axes=tuple(x.params["axes"][axis] for axis in axes))
    return None


def _times_one(build: Builder, node: Node) -> Node | None:
    a, b = node.inputs
    return a if _holds(b, 1) else b if node.op == "multiply" and _holds(a, 1) else None


def _where(build: Builder, node: Node) -> Node | None:
    mask, a, b = node.inputs
    return (a if mask.params["value"] else b) if mask.op == "constant" else None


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
    return build.op("concat", *parts, **node.params) if len(parts) < len(node.inputs) else None


def _scatter(build: Builder, node: Node) -> Node | None:
    """One write for each row of a constant, as in the gradient of picking labels, is a comparison."""
    (x, index, updates), axis = node.inputs, node.params["axis"]
    if index.size == 0:
        return x
    if not _holds(x, 0) or index.shape[axis] != 1:
        return None
    narrow = dtypes.int32 if x.shape[axis] < 2**31 else dtypes.int64
    line = build.add(Node("iota", (), (x.shape[axis],), narrow))
    line = build.op("reshape", line, shape=line.shape + (1,) * (len(x.shape) - axis - 1))
    line, index, updates = (
        build.op("broadcast", part, shape=x.shape)
        for part in (line, build.op("cast", index, dtype=narrow), updates)
    )
    return build.op("where", build.op("equal", line, index), updates, x)


def _overlap_add(build: Builder, node: Node) -> Node:
    """Let each cell collect from the windows that cover it, so that no two threads write one cell.

    The view "taps" lists them: on each axis cell `h` meets window `h // stride - j`, for a few `j`.
    """
    (x,), stride = node.inputs, node.params["stride"]
    covering = tuple(math.ceil(size / step) for size, step in zip(x.shape[-len(stride) :], stride))
    taps = build.add(Node("taps", (x,), node.shape + covering, node.dtype, {"stride": stride}))
    total = build.op("sum", taps, axes=tuple(range(len(node.shape), len(taps.shape))))
    return build.op("reshape", total, shape=node.shape)


_RULES: dict[str, Callable[[Builder, Node], Node | None]] = {
    **dict.fromkeys(("reshape", "broadcast", "slice", "pad"), _same_shape),
    **dict.fromkeys(("multiply", "divide"), _times_one),
    **dict.fromkeys(REDUCTIONS, _reduce),
    "cast": lambda build, node: node.inputs[0] if node.inputs[0].dtype == node.dtype else None,
    "permute": _permute,
    "where": _where,
    "check_index": _check_index,
    "concat": _concat,
    "scatter": _scatter,
    "overlap_add": _overlap_add,
}


def transpose_products(graph: Graph) -> Graph:
    """Where only (a b)^T is wanted, as for a linear layer's weight gradient, compute b^T a^T instead."""
    uses = dict.fromkeys(graph.nodes, 0)
    for source in (*graph.outputs, *(source for node in graph.nodes for source in node.inputs)):
        uses[source] += 1
    turned: dict[Node, Node] = {}
    for node in graph.nodes:
        if node.op == "permute" and node.params["axes"] == _swapped(len(node.shape)):
            (product,) = node.inputs
            if product.op == "matmul" and uses[product] == 1:
                turned[product] = node
            while product.op == "cast":
                product = product.inputs[0]
            if product.op == "permute" and turned.get(product.inputs[0]) is product:
                del turned[product.inputs[0]]  # it is turned back, as for `linear(x, weight.T)`
    nodes = []
    for node in graph.nodes:
        if node in turned:
            wanted = turned[node]
            b, a = (
                Node(
                    "permute", (x,), tuple(x.shape[i] for i in wanted.params["axes"]), x.dtype, wanted.params
                )
                for x in node.inputs
            )
            node.inputs, node.shape = (a, b), wanted.shape
            wanted.op, wanted.params = "reshape", {"shape": wanted.shape}
            nodes += [a, b]
        nodes.append(node)
    graph.nodes = nodes
    return graph
