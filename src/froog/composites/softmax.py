"""Log-softmax and cross-entropy. The peak and the sum stay apart, so large logits lose no digits."""

from __future__ import annotations

from typing import Any

from froog.composites.composite import composite
from froog.core import dtypes
from froog.core import primitives as P
from froog.core.autograd import Pullbacks, Result
from froog.core.dispatch import context
from froog.core.tensor import Tensor

_MANY_CLASSES = 1024


def _peak_and_log_total(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    peak = P.max(x, axes=(axis,)).detach()
    return peak, P.log(P.sum(P.exp(x - peak), axes=(axis,)))


@composite
def log_softmax(x: Tensor, axis: int) -> Tensor:
    peak, log_total = _peak_and_log_total(x, axis)
    return x - peak - log_total


@log_softmax.gradient
def _log_softmax_gradient(out: Result, x: Tensor, axis: int) -> Pullbacks:
    return lambda g: log_softmax_backward(g, out(), axis=axis)


@composite
def log_softmax_backward(g: Tensor, result: Tensor, axis: int) -> Tensor:
    return g - P.exp(result) * P.sum(g, axes=(axis,))


@composite
def label_loss(x: Tensor, labels: Tensor, axis: int) -> tuple[Tensor, ...]:
    """Minus the log-softmax at `labels`, which have size 1 on `axis`; then what the gradient needs."""
    picked = P.gather(x, labels, axis=axis)
    if x.shape[axis] >= _MANY_CLASSES:  # read beforehand, so that the gradient can be written over `x`
        picked = P.barrier(picked)
    peak, log_total = _peak_and_log_total(x, axis)
    return log_total - (picked - peak), peak, log_total


@label_loss.gradient
def _label_loss_gradient(out: Result, x: Tensor, labels: Tensor, axis: int) -> Pullbacks:
    kept = out()[1:]

    def pullback(g: list[Tensor]) -> Any:
        if context.recording:
            return label_loss_backward.definition(
                x, labels, *_peak_and_log_total(x, axis), g[0], axis=axis
            ), None
        return label_loss_backward(x, labels, *kept, g[0], axis=axis), None

    return pullback


@composite
def label_loss_backward(
    x: Tensor, labels: Tensor, peak: Tensor, log_total: Tensor, g: Tensor, axis: int
) -> Tensor:
    chances = P.exp(x - peak - log_total)
    is_label = P.positions(x, axis, dtypes.int32) == labels.astype(dtypes.int32)
    return P.where(is_label, chances - 1, chances) * g
