"""The little Python that each call repeats before its program: fetch state, do sums, check them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

from froog.jitting.places import same

_ANY: Any = object()
_VALUE = attrgetter("value")


class Step:
    """A value of this call: `function` of earlier steps. Without a function, it is a constant."""

    __slots__ = ("value", "function", "operands", "expected", "name")

    def __init__(
        self, value: Any, function: Any = None, operands: Sequence[Step] = (), name: str = ""
    ) -> None:
        self.value, self.function, self.operands, self.name = value, function, operands, name
        self.expected = _ANY


class Tape:
    def __init__(self) -> None:
        self.call = Step(None)  # the leaves of the arguments, and the arguments themselves
        self.fetches: list[Step] = []  # these hold the caller's objects, and so are emptied after a call
        self.sums: list[Step] = []
        self.is_open = True
        self.was_used_closed = False  # a late number was read after its trace

    def fetch(self, name: str, function: Callable[..., Any], *operands: Step) -> Step:
        self.fetches.append(Step(None, function, operands, name))
        return self.fetches[-1]

    def expect(self, name: str, expected: Any, function: Callable[..., Any], *operands: Step) -> None:
        self.fetch(name, function, *operands).expected = expected

    def run(self, call: Any, checking: bool = True) -> str | None:
        """The name of the first value that is not as it was in the trace, if there is one."""
        self.call.value = call
        for step in self.fetches + self.sums if self.fetches else self.sums:
            try:
                step.value = value = step.function(*map(_VALUE, step.operands))
            except (ArithmeticError, ValueError):  # the trace that follows will raise it at the user's line
                return self.failed(step)
            if (
                checking
                and step.expected is not _ANY
                and value is not step.expected
                and not same(value, step.expected)
            ):
                return self.failed(step)
        return None

    def failed(self, step: Step) -> str:
        self.forget()
        return step.name

    def forget(self) -> None:
        self.call.value = None
        for step in self.fetches:
            step.value = None
