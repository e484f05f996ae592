"""Run Python code on placeholders, and record the primitives that it asks for."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from froog.composites.composite import Composite
from froog.core import devices, dtypes
from froog.core.autograd import Primitive
from froog.core.dispatch import Mode, TraceError, using
from froog.core.dtypes import DType
from froog.core.shapes import Buffer, Shape
from froog.core.tensor import Tensor
from froog.support import strides as S
from froog.transforms.graph import CELLWISE, Node, constant

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_PLUMBING = (_PACKAGE, os.path.dirname(np.__file__) + os.sep)
APPLICATIONS = ("cli", "models", "trees")  # written on the public interface, and treated like a user's code
_APPLICATION_FOLDERS = tuple(_PACKAGE + name for name in APPLICATIONS)


def user_line() -> str:
    frame: Any = sys._getframe(1)
    while frame.f_back and (file := frame.f_code.co_filename).startswith(_PLUMBING):
        if file.startswith(_APPLICATION_FOLDERS):
            break
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


class Placeholder:
    """The buffer of a tensor whose values will exist only when the program runs."""

    __slots__ = ("tracer", "node", "shape", "dtype", "device", "known")

    def __init__(self, tracer: Tracer, node: Node, device: str, known: np.ndarray | None = None) -> None:
        self.tracer, self.node, self.device, self.known = tracer, node, device, known
        self.shape, self.dtype = node.shape, node.dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self.known is not None:
            return np.array(self.known, dtype)
        if not self.tracer.active:
            raise self.escaped()
        raise TraceError(
            f"jit: {user_line()} needs the value of a tensor (for .item(), .numpy(), an `if`, or a shape "
            f"that depends on data), but no values exist yet while the function is traced. Use froog.where "
            f"instead of `if`, or return the tensor and read it outside the jitted function."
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


class DeviceMismatch(ValueError):  # noqa: N818
    def __init__(self, name: str, devices: Sequence[str]) -> None:
        self.devices = list(dict.fromkeys(devices))
        super().__init__(
            f"{name}: tensors on {' and '.join(self.devices)} cannot be combined; move one with .to(device)"
        )

    def __reduce__(self) -> Any:
        return ValueError, self.args


class Tracer(Mode):
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.inputs: list[Node] = []
        self.constants: dict[int, np.ndarray] = {}  # by the number of their input
        self.devices: set[str] = set()
        self.active = True

    def input(self, shape: Shape, dtype: DType, device: str, strides: Shape | None = None) -> Placeholder:
        node = Node("input", (), shape, dtype, strides=S.dense(shape) if strides is None else strides)
        self.inputs.append(node)
        return self._add(node, device)

    def _add(self, node: Node, device: str) -> Placeholder:
        node.line = node.line or user_line()
        self.nodes.append(node)
        self.devices.add(device)
        return Placeholder(self, node, device)

    def place(self, array: np.ndarray, device: str, source: Any = None) -> Buffer:
        if array.size == 1:
            placeholder = self._add(constant(array, array.shape, array.dtype), device)
        else:
            array = self.constants[len(self.inputs)] = np.array(array, order="C")
            placeholder = self.input(array.shape, array.dtype, device)
        placeholder.known = array
        return placeholder

    def produce(self, make: Callable[[], Any], shape: Shape, dtype: DType, device: str) -> Buffer:
        raise NotImplementedError("a composite must depend on its inputs alone")

    def run(self, primitive: Primitive, inputs: Sequence[Tensor], params: dict[str, Any]) -> Buffer:
        name, buffers = primitive.name, [tensor._buffer for tensor in inputs]
        device = buffers[0].device if buffers else "cpu"
        if any(buffer.device != device for buffer in buffers):
            raise DeviceMismatch(name, [buffer.device for buffer in buffers])
        if name in ("stop_gradient", "transfer"):
            self.devices.add(device := params.get("device", device))
            return Placeholder(self, buffers[0].node, device, buffers[0].known)
        spec = primitive.infer(name, *buffers, **params)
        if isinstance(primitive, Composite) and not devices.get(device).offers(name, buffers, params):
            with using(mode=self, recording=False, autocast=None):
                return primitive.expand(inputs, params)

        # A parameter is compiled in, so a float argument that ends up in one has to become a guard.
        params = {key: float(value) if isinstance(value, float) else value for key, value in params.items()}
        line, sources = user_line(), [buffer.node for buffer in buffers]
        if isinstance(spec, list):
            call = self._add(
                Node(name, tuple(sources), (), dtypes.boolean, params, line, tuple(spec)), device
            )
            picks = [Node("pick", (call.node,), a, b, {"index": i}, line) for i, (a, b) in enumerate(spec)]
            return tuple(self._add(pick, device) for pick in picks)
        shape, dtype = spec
        if name == "iota":
            sources = []
        elif name in CELLWISE and name != "gather":
            for i, x in enumerate(sources):
                if x.shape != shape:
                    sources[i] = self._add(
                        Node("broadcast", (x,), shape, x.dtype, {"shape": shape}, line), device
                    ).node
        return self._add(Node(name, tuple(sources), shape, dtype, params, line), device)
