"""A graph as a program on a device, with the memory for its results."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from operator import attrgetter

import numpy as np

from froog.backends import eager, paired
from froog.backends.family import Family
from froog.compiler.plan import Plan
from froog.core import devices, primitives
from froog.core.shapes import Buffer
from froog.jitting.sharing import Spare
from froog.jitting.turns import Turns
from froog.support import strides as S
from froog.transforms.graph import Graph

_is_dense = functools.lru_cache(maxsize=1024)(S.is_dense)


class Shared(Turns):
    """What all programs of one jitted function have in common. They take turns."""

    def __init__(self) -> None:
        super().__init__()
        self.family = Family()


class Compiled:
    """Its buffers are the graph's inputs, followed by one from each of `spares`."""

    def __init__(self, graph: Graph, device: str, shared: Shared) -> None:
        self.backend = backend = devices.get(device)
        self.member = shared.family.build(paired.real_ends(graph), backend)
        self.program, outputs = paired.as_given(graph, self.plan, self.member)
        self.memory = attrgetter("base" if device == "cpu" else "allocation")
        self.slots = [view.storage.slot or 0 for view in outputs]  # of each output's buffer
        fresh = [view for view, slot in zip(outputs, self.slots) if slot >= len(graph.inputs)]
        self.spares = [
            Spare(functools.partial(backend.empty, x.shape, x.storage.dtype, x.strides), self.memory)
            for x in fresh
        ]
        self.frozen = sorted(graph.frozen)
        self.prepared: list[Buffer] | None = None  # holding them makes every update use a new buffer

    @property
    def plan(self) -> Plan:
        return self.member.plan

    def prepare(self, buffers: Sequence[Buffer], sources: list[Buffer]) -> None:
        """Do the work that depends on frozen inputs alone, if `sources`, which stand for them, are new."""
        if self.prepared is None or any(new is not old for new, old in zip(sources, self.prepared)):
            self.prepared = None
            self.program.prepare(buffers)
            self.prepared = sources

    def rest(self) -> None:
        """Another program runs now. One for a passing size lets go of the memory for its results."""
        for spare in self.spares if self.member.cold else ():
            spare.newer = spare.older = None

    def run(self, inputs: Sequence[Buffer]) -> list[Buffer]:
        buffers = [*inputs, *(spare.take() for spare in self.spares)]
        self.prepare(buffers, [buffers[slot] for slot in self.frozen])
        self.program.run(buffers)
        return [buffers[slot] for slot in self.slots]

    def copy(self, buffer: Buffer) -> Buffer:
        """A row-major copy on the program's device."""
        if type(buffer) is np.ndarray:
            return self.backend.upload(buffer)
        flat = eager.run(primitives.reshape, [buffer], {"shape": (buffer.size,)})
        flat = eager.run(primitives.concat, [flat], {"axis": 0})
        return eager.run(primitives.reshape, [flat], {"shape": buffer.shape})


def is_row_major(buffer: Buffer) -> bool:
    if type(buffer) is np.ndarray:
        return buffer.flags.c_contiguous and buffer.flags.aligned
    return _is_dense(buffer.shape, buffer.strides)
