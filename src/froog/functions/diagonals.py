"""The diagonals of matrices. In a flat matrix a diagonal is a slice with a long step."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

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
    return P.slice_axis(flatten(x, -2), x.ndim - 2, row * columns + column, count, step=columns + 1)


def on_diagonal(x: Tensor, k: int = 0) -> Tensor:
    """Vectors (..., N) as square matrices that are 0 outside diagonal `k`."""
    lead, size = x.shape[:-1], x.shape[-1] + abs(k)
    starts, steps = (0,) * len(lead) + (k if k > 0 else -k * size,), (1,) * len(lead) + (size + 1,)
    return P.pad(x, starts=starts, steps=steps, shape=(*lead, size * size), value=0).reshape(
        (*lead, size, size)
    )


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
