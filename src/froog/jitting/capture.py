"""Record what a jitted function does to tensors from outside: which it reads, and what it leaves in them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from froog.compiler.interface import DeviceBuffer
from froog.core import autograd
from froog.core import primitives as P
from froog.core.shapes import Buffer, Shape
from froog.core.tensor import Tensor, wrap
from froog.jitting.places import same
from froog.jitting.running import unheard
from froog.jitting.survey import Survey, memory_of
from froog.jitting.tape import Step
from froog.support import ledger
from froog.support import strides as S
from froog.transforms.graph import Node
from froog.transforms.modes import Layer
from froog.transforms.rehearsal import Rehearsal
from froog.transforms.tracing import Placeholder, Tracer, user_line


@dataclass(eq=False)
class Output:
    """A tensor that each call makes from one of the program's results."""

    number: int
    device: str
    history: autograd.Node | None  # in the trace
    kind: type = Tensor


@dataclass(eq=False)
class Outside:
    """A tensor that exists beyond the call: an argument, or one that the function reaches."""

    tensor: Tensor  # during the trace; a stand-in, for an argument
    before: tuple[Any, ...]  # its buffer, node, gradient and `_observer`, to put back after the trace
    placeholder: Placeholder
    slot: int  # its number among the graph's inputs
    # Where each call finds it, if not as the same object: as an argument, a gradient, or in a variable.
    argument: int | None = None
    gradient_of: Outside | None = None
    variable: Step | None = None
    hooks: tuple[Any, ...] = ()  # on its gradient, before the trace
    touched: bool = False  # for more than its value, so that the trace may have changed it
    reads_grad: bool = False  # the gradient that it had before the call
    writes_grad: bool = False
    replaces_grad: bool = False  # by `backward`, without `zero_grad` first
    switches_grad: bool = False  # by setting `requires_grad`
    # What the function left in it:
    value: Output | None = None
    grad: Output | None = None
    stepped: int | None = None  # after how many of the call's backward passes an optimizer used the gradient


def permuted_strides(buffer: Buffer) -> Shape | None:
    """The strides of a transposed or channels-last array, which a CPU program reads as it lies."""
    if type(buffer) is not np.ndarray or buffer.flags.c_contiguous or not buffer.flags.aligned:
        return None
    strides = tuple([step // buffer.itemsize for step in buffer.strides])
    return strides if S.is_dense(buffer.shape, strides, S.order_of(buffer.shape, strides)) else None


def wants_gradient(tensor: Tensor) -> bool:
    """Whether an argument gets a `.grad` from a `backward()` inside the function."""
    return tensor._node is not None and (tensor._asked_for_grad or tensor._is_parameter)


def hooks_of(node: autograd.Node | None) -> tuple[Any, ...]:
    return node.hooks if node else ()


def history_of(nodes: Sequence[autograd.Node | None], since: int = 0) -> list[autograd.Node]:
    """These nodes and all that they were computed from, as far back as the time `since`, oldest first."""
    found, waiting = set(), list(nodes)
    while waiting:
        if (node := waiting.pop()) and node.time >= since and node not in found:
            found.add(node)
            waiting += node.parents
    return sorted(found, key=lambda node: node.time)


class Capture(Layer):
    """Lies over a tracer, which writes the graph and knows nothing of effects."""

    def __init__(self, survey: Survey) -> None:
        self.tracer = Tracer()
        super().__init__(self.tracer)
        self.survey = survey
        self.outside: dict[int, Outside] = {}
        self.outputs: list[Node] = []
        self.fed: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # by slot: arrays that each call reads anew
        self.from_numpy = False  # whether any argument is a NumPy array
        self.bystanders: dict[
            autograd.Node, autograd.Node
        ] = {}  # arguments that want no `.grad`: ours, theirs
        self.cut_off: str | None = None  # the line of a `backward()` that misses weights behind an argument
        self.in_vain: str | None = None  # and of one that reaches nothing but such arguments
        self.open_bodies: dict[Any, Any] = {}  # loops and branches, with what had changed before each
        self.changed_in_bodies: dict[str, str] = {}  # places, with the loop or the branch that changes each
        self.rehearsal = Rehearsal(self.tracer)
        self.losses: list[autograd.Node | None] = []
        self.backward_passes = 0
        self.first_pass = autograd.passes[0]

    def argument(self, number: int, given: Tensor, device: str, from_numpy: bool) -> Tensor:
        tensor = wrap(self.tracer.input(given.shape, given.dtype, device, permuted_strides(given._buffer)))
        tensor._buffer.from_numpy = from_numpy
        self.from_numpy |= from_numpy
        if wants_gradient(given):
            tensor._own(node := autograd.Node((), (), tensor.shape))
            node.hooks = hooks_of(given._node)
        elif given._node:
            tensor._node = autograd.Node((), (), tensor.shape)
            self.bystanders[tensor._node] = given._node
        tensor._grad, tensor._observer = given._grad, given._observer
        tensor._is_parameter = given._is_parameter
        self._register(tensor, tensor._buffer).argument = number
        self.rehearsal.give(tensor._buffer.node, given._buffer)
        return tensor

    def _register(self, tensor: Tensor, placeholder: Placeholder) -> Outside:
        before = tensor._buffer, tensor._node, tensor._grad, tensor._observer
        self.rehearsal.give(placeholder.node, tensor._buffer)
        self.outside[id(tensor)] = found = Outside(tensor, before, placeholder, len(self.tracer.inputs) - 1)
        found.hooks = hooks_of(tensor._node)
        return found

    def find(self, tensor: Tensor) -> Outside | None:
        buffer = tensor._buffer
        if id(tensor) not in self.outside and isinstance(buffer, (np.ndarray, DeviceBuffer)):
            strides = permuted_strides(buffer)
            return self._register(
                tensor, self.tracer.input(buffer.shape, buffer.dtype, buffer.device, strides)
            )
        return self.outside.get(id(tensor))

    # The Mode

    def run(self, primitive: autograd.Primitive, inputs: Sequence[Tensor], params: dict[str, Any]) -> Buffer:
        result = unheard(self.tracer.run, primitive, inputs, params)
        if self.from_numpy and type(result) is Placeholder and primitive is not P.stop_gradient:
            arrays = [
                x._buffer.from_numpy for x in inputs if x._buffer.from_numpy or not _is_number(x._buffer)
            ]
            result.from_numpy = bool(arrays) and all(arrays)  # without jit, NumPy would have computed it
        return result

    def read(self, tensor: Tensor) -> Buffer:
        buffer = tensor._buffer
        if type(buffer) is Placeholder:
            if buffer.tracer is self.tracer:
                return buffer
            if buffer.known is None:
                raise buffer.escaped()
            return self.place(buffer.known, buffer.device)
        found = self.find(tensor)
        return found.placeholder if found else buffer

    def place(self, array: np.ndarray, device: str, source: Any = None) -> Buffer:
        source = source if isinstance(source, np.ndarray) else array
        if memory_of(source) in self.survey.arrays:  # its owner may refill it
            self.fed[len(self.tracer.inputs)] = source, np.array(array)
            return self.produce(lambda: source, array.shape, array.dtype, device)
        return super().place(array, device)

    def touch(self, owner: Any, attribute: str, writing: bool = False) -> None:
        if attribute == "attributes":
            if hasattr(type(owner), "step"):  # an optimizer, whose inputs count a step when they are made
                self.rehearsal.stop_at(len(self.tracer.inputs))
        elif attribute == "body":
            self._touch_body(owner)
        elif attribute == "backward":
            self.backward_passes += 1
            self.losses.append(owner._node)
            self._spare_bystanders(owner._node)
        elif found := self.find(owner):
            found.touched = True
            if attribute == "requires_grad":
                found.switches_grad = True
            elif attribute == "_grad" and not found.writes_grad:
                self._touch_gradient(found, writing)

    def _touch_body(self, body: Any) -> None:
        """Before and after the function of a loop or a branch is traced."""
        changes = {id(place): (place.name, now) for place, now in self.survey.changes()}
        if (before := self.open_bodies.pop(body, None)) is None:
            self.open_bodies[body] = changes
            return
        for key, (name, now) in changes.items():
            if key not in before or not same(now, before[key][1]):
                self.changed_in_bodies.setdefault(name, f"{body.name} at {body.line}")

    def _touch_gradient(self, found: Outside, writing: bool) -> None:
        if writing:
            found.writes_grad = True
            found.replaces_grad = self.backward_passes > 0 and not found.reads_grad
        elif not found.reads_grad:
            found.reads_grad = True
            if found.tensor._grad is not None and (gradient := self.find(found.tensor._grad)):
                gradient.gradient_of = found

    def _spare_bystanders(self, loss: autograd.Node | None) -> None:
        """Keep a backward pass from all that leads only to such arguments. It skips nodes before time 0."""
        for node in history_of([loss]) if self.bystanders else ():
            if theirs := self.bystanders.get(node):
                owners = [x.owner() for x in history_of([theirs]) if x.owner]
                if any(x is not None and x._is_parameter for x in owners):
                    self.cut_off = user_line()
            if theirs or node.parents and all(not x or x.time < 0 for x in node.parents):
                if node is loss:
                    self.in_vain = user_line()
                elif not node.hooks:
                    node.time = -1

    # Afterwards

    @functools.cached_property
    def differentiated(self) -> set[autograd.Node]:
        """All that the backward passes went through."""
        return set(history_of(self.losses))

    def output(self, tensor: Tensor) -> Output:
        placeholder = self.read(tensor)
        self.outputs.append(placeholder.node)
        return Output(len(self.outputs) - 1, placeholder.device, tensor._node)

    def note_effects(self, device: str) -> dict[int, int]:
        """Fill in what is left in each outside tensor. Gives the outputs that overwrite inputs."""
        updates = {}
        for found in list(self.outside.values()):
            tensor, old = found.tensor, found.placeholder
            if (new := self.read(tensor)).node is not old.node:
                found.value = self.output(tensor)
                if self.backward_passes or tensor._node is found.before[1]:
                    found.value.history = None
                if (new.shape, new.dtype, new.device, old.device) == (old.shape, old.dtype, device, device):
                    updates[found.value.number] = found.slot
            if found.value or device != "cpu":
                old.node.strides = S.dense(old.shape)
            if found.writes_grad and tensor._grad is not None:
                found.grad = self.output(tensor._grad)
                found.grad.history = None
            stepped = found.writes_grad or found.touched and tensor._observer != found.before[3]
            if stepped and (passes := ledger.used_at(tensor)) is not None:
                found.stepped = passes - self.first_pass
        return updates

    def undo(self) -> None:
        self.tracer.active = False
        self.rehearsal.values.clear()
        autograd.passes[0] = self.first_pass
        for found in self.outside.values():
            if found.touched:  # another thread may have updated one that was only read
                tensor = found.tensor
                tensor._buffer, tensor._node, tensor._grad, tensor._observer = found.before
                if tensor._node:
                    tensor._node.hooks = found.hooks


def _is_number(buffer: Placeholder) -> bool:
    return buffer.known is not None or not buffer.shape and not buffer.node.inputs
