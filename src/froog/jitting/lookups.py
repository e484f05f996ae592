"""The stand-in for a large dict, list or set during a trace, so that only what was looked up needs a guard.

A vocabulary of 50,000 words then costs a replay no more than the few words that the function asks for.
"""

from __future__ import annotations

import functools
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable
from typing import Any

from froog.jitting.places import MISSING, Aspect, Contents, Way, is_plain

KINDS = (dict, OrderedDict, defaultdict, Counter, list, set)
_OWN = frozenset({
    "__class__", "__class_getitem__", "__delattr__", "__dir__", "__getattribute__", "__init__",
    "__init_subclass__", "__new__", "__setattr__", "__subclasshook__", "fromkeys",
})  # fmt: skip


class Lookups:
    """It holds a copy, for C code that goes straight to the memory, but each method acts on the original."""

    original: Any
    notice: Callable[[Way], None]


def stand_in(container: Any, notice: Callable[[Way], None]) -> Lookups:
    """`notice` hears of each part of `container` just before it is used."""
    base: type = type(container)
    kind = _class_for(base)
    lookups = kind.__new__(kind)
    lookups.original, lookups.notice = container, notice
    if isinstance(container, dict):
        dict.update(lookups, container)
    else:
        type(container).__init__(lookups, container)
    return lookups


def original(value: Any) -> Any:
    return value.original if issubclass(type(value), Lookups) else value


@functools.cache
def _class_for(kind: type) -> Any:
    names = [name for name in dir(kind) if name not in _OWN and callable(getattr(kind, name))]
    methods: dict[str, Any] = {name: _forwarding(name) for name in names}
    if kind is list:
        methods["__radd__"] = lambda self, other: other + list(self)
    return type(kind.__name__, (Lookups, kind), methods)


def _forwarding(name: str) -> Callable[..., Any]:
    def method(self: Lookups, *args: Any, **kwargs: Any) -> Any:
        self.notice(_part(self.original, name, args))
        return getattr(self.original, name)(*args, **kwargs)

    return method


def _part(container: Any, method: str, args: tuple[Any, ...]) -> Way:
    if method == "__len__":
        return Aspect(len)
    if method in ("__getitem__", "get", "__contains__") and args and is_plain(key := args[0]):
        if isinstance(container, set):
            return Aspect(lambda owner: key in owner)
        if isinstance(container, dict) and (key in container or type(container) is not defaultdict):
            return Aspect(lambda owner: owner.get(key, MISSING))
        if isinstance(container, list) and method == "__getitem__" and type(key) is int:
            return Aspect(lambda owner: owner[key] if -len(owner) <= key < len(owner) else MISSING)
    return Contents.of(container)
