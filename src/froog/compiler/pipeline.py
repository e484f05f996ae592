"""The passes, in order."""

import gc

from froog.backends.base import Backend
from froog.compiler.fuse import fuse
from froog.compiler.layout import layout
from froog.compiler.memory import plan_memory
from froog.compiler.plan import Plan
from froog.compiler.simplify import simplify, transpose_products
from froog.transforms.graph import Graph


def compile_graph(graph: Graph, backend: Backend) -> Plan:
    was_collecting = gc.isenabled()
    try:
        gc.disable()  # it would walk the growing graph again and again, and find nothing to free
        return _passes(graph, backend)
    finally:
        if was_collecting:
            gc.enable()


def _passes(graph: Graph, backend: Backend) -> Plan:
    graph = transpose_products(graph.pruned())
    graph = backend.combine(simplify(graph, backend))
    graph = layout(graph, backend)
    plan = plan_memory(backend.schedule(fuse(graph, backend)), graph.updates, backend.smallest_cell)
    plan.eager = graph.eager
    return plan
