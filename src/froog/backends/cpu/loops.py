"""The loops around a generated kernel. Bodies are scalar C, which the C compiler vectorises."""

from __future__ import annotations

import math
from contextlib import ExitStack
from typing import Any

from froog.backends.cpu.keeping import kept_between_walks
from froog.backends.cpu.native import Launch
from froog.backends.cpu.remembered import remembered
from froog.compiler.index import Atom, digit, position
from froog.compiler.plan import Expr, Kernel, Storage, digits_in
from froog.compiler.render import Dialect, Writer, combined, identity
from froog.core import dtypes
from froog.core.dtypes import DType, is_float

_MAP_BLOCK = 2048  # positions in one task
_TURN_BLOCK = 64, 16  # the piece of a transpose whose lines stay in the first-level cache
_COLUMN_BLOCK, _TALL_COLUMN_BLOCK = 512, 4096  # neighbouring rows that are reduced side by side
_LANES = 16  # partial results along a contiguous row
_THREAD_WORK = 40_000  # operations that make another thread worth starting
_PART, _MOST_PARTS = 32768, 32  # long rows are split by size alone, so that any number of threads agrees
_OWN_FUNCTIONS = ("exp", "expm1", "log", "log1p", "tanh", "erf", "sigmoid", "sin", "cos")


class C(Dialect):
    def function(self, name: str, dtype: DType) -> str:
        if name in _OWN_FUNCTIONS and dtype.itemsize < 8:
            return f"{name}_float32"
        return "exp_float64" if name == "exp" else "__builtin_" + super().function(name, dtype)

    def sigmoid(self, x: str, dtype: DType) -> str:
        return f"sigmoid_float32({x})" if dtype.itemsize < 8 else super().sigmoid(x, dtype)

    def convert(self, text: str, source: DType, target: DType) -> str:
        if source.kind == "b" and is_float(target):  # GCC would make a branch of the plain cast
            return f"blend_{self.type(target)}({text}, 1, 0)"
        return super().convert(text, source, target)

    def arithmetic(self, op: str, args: list[str], dtype: DType) -> str:
        if op == "where":
            return f"blend_{self.type(dtype)}({', '.join(args)})"
        return super().arithmetic(op, args, dtype)


class _Function(Writer):
    """A C function. Offsets are arguments, so that kernels which differ only there are compiled once."""

    names: dict[Any, str]  # of hoisted clamps too

    def __init__(self, kernel: Kernel, loops: list[Atom], generic: bool) -> None:
        super().__init__(C(), {loop: f"i{number}" for number, loop in enumerate(loops)}, generic)
        self.kernel, self.expressions = kernel, kernel.expressions()

    def widest(self, most: int) -> int:
        """The cells that a step must take, up to `most`, for the narrowest type to fill a vector."""
        along = [x for x in self.expressions if x.op == "load" and x.index and digits_in(x.index)]
        narrowest = min(x.dtype.itemsize for x in [load.value for load in along] + self.kernel.writes())
        return max(
            n for n in (_LANES, 2 * _LANES, 4 * _LANES) if n == _LANES or n <= min(most, 64 // narrowest)
        )

    def offset(self, number: int) -> str:
        return self.argument(number) if number > 32 else self.size(number)

    def count(self, number: int) -> str:
        """Like `size`, but generic text is the same for 1 too."""
        return self.argument(number) if self.generic else str(number)

    def buffer(self, storage: Storage) -> str:
        """A weight and its update are the same memory, and so one pointer."""
        twins = (other for other in self.buffers if other.slot is not None and other.slot == storage.slot)
        return super().buffer(next(twins, storage))

    def counted(self, name: str, first: object, last: object, vectorised: bool = False) -> ExitStack:
        if vectorised and not any(expr.op == "check_index" for expr in self.expressions):
            self.write("#pragma omp simd")
        stack = ExitStack()
        stack.enter_context(self.block(f"for (int64_t {name} = {first}; {name} < {last}; {name}++)"))
        return stack

    def hoist(self, inner: list[Atom]) -> None:
        """Compute now what is the same throughout these loops, such as a row's mean or the learning rate.

        The C compiler fears that the stores might change such a load, and then often fails to vectorise.
        """
        cuts = {cut for loop in self.loops for cut in (loop.stride, loop.stride * loop.size)}

        def is_outer(atom: Atom) -> bool:
            low, high = atom.stride, atom.stride * atom.size
            return {low, high} <= cuts and not any(low <= loop.stride < high for loop in inner)

        for expr in self.expressions:
            known = all(x in self.names or x.op == "constant" for x in expr.needs)
            is_fixed = expr.index is None or all(map(is_outer, digits_in(expr.index)))
            if known and is_fixed and expr.op not in ("constant", "result", "reduce", "scan"):
                self.value(expr)
            for atom, _ in expr.index.terms if expr.index and known else ():
                if atom.kind == "clamp" and atom not in self.names and all(map(is_outer, digits_in(atom.of))):
                    text, self.names[atom] = self._atom(atom), self.variable()
                    self.write(f"const int64_t {self.names[atom]} = {text};")

    def _atom(self, atom: Atom) -> str:
        return self.names.get(atom) or super()._atom(atom)

    def decode(self, counters: list[tuple[str, int]]) -> int:
        """Split the task's number into `counters`, outermost first, and return the number of tasks."""
        rest = "task"
        for name, count in reversed(counters[1:]):
            size = self.count(count)
            self.write(f"const int64_t {name} = {rest} % {size};")
            rest += f" / {size}"
        if counters:
            self.write(f"const int64_t {counters[0][0]} = {rest};")
        return math.prod(count for _, count in counters)

    def piece(self, name: str, counter: str, total: int, length: object) -> tuple[str, str]:
        """The bounds of piece number `counter` of a loop."""
        self.write(f"const int64_t {name}_first = {counter} * {length};")
        self.write(f"const int64_t {name}_last = MIN({name}_first + {length}, {self.argument(total)});")
        return f"{name}_first", f"{name}_last"

    def finish(self, parameters: str, head: list[str], tasks: int = 1, shared: int = 0) -> Launch:
        written = {self.buffer(storage) for storage in self.kernel.writes()}
        for number, (storage, name) in enumerate(self.buffers.items()):
            kind = ("" if name in written else "const ") + self.dialect.stored_type(storage.dtype)
            head.append(f"{kind} *restrict {name} = buffers[{number}];")
        head += [f"const int64_t n{number} = sizes[{number}];" for number in range(len(self.sizes))]
        text = "\n".join(
            [f"void kernel({parameters}) {{", *("  " + line for line in head), *self.lines, "}\n"]
        )
        cost = (
            self.kernel.size
            * sum(8 if x.op in _OWN_FUNCTIONS else 1 for x in self.expressions)
            / max(tasks, 1)
        )
        grain = math.ceil(_THREAD_WORK / cost)
        return Launch(
            text, [(storage, 0) for storage in self.buffers], self.sizes, tasks, grain, shared=shared
        )

    def finish_task(self, tasks: int, shared: int = 0) -> Launch:
        head = [
            "void *const *buffers = job->buffers;",
            "const int64_t *sizes = job->sizes;",
            "int64_t *error = job->error;",
        ]
        return self.finish("const Job *job, int64_t begin, int64_t end, void *scratch", head, tasks, shared)


@remembered
def render(kernel: Kernel, generic: bool) -> list[Launch]:
    if kernel.kind == "map":
        return [_map(kernel, generic)]
    rows = _Rows(kernel, generic)
    return [rows.walk(), _Rows(kernel, generic).combine_parts()] if rows.is_split else [rows.walk()]


def _crossing(kernel: Kernel, outer: list[Atom], inner: Atom, generic: bool) -> Atom | None:
    """The loop along which a transposed operand lies in memory, if `inner` leaps from line to line in it."""
    for load in kernel.expressions():
        if load.op == "load" and load.index and (generic or inner.size > _TURN_BLOCK[1]):
            steps = {atom.stride: weight for atom, weight in load.index.terms if atom.kind == "digit"}
            if steps.get(1, 0) >= (2 if generic else _LANES):
                return next((loop for loop in outer if steps.get(loop.stride) == 1), None)
    return None


def _map(kernel: Kernel, generic: bool) -> Launch:
    *outer, inner = kernel.loops()
    f = _Function(kernel, [*outer, inner], generic)
    # The loops within a task, outermost first, with the length of its piece of each. None is all of it.
    within: dict[Atom, int | None] = {inner: _MAP_BLOCK if inner.size > _MAP_BLOCK or not outer else None}
    if crossing := _crossing(kernel, outer, inner, generic):
        outer.remove(crossing)
        within = dict(zip((crossing, inner), _TURN_BLOCK))
    elif generic:  # every loop is cut into pieces, so that the text is the same whatever their lengths
        within = {loop: max(1, _MAP_BLOCK // loop.stride) for loop in (*outer, inner)}
        outer = []
    while len(outer) > 1 and outer[-1].stride * outer[-1].size <= _MAP_BLOCK and not crossing:
        within = {outer.pop(): None, **within}
    counters = [(f.loops[loop], loop.size) for loop in outer]
    counters += [(f"{f.loops[loop]}_block", math.ceil(loop.size / n)) for loop, n in within.items() if n]
    with f.counted("task", "begin", "end"), ExitStack() as nest:
        tasks = f.decode(counters)
        for loop, length in within.items():
            name = f.loops[loop]
            first, last = (
                f.piece(name, f"{name}_block", loop.size, f.count(length))
                if length
                else (0, f.size(loop.size))
            )
            if loop is inner:
                f.hoist([inner])
            nest.enter_context(f.counted(name, first, last, vectorised=loop is inner))
        f.store(kernel.stores)
    return f.finish_task(tasks)


class _Epilogue(_Function):
    def argument(self, number: int) -> str:
        """Equal strides are one argument, which saves registers and work in each short row."""
        return f"n{self.sizes.index(number)}" if number in self.sizes else super().argument(number)


def epilogue(kernel: Kernel, columns: int, dtype: DType) -> Launch:
    """Cellwise work on a block of a product's result, while that is still in the cache."""
    return _epilogue(kernel, columns, dtype)[0]


@remembered
def _epilogue(kernel: Kernel, columns: int, dtype: DType) -> list[Launch]:
    down, across = digit(columns, kernel.size // columns), digit(1, columns)
    f = _Epilogue(kernel, [down, across], generic=True)
    i, j, lanes = f.loops[down], f.loops[across], f.widest(64)

    def each_row() -> ExitStack:
        stack = f.counted(i, "row", "row + rows")
        f.write(f"const {f.dialect.type(dtype)} *restrict line = block;")
        f.write(f"line += ({i} - row) * pitch;")
        f.hoist([across])
        return stack

    def finish_cell() -> None:
        f.names.update({x: f"line[{j} - column]" for x in f.expressions if x.op == "result"})
        f.store(kernel.stores)

    # Rows are short, so the ragged end gets loops of its own: then a row starts without any preparation.
    f.hoist([down, across])
    f.write(f"const int64_t ragged = column + columns / {lanes} * {lanes};")
    with f.block("if (ragged > column)"), each_row():
        f.write("int64_t at = column;")
        with f.block("do"), f.counted("lane", 0, lanes, vectorised=True):
            f.write(f"const int64_t {j} = at + lane;")
            finish_cell()
        f.write(f"while ((at += {lanes}) < ragged);")
    f.write("const int64_t end = column + columns;")
    with f.block("if (ragged < end)"), each_row(), f.counted(j, "ragged", "end", vectorised=True):
        finish_cell()
    parameters = (
        "void *const *buffers, const int64_t *sizes, const void *block, int64_t pitch,\n"
        "    int64_t row, int64_t rows, int64_t column, int64_t columns"
    )
    launch, everywhere = f.finish(parameters, []), position(kernel.size)
    cell_for_cell = [x.value for x in f.expressions if x.op == "load" and x.index == everywhere]
    streams = {f.buffer(storage) for storage in cell_for_cell + kernel.writes() if storage.dtype == dtype}
    launch.streams = sum(1 << number for number, name in enumerate(f.buffers.values()) if name in streams)
    return [launch]


class _Rows(_Function):
    """Reductions, scans and scatters. Each keeps an array of running totals, one for each vector lane.

    If the innermost loop is reduced, the lanes share one row and are folded at its end. Otherwise each lane
    has a row of its own.
    """

    def __init__(self, kernel: Kernel, generic: bool) -> None:
        loops = kernel.loops()
        super().__init__(kernel, loops, generic)
        self.inner = loops[-1]
        self.along = kernel.is_reduced(self.inner)
        self.reduced = [loop for loop in loops if kernel.is_reduced(loop)]
        self.totals = {
            x: f"total{i}" for i, x in enumerate(x for x in self.expressions if x.op in ("reduce", "scan"))
        }
        self.counters = [(self.loops[loop], loop.size) for loop in loops[:-1] if loop not in self.reduced]
        if self.along:
            has_lanes = kernel.kind == "reduce" and (generic or self.inner.size >= _LANES)
            self.lanes = self.widest(_LANES if generic else self.inner.size) if has_lanes else 1
        else:
            # Tall ones are shared out by parts instead, so that each thread reads memory front to back.
            is_tall = kernel.kind == "reduce" and kernel.row_length >= 512
            self.lanes = min(_TALL_COLUMN_BLOCK if is_tall else _COLUMN_BLOCK, self.inner.size)
            self.has_blocks = generic or self.inner.size > self.lanes
            self.counters += [("block", math.ceil(self.inner.size / self.lanes))] * self.has_blocks
        self.is_cheap = not any(x.op in _OWN_FUNCTIONS for x in self.expressions)
        self.tasks = math.prod(count for _, count in self.counters)
        self.kept = kept_between_walks(kernel)
        self.parts, self.is_split = 1, False
        if kernel.kind == "reduce" and kernel.stages == 1:
            parts = max(1, min(_MOST_PARTS // self.tasks, kernel.size // self.tasks // _PART))
            parts = min(parts, max(2, math.ceil(kernel.row_length / 64)))
            self.part_length = math.ceil(self.reduced[0].size / parts)
            self.parts = math.ceil(self.reduced[0].size / self.part_length)
            # Generic sums of columns take the second step even for one part, so that they need no other text.
            may_grow = generic and not self.along and kernel.size <= _PART * kernel.row_length
            self.is_split = self.parts > 1 or may_grow

    def wide(self, total: Expr) -> DType:
        """Long float32 sums would drift, so they are kept in double."""
        if not is_float(total.dtype):
            return total.dtype
        short = (
            self.kernel.row_length <= 64 * self.parts * (self.lanes if self.along else 1) and not self.generic
        )
        exact = total.value in ("max", "min") or short and total.op == "reduce"
        return dtypes.promote(total.dtype, dtypes.float32) if exact else dtypes.float64

    def columns(self) -> tuple[object, object]:
        if self.has_blocks:
            return self.piece("cell", "block", self.inner.size, self.count(self.lanes))
        return 0, self.inner.size

    def each_lane(self, first: object, last: object, vectorised: bool = True) -> ExitStack:
        # Totals that fill no whole vector are best kept in registers, one by one.
        if not self.along and not self.generic and self.lanes < _LANES and self.lanes % 4 and self.is_cheap:
            self.write(f"#pragma GCC unroll {_LANES}")
            vectorised = False
        stack = self.counted("lane", 0, f"{last} - {first}", vectorised)
        self.write(f"const int64_t {self.loops[self.inner]} = {first} + lane;")
        return stack

    def start(self, totals: list[Expr], lanes: object) -> None:
        for total in totals:
            # Left to itself, GCC 12 may misalign such an array and still fill it with aligned stores.
            kind = self.dialect.type(self.wide(total))
            room = _TALL_COLUMN_BLOCK if self.generic and not self.along else self.lanes
            self.write(f"_Alignas(64) {kind} {self.totals[total]}[{room}];")
            start = self.dialect.literal(identity(total.value or "sum", self.wide(total)))
            with self.counted("lane", 0, lanes, vectorised=True):
                self.write(f"{self.totals[total]}[lane] = {start};")

    def add(self, total: Expr, lane: str, value: str) -> None:
        cell = f"{self.totals[total]}[{lane}]"
        self.write(f"{cell} = {combined(self.dialect, total.value or 'sum', cell, value, self.wide(total))};")

    def publish(self, totals: list[Expr], lane: str) -> None:
        for total in totals:
            kind, self.names[total] = self.dialect.type(total.dtype), self.variable()
            value = self.dialect.rounded(f"({kind}){self.totals[total]}[{lane}]", total.dtype)
            self.write(self.dialect.declare(kind, self.names[total], value))

    def body(self, stage: int, lane: str) -> None:
        totals = self.of_stage(stage)
        for number, (expr, walk) in enumerate(self.kept.items()):
            cell = f"kept{number}[{self.index(position(self.kernel.row_length))}]"
            if walk == stage:
                self.write(f"{cell} = {self.value(expr)};")
            elif walk < stage:
                self.names[expr] = cell
        for total in totals:
            self.add(total, lane, self.value(total.args[0]))
        if self.kernel.kind == "scan":
            self.publish(totals, lane)
        self.store(x for x in self.kernel.stores if not x.per_row and x.value.stage == stage - 1)

    def of_stage(self, stage: int) -> list[Expr]:
        return [total for total in self.totals if max(total.stage, 1) == stage]

    def partial(self, number: int, total: Expr, row: str, part: str) -> str:
        """Where one part's totals wait for the others."""
        lanes = 1 if self.along else self.count(self.lanes)
        place = f"(({row} * {self.argument(self.parts)} + {part}) * {len(self.totals)} + {number}) * {lanes}"
        return f"(({self.dialect.type(self.wide(total))} *)((int64_t *)job->shared + {place}))[lane]"

    def walk(self) -> Launch:
        pitch = math.ceil(self.kernel.row_length / _LANES) * _LANES * 8  # bytes
        for number, expr in enumerate(self.kept):
            start = f"(char *)scratch + {self.argument(number * pitch)}"
            self.write(f"{self.dialect.type(expr.dtype)} *restrict kept{number} = (void *)({start});")
        with self.counted("task", "begin", "end"):
            tasks = self.decode(self.counters + [("part", self.parts)] * self.is_split)
            bounds: dict[Atom, tuple[object, object]] = {
                loop: (0, self.size(loop.size)) for loop in self.reduced
            }
            if self.is_split:
                length = self.argument(self.part_length)
                bounds[self.reduced[0]] = self.piece("part", "part", self.reduced[0].size, length)
            first, last = bounds.pop(self.inner) if self.along else self.columns()
            for stage in range(1, self.kernel.stages + 1):
                self.start(self.of_stage(stage), self.lanes if self.along else f"{last} - {first}")
                with ExitStack() as nest:
                    for loop, (low, high) in bounds.items():
                        nest.enter_context(self.counted(self.loops[loop], low, high))
                    self.innermost(stage, first, last)
                if self.along and self.kernel.kind == "reduce":
                    self.fold(self.of_stage(stage))
            if self.kernel.kind == "reduce":
                with self.counted("lane", 0, 1) if self.along else self.each_lane(first, last):
                    self.end_of_row()
        lanes = 1 if self.along else self.lanes
        launch = self.finish_task(tasks, shared=tasks * len(self.totals) * lanes * 8 if self.is_split else 0)
        launch.scratch = len(self.kept) * pitch
        return launch

    def innermost(self, stage: int, first: object, last: object) -> None:
        self.hoist([self.inner])
        if not self.along:
            with self.each_lane(first, last):
                self.body(stage, "lane")
        elif self.lanes == 1:
            with self.counted(self.loops[self.inner], first, last):
                self.body(stage, "0")
        else:
            with self.block():
                self.write(f"int64_t at = {first};")
                whole_vectors = self.block(f"for (; at + {self.lanes} <= {last}; at += {self.lanes})")
                with whole_vectors, self.counted("lane", 0, self.lanes, vectorised=True):
                    self.write(f"const int64_t {self.loops[self.inner]} = at + lane;")
                    self.body(stage, "lane")
                if self.generic or first != 0 or self.inner.size % self.lanes:
                    with self.each_lane("at", last):
                        self.body(stage, "lane")

    def fold(self, totals: list[Expr]) -> None:
        for total in totals:
            for half in (size for size in (32, 16, 8, 4, 2, 1) if size < self.lanes):
                with self.counted("lane", 0, half, vectorised=half > 1):
                    self.add(total, "lane", f"{self.totals[total]}[lane + {half}]")
        if not self.is_split:
            self.publish(totals, "0")
            self.hoist(self.reduced)

    def end_of_row(self) -> None:
        if self.is_split:
            for number, (total, name) in enumerate(self.totals.items()):
                row = f"task / {self.argument(self.parts)}"
                self.write(f"{self.partial(number, total, row, 'part')} = {name}[lane];")
            return
        if not self.along:
            self.publish(list(self.totals), "lane")
        self.store(x for x in self.kernel.stores if x.per_row)

    def combine_parts(self) -> Launch:
        with self.counted("task", "begin", "end"):
            self.decode(self.counters)
            first, last = (0, 1) if self.along else self.columns()
            self.start(list(self.totals), f"{last} - {first}")
            with (
                self.counted("part", 0, self.argument(self.parts)),
                self.counted("lane", 0, f"{last} - {first}", True),
            ):
                for number, total in enumerate(self.totals):
                    self.add(total, "lane", self.partial(number, total, "task", "part"))
            with self.each_lane(first, last):
                self.publish(list(self.totals), "lane")
                self.store(x for x in self.kernel.stores if x.per_row)
        launch = self.finish_task(self.tasks)
        launch.grain = self.tasks
        return launch
