"""A few tokens times large matrices, of floats or quantised: all that matters is how fast those are read.

A work group takes a few rows, which are one run of memory. Its members share out the depth, each for four
rows, and then pool their sums. The matrices of one call have their results side by side.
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
_RESIDENT = 1024  # threads that keep a unit's loads going
_UNROLL = 2


def _suits_floats(call: Node, _: object) -> bool:
    """A linear layer's weight, as it is stored."""
    x, turned = call.inputs
    if len(call.shape) != 2 or turned.op is not P.permute or turned.inputs[0].op is not INPUT:
        return False
    is_large = turned.size >= _LEAST_WEIGHTS and call.shape[1] >= 64 <= x.shape[1] and x.shape[1] % _RUN == 0
    return is_large and call.shape[0] <= _TOKENS and is_float(call.dtype) and call.dtype.itemsize <= 4


def _suits_panels(call: Node, _: object) -> bool:
    return call.shape[0] <= _MOST_QUANTIZED_TOKENS and call.dtype.itemsize <= 4


def _rewrite(call: Node, build: Builder) -> Node:
    x, matrix = call.inputs
    matrix = build.swap(matrix) if call.op is P.matmul else matrix
    return build.add(Node(MATRIX_VECTOR, (x, matrix), call.shape, call.dtype, call.params))


def _layout(call: Node, operands: Sequence[Strided]) -> Layout:
    return replace(row_major(call, operands), epilogue=True)


class _Product:
    def __init__(self, call: Call, walker: GpuWalker) -> None:
        target = walker.target
        self.call, self.kind = call, call.params.get("kind")
        self.w = GpuWriter.of_call(call, target, walker.eager)
        self.x, *self.matrices = call.inputs
        self.vectors = walker.vectors
        self.tiles = ceil_div(self.x.shape[0], _TOKENS)
        self.tokens = min(power_of_two(self.x.shape[0]), _TOKENS)
        self.rows = PANEL if self.kind else _ROWS  # of a work group
        self.across = self.rows // _ROWS  # threads in a member
        self.steps = self.x.shape[1] // (PAIR if self.kind else _RUN)
        self.heights = [matrix.shape[0] * (PANEL if self.kind else 1) for matrix in self.matrices]
        self.groups = self.tiles * sum(ceil_div(height, self.rows) for height in self.heights)
        to_fill = power_of_two(target.units * _RESIDENT // self.groups)
        most = min(target.most_threads, 512 // self.tokens)
        self.threads = max(min(power_of_two(self.steps) * self.across, max(to_fill, 128), most), 64)

    def launch(self) -> Launch:
        w, dialect, before = self.w, self.w.dialect, ""
        if self.vectors and dialect.prefetches:
            self.prefetch()
            before, w.lines = "\n".join(w.lines), []
        w.write(dialect.array(dialect.type(float32), "sums", self.tokens * _ROWS))
        self.clear("sums", self.tokens * _ROWS)
        for name in "column", "end":
            w.write(dialect.variable(dialect.index_type, name, "0"))
        first_token = w.let(f"group % {w.count(self.tiles)} * {self.tokens}")
        last_token, pitch = w.count(self.x.shape[0] - 1), w.count(self.x.shape[1])
        self.starts = [  # tokens and rows past the end repeat the last, and are never stored
            w.let(
                f"{w.count(self.x.offset)} + {w.smaller(w.let(f'{first_token} + {i}'), last_token)} * {pitch}"
            )
            for i in range(self.tokens)
        ]
        for number, matrix in enumerate(self.matrices):
            with self.if_mine(number) as row:
                w.write(f"column = {w.count(sum(self.heights[:number]))} + {row};")
                w.write(f"end = {w.count(sum(self.heights[: number + 1]))};")
                with self.own_steps() as step:
                    (self.add_panel if self.kind else self.add_floats)(matrix, row, step)
        total = self.pooled()
        token, column = w.let(f"{first_token} + lane / {self.rows}"), w.let(f"column + lane % {self.rows}")
        with w.block(
            f"if ((lane < {self.tokens * self.rows}) & ({token} <= {last_token}) & ({column} < end))"
        ):
            deliver(w, self.call, f"{token} * {w.count(sum(self.heights))} + {column}", total)
        return replace(w.launch(self.groups, self.threads), before=before)

    @contextmanager
    def if_mine(self, number: int) -> Iterator[str]:
        """A block for the work groups of one matrix, which yields their first row."""
        w = self.w
        earlier = sum(ceil_div(height, self.rows) for height in self.heights[:number])
        row = w.let(f"(group / {w.count(self.tiles)} - {w.count(earlier)}) * {self.rows}", "row")
        mine = f"if (({row} >= 0) & ({row} < {w.count(self.heights[number])}))"
        with w.block(mine if len(self.matrices) > 1 else ""):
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

    def prefetch(self) -> None:
        w = self.w
        for number, (matrix, height) in enumerate(zip(self.matrices, self.heights)):
            pitch, itemsize = matrix.strides[0] // (PANEL if self.kind else 1), matrix.storage.dtype.itemsize
            if matrix.offset * itemsize % w.target.vector_bytes == 0:
                with self.if_mine(number) as row:
                    start = (
                        f"{w.buffer(matrix.storage)} + {w.count(matrix.offset)} + {row} * {w.count(pitch)}"
                    )
                    rows = w.smaller(str(self.rows), f"{w.count(height)} - {row}")
                    w.write(f"prefetch({start}, {rows} * {w.count(pitch * itemsize)});")

    def clear(self, array: str, count: int) -> None:
        for cell in self.w.unrolled(count):
            self.w.write(f"{array}[{cell}] = {self.w.zero(float32)};")

    def add(self, total: str, a: str, b: str) -> None:
        self.w.write(f"{total} = {self.w.dialect.multiply_add(a, b, total, float32)};")

    def run_of(self, view: View, at: str) -> str:
        return self.w.fetch(view.storage, at, _RUN, self.vectors and view.offset % _RUN == 0)

    def add_floats(self, matrix: View, first_row: str, step: str) -> None:
        w, last, pitch = self.w, self.w.count(matrix.shape[0] - 1), self.w.count(matrix.shape[1])
        inputs = [self.run_of(self.x, f"{start} + {step} * {_RUN}") for start in self.starts]
        for row in w.unrolled(_ROWS):
            start = f"{w.count(matrix.offset)} + {w.smaller(w.let(f'{first_row} + {row}'), last)} * {pitch}"
            weights = self.run_of(matrix, f"{start} + {step} * {_RUN}")
            for k in w.unrolled(_RUN):
                for token, x in enumerate(inputs):
                    self.add(f"sums[{token * _ROWS} + {row}]", f"{weights}[{k}]", f"{x}[{k}]")

    def add_panel(self, panels: View, first_row: str, step: str) -> None:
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
                    total = f"sums[{token * _ROWS} + {row}]"
                    self.add(total, pair.factor(0, block, half, row), f"{dots}[{2 * token + half}]")
                    if self.kind.has_offsets:
                        self.add(total, pair.factor(1, block, half, row), f"-{totals[token][half]}")

    def halves(self) -> list[tuple[int, int]]:
        return [(token, half) for token in range(self.tokens) for half in range(2)]

    def block_of(self, at: str) -> list[str]:
        runs = [self.run_of(self.x, f"{at} + {first}") for first in range(0, BLOCK, _RUN)]
        return [f"{run}[{k}]" for run in runs for k in range(_RUN)]

    def pooled(self) -> str:
        """The sum over all members. The first lanes get one each, by token and then by row."""
        w, dialect, results = self.w, self.w.dialect, self.tokens * self.rows
        together = self.across  # neighbouring lanes whose sums are pooled already
        while together < w.target.subgroup:
            for cell in w.unrolled(self.tokens * _ROWS):
                w.write(f"sums[{cell}] += {dialect.shuffle_xor(f'sums[{cell}]', together, float32)};")
            together *= 2
        parts = self.threads // together
        w.shared.append((dialect.type(float32), "parts", parts * results))
        with w.block(f"if (lane % {together} < {self.across})"):
            first = w.let(f"lane / {together} * {results} + lane % {together} * {_ROWS}")
            for cell in w.unrolled(self.tokens * _ROWS):
                w.write(f"parts[{first} + {cell} / {_ROWS} * {self.rows} + {cell} % {_ROWS}] = sums[{cell}];")
        while parts > 1:
            left = ceil_div(parts, _FAN_IN)
            w.write(dialect.barrier)
            with w.block(f"if (lane < {left * results})"):
                terms = [f"parts[lane + {part * results}]" for part in range(0, parts, left)]
                w.write(f"parts[lane] = {' + '.join(terms)};")
            parts = left
        return "parts[lane]"


KERNELS = (
    HeavyKernel([P.matmul], _suits_floats, _rewrite),
    HeavyKernel([quantized_matmul], _suits_panels, _rewrite),
    HeavyKernel(
        [MATRIX_VECTOR],
        layout=_layout,
        launches=lambda call, walker: [_Product(call, walker).launch()],
        takes_several=lambda call: True,
    ),
    HeavyKernel(
        [dequantize],
        lambda call, _: call.dtype.itemsize <= 4,
        layout=Layout([(0, 1, 2), None], [None]),
        launches=quantized.dequantizing,
    ),
)
