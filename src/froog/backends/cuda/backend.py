"""One NVIDIA GPU as a froog device."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from froog.backends.cuda import bundles, dialect, dlpack, fusions, load_library, nvrtc, routing
from froog.backends.cuda.blas import Blas
from froog.backends.cuda.dnn import Dnn
from froog.backends.cuda.driver import Gpu, check, cu
from froog.backends.cuda.memory import Allocation, Memory, span
from froog.backends.cuda.operations import Generated, HostCall, LibraryCall, Operation, copying, is_generated
from froog.backends.cuda.program import CudaProgram, Replay
from froog.backends.gpu import SCRATCH, step_launches
from froog.compiler.interface import Backend, DeviceBuffer, Layout, Program, Strided
from froog.compiler.plan import Call, Kernel, Plan, Step, Storage, View
from froog.core import primitives as P
from froog.core.devices import DeviceError, is_device_buffer
from froog.core.dtypes import DType
from froog.core.shapes import Buffer, Shape
from froog.support import strides as S

if TYPE_CHECKING:
    from froog.compiler.simplify import Builder
    from froog.transforms.graph import Graph, Node

_TF32 = ("none", "conv", "all")
_SPARSE = 1 << 20  # cells that a download may fetch in vain before gathering them on the device pays


class CudaBackend(Backend):
    most_column_sums = 3

    def __init__(self, index: int) -> None:
        self.tf32 = os.environ.get("FROOG_TF32") or "conv"
        if self.tf32 not in _TF32:
            raise DeviceError(f"cuda: FROOG_TF32 is {self.tf32!r}, but must be one of {', '.join(_TF32)}")
        gpu = self.gpu = Gpu(index)
        load_library("nvrtc")
        self.name = f"cuda:{index}" if index else "cuda"
        self.description = f"{gpu.name}, {gpu.total_bytes / 2**30:.0f} GiB"
        self.memory, self.kernels = Memory(gpu), nvrtc.Kernels(gpu)
        self.target, self.eager_target = (dialect.target(gpu.processors, x) for x in (True, False))

    @functools.cached_property
    def blas(self) -> Blas:
        return Blas(self.gpu)

    @functools.cached_property
    def dnn(self) -> Dnn:
        return Dnn(self.gpu)

    # Memory

    def allocate(self, size: int, dtype: DType) -> Allocation:
        return self.memory.allocate(size * dtype.itemsize)

    def upload(self, array: np.ndarray) -> Buffer:
        buffer = self.empty(array.shape, array.dtype)
        with self.gpu:
            self.memory.write(buffer.allocation.address, array)
        return buffer

    def download(self, buffer: Buffer) -> np.ndarray:
        low, high = span(buffer.shape, buffer.strides)
        if high - low > buffer.size + _SPARSE:
            buffer = self.compact(buffer)
        with self.gpu:
            return self.memory.read(_address(buffer), buffer.dtype, buffer.shape, buffer.strides)

    def compact(self, buffer: DeviceBuffer) -> DeviceBuffer:
        """A row-major copy."""
        source = View(Storage(buffer.size, buffer.dtype, 0), buffer.shape, buffer.strides)
        target = View(Storage(buffer.size, buffer.dtype, 1), buffer.shape, S.dense(buffer.shape))
        copy = self.empty(buffer.shape, buffer.dtype)
        if buffer.size:
            plan = Plan([source], [target], [], [copying(source, target.storage)], eager=True)
            self.build(plan).run([buffer, copy])
        return copy

    def synchronize(self) -> None:
        with self.gpu:
            self.memory.settle()
            self.gpu.wait()

    def peak_bytes(self) -> int:
        """The most memory that froog has held at once."""
        return self.memory.peak

    # Compiling

    def offers(self, call: Node) -> bool:
        return routing.offers(call, self.gpu.architecture)

    def rewrite(self, call: Node, build: Builder) -> Node | None:
        return routing.rewrite(call, build)

    def combine(self, graph: Graph) -> Graph:
        return fusions.combine(graph)

    def layout(self, call: Node, operands: Sequence[Strided]) -> Layout:
        return routing.layout(call, operands) or super().layout(call, operands)

    def schedule(self, plan: Plan) -> Plan:
        return bundles.hoist(plan)

    def build(self, plan: Plan) -> Program:
        return CudaProgram(self, plan) if plan.eager else Replay(self, plan)

    def operations(self, run: Sequence[Step], eager: bool) -> list[Operation]:
        """What performs an independent run. Eagerly, kernels serve other sizes, and nothing is tuned."""
        step, target = run[0], self.eager_target if eager else self.target
        if len(run) > 1:
            return [Generated(self.gpu, part) for part in bundles.launches(run, target, eager)]
        if is_generated(step):
            return [Generated(self.gpu, [launch]) for launch in step_launches(step, target, generic=eager)]
        assert isinstance(step, Call)
        if step.op is P.host:
            return [HostCall(self.memory, step)]
        if step.op is P.matmul:
            return [LibraryCall(step, self.blas.routine(step, self.tf32 == "all", not eager))]
        copies, call = _aligned(fusions.unpacked(step))
        operations = [operation for copy in copies for operation in self.operations([copy], eager)]
        return [*operations, LibraryCall(call, self.dnn.routine(call, self.tf32 != "none", not eager))]

    # Kernels of the user's

    def compile_user_kernel(self, source: str, name: str) -> Any:
        code = nvrtc.compile_source(source, self.gpu.architecture, options=())
        with self.gpu:
            status, function = cu.cuModuleGetFunction(check(cu.cuModuleLoadData(code)), name.encode())
        if status:
            raise DeviceError(f'compile_kernel: the source has no `extern "C" __global__` function {name!r}')
        return function

    def launch_user_kernel(
        self, kernel: Any, grid: Shape, group: Shape | None, buffers: Sequence[Any]
    ) -> None:
        group = group or (math.gcd(grid[0], 256), *[1] * (len(grid) - 1))
        if len(grid) > 3 or len(group) != len(grid) or any(b < 1 or a % b for a, b in zip(grid, group)):
            raise ValueError(f"execute_kernel: a grid of {grid} is not made of whole groups of {group}")
        values = [np.array(np.uint64(_address(x)) if is_device_buffer(x) else _number(x)) for x in buffers]
        table = np.array([value.ctypes.data for value in values], np.uintp)
        rest = (1,) * (3 - len(grid))
        sizes = (*(a // b for a, b in zip(grid, group)), *rest, *group, *rest)
        with self.gpu:
            check(cu.cuLaunchKernel(kernel, *sizes, 0, self.gpu.stream, table.ctypes.data, 0))

    # DLPack

    def dlpack_device(self) -> tuple[int, int]:
        return dlpack.CUDA, self.gpu.index

    def to_dlpack(self, buffer: Buffer, **options: Any) -> Any:
        return dlpack.export(self, buffer, **options)

    def from_dlpack(self, source: Any) -> Buffer:
        return dlpack.adopt(self, source)


def _address(buffer: DeviceBuffer) -> int:
    return buffer.allocation.address + buffer.offset * buffer.dtype.itemsize


def _number(value: Any) -> np.generic:
    if isinstance(value, np.generic):
        return value
    if isinstance(value, (int, float)):
        return np.int32(value) if isinstance(value, int) else np.float32(value)
    raise TypeError(
        f"execute_kernel: arguments are buffers on the device or numbers, not {type(value).__name__}"
    )


def _aligned(call: Call) -> tuple[list[Kernel], Call]:
    """cuDNN cannot read a slice that starts at an odd address, so it gets a copy in scratch memory."""
    copies, inputs, used = [], [], 0
    for view in call.inputs:
        dtype, order = view.storage.dtype, S.order_of(view.shape, view.strides)
        if view.offset * dtype.itemsize % dialect.ALIGNMENT:
            storage = Storage(math.prod(view.shape), dtype, SCRATCH, used)
            used += storage.nbytes + -storage.nbytes % 256
            copies.append(copying(view, storage, order))
            view = View(storage, view.shape, S.dense(view.shape, order))
        inputs.append(view)
    return copies, replace(call, inputs=inputs)
