"""Solving linear equations, exactly or by least squares."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from froog.core import shapes
from froog.core.tensor import Tensor
from froog.functions.arguments import spread, wide
from froog.functions.inspection import finfo
from froog.functions.promotion import pair
from froog.linalg._matrices import matrices, run, with_gradient
from froog.linalg.decompositions import svd, svdvals
from froog.routines import factorizations as R
from froog.routines.factorizations import adjoint


class Lstsq(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def _equation(name: str, a: Any, b: Any, square: bool) -> tuple[Tensor, Tensor]:
    a, b = map(wide, pair(name, a, b, floating=True))
    a = matrices(name, a, square)
    if not b.ndim or b.shape[-min(b.ndim, 2)] != a.shape[-2]:
        rows = a.shape[-2]
        raise ValueError(
            f"{name}: matrices {a.shape} need a right side of shape ({rows},) or (..., {rows}, K), not "
            f"{b.shape}; for a batch of vectors, give b[..., None]"
        )
    return a, b


def _solved(name: str, solver: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor) -> Tensor:
    if b.ndim == 1:
        return _solved(name, solver, a, b[:, None])[..., 0]
    batch = shapes.common(name, a.shape[:-2], b.shape[:-2])
    if batch and math.prod(a.shape[:-2]) == 1:  # one matrix is factorised once, for all columns
        columns = spread(b, batch + b.shape[-2:]).moveaxis(-2, 0)
        return solver(a.reshape(a.shape[-2:]), columns.flatten(1)).reshape(columns.shape).moveaxis(0, -2)
    return solver(spread(a, batch + a.shape[-2:]), spread(b, batch + b.shape[-2:]))


def solve(a: Any, b: Any, /) -> Tensor:
    """The `x` with `a @ x == b`, for `a` (..., N, N), and `b` (N,) or (..., N, K). Batches broadcast.

    >>> froog.linalg.solve([[2, 0], [1, 1]], [4, 5]).tolist()
    [2.0, 3.0]
    """
    return _solved("solve", lambda a, b: run(R.solve, a, b), *_equation("solve", a, b, square=True))


def solve_triangular(
    a: Any, b: Any, /, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """Like `solve`, but reads only the `upper` or the lower triangle of `a`, and is much quicker.

    Without `left`, solves `x @ a == b`. With `unitriangular`, the diagonal is taken to hold ones.

    >>> froog.linalg.solve_triangular([[2, 0], [1, 1]], [4, 5], upper=False).tolist()
    [2.0, 3.0]
    """
    name = "solve_triangular"
    if not left:
        a, b = (x.mT if x.ndim > 1 else x for x in pair(name, a, b))
        x = solve_triangular(a, b, upper=not upper, unitriangular=unitriangular)
        return x.mT if b.ndim > 1 else x
    a, b = _equation(name, a, b, square=True)
    if unitriangular:
        a = (a.triu(1) if upper else a.tril(-1)) + R.identity_like(a)
    return _solved(name, lambda a, b: run(R.solve_triangular, a, b, upper=bool(upper)), a, b)


def inv(x: Any, /) -> Tensor:
    """The inverses of (..., N, N). To multiply by one, `solve` is quicker and more accurate.

    >>> froog.linalg.inv([[2, 0], [1, 1]]).tolist()
    [[0.5, 0.0], [-0.5, 1.0]]
    """
    x = matrices("inv", x, square=True)
    return run(R.inverse, x)


def _cutoff(x: Tensor, values: Tensor, rtol: Any) -> Tensor:
    """Singular values up to this count as 0."""
    rtol = max(x.shape[-2:]) * finfo(x).eps if rtol is None else rtol
    return values[..., :1].detach() * pair("rtol", values, rtol)[1].astype(values.dtype)[..., None]


def matrix_rank(x: Any, /, *, rtol: Any = None) -> Tensor:
    """How many singular values of (..., M, N) exceed `rtol` times the largest: by default max(M, N) * eps.

    >>> froog.linalg.matrix_rank([[1, 2], [2, 4]]).item()
    1
    """
    x = matrices("matrix_rank", x).detach()
    values = svdvals(x)
    return (values > _cutoff(x, values, rtol)).sum(-1)


def _chain(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """`a @ b @ c`, by way of the smaller of the two square matrices."""
    return a @ b @ c if a.shape[-2] < a.shape[-1] else a @ (b @ c)


def pinv(x: Any, /, *, rtol: Any = None) -> Tensor:
    """The pseudo-inverses (..., N, M) of (..., M, N). `rtol` is as in `matrix_rank`.

    >>> froog.linalg.pinv([[2, 0, 0]]).shape
    (3, 1)
    """
    x = matrices("pinv", x)

    def inverted(x: Tensor) -> Tensor:
        u, s, vh = svd(x, full_matrices=False)
        return adjoint(u * R.reciprocal_beyond(s, _cutoff(x, s, rtol))[..., None, :] @ vh)

    def gradient(g: Tensor) -> Tensor:
        """Golub and Pereyra's, which holds at repeated singular values too."""
        p = pinv(x, rtol=rtol)
        ph, gh = adjoint(p), adjoint(g)
        left, right = _chain(gh, p, ph), _chain(ph, p, gh)
        return left - _chain(x, p, left) + right - _chain(right, p, x) - _chain(ph, g, ph)

    return with_gradient(inverted, x, gradient)


def lstsq(a: Any, b: Any, /, rcond: Any = None) -> Lstsq:
    """The shortest `solution` that brings `a @ solution` nearest to `b`, for `a` (..., M, N), and `b` (M,) or
    (..., M, K). With it come each column's sum of squared `residuals`, and the `rank` and the
    `singular_values` of `a`. `rcond` is the `rtol` of `matrix_rank`.

    >>> froog.linalg.lstsq([[1], [1]], [2, 4]).solution.round().tolist()
    [3.0]
    """
    a, b = _equation("lstsq", a, b, square=False)
    columns = b[:, None] if b.ndim == 1 else b
    solution, values = pinv(a, rtol=rcond) @ columns, svdvals(a)
    error = a @ solution - columns
    residuals, rank = (error * error.conj()).real.sum(-2), (values > _cutoff(a, values, rcond)).sum(-1)
    return Lstsq(solution[..., 0] if b.ndim == 1 else solution, residuals, rank, values)
