"""Device memory, kept for reuse, and copies to and from it."""

from __future__ import annotations

import heapq
from collections import defaultdict, deque
from typing import Any

import numpy as np

from froog.backends.cuda.driver import Gpu, check, cu
from froog.core.devices import DeviceError
from froog.core.dtypes import DType
from froog.core.shapes import Shape
from froog.support import strides as S

_MIB = 1 << 20
_INLINE = 64 << 10  # bytes; the driver puts a copy up to this size into the stream itself, without waiting
_CHUNK, _CHUNKS = 4 * _MIB, 8  # pinned memory for larger uploads


class OutOfMemoryError(DeviceError, MemoryError):
    """The GPU has no room for a tensor. Nothing is lost: free some tensors and go on."""


class Allocation:
    """Memory that returns to its pool when the last buffer lets go of it."""

    __slots__ = ("address", "pool", "__weakref__")

    def __init__(self, address: int, pool: list[int]) -> None:
        self.address, self.pool = address, pool

    def __del__(self, push: Any = heapq.heappush) -> None:  # the default outlives the module, at exit
        push(self.pool, self.address)


class Loan:
    """Memory shared with another library. Its `owner` is let go only once every stream has finished."""

    __slots__ = ("address", "owner", "returned", "__weakref__")

    def __init__(self, address: int, owner: object, returned: list[object]) -> None:
        self.address, self.owner, self.returned = address, owner, returned

    def __del__(self) -> None:
        self.returned.append(self.owner)


class Memory:
    """With one stream, freed memory can be reused at once: what is queued for it runs first.

    Each pool gives out its lowest address, so a training loop soon repeats its addresses exactly.
    """

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self.reserved = self.peak = 0  # bytes taken from the driver
        self.returned: list[object] = []
        self._pools: defaultdict[int, list[int]] = defaultdict(list)
        self._chunks: deque[tuple[int, np.ndarray, Any]] = deque()

    def allocate(self, nbytes: int) -> Allocation:
        # Sizes go up in steps of at most an eighth, so that similar tensors share a pool.
        step = 512 if nbytes <= 4096 else min(1 << (nbytes.bit_length() - 4), 2 * _MIB)
        size = -(-nbytes // step) * step or step
        pool = self._pools[size]
        try:
            return Allocation(heapq.heappop(pool), pool)
        except IndexError:
            pass
        with self.gpu:
            self.settle()
            return Allocation(self._reserve(size), pool)

    def _reserve(self, size: int) -> int:
        full = cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY
        result = cu.cuMemAlloc(size) if size <= self.gpu.total_bytes else (full,)
        if result[0] == full:
            self.release()
            result = cu.cuMemAlloc(size) if size <= self.gpu.total_bytes else (full,)
        if result[0] == full:
            free, total = check(cu.cuMemGetInfo())
            raise OutOfMemoryError(
                f"cuda: out of memory: {_amount(size)} was asked for, and {_amount(free)} of the "
                f"{self.gpu.name}'s {_amount(total)} is free; froog's tensors and programs hold "
                f"{_amount(self.reserved)}. Use a smaller batch, or let go of tensors"
            )
        address = int(check(result))
        self.reserved += size
        self.peak = max(self.peak, self.reserved)
        return address

    def settle(self, at_least: int = 1) -> None:
        """Let go of shared memory that is no longer in use here, if that many pieces are worth a wait."""
        if (count := len(self.returned)) >= at_least:
            check(cu.cuCtxSynchronize())
            del self.returned[:count]

    def release(self) -> None:
        """Give all unused memory back to the driver."""
        check(cu.cuStreamSynchronize(self.gpu.stream))
        for size, pool in list(self._pools.items()):
            while pool:
                check(cu.cuMemFree(pool.pop()))
                self.reserved -= size

    def write(self, address: int, array: np.ndarray) -> None:
        """Start copying `array` there, row-major. The array may change as soon as this returns."""
        data, stream = np.ascontiguousarray(array).reshape(-1).view(np.uint8), self.gpu.stream
        if data.size <= _INLINE:
            if data.size:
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

    def read(self, address: int, dtype: DType, shape: Shape, strides: Shape) -> np.ndarray:
        """A row-major copy of the strided cells whose first is at `address`."""
        low, high = span(shape, strides)
        cells = np.empty(high - low, dtype)
        if cells.size:
            source = address + low * dtype.itemsize
            check(cu.cuMemcpyDtoHAsync(cells.ctypes.data, source, cells.nbytes, self.gpu.stream))
        self.gpu.wait()
        if not cells.size or S.is_dense(shape, strides):
            return cells.reshape(shape)
        steps = [stride * dtype.itemsize for stride in strides]
        return np.ndarray(shape, dtype, cells.view(np.uint8), -low * dtype.itemsize, steps).copy()


def span(shape: Shape, strides: Shape) -> tuple[int, int]:
    """The range of cells that a view reaches, counted from its first."""
    if 0 in shape:
        return 0, 0
    reach = [(size - 1) * stride for size, stride in zip(shape, strides)]
    return sum(far for far in reach if far < 0), sum(far for far in reach if far > 0) + 1


def _amount(nbytes: int) -> str:
    return f"{nbytes / (1 << 30):,.2f} GiB" if nbytes >= 1 << 30 else f"{nbytes / _MIB:.1f} MiB"
