"""Where in the user's code a value may still be in use, judged from the bytecode that follows its making.

Python's floats cannot carry a mark through arithmetic, so this follows them through expressions, variables
and returns instead. It reads straight on, without taking jumps, and gives up at containers.
"""

from __future__ import annotations

import dis
import functools
import re
from types import CodeType, FrameType

Origin = list[tuple[CodeType, int]]  # the running instruction of each function, innermost first

_DEPTH = 4
_VARIABLE = re.compile(r"(LOAD|STORE)_(?:FAST|NAME|GLOBAL|DEREF)")  # one instruction may do two of these
_ENDS = ("POP_", "STORE_", "RETURN_", "BUILD_")


def origin(frame: FrameType | None) -> Origin:
    """Of the value that `frame` is computing."""
    found: Origin = []
    while frame is not None and len(found) < _DEPTH:
        found.append((frame.f_code, frame.f_lasti))
        frame = frame.f_back
    return found


def reaches(start: Origin, frame: FrameType) -> bool:
    """Whether the expression that `frame` is computing uses the value from `start`."""
    for code, offset in start:
        offsets, is_returned = _follow(code, offset)
        if code is frame.f_code and frame.f_lasti in offsets:
            return True
        if not is_returned:
            break
    return False


@functools.lru_cache(maxsize=64)
def _follow(code: CodeType, start: int) -> tuple[set[int], bool]:
    offsets: set[int] = set()
    holders: set[str] = set()
    in_use, is_returned = True, False
    steps = list(dis.get_instructions(code))
    for step, end in zip(steps, [*(step.offset for step in steps[1:]), len(code.co_code)]):
        if end <= start:
            continue
        if in_use:
            offsets.update(range(step.offset, end))
        is_returned |= in_use and step.opname == "RETURN_VALUE"
        actions = _VARIABLE.findall(step.opname)
        for action, name in zip(actions, step.argval if len(actions) > 1 else [step.argval]):
            if action == "LOAD":
                in_use |= name in holders
            else:
                holders, in_use = holders | {name} if in_use else holders - {name}, False
        if not actions and step.opname.startswith(_ENDS):
            in_use = False
    return offsets, is_returned
