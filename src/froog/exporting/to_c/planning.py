"""Compile a graph as `jit(frozen=True)` would on another processor, as far as the launches."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

from froog.backends.cpu import Cpu, threads
from froog.backends.cpu.native import Launch
from froog.backends.cpu.program import CpuWalker
from froog.backends.walker import every_launch, launches_of
from froog.compiler.pipeline import compile_graph
from froog.compiler.plan import Plan
from froog.compiler.simplify import Builder
from froog.core import primitives as P
from froog.exporting.recording import Recording, refusal
from froog.support.interrupts import Override
from froog.transforms.graph import Graph, Node

TILES = (64, 4), (32, 2), (16, 4), (16, 2)  # each VECTOR_BYTES and TILE_VECTORS that task.h may choose


class Program(NamedTuple):
    tiles: tuple[int, int]
    plan: Plan
    setup: list[Any]  # packs the weights, at the first call
    steps: list[Any]
    launches: list[Launch]  # all of them, with their epilogues


class _WithoutPython(Cpu):
    def rewrite(self, call: Node, build: Builder) -> Node | None:
        before = len(build.nodes)
        rewritten = super().rewrite(call, build)
        if call.op is not P.host and any(node.op is P.host for node in build.nodes[before:]):
            raise refusal(call, "which calls NumPy for these inputs, so a C file cannot hold it")
        return rewritten


def frozen(recording: Recording) -> Graph:
    return replace(recording.graph, frozen=frozenset(range(recording.arguments, len(recording.graph.inputs))))


def program(graph: Graph, tiles: tuple[int, int], team: int) -> Program:
    with Override(threads.elsewhere, {"tiles": tiles, "threads": team}):
        plan, walker = compile_graph(graph, _WithoutPython()), CpuWalker(generic=False)
        setup, steps = (launches_of(walker.walk(part)) for part in (plan.setup, plan.steps))
    launches = [x for x in every_launch(setup + steps) if isinstance(x, Launch)]
    return Program(tiles, plan, setup, steps, launches + [x.epilogue for x in launches if x.epilogue])
