"""Give each node to a rule. Without one, a composite is its definition, and anything else is refused.

All nodes are written, and `Block.prune` then drops what nothing reads. So a rule may reach back past its
own inputs, as the one for a bias does to make a single Gemm.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from froog.compiler.expand import expand
from froog.compiler.pairs import has_complex, to_pairs
from froog.composites.composite import Composite
from froog.core.records import ELEMENTWISE
from froog.exporting.recording import Recording, refusal
from froog.exporting.to_onnx import (  # noqa: F401 (most only add their rules)
    arrays,
    control,
    fourier,
    fused,
    primitives,
    scalars,
)
from froog.exporting.to_onnx.builder import RULES, WEIGHT, Block, Builder, Value
from froog.transforms.graph import INPUT, Graph, Node
from froog.transforms.tracing import definition


def _is_real(call: Node) -> bool:
    return not has_complex([call, *call.inputs]) and not any(
        dtype.kind == "c" for _, dtype in call.results or ()
    )


class _Converter(Builder):
    within_definition = False  # whose nodes have the line at which it was first traced, not the present one

    def graph(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
        if has_complex(graph.nodes):
            graph = to_pairs(expand(graph, _is_real))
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
        if not node.size:  # runtimes often fail on empty tensors, so as few as possible reach them
            return self.constant(np.zeros(node.shape), node.dtype)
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


def convert(recording: Recording, resizable: bool = False) -> Block:
    g, arguments, inputs = _Converter(), [], []
    for node in recording.graph.inputs:
        g.line = node.line
        if node in recording.weights:
            name, tensor = recording.weights[node]
            value = g(WEIGHT, dtype=node.dtype, name=name, tensor=tensor)
        elif (array := recording.constants.get(node)) is not None:
            value = arrays.described(g, array) if resizable else g.constant(array, node.dtype)
        else:
            arguments.append(value := Value(node.dtype))
        inputs.append(value)
    outputs = g.graph(recording.graph, inputs)
    block = Block(arguments[: recording.arguments], g.steps, outputs)
    block.prune(set())
    return block
