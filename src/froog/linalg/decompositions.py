"""Matrices as products of simpler ones."""

from __future__ import annotations

from typing import Any, NamedTuple

from froog.core.tensor import Tensor
from froog.linalg._matrices import matrices, run
from froog.routines import factorizations as R


class Eigen(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class QR(NamedTuple):
    Q: Tensor
    R: Tensor


class SVD(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def cholesky(x: Any, /, *, upper: bool = False) -> Tensor:
    """The lower triangle `L` with `L @ L.mT.conj() == x`, or its adjoint, for positive definite (..., N, N).

    Only that triangle of `x` is read, and the gradient is symmetric.

    >>> froog.linalg.cholesky([[4, 2], [2, 10]]).tolist()
    [[2.0, 0.0], [1.0, 3.0]]
    """
    x = matrices("cholesky", x, square=True)
    return run(R.cholesky, x) if upper else run(R.cholesky, x.mT).mT


def qr(x: Any, /, *, mode: str = "reduced") -> QR:
    """(..., M, N) as orthonormal columns `Q` (..., M, K) times upper triangular `R` (..., K, N).

    K is min(M, N), or M in mode "complete".

    >>> [part.shape for part in froog.linalg.qr(froog.ones((5, 2)))]
    [(5, 2), (2, 2)]
    """
    if mode not in ("reduced", "complete"):
        raise ValueError(f"qr: mode is 'reduced' or 'complete', not {mode!r}")
    return QR(*run(R.qr, matrices("qr", x), complete=mode == "complete"))


def svd(x: Any, /, *, full_matrices: bool = True) -> SVD:
    """(..., M, N) as `U * S @ Vh`, with K = min(M, N) singular values `S` (..., K) in falling order.

    `U` is (..., M, K) and `Vh` (..., K, N); with `full_matrices` both are square.

    >>> froog.linalg.svd([[0, 2], [3, 0]]).S.tolist()
    [3.0, 2.0]
    """
    return SVD(*run(R.svd, matrices("svd", x), complete=bool(full_matrices)))


def svdvals(x: Any, /) -> Tensor:
    """The singular values (..., min(M, N)) of (..., M, N), in falling order.

    >>> froog.linalg.svdvals([[0, 2], [3, 0]]).tolist()
    [3.0, 2.0]
    """
    return run(R.svdvals, matrices("svdvals", x))


def eigh(x: Any, /) -> Eigen:
    """The rising eigenvalues (..., N) of symmetric or Hermitian (..., N, N), and the eigenvectors as columns.

    Only the lower triangle of `x` is read, and the gradient is symmetric.

    >>> froog.linalg.eigh([[2, 1], [1, 2]]).eigenvalues.round().tolist()
    [1.0, 3.0]
    """
    return Eigen(*run(R.eigh, matrices("eigh", x, square=True)))


def eigvalsh(x: Any, /) -> Tensor:
    """The eigenvalues (..., N) of `eigh` alone.

    >>> froog.linalg.eigvalsh([[2, 1], [1, 2]]).round().tolist()
    [1.0, 3.0]
    """
    return run(R.eigvalsh, matrices("eigvalsh", x, square=True))


def eig(x: Any, /) -> Eigen:
    """The complex eigenvalues (..., N) of any (..., N, N) in no set order, and the eigenvectors as columns.

    >>> froog.linalg.eig([[0, -1], [1, 0]]).eigenvalues.imag.tolist()
    [1.0, -1.0]
    """
    return Eigen(*run(R.eig, matrices("eig", x, square=True)))


def eigvals(x: Any, /) -> Tensor:
    """The eigenvalues (..., N) of `eig` alone.

    >>> froog.linalg.eigvals([[0, -1], [1, 0]]).imag.tolist()
    [1.0, -1.0]
    """
    return run(R.eig, matrices("eigvals", x, square=True))[0]
