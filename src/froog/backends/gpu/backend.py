"""All of a GPU back end that does not depend on its driver. A subclass fills in the abstract methods."""

from __future__ import annotations

import os
import threading
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from froog.backends.gpu import calls
from froog.backends.gpu.launch import Launch, Target
from froog.backends.gpu.memory import Allocation, Pool, span
from froog.backends.gpu.program import Command, GpuProgram
from froog.compiler.interface import Backend, DeviceBuffer, Layout, Program, Strided
from froog.compiler.plan import Kernel, Plan
from froog.compiler.simplify import Builder
from froog.core import reference
from froog.core.devices import DeviceError
from froog.core.dtypes import DType
from froog.core.shapes import Buffer, Shape
from froog.support import strides as S
from froog.transforms.graph import Node

# What a kernel's `check_index` leaves about the first bad index.
_FAILURE = np.dtype([("failed", "i4"), ("wraps", "i4"), ("value", "i8"), ("size", "i8")])


class GpuBackend(Backend):
    user_kernel_type: type  # of what `compile_user_kernel` returns

    def __init__(self, name: str, target: Target, largest: int) -> None:
        """`largest` is the most bytes that one buffer can have."""
        self.name, self.target = name, target
        self.pool = Pool(self.create, self.destroy, largest)
        self.lock = threading.RLock()  # held from binding a command to submitting it
        self.may_have_failed = False
        self._process = os.getpid()
        self.failure = self.pool.take(_FAILURE.itemsize)
        self.write(self.failure.memory, 0, np.zeros(_FAILURE.itemsize, np.uint8))

    # What a driver provides. Offsets are in bytes, and everything happens in the order that it was asked.

    @abstractmethod
    def create(self, nbytes: int) -> Any:
        """New device memory."""

    @abstractmethod
    def destroy(self, memory: Any) -> None: ...

    @abstractmethod
    def write(self, memory: Any, offset: int, data: np.ndarray) -> None:
        """`data` is bytes, which the caller may change as soon as this returns."""

    @abstractmethod
    def read(self, memory: Any, offset: int, nbytes: int) -> np.ndarray:
        """Wait, and return a writable copy."""

    @abstractmethod
    def source(self, launch: Launch) -> str:
        """The whole kernel."""

    @abstractmethod
    def commands(self, launches: Sequence[Launch]) -> list[Command]:
        """Compile what is new among these."""

    @abstractmethod
    def submit(self, commands: Sequence[Any]) -> None: ...

    @abstractmethod
    def start_user_kernel(self, kernel: Any, grid: Shape, group: Shape | None, arguments: list[Any]) -> None:
        """Each argument is device memory or a NumPy scalar."""

    def cell(self, dtype: DType) -> DType:
        """The type that memory holds for `dtype`. One that the device cannot support is a DeviceError."""
        return dtype

    # The contract of `Backend`

    def allocate(self, size: int, dtype: DType) -> Allocation:
        return self.reserve(size * self.cell(dtype).itemsize)

    def reserve(self, nbytes: int) -> Allocation:
        self.check_process()
        if nbytes > self.pool.largest:
            raise DeviceError(
                f"{self.name}: {nbytes:,} bytes are needed in one piece, but {self.description} allows "
                f"{self.pool.largest:,}; use smaller tensors or batches, or another device"
            )
        return self.pool.take(nbytes)

    def upload(self, array: np.ndarray) -> Buffer:
        allocation = self.allocate(array.size, array.dtype)
        self.fill(allocation, 0, array)
        return DeviceBuffer(self, allocation, array.shape, array.dtype, S.dense(array.shape))

    def fill(self, allocation: Allocation, first: int, array: np.ndarray) -> None:
        """Write `array`, row-major, from cell `first` on."""
        cells = np.ascontiguousarray(array, self.cell(array.dtype)).reshape(-1)
        if cells.size:
            self.write(allocation.memory, first * cells.itemsize, cells.view(np.uint8))

    def download(self, buffer: Any) -> np.ndarray:
        self.check_process()
        self.raise_failure()
        if buffer.size == 0:
            return np.zeros(buffer.shape, buffer.dtype)
        cell, cells = self.cell(buffer.dtype), span(buffer.shape, buffer.strides)
        start = (buffer.offset + cells.start) * cell.itemsize
        data = self.read(buffer.allocation.memory, start, len(cells) * cell.itemsize)
        strides = [stride * cell.itemsize for stride in buffer.strides]
        view = np.ndarray(buffer.shape, cell, data, -cells.start * cell.itemsize, strides)
        return view.astype(buffer.dtype, order="C", copy=False)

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

    def check_process(self) -> None:
        if os.getpid() != self._process:
            raise DeviceError(
                f"{self.name} was opened before this process was forked, and its driver does not survive "
                "that; start workers with multiprocessing.get_context('spawn'), or use the CPU in them"
            )

    def rewrite(self, call: Node, build: Builder) -> Node | None:
        return calls.rewrite(call, build)

    def layout(self, call: Node, operands: Sequence[Strided]) -> Layout:
        return calls.layout(call) or super().layout(call, operands)

    def build(self, plan: Plan) -> Program:
        self.check_process()
        for step in plan.setup + plan.steps:
            kernel = step if isinstance(step, Kernel) else step.epilogue
            for expr in kernel.expressions() if kernel else ():
                self.cell(expr.dtype)  # refuses a type even if fusion keeps it out of memory
        return GpuProgram(self, plan)

    def launch_user_kernel(
        self, kernel: Any, grid: Shape, group: Shape | None, buffers: Sequence[Any]
    ) -> None:
        if not isinstance(kernel, self.user_kernel_type):
            raise DeviceError(
                f"execute_kernel: the kernel must come from compile_kernel on {self.name}, "
                f"but it is a {type(kernel).__name__}"
            )
        for name, sizes, least in (("grid", grid, 0), ("group", group or (1,), 1)):
            if not 1 <= len(sizes) <= 3 or not all(least <= size < 2**32 for size in sizes):
                raise DeviceError(
                    f"execute_kernel: the {name} must be one to three sizes from {least} to 2**32 - 1, "
                    f"not {sizes}"
                )
        self.start_user_kernel(kernel, grid, group, [self.user_argument(value) for value in buffers])

    def user_argument(self, value: Any) -> Any:
        """The memory of a buffer, or a number as a NumPy scalar."""
        if isinstance(value, np.generic):
            return value.astype(self.cell(value.dtype))
        if isinstance(value, (int, float)):
            return np.int32(value) if isinstance(value, int) else np.float32(value)
        if not isinstance(value, DeviceBuffer) or value.backend is not self:
            raise DeviceError(
                f"execute_kernel: arguments are numbers or buffers on {self.name}, as from upload_tensor, "
                f"not {type(value).__name__}"
            )
        if value.offset or not S.is_dense(value.shape, value.strides):
            raise DeviceError(
                f"execute_kernel: {value} is a sliced, transposed or channels-last view; "
                "pass upload_tensor(download_tensor(buffer)) instead"
            )
        return value.allocation.memory
