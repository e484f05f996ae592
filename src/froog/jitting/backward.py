"""The compiled backward pass of a jitted function's results. A function whose results get none pays nothing.

The trace leaves an autograd graph over placeholders. The first `backward()` walks that graph under the same
tracer, and cuts what it gets into two programs: the forward one, now also handing out the values that the
gradients need, and the backward one. Calls from before that moment kept only their inputs, and run again.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

import numpy as np

from froog.core import autograd
from froog.core.dispatch import TraceError, using
from froog.core.records import CALLS_PYTHON, ELEMENTWISE
from froog.core.shapes import Buffer
from froog.core.tensor import Tensor, wrap
from froog.jitting import turns
from froog.jitting.capture import Output, Outside, history_of
from froog.jitting.compiled import Compiled, Shared, is_row_major
from froog.jitting.trace import Trace
from froog.transforms.control.primitives import calls_python
from froog.transforms.graph import CONSTANT, INPUT, Graph, Node
from froog.transforms.tracing import Placeholder

_MOST_COPIED = 2**20  # bytes of a tensor that the function overwrites, and that the gradients may need
_MOST_KEPT = 2**30  # bytes of arguments that live results may hold while no backward() has ever come
_NODE = attrgetter("_node")
_ORIGIN = (autograd.Node((), (), None),)


def _refuse(reason: str, _: Any = None) -> Any:
    raise TraceError(
        f"backward: gradients cannot flow back through this result of a jitted function, {reason}"
    )


class Refusal:
    """In the place of `Backward`, for results that have a history which cannot be followed."""

    def __init__(self, outputs: list[Output], reason: str) -> None:
        self.outputs, self.pull = outputs, functools.partial(_refuse, reason)

    def nodes(self) -> dict[Output, autograd.Node]:
        nodes = {}
        for output in self.outputs:
            nodes[output] = autograd.Node(_ORIGIN, self.pull, None)
        return nodes


class Backward:
    def __init__(self, trace: Trace, outputs: list[Output], shared: Shared) -> None:
        self.graph, self.device, self.shared = trace.graph, trace.device, shared
        self.tracer, self.tape, self.outputs = trace.capture.tracer, trace.tape, outputs
        self.shapes = [trace.graph.outputs[x.number].shape for x in outputs]
        self.ends: list[Any] = [x.history for x in outputs]
        self.sources: list[int] = []  # the outside tensors that gradients go to, by their place in the trace
        self.leaves: list[autograd.Node] = []  # that stand for them in the kept graph
        self._cut_loose(trace)
        self.homes = [_home(trace, trace.outside[number]) for number in self.sources]
        needed = set(
            replace(self.graph, outputs=[self.graph.outputs[x.number] for x in outputs]).pruned().nodes
        )
        inputs, overwritten = self.graph.inputs, set(self.graph.updates.values())
        self.copied = [x for x in overwritten if inputs[x] in needed and _bytes(inputs[x]) <= _MOST_COPIED]
        self.lost = sorted(overwritten.difference(self.copied))
        self.produced = list(self.tracer.producers)
        self.has_volatile_inputs = bool(self.produced or overwritten)
        moving = [x for x in trace.outside if x.argument is not None or x.variable or x.slot in self.copied]
        self.most_calls = _MOST_KEPT // (4096 + sum(_bytes(inputs[x.slot]) for x in moving)) + 8
        self.token = object()  # each result that is alive holds it, so it counts them
        self.passes: dict[tuple[bool, ...], _Pass] = {}  # by which of the results have a gradient
        self.expected: _Pass | None = None  # whose forward program the next call will run
        self.too_many = Refusal(outputs, "as too many are alive at once. For inference, use froog.no_grad()")

    def _cut_loose(self, trace: Trace) -> None:
        """End the graph at leaves of its own, since each call brings other nodes from outside."""
        positions = {x.before[1]: number for number, x in enumerate(trace.outside)}
        leaves: dict[autograd.Node, autograd.Node] = {}
        for node in history_of(self.ends, trace.start):
            for parent in node.parents:
                if parent and parent.time < trace.start and parent not in leaves:
                    leaves[parent] = leaf = autograd.Node((), (), parent.shape)
                    leaf.time = parent.time
                    if parent in positions:
                        self.sources.append(positions[parent])
                        self.leaves.append(leaf)
            node.parents = [parent and leaves.get(parent, parent) for parent in node.parents]

    def keep(self, inputs: list[Buffer], copy: Callable[[Buffer], Buffer]) -> None:
        """Make a list of a call's inputs safe from this run and the next."""
        for slot in self.produced:
            inputs[slot] = inputs[slot].copy()
        for slot in self.copied:
            inputs[slot] = copy(inputs[slot])
        for slot in self.lost:
            inputs[slot] = None

    def nodes(self, tensors: list[Tensor], inputs: list[Buffer], saved: Any) -> dict[Output, autograd.Node]:
        """The history of each result of a call. `saved` is a pass with the values for it, or None."""
        if sys.getrefcount(self.token) > self.most_calls and not self.passes:
            return self.too_many.nodes()
        parents = [*map(_NODE, map(tensors.__getitem__, self.sources))]
        pull = functools.partial(self._pull, self.token, inputs, saved)
        if len(self.outputs) == 1:
            return {self.outputs[0]: autograd.Node(parents, pull, self.shapes[0])}
        hub = autograd.Node(parents, pull, None)
        parts = enumerate(zip(self.outputs, self.shapes))
        return {x: autograd.Node([hub], functools.partial(_part, i), shape) for i, (x, shape) in parts}

    def _pull(self, _: object, inputs: list[Buffer], saved: Any, given: Any) -> list[Tensor | None]:
        given = {0: given} if len(self.outputs) == 1 else given
        gradients = [given[number] for number in sorted(given)]
        if any(type(x._read()) is Placeholder for x in gradients):
            _refuse("which was made outside the function that is now traced. Call it inside, or detach() it")
        pattern = tuple(number in given for number in range(len(self.outputs)))
        with self.shared.lock:
            if pattern not in self.passes:
                self.passes[pattern] = _Pass(self, pattern)
            chosen = self.passes[pattern]
            self.expected = chosen if chosen.may_save else None
            values = saved[1] if saved and saved[0] is chosen else chosen.recompute(inputs)
            return chosen.run(inputs, values, gradients)


def _home(trace: Trace, found: Outside) -> str:
    """The device of a source. An argument may have been uploaded."""
    return (found.placeholder if found.argument is None else trace.arguments.leaves[found.argument]).device


def _part(number: int, gradient: Tensor) -> Any:
    return autograd._Parts({number: gradient})


def _bytes(node: Node) -> int:
    return node.size * node.dtype.itemsize


class _Pass:
    """The two programs for the case that just these results have a gradient."""

    def __init__(self, whole: Backward, pattern: tuple[bool, ...]) -> None:
        self.forward_graph, self.device = forward, device = whole.graph, whole.device
        given, nodes, gradients = self._trace(whole, pattern)
        outputs = [x._buffer.node for x in gradients if x is not None]
        self.homes = [None if x is None else home for x, home in zip(gradients, whole.homes)]
        joint = Graph([*forward.nodes, *nodes], [], outputs)
        nodes, saved = _cut(joint.nodes, set(nodes), outputs)
        needed = set(joint.pruned().nodes)
        if any(forward.inputs[slot] in needed for slot in whole.lost):
            _refuse("which overwrites a large tensor that the gradients need. Return the new value instead")
        # Python's part of a `Function` remembers only the last call, so each backward pass runs it again.
        self.may_save = not any(map(calls_python, forward.nodes))
        self.count = count = len(saved)
        self.saving = Compiled(
            replace(
                forward,
                outputs=saved + forward.outputs,
                updates={number + count: slot for number, slot in forward.updates.items()},
                any_order=count + forward.any_order,
            ),
            device,
            whole.shared,
        )
        views = self.saving.plan.outputs
        new = {x: Node(INPUT, (), x.shape, x.dtype, strides=view.strides) for x, view in zip(saved, views)}
        for node in nodes:
            new[node] = node if node.op is INPUT else node.on(*(new[x] for x in node.inputs))
        self.slots = [slot for slot, x in enumerate(forward.inputs) if x in new]
        inputs = [*(forward.inputs[slot] for slot in self.slots), *(new[x] for x in saved), *given]
        body = [new[x] for x in nodes if x.op is not INPUT]
        graph = Graph(inputs + body, inputs, [new[x] for x in outputs])
        self.backward = Compiled(graph, device, whole.shared)

    def _trace(self, whole: Backward, pattern: tuple[bool, ...]) -> tuple[list[Node], list[Node], list[Any]]:
        """The new inputs, the new nodes, and the gradient of each source."""
        tracer = whole.tracer
        with turns.tracing.lock, using(mode=tracer, recording=False, autocast=None):
            first_node, first_input, captured = len(tracer.nodes), len(tracer.inputs), len(tracer.captured)
            tracer.active, whole.tape.was_used_closed = True, False
            try:
                seeds = []
                for output, end, has_gradient in zip(whole.outputs, whole.ends, pattern):
                    node = whole.graph.outputs[output.number]
                    if has_gradient:
                        seeds.append((end, wrap(tracer.input(node.shape, node.dtype, output.device))))
                found = dict(autograd.gradients(seeds))
                gradients = [wrap(found[x]._read()) if x in found else None for x in whole.leaves]
            finally:
                tracer.active = False
            if whole.tape.was_used_closed or len(tracer.captured) > captured:
                _refuse("since a gradient rule reads a float argument or an outer tensor. Call it inside")
            later = range(first_input + len(seeds), len(tracer.inputs))
            self.more = [
                (tracer.inputs[x], tracer.producers.get(x) or tracer.constants[x].view) for x in later
            ]
            return tracer.inputs[first_input:], tracer.nodes[first_node:], gradients

    def recompute(self, inputs: list[Buffer]) -> list[Buffer]:
        inputs = list(inputs)
        for slot in self.forward_graph.updates.values():
            node = self.forward_graph.inputs[slot]
            inputs[slot] = self.saving.copy(
                np.zeros(node.shape, node.dtype) if inputs[slot] is None else inputs[slot]
            )
        return self.saving.run(inputs)[: self.count]

    def run(self, inputs: list[Buffer], saved: list[Buffer], gradients: list[Tensor]) -> list[Tensor | None]:
        given = [x._buffer if is_row_major(x._buffer) else self.backward.copy(x._buffer) for x in gradients]
        more = [np.array(make(), node.dtype).reshape(node.shape) for node, make in self.more]
        results = iter(self.backward.run([*map(inputs.__getitem__, self.slots), *saved, *given, *more]))
        pulled: list[Tensor | None] = []
        for home in self.homes:
            buffer = None if home is None else next(results)
            pulled.append(
                None if home is None else wrap(buffer if home == self.device else np.asarray(buffer))
            )
        return pulled


def _cut(joint: Sequence[Node], own: set[Node], outputs: list[Node]) -> tuple[list[Node], list[Node]]:
    """The nodes of the backward program, and the forward values that it must be handed.

    Views and constants are made again, and so is a cheap step on values that are handed over anyway.
    """
    live = set(outputs) | {x for x in own if x.op.effect == CALLS_PYTHON}
    wanted = set()
    for node in reversed(joint):
        if node in live and (node in own or node.is_view or node.op is INPUT or node.op is CONSTANT):
            live.update(node.inputs)
        elif node in live:
            wanted.add(node)
    at_hand: set[Node] = set()
    saved = []
    for node in joint:
        is_free = node.op is INPUT or node.op is CONSTANT or node.is_view and node.inputs[0] in at_hand
        if is_free or node in wanted:
            at_hand.add(node)
        is_cheap = node.op.kind == ELEMENTWISE and not node.op.effect and at_hand.issuperset(node.inputs)
        if node in wanted and not is_cheap:
            saved.append(node)
    handed = set(saved)
    for node in reversed(joint):
        if node in live and node not in handed:
            live.update(node.inputs)
    return [x for x in joint if x in live and x not in handed], saved
