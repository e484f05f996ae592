"""Take sums of matrix products out of scans: the gradient of a weight becomes one product after the loop.

Adding `a[t].T @ b[t]` to a total reads and writes the whole total in each round. Stacked, the `a` and the `b`
make one deep product, and often both stacks are there already.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from froog.compiler.narrow import narrow
from froog.compiler.simplify import Builder, simplify
from froog.core import primitives as P
from froog.transforms.control import primitives as C
from froog.transforms.graph import PICK, Graph, Node, picks

_MOST_CELLS = 1 << 26  # of the new stacks for one total
Pair = tuple[Node, Node]  # of a term `a.T @ b`


def sink(graph: Graph) -> Graph:
    if not any(node.op is C.scan for node in graph.nodes):
        return graph
    build = Builder(_keep)
    results: dict[Node, list[Node]] = {}

    def rewrite(node: Node) -> Node:
        if node.op is PICK and node.inputs[0] in results:
            return results[node.inputs[0]][node.params["index"]]
        if node.op is C.scan and any(x.op is P.matmul for x in node.params["bodies"][0].nodes):
            results[node] = _without_products(node, build)
        else:
            build.nodes.append(node)
        return node

    return narrow(graph.rewritten(rewrite, build.nodes))


def _keep(call: Node, build: Builder) -> None:
    return None


def _without_products(scan: Node, build: Builder) -> list[Node]:
    """Add a scan that also stacks the factors, and return what stands for each of the old one's results."""
    body, (carries, scanned, length) = (
        simplify(scan.params["bodies"][0], _keep),
        (scan.params[name] for name in ("carries", "scanned", "length")),
    )
    uses = Counter([*body.outputs, *(x for node in body.nodes for x in node.inputs)])
    given = dict(zip(body.inputs[carries : carries + scanned], scan.inputs[carries:]))
    room = 0 if any(x.op is P.barrier for x in body.nodes) else _MOST_CELLS  # `checkpoint` is to save memory
    inside, sunk, outputs = Builder(_keep), {}, list(body.outputs)
    for number, (total, after) in enumerate(zip(body.inputs[:carries], body.outputs)):
        if after.op is P.add and after.inputs[0] is total and uses[total] == uses[after] == 1:
            pairs = _products(after.inputs[1], uses, inside)
            new = {x: None for pair in pairs for x in pair if x not in given and x not in outputs[carries:]}
            cells = sum(x.size for x in new)
            if pairs and 2 * cells <= total.size and cells * length <= room:
                sunk[number] = pairs
                outputs += new

    body = replace(body, nodes=body.nodes + inside.nodes, outputs=outputs)
    specs = (
        *(scan.results or ()),
        *(((length, *x.shape), x.dtype) for x in outputs[len(scan.results or ()) :]),
    )
    wider = build.add(replace(scan, params={**scan.params, "bodies": (body,)}, results=specs))
    results = [*map(build.add, picks(wider))]
    stacks = dict(zip(outputs[carries:], results[carries:])) | given
    for number, pairs in sunk.items():
        results[number] = scan.inputs[number]
        for pair in pairs:
            a, b = (build.op(P.reshape, stacks[x], shape=(length * x.shape[0], x.shape[1])) for x in pair)
            results[number] = build.op(P.add, results[number], build.op(P.matmul, build.swap(a), b))
    return results


def _products(node: Node, uses: Counter[Node], build: Builder) -> list[Pair]:
    """The terms of a sum of products that nothing else needs, or none if `node` is something else."""
    if len(node.shape) != 2 or uses[node] > 1:
        return []
    if node.op is P.matmul:
        return [(build.swap(node.inputs[0]), node.inputs[1])]
    if node.op is P.permute:
        return [(b, a) for a, b in _products(node.inputs[0], uses, build)]
    parts = [_products(x, uses, build) for x in node.inputs] if node.op is P.add else []
    return [pair for part in parts for pair in part] if all(parts) else []
