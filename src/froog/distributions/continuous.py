"""Distributions of one number whose `cdf` has an inverse in closed form."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from froog.core.tensor import Tensor
from froog.distributions.base import NOT_NEGATIVE, POSITIVE, REAL, UNIT, Distribution, Range, Size
from froog.functions.logic import where

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class _Shifted(Distribution):
    """`loc + scale * z`, for a standard `z` that the subclass describes."""

    has_rsample = True
    _mean, _variance, _entropy = 0.0, 1.0, 0.0  # of `z`

    def __init__(self, loc: Any, scale: Any, validate_args: bool | None = None) -> None:
        self.loc, self.scale = self._parameters(validate_args, loc=(loc, REAL), scale=(scale, POSITIVE))

    def _log_density(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def _cdf(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def _quantile(self, p: Tensor) -> Tensor:
        raise NotImplementedError

    def rsample(self, sample_shape: Size = ()) -> Tensor:
        return self.loc + self.scale * self._quantile(self._uniform(sample_shape))

    def log_prob(self, value: Any) -> Tensor:
        return self._log_density((self._value(value) - self.loc) / self.scale) - self.scale.log()

    def cdf(self, value: Any) -> Tensor:
        return self._cdf((self._value(value) - self.loc) / self.scale)

    def icdf(self, value: Any) -> Tensor:
        return self.loc + self.scale * self._quantile(self._value(value, UNIT))

    def entropy(self) -> Tensor:
        return self.scale.log() + self._entropy

    @property
    def mean(self) -> Tensor:
        return self.loc + self.scale * self._mean if self._mean else self.loc

    @property
    def variance(self) -> Tensor:
        return self.scale**2 * self._variance


class Normal(_Shifted):
    """The bell curve with mean `loc` and standard deviation `scale`.

    >>> round(froog.distributions.Normal(0, 1).cdf(1.96).item(), 3)
    0.975
    """

    _entropy = 0.5 + LOG_ROOT_TWO_PI

    def rsample(self, sample_shape: Size = ()) -> Tensor:
        return self.loc + self.scale * self._normal(sample_shape)

    def _log_density(self, z: Tensor) -> Tensor:
        return -0.5 * z * z - LOG_ROOT_TWO_PI

    def _cdf(self, z: Tensor) -> Tensor:
        return 0.5 + 0.5 * (z / math.sqrt(2)).erf()

    def _quantile(self, p: Tensor) -> Tensor:
        return (2 * p - 1).erfinv() * math.sqrt(2)


class Laplace(_Shifted):
    """A density that falls as `exp(-abs(x - loc) / scale)`.

    >>> froog.distributions.Laplace(0, 2).variance.item()
    8.0
    """

    _variance, _entropy = 2.0, 1 + math.log(2)

    def _log_density(self, z: Tensor) -> Tensor:
        return -abs(z) - math.log(2)

    def _cdf(self, z: Tensor) -> Tensor:
        tail = 0.5 * where(z < 0, z, -z).exp()
        return where(z < 0, tail, 1 - tail)

    def _quantile(self, p: Tensor) -> Tensor:
        distance = (2 * where(p < 0.5, p, 1 - p)).log()
        return where(p < 0.5, distance, -distance)


class Cauchy(_Shifted):
    """A density that falls as `1 / (1 + ((x - loc) / scale) ** 2)`, too slowly to have a mean.

    >>> froog.distributions.Cauchy(0, 1).cdf(1).item()
    0.75
    """

    _mean, _variance, _entropy = math.nan, math.inf, math.log(4 * math.pi)

    def _log_density(self, z: Tensor) -> Tensor:
        return -(z * z).log1p() - math.log(math.pi)

    def _cdf(self, z: Tensor) -> Tensor:
        return z.atan() / math.pi + 0.5

    def _quantile(self, p: Tensor) -> Tensor:
        return (math.pi * (p - 0.5)).tan()


class Gumbel(_Shifted):
    """How the largest of many draws is distributed.

    >>> froog.distributions.Gumbel(0, 1).log_prob(0).item()
    -1.0
    """

    _mean, _variance, _entropy = np.euler_gamma, math.pi**2 / 6, 1 + np.euler_gamma

    def _log_density(self, z: Tensor) -> Tensor:
        return -z - (-z).exp()

    def _cdf(self, z: Tensor) -> Tensor:
        return (-(-z).exp()).exp()

    def _quantile(self, p: Tensor) -> Tensor:
        return -(-p.log()).log()


class LogNormal(Distribution):
    """The exponential of `Normal(loc, scale)`.

    >>> froog.distributions.LogNormal(0, 1).icdf(0.5).item()
    1.0
    """

    has_rsample, _support = True, POSITIVE

    def __init__(self, loc: Any, scale: Any, validate_args: bool | None = None) -> None:
        self.loc, self.scale = self._parameters(validate_args, loc=(loc, REAL), scale=(scale, POSITIVE))
        self.base_dist = Normal(self.loc, self.scale, validate_args=False)

    def rsample(self, sample_shape: Size = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape).exp()

    def log_prob(self, value: Any) -> Tensor:
        log = self._value(value).log()
        return self.base_dist.log_prob(log) - log

    def cdf(self, value: Any) -> Tensor:
        return self.base_dist.cdf(self._value(value, NOT_NEGATIVE).log())

    def icdf(self, value: Any) -> Tensor:
        return self.base_dist.icdf(self._value(value, UNIT)).exp()

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc

    @property
    def mean(self) -> Tensor:
        return (self.loc + self.scale**2 / 2).exp()

    @property
    def variance(self) -> Tensor:
        return (self.scale**2).expm1() * self.mean**2


class Uniform(Distribution):
    """Evenly spread from `low` up to `high`.

    >>> froog.distributions.Uniform(2, 6).cdf(3).item()
    0.25
    """

    has_rsample = True

    def __init__(self, low: Any, high: Any, validate_args: bool | None = None) -> None:
        self.low, self.high = self._parameters(validate_args, low=(low, REAL), high=(high, REAL))
        self._check("high - low", self.high - self.low, POSITIVE)

    def rsample(self, sample_shape: Size = ()) -> Tensor:
        drawn = self.low + self._uniform(sample_shape) * (self.high - self.low)
        return where(drawn < self.high, drawn, self.low)  # it may have rounded up to the open end

    def log_prob(self, value: Any) -> Tensor:
        value = self._value(value, Range("from low to high", lambda x: (self.low <= x) & (x <= self.high)))
        return where((self.low <= value) & (value < self.high), -self.entropy(), -math.inf)

    def cdf(self, value: Any) -> Tensor:
        return ((self._value(value) - self.low) / (self.high - self.low)).clip(0, 1)

    def icdf(self, value: Any) -> Tensor:
        return self.low + self._value(value, UNIT) * (self.high - self.low)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low) ** 2 / 12


class Exponential(Distribution):
    """The wait for an event that happens at `rate`.

    >>> froog.distributions.Exponential(4).mean.item()
    0.25
    """

    has_rsample, _support = True, NOT_NEGATIVE

    def __init__(self, rate: Any, validate_args: bool | None = None) -> None:
        (self.rate,) = self._parameters(validate_args, rate=(rate, POSITIVE))

    def rsample(self, sample_shape: Size = ()) -> Tensor:
        return -self._uniform(sample_shape).log() / self.rate

    def log_prob(self, value: Any) -> Tensor:
        value = self._value(value)
        return where(value < 0, -math.inf, self.rate.log() - self.rate * value)

    def cdf(self, value: Any) -> Tensor:
        return -(-self.rate * self._value(value)).expm1()

    def icdf(self, value: Any) -> Tensor:
        return -(-self._value(value, UNIT)).log1p() / self.rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()

    @property
    def mean(self) -> Tensor:
        return 1 / self.rate

    @property
    def variance(self) -> Tensor:
        return self.mean**2
