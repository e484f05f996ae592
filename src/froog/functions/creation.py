"""New tensors. They are on the CPU unless `device` is given, and get gradients as `Tensor(...)` does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import froog.core.tensor as tensors
from froog.core import devices, dtypes
from froog.core import primitives as P
from froog.core.dtypes import DType
from froog.functions import manipulation, numpy_calls, promotion
from froog.functions.arguments import as_shape, cast, leaf, tensor, to_array
from froog.functions.spellings import hinted

if TYPE_CHECKING:
    from froog.core.tensor import Tensor

Size = int | Sequence[int]


def _device(device: str | None) -> str:
    return "cpu" if device is None else devices.resolve(device)


def _dtype(dtype: Any, default: DType = dtypes.float32) -> DType:
    if isinstance(dtype, int):
        raise TypeError(f"expected a dtype, not {dtype}; a shape is one tuple, as in froog.zeros((2, 3))")
    return default if dtype is None else dtypes.as_dtype(dtype)


def _holds_tensors(data: Any) -> bool:
    if not isinstance(data, (list, tuple)):
        return isinstance(data, tensors.Tensor) or hasattr(data, "_as_tensor")
    return not set(map(type, data)) <= {bool, int, float} and any(map(_holds_tensors, data))


def asarray(
    obj: Any,
    /,
    dtype: Any = None,
    *,
    device: str | None = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """A tensor in the shape of a number, nested lists, an array or a tensor. Python's numbers become bool,
    int64 or float32; an array keeps its dtype and, unless `copy`, its memory.

    >>> froog.asarray([1, 2]).dtype, froog.asarray([1.0, 2.0]).dtype
    (dtype('int64'), dtype('float32'))
    """
    if isinstance(obj, (list, tuple)) and _holds_tensors(obj):
        obj = manipulation.stack([asarray(x) if isinstance(x, (list, tuple)) else x for x in obj])
    if _holds_tensors(obj):
        source = obj.detach() if promotion.is_array(obj) else tensor("asarray", obj)
        x = source.astype(_dtype(dtype, source.dtype)).to(device or source.device)
        shared = (x.dtype, x.device) == (source.dtype, source.device)
        x = x.copy() if copy and shared else x
        if requires_grad is not None:
            x.requires_grad = requires_grad
    else:
        array = to_array("asarray", obj, dtype)
        shared = _device(device) == "cpu" and (array is obj or not array.flags.owndata)
        array = array.copy() if copy and shared else array
        x = leaf(tensors.constant(array, array.dtype, _device(device)), requires_grad)
        if requires_grad is None:
            numpy_calls.notice(obj, x)
    if copy is False and not shared:
        raise ValueError("asarray: this conversion needs a copy, which copy=False forbids")
    return x


@hinted
def full(
    shape: Size,
    fill_value: Any,
    dtype: Any = None,
    *,
    device: str | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """A tensor of `shape` with one value everywhere, by default in that value's type.

    >>> froog.full((2,), 7).tolist()
    [7, 7]
    """
    if isinstance(fill_value, tensors.Tensor):
        value = asarray(fill_value, dtype, device=device)
    else:
        value = tensors.constant(
            fill_value, _dtype(dtype, promotion.result_type("full", fill_value)), _device(device)
        )
    return leaf(manipulation.broadcast_to(value, as_shape("full", shape)), requires_grad)


def full_like(
    x: Any,
    /,
    fill_value: Any,
    dtype: Any = None,
    *,
    device: str | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """One value everywhere, in the shape of `x` and by default with its dtype and device.

    >>> froog.full_like([1.0, 2.0], 7).tolist()
    [7.0, 7.0]
    """
    x = tensor("full_like", x)
    return full(
        x.shape, fill_value, _dtype(dtype, x.dtype), device=device or x.device, requires_grad=requires_grad
    )


@hinted
def zeros(
    shape: Size, dtype: Any = None, *, device: str | None = None, requires_grad: bool | None = None
) -> Tensor:
    """Zeros in `shape`, by default float32.

    >>> froog.zeros((1, 2)).tolist()
    [[0.0, 0.0]]
    """
    return full(as_shape("zeros", shape), 0, _dtype(dtype), device=device, requires_grad=requires_grad)


def zeros_like(
    x: Any, /, dtype: Any = None, *, device: str | None = None, requires_grad: bool | None = None
) -> Tensor:
    """Zeros in the shape of `x`, by default with its dtype and device.

    >>> froog.zeros_like([5, 6]).tolist()
    [0, 0]
    """
    return full_like(x, 0, dtype, device=device, requires_grad=requires_grad)


@hinted
def ones(
    shape: Size, dtype: Any = None, *, device: str | None = None, requires_grad: bool | None = None
) -> Tensor:
    """Ones in `shape`, by default float32.

    >>> froog.ones((1, 2)).tolist()
    [[1.0, 1.0]]
    """
    return full(as_shape("ones", shape), 1, _dtype(dtype), device=device, requires_grad=requires_grad)


def ones_like(
    x: Any, /, dtype: Any = None, *, device: str | None = None, requires_grad: bool | None = None
) -> Tensor:
    """Ones in the shape of `x`, by default with its dtype and device.

    >>> froog.ones_like([5, 6]).tolist()
    [1, 1]
    """
    return full_like(x, 1, dtype, device=device, requires_grad=requires_grad)


@hinted
def empty(
    shape: Size, dtype: Any = None, *, device: str | None = None, requires_grad: bool | None = None
) -> Tensor:
    """Values that are meant to be overwritten (in fact zeros) in `shape`, by default float32.

    >>> froog.empty((1, 2)).tolist()
    [[0.0, 0.0]]
    """
    return full(as_shape("empty", shape), 0, _dtype(dtype), device=device, requires_grad=requires_grad)


def empty_like(
    x: Any, /, dtype: Any = None, *, device: str | None = None, requires_grad: bool | None = None
) -> Tensor:
    """Values that are meant to be overwritten (in fact zeros) in the shape of `x`, by default with its
    dtype and device.

    >>> froog.empty_like([5, 6]).tolist()
    [0, 0]
    """
    return full_like(x, 0, dtype, device=device, requires_grad=requires_grad)


def _iota(count: int, dtype: DType, device: str | None) -> Tensor:
    return P.iota(tensors.constant(0, dtype, _device(device)), shape=(count,))


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    dtype: Any = None,
    *,
    device: str | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """A vector from `start` (or 0) up to but without `stop`: int64 for integer arguments, else float32.

    >>> froog.arange(1, 7, 2).tolist()
    [1, 3, 5]
    """
    given = (0, start, step) if stop is None else (start, stop, step)
    first, end, stride = (np.asarray(number).item() for number in given)
    if stride == 0:
        raise ValueError("arange: the step cannot be 0")
    if all(isinstance(number, int) for number in (first, end, stride)):
        x = _iota(
            len(range(first, end, stride)),
            dtypes.int64 if first or stride != 1 else _dtype(dtype, dtypes.int64),
            device,
        )
        x = cast(x * stride + first, _dtype(dtype, dtypes.int64)) if first or stride != 1 else x
    else:  # on the host, in float64, so that each value is rounded once
        x = tensors.constant(np.arange(first, end, stride, dtype=np.float64), _dtype(dtype), _device(device))
    return leaf(x, requires_grad)


@hinted
def linspace(
    start: float,
    stop: float,
    /,
    num: int,
    *,
    dtype: Any = None,
    device: str | None = None,
    endpoint: bool = True,
    requires_grad: bool | None = None,
) -> Tensor:
    """A vector of `num` evenly spaced values from `start` to `stop`.

    >>> froog.linspace(0, 1, 3).tolist()
    [0.0, 0.5, 1.0]
    """
    ends = [end if isinstance(end, complex) else float(end) for end in (start, stop)]
    values = np.linspace(ends[0], ends[1], as_shape("linspace", num)[0], endpoint=endpoint)
    dtype = _dtype(dtype, promotion.result_type("linspace", *ends))
    return leaf(tensors.constant(values, dtype, _device(device)), requires_grad)


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    k: int = 0,
    dtype: Any = None,
    *,
    device: str | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """A matrix (n_rows, n_cols) with ones on diagonal `k`.

    >>> froog.eye(2).tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """
    shape = as_shape("eye", (n_rows, n_rows if n_cols is None else n_cols))
    rows, columns = (_iota(size, dtypes.int32, device) for size in shape)
    k = max(-shape[0], min(k, shape[1]))  # any farther diagonal is as empty, and may not fit int32
    return leaf(cast(P.reshape(rows + k, shape=(shape[0], 1)) == columns, _dtype(dtype)), requires_grad)


def meshgrid(*arrays: Any, indexing: str = "xy") -> list[Tensor]:
    """Coordinate grids from vectors of sizes N1, N2, N3...: each (N1, N2, N3...) with indexing "ij", and
    (N2, N1, N3...) with "xy".

    >>> [grid.tolist() for grid in froog.meshgrid([1, 2], [3])]
    [[[1, 2]], [[3, 3]]]
    """
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: indexing is 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    lines = [manipulation.reshape(x, (-1,) + (1,) * (len(axes) - axis - 1)) for x, axis in zip(arrays, axes)]
    return manipulation.broadcast_arrays(*lines)
