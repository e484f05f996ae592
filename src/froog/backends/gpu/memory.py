"""Device memory that is handed out again instead of freed: drivers take far longer than a kernel for both."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from froog.compiler.memory import ALIGNMENT
from froog.core.shapes import Shape


def span(shape: Shape, strides: Shape) -> range:
    """From the lowest to the highest cell of a view that is not empty, counted from its first."""
    reach = [(size - 1) * stride for size, stride in zip(shape, strides)]
    return range(sum(step for step in reach if step < 0), sum(step for step in reach if step > 0) + 1)


class Pool:
    """All work goes through one queue, in order, so memory may be reused while its last kernel still runs.

    There is no lock, since the garbage collector may give memory back in the middle of anything.
    """

    def __init__(self, create: Callable[[int], Any], destroy: Callable[[Any], None], largest: int) -> None:
        """`largest` bounds one allocation. Idle memory is freed once it is half of that and none fits."""
        self.create, self.destroy, self.largest = create, destroy, largest
        self.idle: dict[int, list[Any]] = defaultdict(list)
        self.idle_bytes = 0
        # Or the collector would finalize memory in a dead cycle, although its Allocation gives it back.
        self.owned: dict[int, Any] = {}

    def take(self, nbytes: int) -> Allocation:
        step = max(ALIGNMENT, 1 << max(nbytes.bit_length() - 4, 0))  # wastes an eighth at most
        nbytes = min(max(-(-nbytes // step), 1) * step, self.largest)
        try:
            memory = self.idle[nbytes].pop()
            self.idle_bytes -= nbytes
        except IndexError:
            if self.idle_bytes > self.largest // 2:
                self.clear()
            memory = self.create(nbytes)
            self.owned[id(memory)] = memory
        return Allocation(self, memory, nbytes)

    def give_back(self, memory: Any, nbytes: int) -> None:
        self.idle[nbytes].append(memory)
        self.idle_bytes += nbytes

    def clear(self) -> None:
        idle, self.idle, self.idle_bytes = self.idle, defaultdict(list), 0
        for memories in list(idle.values()):
            while memories:
                self.destroy(self.owned.pop(id(memories.pop())))


class Allocation:
    __slots__ = ("pool", "memory", "nbytes", "__weakref__")

    def __init__(self, pool: Pool, memory: Any, nbytes: int) -> None:
        self.pool, self.memory, self.nbytes = pool, memory, nbytes

    def __del__(self) -> None:
        self.pool.give_back(self.memory, self.nbytes)
