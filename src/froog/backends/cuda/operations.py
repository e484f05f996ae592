"""The things that a program puts on the stream, and the walker that makes them."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

from froog.backends.cuda import bundles, dialect
from froog.backends.cuda.device import CudaDevice
from froog.backends.cuda.driver import Arguments, Gpu, check, cu
from froog.backends.cuda.tuning import Routine
from froog.backends.gpu.bundles import independent_runs
from froog.backends.gpu.launch import Launch
from froog.backends.gpu.walker import GpuWalker
from froog.backends.paired import as_pairs
from froog.backends.walker import SCRATCH, HostCall
from froog.compiler import index as ix
from froog.compiler.formulas import Formulas
from froog.compiler.interface import DeviceBuffer
from froog.compiler.plan import Call, Kernel, Plan, Step, Storage, Store, View
from froog.core import dtypes
from froog.support import strides as S


class CudaWalker(GpuWalker):
    """Its launches are `Operation`s. An entry of the table may also give plain `Launch`es."""

    def __init__(self, backend: CudaDevice, eager: bool, steady: bool = False) -> None:
        target = dialect.target(backend.gpu.processors, not eager, backend.gpu.shared_bytes)
        super().__init__(replace(target, steady=steady), eager or steady)
        self.backend = backend

    def runs(self, steps: Sequence[Step]) -> list[list[Step]]:
        return independent_runs(steps)

    def generate(self, *kernels: Kernel) -> list[Any]:
        if len(kernels) == 1:
            return super().generate(*kernels)
        parts = bundles.launches(kernels, self.target, self.generic)
        return [Generated(self.backend.gpu, part) for part in parts]

    def launches(self, run: list[Any]) -> list[Any]:
        return [self._operation(launch) for launch in super().launches(run)]

    def _operation(self, launch: Any) -> Operation:
        if isinstance(launch, Operation):
            return launch
        if isinstance(launch, Launch):
            return Generated(self.backend.gpu, [launch])
        return OnHost(self.backend, launch.call)


class Operation(ABC):
    operands: Sequence[tuple[Storage, int]]  # each with an offset in cells
    places: list[tuple[int, int]]  # for each operand its slot and the bytes from there; the program sets them
    written: set[Storage]
    aligned: Collection[Storage] = ()  # those that must start at multiples of `dialect.ALIGNMENT`

    @abstractmethod
    def start(self, addresses: list[int]) -> None:
        """Queue the work, given the address of each operand."""


class Generated(Operation):
    """One kernel, for one launch or for several that are independent and have equally many threads."""

    def __init__(self, gpu: Gpu, launches: Sequence[Launch]) -> None:
        self.source, values = dialect.kernel(launches, gpu.fault_address)
        self.operands = [(storage, 0) for launch in launches for storage in launch.buffers]
        self.written = {storage for launch in launches for storage in launch.written}
        self.aligned = [storage for launch in launches if launch.vectors for storage in launch.buffers]
        self._arguments, self._pointers = Arguments(values), slice(len(self.operands))
        groups, first = sum(launch.groups for launch in launches), launches[0]
        self._how = gpu.early_launch(groups, first.threads, first.unnamed_shared_bytes)

    def adopt(self, function: Any) -> None:
        """Called once all of a program's kernels are compiled."""
        self.function = function
        if nbytes := self._how.sharedMemBytes:
            limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            check(cu.cuFuncSetAttribute(function, limit, nbytes))

    def start(self, addresses: list[int]) -> None:
        self._arguments.values[self._pointers] = addresses
        result = cu.cuLaunchKernelEx(self._how, self.function, self._arguments.address, 0)
        if result[0]:
            check(result)


class LibraryCall(Operation):
    """A call of cuBLASLt, cuDNN or cuFFT. The operands are its inputs, its outputs and its workspace."""

    def __init__(self, call: Call, find_routine: Callable[[], Routine]) -> None:
        copies = [view.storage for view in call.inputs if view.storage.slot == SCRATCH]
        used = max((copy.offset + copy.nbytes for copy in copies), default=0)
        self._workspace = Storage(0, dtypes.uint8, SCRATCH, used + -used % 256)
        self.operands = [(view.storage, view.offset) for view in call.inputs + call.outputs]
        self.operands.append((self._workspace, 0))
        self.written = {self._workspace, *(view.storage for view in call.outputs)}
        self.aligned = [storage for storage, _ in self.operands]
        self._find_routine = find_routine

    def plan(self) -> None:
        self._routine = self._find_routine()
        self._workspace.size = self._routine.workspace_bytes

    def start(self, addresses: list[int]) -> None:
        self._routine.start(addresses)


class OnHost(HostCall, Operation):
    """It waits for the GPU, and cannot be part of a graph."""

    def __init__(self, backend: CudaDevice, call: Call) -> None:
        super().__init__(call)
        self.operands = [(view.storage, view.offset) for view in call.inputs + call.outputs]
        self.written = {view.storage for view in call.outputs}
        self._backend = backend

    def start(self, addresses: list[int]) -> None:
        enqueue = getattr(self.function, "enqueue", None)  # a collective may stay on the GPU
        if not (enqueue and enqueue(self._backend.gpu, *addresses)):
            self._backend.call_host(self, [(address, 0) for address in addresses])


def copying(source: View, target: Storage, order: S.Order | None = None) -> Kernel:
    """A kernel that fills `target` with the cells of `source`, by default row-major."""
    at = ix.position(target.size)
    cell = ix.unravel(at, source.shape, order or range(len(source.shape)))
    index = ix.combine(cell, source.strides, source.offset)
    value = Formulas().make("load", target.dtype, value=source.storage, index=index)
    return Kernel(target.size, stores=[Store(target, at, value)])


def aligned(call: Call, walker: CudaWalker, always: bool = False) -> tuple[list[Any], Call]:
    """cuDNN cannot read a slice that starts at an odd address, so it gets a copy in scratch memory."""
    copies, inputs, used = [], [], 0
    for view in call.inputs:
        dtype, order = view.storage.dtype, S.order_of(view.shape, view.strides)
        if always or view.offset * dtype.itemsize % dialect.ALIGNMENT:
            storage = Storage(math.prod(view.shape), dtype, SCRATCH, used)
            used += storage.nbytes + -storage.nbytes % 256
            copies += walker.generate(copying(view, storage, order))
            view = View(storage, view.shape, S.dense(view.shape, order))
        inputs.append(view)
    return copies, replace(call, inputs=inputs)


def compacted(buffer: DeviceBuffer) -> DeviceBuffer:
    """A row-major copy."""
    copy, buffer = buffer.backend.empty(buffer.shape, buffer.dtype), as_pairs(buffer)
    source = View(Storage(buffer.size, buffer.dtype, 0), buffer.shape, buffer.strides)
    target = View(Storage(buffer.size, buffer.dtype, 1), buffer.shape, S.dense(buffer.shape))
    if buffer.size:
        plan = Plan([source], [target], [], [copying(source, target.storage)], eager=True)
        buffer.backend.build(plan).run([buffer, as_pairs(copy)])
    return copy
