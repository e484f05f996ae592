"""Strided views: how movement primitives change where a tensor's cells lie, without moving them."""

from collections.abc import Iterator, Sequence
from typing import Any

from froog.core.shapes import Shape

Order = tuple[int, ...]  # axes from outermost to innermost in memory
CHANNELS_LAST = (0, 2, 3, 1)
STRIDED = frozenset({"reshape", "permute", "broadcast", "slice", "windows"})


def dense(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    """The strides of a tensor without gaps, by default row-major."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= shape[axis]
    return tuple(strides)


def is_dense(shape: Shape, strides: Shape, order: Sequence[int] | None = None) -> bool:
    return all(size == 1 or a == b for size, a, b in zip(shape, strides, dense(shape, order)))


def order_of(shape: Shape, strides: Shape) -> Order:
    """The order of the axes in memory. Axes of size 1 and broadcast ones keep their places."""
    moving = [axis for axis, size in enumerate(shape) if size > 1 and strides[axis]]
    ranked = iter(sorted(moving, key=lambda axis: -abs(strides[axis])))
    return tuple(next(ranked) if axis in moving else axis for axis in range(len(shape)))


def reshape_groups(before: Shape, after: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of axes that hold the same cells in both shapes, leaving out axes of size 1."""
    old = [axis for axis, size in enumerate(before) if size != 1]
    new = [axis for axis, size in enumerate(after) if size != 1]
    while old:
        left, right = [old.pop(0)], [new.pop(0)]
        have, want = before[left[0]], after[right[0]]
        while have != want:
            if have < want:
                left.append(old.pop(0))
                have *= before[left[-1]]
            else:
                right.append(new.pop(0))
                want *= after[right[-1]]
        yield left, right


def moved(op: str, params: dict[str, Any], shape: Shape, strides: Shape) -> tuple[Shape, int] | None:
    """The strides and the added offset after the view `op`, or None if it takes a copy."""
    if op == "permute":
        return tuple(strides[axis] for axis in params["axes"]), 0
    if op == "broadcast":
        kept = tuple(0 if size == 1 else stride for size, stride in zip(shape, strides))
        return (0,) * (len(params["shape"]) - len(shape)) + kept, 0
    if op == "slice":
        offset = sum(start * stride for start, stride in zip(params["starts"], strides))
        return tuple(step * stride for step, stride in zip(params["steps"], strides)), offset
    if op == "windows":
        lead = len(shape) - len(params["size"])
        jumps = tuple(step * stride for step, stride in zip(params["stride"], strides[lead:]))
        return strides[:lead] + jumps + strides[lead:], 0
    if op != "reshape":
        return None
    after = params["shape"]
    if 0 in after:
        return dense(after), 0
    result = [0] * len(after)
    for old, new in reshape_groups(shape, after):
        if any(strides[a] != strides[b] * shape[b] for a, b in zip(old, old[1:])):
            return None
        for axis, step in zip(new, dense(tuple(after[axis] for axis in new))):
            result[axis] = step * strides[old[-1]]
    return tuple(result), 0
