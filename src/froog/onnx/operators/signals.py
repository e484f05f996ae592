"""Fourier transforms, as matrix products. A complex number is a last axis of size 2."""

from __future__ import annotations

import numpy as np

import froog
from froog.core import dtypes
from froog.core import primitives as P
from froog.core.tensor import Tensor
from froog.functions.arguments import one_axis, wide
from froog.onnx.operators.table import operator
from froog.onnx.values import Array, checked_shape, dtype_of, like

_LONGEST = 16384  # the matrix has the square of this many cells


def _transform(x: Tensor, length: int, inverse: bool, onesided: bool) -> Tensor:
    """Along the last axis but one. A short input counts as padded with zeros, and a long one is cut."""
    if not 0 < length <= _LONGEST:
        raise NotImplementedError(f"froog transforms 1 to {_LONGEST} samples at once, not {length}")
    half, to_real = length // 2 + 1, inverse and onesided
    x = x[..., : half if to_real else length, :]
    given, wanted = np.arange(x.shape[-2])[:, None], np.arange(half if onesided and not inverse else length)
    turns = np.exp((2j if inverse else -2j) * np.pi / length * (given * wanted % length))
    if to_real:  # a frequency stands for its mirror image too
        turns *= np.where(2 * given % length, 2, 1)
    turns = np.stack([turns, 1j * turns][: x.shape[-1]], 1) / (length if inverse else 1)
    matrix = np.stack([turns.real, turns.imag][: 1 if to_real else 2], -1)  # (given, 1 or 2, wanted, 1 or 2)
    precise = x.astype(dtypes.float64) if x.device == "cpu" else wide(x)
    return froog.tensordot(precise, like(precise, matrix), 2).astype(x.dtype)


@operator("DFT", 20)
def dft(
    x: Tensor, length: int | None = None, axis: int = -2, *, inverse: int = 0, onesided: int = 0
) -> Tensor:
    axis = one_axis("axis", axis, x.ndim)
    if length is None:
        length = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    y = _transform(froog.moveaxis(x, axis, -2), length, bool(inverse), bool(onesided))
    return froog.moveaxis(y, -2, axis)


@operator("DFT", 17)
def dft_17(
    x: Tensor, length: int | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Tensor:
    return dft(x, length, axis, inverse=inverse, onesided=onesided)


@operator("STFT")
def stft(
    x: Tensor, step: int, window: Tensor | None = None, length: int | None = None, *, onesided: int = 1
) -> Tensor:
    x = x if x.ndim == 3 else x[..., None]
    length = length or (x.shape[1] if window is None else window.size)
    if step < 1:
        raise ValueError(f"frame_step must be positive, not {step}")
    frames = P.windows(x.mT, size=(length,), stride=(step,))  # (batch, 1 or 2, frames, length)
    frames = frames if window is None else frames * window
    return _transform(froog.moveaxis(frames, 1, -1), length, False, bool(onesided))


@operator("MelWeightMatrix")
def mel_weights(
    bins: int, length: int, rate: int, low: float, high: float, *, output_datatype: int = 1
) -> Array:
    lowest, highest = 2595 * np.log10(1 + np.array([low, high]) / 700)
    rows, bins = checked_shape((length // 2 + 1, bins))
    mels = lowest + np.arange(bins + 2) * (highest - lowest) / (bins + 2)
    edges = (length + 1) * 700 * (10 ** (mels / 2595) - 1) // rate
    left, centre, right, row = edges[:-2], edges[1:-1], edges[2:], np.arange(rows)[:, None]
    rising, falling = (
        (row - left) / np.maximum(centre - left, 1),
        (right - row) / np.maximum(right - centre, 1),
    )
    triangles = np.where(row == centre, 1, np.maximum(np.where(row < centre, rising, falling), 0))
    return triangles.astype(dtype_of(output_datatype))
