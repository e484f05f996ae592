"""Convert a function at many sizes. A trace needs only shapes, so large ones cost no more."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from froog.core.dispatch import TraceError
from froog.exporting.recording import ExportError, Subject, unique
from froog.exporting.to_onnx.builder import Block
from froog.exporting.to_onnx.converting import convert
from froog.transforms.tracing import is_users

Sizes = tuple[int, ...]  # one for each name in `Prober.names`
Axes = dict[tuple[int, int], str]  # from an input's number and its axis to the name of the size

SMALLEST_USUAL = 4  # below it, axes vanish, broadcast, or leave empty slices
# The neighbours of numbers with many divisors show how a division rounds.
MODEST = (1, 2, 3, 4, 5, 6, 7, 8, 13, 32, 63, 64, 65, 96, 239, 240, 241)
LARGE = (1024, 20159, 20160, 20161)
_MOST_ARRAY_BYTES = 2**26


def parse(subject: Subject, dynamic_axes: Any, output_names: Sequence[str], tie_unnamed: bool) -> Axes:
    """As in PyTorch, but an input may also be given by its position."""
    if isinstance(dynamic_axes, (list, tuple)):
        dynamic_axes = dict(enumerate(dynamic_axes))
    if not isinstance(dynamic_axes, Mapping):
        raise TypeError(f'export: dynamic_axes must be like {{"x": {{0: "batch"}}}}, not {dynamic_axes!r}')
    if all(type(key) is int and isinstance(name, str) for key, name in dynamic_axes.items()):
        dynamic_axes = {name: dynamic_axes for name, x in zip(subject.input_names, subject.inputs) if x.ndim}
    found: Axes = {}
    for key, axes in dynamic_axes.items():
        numbers = [i for i, own in enumerate(zip(subject.input_names, subject.positions)) if key in own]
        numbers = numbers or [i for i in range(len(subject.inputs)) if key == f"input{i}"]
        if not numbers and axes and key not in (*output_names, "output"):  # those of outputs follow
            raise ValueError(f"export: dynamic_axes names {key!r}, but the inputs are {subject.input_names}")
        if not isinstance(axes, Mapping):
            axes = dict.fromkeys(
                axes if isinstance(axes, (list, tuple, set)) else [] if axes is None else [axes]
            )
        for number, axis, name in ((i, *entry) for i in numbers for entry in axes.items()):
            shape, own = subject.inputs[number].shape, subject.input_names[number]
            if type(axis) is not int or not -len(shape) <= axis < len(shape):
                raise ValueError(f"export: dynamic_axes has axis {axis!r} for {own}, whose shape is {shape}")
            axis %= len(shape)
            name = name or (f"axis{axis}_of_{shape[axis]}" if tie_unnamed else f"{own}_axis{axis}")
            found[number, axis] = unique([str(name)])[0]
    return found


class StuckError(ExportError):
    """An axis cannot change by itself."""


class _Watched(int):
    """A size that notes the numbers which the user's code compares it with: a branch may turn there."""

    noted: set[int]
    __hash__ = int.__hash__


def _noting(name: str) -> Callable[[_Watched, Any], Any]:
    def method(self: _Watched, other: Any) -> Any:
        if (
            isinstance(other, (int, float))
            and 0 < other < 2**31
            and is_users(sys._getframe(1).f_code.co_filename)
        ):
            self.noted.update(int(other) + step for step in (-1, 0, 1))
        return getattr(type(other)(self) if type(other) is float else int(self), name)(other)

    return method


for _name in "__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__", "__mod__":
    setattr(_Watched, _name, _noting(_name))


class Prober:
    def __init__(self, subject: Subject, axes: Axes) -> None:
        self.subject, self.axes = subject, axes
        self.blocks: dict[Sizes, Block] = {}
        self.failures: dict[Sizes, str] = {}  # at these, the function itself does not work
        self.array_bytes: dict[Sizes, int] = {}
        given: dict[str, int] = {}
        for (number, axis), name in axes.items():
            if given.setdefault(name, size := subject.inputs[number].shape[axis]) != size:
                raise ValueError(f"export: axes named {name!r} have the sizes {given[name]} and {size}")
        self.names, self.base = list(given), tuple(given.values())
        self.noted: list[set[int]] = [set() for _ in given]
        self.works(self.base)
        for i, size in enumerate(self.base):
            if size < SMALLEST_USUAL:
                usual = (self.changed(i, new) for new in (5 + 2 * i, 8, 12, 32))
                self.base = next(filter(self.works, usual), self.base)

    def changed(self, i: int, size: int) -> Sizes:
        return *self.base[:i], size, *self.base[i + 1 :]

    def shapes(self, sizes: Sequence[int]) -> list[tuple[int, ...]]:
        shapes = [list(x.shape) for x in self.subject.inputs]
        for (number, axis), name in self.axes.items():
            shapes[number][axis] = sizes[self.names.index(name)]
        return list(map(tuple, shapes))

    def described(self, sizes: Sizes) -> str:
        return ", ".join(f"{name}={size}" for name, size in zip(self.names, sizes))

    def works(self, sizes: Sizes) -> bool:
        if sizes not in self.blocks and sizes not in self.failures:
            watched = list(map(_Watched, sizes))
            for size, noted in zip(watched, self.noted):
                size.noted = noted
            try:
                recording = self.subject.record(self.shapes(watched))
            except TraceError:
                raise
            except Exception as error:
                frames = [x for x in traceback.extract_tb(error.__traceback__) if is_users(x.filename)]
                line = f"{frames[-1].filename}:{frames[-1].lineno}" if frames else "the function"
                self.failures[sizes] = f"with {self.described(sizes)}, {line} fails: {error}"
            else:
                self.blocks[sizes] = convert(recording, resizable=True)
                self.array_bytes[sizes] = sum(array.nbytes for array in recording.constants.values())
        return sizes in self.blocks

    def probe(self, candidates: Sequence[int]) -> None:
        """Vary each axis alone, and then all together."""
        modest = []
        for i in range(len(self.base)):
            usable = self._usable(i, candidates)
            modest.append([size for size in usable if SMALLEST_USUAL <= size <= max(MODEST)] or usable)
        for turn in range(4) if len(modest) > 1 else ():
            self.works(tuple(sizes[(3 * turn + 2 * i + 1) % len(sizes)] for i, sizes in enumerate(modest)))

    def _usable(self, i: int, candidates: Sequence[int]) -> list[int]:
        own = self.base[i]
        tried = {*candidates, own, own + 1, 2 * own, 3 * own} - {0}
        for _ in range(3):  # a branch that is found may hold another
            usable: list[int] = []
            for size in sorted(tried):
                if not (size in LARGE and usable and self._is_too_large(i, size, usable)):
                    usable += [size] * self.works(self.changed(i, size))
            tried |= set(sorted(self.noted[i] - {0})[:48])
        if len(usable) < 3:
            failed = [size for size in sorted(tried) if self.changed(i, size) in self.failures]
            why = self.failures[self.changed(i, own + 1 if own + 1 in failed else failed[-1])]
            raise StuckError(f"the axis {self.names[i]!r} cannot be dynamic: {why}")
        return usable

    def _is_too_large(self, i: int, size: int, smaller: list[int]) -> bool:
        """NumPy arrays are really made, and a mask grows with the square of a size."""
        first, last = (self.array_bytes[self.changed(i, each)] for each in (smaller[0], smaller[-1]))
        return (last - first) * (size / smaller[-1]) ** 2 > _MOST_ARRAY_BYTES
