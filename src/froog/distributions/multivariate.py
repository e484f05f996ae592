"""The normal distribution of vectors. Everything goes through the Cholesky factor of its covariance."""

from __future__ import annotations

from typing import Any

from froog import linalg
from froog.core import shapes
from froog.core.tensor import Tensor
from froog.distributions.base import REAL, Distribution, Range, Size
from froog.distributions.continuous import LOG_ROOT_TWO_PI
from froog.functions.promotion import pair
from froog.routines.factorizations import identity_like

_SYMMETRIC = Range("symmetric", lambda x: abs(x - x.mT).max((-2, -1)) <= 1e-4 * abs(x).max((-2, -1)))
_FACTOR = Range(
    "lower triangular, with a diagonal above 0",
    lambda x: (x == x.tril()).all((-2, -1)) & (linalg.diagonal(x) > 0).all(-1),
)


def _inverted(lower: Tensor) -> Tensor:
    return linalg.solve_triangular(lower, identity_like(lower), upper=False)


class MultivariateNormal(Distribution):
    """Vectors around `loc` (..., N). Give one of the three matrices (..., N, N): the covariance, its inverse
    or its lower Cholesky factor.

    >>> froog.distributions.MultivariateNormal([0, 0], [[4, 2], [2, 10]]).variance.tolist()
    [4.0, 10.0]
    """

    has_rsample = True

    def __init__(
        self,
        loc: Any,
        covariance_matrix: Any = None,
        precision_matrix: Any = None,
        scale_tril: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        name = "MultivariateNormal"
        given = [x for x in (covariance_matrix, precision_matrix, scale_tril) if x is not None]
        if len(given) != 1:
            raise ValueError(f"{name}: give one of covariance_matrix, precision_matrix and scale_tril")
        loc, matrix = pair(name, loc, given[0], floating=True)
        if not loc.ndim or matrix.shape[-2:] != loc.shape[-1:] * 2:
            raise ValueError(
                f"{name}: expected shapes (..., N) and (..., N, N), not {loc.shape} and {matrix.shape}"
            )
        (loc,) = self._parameters(validate_args, loc=(loc, REAL))
        self.batch_shape, self.event_shape = (
            shapes.common(name, loc.shape[:-1], matrix.shape[:-2]),
            loc.shape[-1:],
        )
        self.loc, matrix = loc.broadcast_to(self._shape(())), matrix.astype(loc.dtype)
        self._check("the matrix", matrix, _SYMMETRIC if scale_tril is None else _FACTOR)
        if precision_matrix is not None:  # reversing both axes turns a lower triangle into an upper one
            matrix = _inverted(linalg.cholesky(matrix.flip((-2, -1))).flip((-2, -1)).mT)
        self._unbroadcast_factor = matrix if covariance_matrix is None else linalg.cholesky(matrix)

    def _for_each(self, matrix: Tensor) -> Tensor:
        return matrix.broadcast_to(self.batch_shape + self.event_shape * 2)

    @property
    def scale_tril(self) -> Tensor:
        """The lower Cholesky factor of the covariance."""
        return self._for_each(self._unbroadcast_factor)

    @property
    def covariance_matrix(self) -> Tensor:
        """(..., N, N)."""
        return self._for_each(self._unbroadcast_factor @ self._unbroadcast_factor.mT)

    @property
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance."""
        inverse = _inverted(self._unbroadcast_factor)
        return self._for_each(inverse.mT @ inverse)

    def _whitened(self, columns: Tensor) -> Tensor:
        return linalg.solve_triangular(self._unbroadcast_factor, columns, upper=False)

    def _log_volume(self) -> Tensor:
        return (linalg.diagonal(self._unbroadcast_factor).log() + LOG_ROOT_TWO_PI).sum(-1)

    def rsample(self, sample_shape: Size = ()) -> Tensor:
        return self.loc + (self._normal(sample_shape)[..., None, :] @ self._unbroadcast_factor.mT)[..., 0, :]

    def log_prob(self, value: Any) -> Tensor:
        z = self._whitened((self._value(value) - self.loc)[..., None])
        return -0.5 * (z * z).sum((-2, -1)) - self._log_volume()

    def entropy(self) -> Tensor:
        return (self._log_volume() + self.event_shape[0] / 2).broadcast_to(self.batch_shape)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return (self._unbroadcast_factor**2).sum(-1).broadcast_to(self.loc.shape)
