"""Work that NVIDIA's libraries do on the way: adding a bias, and packing the gradients of attention."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from froog.backends.cuda.routing import for_library
from froog.compiler.plan import Call, View
from froog.compiler.render import is_half
from froog.composites.attention import attention_backward
from froog.core import primitives as P
from froog.transforms.graph import PICK, Graph, Node


def combine(graph: Graph) -> Graph:
    uses = Counter([*graph.outputs, *(x for node in graph.nodes for x in node.inputs)])
    for node in graph.nodes:
        if node.op is P.add:
            _add_bias(node, uses)
        elif node.op is P.concat:
            _pack(node, uses)
    return graph.pruned()


def _add_bias(node: Node, uses: Counter[Node]) -> None:
    """A product plus a row becomes a "matmul" with three inputs."""
    product, row = node.inputs
    if (
        product.op is not P.matmul
        or len(product.inputs) > 2
        or uses[product] > 1
        or row.op is not P.broadcast
    ):
        return
    (bias,) = row.inputs
    # A vector that is no view is aligned, and 16-bit floats in whole rows always have such a kernel.
    is_plain = not bias.is_view and bias.shape == product.shape[1:]
    whole_rows = all(size % 8 == 0 for x in product.inputs for size in x.shape)
    if is_plain and whole_rows and len(node.shape) == 2 and is_half(node.dtype) and for_library(product):
        node.op, node.inputs = P.matmul, (*product.inputs, bias)


def _pack(node: Node, uses: Counter[Node]) -> None:
    """The three gradients, joined into (B, L, 3 * H * D), become the one result of "attention_backward"."""
    if len(node.inputs) != 3 or len(node.shape) != 3 or node.params["axis"] != 2:
        return
    calls = set()
    for number, part in enumerate(node.inputs):
        for op, params in ((P.reshape, {}), (P.permute, {"axes": (0, 2, 1, 3)}), (PICK, {"index": number})):
            if part.op is not op or uses[part] > 1 or not params.items() <= part.params.items():
                return
            (part,) = part.inputs
        calls.add(part)
    call = calls.pop()
    if calls or call.op is not attention_backward or len({x.shape for x in call.inputs[:3]}) > 1:
        return
    batch, heads, length, width = call.inputs[0].shape
    if node.shape == (batch, length, 3 * heads * width):
        node.op, node.inputs, node.params = call.op, call.inputs, call.params


def unpacked(call: Call) -> Call:
    """The call with a view for each gradient, if they were packed."""
    if call.op is not attention_backward or len(call.outputs) > 1:
        return call
    (whole,), shape = call.outputs, call.inputs[0].shape
    strides = (whole.shape[1] * whole.shape[2], shape[3], whole.shape[2], 1)
    starts = range(0, whole.shape[2], shape[1] * shape[3])
    return replace(call, outputs=[View(whole.storage, shape, strides, start) for start in starts])
