"""The one walk over a plan, which turns its steps into launches for every back end.

A step is a generated kernel, a call of Python, a loop, or a call of an entry in the back end's table of heavy
kernels. What a launch is, each back end decides: the walker only hands them on, in order.
"""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from froog.compiler.plan import Call, Kernel, Loop, Plan, Step, Storage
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


class Repeat:
    """The launches of a loop or a branch."""

    def __init__(self, loop: Loop, work: list[Work]) -> None:
        self.loop, self.work, self.launches = loop, work, launches_of(work)
        self.calls_python = any(map(_calls_python, self.launches))

    def rounds(self, flag: Callable[[], Any]) -> Iterator[int]:
        """The number of each round, for a back end that steers from Python. `flag` reads the loop's cell."""
        numbers = itertools.count() if self.loop.rounds is None else range(self.loop.rounds)
        return itertools.takewhile(lambda _: self.loop.is_counted or flag(), numbers)


class Walker(ABC):
    def __init__(self, generic: bool) -> None:
        self.generic = generic  # kernels then take sizes as arguments, and nothing is tuned

    def walk(self, steps: Sequence[Step]) -> list[Work]:
        return [Work(run, self.launches(run)) for run in self.runs(steps)]

    def runs(self, steps: Sequence[Step]) -> list[list[Step]]:
        """The steps, with the generated kernels that should share a launch together."""
        return [[step] for step in steps]

    def launches(self, run: list[Any]) -> list[Any]:
        step = run[0]
        if isinstance(step, Kernel):
            return self.generate(*run)
        if isinstance(step, Loop):
            return self.repeat(step)
        if step.op is P.host:
            return [HostCall(step)]
        return step.params["layout"].kernel.launches(step, self)

    def repeat(self, loop: Loop) -> list[Any]:
        return [Repeat(loop, self.walk(loop.steps))]

    @abstractmethod
    def generate(self, kernel: Kernel) -> list[Any]:
        """Write the code of a kernel. A walker that makes longer runs gets all the kernels of each."""


def launches_of(work: Iterable[Work]) -> list[Any]:
    return [launch for each in work for launch in each.launches]


def every_launch(launches: Iterable[Any]) -> list[Any]:
    """Each `Repeat` is followed by its own launches."""
    return [
        x for one in launches for x in [one, *every_launch(one.launches if isinstance(one, Repeat) else ())]
    ]


def _calls_python(launch: Any) -> bool:
    return isinstance(launch, HostCall) or isinstance(launch, Repeat) and launch.calls_python


def stretches(launches: Iterable[Any]) -> list[Any]:
    """The launches that call Python, and between them lists of those that run without a return to it."""
    found: list[Any] = []
    for on_host, group in itertools.groupby(launches, _calls_python):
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
