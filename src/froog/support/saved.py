"""Taking values out of a saved state, which may be damaged or of another kind. Internal.

Each function raises a ValueError that names the entry. `refused_as` adds who was reading.
"""

from __future__ import annotations

import math
import reprlib
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

_LARGEST = 2**53  # of a count; beyond it floats skip whole numbers


@contextmanager
def refused_as(reader: str, advice: str = "Nothing has changed") -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{reader}: {error}. {advice}") from None


def misfit(key: Any, wanted: str, value: Any) -> ValueError:
    return ValueError(f"{key!r} should be {wanted}, not {reprlib.repr(value)}")


def entry(state: Any, key: Any, *kinds: type) -> Any:
    """`state[key]`, which is of one of the `kinds`, if any are given."""
    if not isinstance(state, Mapping):
        raise ValueError(f"expected a dict with {key!r}, as `state_dict()` gives, not {reprlib.repr(state)}")
    if key not in state:
        raise ValueError(f"{key!r} is missing, so the state is damaged or of another kind")
    if kinds and not isinstance(state[key], kinds):
        raise misfit(key, f"a {kinds[0].__name__}", state[key])
    return state[key]


def number(state: Any, key: Any, low: float = 0, high: float = sys.float_info.max) -> Any:
    return as_number(key, entry(state, key), low, high)


def as_number(key: Any, value: Any, low: float = 0, high: float = sys.float_info.max) -> Any:
    """A Python number. PyTorch saves some as tensors."""
    plain = value.item() if math.prod(getattr(value, "shape", [0])) == 1 else value
    too_long = isinstance(plain, int) and abs(plain) > sys.float_info.max
    if not isinstance(plain, (int, float)) or too_long or not low <= plain <= high:
        span = f"from {low} to {high}" if high < sys.float_info.max else f"of at least {low}"
        raise misfit(key, f"a number {span}", value)
    return plain


def whole(state: Any, key: Any, low: int = 0, high: float = _LARGEST) -> int:
    if (value := number(state, key, low, high)) % 1 != 0:
        raise misfit(key, "a whole number", value)
    return int(value)


def array(state: Any, key: Any, dtype: Any, ndim: int = 1) -> np.ndarray:
    value = entry(state, key)
    if not isinstance(value, np.ndarray) or (value.dtype, value.ndim) != (dtype, ndim):
        raise misfit(key, f"a {ndim}-dimensional array of {np.dtype(dtype)}", value)
    return value


def check_version(state: Any, key: str, known: int) -> None:
    """`known` is the latest version. Every earlier one is read too."""
    if not 1 <= (version := whole(state, key)) <= known:
        raise ValueError(f"its format has version {version}, not {known}; upgrade froog to read it")
