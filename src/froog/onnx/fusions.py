"""Find attention, norms, log-softmax and GELU where an exporter spelled them out, and make each one node.

A fused node keeps the nodes that it stands for. Its operator, in `operators/fused.py`, sees the real shapes
and constants, and where those do not fit, the original nodes run instead.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from froog.onnx.graph import Graph, Node
from froog.onnx.values import Array

# A pattern is a name that stands for any value, a number, (operator, *inputs), or a list of alternatives.
Pattern = Any
Match = tuple[dict[str, str], tuple[Node, ...]]


def _maybe(op: str, x: Pattern, *others: Pattern) -> Pattern:
    return [(op, x, *others), x]


def _reduced(op: str, x: Pattern, axes: str) -> Pattern:
    return [(op, x), (op, x, axes)]


def _over_root_mean_square(x: Pattern) -> Pattern:
    root = ("Sqrt", ("Add", _reduced("ReduceMean", [("Pow", x, 2), ("Mul", x, x)], "axes"), "eps"))
    return [("Div", x, root), ("Mul", x, [("Reciprocal", root), ("Div", 1, root)])]


_UNIT = _over_root_mean_square(("Sub", "x", _reduced("ReduceMean", "x", "other_axes")))
_SHIFTED = ("Sub", "x", _reduced("ReduceMax", "x", "other_axes"))
_GATE = ("Add", ("Erf", [("Div", "x", math.sqrt(2)), ("Mul", "x", math.sqrt(0.5))]), 1)
_PRODUCT = ("MatMul", _maybe("Mul", "q", "q_factor"), _maybe("Mul", "keys", "k_factor"))
_SCALED = [("Div", _PRODUCT, "divisor"), ("Mul", _PRODUCT, "factor"), _PRODUCT]
_HIDDEN = [("Where", "shown", _SCALED, "fill"), ("Where", "hidden", "fill", _SCALED), _SCALED]
_WEIGHTS = ("Softmax", _maybe("Add", _HIDDEN, "bias"))
_WEIGHTS_OR_ZEROS = [("Where", ("IsNaN", _WEIGHTS), 0, _WEIGHTS), _WEIGHTS]

# Each operator's pattern, and the names that become its inputs.
_FUSIONS: dict[str, tuple[Pattern, str]] = {
    "Attention": (
        ("MatMul", _WEIGHTS_OR_ZEROS, "v"),
        "q keys v q_factor k_factor factor divisor bias shown hidden fill",
    ),
    "LayerNorm": (
        [("Add", ("Mul", _UNIT, "weight"), "bias"), ("Mul", _UNIT, "weight"), _UNIT],
        "x eps weight bias axes other_axes",
    ),
    "RMSNorm": (_over_root_mean_square("x"), "x eps axes"),
    "LogSoftmax": (
        ("Sub", _SHIFTED, ("Log", _reduced("ReduceSum", ("Exp", _SHIFTED), "axes"))),
        "x axes other_axes",
    ),
    "Gelu": (
        [
            ("Mul", ("Mul", "x", _GATE), 0.5),
            ("Mul", ("Mul", "x", 0.5), _GATE),
            ("Mul", "x", ("Mul", _GATE, 0.5)),
        ],
        "x",
    ),
}


class _Matcher:
    def __init__(self, graph: Graph, constants: Mapping[str, Array]) -> None:
        self.constants = constants
        self.makers = {node.outputs[0]: node for node in graph.nodes if len(node.outputs) == 1}
        self.readers = Counter([*graph.outputs, *(name for node in graph.nodes for name in node.reads)])

    def matches(self, pattern: Pattern, name: str, so_far: Match) -> Iterator[Match]:
        """Each way in which the value `name` fits `pattern`."""
        bound, nodes = so_far
        if isinstance(pattern, list):
            for alternative in pattern:
                yield from self.matches(alternative, name, so_far)
        elif isinstance(pattern, str):
            if bound.get(pattern, name) == name:
                yield bound | {pattern: name}, nodes
        elif not isinstance(pattern, tuple):
            array = self.constants.get(name)
            if array is not None and not array.ndim and math.isclose(array.item(), pattern, rel_tol=1e-6):
                yield so_far
        elif (node := self.makers.get(name)) and (node.op, len(node.inputs)) == (
            pattern[0],
            len(pattern) - 1,
        ):
            commutes = node.op in ("Add", "Mul")
            for inputs in itertools.permutations(node.inputs) if commutes else [node.inputs]:
                found = [(bound, nodes if node in nodes else (*nodes, node))]
                for part, source in zip(pattern[1:], inputs):
                    found = [match for each in found for match in self.matches(part, source, each)]
                yield from found

    def fuse(self, last: Node) -> Node | None:
        for op, (pattern, inputs) in _FUSIONS.items():
            for bound, nodes in self.matches(pattern, last.outputs[0], ({}, ())):
                inside = Counter(name for node in nodes for name in node.reads)
                made = [node.outputs[0] for node in nodes if node is not last]
                private = all(inside[name] == self.readers[name] for name in made)
                # A pattern that names a node twice must have found the same node both times.
                single = sum(node.op == "Softmax" for node in nodes) <= 1
                if private and single and not set(made) & set(bound.values()):
                    names = [bound.get(role, "") for role in inputs.split()]
                    fused = Node(f"froog.{op}", names, last.outputs, _settings(nodes), 1, last.name)
                    fused.spelled_out = Graph(list(nodes), [], last.outputs)
                    return fused
        return None


def _settings(nodes: tuple[Node, ...]) -> dict[str, Any]:
    """The attributes of the reductions and softmaxes among `nodes`, for the fused operator to check."""
    softmaxes = [node for node in nodes if node.op == "Softmax"]
    if softmaxes:
        return {"axis": softmaxes[0].attributes.get("axis", -1 if softmaxes[0].opset >= 13 else 1)}
    reductions = tuple(node.attributes for node in nodes if node.op.startswith("Reduce"))
    return {"reductions": reductions} if reductions else {}


def fused(graph: Graph, constants: Mapping[str, Array]) -> Graph:
    """`graph` with its patterns fused, and without the nodes that no output needs."""
    matcher, order = _Matcher(graph, constants), {node: i for i, node in enumerate(graph.nodes)}
    needed, kept = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if needed.isdisjoint(node.outputs):
            continue
        if len(node.outputs) == 1 and (whole := matcher.fuse(node)) and whole.spelled_out:
            whole.spelled_out.nodes.sort(key=order.__getitem__)
            node = whole
        elif node.subgraphs:
            inner = {key: fused(x, constants) for key, x in node.attributes.items() if isinstance(x, Graph)}
            node = replace(node, attributes=node.attributes | inner)
        needed.update(node.reads)
        kept.append(node)
    return Graph(kept[::-1], graph.inputs, graph.outputs)
