"""Device memory that is handed out again instead of freed: drivers take far longer than a kernel for both."""

from __future__ import annotations

import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from froog.compiler.memory import ALIGNMENT
from froog.core.shapes import Shape

_COARSEST = 2 << 20  # bytes from one size of allocation to the next


def span(shape: Shape, strides: Shape) -> range:
    """From the lowest to the highest cell of a view, counted from its first."""
    if 0 in shape:
        return range(0)
    reach = [(size - 1) * stride for size, stride in zip(shape, strides)]
    return range(sum(step for step in reach if step < 0), sum(step for step in reach if step > 0) + 1)


class Allocation:
    """Memory that goes back to its pool when the last buffer lets go of it."""

    __slots__ = ("serial", "memory", "nbytes", "idle", "__weakref__")

    def __init__(self, serial: int, memory: Any, nbytes: int, idle: list[int]) -> None:
        self.serial, self.memory, self.nbytes, self.idle = serial, memory, nbytes, idle

    def __del__(self, push: Any = heapq.heappush) -> None:  # the default outlives the module, at exit
        push(self.idle, self.serial)


class Pool:
    """All work goes through one queue, in order, so memory may be reused while its last kernel still runs.

    Of each size the oldest piece goes out first, so a training loop soon repeats its addresses exactly.
    There is no lock, since the garbage collector may give memory back in the middle of anything.
    """

    def __init__(self, create: Callable[[int], Any], destroy: Callable[[Any], None], largest: int) -> None:
        """`largest` bounds one allocation. Idle memory is freed once it is half of that and none fits."""
        self.create, self.destroy, self.largest = create, destroy, largest
        self.idle: dict[int, list[int]] = defaultdict(list)  # for each size, a heap of serial numbers
        self.reserved = self.peak = 0  # bytes taken from the driver
        self._pieces: dict[int, Any] = {}  # by serial number
        self._serials = itertools.count()

    def take(self, nbytes: int) -> Allocation:
        # Sizes go up in steps of at most an eighth, so that similar tensors share their pieces.
        step = ALIGNMENT if nbytes < 4096 else min(1 << nbytes.bit_length() - 4, _COARSEST)
        nbytes = min(-(-nbytes // step) * step or step, self.largest)
        idle = self.idle[nbytes]
        try:
            serial = heapq.heappop(idle)
        except IndexError:
            serial = self._add(nbytes)
        return Allocation(serial, self._pieces[serial], nbytes, idle)

    def _add(self, nbytes: int) -> int:
        if sum(size * len(idle) for size, idle in list(self.idle.items())) > self.largest // 2:
            self.clear()
        serial = next(self._serials)
        self._pieces[serial] = self.create(nbytes)
        self.reserved += nbytes
        self.peak = max(self.peak, self.reserved)
        return serial

    def clear(self) -> None:
        """Give all idle memory back to the driver."""
        for nbytes, idle in list(self.idle.items()):
            while idle:
                self.destroy(self._pieces.pop(idle.pop()))
                self.reserved -= nbytes
