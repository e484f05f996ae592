"""A plan as a table of C function calls, which the runtime walks in one native call."""

from __future__ import annotations

import ctypes
import threading
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from froog.backends.cpu import blocking, loops, native, threads
from froog.backends.cpu.native import Launch
from froog.compiler.interface import Program
from froog.compiler.plan import Call, Kernel, Plan, Step, View
from froog.core import primitives as P
from froog.core import reference

_ALIGNMENT = 64
_ARENA = 2  # the runtime gets a table, a workspace, the arena, and then the buffer of each slot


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


def _launches(step: Step, generic: bool) -> list[Launch]:
    if isinstance(step, Kernel):
        return loops.render(step, generic)
    if step.op is P.host:
        return []
    launch = blocking.launch(step)
    if step.epilogue:
        launch.epilogue = loops.epilogue(
            step.epilogue, blocking.result_columns(step), step.outputs[0].storage.dtype
        )
    return [launch]


class _Table:
    """Launches that run without a return to Python, in the form that `froog_run` reads."""

    def __init__(self, launches: list[tuple[int, Launch]], threads: int, scratch: int) -> None:
        self.steps = [number for number, _ in launches]
        words = [len(launches), threads, scratch]
        for _, launch in launches:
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
                    words += [_ARENA, 0]
                else:
                    array = _ARENA if storage.slot is None else _ARENA + 1 + storage.slot
                    words += [array, storage.offset + offset * storage.dtype.itemsize]
            words += launch.sizes + after.sizes
        self.code = np.array(words, np.int64)


class CpuProgram(Program):
    def __init__(self, plan: Plan) -> None:
        self.plan, self.threads, self.native_run = plan, threads.count(), native.runtime().froog_run
        parts = [
            [(step, _launches(step, plan.eager)) for step in steps] for steps in (plan.setup, plan.steps)
        ]
        launches = [launch for part in parts for _, made in part for launch in made]
        self.launches = launches + [launch.epilogue for launch in launches if launch.epilogue]
        native.load(self.launches)

        self.scratch = -(-max((x.scratch for x in launches), default=0) // 4096) * 4096
        shared = max((x.shared for x in launches), default=0)
        self.workspace = native.ERROR_BYTES + self.threads * self.scratch + shared
        self.setup, self.steps = map(self.tables, parts)
        self.arena = None if plan.eager and plan.arena_bytes else aligned_bytes(plan.arena_bytes)

    def tables(self, steps: list[tuple[Step, list[Launch]]]) -> list[Any]:
        """Native stretches, with the numbered calls to Python between them."""
        found: list[Any] = []
        waiting: list[tuple[int, Launch]] = []
        for number, (step, launches) in enumerate(steps):
            if not launches:
                found += [_Table(waiting, self.threads, self.scratch), (number, step)]
                waiting = []
            waiting += [(number, launch) for launch in launches]
        return [*found, _Table(waiting, self.threads, self.scratch)]

    def run(self, buffers: Sequence[np.ndarray], tables: list[Any] | None = None) -> None:
        arena = aligned_bytes(self.plan.arena_bytes) if self.arena is None else self.arena
        for table in tables or self.steps:
            if type(table) is not _Table:
                _call_python(table[1], buffers, arena)
                continue
            space = _workspace.at_least(self.workspace)
            if self.native_run((table.code, space, arena, *buffers)):
                raise _bad_index(space)

    def prepare(self, buffers: Sequence[np.ndarray]) -> None:
        self.run(buffers, self.setup)

    def times(self, buffers: Sequence[np.ndarray]) -> list[float]:
        seconds = np.zeros(len(self.plan.steps))
        for table in self.steps:
            if type(table) is _Table:
                clock = np.zeros(len(table.steps))
                space = _workspace.at_least(self.workspace)
                if native.runtime().froog_time((table.code, space, self.arena, *buffers), pointer(clock)):
                    raise _bad_index(space)
                np.add.at(seconds, table.steps, clock)
            else:
                start = time.perf_counter()
                self.run(buffers, [table])
                seconds[table[0]] = time.perf_counter() - start
        return seconds.tolist()

    def source(self) -> str:
        return "\n".join(dict.fromkeys(x.function for x in self.launches if x.library is None))


def _bad_index(workspace: np.ndarray) -> Exception:
    _, index, size, wraps = workspace[:32].view(np.int64).tolist()
    return reference.index_error(index, size, "index" if wraps else "label")


def _call_python(call: Call, buffers: Sequence[np.ndarray], arena: np.ndarray) -> None:
    def array(view: View) -> np.ndarray:
        storage = view.storage
        if storage.size == 0:
            return np.empty(view.shape, storage.dtype)
        memory = arena if storage.slot is None else buffers[storage.slot]
        start = pointer(memory) + storage.offset + view.offset * storage.dtype.itemsize
        cells = (ctypes.c_char * (int(np.prod(view.shape)) * storage.dtype.itemsize)).from_address(start)
        return np.frombuffer(memoryview(cells), storage.dtype).reshape(view.shape)

    if fill := getattr(call.params["function"], "fill", None):  # it keeps nothing, and writes in place
        fill([array(view) for view in call.inputs], [array(view) for view in call.outputs])
        return
    # The function gets copies, since it may keep them and the arena will be overwritten.
    arguments = [array(view).copy() for view in call.inputs]
    results = reference.host(*arguments, function=call.params["function"], results=call.params["results"])
    for view, result in zip(call.outputs, results):
        array(view)[...] = result
