"""Attention: queries (B, H, L, D), keys (B, H, S, D) and values (B, H, S, E)."""

from __future__ import annotations

import math
from typing import Any

from froog.composites.composite import Composite
from froog.core import dtypes
from froog.core import primitives as P
from froog.core.autograd import Pullbacks, Result
from froog.core.dispatch import context
from froog.core.shapes import Buffer
from froog.core.tensor import Tensor


def _scores(q: Tensor, k: Tensor, scale: float, causal: bool) -> Tensor:
    scores = P.matmul(q, P.swap(k)).astype(dtypes.promote(q.dtype, dtypes.float32)) * scale
    if not causal:
        return scores
    visible = P.positions(scores, 3, dtypes.int32) <= P.positions(scores, 2, dtypes.int32)
    return P.where(visible, scores, scores._scalar(-math.inf))


def _attention(q: Tensor, k: Tensor, v: Tensor, scale: float, causal: bool) -> tuple[Tensor, Tensor]:
    """The mixed values, and the log-sum-exp of each row of scores, (B, H, L, 1)."""
    scores = _scores(q, k, scale, causal)
    peak = P.max(scores, axes=(3,)).detach()
    weights = P.exp(scores - peak)
    total = P.sum(weights, axes=(3,))
    return P.matmul((weights * (1 / total)).astype(v.dtype), v), peak + P.log(total)


def _attention_shape(name: str, q: Buffer, k: Buffer, v: Buffer, scale: float, causal: bool) -> Any:
    rows = q.shape[:-1]
    return [((*rows, v.shape[-1]), q.dtype), ((*rows, 1), dtypes.promote(q.dtype, dtypes.float32))]


def _attention_rule(out: Result, q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Pullbacks:
    def pullback(g: list[Tensor]) -> Any:
        if context.recording:  # for a higher derivative, spell everything out
            return _attention_backward(q, k, v, *_attention(q, k, v, **options), g[0], **options)
        return attention_backward(q, k, v, *out(), g[0], **options)

    return pullback


def _attention_backward(
    q: Tensor, k: Tensor, v: Tensor, mixed: Tensor, log_total: Tensor, g: Tensor, scale: float, causal: bool
) -> tuple[Tensor, Tensor, Tensor]:
    wide = log_total.dtype
    weights = P.exp(_scores(P.barrier(q), k, scale, causal) - log_total)
    mean = P.sum(g.astype(wide) * mixed.astype(wide), axes=(3,))
    scores = (weights * (P.matmul(g, P.swap(v)).astype(wide) - mean) * scale).astype(q.dtype)
    return P.matmul(scores, k), P.matmul(P.swap(scores), q), P.matmul(P.swap(weights.astype(v.dtype)), g)


def _attention_backward_shape(name: str, *inputs: Buffer, scale: float, causal: bool) -> Any:
    return [(x.shape, x.dtype) for x in inputs[:3]]


# The log-sum-exp is there for the adjoint's sake: no gradient flows through it.
attention = Composite(_attention, _attention_shape, _attention_rule)
attention_backward = Composite(_attention_backward, _attention_backward_shape, None)
