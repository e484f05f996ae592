"""NumPy's indexing, for reads and writes.

A key is taken in two steps. Integers, slices and None select a region. Arrays then pick cells from it,
through one gather or scatter along the axes that they index, flattened into one.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

import froog.core.tensor as tensors
from froog.core import devices, dtypes, shapes
from froog.core import primitives as P
from froog.core.shapes import Shape
from froog.functions import manipulation, promotion
from froog.functions.arguments import broadcasts, cast, host_values, one_axis, reshaped, spread, tensor
from froog.functions.spellings import hinted

if TYPE_CHECKING:
    from froog.core.tensor import Tensor


def key_part(item: Any) -> Any:
    """One part of a key as None, Ellipsis, a slice, an int, or an array or tensor of integers or booleans."""
    if item is None or item is ... or type(item) in (int, slice):
        return item
    if isinstance(item, np.integer):
        return int(item)
    if isinstance(item, (list, tuple)) and any(isinstance(part, tensors.Tensor) for part in item):
        item = manipulation.stack(item)
    index = item if isinstance(item, tensors.Tensor) else np.asarray(item)
    if isinstance(item, (list, tuple, range)) and not index.size:
        return index.astype(dtypes.int64)
    if index.dtype.kind not in "biu":
        raise IndexError(
            f"an index must be an integer, a slice, None, ... or an array of integers or booleans, not "
            f"{type(item).__name__} of {index.dtype}; froog.asarray([1, 2]) makes an integer tensor"
        )
    return index


def _is_array(item: Any) -> bool:
    return hasattr(item, "dtype")


def _width(item: Any) -> int:
    """How many axes of the tensor this part of a key uses up."""
    if item is None or item is ...:
        return 0
    return item.ndim if _is_array(item) and item.dtype.kind == "b" else 1


class _Key:
    """A key, worked out for a tensor of the shape `whole`."""

    def __init__(self, key: Any, whole: Shape) -> None:
        items = [key_part(item) for item in (key if isinstance(key, tuple) else (key,))]
        spare, ellipses = len(whole) - sum(map(_width, items)), sum(item is ... for item in items)
        if spare < 0:
            raise IndexError(f"too many indices: {len(whole) - spare} for a tensor of shape {whole}")
        if ellipses > 1:
            raise IndexError("an index can hold only one ellipsis (...)")
        self.whole = whole
        self.cells: list[range] = []  # the region, on each axis of the tensor
        self.shape: Shape = ()  # of the region, without the axes of integers and with those of None
        self.arrays: list[Any] = []
        self.axes: list[int] = []  # of the region, that the arrays index
        for item in items if ellipses else [*items, ...]:
            if item is ...:
                self._keep(spare)
            else:
                self._add(item)
        # NumPy puts the picked cells first, unless all arrays and integers stand side by side.
        picking = [i for i, item in enumerate(items) if type(item) is int or _is_array(item)]
        self.picked_first = bool(picking) and picking[-1] - picking[0] >= len(picking)

    def _keep(self, count: int) -> Shape:
        sizes = self.whole[len(self.cells) :][:count]
        self.cells += map(range, sizes)
        self.shape += sizes
        return sizes

    def _add(self, item: Any) -> None:
        axis = len(self.cells)
        if item is None:
            self.shape += (1,)
        elif type(item) is slice:
            cells = range(self.whole[axis])[item]
            self.cells.append(
                cells if len(cells) > 1 else range(cells[0], cells[0] + 1) if cells else range(0)
            )
            self.shape += (len(cells),)
        elif type(item) is int:
            if not -(size := self.whole[axis]) <= item < size:
                raise IndexError(f"index {item} is out of range for axis {axis} of shape {self.whole}")
            self.cells.append(range(item % size, item % size + 1))
        elif not (width := _width(item)):  # a lone boolean is a mask over a new axis
            self.axes.append(len(self.shape))
            self.arrays.append(item.reshape(1))
            self.shape += (1,)
        else:
            self.axes += range(len(self.shape), len(self.shape) + width)
            self.arrays.append(item)
            if self._keep(width) != item.shape and item.dtype.kind == "b":
                raise IndexError(
                    f"a mask of shape {item.shape} does not fit shape {self.whole} at axis {axis}"
                )

    def _slicing(self) -> tuple[dict[str, Shape], Shape]:
        starts, steps = tuple(cells.start for cells in self.cells), tuple(cells.step for cells in self.cells)
        return {"starts": starts, "steps": steps}, tuple(map(len, self.cells))

    def _is_whole(self) -> bool:
        return self.cells == list(map(range, self.whole))

    def region(self, x: Tensor) -> Tensor:
        where, counts = self._slicing()
        return reshaped(x if self._is_whole() else P.slice(x, **where, shape=counts), self.shape)

    def with_region(self, x: Tensor, region: Tensor) -> Tensor:
        where, counts = self._slicing()
        if self._is_whole():
            return reshaped(region, counts)
        # The mask needs extent only on the axes that the region does not span.
        partial = [count != size for count, size in zip(counts, self.whole)]
        inside = x._scalar(True, dtypes.boolean)._filled(
            True, tuple(n if p else 1 for n, p in zip(counts, partial))
        )
        mask = P.pad(
            inside,
            starts=tuple(start if p else 0 for start, p in zip(where["starts"], partial)),
            steps=tuple(step if p else 1 for step, p in zip(where["steps"], partial)),
            shape=tuple(size if p else 1 for size, p in zip(self.whole, partial)),
            value=False,
        )
        return P.where(mask, P.pad(reshaped(region, counts), **where, shape=self.whole, value=0), x)


class _Picks:
    """The cells that a key's arrays pick from its region, which is seen as (*before, cells, *after)."""

    def __init__(self, key: _Key) -> None:
        self.key, self.axis = key, key.axes[0]
        self.together = list(range(self.axis, self.axis + len(key.axes)))
        self.sizes = tuple(key.shape[axis] for axis in key.axes)
        others = tuple(size for axis, size in enumerate(key.shape) if axis not in key.axes)
        self.before, self.after = others[: self.axis], others[self.axis :]

    def flatten(self, region: Tensor) -> Tensor:
        if self.key.axes != self.together:
            region = manipulation.moveaxis(region, self.key.axes, self.together)
        return reshaped(region, (*self.before, math.prod(self.sizes), *self.after))

    def unflatten(self, flat: Tensor) -> Tensor:
        region = reshaped(flat, self.before + self.sizes + self.after)
        if self.key.axes != self.together:
            region = manipulation.moveaxis(region, self.together, self.key.axes)
        return region

    def index(self, device: str) -> tuple[Tensor, Shape]:
        """The index for gather or scatter, and the shape that the arrays broadcast to."""
        arrays: list[Any] = []
        for array in self.key.arrays:
            if array.dtype.kind != "b":
                arrays.append(array)
            else:
                is_tensor = isinstance(array, tensors.Tensor)
                arrays += np.nonzero(host_values("indexing with a mask", array) if is_tensor else array)
        try:
            picked = shapes.common("indexing", *(array.shape for array in arrays))
        except ValueError as error:
            raise IndexError(str(error)) from None
        flat = checked(arrays[0], self.sizes[0], device)
        for array, size in zip(arrays[1:], self.sizes[1:]):
            flat = flat * size + checked(array, size, device)
        line = reshaped(flat, (flat.size,) + (1,) * len(self.after))
        return spread(line, (*self.before, flat.size, *self.after)), picked

    def result_shape(self, picked: Shape) -> Shape:
        return (
            picked + self.before + self.after if self.key.picked_first else self.before + picked + self.after
        )

    def to_result(self, cells: Tensor, picked: Shape) -> Tensor:
        if self.key.picked_first:
            cells = manipulation.moveaxis(cells, self.axis, 0)
        return reshaped(cells, self.result_shape(picked))

    def from_result(self, values: Tensor, picked: Shape) -> Tensor:
        values, count = _fitted(values, self.result_shape(picked)), math.prod(picked)
        if self.key.picked_first:
            return manipulation.moveaxis(reshaped(values, (count, *self.before, *self.after)), 0, self.axis)
        return reshaped(values, (*self.before, count, *self.after))


def _on_device(index: Any, device: str) -> Tensor:
    """Indices may come from the host, as in PyTorch."""
    index = tensor("indexing", index, device)
    return index.to(device) if index.device == "cpu" != device else index


def checked(index: Any, size: int, device: str) -> Tensor:
    return P.check_index(cast(_on_device(index, device), dtypes.int64), size=size, what="index")


def _trimmed(shape: Shape, ndim: int) -> Shape:
    while len(shape) > ndim and shape[0] == 1:
        shape = shape[1:]
    return shape


def _fitted(values: Tensor, shape: Shape) -> Tensor:
    if not broadcasts(trimmed := _trimmed(values.shape, len(shape)), shape):
        raise ValueError(f"indexing: values of shape {values.shape} do not fit a selection of shape {shape}")
    return spread(reshaped(values, trimmed), shape)


def _read_plainly(x: Tensor, items: tuple[Any, ...]) -> Tensor | None:
    """A short cut for the commonest keys, of integers and slices only. None leaves the key to `_Key`."""
    whole = x.shape
    if len(items) > len(whole):
        return None
    starts, steps, counts, kept = [0] * len(whole), [1] * len(whole), list(whole), []
    for axis, item in enumerate(items):
        size = whole[axis]
        if type(item) is int and -size <= item < size:
            starts[axis], counts[axis] = item % size, 1
        elif type(item) is slice and len(cells := range(size)[item]) > 1:
            starts[axis], steps[axis], counts[axis] = cells.start, cells.step, len(cells)
            kept.append(len(cells))
        else:
            return None
    region = P.slice(x, starts=tuple(starts), steps=tuple(steps), shape=tuple(counts))
    return reshaped(region, (*kept, *whole[len(items) :]))


def read(x: Tensor, index: Any) -> Tensor:
    if (plain := _read_plainly(x, index if type(index) is tuple else (index,))) is not None:
        return plain
    key = _Key(index, x.shape)
    region = key.region(x)
    if not key.arrays:
        return x._alias() if region is x else region
    picks = _Picks(key)
    cells, picked = picks.index(x.device)
    return picks.to_result(P.gather(picks.flatten(region), cells, axis=picks.axis), picked)


def values_for(x: Tensor, values: Any) -> Tensor:
    if isinstance(values, tensors.Tensor):
        values = cast(values, x.dtype)
    else:
        promotion.result_type("indexing", values)  # refuses what is not numbers
        values = x._scalar(values if hasattr(values, "_as_tensor") else np.array(values, x.dtype))
    if values.device != x.device:
        raise devices.DeviceError(f"indexing: the tensor is on {x.device} and the values on {values.device}")
    return values


def written(x: Tensor, index: Any, values: Any) -> Tensor:
    """What `x` becomes through `x[index] = values`."""
    key, values = _Key(index, x.shape), values_for(x, values)
    if not key.arrays:
        return key.with_region(x, _fitted(values, key.shape))._alias()
    picks, mask = _Picks(key), key.arrays[0]
    flat, one_pick = picks.flatten(key.region(x)), picks.result_shape((1,))
    if (
        len(key.arrays) == 1
        and mask.dtype.kind == "b"
        and broadcasts(_trimmed(values.shape, len(one_pick)), one_pick)
    ):
        # Every pick gets the same values, so their number need not be known.
        mask = reshaped(_on_device(mask, x.device), (mask.size,) + (1,) * len(picks.after))
        flat = P.where(mask, picks.from_result(values, (1,)), flat)
    else:
        cells, picked = picks.index(x.device)
        flat = P.scatter(flat, cells, picks.from_result(values, picked), axis=picks.axis, add=False)
    return key.with_region(x, picks.unflatten(flat))


def whole_numbers(name: str, indices: Any) -> Any:
    index = key_part(np.asarray(indices) if isinstance(indices, (int, np.integer)) else indices)
    if not _is_array(index) or index.dtype.kind == "b":
        raise IndexError(f"{name}: the indices must be integers; for a mask, write x[mask]")
    return index


@hinted
def take(x: Any, indices: Any, /, axis: int | None = None) -> Tensor:
    """The slices at `indices`, whose shape takes the place of `axis`. Without an axis, `x` counts as flat.

    >>> froog.take([[1, 2], [3, 4]], [1, 1, 0], axis=1).tolist()
    [[2, 2, 1], [4, 4, 3]]
    """
    x = tensor("take", x)
    if axis is None:
        x, axis = manipulation.flatten(x), 0
    return read(x, (slice(None),) * one_axis("take", axis, x.ndim) + (whole_numbers("take", indices),))


@hinted
def take_along_axis(x: Any, indices: Any, /, axis: int = -1) -> Tensor:
    """For each cell of `indices`, the value at that position along `axis`. The other axes broadcast.

    >>> froog.take_along_axis([[1, 2], [3, 4]], [[1], [0]], axis=1).tolist()
    [[2], [3]]
    """
    x, index = tensor("take_along_axis", x), whole_numbers("take_along_axis", indices)
    axis = one_axis("take_along_axis", axis, x.ndim)
    if index.ndim != x.ndim:
        raise ValueError(f"take_along_axis: shapes {x.shape} and {index.shape} need equally many axes")
    others = shapes.common("take_along_axis", *(t.shape[:axis] + t.shape[axis + 1 :] for t in (x, index)))
    index = checked(index, x.shape[axis], x.device)
    return P.gather(
        *(spread(t, (*others[:axis], t.shape[axis], *others[axis:])) for t in (x, index)), axis=axis
    )
