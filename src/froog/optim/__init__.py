"""Optimizers, learning-rate schedules and gradient clipping."""

from froog.optim.optimizer import Optimizer
from froog.optim.rules import SGD, Adam, AdamW, Muon, RMSprop

__all__ = ["SGD", "Adam", "AdamW", "Muon", "Optimizer", "RMSprop"]
