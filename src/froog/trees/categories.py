"""Columns of text or categories. Each value becomes a code, and one that has none counts as missing."""

from __future__ import annotations

import itertools
from collections import Counter
from typing import Any

import numpy as np

from froog.trees import checks
from froog.trees.layout import MISSING

Categories = dict[int, list[Any]]  # by column; a value's place in the list is its code


def _columns(X: Any, name: str) -> list[Any]:
    if hasattr(X, "iloc") and X.ndim == 2:
        return [column for _, column in X.items()]
    if hasattr(X, "columns"):
        return [X[label] for label in X.columns]
    # NumPy would turn the numbers in a list into text, if some of its items are.
    return list(checks.table(np.array(X, object) if isinstance(X, (list, tuple)) else X, name).T)


def _plain(value: Any) -> Any:
    """As a file can hold it. An interval or a date goes by its text."""
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, (str, int, float)) else str(value)


def _counted(column: Any, name: str) -> Counter[Any]:
    try:
        counts = Counter(np.asarray(column, object))
    except TypeError as error:
        raise TypeError(f"{name} must hold single values, such as text or numbers ({error})") from None
    return Counter({value: count for value, count in counts.items() if not checks.is_missing(value)})


def _is_categorical(column: Any) -> bool:
    if str(getattr(column, "dtype", "")).lower().startswith(("categor", "enum", "dictionary")):
        return True
    if (values := np.asarray(column)).dtype.kind not in "OSUT":
        return False
    try:
        checks.floats(values, "")  # numbers that were read as text stay numbers
    except (TypeError, ValueError):
        return any(isinstance(value, (str, bytes)) for value in values)
    return False


def _places(asked: Any, X: Any, count: int, name: str) -> list[int]:
    """The columns that `categorical_features` gives by name, by number, or as a mask."""
    given = np.asarray(asked).tolist()
    if isinstance(given, list) and given and all(isinstance(x, bool) for x in given):
        given = np.flatnonzero(given).tolist() if len(given) == count else None
    names = checks.column_names(X)
    known = {x: x for x in range(count)} | {x: i for i, x in enumerate(() if names is None else names)}
    if not isinstance(given, list) or not all(isinstance(x, (int, str)) and x in known for x in given):
        raise ValueError(
            f"{name} must be 'from_dtype', None, or a list of the names, numbers or mask of some of the "
            f"{count} columns, not {asked!r}"
        )
    return sorted({known[x] for x in given})


def find(X: Any, asked: Any, at: str) -> Categories:
    """The categories that get a code: the commonest, as many as there are bins."""
    by_dtype = isinstance(asked, str) and asked == "from_dtype"
    if asked is None or by_dtype and not hasattr(X, "columns"):
        return {}
    columns = _columns(X, f"{at} X")
    if by_dtype:
        places = [place for place, column in enumerate(columns) if _is_categorical(column)]
    else:
        places = _places(asked, X, len(columns), f"{at} categorical_features")
    found = {}
    for place in places:
        counts = _counted(columns[place], f"{at} column {place} of X")
        ranked = sorted(counts, key=lambda value: (-counts[value], str(value)))
        found[place] = [*dict.fromkeys(map(_plain, ranked[:MISSING]))]
    return found


def _codes(column: Any, known: list[Any], name: str) -> np.ndarray:
    codes, values = {value: code for code, value in enumerate(known)}, np.asarray(column, object)
    lookup = {value: codes.get(_plain(value), np.nan) for value in _counted(values, name)}
    return np.fromiter(map(lookup.get, values, itertools.repeat(np.nan)), np.float32, len(values))


def encoded(X: Any, categories: Categories, name: str) -> np.ndarray:
    """All of `X` as floats, (rows, features)."""
    if not categories:
        return checks.floats(checks.table(X, name), name)
    parts = [
        _codes(column, categories[place], f"{name}, column {place},")
        if place in categories
        else checks.floats(np.asarray(column), f"{name}, column {place},")
        for place, column in enumerate(_columns(X, name))
    ]
    return checks.table(np.column_stack(parts) if parts else X, name)
