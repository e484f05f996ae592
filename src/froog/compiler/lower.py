"""From a node to the expression for one of its cells. Views vanish here, into index arithmetic."""

from __future__ import annotations

import itertools
from collections.abc import Mapping

from froog.compiler import index as ix
from froog.compiler.formulas import Formulas
from froog.compiler.halves import HALVES
from froog.compiler.index import Atom, Index
from froog.compiler.plan import Expr, Storage
from froog.compiler.views import STRIDED, strides_of
from froog.core import dtypes
from froog.core import primitives as P
from froog.core.records import (
    FENCES,
    REDUCTION,
    Op,
)
from froog.support import strides as S
from froog.transforms.graph import CONSTANT, INPUT, TAPS, Node

Cell = tuple[Index, ...]  # one index for each axis
_COMBINE: dict[Op, str] = {P.sum: "add", P.max: "maximum", P.min: "minimum"}


class Conflict(Exception):  # noqa: N818
    """The node needs a cell that the kernel computes at another position."""


def order(node: Node) -> S.Order:
    return S.order_of(node.shape, strides_of(node))


def address(node: Node, cell: Cell) -> Index:
    return ix.combine(cell, strides_of(node))


def is_row_reduction(node: Node, generic: bool = False) -> bool:
    """Reductions over a few cells, such as a pooling window, are written out as plain formulas instead.

    Generic kernels do that for windows only: any other count may be another in the next call.
    """
    if node.op.kind != REDUCTION:
        return False
    (x,) = node.inputs
    while x.is_view and x.op not in (P.windows, TAPS):
        (x,) = x.inputs
    return node.inputs[0].size > 9 * node.size or generic and not x.is_view


class Lowering:
    """Lowers nodes into one kernel. `members` are the stored nodes that it computes, and where:
    None for one that is complete only after the kernel."""

    def __init__(
        self,
        formulas: Formulas,
        stored: Mapping[Node, Storage],
        members: Mapping[Node, tuple[Index | None, Expr]],
    ) -> None:
        self.f = formulas
        self.stored = stored
        self.members = members
        self.loads: dict[Node, set[Index]] = {}
        self._known: dict[tuple[Node, Cell], Expr] = {}

    def read(self, node: Node, cell: Cell) -> Expr:
        while node.op in STRIDED:
            node, cell = node.inputs[0], _source_cell(node, cell)
        if (node, cell) not in self._known:
            self._known[node, cell] = (
                self._load(node, cell) if node in self.stored else self.compute(node, cell)
            )
        return self._known[node, cell]

    def _load(self, node: Node, cell: Cell) -> Expr:
        at = address(node, cell)
        # What a clamp redirects is dropped anyway, so any cell of the storage will do.
        if dtypes.is_float(node.dtype) and node.op is not INPUT:
            at = ix.unclamped(at, node.size)
        if node not in self.members:
            self.loads.setdefault(node, set()).add(at)
            return self.f.make("load", node.dtype, value=self.stored[node], index=at)
        if self.members[node][0] != at:
            raise Conflict
        return self.members[node][1]

    def compute(self, node: Node, cell: Cell) -> Expr:
        f, op, params = self.f, node.op, node.params
        if op is CONSTANT:
            return f.number(params["value"], node.dtype)
        if op is P.iota:
            return f.make("index", node.dtype, index=cell[0])
        if op is P.pad:
            return self._pad(node, cell)
        if op is TAPS:
            return self._taps(node, cell)
        if op is HALVES:
            return self._halves(node, cell)
        if op is P.gather:
            return self.read(node.inputs[0], self.redirected(node, cell))
        if op.kind == REDUCTION:
            return self._unrolled(node, cell)
        args = [self.read(x, cell) for x in node.inputs]
        if op.effect == FENCES:
            return args[0]
        if op is P.cast:
            return f.cast(args[0], node.dtype)
        if op is P.bitcast:
            return f.make(op.name, node.dtype, *args)
        if op is P.check_index:
            return f.make(op.name, node.dtype, *args, value=(params["size"], params["what"]))
        return f(op.name, *args)

    def redirected(self, node: Node, cell: Cell) -> Cell:
        """`cell`, with the position that a gather's or scatter's index holds there."""
        (x, index), axis = node.inputs[:2], node.params["axis"]
        chosen = ix.of(Atom("value", 1, x.shape[axis], self.read(index, cell)))
        return *cell[:axis], chosen, *cell[axis + 1 :]

    def _halves(self, node: Node, cell: Cell) -> Expr:
        half, within = ix.divide(cell[-1], node.inputs[0].shape[-1])
        first, second = (self.read(x, (*cell[:-1], within)) for x in node.inputs)
        return self.f("where", self.f.make("inside", dtypes.boolean, value=1, index=half), first, second)

    def _unrolled(self, node: Node, cell: Cell) -> Expr:
        (x,), axes = node.inputs, node.params["axes"]
        choices = [map(Index, range(x.shape[axis])) if axis in axes else [at] for axis, at in enumerate(cell)]
        wide = dtypes.promote(node.dtype, dtypes.float32) if dtypes.is_float(node.dtype) else node.dtype
        total, *others = (self.f.cast(self.read(x, tap), wide) for tap in itertools.product(*choices))
        for value in others:
            total = self.f(_COMBINE[node.op], total, value)
        return self.f.cast(total, node.dtype)

    def _masked(self, x: Node, cell: list[Index], limits: list[tuple[Index, int]], fill: float) -> Expr:
        """`x` at `cell` where each limited index is in range, else `fill`. The read itself is always safe."""
        otherwise = self.f.constant(fill, x.dtype)
        if any(at.bounds()[1] < 0 or at.bounds()[0] >= size for at, size in limits):
            return otherwise
        value = self.read(x, tuple(cell))
        for at, size in limits:
            if not at.within(size):
                value = self.f(
                    "where", self.f.make("inside", dtypes.boolean, value=size, index=at), value, otherwise
                )
        return value

    def _pad(self, node: Node, cell: Cell) -> Expr:
        (x,), source, limits = node.inputs, [], []
        for at, start, step, size in zip(cell, node.params["starts"], node.params["steps"], x.shape):
            distance = ix.combine([at.shifted(-start)], [1 if step > 0 else -1])
            reach = (size - 1) * abs(step) + 1
            whole, between = ix.divide(ix.clamp(distance, reach), abs(step))
            source.append(whole)
            limits += [(distance, reach), (between, 1)]
        return self._masked(x, source, limits, node.params["value"])

    def _taps(self, node: Node, cell: Cell) -> Expr:
        (x,), stride = node.inputs, node.params["stride"]
        lead, windows, within = len(cell) - 2 * len(stride), [], []
        for at, back, step in zip(cell[lead:], cell[-len(stride) :], stride):
            last, offset = ix.divide(at, step)
            windows.append(ix.combine([last, back], [1, -1]))
            within.append(ix.combine([offset, back], [1, step]))
        limits = list(zip(windows + within, x.shape[lead:]))
        return self._masked(x, [*cell[:lead], *(ix.clamp(at, size) for at, size in limits)], limits, 0)


def _source_cell(view: Node, cell: Cell) -> Cell:
    """The cell of a view's input that `cell` of the view shows."""
    before, params = view.inputs[0].shape, view.params
    if view.op is P.permute:
        return tuple(cell[params["axes"].index(axis)] for axis in range(len(cell)))
    if view.op is P.broadcast:
        return tuple(
            Index() if size == 1 else at for size, at in zip(before, cell[len(cell) - len(before) :])
        )
    if view.op is P.slice:
        return tuple(
            ix.combine([at], [step], start)
            for at, start, step in zip(cell, params["starts"], params["steps"])
        )
    if view.op is P.windows:
        lead = len(before) - len(params["size"])
        pairs = zip(cell[lead:], cell[len(before) :], params["stride"])
        return *cell[:lead], *(ix.combine([window, tap], [step, 1]) for window, tap, step in pairs)
    source = [Index()] * len(before)
    for old, new in S.reshape_groups(before, view.shape):
        flat = ix.combine([cell[axis] for axis in new], S.dense(tuple(view.shape[axis] for axis in new)))
        for axis, at in zip(old, ix.unravel(flat, tuple(before[axis] for axis in old), range(len(old)))):
            source[axis] = at
    return tuple(source)
