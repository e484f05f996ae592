"""Tell from reference counts whether a buffer may be overwritten, because nobody else could see it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from operator import attrgetter
from sys import getrefcount
from typing import Any

import numpy as np

from froog.core.shapes import Buffer

Memory = Callable[[Buffer], Any]  # from a buffer to the object that its views share


def _references(source: Iterable[Buffer], memory: Memory) -> int:
    """How many references lead to these buffers and to the memory behind them, counting this call's own."""
    buffers = list(source)
    return sum(map(getrefcount, buffers)) + sum(map(getrefcount, map(memory, buffers)))


def are_alone(source: Iterable[Buffer], count: int, memory: Memory) -> bool:
    """Whether each of `count` buffers has one holder. `source` itself must hold none of them."""
    return _references(source, memory) == _ALONE * count


class Spare:
    """The buffer for one of a program's results. An earlier one is reused once the caller has let go of it.

    Two are kept, since a caller usually still holds the last result.
    """

    def __init__(self, make: Callable[[], Buffer], memory: Memory) -> None:
        self.make, self.memory = make, memory
        self.newer: Buffer = None
        self.older: Buffer = None

    def take(self) -> Buffer:
        for _ in 0, 1:
            if self.newer is not None and self.references() == _SPARE_ALONE:
                return self.newer
            self.newer, self.older = self.older, self.newer
        self.older, self.newer = self.newer, self.make()
        return self.newer

    def references(self) -> int:
        return getrefcount(self.newer) + getrefcount(self.memory(self.newer))


def _calibrate() -> tuple[int, int]:
    """The counts for a buffer with one holder, which depend on the interpreter."""
    holder, spare = [np.empty(2)[1:]], Spare(lambda: np.empty(2)[1:], attrgetter("base"))
    spare.take()
    return _references(holder, spare.memory), spare.references()


_ALONE, _SPARE_ALONE = _calibrate()
