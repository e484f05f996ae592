"""One compiled trace: check that it still applies, run it, and carry out the function's writes."""

from __future__ import annotations

import functools
import weakref
from collections import Counter
from collections.abc import Sequence
from operator import attrgetter, is_, itemgetter
from typing import Any, NamedTuple

import numpy as np

from froog.backends import eager
from froog.compiler.pipeline import compile_graph
from froog.core import autograd, devices, primitives
from froog.core.dispatch import TraceError
from froog.core.shapes import Buffer
from froog.core.tensor import Tensor, wrap
from froog.jitting.blame import index_checks, name_source
from froog.jitting.capture import Output, Outside, Trace, permuted_strides, tracing
from froog.jitting.floats import Computed
from froog.jitting.guards import Guards, same
from froog.jitting.sharing import Spare, are_alone
from froog.jitting.watched import Watched
from froog.support import ledger, nesting
from froog.support import strides as S
from froog.transforms.tracing import Placeholder

# A call's bookkeeping must cost microseconds, so lists of tensors go through `map` rather than loops.
_BUFFER, _NODE, _TARGET = attrgetter("_buffer"), attrgetter("_node"), weakref.ref.__call__
_is_dense = functools.lru_cache(maxsize=1024)(S.is_dense)

_ORIGIN = autograd.Node((), (), None)
_NOTHING: weakref.ref[Any] = weakref.ref(np.empty(0))


def _refuse_backward(_: Tensor) -> None:
    raise TraceError(
        "backward: gradients cannot flow back through the result of a jitted function. Move the backward() "
        "call inside the jitted function, or call .detach() on the result."
    )


class _Carried(NamedTuple):
    """An outside tensor that the function puts into a variable."""

    binding: int


class _Binding:
    """What one outside tensor must look like, without keeping an argument or a buffer alive."""

    def __init__(self, found: Outside, trace: Trace, index: dict[Outside, int]) -> None:
        buffer, node, grad, stepped = found.before
        self.slot, self.argument, self.variable = found.slot, found.argument, found.variable
        self.parent = index[found.gradient_of] if found.gradient_of else None
        fixed = self.argument is None and self.parent is None and self.variable is None
        self.tensor = found.tensor if fixed else None
        self.spec = buffer.shape, buffer.dtype, found.placeholder.device
        self.constant = node is None
        # A backward pass that went on into a graph from outside depends on that very graph.
        self.history = node if trace.backward_passes and node and node.parents else None
        self.grad_state = _grad_state(grad, stepped) if found.reads_grad else None
        self.value, self.grad, self.stepped = found.value, found.grad, found.stepped
        self.writes_grad, self.replaces_grad = found.writes_grad, found.replaces_grad
        self.in_place = found.value is not None and found.value.number in trace.graph.updates
        self.strides = found.placeholder.node.strides or ()
        self.permuted = not S.is_dense(buffer.shape, self.strides)  # traced in the order that it came in
        self.checked = _NOTHING  # the last buffer that was found ready

    def misfit(self, tensor: Tensor) -> str | None:
        buffer = tensor._buffer
        if self.argument is None and (buffer.shape, buffer.dtype, buffer.device) != self.spec:
            return "the shape, dtype or device of a tensor that it uses"
        if self.permuted and buffer is not self.checked() and permuted_strides(buffer) != self.strides:
            return "the order in memory of a tensor's axes"
        if self.tensor is None:
            return None
        if (tensor._node is None) != self.constant or self.history and self.history is not tensor._node:
            return "the requires_grad or history of a tensor that it uses"
        return None


def _grad_state(grad: Tensor | None, use: ledger.Use | None) -> tuple[bool, bool, bool]:
    stepped = use and use.passes
    return grad is None, stepped is None, stepped == autograd.passes[0]


class Replay:
    def __init__(self, trace: Trace, pinned: dict[int, Tensor], kept: list[Any]) -> None:
        self.backend = devices.get(trace.device)
        self.plan = compile_graph(trace.graph, self.backend)
        self.program = self.backend.build(self.plan)
        self.guards, self.pins, self.pinned, self.kept = Guards(trace.slots), trace.pins, pinned, kept
        self.result = trace.result
        # A GPU raises later, perhaps while another program runs.
        self.index_checks = index_checks(trace.graph) if trace.device == "cpu" else []
        self.backward_passes = trace.backward_passes
        self.stepped_after = {x.stepped for x in trace.outside if x.stepped is not None}

        index = {found: number for number, found in enumerate(trace.outside)}
        self.bindings = [_Binding(found, trace, index) for found in trace.outside]
        self.assignments = [
            (put, [_Carried(index[x]) if isinstance(x, Outside) else x for x in leaves], structure)
            for put, leaves, structure in trace.assignments
        ]
        # Such state would fall behind the weights if Ctrl-C came between the program and Python's part.
        self.stores_afterwards = bool(self.assignments) or any(
            x.value and not x.in_place for x in self.bindings
        )
        self.wandering = any(x.variable or x.parent is not None for x in self.bindings)
        self.changed = [
            (i, x) for i, x in enumerate(self.bindings) if x.value or x.writes_grad or x.stepped is not None
        ]
        self.arguments = [x.argument for x in self.bindings if x.argument is not None]
        # An argument that is also reached by another way is a different program, if either is written.
        writes_arguments = any(x.argument is not None for _, x in self.changed)
        reached = self.bindings if writes_arguments else [x for _, x in self.changed]
        self.reached = {id(x.tensor) for x in reached if x.tensor is not None}

        # Most tensors are the same objects at each call, with the same buffers and nodes as at the last.
        self.tensors: list[Any] = [x.tensor for x in self.bindings]
        self.moving = [(i, x) for i, x in enumerate(self.bindings) if x.tensor is None]
        self.moving_updated = [(i, x) for i, x in self.moving if x.in_place]
        self.staying = [x for x in self.bindings if x.tensor is not None]
        self.residents: list[Any] = [x.tensor for x in self.staying]
        self.updated = [x.tensor for x in self.staying if x.in_place]
        self.reading_grads = [(i, x) for i, x in enumerate(self.bindings) if x.grad_state]
        self.writing_grads = [(i, x) for i, x in self.changed if x.writes_grad and not x.grad_state]
        self.affected = [
            (i, x) for i, x in self.changed if not x.in_place or x.writes_grad or x.stepped is not None
        ]
        self.seen: tuple[list[Any], list[Any] | None] = [], None
        self.memory = attrgetter("base" if trace.device == "cpu" else "allocation")

        inputs = trace.graph.inputs
        fixed = {slot: self.backend.upload(array) for slot, array in trace.constants.items()}
        fixed |= {slot: np.empty(inputs[slot].shape, inputs[slot].dtype) for slot in trace.producers}
        self.fixed = list(fixed.values())
        self.producers = [(fixed[slot], make) for slot, make in trace.producers.items()]
        self.frozen = [i for i, x in enumerate(self.bindings) if x.slot in trace.graph.frozen]
        self.prepared: list[Buffer] | None = None  # holding them makes every update use a new buffer
        self.slots = [view.storage.slot for view in self.plan.outputs]
        fresh = [view for view in self.plan.outputs if (view.storage.slot or 0) >= len(inputs)]
        self.spares = [
            Spare(functools.partial(self.backend.empty, x.shape, x.storage.dtype, x.strides), self.memory)
            for x in fresh
        ]
        slots = [*(x.slot for x in self.bindings), *fixed, *range(len(inputs), len(inputs) + len(fresh))]
        order = sorted(range(len(slots)), key=slots.__getitem__)
        self.in_slot_order = itemgetter(*order) if slots != sorted(slots) else None

    def bind(self, leaves: Sequence[Any]) -> list[Tensor] | str:
        """The outside tensors of this call, or the reason why the program does not fit it."""
        if reason := self.guards.broken():
            return reason
        for compute, value in self.pins:
            if not same(compute(), value):
                return "a float argument that Python code looks at"
        for number, tensor in self.pinned.items():
            if leaves[number] is not tensor:
                return "an argument that the function also reaches by name"
        if self.reached and not self.reached.isdisjoint([id(leaves[number]) for number in self.arguments]):
            return "an argument that the function also reaches by name"
        tensors = self.tensors.copy()
        for number, x in self.moving:
            if x.argument is not None:
                tensor = leaves[x.argument]
            else:
                tensor = x.variable() if x.variable else tensors[x.parent or 0]._grad
                if not isinstance(tensor, Tensor):
                    return "a variable that held a tensor"
            tensors[number] = tensor
            if (x.permuted or x.argument is None) and (reason := x.misfit(tensor)):
                return reason
        if self.residents and not self.residents_are_as_seen():
            self.seen = [], None
            for x, tensor in zip(self.staying, self.residents):
                if reason := x.misfit(tensor):
                    return reason
        for number, x in self.reading_grads:
            if x.grad_state != _grad_state(tensors[number]._grad, tensors[number]._observer):
                return "whether a tensor has a gradient"
        if self.wandering and self.changed:
            counts = Counter(map(id, tensors))
            if any(counts[id(tensors[number])] > 1 for number, _ in self.changed):
                return "a tensor that the function reaches in two ways"
        return tensors

    def residents_are_as_seen(self) -> bool:
        buffers, nodes = self.seen
        same_buffers = all(map(is_, map(_BUFFER, self.residents), map(_TARGET, buffers)))
        return same_buffers and nodes == list(map(_NODE, self.residents))

    def is_alone(self, tensors: Sequence[Any]) -> bool:
        return are_alone(map(_BUFFER, tensors), len(tensors), self.memory)

    def run(self, tensors: list[Tensor]) -> Any:
        steady = self.seen[1] is not None and (not self.updated or self.is_alone(self.updated))
        for number, x in self.moving_updated if steady else self.changed:
            tensor = tensors[number]
            if x.in_place and (tensor._buffer is not x.checked() or not self.is_alone([tensor])):
                tensor._buffer = self.copy(tensor._buffer)
                x.checked = weakref.ref(tensor._buffer)
        for number, x in self.writing_grads:
            tensor = tensors[number]
            if x.replaces_grad and tensor._observer == ledger.UNUSED and tensor._grad is not None:
                ledger.warn_of_lost_gradient()
            tensor._grad = None  # so that its memory can take the new one
        buffers = self.gather(tensors, steady)
        for array, make in self.producers:
            array[...] = make()
        if not steady or self.prepared is None:
            self.prepare(tensors, buffers)
            self.seen = [x.checked for x in self.staying], list(map(_NODE, self.residents))
        try:
            self.program.run(buffers)
        except IndexError as error:
            name_source(error, self.index_checks)
            raise

        passes = autograd.passes[0]
        autograd.passes[0] = passes + self.backward_passes
        uses = {count: ledger.Use(passes + count) for count in self.stepped_after}
        for number, x in self.affected:
            tensor = tensors[number]
            if x.value and not x.in_place:
                tensor._set(self.tensor(x.value, buffers))
            if x.writes_grad:
                tensor._grad = self.tensor(x.grad, buffers) if x.grad else None
                tensor._observer = tensor._observer and ledger.UNUSED
            if x.stepped is not None:
                tensor._observer = uses[x.stepped]
        leaves, structure = self.result
        result = (
            self.value(leaves[0], buffers) if structure is None else self.tree(leaves, structure, buffers)
        )
        if self.assignments:
            self.assign(tensors, buffers)
        return result

    def assign(self, tensors: list[Tensor], buffers: Sequence[Buffer]) -> None:
        """All values first: a float may be computed from what another of the variables held."""
        values = []
        for put, leaves, structure in self.assignments:
            leaves = [tensors[leaf.binding] if isinstance(leaf, _Carried) else leaf for leaf in leaves]
            values.append((put, self.tree(leaves, structure, buffers)))
        for put, value in values:
            put(value)
        Watched._edits[0] += 1

    def gather(self, tensors: list[Tensor], steady: bool = False) -> Sequence[Buffer]:
        """A buffer for every slot."""
        buffers = [*map(_BUFFER, tensors), *self.fixed]
        for number, x in self.moving if steady else enumerate(self.bindings):
            if (buffer := buffers[number]) is not x.checked():
                if type(buffer) is Placeholder:
                    with tracing:  # another thread's trace gives the tensor back when it ends
                        if tensors[number]._buffer is buffer:
                            raise buffer.escaped()
                        return self.gather(tensors)
                if x.permuted or _is_row_major(buffer):
                    x.checked = weakref.ref(buffer)
                else:
                    buffers[number] = self.copy(buffer)
        for spare in self.spares:
            buffers.append(spare.take())
        return self.in_slot_order(buffers) if self.in_slot_order else buffers

    def prepare(self, tensors: list[Tensor], buffers: Sequence[Buffer]) -> None:
        prepared = self.prepared
        if prepared is None or any(tensors[i]._buffer is not old for i, old in zip(self.frozen, prepared)):
            self.prepared = None
            self.program.prepare(buffers)
            self.prepared = [tensors[i]._buffer for i in self.frozen]

    def copy(self, buffer: Buffer) -> Buffer:
        """A row-major copy on the program's device."""
        if type(buffer) is np.ndarray:
            return self.backend.upload(buffer)
        flat = eager.run(primitives.reshape, [buffer], {"shape": (buffer.size,)})
        flat = eager.run(primitives.concat, [flat], {"axis": 0})
        return eager.run(primitives.reshape, [flat], {"shape": buffer.shape})

    def tensor(self, output: Output, buffers: Sequence[Buffer]) -> Tensor:
        buffer = buffers[self.slots[output.number] or 0]
        return wrap(buffer if output.device == self.backend.name else np.asarray(buffer))

    def tree(self, leaves: list[Any], structure: Any, buffers: Sequence[Buffer]) -> Any:
        return nesting.unflatten(structure, [self.value(leaf, buffers) for leaf in leaves])

    def value(self, leaf: Any, buffers: Sequence[Buffer]) -> Any:
        if type(leaf) is not Output:
            return leaf.compute() if type(leaf) is Computed else leaf
        tensor = self.tensor(leaf, buffers)
        if leaf.differentiable:
            tensor._own(autograd.Node([_ORIGIN], _refuse_backward, tensor._buffer.shape))
        return tensor


def _is_row_major(buffer: Buffer) -> bool:
    if type(buffer) is np.ndarray:
        return buffer.flags.c_contiguous and buffer.flags.aligned
    return _is_dense(buffer.shape, buffer.strides)
