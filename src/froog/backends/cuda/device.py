"""One NVIDIA GPU's memory, copies and loaded code. Device memory is known by its address."""

from __future__ import annotations

import math
import os
from collections import deque
from typing import Any

import numpy as np

from froog.backends.cuda import dialect, nvrtc
from froog.backends.cuda.driver import Gpu, check, cu
from froog.backends.cuda.installation import load_library
from froog.backends.gpu.backend import GpuBackend
from froog.compiler.interface import DeviceBuffer
from froog.core.devices import DeviceError
from froog.core.shapes import Shape

_TF32 = ("none", "conv", "all")
_MIB = 1 << 20
_INLINE = 64 << 10  # bytes; the driver puts a copy up to this size into the stream itself, without waiting
_CHUNK, _CHUNKS = 4 * _MIB, 8  # pinned memory for larger uploads
_UNLIMITED = 1 << 80  # bytes; it is `create` that refuses what does not fit


class OutOfMemoryError(DeviceError, MemoryError):
    """The GPU has no room for a tensor. Nothing is lost: free some tensors and go on."""


class CudaDevice(GpuBackend):
    user_kernel_type = cu.CUfunction

    def __init__(self, index: int) -> None:
        self.tf32 = os.environ.get("FROOG_TF32") or "conv"
        if self.tf32 not in _TF32:
            raise DeviceError(f"cuda: FROOG_TF32 is {self.tf32!r}, but must be one of {', '.join(_TF32)}")
        gpu = self.gpu = Gpu(index)
        load_library("nvrtc")
        self.description = f"{gpu.name}, {gpu.total_bytes / 2**30:.0f} GiB"
        self.code = nvrtc.Kernels(gpu)
        self.libraries: dict[type, Any] = {}
        self.returned: list[object] = []  # the owners of memory that was shared with another library
        self._chunks: deque[tuple[int, np.ndarray, Any]] = deque()
        super().__init__(f"cuda:{index}" if index else "cuda", dialect.target(gpu.processors), _UNLIMITED)

    def library(self, kind: type) -> Any:
        """This GPU's handle on one of NVIDIA's libraries, which take seconds to load."""
        if kind not in self.libraries:
            self.libraries[kind] = kind(self.gpu)
        return self.libraries[kind]

    def create(self, nbytes: int) -> int:
        gpu, full = self.gpu, cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY
        with gpu:
            self.settle()
            result = cu.cuMemAlloc(nbytes) if nbytes <= gpu.total_bytes else (full,)
            if result[0] == full:
                self.pool.clear()
                result = cu.cuMemAlloc(nbytes) if nbytes <= gpu.total_bytes else (full,)
            if result[0] == full:
                free, total = check(cu.cuMemGetInfo())
                raise OutOfMemoryError(
                    f"cuda: out of memory: {_amount(nbytes)} was asked for, and {_amount(free)} of the "
                    f"{gpu.name}'s {_amount(total)} is free; froog's tensors and programs hold "
                    f"{_amount(self.pool.reserved)}. Use a smaller batch, or let go of tensors"
                )
        return int(check(result))

    def destroy(self, memory: int) -> None:
        with self.gpu:
            check(cu.cuStreamSynchronize(self.gpu.stream))
            check(cu.cuMemFree(memory))

    def settle(self, at_least: int = 1) -> None:
        """Let go of shared memory that is no longer in use here, if that many pieces are worth a wait."""
        if (count := len(self.returned)) >= at_least:
            check(cu.cuCtxSynchronize())
            del self.returned[:count]

    def write(self, memory: int, offset: int, data: np.ndarray) -> None:
        address, stream = memory + offset, self.gpu.stream
        with self.gpu:
            if data.size <= _INLINE:
                check(cu.cuMemcpyHtoDAsync(address, data.ctypes.data, data.size, stream))
                return
            for start in range(0, data.size, _CHUNK):
                part = data[start : start + _CHUNK]
                source, pinned, copied = chunk = self._idle_chunk()
                self._chunks.append(chunk)
                pinned[: part.size] = part
                check(cu.cuMemcpyHtoDAsync(address + start, source, part.size, stream))
                check(cu.cuEventRecord(copied, stream))

    def _idle_chunk(self) -> tuple[int, np.ndarray, Any]:
        """Pinned memory that no copy is still reading."""
        chunks = self._chunks
        if len(chunks) < _CHUNKS and (not chunks or cu.cuEventQuery(chunks[0][2])[0]):
            return *self.gpu.pinned(_CHUNK), check(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        check(cu.cuEventSynchronize(chunks[0][2]))
        return chunks.popleft()

    def read(self, memory: int, offset: int, nbytes: int) -> np.ndarray:
        data = np.empty(nbytes, np.uint8)
        with self.gpu:
            check(cu.cuMemcpyDtoHAsync(data.ctypes.data, memory + offset, nbytes, self.gpu.stream))
            check(cu.cuStreamSynchronize(self.gpu.stream))
        return data

    def raise_failure(self) -> None:
        self.gpu.raise_fault()

    def synchronize(self) -> None:
        self.check_process()
        with self.gpu:
            self.settle()
            check(cu.cuStreamSynchronize(self.gpu.stream))
        self.raise_failure()

    # Kernels of the user's

    def compile_user_kernel(self, source: str, name: str) -> Any:
        code = nvrtc.compile_source(source, self.gpu.architecture, options=())
        with self.gpu:
            status, function = cu.cuModuleGetFunction(check(cu.cuModuleLoadData(code)), name.encode())
        if status:
            raise DeviceError(f'compile_kernel: the source has no `extern "C" __global__` function {name!r}')
        return function

    def user_buffer(self, buffer: DeviceBuffer) -> np.generic:
        return np.uint64(address_of(buffer))

    def start_user_kernel(self, kernel: Any, grid: Shape, group: Shape | None, arguments: list[Any]) -> None:
        group = group or (math.gcd(grid[0], 256), *[1] * (len(grid) - 1))
        if len(group) != len(grid) or any(a % b for a, b in zip(grid, group)):
            raise ValueError(f"execute_kernel: a grid of {grid} is not made of whole groups of {group}")
        values = [np.array(argument) for argument in arguments]
        table = np.array([value.ctypes.data for value in values], np.uintp)
        rest = (1,) * (3 - len(grid))
        sizes = (*(a // b for a, b in zip(grid, group)), *rest, *group, *rest)
        with self.gpu:
            check(cu.cuLaunchKernel(kernel, *sizes, 0, self.gpu.stream, table.ctypes.data, 0))


def address_of(buffer: DeviceBuffer) -> int:
    return buffer.allocation.memory + buffer.offset * buffer.dtype.itemsize


def _amount(nbytes: int) -> str:
    return f"{nbytes / (1 << 30):,.2f} GiB" if nbytes >= 1 << 30 else f"{nbytes / _MIB:.1f} MiB"
