"""Operators that make tensors, view them, or pick and place their cells."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import froog
from froog import Tensor
from froog.core import primitives as P
from froog.core.dtypes import DType
from froog.functions import indexing
from froog.functions.arguments import cast, one_axis, wide
from froog.nn import functional as F


def _full(shape: Sequence[int], value: Any = 0, *, dtype: DType, device: str) -> Tensor:
    return froog.full(tuple(shape), value, dtype, device=device)


def _arange(start: Any, stop: Any = None, step: Any = 1, *, dtype: DType, device: str) -> Tensor:
    if dtype.kind in "iu" and (start % 1 or step % 1):
        raise NotImplementedError("fractions that become integers")
    return froog.arange(start, stop, step, dtype=dtype, device=device)


def _expand(x: Tensor, shape: Sequence[int]) -> Tensor:
    return froog.broadcast_to(
        x, tuple(x.shape[i - len(shape)] if n == -1 else n for i, n in enumerate(shape))
    )


def _squeeze(x: Tensor, dims: Any = None) -> Tensor:
    axes = range(x.ndim) if dims is None or not x.ndim else [dims] if isinstance(dims, int) else dims
    return froog.squeeze(x, tuple(axis for axis in axes if x.shape[axis] == 1))


def _on(x: Tensor, dim: int, *key: Any) -> tuple[Any, ...]:
    """The key for one integer, or for the bounds of a slice, on axis `dim`."""
    return *[slice(None)] * one_axis("slice", dim, x.ndim), key[0] if len(key) == 1 else slice(*key)


def _split(x: Tensor, sizes: Sequence[int], dim: int) -> list[Tensor]:
    return [x[_on(x, dim, *ends)] for ends in itertools.pairwise([0, *itertools.accumulate(sizes)])]


def _diagonal(x: Tensor, offset: int, first: int, second: int) -> Tensor:
    x = froog.moveaxis(x, (first, second), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
    side = min(x.shape[-2:])
    return x[..., :side, :side].reshape((*x.shape[:-2], side * side))[..., :: side + 1]


def _unfold(x: Tensor, dim: int, size: int, step: int) -> Tensor:
    windows = P.windows(froog.moveaxis(x, dim, -1), size=(size,), stride=(step,))
    return froog.moveaxis(windows, -2, dim % x.ndim)


def _cat(parts: Sequence[Tensor], dim: int, *, dtype: DType) -> Tensor:
    """An empty vector may stand among tensors of any shape."""
    return froog.concat([cast(x, dtype) for x in [x for x in parts if x.shape != (0,)] or parts[:1]], dim)


def _checked(index: Tensor, size: int) -> Tensor:
    return P.check_index(cast(index, froog.int64), size=size, what="gather")  # negatives are errors


def _under(index: Tensor, axis: int | None = None) -> tuple[slice, ...]:
    """An index may be smaller than the tensors that go with it."""
    return tuple(slice(None if i == axis else size) for i, size in enumerate(index.shape))


def _gather(x: Tensor, dim: int, index: Tensor) -> Tensor:
    axis = one_axis("gather", dim, x.ndim)
    return P.gather(x[_under(index, axis)], _checked(index, x.shape[axis]), axis=axis)


def _scatter(x: Tensor, dim: int, index: Tensor, source: Any, add: bool = False) -> Tensor:
    axis = one_axis("scatter", dim, x.ndim)
    source = source[_under(index)] if isinstance(source, Tensor) else x._filled(source, index.shape)
    region = P.scatter(x[_under(index, axis)], _checked(index, x.shape[axis]), source, axis=axis, add=add)
    return indexing.written(x, _under(index, axis), region)


def _key(indices: Sequence[Tensor | None]) -> tuple[Any, ...]:
    if any(x is not None and x.dtype == froog.uint8 for x in indices):
        raise TypeError("PyTorch reads bytes as a mask")
    return tuple(slice(None) if x is None else x for x in indices)


def _index_put(x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool) -> Tensor:
    key, masked = _key(indices), any(i is not None and i.dtype == froog.bool for i in indices)
    if masked and (accumulate or values.size > 1 or sum(i is not None for i in indices) > 1):
        raise NotImplementedError("the number of cells depends on the mask's values")
    if not accumulate:
        return indexing.written(x, key, values)
    picked, put_back = froog.vjp(lambda x: x[key], wide(x))  # adding cells back is the gradient of picking
    return x + put_back(froog.broadcast_to(wide(values), picked.shape))[0]


def _embedding_backward(g: Tensor, indices: Tensor, count: int, padding: int, by_frequency: bool) -> Tensor:
    if by_frequency:
        raise NotImplementedError("scale_grad_by_freq")
    table = wide(g)._filled(0, (count, g.shape[-1]))
    return froog.vjp(lambda x: F.embedding(indices, x, None if padding < 0 else padding), table)[1](wide(g))[
        0
    ]


OPERATORS: dict[str, Callable[..., Any]] = {
    "full empty.memory_format zeros": _full,
    "ones": lambda shape, *, dtype, device: _full(shape, 1, dtype=dtype, device=device),
    "empty_strided empty_permuted": lambda shape, _, *, dtype, device: _full(
        shape, dtype=dtype, device=device
    ),
    "scalar_tensor": lambda value, *, dtype, device: _full((), value, dtype=dtype, device=device),
    "full_like empty_like zeros_like": lambda x, value=0, *, dtype: _full(
        x.shape, value, dtype=dtype, device=x.device
    ),
    "arange arange.start arange.start_step": _arange,
    "alias detach clone _to_copy lift_fresh_copy": lambda x: x,
    "copy": lambda x, source, _: froog.broadcast_to(source, x.shape),
    "view _unsafe_view": lambda x, shape: froog.reshape(x, tuple(shape)),
    "expand": _expand,
    "permute": lambda x, dims: froog.permute_dims(x, tuple(dims)),
    "t": lambda x: x.T if x.ndim == 2 else x,
    "transpose.int": lambda x, a, b: froog.swapaxes(x, a, b) if x.ndim else x,
    "squeeze squeeze.dim squeeze.dims": _squeeze,
    "unsqueeze": froog.expand_dims,
    "slice select.int": lambda x, *where: x[_on(x, *where)],
    "slice_scatter select_scatter": lambda x, source, *where: indexing.written(x, _on(x, *where), source),
    "split_with_sizes": _split,
    "unbind.int": froog.unstack,
    "diagonal": _diagonal,
    "unfold": _unfold,
    "cat": _cat,
    "flip": lambda x, dims: froog.flip(x, tuple(dims)),
    "roll": lambda x, shifts, dims: (
        froog.roll(x, tuple(shifts), tuple(dims)) if dims else froog.roll(x, *shifts)
    ),
    "repeat": lambda x, counts: froog.tile(x, tuple(counts)),
    "constant_pad_nd": lambda x, pad, value: F.pad(x, tuple(pad), value=value),
    "gather": _gather,
    "scatter.src scatter.value": _scatter,
    "scatter_add": lambda x, dim, index, source: _scatter(x, dim, index, source, add=True),
    "index": lambda x, indices: x[_key(indices)],
    "index_put": _index_put,
    "index_select": lambda x, dim, index: froog.take(x, _checked(index.reshape(-1), x.shape[dim]), dim),
    "embedding": lambda weight, indices, *_: F.embedding(indices, weight),
    "embedding_dense_backward": _embedding_backward,
}
