"""The Tensor: a buffer of values, its place in the autograd graph, and its gradient."""

from __future__ import annotations

import math
import os
import warnings
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from froog.core import autograd, devices, dtypes, primitives
from froog.core.dispatch import context
from froog.core.dtypes import DType, is_float
from froog.core.shapes import Buffer, Shape
from froog.functions.methods import Methods


class Tensor(Methods):
    """An n-dimensional array that remembers how it was computed.

    A list or a number becomes float32. A NumPy array keeps its dtype and is held without a copy. A float
    tensor gets a gradient unless it is made with `requires_grad=False` or under `no_grad()`.

    >>> x = froog.Tensor([1, 2, 3])
    >>> (x * x).sum().backward()
    >>> x.grad.tolist()
    [2.0, 4.0, 6.0]
    """

    _buffer: Buffer
    _node: autograd.Node | None = None
    _grad: Tensor | None = None
    _asked_for_grad = False  # requires_grad=True was said explicitly
    _is_parameter = False
    _observer: Any = None  # hears of new gradients; an optimizer sets it

    def __init__(
        self,
        data: Any,
        gpu: bool = False,
        *,
        dtype: Any = None,
        device: str | None = None,
        requires_grad: bool | None = None,
    ) -> None:
        if device is None:
            device = devices.best_device() if gpu else data.device if isinstance(data, Tensor) else "cpu"
        if isinstance(data, Tensor):
            self._buffer = data.detach().astype(dtype or data.dtype).to(device)._read()
        else:
            self._buffer = context.mode.place(_to_array(data, dtype), devices.resolve(device), data)
        if requires_grad is not None:
            self.requires_grad = requires_grad
        elif context.recording and is_float(self.dtype):
            self._own(autograd.Node((), (), self.shape))

    @property
    def shape(self) -> Shape:
        """The size of each axis."""
        return self._buffer.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._buffer.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self._buffer.shape)

    @property
    def dtype(self) -> DType:
        """The element type, which is a NumPy dtype."""
        return self._buffer.dtype

    @property
    def device(self) -> str:
        """Where the values are, such as "cpu" or "cuda:1"."""
        return self._buffer.device

    # Reading values

    @property
    def data(self) -> Any:
        """The live buffer: on the CPU a NumPy array. Writes to it go unseen by autograd."""
        buffer = self._read()
        if type(buffer) is np.ndarray and not buffer.flags.writeable:
            buffer = self._buffer = buffer.copy()  # a broadcast has no cell of its own to write to
        return buffer

    @data.setter
    def data(self, value: Any) -> None:
        if value is self._buffer and type(value) is np.ndarray:
            value = value.view()  # after `w.data -= step`, a new object tells a frozen jit of the change
        if devices.is_device_buffer(value):
            value = wrap(value)
        self._set(value if isinstance(value, Tensor) else Tensor(value, device=self.device))

    def numpy(self) -> np.ndarray:
        """The values as a NumPy array, which on the CPU shares the tensor's memory."""
        return np.asarray(self.data)

    def item(self) -> Any:
        """The value of a one-element tensor, as a Python number."""
        if self.size != 1:
            raise ValueError(f"item: a tensor of shape {self.shape} is not one number; use tolist()")
        return self.numpy().item()

    def tolist(self) -> Any:
        """The values as nested Python lists."""
        return self.numpy().tolist()

    # Conversions

    def astype(self, dtype: Any) -> Tensor:
        """The values in another element type. Gradients flow between float types."""
        dtype = dtypes.as_dtype(dtype)
        if self.dtype.kind == "c" and dtype.kind not in "bc":
            raise TypeError(f"astype: {dtype} would lose the imaginary parts; take froog.real or abs first")
        return self._alias() if dtype == self.dtype else primitives.cast(self, dtype=dtype)

    def to(self, device: str) -> Tensor:
        """The values on `device`, such as "cpu" or "cuda". Gradients flow back."""
        if isinstance(device, (np.dtype, type)):
            raise TypeError(f"to: expected a device, not {device}; for another element type, use astype")
        device = devices.resolve(device)
        return self._alias() if device == self.device else primitives.transfer(self, device=device)

    def detach(self) -> Tensor:
        """The same values as a constant, through which no gradient flows."""
        return primitives.stop_gradient(self)

    # Gradients

    @property
    def requires_grad(self) -> bool:
        """Whether gradients reach this tensor. Setting it to False cuts the tensor from its history."""
        return self._node is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if wanted and not is_float(self.dtype):
            raise TypeError(f"requires_grad: only floats have gradients, not {self.dtype}; use astype")
        self._asked_for_grad = wanted
        if wanted != self.requires_grad:
            context.mode.touch(self, "requires_grad", writing=True)
            self._own(autograd.Node((), (), self.shape) if wanted else None)

    @property
    def grad(self) -> Tensor | None:
        """The gradient from the last `backward()` that reached this tensor."""
        context.mode.touch(self, "_grad")
        return self._grad

    @grad.setter
    def grad(self, value: Any) -> None:
        if value is not None and not isinstance(value, Tensor):
            value = Tensor(value, dtype=self.dtype, device=self.device, requires_grad=False)
        if value is not None and value.shape != self.shape:
            raise ValueError(f"grad: a gradient of shape {value.shape} does not fit a tensor of {self.shape}")
        context.mode.touch(self, "_grad", writing=True)
        self._grad = value
        if self._observer is not None:
            self._observer.gradient_set(self)

    def backward(self, allow_fill: bool = True, *, accumulate: bool = False) -> None:
        """Give every tensor that this one was computed from its `.grad`, replacing the old one.

        The tensor must have one element, unless its own `.grad` was set to start from (which
        `allow_fill=False` insists on). With `accumulate=True`, gradients add to those already there.
        """
        if isinstance(allow_fill, (Tensor, np.ndarray)):
            raise TypeError("backward: to start from a gradient, set this tensor's .grad first")
        context.mode.touch(self, "backward")
        if self._node is None:
            raise RuntimeError(
                "backward: this tensor depends on none that has a gradient; was it computed under "
                "no_grad(), or from constants only?"
            )
        seed = self.grad
        if seed is None and dtypes.is_complex(self.dtype):
            raise TypeError("backward: a loss must be real, not complex; take its real part or its abs")
        if seed is None and not (allow_fill and self.size == 1):
            raise ValueError(
                f"backward: a tensor of shape {self.shape} needs a gradient to start from; reduce it with "
                f"sum() or mean(), or set its .grad first"
            )
        autograd.passes[0] += 1
        before = context.recording, context.autocast
        try:
            context.recording, context.autocast = False, None
            seed = self._filled(1) if seed is None else seed.astype(self.dtype)
            for node, gradient in autograd.gradients([(self._node, seed)]):
                owner = node.owner() if node.owner else None
                if owner is not None and owner._node is node:
                    owner._receive(gradient, accumulate and owner is not self)
        finally:
            context.recording, context.autocast = before

    def _receive(self, gradient: Tensor, accumulate: bool) -> None:
        accumulate = accumulate and self.grad is not None
        if self._observer is not None:
            accumulate = self._observer.gradient_arrives(self, accumulate)
        self.grad = (self.grad + gradient if accumulate else gradient)._alias()

    # Updates. They give the tensor a new buffer, so whatever shares the old one is unaffected.

    def assign(self, value: Any) -> Tensor:
        """Take the values of another tensor or an array of the same shape. Autograd does not follow."""
        value = value if isinstance(value, Tensor) else Tensor(np.array(value), requires_grad=False)
        if value.shape != self.shape:
            raise ValueError(f"assign: values of shape {value.shape} do not fit a tensor of {self.shape}")
        self._set(value.detach().astype(self.dtype).to(self.device))
        return self

    def _set(self, value: Tensor) -> None:
        buffer = value._read()
        context.mode.touch(self, "_buffer", writing=True)
        changed = (buffer.shape, buffer.dtype) != (self.shape, self.dtype)
        self._buffer = buffer
        if changed and self._node:
            self._own(autograd.Node((), (), self.shape) if is_float(self.dtype) else None)

    def _update(self, name: str, value: Tensor) -> Tensor:
        """Become `value`, the result of the in-place operation `name`."""
        if value.shape != self.shape:
            if not value.size == self.size == 1:
                raise ValueError(f"{name}: a result of shape {value.shape} does not fit into {self.shape}")
            value = primitives.reshape(value, shape=self.shape)
        if dtypes.category(value.dtype) > dtypes.category(self.dtype):
            raise TypeError(f"{name}: a {value.dtype} result does not fit into {self.dtype}; use astype")
        value = value.astype(self.dtype)
        self._set(value)
        is_leaf = self._node is not None and not self._node.parents
        # Weights only take the value: a graph through every step of training would never be freed.
        if context.recording and not (self._is_parameter or is_leaf and self._grad is not None):
            self._own(value._node)
        return self

    # Internals

    def _read(self) -> Buffer:
        return context.mode.read(self)

    def _own(self, node: autograd.Node | None) -> Tensor:
        self._node = node
        if node is not None:
            node.owner = weakref.ref(self)
        return self

    def _alias(self) -> Tensor:
        """Another tensor with this value and history, which can be updated without changing this one."""
        alias = wrap(self._read())
        if context.recording and self._node:
            alias._own(autograd.Node([self._node], lambda g: g, self.shape))
        return alias

    def _scalar(self, value: Any, dtype: DType | None = None) -> Tensor:
        """A constant on this tensor's device, by default of its dtype."""
        return constant(value, self.dtype if dtype is None else dtype, self.device)

    def _filled(self, value: Any, shape: Shape | None = None) -> Tensor:
        return primitives.broadcast(self._scalar(value), shape=self.shape if shape is None else shape)


_blank = object.__new__


def wrap(buffer: Buffer, node: autograd.Node | None = None) -> Tensor:
    tensor = _blank(Tensor)
    tensor._buffer = buffer
    tensor._node = node
    return tensor


def constant(value: Any, dtype: DType, device: str) -> Tensor:
    """A number or an array as a tensor without a gradient."""
    if hasattr(value, "_as_tensor"):  # a float argument of a jitted function
        return value._as_tensor(dtype, device)
    return wrap(context.mode.place(np.asarray(value, dtype), device, value))


def produced(make: Callable[[], Any], shape: Shape, dtype: DType, device: str) -> Tensor:
    """A constant with the values of `make()`, which a jitted function calls again at each run."""
    return wrap(context.mode.produce(make, shape, dtype, device))


def _to_array(data: Any, dtype: Any) -> np.ndarray:
    if data is None or isinstance(data, (str, bytes)):  # NumPy would make numbers of these
        raise TypeError(f"Tensor: expected numbers, a list of them or an array, not {type(data).__name__}")
    if dtype is None:
        is_array, data = hasattr(data, "__array__"), np.asarray(data)
        dtype = data.dtype if is_array else dtypes.complex64 if data.dtype.kind == "c" else dtypes.float32
    array = np.asarray(data, dtypes.as_dtype(dtype))
    if array.dtype != dtypes.float32 and os.environ.get("WARNING") == "1":
        warnings.warn(f"Tensor: the data is {array.dtype}, not float32", stacklevel=4)
    return array
