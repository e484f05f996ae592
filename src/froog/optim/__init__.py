"""Optimizers, learning-rate schedules, gradient clipping and loss scaling."""

from froog.optim import lr_scheduler
from froog.optim.clipping import clip_grad_norm, clip_grad_value
from froog.optim.lbfgs import LBFGS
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
from froog.optim.rules import SGD, Adadelta, Adagrad, Adam, AdamW, Muon, RMSprop
from froog.optim.scaler import GradScaler

__all__ = [
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "GradScaler",
    "LBFGS",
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
