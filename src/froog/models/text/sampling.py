"""Drawing a token from logits. It is done in tensors, so that a GPU need not wait for Python."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

import froog
from froog.core import primitives as P
from froog.core.tensor import Tensor

NOT_A_NUMBER = -1  # is reported in place of a token, when the logits hold NaN
REMEMBERED = 64  # tokens, which the reader can fetch from a GPU in one trip
_ROW = 256  # a draw picks a row of so many tokens first, and then one of them
_COLDEST = 1e-30  # a temperature that float32 can still divide by


@dataclass(frozen=True)
class Sampling:
    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None
    repetition_penalty: float = 1.0

    def __post_init__(self) -> None:
        if not 0 <= self.temperature < math.inf or (self.top_k is not None and self.top_k < 1):
            raise ValueError("generate: the temperature must be 0 or more, and top_k 1 or more")
        if self.top_p is not None and not 0 <= self.top_p <= 1:
            raise ValueError(f"generate: top_p must be from 0 to 1, not {self.top_p}")
        if not 0 < self.repetition_penalty < math.inf:
            raise ValueError(f"generate: repetition_penalty must be above 0, not {self.repetition_penalty}")


class Sampler:
    """Draws the tokens of one text."""

    def __init__(self, how: Sampling, prompt: Sequence[int], seed: int | None) -> None:
        self.how, self.prompt = how, prompt
        self.rng = np.random.default_rng(np.random.randint(2**31) if seed is None else seed)
        self.seen: Tensor | None = None
        self.recent: Tensor | None = None

    def draw(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """A token, `(1,)`, and for the reader the last ones up to it, which may hold `NOT_A_NUMBER`."""
        how, recent = self.how, self.recent
        if recent is None:
            recent = Tensor(np.zeros(REMEMBERED, np.int64), device=logits.device)
        if how.repetition_penalty != 1:
            if self.seen is None:
                self.seen = Tensor(np.isin(np.arange(logits.size), self.prompt), device=logits.device)
            logits = _penalised(logits, self.seen, float(how.repetition_penalty))
        if how.temperature == 0:
            token, self.recent = _likeliest(logits, recent)
        else:
            top_k = float(how.top_k) if how.top_k and how.top_k < logits.size else None
            top_p = None if how.top_p in (None, 1) else float(how.top_p or 0)
            token, self.recent = _drawn(
                logits, recent, max(float(how.temperature), _COLDEST), top_k, top_p, self.rng.random()
            )
        if self.seen is not None:
            self.seen = _marked(self.seen, token)
        return token, self.recent


@froog.jit
def _penalised(logits: Tensor, seen: Tensor, penalty: float) -> Tensor:
    logits = logits.astype(froog.float32)
    return froog.where(seen, froog.where(logits > 0, logits / penalty, logits * penalty), logits)


@froog.jit
def _marked(seen: Tensor, token: Tensor) -> Tensor:
    return seen | (froog.arange(seen.size, device=seen.device) == token)


@froog.jit
def _likeliest(logits: Tensor, recent: Tensor) -> tuple[Tensor, Tensor]:
    return _reported(logits.argmax(keepdims=True), logits, recent)


@froog.jit
def _drawn(
    logits: Tensor,
    recent: Tensor,
    temperature: float,
    top_k: float | None,
    top_p: float | None,
    chance: float,
) -> tuple[Tensor, Tensor]:
    """The token at which the running sum of the probabilities passes `chance`."""
    logits = logits.astype(froog.float32)
    behind = abs(logits.max() - logits)
    weights = froog.exp(-behind / temperature)
    if top_k is not None:
        weights = froog.where(_leading(behind, froog.ones_like(weights), top_k), weights, 0)
    if top_p is not None:
        weights = froog.where(_leading(behind, weights, top_p * weights.sum()), weights, 0)
    filler = froog.zeros(-weights.size % _ROW, device=weights.device)
    rows = froog.concat([weights, filler]).reshape((-1, _ROW))
    totals = rows.sum(axis=1)
    row, rest = _passing(totals, chance * totals.sum())
    column, _ = _passing(rows[row][0], rest)
    return _reported(row * _ROW + column, logits, recent)


def _leading(behind: Tensor, weights: Tensor, amount: Tensor | float) -> Tensor:
    """The best tokens, as few as have `amount` of the weight together. Ties stay together.

    Floats of one sign are ordered as their bits are, so the last such token's bits can be found four at a
    time. That is far less work than sorting a vocabulary.
    """
    bits = P.bitcast(behind, dtype=froog.uint32)
    digits = froog.arange(1, 16, dtype=froog.uint32, device=bits.device)[:, None]
    limit = froog.zeros(1, dtype=froog.uint32, device=bits.device)
    for shift in range(28, -1, -4):
        totals = froog.where(bits < limit + (digits << shift), weights, 0).sum(axis=1)  # (15,)
        limit = limit + ((totals < amount).sum().astype(froog.uint32) << shift)
    return bits <= limit


def _passing(weights: Tensor, amount: Tensor) -> tuple[Tensor, Tensor]:
    """The last weight above 0 that has at most `amount` before it, `(1,)`, and what is then left."""
    before = froog.cumulative_sum(weights, include_initial=True)[:-1]
    index = froog.arange(weights.size, device=weights.device)
    found = froog.where((before <= amount) & (weights > 0), index, 0).max(keepdims=True)
    return found, amount - before[found]


def _reported(token: Tensor, logits: Tensor, recent: Tensor) -> tuple[Tensor, Tensor]:
    return token, froog.concat([recent[1:], froog.where(froog.isfinite(logits.max()), token, NOT_A_NUMBER)])
