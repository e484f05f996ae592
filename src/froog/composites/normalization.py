"""Batch, layer and group norm. Weights and biases have as many axes as the input."""

from __future__ import annotations

import math
from typing import Any

from froog.composites.composite import composite
from froog.core import primitives as P
from froog.core.autograd import Pullbacks, Result
from froog.core.dispatch import context
from froog.core.shapes import Shape
from froog.core.tensor import Tensor


def _share(x: Tensor, axes: Shape) -> float:
    return 1 / max(math.prod(x.shape[axis] for axis in axes), 1)


def mean(x: Tensor, axes: Shape) -> Tensor:
    return P.sum(x, axes=axes) * _share(x, axes)


def _per_channel(values: Tensor, x: Tensor) -> Tensor:
    return P.reshape(values, shape=(1, x.shape[1]) + (1,) * (x.ndim - 2))


@composite
def normalize_by(
    x: Tensor, centre: Tensor, variance: Tensor, weight: Tensor, bias: Tensor, eps: float
) -> Tensor:
    """(N, C, ...) by a given mean and variance, then a weight and a bias, each (C,)."""
    scale = weight / P.sqrt(variance + eps)
    return scale_shift(x, _per_channel(scale, x), _per_channel(bias - centre * scale, x))


@composite
def scale_shift(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return x * scale + shift


@scale_shift.gradient
def _scale_shift_gradient(out: Result, x: Tensor, scale: Tensor, shift: Tensor) -> Pullbacks:
    return lambda g: g * scale, lambda g: g * x, lambda g: g


def _pooled(x: Tensor, groups: int) -> Tensor:
    """Each channel's value in (N, C, 1, ...) replaced by the mean of its group, if there are `groups`."""
    if not groups:
        return x
    grouped = P.reshape(x, shape=(x.shape[0], groups, x.shape[1] // groups))
    spread = P.broadcast(mean(grouped, (2,)), shape=grouped.shape)
    return P.barrier(P.reshape(spread, shape=x.shape))  # stored, so that loops can run across all channels


def _moments(x: Tensor, axes: Shape, groups: int) -> tuple[Tensor, Tensor]:
    centre = _pooled(mean(x, axes), groups)
    centred = x - centre
    # The mean of large values is off by a rounding, which the same pass measures.
    drift, square = (_pooled(mean(part, axes), groups) for part in (centred, centred * centred))
    return centre + drift, P.maximum(square - drift * drift, x._scalar(0))


def _is_uniform(weight: Tensor, axes: Shape) -> bool:
    """Whether the weight, as in batch norm, can be folded into the statistics."""
    return all(weight.shape[axis] == 1 for axis in axes)


@composite
def normalize(
    x: Tensor, weight: Tensor, bias: Tensor, axes: Shape, eps: float, groups: int = 0
) -> tuple[Tensor, ...]:
    """The result, and the mean and variance, through which no gradient flows."""
    centre, variance = _moments(x, axes, groups)
    scale = 1 / P.sqrt(variance + eps)
    scaled = (x - centre) * (scale * weight) if _is_uniform(weight, axes) else (x - centre) * scale * weight
    return scaled + bias, centre, variance


@normalize.gradient
def _normalize_gradient(
    out: Result, x: Tensor, weight: Tensor, bias: Tensor, axes: Shape, eps: float, groups: int = 0
) -> Pullbacks:
    moments = out()[1:]

    def pullback(g: list[Tensor]) -> Any:
        if context.recording:
            return normalize_backward.definition(
                x, weight, *_moments(x, axes, groups), g[0], axes, eps, groups
            )
        return normalize_backward(x, weight, *moments, g[0], axes=axes, eps=eps, groups=groups)

    return pullback


@composite
def normalize_backward(
    x: Tensor,
    weight: Tensor,
    centre: Tensor,
    variance: Tensor,
    g: Tensor,
    axes: Shape,
    eps: float,
    groups: int,
) -> tuple[Tensor, ...]:
    scale, centred, share = 1 / P.sqrt(variance + eps), x - centre, _share(x, axes)
    if _is_uniform(weight, axes):  # then two sums serve all three gradients
        total, along = P.sum(g, axes=axes), P.sum(g * centred, axes=axes) * scale
        if groups:
            shift, slope = (_pooled(part * weight, groups) * (scale * share) for part in (total, along))
            to_x = g * (scale * weight) - shift - centred * (slope * scale)
        else:
            to_x = (g - total * share - centred * (along * scale * share)) * (scale * weight)
        return to_x, P.sum_to(along, weight.shape), P.sum_to(total, weight.shape)
    unit, weighted = centred * scale, g * weight
    to_x = (weighted - mean(weighted, axes) - unit * mean(weighted * unit, axes)) * scale
    return to_x, P.sum_to(g * unit, weight.shape), P.sum_to(g, weight.shape)
