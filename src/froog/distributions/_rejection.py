"""Draws that need rejection. All tries are made at once, so a compiled program draws what eager mode does."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from froog import random
from froog.core import dtypes
from froog.core.autograd import no_grad
from froog.core.dispatch import context
from froog.core.tensor import Tensor
from froog.functions.logic import where
from froog.transforms import batching

_GAMMA_TRIES = 6  # each fails at most one time in 20
_COUNT_TRIES = 40  # each fails at most three times in four, and that only where nearly all is in the mode
_SERIES_END, _SERIES_TERMS = 2.0, 18
_NODES, _TAIL = 24, 25.0  # of an integral, which stops where its integrand has fallen by exp(_TAIL)


def _first(accepted: Tensor, tries: Tensor, otherwise: Tensor | float) -> Tensor:
    first = tries.take_along_axis(accepted.argmax(0, keepdims=True), 0)[0]
    return where(accepted.any(0), first, otherwise)


def _open_unit(tries: int, like: Tensor) -> Tensor:
    """Above 0, and up to 1."""
    return 1 - random.uniform((tries, *like.shape), dtype=like.dtype, device=like.device)


def log_gamma(alpha: Tensor) -> Tensor:
    """The logarithms of draws from `Gamma(alpha, 1)`, which do not underflow when `alpha` is small.

    Marsaglia and Tsang (2000) give a draw for `alpha + 1`, and a power of a uniform one brings it down.
    """
    with no_grad():
        d, unit = alpha + 2 / 3, _open_unit(_GAMMA_TRIES + 1, alpha).log()
        x = random.normal((_GAMMA_TRIES, *alpha.shape), dtype=alpha.dtype, device=alpha.device)
        t = x / (9 * d).sqrt()
        log_cube = 3 * t.log1p()
        accepted = unit[1:] < x * x / 2 + d * (log_cube - t * (3 + t * (3 + t)))
        drawn = d.log() + _first(accepted, log_cube, 0) + unit[0] / alpha
    return _following(drawn, alpha)


def _following(log_z: Tensor, alpha: Tensor) -> Tensor:
    """`log_z`, which moves with `alpha` so that its quantile stays (Figurnov and others, 2018)."""
    if not (context.recording and alpha.requires_grad):
        return log_z
    return batching.attach([log_z], [alpha], lambda g: [g[0] * _slope(_following(log_z, alpha), alpha)])[0]


def _slope(log_z: Tensor, alpha: Tensor) -> Tensor:
    is_small = log_z < math.log(_SERIES_END)
    near = _slope_by_series(where(is_small, log_z, 0), alpha)
    return where(is_small, near, _slope_by_integral(where(is_small, 1, log_z), alpha))


def _slope_by_series(log_z: Tensor, alpha: Tensor) -> Tensor:
    """From the derivative, term by term, of the series of the incomplete gamma function."""
    z, term, gap = log_z.exp(), 1 / alpha, (alpha + 1).digamma() - log_z
    total = term * gap
    for k in range(1, _SERIES_TERMS):
        term, gap = term * z / (alpha + k), gap + 1 / (alpha + k)
        total = total + term * gap
    return total


def _slope_by_integral(log_z: Tensor, alpha: Tensor) -> Tensor:
    """The score `log t - digamma(alpha)`, integrated over the nearer tail in `s = log(t / z)`."""
    z = log_z.exp()
    reach = where(z > alpha, (2 * _TAIL / z).sqrt(), -(_TAIL + (_TAIL * (_TAIL + 8 * z)).sqrt()) / (2 * z))
    reach = (reach / (abs(reach * (z - alpha)) / _TAIL).maximum(1)).detach()
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    s = reach[..., None] * z._scalar((nodes + 1) / 2)
    density = (alpha[..., None] * s - z[..., None] * s.expm1()).exp()
    return reach * (((log_z - alpha.digamma())[..., None] + s) * density * z._scalar(weights / 2)).sum(-1)


def precise(x: Tensor) -> Tensor:
    """Logarithms of factorials of large counts cancel, so they want float64 where every device has it."""
    return x.detach().astype(dtypes.float64 if x.device.startswith(("cpu", "cuda")) else x.dtype)


def count(log_weight: Callable[[Tensor], Tensor], mean: Tensor, variance: Tensor, mode: Tensor) -> Tensor:
    """Poisson or binomial draws, by Stadlober's ratio of uniforms (1990). `log_weight` need not be scaled."""
    width = math.sqrt(8 / math.e) * (variance + 0.5).sqrt() + 3 - math.sqrt(12 / math.e)
    u, v = _open_unit(_COUNT_TRIES, mean), _open_unit(_COUNT_TRIES, mean)
    tries = (mean + 0.5 + width * (v - 0.5) / u).floor()
    return _first((tries >= 0) & (2 * u.log() <= log_weight(tries) - log_weight(mode)), tries, mode)
