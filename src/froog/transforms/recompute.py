"""What `checkpoint` does: drop a function's graph, and build it again for the backward pass. Internal."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from typing import Any

from froog.core import autograd
from froog.core import primitives as P
from froog.core.autograd import Node
from froog.core.dispatch import context, using
from froog.core.dtypes import DType
from froog.core.shapes import Buffer, Shape
from froog.core.tensor import Tensor, wrap
from froog.support import nesting
from froog.support.interrupts import call_then
from froog.transforms import modes
from froog.transforms.batching import Batching

_RESULT = object()  # holds the place of a tensor among the results
_CHANGED = (
    "checkpoint: the function did something else when it ran again for the backward pass. It must use the "
    "same tensors both times; in a loop, write checkpoint(layer), not checkpoint(lambda x: layer(x))"
)


class _Watching(modes.Layer):
    """Notes what a function takes from outside: tensors, random numbers, and whether layers are training."""

    def __init__(self) -> None:
        super().__init__()
        self.tensors: dict[int, tuple[weakref.ref[Tensor], Tensor]] = {}
        self.drawn: list[Buffer] = []
        self.training: list[tuple[Any, bool]] = []

    def read(self, tensor: Tensor) -> Buffer:
        buffer, known = self.parent.read(tensor), self.tensors.get(id(tensor))
        if known is None or known[0]() is not tensor:
            self.tensors[id(tensor)] = weakref.ref(tensor), wrap(buffer, tensor._node)
        return buffer

    def produce(self, make: Callable[[], Any], shape: Shape, dtype: DType, device: str) -> Buffer:
        self.drawn.append(self.parent.produce(make, shape, dtype, device))
        return self.drawn[-1]

    def touch(self, owner: Any, attribute: str, writing: bool = False) -> None:
        if attribute == "_buffer":
            self.read(owner)
        elif attribute == "attributes" and hasattr(owner, "training"):
            self.training.append((owner, owner.training))
        self.parent.touch(owner, attribute, writing)

    def survivors(self, start: int) -> list[tuple[Tensor, Tensor]]:
        """The tensors that are still in use, each with its first value. The rest were intermediates."""
        older = [(ref, was) for ref, was in self.tensors.values() if not was._node or was._node.time < start]
        self.tensors.clear()  # with them goes the graph, and whatever only it kept alive
        return [(tensor, was) for reference, was in older if (tensor := reference()) is not None]


class _Repeating(modes.Substituting):
    def __init__(self, pairs: list[tuple[Tensor, Tensor]], drawn: list[Buffer]) -> None:
        super().__init__(pairs)
        self.drawn = iter(drawn)

    def produce(self, make: Callable[[], Any], shape: Shape, dtype: DType, device: str) -> Buffer:
        buffer = next(self.drawn, None)
        if buffer is None or buffer.shape != shape:
            raise RuntimeError(_CHANGED)
        return buffer


def _entrances(results: list[Tensor], start: int) -> Iterator[tuple[Node, int, Node]]:
    """Each node behind `results` with a parent older than `start`, that parent's position, and the parent."""
    pending = [result._node for result in results if result._node]
    seen = set(pending)
    while pending:
        node = pending.pop()
        for i, parent in enumerate(node.parents):
            if parent and parent.time < start:
                yield node, i, parent
            elif parent and parent not in seen:
                seen.add(parent)
                pending.append(parent)


def _tensors(leaves: list[Any]) -> list[Tensor]:
    return [leaf._alias() for leaf in leaves if isinstance(leaf, Tensor)]


def call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not context.recording or any(isinstance(mode, Batching) for mode in modes.in_force()):
        return function(*args, **kwargs)
    leaves, signature = nesting.flatten((args, kwargs))
    arguments = [modes.snapshot(leaf) if isinstance(leaf, Tensor) else leaf for leaf in leaves]
    autocast, watching, start = context.autocast, _Watching(), Node((), (), None)

    def run(enter: Callable[[Tensor], Tensor]) -> Any:
        args, kwargs = nesting.unflatten(
            signature, [enter(x) if isinstance(x, Tensor) else x for x in arguments]
        )
        return nesting.flatten(function(*args, **kwargs))

    with using(mode=watching):
        leaves, structure = run(Tensor._alias)
        results = _tensors(leaves)
    sources = list(dict.fromkeys(parent for _, _, parent in _entrances(results, start.time)))
    results = [wrap(result._buffer) for result in results]
    leaves = [_RESULT if isinstance(leaf, Tensor) else leaf for leaf in leaves]
    state = watching.survivors(start.time)

    def run_again() -> list[Tensor]:
        switched = [(layer, was, layer.training) for layer, was in watching.training if layer.training != was]

        def as_at_first() -> list[Tensor]:
            for layer, was, _ in switched:
                layer.training = was
            with using(recording=True, autocast=autocast):
                return _tensors(run(P.barrier)[0])

        def switch_back() -> None:
            for layer, _, now in switched:
                layer.training = now

        return call_then(lambda: _Repeating(state, watching.drawn).call(as_at_first), switch_back)

    def pullback(gradients: list[Tensor | None]) -> list[Tensor | None]:
        restart = Node((), (), None)
        return _pull(run_again(), gradients, sources, restart)

    attached = iter(autograd.attach(results, [wrap(None, source) for source in sources], pullback))
    return nesting.unflatten(structure, [next(attached) if leaf is _RESULT else leaf for leaf in leaves])


def _pull(
    results: list[Tensor], gradients: list[Tensor | None], sources: list[Node], start: Node
) -> list[Tensor | None]:
    """The gradients of `sources`, by way of the graph that is younger than `start` and of nothing else."""
    # One source may descend from another, so the walk must stop short of them: a gate goes before each.
    gates: dict[Node, Node] = {}
    for node, i, parent in list(_entrances(results, start.time)):
        gate = Node([parent], lambda g: g, parent.shape)
        gates[gate] = parent
        node.parents = [*node.parents[:i], gate, *node.parents[i + 1 :]]
    if set(gates.values()) != set(sources) or len(results) != len(gradients):
        raise RuntimeError(_CHANGED)
    seeds = [(result._node, g) for result, g in zip(results, gradients) if result._node and g is not None]
    totals: dict[Node, Tensor] = {}
    for node, gradient in autograd.gradients(seeds, [start]):
        if source := gates.get(node):
            totals[source] = totals[source] + gradient if source in totals else gradient
    return [totals.get(source) for source in sources]
