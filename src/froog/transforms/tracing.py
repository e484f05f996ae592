"""Run Python code on placeholders, and write the primitives that it asks for into a graph.

Tracing changes no tensor and draws no random number, and one trace may run inside another.
"""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from froog.composites.composite import Composite
from froog.core import dtypes
from froog.core import primitives as P
from froog.core.autograd import Primitive
from froog.core.dispatch import Mode, TraceError, context, using
from froog.core.dtypes import DType
from froog.core.records import (
    ELEMENTWISE,
    Op,
)
from froog.core.shapes import Buffer, Shape
from froog.core.tensor import Tensor, wrap
from froog.support import nesting
from froog.support import strides as S
from froog.transforms.graph import INPUT, Graph, Node, constant, picks
from froog.transforms.modes import in_force
from froog.transforms.unrolling import Unrolling

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_PLUMBING = (_PACKAGE, os.path.dirname(np.__file__) + os.sep)
APPLICATIONS = ("cli", "models", "trees")  # written on the public interface, and treated like a user's code
_APPLICATION_FOLDERS = tuple(_PACKAGE + name for name in APPLICATIONS)


@functools.cache
def is_users(file: str) -> bool:
    return not file.startswith(_PLUMBING) or file.startswith(_APPLICATION_FOLDERS)


def user_frame() -> FrameType:
    frame: Any = sys._getframe(1)
    while frame.f_back and not is_users(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def user_line(frame: FrameType | None = None) -> str:
    frame = frame or user_frame()
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


class Placeholder:
    """The buffer of a tensor whose values will exist only when the program runs."""

    __slots__ = ("tracer", "node", "shape", "dtype", "device", "known", "from_numpy")

    def __init__(self, tracer: Tracer, node: Node, device: str, known: np.ndarray | None = None) -> None:
        self.tracer, self.node, self.device, self.known = tracer, node, device, known
        self.shape, self.dtype = node.shape, node.dtype
        self.from_numpy = False  # it stands for a NumPy array, and is promoted like one

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self.known is not None:
            return np.array(self.known, dtype)
        if not self.tracer.active:
            raise self.escaped()
        raise TraceError(
            f"jit: {user_line()} needs the value of a tensor (for .item(), .numpy(), an `if`, or a shape "
            f"that depends on data), but no values exist yet while the function is traced. Instead of `if`, "
            f"use froog.cond or froog.where; instead of `while`, froog.while_loop; or return the tensor and "
            f"read it outside the jitted function."
        )

    def escaped(self) -> TraceError:
        if self.tracer.active:
            return TraceError(
                f"jit: this tensor has no value while a function that sets it, at {self.node.line}, is being "
                f"traced. If another thread is doing that, call the function once before starting threads."
            )
        return TraceError(
            f"jit: this tensor, made at {self.node.line}, was kept from the tracing of a jitted function and "
            f"has no value. Return it from the function, alone or in a list, tuple or dict."
        )

    def __repr__(self) -> str:
        return f"<traced {self.dtype} of shape {self.shape}>"


class NeedsValuesError(TraceError):
    """Like reading a placeholder, but in a model that its user cannot rewrite. So `jit` runs it eagerly."""


class DeviceMismatch(ValueError):  # noqa: N818
    def __init__(self, name: str, devices: Sequence[str]) -> None:
        self.devices = list(dict.fromkeys(devices))
        super().__init__(
            f"{name}: tensors on {' and '.join(self.devices)} cannot be combined; move one with .to(device)"
        )

    def __reduce__(self) -> Any:
        return ValueError, self.args


class Tracer(Mode):
    """Besides the arguments, the graph's inputs are of three kinds, each listed by its input's number."""

    def __init__(self, name: str = "jit") -> None:
        self.name, self.outer = name, context.mode
        self.nodes: list[Node] = []
        self.inputs: list[Node] = []
        self.captured: dict[int, Tensor] = {}  # tensors from outside that were read
        self.constants: dict[int, np.ndarray] = {}
        self.producers: dict[int, Callable[[], Any]] = {}  # for values that are made anew for each run
        self.devices: set[str] = set()
        self.active = True
        self._stand_ins: dict[int, Placeholder] = {}  # by the identity of a captured tensor
        self._unrolling = Unrolling(name)

    def input(self, shape: Shape, dtype: DType, device: str, strides: Shape | None = None) -> Placeholder:
        node = Node(INPUT, (), shape, dtype, strides=S.dense(shape) if strides is None else strides)
        self.inputs.append(node)
        return self._add(node, device)

    def _add(self, node: Node, device: str) -> Placeholder:
        node.line = node.line or user_line()
        self.nodes.append(node)
        self.devices.add(device)
        return Placeholder(self, node, device)

    def owns(self, buffer: Buffer) -> bool:
        return type(buffer) is Placeholder and buffer.tracer is self

    def read(self, tensor: Tensor) -> Buffer:
        buffer = tensor._buffer
        if type(buffer) is Placeholder:
            if buffer.tracer is self:
                return buffer
            if buffer.known is not None:
                return self.place(buffer.known, buffer.device)
            if not buffer.tracer.active:
                raise buffer.escaped()
        if id(tensor) not in self._stand_ins:
            self.captured[len(self.inputs)] = tensor
            self._stand_ins[id(tensor)] = self.input(buffer.shape, buffer.dtype, buffer.device)
        return self._stand_ins[id(tensor)]

    def place(self, array: np.ndarray, device: str, source: Any = None) -> Buffer:
        if array.size == 1:
            placeholder = self._add(constant(array, array.shape, array.dtype), device)
        else:
            array = self.constants[len(self.inputs)] = np.array(array, order="C")
            placeholder = self.input(array.shape, array.dtype, device)
        placeholder.known = array
        return placeholder

    def produce(self, make: Callable[[], Any], shape: Shape, dtype: DType, device: str) -> Buffer:
        self.producers[len(self.inputs)] = make
        return self.input(shape, dtype, device)

    def touch(self, owner: Any, attribute: str, writing: bool = False) -> None:
        if attribute == "backward" or isinstance(owner, Tensor) and self.owns(owner._buffer):
            return
        if writing:
            raise TraceError(
                f"{self.name}: {user_line()} changes a tensor from outside the function, which a graph "
                f"cannot repeat. Return the new value instead."
            )
        self.outer.touch(owner, attribute)

    def run(self, primitive: Primitive, inputs: Sequence[Tensor], params: dict[str, Any]) -> Buffer:
        buffers = [tensor._buffer for tensor in inputs]
        device = buffers[0].device if buffers else "cpu"
        if any(buffer.device != device for buffer in buffers):
            raise DeviceMismatch(primitive.name, [buffer.device for buffer in buffers])
        if primitive is P.stop_gradient or primitive is P.transfer:
            self.devices.add(device := params.get("device", device))
            return Placeholder(self, buffers[0].node, device, buffers[0].known)

        # A parameter is compiled in, so a float argument that ends up in one has to become a guard.
        params = {key: _settled(value) for key, value in params.items()}
        spec, line = infer(primitive, buffers, params), user_line(frame := user_frame())
        sources = [] if primitive is P.iota else [buffer.node for buffer in buffers]
        if isinstance(spec, list):
            call = Node(primitive, tuple(sources), (), dtypes.boolean, params, line, tuple(spec))
            self._add(call, device)
            return tuple(self._add(pick, device) for pick in picks(call))
        shape, dtype = spec
        for i, x in enumerate(sources if primitive.kind == ELEMENTWISE else ()):
            if x.shape != shape:
                sources[i] = Node(P.broadcast, (x,), shape, x.dtype, {"shape": shape}, line)
                self.nodes.append(sources[i])
        node = Node(primitive, tuple(sources), shape, dtype, params, line)
        self._unrolling.notice(node, frame, len(self.inputs) - len(self.constants) - len(self.producers))
        return self._add(node, device)


def is_tracing() -> bool:
    return any(isinstance(mode, Tracer) for mode in in_force())


def _settled(value: Any) -> Any:
    if type(value) is tuple:
        return tuple([x if type(x) is int else _settled(x) for x in value])
    if isinstance(value, float):
        return float(value)
    return int(value) if hasattr(type(value), "_as_tensor") else value


class Traced(NamedTuple):
    graph: Graph  # its first inputs are the arguments; its outputs are the tensors in the result
    result: Any  # what the function returned, with placeholders in its tensors
    captured: dict[int, Tensor]
    constants: dict[int, np.ndarray]
    producers: dict[int, Callable[[], Any]]


def trace(function: Callable[..., Any], examples: Sequence[Any], name: str = "trace") -> Traced:
    """The graph of `function` on tensors like `examples`, which need only a shape, a dtype and a device."""
    tracer = Tracer(name)
    arguments = [wrap(tracer.input(x.shape, x.dtype, x.device)) for x in examples]
    try:
        with using(mode=tracer):
            result = function(*arguments)
            outputs = [tracer.read(x).node for x in nesting.flatten(result)[0] if isinstance(x, Tensor)]
    finally:
        tracer.active = False
    graph = Graph(tracer.nodes, tracer.inputs, outputs, frozen=frozenset(tracer.constants))
    return Traced(graph, result, tracer.captured, tracer.constants, tracer.producers)


def infer(op: Op, inputs: Sequence[Any], params: dict[str, Any]) -> Any:
    """The shape and dtype of the result, or a list of those of several."""
    if not isinstance(op, Composite):
        assert op.infer is not None
        return op.infer(op.name, *inputs, **params)
    body = definition(op, inputs, params)
    specs = [(node.shape, node.dtype) for node in body.graph.outputs]
    return specs[0] if isinstance(body.result, Tensor) else specs


def definition(composite: Composite, inputs: Sequence[Any], params: dict[str, Any]) -> Traced:
    """What a composite stands for, on inputs of these shapes. Layers of one size share the one trace."""
    return _definition(composite, tuple([_Example(x.shape, x.dtype) for x in inputs]), **params)


class _Example(NamedTuple):
    shape: Shape
    dtype: DType
    device: str = "cpu"


@functools.lru_cache(maxsize=1024, typed=True)
def _definition(composite: Composite, examples: tuple[_Example, ...], /, **params: Any) -> Traced:
    with using(recording=False, autocast=None):
        body = trace(functools.partial(composite.definition, **params), examples, composite.name)
    if len(body.graph.inputs) > len(examples):
        raise TraceError(
            f"{composite.name}: a composite must depend on its inputs alone; pass it all as inputs"
        )
    return body
