"""The values that a traced tensor will have in the first call, for code that cannot run on made-up ones."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from froog.core import primitives as P
from froog.core.dispatch import Mode, using
from froog.core.shapes import Buffer
from froog.core.tensor import Tensor, wrap
from froog.transforms import modes
from froog.transforms.batching import Batching
from froog.transforms.graph import CONSTANT, INPUT, PICK, Node
from froog.transforms.tracing import Placeholder, Tracer


class Rehearsal:
    """Runs parts of a tracer's graph eagerly, on the CPU."""

    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        self.values: dict[Node, Any] = {}
        self.limit = math.inf

    def give(self, node: Node, buffer: Buffer) -> None:
        self.values[node] = buffer

    def stop_at(self, slot: int) -> None:
        """Making the inputs from this one on may have effects."""
        self.limit = min(self.limit, slot)

    def value(self, wanted: Node) -> np.ndarray | None:
        needed = {wanted}
        for node in reversed(self.tracer.nodes):
            if node in needed and node not in self.values:
                needed.update(node.inputs)
        with using(mode=Mode(), recording=False, autocast=None):
            for node in self.tracer.nodes:
                if node in needed and node not in self.values:
                    if (value := self._evaluate(node)) is None:
                        return None
                    self.values[node] = value
        return np.array(self.values[wanted])

    def _evaluate(self, node: Node) -> Any:
        if node.op is INPUT:
            slot, producers = self.tracer.inputs.index(node), self.tracer.producers
            if slot in producers and slot < self.limit:
                return np.array(producers[slot](), node.dtype).reshape(node.shape)
            return self.tracer.constants.get(slot)
        if node.op is CONSTANT:
            return np.broadcast_to(node.params["value"], node.shape)
        if node.op is PICK:
            return self.values[node.inputs[0]][node.params["index"]]
        if not callable(node.op):  # a loop
            return None
        arrays = [np.zeros((), node.dtype)] if node.op is P.iota else [self.values[x] for x in node.inputs]
        result = node.op(*(wrap(np.asarray(x)) for x in arrays), **node.params)
        return result._buffer if isinstance(result, Tensor) else [x._buffer for x in result]


def example_of(tensor: Tensor) -> np.ndarray | None:
    """The values of `tensor`: under `vmap` those of the first example, and under `jit` of the first call."""
    rehearsal = None
    for mode in modes.in_force():
        if isinstance(mode, Batching) and mode.owns(tensor):
            if not mode.level.examples:
                return None
            with using(mode=mode.parent):
                tensor = tensor._buffer.outer[0]
        rehearsal = vars(mode).get("rehearsal", rehearsal)
    if type(buffer := tensor._buffer) is not Placeholder:
        return np.array(buffer)
    return rehearsal.value(buffer.node) if rehearsal and buffer.tracer is rehearsal.tracer else None
