"""The gamma distribution, and those that are made of its draws."""

from __future__ import annotations

import math
from typing import Any

from froog.core.tensor import Tensor
from froog.distributions._rejection import log_gamma
from froog.distributions.base import NOT_NEGATIVE, POSITIVE, REAL, UNIT, Distribution, Range, Size, times_log
from froog.functions.inspection import finfo
from froog.functions.logic import where
from froog.functions.manipulation import stack


def log_beta(alpha: Tensor) -> Tensor:
    return alpha.lgamma().sum(-1) - alpha.sum(-1).lgamma()


def expected_logs(alpha: Tensor) -> Tensor:
    """Of the shares in a draw from `Dirichlet(alpha)`."""
    return alpha.digamma() - alpha.sum(-1, keepdims=True).digamma()


class Gamma(Distribution):
    """A density that goes as `x ** (concentration - 1) * exp(-rate * x)`.

    >>> froog.distributions.Gamma(6, 2).mean.item()
    3.0
    """

    has_rsample, _support = True, NOT_NEGATIVE

    def __init__(self, concentration: Any, rate: Any, validate_args: bool | None = None) -> None:
        self.concentration, self.rate = self._parameters(
            validate_args, concentration=(concentration, POSITIVE), rate=(rate, POSITIVE)
        )

    def rsample(self, sample_shape: Size = ()) -> Tensor:
        drawn = log_gamma(self.concentration.broadcast_to(self._shape(sample_shape))).exp() / self.rate
        return drawn.clip(min=finfo(drawn).smallest_normal)

    def log_prob(self, value: Any) -> Tensor:
        value, alpha = self._value(value), self.concentration
        return alpha * self.rate.log() + times_log(alpha - 1, value) - self.rate * value - alpha.lgamma()

    def entropy(self) -> Tensor:
        alpha = self.concentration
        return alpha - self.rate.log() + alpha.lgamma() + (1 - alpha) * alpha.digamma()

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def variance(self) -> Tensor:
        return self.mean / self.rate


class Dirichlet(Distribution):
    """Shares (..., K) that add up to 1. The larger `concentration` (..., K) is, the less they vary.

    >>> froog.distributions.Dirichlet([1, 3]).mean.tolist()
    [0.25, 0.75]
    """

    has_rsample = True
    _support = Range("shares that add up to 1", lambda x: (x >= 0).all(-1) & (abs(x.sum(-1) - 1) < 1e-4))

    def __init__(self, concentration: Any, validate_args: bool | None = None) -> None:
        (self.concentration,) = self._parameters(validate_args, concentration=(concentration, POSITIVE))
        if not self.batch_shape:
            raise ValueError("Dirichlet: concentration must have shape (..., K), not ()")
        self.batch_shape, self.event_shape = self.batch_shape[:-1], self.batch_shape[-1:]

    def rsample(self, sample_shape: Size = ()) -> Tensor:
        shares = log_gamma(self.concentration.broadcast_to(self._shape(sample_shape))).softmax(-1)
        return shares.clip(finfo(shares).smallest_normal, 1 - finfo(shares).eps / 2)

    def log_prob(self, value: Any) -> Tensor:
        return times_log(self.concentration - 1, self._value(value)).sum(-1) - log_beta(self.concentration)

    def entropy(self) -> Tensor:
        alpha = self.concentration
        return log_beta(alpha) - ((alpha - 1) * expected_logs(alpha)).sum(-1)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, keepdims=True)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self.concentration.sum(-1, keepdims=True) + 1)


class Beta(Distribution):
    """A density from 0 to 1 that goes as `x ** (concentration1 - 1) * (1 - x) ** (concentration0 - 1)`.

    >>> froog.distributions.Beta(1, 3).mean.item()
    0.25
    """

    has_rsample, _support = True, UNIT

    def __init__(self, concentration1: Any, concentration0: Any, validate_args: bool | None = None) -> None:
        self.concentration1, self.concentration0 = both = self._parameters(
            validate_args,
            concentration1=(concentration1, POSITIVE),
            concentration0=(concentration0, POSITIVE),
        )
        self._dirichlet = Dirichlet(stack(both, -1), validate_args=False)

    def rsample(self, sample_shape: Size = ()) -> Tensor:
        return self._dirichlet.rsample(sample_shape)[..., 0]

    def log_prob(self, value: Any) -> Tensor:
        value = self._value(value)
        return self._dirichlet.log_prob(stack([value, 1 - value], -1))

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()

    @property
    def mean(self) -> Tensor:
        return self._dirichlet.mean[..., 0]

    @property
    def variance(self) -> Tensor:
        return self._dirichlet.variance[..., 0]


class StudentT(Distribution):
    """Like `Normal`, but with tails that are the heavier the fewer degrees of freedom, `df`, it has.

    >>> froog.distributions.StudentT(4).variance.item()
    2.0
    """

    has_rsample = True

    def __init__(self, df: Any, loc: Any = 0.0, scale: Any = 1.0, validate_args: bool | None = None) -> None:
        self.df, self.loc, self.scale = self._parameters(
            validate_args, df=(df, POSITIVE), loc=(loc, REAL), scale=(scale, POSITIVE)
        )

    def rsample(self, sample_shape: Size = ()) -> Tensor:
        precision = Gamma(self.df / 2, self.df / 2, validate_args=False).rsample(sample_shape)
        return self.loc + self.scale * self._normal(sample_shape) * precision.rsqrt()

    def _log_area(self) -> Tensor:
        return (
            self.scale.log()
            + (math.pi * self.df).log() / 2
            + (self.df / 2).lgamma()
            - ((self.df + 1) / 2).lgamma()
        )

    def log_prob(self, value: Any) -> Tensor:
        z = (self._value(value) - self.loc) / self.scale
        return -(self.df + 1) / 2 * (z * z / self.df).log1p() - self._log_area()

    def entropy(self) -> Tensor:
        half = (self.df + 1) / 2
        return self._log_area() + half * (half.digamma() - (self.df / 2).digamma())

    @property
    def mean(self) -> Tensor:
        return where(self.df > 1, self.loc, math.nan)

    @property
    def variance(self) -> Tensor:
        finite = self.scale**2 * self.df / where(self.df > 2, self.df - 2, 1)
        return where(self.df > 2, finite, where(self.df > 1, math.inf, math.nan))
