"""All of a GPU back end that does not depend on its driver. A subclass fills in the abstract methods."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from froog.backends.gpu.kernels import KERNELS
from froog.backends.gpu.launch import Target
from froog.backends.gpu.memory import Allocation, Pool, span
from froog.backends.walker import HostCall
from froog.compiler.interface import Backend, DeviceBuffer
from froog.compiler.plan import Arena, View
from froog.core.devices import DeviceError
from froog.core.dtypes import DType
from froog.core.shapes import Buffer, Shape
from froog.support import strides as S

Place = tuple[Any, int]  # device memory, and the number of a cell in it


class GpuBackend(Backend):
    kernels = KERNELS
    user_kernel_type: type  # of what `compile_user_kernel` returns

    def __init__(self, name: str, target: Target, largest: int) -> None:
        """`largest` is the most bytes that one buffer can have."""
        self.name, self.target = name, target
        self.pool = Pool(self.create, self.destroy, largest)
        self._process = os.getpid()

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
    def raise_failure(self) -> None:
        """Raise the IndexError of any kernel that has met a bad index. The device has just been read."""

    @abstractmethod
    def start_user_kernel(self, kernel: Any, grid: Shape, group: Shape | None, arguments: list[Any]) -> None:
        """Each argument is a NumPy scalar, or what `user_buffer` made of a buffer."""

    def cell(self, dtype: DType) -> DType:
        """The type that memory holds for `dtype`. One that the device cannot support is a DeviceError."""
        return dtype

    # Memory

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

    def share(self, arena: Arena, nbytes: int) -> Allocation:
        """Memory that a program may keep. It grows in leaps only while there is plenty."""
        return arena.at_least(nbytes, self.reserve, 1.5 if nbytes < self.pool.largest // 8 else 1.0)

    def peak_bytes(self) -> int:
        """The most memory that froog has held at once."""
        return self.pool.peak

    def upload(self, array: np.ndarray) -> Buffer:
        buffer = self.empty(array.shape, array.dtype)
        self.fill(buffer.allocation.memory, 0, array)
        return buffer

    def download(self, buffer: Any) -> np.ndarray:
        return self.fetch(buffer.allocation.memory, buffer.offset, buffer.dtype, buffer.shape, buffer.strides)

    def fill(self, memory: Any, first: int, array: np.ndarray) -> None:
        """Write `array`, row-major, from cell `first` on."""
        cells = np.ascontiguousarray(array, self.cell(array.dtype)).reshape(-1)
        if cells.size:
            self.write(memory, first * cells.itemsize, cells.view(np.uint8))

    def fetch(self, memory: Any, first: int, dtype: DType, shape: Shape, strides: Shape) -> np.ndarray:
        """A row-major copy of the view that starts at cell `first`."""
        cell, cells = self.cell(dtype), span(shape, strides)
        if not cells:
            self.synchronize()
            return np.zeros(shape, dtype)
        self.check_process()
        data = self.read(memory, (first + cells.start) * cell.itemsize, len(cells) * cell.itemsize)
        self.raise_failure()
        steps = [stride * cell.itemsize for stride in strides]
        view = np.ndarray(shape, cell, data, -cells.start * cell.itemsize, steps)
        return view.astype(dtype, order="C", copy=False)

    def call_host(self, host: HostCall, places: Sequence[Place]) -> None:
        """`places` tells where each of the call's inputs starts, and then each of its outputs."""
        inputs: list[View] = host.call.inputs
        arrays = [self.fetch(*at, x.storage.dtype, x.shape, x.strides) for at, x in zip(places, inputs)]
        for at, result in zip(places[len(inputs) :], host.results(arrays)):
            self.fill(*at, result)

    def check_process(self) -> None:
        if os.getpid() != self._process:
            raise DeviceError(
                f"{self.name} was opened before this process was forked, and its driver does not survive "
                "that; start workers with multiprocessing.get_context('spawn'), or use the CPU in them"
            )

    # Kernels of the user's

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
        if isinstance(value, np.generic):
            return value.astype(self.cell(value.dtype))
        if isinstance(value, (int, float)):
            return np.int32(value) if isinstance(value, int) else np.float32(value)
        if not isinstance(value, DeviceBuffer) or value.backend is not self:
            raise DeviceError(
                f"execute_kernel: arguments are numbers or buffers on {self.name}, as from upload_tensor, "
                f"not {type(value).__name__}"
            )
        return self.user_buffer(value)

    def user_buffer(self, buffer: DeviceBuffer) -> Any:
        if buffer.offset or not S.is_dense(buffer.shape, buffer.strides):
            raise DeviceError(
                f"execute_kernel: {buffer} is a sliced, transposed or channels-last view; "
                "pass upload_tensor(download_tensor(buffer)) instead"
            )
        return buffer.allocation.memory
