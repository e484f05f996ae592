"""Give each node to a rule. Without one, a composite is its definition, and anything else is refused.

All nodes are written, and `Block.prune` then drops what nothing reads. So a rule may reach back past its
own inputs, as the one for a bias does to make a single Gemm.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from froog.composites.composite import Composite
from froog.core import dtypes
from froog.core.records import ELEMENTWISE
from froog.exporting.recording import Recording, refusal
from froog.exporting.to_onnx import control, fused, primitives, scalars  # noqa: F401 (they add their rules)
from froog.exporting.to_onnx.builder import RULES, WEIGHT, Block, Builder, Value
from froog.transforms.graph import INPUT, Graph, Node
from froog.transforms.tracing import definition


class _Converter(Builder):
    within_definition = False  # whose nodes have the line at which it was first traced, not the present one

    def graph(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
        for node, value in zip(graph.inputs, inputs, strict=True):
            self.values[node], value.shape = value, node.shape
        for node in graph.nodes:
            if node.op is not INPUT:
                self.line = self.line if self.within_definition else node.line
                self.values[node] = result = self._node(node)
                results = zip(result, node.results) if node.results else [(result, (node.shape, node.dtype))]
                for value, (shape, _) in results:
                    value.shape = shape
        return [self.values[node] for node in graph.outputs]

    def _node(self, node: Node) -> Any:
        inputs = [self.values[x] for x in node.inputs]
        try:
            found = (each(self, node, *inputs, **node.params) for each in RULES.get(node.op, ()))
            own = next(filter(None, found), None)
            if isinstance(node.op, Composite) and (own is None or node.results):
                results = self._defined(node, inputs)
                # A rule gives the first result. The others are for gradients, and are mostly pruned.
                return [own or results[0], *results[1:]] if node.results else results[0]
            if own is None and node.op.kind != ELEMENTWISE:
                raise NotImplementedError("which ONNX cannot express")
            return own or scalars.elementwise(self, node)
        except NotImplementedError as error:
            raise refusal(Node(node.op, (), (), node.dtype, line=self.line), str(error)) from None

    def _defined(self, node: Any, inputs: Sequence[Value]) -> list[Value]:
        before, self.within_definition = self.within_definition, True
        results = self.graph(definition(node.op, node.inputs, node.params).graph, inputs)
        self.within_definition = before
        return results

    def array(self, array: np.ndarray) -> Value:
        """An array that repeats or counts is written as that, which stays right when its size changes."""
        short = array
        for axis in range(array.ndim):
            first = short[(slice(None),) * axis + (slice(1),)]
            short = first if first.size and (short == first).all() else short
        line = short.reshape(-1)
        if line.size > 2 and line.size in short.shape and (np.diff(line.astype(float)) == 1).all():
            counted = self(
                "Add", self.cast(self.count(line.size), line.dtype), self.constant(line[0], line.dtype)
            )
            value = self.reshape(counted, short.shape)
        else:
            value = self.constant(short, array.dtype)
        return value if short.shape == array.shape else self.expand(value, array.shape)


def convert(recording: Recording, resizable: bool = False) -> Block:
    g, arguments, inputs = _Converter(), [], []
    for node in recording.graph.inputs:
        g.line = node.line
        if node in recording.weights:
            name, tensor = recording.weights[node]
            value = g(WEIGHT, dtype=node.dtype, name=name, tensor=tensor)
        elif (array := recording.constants.get(node)) is not None:
            is_plain = not resizable or dtypes.is_float(array.dtype) and array.itemsize < 4
            value = g.constant(array, node.dtype) if is_plain else g.array(array)
        else:
            arguments.append(value := Value(node.dtype))
        inputs.append(value)
    outputs = g.graph(recording.graph, inputs)
    block = Block(arguments[: recording.arguments], g.steps, outputs)
    block.prune(set())
    return block
