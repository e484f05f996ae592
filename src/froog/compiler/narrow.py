"""Drop from loops and branches the results, carries and inputs that nothing needs.

Tracing stacks whatever a backward pass might want, and pulls back every gradient. Most of that goes here.
"""

from __future__ import annotations

from dataclasses import replace

from froog.transforms.control import primitives as C
from froog.transforms.graph import PICK, Graph, Node, picks


def narrow(graph: Graph) -> Graph:
    if not any(node.op in C.CONTROL or node.op is C.unknown_gradient for node in graph.nodes):
        return graph
    live = {*graph.inputs, *graph.outputs}
    wanted: dict[Node, set[int]] = {}
    narrowed: dict[Node, tuple[Node, dict[int, int]]] = {}
    for node in reversed(graph.nodes):
        if node not in live and not C.calls_python(node):
            continue
        live.add(node)
        if node.op is C.unknown_gradient:
            C.refuse_reverse_mode()
        if node.op is PICK:
            wanted.setdefault(node.inputs[0], set()).add(node.params["index"])
        if node.op in C.CONTROL:
            narrowed[node] = _narrowed(node, wanted.get(node, set()))
        live.update(narrowed[node][0].inputs if node in narrowed else node.inputs)

    new = {node: node for node in graph.inputs}
    nodes = list(graph.inputs)
    results: dict[Node, list[Node]] = {}
    for old in graph.nodes:
        if old.op is PICK and (call := old.inputs[0]) in narrowed and old in live:
            new[old] = results[call][narrowed[call][1][old.params["index"]]]
        elif old in live and old not in new:
            node = narrowed[old][0] if old in narrowed else old
            nodes.append(new.setdefault(old, node.on(*(new[x] for x in node.inputs))))
            if old in narrowed:
                nodes += results.setdefault(old, picks(new[old]))
    return replace(graph, nodes=nodes, outputs=[new[node] for node in graph.outputs])


def _narrowed(node: Node, wanted: set[int]) -> tuple[Node, dict[int, int]]:
    """The node with only what the `wanted` results need, and the new number of each of them."""
    carries, scanned = node.params["carries"], node.params.get("scanned", 0)
    flag = set() if node.op is C.scan else {0}
    wanted = wanted | flag if node.op is C.while_ else wanted
    # A node that is stacked twice, as a `y` and for the backward pass, needs one stack.
    first: dict[tuple[Node, ...], int] = {}
    outputs = zip(*(body.outputs for body in node.params["bodies"]))
    same = [i if i < carries else first.setdefault(nodes, i) for i, nodes in enumerate(outputs)]
    while True:
        kept = sorted({same[i] for i in wanted})
        bodies = [_giving(body, kept) for body in node.params["bodies"]]
        used = flag.union(*map(_used_inputs, bodies))
        if (needed := {i for i in used if i < carries}) <= wanted:
            break
        wanted = wanted | needed

    inputs = sorted(used | {i for i in kept if i < carries})
    params = {**node.params, "bodies": tuple(_taking(body, inputs) for body in bodies)}
    params["carries"] = sum(i < carries for i in inputs)
    if node.op is C.scan:
        params["scanned"] = sum(carries <= i < carries + scanned for i in inputs)
    results = tuple((node.results or ())[i] for i in kept)
    smaller = replace(node, inputs=tuple(node.inputs[i] for i in inputs), params=params, results=results)
    return smaller, {i: kept.index(same[i]) for i in wanted}


def _giving(body: Graph, outputs: list[int]) -> Graph:
    return narrow(replace(body, outputs=[body.outputs[i] for i in outputs])).pruned()


def _used_inputs(body: Graph) -> set[int]:
    read = {*body.outputs, *(x for node in body.nodes for x in node.inputs)}
    return {number for number, node in enumerate(body.inputs) if node in read}


def _taking(body: Graph, inputs: list[int]) -> Graph:
    kept = [body.inputs[i] for i in inputs]
    dropped = set(body.inputs) - set(kept)
    return replace(body, inputs=kept, nodes=[node for node in body.nodes if node not in dropped])
