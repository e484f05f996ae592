"""Primitives that mean no more than their composition, so that a back end may run each as one kernel."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from froog import dtypes, shapes
from froog import primitives as P
from froog.autograd import Primitive, Pullbacks, Result
from froog.dispatch import Buffer, Shape, context, using
from froog.tensor import Tensor, wrap


class Composite(Primitive):
    def __init__(
        self, compose: Callable[..., Any], infer: Callable[..., Any], rule: Callable[..., Pullbacks] | None
    ) -> None:
        super().__init__(compose.__name__.lstrip("_"), compose, infer, rule)
        self.compose = compose

    def evaluate(self, arrays: Sequence[Buffer], params: dict[str, Any]) -> Any:
        with using(recording=False):
            return self.expand([*map(wrap, arrays)], params)

    def expand(self, inputs: Sequence[Tensor], params: dict[str, Any]) -> Any:
        """The result's buffers, from running the composition under the mode in force."""
        result = self.compose(*inputs, **params)
        return result._buffer if isinstance(result, Tensor) else tuple(part._buffer for part in result)


# Max pooling. `window` is size, stride, padding and dilation, over the last axes.


def _taps(x: Tensor, size: Shape, stride: Shape, padding: Any, dilation: Shape, value: float) -> Tensor:
    """(..., H, W) as (..., rows, columns, *size)."""
    lead = x.ndim - len(size)
    starts, padded = _padded(x.shape, padding)
    if padded != x.shape:
        x = P.pad(x, starts=starts, steps=(1,) * x.ndim, shape=padded, value=value)
    spread = P.windows(x, size=_span(size, dilation), stride=stride)
    steps = (1,) * (lead + len(size)) + dilation
    return P.slice(spread, starts=(0,) * spread.ndim, steps=steps, shape=spread.shape[: x.ndim] + size)


def _span(size: Shape, dilation: Shape) -> Shape:
    return tuple((taps - 1) * gap + 1 for taps, gap in zip(size, dilation))


def _padded(shape: Shape, padding: Any) -> tuple[Shape, Shape]:
    pads = [(0, 0)] * (len(shape) - len(padding)) + list(padding)
    return tuple(before for before, _ in pads), tuple(size + sum(pad) for size, pad in zip(shape, pads))


def _tap_numbers(like: Tensor, size: Shape) -> Tensor:
    return P.reshape(P.iota(like._scalar(0, dtypes.int32), shape=(math.prod(size),)), shape=size)


def _is_winner(winners: Tensor, size: Shape) -> Tensor:
    return P.reshape(winners, shape=winners.shape + (1,) * len(size)) == _tap_numbers(winners, size)


def _max_pool(x: Tensor, size: Shape, **window: Any) -> tuple[Tensor, Tensor]:
    """The largest value in each window, and the number of the first cell that holds it."""
    lowest = -math.inf if dtypes.is_float(x.dtype) else np.iinfo(x.dtype).min
    taps = _taps(x, size, **window, value=lowest)
    axes, shape = tuple(range(x.ndim, taps.ndim)), taps.shape[: x.ndim]
    best, numbers = P.max(taps, axes=axes), _tap_numbers(x, size)
    first = P.min(P.where((taps == best) | (taps != taps), numbers, numbers._scalar(numbers.size)), axes=axes)
    return P.reshape(best, shape=shape), P.reshape(first, shape=shape)


def _max_pool_shape(name: str, x: Buffer, size: Shape, stride: Shape, padding: Any, dilation: Shape) -> Any:
    extent = _padded(x.shape, padding)[1][-len(size) :]
    shape = x.shape[: -len(size)] + shapes.window_counts(name, extent, _span(size, dilation), stride)
    return [(shape, x.dtype), (shape, dtypes.int32)]


def _max_pool_rule(out: Result, x: Tensor, **window: Any) -> Pullbacks:
    shape, winners = x.shape, out()[1]
    return lambda g: max_unpool(g[0], winners, shape=shape, **window)


def _max_unpool(
    g: Tensor, winners: Tensor, shape: Shape, size: Shape, stride: Shape, padding: Any, dilation: Shape
) -> Tensor:
    """Each value goes to the cell that won its window."""
    taps = P.where(_is_winner(winners, size), P.reshape(g, shape=g.shape + (1,) * len(size)), g._scalar(0))
    steps = (1,) * g.ndim + dilation
    taps = P.pad(taps, starts=(0,) * taps.ndim, steps=steps, shape=g.shape + _span(size, dilation), value=0)
    starts, padded = _padded(shape, padding)
    total = P.overlap_add(taps, stride=stride, shape=padded)
    return P.slice(total, starts=starts, steps=(1,) * g.ndim, shape=shape)


def _max_unpool_rule(
    out: Result, y: Tensor, winners: Tensor, shape: Shape, size: Shape, **window: Any
) -> Pullbacks:
    def from_winners(g: Tensor) -> Tensor:
        taps = P.where(_is_winner(winners, size), _taps(g, size, **window, value=0), g._scalar(0))
        return P.reshape(P.sum(taps, axes=tuple(range(g.ndim, taps.ndim))), shape=winners.shape)

    return from_winners, None


max_pool = Composite(_max_pool, _max_pool_shape, _max_pool_rule)
max_unpool = Composite(_max_unpool, shapes.given, _max_unpool_rule)


# Attention: queries (B, H, L, D), keys (B, H, S, D) and values (B, H, S, E).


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
