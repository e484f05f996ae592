"""A NumPy array that repeats, counts or is a band is written as that, so that its sizes can be dynamic."""

from __future__ import annotations

import numpy as np

from froog.core import dtypes
from froog.exporting.to_onnx.builder import FAR, Builder, Value, carrier


def described(g: Builder, array: np.ndarray) -> Value:
    short = array
    for axis in range(array.ndim):
        first = short[(slice(None),) * axis + (slice(1),)]
        short = first if first.size and (short == first).all() else short
    made = _counting(g, short.squeeze()) or _band(g, short.squeeze())
    value = g.reshape(made, short.shape) if made else g.constant(short, array.dtype)
    return value if short.shape == array.shape else g.expand(value, array.shape)


def _counting(g: Builder, line: np.ndarray) -> Value | None:
    if line.ndim != 1 or line.size < 3 or not (np.diff(line.astype(float)) == 1).all():
        return None
    wide = carrier(line.dtype)
    return g.cast(g("Add", g.cast(g.count(line.size), wide), g.constant(line[0], wide)), line.dtype)


def _band(g: Builder, matrix: np.ndarray) -> Value | None:
    """One value on some neighbouring diagonals and another elsewhere, as in a causal mask."""
    if matrix.ndim != 2 or min(matrix.shape) < 3 or (matrix[1:, 1:] != matrix[:-1, :-1]).any():
        return None
    rows, columns = matrix.shape
    diagonals = np.append(matrix[:0:-1, 0], matrix[0])  # from the lowest to the highest
    (inside,) = np.nonzero(diagonals != diagonals[-1])
    if not inside.size or (diagonals[inside[0] : inside[-1] + 1] != diagonals[inside[0]]).any():
        return None
    lowest, highest = inside[0] + 1 - rows if inside[0] else -FAR, inside[-1] + 1 - rows
    offsets = g("Sub", g.count(columns), g("Unsqueeze", g.count(rows), [1]))
    bounds = [
        g("LessOrEqual", *pair, dtype=dtypes.boolean) for pair in ((lowest, offsets), (offsets, highest))
    ]
    return g.where(g("And", *bounds), *(g.constant(diagonals[at], matrix.dtype) for at in (inside[0], -1)))
