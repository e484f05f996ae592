"""A few tokens times large matrices, of floats or quantised: all that matters is how fast those are read.

A work group takes a few rows, which are one run of memory. Its members share out the depth, each for four
rows, and then pool their sums. A call may have several matrices; see compiler/siblings.py.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from froog.backends.gpu import quantized
from froog.backends.gpu.epilogues import deliver
from froog.backends.gpu.launch import Launch
from froog.backends.gpu.quantized import HALF, PAIR, Pair
from froog.backends.gpu.walker import GpuWalker
from froog.backends.gpu.writer import GpuWriter, ceil_div, power_of_two
from froog.compiler.heavy import HeavyKernel, Layout, Strided, row_major
from froog.compiler.interface import Backend
from froog.compiler.plan import Call, View
from froog.compiler.simplify import Builder
from froog.composites.quantized import BLOCK, PANEL, dequantize, quantized_matmul
from froog.core import primitives as P
from froog.core.dtypes import float32, is_float
from froog.core.records import HEAVY, Op
from froog.transforms.graph import INPUT, Node

# (tokens, depth) and matrices: each (rows, depth), or panels of the `kind` among its params.
MATRIX_VECTOR = Op("matrix_vector", HEAVY)

_ROWS = 4  # of one thread
_TOKENS = 4  # of one work group
_MOST_QUANTIZED_TOKENS = 16  # for more, it pays to dequantise once and use the tiled product
_LEAST_WEIGHTS = 1 << 16
_RUN = 8  # floats of a row that a thread takes at a time
_FAN_IN = 16
# The threads that keep a unit's loads going, and the fewest in a work group that has enough to do. One that
# reads panels has more loads on their way.
_THREADS_FOR_FLOATS, _THREADS_FOR_PANELS = (2048, 256), (256, 128)
_UNROLL = 4


def _suits_floats(call: Node, backend: Backend) -> bool:
    """A linear layer's weight, as it is stored."""
    x, turned = call.inputs
    if len(call.shape) != 2 or turned.op is not P.permute or turned.inputs[0].op is not INPUT:
        return False
    is_large = turned.size >= _LEAST_WEIGHTS and call.shape[1] >= 64 <= x.shape[1] and x.shape[1] % _RUN == 0
    are_few = call.shape[0] <= (1 if backend.steady else _TOKENS)
    return is_large and are_few and is_float(call.dtype) and call.dtype.itemsize <= 4


def _suits_panels(call: Node, _: object) -> bool:
    return call.shape[0] <= _MOST_QUANTIZED_TOKENS and call.dtype.itemsize <= 4


def _rewrite(call: Node, build: Builder) -> Node:
    x, matrix = call.inputs
    matrix = build.swap(matrix) if call.op is P.matmul else matrix
    return build.add(Node(MATRIX_VECTOR, (x, matrix), call.shape, call.dtype, call.params))


def _layout(call: Node, operands: Sequence[Strided]) -> Layout:
    return replace(row_major(call, operands), epilogue=True)


class _Product:
    """A part is the one or two matrices that a work group reads. A line is one token of one result."""

    def __init__(self, call: Call, walker: GpuWalker) -> None:
        target = walker.target
        self.call, self.kind, self.vectors = call, call.params.get("kind"), walker.vectors
        self.w = GpuWriter.of_call(call, target, walker.generic)
        self.x, *matrices = call.inputs
        self.parts = [matrices] if len(call.outputs) > 1 else [[matrix] for matrix in matrices]
        self.heights = [part[0].shape[0] * (PANEL if self.kind else 1) for part in self.parts]
        self.tokens = min(power_of_two(self.x.shape[0]), _TOKENS)
        self.tiles, self.lines = ceil_div(self.x.shape[0], self.tokens), self.tokens * len(call.outputs)
        self.rows = PANEL if self.kind else _ROWS  # of a work group
        self.across = self.rows // _ROWS  # threads in a member
        self.steps = self.x.shape[1] // (PAIR if self.kind else _RUN)
        self.groups = self.tiles * sum(ceil_div(height, self.rows) for height in self.heights)
        resident, fewest = _THREADS_FOR_PANELS if self.kind else _THREADS_FOR_FLOATS
        to_fill = max(power_of_two(target.units * resident // self.groups), fewest)
        threads = min(power_of_two(self.steps) * self.across, to_fill, target.most_threads, 512 // self.lines)
        self.threads = max(threads, self.lines * self.rows, 64)

    def launch(self) -> Launch:
        w, dialect = self.w, self.w.dialect
        w.write(dialect.array(dialect.type(float32), "sums", self.lines * _ROWS))
        for cell in w.unrolled(self.lines * _ROWS):
            w.write(f"sums[{cell}] = {w.zero(float32)};")
        for name in "column", "end":
            w.write(dialect.variable(dialect.index_type, name, "0"))
        first, last = w.let(f"group % {w.count(self.tiles)} * {self.tokens}"), w.count(self.x.shape[0] - 1)
        # Tokens and rows past the end repeat the last, and are never stored.
        tokens = [w.smaller(w.let(f"{first} + {token}"), last) for token in range(self.tokens)]
        self.starts = [w.let(f"{w.count(self.x.offset)} + {x} * {w.count(self.x.shape[1])}") for x in tokens]
        add = self.add_panel if self.kind else self.add_floats
        for number, part in enumerate(self.parts):
            with self.if_mine(number) as row:
                w.write(f"column = {w.count(sum(self.heights[:number]))} + {row};")
                w.write(f"end = {w.count(sum(self.heights[: number + 1]))};")
                with self.own_steps() as step:
                    for result, matrix in enumerate(part):
                        add(matrix, row, step, result * self.tokens)
        totals, cells = self.pooled(), self.tokens * self.rows
        token, column = w.let(f"{first} + lane / {self.rows}"), w.let(f"column + lane % {self.rows}")
        with w.block(f"if ((lane < {cells}) & ({token} <= {last}) & ({column} < end))"):
            deliver(w, self.call, f"{token} * {w.count(sum(self.heights))} + {column}", *totals)
        return w.launch(self.groups, self.threads)

    @contextmanager
    def if_mine(self, number: int) -> Iterator[str]:
        """A block for the work groups of one part, which yields their first row."""
        w = self.w
        earlier = sum(ceil_div(height, self.rows) for height in self.heights[:number])
        row = w.let(f"(group / {w.count(self.tiles)} - {w.count(earlier)}) * {self.rows}", "row")
        mine = f"if (({row} >= 0) & ({row} < {w.count(self.heights[number])}))"
        with w.block(mine if len(self.parts) > 1 else ""):
            yield row

    @contextmanager
    def own_steps(self) -> Iterator[str]:
        w, members = self.w, self.threads // self.across
        turns = w.count(ceil_div(self.steps, members))
        with w.repeat("0", turns, unroll=1 if self.kind else _UNROLL) as turn:
            step = w.let(f"{turn} * {members} + lane / {self.across}")
            is_ragged = w.generic or self.steps % members
            with w.block(f"if ({step} < {w.count(self.steps)})" if is_ragged else ""):
                yield step

    def add(self, total: str, a: str, b: str) -> None:
        self.w.write(f"{total} = {self.w.dialect.multiply_add(a, b, total, float32)};")

    def run_of(self, view: View, at: str) -> str:
        return self.w.fetch(view.storage, at, _RUN, self.vectors and view.offset % _RUN == 0)

    def add_floats(self, matrix: View, first_row: str, step: str, line: int) -> None:
        w, last, pitch = self.w, self.w.count(matrix.shape[0] - 1), self.w.count(matrix.shape[1])
        inputs = [self.run_of(self.x, f"{start} + {step} * {_RUN}") for start in self.starts]
        for row in w.unrolled(_ROWS):
            start = f"{w.count(matrix.offset)} + {w.smaller(w.let(f'{first_row} + {row}'), last)} * {pitch}"
            weights = self.run_of(matrix, f"{start} + {step} * {_RUN}")
            for k in w.unrolled(_RUN):
                for token, x in enumerate(inputs):
                    self.add(f"sums[{(line + token) * _ROWS} + {row}]", f"{weights}[{k}]", f"{x}[{k}]")

    def add_panel(self, panels: View, first_row: str, step: str, line: int) -> None:
        assert self.kind
        w, first_row = self.w, self.w.let(f"{first_row} + lane % {self.across} * {_ROWS}")
        pair = Pair(w, panels, self.kind, first_row, _ROWS, step, self.vectors)
        for block in range(2):
            inputs = [self.block_of(f"{start} + {step} * {PAIR} + {block * BLOCK}") for start in self.starts]
            totals = [[w.number(" + ".join(x[k : k + HALF]), float32) for k in (0, HALF)] for x in inputs]
            for row in w.unrolled(_ROWS):
                dots = w.variable("dots")  # for each token and half of the block
                w.write(w.dialect.array(w.dialect.type(float32), dots, 2 * self.tokens))
                for token, half in self.halves():
                    w.write(f"{dots}[{2 * token + half}] = -{pair.excess(half)} * {totals[token][half]};")
                for k in sorted(range(BLOCK), key=lambda k: k % HALF):
                    weight = w.number(pair.raised(block, k, row), float32)
                    for token, x in enumerate(inputs):
                        self.add(f"{dots}[{2 * token + k // HALF}]", weight, x[k])
                for token, half in self.halves():
                    total = f"sums[{(line + token) * _ROWS} + {row}]"
                    self.add(total, pair.factor(0, block, half, row), f"{dots}[{2 * token + half}]")
                    if self.kind.has_offsets:
                        self.add(total, pair.factor(1, block, half, row), f"-{totals[token][half]}")

    def halves(self) -> list[tuple[int, int]]:
        return [(token, half) for token in range(self.tokens) for half in range(2)]

    def block_of(self, at: str) -> list[str]:
        runs = [self.run_of(self.x, f"{at} + {first}") for first in range(0, BLOCK, _RUN)]
        return [f"{run}[{k}]" for run in runs for k in range(_RUN)]

    def pooled(self) -> list[str]:
        """The sums over all members. The first lanes get one of each result, by token and then by row."""
        w, dialect, results = self.w, self.w.dialect, self.lines * self.rows
        together = self.across  # neighbouring lanes whose sums are pooled already
        while together < w.target.subgroup:
            for cell in w.unrolled(self.lines * _ROWS):
                w.write(f"sums[{cell}] += {dialect.shuffle_xor(f'sums[{cell}]', together, float32)};")
            together *= 2
        shares = self.threads // together
        w.shared.append((dialect.type(float32), "shares", shares * results))
        with w.block(f"if (lane % {together} < {self.across})"):
            first = w.let(f"lane / {together} * {results} + lane % {together} * {_ROWS}")
            for cell in w.unrolled(self.lines * _ROWS):
                w.write(
                    f"shares[{first} + {cell} / {_ROWS} * {self.rows} + {cell} % {_ROWS}] = sums[{cell}];"
                )
        while shares > 1:
            left = min(ceil_div(shares, _FAN_IN), self.threads // results)
            w.write(dialect.barrier)
            with w.block(f"if (lane < {left * results})"):
                terms = [f"shares[lane + {share * results}]" for share in range(0, shares, left)]
                w.write(f"shares[lane] = {' + '.join(terms)};")
            shares = left
        if self.lines > self.tokens:
            w.write(dialect.barrier)
        return [f"shares[lane + {first}]" for first in range(0, results, self.tokens * self.rows)]


KERNELS = (
    HeavyKernel([P.matmul], _suits_floats, _rewrite),
    HeavyKernel([quantized_matmul], _suits_panels, _rewrite),
    HeavyKernel(
        [MATRIX_VECTOR],
        layout=_layout,
        launches=lambda call, walker: [_Product(call, walker).launch()],
        takes_several=lambda call: True,
        takes_pairs=True,
    ),
    HeavyKernel(
        [dequantize],
        lambda call, _: call.dtype.itemsize <= 4,
        layout=Layout([(0, 1, 2), None], [None]),
        launches=quantized.dequantizing,
    ),
)
