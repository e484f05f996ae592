"""Optimizers, learning-rate schedules and gradient clipping."""

from froog.optim import lr_scheduler
from froog.optim.clipping import clip_grad_norm, clip_grad_value
from froog.optim.lr_scheduler import (
    CosineAnnealingLR,
    ExponentialLR,
    LambdaLR,
    LinearLR,
    LRScheduler,
    MultiStepLR,
    SequentialLR,
    StepLR,
    WarmupCosineLR,
)
from froog.optim.optimizer import Optimizer
from froog.optim.rules import SGD, Adam, AdamW, Muon, RMSprop

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "Muon",
    "Optimizer",
    "RMSprop",
    "CosineAnnealingLR",
    "ExponentialLR",
    "LambdaLR",
    "LinearLR",
    "LRScheduler",
    "MultiStepLR",
    "SequentialLR",
    "StepLR",
    "WarmupCosineLR",
    "lr_scheduler",
    "clip_grad_norm",
    "clip_grad_value",
]
