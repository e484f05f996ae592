"""Cut a network into stages, so that its equal layers can be one graph that is compiled once.

The layers are found as a stretch of operations that repeats. That is only a guess at where to cut: two stages
count as equal if their keys are, which say all about them. Nothing is fused across a cut.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from froog.core.records import CALLS_PYTHON
from froog.core.shapes import Shape
from froog.transforms.graph import INPUT, PICK, Graph, Node, base, hashable

_SHORTEST, _MOST_STAGES = 8, 128
_MOST_RESULTS = 4  # of a stage. One that feeds a backward pass has more, and would store them all.
_MOST_TRIES = 32


class Stage(NamedTuple):
    nodes: list[Node]  # without views and constants, which each stage makes for itself
    results: list[Node]

    def graph(self, strides: Mapping[Node, Shape], frozen: Collection[Node]) -> tuple[Graph, list[Node], Any]:
        """Its graph, what its inputs stand for, and its key. `strides` has all that is made before it."""
        numbers: dict[Node, int] = {}
        nodes: list[Node] = []
        given: list[Node] = []
        key: list[Any] = []

        def add(old: Node) -> None:
            if old in strides:
                nodes.append(Node(INPUT, (), old.shape, old.dtype, strides=strides[old]))
                given.append(old)
                key.append((old.shape, old.dtype, strides[old], old in frozen))
            else:
                sources = [numbers[x] for x in old.inputs]
                nodes.append(old.on(*[nodes[number] for number in sources]))
                params = [(name, hashable(value)) for name, value in old.params.items()]
                key.append((old.op, old.shape, old.dtype, *sources, *params))
            numbers[old] = len(numbers)

        pending = [*self.nodes, *self.results][::-1]
        while pending:
            node = pending.pop()
            if missing := [] if node in strides else [x for x in node.inputs if x not in numbers]:
                pending += [node, *missing]
            elif node not in numbers:
                add(node)
        inputs, outputs = ([nodes[numbers[x]] for x in some] for some in (given, self.results))
        graph = Graph(nodes, inputs, outputs, frozen=frozenset(i for i, x in enumerate(given) if x in frozen))
        return graph, given, (*key, tuple([numbers[x] for x in self.results]))


def stages(graph: Graph) -> list[Stage] | None:
    """None if too little repeats. The results of the last stage are the graph's outputs."""
    if graph.updates or any(node.op.effect == CALLS_PYTHON for node in graph.nodes):
        return None
    nodes = [node for node in graph.pruned().nodes if node.inputs and not node.is_view]
    marks = [hash((node.op, node.shape, node.line)) for node in nodes]
    cuts, saved = _cuts(marks, 0, len(marks), max(_SHORTEST, len(marks) // _MOST_STAGES))
    if 3 * saved <= len(nodes):
        return None
    edges = sorted({0, *(_after_results(nodes, cut) for cut in cuts), len(nodes)})
    parts = [nodes[start:end] for start, end in zip(edges, edges[1:])]
    found, wanted = [Stage(parts[-1], graph.outputs)], set(map(base, graph.outputs))
    for part in reversed(parts[:-1]):
        wanted.update(base(x) for node in found[0].nodes for x in node.inputs)
        found.insert(0, Stage(part, [node for node in part if node in wanted]))
    return found if all(len(stage.results) <= _MOST_RESULTS for stage in found[:-1]) else None


def _after_results(nodes: list[Node], cut: int) -> int:
    """An operation with several results stays with them."""
    while cut < len(nodes) and nodes[cut].op is PICK:
        cut += 1
    return cut


def _cuts(marks: list[int], start: int, end: int, shortest: int) -> tuple[list[int], int]:
    """Where the repeats in this stretch begin and end, and how many of its marks are repeated ones."""
    middle = (start + end) // 2
    near = (p for p in range(shortest, middle - start + 1) if marks[middle] == marks[middle - p])
    best, saved = range(0), 0
    for period, _ in zip(near, range(_MOST_TRIES)):
        first = last = middle
        while first - period > start and marks[first - 1] == marks[first - 1 - period]:
            first -= 1
        while last < end and marks[last] == marks[last - period]:
            last += 1
        if (repeated := (last - first) // period * period) > saved:
            best, saved = range(first - period, first + repeated + 1, period), repeated
    if not saved:
        return [], 0
    (before, here), (after, there) = (
        _cuts(marks, start, best[0], shortest),
        _cuts(marks, best[-1], end, shortest),
    )
    return [*before, *best, *after], here + saved + there
