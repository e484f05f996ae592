"""Find the places that the running code can reach, and note what each held before that code could change it.

The search starts from the function and its arguments. Each piece of code that starts adds its globals and
its closure, and the attributes that it names on all objects found so far.
"""

from __future__ import annotations

import contextvars
import functools
import gc
import importlib.util
import operator
import sys
import threading
import types
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from froog.core.dispatch import Context
from froog.core.tensor import Tensor
from froog.jitting import lookups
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
)  # fmt: skip
from froog.jitting.running import is_installed, is_library
from froog.jitting.unrepeatable import Unrepeatable
from froog.jitting.watched import Watched

FORM = operator.attrgetter("_buffer.shape", "_buffer.dtype", "_buffer.device", "requires_grad")
_LONGEST = 128  # a longer list, dict or set gets a stand-in that notes what is looked up
_LARGEST_ARRAY = 2**18  # bytes; of a larger one, a sample is guarded
_CELL = Member("cell_contents", vars(types.CellType)["cell_contents"])
_OF_A_FUNCTION = [
    Member(x, vars(types.FunctionType)[x]) for x in ("__code__", "__defaults__", "__kwdefaults__")
]
_INSIDES = {"__defaults__", "__kwdefaults__", "cell_contents"}  # reach a function that has not run yet
_VIEWS = (types.MappingProxyType, type({}.keys()), type({}.values()), type({}.items()))
_PARTS = {
    types.MethodType: ("__self__", "__func__"),
    types.BuiltinMethodType: ("__self__",),
    types.MethodWrapperType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}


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
            if isinstance(owner, Watched) or not _is_librarys(owner):
                self._attributes(owner, name, keys, [key for key in table_of(owner) if key not in keys])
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
        known.keys |= names.keys
        known.strings |= names.strings
        known.is_reflective |= names.is_reflective
        self._globals(names, space)
        for module in names.imports:
            self._import(importlib.util.resolve_name(module, space.get("__package__")))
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
        if id(function.__code__) not in self.codes and _is_librarys(function):
            return
        self._globals(names_in(function.__code__), function.__globals__)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            self._add(cell, _CELL, name)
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
        if self.lend and value is not MISSING and not isinstance(way, (Aspect, Values)):
            place.lent = self._with_lookups(self.lend(place), name)
            if place.lent is not value:
                way.write(owner, place.lent)
        if way.key != "__code__" and not (type(way) is Aspect and way.function in (type, vars)):
            self._queue(place.lent, name)

    def _with_lookups(self, value: Any, name: str) -> Any:
        if is_tuple(value) and any(type(x) in lookups.KINDS and len(x) > _LONGEST for x in objects_in(value)):
            return tuple_like(value, [self._with_lookups(part, name) for part in value])
        if type(value) not in lookups.KINDS or len(value) <= _LONGEST or _holds_parts(value):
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
        own_names = _own_names(type(owner))
        if self.names.is_reflective and _is_open(owner, name) or own_names and not self.lend:
            return {key for key in keys if key in wanted or not str(key).startswith("__")}
        if own_names:
            wanted |= {key for key in keys if _holds_parts(table.get(key))}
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
        elif issubclass(kind, np.ndarray):
            self._array(value, name)
        elif kind is types.ModuleType:
            self._module(value)
        elif kind is contextvars.ContextVar:
            self._add(value, Aspect(operator.methodcaller("get", MISSING)), name)
        elif kind is not Context:
            self._anchor(tuple(_hidden_parts(value, kind)), name)
            if kind is types.FunctionType:
                self._function(value)
            elif issubclass(kind, CONTAINERS):
                self._container(value, name)
            if not (issubclass(kind, type) and _is_librarys(value)):
                self._instance(value, kind, value.__name__ if issubclass(kind, type) else name)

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
        is_users, is_counted = not _is_librarys(value), issubclass(kind, Watched)
        if is_users or kind.__flags__ & _HEAP_TYPE:
            self._anchor(kind, name)
        for way in _slots(kind) if is_users else ():
            self._add(value, way, f"{name}.{way.key}")
        table = table_of(value)
        if table is None or table is value:
            return
        if issubclass(kind, type):
            self._add(value, Aspect(lambda owner: len(vars(owner))), f"the attributes of {name}")
        elif kind is not types.FunctionType or self.names.is_reflective or "getattr" in self.names.read:
            if is_users or is_counted:
                self._add(value, Keys(), f"the attributes of {name}", is_counted=is_counted)
            if is_users and not is_counted:  # a thread's own table, for one, is another for each thread
                self._add(value, Aspect(vars), f"the attributes of {name}")
            if is_users:
                self._add(value, Aspect(type), f"the class of {name}", is_counted=is_counted)
        self._tables.append((value, name, keys := set(table)))
        self._attributes(value, name, keys, self._wanted(value, name, keys))


_HEAP_TYPE = 1 << 9  # a class that is written in Python
_RECORDS = ("SimpleNamespace", "Namespace", "_local")  # the library's classes that hold only the user's data


def _is_librarys(value: Any) -> bool:
    kind = type(value)
    if kind is types.FunctionType:
        return is_library(value.__globals__.get("__name__"))
    if issubclass(kind, type):
        return is_library(str(value.__module__))
    return is_library(str(kind.__module__)) and kind.__name__ not in _RECORDS


def _is_open(owner: Any, name: str) -> bool:
    """Whether to take all attributes once code reflects. Installed packages are not searched in depth."""
    if isinstance(owner, Watched) or _is_librarys(owner):
        return isinstance(owner, Watched)
    if isinstance(owner, (type, types.FunctionType)):
        return not is_installed(str(owner.__module__))
    return name.count(".") < 3 or not is_installed(str(type(owner).__module__))


def can_be_replaced(value: Any) -> bool:
    """Whether its places say all about it, so that a program may serve another object with the same ones."""
    kind = type(value)
    if issubclass(kind, (Watched, type, threading.local)) or kind is types.FunctionType:
        return False
    if issubclass(kind, Tensor) or kind in (*lookups.KINDS, *CONTAINERS, types.SimpleNamespace):
        return True
    bases = [base for base in kind.__mro__ if base not in (*lookups.KINDS, *CONTAINERS, object)]
    return (
        not _is_librarys(value)
        and all(base.__flags__ & _HEAP_TYPE for base in bases)
        and not _own_names(kind)
    )


def _hidden_parts(value: Any, kind: type) -> Iterator[Any]:
    """What an object leads to by ways that no code of the user's names."""
    for base in kind.__mro__:
        yield from (getattr(value, name) for name in _PARTS.get(base, ()))
    if issubclass(kind, type):
        yield value.__bases__
        if not _is_librarys(value):
            yield from (x for x in vars(value).values() if hasattr(type(x), "__get__"))
    elif issubclass(kind, tuple):
        yield tuple(tuple.__iter__(value))
    elif kind in _VIEWS:
        yield from gc.get_referents(value)
    elif kind is weakref.ref:
        yield value()
    elif _is_librarys(value):  # it may wrap a function or a model of the user's
        cells = value.__closure__ or () if kind is types.FunctionType else ()
        yield from filter(callable, [*map(_CELL.read, cells)])
        if not issubclass(kind, Watched) and (callable(value) or hasattr(kind, "__get__")):
            yield from filter(callable, list((table_of(value) or {}).values()))
        if hasattr(kind, "cache_info"):  # what an `lru_cache` keeps
            kept = gc.get_referents(value)
            kept += [x for table in kept if type(table) is dict for x in table.values()]
            yield from (x for x in kept if not _is_librarys(x))


@functools.lru_cache(maxsize=1024)
def _slots(kind: type) -> list[Member]:
    members = [x for base in kind.__mro__ if "__slots__" in vars(base) for x in vars(base).items()]
    return [Member(name, x) for name, x in members if type(x) is types.MemberDescriptorType]


@functools.lru_cache(maxsize=1024)
def _own_names(kind: type) -> set[str]:
    """The names in the methods that a class has from froog, whose code is not listened to."""
    bases = [
        base for base in kind.__mro__ if str(base.__module__).startswith("froog.") and _is_librarys(base)
    ]
    methods = [getattr(x, "fget", x) for base in bases for x in vars(base).values()]
    codes = [x.__code__ for method in methods for x in _unwrapped(method) if type(x) is types.FunctionType]
    for code in codes:
        codes += [x for x in code.co_consts if isinstance(x, types.CodeType)]
    return {name for code in codes for name in (*code.co_names, code.co_name)}


def _unwrapped(function: Any) -> Iterator[Any]:
    while function is not None:
        yield function
        function = getattr(function, "__wrapped__", None)


def _holds_parts(value: Any, depth: int = 3) -> bool:
    """Whether it is a tensor, a module or an optimizer, or a container that begins with one."""
    if type(value) in (list, tuple, *lookups.KINDS) and depth:
        first = next(iter(value.values() if isinstance(value, dict) else value), None)
        return _holds_parts(first, depth - 1)
    return issubclass(type(value), (Tensor, Watched))


def _sample(array: np.ndarray) -> Any:
    return array.shape, array.flat[:: array.size // 256 + 1].tobytes()


def memory_of(array: np.ndarray) -> int:
    """The same number for an array and all views of it."""
    return id(array.base if isinstance(array.base, np.ndarray) else array)
