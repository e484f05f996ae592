"""Make one call of several that multiply the same input, such as those for queries, keys and values.

With a single token, starting a kernel costs as much as running a small one. The matrices stay where they
are: `op(x, a)` and `op(x, b)` become two slices of `op(x, a, b)`, which has their columns side by side.
joining.py does the same for inputs of many rows, by copying the matrices.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from froog.compiler.interface import Backend
from froog.compiler.joining import is_gate
from froog.core import primitives as P
from froog.transforms.graph import INPUT, Graph, Node, picks

_MOST = 4  # matrices in one call


def side_by_side(graph: Graph, backend: Backend) -> Graph:
    families: dict[Any, list[Node]] = {}
    for node in graph.nodes:
        kernel = backend.kernel_for(node) if node.is_call else None
        if kernel and kernel.takes_several(node) and node.inputs[1].op is INPUT:
            key = kernel.takes_pairs, node.op, node.inputs[0], node.dtype, *node.params.items()
            families.setdefault(key, []).append(node)
    merged = {
        family[0]: family
        for (takes_pairs, *_), family in families.items()
        if 1 < len(family) <= _MOST and (takes_pairs or not is_gate(family))
    }
    if not merged:
        return graph
    new = {node: node for node in graph.inputs}
    nodes = list(graph.inputs)
    for node in graph.nodes:
        if node in merged:
            whole, *parts = _joined(merged[node], new[node.inputs[0]])
            nodes += [whole, *parts]
            new.update(zip(merged[node], parts))
        elif node not in new:
            new[node] = node.on(*(new[x] for x in node.inputs))
            nodes.append(new[node])
    return replace(graph, nodes=nodes, outputs=[new[x] for x in graph.outputs])


def _joined(family: list[Node], x: Node) -> list[Node]:
    """The one call, and then what stands for each of the family."""
    whole = family[0].on(x, *(call.inputs[1] for call in family))
    if is_gate(family):
        whole.shape, whole.results = (), tuple((call.shape, call.dtype) for call in family)
        return [whole, *picks(whole)]
    whole.shape = whole.shape[0], sum(call.shape[1] for call in family)
    nodes, start = [whole], 0
    for call in family:
        params = {"starts": (0, start), "steps": (1, 1), "shape": call.shape}
        nodes.append(Node(P.slice, (whole,), call.shape, call.dtype, params, call.line))
        start += call.shape[1]
    return nodes
