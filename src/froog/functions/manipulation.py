"""Rearranging, joining and cutting tensors. A result is a value: writing to it never changes its source."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import froog.core.tensor as tensors
from froog.core import autograd, dtypes, shapes
from froog.core import primitives as P
from froog.functions.arguments import (
    Axes,
    as_shape,
    broadcasts,
    cast,
    host_values,
    integers,
    listed_axes,
    one_axis,
    reshaped,
    spread,
    tensor,
)
from froog.functions.promotion import promoted
from froog.functions.spellings import hinted

if TYPE_CHECKING:
    from froog.core.tensor import Tensor


def reshape(x: Any, /, shape: int | Sequence[int], *, copy: bool | None = None) -> Tensor:
    """The same values, row by row, in another shape. One size may be -1, for whatever is left.

    >>> froog.reshape(froog.arange(6), (2, -1)).shape
    (2, 3)
    """
    x = tensor("reshape", x)
    sizes = asked = integers("reshape", shape)
    count = math.prod(x.shape)
    if sizes.count(-1) == 1 and (known := -math.prod(sizes)) > 0:
        sizes = tuple([count // known if size == -1 else size for size in sizes])
    if math.prod(sizes) != count or sizes and min(sizes) < 0:
        raise ValueError(f"reshape: the {count} values of shape {x.shape} do not fill shape {asked}")
    return P.reshape(x.copy() if copy else x, shape=sizes)


def flatten(x: Any, /, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """The axes from `start_dim` to `end_dim` as one; by default all of them.

    >>> froog.flatten(froog.zeros((2, 3, 4)), 1).shape
    (2, 12)
    """
    x = tensor("flatten", x)
    start, end = (one_axis("flatten", axis, x.ndim or 1) for axis in (start_dim, end_dim))
    if start > end:
        raise ValueError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}")
    return P.reshape(x, shape=(*x.shape[:start], math.prod(x.shape[start : end + 1]), *x.shape[end + 1 :]))


@hinted
def expand_dims(x: Any, /, axis: int | Sequence[int] = 0) -> Tensor:
    """`x` with a new axis of size 1 at each position in `axis`.

    >>> froog.expand_dims([1, 2], axis=-1).shape
    (2, 1)
    """
    x = tensor("expand_dims", x)
    ndim = x.ndim + (len(axis) if isinstance(axis, Sequence) else 1)
    axes, sizes = listed_axes("expand_dims", axis, ndim), iter(x.shape)
    return P.reshape(x, shape=tuple(1 if i in axes else next(sizes) for i in range(ndim)))


@hinted
def squeeze(x: Any, /, axis: Axes = None) -> Tensor:
    """`x` without the given axes, which must have size 1; by default without all such axes.

    >>> froog.squeeze([[1, 2]], axis=0).shape
    (2,)
    """
    x = tensor("squeeze", x)
    axes = listed_axes("squeeze", axis, x.ndim)
    if axis is not None and any(x.shape[i] != 1 for i in axes):
        raise ValueError(f"squeeze: axis {axis} of shape {x.shape} does not have size 1")
    return P.reshape(x, shape=tuple(size for i, size in enumerate(x.shape) if size != 1 or i not in axes))


@hinted
def permute_dims(x: Any, /, axes: Sequence[int]) -> Tensor:
    """`x` with its axes in another order: axis `i` of the result is axis `axes[i]` of `x`.

    >>> froog.permute_dims(froog.zeros((2, 3, 4)), (2, 0, 1)).shape
    (4, 2, 3)
    """
    x = tensor("permute_dims", x)
    order = listed_axes("permute_dims", integers("permute_dims", axes), x.ndim)
    if len(order) != x.ndim:
        raise ValueError(f"permute_dims: {axes} must name every axis of shape {x.shape}")
    return P.permute(x, axes=order)


def matrix_transpose(x: Any, /) -> Tensor:
    """(..., M, N) as (..., N, M).

    >>> froog.matrix_transpose([[1, 2]]).tolist()
    [[1], [2]]
    """
    x = tensor("matrix_transpose", x)
    if x.ndim < 2:
        raise ValueError(f"matrix_transpose: expected at least two axes, not shape {x.shape}")
    return P.swap(x)


def swapaxes(x: Any, /, axis1: int, axis2: int) -> Tensor:
    """`x` with two axes exchanged.

    >>> froog.swapaxes(froog.zeros((2, 3, 4)), 0, 1).shape
    (3, 2, 4)
    """
    x = tensor("swapaxes", x)
    a, b = one_axis("swapaxes", axis1, x.ndim), one_axis("swapaxes", axis2, x.ndim)
    return P.permute(x, axes=tuple({a: b, b: a}.get(i, i) for i in range(x.ndim)))


def moveaxis(x: Any, /, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """`x` with some axes moved to new positions, and the others in their old order.

    >>> froog.moveaxis(froog.zeros((2, 3, 4)), 0, -1).shape
    (3, 4, 2)
    """
    x = tensor("moveaxis", x)
    old, new = listed_axes("moveaxis", source, x.ndim), listed_axes("moveaxis", destination, x.ndim)
    if len(old) != len(new):
        raise ValueError(f"moveaxis: source {source} and destination {destination} differ in length")
    moved, rest = dict(zip(new, old)), (i for i in range(x.ndim) if i not in old)
    return P.permute(x, axes=tuple(moved[i] if i in moved else next(rest) for i in range(x.ndim)))


def broadcast_to(x: Any, /, shape: int | Sequence[int]) -> Tensor:
    """`x` repeated along new leading axes and axes of size 1, without a copy.

    >>> froog.broadcast_to([1, 2], (2, 2)).tolist()
    [[1, 2], [1, 2]]
    """
    x, shape = tensor("broadcast_to", x), as_shape("broadcast_to", shape)
    if not broadcasts(x.shape, shape):
        raise ValueError(f"broadcast_to: shape {x.shape} does not broadcast to {shape}")
    return P.broadcast(x, shape=shape)


def broadcast_arrays(*arrays: Any) -> list[Tensor]:
    """Each tensor in the shape that all of them broadcast to.

    >>> [x.shape for x in froog.broadcast_arrays([1, 2, 3], [[1], [2]])]
    [(2, 3), (2, 3)]
    """
    parts = [tensor("broadcast_arrays", x) for x in arrays]
    shape = shapes.common("broadcast_arrays", *(x.shape for x in parts))
    return [P.broadcast(x, shape=shape) for x in parts]


def _joinable(name: str, arrays: Sequence[Any]) -> list[Tensor]:
    if not (arrays := list(arrays)):
        raise ValueError(f"{name}: there must be at least one tensor to join")
    if not any(isinstance(x, tensors.Tensor) for x in arrays):
        arrays = [tensor(name, x) for x in arrays]
    return promoted(name, *arrays)


@hinted
def concat(arrays: Sequence[Any], /, axis: int | None = 0) -> Tensor:
    """Tensors joined along `axis`, the only one on which their shapes may differ. None flattens them.

    >>> froog.concat([[1, 2], [3]]).tolist()
    [1, 2, 3]
    """
    parts = _joinable("concat", arrays)
    if axis is None:
        parts, axis = [flatten(x) for x in parts], 0
    return P.concat(*parts, axis=one_axis("concat", axis, parts[0].ndim))


@hinted
def stack(arrays: Sequence[Any], /, axis: int = 0) -> Tensor:
    """Tensors of one shape joined along a new axis.

    >>> froog.stack([[1, 2], [3, 4]], axis=1).tolist()
    [[1, 3], [2, 4]]
    """
    parts = _joinable("stack", arrays)
    shape = parts[0].shape
    for x in parts:
        if x.shape != shape:
            raise ValueError(f"stack: shapes {shape} and {x.shape} differ; concat joins unequal tensors")
    axis = one_axis("stack", axis, len(shape) + 1)
    return P.concat(*(P.reshape(x, shape=(*shape[:axis], 1, *shape[axis:])) for x in parts), axis=axis)


def _cut(x: Tensor, axis: int, sizes: Sequence[int], drop_axis: bool = False) -> list[Tensor]:
    """Consecutive pieces that cover `x`. Their gradient is one concat, however many they are."""
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    starts = itertools.accumulate(sizes, initial=0)
    pieces = [P.slice_axis(x, axis, start, size) for start, size in zip(starts, sizes)]
    if drop_axis:
        pieces = [P.reshape(piece, shape=before + after) for piece in pieces]

    def pullback(gradients: list[Tensor | None]) -> Tensor:
        some = next(g for g in gradients if g is not None)
        full = [(*before, size, *after) for size in sizes]
        parts = [some._filled(0, s) if g is None else reshaped(g, s) for g, s in zip(gradients, full)]
        return P.concat(*parts, axis=axis)

    return autograd.attach(pieces, [x], pullback)


@hinted
def split(x: Any, /, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """`x` cut along `axis`, as in NumPy: into a number of equal pieces, or at a list of positions.

    >>> [piece.tolist() for piece in froog.split([1, 2, 3, 4], [1, 3])]
    [[1], [2, 3], [4]]
    """
    x = tensor("split", x)
    axis = one_axis("split", axis, x.ndim)
    size, cuts = x.shape[axis], integers("split", indices_or_sections)
    if not np.iterable(indices_or_sections):
        if cuts[0] < 1 or size % cuts[0]:
            raise ValueError(f"split: axis {axis} of shape {x.shape} does not make {cuts[0]} equal pieces")
        return _cut(x, axis, [size // cuts[0]] * cuts[0])
    edges = [0, *(slice(cut).indices(size)[1] for cut in cuts), size]
    if edges != sorted(edges):
        raise ValueError(f"split: the positions {cuts} must not decrease; they are not sizes")
    return _cut(x, axis, [end - start for start, end in itertools.pairwise(edges)])


@hinted
def unstack(x: Any, /, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices of `x` along `axis`, each without that axis.

    >>> [row.tolist() for row in froog.unstack([[1, 2], [3, 4]], axis=1)]
    [[1, 3], [2, 4]]
    """
    x = tensor("unstack", x)
    axis = one_axis("unstack", axis, x.ndim)
    return tuple(_cut(x, axis, [1] * x.shape[axis], drop_axis=True))


@hinted
def flip(x: Any, /, axis: Axes = None) -> Tensor:
    """`x` backward along `axis`, by default along all. The shape stays.

    >>> froog.flip([1, 2, 3]).tolist()
    [3, 2, 1]
    """
    x = tensor("flip", x)
    axes = [i for i in listed_axes("flip", axis, x.ndim) if x.shape[i]]
    starts = tuple(size - 1 if i in axes else 0 for i, size in enumerate(x.shape))
    return P.slice(
        x, starts=starts, steps=tuple(-1 if i in axes else 1 for i in range(x.ndim)), shape=x.shape
    )


@hinted
def roll(x: Any, /, shift: int | Sequence[int], axis: Axes = None) -> Tensor:
    """`x` shifted along `axis`, or as if flat; what leaves one end enters the other. The shape stays.

    >>> froog.roll([1, 2, 3], 1).tolist()
    [3, 1, 2]
    """
    x = tensor("roll", x)._alias()
    if axis is None:
        return reshaped(roll(flatten(x), shift, 0), x.shape)
    shifts, axes = integers("roll", shift), integers("roll", axis)
    if len(shifts) not in (1, len(axes)):
        raise ValueError(f"roll: {len(shifts)} shifts do not match {len(axes)} axes")
    for step, along in zip(itertools.cycle(shifts), axes):
        along = one_axis("roll", along, x.ndim)
        if (size := x.shape[along]) and (step := step % size):
            x = P.concat(*_cut(x, along, [size - step, step])[::-1], axis=along)
    return x


@hinted
def tile(x: Any, /, repetitions: int | Sequence[int]) -> Tensor:
    """Copies of `x` side by side: each of the last axes grows by its factor in `repetitions`.

    >>> froog.tile([1, 2], (2, 2)).tolist()
    [[1, 2, 1, 2], [1, 2, 1, 2]]
    """
    x, counts = tensor("tile", x), as_shape("tile", repetitions)
    pairs = list(itertools.zip_longest(counts[::-1], x.shape[::-1], fillvalue=1))[::-1]
    spaced = P.reshape(x, shape=tuple(n for _, size in pairs for n in (1, size)))
    return P.reshape(spread(spaced, sum(pairs, ())), shape=tuple(count * size for count, size in pairs))


@hinted
def repeat(x: Any, /, repeats: Any, axis: int | None = None) -> Tensor:
    """Each slice along `axis` (or each value, flat) `repeats` times: one count, or one for each.

    >>> froog.repeat([1, 2], 2).tolist(), froog.repeat([1, 2], [0, 3]).tolist()
    ([1, 1, 2, 2], [2, 2, 2])
    """
    x = tensor("repeat", x)
    if axis is None:
        x, axis = flatten(x), 0
    axis = one_axis("repeat", axis, x.ndim)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    counts = np.asarray(host_values("repeat", repeats) if isinstance(repeats, tensors.Tensor) else repeats)
    if counts.dtype.kind not in "iu" or not broadcasts(counts.shape, (size,)) or (counts < 0).any():
        raise ValueError(
            f"repeat: expected one count or {size} of them, whole and not negative, not {counts}"
        )
    if counts.size != 1:
        return x.take(np.repeat(np.arange(size), counts), axis=axis)
    copies = spread(P.reshape(x, shape=(*before, size, 1, *after)), (*before, size, counts.item(), *after))
    return P.reshape(copies, shape=(*before, size * counts.item(), *after))


def pad(x: Any, /, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Tensor:
    """`x` with a border, as in NumPy: `pad_width` is a number, (before, after), or such a pair for each
    axis. The modes are "constant", "edge", "reflect", "symmetric" and "wrap".

    >>> froog.pad([1, 2, 3], (2, 1), mode="reflect").tolist()
    [3, 2, 1, 2, 3, 2]
    """
    x, given = tensor("pad", x), np.asarray(pad_width)
    if given.dtype.kind not in "iu" or not broadcasts(given.shape, (x.ndim, 2)) or (given < 0).any():
        raise ValueError(
            f"pad: {pad_width} does not fit shape {x.shape}; give (before, after) for each axis, from 0 up"
        )
    widths = np.broadcast_to(given, (x.ndim, 2)).tolist()
    if mode == "constant":
        shape = tuple(size + before + after for size, (before, after) in zip(x.shape, widths))
        cells = {"starts": tuple(before for before, _ in widths), "steps": (1,) * x.ndim, "shape": shape}
        if isinstance(constant_values, (int, float)):
            return P.pad(x, **cells, value=constant_values)
        inside = P.pad(x._scalar(True, dtypes.boolean)._filled(True, x.shape), **cells, value=False)
        if (fill := tensor("pad", constant_values, x.device)).ndim:
            raise ValueError(f"pad: constant_values must be one number, not of shape {fill.shape}")
        return P.where(inside, P.pad(x, **cells, value=0), cast(fill, x.dtype))
    if mode not in ("edge", "reflect", "symmetric", "wrap"):
        raise ValueError(f"pad: unknown mode {mode!r}; use constant, edge, reflect, symmetric or wrap")
    for axis, width in enumerate(widths):
        if any(width):
            x = x.take(np.pad(np.arange(x.shape[axis]), width, mode), axis=axis)  # type: ignore[call-overload]
    return x._alias()


@hinted
def diff(x: Any, /, axis: int = -1, n: int = 1, *, prepend: Any = None, append: Any = None) -> Tensor:
    """Differences of neighbours along `axis`, taken `n` times; each time shortens it by one.

    >>> froog.diff([1, 4, 9], prepend=0).tolist()
    [1, 3, 5]
    """
    x = tensor("diff", x)
    axis = one_axis("diff", axis, x.ndim)
    if n < 0:
        raise ValueError(f"diff: n cannot be negative, as {n} is")
    parts = promoted("diff", *(part for part in (prepend, x, append) if part is not None))
    edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    x = P.concat(*(part if part.ndim else spread(part, edge) for part in parts), axis=axis)
    for _ in range(min(n, x.shape[axis])):
        later, earlier = (P.slice_axis(x, axis, start, x.shape[axis] - 1) for start in (1, 0))
        x = later != earlier if x.dtype == dtypes.boolean else later - earlier
    return x


def _diagonal_numbers(name: str, x: Tensor) -> Tensor:
    if x.ndim < 2:
        raise ValueError(f"{name}: expected at least two axes, not shape {x.shape}")
    rows, columns = (P.iota(x._scalar(0, dtypes.int32), shape=(size,)) for size in x.shape[-2:])
    return columns - P.reshape(rows, shape=(rows.size, 1))


@hinted
def tril(x: Any, /, k: int = 0) -> Tensor:
    """Matrices (..., M, N) with zeros above diagonal `k`.

    >>> froog.tril([[1, 2], [3, 4]]).tolist()
    [[1, 0], [3, 4]]
    """
    x = tensor("tril", x)
    return P.where(_diagonal_numbers("tril", x) <= k, x, x._scalar(0))


@hinted
def triu(x: Any, /, k: int = 0) -> Tensor:
    """Matrices (..., M, N) with zeros below diagonal `k`.

    >>> froog.triu([[1, 2], [3, 4]]).tolist()
    [[1, 2], [0, 4]]
    """
    x = tensor("triu", x)
    return P.where(_diagonal_numbers("triu", x) >= k, x, x._scalar(0))
