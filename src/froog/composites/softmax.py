"""Log-softmax and cross-entropy. The peak and the log of the sum stay apart, so large logits lose no digits."""

from __future__ import annotations

from typing import Any

from froog.composites.composite import Composite
from froog.core import dtypes, shapes
from froog.core import primitives as P
from froog.core.autograd import Pullbacks, Result
from froog.core.dispatch import context
from froog.core.shapes import Buffer
from froog.core.tensor import Tensor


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
