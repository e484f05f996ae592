"""Recording operations as a CUDA graph, in which those that share no memory run side by side."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from froog.backends.cuda.driver import Gpu, check, cu


class Access(NamedTuple):
    start: int
    end: int
    writes: bool


def dependencies(accesses: Sequence[Sequence[Access]]) -> list[list[int]]:
    """For each operation, the fewest earlier ones to wait for so that memory is used in the same order."""
    cuts = sorted({edge for touched in accesses for access in touched for edge in access[:2]})
    writer = [0] * len(cuts)  # sets of operations, as bits, for the stretch after each cut
    readers = [0] * len(cuts)
    ancestors: list[int] = []
    found = []
    for number, touched in enumerate(accesses):
        needed, me = 0, 1 << number
        for start, end, writes in touched:
            for stretch in range(bisect.bisect_left(cuts, start), bisect.bisect_left(cuts, end)):
                needed |= writer[stretch]
                if writes:
                    needed |= readers[stretch]
                    writer[stretch], readers[stretch] = me, 0
                else:
                    readers[stretch] |= me
        direct, covered = [], me
        while remaining := needed & ~covered:
            direct.append(remaining.bit_length() - 1)
            covered |= ancestors[direct[-1]]
        ancestors.append(covered)
        found.append(direct)
    return found


class Graph:
    """What `jobs` start on the stream, recorded with its addresses. Job i waits for `waits_for[i]`."""

    def __init__(self, gpu: Gpu, jobs: Sequence[Callable[[], None]], waits_for: Sequence[list[int]]) -> None:
        self._stream, self._executable = gpu.stream, None
        # Relaxed, because libraries allocate, and so may other threads.
        check(cu.cuStreamBeginCapture(gpu.stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
        try:
            self._record(jobs, waits_for)
        finally:
            ended = cu.cuStreamEndCapture(gpu.stream)
        graph = check(ended)
        try:
            self._executable = check(cu.cuGraphInstantiate(graph, 0))
        finally:
            cu.cuGraphDestroy(graph)

    def _record(self, jobs: Sequence[Callable[[], None]], waits_for: Sequence[list[int]]) -> None:
        tails: list[list[Any]] = []
        leaves = set(range(len(jobs)))
        for job, earlier in zip(jobs, waits_for):
            self._continue_from([node for number in earlier for node in tails[number]])
            job()
            tails.append(list(check(cu.cuStreamGetCaptureInfo(self._stream))[3]))
            leaves.difference_update(earlier)
        self._continue_from([node for number in sorted(leaves) for node in tails[number]])

    def _continue_from(self, nodes: list[Any]) -> None:
        replace = int(cu.CUstreamUpdateCaptureDependencies_flags.CU_STREAM_SET_CAPTURE_DEPENDENCIES)
        check(cu.cuStreamUpdateCaptureDependencies(self._stream, nodes, None, len(nodes), replace))

    def __call__(self) -> None:
        result = cu.cuGraphLaunch(self._executable, self._stream)
        if result[0]:
            check(result)

    def __del__(self, destroy: Any = cu.cuGraphExecDestroy) -> None:
        if self._executable is not None:
            destroy(self._executable)
