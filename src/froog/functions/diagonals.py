"""The diagonals of matrices. In a flat matrix a diagonal is a slice with a long step."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

from froog.core import autograd, dtypes
from froog.core import primitives as P
from froog.functions.arguments import tensor
from froog.functions.manipulation import flatten, moveaxis
from froog.functions.spellings import hinted

if TYPE_CHECKING:
    from froog.core.tensor import Tensor


@hinted
def diagonal(x: Any, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The cells at `i` on `axis1` and `i + offset` on `axis2`. They make the result's last axis.

    >>> froog.diagonal([[1, 2], [3, 4]]).tolist()
    [1, 4]
    """
    x, offset = tensor("diagonal", x), operator.index(offset)
    if x.ndim < 2:
        raise ValueError(f"diagonal: expected at least two axes, not shape {x.shape}")
    x = moveaxis(x, (axis1, axis2), (-2, -1))
    (rows, columns), row, column = x.shape[-2:], max(-offset, 0), max(offset, 0)
    count = max(0, min(rows - row, columns - column))
    line = P.slice_axis(flatten(x, -2), x.ndim - 2, row * columns + column, count, step=columns + 1)
    # The slice's own gradient would cost a division in every cell.
    return autograd.attach([line], [x], lambda g: _embedded(g[0], offset, rows, columns))[0]


def _embedded(x: Tensor, k: int, rows: int, columns: int) -> Tensor:
    before = min(max(k, 0), columns)
    x = x.pad([(0, 0)] * (x.ndim - 1) + [(before, columns - before - x.shape[-1])])
    row, column = (P.iota(x._scalar(0, dtypes.int32), shape=(size,)) for size in (rows, columns))
    return P.where(row[:, None] + k == column, x[..., None, :], x._scalar(0))


def on_diagonal(x: Tensor, k: int = 0) -> Tensor:
    """Vectors (..., N) as square matrices that are 0 outside diagonal `k`."""
    return _embedded(x, k, x.shape[-1] + abs(k), x.shape[-1] + abs(k))


@hinted
def diag(x: Any, /, k: int = 0) -> Tensor:
    """For a vector, the square matrix with it on diagonal `k`; for a matrix, that diagonal.

    >>> froog.diag([1, 2]).tolist()
    [[1, 0], [0, 2]]
    """
    x = tensor("diag", x)
    if x.ndim not in (1, 2):
        raise ValueError(f"diag: expected a vector or a matrix, not shape {x.shape}; for a batch, use vmap")
    return on_diagonal(x, operator.index(k)) if x.ndim == 1 else diagonal(x, k)
