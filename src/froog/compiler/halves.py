"""Halves of a row that are joined only to be used cell by cell, as in a rotary embedding, need no memory.

Whatever reads a cell computes it in both halves, and picks one.
"""

from __future__ import annotations

from dataclasses import replace

from froog.core import primitives as P
from froog.core.records import ELEMENTWISE, LOOKUP, Op
from froog.transforms.graph import Graph, Node

HALVES = Op("halves", LOOKUP)  # a concat on the last axis, of two tensors of one shape


def inline_halves(graph: Graph) -> Graph:
    stored = {
        *graph.outputs,
        *(x for node in graph.nodes if node.op.kind != ELEMENTWISE for x in node.inputs),
    }
    inlined = {node for node in graph.nodes if _joins_halves(node)} - stored
    if not inlined:
        return graph
    new = {node: node for node in graph.inputs}
    for node in graph.nodes:
        if node not in new:
            copy = node.on(*(new[x] for x in node.inputs))
            new[node] = replace(copy, op=HALVES, params={}) if node in inlined else copy
    return replace(graph, nodes=list(new.values()), outputs=[new[x] for x in graph.outputs])


def _joins_halves(node: Node) -> bool:
    if node.op is not P.concat or len(node.inputs) != 2:
        return False
    return node.params["axis"] == len(node.shape) - 1 and node.inputs[0].shape == node.inputs[1].shape
