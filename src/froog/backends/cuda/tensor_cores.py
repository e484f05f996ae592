"""Attention's tiles on tensor cores, for 16-bit floats. tensor_cores.cuh has the instructions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from froog.backends.gpu.attention.tiles import SPAN, Rows, Tiles
from froog.backends.gpu.launch import Launch
from froog.backends.gpu.writer import GpuWriter, ceil_div
from froog.compiler.render import combined, is_half
from froog.core import dtypes
from froog.core.dtypes import DType

_SIDE = 64  # of a panel, in cells
_PANEL = 2 * _SIDE * _SIDE  # bytes
_SPARE = 3072  # bytes, to align the panels and for `Sweep.per_query`
_REGISTERS, _OTHER_REGISTERS = 65536, 40  # of a multiprocessor; that a thread needs beside its tiles
UNITS = "Warpgroups"  # which are plain "Warps" on other chips than Hopper


def shared_bytes(widths: Sequence[int]) -> int:
    """The most that any of attention's kernels takes: both operands, of the own rows and of two blocks."""
    return 3 * sum(map(_panels, widths)) * _PANEL + _SPARE


def _panels(width: int) -> int:
    return ceil_div(width, _SIDE)


class TensorCoreTiles(Tiles):
    """The own rows stay in shared memory. The next block arrives there while this one is multiplied."""

    own, threads, rows, sharers = _SIDE, 128, 2, 4  # twice the rows and threads were slower

    def __init__(self, w: GpuWriter, dtype: DType, count: int) -> None:
        super().__init__(w, dtype)
        self.registers = _OTHER_REGISTERS
        w.vectors = True

    def row(self, i: str) -> str:
        return f"lane / 32 * 16 + lane % 32 / 4 + {i} * 8"

    def column(self, j: str) -> str:
        return f"{j} / 2 * 8 + lane % 4 * 2 + {j} % 2"

    def cell(self, tile: str, i: str, j: str) -> str:
        return f"{tile}[{j} / 2 * 4 + {i} * 2 + {j} % 2]"

    def columns(self, width: int) -> int:
        return _panels(width) * _SIDE // self.sharers

    def zeros(self, width: int) -> str:
        self.registers += self.rows * self.columns(width)
        return super().zeros(width)

    def begin(self, own: Sequence[Rows], others: Sequence[Rows], top: str, first: str, end: str) -> None:
        w, self.others, self.end = self.w, others, end
        self.brain = str(own[0].view.storage.dtype.name == "bfloat16").lower()
        self.places, used = {}, 0
        w.write("const uint32_t panels = first_panel();")
        w.write("uint32_t stage = 0;")
        for rows in own:
            self.places[rows] = f"panels + {used}"
            with w.block(f"if ({first} < {end})"):
                self._copy(rows, top, self.places[rows])
            used += _panels(rows.width) * _PANEL
        self.stage_bytes = sum(_panels(rows.width) for rows in others) * _PANEL
        self.bytes = used + 2 * self.stage_bytes + 1024
        for rows in others:
            self.places[rows] = f"panels + {used} + stage"
            used += _panels(rows.width) * _PANEL
        self._fetch(first)

    def enter(self, block: str, following: str) -> None:
        self.w.write("finish_copies();")
        self.current = {rows: self.w.number(place, dtypes.uint32) for rows, place in self.places.items()}
        self.w.write(f"stage ^= {self.stage_bytes};")
        self._fetch(following)

    def _fetch(self, block: str) -> None:
        with self.w.block(f"if ({block} < {self.end})"):
            for rows in self.others:
                self._copy(rows, block, self.places[rows])

    def _copy(self, rows: Rows, first: str, place: str) -> None:
        w, at_once = self.w, self.threads // 8
        for turn in w.unrolled(_SIDE // at_once):
            for panel in w.unrolled(_panels(rows.width)):
                within, chunk = w.let(f"lane / 8 + {turn} * {at_once}"), w.let(f"lane % 8 + {panel} * 8")
                row = w.let(f"{first} + {within}")
                source = f"{w.buffer(rows.view.storage)} + ({rows.at(row, f'{chunk} * 8')})"
                exists = f"{row} < {rows.count} && {chunk} < {rows.width // 8}"
                w.write(f"start_copy(in_panels({place}, {within}, {chunk}), {source}, {exists});")

    def dots(self, *pairs: tuple[Rows, Rows]) -> list[str]:
        w, results = self.w, [self.w.variable("tile") for _ in pairs]
        for result, (own, other) in zip(results, pairs):
            self.registers += self.rows * self.columns(SPAN)
            w.write(f"float {result}[{self.rows * self.columns(SPAN)}];")
            self._call(
                f"start_dots<{ceil_div(own.width, 16)}>", result, self.current[own], self.current[other]
            )
        for result in results:
            self._call("finish", result)
        return results

    def add_products(self, *triples: tuple[str, str, Rows]) -> None:
        for total, weights, rows in triples:
            self._call(f"start_product<{_panels(rows.width)}>", total, weights, self.current[rows])
        for total, *_ in triples:
            self._call("finish", total)

    def _call(self, function: str, *arguments: str) -> None:
        self.w.write(f"{UNITS}<{self.brain}>::{function}({', '.join(arguments)});")

    def pool(self, op: str, numbers: str) -> None:
        w = self.w
        for i in self.each_row():
            for mask in (1, 2):
                other = w.number(w.dialect.shuffle_xor(f"{numbers}[{i}]", mask, self.dtype), self.dtype)
                w.write(f"{numbers}[{i}] = {combined(w.dialect, op, f'{numbers}[{i}]', other, self.dtype)};")

    def store(self, tile: str, target: Rows, i: str, row: str, factor: str) -> None:
        w, storage = self.w, target.view.storage
        if not is_half(storage.dtype):
            return super().store(tile, target, i, row, factor)
        w.written.add(storage)
        for n in w.unrolled(target.width // 8):
            low, high = (f"{self.cell(tile, i, f'({n} * 2 + {side})')} * {factor}" for side in range(2))
            at = target.at(row, w.let(self.column(f"({n} * 2)")))
            w.write(f"*(uint32_t*)({w.buffer(storage)} + ({at})) = pair_of<{self.brain}>({low}, {high});")
        return None

    def launch(self, groups: int) -> Launch:
        resident = max(_REGISTERS // (self.threads * self.registers), 1)
        return replace(self.w.launch(groups, self.threads, resident), unnamed_shared_bytes=self.bytes)
