"""Kernels over short rows that also sum columns, as a layer norm's gradient does for its weight and bias.

A few work groups share all the rows. A thread meets the same columns in each of its rows, and keeps their
sums in registers. So the tensors are read once, and a second launch adds up what the work groups found.
"""

from __future__ import annotations

from froog.backends.gpu.launch import Launch, Target
from froog.backends.gpu.reductions import Reduction, Teams, add_up, wide
from froog.backends.gpu.writer import ceil_div, power_of_two, scratch
from froog.compiler import index as ix
from froog.compiler.formulas import Formulas
from froog.compiler.plan import Kernel, Storage, Store
from froog.compiler.render import combined

_MOST_CELLS = 24  # of a row, for one thread
_RESIDENT_CELLS = 32  # of one thread from each of the work groups that share a unit
_MOST_ROWS = 256  # for one thread: a longer chain of float32 additions would drift


def with_column_sums(kernel: Kernel, target: Target, width: int) -> list[Launch]:
    length = kernel.row_length
    steps = length // width
    size = max(power_of_two(ceil_div(steps, _MOST_CELLS // width)), min(power_of_two(steps), 8))
    teams = Teams(kernel.size // length, steps, target.threads, min(size, target.threads), along=width)
    cells = ceil_div(steps, teams.size) * width
    assert cells <= _MOST_CELLS
    resident = min(_RESIDENT_CELLS // cells, 4)  # fewer cells leave registers for more work groups
    groups = max(min(teams.groups, resident * target.units), ceil_div(teams.groups, _MOST_ROWS))

    f, partials, totals, last = Formulas(), {}, [], None
    for store in kernel.stores:
        if store.per_column:
            last = partials[store.storage] = scratch(groups * length, wide(store.storage.dtype), last)
            part = f.make("load", last.dtype, value=last, index=ix.position(last.size))
            total = f.cast(f.make("reduce", last.dtype, part, value="sum"), store.storage.dtype)
            totals.append(Store(store.storage, store.index, total, per_row=True))
    second = Kernel(groups * length, "reduce", (ix.digit(length, groups),), totals)
    first = _ColumnSums(kernel, target, False, teams).sweep(groups, resident, partials)
    return [first, Reduction(second, target, False, add_up(length, groups, target)).whole()]


class _ColumnSums(Reduction):
    most_unrolled = _MOST_CELLS  # every walk, since registers cannot be picked at run time

    def sweep(self, groups: int, resident: int, partials: dict[Storage, Storage]) -> Launch:
        w, teams = self.w, self.teams
        self.cells = ceil_div(teams.steps, teams.size) * teams.along
        self.sums = {storage: w.variable("sums") for storage in partials}
        for storage, name in self.sums.items():
            w.write(w.dialect.array(w.dialect.type(storage.dtype), name, self.cells))
            with w.each(self.cells) as cell:
                w.write(f"{name}[{cell}] = {w.zero(storage.dtype)};")
        with w.repeat("group", str(teams.groups), str(groups)) as block:
            self.find_row(block)
            for stage in range(self.kernel.stages):
                self.run_stage(stage)
            self.store_rows()
            if w.shared:
                w.write(w.dialect.barrier)  # before the next row's totals replace these
        for storage, partial in partials.items():
            self.pool_columns(self.sums[storage], partial)
        return w.launch(groups, teams.threads, resident)

    def add_to_column(self, store: Store, turn: str, cell: str) -> None:
        w, total = self.w, f"{self.sums[store.storage]}[{turn} * {self.teams.along} + {cell}]"
        w.write(
            f"{total} = {combined(w.dialect, 'sum', total, w.value(store.value), wide(store.value.dtype))};"
        )

    def pool_columns(self, sums: str, partial: Storage) -> None:
        """Add up the work group's teams, through shared memory."""
        w, teams, dtype, length = self.w, self.teams, partial.dtype, self.kernel.row_length
        pitch = self.cells * teams.size
        w.take_shared((w.dialect.type(dtype), "columns", self.cells * teams.threads))
        with w.each(self.cells) as cell:
            step = f"{cell} / {teams.along} * {teams.size} + {self.member}"
            column = f"({step}) * {teams.along} + {cell} % {teams.along}"
            w.write(f"columns[lane / {teams.size} * {pitch} + {column}] = {sums}[{cell}];")
        w.write(w.dialect.barrier)
        with w.repeat("lane", str(length), str(teams.threads)) as column:
            w.write(w.dialect.variable(w.dialect.type(dtype), "total", w.zero(dtype)))
            with w.repeat("0", str(teams.threads // teams.size)) as team:
                part = f"columns[{team} * {pitch} + {column}]"
                w.write(f"total = {combined(w.dialect, 'sum', 'total', part, dtype)};")
            w.put(partial, f"group * {length} + {column}", "total")
