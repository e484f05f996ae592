"""Work that NVIDIA's libraries do on the way: adding a bias, and packing the gradients of attention."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from froog.backends.cuda.dnn import DNN_BACKWARD
from froog.backends.cuda.products import BIASED_MATMUL, suits_blas
from froog.backends.gpu.attention.calls import BACKWARD, HEADS_INSIDE
from froog.compiler.interface import Backend
from froog.compiler.render import is_half
from froog.core import primitives as P
from froog.transforms.graph import PICK, Graph, Node


def combine(graph: Graph, backend: Backend) -> Graph:
    uses = Counter([*graph.outputs, *(x for node in graph.nodes for x in node.inputs)])
    new = {node: node for node in graph.inputs}
    for node in graph.nodes:
        if node not in new:
            fused = _with_bias(node, uses, backend) or _packed(node, uses) or node
            new[node] = fused.on(*(new[x] for x in fused.inputs))
    return replace(graph, nodes=list(new.values()), outputs=[new[x] for x in graph.outputs]).pruned()


def _with_bias(node: Node, uses: Counter[Node], backend: Backend) -> Node | None:
    """A product plus a row."""
    if node.op is not P.add or backend.steady:  # whether it can depends on the number of rows
        return None
    product, row = node.inputs
    if product.op is not P.matmul or uses[product] > 1 or row.op is not P.broadcast:
        return None
    (bias,) = row.inputs
    # A vector that is no view is aligned, and 16-bit floats in whole rows always have such a kernel.
    is_plain = not bias.is_view and bias.shape == product.shape[1:]
    whole_rows = all(size % 8 == 0 for x in product.inputs for size in x.shape)
    if (
        is_plain
        and whole_rows
        and len(node.shape) == 2
        and is_half(node.dtype)
        and suits_blas(product, backend)
    ):
        return replace(node, op=BIASED_MATMUL, inputs=(*product.inputs, bias))
    return None


def _packed(node: Node, uses: Counter[Node]) -> Node | None:
    """The three gradients of attention, joined into one row for each token."""
    if node.op is not P.concat or len(node.inputs) != 3 or node.params["axis"] != len(node.shape) - 1:
        return None
    calls = set()
    for number, part in enumerate(node.inputs):
        width = part.shape[-1]
        for op, params in ((P.reshape, {}), (P.permute, {"axes": HEADS_INSIDE}), (PICK, {"index": number})):
            if part.op is not op or uses[part] > 1 or not params.items() <= part.params.items():
                return None
            if op is PICK and width != part.shape[1] * part.shape[3]:
                return None
            (part,) = part.inputs
        calls.add(part)
    call = calls.pop()
    if calls or call.op not in (DNN_BACKWARD, BACKWARD):
        return None
    return replace(node, op=call.op, inputs=call.inputs, params=call.params)
