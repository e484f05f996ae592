"""The nested values that loops and branches pass on, as flat lists of tensors. Internal."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from froog.core import dtypes
from froog.core import primitives as P
from froog.core.tensor import Tensor, constant
from froog.functions.arguments import tensor
from froog.support import nesting
from froog.transforms.modes import snapshot
from froog.transforms.tracing import DeviceMismatch


def is_number(value: Any) -> bool:
    return isinstance(value, (int, float))


def as_tensor(name: str, value: Any, device: str) -> Tensor:
    """A tensor of our own, which keeps its value whatever becomes of the user's."""
    if isinstance(value, Tensor):
        return snapshot(value)
    if not (is_number(value) or isinstance(value, (np.ndarray, np.generic))):
        raise TypeError(
            f"{name} must be a tensor, an array, a number or None, not {type(value).__name__}; let the "
            f"function find other things by their names"
        )
    return tensor(name, value, device)


def device_of(*trees: Any) -> str:
    leaves = nesting.flatten(trees)[0]
    return next((x.device for x in leaves if isinstance(x, Tensor) and x.device != "cpu"), "cpu")


def truth(name: str, value: Any, device: str) -> Tensor:
    """A condition as a boolean tensor without axes."""
    value = as_tensor(name, value, device)
    if value.size != 1:
        raise ValueError(
            f"{name} must be one truth value, not shape {value.shape}; reduce it with any() or all(), or "
            f"choose cell by cell with froog.where"
        )
    return P.reshape(value.astype(dtypes.boolean), shape=())


class Nest:
    """The tensors in a nested value, and the way back to it. `name` says what it is, in errors."""

    def __init__(self, name: str, tree: Any, device: str) -> None:
        leaves, self.structure = nesting.flatten(tree)
        self.name, self.device = name, device
        self.present = [leaf is not None for leaf in leaves]
        self.paths = [path for path, there in zip(_paths(self.structure), self.present) if there]
        self.leaves = [leaf for leaf in leaves if leaf is not None]
        self.tensors = [as_tensor(name + path, leaf, device) for path, leaf in zip(self.paths, self.leaves)]

    def move(self, device: str) -> None:
        """Numbers and arrays have no device of their own."""
        self.device = device
        self.tensors = [
            x if isinstance(y, Tensor) else x.to(device) for x, y in zip(self.tensors, self.leaves)
        ]

    def filled(self, tensors: Sequence[Tensor]) -> Any:
        """A value nested like this one, whose tensors the user may update in place."""
        given = map(snapshot, tensors)
        return nesting.unflatten(self.structure, [next(given) if there else None for there in self.present])

    def result(self, tensors: Sequence[Tensor]) -> Any:
        """The same, with tensors that get a `.grad` of their own."""
        return nesting.map_leaves(lambda x: x if x is None else x._alias(), self.filled(tensors))

    def leaves_of(self, tree: Any) -> list[Any]:
        """What `tree` holds where this value holds tensors."""
        leaves = nesting.align(self.name, tree, self.structure)
        for path, leaf, there in zip(_paths(self.structure), leaves, self.present):
            if (leaf is not None) != there:
                raise TypeError(f"{self.name}{path} is None at one time and a tensor at another")
        return [leaf for leaf in leaves if leaf is not None]

    def matching(self, tree: Any) -> list[Tensor]:
        """The tensors of `tree`, which must be like this value in nesting, shapes and dtypes."""
        return [self.like(number, leaf) for number, leaf in enumerate(self.leaves_of(tree))]

    def like(self, number: int, leaf: Any) -> Tensor:
        model, name = self.tensors[number], self.name + self.paths[number]
        new = as_tensor(name, leaf, model.device)
        if is_number(leaf) and dtypes.category(new.dtype) <= dtypes.category(model.dtype):
            new = constant(leaf, model.dtype, model.device)
        if {new.shape, model.shape} == {(), (1,)}:  # `x.sum()` is one number, but has an axis
            new = P.reshape(new, shape=model.shape)
        if (new.shape, new.dtype) != (model.shape, model.dtype):
            raise (ValueError if new.shape != model.shape else TypeError)(
                f"{name} must keep its shape and dtype, but is {model.dtype} of shape {model.shape} at one "
                f"time and {new.dtype} of shape {new.shape} at another; make them agree with "
                f"{'broadcast_to or reshape' if new.shape != model.shape else 'astype'}"
            )
        return new


class _Retyped(Exception):  # noqa: N818
    pass


class Carry(Nest):
    """What goes from round to round. A Python number in it takes the dtype and device that the body wants."""

    def __init__(self, name: str, init: Any, device: str) -> None:
        super().__init__(f"{name}: the carry", init, device)
        self.undecided = {number for number, leaf in enumerate(self.leaves) if is_number(leaf)}

    def through(self, loop: Callable[[list[Tensor]], Any]) -> Any:
        """`loop(tensors)`, started again whenever it turns out that a number needs another of those."""
        while True:
            try:
                return loop(self.tensors)
            except _Retyped as change:
                number, dtype = change.args
                self.undecided.remove(number)
                self.tensors[number] = constant(self.leaves[number], dtype, self.device)
            except DeviceMismatch as mismatch:
                if self.device != "cpu" or all(isinstance(leaf, Tensor) for leaf in self.leaves):
                    raise
                self.move(max(mismatch.devices, key="cpu".__ne__))

    def like(self, number: int, leaf: Any) -> Tensor:
        dtype = self.tensors[number].dtype
        if isinstance(leaf, Tensor) and self.device == "cpu" != leaf.device:
            raise DeviceMismatch(self.name + self.paths[number], [self.device, leaf.device])
        differs = number in self.undecided and isinstance(leaf, Tensor) and leaf.dtype != dtype
        if differs and dtypes.category(leaf.dtype) >= dtypes.category(dtype):
            raise _Retyped(number, leaf.dtype)
        return super().like(number, leaf)


def _paths(structure: nesting.Structure) -> Iterator[str]:
    """How Python would reach each leaf, such as `[0]['h']`."""
    if structure is None:
        yield ""
        return
    kind, keys, parts = structure
    if hasattr(kind, "_fields"):
        steps = [f".{field}" for field in kind._fields]
    else:
        steps = [f"[{key!r}]" for key in keys or range(len(parts))]
    for step, part in zip(steps, parts):
        yield from (step + rest for rest in _paths(part))
