"""Distributions of a function of another's draws. The functions work cell by cell, and have an inverse."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from froog.core import shapes
from froog.core.autograd import no_grad
from froog.core.tensor import Tensor
from froog.distributions.base import Distribution, Size, sum_last
from froog.functions.arguments import floating
from froog.functions.inspection import finfo
from froog.functions.promotion import pair


class _Transform:
    shape: tuple[int, ...] = ()  # that its parameters broadcast to

    def __init__(self, cache_size: int = 0) -> None:
        """`cache_size` is PyTorch's, and is not used: an inverse stays finite without it."""

    def __call__(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def inv(self, y: Tensor) -> Tensor:
        """The inverse function."""
        raise NotImplementedError

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """The logarithm of the slope's size at `x`, where the function is `y`."""
        raise NotImplementedError


class AffineTransform(_Transform):
    """`loc + scale * x`.

    >>> froog.distributions.AffineTransform(1, 2)(froog.Tensor(3)).item()
    7.0
    """

    def __init__(self, loc: Any, scale: Any, cache_size: int = 0) -> None:
        self.loc, self.scale = loc, scale
        self.shape = shapes.common("AffineTransform", *(x.shape for x in pair("AffineTransform", loc, scale)))

    def __call__(self, x: Tensor) -> Tensor:
        return x * self.scale + self.loc

    def inv(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return abs(x._filled(1) * self.scale).log()


class ExpTransform(_Transform):
    """`exp(x)`.

    >>> froog.distributions.ExpTransform().inv(froog.Tensor(1)).item()
    0.0
    """

    def __call__(self, x: Tensor) -> Tensor:
        return x.exp()

    def inv(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


class SigmoidTransform(_Transform):
    """`sigmoid(x)`. Its inverse takes 0 and 1 for the nearest floats between them.

    >>> froog.distributions.SigmoidTransform().inv(froog.Tensor(0.5)).item()
    0.0
    """

    def __call__(self, x: Tensor) -> Tensor:
        return x.sigmoid()

    def inv(self, y: Tensor) -> Tensor:
        y = y.clip(finfo(y).smallest_normal, 1 - finfo(y).eps / 2)
        return (y / (1 - y)).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -x.logaddexp(0) - (-x).logaddexp(0)


class TanhTransform(_Transform):
    """`tanh(x)`. Its inverse takes -1 and 1 for the nearest floats between them.

    >>> bool(froog.distributions.TanhTransform().inv(froog.Tensor(1)).isfinite())
    True
    """

    def __call__(self, x: Tensor) -> Tensor:
        return x.tanh()

    def inv(self, y: Tensor) -> Tensor:
        return y.clip(finfo(y).eps / 2 - 1, 1 - finfo(y).eps / 2).atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return 2 * (math.log(2) - x.logaddexp(-x))


class TransformedDistribution(Distribution):
    """Draws from `base_distribution`, put through one transform or through a list of them in turn.

    >>> D = froog.distributions
    >>> bool(D.TransformedDistribution(D.Normal(0, 9), D.TanhTransform()).sample((50,)).max() <= 1)
    True
    """

    def __init__(
        self, base_distribution: Distribution, transforms: Any, validate_args: bool | None = None
    ) -> None:
        self.transforms = list(transforms) if isinstance(transforms, Sequence) else [transforms]
        batch, event = base_distribution.batch_shape, base_distribution.event_shape
        shape = shapes.common(
            type(self).__name__, batch + event, *(getattr(x, "shape", ()) for x in self.transforms)
        )
        super().__init__(shape[: len(shape) - len(event)], event, validate_args)
        self.base_dist = (
            base_distribution if batch == self.batch_shape else base_distribution.expand(self.batch_shape)
        )
        self.has_rsample = base_distribution.has_rsample

    def _forward(self, x: Tensor) -> Tensor:
        for transform in self.transforms:
            x = transform(x)
        return x

    def sample(self, sample_shape: Size = ()) -> Tensor:
        with no_grad():
            return self._forward(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Size = ()) -> Tensor:
        return self._forward(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Any) -> Tensor:
        y, stretches = floating("TransformedDistribution.log_prob", value), []
        for transform in reversed(self.transforms):
            x = transform.inv(y)
            stretches.append(sum_last(transform.log_abs_det_jacobian(x, y), len(self.event_shape)))
            y = x
        return self.base_dist.log_prob(y) - sum(stretches)
