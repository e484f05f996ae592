"""What the factorisations mean, in NumPy. All take batches of matrices that are not empty.

Large triangular problems are cut into blocks. Nearly all their work is then in matrix products, which
run on froog's threads: LAPACK's own would go on spinning afterwards, and slow the rest of a step down.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from froog.core import devices
from froog.core import primitives as P
from froog.core.dtypes import complex_of, float64, promote, real_of
from froog.core.shapes import Shape

Array = np.ndarray

_BLOCK = 64  # rows; LAPACK works on so few without its threads
_REASONS = {
    "cholesky": "is not positive definite; if rounding is the cause, add a little to its diagonal",
    "solve": "is singular; use lstsq or pinv",
    "inverse": "is singular; use pinv",
    "solve_triangular": "has a zero on its diagonal",
}


def failure(name: str, index: Shape) -> LinAlgError:
    """`index` is the matrix's place in the batch."""
    which = f"matrix {index[0] if len(index) == 1 else index} of the batch" if index else "the matrix"
    return LinAlgError(
        f"{name}: {which} {_REASONS.get(name, 'did not converge; does it hold NaN or infinity?')}"
    )


@contextlib.contextmanager
def _blaming(name: str, function: Callable[[Array], Any], a: Array) -> Iterator[None]:
    """NumPy does not say which matrix failed, so after a failure each is tried alone."""
    try:
        yield
    except LinAlgError:
        for index in np.ndindex(a.shape[:-2]):
            try:
                function(a[index])
            except LinAlgError:
                raise failure(name, index) from None
        raise


def _run(name: str, function: Callable[[Array], Any], a: Array) -> Any:
    with _blaming(name, function, a):
        return function(a)


def _product(a: Array, b: Array) -> Array:
    return devices.run(P.matmul, [a, b], {})


def _half(size: int) -> int:
    return -(-size // (2 * _BLOCK)) * _BLOCK


def _substitute(a: Array, x: Array, upper: bool) -> None:
    """Replace `x` by the solution of `a @ solution = x`. Only one triangle of `a` is read."""
    size, columns = x.shape[-2:]
    if size > _BLOCK:
        first, second = [slice(_half(size)), slice(_half(size), size)][:: -1 if upper else 1]
        _substitute(a[..., first, first], x[..., first, :], upper)
        x[..., second, :] -= _product(a[..., second, first], x[..., first, :])
        _substitute(a[..., second, second], x[..., second, :], upper)
        return
    # NumPy has only the general solver. On an upper triangle that exchanges no rows, and so substitutes.
    order = slice(None, None, 1 if upper else -1)
    triangle = np.triu(a[..., order, order])
    if columns <= _BLOCK:
        x[..., order, :] = np.linalg.solve(triangle, x[..., order, :])
    else:
        x[...] = _product(np.linalg.inv(triangle)[..., order, order].copy(), x)


def solve_triangular(a: Array, b: Array, upper: bool) -> Array:
    if len(zeros := np.argwhere(np.diagonal(a, 0, -2, -1) == 0)):
        raise failure("solve_triangular", tuple(zeros[0, :-1].tolist()))
    _substitute(a, x := b.copy(), upper)
    return x


def _factor(a: Array) -> None:
    """Replace the upper triangle of `a` by `u`, where `u.conj().mT @ u` is `a`, and the rest by zeros."""
    if (size := a.shape[-1]) <= _BLOCK:
        a[...] = np.linalg.cholesky(a, upper=True)
        return
    half = _half(size)
    corner, side, rest = a[..., :half, :half], a[..., :half, half:], a[..., half:, half:]
    _factor(corner)
    _substitute(corner.mT.conj(), side, upper=False)
    rest -= _product(side.mT.conj(), side)
    _factor(rest)
    a[..., half:, :half] = 0


def cholesky(a: Array) -> Array:
    """The upper factor, from the upper triangle."""

    def factor(a: Array) -> Array:
        _factor(u := a.copy())
        if np.isnan(np.diagonal(u, 0, -2, -1)).any():  # not every LAPACK notices
            raise LinAlgError
        return u

    return _run("cholesky", factor, a)


def solve(a: Array, b: Array) -> Array:
    with _blaming("solve", np.linalg.inv, a):
        return np.linalg.solve(a, b)


def inverse(a: Array) -> Array:
    return _run("inverse", np.linalg.inv, a)


def determinant(a: Array) -> tuple[Array, ...]:
    """Its sign, the logarithm of its size, and itself."""
    sign, log = np.linalg.slogdet(a.astype(promote(a.dtype, float64)))
    return (
        np.asarray(sign, a.dtype),
        np.asarray(log, real_of(a.dtype)),
        np.asarray(sign * np.exp(log), a.dtype),
    )


def qr(a: Array, complete: bool) -> tuple[Array, ...]:
    return tuple(np.linalg.qr(a, "complete" if complete else "reduced"))


def eigh(a: Array) -> tuple[Array, ...]:
    return tuple(_run("eigh", np.linalg.eigh, a))


def eigvalsh(a: Array) -> Array:
    return _run("eigvalsh", np.linalg.eigvalsh, a)


def eig(a: Array) -> tuple[Array, ...]:
    return tuple(x.astype(complex_of(a.dtype)) for x in _run("eig", np.linalg.eig, a))


def svd(a: Array, complete: bool) -> tuple[Array, ...]:
    return tuple(_run("svd", lambda a: np.linalg.svd(a, complete), a))


def svdvals(a: Array) -> Array:
    return _run("svdvals", np.linalg.svdvals, a)
