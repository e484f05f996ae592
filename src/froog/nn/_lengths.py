"""The lengths of a batch's sequences: an array where their values can be had, and else a tensor."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from froog.core import dtypes
from froog.core import primitives as P
from froog.core.dispatch import TraceError
from froog.core.tensor import Tensor
from froog.functions.creation import arange, asarray
from froog.nn._checks import tensor_like

Lengths = Any


def checked(name: str, what: str, lengths: Any, count: int, least: int, most: int) -> Lengths:
    """`count` integers from `least` to `most`."""
    lengths = lengths if isinstance(lengths, Tensor) else _joined(lengths)
    with suppress(TraceError):  # under jit a tensor stays one, and so a program serves all lengths
        lengths = np.asarray(lengths)
    if lengths.dtype.kind not in "iu" or lengths.size != count or lengths.ndim > 1:
        raise ValueError(
            f"{name}: {what} must be {count} integers, not {lengths.dtype} of shape {lengths.shape}"
        )
    lengths = lengths.reshape(count).astype(dtypes.int64)
    if isinstance(lengths, Tensor):
        return P.check_index(lengths - least, size=most + 1 - least, what=f"{name}: {what}") + least
    if ((lengths < least) | (lengths > most)).any():
        raise ValueError(f"{name}: {what} must be from {least} to {most}, not {lengths}")
    return lengths


def _joined(lengths: Any) -> Any:
    holds_tensors = isinstance(lengths, (list, tuple)) and any(isinstance(x, Tensor) for x in lengths)
    return (
        P.concat(*(asarray(x).reshape(1) for x in lengths), axis=0) if holds_tensors else np.asarray(lengths)
    )


def beside(lengths: Lengths, x: Tensor) -> Tensor:
    return tensor_like(lengths, x).to(x.device)


def within(lengths: Lengths, x: Tensor) -> Tensor:
    """Which steps of `x`, (T, N, ...), belong to their sequence. It has as many axes as `x`."""
    mask = arange(x.shape[0], device=x.device)[:, None] < beside(lengths, x)
    return mask.reshape(x.shape[:2] + (1,) * (x.ndim - 2))
