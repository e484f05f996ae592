"""What the factorisations mean, in NumPy. All take batches of matrices that are not empty."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from froog.core.dtypes import complex_of, float64, promote, real_of
from froog.core.shapes import Shape

Array = np.ndarray

_REASONS = {
    "cholesky": "is not positive definite; if rounding is the cause, add a little to its diagonal",
    "solve": "is singular; use lstsq or pinv",
    "inverse": "is singular; use pinv",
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


def solve_triangular(a: Array, b: Array, upper: bool) -> Array:
    """NumPy lacks this. Half the unknowns are found first, and then put into the other equations."""
    if (size := a.shape[-1]) == 1:
        return b / a
    first, second = [slice(size // 2), slice(size // 2, size)][:: -1 if upper else 1]
    x = np.empty(b.shape, b.dtype)
    x[..., first, :] = solve_triangular(a[..., first, first], b[..., first, :], upper)
    remainder = b[..., second, :] - a[..., second, first] @ x[..., first, :]
    x[..., second, :] = solve_triangular(a[..., second, second], remainder, upper)
    return x


def cholesky(
    a: Array, factor: Callable[[Array], Array] = lambda a: np.linalg.cholesky(a, upper=True)
) -> Array:
    """The upper factor, from the upper triangle."""

    def checked(a: Array) -> Array:
        if np.isnan(np.diagonal(u := factor(a), 0, -2, -1)).any():  # not every LAPACK notices
            raise LinAlgError
        return u

    return _run("cholesky", checked, a)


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
