"""Views: how movement primitives change where a tensor's cells lie, without moving them."""

from __future__ import annotations

import functools
from typing import Any

from froog.core import primitives as P
from froog.core.records import (
    Op,
)
from froog.core.shapes import Shape
from froog.support import strides as S
from froog.transforms.graph import Node

STRIDED = frozenset({P.reshape, P.permute, P.broadcast, P.slice, P.windows})  # views that add no cells


def moved(op: Op, params: dict[str, Any], shape: Shape, strides: Shape) -> tuple[Shape, int] | None:
    """The strides and the added offset after the view `op`, or None if it takes a copy."""
    if op is P.permute:
        return tuple(strides[axis] for axis in params["axes"]), 0
    if op is P.broadcast:
        kept = tuple(0 if size == 1 else stride for size, stride in zip(shape, strides))
        return (0,) * (len(params["shape"]) - len(shape)) + kept, 0
    if op is P.slice:
        offset = sum(start * stride for start, stride in zip(params["starts"], strides))
        return tuple(step * stride for step, stride in zip(params["steps"], strides)), offset
    if op is P.windows:
        lead = len(shape) - len(params["size"])
        jumps = tuple(step * stride for step, stride in zip(params["stride"], strides[lead:]))
        return strides[:lead] + jumps + strides[lead:], 0
    if op is not P.reshape:
        return None
    return _reshaped(shape, strides, params["shape"])


@functools.lru_cache(maxsize=4096)
def _reshaped(shape: Shape, strides: Shape, after: Shape) -> tuple[Shape, int] | None:
    if 0 in after:
        return S.dense(after), 0
    result = [0] * len(after)
    for old, new in S.reshape_groups(shape, after):
        if any(strides[a] != strides[b] * shape[b] for a, b in zip(old, old[1:])):
            return None
        for axis, step in zip(new, S.dense(tuple(after[axis] for axis in new))):
            result[axis] = step * strides[old[-1]]
    return tuple(result), 0


def as_strided(node: Node) -> tuple[Shape, int] | None:
    """The strides and the offset of `node` within its `base`, unless no strides can describe it."""
    chain = []
    while node.is_view:
        chain.append(node)
        node = node.inputs[0]
    strides, offset = strides_of(node), 0
    for view in reversed(chain):
        step = moved(view.op, view.params, view.inputs[0].shape, strides)
        if step is None:
            return None
        strides, offset = step[0], offset + step[1]
    return strides, offset


def address_length(view: Node) -> int:
    """Roughly how many terms the address of a cell may have, when read through this chain of views."""
    length = 1
    while view.is_view:
        (x,) = view.inputs
        if view.op is P.reshape and view.size:  # each of the axes that it merges needs the whole address
            length *= max((len(old) for old, _ in S.reshape_groups(x.shape, view.shape)), default=1)
        elif view.op not in STRIDED:  # it is needed to read, and to see whether there is anything to read
            length *= 2
        length, view = length + (view.op is P.slice), x
    return length


def strides_of(node: Node) -> Shape:
    assert node.strides is not None
    return node.strides
