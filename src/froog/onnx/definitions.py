"""Operators that ONNX defines by other operators, and the check that every node of a model can run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx

from froog.onnx.graph import Graph, Node, Parser
from froog.onnx.operators import find
from froog.onnx.values import ELEMENT_TYPES, Array, Value, type_name

OLDEST_OPSET, NEWEST_OPSET = 7, 29
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "output_type")


def _schema(node: Node) -> Any:
    """ONNX's description of the operator, if that includes a definition."""
    domain, _, name = node.op.rpartition(".")
    if not onnx.defs.has(name, node.opset, domain):
        return None
    schema: Any = onnx.defs.get_schema(name, node.opset, domain)
    return schema if schema.has_function or schema.has_context_dependent_function else None


def definition(node: Node, inputs: Sequence[Value]) -> tuple[Graph, dict[str, Array]]:
    """The graph that defines `node` for these inputs, and its constants."""
    types = tuple((x.dtype, x.shape) if hasattr(x, "dtype") else None for x in inputs)
    if types not in node.definitions:
        if len(node.definitions) >= 64:  # a length that keeps growing must not fill the memory
            node.definitions.clear()
        node.definitions[types] = _define(node, types)
    return node.definitions[types]


def _define(node: Node, types: Sequence[Any]) -> tuple[Graph, dict[str, Array]]:
    schema = _schema(node)
    inputs = [name and f"input{i}" for i, name in enumerate(node.inputs)]
    outputs = [name and f"output{i}" for i, name in enumerate(node.outputs)]
    call = onnx.helper.make_node(schema.name, inputs, outputs, domain=schema.domain)
    call.attribute.extend(node.raw_attributes)
    for name, attribute in schema.attributes.items():
        if attribute.default_value.name and name not in node.attributes:
            call.attribute.append(attribute.default_value)

    def nearest(versions: list[int]) -> int:
        return max((version for version in versions if version <= node.opset), default=min(versions))

    if schema.has_context_dependent_function:
        content = schema.get_context_dependent_function_with_opset_version(
            nearest(schema.context_dependent_function_opset_versions),
            call.SerializeToString(),
            [_type_proto(each).SerializeToString() for each in types],
        )
    else:
        content = schema.get_function_with_opset_version(nearest(schema.function_opset_versions))
    function, parser = onnx.FunctionProto.FromString(content), Parser()
    if not function.node:
        raise NotImplementedError("ONNX does not define this operator for such inputs and attributes")
    graph = parser.definition(function, call)
    if missing := unsupported(graph):
        raise NotImplementedError(f"its definition needs {', '.join(missing)}, which froog does not have")
    return graph, parser.constants


def _type_proto(described: Any) -> onnx.TypeProto:
    if described is None:
        return onnx.TypeProto()
    dtype, shape = described
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(dtype), shape)


def unsupported(graph: Graph) -> list[str]:
    """All that froog lacks to run `graph`."""
    return sorted({lack for node in graph.walk() for lack in _lacks(node)})


def _is_outdated(node: Node) -> bool:
    """Whether the operator had another meaning in the node's opset than in the oldest that froog reads."""
    if node.opset >= OLDEST_OPSET or "." in node.op or not onnx.defs.has(node.op, OLDEST_OPSET):
        return False
    return onnx.defs.get_schema(node.op, OLDEST_OPSET).since_version > node.opset


def _lacks(node: Node) -> list[str]:
    if _is_outdated(node):
        return [f"{node.op} of opset {node.opset} (onnx.version_converter brings it to {OLDEST_OPSET})"]
    operator = find(node.op, node.opset)
    if operator is not None:
        lacks = operator.misfits(len(node.inputs), node.attributes)
    elif (schema := _schema(node)) is not None:
        lacks = [f"the attribute {name!r}" for name in node.attributes if name not in schema.attributes]
    else:
        return [node.op]
    codes = [node.attributes[name] for name in _TYPE_ATTRIBUTES if node.attributes.get(name)]
    lacks += [f"the type {type_name(code)}" for code in codes if code not in ELEMENT_TYPES]
    return [f"{node.op} with {lack}" for lack in lacks]
