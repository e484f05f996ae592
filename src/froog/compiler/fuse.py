"""Group the stored nodes into as few kernels as possible.

Nodes are taken in order. Each joins an existing kernel if it can run at that kernel's positions and needs
from it only the cell at its own position; else it starts a new one. This one test yields cellwise chains,
optimizer updates, epilogues of products, reductions with what feeds them, and whole softmax rows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from froog.compiler import index as ix
from froog.compiler.formulas import Formulas
from froog.compiler.index import Atom, Index
from froog.compiler.interface import Backend
from froog.compiler.lower import Cell, Conflict, Lowering, address, is_row_reduction, order
from froog.compiler.materialize import frozen_nodes, materialize
from froog.compiler.plan import Call, Expr, Kernel, Plan, Step, Storage, Store, View, reachable
from froog.compiler.views import as_strided
from froog.core import primitives as P
from froog.core.dtypes import is_float
from froog.core.records import (
    CHECKS,
    SEQUENTIAL,
    Op,
)
from froog.transforms.graph import INPUT, PICK, Graph, Node, base, picks

_MOST_EXPRESSIONS = 400
_COLUMNS, _FEWEST_ROWS = range(16, 4097), 512  # for summing columns while walking rows
_SHORT_ROW, _MANY_ROWS = 8192, 32  # a row that is walked twice goes to one worker, so one of these must hold


@dataclass(eq=False)
class _Group:
    """A step in the making."""

    time: int
    frozen: bool
    kernel: Kernel | None = None
    call: Call | None = None
    open: bool = True
    updates: bool = False  # overwrites an input, which a second walk along a row would then misread
    members: dict[Node, tuple[Index | None, Expr]] = field(default_factory=dict)
    loads: set[Node] = field(default_factory=set)


class _Fusion:
    def __init__(self, graph: Graph, backend: Backend) -> None:
        self.graph, self.backend, self.formulas = graph, backend, Formulas(graph.generic)
        self.frozen = frozen_nodes(graph)
        self.sources = materialize(graph, self.frozen, backend.most_buffers)
        self.storage = {node: Storage(node.size, node.dtype) for node in self.sources}
        self.overwrites = {
            base(graph.outputs[out]): graph.inputs[slot] for out, slot in graph.updates.items()
        }
        self.groups: list[_Group] = []
        self.made_by: dict[Node, _Group] = {}
        self.readers: dict[Node, list[_Group]] = {node: [] for node in self.sources}
        self.picks = {(node.inputs[0], node.params["index"]): node for node in graph.nodes if node.op is PICK}

    def plan(self) -> Plan:
        # Index checks and scalars that need only inputs go first: a bad label then stops the step before
        # it has changed anything, and an optimizer's update need not wait for its step size.
        early = set(self.graph.inputs)
        for node, sources in self.sources.items():
            small = node.op.effect == CHECKS or node.size == 1 and node not in self.overwrites
            if small and not node.is_call and node.op is not PICK and sources <= early:
                early.add(node)
        for node in self.with_column_sums_later(sorted(self.sources, key=lambda node: node not in early)):
            self.schedule(node)

        loaded = {node for group in self.groups for node in group.loads} | set(map(base, self.graph.outputs))
        needed = {self.storage[node] for node in loaded}
        plan = Plan([*map(self.view, self.graph.inputs)], [*map(self.view, self.graph.outputs)], [], [])
        for group in self.groups:
            if step := _finish(group, needed):
                (plan.setup if group.frozen else plan.steps).append(step)
        return plan

    def with_column_sums_later(self, nodes: list[Node]) -> Iterator[Node]:
        """A sum of columns can join a kernel over rows, but not the other way round. So it waits for the
        next of those, unless a call or a reader comes first."""
        waiting: list[Node] = []
        for node in nodes:
            if node.is_call or node in self.overwrites or not self.sources[node].isdisjoint(waiting):
                yield from waiting
                waiting = []
            if self.backend.most_column_sums and _sums_columns(node) and node not in self.overwrites:
                waiting.append(node)
                continue
            yield node
            if is_row_reduction(node, self.graph.generic):
                yield from waiting
                waiting = []
        yield from waiting

    def schedule(self, node: Node) -> None:
        if node.op is PICK:
            self.made_by[node] = self.made_by[node.inputs[0]]
        elif node.is_call:
            self.add_call(node)
        elif node.op is INPUT or node.size == 0:
            return
        elif node.op.kind == SEQUENTIAL:
            _SEQUENTIAL[node.op](self, node)
        elif not any(self.join(node, group) for group in self.candidates(node)):
            size = node.inputs[0].size if is_row_reduction(node, self.graph.generic) else node.size
            group = self.start(node, Kernel(size, line=node.line))
            joined = self.join(node, group)
            assert joined
            group.open = node.op.effect != CHECKS

    def candidates(self, node: Node) -> list[_Group]:
        """Kernels that run late enough, and that make or read something that `node` reads."""
        if node.op is P.barrier or node.op.effect == CHECKS:
            return []
        sources = self.sources[node]
        makers = [self.made_by[x] for x in sources if x in self.made_by]
        waits_for = makers + self.readers[self.overwrites[node]][-1:] if node in self.overwrites else makers
        frozen = node in self.frozen
        earliest = max((group.time for group in waits_for if group.frozen == frozen), default=0)
        siblings = [group for x in sources if x.size >= node.size for group in self.readers[x][-2:]]
        found = {group for group in makers + siblings if group.time >= earliest and group.frozen == frozen}
        if self.graph.generic:
            found = {group for group in found if not _fits_by_chance(node, sources, group)}
        return sorted((group for group in found if group.open), key=lambda group: group.time)

    def join(self, node: Node, group: _Group) -> bool:
        kernel = group.kernel
        assert kernel is not None
        lowering = Lowering(self.formulas, self.storage, group.members)
        try:
            reduced, store = self.lower_into(node, group, lowering)
        except Conflict:
            return False
        trial = Kernel(kernel.size, "reduce" if reduced else "map", reduced, [*kernel.stores, store])
        if kernel.stores and not self.fits(trial, group.loads | set(lowering.loads)):
            return False
        kernel.kind, kernel.reduced, kernel.stores = trial.kind, reduced, trial.stores
        group.members[node] = (None if store.per_column else store.index), store.value
        group.updates |= node in self.overwrites
        self.record(node, group, list(lowering.loads))
        return True

    def lower_into(self, node: Node, group: _Group, lowering: Lowering) -> tuple[tuple[Atom, ...], Store]:
        """The store that computes `node` at the group's positions, and the digits then reduced."""
        kernel = group.kernel
        assert kernel is not None
        if is_row_reduction(node, self.graph.generic):
            (x,), axes = node.inputs, node.params["axes"]
            if x.size != kernel.size or group.call or group.updates:
                raise Conflict
            cell = _cells(x)
            reduced = _digits(cell, axes)
            row = tuple(Index() if axis in axes else at for axis, at in enumerate(cell))
            if kernel.reduced not in ((), reduced):
                if not self.can_sum_columns(kernel, node, reduced):
                    raise Conflict
                summand = lowering.read(x, cell)
                return kernel.reduced, Store(self.storage[node], address(node, row), summand, per_column=True)
            value = self.formulas.make("reduce", node.dtype, lowering.read(x, cell), value=node.op.name)
            return reduced, Store(self.storage[node], address(node, row), value, per_row=True)
        per_row = node.size != kernel.size
        if (
            per_row
            and node.size * kernel.row_length != kernel.size
            or kernel.reduced
            and node in self.overwrites
        ):
            raise Conflict
        at = _row_number(kernel) if per_row else ix.position(kernel.size)
        value = lowering.compute(node, ix.unravel(at, node.shape, order(node)))
        return kernel.reduced, Store(self.storage[node], at, value, per_row)

    def can_sum_columns(self, kernel: Kernel, node: Node, reduced: tuple[Atom, ...]) -> bool:
        """Whether `node` adds up just the digits that `kernel` keeps, and the back end can do that too."""
        length = kernel.row_length
        rows = kernel.size // length
        return (
            sum(store.per_column for store in kernel.stores) < self.backend.most_column_sums
            and not (
                self.graph.eager or self.graph.generic
            )  # whose kernels cannot know how many sums a thread will hold
            and node.op is P.sum
            and is_float(node.dtype)
            and node.dtype.itemsize <= 4
            and (kernel.reduced, reduced) == ((ix.digit(1, length),), (ix.digit(length, rows),))
            and length in _COLUMNS
            and rows >= _FEWEST_ROWS
        )

    def fits(self, kernel: Kernel, loads: set[Node]) -> bool:
        if len(loads) + len(kernel.stores) > self.backend.most_buffers:
            return False
        if len(reachable(store.value for store in kernel.stores)) > _MOST_EXPRESSIONS:
            return False
        if kernel.stages == 1:
            return True
        length = kernel.row_length
        return kernel.reduced == (ix.digit(1, length),) and (
            length <= _SHORT_ROW or kernel.size >= _MANY_ROWS * length
        )

    def start(self, node: Node, kernel: Kernel | None) -> _Group:
        self.groups.append(_Group(len(self.groups), node in self.frozen, kernel))
        return self.groups[-1]

    def record(self, node: Node, group: _Group, loads: list[Node]) -> None:
        self.made_by[node] = group
        for source in loads:
            if source not in group.loads:
                group.loads.add(source)
                self.readers[source].append(group)
                self.readers[source].sort(key=lambda reader: reader.time)

    def view(self, node: Node) -> View:
        strided = as_strided(node)
        assert strided is not None
        return View(self.storage[base(node)], node.shape, *strided)

    def add_call(self, node: Node) -> None:
        layout = node.params["layout"]
        results = [node]
        if node.results is not None:
            results = [self.pick(node, number) for number in range(len(node.results))]
        group = self.start(node, Kernel(results[0].size, line=node.line) if layout.epilogue else None)
        group.call = Call(node.op, node.params, [*map(self.view, node.inputs)], [*map(self.view, results)])
        group.call.line, group.open = node.line, layout.epilogue
        if group.kernel:
            for number, result in enumerate(results):
                at, value = ix.position(result.size), self.formulas.make("result", result.dtype, value=number)
                group.kernel.stores.append(Store(self.storage[result], at, value))
                group.members[result] = at, value
        self.record(node, group, [base(x) for x in node.inputs])

    def pick(self, node: Node, number: int) -> Node:
        """One result of a call. Those that nothing reads still need somewhere to go."""
        if (node, number) in self.picks:
            return self.picks[node, number]
        unused = picks(node)[number]
        unused.strides = node.params["layout"].strides(number, unused.shape)
        self.storage[unused] = Storage(unused.size, unused.dtype)
        return unused

    def add_alone(self, node: Node, kernel: Kernel, lowering: Lowering) -> None:
        kernel.line = node.line
        group = self.start(node, kernel)
        group.open = False
        self.record(node, group, list(lowering.loads))

    def add_pieces(self, node: Node, pieces: Sequence[Node], axis: int = 0, start: int = 0) -> None:
        """Write `pieces`, which have one shape, into `node`: one after another, from `start` on `axis`."""
        lowering, kernel = Lowering(self.formulas, self.storage, {}), Kernel(pieces[0].size)
        cell = ix.unravel(ix.position(kernel.size), pieces[0].shape, order(node))
        for piece in pieces:
            target = tuple(at.shifted(start if number == axis else 0) for number, at in enumerate(cell))
            kernel.stores.append(Store(self.storage[node], address(node, target), lowering.read(piece, cell)))
            start += piece.shape[axis]
        self.add_alone(node, kernel, lowering)

    def add_concat(self, node: Node) -> None:
        start, axis = 0, node.params["axis"]
        # Two halves, such as the gradients of a gate's operands, often come from the same numbers.
        are_halves = len(node.inputs) == 2 and node.inputs[0].shape == node.inputs[1].shape
        if are_halves and len(self.sources[node]) < self.backend.most_buffers:
            self.add_pieces(node, node.inputs, axis)
            return
        for piece in node.inputs:
            self.add_pieces(node, [piece], axis, start)
            start += piece.shape[axis]

    def add_scatter(self, node: Node) -> None:
        x, index, updates = node.inputs
        self.add_pieces(node, [x])
        lowering = Lowering(self.formulas, self.storage, {})
        cell = ix.unravel(ix.position(index.size), index.shape, order(node))
        target = address(node, lowering.redirected(node, cell))
        store = Store(self.storage[node], target, lowering.read(updates, cell), add=node.params["add"])
        self.add_alone(
            node, Kernel(index.size, "scatter", _digits(cell, (node.params["axis"],)), [store]), lowering
        )

    def add_cumsum(self, node: Node) -> None:
        lowering, cell = Lowering(self.formulas, self.storage, {}), _cells(node)
        value = self.formulas.make("scan", node.dtype, lowering.read(node.inputs[0], cell))
        store = Store(self.storage[node], address(node, cell), value)
        self.add_alone(
            node, Kernel(node.size, "scan", _digits(cell, (node.params["axis"],)), [store]), lowering
        )


_SEQUENTIAL: dict[Op, Callable[[_Fusion, Node], None]] = {
    P.concat: _Fusion.add_concat,
    P.scatter: _Fusion.add_scatter,
    P.cumsum: _Fusion.add_cumsum,
}


def fuse(graph: Graph, backend: Backend) -> Plan:
    return _Fusion(graph, backend).plan()


def _sums_columns(node: Node) -> bool:
    return node.op is P.sum and is_row_reduction(node) and node.size == node.shape[-1] in _COLUMNS


def _fits_by_chance(node: Node, sources: frozenset[Node], group: _Group) -> bool:
    """It has a kernel's size, but needs none of that kernel's cells. At another size it would not fit."""
    if group.kernel is None or node.size != group.kernel.size:
        return False
    return not any(x.size >= node.size and (x in group.loads or x in group.members) for x in sources)


def _cells(node: Node) -> Cell:
    """The cell at each position, when positions follow the node's order in memory."""
    return ix.unravel(ix.position(node.size), node.shape, order(node))


def _digits(cell: Cell, axes: tuple[int, ...]) -> tuple[Atom, ...]:
    """The digits of the position that run along `axes`, with neighbours merged."""
    atoms = [atom for axis in axes for atom, _ in cell[axis].terms]
    return tuple(atom for atom, _ in ix.combine(map(ix.of, atoms), (atom.stride for atom in atoms)).terms)


def _row_number(kernel: Kernel) -> Index:
    """The position with its reduced digits taken out."""
    kept, weights, low, weight = [], [], 1, 1
    for atom in (*kernel.reduced, ix.digit(kernel.size, 1)):
        kept.append(ix.of(ix.digit(low, atom.stride // low)))
        weights.append(weight)
        low, weight = atom.stride * atom.size, weight * (atom.stride // low)
    return ix.combine(kept, weights)


def _finish(group: _Group, needed: set[Storage]) -> Step | None:
    """Values that only their own kernel reads never reach memory."""
    kernel, call = group.kernel, group.call
    if kernel is None:
        return call
    kernel.stores = [store for store in kernel.stores if store.storage in needed]
    if call is None:
        return kernel if kernel.stores else None
    if {store.storage for store in kernel.stores} - {view.storage for view in call.outputs}:
        call.epilogue = kernel
    return call
