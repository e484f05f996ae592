"""Spectra of a signal's successive pieces."""

from __future__ import annotations

from typing import Any

from froog.core import dtypes
from froog.core import primitives as P
from froog.core.tensor import Tensor
from froog.fft.transforms import fft, rfft
from froog.functions.arguments import floating, integers
from froog.functions.promotion import pair

_PADDINGS = {"reflect": "reflect", "constant": "constant", "replicate": "edge", "circular": "wrap"}


def stft(
    x: Any,
    /,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Any = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool = True,
) -> Tensor:
    """The short-time Fourier transform (..., frequencies, frames) of signals (..., time), as in PyTorch.

    Frames of `n_fft` points start `hop_length` apart, by default `n_fft // 4`, and with `center` they are
    centred on those times. Each is multiplied by `window` (win_length,), such as `np.hanning(n + 1)[:-1]`.

    >>> froog.fft.stft(froog.ones((3, 1000)), 64, hop_length=20).shape
    (3, 33, 51)
    """
    x = floating("stft", x)
    (n_fft,) = integers("stft", n_fft)
    hop, width = integers("stft", [n_fft // 4 if hop_length is None else hop_length, win_length or n_fft])
    if not x.ndim or hop < 1 or not 0 < width <= n_fft:
        raise ValueError(
            "stft: expected a signal (..., time), hop_length from 1 up and win_length from 1 to "
            f"n_fft={n_fft}, not shape {x.shape}, {hop} and {width}"
        )
    if pad_mode not in _PADDINGS or not return_complex:
        raise ValueError(f"stft: pad_mode is one of {', '.join(_PADDINGS)}, and the result is always complex")
    x, window = pair("stft", x, x._filled(1, (width,)) if window is None else window)
    if window.shape != (width,):
        raise ValueError(f"stft: the window must have shape ({width},), not {window.shape}; set win_length")
    if center:
        x = x.pad([(0, 0)] * (x.ndim - 1) + [(n_fft // 2, n_fft // 2)], _PADDINGS[pad_mode])
    if x.shape[-1] < n_fft:
        raise ValueError(f"stft: a signal of {x.shape[-1]} points is shorter than n_fft={n_fft}; pad it")
    window = window.pad(((n_fft - width) // 2, (n_fft - width + 1) // 2))
    transform = rfft if onesided or onesided is None and not dtypes.is_complex(x.dtype) else fft
    frames = P.windows(x, size=(n_fft,), stride=(hop,)) * window
    return transform(frames, norm="ortho" if normalized else "backward").mT
