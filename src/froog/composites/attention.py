"""Attention: queries (B, H, L, D), keys (B, K, S, D) and values (B, K, S, E).

H / K neighbouring heads share keys and values. Then come the extras that `given` names, in this order:
  mask    (B, H, L, S), where any axis may be 1: True where a query may look, or floats to add to the scores
  offset  int32 (B or 1, 1, 1, 1): the first query's position among the keys, for `causal` and `window`
  length  the same: how many keys there are. What the tensors hold beyond them does not matter
  key     two words of uint32, from which `dropout` draws
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from froog.composites.composite import composite
from froog.core import dtypes
from froog.core import primitives as P
from froog.core.autograd import Pullbacks, Result
from froog.core.dispatch import context
from froog.core.tensor import Tensor
from froog.functions.arguments import reshaped, wide


class Rules(NamedTuple):
    """What decides a query's weights, besides the keys."""

    scale: float
    causal: bool = False
    window: int = 0  # a query sees the keys that are nearer than this; 0 for all
    dropout: float = 0.0
    mask: Tensor | None = None
    offset: Tensor | None = None
    length: Tensor | None = None
    key: Tensor | None = None


def _rules(extras: tuple[Tensor, ...], given: tuple[str, ...] = (), **options: Any) -> Rules:
    options.update(zip(given, extras))
    return Rules(**options)


def _grouped(x: Tensor, like: Tensor) -> Tensor:
    """The rows of all heads that share a head of `like`, one after another."""
    return reshaped(x, (*like.shape[:2], x.shape[1] // max(like.shape[1], 1) * x.shape[2], x.shape[3]))


def _times(x: Tensor, shared: Tensor) -> Tensor:
    """Each head of `x` times its head of `shared`, which is not copied."""
    return reshaped(P.matmul(_grouped(x, shared), shared), (*x.shape[:3], shared.shape[3]))


def _valid(x: Tensor, rules: Rules) -> Tensor:
    """Keys or values with zeros beyond the length, since even a weight of 0 would let a NaN through."""
    if rules.length is None:
        return x
    return P.where(P.positions(x, 2, dtypes.int32) < rules.length, x, x._scalar(0))


def _scores(q: Tensor, k: Tensor, rules: Rules) -> Tensor:
    scores, conditions = _times(wide(q), P.swap(wide(k))) * rules.scale, []
    if rules.mask is not None and rules.mask.dtype == dtypes.boolean:
        conditions.append(rules.mask)
    elif rules.mask is not None:
        scores = scores + rules.mask
    if rules.length is not None:
        conditions.append(P.positions(scores, 3, dtypes.int32) < rules.length)
    if rules.causal or rules.window:
        behind = P.positions(scores, 2, dtypes.int32) - P.positions(scores, 3, dtypes.int32)
        behind = behind if rules.offset is None else behind + rules.offset
        conditions.append(behind >= (0 if rules.causal else 1 - rules.window))
        if rules.window:
            conditions.append(behind < rules.window)
    for visible in conditions:
        scores = P.where(visible, scores, scores._scalar(-math.inf))
    return scores


def dropped(x: Tensor, rules: Rules) -> Tensor:
    """Each row draws one seed, and each weight a cheap hash of it, since kernels draw again in every pass."""
    if rules.key is None:
        return x
    words = (P.reshape(P.slice_axis(rules.key, 0, i, 1), shape=()) for i in range(2))
    rows = P.iota(rules.key._scalar(0), shape=(math.prod(x.shape[:3]),))
    seeds = P.random_bits(*words, P.reshape(rows, shape=(*x.shape[:3], 1)))
    bits = seeds + P.positions(x, 3, dtypes.uint32) * 0x9E3779B9
    bits = (bits ^ (bits >> 16)) * 0x7FEB352D  # the multipliers are Wellons's "lowbias32"
    bits = (bits ^ (bits >> 15)) * 0x846CA68B
    kept = (bits >> 8) < math.ceil((1 - rules.dropout) * 2**24)
    return P.where(kept, x * (1 / (1 - rules.dropout) if rules.dropout < 1 else 0), x._scalar(0))


def attention_weights(q: Tensor, k: Tensor, rules: Rules) -> tuple[Tensor, Tensor, Tensor]:
    """The weights (B, H, L, S), and each row's peak and log-total. A query that sees no key gets zeros."""
    scores = _scores(q, _valid(k, rules), rules)
    peak = P.max(scores, axes=(3,)).detach()
    blind = peak == -math.inf
    peak = P.where(blind, peak._scalar(0), peak)
    weights = P.exp(scores - peak)
    total = P.where(blind, peak._scalar(1), P.sum(weights, axes=(3,)))
    return dropped(weights * (1 / total), rules).astype(q.dtype), peak, P.log(total)


@composite
def attention(q: Tensor, k: Tensor, v: Tensor, *extras: Tensor, **options: Any) -> tuple[Tensor, ...]:
    """The mixed values; then, without gradients, what turns a score into exp(score - peak - log_total).

    The two stay apart, since a peak of -1e30, as some masks give, would swallow the other.
    """
    rules = _rules(extras, **options)
    weights, peak, log_total = attention_weights(q, k, rules)
    return _times(weights, _valid(v, rules)), peak, log_total


@attention.gradient
def _attention_gradient(
    out: Result, q: Tensor, k: Tensor, v: Tensor, *extras: Tensor, **options: Any
) -> Pullbacks:
    rules = _rules(extras, **options)

    def pullback(g: list[Tensor]) -> Any:
        pulled = attention_backward(q, k, v, *out(), g[0], *extras, **options)
        if rules.mask is None or rules.mask._node is None:
            return pulled
        # A learnt bias. Its gradient is the scores' own, which no fused kernel holds.
        results = attention.definition(q, k, v, *extras, **options) if context.recording else out()
        return *pulled, _pull_softmax(q, _valid(k, rules), _valid(v, rules), results, g[0], rules)[1]

    return pullback


def _pull_softmax(
    q: Tensor, k: Tensor, v: Tensor, results: Any, g: Tensor, rules: Rules
) -> tuple[Tensor, Tensor]:
    """The weights, computed anew, and the gradient of the scores."""
    mixed, peak, log_total = results
    weights = P.exp(_scores(P.barrier(q), k, rules) - peak - log_total)
    mean = P.sum(wide(g) * wide(mixed), axes=(3,))
    return dropped(weights, rules), weights * (dropped(_times(wide(g), P.swap(wide(v))), rules) - mean)


@composite
def attention_backward(q: Tensor, k: Tensor, v: Tensor, *rest: Tensor, **options: Any) -> tuple[Tensor, ...]:
    """The gradients of `q`, `k` and `v`. `rest`: attention's results, the first's gradient, the extras."""
    results, g, rules = rest[:3], rest[3], _rules(rest[4:], **options)
    k, v = _valid(k, rules), _valid(v, rules)
    weights, to_scores = _pull_softmax(q, k, v, results, g, rules)
    to_products = (to_scores * rules.scale).astype(q.dtype)
    return (
        _times(to_products, k),
        P.matmul(P.swap(_grouped(to_products, k)), _grouped(q, k)),
        P.matmul(P.swap(_grouped(weights.astype(v.dtype), v)), _grouped(g, v)),
    )


def _backward_from_scratch(q: Tensor, k: Tensor, v: Tensor, *rest: Tensor, **options: Any) -> Any:
    results = attention.definition(q, k, v, *rest[4:], **options)
    return attention_backward.definition(q, k, v, *results, *rest[3:], **options)


# A higher derivative must also see how attention's results depend on its inputs.
attention_backward.rule = composite(_backward_from_scratch).rule
