"""Distributions that combine the members of another's batch."""

from __future__ import annotations

from typing import Any

from froog.core import shapes
from froog.core.tensor import Tensor
from froog.distributions.base import Distribution, Size, sum_last
from froog.distributions.discrete import Categorical
from froog.functions.arguments import tensor


class Independent(Distribution):
    """`base_distribution`, with so many of its batch's last axes counted as one event.

    >>> D = froog.distributions
    >>> D.Independent(D.Normal(froog.zeros((5, 3)), 1), 1).entropy().shape
    (5,)
    """

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        batch, count = base_distribution.batch_shape, reinterpreted_batch_ndims
        if not 0 <= count <= len(batch):
            raise ValueError(f"Independent: a batch of shape {batch} has no {count} axes")
        kept = len(batch) - count
        super().__init__(batch[:kept], batch[kept:] + base_distribution.event_shape, validate_args)
        self.base_dist, self.reinterpreted_batch_ndims = base_distribution, count
        self.has_rsample = base_distribution.has_rsample

    def sample(self, sample_shape: Size = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Size = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Any) -> Tensor:
        return sum_last(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return sum_last(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance


class MixtureSameFamily(Distribution):
    """A draw from one of the components on the last axis of a batch, which a `Categorical` picks.

    >>> D = froog.distributions
    >>> D.MixtureSameFamily(D.Categorical([3, 1]), D.Normal([0, 8], 1)).mean.item()
    2.0
    """

    def __init__(
        self,
        mixture_distribution: Categorical,
        component_distribution: Distribution,
        validate_args: bool | None = None,
    ) -> None:
        name, components = "MixtureSameFamily", component_distribution.batch_shape
        if not isinstance(mixture_distribution, Categorical):
            raise TypeError(f"{name}: the mixture must be a Categorical, not {mixture_distribution}")
        if (weights := mixture_distribution.probs.shape)[-1:] != components[-1:]:
            raise ValueError(
                f"{name}: weights {weights} and components {components} must end in the same size"
            )
        shape = shapes.common(name, weights, components)
        super().__init__(shape[:-1], component_distribution.event_shape, validate_args)
        self.mixture_distribution: Any = mixture_distribution.expand(shape[:-1])
        self.component_distribution = component_distribution.expand(shape)
        self._axis = -1 - len(self.event_shape)  # of the components, in their draws

    def sample(self, sample_shape: Size = ()) -> Tensor:
        chosen = self.mixture_distribution.sample(sample_shape).expand_dims(range(self._axis, 0))
        drawn = self.component_distribution.sample(sample_shape)
        return drawn.take_along_axis(chosen, self._axis).squeeze(self._axis)

    def log_prob(self, value: Any) -> Tensor:
        logits = self.mixture_distribution.logits
        value = tensor("MixtureSameFamily.log_prob", value, logits.device).expand_dims(self._axis)
        return (self.component_distribution.log_prob(value) + logits).logsumexp(-1)

    def _average(self, x: Tensor) -> Tensor:
        return (self.mixture_distribution.probs.expand_dims(range(self._axis + 1, 0)) * x).sum(self._axis)

    @property
    def mean(self) -> Tensor:
        return self._average(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        components = self.component_distribution
        return self._average(components.variance + (components.mean - self.mean.expand_dims(self._axis)) ** 2)
