"""Tell a model's weights from its other constants. The file does not say which are which."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from froog.core import dtypes
from froog.onnx.graph import Graph, Node
from froog.onnx.operators import find
from froog.onnx.values import Array

_SMALL = 64  # elements
_GENERATED_NAME = re.compile(r"val_\d|onnx::|const|scalar_tensor|ortshared", re.IGNORECASE)
_STATISTICS = {"BatchNormalization": (3, 4)}
# Inputs that steer an operator, and that no one means to train.
_SETTINGS = {"Clip": (1, 2), "Pow": (1,), "Pad": (2,), "OneHot": (2,), "RotaryEmbedding": (1, 2)}
_QUANTIZED = re.compile(r"QLinear|[qQ]uantizeLinear")


def roles(
    graph: Graph, constants: Mapping[str, Array], initializers: Collection[str]
) -> tuple[list[str], list[str]]:
    """The names of the parameters, and of the buffers. All other constants are folded into the program."""
    nodes = list(graph.walk())
    shaping, statistics = _shaping(graph, nodes), _inputs_at(_STATISTICS, nodes)
    settings = _inputs_at(_SETTINGS, nodes)
    settings.update(name for node in nodes if _QUANTIZED.search(node.op) for name in node.inputs[1:])
    parameters, buffers = [], []
    for name in [name for name in constants if name not in shaping]:
        array = constants[name]
        if name in statistics:
            buffers.append(name)
        elif name not in settings and _looks_trained(name, array, name in initializers):
            parameters.append(name)
        elif array.size > _SMALL:
            buffers.append(name)
    return parameters, buffers


class Matrix(NamedTuple):
    is_transposed: bool  # the file has it as (in, out)
    is_embedding: bool


def matrices(graph: Graph, candidates: Collection[str]) -> dict[str, Matrix]:
    """Those of the `candidates` that serve as the weight of a linear layer or an embedding."""
    views = {name: (name, False) for name in candidates}  # each with its source, and whether it is turned
    found: dict[str, Matrix] = {}
    for node in graph.walk():
        first, second = (views.get(name) for name in [*node.inputs, "", ""][:2])
        if node.op == "Transpose" and first and node.attributes.get("perm") != (0, 1):
            views[node.outputs[0]] = first[0], not first[1]
        elif node.op == "Gather" and first and not node.attributes.get("axis"):
            found[first[0]] = Matrix(first[1], is_embedding=True)
        elif node.op in ("MatMul", "Gemm") and second:
            found.setdefault(second[0], Matrix(second[1] == bool(node.attributes.get("transB")), False))
    return found


def _looks_trained(name: str, array: Array, is_initializer: bool) -> bool:
    if not dtypes.is_float(array.dtype) or not array.ndim or not array.size:
        return False
    if not is_initializer or array.size == 1 and _GENERATED_NAME.search(name):
        return False
    with np.errstate(invalid="ignore"):
        return bool(float(array.min()) > -6e4)  # a mask hides with -inf, or with a type's lowest number


def _inputs_at(positions: Mapping[str, Collection[int]], nodes: list[Node]) -> set[str]:
    return {name for node in nodes for i, name in enumerate(node.inputs) if i in positions.get(node.op, ())}


def _shaping(graph: Graph, nodes: list[Node]) -> set[str]:
    """The values that an operator must be able to read while it is traced, and those that they come from."""
    from_data = {
        *graph.inputs,
        *(name for node in nodes for inner in node.subgraphs for name in inner.inputs),
    }
    for node in nodes:
        if node.op not in ("Shape", "Size") and not from_data.isdisjoint(node.reads):
            from_data.update(node.outputs)
    needed: set[str] = set()
    for node in reversed(nodes):
        if operator := find(node.op, node.opset):
            needed.update(name for i, name in enumerate(node.inputs) if operator.reads_numbers(i))
        if node.op not in ("Shape", "Size") and needed.intersection(node.outputs) - from_data - {""}:
            needed.update(node.inputs[:1] if node.op == "CastLike" else node.reads)
    return needed
