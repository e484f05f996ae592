"""Attention: queries (B, H, L, D), keys (B, H, S, D) and values (B, H, S, E)."""

from __future__ import annotations

import math
from typing import Any

from froog.composites.composite import composite
from froog.core import dtypes
from froog.core import primitives as P
from froog.core.autograd import Pullbacks, Result
from froog.core.dispatch import context
from froog.core.tensor import Tensor


def _scores(q: Tensor, k: Tensor, scale: float, causal: bool) -> Tensor:
    scores = P.matmul(q, P.swap(k)).astype(dtypes.promote(q.dtype, dtypes.float32)) * scale
    if not causal:
        return scores
    visible = P.positions(scores, 3, dtypes.int32) <= P.positions(scores, 2, dtypes.int32)
    return P.where(visible, scores, scores._scalar(-math.inf))


@composite
def attention(q: Tensor, k: Tensor, v: Tensor, scale: float, causal: bool) -> tuple[Tensor, Tensor]:
    """The mixed values, and the log-sum-exp of each row of scores, (B, H, L, 1), which has no gradient."""
    scores = _scores(q, k, scale, causal)
    peak = P.max(scores, axes=(3,)).detach()
    weights = P.exp(scores - peak)
    total = P.sum(weights, axes=(3,))
    return P.matmul((weights * (1 / total)).astype(v.dtype), v), peak + P.log(total)


@attention.gradient
def _attention_gradient(out: Result, q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Pullbacks:
    def pullback(g: list[Tensor]) -> Any:
        if context.recording:  # for a higher derivative, spell everything out
            return attention_backward.definition(
                q, k, v, *attention.definition(q, k, v, **options), g[0], **options
            )
        return attention_backward(q, k, v, *out(), g[0], **options)

    return pullback


@composite
def attention_backward(
    q: Tensor, k: Tensor, v: Tensor, mixed: Tensor, log_total: Tensor, g: Tensor, scale: float, causal: bool
) -> tuple[Tensor, Tensor, Tensor]:
    wide = log_total.dtype
    weights = P.exp(_scores(P.barrier(q), k, scale, causal) - log_total)
    mean = P.sum(g.astype(wide) * mixed.astype(wide), axes=(3,))
    scores = (weights * (P.matmul(g, P.swap(v)).astype(wide) - mean) * scale).astype(q.dtype)
    return P.matmul(scores, k), P.matmul(P.swap(scores), q), P.matmul(P.swap(weights.astype(v.dtype)), g)
