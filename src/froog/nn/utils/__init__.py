"""Sequences of unequal length, and weights that are computed from other parameters."""

from typing import TYPE_CHECKING

from froog.functions import spellings
from froog.nn.utils import parametrizations, parametrize, rnn
from froog.nn.utils.norms import remove_spectral_norm, remove_weight_norm, spectral_norm, weight_norm

if not TYPE_CHECKING:  # so that type checkers still catch a misspelt name
    __getattr__ = spellings.explain_missing(__name__, "nn.utils")

__all__ = [
    "parametrizations",
    "parametrize",
    "remove_spectral_norm",
    "remove_weight_norm",
    "rnn",
    "spectral_norm",
    "weight_norm",
]
