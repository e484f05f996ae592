"""Padding as PyTorch spells it: the last axis first."""

from __future__ import annotations

from typing import Any

from froog.core import primitives as P
from froog.core.tensor import Tensor
from froog.nn._checks import floats, one_of


def with_edges(name: str, x: Tensor, pads: Any, mode: str) -> Tensor:
    """The last axes grown by (before, after) cells that mirror, repeat or wrap around the edges."""
    for axis, (before, after) in enumerate(pads, x.ndim - len(pads)):
        size = x.shape[axis]
        if mode != "replicate" and max(before, after) > size - (mode == "reflect"):
            raise ValueError(f"{name}: {mode} padding of {(before, after)} is too wide for shape {x.shape}")
        first, last, step = {
            "reflect": (before, size - 2, -1),
            "circular": (size - before, 0, 1),
            "replicate": (0, size - 1, 0),
        }[mode]
        head, tail = _edge(x, axis, first, before, step), _edge(x, axis, last, after, step)
        x = P.concat(*head, x, *tail, axis=axis) if head or tail else x
    return x


def _edge(x: Tensor, axis: int, start: int, count: int, step: int) -> list[Tensor]:
    if not count:
        return []
    cells = P.slice_axis(x, axis, start, count if step else 1, step or 1)
    return [P.broadcast(cells, shape=(*x.shape[:axis], count, *x.shape[axis + 1 :]))]


def pad(x: Any, pad: Any, mode: str = "constant", value: float | None = None) -> Tensor:
    """Pad the last axes of any shape by (left, right, top, bottom, ...) cells; negative amounts crop.

    `mode` is "constant", "reflect", "replicate" or "circular".

    >>> F.pad(froog.Tensor([1, 2, 3]), (2, 1), "reflect").tolist()
    [3.0, 2.0, 1.0, 2.0, 3.0, 2.0]
    """
    one_of("pad", "mode", mode, "constant", "reflect", "replicate", "circular")
    x = x if isinstance(x, Tensor) else floats("pad", x)[0]
    if len(pad) % 2 or len(pad) > 2 * x.ndim:
        raise ValueError(f"pad: {tuple(pad)} must be pairs of (before, after), for last axes of {x.shape}")
    pads = [(0, 0)] * (x.ndim - len(pad) // 2) + list(zip(pad[::2], pad[1::2]))[::-1]
    kept = tuple(size + min(a, 0) + min(b, 0) for size, (a, b) in zip(x.shape, pads))
    if min(kept, default=0) < 0:
        raise ValueError(f"pad: {tuple(pad)} crops more than there is in shape {x.shape}")
    x = P.slice(x, starts=tuple(max(-a, 0) for a, _ in pads), steps=(1,) * x.ndim, shape=kept)
    pads = [(max(a, 0), max(b, 0)) for a, b in pads]
    if mode != "constant":
        return with_edges("pad", x, pads, mode)
    shape = tuple(size + a + b for size, (a, b) in zip(kept, pads))
    return P.pad(x, starts=tuple(a for a, _ in pads), steps=(1,) * x.ndim, shape=shape, value=value or 0)
