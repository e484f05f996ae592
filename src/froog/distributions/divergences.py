"""Kullback-Leibler divergences in closed form, found by the classes of the two distributions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from froog.core.tensor import Tensor
from froog.distributions.base import Distribution, sum_last, times_log, weighted
from froog.distributions.combined import Independent
from froog.distributions.continuous import (
    LOG_ROOT_TWO_PI,
    Cauchy,
    Exponential,
    Laplace,
    LogNormal,
    Normal,
    Uniform,
)
from froog.distributions.discrete import Bernoulli, Categorical, OneHotCategorical, Poisson
from froog.distributions.gammas import Beta, Dirichlet, Gamma, expected_logs, log_beta
from froog.distributions.multivariate import MultivariateNormal
from froog.functions.logic import where

Formula = Callable[[Any, Any], Tensor]

_FORMULAS: dict[tuple[type, type], Formula] = {}


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean of `p.log_prob(x) - q.log_prob(x)` over `p`, in the shape that the batches broadcast to.

    >>> D = froog.distributions
    >>> D.kl_divergence(D.Normal(2, 1), D.Normal(0, 1)).item()
    2.0
    """
    formulas = (_FORMULAS.get((a, b)) for a in type(p).__mro__ for b in type(q).__mro__)
    if (formula := next(filter(None, formulas), None)) is None:
        raise NotImplementedError(
            f"kl_divergence: there is no formula from {type(p).__name__} to {type(q).__name__}; add one with "
            f"register_kl, or average p.log_prob(x) - q.log_prob(x) over samples of p"
        )
    if p.event_shape != q.event_shape:
        raise ValueError(
            f"kl_divergence: events of shapes {p.event_shape} and {q.event_shape} do not compare"
        )
    return formula(p, q)


def register_kl(type_p: type, type_q: type) -> Callable[[Formula], Formula]:
    """Decorates a function of two distributions, which `kl_divergence` then calls for these classes.

    >>> class Point(froog.distributions.Distribution): ...
    >>> @froog.distributions.register_kl(Point, Point)
    ... def between_points(p, q):
    ...     return froog.zeros(())
    """

    def register(formula: Formula) -> Formula:
        _FORMULAS[type_p, type_q] = formula
        return formula

    return register


@register_kl(Normal, Normal)
@register_kl(LogNormal, LogNormal)
def _normals(p: Normal, q: Normal) -> Tensor:
    ratio, distance = p.scale / q.scale, (p.loc - q.loc) / q.scale
    return (ratio**2 + distance**2 - 1) / 2 - ratio.log()


@register_kl(Uniform, Normal)
@register_kl(Laplace, Normal)
@register_kl(Exponential, Normal)
@register_kl(Gamma, Normal)
@register_kl(Beta, Normal)
def _to_normal(p: Distribution, q: Normal) -> Tensor:
    return (
        (p.variance + (p.mean - q.loc) ** 2) / (2 * q.variance)
        + q.scale.log()
        + LOG_ROOT_TWO_PI
        - p.entropy()
    )


@register_kl(Normal, Laplace)
def _normal_to_laplace(p: Normal, q: Laplace) -> Tensor:
    z = (p.loc - q.loc) / (p.scale * math.sqrt(2))
    distance = math.sqrt(2) * p.scale * ((-z * z).exp() / math.sqrt(math.pi) + z * z.erf())  # on average
    return distance / q.scale + (2 * q.scale).log() - p.entropy()


@register_kl(Laplace, Laplace)
def _laplaces(p: Laplace, q: Laplace) -> Tensor:
    distance = abs(p.loc - q.loc)
    return (p.scale * (-distance / p.scale).exp() + distance) / q.scale - (p.scale / q.scale).log() - 1


@register_kl(Cauchy, Cauchy)
def _cauchys(p: Cauchy, q: Cauchy) -> Tensor:
    return (((p.scale + q.scale) ** 2 + (p.loc - q.loc) ** 2) / (4 * p.scale * q.scale)).log()


@register_kl(Uniform, Uniform)
def _uniforms(p: Uniform, q: Uniform) -> Tensor:
    return where((q.low <= p.low) & (p.high <= q.high), q.entropy() - p.entropy(), math.inf)


@register_kl(Exponential, Exponential)
def _exponentials(p: Exponential, q: Exponential) -> Tensor:
    ratio = q.rate / p.rate
    return ratio - ratio.log() - 1


@register_kl(Gamma, Gamma)
def _gammas(p: Gamma, q: Gamma) -> Tensor:
    a, b = p.concentration, q.concentration
    return (
        (a - b) * a.digamma()
        - a.lgamma()
        + b.lgamma()
        + b * (p.rate / q.rate).log()
        + a * (q.rate / p.rate - 1)
    )


@register_kl(Dirichlet, Dirichlet)
def _dirichlets(p: Dirichlet, q: Dirichlet) -> Tensor:
    a, b = p.concentration, q.concentration
    return log_beta(b) - log_beta(a) + ((a - b) * expected_logs(a)).sum(-1)


@register_kl(Beta, Beta)
def _betas(p: Beta, q: Beta) -> Tensor:
    return _dirichlets(p._dirichlet, q._dirichlet)


@register_kl(Poisson, Poisson)
def _poissons(p: Poisson, q: Poisson) -> Tensor:
    return times_log(p.rate, p.rate) - times_log(p.rate, q.rate) + q.rate - p.rate


def _of_outcome(p: Tensor, log_p: Tensor, q: Tensor, log_q: Tensor, has_logits: bool) -> Tensor:
    """Logits still know a probability that has rounded to 0. Otherwise such a one is taken at its word."""
    return weighted(p, log_p) - weighted(p, log_q if has_logits else where(q == 0, -math.inf, log_q))


@register_kl(Bernoulli, Bernoulli)
def _bernoullis(p: Bernoulli, q: Bernoulli) -> Tensor:
    yes = _of_outcome(p.probs, p._log_yes, q.probs, q._log_yes, q._has_logits)
    return yes + _of_outcome(1 - p.probs, p._log_no, 1 - q.probs, q._log_no, q._has_logits)


@register_kl(Categorical, Categorical)
@register_kl(OneHotCategorical, OneHotCategorical)
def _categoricals(p: Categorical, q: Categorical) -> Tensor:
    return _of_outcome(p.probs, p.logits, q.probs, q.logits, q._has_logits).sum(-1)


@register_kl(MultivariateNormal, MultivariateNormal)
def _multivariate_normals(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    spread = (q._whitened(p._unbroadcast_factor) ** 2).sum((-2, -1))
    distance = (q._whitened((p.loc - q.loc)[..., None]) ** 2).sum((-2, -1))
    return (spread + distance - p.event_shape[0]) / 2 + q._log_volume() - p._log_volume()


@register_kl(Independent, Independent)
def _independents(p: Independent, q: Independent) -> Tensor:
    return sum_last(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)
