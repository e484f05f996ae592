"""The programs of one jitted function, and what they have in common.

Its first sizes get kernels of their own. Later ones get generic kernels, which take sizes as arguments and so
are compiled only once, and equal layers go through the passes only once. That lasts until a size proves hot.
All programs work in one arena, and share prepared weights.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from froog.backends.prepared import Prepared, Setup, on_device
from froog.compiler import pipeline
from froog.compiler.interface import Backend, Program
from froog.compiler.memory import assign_slots, fill_arena, overwrite_dying
from froog.compiler.plan import Arena, Plan
from froog.compiler.stages import Stage, stages
from froog.core.devices import DeviceError
from froog.core.shapes import Buffer
from froog.transforms.graph import Graph

_OWN_SIZES = 2  # as for training and evaluation, or for a prompt and a token
# A size is hot after so many runs if they are this share of its function's, or else after very many.
_HOT_RUNS, _HOT_SHARE, _MOST_RUNS = 100, 0.2, 500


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
        graph = replace(graph, generic=sizes not in own)
        return pipeline.without_collection(lambda: Member(self, graph, backend))


class Member(Program):
    """The program for one graph. It compiles that again when the size proves hot."""

    def __init__(self, family: Family, graph: Graph, backend: Backend) -> None:
        self.family, self.backend = family, backend
        self.runs, self.first_run = 0, family.generic_runs
        self.prepared: Any = None
        self.code: _Whole | _Staged
        if graph.generic and (cut := stages(graph)):
            graph = replace(graph, any_order=0)  # whichever way it is compiled, outputs must lie alike
            self.code = _Staged(family, graph, cut, backend)
        else:
            self.code = _Whole(family, graph, backend)
        self.cold = graph if graph.generic else None

    @property
    def plan(self) -> Plan:
        return self.code.plan

    def prepare(self, buffers: Sequence[Buffer]) -> None:
        self.prepared = None  # the old ones go first
        self.prepared = self.code.prepare(buffers)

    def run(self, buffers: Sequence[Buffer]) -> None:
        if self.cold and self._count_run():
            with suppress(DeviceError):  # if the compiler has stopped working, the generic kernels still do
                self.specialise(buffers)
        self.code.run(buffers, self.prepared)

    def _count_run(self) -> bool:
        """Whether this size has now proved hot."""
        self.runs += 1
        self.family.generic_runs += 1
        share = self.runs / (self.family.generic_runs - self.first_run)
        return self.runs >= (_HOT_RUNS if share >= _HOT_SHARE else _MOST_RUNS)

    def specialise(self, buffers: Sequence[Buffer]) -> None:
        if graph := self.cold:
            self.runs, self.first_run = 0, self.family.generic_runs  # if this fails, it may be tried again
            own = replace(graph, generic=False)
            code = pipeline.without_collection(lambda: _Whole(self.family, own, self.backend))
            self.code, self.prepared, self.cold = code, code.prepare(buffers), None

    def times(self, buffers: Sequence[Buffer]) -> list[float]:
        self.specialise(buffers)
        assert isinstance(self.code, _Whole)
        return self.code.program.times(self.code.with_prepared(buffers, self.prepared))

    def source(self) -> str:
        return self.code.source()


class _Whole:
    """The back end's program for a graph. It gets what the setup has made as further inputs."""

    def __init__(self, family: Family, graph: Graph, backend: Backend) -> None:
        plan, self.inputs = pipeline.steps_of(graph, backend), len(graph.inputs)
        assign_slots(plan, graph.updates)
        outputs = [replace(view, storage=replace(view.storage)) for view in plan.outputs]
        self.setup = setup = Setup(plan, backend, family.prepared)
        for storage in {view.storage for view in plan.outputs if (view.storage.slot or 0) >= self.inputs}:
            storage.slot = (storage.slot or 0) + len(setup.results)
        inner = replace(
            plan, inputs=plan.inputs + setup.results, setup=[], eager=graph.eager, generic=graph.generic
        )
        overwrite_dying(inner)
        inner.arena_bytes = fill_arena(inner, backend.smallest_cell)
        inner.arena = family.arenas.setdefault(backend, Arena())
        self.program = backend.build(inner)
        self.plan = replace(plan, outputs=outputs, arena_bytes=inner.arena_bytes)  # with the caller's slots

    def prepare(self, buffers: Sequence[Buffer]) -> tuple[list[Buffer], list[Prepared]]:
        held = self.setup.prepare(buffers)
        return [x.buffer for x in held], held

    def with_prepared(self, buffers: Sequence[Buffer], prepared: Any) -> Sequence[Buffer]:
        return (
            [*buffers[: self.inputs], *prepared[0], *buffers[self.inputs :]]
            if self.setup.results
            else buffers
        )

    def run(self, buffers: Sequence[Buffer], prepared: Any) -> None:
        self.program.run(self.with_prepared(buffers, prepared))

    def source(self) -> str:
        return self.program.source()


class _Staged:
    """One program for each kind of stage. Values are numbered: the inputs, then each stage's results."""

    def __init__(self, family: Family, graph: Graph, cut: list[Stage], backend: Backend) -> None:
        self.backend, self.inputs = backend, len(graph.inputs)
        self.stages: list[tuple[_Whole, list[int]]] = []  # with the numbers of the values that it is given
        # A GPU's jitted programs count on meeting the same buffers again, which a shared one does not.
        eager = backend.name != "cpu"
        strides, frozen = {x: x.strides or () for x in graph.inputs}, {graph.inputs[x] for x in graph.frozen}
        numbers, kinds = {x: number for number, x in enumerate(graph.inputs)}, dict[Any, _Whole]()
        for stage in cut:
            part, given, key = stage.graph(strides, frozen)
            any_order = 0 if stage is cut[-1] else len(part.outputs)
            if (whole := kinds.get((key, any_order))) is None:
                whole = kinds[key, any_order] = _Whole(
                    family, replace(part, any_order=any_order, generic=True, eager=eager), backend
                )
            self.stages.append((whole, [numbers[x] for x in given]))
            for node, view in zip(stage.results, whole.plan.outputs):
                strides[node], numbers[node] = view.strides, len(numbers)
        self.last_use = {number: turn for turn, (_, given) in enumerate(self.stages) for number in given}
        outputs = [
            replace(view, storage=replace(view.storage, slot=slot))
            for slot, view in enumerate(self.stages[-1][0].plan.outputs, self.inputs)
        ]
        self.plan = Plan([], outputs, [], [step for whole, _ in self.stages for step in whole.plan.steps])

    def prepare(self, buffers: Sequence[Buffer]) -> list[Any]:
        return [
            whole.prepare([buffers[x] if x < self.inputs else None for x in given])
            for whole, given in self.stages
        ]

    def run(self, buffers: Sequence[Buffer], prepared: list[Any]) -> None:
        values = [on_device(x, self.backend) for x in buffers[: self.inputs]]
        for turn, (whole, given) in enumerate(self.stages):
            results = buffers[self.inputs :]
            if turn < len(self.stages) - 1:
                results = [
                    self.backend.empty(x.shape, x.storage.dtype, x.strides) for x in whole.plan.outputs
                ]
            whole.run([*(values[number] for number in given), *results], prepared[turn])
            values += results
            for number in given:
                if self.last_use[number] == turn:
                    values[number] = None

    def source(self) -> str:
        return "\n".join(dict.fromkeys(whole.source() for whole, _ in self.stages))
