"""Fixed places for the buffers that a program cannot use where they are."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from froog.backends.cuda import nvrtc
from froog.backends.cuda.device import CudaDevice
from froog.backends.cuda.driver import Arguments, check, cu
from froog.backends.gpu.memory import Allocation, span
from froog.compiler.plan import View
from froog.core.shapes import Buffer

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

    def __init__(self, backend: CudaDevice) -> None:
        self._backend, self._most_groups = backend, 4 * backend.gpu.processors
        self.addresses: dict[int, int] = {}  # by slot
        self.incoming: list[Place] = []
        self.outgoing: list[Place] = []
        (self._courier,) = backend.code.load([nvrtc.source_file("courier.cu")])
        self._arguments = Arguments([0] * (_WORDS + _PARCEL // 8))
        self._parcel = memoryview(self._arguments.values).cast("B")[8 * _WORDS :]
        self._shape = (1, _THREADS, 1, 1, 0, backend.gpu.stream, self._arguments.address, 0)
        self._groups = 1

    def add(self, slot: int, view: View, is_input: bool, is_written: bool) -> None:
        itemsize, cells = view.storage.dtype.itemsize, span(view.shape, view.strides)
        low, high = cells.start * itemsize, cells.stop * itemsize
        before = -(low // 256) * 256  # so that the first cell is aligned, even with negative strides
        allocation = self._backend.reserve(before + high)
        self.addresses[slot] = allocation.memory + before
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
                words += address + low, buffer.allocation.memory + buffer.offset * itemsize + low, nbytes
            elif packed + nbytes <= _PARCEL:  # learning rates, step counts and random keys
                self._parcel[packed : packed + nbytes] = buffer.tobytes()
                words += address, packed, -nbytes
                packed += nbytes
            else:
                self._backend.fill(address, 0, buffer)
        self._send(words)

    def deliver(self, buffers: Sequence[Buffer]) -> None:
        words: list[int] = []
        for slot, address, low, nbytes, itemsize, _ in self.outgoing:
            buffer = buffers[slot]
            words += buffer.allocation.memory + buffer.offset * itemsize + low, address + low, nbytes
        self._send(words)

    def _send(self, words: list[int]) -> None:
        while words:
            part, words = words[:_WORDS], words[_WORDS:]
            self._arguments.values[: len(part)] = part
            check(cu.cuLaunchKernel(self._courier, self._groups, len(part) // 3, *self._shape))
