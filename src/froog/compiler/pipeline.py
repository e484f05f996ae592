"""The passes, in order."""

import copy
import gc
import os
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from froog.compiler import verify
from froog.compiler.expand import expand
from froog.compiler.fuse import fuse
from froog.compiler.halves import inline_halves
from froog.compiler.inline import inline
from froog.compiler.interface import Backend
from froog.compiler.joining import join_products
from froog.compiler.layout import layout
from froog.compiler.memory import plan_memory
from froog.compiler.narrow import narrow
from froog.compiler.pairs import to_pairs
from froog.compiler.plan import Plan
from froog.compiler.siblings import side_by_side
from froog.compiler.simplify import simplify, transpose_products
from froog.compiler.sink import sink
from froog.support.interrupts import call_then
from froog.transforms.graph import Graph

Result = TypeVar("Result")


def compile_graph(graph: Graph, backend: Backend) -> Plan:
    plan = without_collection(
        lambda: plan_memory(steps_of(graph, backend), graph.updates, backend.smallest_cell)
    )
    plan.eager = graph.eager
    return plan


def without_collection(work: Callable[[], Result]) -> Result:
    """Python's collector would walk the growing graph again and again, and find nothing to free."""

    def paused() -> Result:
        gc.disable()
        return work()

    return call_then(paused, gc.enable if gc.isenabled() else gc.disable)


def steps_of(graph: Graph, backend: Backend) -> Plan:
    """A plan in which each storage still has memory of its own."""
    if graph.generic:
        backend = copy.copy(backend)
        backend.steady = True
    passes: dict[str, Callable[[Graph], Graph]] = {
        "expand": lambda graph: expand(graph, backend.offers),
        "narrow": narrow,
        "sink": sink,
        "pairs": to_pairs,
        "transpose_products": transpose_products,
        "join_products": lambda graph: join_products(graph, backend.products_have_epilogues),
        "simplify": lambda graph: simplify(graph, backend.rewrite),
        "siblings": lambda graph: side_by_side(graph, backend),
        "combine": backend.combine,
        "halves": inline_halves,
        "layout": lambda graph: layout(graph, backend),
    }
    verifying = os.environ.get("FROOG_VERIFY") == "1"
    for name, transform in passes.items():
        graph = verify.checked(name, transform, graph) if verifying else transform(graph)
    plan = backend.schedule(fuse(graph, backend))
    plan = inline(
        plan,
        graph.frozen,
        lambda body: steps_of(replace(body, eager=graph.eager, generic=graph.generic), backend),
    )
    if verifying:
        verify.check_plan(plan)
    return plan
