"""The positions of the largest or smallest values, without sorting them all."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from froog.core import dtypes
from froog.core import primitives as P

if TYPE_CHECKING:
    from froog.core.tensor import Tensor


def pays(length: int, k: int) -> bool:
    """Whether two short sorts beat the full one."""
    return k > 0 and length >= max(16 * k, 512)


def _ranked(x: Tensor, k: int, largest: bool) -> Tensor:
    """The first `k` positions of each row in a stable sort."""
    last = x.shape[1] - 1
    if not largest:
        return P.slice_axis(P.argsort(x, axis=1), 1, 0, k)
    backward = P.argsort(P.slice_axis(x, 1, last, last + 1, step=-1), axis=1)
    return last - P.slice_axis(backward, 1, last, k, step=-1)


def _best_of_each(runs: Tensor, largest: bool) -> Tensor:
    if largest or not dtypes.is_float(runs.dtype):
        return (P.max if largest else P.min)(runs, axes=(2,))
    is_number = runs == runs  # NaN counts as the largest, so it is a run's least only if it fills the run
    least = P.min(P.where(is_number, runs, runs._scalar(math.inf)), axes=(2,))
    return P.where(P.max(is_number, axes=(2,)), least, runs._scalar(math.nan))


def top_positions(x: Tensor, k: int, largest: bool) -> Tensor:
    """(rows, N) gives (rows, k). The best values lie in the `k` runs whose own best are best."""
    rows, length = x.shape
    run = math.isqrt(length // k)
    count, rest = divmod(length, run)
    runs = P.reshape(P.slice_axis(x, 1, 0, count * run), shape=(rows, count, run))
    chosen = _ranked(P.reshape(_best_of_each(runs, largest), shape=(rows, count)), k, largest)
    chosen = P.gather(chosen, P.argsort(chosen, axis=1), axis=1)  # so that ties keep their order
    starts = P.broadcast(P.reshape(chosen * run, shape=(rows, k, 1)), shape=(rows, k, run))
    places = P.reshape(starts + P.positions(starts, 2), shape=(rows, k * run))
    places = P.concat(places, P.slice_axis(P.positions(x, 1), 1, count * run, rest), axis=1)
    return P.gather(places, _ranked(P.gather(x, places, axis=1), k, largest), axis=1)
