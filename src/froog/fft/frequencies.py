"""Which frequency stands where in a spectrum."""

from __future__ import annotations

from typing import Any

from froog.core import dtypes
from froog.core.tensor import Tensor
from froog.functions.arguments import Axes, integers, listed_axes, tensor
from froog.functions.creation import arange
from froog.functions.spellings import hinted


def _frequencies(name: str, n: int, d: Any, dtype: Any, device: str | None, negative: bool) -> Tensor:
    (n,), dtype = integers(name, n), dtypes.as_dtype("float32" if dtype is None else dtype)
    if n < 1 or not dtypes.is_float(dtype):
        raise ValueError(f"{name}: expected at least 1 point and a float type, not {n} and {dtype}")
    cycles = (
        (arange(n, device=device) + n // 2) % n - n // 2 if negative else arange(n // 2 + 1, device=device)
    )
    return (cycles.astype(dtypes.promote(dtype, dtypes.float32)) / (n * d)).astype(dtype)


def fftfreq(n: int, /, d: float = 1.0, *, dtype: Any = None, device: str | None = None) -> Tensor:
    """The frequencies (n,) of `fft` for `n` points that lie `d` apart, in cycles for each unit of `d`.

    >>> froog.fft.fftfreq(4).tolist()
    [0.0, 0.25, -0.5, -0.25]
    """
    return _frequencies("fftfreq", n, d, dtype, device, negative=True)


def rfftfreq(n: int, /, d: float = 1.0, *, dtype: Any = None, device: str | None = None) -> Tensor:
    """The frequencies (n // 2 + 1,) of `rfft` for `n` points that lie `d` apart.

    >>> froog.fft.rfftfreq(4).tolist()
    [0.0, 0.25, 0.5]
    """
    return _frequencies("rfftfreq", n, d, dtype, device, negative=False)


def _shifted(name: str, x: Any, axes: Axes, direction: int) -> Tensor:
    x = tensor(name, x)
    axes = listed_axes(name, axes, x.ndim)
    return x.roll([direction * (x.shape[axis] // 2) for axis in axes], axes)


@hinted
def fftshift(x: Any, /, axes: Axes = None) -> Tensor:
    """A spectrum with frequency 0 moved to the middle of `axes`, by default of all. The shape stays.

    >>> froog.fft.fftshift([0, 1, -1]).tolist()
    [-1, 0, 1]
    """
    return _shifted("fftshift", x, axes, 1)


@hinted
def ifftshift(x: Any, /, axes: Axes = None) -> Tensor:
    """The inverse of `fftshift`.

    >>> froog.fft.ifftshift([-1, 0, 1]).tolist()
    [0, 1, -1]
    """
    return _shifted("ifftshift", x, axes, -1)
