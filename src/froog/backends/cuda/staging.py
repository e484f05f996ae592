"""Fixed places for the buffers that a program cannot use where they are."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from froog.backends.cuda import nvrtc
from froog.backends.cuda.driver import Arguments, check, cu
from froog.backends.cuda.memory import Allocation, span
from froog.compiler.plan import View
from froog.core.shapes import Buffer

if TYPE_CHECKING:
    from froog.backends.cuda.backend import CudaBackend

_WORDS, _PARCEL = 3 * 16, 256  # in the argument of courier.cu: 8-byte words, and then bytes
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
        self.memory, self._most_groups = backend.memory, 4 * backend.gpu.processors
        self.addresses: dict[int, int] = {}  # by slot
        self.incoming: list[Place] = []
        self.outgoing: list[Place] = []
        (self._courier,) = backend.kernels.load([nvrtc.source_file("courier.cu")])
        self._arguments = Arguments([0] * (_WORDS + _PARCEL // 8))
        self._parcel = memoryview(self._arguments.values).cast("B")[8 * _WORDS :]
        self._shape = (1, _THREADS, 1, 1, 0, backend.gpu.stream, self._arguments.address, 0)
        self._groups = 1

    def add(self, slot: int, view: View, is_input: bool, is_written: bool) -> None:
        itemsize = view.storage.dtype.itemsize
        low, high = (cells * itemsize for cells in span(view.shape, view.strides))
        before = -(low // 256) * 256  # so that the first cell is aligned, even with negative strides
        allocation = self.memory.allocate(before + high)
        self.addresses[slot] = allocation.address + before
        place = Place(slot, self.addresses[slot], low, high - low, itemsize, allocation)
        self._groups = min(max(self._groups, place.nbytes // (16 * _THREADS) + 1), self._most_groups)
        self.incoming += [place] * is_input
        self.outgoing += [place] * is_written

    def bring(self, buffers: Sequence[Buffer]) -> None:
        words: list[int] = []
        packed = 0
        for slot, address, low, nbytes, itemsize, _ in self.incoming:
            buffer = buffers[slot]
            if type(buffer) is not np.ndarray:
                words += address + low, buffer.allocation.address + buffer.offset * itemsize + low, nbytes
            elif packed + nbytes <= _PARCEL:  # learning rates, step counts and random keys
                self._parcel[packed : packed + nbytes] = buffer.tobytes()
                words += address, packed, -nbytes
                packed += nbytes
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
        while words:
            part, words = words[:_WORDS], words[_WORDS:]
            self._arguments.values[: len(part)] = part
            check(cu.cuLaunchKernel(self._courier, self._groups, len(part) // 3, *self._shape))
