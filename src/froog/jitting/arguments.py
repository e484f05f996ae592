"""The arguments of one call: taken apart, and described as far as a program depends on them."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

import numpy as np

from froog.core import dtypes
from froog.core.dispatch import context
from froog.core.tensor import Tensor, wrap
from froog.jitting.capture import wants_gradient
from froog.jitting.kinds import can_be_replaced
from froog.jitting.places import is_tuple
from froog.support import nesting

_ARRAYS = {Tensor, np.ndarray}


class Arguments:
    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.tree = args, kwargs
        if kwargs or not _ARRAYS.issuperset(map(type, args)):
            self.given, self.structure = nesting.flatten(self.tree)
        else:
            self.given, self.structure = list(args), _positional(len(args))
        self.leaves = self.given.copy()  # with tensors for arrays, once `key` has run
        self.are_converted = False  # whether any array is more than wrapped in a tensor
        self.late: list[int] = []  # the numbers among them that need no new program when they change

    def key(self, late_integers: set[tuple[Any, int]], has_doubles: bool) -> tuple[Any, ...]:
        """All that a program assumes about them."""
        key, first, self.late = [self.structure, context.recording, context.autocast], dict[int, int](), []
        for number, leaf in enumerate(self.given):
            alias, from_numpy = first.setdefault(id(leaf), number), isinstance(leaf, np.ndarray)
            if from_numpy and (leaf.dtype.kind in "biufc" or leaf.dtype.name == "bfloat16"):
                dtype = dtypes.as_dtype(leaf.dtype)
                dtype = dtype if has_doubles else dtypes.SINGLE.get(dtype, dtype)
                self.are_converted |= dtype != leaf.dtype
                self.leaves[number] = leaf = wrap(np.asarray(leaf, dtype))
            self.are_converted |= from_numpy and not isinstance(leaf, Tensor)
            if isinstance(leaf, Tensor):
                buffer, history = leaf._buffer, leaf._node and (wants_gradient(leaf), leaf._is_parameter)
                part: Any = buffer.shape, buffer.dtype, buffer.device, history, from_numpy, alias
            elif isinstance(leaf, (float, np.floating)):
                self.late.append(number)
                part = float
            elif type(leaf) is int and late_integers and (self.structure, number) in late_integers:
                self.late.append(number)
                part = int
            else:
                part = _identity(leaf)
            key.append(part)
        return tuple(key)

    def without_sizes(self, key: tuple[Any, ...]) -> int:
        """A hash of what `key` says about all but the shapes."""
        common, parts = key[: len(key) - len(self.leaves)], key[len(key) - len(self.leaves) :]
        return hash(
            (common, *(x[1:] if isinstance(leaf, Tensor) else x for leaf, x in zip(self.leaves, parts)))
        )


def counts_by_contents(value: Any) -> bool:
    """True of a dataclass, a set and the like: one program serves all that hold the same."""
    return type(value).__eq__ is not object.__eq__ and _is_replaceable(value)


def _is_replaceable(value: Any) -> bool:
    return type(value) not in (int, bool, str) and not isinstance(value, Tensor) and can_be_replaced(value)


def _identity(value: Any) -> Any:
    if counts_by_contents(value):
        return type(value)
    try:
        hash(value)
    except TypeError:
        return id(value)
    return type(value), value


def containers_in(tree: Any) -> Iterator[Any]:
    """The lists and dicts that `nesting` takes apart. The traced function gets copies of them."""
    kind = type(tree)
    if kind in (list, dict, OrderedDict):
        yield tree
    if kind in (list, dict, OrderedDict) or is_tuple(tree):
        for part in tree.values() if isinstance(tree, dict) else tree:
            yield from containers_in(part)


@functools.cache
def _positional(count: int) -> nesting.Structure:
    return nesting.flatten(((None,) * count, {}))[1]


def outline(args: tuple[Any, ...]) -> list[Any] | None:
    """A quick way to see that `key` would say what it said before, for tensors, arrays and floats alone."""
    found: list[Any] = [context.recording, context.autocast]
    for x in args:
        kind = type(x)
        if kind is Tensor:
            buffer = x._buffer
            found += buffer.shape, buffer.dtype, buffer.device, x._node is None, x._asked_for_grad
        elif kind is np.ndarray:
            found += kind, x.shape, x.dtype
        elif kind is float:
            found.append(kind)
        else:
            return None
    if len(args) == 2:
        return None if args[0] is args[1] else found
    return None if len(args) > 2 and len({*map(id, args)}) < len(args) else found
