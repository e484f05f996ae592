"""How each call makes its own copy of what the trace returned or stored, around its own tensors."""

from __future__ import annotations

import io
import pickle
import sys
import types
from collections import defaultdict, deque
from collections.abc import Callable
from enum import Enum
from typing import Any

import numpy as np

from froog.jitting.kinds import can_be_replaced, slots_of
from froog.jitting.places import CONTAINERS, Contents, is_plain, is_tuple, table_of, tuple_like

FRESH: Any = object()  # says of an object that the trace made it
_CODE = (type, types.FunctionType, types.ModuleType)
_PICKLED_BY_ITSELF = (list, dict, set, tuple, bytearray)


class Recipe:
    """`part_for(x)` says what stands for an object in each call, or is FRESH.

    Fresh objects are pickled, which keeps their classes, their cycles and what they share.
    """

    def __init__(self, value: Any, part_for: Callable[[Any], Any]) -> None:
        self.parts: list[Any] = []
        self.unmakeable: list[Any] = []  # objects that the trace made, but that cannot be made again
        numbers: dict[int, tuple[int, Any]] = {}  # with the object, so that its identity stays its own
        fresh: list[Any] = []

        def number_of(x: Any) -> int | None:
            if id(x) not in numbers:
                part = x if is_plain(x) else FRESH if is_tuple(x) else part_for(x)
                if part is FRESH and not _is_lasting(x):
                    if _can_be_pickled(x):
                        return None
                    self.unmakeable.append(x)
                numbers[id(x)] = len(self.parts), x
                self.parts.append(x if part is FRESH else part)
            return numbers[id(x)][0]

        def plan(x: Any) -> Any:
            if is_tuple(x):
                return tuple_like(x, map(plan, x))
            if (number := number_of(x)) is None:
                fresh.append(x)
            return -len(fresh) if number is None else number

        class Pickler(pickle.Pickler):
            persistent_id = staticmethod(lambda x: None if x is fresh else number_of(x))
            reducer_override = staticmethod(lambda x: _taken_apart(x) if _is_users(x) else NotImplemented)

        self.plan, file = plan(value), io.BytesIO()
        fresh.reverse()  # the plan counts them from the end
        Pickler(file, 4).dump(fresh)
        self.pickled = file.getvalue() if fresh else None

    def make(self, parts: list[Any]) -> Any:
        """The value, given what this call has for each of `self.parts`."""
        if self.pickled:
            unpickler = _Unpickler(io.BytesIO(self.pickled))
            unpickler.parts = parts
            parts = parts + unpickler.load()
        return _filled(self.plan, parts)


class _Unpickler(pickle.Unpickler):
    parts: list[Any]

    def persistent_load(self, number: int) -> Any:
        return self.parts[number]


def _filled(plan: Any, parts: list[Any]) -> Any:
    if type(plan) is int:
        return parts[plan]
    return tuple_like(plan, [parts[x] if type(x) is int else _filled(x, parts) for x in plan])


def _is_users(value: Any) -> bool:
    """Such an object is copied as it is. Its own methods for pickling might leave something out."""
    if type(value).__module__ in ("builtins", "collections") or isinstance(value, (defaultdict, deque, Enum)):
        return False
    return can_be_replaced(value)


def _taken_apart(value: Any) -> tuple[Any, ...]:
    contents = Contents.of(value).read(value) if isinstance(value, CONTAINERS) else None
    table = table_of(value)
    kind: type = type(value)
    state = (
        True if table is value else dict(table or {}),
        [x.read(value) for x in slots_of(kind)],
        contents,
    )
    return _blank, (kind,), state, None, None, _fill


def _blank(kind: type) -> Any:
    base: Any = next(x for x in kind.__mro__ if x in (*CONTAINERS, types.SimpleNamespace, object))
    return base.__new__(kind)


def _fill(value: Any, state: tuple[Any, ...]) -> None:
    table, slots, contents = state
    kind: type = type(value)
    if table is True:  # a dict that serves its items as attributes
        object.__setattr__(value, "__dict__", value)
    elif table:
        vars(value).update(table)
    for way, part in zip(slots_of(kind), slots):
        way.write(value, part)
    if contents is not None:
        Contents.of(value).write(value, contents)


def _is_lasting(value: Any) -> bool:
    """Whether it can be imported, or is a function that holds nothing."""
    if isinstance(value, types.ModuleType):
        return sys.modules.get(value.__name__) is value
    if type(value) is types.FunctionType and not (value.__closure__ or value.__defaults__ or vars(value)):
        return True
    if not isinstance(value, _CODE):
        return isinstance(value, (types.BuiltinFunctionType, np.ufunc)) or value is Ellipsis
    found: Any = sys.modules.get(value.__module__)
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is value or value.__module__ == "builtins"


def _can_be_pickled(value: Any) -> bool:
    if type(value) in _PICKLED_BY_ITSELF or _is_users(value) or isinstance(value, _CODE):
        return not isinstance(value, _CODE)
    try:
        return not isinstance(value.__reduce_ex__(4), str)
    except Exception:  # whatever its class raises to refuse
        return False
