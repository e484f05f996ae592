"""Choosing among the kernels that cuBLASLt or cuDNN offers for a call. The first can be ten times slower."""

from __future__ import annotations

import functools
import itertools
from typing import Protocol

from froog.backends import store
from froog.backends.cuda.driver import Gpu, check, cu
from froog.backends.cuda.graphs import Graph
from froog.backends.gpu.memory import span
from froog.compiler.plan import Call
from froog.core.devices import DeviceError

MOST_TRIED = 8
_CLEAR_GAIN = 0.98  # smaller differences from the library's own choice are noise


class Routine(Protocol):
    workspace_bytes: int

    def candidates(self) -> range: ...

    def take(self, candidate: int) -> bool:
        """Use it from now on, if it can be built."""

    def start(self, addresses: list[int]) -> None:
        """Queue the call, given the addresses of its inputs, its outputs and its workspace."""


def choose(gpu: Gpu, routine: Routine, call: Call, name: str, tuned: bool) -> None:
    """Take the first candidate that works or, if `tuned`, the fastest of the first few.

    That choice is kept on disk, so that later processes start sooner and round in the same way.
    """
    path = store.path_for(name, gpu.name, suffix=".choice")
    known = int(store.read(path) or -1) if tuned else -1
    if known in routine.candidates() and routine.take(known):
        return
    usable = itertools.islice(filter(routine.take, routine.candidates()), MOST_TRIED if tuned else 1)
    workspaces = {}
    for candidate in usable:
        workspaces[candidate] = routine.workspace_bytes  # of the one that was just taken
    if not workspaces:
        shapes = " and ".join(str(view.shape) for view in call.inputs)
        raise DeviceError(f"{call.op}: NVIDIA's libraries have no kernel for {shapes} on the {gpu.name}")
    best = next(iter(workspaces))
    if len(workspaces) > 1 and (seconds := _timed(gpu, routine, call, workspaces)):
        seconds[best] *= _CLEAR_GAIN
        best = min(seconds, key=seconds.__getitem__)
        store.write(path, b"%d" % best)
    routine.take(best)


def _timed(gpu: Gpu, routine: Routine, call: Call, workspaces: dict[int, int]) -> dict[int, float]:
    """Nothing, if there is no room to try them."""
    views = call.inputs + call.outputs
    sizes = [span(view.shape, view.strides).stop * view.storage.dtype.itemsize for view in views]
    sizes.append(max(workspaces.values()))
    *offsets, total = itertools.accumulate((size + -size % 256 for size in sizes), initial=0)
    status, memory = cu.cuMemAlloc(total)  # not from the pools, which would keep it
    if status:
        return {}
    try:
        check(cu.cuMemsetD8Async(memory, 0x3C, total, gpu.stream))  # ordinary numbers, in every type
        start = functools.partial(routine.start, [int(memory) + offset for offset in offsets])
        replays = []
        for candidate in workspaces:
            routine.take(candidate)
            start()
            replays.append(Graph(gpu, start))  # which leaves the host's time out
        seconds = gpu.seconds(replays * 5)  # in turns, since the clock drops as the GPU warms
        return {candidate: min(seconds[at :: len(replays)]) for at, candidate in enumerate(workspaces)}
    finally:
        cu.cuStreamSynchronize(gpu.stream)
        cu.cuMemFree(memory)
