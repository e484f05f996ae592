"""Operations that users write on NumPy arrays, with a gradient of their own."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from froog.core import devices, dtypes
from froog.core import primitives as P
from froog.core.dispatch import Mode, TraceError, context, using
from froog.core.shapes import Buffer, Shape, Spec
from froog.core.tensor import Tensor, produced, wrap
from froog.transforms import batching, modes
from froog.transforms.rehearsal import example_of

__all__ = ["Function", "register"]


class Function:
    """An operation with static methods `forward(ctx, *arrays, **keywords)` and `backward(ctx, grad)`.

    `forward` returns an array of any shape. `backward` gets a gradient of that shape, and returns one for
    each input. The keywords of `forward`, and their defaults, become attributes of `ctx`.

    `jit` and `vmap` learn the result's shape from one more run of `forward`, on real input. To spare
    that, add a static `result_shape` with the arguments of `forward` but `ctx`. It gets tensors without
    values, and returns a shape, or a shape and a dtype; by default the dtype is that of the first tensor.

    >>> from froog.tensor import Function
    >>> class Double(Function):
    ...     forward = staticmethod(lambda ctx, x: x * 2)
    ...     backward = staticmethod(lambda ctx, grad: grad * 2)
    >>> Double.apply(froog.Tensor([1, 2])).tolist()
    [2.0, 4.0]
    """

    forward: Callable[..., Any]
    backward: Callable[..., Any]
    result_shape: Callable[..., Any] | None = None

    def __init__(self, *parents: Any) -> None:
        self.parents = parents
        self.saved_tensors: list[Any] = []

    def save_for_backward(self, *values: Any) -> None:
        """Add arrays, or anything else, to `saved_tensors`."""
        self.saved_tensors.extend(values)

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Tensor:
        """Run the operation on tensors. `Op.apply(Op, x)` means the same as `Op.apply(x)`."""
        if args and isinstance(args[0], type) and issubclass(args[0], Function):
            return _Use(args[0], args[1:], kwargs, on_device=False).forward()
        return _Use(cls, args, kwargs, on_device=False).forward()


def register(name: str, operation: type[Function], gpu: bool = False) -> None:
    """Make a `Function` the method `name` of all tensors.

    With `gpu=True` it serves only tensors on a device, and receives their buffers instead of arrays.

    >>> from froog.tensor import Function, register
    >>> class Halve(Function):
    ...     forward = staticmethod(lambda ctx, x: x / 2)
    >>> register("halve", Halve)
    >>> froog.Tensor([1, 2]).halve().tolist()
    [0.5, 1.0]
    """
    if not (isinstance(operation, type) and issubclass(operation, Function)):
        raise TypeError(f"register: expected a subclass of Function, not {operation!r}")
    earlier = getattr(Tensor, name, None)
    versions = {**getattr(earlier, "versions", {}), bool(gpu): operation}

    def method(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        on_device = self.device != "cpu" and True in versions
        if on_device in versions:
            return _Use(versions[on_device], (self, *args), kwargs, on_device).forward()
        if earlier is None:
            raise NotImplementedError(
                f"{name}: it is registered only with gpu=True; move the tensor to a device"
            )
        return earlier(self, *args, **kwargs)

    method.versions, method.__name__, method.__doc__ = versions, name, operation.__doc__  # type: ignore[attr-defined]
    setattr(Tensor, name, method)


def _runs_now() -> bool:
    """Whether tensors have values to hand over, which they do not under `jit` and `vmap`."""
    *layers, lowest = modes.in_force()
    return type(lowest) is Mode and not any(isinstance(layer, batching.Batching) for layer in layers)


class _Use:
    """One use of a Function in a graph. Under `jit` and `vmap` it runs many times, each with its own ctx."""

    def __init__(
        self, operation: type[Function], args: Sequence[Any], kwargs: dict[str, Any], on_device: bool
    ) -> None:
        self.operation, self.name, self.on_device = operation, operation.__name__, on_device
        self.kwargs = {key: _plain(value) for key, value in kwargs.items()}
        self.args = [modes.snapshot(x) if isinstance(x, Tensor) else _plain(x) for x in args]
        self.inputs = [x for x in self.args if isinstance(x, Tensor)]
        if not self.inputs:
            raise TypeError(f"{self.name}: expected at least one tensor as a positional argument")
        self.device = self.inputs[0].device
        if others := {x.device for x in self.inputs} - {self.device}:
            raise ValueError(
                f"{self.name}: tensors are on {self.device} and {others.pop()}; move them with to()"
            )
        self.contexts: list[Function] = []
        self.shape: Shape | None = None  # of the result, once a trial has fixed it

    def forward(self) -> Tensor:
        # Runs are numbered, and the number travels to `backward` as a tensor. Each jitted call starts anew.
        if _runs_now():
            value, number = self._forward(*(x._read() for x in self.inputs))
            result, run = self._tensor(value), self._tensor(np.asarray(number))
        else:
            results = (self._trial(), ((), dtypes.int64))
            start = produced(self._forget, (), dtypes.int64, self.device)
            result, run = _host(lambda _, *arrays: self._forward(*arrays), [start, *self.inputs], results)
        return batching.attach([result], self.inputs, lambda gradients: self._pull(run, gradients[0]))[0]

    def _pull(self, run: Tensor, gradient: Tensor) -> list[Tensor]:
        if _runs_now():
            given = gradient._read() if self.on_device else np.array(gradient._read())
            pulled = [self._tensor(value) for value in self._backward(run._read(), given)]
        else:
            pulled = _host(self._backward, [run, gradient], tuple((x.shape, x.dtype) for x in self.inputs))
        return batching.attach(pulled, [gradient, *self.inputs], self._refuse)

    def _refuse(self, _: Any) -> None:
        raise RuntimeError(
            f"{self.name}: a backward() on arrays cannot be differentiated, as jvp and second "
            f"derivatives need; write the operation with froog's functions"
        )

    def _forget(self) -> int:
        self.contexts.clear()
        return 0

    def _trial(self) -> Spec:
        """The result's shape and dtype: as declared, or from a run that uses up no random numbers."""
        if self.operation.result_shape:
            said = self.operation.result_shape(*self.args, **self.kwargs)
            has_dtype = len(said) == 2 and isinstance(said[0], (tuple, list))
            shape, dtype = said if has_dtype else (said, self.inputs[0].dtype)
            self.shape = tuple(map(operator.index, shape))
            return self.shape, dtypes.as_dtype(dtype)
        state = np.random.get_state()
        try:
            examples = [example_of(x) for x in self.inputs]
            if all(x is not None for x in examples):
                value, _ = self._forward(*examples)
            else:
                value = self._on_ones()
        finally:
            np.random.set_state(state)
        self.shape = value.shape
        return value.shape, value.dtype

    def _on_ones(self) -> Buffer:
        """In a loop's body or an export, no values are to be had."""
        try:
            with np.errstate(all="ignore"):
                return self._forward(*(np.ones(x.shape, x.dtype) for x in self.inputs))[0]
        except Exception as error:
            raise TraceError(
                f"{self.name}: forward failed on the ones that it was given to learn its result's shape. "
                f"Declare that with a static method result_shape"
            ) from error

    def _forward(self, *buffers: Buffer) -> tuple[Buffer, int]:
        values = map(self._handed, buffers)
        args = [next(values) if isinstance(x, Tensor) else x for x in self.args]
        ctx = self.operation(*(wrap(value) for value, x in zip(args, self.args) if isinstance(x, Tensor)))
        signature = inspect.signature(self.operation.forward)
        given = signature.bind(ctx, *args, **self.kwargs).arguments
        for name, parameter in signature.parameters.items():
            if parameter.default is not parameter.empty:
                setattr(ctx, name, given.get(name, parameter.default))
        vars(ctx).update(self.kwargs)
        with using(mode=Mode()):
            value = self._received("forward", self.operation.forward(ctx, *args, **self.kwargs))
        if self.shape not in (None, value.shape):
            raise ValueError(
                f"{self.name}: forward returned shape {self.shape} and then {value.shape}; under jit "
                f"and vmap the shape must not depend on the values"
            )
        self.contexts.append(ctx)
        return value, len(self.contexts) - 1

    def _backward(self, run: Buffer, gradient: Buffer) -> list[Buffer]:
        with using(mode=Mode()):
            pulled = self.operation.backward(self.contexts[int(np.asarray(run))], self._handed(gradient))
        pulled = list(pulled) if isinstance(pulled, (tuple, list)) else [pulled]
        if len(pulled) == len(self.args):
            pulled = [value for value, x in zip(pulled, self.args) if isinstance(x, Tensor)]
        if len(pulled) != len(self.inputs):
            raise ValueError(
                f"{self.name}: backward returned {len(pulled)} gradients for {len(self.inputs)} tensors"
            )
        return [self._fitted(value, x) for value, x in zip(pulled, self.inputs)]

    def _fitted(self, value: Any, x: Tensor) -> Buffer:
        """A gradient in the shape and dtype of its input."""
        value = np.zeros(x.shape, x.dtype) if value is None else self._received("backward", value)
        if (value.shape, value.dtype) == (x.shape, x.dtype):
            return value
        array = np.asarray(value)
        if array.size == x.size == 1:
            array = array.reshape(x.shape)
        sizes = (1,) * (array.ndim - x.ndim) + x.shape
        if array.ndim < x.ndim or any(size not in (1, got) for size, got in zip(sizes, array.shape)):
            raise ValueError(f"{self.name}: backward returned shape {array.shape} for an input of {x.shape}")
        summed = array.sum(tuple(axis for axis, size in enumerate(sizes) if size == 1))  # undoes broadcasting
        return np.asarray(summed, x.dtype).reshape(x.shape)

    def _handed(self, buffer: Buffer) -> Buffer:
        if self.on_device and not devices.is_device_buffer(buffer):
            return devices.get(self.device).upload(buffer)
        return buffer if self.on_device else np.asarray(buffer)

    def _received(self, method: str, value: Any) -> Buffer:
        value = value.data if isinstance(value, Tensor) else value
        if devices.is_device_buffer(value):
            return value
        if not isinstance(value, (np.ndarray, np.generic, int, float)):
            raise TypeError(f"{self.name}: {method} must return an array, not {type(value).__name__}")
        return np.asarray(value, dtypes.float32 if type(value) is float else None)

    def _tensor(self, value: Buffer) -> Tensor:
        return wrap(value if devices.is_device_buffer(value) else context.mode.place(value, self.device))


def _plain(value: Any) -> Any:
    return value._pinned() if hasattr(value, "_as_tensor") else value  # a late number of a jitted function


def _host(function: Callable[..., Any], inputs: list[Tensor], results: tuple[Spec, ...]) -> list[Tensor]:
    def on_copies(*arrays: np.ndarray) -> list[np.ndarray]:  # a compiled program reuses its memory
        values = function(*map(np.array, arrays))
        return [np.asarray(value, dtype) for value, (_, dtype) in zip(values, results)]

    return P.host(*inputs, function=on_copies, results=results)
