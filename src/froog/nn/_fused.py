"""Hot formulas as composites: one fused program even eagerly, with gradients in closed form.

While a higher derivative is being recorded, each gradient is spelled out in primitives instead.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from froog import dtypes, shapes
from froog import primitives as P
from froog.autograd import Pullbacks, Result
from froog.composites import Composite
from froog.dispatch import Buffer, Shape, context
from froog.nn._checks import wide
from froog.tensor import Tensor


def _reduced(shape: Shape, axes: Shape) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def _share(x: Tensor, axes: Shape) -> float:
    return 1 / max(math.prod(x.shape[axis] for axis in axes), 1)


def mean(x: Tensor, axes: Shape) -> Tensor:
    return P.sum(x, axes=axes) * _share(x, axes)


# Activations


def _activation(forward: Callable[..., Tensor], backward: Callable[..., Tensor]) -> Composite:
    fused = Composite(backward, shapes.elementwise, None)

    def rule(out: Result, x: Tensor, **options: Any) -> Pullbacks:
        return lambda g: (backward if context.recording else fused)(g, x, **options)

    return Composite(forward, shapes.elementwise, rule)


def _silu(x: Tensor) -> Tensor:
    return (wide(x) * P.sigmoid(wide(x))).astype(x.dtype)


def _silu_backward(g: Tensor, x: Tensor) -> Tensor:
    x = wide(x)
    gate = P.sigmoid(x)
    return (wide(g) * (gate * (1 + x * (1 - gate)))).astype(g.dtype)


# (1 + tanh(u)) / 2 is sigmoid(2u), which costs less.
_LINEAR, _CUBIC = 2 * math.sqrt(2 / math.pi), 2 * math.sqrt(2 / math.pi) * 0.044715


def _gelu_gate(x: Tensor, tanh: bool) -> Tensor:
    return P.sigmoid(x * (x * x * _CUBIC + _LINEAR)) if tanh else P.erf(x * math.sqrt(0.5)) * 0.5 + 0.5


def _gelu(x: Tensor, tanh: bool) -> Tensor:
    return (wide(x) * _gelu_gate(wide(x), tanh)).astype(x.dtype)


def _gelu_backward(g: Tensor, x: Tensor, tanh: bool) -> Tensor:
    x = wide(x)
    gate = _gelu_gate(x, tanh)
    if tanh:
        slope = gate * (1 - gate) * (x * x * (3 * _CUBIC) + _LINEAR)
    else:
        slope = P.exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi))
    return (wide(g) * (gate + x * slope)).astype(g.dtype)


silu = _activation(_silu, _silu_backward)
gelu = _activation(_gelu, _gelu_backward)


# Normalisation. Weights and biases have as many axes as the input.


def _scale_shift(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return x * scale + shift


def _scale_shift_rule(out: Result, x: Tensor, scale: Tensor, shift: Tensor) -> Pullbacks:
    return lambda g: g * scale, lambda g: g * x, lambda g: g


def _normalize_by(
    x: Tensor, centre: Tensor, variance: Tensor, weight: Tensor, bias: Tensor, eps: float
) -> Tensor:
    scale = weight / P.sqrt(variance + eps)
    shape = (1, x.shape[1]) + (1,) * (x.ndim - 2)
    return scale_shift(x, P.reshape(scale, shape=shape), P.reshape(bias - centre * scale, shape=shape))


def normalize_by(*tensors: Tensor, eps: float) -> Tensor:
    """(N, C, ...) by a given mean and variance, then a weight and a bias, each (C,)."""
    operation: Callable[..., Tensor] = _normalize_by if context.recording else _normalize_by_at_once
    return operation(*tensors, eps=eps)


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
    return centre, _pooled(mean(centred * centred, axes), groups)


def _is_uniform(weight: Tensor, axes: Shape) -> bool:
    """Whether the weight, as in batch norm, can be folded into the statistics."""
    return all(weight.shape[axis] == 1 for axis in axes)


def _normalize(
    x: Tensor, weight: Tensor, bias: Tensor, axes: Shape, eps: float, groups: int = 0
) -> tuple[Tensor, ...]:
    """The result, and the mean and variance, through which no gradient flows."""
    centre, variance = _moments(x, axes, groups)
    scale = 1 / P.sqrt(variance + eps)
    scaled = (x - centre) * (scale * weight) if _is_uniform(weight, axes) else (x - centre) * scale * weight
    return scaled + bias, centre, variance


def _normalize_shape(name: str, x: Buffer, *_: Buffer, axes: Shape, **options: Any) -> Any:
    return [(x.shape, x.dtype), *[(_reduced(x.shape, axes), x.dtype)] * 2]


def _normalize_rule(
    out: Result, x: Tensor, weight: Tensor, bias: Tensor, axes: Shape, eps: float, groups: int = 0
) -> Pullbacks:
    moments = out()[1:]

    def pullback(g: list[Tensor]) -> Any:
        if context.recording:
            return _normalize_backward(x, weight, *_moments(x, axes, groups), g[0], axes, eps, groups)
        return normalize_backward(x, weight, *moments, g[0], axes=axes, eps=eps, groups=groups)

    return pullback


def _normalize_backward(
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


def _normalize_backward_shape(name: str, x: Buffer, weight: Buffer, *_: Buffer, **options: Any) -> Any:
    return [(x.shape, x.dtype), *[(weight.shape, x.dtype)] * 2]


scale_shift = Composite(_scale_shift, shapes.elementwise, _scale_shift_rule)
_normalize_by_at_once = Composite(_normalize_by, lambda name, x, *_, eps: (x.shape, x.dtype), None)
normalize = Composite(_normalize, _normalize_shape, _normalize_rule)
normalize_backward = Composite(_normalize_backward, _normalize_backward_shape, None)


# Softmax. The peak and the log of the sum stay apart, so that large logits lose no digits.


def _peak_and_log_total(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    peak = P.max(x, axes=(axis,)).detach()
    return peak, P.log(P.sum(P.exp(x - peak), axes=(axis,)))


def _log_softmax(x: Tensor, axis: int) -> Tensor:
    peak, log_total = _peak_and_log_total(x, axis)
    return x - peak - log_total


def _log_softmax_rule(out: Result, x: Tensor, axis: int) -> Pullbacks:
    return lambda g: (_log_softmax_backward if context.recording else log_softmax_backward)(
        g, out(), axis=axis
    )


def _log_softmax_backward(g: Tensor, result: Tensor, axis: int) -> Tensor:
    return g - P.exp(result) * P.sum(g, axes=(axis,))


def _label_loss(x: Tensor, labels: Tensor, axis: int) -> tuple[Tensor, ...]:
    """Minus the log-softmax at `labels`, which have size 1 on `axis`; then what the gradient needs."""
    peak, log_total = _peak_and_log_total(x, axis)
    return log_total - (P.gather(x, labels, axis=axis) - peak), peak, log_total


def _label_loss_shape(name: str, x: Buffer, labels: Buffer, axis: int) -> Any:
    return [(labels.shape, x.dtype)] * 3


def _label_loss_rule(out: Result, x: Tensor, labels: Tensor, axis: int) -> Pullbacks:
    kept = out()[1:]

    def pullback(g: list[Tensor]) -> Any:
        if context.recording:
            return _label_loss_backward(x, labels, *_peak_and_log_total(x, axis), g[0], axis=axis), None
        return label_loss_backward(x, labels, *kept, g[0], axis=axis), None

    return pullback


def _label_loss_backward(
    x: Tensor, labels: Tensor, peak: Tensor, log_total: Tensor, g: Tensor, axis: int
) -> Tensor:
    chances = P.exp(x - peak - log_total)
    is_label = P.positions(x, axis, dtypes.int32) == labels.astype(dtypes.int32)
    return P.where(is_label, chances - 1, chances) * g


log_softmax = Composite(_log_softmax, shapes.given, _log_softmax_rule)
log_softmax_backward = Composite(_log_softmax_backward, shapes.given, None)
label_loss = Composite(_label_loss, _label_loss_shape, _label_loss_rule)
label_loss_backward = Composite(_label_loss_backward, shapes.given, None)
