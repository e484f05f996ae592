"""A plan as a table of C function calls, which the runtime walks in one native call."""

from __future__ import annotations

import ctypes
import threading
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from froog.backends.cpu import loops, native, threads
from froog.backends.cpu.native import Launch
from froog.backends.walker import ARENA, HostCall, Repeat, Walker, every_launch, launches_of, place, stretches
from froog.compiler.interface import Program
from froog.compiler.plan import Kernel, Plan, Storage, View
from froog.core import reference

_ALIGNMENT = 64
_FIRST_SLOT = 3  # the runtime gets a table, a workspace, the arena, and then the buffer of each slot
_COUNT_FROM_ZERO, _COUNT_ON, _JUMP_UNLESS, _JUMP_IF = range(4)  # as in runtime.c, like the next two
_JUMP_WORDS, _PAUSED = 6, -1


def pointer(array: np.ndarray) -> int:
    """The address of the first element."""
    return ctypes.c_size_t.from_address(id(array) + native.ARRAY_DATA).value  # `array.ctypes` is far slower


def aligned_bytes(count: int) -> np.ndarray:
    memory = np.empty(count + _ALIGNMENT, np.uint8)
    start = -pointer(memory) % _ALIGNMENT
    return memory[start : start + count]


class _Workspace(threading.local):
    """Scratch memory for the programs that one Python thread runs."""

    memory = np.empty(0, np.uint8)

    def at_least(self, size: int) -> np.ndarray:
        if len(self.memory) < size:
            self.memory = aligned_bytes(size)
        return self.memory


_workspace = _Workspace()


class CpuWalker(Walker):
    def generate(self, kernel: Kernel) -> list[Launch]:
        return loops.render(kernel, self.generic)


class _Table:
    """Launches that run without a return to Python, in the form that `froog_run` reads."""

    def __init__(self, launches: list[Any], plan: Plan, threads: int, scratch: int) -> None:
        self.plan = plan
        self.launches: list[Launch | None] = []  # one for each step; None for a jump
        words = self.words(launches)
        self.code = np.array([len(self.launches), threads, scratch, 0, 0, *words], np.int64)

    def words(self, launches: list[Any]) -> list[int]:
        return [word for x in launches for word in (self.loop(x) if isinstance(x, Repeat) else self.step(x))]

    def step(self, launch: Launch) -> list[int]:
        self.launches.append(launch)
        after = launch.epilogue or Launch("")
        words = [native.address(launch), native.address(after) if after.function else 0, launch.tasks]
        words += [launch.grain, len(launch.buffers), len(after.buffers), len(launch.sizes), len(after.sizes)]
        words.append(after.streams)
        for storage, offset in launch.buffers + after.buffers:
            words += self.address(storage, offset) if storage else [_FIRST_SLOT + ARENA, 0]
        return words + launch.sizes + after.sizes

    def loop(self, repeat: Repeat) -> list[int]:
        loop = repeat.loop
        self.launches.append(None)
        first, cell = len(self.launches), [*self.address(loop.cell, 0), loop.rounds or 0]
        body = self.words(repeat.launches)
        if loop.rounds != 1:
            self.launches.append(None)
            back = first - len(self.launches), -len(body) - _JUMP_WORDS
            body += [_COUNT_ON if loop.is_counted else _JUMP_IF, *cell, *back]
        ahead = len(self.launches) - first, len(body)
        return [_COUNT_FROM_ZERO if loop.is_counted else _JUMP_UNLESS, *cell, *ahead, *body]

    def address(self, storage: Storage, offset: int) -> list[int]:
        slot, start = place(storage, self.plan)
        return [_FIRST_SLOT + slot, start + offset * storage.dtype.itemsize]

    def finish(self, status: int, run: Any, space: np.ndarray, *memory: np.ndarray) -> None:
        """Go on with a run that has come back before its end."""
        code = self.code.copy()
        while status == _PAUSED:
            code[3:5] = space[8:24].view(np.int64)
            status = run((code, space, *memory))
        if status:
            raise _bad_index(space)


class CpuProgram(Program):
    def __init__(self, plan: Plan) -> None:
        self.plan, self.threads, self.native_run = plan, threads.count(), native.runtime().froog_run
        walker = CpuWalker(plan.eager or plan.generic)
        self.work = walker.walk(plan.steps)
        setup, steps = launches_of(walker.walk(plan.setup)), launches_of(self.work)
        launches = [launch for launch in every_launch(setup + steps) if isinstance(launch, Launch)]
        self.launches = launches + [launch.epilogue for launch in launches if launch.epilogue]
        native.load(self.launches)

        self.scratch = -(-max((x.scratch for x in launches), default=0) // 4096) * 4096
        shared = max((x.shared for x in launches), default=0)
        self.workspace = native.ERROR_BYTES + self.threads * self.scratch + shared
        self.setup, self.steps = self.tables(setup), self.tables(steps)
        self.is_transient = plan.eager and plan.arena_bytes > 0  # then each run has an arena of its own
        if not self.is_transient:
            plan.arena.at_least(plan.arena_bytes, aligned_bytes)

    def tables(self, launches: list[Any]) -> list[Any]:
        """Tables, host calls, and for each loop that calls Python a pair of it and its own tables."""
        found: list[Any] = []
        for x in stretches(launches):
            if isinstance(x, list):
                x = _Table(x, self.plan, self.threads, self.scratch)
            found.append((x, self.tables(x.launches)) if isinstance(x, Repeat) else x)
        return found

    def run(self, buffers: Sequence[np.ndarray]) -> None:
        arena = aligned_bytes(self.plan.arena_bytes) if self.is_transient else self.plan.arena.memory
        self.perform(self.steps, buffers, arena)

    def prepare(self, buffers: Sequence[np.ndarray]) -> None:
        self.perform(self.setup, buffers, self.plan.arena.memory)

    def perform(self, tables: list[Any], buffers: Sequence[np.ndarray], arena: Any) -> None:
        for table in tables:
            if type(table) is _Table:
                space = _workspace.at_least(self.workspace)
                if status := self.native_run((table.code, space, arena, *buffers)):
                    table.finish(status, self.native_run, space, arena, *buffers)
            elif type(table) is HostCall:
                _call_python(table, buffers, arena)
            else:
                repeat, body = table
                cell = np.ndarray((), repeat.loop.cell.dtype, arena, repeat.loop.cell.offset)
                for number in repeat.rounds(cell.item):
                    if repeat.loop.is_counted:
                        cell[...] = number
                    self.perform(body, buffers, arena)

    def times(self, buffers: Sequence[np.ndarray]) -> list[float]:
        seconds: dict[Any, float] = {}
        arena = self.plan.arena.memory
        for table in self.steps:
            if type(table) is _Table:
                clock, space = np.zeros(len(table.launches)), _workspace.at_least(self.workspace)
                run = lambda arrays: native.runtime().froog_time(arrays, pointer(clock))  # noqa: B023, E731
                table.finish(run((table.code, space, arena, *buffers)), run, space, arena, *buffers)
                seconds.update(zip(table.launches, clock.tolist()))
            else:
                start = time.perf_counter()
                self.perform([table], buffers, arena)
                seconds[table if type(table) is HostCall else table[0]] = time.perf_counter() - start
        repeats = [x for x in every_launch(launches_of(self.work)) if isinstance(x, Repeat)]
        work = self.work + [inner for repeat in repeats for inner in repeat.work]
        return [sum(seconds.get(launch, 0.0) for launch in every_launch(x.launches)) for x in work]

    def source(self) -> str:
        return "\n".join(dict.fromkeys(x.function for x in self.launches if x.library is None))


def _bad_index(workspace: np.ndarray) -> Exception:
    _, index, size, wraps = workspace[:32].view(np.int64).tolist()
    return reference.index_error(index, size, "index" if wraps else "label")


def _call_python(host: HostCall, buffers: Sequence[np.ndarray], arena: np.ndarray) -> None:
    def array(view: View) -> np.ndarray:
        storage = view.storage
        if storage.size == 0:
            return np.empty(view.shape, storage.dtype)
        memory = arena if storage.slot is None else buffers[storage.slot]
        start = pointer(memory) + storage.offset + view.offset * storage.dtype.itemsize
        cells = (ctypes.c_char * (int(np.prod(view.shape)) * storage.dtype.itemsize)).from_address(start)
        return np.frombuffer(memoryview(cells), storage.dtype).reshape(view.shape)

    call = host.call
    if fill := getattr(host.function, "fill", None):  # it keeps nothing, and writes in place
        fill([array(view) for view in call.inputs], [array(view) for view in call.outputs])
        return
    # The function gets copies, since it may keep them and the arena will be overwritten.
    results = host.results(array(view).copy() for view in call.inputs)
    for view, result in zip(call.outputs, results):
        array(view)[...] = result
