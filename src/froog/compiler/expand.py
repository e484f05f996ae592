"""Put its definition in the place of each composite that is not taken whole."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from froog.composites.composite import Composite
from froog.transforms.graph import INPUT, PICK, Graph, Node
from froog.transforms.tracing import definition


def expand(graph: Graph, stays_whole: Callable[[Node], bool]) -> Graph:
    nodes = list(graph.inputs)

    def copy(source: Graph, inputs: list[Node], line: str = "") -> list[Node]:
        """Add the nodes of `source`, on these inputs. Returns what its outputs have become."""
        new = dict(zip(source.inputs, inputs))
        results: dict[Node, list[Node]] = {}  # of the composites that were expanded
        for old in source.nodes:
            if old.op is PICK and old.inputs[0] in results:
                new[old] = results[old.inputs[0]][old.params["index"]]
            elif old.op is not INPUT:
                node = new[old] = old.on(*[new[x] for x in old.inputs])
                node.line = line or old.line
                if isinstance(node.op, Composite) and not stays_whole(node):
                    body = definition(node.op, node.inputs, node.params)
                    results[old] = copy(body.graph, list(node.inputs), node.line)
                    new[old] = results[old][0]
                else:
                    nodes.append(node)
        return [new[node] for node in source.outputs]

    return replace(graph, outputs=copy(graph, graph.inputs), nodes=nodes).pruned()
