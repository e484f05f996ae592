"""One primitive at a time, on large arrays or on a device: each runs as a tiny program, made once."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from froog.backends import paired
from froog.compiler import views
from froog.compiler.interface import Backend, DeviceBuffer, Program
from froog.compiler.pipeline import compile_graph
from froog.compiler.plan import View
from froog.core import devices
from froog.core import primitives as P
from froog.core.autograd import Primitive
from froog.core.dtypes import DType
from froog.core.shapes import Buffer, Shape
from froog.core.tensor import wrap
from froog.transforms.graph import Graph
from froog.transforms.tracing import DeviceMismatch, Placeholder, Tracer


def place(array: np.ndarray, backend: Backend) -> Buffer:
    return backend.upload(array) if array.shape else _scalar(backend, array.dtype, array.tobytes())


@functools.lru_cache(maxsize=1024)
def _scalar(backend: Backend, dtype: DType, bits: bytes) -> Buffer:
    """The 2 in `x * 2` is uploaded once."""
    return backend.upload(np.frombuffer(bits, dtype).reshape(()))


def run(primitive: Primitive, buffers: Sequence[Buffer], params: dict[str, Any]) -> Any:
    first = buffers[0]
    for buffer in buffers:
        if type(buffer) is Placeholder:
            raise buffer.escaped()
        if buffer.device != first.device:
            raise DeviceMismatch(primitive.name, [first.device, buffer.device])
    if primitive in (P.stop_gradient, P.barrier):
        return first
    if primitive is P.transfer:
        array = np.asarray(first)
        return array if params["device"] == "cpu" else devices.get(params["device"]).upload(array)
    if type(first) is np.ndarray:
        return _on_cpu(primitive, buffers, params)

    backend = first.backend
    if primitive is P.host:
        return tuple(map(backend.upload, primitive.evaluate([*map(np.asarray, buffers)], params)))
    if primitive in views.STRIDED and (view := _view(primitive, first.shape, first.strides, *params.items())):
        shape, strides, offset = view
        return DeviceBuffer(backend, first.allocation, shape, first.dtype, strides, first.offset + offset)
    return _operation(backend, primitive, described(buffers)[1], *params.items())(buffers)


def _on_cpu(primitive: Primitive, arrays: Sequence[np.ndarray], params: dict[str, Any]) -> Any:
    backend: Any = devices.get("cpu")
    if not backend.beats_numpy(primitive, arrays, params):
        return primitive.evaluate(arrays, params)
    arrays, specs = described(arrays)
    try:
        operation = _operation(backend, primitive, specs, *params.items())
    except devices.DeviceError as problem:
        backend.leave_to_numpy(problem)
        return primitive.evaluate(arrays, params)
    return operation(arrays)


def described(buffers: Sequence[Buffer]) -> tuple[Sequence[Buffer], Any]:
    """Buffers that kernels can read, and the shape, dtype and strides of each."""
    if type(buffers[0]) is not np.ndarray:
        return buffers, tuple([(x.shape, x.dtype, x.strides) for x in buffers])
    arrays = [x if x.flags.aligned else x.copy() for x in buffers]
    return arrays, tuple(
        [(x.shape, x.dtype, tuple([step // x.itemsize for step in x.strides])) for x in arrays]
    )


@functools.lru_cache(maxsize=4096)
def _view(primitive: Primitive, shape: Shape, strides: Shape, *items: Any) -> tuple[Shape, Shape, int] | None:
    params = dict(items)
    result, _ = primitive.infer(primitive.name, np.broadcast_to(False, shape), **params)
    moved = views.moved(primitive, params, shape, strides)
    return moved and (result, moved[0], moved[1] if math.prod(result) else 0)


class _Operation:
    def __init__(self, backend: Backend, program: Program, outputs: list[View], several: bool) -> None:
        self.empty, self.program, self.several = backend.empty, program, several
        self.outputs = [(view.shape, view.storage.dtype, view.strides) for view in outputs]

    def __call__(self, buffers: Sequence[Buffer]) -> Any:
        results = [self.empty(*output) for output in self.outputs]
        self.program.run([*buffers, *results])
        return tuple(results) if self.several else results[0]


@functools.lru_cache(maxsize=4096)
def _operation(backend: Backend, primitive: Primitive, specs: Any, *items: Any) -> _Operation:
    tracer = Tracer()
    inputs = [wrap(tracer.input(shape, dtype, backend.name, strides)) for shape, dtype, strides in specs]
    result = tracer.run(primitive, inputs, dict(items))
    several = isinstance(result, tuple)
    outputs = [part.node for part in (result if several else [result])]
    return compiled(Graph(tracer.nodes, tracer.inputs, outputs), backend, several)


def compiled(graph: Graph, backend: Backend, several: bool = True) -> _Operation:
    graph = replace(graph, any_order=len(graph.outputs), eager=True)
    plan = compile_graph(paired.real_ends(graph), backend)
    return _Operation(backend, *paired.as_given(graph, plan, backend.build(plan)), several)
