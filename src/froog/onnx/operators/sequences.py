"""Sequences, which are Python's lists, and optional values, which may be None."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import froog
from froog.core.tensor import Tensor
from froog.onnx.operators import movement
from froog.onnx.operators.table import operator
from froog.onnx.values import Array, Value, as_tensor


@operator("SequenceConstruct")
@operator("SequenceEmpty")
def construct(*items: Value, dtype: int = 1) -> list[Value]:
    return list(items)


@operator("SequenceLength")
def length(sequence: Value) -> Array:
    return np.array(len(sequence), np.int64)


@operator("SequenceAt")
def item_at(sequence: Value, position: int) -> Value:
    return sequence[position]


@operator("SequenceInsert")
def insert(sequence: Value, item: Value, position: int | None = None) -> list[Value]:
    position = len(sequence) if position is None else position
    if abs(position) > len(sequence):
        raise IndexError(f"position {position} is outside a sequence of {len(sequence)}")
    return [*sequence[:position], item, *sequence[position:]]


@operator("SequenceErase")
def erase(sequence: Value, position: int = -1) -> list[Value]:
    rest = list(sequence)
    del rest[position]
    return rest


@operator("SequenceMap", folds=False)
def map_over(sequence: Value, *others: Value, body: Callable[..., Any], outputs: int) -> tuple[Value, ...]:
    columns = [x if isinstance(x, list) else [x] * len(sequence) for x in others]
    results = [body(*row) for row in zip(sequence, *columns, strict=True)]
    return tuple([row[i] for row in results] for i in range(outputs))


@operator("SplitToSequence")
def split(x: Tensor, split: Array | None = None, *, axis: int = 0, keepdims: int = 1) -> list[Tensor]:
    if split is None and not keepdims:
        return list(froog.unstack(x, axis))
    if split is not None and split.ndim:
        return list(movement.split(x, tuple(split.tolist()), axis=axis, outputs=split.size))
    size = 1 if split is None else int(split)
    return list(froog.split(x, list(range(size, x.shape[axis], size)), axis))


@operator("ConcatFromSequence")
def concat(sequence: Value, *, axis: int, new_axis: int = 0, device: str) -> Tensor:
    return (froog.stack if new_axis else froog.concat)([as_tensor(x, device) for x in sequence], axis)


@operator("Optional")
@operator("OptionalGetElement")
def optional(x: Value = None, *, type: Any = None) -> Value:
    return x


@operator("OptionalHasElement")
def has_element(x: Value = None) -> Array:
    return np.array(x is not None)
