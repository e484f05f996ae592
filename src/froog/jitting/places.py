"""The places where Python keeps state, each with one way to read it and one to write it.

What a place holds is a plain value, an object, or a tuple of those. The contents of a list are a tuple too.
"""

from __future__ import annotations

import array
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from froog.jitting.watched import Watched, table_of_watched

MISSING: Any = object()
PLAIN = (bool, int, float, complex, str, bytes, type(None), np.generic, np.dtype, range, frozenset, slice)
CONTAINERS = (OrderedDict, dict, list, deque, set, bytearray, array.array)
_EXACTLY_PLAIN = frozenset(PLAIN)


def is_plain(value: Any) -> bool:
    """Whether it can never change, and stands for any value that is equal to it."""
    kind = type(value)
    return kind in _EXACTLY_PLAIN or value is MISSING or issubclass(kind, (np.generic, np.dtype))


def is_tuple(value: Any) -> bool:
    kind = type(value)
    return kind is tuple or issubclass(kind, tuple) and hasattr(kind, "_fields")


def tuple_like(model: tuple[Any, ...], parts: Iterable[Any]) -> tuple[Any, ...]:
    return tuple.__new__(type(model), parts)


def same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if is_tuple(a):
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, (float, np.floating)):  # NaN is the same as NaN, and 0.0 is not -0.0
        return is_plain(a) and repr(a) == repr(b)
    return is_plain(a) and bool(a == b)


def objects_in(value: Any) -> Iterator[Any]:
    """`value` or what its tuples hold, less all that is plain."""
    if is_tuple(value):
        if type(value) is not tuple:
            yield type(value)
        if not _EXACTLY_PLAIN.issuperset(map(type, value)):
            for part in value:
                yield from objects_in(part)
    elif not is_plain(value):
        yield value


def holds_objects(value: Any) -> bool:
    return next(objects_in(value), None) is not None


def table_of(owner: Any) -> Any:
    """An object's own attributes, or None if it has no such table."""
    kind = type(owner)
    if issubclass(kind, Watched):
        return table_of_watched(owner)
    has_table = kind.__dictoffset__ or issubclass(kind, threading.local)
    return getattr(owner, "__dict__", None) if has_table else None


class Way:
    """How to get at one part of an object. It holds no object, so it serves for whichever a call brings."""

    key: Any = None

    def read(self, owner: Any) -> Any:
        raise NotImplementedError

    def write(self, owner: Any, value: Any) -> None:
        raise NotImplementedError

    def probe(self, owner: Any) -> Callable[[], Any]:
        """`read` for one owner, in C where that is possible."""
        return partial(self.read, owner)

    def views(self, owner: Any) -> list[Iterable[Any]]:
        """Live iterables that yield the same objects for as long as this part is unchanged."""
        return []


@dataclass
class Item(Way):
    """A global, or another entry of a dict."""

    key: Any

    def read(self, owner: Any) -> Any:
        return dict.get(owner, self.key, MISSING)

    def write(self, owner: Any, value: Any) -> None:
        if value is MISSING:
            dict.pop(owner, self.key, None)
        else:
            dict.__setitem__(owner, self.key, value)
        Watched._edits[0] += type(owner) is not dict  # an optimizer's group

    def probe(self, owner: Any) -> Callable[[], Any]:
        return partial(dict.get.__get__(owner), self.key, MISSING)


@dataclass
class Attribute(Way):
    """An entry in the table of an object or a class. Writing it runs no `__setattr__`."""

    key: str

    def read(self, owner: Any) -> Any:
        return table_of(owner).get(self.key, MISSING)

    def write(self, owner: Any, value: Any) -> None:
        if not isinstance(owner, type):
            Item(self.key).write(vars(owner), value)
        elif value is not MISSING:
            type.__setattr__(owner, self.key, value)
        elif self.key in vars(owner):
            type.__delattr__(owner, self.key)

    def probe(self, owner: Any) -> Callable[[], Any]:
        return partial(table_of(owner).get, self.key, MISSING)


@dataclass
class Member(Way):
    """An attribute that is in no table: a slot, the contents of a closure's cell, a function's defaults."""

    key: str
    descriptor: Any = None

    def read(self, owner: Any) -> Any:
        try:
            return self.descriptor.__get__(owner)
        except (AttributeError, ValueError):
            return MISSING

    def write(self, owner: Any, value: Any) -> None:
        if value is not MISSING:
            self.descriptor.__set__(owner, value)
        elif self.read(owner) is not MISSING:
            self.descriptor.__delete__(owner)

    def probe(self, owner: Any) -> Callable[[], Any]:
        """It may raise where `read` would find nothing."""
        return (
            super().probe(owner) if self.read(owner) is MISSING else partial(self.descriptor.__get__, owner)
        )


@dataclass
class Contents(Way):
    """All that a container holds. For a dict: a tuple of the keys, followed by the values."""

    base: Any  # of CONTAINERS. A subclass's own methods must not run.

    @staticmethod
    def of(container: Any) -> Contents:
        return Contents(next(base for base in CONTAINERS if issubclass(type(container), base)))

    def read(self, owner: Any) -> Any:
        if issubclass(self.base, dict):
            return tuple(self.base.keys(owner)), *self.base.values(owner)
        return tuple(self.base.__iter__(owner))

    def write(self, owner: Any, value: Any) -> None:
        if self.base is array.array:
            del owner[:]
        else:
            self.base.clear(owner)
        if issubclass(self.base, dict):
            for key, item in zip(value[0], value[1:]):
                self.base.__setitem__(owner, key, item)
        elif self.base is set:
            set.update(owner, value)
        else:
            self.base.extend(owner, value)

    def views(self, owner: Any) -> list[Iterable[Any]]:
        if issubclass(self.base, dict):
            return [self.base.keys(owner), self.base.values(owner)]
        return [owner] if type(owner).__iter__ is self.base.__iter__ else []


class Values(Way):
    """The numbers in an array."""

    def read(self, owner: np.ndarray) -> Any:
        return owner.shape, np.ndarray.tobytes(owner)

    def write(self, owner: np.ndarray, value: Any) -> None:
        owner[...] = np.frombuffer(value[1], owner.dtype).reshape(value[0])


@dataclass
class Aspect(Way):
    """Something that follows from other places, such as a length. It is guarded, but never written."""

    function: Callable[[Any], Any]

    def read(self, owner: Any) -> Any:
        return self.function(owner)

    def probe(self, owner: Any) -> Callable[[], Any]:
        return partial(self.function, owner)


class Keys(Aspect):
    """The names of an object's attributes, in their order."""

    def __init__(self) -> None:
        super().__init__(lambda owner: tuple(table_of(owner)))

    def views(self, owner: Any) -> list[Iterable[Any]]:
        return [table_of(owner)]


@dataclass(eq=False)
class Place:
    owner: Any
    way: Way
    name: str  # as the user might write it
    value: Any  # before the trace
    lent: Any  # the same, with the stand-ins that the trace was given
    is_counted: bool = False  # it cannot change without `Watched._edits` changing

    def read(self) -> Any:
        return self.way.read(self.owner)
