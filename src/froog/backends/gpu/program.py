"""Running plans on a driver that takes lists of commands, whose bindings are kept from run to run."""

from __future__ import annotations

import itertools
import threading
import time
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from froog.backends.gpu.backend import GpuBackend, Place
from froog.backends.gpu.bundles import BundlingWalker
from froog.backends.gpu.launch import Launch, Target, scratch_bytes
from froog.backends.gpu.memory import Allocation, span
from froog.backends.walker import ARENA, HostCall, Repeat, every_launch, launches_of, place
from froog.compiler.interface import DeviceBuffer, Program
from froog.compiler.plan import Kernel, Plan, Storage, every_step
from froog.core import reference
from froog.core.shapes import Buffer

# What a kernel's `check_index` leaves about the first bad index.
_FAILURE = np.dtype([("failed", "i4"), ("wraps", "i4"), ("value", "i8"), ("size", "i8")])
_MOST_COMMANDS = 1024  # that a loop submits at a time


class Command(Protocol):
    """A compiled launch, with arguments that stay until they are replaced."""

    def bind(self, number: int, memory: Any, first: int) -> None:
        """The launch's buffer `number` starts at cell `first` of `memory`."""


class CommandBackend(GpuBackend):
    def __init__(self, name: str, target: Target, largest: int) -> None:
        super().__init__(name, target, largest)
        self.lock = threading.RLock()  # held from binding a command to submitting it
        self.may_have_failed = False
        self.failure = self.pool.take(_FAILURE.itemsize)
        self.write(self.failure.memory, 0, np.zeros(_FAILURE.itemsize, np.uint8))

    @abstractmethod
    def source(self, launch: Launch) -> str:
        """The whole kernel."""

    @abstractmethod
    def commands(self, launches: Sequence[Launch]) -> list[Command]:
        """Compile what is new among these."""

    @abstractmethod
    def submit(self, commands: Sequence[Any]) -> None: ...

    def raise_failure(self) -> None:
        with self.lock:
            if not self.may_have_failed:
                return
            self.may_have_failed = False
            (failure,) = self.read(self.failure.memory, 0, _FAILURE.itemsize).view(_FAILURE)
            if failure["failed"]:
                self.write(self.failure.memory, 0, np.zeros(_FAILURE.itemsize, np.uint8))
                what = "index" if failure["wraps"] else "label"
                raise reference.index_error(int(failure["value"]), int(failure["size"]), what)

    def synchronize(self) -> None:
        self.check_process()
        self.read(self.failure.memory, 0, 4)
        self.raise_failure()

    def build(self, plan: Plan) -> Program:
        self.check_process()
        for step in every_step(plan.setup + plan.steps):
            kernel = step if isinstance(step, Kernel) else step.epilogue
            for expr in kernel.expressions() if kernel else ():
                self.cell(expr.dtype)  # refuses a type even if fusion keeps it out of memory
        return GpuProgram(self, plan)


class _Compiled:
    """All the steps of a plan, with or without vector loads."""

    def __init__(self, backend: CommandBackend, plan: Plan, vectors: bool) -> None:
        self.backend, self.plan = backend, plan
        target = replace(backend.target, steady=plan.generic)
        walker = BundlingWalker(target, plan.eager or plan.generic, vectors)
        self.work = walker.walk(plan.steps)
        setup, steps = launches_of(walker.walk(plan.setup)), launches_of(self.work)
        self.launches = [launch for launch in every_launch(setup + steps) if isinstance(launch, Launch)]
        spans = {view.storage: span(view.shape, view.strides) for view in plan.inputs if view.storage.size}
        for launch in self.launches:
            launch.spans = spans
        self.arena_bytes = plan.arena_bytes + scratch_bytes(self.launches)
        self.checks = any(launch.checks for launch in self.launches)
        vectorised = [storage for launch in self.launches if launch.vectors for storage in launch.buffers]
        self.aligned = list({self.home(storage)[0] for storage in vectorised} - {ARENA})

        with backend.lock:
            self.commands = dict(zip(self.launches, backend.commands(self.launches)))
        self.users: dict[int, list[tuple[Command, int, int]]] = {}
        for launch, command in self.commands.items():
            for number, storage in enumerate(launch.buffers):
                slot, first = self.home(storage)
                self.users.setdefault(slot, []).append((command, number, first))
        self.bound: dict[int, Place] = {}
        self.setup, self.steps = self.batches(setup), self.batches(steps)

    def batches(self, launches: Sequence[Any]) -> list[Any]:
        """Host calls, loops in pairs with their own batches, and between those lists of commands."""
        found: list[Any] = []
        for is_command, group in itertools.groupby(launches, lambda x: isinstance(x, Launch)):
            if is_command:
                found.append([self.commands[launch] for launch in group])
            else:
                found += [(x, self.batches(x.launches)) if isinstance(x, Repeat) else x for x in group]
        return found

    def home(self, storage: Storage) -> tuple[int, int]:
        """The slot that holds `storage`, and its first cell there."""
        slot, offset = place(storage, self.plan)
        return slot, offset // self.backend.cell(storage.dtype).itemsize

    def bind(self, buffers: Sequence[DeviceBuffer], arena: Allocation | None) -> None:
        for slot, users in self.users.items():
            start = _start(slot, buffers, arena)
            if self.bound.get(slot) != start:
                memory, offset = self.bound[slot] = start
                for command, number, first in users:
                    command.bind(number, memory, offset + first)

    def places(
        self, host: HostCall, buffers: Sequence[DeviceBuffer], arena: Allocation | None
    ) -> list[Place]:
        found = []
        for view in host.call.inputs + host.call.outputs:
            slot, first = self.home(view.storage)
            memory, offset = _start(slot, buffers, arena)
            found.append((memory, offset + first + view.offset))
        return found


def _start(slot: int, buffers: Sequence[DeviceBuffer], arena: Allocation | None) -> Place:
    if slot == ARENA:
        return arena and arena.memory, 0
    return buffers[slot].allocation.memory, buffers[slot].offset


class GpuProgram(Program):
    def __init__(self, backend: CommandBackend, plan: Plan) -> None:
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
        for launches in [[], *(work.launches for work in compiled.work)]:
            start = time.perf_counter()
            self.perform(compiled.batches(launches), compiled, *memory)
            self.backend.synchronize()
            seconds.append(time.perf_counter() - start)
        pairs = zip(seconds[1:], compiled.work)
        return [max(taken - seconds[0], 0.0) / len(work.steps) for taken, work in pairs for _ in work.steps]

    def source(self) -> str:
        return "\n".join(dict.fromkeys(map(self.backend.source, self.usual.launches)))

    def arranged(self, given: Sequence[Any]) -> tuple[_Compiled, Any, Any]:
        """The code that suits these buffers, the buffers on the device, and the arena."""
        backend, compiled = self.backend, self.usual
        backend.check_process()
        buffers: list[Any] = [self.staged(i, x) if type(x) is np.ndarray else x for i, x in enumerate(given)]
        for slot in compiled.aligned:
            if buffers[slot].offset * buffers[slot].dtype.itemsize % 16:
                compiled = self.unaligned = self.unaligned or _Compiled(backend, self.plan, vectors=False)
                break
        arena = self.arena
        if compiled.arena_bytes > (arena.nbytes if arena else 0):
            if self.plan.eager:
                arena = backend.reserve(compiled.arena_bytes)
            else:
                arena = backend.share(self.plan.arena, compiled.arena_bytes)
                outgrown, self.arena = self.arena, arena
                if outgrown:  # what the setup left there is gone
                    self.perform(compiled.setup, compiled, buffers, arena)
        return compiled, buffers, arena

    def staged(self, slot: int, array: np.ndarray) -> Buffer:
        if slot not in self.staging:
            self.staging[slot] = self.backend.empty(array.shape, array.dtype)
        self.backend.fill(self.staging[slot].allocation.memory, 0, array)
        return self.staging[slot]

    def perform(self, batches: list[Any], compiled: _Compiled, buffers: Any, arena: Any) -> None:
        backend = self.backend
        for batch in batches:
            if isinstance(batch, HostCall):
                backend.call_host(batch, compiled.places(batch, buffers, arena))
            elif isinstance(batch, tuple):
                self.repeat(batch[0], batch[1], compiled, buffers, arena)
            else:
                with backend.lock:
                    compiled.bind(buffers, arena)
                    backend.may_have_failed |= compiled.checks
                    backend.submit(batch)

    def repeat(self, repeat: Repeat, body: list[Any], compiled: _Compiled, buffers: Any, arena: Any) -> None:
        """These drivers have no loops: a flag is read back each round, and counted rounds go in lists."""
        loop = repeat.loop
        if loop.is_counted and loop.rounds and len(body) == 1:
            together = max(1, _MOST_COMMANDS // len(body[0]))
            for done in range(0, loop.rounds, together):
                self.perform([body[0] * min(together, loop.rounds - done)], compiled, buffers, arena)
            return
        _, first = compiled.home(loop.cell)
        for _ in repeat.rounds(lambda: self.backend.fetch(arena.memory, first, loop.cell.dtype, (), ())):
            self.perform(body, compiled, buffers, arena)
