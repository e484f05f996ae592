"""Running plans: eager ones launch by launch, and jitted ones as CUDA graphs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from operator import attrgetter
from typing import Any

import numpy as np

from froog.backends.cuda.device import CudaDevice
from froog.backends.cuda.dialect import ALIGNMENT
from froog.backends.cuda.graphs import Graph
from froog.backends.cuda.loops import LoopWalker
from froog.backends.cuda.nvrtc import unit
from froog.backends.cuda.operations import Generated, LibraryCall, Operation
from froog.backends.cuda.staging import Staging
from froog.backends.walker import SCRATCH, every_launch, launches_of, place, stretches
from froog.compiler.interface import Program
from froog.compiler.plan import Plan, Step, Storage
from froog.core.shapes import Buffer

_MOST_GRAPHS = 8
_position = attrgetter("allocation.memory", "offset")


class CudaProgram(Program):
    """Launches its operations one by one, in an arena that it holds only meanwhile."""

    def __init__(self, backend: CudaDevice, plan: Plan) -> None:
        self.backend, self.gpu = backend, backend.gpu
        walker = LoopWalker(backend, plan.eager, plan.generic)
        self.work = walker.walk(plan.steps)
        self.setup, self.operations = launches_of(walker.walk(plan.setup)), launches_of(self.work)
        every = self.setup + self.operations
        self._generated = [x for x in every_launch(every) if isinstance(x, Generated)]
        self._load([x for x in every_launch(every) if isinstance(x, LibraryCall)])

        self.arena_bytes = plan.arena_bytes
        for operation in every:
            self._place(operation, plan)
        self.inputs = len(plan.inputs)
        self.views = plan.inputs + [view for view in plan.outputs if (view.storage.slot or 0) >= self.inputs]
        self.itemsizes = [view.storage.dtype.itemsize for view in self.views]
        self.used = _slots([storage for operation in every for storage, _ in operation.operands])
        self.written = set(_slots([storage for operation in every for storage in operation.written]))
        self.aligned = _slots([storage for operation in every for storage in operation.aligned])

    def _load(self, library_calls: list[LibraryCall]) -> None:
        """NVIDIA's libraries take seconds to load and plan, so the generated kernels compile meanwhile."""
        sources = [operation.source for operation in self._generated]
        if library_calls:
            with ThreadPoolExecutor(1) as pool:
                pool.submit(self.backend.code.compile, sources)
                with self.gpu:
                    for call in library_calls:
                        call.plan()
        functions = self.backend.code.load(sources)
        with self.gpu:
            for operation, function in zip(self._generated, functions):
                operation.adopt(function)

    def _place(self, operation: Operation, plan: Plan) -> None:
        operation.places = []
        for storage, cells in operation.operands:
            slot, offset = place(storage, plan)
            operation.places.append((slot, offset + cells * storage.dtype.itemsize))
            if storage.slot == SCRATCH:
                self.arena_bytes = max(self.arena_bytes, offset + storage.nbytes)

    def run(self, buffers: Sequence[Buffer]) -> None:
        arena = self.backend.reserve(self.arena_bytes) if self.arena_bytes else None
        bases = [x.allocation.memory + x.offset * size for x, size in zip(buffers, self.itemsizes)]
        bases.append(arena.memory if arena else 0)
        with self.gpu:
            for slot in self.aligned:
                if bases[slot] % ALIGNMENT:
                    return self._run_staged(buffers, bases)
            _start_all(self.operations, bases)
        return None

    def _run_staged(self, buffers: Sequence[Buffer], bases: list[int]) -> None:
        staging = Staging(self.backend)
        self._stage(staging, [slot for slot in self.aligned if bases[slot] % ALIGNMENT])
        staging.bring(buffers)
        _start_all(self.operations, [staging.addresses.get(*pair) for pair in enumerate(bases)])
        staging.deliver(buffers)

    def _stage(self, staging: Staging, slots: Sequence[int]) -> None:
        for slot in slots:
            staging.add(slot, self.views[slot], slot < self.inputs, slot in self.written)

    def times(self, buffers: Sequence[Buffer]) -> list[float]:
        with self.gpu:
            (total,) = self.gpu.seconds([lambda: self.run(buffers)])
        return _shared_out(total, [step for work in self.work for step in work.steps])

    def source(self) -> str:
        return unit(dict.fromkeys(operation.source for operation in self._generated))


class Replay(CudaProgram):
    """A jitted program. A graph holds addresses, so there is one for each set of them that has come twice.

    Buffers that never come back to the same few addresses, and those from the host, are staged instead.
    """

    def __init__(self, backend: CudaDevice, plan: Plan) -> None:
        super().__init__(backend, plan)
        self._arena = backend.share(plan.arena, self.arena_bytes)
        self._staging = Staging(backend)
        self._direct = self.used
        self._graphs: dict[Any, list[Callable[[], None]]] = {}  # empty for addresses that came only once
        self._runs = 0  # since `_graphs` was last emptied

    def prepare(self, buffers: Sequence[Buffer]) -> None:
        if self.setup:
            with self.gpu:
                bases = self._bases(buffers)
                self._staging.bring(buffers)
                _start_all(self.setup, bases)

    def run(self, buffers: Sequence[Buffer]) -> None:
        staging = self._staging
        self._runs += 1
        with self.gpu:
            try:
                jobs = self._graphs.get(self._key(buffers))
            except AttributeError:  # a NumPy array, in a slot that is not staged yet
                jobs = None
            jobs = jobs or self._learn(buffers)
            if staging.incoming:
                staging.bring(buffers)
            for job in jobs:
                job()
            if staging.outgoing:
                staging.deliver(buffers)

    def times(self, buffers: Sequence[Buffer]) -> list[float]:
        with self.gpu:
            bases = self._bases(buffers)
            self._staging.bring(buffers)
            seconds = self.gpu.seconds([functools.partial(_start_all, x.launches, bases) for x in self.work])
            self._staging.deliver(buffers)
        return [share for total, x in zip(seconds, self.work) for share in _shared_out(total, x.steps)]

    def _key(self, buffers: Sequence[Buffer]) -> tuple[Any, ...]:
        return tuple(map(_position, map(buffers.__getitem__, self._direct)))

    def _bases(self, buffers: Sequence[Buffer]) -> list[int]:
        """The address of each slot, after staging those that cannot be used where they are."""
        bases, unusable, aligned = [0] * len(self.views) + [self._arena.memory], [], set(self.aligned)
        for slot in self._direct:
            if type(buffer := buffers[slot]) is not np.ndarray:
                bases[slot] = buffer.allocation.memory + buffer.offset * self.itemsizes[slot]
            if type(buffer) is np.ndarray or slot in aligned and bases[slot] % ALIGNMENT:
                unusable.append(slot)
        if unusable:
            self._start_afresh(unusable)
        return [self._staging.addresses.get(*pair) for pair in enumerate(bases)]

    def _start_afresh(self, to_stage: Sequence[int]) -> None:
        self._graphs, self._runs = {}, 0
        for slot in to_stage:  # one by one, in case memory runs out
            self._stage(self._staging, [slot])
            self._direct = [other for other in self._direct if other != slot]

    def _learn(self, buffers: Sequence[Buffer]) -> list[Callable[[], None]]:
        """What to do for addresses that have no graph yet."""
        bases = self._bases(buffers)
        if self._key(buffers) in self._graphs:
            jobs = self._graphs[self._key(buffers)] = self._capture(bases)
            return jobs
        if len(self._graphs) >= _MOST_GRAPHS:
            self._start_afresh(self._restless() if self._runs <= 8 * _MOST_GRAPHS else [])
            bases = self._bases(buffers)
        self._graphs[self._key(buffers)] = []
        return [functools.partial(_start_all, self.operations, bases)]

    def _restless(self) -> list[int]:
        """The slots that are to blame for so many sets of addresses."""
        counts = [len(set(positions)) for positions in zip(*self._graphs)]
        return [slot for slot, count in zip(self._direct, counts) if count > max(counts) // 2]

    def _capture(self, bases: list[int]) -> list[Callable[[], None]]:
        """A graph for each stretch between host calls."""
        jobs: list[Callable[[], None]] = []
        for stretch in stretches(self.operations):
            if isinstance(stretch, list):
                jobs.append(Graph(self.gpu, functools.partial(_start_all, stretch, bases)))
            else:
                jobs.append(functools.partial(_start_all, [stretch], bases))
        return jobs or [lambda: None]


def _shared_out(seconds: float, steps: list[Step]) -> list[float]:
    """The time of steps that ran as one, by the bytes of each."""
    sizes = [1 + sum(storage.nbytes for storage in step.reads() + step.writes()) for step in steps]
    return [seconds * size / sum(sizes) for size in sizes]


def _start_all(operations: Sequence[Any], bases: list[int]) -> None:
    for operation in operations:
        operation.start([bases[slot] + offset for slot, offset in operation.places])


def _slots(storages: Sequence[Storage]) -> list[int]:
    return sorted({x.slot for x in storages if x.slot is not None and x.slot != SCRATCH})
