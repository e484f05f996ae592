"""Fourier transforms of `length` points along one axis. None of them scales its result."""

from __future__ import annotations

from typing import Any

import numpy as np

from froog.core import dtypes
from froog.core import primitives as P
from froog.core.autograd import Pullbacks, Result
from froog.core.primitives import primitive
from froog.core.records import HEAVY
from froog.core.shapes import Buffer, Spec, given
from froog.core.tensor import Tensor

Array = np.ndarray


def _fft(x: Array, axis: int, inverse: bool, out: Array | None = None) -> Array:
    return np.fft.ifft(x, None, axis, "forward", out) if inverse else np.fft.fft(x, None, axis, None, out)


def _rfft(x: Array, axis: int, out: Array | None = None) -> Array:
    return np.fft.rfft(x, None, axis, None, out)


def _irfft(x: Array, axis: int, length: int, out: Array | None = None) -> Array:
    return np.fft.irfft(x, length, axis, "forward", out)


def _half_spectrum(name: str, x: Buffer, axis: int) -> Spec:
    return (*x.shape[:axis], x.shape[axis] // 2 + 1, *x.shape[axis + 1 :]), dtypes.complex_of(x.dtype)


def _signal(name: str, x: Buffer, axis: int, length: int) -> Spec:
    return (*x.shape[:axis], length, *x.shape[axis + 1 :]), dtypes.real_of(x.dtype)


def _mirrored(spectrum: Tensor, axis: int, length: int, factor: Any) -> Tensor:
    """A half spectrum with `factor` on the frequencies that also stand for their negatives."""
    number = P.iota(spectrum._scalar(0, dtypes.int32), shape=(spectrum.shape[axis],))
    one, factor = (spectrum._scalar(x, dtypes.real_of(spectrum.dtype)) for x in (1, factor))
    weights = P.where((number == 0) | (2 * number == length), one, factor)
    return spectrum * weights.reshape((-1,) + (1,) * (spectrum.ndim - axis - 1))


@primitive(_fft, given, HEAVY)
def fft(out: Result, x: Tensor, axis: int, inverse: bool) -> Pullbacks:
    return lambda g: fft(g, axis=axis, inverse=not inverse)


@primitive(_rfft, _half_spectrum, HEAVY)
def rfft(out: Result, x: Tensor, axis: int) -> Pullbacks:
    length = x.shape[axis]
    return lambda g: irfft(_mirrored(g, axis, length, 0.5), axis=axis, length=length)


@primitive(_irfft, _signal, HEAVY)
def irfft(out: Result, x: Tensor, axis: int, length: int) -> Pullbacks:
    """Takes `length // 2 + 1` frequencies. Of those that are their own negatives, it reads the real part."""
    return lambda g: _mirrored(rfft(g, axis=axis), axis, length, 2)


ALL = fft, rfft, irfft
