"""One NVIDIA GPU as a froog device: its table of heavy kernels, its passes and its programs."""

from __future__ import annotations

from typing import Any

import numpy as np

from froog.backends.cuda import bundles, dlpack, fusions
from froog.backends.cuda.device import CudaDevice
from froog.backends.cuda.kernels import KERNELS
from froog.backends.cuda.operations import compacted
from froog.backends.cuda.program import CudaProgram, Replay
from froog.backends.gpu.memory import span
from froog.compiler.interface import Program
from froog.compiler.plan import Plan
from froog.core.shapes import Buffer
from froog.transforms.graph import Graph

_SPARSE = 1 << 20  # cells that a download may fetch in vain before gathering them on the device pays


class CudaBackend(CudaDevice):
    kernels = KERNELS
    most_column_sums = 3
    products_have_epilogues = False

    def download(self, buffer: Buffer) -> np.ndarray:
        is_sparse = len(span(buffer.shape, buffer.strides)) > buffer.size + _SPARSE
        return super().download(compacted(buffer) if is_sparse else buffer)

    def combine(self, graph: Graph) -> Graph:
        return fusions.combine(graph, self)

    def schedule(self, plan: Plan) -> Plan:
        return bundles.hoist(plan)

    def build(self, plan: Plan) -> Program:
        return CudaProgram(self, plan) if plan.eager else Replay(self, plan)

    def dlpack_device(self) -> tuple[int, int]:
        return dlpack.CUDA, self.gpu.index

    def to_dlpack(self, buffer: Buffer, **options: Any) -> Any:
        return dlpack.export(self, buffer, **options)

    def from_dlpack(self, source: Any) -> Buffer:
        return dlpack.adopt(self, source)
