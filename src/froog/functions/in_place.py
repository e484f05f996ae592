"""Eager `x[index] = values` on the CPU, without a copy of `x`.

An update must not change what shares the tensor's old buffer: another tensor, a gradient rule, a user's
array. Where nothing does, nobody can tell a write in place from a new buffer.
"""

from __future__ import annotations

import operator
import sys
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

import froog.core.tensor as tensors
from froog.core import autograd
from froog.core import primitives as P
from froog.core.dispatch import Mode, context
from froog.functions import indexing

if TYPE_CHECKING:
    from froog.core.tensor import Tensor


def _references(x: Any) -> set[int]:
    """The reference counts of the buffer and of the arrays that it is a view of; 0 for foreign memory."""
    array, counts = x._buffer, set()
    while type(array) is np.ndarray:
        counts.add(sys.getrefcount(array))
        array = array.base
    return counts if array is None else {0}


_UNSHARED = _references(SimpleNamespace(_buffer=np.empty(1)))  # measured, since it depends on the Python


def _fixed(item: Any) -> Any:
    """A part of a key in NumPy's terms, safe from later changes, since the gradient needs it again."""
    item = indexing.key_part(item)
    if type(item) is slice:
        return slice(*(n if n is None else operator.index(n) for n in (item.start, item.stop, item.step)))
    return np.array(item) if hasattr(item, "dtype") else item


def written(x: Tensor, index: Any, values: Any) -> Tensor:
    """`indexing.written`, for a caller that will give `x` the result."""
    if type(context.mode) is not Mode or type(x._buffer) is not np.ndarray:
        return indexing.written(x, index, values)
    key = tuple(map(_fixed, index if isinstance(index, tuple) else (index,)))
    key = key if any(item is ... for item in key) else (*key, ...)
    values = indexing.values_for(x, values)
    parents = [x._node, values._node] if context.recording else []
    if any(parents[1:]) and any(type(item) is np.ndarray for item in key):
        return indexing.written(x, index, values)  # of values for one cell, only the last gets a gradient

    is_ours = _references(x) == _UNSHARED and x._buffer.flags.writeable
    buffer = x._buffer.view() if is_ours else x._buffer.copy()  # a new object tells `jit` of the change
    try:
        buffer[key] = values._buffer
    except (IndexError, TypeError, ValueError):  # NumPy checks before it writes
        return indexing.written(x, index, values)  # says what is wrong in froog's terms
    if not any(parents):
        return tensors.wrap(buffer)
    shape = values.shape

    def to_values(g: Tensor) -> Tensor:
        region = indexing.read(g, key)
        return P.sum_to(P.reshape(region, shape=(1,) * (len(shape) - region.ndim) + region.shape), shape)

    pullbacks: Any = [parents[0] and (lambda g: indexing.written(g, key, 0)), parents[1] and to_values]
    return tensors.wrap(buffer)._own(autograd.Node(parents, pullbacks, x.shape))
