"""Recording work as a CUDA graph, which one call then launches."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from froog.backends.cuda.driver import Gpu, check, cu


class Graph:
    """What `job` starts on the stream, recorded with its addresses.

    It is one chain. Branches for independent kernels cost the driver more than they gain.
    """

    def __init__(self, gpu: Gpu, job: Callable[[], None]) -> None:
        self._stream, self._executable = gpu.stream, None
        # Relaxed, because libraries allocate, and so may other threads.
        check(cu.cuStreamBeginCapture(gpu.stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
        try:
            job()
        finally:
            ended = cu.cuStreamEndCapture(gpu.stream)
        graph = check(ended)
        try:
            self._executable = check(cu.cuGraphInstantiate(graph, 0))
        finally:
            cu.cuGraphDestroy(graph)

    def __call__(self) -> None:
        result = cu.cuGraphLaunch(self._executable, self._stream)
        if result[0]:
            check(result)

    def __del__(self, destroy: Any = cu.cuGraphExecDestroy) -> None:
        if self._executable is not None:
            destroy(self._executable)
