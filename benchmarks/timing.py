"""Timing for the scripts that compare two functions within one process."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence


def in_turns(
    functions: Sequence[Callable[[], object]], rounds: int, seconds: float, pause: float = 0.0
) -> list[float]:
    """The seconds of a call of each, in its best round. `pause` lets the last one's threads fall asleep.

    Not the median: threads that have just woken may share a core, which costs PyTorch milliseconds.
    """
    times: list[list[float]] = [[] for _ in functions]
    for _ in range(rounds):
        for function, found in zip(functions, times):
            time.sleep(pause)
            calls = max(1, round(seconds / 4 / _seconds(function, 1)))
            found.append(min(_seconds(function, calls) for _ in range(3)))
    return [min(found) for found in times]


def _seconds(function: Callable[[], object], calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        function()
    return (time.perf_counter() - start) / calls
