"""Recording work as a CUDA graph, which one call then launches."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from froog.backends.cuda.driver import Gpu, check, cu

Job = Callable[[], None]
# For each GPU that is recording, the bodies of its conditional nodes: they must wait for the stream.
_bodies: dict[Gpu, list[tuple[Any, Job]]] = {}


class Graph:
    """What `job` starts on the stream, recorded with its addresses.

    It is one chain. Branches for independent kernels cost the driver more than they gain.
    """

    def __init__(self, gpu: Gpu, job: Job) -> None:
        self._stream, self._executable = gpu.stream, None
        # Relaxed, because libraries allocate, and so may other threads.
        relaxed = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        check(cu.cuStreamBeginCapture(gpu.stream, relaxed))
        bodies: list[tuple[Any, Job]] = []
        graph = _record(gpu, job, bodies)
        try:
            for body, its_job in bodies:  # the list grows meanwhile, by loops in loops
                check(cu.cuStreamBeginCaptureToGraph(gpu.stream, body, None, None, 0, relaxed))
                _record(gpu, its_job, bodies)
            self._executable = check(cu.cuGraphInstantiate(graph, 0))
        finally:
            cu.cuGraphDestroy(graph)

    @staticmethod
    def is_recording(gpu: Gpu) -> bool:
        return gpu in _bodies

    def __call__(self) -> None:
        result = cu.cuGraphLaunch(self._executable, self._stream)
        if result[0]:
            check(result)

    def __del__(self, destroy: Any = cu.cuGraphExecDestroy) -> None:
        if self._executable is not None:
            destroy(self._executable)


def _record(gpu: Gpu, job: Job, bodies: list[tuple[Any, Job]]) -> Any:
    try:
        _bodies[gpu] = bodies
        job()
    finally:
        ended = cu.cuStreamEndCapture(gpu.stream)
        del _bodies[gpu]
    return check(ended)


def conditional(gpu: Gpu, steer: Callable[[int, bool], None], job: Job, once: bool) -> None:
    """Add to the recording a node that runs `job` if, or else while, the kernel that `steer` starts says so.

    `steer` gets the node's handle, and whether the first round is still to come.
    """
    context, graph = check(cu.cuCtxGetCurrent()), check(cu.cuStreamGetCaptureInfo(gpu.stream))[2]
    handle = check(cu.cuGraphConditionalHandleCreate(graph, context, 0, 0))
    steer(int(handle), True)

    kinds, params = cu.CUgraphConditionalNodeType, cu.CUgraphNodeParams()
    params.type = cu.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
    params.conditional.type = kinds.CU_GRAPH_COND_TYPE_IF if once else kinds.CU_GRAPH_COND_TYPE_WHILE
    params.conditional.handle, params.conditional.ctx, params.conditional.size = handle, context, 1
    before = check(cu.cuStreamGetCaptureInfo(gpu.stream))[3]
    node = check(cu.cuGraphAddNode(graph, before, None, len(before), params))
    replacing = cu.CUstreamUpdateCaptureDependencies_flags.CU_STREAM_SET_CAPTURE_DEPENDENCIES
    check(cu.cuStreamUpdateCaptureDependencies(gpu.stream, [node], None, 1, replacing))

    def one_round() -> None:
        job()
        if not once:
            steer(int(handle), False)

    _bodies[gpu].append((params.conditional.phGraph_out[0], one_round))
