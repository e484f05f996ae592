"""Fixed places for the buffers that a program cannot use where they are."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from froog.backends.cuda import nvrtc
from froog.backends.cuda.driver import Arguments, check, cu
from froog.backends.cuda.memory import Allocation, span
from froog.compiler.plan import View
from froog.dispatch import Buffer

if TYPE_CHECKING:
    from froog.backends.cuda.backend import CudaBackend

_WORDS = 3 * 16  # in the argument of courier.cu
_THREADS = 256


class Place(NamedTuple):
    """Where a slot's copy lies. Its cells take `nbytes` from `low` bytes after `address`, its first."""

    slot: int
    address: int
    low: int
    nbytes: int
    itemsize: int
    allocation: Allocation


class Staging:
    """Copies buffers in before a run and out after it. All the small ones go in one launch each way."""

    def __init__(self, backend: CudaBackend) -> None:
        self.memory, self.stream = backend.memory, backend.gpu.stream
        self.most_groups = 4 * backend.gpu.processors
        self.addresses: dict[int, int] = {}  # by slot
        self.incoming: list[Place] = []
        self.outgoing: list[Place] = []
        (self._courier,) = backend.kernels.load([nvrtc.source_file("courier.cu")])
        self._arguments = Arguments([0] * _WORDS)

    def add(self, slot: int, view: View, is_input: bool, is_written: bool) -> None:
        itemsize = view.storage.dtype.itemsize
        low, high = (cells * itemsize for cells in span(view.shape, view.strides))
        before = -(low // 256) * 256  # so that the first cell is aligned, even with negative strides
        allocation = self.memory.allocate(before + high)
        self.addresses[slot] = allocation.address + before
        place = Place(slot, self.addresses[slot], low, high - low, itemsize, allocation)
        self.incoming += [place] * is_input
        self.outgoing += [place] * is_written

    def bring(self, buffers: Sequence[Buffer]) -> None:
        words: list[int] = []
        for slot, address, low, nbytes, itemsize, _ in self.incoming:
            buffer = buffers[slot]
            if type(buffer) is not np.ndarray:
                words += address + low, buffer.allocation.address + buffer.offset * itemsize + low, nbytes
            elif nbytes <= 8:  # learning rates, step counts and random keys
                words += address, int.from_bytes(buffer.tobytes(), "little"), -nbytes
            else:
                self.memory.write(address, buffer)
        self._send(words)

    def deliver(self, buffers: Sequence[Buffer]) -> None:
        words: list[int] = []
        for slot, address, low, nbytes, itemsize, _ in self.outgoing:
            buffer = buffers[slot]
            words += buffer.allocation.address + buffer.offset * itemsize + low, address + low, nbytes
        self._send(words)

    def _send(self, words: list[int]) -> None:
        arguments = self._arguments
        for start in range(0, len(words), _WORDS):
            part = words[start : start + _WORDS]
            arguments.values[: len(part)] = part
            groups = min(max(*part[2::3], 0) // (16 * _THREADS) + 1, self.most_groups)
            grid = groups, len(part) // 3, 1
            check(
                cu.cuLaunchKernel(self._courier, *grid, _THREADS, 1, 1, 0, self.stream, arguments.address, 0)
            )
