"""How each call makes its own copy of what the trace returned or stored, around its own tensors."""

from __future__ import annotations

import io
import pickle
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from froog.jitting.places import is_plain, is_tuple, tuple_like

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
    if type(value) in _PICKLED_BY_ITSELF or isinstance(value, _CODE):
        return not isinstance(value, _CODE)
    try:
        return not isinstance(value.__reduce_ex__(4), str)
    except (TypeError, pickle.PicklingError):
        return False
