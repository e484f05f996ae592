"""One compiled trace: check that it still applies, run it, and carry out the function's writes."""

from __future__ import annotations

import sys
import weakref
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from froog import autograd, backends, nesting, primitives
from froog.compiler import eager
from froog.compiler import strides as S
from froog.compiler.capture import Output, Outside, Trace
from froog.compiler.floats import LateFloat
from froog.compiler.guards import Guards, same
from froog.compiler.pipeline import compile_graph
from froog.compiler.trace import Placeholder
from froog.dispatch import Buffer, TraceError, Watched
from froog.tensor import Tensor, _warn_of_lost_gradient, wrap


def _references(buffer: Buffer) -> int:
    """How many references lead to the buffer's memory, counting this call's own."""
    memory = buffer.base if type(buffer) is np.ndarray else buffer.allocation
    return sys.getrefcount(buffer) + (_MEMORY_ALONE if memory is None else sys.getrefcount(memory))


def _calibrate() -> tuple[int, int]:
    holder = [np.empty(2)[1:]]
    memory = holder[0].base
    return sys.getrefcount(memory), _references(holder[0]) - 1


# A buffer that only its tensor holds can be overwritten, since nobody could tell. The counts for that
# case depend on the interpreter, so they are measured.
_MEMORY_ALONE, _ALONE = _calibrate()
_ORIGIN = autograd.Node((), (), None)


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
        self.checked: Any = lambda: None  # a weak reference to the last buffer that was found ready


def _grad_state(grad: Tensor | None, stepped: int | None) -> tuple[bool, bool, bool]:
    return grad is None, stepped is None, stepped == Tensor._backward_passes[0]


class Replay:
    def __init__(self, trace: Trace, pinned: dict[int, Tensor], kept: list[Any]) -> None:
        self.backend = backends.get(trace.device)
        self.plan = compile_graph(trace.graph, self.backend)
        self.program = self.backend.build(self.plan)
        self.guards, self.pins, self.pinned, self.kept = Guards(trace.slots), trace.pins, pinned, kept
        self.result = trace.result
        self.backward_passes = trace.backward_passes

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

        inputs = trace.graph.inputs
        self.fixed: list[Buffer] = [None] * len(inputs)
        for slot, array in trace.constants.items():
            self.fixed[slot] = self.backend.upload(array)
        for slot in trace.producers:
            self.fixed[slot] = np.empty(inputs[slot].shape, inputs[slot].dtype)
        self.producers = [(self.fixed[slot], make) for slot, make in trace.producers.items()]
        self.frozen = [i for i, x in enumerate(self.bindings) if x.slot in trace.graph.frozen]
        self.prepared: list[Buffer] | None = None  # holding them makes every update use a new buffer
        self.slots = [view.storage.slot for view in self.plan.outputs]
        fresh = [view for view in self.plan.outputs if (view.storage.slot or 0) >= len(inputs)]
        self.spares: list[tuple[Any, Any, list[Buffer]]] = [(x.shape, x.storage.dtype, []) for x in fresh]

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
        for number in self.arguments:
            if id(leaves[number]) in self.reached:
                return "an argument that the function also reaches by name"
        tensors: list[Any] = []
        for x in self.bindings:
            tensor: Any = x.tensor
            if x.argument is not None:
                tensor = leaves[x.argument]  # its shape and type are part of the key
            else:
                if tensor is None:
                    tensor = x.variable() if x.variable else tensors[x.parent or 0]._grad
                    if not isinstance(tensor, Tensor):
                        return "a variable that held a tensor"
                if (buffer := tensor._buffer) is not x.checked() and (
                    buffer.shape,
                    buffer.dtype,
                    buffer.device,
                ) != x.spec:
                    return "the shape, dtype or device of a tensor that it uses"
                if x.tensor is not None and (
                    (tensor._node is None) != x.constant or x.history and x.history is not tensor._node
                ):
                    return "the requires_grad or history of a tensor that it uses"
            if x.grad_state and x.grad_state != _grad_state(tensor._grad, tensor._stepped):
                return "whether a tensor has a gradient"
            tensors.append(tensor)
        if self.wandering and self.changed:
            counts = Counter(map(id, tensors))
            if any(counts[id(tensors[number])] > 1 for number, _ in self.changed):
                return "a tensor that the function reaches in two ways"
        return tensors

    def run(self, tensors: list[Tensor]) -> Any:
        for number, x in self.changed:
            tensor = tensors[number]
            if x.in_place and (_references(tensor._buffer) != _ALONE or tensor._buffer is not x.checked()):
                tensor._buffer = self.copy(tensor._buffer)
                x.checked = weakref.ref(tensor._buffer)
            if x.writes_grad and not x.grad_state:
                if (
                    x.replaces_grad
                    and tensor._optimized
                    and tensor._grad is not None
                    and tensor._stepped is None
                ):
                    _warn_of_lost_gradient()
                tensor._grad = None  # so that its memory can take the new one
        buffers = self.gather(tensors)
        for array, make in self.producers:
            array.reshape(-1)[:] = np.ravel(make())
        self.prepare(tensors, buffers)
        self.program.run(buffers)

        passes = Tensor._backward_passes[0]
        Tensor._backward_passes[0] = passes + self.backward_passes
        for number, x in self.changed:
            tensor = tensors[number]
            if x.value and not x.in_place:
                tensor._set(self.tensor(x.value, buffers))
            if x.writes_grad:
                tensor._grad, tensor._stepped = self.tensor(x.grad, buffers) if x.grad else None, None
            if x.stepped is not None:
                tensor._stepped = passes + x.stepped
        for put, leaves, structure in self.assignments:
            leaves = [tensors[leaf.binding] if isinstance(leaf, _Carried) else leaf for leaf in leaves]
            put(self.tree(leaves, structure, buffers))
            Watched._edits[0] += 1
        return self.tree(*self.result, buffers)

    def gather(self, tensors: list[Tensor]) -> list[Buffer]:
        """A buffer for every slot."""
        buffers = self.fixed.copy()
        for x, tensor in zip(self.bindings, tensors):
            buffer = tensor._buffer
            if buffer is not x.checked():
                if type(buffer) is Placeholder:
                    raise buffer.escaped()
                if _is_row_major(buffer):
                    x.checked = weakref.ref(buffer)
                else:
                    buffer = self.copy(buffer)
            buffers[x.slot] = buffer
        for shape, dtype, spare in self.spares:
            # Results of earlier calls are reused once the caller has let go of them.
            if len(spare) == 2 and _references(spare[1]) != _ALONE:
                spare.reverse()
            if not spare or _references(spare[-1]) != _ALONE:
                spare[:] = *spare[-1:], self.backend.empty(shape, dtype)
            buffers.append(spare[-1])
        return buffers

    def prepare(self, tensors: list[Tensor], buffers: list[Buffer]) -> None:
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

    def tensor(self, output: Output, buffers: list[Buffer]) -> Tensor:
        buffer = buffers[self.slots[output.number] or 0]
        return wrap(buffer if output.device == self.backend.name else np.asarray(buffer))

    def tree(self, leaves: list[Any], structure: Any, buffers: list[Buffer]) -> Any:
        values = []
        for leaf in leaves:
            value = leaf.compute() if isinstance(leaf, LateFloat) else leaf
            if isinstance(leaf, Output):
                value = self.tensor(leaf, buffers)
                if leaf.differentiable:
                    value._own(autograd.Node([_ORIGIN], _refuse_backward, value.shape))
            values.append(value)
        return nesting.unflatten(structure, values)


def _is_row_major(buffer: Buffer) -> bool:
    if type(buffer) is np.ndarray:
        return buffer.flags.c_contiguous and buffer.flags.aligned
    return S.is_dense(buffer.shape, buffer.strides)
