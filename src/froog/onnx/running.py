"""Run a graph, node by node, in froog's operations. Under `jit` this happens once, while tracing."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from froog.core.autograd import Primitive
from froog.core.dispatch import Mode, TraceError, using
from froog.core.shapes import Buffer
from froog.core.tensor import Tensor
from froog.onnx.definitions import definition
from froog.onnx.graph import Graph, Node
from froog.onnx.operators import find
from froog.onnx.values import Value, as_array, checked_shape
from froog.transforms.tracing import NeedsValuesError

_ERRORS = NeedsValuesError, TraceError, NotImplementedError, IndexError, TypeError, MemoryError, ValueError


class _Folding(Mode):
    """Primitives run on NumPy at once, whatever is being traced around them."""

    def run(self, primitive: Primitive, inputs: Sequence[Tensor], params: dict[str, Any]) -> Buffer:
        return primitive.evaluate([tensor._buffer for tensor in inputs], params)


def run(graph: Graph, outer: Mapping[str, Value], device: str, *inputs: Value) -> list[Value]:
    """The outputs of `graph`. `outer` has its constants, and the values of the graphs around it."""
    values = {"": None, **{name: outer[name] for name in graph.captures}}
    values.update((name, value) for name, value in zip(graph.inputs, inputs, strict=True) if name)
    for node in graph.nodes:
        try:
            results = _run_node(node, values, device)
            if len(results) < len(node.outputs):
                raise NotImplementedError(f"froog gives {len(results)} of its {len(node.outputs)} outputs")
            for name, result in zip(node.outputs, results):
                checked_shape(getattr(result, "shape", ()))
                values[name] = result if name else None
        except (*_ERRORS, ArithmeticError, KeyError) as error:
            kind = next((kind for kind in _ERRORS if isinstance(error, kind)), ValueError)
            raise kind(f"{node.op} (ONNX node {node.name!r}): {error}") from error
        for name in graph.last_reads[node]:
            del values[name]
    return [values[name] for name in graph.outputs]


def _run_node(node: Node, values: dict[str, Value], device: str) -> Sequence[Value]:
    inputs = [values[name] for name in node.inputs]
    results = NotImplemented
    if operator := find(node.op, node.opset):
        attributes = {
            name: functools.partial(run, value, values, device) if isinstance(value, Graph) else value
            for name, value in node.attributes.items()
        }
        if operator.folds and all(x is None or isinstance(x, np.ndarray) for x in inputs):
            with using(mode=_Folding(), recording=False, autocast=None):
                results = _known(operator.call(inputs, attributes, len(node.outputs), "cpu"))
        else:
            results = operator.call(inputs, attributes, len(node.outputs), device)
    if results is not NotImplemented:
        return results if isinstance(results, tuple) else (results,)
    if node.spelled_out:
        return run(node.spelled_out, values, device)
    graph, constants = definition(node, inputs)
    return run(graph, constants, device, *inputs)


def _known(result: Any) -> Any:
    if isinstance(result, (tuple, list)):
        return (list if isinstance(result, list) else tuple)(map(_known, result))
    return as_array(result) if isinstance(result, (Tensor, np.generic)) else result
