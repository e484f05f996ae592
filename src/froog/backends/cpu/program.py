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
from froog.backends.walker import ARENA, HostCall, Walker, launches_of, place, stretches
from froog.compiler.interface import Program
from froog.compiler.plan import Kernel, Plan, View
from froog.core import reference

_ALIGNMENT = 64
_FIRST_SLOT = 3  # the runtime gets a table, a workspace, the arena, and then the buffer of each slot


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
        return loops.render(kernel, self.eager)


class _Table:
    """Launches that run without a return to Python, in the form that `froog_run` reads."""

    def __init__(self, launches: list[Launch], plan: Plan, threads: int, scratch: int) -> None:
        self.launches = launches
        words = [len(launches), threads, scratch]
        for launch in launches:
            after = launch.epilogue or Launch("")
            words += [native.address(launch), native.address(after) if after.function else 0, launch.tasks]
            words += [
                launch.grain,
                len(launch.buffers),
                len(after.buffers),
                len(launch.sizes),
                len(after.sizes),
            ]
            words.append(after.streams)
            for storage, offset in launch.buffers + after.buffers:
                if storage is None:
                    words += [_FIRST_SLOT + ARENA, 0]
                else:
                    slot, start = place(storage, plan)
                    words += [_FIRST_SLOT + slot, start + offset * storage.dtype.itemsize]
            words += launch.sizes + after.sizes
        self.code = np.array(words, np.int64)


class CpuProgram(Program):
    def __init__(self, plan: Plan) -> None:
        self.plan, self.threads, self.native_run = plan, threads.count(), native.runtime().froog_run
        walker = CpuWalker(plan.eager)
        self.work = walker.walk(plan.steps)
        setup, steps = launches_of(walker.walk(plan.setup)), launches_of(self.work)
        launches = [launch for launch in setup + steps if isinstance(launch, Launch)]
        self.launches = launches + [launch.epilogue for launch in launches if launch.epilogue]
        native.load(self.launches)

        self.scratch = -(-max((x.scratch for x in launches), default=0) // 4096) * 4096
        shared = max((x.shared for x in launches), default=0)
        self.workspace = native.ERROR_BYTES + self.threads * self.scratch + shared
        self.setup, self.steps = self.tables(setup), self.tables(steps)
        self.arena = None if plan.eager and plan.arena_bytes else aligned_bytes(plan.arena_bytes)

    def tables(self, launches: list[Launch | HostCall]) -> list[Any]:
        return [
            x if isinstance(x, HostCall) else _Table(x, self.plan, self.threads, self.scratch)
            for x in stretches(launches)
        ]

    def run(self, buffers: Sequence[np.ndarray], tables: list[Any] | None = None) -> None:
        arena = aligned_bytes(self.plan.arena_bytes) if self.arena is None else self.arena
        for table in self.steps if tables is None else tables:
            if type(table) is not _Table:
                _call_python(table, buffers, arena)
                continue
            space = _workspace.at_least(self.workspace)
            if self.native_run((table.code, space, arena, *buffers)):
                raise _bad_index(space)

    def prepare(self, buffers: Sequence[np.ndarray]) -> None:
        self.run(buffers, self.setup)

    def times(self, buffers: Sequence[np.ndarray]) -> list[float]:
        seconds: dict[Launch | HostCall, float] = {}
        for table in self.steps:
            if type(table) is _Table:
                clock = np.zeros(len(table.launches))
                space = _workspace.at_least(self.workspace)
                if native.runtime().froog_time((table.code, space, self.arena, *buffers), pointer(clock)):
                    raise _bad_index(space)
                seconds.update(zip(table.launches, clock.tolist()))
            else:
                start = time.perf_counter()
                self.run(buffers, [table])
                seconds[table] = time.perf_counter() - start
        return [sum(seconds[launch] for launch in work.launches) for work in self.work]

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
