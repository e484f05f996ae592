"""The programs of one jitted function, and what they have in common.

Its first sizes get kernels of their own. Later ones get generic kernels, which take sizes as arguments and so
are compiled only once, until a size proves hot. All programs work in one arena, and share prepared weights.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from froog.backends.prepared import Prepared, Setup
from froog.compiler import pipeline
from froog.compiler.interface import Backend, Program
from froog.compiler.memory import assign_slots, fill_arena, overwrite_dying
from froog.compiler.plan import Arena, Plan
from froog.core.devices import DeviceError
from froog.core.shapes import Buffer
from froog.transforms.graph import Graph

_OWN_SIZES = 2  # as for training and evaluation, or for a prompt and a token
# A size is hot after so many runs if they are this share of its function's, or else after very many.
_HOT_RUNS, _HOT_SHARE, _MOST_RUNS = 100, 0.2, 2000


class Family:
    """Only one of its programs may run at a time."""

    def __init__(self) -> None:
        self.arenas: dict[Backend, Arena] = {}
        self.prepared: weakref.WeakValueDictionary[Any, Prepared] = weakref.WeakValueDictionary()
        self.generic_runs = 0
        self._sizes: dict[Any, set[int]] = {}  # by the ranks and dtypes of the inputs

    def build(self, graph: Graph, backend: Backend) -> Member:
        sizes = hash(tuple([node.shape for node in graph.nodes]))
        own = self._sizes.setdefault(tuple([(len(x.shape), x.dtype) for x in graph.inputs]), set())
        if len(own) < _OWN_SIZES:
            own.add(sizes)
        return Member(self, replace(graph, generic=sizes not in own), backend)


class Member(Program):
    """The back end's program for a graph. It gets what the setup has made as further inputs."""

    plan: Plan  # with the slots that the caller sees

    def __init__(self, family: Family, graph: Graph, backend: Backend) -> None:
        self.family, self.backend, self.inputs = family, backend, len(graph.inputs)
        self.runs, self.first_run = 0, family.generic_runs
        self._build(graph)

    def _build(self, graph: Graph, buffers: Sequence[Buffer] | None = None) -> None:
        with pipeline.without_collection():
            plan = pipeline.steps_of(graph, self.backend)
            assign_slots(plan, graph.updates)
            outputs = [replace(view, storage=replace(view.storage)) for view in plan.outputs]
            setup = Setup(plan, self.backend, self.family.prepared)
            inner = replace(plan, inputs=plan.inputs + setup.results, setup=[], generic=graph.generic)
            for storage in {view.storage for view in plan.outputs if (view.storage.slot or 0) >= self.inputs}:
                storage.slot = (storage.slot or 0) + len(setup.results)
            overwrite_dying(inner)
            inner.arena_bytes = fill_arena(inner, self.backend.smallest_cell)
            inner.arena = self.family.arenas.setdefault(self.backend, Arena())
            program = self.backend.build(inner)
        if buffers is not None:
            setup.prepare(buffers)
        self.setup, self.program, self.cold = setup, program, graph if graph.generic else None
        self.plan = replace(plan, outputs=outputs, arena_bytes=inner.arena_bytes)

    def prepare(self, buffers: Sequence[Buffer]) -> None:
        self.setup.prepare(buffers)

    def run(self, buffers: Sequence[Buffer]) -> None:
        if self.cold and self._count_run():
            graph, self.cold = replace(self.cold, generic=False), None
            with suppress(DeviceError):  # if the compiler has stopped working, the generic kernels still do
                self._build(graph, buffers)
        self.program.run(self._with_prepared(buffers) if self.setup.results else buffers)

    def _count_run(self) -> bool:
        """Whether this size has now proved hot."""
        self.runs += 1
        self.family.generic_runs += 1
        share = self.runs / (self.family.generic_runs - self.first_run)
        return self.runs >= (_HOT_RUNS if share >= _HOT_SHARE else _MOST_RUNS)

    def _with_prepared(self, buffers: Sequence[Buffer]) -> list[Buffer]:
        return [*buffers[: self.inputs], *self.setup.buffers, *buffers[self.inputs :]]

    def times(self, buffers: Sequence[Buffer]) -> list[float]:
        return self.program.times(self._with_prepared(buffers))

    def source(self) -> str:
        return self.program.source()
