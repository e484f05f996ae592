"""Distributions of choices and counts. All but `Categorical` draw floats."""

from __future__ import annotations

import math
import operator
from typing import Any

from froog import random
from froog.core import dtypes
from froog.core import primitives as P
from froog.core.tensor import Tensor
from froog.distributions import _rejection
from froog.distributions.base import (
    COUNT,
    NOT_NEGATIVE,
    POSITIVE,
    REAL,
    UNIT,
    Distribution,
    Range,
    Size,
    times_log,
    weighted,
)
from froog.functions.arguments import as_shape
from froog.functions.inspection import finfo
from froog.functions.logic import where


def _one_of(owner: Distribution, probs: Any, logits: Any, allowed: Range) -> dict[str, tuple[Any, Range]]:
    if (probs is None) == (logits is None):
        raise ValueError(f"{type(owner).__name__}: give either probs or logits")
    return {"probs": (probs, allowed)} if logits is None else {"logits": (logits, REAL)}


def _safe_log(probs: Tensor) -> Tensor:
    """As in PyTorch, a probability counts as at least eps, so that a saturated one costs a finite loss."""
    return probs.clip(min=finfo(probs).eps).log()


class Binomial(Distribution):
    """How many of `total_count` trials succeed, each with probability `probs`, or `sigmoid(logits)`.

    >>> froog.distributions.Binomial(10, 0.5).variance.item()
    2.5
    """

    def __init__(
        self, total_count: Any = 1, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        given = _one_of(self, probs, logits, UNIT)
        self.total_count, chance = self._parameters(validate_args, total_count=(total_count, COUNT), **given)
        if logits is None:
            self.probs, self._log_yes, self._log_no = chance, _safe_log(chance), _safe_log(1 - chance)
        else:
            self.probs, self._log_yes, self._log_no = (
                chance.sigmoid(),
                -(-chance).logaddexp(0),
                -chance.logaddexp(0),
            )
        self._has_logits = probs is None
        self.logits = chance if self._has_logits else self._log_yes - self._log_no

    def sample(self, sample_shape: Size = ()) -> Tensor:
        n, p = (
            _rejection.precise(x).broadcast_to(self._shape(sample_shape))
            for x in (self.total_count, self.probs)
        )
        rare = p.minimum(1 - p)

        def log_weight(k: Tensor) -> Tensor:
            return where(
                k > n, -math.inf, times_log(k, rare / (1 - rare)) - (k + 1).lgamma() - (n - k + 1).lgamma()
            )

        drawn = _rejection.count(log_weight, n * rare, n * rare * (1 - rare), ((n + 1) * rare).floor())
        return where(p > 0.5, n - drawn, drawn).astype(self._dtype)

    def log_prob(self, value: Any) -> Tensor:
        n = self.total_count
        k = self._value(
            value, Range("whole numbers from 0 to total_count", lambda x: COUNT.holds(x) & (x <= n))
        )
        orders = (n + 1).lgamma() - (k + 1).lgamma() - (n - k + 1).lgamma()
        return orders + weighted(k, self._log_yes) + weighted(n - k, self._log_no)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)


class Bernoulli(Binomial):
    """1 with probability `probs`, or `sigmoid(logits)`, and else 0.

    >>> froog.distributions.Bernoulli([0.0, 1.0]).sample().tolist()
    [0.0, 1.0]
    """

    _support = Range("0 or 1", lambda x: (x == 0) | (x == 1))

    def __init__(self, probs: Any = None, logits: Any = None, validate_args: bool | None = None) -> None:
        super().__init__(1, probs, logits, validate_args)

    def sample(self, sample_shape: Size = ()) -> Tensor:
        return (self._uniform(sample_shape) < self.probs).astype(self._dtype)

    def log_prob(self, value: Any) -> Tensor:
        value = self._value(value)
        return weighted(value, self._log_yes) + weighted(1 - value, self._log_no)

    def entropy(self) -> Tensor:
        return -weighted(self.probs, self._log_yes) - weighted(1 - self.probs, self._log_no)


class Poisson(Distribution):
    """How many events happen, if `rate` of them are expected.

    >>> froog.distributions.Poisson(2).log_prob(0).item()
    -2.0
    """

    _support = COUNT

    def __init__(self, rate: Any, validate_args: bool | None = None) -> None:
        (self.rate,) = self._parameters(validate_args, rate=(rate, NOT_NEGATIVE))

    def sample(self, sample_shape: Size = ()) -> Tensor:
        rate = _rejection.precise(self.rate).broadcast_to(self._shape(sample_shape))
        drawn = _rejection.count(lambda k: times_log(k, rate) - (k + 1).lgamma(), rate, rate, rate.floor())
        return drawn.astype(self._dtype)

    def log_prob(self, value: Any) -> Tensor:
        value = self._value(value)
        return times_log(value, self.rate) - self.rate - (value + 1).lgamma()

    @property
    def mean(self) -> Tensor:
        return self.rate

    @property
    def variance(self) -> Tensor:
        return self.rate


class _Choices(Distribution):
    """`probs` add up to 1 on their last axis, and `logits` are their logarithms."""

    def __init__(self, probs: Any = None, logits: Any = None, validate_args: bool | None = None) -> None:
        (given,) = self._parameters(validate_args, **_one_of(self, probs, logits, NOT_NEGATIVE))
        if not given.ndim or not given.shape[-1]:
            raise ValueError(f"{type(self).__name__}: expected shape (..., choices), not {given.shape}")
        self.batch_shape, self._has_logits = given.shape[:-1], probs is None
        if probs is None:
            self.logits = given.log_softmax(-1)
            self.probs = self.logits.exp()
            self._check("a row of logits", self.probs.sum(-1), Range("finite somewhere", REAL.holds))
        else:
            self._check("the sum of probs", total := given.sum(-1, keepdims=True), POSITIVE)
            self.probs = given / total
            self.logits = _safe_log(self.probs)

    def _choose(self, sample_shape: Size) -> Tensor:
        logits = self.logits if self._has_logits else self.probs.detach().log()
        return random.categorical(logits.broadcast_to(as_shape("sample", sample_shape) + logits.shape))

    def _entropy_of_one(self) -> Tensor:
        return -weighted(self.probs, self.logits).sum(-1)


class Categorical(_Choices):
    """An int64 position on the last axis of `probs`, which need not add up to 1, or of `logits`.

    >>> froog.distributions.Categorical([0, 0, 5]).sample().item()
    2
    """

    def sample(self, sample_shape: Size = ()) -> Tensor:
        return self._choose(sample_shape)

    def log_prob(self, value: Any) -> Tensor:
        choices = self.probs.shape[-1]
        checked = self._value(
            value, Range(f"whole numbers below {choices}", lambda x: COUNT.holds(x) & (x < choices))
        )
        index = (value if isinstance(value, Tensor) else checked).astype(dtypes.int64)
        index = P.check_index(index, size=choices, what="Categorical")[..., None]
        rank = max(index.ndim, self.logits.ndim)
        logits, index = (x.reshape((1,) * (rank - x.ndim) + x.shape) for x in (self.logits, index))
        return logits.take_along_axis(index, -1)[..., 0]

    def entropy(self) -> Tensor:
        return self._entropy_of_one()


class Multinomial(_Choices):
    """How often each choice (..., K) comes up in `total_count` draws from a `Categorical`.

    >>> froog.distributions.Multinomial(3, [0, 1]).sample().tolist()
    [0.0, 3.0]
    """

    _support = COUNT

    def __init__(
        self, total_count: int = 1, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        super().__init__(probs, logits, validate_args)
        self.total_count, self.event_shape = operator.index(total_count), self.probs.shape[-1:]

    def sample(self, sample_shape: Size = ()) -> Tensor:
        chosen = self._choose((self.total_count, *as_shape("sample", sample_shape))).moveaxis(0, -1)
        return self.probs._filled(0, self._shape(sample_shape)).scatter(chosen, 1, reduce="add")

    def log_prob(self, value: Any) -> Tensor:
        value = self._value(value)
        orders = (value.sum(-1) + 1).lgamma() - (value + 1).lgamma().sum(-1)
        return orders + weighted(value, self.logits).sum(-1)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)


class OneHotCategorical(Multinomial):
    """Like `Categorical`, but a draw is a vector with a 1 at the position.

    >>> froog.distributions.OneHotCategorical([0, 1, 0]).sample().tolist()
    [0.0, 1.0, 0.0]
    """

    _support = Range("one-hot", lambda x: COUNT.holds(x).all(-1) & (x.sum(-1) == 1))

    def __init__(self, probs: Any = None, logits: Any = None, validate_args: bool | None = None) -> None:
        super().__init__(1, probs, logits, validate_args)

    def log_prob(self, value: Any) -> Tensor:
        return weighted(self._value(value), self.logits).sum(-1)

    def entropy(self) -> Tensor:
        return self._entropy_of_one()
