"""What all distributions share: their shapes, and the checks of parameters and values."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from froog import random
from froog.core import devices, dtypes, shapes
from froog.core.autograd import no_grad
from froog.core.shapes import Shape
from froog.core.tensor import Tensor, constant
from froog.functions.arguments import as_shape, broadcasts, wide
from froog.functions.inspection import finfo
from froog.functions.logic import where
from froog.functions.manipulation import broadcast_arrays
from froog.functions.promotion import pair, promoted

Size = int | Sequence[int]


class Range(NamedTuple):
    words: str
    holds: Callable[[Tensor], Tensor]


REAL = Range("numbers", lambda x: x == x)
POSITIVE = Range("above 0", lambda x: x > 0)
NOT_NEGATIVE = Range("at least 0", lambda x: x >= 0)
UNIT = Range("from 0 to 1", lambda x: (x >= 0) & (x <= 1))
COUNT = Range("whole numbers from 0 up", lambda x: (x >= 0) & (x == x.floor()))


def weighted(weight: Tensor, x: Tensor) -> Tensor:
    """`weight * x`, where a weight of 0 hides an infinity."""
    return weight * where((weight == 0) & x.isinf(), 0, x)


def times_log(weight: Tensor, x: Tensor) -> Tensor:
    """`weight * log(x)`, which is 0 where both are."""
    return weight * where((weight == 0) & (x == 0), 1, x).log()


def sum_last(x: Tensor, count: int) -> Tensor:
    return x.sum(tuple(range(-count, 0))) if count else x


class Distribution:
    """The base of distributions. A subclass writes `log_prob`, and `rsample` or else `sample`.

    Unless `validate_args` is False, parameters and values that are out of range raise a ValueError. Under
    `jit` and `vmap` they cannot be looked at, and are not checked.

    >>> normal = froog.distributions.Normal([0.0, 5.0], 1.0)
    >>> normal.batch_shape, normal.event_shape, normal.sample((3,)).shape
    ((2,), (), (3, 2))
    """

    has_rsample = False
    _support = REAL

    def __init__(
        self, batch_shape: Size = (), event_shape: Size = (), validate_args: bool | None = None
    ) -> None:
        name = type(self).__name__
        self.batch_shape, self.event_shape = as_shape(name, batch_shape), as_shape(name, event_shape)
        self._validates = validate_args is not False

    def sample(self, sample_shape: Size = ()) -> Tensor:
        """Draws of shape `sample_shape + batch_shape + event_shape`, without a gradient."""
        with no_grad():
            return self.rsample(sample_shape).detach()

    def rsample(self, sample_shape: Size = ()) -> Tensor:
        """Like `sample`, but gradients flow through the draws to the parameters."""
        raise self._lacks("rsample; use sample, and differentiate log_prob")

    def log_prob(self, value: Any) -> Tensor:
        """The logarithm of the density, or of the probability, of each event in `value`."""
        raise self._lacks("log_prob")

    def entropy(self) -> Tensor:
        """In nats, and in the shape of the batch."""
        raise self._lacks("entropy in closed form; average -log_prob over samples")

    def cdf(self, value: Any) -> Tensor:
        """The probability of a draw of at most `value`."""
        raise self._lacks("cdf")

    def icdf(self, value: Any) -> Tensor:
        """The inverse of `cdf`."""
        raise self._lacks("icdf")

    @property
    def mean(self) -> Tensor:
        """Of the draws."""
        raise self._lacks("mean")

    @property
    def variance(self) -> Tensor:
        """Of the draws, cell by cell."""
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        """The square root of `variance`."""
        return self.variance.sqrt()

    def expand(self, batch_shape: Size) -> Distribution:
        """The same distribution, with its batch broadcast to `batch_shape`."""
        shape, rank, expanded = as_shape("expand", batch_shape), len(self.batch_shape), copy.copy(self)
        if not broadcasts(self.batch_shape, shape):
            raise ValueError(f"expand: a batch of shape {self.batch_shape} does not broadcast to {shape}")
        expanded.batch_shape = shape
        for name, part in vars(self).items():
            if isinstance(part, Tensor) and not name.startswith("_unbroadcast"):
                setattr(expanded, name, part.broadcast_to(shape + part.shape[rank:]))
            elif isinstance(part, Distribution):
                setattr(expanded, name, part.expand(shape + part.batch_shape[rank:]))
        return expanded

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_shape={self.batch_shape}, event_shape={self.event_shape})"

    # For subclasses

    def _lacks(self, what: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {what}")

    def _parameters(self, validate_args: bool | None, **given: tuple[Any, Range]) -> list[Tensor]:
        """Checked floats of one shape, which is taken for the batch's. They have at least 32 bits."""
        name = type(self).__name__
        values = [*map(wide, promoted(name, *(value for value, _ in given.values()), floating=True))]
        if dtypes.is_complex(values[0].dtype):
            raise TypeError(f"{name}: the parameters must be real, not {values[0].dtype}")
        Distribution.__init__(self, shapes.common(name, *(x.shape for x in values)), (), validate_args)
        self._dtype, self._device = values[0].dtype, values[0].device
        for (key, (_, allowed)), value in zip(given.items(), values):
            self._check(key, value, allowed)
        return broadcast_arrays(*values)

    def _check(self, what: str, x: Tensor, allowed: Range) -> None:
        if not self._validates:
            return
        holds = allowed.holds(x.detach())
        has_values = type(holds._buffer) is np.ndarray or devices.is_device_buffer(holds._buffer)
        if has_values and not holds.numpy().all():
            found = f", not {x.numpy()[~holds.numpy()][0]}" if holds.shape == x.shape else ""
            raise ValueError(f"{type(self).__name__}: {what} must be {allowed.words}{found}")

    def _value(self, value: Any, allowed: Range | None = None) -> Tensor:
        """The argument of `log_prob`, as checked floats."""
        name, expected = f"{type(self).__name__}.log_prob", self.batch_shape + self.event_shape
        value = pair(name, value, constant(np.zeros(1), self._dtype, self._device))[0]
        if value.shape[value.ndim - len(self.event_shape) :] != self.event_shape:
            raise ValueError(
                f"{name}: values of shape {value.shape} must end in the event's, {self.event_shape}"
            )
        shapes.common(name, value.shape, expected)
        self._check("values", value, allowed or self._support)
        return value

    def _shape(self, sample_shape: Size) -> Shape:
        return as_shape(f"{type(self).__name__}.sample", sample_shape) + self.batch_shape + self.event_shape

    def _normal(self, sample_shape: Size) -> Tensor:
        return random.normal(self._shape(sample_shape), dtype=self._dtype, device=self._device)

    def _uniform(self, sample_shape: Size) -> Tensor:
        """Strictly between 0 and 1."""
        unit = random.uniform(self._shape(sample_shape), dtype=self._dtype, device=self._device)
        return unit.maximum(finfo(self._dtype).eps / 4)
