"""Sorting and searching. The shapes of `nonzero` and `unique_*` depend on the data, so jit refuses them."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from froog.core import dtypes
from froog.core import primitives as P
from froog.functions import selection
from froog.functions.arguments import host_values, one_axis, tensor
from froog.functions.habits import values_only
from froog.functions.manipulation import flatten, flip, moveaxis
from froog.functions.promotion import pair
from froog.functions.spellings import hinted

if TYPE_CHECKING:
    from froog.core.tensor import Tensor


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


@hinted
def argsort(x: Any, /, axis: int = -1, *, descending: bool = False, stable: bool = True) -> Tensor:
    """The positions that sort `x` along `axis`, in its shape. Ties keep their order; NaN is the largest.

    >>> froog.argsort([3, 1, 2]).tolist()
    [1, 2, 0]
    """
    x = tensor("argsort", x)
    axis = one_axis("argsort", axis, x.ndim)
    if not descending:
        return P.argsort(x, axis=axis)
    return x.shape[axis] - 1 - flip(P.argsort(flip(x.detach(), axis), axis=axis), axis)


@values_only
@hinted
def sort(x: Any, /, axis: int = -1, *, descending: bool = False, stable: bool = True) -> Tensor:
    """`x` in order along `axis`. The shape stays, and gradients follow the values.

    >>> froog.sort([3, 1, 2], descending=True).tolist()
    [3, 2, 1]
    """
    x = tensor("sort", x)
    axis = one_axis("sort", axis, x.ndim)
    return P.gather(x, argsort(x, axis, descending=descending), axis=axis)


@hinted
def topk(x: Any, /, k: int, axis: int = -1, *, largest: bool = True) -> TopK:
    """The `k` largest (or smallest) values in order, and their positions. In both, `axis` has size `k`.

    >>> values, indices = froog.topk([3, 9, 1, 7], 2)
    >>> values.tolist(), indices.tolist()
    ([9, 7], [1, 3])
    """
    x = tensor("topk", x)
    axis = one_axis("topk", axis, x.ndim)
    if not 0 <= k <= x.shape[axis]:
        raise ValueError(f"topk: cannot take {k} values from axis {axis} of shape {x.shape}")
    k, length = operator.index(k), x.shape[axis]
    if x.size and selection.pays(length, k):
        rows = moveaxis(x.detach(), axis, -1)
        found = selection.top_positions(P.reshape(rows, shape=(x.size // length, length)), k, largest)
        indices = moveaxis(P.reshape(found, shape=(*rows.shape[:-1], k)), -1, axis)
    else:
        indices = P.slice_axis(argsort(x, axis, descending=largest), axis, 0, k)
    return TopK(P.gather(x, indices, axis=axis), indices)


def searchsorted(x: Any, values: Any, /, side: str = "left", *, sorter: Any = None) -> Tensor:
    """Where `values` would go in the sorted vector `x`, in the shape of `values`: before equal ones, or
    with side "right" after them. `sorter` holds positions that sort `x`.

    >>> froog.searchsorted([1, 3, 5], [3, 6]).tolist()
    [1, 3]
    """
    x, values = (t.detach() for t in pair("searchsorted", x, values))
    if x.ndim != 1 or side not in ("left", "right"):
        raise ValueError(
            f"searchsorted: expected a vector and side 'left' or 'right', not {x.shape} and {side!r}"
        )
    x = x if sorter is None else x.take(sorter)
    wanted = flatten(values)
    passed = x._scalar(0, dtypes.int64)._filled(0, wanted.shape)
    for bit in reversed(range(x.size.bit_length())):  # a binary search, one bit of the answer at a time
        further = passed + (1 << bit)
        last = P.gather(x, further.minimum(x.size) - 1, axis=0)
        before = (
            (last < wanted) | wanted.isnan() & ~last.isnan()
            if side == "left"
            else (last <= wanted) | wanted.isnan()
        )
        passed = P.where(before & (further <= x.size), further, passed)
    return P.reshape(passed, shape=values.shape)


def nonzero(x: Any, /) -> tuple[Tensor, ...]:
    """The positions of the values that are not zero: a vector for each axis. Not under `jit`.

    >>> [axis.tolist() for axis in froog.nonzero([[0, 5], [7, 0]])]
    [[0, 1], [1, 0]]
    """
    x = tensor("nonzero", x)
    if not x.ndim:
        raise ValueError("nonzero: a tensor of shape () has no positions; reshape it to (1,)")
    return tuple(x._scalar(axis, dtypes.int64) for axis in np.nonzero(host_values("nonzero", x)))


def _unique(name: str, x: Any) -> UniqueAll:
    x = tensor(name, x)
    values = host_values(name, x)
    found = np.unique_all(values.astype(np.float32) if x.dtype.name == "bfloat16" else values)
    first, inverse, counts = (x._scalar(part, dtypes.int64) for part in found[1:])
    return UniqueAll(P.gather(flatten(x), first, axis=0), first, inverse, counts)


def unique_all(x: Any, /) -> UniqueAll:
    """The U distinct values in order, the first flat position of each (U,), the number of each cell's value
    (in the shape of `x`), and the counts (U,). Not under `jit`.

    >>> [part.tolist() for part in froog.unique_all([7, 2, 7])]
    [[2, 7], [1, 0], [1, 0, 1], [1, 2]]
    """
    return _unique("unique_all", x)


def unique_counts(x: Any, /) -> UniqueCounts:
    """Two vectors: the distinct values in order, and how often each comes. Not under `jit`.

    >>> froog.unique_counts([7, 2, 7]).counts.tolist()
    [1, 2]
    """
    found = _unique("unique_counts", x)
    return UniqueCounts(found.values, found.counts)


def unique_inverse(x: Any, /) -> UniqueInverse:
    """The distinct values in order, and in the shape of `x` the number of each cell's. Not under `jit`.

    >>> froog.unique_inverse([7, 2, 7]).inverse_indices.tolist()
    [1, 0, 1]
    """
    found = _unique("unique_inverse", x)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_values(x: Any, /) -> Tensor:
    """A vector of the distinct values, in order. Each NaN counts as distinct. Not under `jit`.

    >>> froog.unique_values([7, 2, 7]).tolist()
    [2, 7]
    """
    return _unique("unique_values", x).values
