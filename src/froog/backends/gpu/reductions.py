"""Reductions: a team of threads walks each row, and its members then pool their totals.

Neighbouring threads always read neighbouring cells: they are one team if rows run along memory, and else
belong to neighbouring rows. The order of the additions is fixed, so results are the same on every run.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from froog.backends.gpu.launch import Launch, Target
from froog.backends.gpu.writer import GpuWriter, ceil_div, needed_by, power_of_two, scratch
from froog.compiler.index import Atom
from froog.compiler.plan import Expr, Kernel, Storage, Store
from froog.compiler.render import combined, identity, is_half
from froog.core import dtypes
from froog.core.dtypes import DType

_RUN = 16  # steps that go into a subtotal: one long chain of float32 additions would drift
_MOST_STEPS = _RUN * _RUN
_RESIDENT = 768  # threads on each unit when rows are split to fill the device; more would spill registers
_MANY_ROWS = 256  # from here on, the launch that adds up the parts runs across rows
_LONG_ROW = 2048  # steps
_FAN_IN = 16  # totals that one thread adds up from shared memory


@dataclass(frozen=True)
class Teams:
    """How threads share the work."""

    rows: int  # counting `across` neighbours as one
    steps: int  # in a row, counting `along` neighbours as one
    threads: int
    size: int
    spacing: int = 1  # lanes from one member of a team to the next
    parts: int = 1  # teams for each row, in different work groups
    along: int = 1  # a thread's vector lies along its row...
    across: int = 1  # ...or across rows

    @property
    def groups(self) -> int:
        return ceil_div(self.rows, self.threads // self.size)


def reduce(kernel: Kernel, target: Target, generic: bool, width: int) -> list[Launch]:
    rows, length = kernel.size // kernel.row_length, kernel.row_length
    if kernel.is_reduced(kernel.loops()[-1]):
        threads, size = _along(rows, length // width, target, generic)
        teams = Teams(rows, length // width, threads, size, along=width)
    else:
        threads = target.threads
        spacing = max(min(power_of_two(rows // width), 32), threads // power_of_two(ceil_div(length, 4)))
        spacing = min(threads, 32 if generic and 4 < spacing < threads else spacing)
        spacing = min(threads, 32) if target.steady else spacing
        teams = Teams(rows // width, length, threads, threads // spacing, spacing, across=width)

    steps, parts = ceil_div(teams.steps, teams.size), 1
    if kernel.stages == 1 and steps > _RUN:
        to_fill = ceil_div(target.units * _RESIDENT, teams.groups * teams.threads)
        parts = max(1 if target.steady else min(to_fill, steps // 4), ceil_div(steps, _MOST_STEPS))
    if kernel.stages > 1 and teams.along > 1 and teams.steps > _LONG_ROW and target.ballast_bytes:
        # Such as logits. With two at a time on each unit, a row is still in the cache for its next walk.
        whole = Reduction(kernel, target, generic, replace(teams, threads=512, size=512)).whole()
        return [replace(whole, unnamed_shared_bytes=target.ballast_bytes)]
    if parts == 1:
        return [Reduction(kernel, target, generic, teams).whole()]

    partials: dict[Expr, Storage] = {}
    last = None
    for expr in kernel.expressions():
        if expr.op == "reduce":
            last = partials[expr] = scratch(rows * parts, wide(expr.dtype), last)
    first = Reduction(kernel, target, generic, replace(teams, parts=parts))
    if generic or rows < _MANY_ROWS:
        then = Teams(rows, parts, *_along(rows, parts, target, generic))
    else:
        then = add_up(rows, parts, target)
    second = Reduction(kernel, target, generic, then)
    return [first.begin(partials, by_part=then.spacing > 1), second.finish(partials)]


def add_up(rows: int, parts: int, target: Target) -> Teams:
    """For a few parts of each row, where neighbouring cells belong to neighbouring rows."""
    size = min(power_of_two(ceil_div(parts, 4)), target.threads // 8)
    return Teams(rows, parts, target.threads, size, spacing=target.threads // size)


def wide(dtype: DType) -> DType:
    """The type that totals are kept in."""
    return dtypes.float32 if is_half(dtype) else dtype


def _along(rows: int, steps: int, target: Target, generic: bool) -> tuple[int, int]:
    """The threads in a work group and in a team, for rows that run along memory."""
    crowded = rows * power_of_two(steps) > target.units * 2048
    size = max(power_of_two(ceil_div(steps, 4 if crowded else 1)), min(power_of_two(steps), 8))
    size = min(size, target.most_threads, max(target.threads, power_of_two(steps // 8 + 1)))
    if generic:  # fewer kernels to compile
        size = 8 if size <= 16 else 32 if size <= 64 else max(size, target.threads)
    if target.steady:
        size = 32 if steps <= 512 else target.threads
    return max(size, target.threads), size


class Reduction:
    most_unrolled = 4  # steps of a thread. What they load then stays in registers for the next walk.

    def __init__(self, kernel: Kernel, target: Target, generic: bool, teams: Teams) -> None:
        self.kernel, self.teams = kernel, teams
        w = self.w = GpuWriter.of(kernel, target, generic)
        self.dialect = w.dialect
        self.reduced = [loop for loop in w.loops if kernel.is_reduced(loop)]
        self.kept = [loop for loop in w.loops if not kernel.is_reduced(loop)]
        self.reductions = [expr for expr in kernel.expressions() if expr.op == "reduce"]
        self.totals: dict[Expr, str] = {}  # arrays, with a cell for each row of the thread's

        along = teams.spacing == 1
        self.member = w.let(f"lane % {teams.size}" if along else f"lane / {teams.spacing}", "member")
        self.neighbour = f"lane / {teams.size}" if along else f"lane % {teams.spacing}"
        self.part = "0"

    def find_row(self, block: str) -> None:
        w, teams = self.w, self.teams
        per_group = teams.threads // teams.size
        row, self.end = w.let(f"{block} * {per_group} + {self.neighbour}", "row"), w.count(teams.steps)
        self.exists = f"({row} < {w.count(teams.rows)})"
        # If a loop ends at a constant, PoCL may take it that all threads go round equally often.
        self.ragged = w.generic or w.target.emulated or teams.rows % per_group != 0
        if self.ragged:  # threads past the last row walk nothing, but must still reach every barrier
            self.end = w.let(self.dialect.select(self.exists, self.end, "0"), "end")
            row = self.dialect.select(self.exists, row, "0")
        self.row = w.let(f"{row} * {teams.across}", "row")
        w.place(self.row, self.kept)

    def whole(self) -> Launch:
        self.find_row("group")
        for stage in range(self.kernel.stages):
            self.run_stage(stage)
        self.store_rows()
        return self.w.launch(self.teams.groups, self.teams.threads)

    def begin(self, partials: dict[Expr, Storage], by_part: bool) -> Launch:
        """Leave the totals of each part, in the order in which `finish` will read them."""
        w, teams = self.w, self.teams
        groups = w.count(teams.groups)
        self.part = w.let(f"group / {groups}", "part")
        self.find_row(f"group % {groups}")
        self.run_stage(0)
        with self.leader(), w.each(teams.across) as cell:
            if by_part:
                at = w.let(f"{self.part} * {w.count(teams.rows * teams.across)} + {self.row} + {cell}")
            else:
                at = w.let(f"({self.row} + {cell}) * {w.count(teams.parts)} + {self.part}")
            for expr, storage in partials.items():
                w.put(storage, at, f"{self.totals[expr]}[{cell}]")
        return w.launch(teams.groups * teams.parts, teams.threads, _RESIDENT // teams.threads)

    def finish(self, partials: dict[Expr, Storage]) -> Launch:
        w, teams = self.w, self.teams
        self.find_row("group")
        with self.walk(self.reductions) as (step, _, totals):
            if teams.spacing > 1:
                at = w.let(f"{step} * {w.count(teams.rows)} + {self.row}")
            else:
                at = w.let(f"{self.row} * {w.count(teams.steps)} + {step}")
            for expr, storage in partials.items():
                self.include(expr, f"{totals[expr]}[0]", w.get(storage, at))
        self.store_rows()
        return w.launch(teams.groups, teams.threads)

    def run_stage(self, stage: int) -> None:
        w, teams = self.w, self.teams
        reductions = [expr for expr in self.reductions if expr.stage == stage + 1]
        stores = [store for store in self.kernel.stores if not store.per_row and store.value.stage == stage]
        columns, stores = [x for x in stores if x.per_column], [x for x in stores if not x.per_column]
        wanted = [expr.args[0] for expr in reductions] + [store.value for store in columns]
        if teams.across == 1:
            w.hoist(wanted + needed_by(stores), self.moves_along_row)
        with self.walk(reductions) as (step, turn, totals):
            w.place(w.let(f"{step} * {teams.along}"), self.reduced)
            with w.positions(teams.along * teams.across, stores, wanted) as cell:
                for expr in reductions:
                    total = f"{totals[expr]}[{cell if teams.across > 1 else 0}]"
                    self.include(expr, total, w.value(expr.args[0]))
                for store in columns:
                    self.add_to_column(store, turn, cell)
        if teams.across == 1 and stage + 1 < self.kernel.stages:
            self.name_totals("0")

    def add_to_column(self, store: Store, turn: str, cell: str) -> None:
        raise NotImplementedError("see columns.py")

    def moves_along_row(self, digit: Atom) -> bool:
        return any(
            digit.stride % (run.stride * run.size) and run.stride % (digit.stride * digit.size)
            for run in self.kernel.reduced
        )

    def store_rows(self) -> None:
        w = self.w
        with self.leader(), w.each(self.teams.across) as cell:
            if self.teams.across > 1:
                w.loops[self.kept[-1]] = f"({w.loops[self.kept[-1]]} + {cell})"
            self.name_totals(cell)
            w.store(store for store in self.kernel.stores if store.per_row)

    def name_totals(self, cell: str) -> None:
        for expr, total in self.totals.items():
            if expr not in self.w.names:
                self.w.define(expr, self.dialect.rounded(f"{total}[{cell}]", expr.dtype))

    @contextmanager
    def leader(self) -> Iterator[None]:
        with self.w.block(f"if ({self.exists} && ({self.member} == 0))"):
            yield

    def start(self, reductions: list[Expr]) -> dict[Expr, str]:
        w, across = self.w, self.teams.across
        totals = {expr: w.variable("total") for expr in reductions}
        for expr, name in totals.items():
            w.write(self.dialect.array(self.dialect.type(expr.dtype), name, across))
            with w.each(across) as cell:
                w.write(f"{name}[{cell}] = {self.dialect.literal(identity(expr.value, wide(expr.dtype)))};")
        return totals

    def include(self, expr: Expr, total: str, value: str) -> None:
        name = self.w.number(value, expr.dtype)
        self.w.write(f"{total} = {combined(self.dialect, expr.value, total, name, wide(expr.dtype))};")

    @contextmanager
    def walk(self, reductions: list[Expr]) -> Iterator[tuple[str, str, dict[Expr, str]]]:
        """A loop over this thread's steps along its row. Afterwards its leader has the team's totals.

        Yields the step, how many the thread took before it (if the loop is unrolled), and the totals.
        """
        w, teams = self.w, self.teams
        totals = self.start(reductions)
        first = w.let(f"{self.part} * {teams.size} + {self.member}")
        jump = w.count(teams.size * teams.parts) if teams.parts > 1 else str(teams.size)
        turns = ceil_div(teams.steps, teams.size * teams.parts)
        full_turns = teams.steps // (teams.size * teams.parts)
        short = not w.generic and turns * teams.along <= _RUN
        if not w.generic and turns <= self.most_unrolled:
            with w.repeat("0", str(turns), unroll=turns) as turn:
                step = w.let(f"{first} + {turn} * {jump}")
                # The compiler drops the test where it can see the answer.
                whole = "" if self.ragged else f"({turn} < {full_turns}) || "
                with w.block(f"if ({whole}({step} < {self.end}))"):
                    yield step, turn, totals
        elif short or not any(x.value == "sum" and dtypes.is_float(x.dtype) for x in reductions):
            with w.repeat(first, self.end, jump, unroll=4) as step:
                yield step, "", totals
        else:
            run = f"{jump} * {_RUN if teams.along == 1 else _RUN // 2}"
            with w.repeat(first, self.end, run) as start:
                subtotals = self.start(reductions)
                stop = w.let(w.smaller(f"{start} + {run}", self.end))
                with w.repeat(start, stop, jump, unroll=4) as step:
                    yield step, "", subtotals
                with w.each(teams.across) as cell:
                    for expr in reductions:
                        self.include(expr, f"{totals[expr]}[{cell}]", f"{subtotals[expr]}[{cell}]")
        for expr, total in totals.items():
            self.pool(expr, total)
        self.totals.update(totals)

    def pool(self, expr: Expr, total: str) -> None:
        w, dialect, teams, dtype = self.w, self.dialect, self.teams, wide(expr.dtype)
        done = 1  # neighbouring members that agree already
        while done < teams.size and done * teams.spacing < w.target.subgroup:
            with w.each(teams.across) as cell:
                mine = f"{total}[{cell}]"
                self.include(expr, mine, dialect.shuffle_xor(mine, done * teams.spacing, dtype))
            done *= 2
        if done == teams.size:
            return
        shared = (dialect.stored_type(dtype), f"pooled_{dtype.name}", teams.threads * teams.across)
        w.take_shared(shared)
        leader = w.let(f"lane - {self.member} * {teams.spacing}")

        def publish() -> None:
            with w.each(teams.across) as cell:
                at = f"{cell} * {teams.threads} + lane"
                w.write(dialect.store(shared[1], at, f"{total}[{cell}]", dtype))

        def gather(first: str, count: int, apart: int) -> None:
            with w.each(teams.across) as cell:
                at = f"{cell} * {teams.threads} + {first}"
                w.write(f"{total}[{cell}] = {dialect.load(shared[1], at, dtype)};")
                with w.repeat("1", str(count), unroll=0 if dialect.unrolls else count) as other:
                    at += f" + {other} * {apart * teams.spacing}"
                    self.include(expr, f"{total}[{cell}]", dialect.load(shared[1], at, dtype))

        publish()
        w.write(dialect.barrier)
        count = teams.size // done
        if done == 1 and count > _FAN_IN:
            with w.block(f"if ({self.member} < {_FAN_IN})"):
                gather("lane", count // _FAN_IN, _FAN_IN)
                publish()
            w.write(dialect.barrier)
            count = _FAN_IN
        with w.block(f"if ({self.member} == 0)" if self.kernel.stages == 1 else ""):  # none else needs it
            gather(leader, count, done)
