"""Fourier transforms, as in the Array API standard and NumPy.

`n` (or `s`, for several axes) is the length of the signal: the input is cut, or padded with zeros, to fit.
`norm` says which direction divides by that length: "backward", "forward", or with "ortho" both by its root.
"""

from froog.fft.frequencies import fftfreq, fftshift, ifftshift, rfftfreq
from froog.fft.short_time import stft
from froog.fft.transforms import (
    fft,
    fft2,
    fftn,
    hfft,
    ifft,
    ifft2,
    ifftn,
    ihfft,
    irfft,
    irfft2,
    irfftn,
    rfft,
    rfft2,
    rfftn,
)

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift", "ihfft",
    "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn", "stft",
]  # fmt: skip
