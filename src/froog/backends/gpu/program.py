"""A plan as a list of compiled launches, whose bindings are kept from one run to the next."""

from __future__ import annotations

import itertools
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from froog.backends.gpu.calls import step_launches
from froog.backends.gpu.launch import SCRATCH, scratch_bytes
from froog.backends.gpu.memory import Allocation, span
from froog.compiler.interface import DeviceBuffer, Program
from froog.compiler.plan import Call, Plan, Step, Storage
from froog.core import primitives as P
from froog.core import reference
from froog.core.shapes import Buffer

if TYPE_CHECKING:
    from froog.backends.gpu.backend import GpuBackend

Place = tuple[Any, int]  # device memory, and the number of a cell in it
_ARENA = -1  # its place follows those of the slots, and it ends in the scratch memory


class Command(Protocol):
    """A compiled launch, with arguments that stay until they are replaced."""

    def bind(self, number: int, memory: Any, first: int) -> None:
        """The launch's buffer `number` starts at cell `first` of `memory`."""


def _is_host(step: Step) -> bool:
    return isinstance(step, Call) and step.op is P.host


class _Compiled:
    """All the steps of a plan, with or without vector loads."""

    def __init__(self, backend: GpuBackend, plan: Plan, vectors: bool) -> None:
        steps = [step for step in plan.setup + plan.steps if not _is_host(step)]
        by_step = {step: step_launches(step, backend.target, plan.eager, vectors) for step in steps}
        spans = {view.storage: span(view.shape, view.strides) for view in plan.inputs if view.storage.size}
        self.launches = [replace(launch, spans=spans) for launches in by_step.values() for launch in launches]
        self.arena_bytes = plan.arena_bytes + scratch_bytes(self.launches)
        self.checks = any(launch.checks for launch in self.launches)
        slots = {x.slot for launch in self.launches if launch.vectors for x in launch.buffers}
        self.aligned = [slot for slot in slots if slot is not None and slot != SCRATCH]

        with backend.lock:
            commands = backend.commands(self.launches)
        self.users: dict[int, list[tuple[Command, int, int]]] = {}
        for command, launch in zip(commands, self.launches):
            for number, storage in enumerate(launch.buffers):
                slot, first = _home(storage, backend, plan)
                self.users.setdefault(slot, []).append((command, number, first))
        self.bound: dict[int, Place] = {}
        remaining = iter(commands)
        self.commands = {step: [next(remaining) for _ in launches] for step, launches in by_step.items()}
        self.setup, self.steps = self.batches(plan.setup), self.batches(plan.steps)

    def batches(self, steps: Sequence[Step]) -> list[Any]:
        """Host calls, and between them lists of commands."""
        found: list[Any] = []
        for on_host, group in itertools.groupby(steps, _is_host):
            run = list(group)
            found += run if on_host else [[command for step in run for command in self.commands[step]]]
        return found

    def bind(self, buffers: Sequence[DeviceBuffer], arena: Allocation | None) -> None:
        for slot, users in self.users.items():
            allocation, offset = (
                (arena, 0) if slot == _ARENA else (buffers[slot].allocation, buffers[slot].offset)
            )
            assert allocation is not None
            if self.bound.get(slot) != (allocation.memory, offset):
                self.bound[slot] = allocation.memory, offset
                for command, number, first in users:
                    command.bind(number, allocation.memory, offset + first)


def _home(storage: Storage, backend: GpuBackend, plan: Plan) -> tuple[int, int]:
    """The slot that holds `storage`, and its first cell there."""
    cell = backend.cell(storage.dtype)
    if storage.slot is not None and storage.slot != SCRATCH:
        return storage.slot, 0
    return _ARENA, (storage.offset + plan.arena_bytes * (storage.slot == SCRATCH)) // cell.itemsize


class GpuProgram(Program):
    def __init__(self, backend: GpuBackend, plan: Plan) -> None:
        self.backend, self.plan = backend, plan
        self.usual = _Compiled(backend, plan, vectors=True)
        self.unaligned: _Compiled | None = None
        self.arena: Allocation | None = None
        self.staging: dict[int, Any] = {}  # by slot, for inputs that arrive as arrays

    def prepare(self, buffers: Sequence[Buffer]) -> None:
        if self.plan.setup:
            compiled, *memory = self.arranged(buffers)
            self.perform(compiled.setup, compiled, *memory)

    def run(self, buffers: Sequence[Buffer]) -> None:
        compiled, *memory = self.arranged(buffers)
        self.perform(compiled.steps, compiled, *memory)

    def times(self, buffers: Sequence[Buffer]) -> list[float]:
        """By the host's clock, less the time that waiting for an idle device takes."""
        compiled, *memory = self.arranged(buffers)
        self.backend.synchronize()
        seconds = []
        for steps in [[], *([step] for step in self.plan.steps)]:
            start = time.perf_counter()
            self.perform(compiled.batches(steps), compiled, *memory)
            self.backend.synchronize()
            seconds.append(time.perf_counter() - start)
        return [max(taken - seconds[0], 0.0) for taken in seconds[1:]]

    def source(self) -> str:
        return "\n".join(dict.fromkeys(map(self.backend.source, self.usual.launches)))

    def arranged(self, given: Sequence[Any]) -> tuple[_Compiled, Any, Any]:
        """The code that suits these buffers, the buffers on the device, and the arena."""
        backend, compiled = self.backend, self.usual
        backend.check_process()
        buffers: list[Any] = [self.staged(i, x) if type(x) is np.ndarray else x for i, x in enumerate(given)]
        for slot in compiled.aligned:
            if buffers[slot].offset * buffers[slot].dtype.itemsize % backend.target.vector_bytes:
                compiled = self.unaligned = self.unaligned or _Compiled(backend, self.plan, vectors=False)
                break
        arena = self.arena
        if compiled.arena_bytes > (arena.nbytes if arena else 0):
            arena = backend.reserve(compiled.arena_bytes)
            if not self.plan.eager:
                outgrown, self.arena = self.arena, arena
                if outgrown:  # what the setup left there is gone
                    self.perform(compiled.setup, compiled, buffers, arena)
        return compiled, buffers, arena

    def staged(self, slot: int, array: np.ndarray) -> Buffer:
        if slot not in self.staging:
            self.staging[slot] = self.backend.empty(array.shape, array.dtype)
        self.backend.fill(self.staging[slot].allocation, 0, array)
        return self.staging[slot]

    def perform(self, batches: list[Any], compiled: _Compiled, buffers: Any, arena: Any) -> None:
        backend = self.backend
        for batch in batches:
            if isinstance(batch, Call):
                self.call_host(batch, buffers, arena)
                continue
            with backend.lock:
                compiled.bind(buffers, arena)
                backend.may_have_failed |= compiled.checks
                backend.submit(batch)

    def call_host(self, call: Call, buffers: Sequence[DeviceBuffer], arena: Allocation | None) -> None:
        views = []
        for view in call.inputs + call.outputs:
            slot, first = _home(view.storage, self.backend, self.plan)
            allocation, offset = (
                (arena, 0) if slot == _ARENA else (buffers[slot].allocation, buffers[slot].offset)
            )
            first += offset + view.offset
            views.append(
                DeviceBuffer(self.backend, allocation, view.shape, view.storage.dtype, view.strides, first)
            )
        arrays = map(self.backend.download, views[: len(call.inputs)])
        results = reference.host(*arrays, function=call.params["function"], results=call.params["results"])
        for buffer, result in zip(views[len(call.inputs) :], results):
            self.backend.fill(buffer.allocation, buffer.offset, result)
