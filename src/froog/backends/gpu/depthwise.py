"""Depthwise convolution and its input's gradient.

A thread computes a strip of one channel's row in registers, and so reads each cell once for all the windows
that cover it. Neighbouring strips need many of the same cells, and the same filter. Where that is worth a
barrier, a work group takes a tile of strips, and first copies what they need into shared memory.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from froog.backends.gpu.epilogues import deliver
from froog.backends.gpu.launch import Launch, Target
from froog.backends.gpu.reductions import wide
from froog.backends.gpu.walker import GpuWalker
from froog.backends.gpu.writer import GpuWriter, ceil_div
from froog.compiler.heavy import Layout, Strided, convolution_shapes
from froog.compiler.plan import Call
from froog.core import primitives as P
from froog.support.strides import CHANNELS_LAST
from froog.transforms.graph import Node

_WIDEST = 16  # a row of the window is written out
_CHANNELS = 32  # in a tile: neighbouring lanes read neighbouring cells, and each from a bank of its own
_Reader = Callable[[str, str], str]  # from a row and a column to the number there


def accepts(call: Node, backend: Any) -> bool:
    weights, params = convolution_shapes(call)[1], call.params
    is_depthwise = weights[:2] == (params["groups"], 1) and weights[0] > 1
    return is_depthwise and max(weights[3], *params["stride"]) <= _WIDEST


def layout(call: Node, operands: Sequence[Strided]) -> Layout:
    image = CHANNELS_LAST if call.inputs[0].shape[1] > 4 else None
    return Layout([image, (2, 3, 0, 1)], [CHANNELS_LAST], epilogue=True)


def launches(call: Call, walker: GpuWalker) -> list[Launch]:
    kernel = _Depthwise(call, walker.target, walker.generic)
    tile = kernel.best_tile() if walker.target.depthwise_tiles else None
    return [kernel.tiled(tile) if tile else kernel.untiled()]


class _Axis(NamedTuple):
    """Down or across the image."""

    taps: int
    stride: int
    gap: int
    padding: int  # before the first cell
    forward: bool

    @property
    def period(self) -> int:
        """After so many results, taps and cells meet in the same way again."""
        return 1 if self.forward else self.stride

    def cells_passed(self, results: int) -> int:
        return results * self.stride if self.forward else results // self.stride

    def meetings(self, results: int) -> dict[int, list[tuple[int, int]]]:
        """For each cell that the first `results` need, in order: the results and the taps that it meets."""
        found: dict[int, list[tuple[int, int]]] = {}
        for result, tap in itertools.product(range(results), range(self.taps)):
            if self.forward:
                cell, between = result * self.stride + tap * self.gap - self.padding, 0
            else:
                cell, between = divmod(result + self.padding - tap * self.gap, self.stride)
            if not between:
                found.setdefault(cell, []).append((result, tap))
        return dict(sorted(found.items()))

    def cells(self, results: int) -> range:
        needed = self.meetings(results)
        return range(min(needed), max(needed) + 1)

    def point(self, result: str, tap: str) -> str:
        """Where these meet. Cells lie `period` points apart."""
        if self.forward:
            return f"{result} * {self.stride} + {tap} * {self.gap} - {self.padding}"
        return f"{result} + {self.padding} - {tap} * {self.gap}"


class _Tile(NamedTuple):
    rows: int
    strips: int
    cells_down: range  # that it needs, counted from its own place in the input
    cells_across: range

    @property
    def cells(self) -> int:
        return len(self.cells_down) * len(self.cells_across)


class _Depthwise:
    def __init__(self, call: Call, target: Target, generic: bool) -> None:
        self.call, self.target, self.w = call, target, GpuWriter.of_call(call, target, generic)
        self.x, self.weights = call.inputs
        self.images, self.channels, self.height, self.width = shape = call.outputs[0].shape
        self.dtype = wide(self.x.storage.dtype)
        stride, dilation, padding = (call.params[name] for name in ("stride", "dilation", "padding"))
        self.down, self.across = (
            _Axis(taps, stride[axis], dilation[axis], padding[axis][0], call.op is P.conv)
            for axis, taps in enumerate(self.weights.shape[2:])
        )
        fills_device = math.prod(shape) >= target.units * 2048
        self.strip = math.lcm(4 if generic or fills_device else 1, self.across.period)
        self.strips = ceil_div(self.width, self.strip)  # in a row

    def best_tile(self) -> _Tile | None:
        """The one that reads least of global memory. A tile must at least halve those reads, keep three
        quarters of its threads busy, and leave shared memory for a second work group."""
        down, across, size = self.down, self.across, self.target.threads // _CHANNELS
        taps, all_strips = down.taps * across.taps, self.channels * self.height * self.strips
        untiled_reads = all_strips * (taps + down.taps * len(across.meetings(self.strip)) / down.period)
        reads: dict[_Tile, int] = {}
        for rows in range(down.period, size + 1, down.period):
            if size % rows:
                continue
            tile = _Tile(rows, size // rows, down.cells(rows), across.cells(size // rows * self.strip))
            planes = math.prod(self.tile_counts(tile)) * _CHANNELS
            shared = sum(ceil_div(count, size) for count in (tile.cells, taps)) * self.target.threads
            if (
                planes * (tile.cells + taps) <= untiled_reads / 2
                and all_strips >= planes * size * 3 / 4
                and shared * max(self.dtype.itemsize, 4) <= self.target.shared_bytes / 2
            ):
                reads[tile] = planes * (tile.cells + taps)
        return min(reads, key=reads.__getitem__, default=None)

    def tile_counts(self, tile: _Tile) -> list[int]:
        """Along the channels, across and down one image."""
        sizes = (self.channels, _CHANNELS), (self.strips, tile.strips), (self.height, tile.rows)
        return [ceil_div(*pair) for pair in sizes]

    def untiled(self) -> Launch:
        w, down, threads = self.w, self.down, self.images * self.height * self.strips * self.channels
        with w.threads(threads) as thread:
            channel, number, row, image = w.digits(thread, (self.channels, self.strips, self.height))
            first = w.let(f"{number} * {self.across.cells_passed(self.strip)}")
            memory = _GlobalMemory(w, self.call, image, channel)
            self.start_sums()
            with w.repeat("0", str(down.taps), unroll=min(down.taps, 7)) as r:
                point = w.let(down.point(row, r))
                source = w.let(f"{point} / {down.period}")
                on_a_row = f"({point} >= 0) & ({point} % {down.period} == 0)"
                self.add_row(
                    lambda tap: memory.tap(r, str(tap)),
                    lambda cell: memory.cell(source, w.let(f"{first} + {cell}"), on_a_row),
                )
            self.deliver_sums(image, channel, row, number)
        return w.launch_threads(threads)

    def tiled(self, tile: _Tile) -> Launch:
        w, down, across, counts = self.w, self.down, self.across, self.tile_counts(tile)
        block, tile_column, tile_row, image = w.digits("group", counts)
        own_strip = w.let(f"lane / {_CHANNELS} % {tile.strips}")
        own_row = w.let(f"lane / {_CHANNELS * tile.strips}")
        channel, channels = w.let(f"{block} * {_CHANNELS} + lane % {_CHANNELS}"), w.count(self.channels)
        # Threads past the last channel copy that one again, and deliver nothing.
        memory = _GlobalMemory(w, self.call, image, w.let(w.smaller(channel, f"{channels} - 1")))
        top = w.let(f"{tile_row} * {down.cells_passed(tile.rows)} + {tile.cells_down.start}")
        left = w.let(
            f"{tile_column} * {across.cells_passed(tile.strips * self.strip)} + {tile.cells_across.start}"
        )

        def input_cell(down_by: str, across_by: str) -> str:
            row = w.let(f"{top} + {down_by}")
            return memory.cell(row, w.let(f"{left} + {across_by}"), f"({row} >= 0)")

        shared_cell = self.share("inputs", len(tile.cells_down), len(tile.cells_across), input_cell)
        shared_tap = self.share("taps", down.taps, across.taps, memory.tap)
        w.write(w.dialect.barrier)

        row = w.let(f"{tile_row} * {tile.rows} + {own_row}")
        first = w.let(f"{own_strip} * {across.cells_passed(self.strip)} + {-tile.cells_across.start}")
        with w.block(f"if (({channel} < {channels}) & ({row} < {w.count(self.height)}))"):
            self.start_sums()
            with w.repeat("0", str(down.taps), unroll=min(down.taps, 7)) as r:
                point = w.let(f"{down.point(own_row, r)} + {-tile.cells_down.start * down.period}")
                with w.block(f"if (({point} >= 0) & ({point} % {down.period} == 0))"):
                    self.add_row(
                        lambda tap: shared_tap(r, str(tap)),
                        lambda cell: shared_cell(f"{point} / {down.period}", f"{first} + {cell}"),
                    )
            self.deliver_sums(image, channel, row, w.let(f"{tile_column} * {tile.strips} + {own_strip}"))
        return w.launch(math.prod(counts) * self.images, self.target.threads)

    def share(self, name: str, rows: int, columns: int, read: _Reader) -> _Reader:
        """Copy a rectangle of each channel into shared memory. Returns what reads it from there."""
        w, dialect, threads = self.w, self.w.dialect, self.target.threads
        turns = ceil_div(rows * columns * _CHANNELS, threads)
        w.shared.append((dialect.type(self.dtype), name, turns * threads))
        for turn in w.unrolled(turns):
            at = w.let(f"{turn} * {threads} + lane")
            place = w.let(w.smaller(f"{at} / {_CHANNELS}", str(rows * columns - 1)))
            value = read(w.let(f"{place} / {columns}"), w.let(f"{place} % {columns}"))
            w.write(f"{name}[{at}] = {value};")
        return lambda row, column: (
            f"{name}[({row} * {columns} + {column}) * {_CHANNELS} + lane % {_CHANNELS}]"
        )

    def start_sums(self) -> None:
        w = self.w
        w.write(w.dialect.array(w.dialect.type(self.dtype), "sums", self.strip))
        w.write(" ".join(f"sums[{result}] = {w.zero(self.dtype)};" for result in range(self.strip)))

    def add_row(self, read_tap: Callable[[int], str], read_cell: Callable[[int], str]) -> None:
        """Of the filter. Cells are counted from the strip's place in the input."""
        w, dtype = self.w, self.dtype
        taps = [w.number(read_tap(tap), dtype) for tap in range(self.across.taps)]
        for cell, uses in self.across.meetings(self.strip).items():
            value = w.number(read_cell(cell), dtype)
            for result, tap in uses:
                total = f"sums[{result}]"
                w.write(f"{total} = {w.dialect.multiply_add(value, taps[tap], total, dtype)};")

    def deliver_sums(self, image: str, channel: str, row: str, strip_number: str) -> None:
        w = self.w
        columns = w.count(self.width)
        with w.each(self.strip) as place:
            column = w.let(f"{strip_number} * {self.strip} + {place}")
            with w.block(f"if ({column} < {columns})"):
                pixel = f"({image} * {w.count(self.height)} + {row}) * {columns} + {column}"
                deliver(w, self.call, f"({pixel}) * {w.count(self.channels)} + {channel}", f"sums[{place}]")


class _GlobalMemory:
    """One channel of one image, and its filter."""

    def __init__(self, w: GpuWriter, call: Call, image: str, channel: str) -> None:
        self.w, (self.x, self.weights) = w, call.inputs
        self.x_step, self.w_step = ([w.size(stride) for stride in view.strides] for view in call.inputs)
        self.height, self.width = map(w.count, self.x.shape[2:])
        start = w.size(self.x.offset)
        self.plane = w.let(f"{start} + {image} * {self.x_step[0]} + {channel} * {self.x_step[1]}")
        self.filter = w.let(f"{w.size(self.weights.offset)} + {channel} * {self.w_step[0]}")

    def tap(self, row: str, column: str) -> str:
        at = f"{self.filter} + {row} * {self.w_step[2]} + {column} * {self.w_step[3]}"
        return self.w.get(self.weights.storage, at)

    def cell(self, row: str, column: str, is_a_row: str) -> str:
        """0 outside the image. `is_a_row` must be false above it."""
        w, storage = self.w, self.x.storage
        value = w.get(storage, f"{self.plane} + {row} * {self.x_step[2]} + {column} * {self.x_step[3]}")
        inside = f"({is_a_row} & ({row} < {self.height}) & ({column} >= 0) & ({column} < {self.width}))"
        return w.dialect.select(inside, value, w.zero(wide(storage.dtype)))
