"""The transforms. Each is a run of primitives along single axes, and one scaling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from froog.core import dtypes
from froog.core import primitives as P
from froog.core.shapes import Shape
from froog.core.tensor import Tensor
from froog.functions.arguments import cast, integers, listed_axes, widened
from froog.functions.spellings import hinted
from froog.routines import fourier

Sizes = Sequence[int] | None

_SHARES = {"backward": 0.0, None: 0.0, "ortho": 0.5, "forward": 1.0}  # of the division, that go forward


def _lengths(name: str, x: Tensor, s: Any, axes: Any, of_half_spectrum: bool = False) -> dict[int, int]:
    """The signal's length on each axis that is transformed."""
    sizes = None if s is None else integers(name, s)
    axes = listed_axes(name, range(-len(sizes), 0) if axes is None and sizes else axes, x.ndim)
    own = [x.shape[axis] for axis in axes]
    if of_half_spectrum and axes:
        own[-1] = 2 * (own[-1] - 1)
    if sizes is not None and len(sizes) != len(axes):
        raise ValueError(f"{name}: the lengths {sizes} do not match the {len(axes)} axes")
    lengths = [length if size == -1 else size for length, size in zip(own, sizes or own)]
    if min(lengths, default=0) < 1:
        raise ValueError(
            f"{name}: needs axes of at least 1 point, but those of shape {x.shape} get {lengths}"
        )
    return dict(zip(axes, lengths))


def _fitted(x: Tensor, lengths: dict[int, int]) -> Tensor:
    shape: Shape = tuple(lengths.get(axis, size) for axis, size in enumerate(x.shape))
    corner = {"starts": (0,) * x.ndim, "steps": (1,) * x.ndim}
    if (kept := tuple(map(min, shape, x.shape))) != x.shape:
        x = P.slice(x, **corner, shape=kept)
    return x if kept == shape else P.pad(x, **corner, shape=shape, value=0)


def _scaled(name: str, x: Tensor, lengths: dict[int, int], norm: str | None, inverse: bool) -> Tensor:
    if norm not in _SHARES:
        raise ValueError(f"{name}: norm is 'backward', 'ortho' or 'forward', not {norm!r}")
    share = 1 - _SHARES[norm] if inverse else _SHARES[norm]
    return x * math.prod(lengths.values()) ** -share if share else x


def _along(primitive: Any, x: Tensor, **params: Any) -> Tensor:
    if x.size:
        return primitive(x, **params)
    shape, dtype = primitive.infer(primitive.name, x, **params)
    return cast(x, dtype).reshape(shape)  # an empty batch


def _complex(name: str, x: Any, s: Any, axes: Any, norm: str | None, inverse: bool) -> Tensor:
    x = widened(name, x)[0]
    lengths = _lengths(name, x, s, axes)
    x = cast(_fitted(x, lengths), dtypes.complex_of(x.dtype))
    for axis in reversed(lengths):
        x = _along(fourier.fft, x, axis=axis, inverse=inverse)
    return _scaled(name, x, lengths, norm, inverse)


def _of_real(name: str, x: Any, s: Any, axes: Any, norm: str | None, inverse: bool = False) -> Tensor:
    x = widened(name, x)[0]
    if dtypes.is_complex(x.dtype):
        raise TypeError(
            f"{name}: expected real numbers, not {x.dtype}; use fft or fftn, or take the real part"
        )
    *others, last = lengths = _lengths(name, x, s, axes)
    x = _along(fourier.rfft, _fitted(x, lengths), axis=last)
    for axis in others:
        x = _along(fourier.fft, x, axis=axis, inverse=False)
    return _scaled(name, x.conj() if inverse else x, lengths, norm, inverse)


def _to_real(name: str, x: Any, s: Any, axes: Any, norm: str | None, inverse: bool = True) -> Tensor:
    x = widened(name, x)[0]
    *others, last = lengths = _lengths(name, x, s, axes, of_half_spectrum=True)
    x = _fitted(x if inverse else x.conj(), {**lengths, last: lengths[last] // 2 + 1})
    x = cast(x, dtypes.complex_of(x.dtype))
    for axis in others:
        x = _along(fourier.fft, x, axis=axis, inverse=True)
    return _scaled(name, _along(fourier.irfft, x, axis=last, length=lengths[last]), lengths, norm, inverse)


@hinted
def fft(x: Any, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Tensor:
    """The complex spectrum along `axis`, with `n` frequencies in the order of `fftfreq`.

    >>> froog.fft.fft([1, 2]).tolist()
    [(3+0j), (-1+0j)]
    """
    return _complex("fft", x, n, axis, norm, inverse=False)


@hinted
def ifft(x: Any, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Tensor:
    """The complex signal of `n` points along `axis` whose `fft` is `x`.

    >>> froog.fft.ifft([3, -1]).tolist()
    [(1+0j), (2+0j)]
    """
    return _complex("ifft", x, n, axis, norm, inverse=True)


@hinted
def rfft(x: Any, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Tensor:
    """The `n // 2 + 1` frequencies from 0 up of the `fft` of a real signal. The others mirror them.

    >>> froog.fft.rfft([1, 1, 1, 1]).real.tolist()
    [4.0, 0.0, 0.0]
    """
    return _of_real("rfft", x, n, axis, norm)


@hinted
def irfft(x: Any, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Tensor:
    """The real signal whose `rfft` is `x`. Without `n`, its length is taken to be even.

    >>> froog.fft.irfft([4, 0, 0]).tolist()
    [1.0, 1.0, 1.0, 1.0]
    """
    return _to_real("irfft", x, n, axis, norm)


@hinted
def hfft(x: Any, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Tensor:
    """The real spectrum, of `n` frequencies, of a Hermitian signal whose first half is `x`.

    >>> froog.fft.hfft([1, 0, 0]).tolist()
    [1.0, 1.0, 1.0, 1.0]
    """
    return _to_real("hfft", x, n, axis, norm, inverse=False)


@hinted
def ihfft(x: Any, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Tensor:
    """The `n // 2 + 1` points whose `hfft` is `x`.

    >>> froog.fft.ihfft([1, 1, 1, 1]).real.tolist()
    [1.0, 0.0, 0.0]
    """
    return _of_real("ihfft", x, n, axis, norm, inverse=True)


@hinted
def fft2(x: Any, /, s: Sizes = None, axes: Sizes = (-2, -1), norm: str | None = "backward") -> Tensor:
    """`fft` over several axes, by default the last two. They get the sizes `s`.

    >>> froog.fft.fft2(froog.ones((2, 4))).shape
    (2, 4)
    """
    return _complex("fft2", x, s, axes, norm, inverse=False)


@hinted
def ifft2(x: Any, /, s: Sizes = None, axes: Sizes = (-2, -1), norm: str | None = "backward") -> Tensor:
    """The inverse of `fft2`.

    >>> froog.fft.ifft2(froog.ones((2, 4))).shape
    (2, 4)
    """
    return _complex("ifft2", x, s, axes, norm, inverse=True)


@hinted
def rfft2(x: Any, /, s: Sizes = None, axes: Sizes = (-2, -1), norm: str | None = "backward") -> Tensor:
    """`fft2` of a real signal. The last of the axes keeps its frequencies from 0 up, as in `rfft`.

    >>> froog.fft.rfft2(froog.ones((2, 4))).shape
    (2, 3)
    """
    return _of_real("rfft2", x, s, axes, norm)


@hinted
def irfft2(x: Any, /, s: Sizes = None, axes: Sizes = (-2, -1), norm: str | None = "backward") -> Tensor:
    """The inverse of `rfft2`. Without `s`, the last of the axes is taken to have an even length.

    >>> froog.fft.irfft2(froog.ones((2, 3))).shape
    (2, 4)
    """
    return _to_real("irfft2", x, s, axes, norm)


@hinted
def fftn(x: Any, /, s: Sizes = None, axes: Sizes = None, norm: str | None = "backward") -> Tensor:
    """`fft` over several axes, by default all. They get the sizes `s`.

    >>> froog.fft.fftn(froog.ones((2, 4))).shape
    (2, 4)
    """
    return _complex("fftn", x, s, axes, norm, inverse=False)


@hinted
def ifftn(x: Any, /, s: Sizes = None, axes: Sizes = None, norm: str | None = "backward") -> Tensor:
    """The inverse of `fftn`.

    >>> froog.fft.ifftn(froog.ones((2, 4))).shape
    (2, 4)
    """
    return _complex("ifftn", x, s, axes, norm, inverse=True)


@hinted
def rfftn(x: Any, /, s: Sizes = None, axes: Sizes = None, norm: str | None = "backward") -> Tensor:
    """`fftn` of a real signal. The last of the axes keeps its frequencies from 0 up, as in `rfft`.

    >>> froog.fft.rfftn(froog.ones((2, 4))).shape
    (2, 3)
    """
    return _of_real("rfftn", x, s, axes, norm)


@hinted
def irfftn(x: Any, /, s: Sizes = None, axes: Sizes = None, norm: str | None = "backward") -> Tensor:
    """The inverse of `rfftn`. Without `s`, the last of the axes is taken to have an even length.

    >>> froog.fft.irfftn(froog.ones((2, 3))).shape
    (2, 4)
    """
    return _to_real("irfftn", x, s, axes, norm)
