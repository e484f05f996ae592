"""The primitives of linear algebra, each with its gradient. Matrices are the last two axes of a tensor.

The formulas are those of Giles ("Collected matrix derivative results", 2008), Murray ("Differentiation of
the Cholesky decomposition", 2016), and Seeger and others ("Auto-differentiating linear algebra", 2017).
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from froog.core import autograd
from froog.core.autograd import Primitive, Pullbacks, Result
from froog.core.dtypes import complex_of, real_of
from froog.core.primitives import primitive
from froog.core.records import HEAVY
from froog.core.shapes import Buffer, Spec, given
from froog.core.tensor import Tensor
from froog.functions.arguments import cast
from froog.functions.creation import eye
from froog.functions.diagonals import on_diagonal
from froog.functions.inspection import finfo
from froog.functions.logic import where
from froog.functions.manipulation import concat
from froog.routines import lapack

Gradients = list[Any]  # one for each result: a tensor, or None


def adjoint(a: Tensor) -> Tensor:
    return a.mT.conj()


def hermitian_part(a: Tensor) -> Tensor:
    return (a + adjoint(a)) * 0.5


def identity_like(a: Tensor) -> Tensor:
    return eye(a.shape[-1], dtype=a.dtype, device=a.device, requires_grad=False).broadcast_to(a.shape)


def diagonal(a: Tensor) -> Tensor:
    return a.diagonal(0, -2, -1)


def reciprocal_beyond(x: Tensor, limit: Tensor) -> Tensor:
    """`1 / x`, but 0 where `x` is within `limit` of 0."""
    vanishes = abs(x) <= limit
    return where(vanishes, 0, 1 / where(vanishes, 1, x))


def _rounding(values: Tensor) -> Tensor:
    """(..., 1, 1): eigenvalues that are so close count as equal. What would be divided by their distance
    is then dropped, so that a function that does not depend on the choice of vectors gets a gradient."""
    return abs(values.detach()).max(-1, keepdims=True)[..., None] * (2 * finfo(values).eps)


def _inverse_gaps(values: Tensor) -> Tensor:
    return reciprocal_beyond(values[..., None, :] - values[..., None], _rounding(values))


def _or_zeros(gradient: Tensor | None, like: Tensor) -> Tensor:
    return like._filled(0) if gradient is None else gradient


def _several(reference: Callable[..., Any], infer: Callable[..., Any]) -> Callable[..., Primitive]:
    """A primitive with several results, from a function of its input, its results and their gradients."""

    def pullback(gradient: Callable[..., Tensor], out: Result, a: Tensor, gradients: Gradients) -> Tensor:
        # The results get their history back, so that this can be differentiated again.
        results = autograd.attach(out(), [a], functools.partial(pullback, gradient, out, a))
        return gradient(a, results, gradients)

    def make(gradient: Callable[..., Tensor]) -> Primitive:
        def rule(out: Result, a: Tensor, **_: Any) -> Pullbacks:
            return functools.partial(pullback, gradient, out, a)

        return Primitive(gradient.__name__, reference, infer, HEAVY, rule=rule)

    return make


# Shape rules


def _solution(name: str, a: Buffer, b: Buffer, **_: Any) -> Spec:
    return b.shape, b.dtype


def _values(name: str, a: Buffer) -> Spec:
    return (*a.shape[:-2], min(a.shape[-2:])), real_of(a.dtype)


def _determinant(name: str, a: Buffer) -> list[Spec]:
    return [(a.shape[:-2], dtype) for dtype in (a.dtype, real_of(a.dtype), a.dtype)]


def _qr(name: str, a: Buffer, complete: bool) -> list[Spec]:
    *batch, rows, columns = a.shape
    inner = rows if complete else min(rows, columns)
    return [((*batch, rows, inner), a.dtype), ((*batch, inner, columns), a.dtype)]


def _eigh(name: str, a: Buffer) -> list[Spec]:
    return [_values(name, a), (a.shape, a.dtype)]


def _eig(name: str, a: Buffer) -> list[Spec]:
    return [(shape, complex_of(a.dtype)) for shape in (a.shape[:-1], a.shape)]


def _svd(name: str, a: Buffer, complete: bool) -> list[Spec]:
    *batch, rows, columns = a.shape
    left, right = (rows, columns) if complete else (min(rows, columns),) * 2
    return [((*batch, rows, left), a.dtype), _values(name, a), ((*batch, right, columns), a.dtype)]


# Equations. Both operands have the same batch.


def _of_equation(out: Result, solve_adjoint: Callable[[Tensor], Tensor], kept: Any, a: Tensor) -> Pullbacks:
    def pullback(g: Tensor) -> list[Tensor | None]:
        of_b = solve_adjoint(g)
        return [kept(-of_b @ adjoint(out())) if a.requires_grad else None, of_b]

    return pullback


@primitive(lapack.solve, _solution, HEAVY)
def solve(out: Result, a: Tensor, b: Tensor) -> Pullbacks:
    return _of_equation(out, lambda g: solve(adjoint(a), g), lambda of_a: of_a, a)


@primitive(lapack.solve_triangular, _solution, HEAVY)
def solve_triangular(out: Result, a: Tensor, b: Tensor, upper: bool) -> Pullbacks:
    kept = Tensor.triu if upper else Tensor.tril
    return _of_equation(out, lambda g: solve_triangular(adjoint(a), g, upper=not upper), kept, a)


@primitive(lapack.inverse, given, HEAVY)
def inverse(out: Result, a: Tensor) -> Pullbacks:
    return lambda g: -adjoint(out()) @ g @ adjoint(out())


# Factorisations


def _upper_product(a: Tensor, u: Tensor) -> Tensor:
    """The upper triangle of `a @ adjoint(u)`, for an upper triangular `u`. In bands, most work is spared."""
    size, bands = a.shape[-1], []
    width = max(-(-size // 4), 128)
    for start in range(0, size, width):
        band = a[..., : start + width, start:] @ adjoint(u[..., start : start + width, start:])
        bands.append(band.pad([(0, 0)] * (a.ndim - 2) + [(0, size - band.shape[-2]), (0, 0)]))
    return concat(bands, -1).triu()


@primitive(lapack.cholesky, given, HEAVY)
def cholesky(out: Result, a: Tensor) -> Pullbacks:
    """The upper factor."""

    def pullback(g: Tensor) -> Tensor:
        u = out()
        product = _upper_product(g, u)
        halfway = solve_triangular(u, where(identity_like(u) == 1, product * 0.5, product), upper=True)
        return hermitian_part(solve_triangular(u, adjoint(halfway), upper=True))

    return pullback


@_several(lapack.determinant, _determinant)
def determinant(a: Tensor, results: list[Tensor], gradients: Gradients) -> Tensor:
    """Its sign, its logarithm and itself. `linalg.det` has a gradient that also holds where it is 0."""
    (sign, _, value), (of_sign, of_log, of_value) = results, gradients
    weight = _or_zeros(of_log, sign.real) + (0 if of_value is None else of_value * value.conj())
    if of_sign is not None and a.dtype.kind == "c":
        weight = weight + 1j * (of_sign * sign.conj()).imag
    return weight[..., None, None] * adjoint(inverse(a))


@_several(lapack.qr, _qr)
def qr(a: Tensor, results: list[Tensor], gradients: Gradients) -> Tensor:
    (rows, columns), size = a.shape[-2:], min(a.shape[-2:])
    (q, r), (of_q, of_r) = results, map(_or_zeros, gradients, results)
    q, of_q, r, of_r = q[..., :size], of_q[..., :size], r[..., :size, :size], of_r[..., :size, :]
    of_q = of_q + a[..., size:] @ adjoint(of_r[..., size:]) if columns > rows else of_q
    lower = (r @ adjoint(of_r[..., :size]) - adjoint(of_q) @ q).tril()
    mirrored = lower + adjoint(lower) - on_diagonal(diagonal(lower).real)
    square = adjoint(solve_triangular(r, adjoint(of_q + q @ mirrored), upper=True))
    return concat([square, q @ of_r[..., size:]], -1) if columns > rows else square


@_several(lapack.eigh, _eigh)
def eigh(a: Tensor, results: list[Tensor], gradients: Gradients) -> Tensor:
    (values, vectors), (of_values, of_vectors) = results, gradients
    middle = on_diagonal(_or_zeros(of_values, values))
    if of_vectors is not None:
        middle = middle + hermitian_part(_inverse_gaps(values) * (adjoint(vectors) @ of_vectors))
    return vectors @ middle @ adjoint(vectors)


@primitive(lapack.eigvalsh, _values, HEAVY)
def eigvalsh(out: Result, a: Tensor) -> Pullbacks:
    return lambda g: (vectors := eigh(a)[1]) * g[..., None, :] @ adjoint(vectors)


@_several(lapack.eig, _eig)
def eig(a: Tensor, results: list[Tensor], gradients: Gradients) -> Tensor:
    (values, vectors), (of_values, of_vectors) = results, gradients
    middle = on_diagonal(_or_zeros(of_values, values))
    if of_vectors is not None:
        inner = adjoint(vectors) @ of_vectors
        inner = inner - adjoint(vectors) @ vectors * diagonal(inner).real[..., None, :]  # they keep length 1
        middle = middle + _inverse_gaps(values).conj() * inner
    return cast(solve(adjoint(vectors), middle @ adjoint(vectors)), a.dtype)


@_several(lapack.svd, _svd)
def svd(a: Tensor, results: list[Tensor], gradients: Gradients) -> Tensor:
    """The vectors that only complete a basis are arbitrary, and pass no gradient."""
    (rows, columns), size = a.shape[-2:], min(a.shape[-2:])
    (u, s, vh), (of_u, of_s, of_vh) = results, map(_or_zeros, gradients, results)
    u, of_u, vh, of_vh = u[..., :size], of_u[..., :size], vh[..., :size, :], of_vh[..., :size, :]
    if gradients[0] is None and gradients[2] is None:
        return u * of_s[..., None, :] @ vh
    left, right = adjoint(u) @ of_u, vh @ adjoint(of_vh)
    # Turning both bases alike is divided by differences, and turning them apart by sums.
    alike, apart = (x - adjoint(x) for x in (left + right, left - right))
    inverse_sums = reciprocal_beyond(s[..., None, :] + s[..., None], _rounding(s))
    total = u @ (on_diagonal(of_s) + (alike * _inverse_gaps(s) + apart * inverse_sums) * 0.5) @ vh
    inverse_s = reciprocal_beyond(s[..., None, :], _rounding(s))
    if rows > size:
        return total + (of_u - u @ left) * inverse_s @ vh
    return total + u * inverse_s @ (of_vh - adjoint(right) @ vh) if columns > size else total


@primitive(lapack.svdvals, _values, HEAVY)
def svdvals(out: Result, a: Tensor) -> Pullbacks:
    def pullback(g: Tensor) -> Tensor:
        u, _, vh = svd(a, complete=False)
        return u * g[..., None, :] @ vh

    return pullback


ALL = solve, solve_triangular, inverse, cholesky, determinant, qr, eigh, eigvalsh, eig, svd, svdvals
