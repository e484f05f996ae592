"""Errors that give froog's spelling for PyTorch's. They and the manual come from one table, spellings.md."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

TABLE = Path(__file__).with_suffix(".md")
_MODULES = ("torch.utils.", "torch.", "nn.utils.", "nn.", "model.")


class Spelling(NamedTuple):
    theirs: str
    ours: str  # empty where froog needs nothing
    note: str

    def __str__(self) -> str:
        ours = f"is `{self.ours}` in froog" if self.ours else "is not needed in froog; leave it out"
        return f"PyTorch's `{self.theirs}` {ours}" + (f" ({self.note})" if self.note else "")

    @property
    def key(self) -> str:
        """What it is looked up by: "dim=", "torch.cat", "model.cuda", or for any tensor "x.clamp"."""
        if self.theirs.endswith("="):
            return self.theirs
        for module in _MODULES:
            if self.theirs.startswith(module):
                return module + re.split(r"\W", self.theirs.removeprefix(module))[0]
        return "x." + re.findall(r"(?<=[\w)\]]\.)\w+", re.sub(r"\(.*\)", "()", self.theirs))[-1]


@functools.cache
def rows() -> list[Spelling]:
    found = []
    for line in TABLE.read_text("utf-8").splitlines():
        if line.startswith("| `"):
            theirs, ours, note = line.split("|")[1:4]
            left = theirs.split("`")[1::2]
            right = ours.split("`")[1::2] or [""] * len(left)
            found += [Spelling(a, b, note.strip()) for a, b in zip(left, right, strict=True)]
    return found


@functools.cache
def by_key() -> dict[str, Spelling]:
    return {row.key: row for row in reversed(rows())}  # of two with one key, the first


def find(owner: str, name: str) -> Spelling | None:
    """Most of PyTorch's functions are methods too, and the table has only one of the two."""
    other = {"x": "torch", "torch": "x"}.get(owner)
    return by_key().get(f"{owner}.{name}") or by_key().get(f"{other}.{name}")


def missing(title: str, owner: str, name: str) -> AttributeError:
    """The error for a name that `title` lacks. `owner` is how the table calls that thing."""
    row = find(owner, name)
    return AttributeError(f"{title} has no attribute {name!r}" + (f". {row}" if row else ""))


def explain_missing(module: str, owner: str) -> Callable[[str], Any]:
    """A `__getattr__` for one of our modules."""

    def fail(name: str) -> Any:
        raise missing(f"module {module!r}", owner, name)

    return fail


class Absent:
    """Stands in a class for a name of PyTorch's. A `__getattr__` would slow down every other attribute."""

    def __init__(self, owner: str, name: str) -> None:
        self.owner, self.name = owner, name

    def __get__(self, instance: Any, cls: type) -> Any:
        raise missing(f"{cls.__name__!r} object", self.owner, self.name)


def explain_absent(cls: type, *owners: str) -> None:
    """Make the names that the table has for `owners`, and `cls` lacks, raise errors that give ours."""
    for key in by_key():
        owner, _, name = key.rpartition(".")
        if owner in owners and not hasattr(cls, name):
            setattr(cls, name, Absent(owners[0], name))

    def present(self: Any) -> list[str]:
        return [name for name in object.__dir__(self) if not isinstance(vars(cls).get(name), Absent)]

    cls.__dir__ = present  # type: ignore[method-assign, assignment]


def hinted(function: F) -> F:
    """`function`, but a call that fails for being written as in PyTorch is told our way."""
    name = function.__qualname__.removesuffix(".__init__").rpartition(".")[2]

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except (TypeError, ValueError) as error:
            hints = [by_key().get(f"{keyword}=") for keyword in kwargs if "keyword" in str(error)]
            new = [
                str(hint) for hint in (*hints, find("torch", name)) if hint and str(hint) not in str(error)
            ]
            if not new or type(error).__module__.startswith("froog"):  # those have arguments of their own
                raise
            raise type(error)(". ".join([str(error), *new])) from None

    return cast(F, call)
