"""The user's code that has called froog: where it is, and what it is about to do with the result."""

from __future__ import annotations

import itertools
import opcode
import os
import sys
import warnings
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_SUBSCRIPTS = ("BINARY_SUBSCR", 0), ("BINARY_OP", 26)  # before Python 3.14, and since


class Place(NamedTuple):
    file: str
    line: int
    scope: dict[str, Any]

    def warn(self, message: str) -> None:
        """Like `warnings.warn` from that line, which may have finished long ago."""
        module, registry = self.scope.get("__name__", "?"), self.scope.setdefault("__warningregistry__", {})
        warnings.warn_explicit(message, UserWarning, self.file, self.line, module, registry)


def is_ours(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(PACKAGE)


def frames() -> Iterator[FrameType]:
    """The running functions, from the innermost out to the first that is not froog's."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back if is_ours(frame) else None


def frame() -> FrameType:
    """The innermost running function that is not froog's."""
    found = sys._getframe(1)  # not this one: it would hold itself, and so keep its callers' tensors alive
    while is_ours(found) and found.f_back:
        found = found.f_back
    return found


def place() -> Place:
    user = frame()
    return Place(user.f_code.co_filename, user.f_lineno, user.f_globals)


def warn(message: str) -> None:
    """A warning that names the user's line, however deep in froog it is raised."""
    place().warn(message)


def _instructions(frame: FrameType) -> Iterator[tuple[str, int]]:
    """The bytecode that `frame` is running, and that which follows. `dis` would read the whole function."""
    code, start, high = frame.f_code.co_code, frame.f_lasti, 0
    while opcode.opname[code[start]] == "CACHE" or start and code[start - 2] == opcode.EXTENDED_ARG:
        start -= 2
    for at in range(start, len(code), 2):
        name, argument = opcode.opname[code[at]], high | code[at + 1]
        high = argument << 8 if name == "EXTENDED_ARG" else 0
        if name not in ("CACHE", "EXTENDED_ARG"):
            yield name, argument


def _method(frame: FrameType, name: str, argument: int) -> str | None:
    """The name of the method that an instruction loads for a call, if it does."""
    if name == "LOAD_METHOD":
        return frame.f_code.co_names[argument]
    if name == "LOAD_ATTR" and sys.version_info >= (3, 12) and argument & 1:
        return frame.f_code.co_names[argument >> 1]
    return None


def is_calling(frame: FrameType) -> bool:
    """Whether the attribute that `frame` is reading will be called, as in `x.size(0)`."""
    code, at = frame.f_code.co_code, frame.f_lasti
    return _method(frame, opcode.opname[code[at]], code[at + 1]) is not None


def next_method(frame: FrameType) -> str | None:
    """The method that `frame` will call on what it is computing: "zero_" in `w.data.zero_()`."""
    instructions = _instructions(frame)
    next(instructions)
    return _method(frame, *next(instructions, ("", 0)))


def unpacks_pair(frame: FrameType) -> bool:
    """Whether `frame` will unpack what it is computing into two names."""
    return ("UNPACK_SEQUENCE", 2) in itertools.islice(_instructions(frame), 1, 2)


def picks_from_pair(frame: FrameType) -> bool:
    """Whether `frame` will take `[0]` or `[1]` of what it is computing."""
    instructions = _instructions(frame)
    _, (name, argument), then = (next(instructions, ("", 0)) for _ in range(3))
    value = frame.f_code.co_consts[argument] if name == "LOAD_CONST" else argument
    is_small = name in ("LOAD_CONST", "LOAD_SMALL_INT") and type(value) is int and value in (0, 1)
    return is_small and then in _SUBSCRIPTS
