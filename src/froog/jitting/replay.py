"""One compiled trace: check that it still applies, run it, and carry out the function's writes."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Sequence
from operator import attrgetter, is_, itemgetter
from typing import Any

import numpy as np

from froog.core import autograd
from froog.core.shapes import Buffer
from froog.core.tensor import Tensor, wrap
from froog.functions import hooks
from froog.jitting.backward import Backward, Refusal
from froog.jitting.binding import Binding, grad_state
from froog.jitting.blame import index_checks, name_source
from froog.jitting.capture import Output
from froog.jitting.compiled import Compiled, Shared, is_row_major
from froog.jitting.guards import Guards
from froog.jitting.sharing import are_alone
from froog.jitting.tape import Step
from froog.jitting.trace import Trace
from froog.jitting.turns import tracing
from froog.support import ledger
from froog.transforms.tracing import Placeholder

# A call's bookkeeping must cost microseconds, so lists of tensors go through `map` rather than loops.
_BUFFER, _NODE, _TARGET = attrgetter("_buffer"), attrgetter("_node"), weakref.ref.__call__
_NO_HISTORY: dict[Output, autograd.Node] = {}


class Replay:
    def __init__(self, trace: Trace, shared: Shared) -> None:
        self.compiled = Compiled(trace.graph, trace.device, shared)
        self.device, self.plan, self.program = trace.device, self.compiled.plan, self.compiled.program
        # A GPU raises later, perhaps while another program runs.
        self.index_checks = index_checks(trace.graph) if trace.device == "cpu" else []
        self._take_state(trace)
        self._take_tensors(trace)
        self._take_inputs(trace)
        self._take_history(trace, shared)

    def _take_state(self, trace: Trace) -> None:
        self.guards = Guards(trace.state.guarded)
        self.tape = trace.tape if trace.tape.fetches or trace.tape.sums else None
        self.recipe, self.puts, self.pinned, self.kept = trace.recipe, trace.puts, trace.pinned, trace.kept
        parts = self.recipe.parts
        self.fetched = [(i, x) for i, x in enumerate(parts) if type(x) is Step]
        self.made = [(i, x) for i, x in enumerate(parts) if type(x) is Output]
        self.is_one_tensor = self.recipe.plan == (0,) and len(self.made) == 1

    def _take_tensors(self, trace: Trace) -> None:
        index = {found: number for number, found in enumerate(trace.outside)}
        self.bindings = [Binding(found, trace, index) for found in trace.outside]
        self.backward_passes = trace.capture.backward_passes
        self.stepped_after = {x.stepped for x in self.bindings if x.stepped is not None}
        self.wandering = any(x.variable or x.parent is not None for x in self.bindings)
        self.changed = [
            (i, x) for i, x in enumerate(self.bindings) if x.value or x.writes_grad or x.stepped is not None
        ]
        self.arguments = [x.argument for x in self.bindings if x.argument is not None]
        written = [x for x in self.bindings if x.value]
        self.written_arguments = [x.argument for x in written if x.argument is not None]
        # Such state would fall behind the weights if Ctrl-C came between the program and Python's part.
        self.stores_afterwards = bool(self.puts) or not all(x.in_place for x in written)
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
        self.reading_grads = [(i, x) for i, x in enumerate(self.bindings) if x.grad_before]
        self.writing_grads = [(i, x) for i, x in self.changed if x.writes_grad and not x.grad_before]
        self.affected = [
            (i, x)
            for i, x in self.changed
            if not x.in_place or x.writes_grad or x.stepped is not None or x.value and x.value.history
        ]
        self.seen: tuple[list[Any], list[Any] | None] = [], None
        self.hook_changes = hooks.changes[0]

    def _take_inputs(self, trace: Trace) -> None:
        inputs, tracer = trace.graph.inputs, trace.capture.tracer
        fixed = {slot: self.compiled.backend.upload(array) for slot, array in tracer.constants.items()}
        fixed |= {slot: np.empty(inputs[slot].shape, inputs[slot].dtype) for slot in tracer.producers}
        self.fixed = list(fixed.values())
        self.producers = [(fixed[slot], make) for slot, make in tracer.producers.items()]
        self.frozen = [i for i, x in enumerate(self.bindings) if x.slot in trace.graph.frozen]
        slots = [*(x.slot for x in self.bindings), *fixed]
        order = sorted(range(len(slots)), key=slots.__getitem__)
        self.in_slot_order = itemgetter(*order) if slots != sorted(slots) else None

    def _take_history(self, trace: Trace, shared: Shared) -> None:
        outputs = [x for x in (*trace.outputs, *(x.value for x in self.bindings)) if x and x.history]
        self.leaves = [x for x in outputs if not x.history.parents]  # type: ignore[union-attr]
        computed = [x for x in outputs if x not in self.leaves]
        self.backward = Backward(trace, computed, shared) if computed and not self.backward_passes else None
        reason = "which calls backward() itself. Move the backward() call inside it, or detach() the result"
        self.refusal = Refusal(computed, reason) if computed and self.backward_passes else None
        self.last_run: Compiled | None = None
        for output in outputs:
            output.history = None

    def bind(self, leaves: Sequence[Any], call: Any, is_first: bool = False) -> list[Tensor] | str:
        """The outside tensors of this call, or the reason why the program does not fit it."""
        if (reason := self.guards.broken()) and not is_first:
            return reason
        if self.tape and (reason := self.tape.run(call, not is_first)):
            return reason
        tensors = self.tensors.copy()
        for number, x in self.moving:
            if x.argument is not None:
                tensor = leaves[x.argument]
            elif (tensor := x.variable.value if x.variable else tensors[x.parent or 0]._grad) is None:
                return self.misfit("whether a tensor has a gradient")
            tensors[number] = tensor
            may_misfit = x.permuted or x.argument is None or x.writes_grad
            if may_misfit and (reason := x.misfit(tensor)) and not is_first:
                return self.misfit(reason)
        if is_first:
            return tensors
        if self.residents and not self.residents_are_as_seen():
            self.seen = [], None
            for x, tensor in zip(self.staying, self.residents):
                if reason := x.misfit(tensor):
                    return self.misfit(reason)
            self.hook_changes = hooks.changes[0]
        for number, x in self.reading_grads:
            if x.grad_before != grad_state(tensors[number]._grad, tensors[number]._observer):
                return self.misfit("whether a tensor has a gradient")
        if (self.changed or self.pinned) and self.is_reached_twice(leaves, tensors):
            return self.misfit("a tensor that the function reaches in two ways")
        return tensors

    def misfit(self, reason: str) -> str:
        if self.tape:
            self.tape.forget()
        return reason

    def is_reached_twice(self, leaves: Sequence[Any], tensors: list[Tensor]) -> bool:
        for number, tensor in self.pinned.items():
            if leaves[number] is not tensor:
                return True
        for number in self.arguments:
            if id(leaves[number]) in self.reached:
                return True
        counts = Counter(map(id, tensors)) if self.wandering else None
        return counts is not None and any(counts[id(tensors[number])] > 1 for number, _ in self.changed)

    def residents_are_as_seen(self) -> bool:
        buffers, nodes = self.seen
        same_buffers = all(map(is_, map(_BUFFER, self.residents), map(_TARGET, buffers)))
        same_hooks = self.hook_changes == hooks.changes[0]
        return same_buffers and same_hooks and nodes == list(map(_NODE, self.residents))

    def is_alone(self, tensors: Sequence[Any]) -> bool:
        return are_alone(map(_BUFFER, tensors), len(tensors), self.compiled.memory)

    def run(self, tensors: list[Tensor]) -> Any:
        steady = self.seen[1] is not None and (not self.updated or self.is_alone(self.updated))
        for number, x in self.moving_updated if steady else self.changed:
            tensor = tensors[number]
            if x.in_place and (tensor._buffer is not x.checked() or not self.is_alone([tensor])):
                tensor._buffer = self.compiled.copy(tensor._buffer)
                x.checked = weakref.ref(tensor._buffer)
        for number, x in self.writing_grads:
            tensor = tensors[number]
            if x.replaces_grad and tensor._observer == ledger.UNUSED and tensor._grad is not None:
                ledger.warn_of_lost_gradient()
            tensor._grad = None  # so that its memory can take the new one
        buffers = self.gather(tensors, steady)
        for array, make in self.producers:
            array[...] = make()
        compiled, expected = self.compiled, None
        if backward := self.backward:
            kept = buffers.copy()
            if backward.has_volatile_inputs:
                backward.keep(kept, compiled.copy)
            if expected := backward.expected:
                compiled = expected.saving
        for spare in compiled.spares:
            buffers.append(spare.take())
        if not steady or compiled is not self.last_run:
            self.last_run = None
            compiled.prepare(buffers, [tensors[i]._buffer for i in self.frozen])
            self.seen = [x.checked for x in self.staying], list(map(_NODE, self.residents))
            self.last_run = compiled
        try:
            compiled.program.run(buffers)
        except IndexError as error:
            name_source(error, self.index_checks)
            raise

        slots, saved = compiled.slots, None
        if expected:
            slots, saved = slots[expected.count :], (expected, [buffers[x] for x in slots[: expected.count]])
        if backward:
            nodes = backward.nodes(tensors, kept, saved)
        else:
            nodes = self.refusal.nodes() if self.refusal else _NO_HISTORY
        if self.leaves:
            nodes = nodes | {x: autograd.Node((), (), buffers[slots[x.number]].shape) for x in self.leaves}
        if self.affected or self.backward_passes:
            self.store(tensors, [*map(buffers.__getitem__, slots)], nodes)
        if self.is_one_tensor and not self.tape:
            output = self.made[0][1]
            return self.tensor(output, buffers[slots[output.number]], nodes)
        parts = self.recipe.parts.copy()
        for number, output in self.made:
            parts[number] = self.tensor(output, buffers[slots[output.number]], nodes)
        return self.finish(parts)

    def store(self, tensors: list[Tensor], results: list[Buffer], nodes: dict[Output, autograd.Node]) -> None:
        """Leave in the outside tensors what the function would have."""
        passes = autograd.passes[0]
        autograd.passes[0] = passes + self.backward_passes
        uses = {}
        for count in self.stepped_after:
            uses[count] = ledger.Use(passes + count)
        for number, x in self.affected:
            tensor = tensors[number]
            if x.value and not x.in_place:
                tensor._set(self.tensor(x.value, results[x.value.number], _NO_HISTORY))
            if self.backward and x.value in nodes:
                tensor._own(nodes[x.value])
            if x.writes_grad:
                if (grad := x.grad) and grad.device == self.device:
                    tensor._grad = wrap(results[grad.number])
                else:
                    tensor._grad = wrap(np.asarray(results[grad.number])) if grad else None
                tensor._observer = tensor._observer and ledger.UNUSED
            if x.stepped is not None:
                tensor._observer = uses[x.stepped]

    def finish(self, parts: list[Any]) -> Any:
        """Make the objects that the function returns and stores, and put the latter in their places."""
        for number, step in self.fetched:
            parts[number] = step.value
        if self.tape:
            self.tape.forget()
        result, *writes = self.recipe.make(parts)
        for put, (owner, value) in zip(self.puts, writes):
            put(owner, value)
        return result

    def gather(self, tensors: list[Tensor], steady: bool = False) -> list[Buffer]:
        """A buffer for each input of the graph."""
        buffers = [*map(_BUFFER, tensors), *self.fixed]
        for number, x in self.moving if steady else enumerate(self.bindings):
            if (buffer := buffers[number]) is not x.checked():
                if type(buffer) is Placeholder:
                    with tracing.lock:  # another thread's trace gives the tensor back when it ends
                        if tensors[number]._buffer is buffer:
                            raise buffer.escaped()
                        return self.gather(tensors)
                if x.permuted or is_row_major(buffer):
                    x.checked = weakref.ref(buffer)
                else:
                    buffers[number] = self.compiled.copy(buffer)
                    if x.tensor is not None and not any(buffer.strides):  # a weight from `ones`: copy once
                        x.tensor._buffer = buffers[number]
        return list(self.in_slot_order(buffers)) if self.in_slot_order else buffers

    def tensor(self, output: Output, buffer: Buffer, nodes: dict[Output, autograd.Node]) -> Tensor:
        tensor = wrap(buffer if output.device == self.device else np.asarray(buffer))
        if output.kind is not Tensor:
            tensor.__class__ = output.kind
        if nodes and (node := nodes.get(output)):
            tensor._node, node.owner = node, weakref.ref(tensor)
        return tensor
