"""Checking and normalising what callers pass: tensors, axes and shapes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import froog.core.tensor as tensors
from froog.core import autograd, dtypes
from froog.core import primitives as P
from froog.core.dispatch import TraceError, context
from froog.core.dtypes import DType
from froog.core.shapes import Shape
from froog.functions import numpy_calls, promotion

if TYPE_CHECKING:
    from froog.core.tensor import Tensor

Axes = int | Sequence[int] | None


def to_array(name: str, data: Any, dtype: Any = None) -> np.ndarray:
    """An array keeps its dtype; Python's numbers become bool, int64, float32 or complex64."""
    if data is None or isinstance(data, (str, bytes)):
        raise TypeError(f"{name}: expected a tensor, a number or an array, not {type(data).__name__}")
    try:
        array = np.asarray(data, None if dtype is None else dtypes.as_dtype(dtype))
        if dtype is None and array.dtype in dtypes.SINGLE and isinstance(data, (list, tuple, float, complex)):
            return array if isinstance(data, np.generic) else array.astype(dtypes.SINGLE[array.dtype])
        return array.astype(dtypes.as_dtype(array.dtype), copy=False)
    except TypeError as error:
        raise TypeError(f"{name}: {error}") from None


def tensor(name: str, x: Any, device: str = "cpu") -> Tensor:
    """`x` if it is a tensor, else a constant on `device`."""
    if isinstance(x, tensors.Tensor):
        return x
    if hasattr(x, "_as_tensor"):
        return tensors.constant(x, dtypes.int64 if isinstance(x, int) else dtypes.float32, device)
    promotion.refuse_listed_tensors(name, x)
    array = to_array(name, x)
    return numpy_calls.notice(x, tensors.constant(array, array.dtype, device))


def cast(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype == dtype else P.cast(x, dtype=dtype)


def floating(name: str, x: Any) -> Tensor:
    """`x` as a float tensor: integers and booleans become float32."""
    if not isinstance(x, tensors.Tensor):
        x = tensor(name, x)
    return x if x.dtype.kind not in "biu" else P.cast(x, dtype=dtypes.float32)


def wide(x: Tensor) -> Tensor:
    """16-bit floats as float32."""
    return x.astype(dtypes.float32) if x.dtype.itemsize < 4 else x


def widened(name: str, x: Any) -> tuple[Tensor, DType]:
    """`x` in at least float32, for a formula of several steps, and the type to round the result to."""
    x = floating(name, x)
    dtype = x.dtype
    return x if dtype.itemsize >= 4 else P.cast(x, dtype=dtypes.float32), dtype


def one_axis(name: str, axis: Any, ndim: int) -> int:
    try:
        axis = operator.index(axis)
    except TypeError:
        raise TypeError(f"{name}: an axis must be an integer, not {axis!r}") from None
    if not -ndim <= axis < ndim:
        raise np.exceptions.AxisError(f"{name}: axis {axis} is out of range for a tensor with {ndim} axes")
    return axis % ndim


def listed_axes(name: str, axes: Axes, ndim: int) -> Shape:
    """Distinct axes from 0 up, in the order given. None stands for all."""
    if axes is None:
        return tuple(range(ndim))
    if type(axes) is int or not isinstance(axes, Sequence):
        return (one_axis(name, axes, ndim),)
    found = tuple(one_axis(name, axis, ndim) for axis in axes)
    if len(set(found)) != len(found):
        raise ValueError(f"{name}: {tuple(axes)} names an axis twice")
    return found


def integers(name: str, values: Any) -> Shape:
    try:
        return tuple(
            map(operator.index, values if type(values) is tuple or np.iterable(values) else [values])
        )
    except TypeError:
        raise TypeError(f"{name}: expected an integer or a tuple of them, not {values!r}") from None


def as_shape(name: str, shape: Any) -> Shape:
    sizes = integers(name, shape)
    if any(size < 0 for size in sizes):
        raise ValueError(f"{name}: sizes cannot be negative, as in {sizes}")
    return sizes


def reshaped(x: Tensor, shape: Shape) -> Tensor:
    """For intermediates only, as is `spread`: the result may be `x` itself."""
    return x if x.shape == shape else P.reshape(x, shape=shape)


def spread(x: Tensor, shape: Shape) -> Tensor:
    return x if x.shape == shape else P.broadcast(x, shape=shape)


def broadcasts(source: Shape, target: Shape) -> bool:
    return len(source) <= len(target) and all(a in (1, b) for a, b in zip(source[::-1], target[::-1]))


def host_values(name: str, x: Tensor) -> np.ndarray:
    """The values of `x`, for an operation whose result has a shape that depends on them."""
    try:
        return x.numpy()
    except TraceError as error:
        raise TraceError(
            f"{name}: the shape of the result depends on the data, which jit and vmap cannot follow. Keep "
            f"the shape fixed with froog.where, or do this outside the function. ({error})"
        ) from None


def leaf(x: Tensor, requires_grad: bool | None) -> Tensor:
    """Let a new tensor have a gradient on the same terms as `Tensor(...)`."""
    if requires_grad is not None:
        x.requires_grad = requires_grad
    elif context.recording and x._node is None and dtypes.is_float(x.dtype):
        x._own(autograd.Node((), (), x.shape))
    return x
