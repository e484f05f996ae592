"""The one walk over a plan, which turns its steps into launches for every back end.

A step is a generated kernel, a call of Python, or a call of an entry in the back end's table of heavy
kernels. What a launch is, each back end decides: the walker only hands them on, in order.
"""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from froog.compiler.plan import Call, Kernel, Plan, Step, Storage
from froog.core import primitives as P
from froog.core import reference

ARENA = -1  # stands for a slot in the results of `place`, so the arena may be listed after the buffers
SCRATCH = -1  # the `slot` of a storage that lasts for one step, `offset` bytes after the plan's own memory


class HostCall:
    """Python code in the middle of a program. The device waits for it."""

    def __init__(self, call: Call) -> None:
        self.call, self.function = call, call.params["function"]

    def results(self, arrays: Iterable[np.ndarray]) -> tuple[np.ndarray, ...]:
        return reference.host(*arrays, function=self.function, results=self.call.params["results"])


class Work(NamedTuple):
    steps: list[Step]  # one, unless several share their launches
    launches: list[Any]


class Walker(ABC):
    """An entry's `launches` gets the walker, so a call that holds steps of its own can walk those too."""

    def __init__(self, eager: bool) -> None:
        self.eager = eager  # kernels then take sizes as arguments, and nothing is tuned

    def walk(self, steps: Sequence[Step]) -> list[Work]:
        return [Work(run, self.launches(run)) for run in self.runs(steps)]

    def runs(self, steps: Sequence[Step]) -> list[list[Step]]:
        """The steps, with the generated kernels that should share a launch together."""
        return [[step] for step in steps]

    def launches(self, run: list[Any]) -> list[Any]:
        step = run[0]
        if isinstance(step, Kernel):
            return self.generate(*run)
        if step.op is P.host:
            return [HostCall(step)]
        return step.params["layout"].kernel.launches(step, self)

    @abstractmethod
    def generate(self, kernel: Kernel) -> list[Any]:
        """Write the code of a kernel. A walker that makes longer runs gets all the kernels of each."""


def launches_of(work: Iterable[Work]) -> list[Any]:
    return [launch for each in work for launch in each.launches]


def stretches(launches: Iterable[Any]) -> list[Any]:
    """The host calls, and between them lists of the launches that run without a return to Python."""
    found: list[Any] = []
    for on_host, group in itertools.groupby(launches, lambda launch: isinstance(launch, HostCall)):
        stretch = list(group)
        found += stretch if on_host else [stretch]
    return found


def place(storage: Storage, plan: Plan) -> tuple[int, int]:
    """The slot that holds `storage`, and the bytes before it there."""
    if storage.slot is None:
        return ARENA, storage.offset
    if storage.slot == SCRATCH:
        return ARENA, plan.arena_bytes + storage.offset
    return storage.slot, storage.offset
