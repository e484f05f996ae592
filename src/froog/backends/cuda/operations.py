"""The things that a program puts on the stream."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from froog.backends.cuda import dialect
from froog.backends.cuda.driver import Arguments, Gpu, check, cu
from froog.backends.gpu import SCRATCH, Launch
from froog.compiler import index as ix
from froog.compiler.formulas import Formulas
from froog.compiler.plan import Call, Kernel, Step, Storage, Store, View
from froog.core import dtypes
from froog.core import primitives as P
from froog.support import strides as S

if TYPE_CHECKING:
    from froog.backends.cuda.memory import Memory
    from froog.backends.cuda.tuning import Routine


class Operation(ABC):
    operands: Sequence[tuple[Storage, int]]  # each with an offset in cells
    written: set[Storage]
    aligned: Collection[Storage] = ()  # those that must start at multiples of `dialect.ALIGNMENT`

    @abstractmethod
    def start(self, addresses: list[int]) -> None:
        """Queue the work, given the address of each operand."""


class Generated(Operation):
    """One kernel, for one launch or for several that are independent and have equally many threads."""

    function: Any  # set once all of a program's kernels are compiled

    def __init__(self, gpu: Gpu, launches: Sequence[Launch]) -> None:
        self.source, values = dialect.kernel(launches, gpu.fault_address)
        self.operands = [(storage, 0) for launch in launches for storage in launch.buffers]
        self.written = {storage for launch in launches for storage in launch.written}
        self.aligned = [storage for launch in launches if launch.vectors for storage in launch.buffers]
        self._arguments, self._pointers = Arguments(values), slice(len(self.operands))
        self._how = gpu.early_launch(sum(launch.groups for launch in launches), launches[0].threads)

    def start(self, addresses: list[int]) -> None:
        self._arguments.values[self._pointers] = addresses
        result = cu.cuLaunchKernelEx(self._how, self.function, self._arguments.address, 0)
        if result[0]:
            check(result)


class LibraryCall(Operation):
    """A call of cuBLASLt or cuDNN. The operands are its inputs, its outputs and its workspace."""

    def __init__(self, call: Call, routine: Routine) -> None:
        copies = [view.storage for view in call.inputs if view.storage.slot == SCRATCH]
        used = max((copy.offset + copy.nbytes for copy in copies), default=0)
        workspace = Storage(routine.workspace_bytes, dtypes.uint8, SCRATCH, used + -used % 256)
        self.operands = [(view.storage, view.offset) for view in call.inputs + call.outputs]
        self.operands.append((workspace, 0))
        self.written = {workspace, *(view.storage for view in call.outputs)}
        self.aligned = [storage for storage, _ in self.operands]
        self._routine = routine

    def start(self, addresses: list[int]) -> None:
        self._routine.start(addresses)


class HostCall(Operation):
    """Python code in the middle of a program. It waits for the GPU, and cannot be part of a graph."""

    def __init__(self, memory: Memory, call: Call) -> None:
        self.operands = [(view.storage, view.offset) for view in call.inputs + call.outputs]
        self.written = {view.storage for view in call.outputs}
        self._memory, self._call = memory, call

    def start(self, addresses: list[int]) -> None:
        call = self._call
        enqueue = getattr(call.params["function"], "enqueue", None)  # a collective may stay on the GPU
        if enqueue and enqueue(self._memory.gpu, *addresses):
            return
        arrays = [
            self._memory.read(address, view.storage.dtype, view.shape, view.strides)
            for address, view in zip(addresses, call.inputs)
        ]
        for address, view, value in zip(
            addresses[len(arrays) :], call.outputs, call.params["function"](*arrays)
        ):
            self._memory.write(address, np.asarray(value, view.storage.dtype).reshape(view.shape))


def is_generated(step: Step) -> bool:
    return isinstance(step, Kernel) or step.op is P.argsort or step.params["layout"].epilogue


def copying(source: View, target: Storage, order: S.Order | None = None) -> Kernel:
    """A kernel that fills `target` with the cells of `source`, by default row-major."""
    at = ix.position(target.size)
    cell = ix.unravel(at, source.shape, order or range(len(source.shape)))
    index = ix.combine(cell, source.strides, source.offset)
    value = Formulas().make("load", target.dtype, value=source.storage, index=index)
    return Kernel(target.size, stores=[Store(target, at, value)])
