"""Determinants. `det` is a polynomial, so it has derivatives even where a matrix has no inverse."""

from __future__ import annotations

from typing import Any, NamedTuple

from froog.core.tensor import Tensor
from froog.functions.diagonals import on_diagonal
from froog.functions.logic import where
from froog.linalg._matrices import matrices, run, with_gradient
from froog.routines import factorizations as R


class Slogdet(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


def slogdet(x: Any, /) -> Slogdet:
    """The sign of the determinant of (..., N, N), and the logarithm of its absolute value. Both are (...).

    >>> [part.item() for part in froog.linalg.slogdet([[0, 1], [1, 0]])]
    [-1.0, 0.0]
    """
    x = matrices("slogdet", x, square=True)
    sign, log, _ = run(R.determinant, x)
    return Slogdet(sign if x.size else sign + 1, log)


def det(x: Any, /) -> Tensor:
    """The determinants (...) of (..., N, N).

    >>> froog.linalg.det([[1, 2], [3, 4]]).item()
    -2.0
    """
    x = matrices("det", x, square=True)
    if not x.size:
        return slogdet(x).sign
    return with_gradient(lambda x: R.determinant(x)[2], x, lambda g: g[..., None, None] * _slope(x))


def _others(values: Tensor) -> Tensor:
    """For each value, the product of the others in its row."""
    before, after = (x[..., :-1].cumulative_prod(-1, include_initial=True) for x in (values, values.flip(-1)))
    return before * after.flip(-1)


def _frame(a: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The SVD, with the conjugated determinant of its two bases."""
    u, s, vh = R.svd(a, complete=False)
    return u, s, vh, R.determinant(u @ vh)[0].conj()[..., None, None]


def _slope(a: Tensor) -> Tensor:
    """The conjugated cofactors. Between the bases of its SVD, `a` is diagonal, and they need no division."""

    def cofactors(a: Tensor) -> Tensor:
        u, s, vh, sign = _frame(a)
        return sign * (u * _others(s)[..., None, :] @ vh)

    def gradient(g: Tensor) -> Tensor:
        (u, s, vh, sign), itself = _frame(a), R.identity_like(a) == 1
        pairs = where(itself, 0, _others(where(itself, 1, s[..., None, :])))  # of all values but two
        change = (R.adjoint(u) @ g @ R.adjoint(vh)).conj()
        middle = on_diagonal((pairs * R.diagonal(change)[..., None, :]).sum(-1)) - pairs * change.mT
        return sign * (u @ middle @ vh)

    return with_gradient(cofactors, a, gradient)
