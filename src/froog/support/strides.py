"""Strides: where a tensor's cells lie in memory."""

import functools
from collections.abc import Sequence

Shape = tuple[int, ...]
Order = tuple[int, ...]  # axes from outermost to innermost in memory
CHANNELS_LAST = (0, 2, 3, 1)

_remembered = functools.lru_cache(maxsize=4096)  # the layers of a network ask about the same few shapes


@_remembered
def dense(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    """The strides of a tensor without gaps, by default row-major."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= shape[axis]
    return tuple(strides)


@_remembered
def is_dense(shape: Shape, strides: Shape, order: Sequence[int] | None = None) -> bool:
    return all(size == 1 or a == b for size, a, b in zip(shape, strides, dense(shape, order)))


@_remembered
def order_of(shape: Shape, strides: Shape) -> Order:
    """The order of the axes in memory. Axes of size 1 and broadcast ones keep their places."""
    moving = [axis for axis, size in enumerate(shape) if size > 1 and strides[axis]]
    ranked = iter(sorted(moving, key=lambda axis: -abs(strides[axis])))
    return tuple(next(ranked) if axis in moving else axis for axis in range(len(shape)))


@_remembered
def reshape_groups(before: Shape, after: Shape) -> Sequence[tuple[Sequence[int], Sequence[int]]]:
    """The shortest runs of axes that hold the same cells in both shapes, leaving out axes of size 1."""
    old = [axis for axis, size in enumerate(before) if size != 1]
    new = [axis for axis, size in enumerate(after) if size != 1]
    groups = []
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
        groups.append((left, right))
    return groups
