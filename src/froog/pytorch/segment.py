"""A run of PyTorch's operators as froog programs: one for each set of sizes and strides that it meets."""

from __future__ import annotations

import functools
import operator
import threading
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import torch
from torch import fx

from froog.backends.family import Family
from froog.core import dtypes
from froog.core import primitives as P
from froog.core.dispatch import using
from froog.core.shapes import Buffer, Shape
from froog.core.tensor import Tensor, wrap
from froog.pytorch import memory
from froog.pytorch.operators import apply, as_dtype, hint
from froog.support import strides as S
from froog.transforms.graph import Graph, Node
from froog.transforms.tracing import Tracer

_MOST_PROGRAMS = 16
_KEYS_PER_DRAW = 4  # as many as a normal draw in float64 takes
_SHAPE = operator.attrgetter("shape")


class Segment(torch.nn.Module):
    """Outputs that are `exact` get the strides that PyTorch expects, and the others those that suit us.

    The user's own code gets hold of those that are `public`. `frozen` inputs are prepared once.
    """

    def __init__(
        self,
        inputs: list[fx.Node],
        body: list[fx.Node],
        outputs: list[fx.Node],
        exact: Collection[fx.Node],
        public: Collection[fx.Node],
        frozen: Collection[fx.Node],
    ) -> None:
        super().__init__()
        self.inputs, self.body, self.outputs, self.exact, self.public = inputs, body, outputs, exact, public
        self.is_tensor = [isinstance(x.meta["val"], torch.Tensor) for x in inputs]
        self.frozen = [i for i, x in enumerate(self.tensors_among(inputs)) if x in frozen]
        self.memory = memory.of(outputs[0].meta["val"].device)
        self.family = Family()
        self.weights: list[Buffer] = []  # the frozen inputs, which the family knows by identity
        self._weights_seen: tuple[list[Any], list[torch.Tensor]] = [], []
        self.programs: dict[Any, _Program] = {}  # the latest last
        self.lock = threading.Lock()

    def tensors_among(self, arguments: Sequence[Any]) -> list[Any]:
        return [x for x, is_tensor in zip(arguments, self.is_tensor) if is_tensor]

    def forward(self, *arguments: Any) -> Sequence[torch.Tensor]:
        tensors = self.tensors_among(arguments)
        if any(map(torch.Tensor.is_neg, tensors)) or any(map(torch.Tensor._is_zerotensor, tensors)):
            return self.forward(*map(_in_memory, arguments))
        numbers = [x for x, is_tensor in zip(arguments, self.is_tensor) if not is_tensor]
        key = (*numbers, *map(_SHAPE, tensors), *map(torch.Tensor.stride, tensors))
        with self.lock:
            program = self._program(key, arguments)
            self._notice_updates(tensors, program.inputs)
            return program.run(tensors, self.weights)

    def _notice_updates(self, tensors: list[torch.Tensor], inputs: list[Node]) -> None:
        weights = [tensors[slot] for slot in self.frozen]
        state = [(x.data_ptr(), x.is_inference() or x._version) for x in weights]
        if state != self._weights_seen[0]:
            self._weights_seen = (
                state,
                [x.detach() for x in weights],
            )  # so that no other tensor gets the address
            self.weights = [self.memory.borrow(tensors[slot], inputs[slot]) for slot in self.frozen]

    def _program(self, key: Any, arguments: Sequence[Any]) -> _Program:
        program = self.programs.pop(key, None)
        if program is None or not program.makers:
            for other in self.programs.values():
                other.makers = []  # with the results that they keep for reuse
        program = self.programs[key] = program or _Program(self, arguments)
        if len(self.programs) > _MOST_PROGRAMS:
            del self.programs[next(iter(self.programs))]
        return program


def _in_memory(x: Any) -> Any:
    """PyTorch may note only in a flag that a tensor is negated, or that it is zero, as some gradients are."""
    return x.clone() if isinstance(x, torch.Tensor) and (x.is_neg() or x._is_zerotensor()) else x


class _Tracer(Tracer):
    """Takes its random keys from one input, which PyTorch's generator fills."""

    def __init__(self, draws: int, device: str) -> None:
        super().__init__("torch.compile")
        self.draws, self.device, self.drawn = draws, device, 0

    @functools.cached_property
    def keys(self) -> Tensor:
        self.producers[len(self.inputs)] = self.draw
        return wrap(self.input((self.draws * _KEYS_PER_DRAW, 2), dtypes.uint32, self.device))

    def draw(self) -> np.ndarray:
        return torch.randint(2**32, self.keys.shape, device="cpu").numpy().astype(np.uint32)

    def produce(self, make: Callable[[], Any], shape: Shape, dtype: Any, device: str) -> Buffer:
        self.drawn += 1
        return self.keys[self.drawn - 1]._buffer

    def argument(self, x: torch.Tensor) -> Tensor:
        """The input has its axes in their order in memory, so that the passes see a transpose as one."""
        order = S.order_of(tuple(x.shape), x.stride())
        shape, strides = (tuple(values[axis] for axis in order) for values in (x.shape, x.stride()))
        strides = S.dense(shape) if S.is_dense(shape, strides) else strides
        return P.permute(wrap(self.input(shape, as_dtype(x.dtype), self.device, strides)), axes=_undo(order))


def _undo(order: Shape) -> Shape:
    return tuple(order.index(axis) for axis in range(len(order)))


def _expected_order(x: torch.Tensor) -> Shape:
    return S.order_of(tuple(map(hint, x.shape)), tuple(map(hint, x.stride())))


def _trace(segment: Segment, arguments: Sequence[Any], orders: dict[fx.Node, Shape]) -> tuple[Graph, _Tracer]:
    draws = sum(torch.Tag.nondeterministic_seeded in getattr(x.target, "tags", ()) for x in segment.body)
    tracer = _Tracer(draws, segment.memory.backend.name)
    with using(mode=tracer, recording=False, autocast=None):
        values = {
            node: tracer.argument(x) if isinstance(x, torch.Tensor) else x
            for node, x in zip(segment.inputs, arguments)
        }
        for node in segment.body:
            values[node] = apply(node, values.__getitem__, tracer.device)
        outputs = [tracer.read(P.permute(values[x], axes=order)).node for x, order in orders.items()]
    frozen = frozenset([*tracer.constants, *segment.frozen])
    free = sum(x not in segment.exact for x in orders)
    return Graph(tracer.nodes, tracer.inputs, outputs, frozen=frozen, any_order=free), tracer


class _Program:
    def __init__(self, segment: Segment, arguments: Sequence[Any]) -> None:
        self.memory, self.frozen, backend = segment.memory, segment.frozen, segment.memory.backend
        # The compiler takes the free ones first.
        outputs = sorted(segment.outputs, key=segment.exact.__contains__)
        orders = {x: _expected_order(x.meta["val"]) for x in outputs}
        graph, tracer = _trace(segment, arguments, orders)
        self.inputs, self.program = graph.inputs, segment.family.build(graph, backend)

        self.buffers: list[Any] = [None] * len(graph.inputs)
        for slot, array in tracer.constants.items():
            self.buffers[slot] = backend.upload(array)
        self.producers = tracer.producers
        self.addresses = [-1] * sum(segment.is_tensor)
        self.prepared: Any = None
        self.results = []  # what a maker needs to know of each
        for view, (node, order) in zip(self.program.plan.outputs, orders.items()):
            shape, strides = (tuple(x[axis] for axis in _undo(order)) for x in (view.shape, view.strides))
            self.results.append((shape, strides, node.meta["val"].dtype, node in segment.public))
        self.makers: list[memory.Maker] = []
        self.places = [outputs.index(x) for x in segment.outputs]

    def run(self, tensors: list[torch.Tensor], weights: list[Buffer]) -> list[torch.Tensor]:
        if (addresses := [*map(torch.Tensor.data_ptr, tensors)]) != self.addresses:
            for slot, (new, old) in enumerate(zip(addresses, self.addresses)):
                if new != old:
                    self.buffers[slot] = self.memory.borrow(tensors[slot], self.inputs[slot])
            self.addresses = addresses
        for slot, weight in zip(self.frozen, weights):
            self.buffers[slot] = weight
        for slot, make in self.producers.items():
            self.buffers[slot] = make()
        self.makers = self.makers or [self.memory.maker(*result) for result in self.results]
        made = [make() for make in self.makers]
        buffers = self.buffers + [buffer for _, buffer in made]
        with self.memory.in_turn():
            if weights is not self.prepared:
                self.prepared = None
                self.program.prepare(buffers)
                self.prepared = weights
            self.program.run(buffers)
        return [made[place][0] for place in self.places]
