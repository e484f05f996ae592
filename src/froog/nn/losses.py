"""Losses. They compute in at least float32; `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

import math
from typing import Any

from froog.composites import softmax
from froog.core import dtypes
from froog.core import primitives as P
from froog.core.tensor import Tensor
from froog.functions.arguments import wide
from froog.nn._checks import expect_shape, floats, narrowed, one_of, probability, tensor_like, view
from froog.nn.activations import logsigmoid


def _total(x: Tensor) -> Tensor:
    return view(P.sum(x, axes=tuple(range(x.ndim))) if x.ndim else x)


def _reduce(name: str, losses: Tensor, reduction: str, dtype: dtypes.DType, count: Any = None) -> Tensor:
    one_of(name, "reduction", reduction, "mean", "sum", "none")
    if reduction == "mean":
        losses = _total(losses) / (losses.size if count is None else _total(count))
    return narrowed(_total(losses) if reduction == "sum" else losses, dtype)


def _like(value: Any, x: Tensor) -> Tensor:
    return value.astype(x.dtype) if isinstance(value, Tensor) else x._scalar(value)


def _weighed(weight: Tensor, values: Tensor) -> Tensor:
    """The product, in which a weight of zero hides an infinity."""
    return weight * P.where((weight == 0) & (P.absolute(values) == math.inf), values._scalar(0), values)


def _classes(name: str, x: Tensor, weight: Any) -> tuple[int, Tensor | None]:
    """The axis of the classes, and their weights laid along it."""
    axis = min(x.ndim - 1, 1)
    if axis < 0 or not x.shape[axis]:
        raise ValueError(f"{name}: the input must be (C,) or (N, C, ...) with C at least 1, not {x.shape}")
    if weight is None:
        return axis, None
    weight = _like(weight, x)
    expect_shape(name, "the class weights", weight, (x.shape[axis],))
    return axis, view(weight, weight.size, *(1,) * (x.ndim - axis - 1))


def _labels(name: str, x: Tensor, target: Tensor, axis: int, weight: Any, ignore: int) -> tuple[Tensor, ...]:
    """Checked labels with size 1 on `axis`, which of them count, and how much."""
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    if target.shape != shape or target.dtype.kind not in "iu":
        raise ValueError(
            f"{name}: an input of {x.shape}, with classes on axis {axis}, needs integer labels of shape "
            f"{shape}, not {target.dtype} of {target.shape}; froog.asarray keeps integers as they are"
        )
    labels = view(target.astype(dtypes.int64), *shape[:axis], 1, *shape[axis:])
    counted = labels != ignore
    labels = P.check_index(P.where(counted, labels, labels._scalar(0)), size=x.shape[axis], what=name)
    if weight is None:
        return labels, counted, counted.astype(x.dtype)
    shares = P.gather(P.broadcast(weight, shape=x.shape), labels, axis=axis)
    return labels, counted, P.where(counted, shares, x._scalar(0))


def cross_entropy(
    x: Any,
    target: Any,
    weight: Any = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Logits (N, C, ...) against integer labels (N, ...), or against probabilities (N, C, ...).

    `weight` (C,) weighs the classes. Labels equal to `ignore_index` do not count.

    >>> F.cross_entropy([[2000.0, 0.0]], [1]).item()
    2000.0
    """
    name = "cross_entropy"
    (source,) = floats(name, x)
    x, smoothing = wide(source), probability(name, "label_smoothing", label_smoothing)
    target = tensor_like(target, x)
    axis, weight = _classes(name, x, weight)
    shape = x.shape[:axis] + x.shape[axis + 1 :]

    def against(chances: Tensor) -> Tensor:
        chances = chances if weight is None else weight * chances
        return -P.sum(_weighed(chances, softmax.log_softmax(x, axis=axis)), axes=(axis,))

    if target.shape == x.shape and dtypes.is_float(target.dtype):
        losses = against(target.astype(x.dtype) * (1 - smoothing) + smoothing / x.shape[axis])
        return _reduce(name, view(losses, *shape), reduction, source.dtype)
    labels, counted, shares = _labels(name, x, target, axis, weight, ignore_index)
    losses = softmax.label_loss(x, labels, axis=axis)[0]
    losses = losses if weight is None else _weighed(shares, losses)
    if smoothing:
        losses = _weighed(x._scalar(1 - smoothing), losses) + against(x._scalar(smoothing / x.shape[axis]))
    return _reduce(
        name, view(P.where(counted, losses, x._scalar(0)), *shape), reduction, source.dtype, shares
    )


def nll_loss(
    x: Any, target: Any, weight: Any = None, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """Log-probabilities (N, C, ...) against integer labels (N, ...).

    >>> F.nll_loss([[-1.0, -2.0]], [1]).item()
    2.0
    """
    (source,) = floats("nll_loss", x)
    x = wide(source)
    target = tensor_like(target, x)
    axis, weight = _classes("nll_loss", x, weight)
    labels, counted, shares = _labels("nll_loss", x, target, axis, weight, ignore_index)
    losses = P.where(counted, _weighed(shares, -P.gather(x, labels, axis=axis)), x._scalar(0))
    return _reduce("nll_loss", view(losses, *target.shape), reduction, source.dtype, shares)


def _pair(name: str, x: Any, target: Any) -> tuple[Tensor, Tensor, dtypes.DType]:
    x, target = floats(name, x, target)
    # (N, 1) against (N,) would broadcast to every pair, and train quietly on the wrong loss.
    if target.shape != x.shape and target.size != 1:
        raise ValueError(f"{name}: input {x.shape} and target {target.shape} differ in shape; reshape one")
    return wide(x), wide(target), x.dtype


def mse_loss(x: Any, target: Any, *, reduction: str = "mean") -> Tensor:
    """The squared difference of two tensors of one shape.

    >>> F.mse_loss([1.0], [3.0]).item()
    4.0
    """
    x, target, dtype = _pair("mse_loss", x, target)
    error = x - target
    return _reduce("mse_loss", error * error, reduction, dtype)


def l1_loss(x: Any, target: Any, *, reduction: str = "mean") -> Tensor:
    """The absolute difference of two tensors of one shape.

    >>> F.l1_loss([1.0], [3.0]).item()
    2.0
    """
    x, target, dtype = _pair("l1_loss", x, target)
    return _reduce("l1_loss", P.absolute(x - target), reduction, dtype)


def _huber(error: Tensor, delta: float) -> Tensor:
    distance = P.absolute(error)
    return P.where(distance < delta, error * error * 0.5, (distance - 0.5 * delta) * delta)


def huber_loss(x: Any, target: Any, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    """Half the squared difference of two tensors of one shape, growing linearly beyond `delta`.

    >>> F.huber_loss([1.0], [3.0]).item()
    1.5
    """
    if delta <= 0:
        raise ValueError(f"huber_loss: delta must be positive, not {delta}")
    x, target, dtype = _pair("huber_loss", x, target)
    return _reduce("huber_loss", _huber(x - target, delta), reduction, dtype)


def smooth_l1_loss(x: Any, target: Any, *, reduction: str = "mean", beta: float = 1.0) -> Tensor:
    """The absolute difference of two tensors of one shape, rounded off within `beta` of zero.

    >>> F.smooth_l1_loss([1.0], [3.0]).item()
    1.5
    """
    if beta < 0:
        raise ValueError(f"smooth_l1_loss: beta cannot be negative, but is {beta}")
    x, target, dtype = _pair("smooth_l1_loss", x, target)
    losses = _huber(x - target, beta) * (1 / beta) if beta else P.absolute(x - target)
    return _reduce("smooth_l1_loss", losses, reduction, dtype)


def _bounded_log(x: Tensor) -> Tensor:
    """The logarithm, but -100 at zero, with a gradient that stays finite and still points inward."""
    value = P.maximum(P.log(x.detach()), x._scalar(-100))
    tiny = x < 1e-12
    return P.where(tiny, value + (x - x.detach()) * 1e12, P.log(P.where(tiny, x._scalar(1), x)))


def binary_cross_entropy(x: Any, target: Any, weight: Any = None, *, reduction: str = "mean") -> Tensor:
    """Probabilities against targets of the same shape. An input outside [0, 1] gives NaN.

    >>> round(F.binary_cross_entropy([0.5], [1.0]).item(), 3)
    0.693
    """
    x, target, dtype = _pair("binary_cross_entropy", x, target)
    losses = (target - 1) * _bounded_log(1 - x) - target * _bounded_log(x)
    losses = losses if weight is None else losses * _like(weight, x)
    return _reduce("binary_cross_entropy", losses, reduction, dtype)


def binary_cross_entropy_with_logits(
    x: Any, target: Any, weight: Any = None, *, reduction: str = "mean", pos_weight: Any = None
) -> Tensor:
    """Logits against targets of the same shape. `pos_weight` weighs the positive examples.

    >>> round(F.binary_cross_entropy_with_logits([0.0], [1.0]).item(), 3)
    0.693
    """
    name = "binary_cross_entropy_with_logits"
    x, target, dtype = _pair(name, x, target)
    positive = target if pos_weight is None else target * _like(pos_weight, x)
    losses = _weighed(target - 1, logsigmoid(-x)) - _weighed(positive, logsigmoid(x))
    return _reduce(name, losses if weight is None else _weighed(_like(weight, x), losses), reduction, dtype)


def kl_div(x: Any, target: Any, *, reduction: str = "mean", log_target: bool = False) -> Tensor:
    """Log-probabilities (N, ...) against probabilities. `reduction="batchmean"` gives the divergence.

    >>> F.kl_div([[-2.0, -1.0]], [[1.0, 0.0]], reduction="batchmean").item()
    2.0
    """
    x, target, dtype = _pair("kl_div", x, target)
    if log_target:
        losses = P.exp(target) * P.where(target == -math.inf, x._scalar(0), target - x)
    else:
        losses = _weighed(target, P.log(P.where(target == 0, x._scalar(1), target)) - x)
    if reduction == "batchmean":
        return narrowed(_total(losses) / math.prod(x.shape[:1]), dtype)
    return _reduce("kl_div", losses, reduction, dtype)
