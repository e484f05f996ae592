"""Random numbers. They follow `froog.seed`, unless a node has a seed of its own."""

from __future__ import annotations

from typing import Any

import numpy as np

import froog
from froog.core import dtypes
from froog.core.shapes import Shape
from froog.core.tensor import Tensor, produced
from froog.onnx.operators.table import operator
from froog.onnx.values import Value, checked_shape, dtype_of


def _draw(kind: str, shape: Shape, seed: Any, device: str) -> Tensor:
    """Standard "uniform" or "normal" numbers. The parser has made `seed` a generator of NumPy's."""
    shape = checked_shape(shape)
    if seed is None:
        return getattr(froog.random, kind)(shape, device=device).detach()
    return produced(lambda: getattr(seed, kind)(size=shape), shape, dtypes.float32, device)


@operator("RandomUniform", folds=False)
@operator("RandomUniformLike", folds=False)
def uniform(
    x: Value = None,
    *,
    shape: Shape = (),
    dtype: int = 0,
    low: float = 0.0,
    high: float = 1.0,
    seed: Any = None,
    device: str,
) -> Tensor:
    drawn = _draw("uniform", getattr(x, "shape", shape), seed, device) * (high - low) + low
    return drawn.astype(dtype_of(dtype) if dtype else getattr(x, "dtype", dtypes.float32))


@operator("RandomNormal", folds=False)
@operator("RandomNormalLike", folds=False)
def normal(
    x: Value = None,
    *,
    shape: Shape = (),
    dtype: int = 0,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: Any = None,
    device: str,
) -> Tensor:
    drawn = _draw("normal", getattr(x, "shape", shape), seed, device) * scale + mean
    return drawn.astype(dtype_of(dtype) if dtype else getattr(x, "dtype", dtypes.float32))


@operator("Bernoulli", folds=False)
def bernoulli(chances: Tensor, *, dtype: int = 0, seed: Any = None) -> Tensor:
    hits = _draw("uniform", chances.shape, seed, chances.device) < chances
    return hits.astype(dtype_of(dtype) if dtype else chances.dtype)


@operator("Multinomial", folds=False)
def multinomial(logits: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: Any = None) -> Tensor:
    bounds = froog.cumulative_sum(froog.softmax(logits), -1)[:, None, :-1]
    drawn = _draw("uniform", (logits.shape[0], sample_size, 1), seed, logits.device)
    return froog.sum(bounds <= drawn, -1).astype(dtype_of(dtype))


@operator("Dropout", folds=False)
def dropout(x: Tensor, ratio: Value = 0.5, training: int = 0, *, seed: Any = None) -> tuple[Tensor, Value]:
    if not training:
        return x, np.broadcast_to(True, x.shape)
    kept = _draw("uniform", x.shape, seed, x.device) >= ratio
    return (x * kept / (1 - ratio)).astype(x.dtype), kept
