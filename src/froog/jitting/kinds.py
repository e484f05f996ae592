"""What the survey asks of an object: whose it is, where it leads, and whether another could serve for it."""

from __future__ import annotations

import functools
import gc
import threading
import types
import weakref
from collections.abc import Iterator
from typing import Any

from froog.core.tensor import Tensor
from froog.jitting import lookups
from froog.jitting.places import (
    CONTAINERS,
    Member,
    table_of,
)
from froog.jitting.running import is_installed, is_library
from froog.jitting.watched import Watched

CELL = Member("cell_contents", vars(types.CellType)["cell_contents"])
_VIEWS: tuple[type, ...] = (types.MappingProxyType, type({}.keys()), type({}.values()), type({}.items()))
_PARTS = {
    types.MethodType: ("__self__", "__func__"),
    types.BuiltinMethodType: ("__self__",),
    types.MethodWrapperType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}
HEAP_TYPE = 1 << 9  # a class that is written in Python
_RECORDS = ("SimpleNamespace", "Namespace", "_local")  # the library's classes that hold only the user's data


def is_librarys(value: Any) -> bool:
    kind = type(value)
    if kind is types.FunctionType:
        return is_library(value.__globals__.get("__name__"))
    if issubclass(kind, type):
        return is_library(str(value.__module__))
    return is_library(str(kind.__module__)) and kind.__name__ not in _RECORDS


def is_open(owner: Any, name: str) -> bool:
    """Whether to take all attributes once code reflects. Installed packages are not searched in depth."""
    if isinstance(owner, Watched) or is_librarys(owner):
        return isinstance(owner, Watched)
    if isinstance(owner, (type, types.FunctionType)):
        return not is_installed(str(owner.__module__))
    return name.count(".") < 3 or not is_installed(str(type(owner).__module__))


def can_be_replaced(value: Any) -> bool:
    """Whether its places say all about it, so that a program may serve another object with the same ones."""
    kind: Any = type(value)
    if issubclass(kind, (Watched, type, threading.local)) or kind is types.FunctionType:
        return False
    if issubclass(kind, Tensor) or kind in (*lookups.KINDS, *CONTAINERS, types.SimpleNamespace):
        return True
    bases = [base for base in kind.__mro__ if base not in (*lookups.KINDS, *CONTAINERS, object)]
    return (
        not is_librarys(value)
        and all(base.__flags__ & HEAP_TYPE for base in bases)
        and not own_names_of(kind)
    )


def hidden_parts(value: Any, kind: type) -> Iterator[Any]:
    """What an object leads to by ways that no code of the user's names."""
    for base in kind.__mro__:
        yield from (getattr(value, name) for name in _PARTS.get(base, ()))
    if issubclass(kind, type):
        yield value.__bases__
        if not is_librarys(value):
            yield from (x for x in vars(value).values() if hasattr(type(x), "__get__"))
    elif issubclass(kind, tuple):
        yield tuple(tuple.__iter__(value))
    elif kind in _VIEWS:
        yield from gc.get_referents(value)
    elif kind is weakref.ref:
        yield value()
    elif kind in weakref.ProxyTypes:
        yield getattr(getattr(value, "__sizeof__", None), "__self__", None)
    elif is_librarys(value):  # it may wrap a function or a model of the user's
        cells = value.__closure__ or () if kind is types.FunctionType else ()
        yield from filter(callable, [*map(CELL.read, cells)])
        if not issubclass(kind, Watched) and (callable(value) or hasattr(kind, "__get__")):
            yield from filter(callable, list((table_of(value) or {}).values()))
        if hasattr(kind, "cache_info"):  # what an `lru_cache` keeps
            kept = gc.get_referents(value)
            kept += [x for table in kept if type(table) is dict for x in table.values()]
            yield from (x for x in kept if not is_librarys(x))


@functools.lru_cache(maxsize=1024)
def slots_of(kind: type) -> list[Member]:
    members = [x for base in kind.__mro__ if "__slots__" in vars(base) for x in vars(base).items()]
    return [Member(name, x) for name, x in members if type(x) is types.MemberDescriptorType]


@functools.lru_cache(maxsize=1024)
def own_names_of(kind: type) -> set[str]:
    """The names in the methods that a class has from froog, whose code is not listened to."""
    bases = [base for base in kind.__mro__ if str(base.__module__).startswith("froog.") and is_librarys(base)]
    methods = [getattr(x, "fget", x) for base in bases for x in vars(base).values()]
    codes = [x.__code__ for method in methods for x in _unwrapped(method) if type(x) is types.FunctionType]
    for code in codes:
        codes += [x for x in code.co_consts if isinstance(x, types.CodeType)]
    return {name for code in codes for name in (*code.co_names, code.co_name)}


def _unwrapped(function: Any) -> Iterator[Any]:
    while function is not None:
        yield function
        function = getattr(function, "__wrapped__", None)


def holds_parts(value: Any, depth: int = 3) -> bool:
    """Whether it is a tensor, a module or an optimizer, or a container that begins with one."""
    if type(value) in (list, tuple, *lookups.KINDS) and depth:
        first = next(iter(value.values() if isinstance(value, dict) else value), None)
        return holds_parts(first, depth - 1)
    return issubclass(type(value), (Tensor, Watched))
