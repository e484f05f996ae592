"""Check what each pass has made. Runs if FROOG_VERIFY=1, as it is in the tests."""

from __future__ import annotations

from collections.abc import Callable

from froog.compiler.plan import Loop, Plan, every_step
from froog.core.records import ELEMENTWISE
from froog.transforms.graph import INPUT, PICK, Graph, Node


class BrokenPass(AssertionError):  # noqa: N818
    """A fault in froog, not in the user's program."""


def checked(name: str, transform: Callable[[Graph], Graph], graph: Graph) -> Graph:
    """`transform(graph)`, which must leave `graph` alone, and give a sound graph with the same results."""
    before = _contents(graph)
    result = transform(graph)
    if _contents(graph) != before:
        raise BrokenPass(f"{name} changed the graph that it was given")
    if _specs(result.inputs) != _specs(graph.inputs) or _specs(result.outputs) != _specs(graph.outputs):
        raise BrokenPass(f"{name} changed the shape or dtype of an input or an output")
    check_graph(name, result)
    return result


def check_graph(name: str, graph: Graph) -> None:
    known: set[Node] = set()
    inputs = set(graph.inputs)
    for node in graph.nodes:
        if node in known or not known.issuperset(node.inputs):
            raise BrokenPass(f"after {name}, {node.op} ({node.line}) is repeated, or comes before an input")
        if (node.op is INPUT) != (node in inputs) or not _has_its_shape(node):
            raise BrokenPass(
                f"after {name}, {node.op} ({node.line}) gives {node.results or _specs([node])} "
                f"from {_specs(list(node.inputs))}"
            )
        known.add(node)
    if not known.issuperset(graph.outputs):
        raise BrokenPass(f"after {name}, an output is not in the graph")


def check_plan(plan: Plan) -> None:
    written = {view.storage for view in plan.inputs}
    for step in every_step(plan.setup + plan.steps):
        if isinstance(step, Loop):
            written.update([step.cell] * step.is_counted)
            continue
        if any(storage.size and storage not in written for storage in step.reads()):
            raise BrokenPass(f"the step from {step.line} reads memory that nothing has written")
        written.update(step.writes())
    if any(view.storage.size and view.storage not in written for view in plan.outputs):
        raise BrokenPass("no step writes one of the outputs")


def _has_its_shape(node: Node) -> bool:
    spec = node.shape, node.dtype
    if node.op is PICK:
        return (node.inputs[0].results or ())[node.params["index"]] == spec
    if node.op.kind == ELEMENTWISE and any(x.shape != node.shape for x in node.inputs):
        return False
    if node.op.infer is None or not node.inputs:
        return True
    params = {key: value for key, value in node.params.items() if key != "layout"}
    try:
        expected = node.op.infer(node.op.name, *node.inputs, **params)
    except ValueError:
        return False
    return tuple(expected) == (spec if node.results is None else node.results)


def _specs(nodes: list[Node]) -> list[object]:
    return [(node.shape, node.dtype) for node in nodes]


def _contents(graph: Graph) -> object:
    nodes = [
        (
            x,
            x.op,
            x.inputs,
            x.shape,
            x.dtype,
            x.strides,
            [(key, id(value)) for key, value in x.params.items()],
        )
        for x in graph.nodes
    ]
    return nodes, list(graph.inputs), list(graph.outputs)
