"""Sending values to the cells that indices name, where several may meet."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

from froog.core import autograd, dtypes
from froog.core import primitives as P
from froog.core.dispatch import TraceError
from froog.functions import indexing
from froog.functions.arguments import broadcasts, cast, one_axis, spread, tensor
from froog.functions.spellings import hinted

if TYPE_CHECKING:
    from froog.core.tensor import Tensor


@hinted
def scatter(x: Any, indices: Any, values: Any, /, axis: int = -1, *, reduce: str | None = None) -> Tensor:
    """`x` with `values` in the cells that `take_along_axis(x, indices, axis)` reads. The shape stays.

    With `reduce` "add", "max" or "min", a cell combines its own value with all that it is sent; without,
    the last wins. `indices` and `values` broadcast to the shape of `x` on the other axes.

    >>> froog.scatter([0, 0, 0], [2, 0, 2], [1, 5, 3], reduce="add").tolist()
    [5, 0, 4]
    """
    x, index = tensor("scatter", x), indexing.whole_numbers("scatter", indices)
    axis = one_axis("scatter", axis, x.ndim)
    if reduce not in (None, "add", "max", "min"):
        raise ValueError(f"scatter: reduce is None, 'add', 'max' or 'min', not {reduce!r}")
    if index.ndim != x.ndim:
        raise ValueError(f"scatter: shapes {x.shape} and {index.shape} need equally many axes")
    shape, values = (*x.shape[:axis], index.shape[axis], *x.shape[axis + 1 :]), indexing.values_for(x, values)
    if not (broadcasts(index.shape, shape) and broadcasts(values.shape, shape)):
        raise ValueError(
            f"scatter: indices {index.shape} and values {values.shape} must broadcast to {shape}"
        )
    index, values = spread(indexing.checked(index, x.shape[axis], x.device), shape), spread(values, shape)
    if reduce is None:
        return P.scatter(x, index, values, axis=axis, add=False)
    if reduce == "add":
        return _added(x, index, values, axis)
    return _extreme(x._alias(), index, values._alias(), axis, largest=reduce == "max")


def _added(x: Tensor, index: Tensor, values: Tensor, axis: int) -> Tensor:
    total = x.dtype if x.dtype.itemsize >= 4 else dtypes.float32 if dtypes.is_float(x.dtype) else dtypes.int32
    return cast(P.scatter(cast(x, total), index, cast(values, total), axis=axis, add=True), x.dtype)


def _extreme(x: Tensor, index: Tensor, values: Tensor, axis: int, largest: bool) -> Tensor:
    # The last write wins, so the best value goes last, and NaN after it.
    rank = values if largest else -values if dtypes.is_float(x.dtype) else ~values
    order = P.argsort(rank, axis=axis)
    sent = P.scatter(
        x, P.gather(index, order, axis=axis), P.gather(values, order, axis=axis), axis=axis, add=False
    )
    best = (P.maximum if largest else P.minimum)(x, sent)

    def pullback(gradients: list[Tensor]) -> list[Tensor]:
        """Ties share the gradient equally."""
        (g,), stays, wins = gradients, x == best, values == P.gather(best, index, axis=axis)
        ties = _added(cast(stays, dtypes.int32), index, cast(wins, dtypes.int32), axis)
        share = g / ties.maximum(1)
        return [
            P.where(stays, share, g._scalar(0)),
            P.where(wins, P.gather(share, index, axis=axis), g._scalar(0)),
        ]

    return autograd.attach([best], [x, values], pullback)[0]


def bincount(x: Any, /, weights: Any = None, minlength: int = 0, *, length: int | None = None) -> Tensor:
    """How often each of 0, 1, 2... comes in the vector `x`, or the sum of its `weights`.

    The result reaches to the largest value, or to `minlength`. Under `jit` and `vmap` give its `length`.

    >>> froog.bincount([2, 0, 2]).tolist()
    [1, 0, 2]
    """
    x = tensor("bincount", x)
    if x.ndim != 1 or dtypes.is_float(x.dtype) and x.size:
        raise TypeError(f"bincount: expected a vector of integers, not {x.dtype} of shape {x.shape}")
    x = cast(x, dtypes.int64)
    weights = x._filled(1) if weights is None else tensor("bincount", weights, x.device)
    if weights.shape != x.shape:
        raise ValueError(f"bincount: weights of shape {weights.shape} do not fit values of {x.shape}")
    if min(minlength, length or 0) < 0:
        raise ValueError(f"bincount: minlength={minlength} and length={length} cannot be negative")
    try:
        length = (
            max(minlength, int(x.max()) + 1 if x.size else 0) if length is None else operator.index(length)
        )
    except TraceError as error:
        raise TraceError(
            f"bincount: the result's shape depends on the data; give length=. ({error})"
        ) from None
    weights = weights if dtypes.is_float(weights.dtype) else cast(weights, dtypes.int64)
    return _added(weights._filled(0, (length,)), P.check_index(x, size=length, what="bincount"), weights, 0)
