"""Probability distributions, spelled as in PyTorch. Their methods work under `jit` and `vmap`.

A sample has the shape `sample_shape + batch_shape + event_shape`; `log_prob` gives a number for each event.
"""

from froog.distributions.base import Distribution
from froog.distributions.combined import Independent, MixtureSameFamily
from froog.distributions.continuous import Cauchy, Exponential, Gumbel, Laplace, LogNormal, Normal, Uniform
from froog.distributions.discrete import (
    Bernoulli,
    Binomial,
    Categorical,
    Multinomial,
    OneHotCategorical,
    Poisson,
)
from froog.distributions.divergences import kl_divergence, register_kl
from froog.distributions.gammas import Beta, Dirichlet, Gamma, StudentT
from froog.distributions.multivariate import MultivariateNormal
from froog.distributions.transformed import (
    AffineTransform,
    ExpTransform,
    SigmoidTransform,
    TanhTransform,
    TransformedDistribution,
)

__all__ = [
    "AffineTransform", "Bernoulli", "Beta", "Binomial", "Categorical", "Cauchy", "Dirichlet", "Distribution",
    "ExpTransform", "Exponential", "Gamma", "Gumbel", "Independent", "Laplace", "LogNormal",
    "MixtureSameFamily", "Multinomial", "MultivariateNormal", "Normal", "OneHotCategorical", "Poisson",
    "SigmoidTransform", "StudentT", "TanhTransform", "TransformedDistribution", "Uniform", "kl_divergence",
    "register_kl",
]  # fmt: skip
