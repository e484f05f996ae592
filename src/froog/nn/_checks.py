"""Argument handling that the layers share."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from froog.core import dtypes
from froog.core.dispatch import context
from froog.core.shapes import Shape
from froog.core.tensor import Tensor, constant
from froog.functions.arguments import reshaped
from froog.functions.promotion import is_array, promoted

Size = int | Sequence[int]
_INTEGERS = int, numbers.Integral  # the first is far quicker to check


def sizes(name: str, what: str, value: Any, count: int, least: int = 1) -> Shape:
    """One integer for each of `count` axes."""
    if type(value) is int and value >= least:
        return (value,) * count
    values = tuple(value) if isinstance(value, (tuple, list)) else (value,)
    values = values * count if len(values) == 1 else values
    if len(values) != count or not all(isinstance(v, _INTEGERS) and int(v) >= least for v in values):
        raise ValueError(
            f"{name}: {what} must be an integer of at least {least}, or {count} of them: {value!r}"
        )
    return tuple(map(int, values))


def one_of(name: str, what: str, value: Any, *choices: Any) -> None:
    if value not in choices:
        raise ValueError(f"{name}: {what} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def probability(name: str, what: str, value: float) -> float:
    if not 0 <= value <= 1:
        raise ValueError(f"{name}: {what} must be between 0 and 1, not {value}")
    return value


def floats(name: str, *operands: Any) -> list[Any]:
    """Tensors and arrays as float tensors of one dtype. None stays None."""
    first = operands[0]
    alike = all(x is None or isinstance(x, Tensor) and x.dtype == first.dtype for x in operands)
    if alike and first is not None and dtypes.is_float(first.dtype):
        return list(operands)
    converted = iter(promoted(name, first, *(x for x in operands[1:] if x is not None), floating=True))
    return [None if x is None else next(converted) for x in operands]


def lowered(name: str, *operands: Any) -> list[Any]:
    """`floats`, with float32 operands in the type that `autocast` asks for."""
    low = context.autocast
    if low is None:
        return floats(name, *operands)
    if not all(
        x is None or isinstance(x, Tensor) and dtypes.is_float(x.dtype) and not is_array(x) for x in operands
    ):
        operands = tuple(floats(name, *operands))
    return floats(name, *(x.astype(low) if x is not None and x.dtype.itemsize <= 4 else x for x in operands))


def narrowed(result: Tensor, dtype: dtypes.DType) -> Tensor:
    """A result computed in float32, back in its input's type unless `autocast` is on."""
    return result if result.dtype == dtype or context.autocast is not None else result.astype(dtype)


def tensor_like(value: Any, like: Tensor) -> Tensor:
    """An array or a list as a constant on the device of `like`, keeping its dtype."""
    if isinstance(value, Tensor):
        return value
    array = np.asarray(value)
    return constant(array, dtypes.as_dtype(array.dtype), like.device)


def view(x: Tensor, *shape: int) -> Tensor:
    return reshaped(x, shape)


def expect_shape(name: str, what: str, x: Tensor | None, shape: Shape) -> None:
    if x is not None and x.shape != shape:
        raise ValueError(f"{name}: {what} must have shape {shape}, not {x.shape}")


def expect_spatial(name: str, x: Tensor, rank: int) -> None:
    if x.ndim not in (rank + 1, rank + 2):
        axes = ("L", "H, W", "D, H, W")[rank - 1]
        raise ValueError(f"{name}: the input must be (N, C, {axes}) or (C, {axes}), not {x.shape}")
