"""Programs with complex inputs or outputs. The back end builds one on pairs of reals in the same memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from froog.compiler import pairs
from froog.compiler.interface import DeviceBuffer, Program
from froog.compiler.plan import Plan, View
from froog.core.dtypes import DType, is_complex
from froog.core.shapes import Buffer
from froog.transforms.graph import Graph


def as_pairs(buffer: Buffer) -> Buffer:
    """A view of a complex buffer, and any other buffer itself."""
    if type(buffer) is np.ndarray:
        return pairs.as_pairs(buffer)
    if not is_complex(buffer.dtype):
        return buffer
    spec, strides = pairs.paired_spec(buffer.shape, buffer.dtype), (*(2 * x for x in buffer.strides), 1)
    return DeviceBuffer(buffer.backend, buffer.allocation, *spec, strides, 2 * buffer.offset)


def real_ends(graph: Graph) -> Graph:
    """The graph to compile in place of this one."""
    return pairs.with_paired_ends(graph) if pairs.has_complex(graph.inputs + graph.outputs) else graph


def as_given(graph: Graph, plan: Plan, program: Program) -> tuple[Program, list[View]]:
    """The program that was made of `real_ends(graph)`, and its outputs, in the types of `graph`."""
    if not pairs.has_complex(graph.inputs + graph.outputs):
        return program, plan.outputs
    return _Paired(program), [
        _as_complex(view, node.dtype) for view, node in zip(plan.outputs, graph.outputs)
    ]


class _Paired(Program):
    def __init__(self, program: Program) -> None:
        self.program = program

    def prepare(self, buffers: Sequence[Buffer]) -> None:
        self.program.prepare([*map(as_pairs, buffers)])

    def run(self, buffers: Sequence[Buffer]) -> None:
        self.program.run([*map(as_pairs, buffers)])

    def times(self, buffers: Sequence[Buffer]) -> list[float]:
        return self.program.times([*map(as_pairs, buffers)])

    def source(self) -> str:
        return self.program.source()


def _as_complex(view: View, dtype: DType) -> View:
    if not is_complex(dtype):
        return view
    storage = replace(view.storage, size=view.storage.size // 2, dtype=dtype)
    return View(storage, view.shape[:-1], tuple(stride // 2 for stride in view.strides[:-1]))
