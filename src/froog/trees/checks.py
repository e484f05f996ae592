"""Turning what users pass into arrays and numbers, or into a clear error."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np

from froog import Tensor

MOST_ROWS = 2**30  # a tree's nodes are numbered in 32 bits


def _array(value: Any, name: str) -> np.ndarray:
    if hasattr(value, "toarray"):
        raise TypeError(f"{name} is sparse, which is not supported; pass it through .toarray()")
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        return np.where(value.mask, np.nan if value.dtype.kind == "f" else None, value.data)  # type: ignore[arg-type]
    try:
        array = np.asarray(value.numpy() if isinstance(value, Tensor) else value)
    except ValueError:
        raise ValueError(f"{name} has rows of different lengths; fill the gaps with NaN") from None
    if array.dtype.kind == "c":
        raise ValueError(f"{name} is complex. Complex data not supported; pass its real and imaginary parts")
    return array


def is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ in ("NAType", "NaTType") or value != value


def floats(array: np.ndarray, name: str) -> np.ndarray:
    if array.dtype in (np.float32, np.float64):
        return array
    if array.dtype.kind in "mM":
        raise ValueError(f"{name} holds dates or durations; convert them to numbers")
    try:
        if array.dtype == object:
            array = np.where(np.frompyfunc(is_missing, 1, 1)(array), np.nan, array)
        return array.astype(np.float32 if array.itemsize <= 2 else np.float64)
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(
            f"{name} must hold numbers ({error}); for categories, pass a data frame or categorical_features"
        ) from None


def table(x: Any, name: str) -> np.ndarray:
    array = _array(x, name)
    if array.ndim and not len(array):
        raise ValueError(f"{name} has no rows; at least one is needed")
    if array.ndim != 2:
        raise ValueError(
            f"{name} must have the shape (rows, features), not {array.shape}. Reshape your data: "
            f"X.reshape(-1, 1) is one feature, and X.reshape(1, -1) is one row"
        )
    if not array.shape[1]:
        raise ValueError(f"{name} has 0 feature(s) (shape={array.shape}) while a minimum of 1 is required.")
    if len(array) > MOST_ROWS:
        raise ValueError(f"{name} has {len(array):,} rows; the limit is {MOST_ROWS:,}")
    return array


def column_names(x: Any) -> np.ndarray | None:
    names = list(getattr(x, "columns", ()))
    return np.array(names, object) if names and all(isinstance(name, str) for name in names) else None


def _column(values: Any, rows: int, name: str) -> np.ndarray:
    if values is None:
        raise ValueError(f"{name} is missing: fitting requires y to be passed, but the target y is None")
    array = _array(values, name)
    if array.shape not in ((rows,), (rows, 1)):
        raise ValueError(
            f"{name} must have one value for each of the {rows} rows, not the shape {array.shape}"
        )
    return array.reshape(rows)


def _refuse(bad: np.ndarray, name: str, what: str) -> None:
    if bad.any():
        raise ValueError(
            f"{name} has {what} in {bad.sum()} rows, first in row {bad.argmax()}; drop or fix them"
        )


def targets(y: Any, rows: int, name: str) -> np.ndarray:
    array = floats(_column(y, rows, name), name).astype(np.float64)
    _refuse(~np.isfinite(array), name, "NaN or infinity")
    _refuse(np.abs(array) > 1e100, name, "a size above 1e100")  # their squares are summed
    return array


def labels(y: Any, rows: int, name: str) -> np.ndarray:
    array = _column(y, rows, name)
    # NumPy spells a NaN in a list of strings as "nan", which would pass for a class.
    loose = np.array(y, object).reshape(rows) if isinstance(y, (list, tuple)) else array
    if loose.dtype == object:
        _refuse(np.array([is_missing(label) for label in loose]), name, "NaN or None")
        if len({isinstance(label, str) for label in loose}) > 1:
            raise ValueError(f"{name} mixes strings with other labels; convert them to one type")
    if array.dtype.kind == "f":
        _refuse(~np.isfinite(array), name, "NaN or infinity")
        if (array % 1).any():
            raise ValueError(f"{name} is continuous, not a set of class labels; use a regressor")
    return array


def weights(weight: Any, rows: int, name: str) -> np.ndarray:
    if weight is None:
        return np.ones(rows)
    array = targets(np.full(rows, weight) if isinstance(weight, numbers.Real) else weight, rows, name)
    _refuse(array < 0, name, "a negative weight")
    if not array.any():
        raise ValueError(f"{name} is zero in all rows; at least one weight must be positive")
    return array


def is_whole(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def whole(name: str, value: Any, low: int, high: float = math.inf) -> int:
    if not (is_whole(value) and low <= value <= high):
        limits = f"at least {low}" if high == math.inf else f"from {low} to {high}"
        raise ValueError(f"{name} must be a whole number, {limits}, not {value!r}")
    return min(int(value), 2 * MOST_ROWS)


def number(name: str, value: Any, positive: bool = False) -> float:
    if not (isinstance(value, (int, float, np.number)) and 0 <= value < math.inf) or (positive and not value):
        raise ValueError(f"{name} must be a number {'above' if positive else 'of at least'} 0, not {value!r}")
    return float(value)


def portion(name: str, value: Any, total: int, low: int = 1, high: float = math.inf, up: bool = True) -> int:
    """A whole number as it is, or a float as a share of `total`, rounded `up` or down."""
    if is_whole(value):
        return whole(name, value, low, high)
    if not (isinstance(value, (float, np.floating)) and 0 < value <= 1):
        raise ValueError(f"{name} must be a whole number, or a share above 0 and at most 1, not {value!r}")
    return max(low, (math.ceil if up else math.floor)(float(value) * total))


def generator(name: str, state: Any) -> np.random.Generator:
    if isinstance(state, np.random.Generator):
        return state
    if state is None or isinstance(state, np.random.RandomState):
        return np.random.default_rng((state or np.random).randint(2**31 - 1, size=4))
    if not (is_whole(state) and state >= 0):
        raise ValueError(f"{name} must be None, a whole number from 0, or a NumPy generator, not {state!r}")
    return np.random.default_rng(state)
