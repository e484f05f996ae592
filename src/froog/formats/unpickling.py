"""A reader for the pickles inside PyTorch files that can build only tensors and plain containers.

Python's own unpickler, even with `find_class` overridden, calls methods of what it has built and allocates
what a file tells it to. This one takes its opcodes from `pickletools` and has no way to do either.
"""

from __future__ import annotations

import io
import pickletools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, BinaryIO

from froog.core.tensor import Tensor
from froog.formats.arrays import MAX_DEPTH

_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"),
    *("UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "BINSTRING", "SHORT_BINSTRING"),
    *("BINBYTES", "SHORT_BINBYTES", "BINBYTES8"),
}
_EMPTY: dict[str, Callable[[], Any]] = {
    "NONE": lambda: None,
    "NEWTRUE": lambda: True,
    "NEWFALSE": lambda: False,
    "EMPTY_LIST": list,
    "EMPTY_TUPLE": tuple,
    "EMPTY_DICT": dict,
    "EMPTY_SET": set,
}
_BRANCHES = (dict, list, tuple, set)
_LEAVES = (Tensor, str, bytes, bool, int, float, type(None))
_MAX_KEY = 1000  # values within one key


@dataclass(frozen=True)
class Maker:
    """A name that a pickle may call."""

    make: Callable[..., Any]


def _key(value: Any) -> Any:
    """`value`, once it is known that hashing it will neither overflow the stack nor take for ever."""
    parts = [value]
    for part in parts:
        if type(part) is tuple:
            parts.extend(part)
            if len(parts) > _MAX_KEY:
                raise ValueError(f"a key in it holds more than {_MAX_KEY} values")
    return value


def _listed(items: Any) -> Any:
    if type(items) not in (list, tuple):
        raise ValueError("the content of a container is damaged")
    return items


def _mapping(pairs: Any = ()) -> dict[Any, Any]:
    pairs = pairs.items() if type(pairs) is dict else _listed(pairs)
    return {_key(key): value for key, value in pairs}


def _set(items: Any = ()) -> set[Any]:
    return {_key(item) for item in _listed(items)}


CONTAINERS = {
    "collections.OrderedDict": Maker(_mapping),
    "collections.Counter": Maker(_mapping),
    "builtins.set": Maker(_set),
    "builtins.bytes": Maker(lambda: b""),
    "_codecs.encode": Maker(lambda text, _: str.encode(text, "latin-1")),
}


class _Bounded(io.RawIOBase):
    """Keeps a length that lies from being allocated."""

    def __init__(self, file: BinaryIO, size: int) -> None:
        self.file, self.size = file, size

    def read(self, count: int = -1) -> bytes:
        return self.file.read(min(count, self.size))

    def readline(self, count: int | None = -1) -> bytes:
        return self.file.readline(10_000)

    def tell(self) -> int:
        return 0  # asked at every opcode, for messages only


def unpickle(file: BinaryIO, size: int, names: dict[str, Any], persistent: Callable[[Any], Any]) -> Any:
    """The next pickle in `file`, which is at most `size` bytes long and may mention only `names`."""
    stack: list[Any] = []
    below: list[list[Any]] = []
    memo: dict[int, Any] = {}
    copied = 0  # values that were handed to makers

    def find(module: str, name: str) -> Any:
        full = f"{'builtins' if module == '__builtin__' else str.__str__(module)}.{str.__str__(name)}"
        if full not in names:
            raise ValueError(
                f"it names {full[:200]}, and froog reads only tensors and plain containers. Nothing of it "
                f"was run. If you trust the file, load it in PyTorch and save just the state_dict()"
            )
        return names[full]

    argument: Any
    for opcode, argument, _ in pickletools.genops(_Bounded(file, size)):  # type: ignore[arg-type]
        code = opcode.name
        if pickletools.markobject in opcode.stack_before:
            items, stack = stack, below.pop()
        elif code in ("APPEND", "SETITEM", "TUPLE1", "TUPLE2", "TUPLE3"):
            count = len(opcode.stack_before) - (not code.startswith("TUPLE"))
            items = [stack.pop() for _ in range(count)][::-1]

        if code in _LITERALS:
            stack.append(argument)
        elif code in _EMPTY:
            stack.append(_EMPTY[code]())
        elif code in ("PUT", "BINPUT", "LONG_BINPUT", "MEMOIZE"):
            memo[len(memo) if argument is None else argument] = stack[-1]
        elif code in ("GET", "BINGET", "LONG_BINGET"):
            stack.append(memo[argument])
        elif code == "MARK":
            below.append(stack)
            stack = []
        elif code.startswith("TUPLE"):
            stack.append(tuple(items))
        elif code in ("APPEND", "APPENDS"):
            list.extend(stack[-1], items)
        elif code in ("SETITEM", "SETITEMS"):
            dict.update(stack[-1], _mapping(list(zip(items[::2], items[1::2], strict=True))))
        elif code == "ADDITEMS":
            set.update(stack[-1], _set(items))
        elif code == "GLOBAL":
            stack.append(find(*argument.split(" ", 1)))
        elif code == "STACK_GLOBAL":
            stack[-2:] = [find(*stack[-2:])]
        elif code in ("REDUCE", "NEWOBJ") and type(stack[-2]) is Maker and type(stack[-1]) is tuple:
            copied += sum(len(value) for value in stack[-1] if type(value) in (*_BRANCHES, str))
            if copied > 4 * size:
                raise ValueError("its pickle copies the same values over and over")
            stack[-2:] = [stack[-2].make(*stack[-1])]
        elif code == "BINPERSID":
            stack.append(persistent(stack.pop()))
        elif code == "BUILD" and type(stack[-2]) is dict:
            stack.pop()  # the attributes of a state_dict: version numbers of PyTorch's layers
        elif code == "BUILD" and type(stack[-2]) is Tensor and type(stack[-1][0]) is Tensor:
            values = stack.pop()[0]  # early versions made a parameter first, and filled it afterwards
            stack[-1].data = values
        elif code not in ("PROTO", "FRAME", "STOP"):
            raise ValueError(
                f"its pickle is damaged, or holds more than tensors and plain containers ({code})"
            )
    (result,) = stack
    _height(result, 0, {})
    return result


def _height(value: Any, depth: int, known: dict[int, int]) -> int:
    """How deeply `value` is nested. Shared branches are visited once."""
    if type(value) in _LEAVES:
        return 0
    if type(value) not in _BRANCHES:
        raise ValueError("it holds a class or a storage, and froog reads only tensors and plain containers")
    if depth + known.get(id(value), 1) > MAX_DEPTH:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep, or contains itself")
    if id(value) not in known:
        children = [*value, *value.values()] if type(value) is dict else value
        known[id(value)] = 1 + max((_height(child, depth + 1, known) for child in children), default=0)
    return known[id(value)]
