"""A plan as a table of C function calls, which the runtime walks in one native call."""

from __future__ import annotations

import ctypes
import itertools
import operator
import threading
import time
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from froog import reference
from froog.backends.base import Program
from froog.backends.cpu import blocking, loops, native, threads
from froog.backends.cpu.native import Launch
from froog.compiler.plan import Call, Kernel, Plan, Step, View

_ALIGNMENT = 64


def pointer(array: np.ndarray) -> int:
    """The address of the first element."""
    # It follows the object's header in NumPy's C struct, and `array.ctypes` would take ten times as long.
    return ctypes.c_size_t.from_address(id(array) + object.__basicsize__).value


def aligned_bytes(count: int) -> np.ndarray:
    memory = np.empty(count + _ALIGNMENT, np.uint8)
    start = -pointer(memory) % _ALIGNMENT
    return memory[start : start + count]


class _Workspace(threading.local):
    """Scratch memory for the programs that one Python thread runs."""

    size = 0

    def reserve(self, size: int) -> None:
        self.memory, self.size = aligned_bytes(size), size
        self.address = pointer(self.memory)
        self.error = (ctypes.c_int64 * 4)()


_workspace = _Workspace()


def _launches(step: Step, generic: bool) -> list[Launch]:
    if isinstance(step, Kernel):
        return loops.render(step, generic)
    if step.op == "host":
        return []
    launch = blocking.launch(step)
    if step.epilogue:
        launch.epilogue = loops.epilogue(
            step.epilogue, blocking.result_columns(step), step.outputs[0].storage.dtype
        )
    return [launch]


class _Table:
    """Launches that run without a return to Python, in the form that `froog_run` reads."""

    def __init__(self, launches: list[tuple[int, Launch]], arena_slot: int) -> None:
        self.steps = [number for number, _ in launches]
        words: list[int] = []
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
                    words += [arena_slot, 0]
                else:
                    slot = arena_slot if storage.slot is None else storage.slot
                    words += [slot, storage.offset + offset * storage.dtype.itemsize]
            words += launch.sizes + after.sizes
        self.code = (ctypes.c_int64 * len(words))(*words)


class CpuProgram(Program):
    def __init__(self, plan: Plan) -> None:
        self.plan, self.threads, self.native_run = plan, threads.count(), native.runtime().froog_run
        parts = [
            [(step, _launches(step, plan.eager)) for step in steps] for steps in (plan.setup, plan.steps)
        ]
        launches = [launch for part in parts for _, made in part for launch in made]
        self.launches = launches + [launch.epilogue for launch in launches if launch.epilogue]
        native.load(self.launches)

        self.slots = 1 + max((view.storage.slot or 0 for view in plan.inputs + plan.outputs), default=-1)
        self.setup, self.steps = map(self.tables, parts)
        self.scratch = -(-max((x.scratch for x in launches), default=0) // 4096) * 4096
        self.workspace = self.threads * self.scratch + max((x.shared for x in launches), default=0) + 1
        self.arena = None if plan.eager else aligned_bytes(plan.arena_bytes)
        self.pointers = (ctypes.c_void_p * (self.slots + 1))()
        self.bound: list[Any] = [weakref.ref(np.empty(0))] * self.slots

    def tables(self, steps: list[tuple[Step, list[Launch]]]) -> list[Any]:
        """Native stretches, with the numbered calls to Python between them."""
        found: list[Any] = []
        waiting: list[tuple[int, Launch]] = []
        for number, (step, launches) in enumerate(steps):
            if not launches:
                found += [_Table(waiting, self.slots), (number, step)]
                waiting = []
            waiting += [(number, launch) for launch in launches]
        return [*found, _Table(waiting, self.slots)]

    def prepare(self, buffers: Sequence[np.ndarray]) -> None:
        self.execute(self.setup, buffers)

    def run(self, buffers: Sequence[np.ndarray]) -> None:
        self.execute(self.steps, buffers)

    def times(self, buffers: Sequence[np.ndarray]) -> list[float]:
        seconds = [0.0] * len(self.plan.steps)
        self.execute(self.steps, buffers, seconds)
        return seconds

    def source(self) -> str:
        return "\n".join(dict.fromkeys(x.function for x in self.launches if x.library is None))

    def execute(
        self, tables: list[Any], buffers: Sequence[np.ndarray], seconds: list[float] | None = None
    ) -> None:
        arena, pointers = self.arena, self.pointers
        if arena is None:
            arena = aligned_bytes(self.plan.arena_bytes) if self.plan.arena_bytes else buffers[0]
            pointers = type(pointers)(*map(pointer, buffers))
        else:
            moved = map(operator.is_not, buffers, map(weakref.ref.__call__, self.bound))
            for slot in itertools.compress(range(self.slots), moved):
                pointers[slot], self.bound[slot] = pointer(buffers[slot]), weakref.ref(buffers[slot])
        pointers[self.slots] = pointer(arena)
        space = _workspace
        for table in tables:
            if type(table) is not _Table:
                start = time.perf_counter()
                _call_python(table[1], buffers, arena)
                if seconds:
                    seconds[table[0]] = time.perf_counter() - start
                continue
            if space.size < self.workspace:
                space.reserve(self.workspace)
            count = len(table.steps)
            clock = (ctypes.c_double * count)() if seconds else None
            if self.native_run(
                table.code, count, pointers, self.threads, space.address, self.scratch, space.error, clock
            ):
                raise reference.index_error(
                    space.error[1], space.error[2], "index" if space.error[3] else "label"
                )
            if seconds and clock:
                for number, elapsed in zip(table.steps, clock):
                    seconds[number] += elapsed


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
