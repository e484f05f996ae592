"""Reductions and scans. `axis` is an integer, a tuple or None for all; `keepdims` leaves those at size 1."""

from __future__ import annotations

import builtins
import functools
import math
from typing import TYPE_CHECKING, Any

from froog.core import autograd, dtypes, shapes
from froog.core import primitives as P
from froog.core.shapes import Shape
from froog.functions.arguments import Axes, cast, listed_axes, one_axis, reshaped, tensor, widened
from froog.functions.habits import values_only
from froog.functions.spellings import hinted

if TYPE_CHECKING:
    from froog.core.tensor import Tensor


def _axes(name: str, x: Tensor, axis: Axes) -> Shape:
    ndim = x.ndim
    if type(axis) is int and 0 <= axis < ndim:
        return (axis,)
    if not ndim and axis in (0, -1):
        return ()
    return tuple(sorted(listed_axes(name, axis, ndim)))


def _reduce(primitive: autograd.Primitive, x: Tensor, axes: Shape) -> Tensor:
    return primitive(x, axes=axes) if axes else x._alias()


def _finish(x: Tensor, axes: Shape, keepdims: bool) -> Tensor:
    return x if keepdims or not axes else P.reshape(x, shape=_without(x.shape, axes))


@functools.lru_cache(maxsize=1024)
def _without(shape: Shape, axes: Shape) -> Shape:
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def _count(x: Tensor, axes: Shape) -> int:
    return math.prod(map(x.shape.__getitem__, axes))


def _accumulator(name: str, x: Any, dtype: Any) -> Tensor:
    x = tensor(name, x)
    if dtype is not None:
        return cast(x, dtypes.as_dtype(dtype))
    return x if dtypes.is_float(x.dtype) or x.dtype == dtypes.uint64 else cast(x, dtypes.int64)


@hinted
def sum(x: Any, /, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The sum over `axis`, which leaves the shape. Booleans and integers add up in int64.

    >>> froog.sum([[1, 2], [3, 4]], axis=0).tolist()
    [4, 6]
    """
    x = _accumulator("sum", x, dtype)
    axes = _axes("sum", x, axis)
    return _finish(_reduce(P.sum, x, axes), axes, keepdims)


@hinted
def prod(x: Any, /, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The product over `axis`, which leaves the shape. Its gradient is exact at zeros too.

    >>> froog.prod([[1, 2], [3, 4]], axis=0).tolist()
    [3, 8]
    """
    x = _accumulator("prod", x, dtype)
    axes = _axes("prod", x, axis)
    if not x.size:
        return _finish(_reduce(P.sum, x, axes) + x._scalar(1), axes, keepdims)
    for along in axes:
        while (size := x.shape[along]) > 1:
            half = (size + 1) // 2
            rest = P.slice_axis(x, along, half, size - half)
            x = P.slice_axis(x, along, 0, half) * _extend(rest, along, 0, half)
    return _finish(x._alias(), axes, keepdims)


def _extend(x: Tensor, axis: int, start: int, size: int, value: int = 1) -> Tensor:
    if size == x.shape[axis]:
        return x
    starts = tuple(start if i == axis else 0 for i in range(x.ndim))
    shape = (*x.shape[:axis], size, *x.shape[axis + 1 :])
    return P.pad(x, starts=starts, steps=(1,) * x.ndim, shape=shape, value=value)


@hinted
def mean(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The average over `axis`, which leaves the shape. That of no values is NaN.

    >>> froog.mean([[1, 2], [3, 4]], axis=1).tolist()
    [1.5, 3.5]
    """
    x, dtype = widened("mean", x)
    axes = _axes("mean", x, axis)
    average = P.divide(_reduce(P.sum, x, axes), x._scalar(_count(x, axes)))
    return _finish(cast(average, dtype), axes, keepdims)


@hinted
def var(x: Any, /, axis: Axes = None, *, correction: float = 0, keepdims: bool = False) -> Tensor:
    """The variance over `axis`, which leaves the shape. It divides by the count less `correction`.

    >>> froog.var([2, 6]).item(), froog.var([2, 6], correction=1).item()
    (4.0, 8.0)
    """
    x, dtype = widened("var", x)
    axes = _axes("var", x, axis)
    if dtypes.is_complex(dtype):
        real, imag = (var(part, axes, correction=correction, keepdims=keepdims) for part in (x.real, x.imag))
        return real + imag
    centred = x - mean(x, axes, keepdims=True)
    centred = centred - mean(centred.detach(), axes, keepdims=True)  # the first mean was rounded
    freedom = builtins.max(_count(x, axes) - correction, 0)
    return _finish(cast(_reduce(P.sum, centred * centred, axes) / freedom, dtype), axes, keepdims)


@hinted
def std(x: Any, /, axis: Axes = None, *, correction: float = 0, keepdims: bool = False) -> Tensor:
    """The square root of `var`, in the same shape. Where all values are equal, its gradient is 0.

    >>> froog.std([2, 6]).item()
    2.0
    """
    x, dtype = widened("std", x)
    variance = var(x, _axes("std", x, axis), correction=correction, keepdims=keepdims)
    flat = variance == 0
    root = P.sqrt(P.where(flat, variance._scalar(1), variance))
    return cast(P.where(flat, variance._scalar(0), root), dtypes.real_of(dtype))


@values_only
@hinted
def max(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The largest value over `axis`, which leaves the shape. Ties share the gradient equally.

    >>> froog.max([[1, 5], [3, 4]], axis=1).tolist()
    [5, 4]
    """
    x = tensor("max", x)
    axes = _axes("max", x, axis)
    return _finish(_reduce(P.max, x, axes), axes, keepdims)


@values_only
@hinted
def min(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The smallest value over `axis`, which leaves the shape. Ties share the gradient equally.

    >>> froog.min([[1, 5], [3, 4]], axis=1).tolist()
    [1, 3]
    """
    x = tensor("min", x)
    axes = _axes("min", x, axis)
    return _finish(_reduce(P.min, x, axes), axes, keepdims)


def _position_of(name: str, extreme: autograd.Primitive, x: Any, axis: int | None, keepdims: bool) -> Tensor:
    x = tensor(name, x).detach()
    if axis is None or not x.ndim:
        found = _position_of(name, extreme, reshaped(x, (x.size,)), axis or 0, False)
        return reshaped(found, (1,) * x.ndim if keepdims else ())
    axis = one_axis(name, axis, x.ndim)
    if not (size := x.shape[axis]):
        raise ValueError(f"{name}: shape {x.shape} is empty along axis {axis}, so there is no position")
    positions = P.positions(x, axis, dtypes.int32 if size < 2**31 else dtypes.int64)
    wins = (x == extreme(x, axes=(axis,))) | (x != x)
    first = P.min(P.where(wins, positions, positions._scalar(size)), axes=(axis,))
    return _finish(cast(first, dtypes.int64), (axis,), keepdims)


@hinted
def argmax(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first largest value along `axis`, which leaves the shape; or in the flat tensor.

    >>> froog.argmax([[1, 5], [4, 4]], axis=1).tolist()
    [1, 0]
    """
    return _position_of("argmax", P.max, x, axis, keepdims)


@hinted
def argmin(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first smallest value along `axis`, which leaves the shape; or in the flat tensor.

    >>> froog.argmin([[5, 1], [4, 4]], axis=1).tolist()
    [1, 0]
    """
    return _position_of("argmin", P.min, x, axis, keepdims)


def _truth(name: str, extreme: autograd.Primitive, x: Any, axis: Axes, keepdims: bool) -> Tensor:
    x = cast(tensor(name, x), dtypes.boolean)
    axes = _axes(name, x, axis)
    if not x.size:
        return _finish(x._filled(name == "all", shapes.reduce("sum", x, axes)[0]), axes, keepdims)
    return _finish(_reduce(extreme, x, axes), axes, keepdims)


@hinted
def all(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether every value is true over `axis`, which leaves the shape.

    >>> froog.all([[1, 0], [3, 4]], axis=1).tolist()
    [False, True]
    """
    return _truth("all", P.min, x, axis, keepdims)


@hinted
def any(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether some value is true over `axis`, which leaves the shape.

    >>> froog.any([[1, 0], [0, 0]], axis=1).tolist()
    [True, False]
    """
    return _truth("any", P.max, x, axis, keepdims)


@hinted
def count_nonzero(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """How many values are not zero over `axis`, which leaves the shape.

    >>> froog.count_nonzero([3, 0, 4]).item()
    2
    """
    x = cast(tensor("count_nonzero", x), dtypes.boolean)
    return sum(x, _axes("count_nonzero", x, axis), keepdims=keepdims)


def _peak(x: Tensor, axes: Shape) -> Tensor:
    """A shift that keeps `exp` in range. It cancels out, so it needs no gradient."""
    return _reduce(P.max if x.size else P.sum, x.detach(), axes)


@hinted
def logsumexp(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))` over `axis`, which leaves the shape, without overflow.

    >>> froog.logsumexp([2000.0, 0.0]).item()
    2000.0
    """
    x, dtype = widened("logsumexp", x)
    axes = _axes("logsumexp", x, axis)
    peak = _peak(x, axes)
    peak = P.where(peak.isfinite(), peak, x._scalar(0))
    return _finish(cast(P.log(_reduce(P.sum, P.exp(x - peak), axes)) + peak, dtype), axes, keepdims)


@hinted
def softmax(x: Any, /, axis: Axes = -1) -> Tensor:
    """`exp(x)` scaled to add up to 1 over `axis`, in the shape of `x`.

    >>> froog.softmax([7.0, 7.0]).tolist()
    [0.5, 0.5]
    """
    x, dtype = widened("softmax", x)
    axes = _axes("softmax", x, axis)
    weights = P.exp(x - _peak(x, axes))
    return cast(weights * (1 / _reduce(P.sum, weights, axes)), dtype)


@hinted
def log_softmax(x: Any, /, axis: Axes = -1) -> Tensor:
    """The logarithm of `softmax`, in the shape of `x`, without underflow.

    >>> froog.log_softmax([2000.0, 0.0]).tolist()
    [0.0, -2000.0]
    """
    x, dtype = widened("log_softmax", x)
    axes = _axes("log_softmax", x, axis)
    shifted = x - _peak(x, axes)
    return cast(shifted - P.log(_reduce(P.sum, P.exp(shifted), axes)), dtype)


def _scan_axis(name: str, x: Tensor, axis: int | None) -> int:
    if axis is None and x.ndim != 1:
        raise ValueError(f"{name}: say along which axis of shape {x.shape}; only a vector needs none")
    return one_axis(name, axis or 0, x.ndim)


@hinted
def cumulative_sum(
    x: Any, /, axis: int | None = None, *, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    """Running sums along `axis`, in the shape of `x`. `include_initial` puts a 0 in front.

    >>> froog.cumulative_sum([1, 2, 3]).tolist()
    [1, 3, 6]
    """
    x = _accumulator("cumulative_sum", x, dtype)
    axis = _scan_axis("cumulative_sum", x, axis)
    return _extend(P.cumsum(x, axis=axis), axis, 1, x.shape[axis] + include_initial, value=0)


@hinted
def cumulative_prod(
    x: Any, /, axis: int | None = None, *, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    """Running products along `axis`, in the shape of `x`. `include_initial` puts a 1 in front.

    >>> froog.cumulative_prod([2, 3, 4]).tolist()
    [2, 6, 24]
    """
    x = _accumulator("cumulative_prod", x, dtype)._alias()
    axis = _scan_axis("cumulative_prod", x, axis)
    size, reach = x.shape[axis], 1
    while reach < size:  # each round doubles the number of factors that a cell holds
        x = x * _extend(P.slice_axis(x, axis, 0, size - reach), axis, reach, size)
        reach *= 2
    return _extend(x, axis, 1, size + include_initial)
