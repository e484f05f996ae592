"""What a piece of code can reach, read from its bytecode: the names that it uses, and how."""

from __future__ import annotations

import dis
import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from types import CodeType

_VARIABLES = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_FAST")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")
_WRITES = ("STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE", "STORE_GLOBAL", "STORE_DEREF", "DELETE_")
_CHANGING_CALLS = frozenset({
    "add", "append", "appendleft", "clear", "discard", "extend", "fill", "insert", "move_to_end", "next",
    "pop", "popitem", "popleft", "put", "remove", "reverse", "rotate", "send", "setattr", "setdefault",
    "sort", "update",
})  # fmt: skip
_BY_NAME = frozenset({"getattr", "hasattr", "setattr", "delattr"})
_REFLECTING_BUILTINS = frozenset({"vars", "dir", "eval", "exec", "globals"})
_REFLECTION = frozenset({"__dict__", "__getattribute__", "attrgetter", "methodcaller", "format_map", "dumps"})
_FORM = frozenset({"shape", "ndim", "dtype", "size", "T", "reshape"})


@dataclass
class Names:
    mentioned: set[str] = field(default_factory=set)  # as a variable or an attribute, or in a string
    globals: set[str] = field(default_factory=set)
    strings: set[str] = field(default_factory=set)
    read: set[str] = field(default_factory=set)  # loaded for anything but `name.append(...)`
    inspected: set[str] = field(default_factory=set)  # as in `name.mean()`, `name[0]`, `np.sum(name)`
    keys: set[str] = field(default_factory=set)  # as in `table["key"]`
    identified: set[str] = field(default_factory=set)  # as in `name is other`, `type(name)`, `id(name)`
    imports: set[str] = field(default_factory=set)  # with a dot in front for each level up
    is_reflective: bool = False  # it can reach attributes that it does not name
    seeds_chance: bool = False  # as in `np.random.seed(0)`
    words: dict[int, set[str]] = field(default_factory=lambda: defaultdict(set))  # of each line
    writing_lines: set[int] = field(default_factory=set)


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    names, line = Names(mentioned={*code.co_names, code.co_name}), code.co_firstlineno
    starts = dict(dis.findlinestarts(code))
    steps, lines = [], []
    for step in dis.get_instructions(code):
        line = starts.get(step.offset) or line
        if step.opname not in ("EXTENDED_ARG", "PUSH_NULL", "NOP"):
            steps.append(step)
            lines.append(line)
        if isinstance(step.argval, str):
            names.words[line].add(step.argval)
        if step.opname.startswith(_WRITES) or isinstance(step.argval, str) and step.argval in _CHANGING_CALLS:
            names.writing_lines.add(line)
    for number, step in enumerate(steps):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL"):
            names.globals.add(step.argval)
        elif step.opname == "IMPORT_NAME":
            names.imports.add("." * (steps[number - 2].argval or 0) + step.argval)
        elif _is_subscript(step) and isinstance(steps[number - 1].argval, str):
            names.keys.add(steps[number - 1].argval)
        elif step.opname == "IS_OP" and steps[number - 1].opname not in _CONSTANTS:
            names.identified.update(_strings(x.argval for x in steps[number - 2 : number]))
        if step.opname == "LOAD_GLOBAL" and step.argval in ("type", "id"):
            operand = itertools.takewhile(lambda x: x.opname.startswith("LOAD_"), steps[number + 1 :])
            names.identified.update(_strings(x.argval for x in operand))
        if step.opname in _VARIABLES + _ATTRIBUTES + ("IMPORT_FROM", "LOAD_SUPER_ATTR"):
            _note_use(names, step.argval, steps[number + 1 : number + 12], names.words[lines[number]])
    names.is_reflective |= not names.globals.isdisjoint(_REFLECTING_BUILTINS)
    for text in _strings(code.co_consts):
        names.strings.add(text)
        # As in attrgetter("a.b") and "{0.b}".format(a).
        names.mentioned.update(text.replace("}", ".").replace(":", ".").split(".") if " " not in text else ())
    return names


def _strings(constants: Iterable[object]) -> Iterable[str]:
    for constant in constants:
        if isinstance(constant, str):
            yield constant
        elif isinstance(constant, (tuple, frozenset)):
            yield from _strings(constant)


def _note_use(names: Names, name: str, following: list[dis.Instruction], line: set[str]) -> None:
    names.seeds_chance |= name == "seed" and "random" in line and "froog" not in line
    if name in _REFLECTION or name in _BY_NAME and not _spells_the_name(following):
        names.is_reflective = True
    while len(following) > 2 and following[0].opname in _CONSTANTS and _is_subscript(following[1]):
        names.inspected.add(name)
        following = following[2:]
    attribute = following[0].argval if following[0].opname in _ATTRIBUTES else None
    if attribute not in ("append", "extend"):
        names.read.add(name)
    first, second = following[0].opname, following[1].opname if following[1:] else ""
    goes_to_numpy = "CALL" in first and not line.isdisjoint(("np", "numpy"))
    meets_a_number = first in _CONSTANTS and second.startswith(("BINARY_", "COMPARE_OP"))
    if attribute and attribute not in _FORM or goes_to_numpy or meets_a_number:
        names.inspected.add(name)


def _is_subscript(step: dis.Instruction) -> bool:
    return step.opname == "BINARY_SUBSCR" or step.opname == "BINARY_OP" and step.argrepr == "[]"


def _spells_the_name(arguments: list[dis.Instruction]) -> bool:
    """Whether what follows `getattr` is like `(a.b, "name", default)`, with nothing computed."""
    if arguments[0].opname not in (*_VARIABLES, "LOAD_FAST_BORROW"):
        return False
    rest = list(itertools.dropwhile(lambda step: step.opname in _ATTRIBUTES, arguments[1:]))
    if not rest or rest[0].opname != "LOAD_CONST":
        return False
    return any("CALL" in step.opname for step in rest[1:3]) and rest[1].opname not in _ATTRIBUTES


def line_that_changes(codes: Iterable[CodeType], words: list[str]) -> str:
    """The line that fits best: one that writes, and has most of `words`, of which the first count most."""
    best = (-1.0, "")
    for code in codes:
        names = names_in(code)
        for line, present in names.words.items():
            score = sum(1 + 1 / (2 + rank) for rank, word in enumerate(words) if word in present)
            score += 1.6 * (line in names.writing_lines)
            if score > best[0]:
                best = score, f"{code.co_filename}:{line}"
    return best[1]
