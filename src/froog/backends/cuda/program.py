"""Running plans: eager ones launch by launch, and jitted ones as CUDA graphs."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from froog.backends.cuda.bundles import independent_runs
from froog.backends.cuda.dialect import ALIGNMENT
from froog.backends.cuda.graphs import Graph
from froog.backends.cuda.nvrtc import unit
from froog.backends.cuda.operations import Generated, HostCall, Operation, is_generated
from froog.backends.cuda.staging import Staging
from froog.backends.gpu import SCRATCH
from froog.compiler.interface import Program
from froog.compiler.plan import Plan, Step, Storage
from froog.core.shapes import Buffer

if TYPE_CHECKING:
    from froog.backends.cuda.backend import CudaBackend

_ARENA = -1  # its address follows those of the slots
_MOST_GRAPHS = 8
_position = attrgetter("allocation.address", "offset")


class Placed(NamedTuple):
    """An operation, and for each operand its slot and the bytes from there."""

    operation: Operation
    places: list[tuple[int, int]]

    def start(self, bases: list[int]) -> None:
        self.operation.start([bases[slot] + offset for slot, offset in self.places])


class CudaProgram(Program):
    """Launches its operations one by one, in an arena that it holds only meanwhile."""

    def __init__(self, backend: CudaBackend, plan: Plan) -> None:
        self.backend, self.gpu = backend, backend.gpu
        self.arena_bytes = self._scratch = plan.arena_bytes
        setup, self.runs = independent_runs(plan.setup), independent_runs(plan.steps)
        made = [self._place(operations) for operations in _operations(backend, setup + self.runs, plan.eager)]
        self.setup, self.steps = list(itertools.chain(*made[: len(setup)])), made[len(setup) :]
        self.operations = [placed for step in self.steps for placed in step]
        every = [placed.operation for placed in self.setup + self.operations]
        self._generated = [operation for operation in every if isinstance(operation, Generated)]
        functions = backend.kernels.load([operation.source for operation in self._generated])
        for operation, function in zip(self._generated, functions):
            operation.function = function

        self.inputs = len(plan.inputs)
        self.views = plan.inputs + [view for view in plan.outputs if (view.storage.slot or 0) >= self.inputs]
        self.itemsizes = [view.storage.dtype.itemsize for view in self.views]
        self.used = _slots([storage for operation in every for storage, _ in operation.operands])
        self.written = set(_slots([storage for operation in every for storage in operation.written]))
        self.aligned = _slots([storage for operation in every for storage in operation.aligned])

    def _place(self, operations: list[Operation]) -> list[Placed]:
        storages = [storage for operation in operations for storage, _ in operation.operands]
        needed = max((x.offset + x.nbytes for x in storages if x.slot == SCRATCH), default=0)
        self.arena_bytes = max(self.arena_bytes, self._scratch + needed)

        def place(storage: Storage, cells: int) -> tuple[int, int]:
            offset = cells * storage.dtype.itemsize
            if storage.slot is None or storage.slot == SCRATCH:
                return _ARENA, storage.offset + offset + (self._scratch if storage.slot == SCRATCH else 0)
            return storage.slot, offset

        return [Placed(each, [place(*operand) for operand in each.operands]) for each in operations]

    def run(self, buffers: Sequence[Buffer]) -> None:
        arena = self.backend.memory.allocate(self.arena_bytes) if self.arena_bytes else None
        bases = [x.allocation.address + x.offset * size for x, size in zip(buffers, self.itemsizes)]
        bases.append(arena.address if arena else 0)
        with self.gpu:
            for slot in self.aligned:
                if bases[slot] % ALIGNMENT:
                    return self._run_staged(buffers, bases)
            for operation, places in self.operations:
                operation.start([bases[slot] + offset for slot, offset in places])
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
        return _shared_out(total, list(itertools.chain(*self.runs)))

    def source(self) -> str:
        return unit(dict.fromkeys(operation.source for operation in self._generated))


class Replay(CudaProgram):
    """A jitted program. A graph holds addresses, so there is one for each set of them that has come twice.

    Buffers that never come back to the same few addresses, and those from the host, are staged instead.
    """

    def __init__(self, backend: CudaBackend, plan: Plan) -> None:
        super().__init__(backend, plan)
        self._arena = backend.memory.allocate(self.arena_bytes)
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
            seconds = self.gpu.seconds([functools.partial(_start_all, step, bases) for step in self.steps])
            self._staging.deliver(buffers)
        return [share for total, run in zip(seconds, self.runs) for share in _shared_out(total, run)]

    def _key(self, buffers: Sequence[Buffer]) -> tuple[Any, ...]:
        return tuple(map(_position, map(buffers.__getitem__, self._direct)))

    def _bases(self, buffers: Sequence[Buffer]) -> list[int]:
        """The address of each slot, after staging those that cannot be used where they are."""
        bases, unusable, aligned = [0] * len(self.views) + [self._arena.address], [], set(self.aligned)
        for slot in self._direct:
            if type(buffer := buffers[slot]) is not np.ndarray:
                bases[slot] = buffer.allocation.address + buffer.offset * self.itemsizes[slot]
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
        for on_host, group in itertools.groupby(self.operations, lambda x: isinstance(x.operation, HostCall)):
            job = functools.partial(_start_all, list(group), bases)
            jobs.append(job if on_host else Graph(self.gpu, job))
        return jobs or [lambda: None]


def _operations(backend: CudaBackend, runs: list[list[Step]], eager: bool) -> list[list[Operation]]:
    """NVIDIA's libraries take seconds to load and plan, so the generated kernels compile meanwhile."""
    made = {run[0]: backend.operations(run, eager) for run in runs if is_generated(run[0])}
    if len(made) < len(runs):
        sources = [x.source for operations in made.values() for x in operations if isinstance(x, Generated)]
        with ThreadPoolExecutor(1) as pool:
            pool.submit(backend.kernels.compile, sources)
            with backend.gpu:
                made |= {run[0]: backend.operations(run, eager) for run in runs if run[0] not in made}
    return [made[run[0]] for run in runs]


def _shared_out(seconds: float, steps: list[Step]) -> list[float]:
    """The time of steps that ran as one, by the bytes of each."""
    sizes = [1 + sum(storage.nbytes for storage in step.reads() + step.writes()) for step in steps]
    return [seconds * size / sum(sizes) for size in sizes]


def _start_all(operations: Sequence[Placed], bases: list[int]) -> None:
    for placed in operations:
        placed.start(bases)


def _slots(storages: Sequence[Storage]) -> list[int]:
    return sorted({x.slot for x in storages if x.slot is not None and x.slot != SCRATCH})
