"""Fourier transforms. A complex number is a last axis of size 2."""

from __future__ import annotations

import numpy as np

import froog
from froog import fft
from froog.core import primitives as P
from froog.core.tensor import Tensor
from froog.functions.arguments import one_axis, wide
from froog.onnx.operators.table import operator
from froog.onnx.values import Array, checked_shape, dtype_of


def _transform(x: Tensor, length: int, inverse: bool, onesided: bool) -> Tensor:
    """Along the last axis but one. A short input counts as padded with zeros, and a long one is cut."""
    checked_shape((*x.shape[:-2], length))
    parts = froog.unstack(wide(x), -1)
    signal = parts[0] if len(parts) == 1 else froog.complex(*parts)
    if inverse and onesided:
        return fft.irfft(signal, length)[..., None].astype(x.dtype)
    y = (fft.ifft if inverse else fft.fft)(signal, length)[..., : length // 2 + 1 if onesided else None]
    return froog.stack([y.real, y.imag], -1).astype(x.dtype)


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
