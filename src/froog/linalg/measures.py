"""Norms, traces and the other functions that need no solver."""

from __future__ import annotations

import math
from typing import Any

from froog.core.tensor import Tensor
from froog.functions import diagonals, reductions
from froog.functions.arguments import Axes, cast, listed_axes, one_axis, tensor, widened
from froog.functions.logic import where
from froog.functions.promotion import pair
from froog.functions.spellings import hinted
from froog.linalg._matrices import shaped
from froog.linalg.decompositions import svdvals


def diagonal(x: Any, /, *, offset: int = 0) -> Tensor:
    """The diagonals (..., K) of (..., M, N); with a positive `offset`, those above the main one.

    >>> froog.linalg.diagonal([[1, 2], [3, 4]]).tolist()
    [1, 4]
    """
    return diagonals.diagonal(x, offset, -2, -1)


def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Tensor:
    """The sums (...) of the `diagonal` of (..., M, N).

    >>> froog.linalg.trace([[1, 2], [3, 4]]).item()
    5
    """
    return reductions.sum(diagonal(shaped("trace", x), offset=offset), -1, dtype=dtype)


@hinted
def cross(a: Any, b: Any, /, *, axis: int = -1) -> Tensor:
    """Cross products along `axis`, which has size 3, in the shape that `a` and `b` broadcast to.

    >>> froog.linalg.cross([1, 0, 0], [0, 1, 0]).tolist()
    [0, 0, 1]
    """
    a, b = pair("cross", a, b)
    axis = one_axis("cross", axis, a.ndim) - a.ndim
    if b.ndim < -axis or a.shape[axis] != 3 or b.shape[axis] != 3:
        raise ValueError(f"cross: shapes {a.shape} and {b.shape} must both have size 3 on axis {axis}")
    return (a * b.roll(-1, axis) - a.roll(-1, axis) * b).roll(-1, axis)


@hinted
def vector_norm(x: Any, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)` over `axis`, which leaves the shape, without overflow.

    An `ord` of inf or -inf gives the largest or smallest size, and 0 counts what is not 0. Where the norm
    is 0, so is its gradient.

    >>> froog.linalg.vector_norm([3, 4]).item()
    5.0
    """
    if isinstance(ord, str):
        raise ValueError(f"vector_norm: ord is a number, not {ord!r}; that is one of matrix_norm's")
    size, dtype = widened("vector_norm", x)
    axes = listed_axes("vector_norm", axis, size.ndim)
    size = abs(size) if size.dtype.kind == "c" or ord != 2 else size  # a square keeps its curvature at 0
    if ord == 0:
        norm = cast(size != 0, size.dtype).sum(axes, keepdims=True)
    elif ord == 1 or not size.size:
        norm = size.sum(axes, keepdims=True)
    elif math.isinf(ord):
        norm = (size.max if ord > 0 else size.min)(axes, keepdims=True)
    else:
        scale = vector_norm(size.detach(), axis=axes, keepdims=True, ord=ord * math.inf)
        is_plain = (scale > 0) & (scale < math.inf)  # else the norm is that: 0, infinite or NaN
        total = (where(is_plain, size / where(is_plain, scale, 1), 1) ** ord).sum(axes, keepdims=True)
        norm = total ** (1 / ord) * where(is_plain, scale, 0) + where(is_plain, 0, scale)
    return cast(norm if keepdims else norm.squeeze(axes), size.dtype if dtype.kind == "c" else dtype)


@hinted
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: float | str = "fro") -> Tensor:
    """The norms (...) of (..., M, N). `ord` is "fro", "nuc", or 1 for columns, 2 for singular values and inf
    for rows; a negative one takes the smallest in place of the largest.

    >>> froog.linalg.matrix_norm([[1, -2], [3, 4]], ord=1).item()
    6.0
    """
    x = shaped("matrix_norm", x)
    if ord == "fro":
        return vector_norm(x, axis=(-2, -1), keepdims=keepdims)
    if ord == "nuc":
        norm = svdvals(x).sum(-1)
    elif not isinstance(ord, str) and abs(ord) in (1, 2, math.inf):
        parts = svdvals(x) if abs(ord) == 2 else vector_norm(x, axis=-2 if abs(ord) == 1 else -1, ord=1)
        norm = vector_norm(parts, axis=-1, ord=ord * math.inf)
    else:
        raise ValueError(f"matrix_norm: ord is 'fro', 'nuc', or 1, 2 or inf with either sign, not {ord!r}")
    return norm[..., None, None] if keepdims else norm


@hinted
def norm(x: Any, /, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """As in NumPy: `vector_norm` over one axis, `matrix_norm` over two, and by default the length of all.

    >>> froog.linalg.norm([[3, 4], [0, 1]], axis=1).tolist()
    [5.0, 1.0]
    """
    x = tensor("norm", x)
    axes = listed_axes("norm", axis, x.ndim)
    if ord is None or len(axes) == 1:
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise ValueError(f"norm: ord={ord!r} needs one or two axes, not {len(axes)}; use vector_norm")
    found = matrix_norm(x.moveaxis(axes, (-2, -1)), ord=ord)
    return found.expand_dims(axes) if keepdims else found
