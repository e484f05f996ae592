"""Record what a jitted function does to the world: the tensors it reads, and what it leaves changed."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from froog.compiler.interface import DeviceBuffer
from froog.core import autograd
from froog.core.dispatch import TraceError, using
from froog.core.shapes import Buffer, Shape
from froog.core.tensor import Tensor, wrap
from froog.jitting.floats import Computed, LateFloat
from froog.jitting.guards import MISSING, Slot, Survey, memory_of, same
from froog.support import ledger, nesting
from froog.support import strides as S
from froog.support.interrupts import call_then
from froog.transforms.graph import Graph, Node
from froog.transforms.modes import Layer
from froog.transforms.tracing import Placeholder, Tracer

# Tracing borrows the tensors that it reaches, so only one thread does it at a time.
tracing = threading.RLock()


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
    variable: Callable[[], Any] | None = None
    touched: bool = False  # for more than its value, so that the trace may have changed it
    reads_grad: bool = False  # the gradient that it had before the call
    writes_grad: bool = False
    replaces_grad: bool = False  # by `backward`, without `zero_grad` first
    switches_grad: bool = False  # by setting `requires_grad`
    # What the function left in it:
    value: Output | None = None
    grad: Output | None = None
    stepped: int | None = None  # after how many of the call's backward passes an optimizer used the gradient


@dataclass
class Output:
    number: int
    device: str
    differentiable: bool


@dataclass
class Trace:
    graph: Graph
    device: str
    outside: list[Outside]
    constants: dict[int, np.ndarray]
    producers: dict[int, Callable[[], Any]]
    result: tuple[list[Any], Any]  # leaves, with an Output for each tensor, and their structure
    assignments: list[tuple[Callable[[Any], None], list[Any], Any]]
    slots: list[Slot]
    pins: list[tuple[Callable[[], Any], Any]]
    backward_passes: int


def permuted_strides(buffer: Buffer) -> Shape | None:
    """The strides of a transposed or channels-last array, which a CPU program reads as it lies."""
    if type(buffer) is not np.ndarray or buffer.flags.c_contiguous or not buffer.flags.aligned:
        return None
    strides = tuple([step // buffer.itemsize for step in buffer.strides])
    return strides if S.is_dense(buffer.shape, strides, S.order_of(buffer.shape, strides)) else None


class Capture(Layer):
    """Lies over a tracer, which writes the graph and knows nothing of effects."""

    def __init__(self, survey: Survey, float_variables: set[str]) -> None:
        self.tracer = Tracer()
        super().__init__(self.tracer)
        self.survey, self.float_variables = survey, float_variables
        # Variables that hold what an earlier call made of its float arguments. Each call reads them anew.
        self.carried = [
            x for x in survey.slots if x.put and x.name in float_variables and type(x.value) is float
        ]
        self.outside: dict[int, Outside] = {}
        self.pins: list[tuple[Callable[[], Any], Any]] = []
        self.outputs: list[Node] = []
        self.fed: set[int] = set()  # the memory of arrays that are read anew at each call
        self.backward_passes = 0
        self.first_pass = autograd.passes[0]

    def argument(self, number: int, given: Tensor, device: str, with_gradient: bool) -> Tensor:
        tensor = wrap(self.tracer.input(given.shape, given.dtype, device, permuted_strides(given._buffer)))
        if with_gradient:
            tensor._own(autograd.Node((), (), tensor.shape))
        tensor._grad, tensor._observer, tensor._is_parameter = (
            given._grad,
            given._observer,
            given._is_parameter,
        )
        self._register(tensor, tensor._buffer).argument = number
        return tensor

    def _register(self, tensor: Tensor, placeholder: Placeholder) -> Outside:
        before = tensor._buffer, tensor._node, tensor._grad, tensor._observer
        self.outside[id(tensor)] = found = Outside(tensor, before, placeholder, len(self.tracer.inputs) - 1)
        return found

    def _find(self, tensor: Tensor) -> Outside | None:
        buffer = tensor._buffer
        if id(tensor) not in self.outside and isinstance(buffer, (np.ndarray, DeviceBuffer)):
            strides = permuted_strides(buffer)
            return self._register(
                tensor, self.tracer.input(buffer.shape, buffer.dtype, buffer.device, strides)
            )
        return self.outside.get(id(tensor))

    # The Mode

    def read(self, tensor: Tensor) -> Buffer:
        buffer = tensor._buffer
        if type(buffer) is Placeholder:
            if buffer.tracer is self.tracer:
                return buffer
            if buffer.known is None:
                raise buffer.escaped()
            return self.place(buffer.known, buffer.device)
        found = self._find(tensor)
        return found.placeholder if found else buffer

    def place(self, array: np.ndarray, device: str, source: Any = None) -> Buffer:
        source = source if isinstance(source, np.ndarray) else array
        if memory_of(source) in self.survey.arrays:  # its owner may refill it
            self.fed.add(memory_of(source))
            return self.produce(lambda: source, array.shape, array.dtype, device)
        return super().place(array, device)

    def touch(self, owner: Any, attribute: str, writing: bool = False) -> None:
        if attribute == "attributes":
            self.survey.visit(owner)
        elif attribute == "backward":
            self.backward_passes += 1
        elif found := self._find(owner):
            found.touched = True
            if attribute == "requires_grad":
                found.switches_grad = True
            elif attribute == "_grad" and not found.writes_grad:
                self._touch_gradient(found, writing)

    def _touch_gradient(self, found: Outside, writing: bool) -> None:
        owner = found.tensor
        if writing:
            found.writes_grad = True
            found.replaces_grad = self.backward_passes > 0 and not found.reads_grad
        elif not found.reads_grad:
            found.reads_grad = True
            if owner._grad is not None and (gradient := self._find(owner._grad)):
                gradient.gradient_of = found
                if self.survey.ways[id(held := owner._grad)] and found.argument is None:
                    self.pins.append((lambda: owner._grad, held))  # it is also used by another name

    # Running the function

    def call(self, function: Callable[[], Any], frozen: bool) -> Trace:
        def traced() -> Trace:
            for slot in self.carried:
                assert slot.put is not None
                slot.put(LateFloat(slot.value, slot.get, self))
            with using(mode=self):
                return self._collect(function(), frozen)

        return call_then(traced, self._give_back)

    def _give_back(self) -> None:
        """Undo all that the trace did to tensors and variables from outside."""
        self.tracer.active = False
        autograd.passes[0] = self.first_pass
        for found in self.outside.values():
            if found.touched:  # another thread may have updated one that was only read
                tensor = found.tensor
                tensor._buffer, tensor._node, tensor._grad, tensor._observer = found.before
        for slot, _ in self._assigned():
            assert slot.put is not None
            slot.put(slot.value)

    def _output(self, value: Any) -> Any:
        if isinstance(value, LateFloat):
            return Computed(value.compute)
        if not isinstance(value, Tensor):
            return value
        placeholder = self.read(value)
        self.outputs.append(placeholder.node)
        return Output(len(self.outputs) - 1, placeholder.device, value._node is not None)

    def _outputs(self, tree: Any) -> tuple[list[Any], Any]:
        leaves, structure = nesting.flatten(tree)
        return [self._output(leaf) for leaf in leaves], structure

    def _assignment(self, value: Any) -> tuple[list[Any], Any]:
        """Like `_outputs`, but a tensor from outside stays itself, wherever each call finds it."""
        leaves, structure = nesting.flatten(value)
        if not any(isinstance(leaf, Tensor) or self._is_our_float(leaf) for leaf in leaves):
            return [value], None
        found = [self._find(leaf) if isinstance(leaf, Tensor) else None for leaf in leaves]
        return [
            x if x and x.argument is None else self._output(leaf) for x, leaf in zip(found, leaves)
        ], structure

    def _assigned(self) -> list[tuple[Slot, Any]]:
        """Variables, attributes and items that the function has set, and that each call must set again."""
        slots = [slot for slot in self.survey.slots if slot.put]
        resized = any(x.item and not x.put and not same(x.get(), x.value) for x in self.survey.slots)

        def is_repeatable(slot: Slot, value: Any) -> bool:
            leaves = nesting.flatten(value)[0]
            if any(map(self._is_ours, leaves)):
                return True
            if slot.item and resized:  # when a list grows or shrinks, its items move without being set
                return False
            if any(map(self._is_our_float, leaves)):
                return True
            if value is MISSING or slot.value is MISSING:
                return False
            return not (same(value, slot.value) or self.survey.is_log(slot))

        for table, keys in self.survey.tables:
            for key in table.keys() - keys:
                get = functools.partial(table.get, key, MISSING)
                slots.append(Slot(str(key), get, _putter(table, key), MISSING, False))
        return [
            (slot, value)
            for slot, value in [(slot, slot.get()) for slot in slots]
            if slot in self.carried or value is not slot.value and is_repeatable(slot, value)
        ]

    def _is_ours(self, value: Any) -> bool:
        return isinstance(value, Tensor) and self.tracer.owns(value._buffer)

    def _is_our_float(self, value: Any) -> bool:
        return isinstance(value, LateFloat) and value.capture is self

    def _collect(self, returned: Any, frozen: bool) -> Trace:
        result = self._outputs(returned)
        results = len(self.outputs)
        assigned = self._assigned()
        assignments = [(slot.put, *self._assignment(value)) for slot, value in assigned if slot.put]
        self.float_variables.update(slot.name for slot, value in assigned if self._is_our_float(value))
        updates = {}
        devices = sorted(self.tracer.devices - {"cpu"})
        if len(devices) > 1:
            raise TraceError(f"jit: a jitted function runs on one device, not on {' and '.join(devices)}")
        device = devices[0] if devices else "cpu"
        for found in list(self.outside.values()):
            tensor, old = found.tensor, found.placeholder
            if (new := self.read(tensor)).node is not old.node:
                found.value = self._output(tensor)
                if (new.shape, new.dtype, new.device, old.device) == (old.shape, old.dtype, device, device):
                    updates[len(self.outputs) - 1] = found.slot
            if found.value or device != "cpu":
                old.node.strides = S.dense(old.shape)
            if found.switches_grad and found.argument is None and bool(tensor._node) != bool(found.before[1]):
                put = functools.partial(setattr, tensor, "requires_grad")
                assignments.append((put, [tensor.requires_grad], None))
            if found.writes_grad:
                found.grad = self._output(tensor._grad)
            stepped = found.writes_grad or found.touched and tensor._observer != found.before[3]
            if stepped and (passes := ledger.used_at(tensor)) is not None:
                found.stepped = passes - self.first_pass

        slots = self._guarded([slot for slot, _ in assigned])
        outside = list(self.outside.values())
        fixed = [
            x.slot
            for x in outside
            if frozen and not (x.value or x.gradient_of or x.variable) and x.argument is None
        ]
        graph = Graph(
            self.tracer.nodes,
            self.tracer.inputs,
            self.outputs,
            updates,
            frozenset([*self.tracer.constants, *fixed]),
        )
        graph.any_order = results if device == "cpu" else 0
        return Trace(
            graph, device, outside, self.tracer.constants, self.tracer.producers, result, assignments, slots,
            self.pins, self.backward_passes,
        )  # fmt: skip

    def _guarded(self, assigned: list[Slot]) -> list[Slot]:
        """The survey's slots, less those that need no guard."""
        free, slots = set(self.carried), self.survey.array_slots(self.fed)
        slots += [Slot(x.name, functools.partial(_kind, x), None, float, False) for x in self.carried]
        for slot in assigned:
            leaves = nesting.flatten(slot.value)[0]
            tensors = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, Tensor)}
            read = {
                i: self.outside[id(tensor)] for i, tensor in tensors.items() if id(tensor) in self.outside
            }
            # If something else holds the same tensor, there is no telling by which way it was read.
            shared = read and any(self.survey.ways[id(x)] > 1 for x in (slot.value, *tensors.values()))
            if tensors and not shared:  # state that is carried from call to call
                free.add(slot)
                outline = functools.partial(_outline, slot)
                slots.append(Slot(slot.name, outline, None, _outline_of(slot.value), False))
                for number, found in read.items():
                    found.variable = functools.partial(_leaf, slot, number)
        for slot in self.survey.slots:
            only_logs = not same(slot.get(), slot.value) and self.survey.is_log(slot)
            if only_logs and any(map(self._is_ours, nesting.flatten(slot.container)[0])):
                only_logs = False  # a list that grows by tensors, which the next call may read
            if not (slot in free or only_logs and slot not in assigned):
                slots.append(slot)
        slots += [slot for slot in assigned if slot.value is MISSING]
        return slots


def _outline_of(value: Any) -> Any:
    """All of a nested value but its tensors."""
    leaves, structure = nesting.flatten(value)
    return structure, *(Tensor if isinstance(leaf, Tensor) else leaf for leaf in leaves)


def _outline(slot: Slot) -> Any:
    return _outline_of(slot.get())


def _kind(slot: Slot) -> type:
    return type(slot.get())


def _leaf(slot: Slot, number: int) -> Any:
    return nesting.flatten(slot.get())[0][number]


def _putter(table: dict[Any, Any], key: Any) -> Callable[[Any], None]:
    def put(value: Any) -> None:
        if value is MISSING:
            table.pop(key, None)
        else:
            table[key] = value

    return put
