"""The tiled product, which serves matmul, convolution and both of its gradients.

A work group computes one tile of the result. It copies a thin slab of each operand into shared memory, and
each thread multiplies those into a block of registers while the next slabs are on their way. The four cells
of a quad lie a quarter of the tile apart, so neighbouring threads read and write neighbouring cells of global
memory whatever the sizes and the alignment, and shared memory is still read 16 bytes at a time.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from froog.backends.gpu.epilogues import deliver, summed
from froog.backends.gpu.launch import Launch, Target
from froog.backends.gpu.operands import Digit, Operand, Product, describe
from froog.backends.gpu.reductions import reduce, wide
from froog.backends.gpu.walker import GpuWalker
from froog.backends.gpu.writer import GpuWriter, ceil_div, scratch
from froog.compiler.heavy import Layout, Strided
from froog.compiler.plan import Call, Storage
from froog.support.strides import CHANNELS_LAST
from froog.transforms.graph import Node

_PARTS = "xyzw"


class Tile(NamedTuple):
    rows: int
    columns: int
    quads_down: int  # that one thread computes
    quads_across: int
    speed: float  # relative, on a full device
    depth: int = 16

    @property
    def threads(self) -> int:
        return self.rows * self.columns // (16 * self.quads_down * self.quads_across)

    def shared_bytes(self, itemsize: int) -> int:
        return (self.rows + self.columns + 8) * self.depth * itemsize


TILES = [
    Tile(128, 128, 2, 2, 1.0),
    Tile(128, 128, 2, 2, 0.95, depth=8),
    Tile(128, 64, 2, 1, 0.85),
    Tile(64, 64, 1, 1, 0.65),
    Tile(128, 32, 1, 1, 0.55),
    Tile(32, 32, 1, 1, 0.45),
    Tile(64, 16, 1, 1, 0.35),
]


def convolution_layout(call: Node, operands: Sequence[Strided]) -> Layout:
    """The template takes any strides, so a copy has to pay for itself: it does not for a few channels."""
    orders = [CHANNELS_LAST if x.shape[1] > 4 else None for x in call.inputs]
    return Layout(orders, [CHANNELS_LAST], epilogue=True)


def launches(call: Call, walker: GpuWalker) -> list[Launch]:
    target, generic = walker.target, walker.generic
    problem, dtype = describe(call), wide(call.inputs[0].storage.dtype)
    batch, m, n, k = problem.sizes
    tile, parts = _choose(problem, target, dtype.itemsize)
    span = ceil_div(k, parts * tile.depth) * tile.depth
    parts = ceil_div(k, span)
    if parts == 1:
        return [_tiled(call, problem, tile, target, generic, span, None)]
    partials = scratch(parts * batch * m * n, dtype)
    return [
        _tiled(call, problem, tile, target, generic, span, partials),
        *reduce(summed(call, partials), target, generic, 1),
    ]


def _choose(problem: Product, target: Target, itemsize: int) -> tuple[Tile, int]:
    """The tile, and the number of parts to cut K into, that promise to be fastest."""
    batch, m, n, k = problem.sizes

    shortest = target.launch_cycles // 96  # a part of K that is worth a second launch

    registers = 16 * itemsize if target.emulated else target.register_bytes

    def estimate(tile: Tile) -> tuple[float, Tile, int]:
        tiles = batch * ceil_div(m, tile.rows) * ceil_div(n, tile.columns)
        room = target.units * 512 // tile.threads
        parts = max(1, min(room // tiles, k // shortest, 512)) if k >= 4 * shortest else 1
        # In cycles: a unit does about 100 multiply-adds in one, and waits about 600 for a slab.
        slabs = ceil_div(k, parts * tile.depth)
        work = (
            ceil_div(tiles * parts, target.units) * tile.rows * tile.columns * tile.depth / tile.speed / 100
        )
        finish = target.launch_cycles + parts * batch * m * n / target.units if parts > 1 else 0
        return slabs * max(work, 600) + work + finish, tile, parts

    fitting = [
        tile
        for tile in TILES
        if tile.threads <= target.threads
        and tile.shared_bytes(itemsize) <= target.shared_bytes
        and tile.quads_down * tile.quads_across * 16 * itemsize <= registers
    ]
    if target.steady:
        return next((tile for tile in fitting if tile.rows == 64), TILES[-1]), 1
    return min(map(estimate, fitting or TILES[-1:]))[1:]


class _Slabs:
    """One operand on its way from global memory, through registers, into shared memory."""

    def __init__(self, w: GpuWriter, name: str, operand: Operand, tile: Tile, size: int) -> None:
        self.w, self.name, self.operand, self.quads = w, name, operand, size // 4
        self.dtype = wide(operand.view.storage.dtype)
        self.pitch = self.quads + 1  # so that one column's quads lie in different banks
        w.shared.append((w.dialect.quad_type(self.dtype), name, tile.depth * self.pitch))
        # Each thread carries a few quads: (number within the slab's row, row).
        turns = range(ceil_div(self.quads * tile.depth, tile.threads))
        if operand.runs_along_inner:
            row, jump = w.let(f"lane % {tile.depth}"), tile.threads // tile.depth
            self.carried = [(w.let(f"lane / {tile.depth} + {turn * jump}"), row) for turn in turns]
        else:
            quad, jump = w.let(f"lane % {self.quads}"), tile.threads // self.quads
            self.carried = [(quad, w.let(f"lane / {self.quads} + {turn * jump}")) for turn in turns]
        self.takes_part = [f"(lane < {self.quads * tile.depth})"] * (self.quads * tile.depth < tile.threads)
        self.sides = [(w.count(side.cells), w.size(side.stride)) for side in operand.sides]
        self.inner = self.spelled(operand.inner)
        self.starts: dict[tuple[str, int], list[str]] = {}

    def spelled(self, digits: Sequence[Digit]) -> list[tuple[str, ...]]:
        """Each digit's size, and what it adds to the address and to the position on each side."""
        w, sides, found = self.w, self.operand.sides, []
        for digit in digits:
            moves = digit.moves[: len(sides)]
            stride = digit.stride + sum(by * side.stride for by, side in zip(moves, sides) if side.apart == 1)
            if digit.size > 1:
                found.append((w.count(digit.size), w.size(stride), *map(str, moves)))
        return found

    def located(self, number: str, digits: list[tuple[str, ...]], start: Sequence[str] = ()) -> list[str]:
        """The address, and the position on each side, that `number` leads to from `start`."""
        w, sums = self.w, [[first] for first in start or ["0"] * (1 + len(self.sides))]
        for place, (size, *weights) in reversed(list(enumerate(digits))):
            digit = w.let(f"{number} % {size}") if place else number
            number = w.let(f"{number} / {size}") if place else ""
            for terms, weight in zip(sums, weights):
                terms += [f"{digit} * {weight}"] * (weight != "0")
        return [w.let(" + ".join(terms)) for terms in sums]

    def aim(self, batch: str, first: str, count: str) -> None:
        """Find this thread's rows, or columns. Those past the end repeat the last, and are never stored."""
        w, operand = self.w, self.operand
        offset = operand.view.offset + sum(x.start * x.stride for x in operand.sides if x.apart == 1)
        origin = [w.count(offset), *(w.count(side.start) for side in operand.sides)]
        origin, outer = self.located(batch, self.spelled(operand.batch), origin), self.spelled(operand.outer)
        for quad, part in itertools.product(dict(self.carried), range(4)):
            number = w.let(w.smaller(w.let(f"{first} + {quad} + {part * self.quads}"), f"{count} - 1"))
            self.starts[quad, part] = self.located(number, outer, origin)
        quad_type, zeros = (
            w.dialect.quad_type(self.dtype),
            w.dialect.quad([w.zero(self.dtype)] * 4, self.dtype),
        )
        for turn in range(len(self.carried)):
            w.write(w.dialect.variable(quad_type, f"{self.name}{turn}", zeros))

    def fetch(self, first: str, end: str) -> None:
        w, moves = self.w, {}
        for turn, (quad, row) in enumerate(self.carried):
            if row not in moves:
                k = w.let(f"{first} + {row}")
                moves[row] = f"({k} < {end})", self.located(k, self.inner)
            cells = [self.cell(self.starts[quad, part], *moves[row]) for part in range(4)]
            w.write(f"{self.name}{turn} = {w.dialect.quad(cells, self.dtype)};")

    def cell(self, start: list[str], exists: str, move: list[str]) -> str:
        w, at, conditions = self.w, f"{start[0]} + {move[0]}", [*self.takes_part, exists]
        for side, (cells, stride), a, b in zip(self.operand.sides, self.sides, start[1:], move[1:]):
            if side.exceeded:
                point = w.let(f"{a} + {b}")
                conditions.append(f"({point} >= 0)")
                if side.apart > 1:
                    conditions.append(f"({point} % {side.apart} == 0)")
                    point = w.let(f"{point} / {side.apart}")
                    at += f" + {point} * {stride}"
                conditions.append(f"({point} < {cells})")
        value = w.get(self.operand.view.storage, at)
        return w.number(
            w.dialect.select(f"({' & '.join(conditions)})", value, w.zero(self.dtype)), self.dtype
        )

    def share(self) -> None:
        for turn, (quad, row) in enumerate(self.carried):
            store = f"{self.name}[{row} * {self.pitch} + {quad}] = {self.name}{turn};"
            self.w.write(f"if {self.takes_part[0]} {{ {store} }}" if self.takes_part else store)

    def read(self, row: str, first: str, count: int) -> list[str]:
        w, names = self.w, []
        for number in range(count):
            names.append(w.variable("q"))
            quad = f"{self.name}[{row} * {self.pitch} + {first} + {number * self.quads // count}]"
            w.write(w.dialect.declare(w.dialect.quad_type(self.dtype), names[-1], quad))
        return names


def _tiled(
    call: Call,
    problem: Product,
    tile: Tile,
    target: Target,
    generic: bool,
    span: int,
    partials: Storage | None,
) -> Launch:
    w, (batches, m, n, k) = GpuWriter.of_call(call, target, generic), problem.sizes
    dialect, dtype = w.dialect, wide(call.inputs[0].storage.dtype)
    counts = [ceil_div(n, tile.columns), ceil_div(m, tile.rows), batches]
    tile_column, tile_row, batch, part_of_k = w.digits("group", counts)
    left, top = w.let(f"{tile_column} * {tile.columns}"), w.let(f"{tile_row} * {tile.rows}")
    rows, columns = w.count(m), w.count(n)
    begin, end = "0", w.count(k)
    if partials:
        begin = w.let(f"{part_of_k} * {w.count(span)}")
        end = w.let(w.smaller(f"{begin} + {w.count(span)}", end))

    a, b = _Slabs(w, "left", problem.a, tile, tile.rows), _Slabs(w, "right", problem.b, tile, tile.columns)
    a.aim(batch, top, rows)
    b.aim(batch, left, columns)
    # Lanes form squares of four, so that pairs of them share each read of either slab.
    high, broad = a.quads // tile.quads_down, b.quads // tile.quads_across
    x, y = w.let(f"lane % 2 + lane / 4 % {broad // 2} * 2"), w.let(f"lane / 2 % 2 + lane / {2 * broad} * 2")
    blocks = list(itertools.product(range(tile.quads_down), range(4), range(tile.quads_across)))
    for number in range(len(blocks)):
        w.write(
            dialect.variable(
                dialect.quad_type(dtype), f"sum{number}", dialect.quad([w.zero(dtype)] * 4, dtype)
            )
        )

    a.fetch(begin, end)
    b.fetch(begin, end)
    with w.repeat(begin, end, str(tile.depth)) as first:
        a.share()
        b.share()
        w.write(dialect.barrier)
        following = w.let(f"{first} + {tile.depth}")
        a.fetch(following, end)
        b.fetch(following, end)
        for row in w.unrolled(tile.depth):
            down, across = a.read(row, y, tile.quads_down), b.read(row, x, tile.quads_across)
            for number, (i, part, j) in enumerate(blocks):
                factor = dialect.quad([f"{down[i]}.{_PARTS[part]}"], dtype)
                w.write(f"sum{number} = {dialect.multiply_add(factor, across[j], f'sum{number}', dtype)};")
        w.write(dialect.barrier)

    w.write(dialect.array(dialect.type(dtype), "sums", 4 * len(blocks)))
    for number in range(len(blocks)):
        w.write(" ".join(f"sums[{4 * number + i}] = sum{number}.{part};" for i, part in enumerate(_PARTS)))
    each_row, base = 4 * tile.quads_across, w.let(f"{batch} * {w.count(problem.batch_stride)}")
    with w.each(4 * tile.quads_down) as r, w.each(each_row) as c:
        row = w.let(f"{top} + {y} + {r} / 4 * {high} + {r} % 4 * {a.quads}")
        column = w.let(f"{left} + {x} + {c} / 4 * {broad} + {c} % 4 * {b.quads}")
        with w.block(f"if (({row} < {rows}) & ({column} < {columns}))"):
            at, value = (
                f"{base} + {row} * {w.count(problem.row_stride)} + {column}",
                f"sums[{r} * {each_row} + {c}]",
            )
            if partials:
                w.put(partials, f"{part_of_k} * {w.count(batches * m * n)} + {at}", value)
            else:
                deliver(w, call, at, value)
    return w.launch(counts[0] * counts[1] * batches * ceil_div(k, span), tile.threads)
