"""What a plan's setup makes of frozen weights, such as packed matrices, belongs to those weights.

Each result is known by its recipe and by the buffers that went into it. A program of another size has the
same recipes, finds the results made, and runs only the steps for those that are missing.
"""

from __future__ import annotations

from collections.abc import MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from froog.compiler.interface import Backend, Program
from froog.compiler.memory import fill_arena
from froog.compiler.plan import Plan, Step, Storage, View, outline
from froog.core.shapes import Buffer


@dataclass
class Prepared:
    buffer: Buffer
    sources: list[Buffer]  # held, so that their ids stay theirs


class Setup:
    """It gives each of its `results` the slot of a further input of the plan."""

    def __init__(self, plan: Plan, backend: Backend, made: MutableMapping[Any, Prepared]) -> None:
        self.plan, self.backend, self.made = plan, backend, made
        read = {x for step in plan.steps for x in step.reads()} if plan.setup else set()
        # For each storage, the steps that make it, and the slots of the inputs that those start from.
        self.recipes: dict[Storage, tuple[Any, tuple[int, ...]]] = {}
        for step in plan.setup:
            self._note(step)
        self.results = [View(x, (x.size,), (1,)) for x in self.recipes if x in read]
        for slot, view in enumerate(self.results, len(plan.inputs)):
            view.storage.slot = slot
        self._last: tuple[list[Step], Program] | None = None

    def _note(self, step: Step) -> None:
        form, storages = outline(step)
        parts = [self.recipes.get(x) or (None, () if x.slot is None else (x.slot,)) for x in storages]
        recipe, slots = (form, *(how for how, _ in parts)), sum((slots for _, slots in parts), ())
        self.recipes.update({x: ((recipe, storages.index(x)), slots) for x in step.writes()})

    def prepare(self, given: Sequence[Buffer]) -> list[Prepared]:
        """The results, which last as long as somebody holds them. Only the frozen inputs need be given."""
        held = []
        missing: dict[Storage, tuple[Any, Prepared]] = {}
        for storage in (view.storage for view in self.results):
            recipe, slots = self.recipes[storage]
            sources = [given[slot] for slot in slots]
            key = self.backend, recipe, *map(id, sources)
            if (found := self.made.get(key)) is None:
                found = Prepared(self.backend.empty((storage.size,), storage.dtype), sources)
                missing[storage] = key, found
            held.append(found)
        buffers = [x.buffer for x in held]
        if missing:
            self._run(self._steps_for(set(missing)), [*given[: len(self.plan.inputs)], *buffers])
            self.made.update(missing.values())
        return held

    def _steps_for(self, wanted: set[Storage]) -> list[Step]:
        steps = []
        for step in reversed(self.plan.setup):
            if not wanted.isdisjoint(step.writes()):
                wanted.update(x for x in step.reads() if x.slot is None)
                steps.append(step)
        return steps[::-1]

    def _run(self, steps: list[Step], buffers: list[Buffer]) -> None:
        if self._last is None or self._last[0] != steps:
            plan = Plan(self.plan.inputs, self.results, [], steps, eager=True)
            plan.arena_bytes = fill_arena(plan, self.backend.smallest_cell)
            self._last = steps, self.backend.build(plan)
        used, stand_in = {x.slot for step in steps for x in step.reads() + step.writes()}, buffers[-1]
        self._last[1].run(
            [on_device(x, self.backend) if slot in used else stand_in for slot, x in enumerate(buffers)]
        )


def on_device(buffer: Buffer, backend: Backend) -> Buffer:
    """Unlike a jitted program, an eager one uploads nothing itself."""
    return backend.upload(buffer) if type(buffer) is np.ndarray and backend.name != "cpu" else buffer
