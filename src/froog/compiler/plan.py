"""What the compiler hands to a back end: buffers, and a list of steps that fill them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from froog.compiler.index import Atom, Index, digit
from froog.core.dtypes import DType
from froog.core.records import HEAVY, Op
from froog.core.shapes import Shape
from froog.transforms.graph import hashable


@dataclass(eq=False)
class Storage:
    """Memory for one tensor: the caller's buffer number `slot`, or else the arena from byte `offset`."""

    size: int  # in elements
    dtype: DType
    slot: int | None = None
    offset: int = 0

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


@dataclass
class View:
    storage: Storage
    shape: Shape
    strides: Shape  # in elements, like `offset`
    offset: int = 0


@dataclass(eq=False, repr=False, slots=True)
class Expr:
    """One number, computed at each position of a kernel. Equal expressions are the same object.

    constant: `value`, a 0-d array          load: `value` (a Storage) at `index`
    index: the number `index`               inside: whether 0 <= `index` < `value`
    result: the cell that a Call has just computed of its result number `value` (in its epilogue)
    reduce: args[0] combined over the kernel's reduced digits by `value`: "sum", "max" or "min"
    scan: the running sum of args[0] along the kernel's reduced digit
    check_index: args[0] brought into range; `value` is (size, what). A bad one is reported, and gives 0
    Any other `op` is arithmetic on `args`: see `render.Dialect`.
    """

    op: str
    dtype: DType
    args: tuple[Expr, ...] = ()
    value: Any = None
    index: Index | None = None
    serial: int = 0  # larger than that of every expression that it needs
    needs: tuple[Expr, ...] = ()  # `args`, and the values inside `index`
    stage: int = 0  # how many reductions must finish, one after another, before it is known


@dataclass
class Store:
    storage: Storage
    index: Index
    value: Expr
    per_row: bool = False  # once for each result of the kernel's reductions, not at every position
    add: bool = False  # add to the cell instead of replacing it; only in a "scatter" kernel
    per_column: bool = False  # the sum of `value` over all rows; see `fuse.can_sum_columns`


@dataclass(eq=False)
class Kernel:
    """Generated code that performs `stores` at every position in range(size).

    Positions that differ only in the `reduced` digits form a row. By `kind`:
    map: all positions are independent, and nothing is reduced.
    reduce: the stores hold "reduce" expressions. If `stages` is over 1, rows are contiguous runs of
        positions. Otherwise a back end may split a row among workers and combine their parts.
    scan, scatter: rows are independent, but each must be walked in order (or add atomically).
    """

    size: int
    kind: str = "map"
    reduced: tuple[Atom, ...] = ()
    stores: list[Store] = field(default_factory=list)
    line: str = ""

    @property
    def row_length(self) -> int:
        return math.prod(atom.size for atom in self.reduced)

    @property
    def stages(self) -> int:
        """How many times each row must be walked."""
        return max(store.value.stage + (not store.per_row) for store in self.stores)

    def expressions(self) -> list[Expr]:
        """Every expression, each after those that it needs."""
        roots = [store.value for store in self.stores]
        return reachable(roots + [value for store in self.stores for value in values_in(store.index)])

    def reads(self) -> list[Storage]:
        return list(dict.fromkeys(expr.value for expr in self.expressions() if expr.op == "load"))

    def writes(self) -> list[Storage]:
        return list(dict.fromkeys(store.storage for store in self.stores))

    def loops(self) -> list[Atom]:
        """The digits of the position, outermost first: the fewest nested loops that suit the addresses."""
        indices = [store.index for store in self.stores]
        indices += [expr.index for expr in self.expressions() if expr.index is not None]
        wanted = [*self.reduced, *sorted(atom for index in indices for atom in digits_in(index))]
        cuts = {1, self.size}
        for atom in wanted:
            for cut in (atom.stride, atom.stride * atom.size):
                if all(cut % other == 0 or other % cut == 0 for other in cuts):
                    cuts.add(cut)
        ordered = sorted(cuts, reverse=True)
        return [digit(low, high // low) for high, low in zip(ordered, ordered[1:])] or [digit(1, 1)]

    def is_reduced(self, loop: Atom) -> bool:
        return any(atom.stride <= loop.stride < atom.stride * atom.size for atom in self.reduced)


@dataclass(eq=False)
class Call:
    """One of the back end's own kernels. `host` is `params["function"]`, on NumPy arrays.

    With an `epilogue`, the call's result may never reach memory: it is the expression "result" of a map
    kernel, whose positions run over the result in the order that `outputs[0].strides` gives. Only the
    epilogue writes then, and `outputs[0].storage` exists only if the epilogue has a store to it.
    """

    op: Op
    params: dict[str, Any]
    inputs: list[View]
    outputs: list[View]
    epilogue: Kernel | None = None
    line: str = ""

    def reads(self) -> list[Storage]:
        return [view.storage for view in self.inputs] + (self.epilogue.reads() if self.epilogue else [])

    def writes(self) -> list[Storage]:
        return self.epilogue.writes() if self.epilogue else [view.storage for view in self.outputs]


Step = Kernel | Call

LOOP = Op("loop", HEAVY)


class Loop(Call):
    """Runs `steps`, steered by `cell`, which is one number in the arena.

    If that is an integer, the back end counts in it from 0 through the `rounds`. If it is a boolean, the
    steps run for as long as it is true, and at most `rounds` times: 1 makes a branch, and None a `while`.
    """

    def __init__(self, steps: list[Step], cell: Storage, rounds: int | None, line: str = "") -> None:
        super().__init__(LOOP, {}, [], [], line=line)
        self.steps, self.cell, self.rounds = steps, cell, rounds
        self.is_counted = cell.dtype.kind == "i"

    def reads(self) -> list[Storage]:
        return [self.cell, *(storage for step in self.steps for storage in step.reads())]

    def writes(self) -> list[Storage]:
        return [self.cell] * self.is_counted + [storage for step in self.steps for storage in step.writes()]


def every_step(steps: Iterable[Step]) -> list[Step]:
    """Each loop is followed by its own steps."""
    return [
        x for step in steps for x in ([step, *every_step(step.steps)] if isinstance(step, Loop) else [step])
    ]


def outline(step: Step) -> tuple[Any, list[Storage]]:
    """A key that is equal for steps that do the same on other memory, and the storages in its order."""
    numbers: dict[Any, int] = {}
    storages: dict[Storage, int] = {}

    def memory(storage: Storage) -> Any:
        return storages.setdefault(storage, len(storages)), storage.dtype

    def index(at: Index | None) -> Any:
        if at is None or all(atom.of is None for atom, _ in at.terms):
            return at
        inner = (numbers[x.of] if x.kind == "value" else index(x.of) for x, _ in at.terms)
        return at.offset, *((*atom[:3], of, weight) for (atom, weight), of in zip(at.terms, inner))

    form: list[Any] = []
    if isinstance(step, Call):
        form += step.op, *((name, hashable(x)) for name, x in step.params.items() if name != "layout")
        form += [(memory(x.storage), x.shape, x.strides, x.offset) for x in step.inputs + step.outputs]
    if kernel := step if isinstance(step, Kernel) else step.epilogue:
        form += kernel.size, kernel.kind, kernel.reduced
        for x in kernel.expressions():
            numbers[x], value = len(numbers), memory(x.value) if x.op == "load" else hashable(x.value)
            form.append((x.op, x.dtype, value, index(x.index), *map(numbers.get, x.args)))
        for y in kernel.stores:
            form.append((memory(y.storage), index(y.index), numbers[y.value], y.per_row, y.add, y.per_column))
    return tuple(form), list(storages)


class Arena:
    """Working memory, which programs that never run at the same time can share."""

    def __init__(self) -> None:
        self.memory: Any = None
        self.nbytes = -1

    def at_least(self, nbytes: int, allocate: Callable[[int], Any], growth: float = 1.0) -> Any:
        """Programs that hold on to the memory ask for some `growth`, so that few blocks serve them all."""
        if nbytes > self.nbytes:
            nbytes = max(nbytes, int(self.nbytes * growth))
            self.memory, self.nbytes = allocate(nbytes), nbytes
        return self.memory


@dataclass
class Plan:
    """Slots number the caller's buffers: the inputs, then the outputs that do not overwrite an input.

    An output that does has the input's slot, so two storages of one kernel may be the same memory; each
    position then reads its cell before it writes it.
    """

    inputs: list[View]
    outputs: list[View]
    setup: list[Step]  # depends on frozen inputs only; what it leaves in the arena stays there
    steps: list[Step]
    arena_bytes: int = 0
    eager: bool = False
    generic: bool = False  # kernels take sizes as arguments, as they do in any eager plan
    arena: Arena = field(default_factory=Arena)


def reachable(roots: Iterable[Expr]) -> list[Expr]:
    found, stack = set(), list(roots)
    while stack:
        if (expr := stack.pop()) not in found:
            found.add(expr)
            stack.extend(expr.needs)
    return sorted(found, key=lambda expr: expr.serial)


def values_in(index: Index) -> list[Expr]:
    found: list[Expr] = []
    for atom, _ in index.terms:
        if atom.kind != "digit":
            found += [atom.of] if atom.kind == "value" else values_in(atom.of)
    return found


def digits_in(index: Index) -> list[Atom]:
    found = []
    for atom, _ in index.terms:
        if atom.kind != "value":
            found += [atom] if atom.kind == "digit" else digits_in(atom.of)
    return found
