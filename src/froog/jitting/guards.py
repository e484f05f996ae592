"""Find the Python values that a function can reach, and tell later whether they are still the same."""

from __future__ import annotations

import dis
import functools
import itertools
import operator
import random
import sys
import sysconfig
import types
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from froog.core.dispatch import Context
from froog.core.tensor import Tensor
from froog.jitting.watched import Watched
from froog.transforms.tracing import APPLICATIONS

MISSING: Any = object()
_PLAIN = (bool, int, float, complex, str, bytes, type(None), np.generic, np.dtype, range, frozenset)
_LONGEST = 512  # of a longer list or dict only the length is guarded
_LARGEST_ARRAY = 32768  # bytes; the values of a larger one are seen only where it becomes a tensor
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


@dataclass(eq=False)
class Slot:
    """A variable, an attribute or an item, and what it held when the function was traced."""

    name: str
    get: Callable[[], Any]
    put: Callable[[Any], None] | None
    value: Any
    watched: bool  # it cannot change without `Watched._edits` changing
    item: bool = False  # of a list or dict, or its length
    container: Any = None  # the list or dict whose length this is


def same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(same, a, b))
    return repr(a) == repr(b) if isinstance(a, float) else isinstance(a, _PLAIN) and bool(a == b)


class Guards:
    def __init__(self, slots: list[Slot]) -> None:
        self.always = [slot for slot in slots if not slot.watched]
        self.watched = [slot for slot in slots if slot.watched]
        self.edits = -1
        # Nothing counts edits to a module's lists and dicts, so all their items are compared in one sweep.
        containers = [slot.container for slot in self.watched if slot.container is not None]
        self.containers = containers + [x.values() for x in containers if isinstance(x, dict)]
        self.lengths: list[int] = []
        self.items: list[Any] = []

    def _containers_edited(self) -> bool:
        items = itertools.chain.from_iterable(self.containers)
        return [*map(len, self.containers)] != self.lengths or not all(map(operator.is_, items, self.items))

    def broken(self) -> str | None:
        """The name of a value that has changed, if any has."""
        edits = Watched._edits[0]
        edited = edits != self.edits or bool(self.containers) and self._containers_edited()
        for slot in self.always + self.watched if edited else self.always:
            if (value := slot.get()) is not slot.value and not same(value, slot.value):
                return slot.name
        if edited:
            self.edits, self.lengths = edits, [*map(len, self.containers)]
            self.items = [*itertools.chain.from_iterable(self.containers)]
        return None


class Survey:
    """Follows the names in a function's code through globals, closures, attributes and containers."""

    def __init__(self) -> None:
        self.slots: list[Slot] = []
        self.tensors: list[Tensor] = []
        self.arrays: dict[int, np.ndarray] = {}
        self.tables: list[tuple[dict[Any, Any], set[Any]]] = []  # with the keys that each had
        self.generators: list[Any] = []  # of random numbers
        self.ways: Counter[int] = Counter()  # how many variables, attributes and items hold each object
        self._seen: dict[int, Any] = {}
        self._places: set[tuple[int, Any]] = set()
        self._names = {"__call__", "forward"}
        self._objects: list[tuple[Any, set[str]]] = []  # with the names looked up on each so far
        self._loads: Counter[str] = Counter()
        self._queue: list[tuple[Any, str, Any]] = []
        self._values: list[tuple[int, Slot]] = []

    def visit(self, *roots: Any) -> None:
        for root in roots:
            self._visit(root, "an argument", None)
        while True:
            while self._queue:
                self.ways[id(self._queue[-1][0])] += 1
                self._visit(*self._queue.pop())
            for owner, done in self._objects:
                for name in self._names - done:
                    self._attribute(owner, name)
                done |= self._names
            if not self._queue:
                return

    def mentions(self, name: str) -> bool:
        return name in self._names

    def array_slots(self, fed: set[int]) -> list[Slot]:
        """Guards on the values of small arrays, except those whose memory the program reads at each call."""
        slots = [slot for owner, slot in self._values if owner not in fed]
        return [slot for slot in slots if slot.get() == slot.value]  # one that the function writes is a log

    def is_log(self, slot: Slot) -> bool:
        """Whether a slot that the function changed is only a count or a record, which steers nothing."""
        if slot.put is None:
            return slot.item  # the length of a list that it appends to
        name = slot.name.partition("[")[0].rpartition(".")[2]
        reads = self._loads[name] - slot.item  # `counts[0] += 1` has to look `counts` up once
        return name in self._loads and reads == 0 and isinstance(slot.value, (int, float))

    def _slot(self, name: str, get: Any, put: Any, skipped: Any = None, item: bool = False) -> None:
        """`skipped` is None outside watched objects, and else the names that their guards leave out."""
        self.slots.append(Slot(name, get, put, get(), skipped is not None, item))
        self._queue.append((self.slots[-1].value, name, skipped))

    def _entry(self, name: str, table: Any, key: Any, skipped: Any = None, item: bool = False) -> None:
        if not isinstance(table, types.MappingProxyType) and not self._is_new(table, key):
            return
        get = functools.partial(table.get, key, MISSING) if hasattr(table, "get") else lambda: _at(table, key)
        put = functools.partial(table.__setitem__, key) if hasattr(table, "__setitem__") else None
        self._slot(name, get, put, skipped, item)

    def _is_new(self, owner: Any, key: Any = None) -> bool:
        """Several functions may name one variable, which still gets one slot."""
        known = (id(owner), key) in self._places
        self._places.add((id(owner), key))
        return not known

    def _visit(self, value: Any, name: str, skipped: Any) -> None:
        if isinstance(value, (_PLAIN, Context)) or value is MISSING or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, Tensor):
            self.tensors.append(value)
        elif isinstance(value, np.ndarray):
            self.arrays[memory_of(value)] = value
            if value.nbytes <= _LARGEST_ARRAY:
                slot = Slot(f"the values of {name}", value.tobytes, None, value.tobytes(), False)
                self._values.append((memory_of(value), slot))
        elif type(value) is random.Random or isinstance(value, (np.random.Generator, np.random.RandomState)):
            self.generators.append(value)
        elif isinstance(value, tuple):
            self._queue += [(part, name, skipped) for part in value[:_LONGEST]]
        elif isinstance(value, (set, deque)):
            contents = value.__len__ if len(value) > _LONGEST else functools.partial(tuple, value)
            self._slot(f"the contents of {name}", contents, None, item=True)
        elif isinstance(value, (list, dict)):
            self._container(value, name, skipped)
        elif isinstance(value, types.FunctionType):
            self._function(value)
        elif isinstance(value, types.MethodType):
            self._queue += [(value.__self__, name, None), (value.__func__, name, None)]
        elif isinstance(value, functools.partial):
            self._queue += [(part, name, None) for part in (value.func, value.args, value.keywords)]
        elif isinstance(value, (property, staticmethod, classmethod)):
            self._queue.append((value.fget if isinstance(value, property) else value.__func__, name, None))
        elif isinstance(value, Watched):
            self._watched(value)
        elif hasattr(value, "__dict__") and "__wrapped__" in vars(value):
            self._queue.append((value.__wrapped__, name, None))
        elif _is_settings(value):
            self._objects.append((value, set()))
            if hasattr(value, "__dict__") and not isinstance(value, (type, types.ModuleType)):
                self.tables.append((vars(value), set(vars(value))))
                self._slot(f"the attributes of {name}", vars(value).__len__, None)

    def _container(self, value: Any, name: str, skipped: Any) -> None:
        self._slot(f"the length of {name}", value.__len__, None, skipped, item=True)
        if not skipped:  # an optimizer, whose rates change at every step, counts its own edits
            self.slots[-1].container = value
        if len(value) <= _LONGEST or skipped is not None:
            for key in list(value) if isinstance(value, dict) else range(len(value)):
                if key not in (skipped or ()):
                    self._entry(f"{name}[{key!r}]", value, key, skipped, item=True)
            if isinstance(value, dict):
                self.tables.append((value, set(value)))

    def _watched(self, owner: Watched) -> None:
        table, skipped, title = vars(owner), getattr(owner, "_unguarded", ()), type(owner).__name__
        self._slot(f"the attributes of {title}", table.__len__, None, skipped)
        self.tables.append((table, set(table)))
        for key in table:
            if key not in skipped:
                self._entry(f"{title}.{key}", table, key, skipped)
        self._queue += [(kind, title, None) for kind in type(owner).__mro__]

    def _attribute(self, owner: Any, name: str) -> None:
        title = getattr(owner, "__name__", type(owner).__name__) + "." + name
        if name in getattr(owner, "__dict__", ()):
            self._entry(title, vars(owner), name)
        elif isinstance(getattr(type(owner), name, None), types.MemberDescriptorType):
            self._slot(title, lambda: getattr(owner, name, MISSING), functools.partial(setattr, owner, name))
        elif not isinstance(owner, (type, types.ModuleType)) and hasattr(type(owner), name):
            if isinstance(getattr(type(owner), name), _PLAIN):  # a default that the object may override
                self._slot(title, lambda: getattr(owner, name, MISSING), None)
            self._queue += [(kind, title, None) for kind in type(owner).__mro__]

    def _function(self, function: types.FunctionType) -> None:
        if _is_library(function.__globals__.get("__name__")):  # `wraps` rewrites `__module__`
            # A library's own state is its business, but it may wrap a function or a model of the user's.
            cells = [_contents(cell) for cell in function.__closure__ or ()]
            self._queue += [(value, "a wrapped function", None) for value in cells if callable(value)]
            return
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            if self._is_new(cell):
                put = functools.partial(setattr, cell, "cell_contents")
                self._slot(name, functools.partial(_contents, cell), put)
        self._queue += [
            (function.__defaults__, "a default", None),
            (function.__kwdefaults__, "a default", None),
        ]
        names, global_names, loads = _read_code(function.__code__)
        self._names |= names
        self._loads.update(loads)
        for name in global_names & function.__globals__.keys():
            self._entry(name, function.__globals__, name)


@functools.lru_cache(maxsize=1024)
def _read_code(code: types.CodeType) -> tuple[set[str], set[str], Counter[str]]:
    """The names in `code`, the global ones, and how often each is read other than by `name += ...`."""
    names, global_names, loads = set(code.co_names), set(), Counter[str]()
    in_place = False
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_GLOBAL", "STORE_GLOBAL", "LOAD_NAME"):
            global_names.add(step.argval)
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR", "LOAD_METHOD"):
            loads[step.argval] += 1
        elif in_place and step.opname in ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR"):
            loads[step.argval] -= 1
        if step.opname not in ("SWAP", "ROT_TWO"):
            in_place = step.opname == "INPLACE_ADD" or step.opname == "BINARY_OP" and step.argrepr == "+="
    for value in code.co_consts:
        if isinstance(value, types.CodeType):
            inner = _read_code(value)
            names, global_names = names | inner[0], global_names | inner[1]
            loads.update(inner[2])
        elif isinstance(value, str) and value.isidentifier():  # as in getattr(config, "scale")
            names.add(value)
    return names, global_names, loads


def _is_library(module: str | None) -> bool:
    if (module or "").startswith(tuple(f"froog.{name}" for name in APPLICATIONS)):
        return False
    file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    top = (module or "").partition(".")[0]
    return (
        top == "froog" or top in sys.builtin_module_names or top != "__main__" and file.startswith(_LIBRARIES)
    )


def _is_settings(value: Any) -> bool:
    """The user's own modules and classes, and any object with attributes, such as a parsed command line."""
    if isinstance(value, types.ModuleType):
        return not _is_library(value.__name__)
    if isinstance(value, type):
        return not _is_library(value.__module__)
    return hasattr(value, "__dict__") or hasattr(type(value), "__slots__")


def memory_of(array: np.ndarray) -> int:
    """The same number for an array and all views of it."""
    return id(array.base if isinstance(array.base, np.ndarray) else array)


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _at(items: list[Any], position: int) -> Any:
    return items[position] if position < len(items) else MISSING
