"""Losses as layers."""

from __future__ import annotations

from typing import Any

from froog.core.tensor import Tensor
from froog.nn import losses
from froog.nn.module import Module


class CrossEntropyLoss(Module):
    """`F.cross_entropy` of logits (N, C, ...) and labels (N, ...).

    >>> round(nn.CrossEntropyLoss()([[0.0, 0.0]], [1]).item(), 3)
    0.693
    """

    weight: Tensor | None

    def __init__(
        self,
        weight: Any = None,
        *,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        self.register_buffer("weight", weight)
        self.ignore_index = ignore_index
        self.reduction = reduction
        self.label_smoothing = label_smoothing

    def forward(self, x: Any, target: Any) -> Tensor:
        return losses.cross_entropy(
            x,
            target,
            weight=self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
        )


class NLLLoss(Module):
    """`F.nll_loss` of log-probabilities (N, C, ...) and labels (N, ...).

    >>> round(nn.NLLLoss()([[-1.0, -2.0]], [1]).item(), 3)
    2.0
    """

    weight: Tensor | None

    def __init__(self, weight: Any = None, *, ignore_index: int = -100, reduction: str = "mean") -> None:
        self.register_buffer("weight", weight)
        self.ignore_index = ignore_index
        self.reduction = reduction

    def forward(self, x: Any, target: Any) -> Tensor:
        return losses.nll_loss(
            x, target, weight=self.weight, ignore_index=self.ignore_index, reduction=self.reduction
        )


class MSELoss(Module):
    """`F.mse_loss` of an input and a target of one shape.

    >>> round(nn.MSELoss()([1.0], [3.0]).item(), 3)
    4.0
    """

    def __init__(self, *, reduction: str = "mean") -> None:
        self.reduction = reduction

    def forward(self, x: Any, target: Any) -> Tensor:
        return losses.mse_loss(x, target, reduction=self.reduction)


class L1Loss(Module):
    """`F.l1_loss` of an input and a target of one shape.

    >>> round(nn.L1Loss()([1.0], [3.0]).item(), 3)
    2.0
    """

    def __init__(self, *, reduction: str = "mean") -> None:
        self.reduction = reduction

    def forward(self, x: Any, target: Any) -> Tensor:
        return losses.l1_loss(x, target, reduction=self.reduction)


class SmoothL1Loss(Module):
    """`F.smooth_l1_loss` of an input and a target of one shape.

    >>> round(nn.SmoothL1Loss()([1.0], [3.0]).item(), 3)
    1.5
    """

    def __init__(self, *, reduction: str = "mean", beta: float = 1.0) -> None:
        self.reduction = reduction
        self.beta = beta

    def forward(self, x: Any, target: Any) -> Tensor:
        return losses.smooth_l1_loss(x, target, reduction=self.reduction, beta=self.beta)


class HuberLoss(Module):
    """`F.huber_loss` of an input and a target of one shape.

    >>> round(nn.HuberLoss()([1.0], [3.0]).item(), 3)
    1.5
    """

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        self.reduction = reduction
        self.delta = delta

    def forward(self, x: Any, target: Any) -> Tensor:
        return losses.huber_loss(x, target, reduction=self.reduction, delta=self.delta)


class BCELoss(Module):
    """`F.binary_cross_entropy` of an input and a target of one shape.

    >>> round(nn.BCELoss()([0.5], [1.0]).item(), 3)
    0.693
    """

    weight: Tensor | None

    def __init__(self, weight: Any = None, *, reduction: str = "mean") -> None:
        self.register_buffer("weight", weight)
        self.reduction = reduction

    def forward(self, x: Any, target: Any) -> Tensor:
        return losses.binary_cross_entropy(x, target, weight=self.weight, reduction=self.reduction)


class BCEWithLogitsLoss(Module):
    """`F.binary_cross_entropy_with_logits` of an input and a target of one shape.

    >>> round(nn.BCEWithLogitsLoss()([0.0], [1.0]).item(), 3)
    0.693
    """

    weight: Tensor | None
    pos_weight: Tensor | None

    def __init__(self, weight: Any = None, *, reduction: str = "mean", pos_weight: Any = None) -> None:
        self.register_buffer("weight", weight)
        self.reduction = reduction
        self.register_buffer("pos_weight", pos_weight)

    def forward(self, x: Any, target: Any) -> Tensor:
        return losses.binary_cross_entropy_with_logits(
            x, target, weight=self.weight, reduction=self.reduction, pos_weight=self.pos_weight
        )


class KLDivLoss(Module):
    """`F.kl_div` of an input and a target of one shape.

    >>> round(nn.KLDivLoss()([-2.0], [1.0]).item(), 3)
    2.0
    """

    def __init__(self, *, reduction: str = "mean", log_target: bool = False) -> None:
        self.reduction = reduction
        self.log_target = log_target

    def forward(self, x: Any, target: Any) -> Tensor:
        return losses.kl_div(x, target, reduction=self.reduction, log_target=self.log_target)
