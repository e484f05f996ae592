"""Without `jit`, run a function that holds a loop as one compiled program, and its gradient as another.

A composite would not do: its gradient runs the definition again, round by round in Python. Here both passes
are traced together, and the forward program hands on just what the backward one reads.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from froog.backends import eager
from froog.compiler.interface import Backend, DeviceBuffer
from froog.compiler.narrow import narrow
from froog.composites.composite import Composite
from froog.core import autograd, devices
from froog.core import primitives as P
from froog.core.dispatch import context, using
from froog.core.shapes import Buffer
from froog.core.tensor import Tensor, wrap
from froog.transforms.control.primitives import depending_on
from froog.transforms.graph import CONSTANT, INPUT, Graph, Node
from froog.transforms.modes import snapshot
from froog.transforms.tracing import Tracer, is_tracing

Function = Callable[..., Sequence[Tensor]]  # like a composite's definition; all its results are floats


def run_whole(function: Function, *tensors: Tensor, **options: Any) -> Sequence[Tensor]:
    inputs, backend = [*map(snapshot, tensors)], devices.get(tensors[0].device)
    if not (_have_values(inputs, backend) and _has_kernels(backend, inputs)):
        return function(*tensors, **options)
    wanted = tuple(context.recording and x.requires_grad for x in inputs)
    buffers, specs = eager.described([x._buffer for x in inputs])
    try:
        passes = _passes(backend, function, specs, wanted, context.autocast, *options.items())
    except devices.DeviceError:  # as when the disk is full; any other cause shows again
        return function(*tensors, **options)
    values = passes.forward(buffers)
    results, saved = values[: passes.results], values[passes.results :]
    zeros = [wrap(x)._filled(0) for x in results]

    def pullback(gradients: list[Tensor | None]) -> Sequence[Tensor | None]:
        seeds = [zero if g is None else snapshot(g) for g, zero in zip(gradients, zeros)]
        if context.recording or not _have_values(seeds, backend):  # it may be differentiated or batched
            return Composite(passes.function).rule(None, *inputs)(gradients)  # type: ignore[misc,operator]
        pulled = iter(passes.pull([*buffers, *saved, *(x._buffer for x in seeds)]))
        return [wrap(next(pulled)) if is_wanted else None for is_wanted in wanted]

    return autograd.attach([*map(wrap, results)], inputs, pullback)


def _have_values(tensors: list[Tensor], backend: Backend) -> bool:
    real = all(type(x._buffer) in (np.ndarray, DeviceBuffer) and x.device == backend.name for x in tensors)
    return real and not is_tracing()


def _has_kernels(backend: Any, tensors: list[Tensor]) -> bool:
    compiles = backend.name != "cpu" or backend.beats_numpy(P.matmul, [x._buffer for x in tensors], {})
    return compiles and all(x.size for x in tensors)


class _Passes:
    def __init__(self, backend: Backend, function: Function, specs: Any, wanted: Sequence[bool]) -> None:
        self.backend, self.function = backend, function
        joint, self.results = self._trace(specs, wanted)
        inputs, seeds = joint.inputs[: len(specs)], joint.inputs[len(specs) :]
        results, self.gradients = joint.outputs[: self.results], joint.outputs[self.results :]
        later = depending_on(joint.nodes, seeds)
        needed = {*later, *self.gradients}
        for node in reversed(joint.nodes):  # views and constants are made again, not handed on
            if node in needed and (node in later or node.is_view or node.op is CONSTANT):
                later.add(node)
                needed.update(node.inputs)
        saved = [x for x in joint.nodes if x in needed and x not in later and x.op is not INPUT]
        self.given = [*inputs, *saved, *seeds]
        self.later = [x for x in joint.nodes if x in later and x.op is not INPUT]
        before = set(joint.nodes) - depending_on(joint.nodes, seeds)
        self.forward = eager.compiled(
            Graph([x for x in joint.nodes if x in before], inputs, results + saved), backend
        )
        self.backward: dict[Any, Any] = {}  # by the strides of what it is given

    def _trace(self, specs: Any, wanted: Sequence[bool]) -> tuple[Graph, int]:
        """From the inputs and a gradient for each result, to the results and the gradients."""
        tracer, device = Tracer(), self.backend.name
        inputs = [
            wrap(
                tracer.input(shape, dtype, device, strides),
                autograd.Node((), (), shape) if is_wanted else None,
            )
            for (shape, dtype, strides), is_wanted in zip(specs, wanted)
        ]
        with using(mode=tracer, recording=True):
            results = self.function(*inputs)
        with using(mode=tracer, recording=False, autocast=None):
            seeds = [(x._node, wrap(tracer.input(x.shape, x.dtype, device))) for x in results]
            found = dict(autograd.gradients([(node, seed) for node, seed in seeds if node]))
            gradients = [found[x._node] if x._node in found else x._filled(0) for x in inputs if x._node]
        outputs = [x._buffer.node for x in [*results, *gradients]]
        return narrow(Graph(tracer.nodes, tracer.inputs, outputs)), len(results)

    def pull(self, given: list[Buffer]) -> Sequence[Buffer]:
        buffers, specs = eager.described(given)
        if specs not in self.backward:
            new = {
                x: Node(INPUT, (), x.shape, x.dtype, strides=spec[2]) for x, spec in zip(self.given, specs)
            }
            inputs = list(new.values())
            for node in self.later:
                new[node] = node.on(*(new[x] for x in node.inputs))
            graph = Graph(list(new.values()), inputs, [new[x] for x in self.gradients])
            self.backward[specs] = eager.compiled(graph, self.backend)
        return self.backward[specs](buffers)


@functools.lru_cache(maxsize=512)
def _passes(
    backend: Backend, function: Function, specs: Any, wanted: Any, autocast: Any, *items: Any
) -> _Passes:
    def with_options(*tensors: Tensor) -> Sequence[Tensor]:
        with using(autocast=autocast):
            return function(*tensors, **dict(items))

    return _Passes(backend, with_options, specs, wanted)
