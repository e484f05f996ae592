"""Find the places that the running code can reach, and note what each held before that code could change it.

The search starts from the function and its arguments. Each piece of code that starts adds its globals and
its closure, and the attributes that it names on all objects found so far.
"""

from __future__ import annotations

import contextvars
import gc
import importlib.util
import operator
import sys
import types
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from froog.core.dispatch import Context
from froog.core.tensor import Tensor
from froog.jitting import lookups
from froog.jitting.kinds import (
    CELL,
    HEAP_TYPE,
    hidden_parts,
    holds_parts,
    is_librarys,
    is_open,
    own_names_of,
    slots_of,
)
from froog.jitting.late import is_late
from froog.jitting.names import Names, names_in
from froog.jitting.places import (
    CONTAINERS,
    MISSING,
    Aspect,
    Attribute,
    Contents,
    Item,
    Keys,
    Member,
    Place,
    Values,
    Way,
    is_tuple,
    objects_in,
    same,
    table_of,
    tuple_like,
)
from froog.jitting.running import is_installed, is_library
from froog.jitting.unrepeatable import Unrepeatable
from froog.jitting.watched import Watched

FORM = operator.attrgetter("_buffer.shape", "_buffer.dtype", "_buffer.device", "requires_grad")
_LONGEST = 128  # a longer list, dict or set gets a stand-in that notes what is looked up
_LARGEST_ARRAY = 2**18  # bytes; of a larger one, a sample is guarded
_OF_A_FUNCTION = [
    Member(x, vars(types.FunctionType)[x]) for x in ("__code__", "__defaults__", "__kwdefaults__")
]
_INSIDES = {"__defaults__", "__kwdefaults__", "cell_contents"}  # reach a function that has not run yet
_OF_A_TENSOR = {*dir(Tensor), *Tensor.__annotations__}
_UNCHANGING = ("__code__", "_buffer_names")  # what these hold is replaced, never edited


class Survey:
    """`lend(place)` may give what is to stand in a place during the trace. Without it, nothing stands in."""

    def __init__(self, lend: Callable[[Place], Any] | None = None) -> None:
        self.lend, self.is_over = lend, False
        self.places: list[Place] = []
        self.objects: dict[int, Any] = {}  # all that was found, by identity
        self.inside: dict[int, list[Place]] = defaultdict(list)  # the places of each object
        self.anchored: list[Any] = []  # objects that were reached by something other than a place
        self.tensors: list[Tensor] = []
        self.forms: dict[int, Any] = {}  # of the tensors, before the trace
        self.arrays: set[int] = set()  # by `memory_of`
        self.unrepeatable = Unrepeatable()
        self.names = Names()  # of all code that ran
        self.codes: dict[int, types.CodeType] = {}
        self.imports: list[str] = []  # modules that were not loaded yet when the code that imports them began
        self._functions: dict[int, list[types.FunctionType]] = defaultdict(list)  # by their code
        self._tables: list[
            tuple[Any, str, set[str]]
        ] = []  # objects, with the attributes that they began with
        self._known: set[tuple[int, type, Any]] = set()
        self._stand_ins: dict[int, Any] = {}
        self._waiting: list[tuple[Any, str]] = []

    def visit(self, value: Any, name: str, anchored: bool = True) -> None:
        (self._anchor if anchored else self._queue)(value, name)
        self._drain()

    def expect(self, function: Any) -> None:
        """Get ahead of the code that calling `function` is sure to run."""
        self.visit(function, getattr(function, "__name__", "self"))
        function = function.__func__ if type(function) is types.MethodType else function
        if type(function) is types.FunctionType and not is_library(function.__globals__.get("__name__")):
            self._code(function.__code__, function.__globals__)

    def notice(self, frame: types.FrameType) -> None:
        code = frame.f_code
        if id(code) in self.codes:
            return
        is_inner = any(code is constant for outer in self.codes.values() for constant in outer.co_consts)
        if set(code.co_freevars) - {"__class__"} and not is_inner and id(code) not in self._functions:
            # A frame does not tell its closure, and the way to this function was through a library.
            self._anchor(tuple(x for x in gc.get_referrers(code) if type(x) is types.FunctionType), "")
        self._code(code, frame.f_globals)

    def changes(self) -> list[tuple[Place, Any]]:
        """Each place that now holds something else, with what that is."""
        for owner, name, keys in self._tables:
            if isinstance(owner, Watched) or not (is_librarys(owner) or isinstance(owner, Tensor)):
                self._attributes(owner, name, keys, [key for key in table_of(owner) if key not in keys])
        for tensor in self.tensors:
            self._attributes(tensor, "a tensor", set(), vars(tensor).keys() - _OF_A_TENSOR)
        found = [(place, place.read()) for place in self.places if not isinstance(place.way, Aspect)]
        return [(place, now) for place, now in found if not same(now, place.lent)]

    def has_imported(self) -> bool:
        return any(module in sys.modules for module in self.imports)

    def undo(self) -> None:
        self.is_over = True
        self.changes()  # for the attributes that are new
        for place in reversed(self.places):
            if not isinstance(place.way, Aspect) and not same(place.read(), place.value):
                place.way.write(place.owner, place.value)

    # Code

    def _code(self, code: types.CodeType, space: dict[str, Any]) -> None:
        self.codes[id(code)] = code
        names, known = names_in(code), self.names
        new = names.mentioned - known.mentioned
        opens_all = names.is_reflective and not known.is_reflective
        known.mentioned |= new
        known.read |= names.read
        known.inspected |= names.inspected
        known.seeds_chance |= names.seeds_chance
        known.identified |= names.identified
        known.keys |= names.keys
        known.strings |= names.strings
        known.is_reflective |= names.is_reflective
        self._globals(names, space)
        for name in names.imports:
            self._import(importlib.util.resolve_name(name, space.get("__package__")))
        for key in list(self._functions) if new & _INSIDES else [id(code)]:
            for function in self._functions.get(key, ()):
                self._closure(function)
        for owner, name, keys in list(self._tables):
            self._attributes(owner, name, keys, self._wanted(owner, name, keys) if opens_all else new & keys)
        for module in [x for x in self.objects.values() if type(x) is types.ModuleType]:
            self._module(module)
        self._drain()

    def _globals(self, names: Names, space: dict[str, Any]) -> None:
        by_string = not names.globals.isdisjoint(("globals", "eval", "exec"))
        for name in sorted(names.globals) + [key for key in space if by_string and not key.startswith("_")]:
            self._add(space, Item(name), name)

    def _import(self, module: str) -> None:
        while module:
            if module in sys.modules:
                self._anchor(sys.modules[module], module)
            elif not is_library(module):
                self.imports.append(module)
            module = module.rpartition(".")[0]

    def _closure(self, function: types.FunctionType) -> None:
        if id(function.__code__) not in self.codes and is_librarys(function):
            return
        self._globals(names_in(function.__code__), function.__globals__)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            self._add(cell, CELL, name)
        for way in _OF_A_FUNCTION:
            if way.read(function) is not None:
                self._add(function, way, f"{function.__name__}.{way.key}")

    # Places

    def _add(self, owner: Any, way: Way, name: str, value: Any = None, is_counted: bool = False) -> None:
        if not isinstance(way, Aspect):
            if (id(owner), type(way), way.key) in self._known:
                return
            self._known.add((id(owner), type(way), way.key))
        value = way.read(owner) if value is None else value
        place = Place(owner, way, name, value, value, is_counted)
        self.places.append(place)
        self.inside[id(owner)].append(place)
        # Defaults are in the frame before we hear of it, and `is` or `type` would tell a stand-in apart.
        is_exact = name.endswith("defaults__") or name.rpartition(".")[2] in self.names.identified
        if self.lend and value is not MISSING and not is_exact and not isinstance(way, (Aspect, Values)):
            place.lent = self._with_lookups(self.lend(place), name)
            if place.lent is not value:
                way.write(owner, place.lent)
        if way.key not in _UNCHANGING and not (type(way) is Aspect and way.function in (type, vars)):
            self._queue(place.lent, name)

    def _with_lookups(self, value: Any, name: str) -> Any:
        if is_tuple(value) and any(type(x) in lookups.KINDS and len(x) > _LONGEST for x in objects_in(value)):
            return tuple_like(value, [self._with_lookups(part, name) for part in value])
        if type(value) not in lookups.KINDS or len(value) <= _LONGEST or holds_parts(value):
            return value

        def notice(way: Way) -> None:
            if not self.is_over and (id(value), Contents, None) not in self._known:
                self._add(value, way, name)
                self._drain()

        if id(value) not in self._stand_ins:
            self._stand_ins[id(value)] = value, lookups.stand_in(value, notice)
        return self._stand_ins[id(value)][1]

    def _attributes(self, owner: Any, name: str, first_keys: set[str], keys: Any) -> None:
        skipped = getattr(type(owner), "_unguarded", ()) if self.lend and isinstance(owner, Watched) else ()
        for key in [key for key in table_of(owner) if key in keys and key not in skipped] if keys else ():
            before = None if key in first_keys else MISSING
            self._add(owner, Attribute(key), f"{name}.{key}", before, isinstance(owner, Watched))

    def _wanted(self, owner: Any, name: str, keys: set[str]) -> set[str]:
        """The attributes that the code can reach: by name, by reflection, or through froog's methods."""
        wanted, table = keys & self.names.mentioned, table_of(owner)
        kind: type = type(owner)
        own_names = own_names_of(kind)
        if self.names.is_reflective and is_open(owner, name) or own_names and not self.lend:
            return {key for key in keys if key in wanted or not str(key).startswith("__")}
        if own_names:
            wanted |= {key for key in keys if holds_parts(table.get(key))}
        return wanted | keys & own_names if isinstance(owner, Watched) else wanted

    def _module(self, module: types.ModuleType) -> None:
        space, names = vars(module), self.names
        wanted = names.mentioned & space.keys()
        if not is_library(module.__name__):
            wanted |= names.strings if "getattr" in names.read or "hasattr" in names.read else set()
            wanted |= {key for key in space if names.is_reflective and not is_installed(module.__name__)}
        for key in sorted(wanted):
            if not key.startswith("__") and (module, key) != (sys, "modules"):
                self._add(space, Item(key), f"{module.__name__}.{key}")

    # Objects

    def _queue(self, value: Any, name: str) -> None:
        self._waiting += [(part, name) for part in objects_in(value)]

    def _anchor(self, value: Any, name: str) -> None:
        self.anchored += objects_in(value)
        self._queue(value, name)

    def _drain(self) -> None:
        while self._waiting:
            value, name = self._waiting.pop()
            if id(value) not in self.objects and not is_late(value) and lookups.original(value) is value:
                self.objects[id(value)] = value
                self._object(value, type(value), name)

    def _object(self, value: Any, kind: type, name: str) -> None:
        self.unrepeatable.consider(value, name)
        if issubclass(kind, Tensor):
            self.tensors.append(value)
            self.forms[id(value)] = FORM(value)
            if keys := vars(value).keys() - _OF_A_TENSOR:  # as a hand-written optimizer may leave
                self._tables.append((value, name, keys))
                self._attributes(value, name, keys, keys)
        elif issubclass(kind, np.ndarray):
            self._array(value, name)
        elif kind is types.ModuleType:
            self._module(value)
        elif kind is contextvars.ContextVar:
            self._add(value, Aspect(operator.methodcaller("get", MISSING)), name)
        elif kind is not Context:
            self._anchor(tuple(hidden_parts(value, kind)), name)
            if kind is types.FunctionType:
                self._function(value)
            elif issubclass(kind, CONTAINERS):
                self._container(value, name)
            if not (issubclass(kind, type) and is_librarys(value)):
                self._instance(value, kind, value.__name__ if issubclass(kind, type) else name)
            elif issubclass(value, Watched) and "forward" in vars(value):  # which people do replace
                self._add(value, Attribute("forward"), f"{value.__name__}.forward")

    def _function(self, function: types.FunctionType) -> None:
        self._functions[id(function.__code__)].append(function)
        if id(function.__code__) in self.codes or not _INSIDES.isdisjoint(self.names.mentioned):
            self._closure(function)

    def _container(self, container: Any, name: str) -> None:
        skipped = hasattr(type(container), "_inputs") and container._inputs
        if not (skipped and self.lend):
            self._add(container, Contents.of(container), name)
            return
        for key in [key for key in container if key not in skipped]:  # an optimizer's group counts its edits
            self._add(container, Item(key), f"{name}[{key!r}]", is_counted=True)

    def _array(self, array: np.ndarray, name: str) -> None:
        self.arrays.add(memory_of(array))
        if array.nbytes <= _LARGEST_ARRAY and not array.dtype.hasobject:
            self._add(array, Values(), name)
        else:
            self._add(array, Aspect(_sample), name)
            self.unrepeatable.watch_array(array, name)

    def _instance(self, value: Any, kind: type, name: str) -> None:
        is_users, is_counted = not is_librarys(value), issubclass(kind, Watched)
        if is_users or kind.__flags__ & HEAP_TYPE:
            self._anchor(kind, name)
        for way in slots_of(kind) if is_users else ():
            self._add(value, way, f"{name}.{way.key}")
        table = table_of(value)
        if table is None or table is value:
            return
        if issubclass(kind, type):
            self._add(table, Aspect(len), f"the attributes of {name}")
        elif kind is not types.FunctionType or self.names.is_reflective or "getattr" in self.names.read:
            if is_users or is_counted:
                self._add(value, Keys(), f"the attributes of {name}", is_counted=is_counted)
            if is_users and not is_counted:  # a thread's own table, for one, is another for each thread
                self._add(value, Aspect(vars), f"the attributes of {name}")
            if is_users:
                self._add(value, Aspect(type), f"the class of {name}", is_counted=is_counted)
        self._tables.append((value, name, keys := set(table)))
        self._attributes(value, name, keys, self._wanted(value, name, keys))


def _sample(array: np.ndarray) -> Any:
    return array.shape, array.flat[:: array.size // 256 + 1].tobytes()


def memory_of(array: np.ndarray) -> int:
    """The same number for an array and all views of it."""
    return id(array.base if isinstance(array.base, np.ndarray) else array)
