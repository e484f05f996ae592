"""Reading the panels of composites/quantized.py on a GPU, and the kernel that dequantises a whole matrix."""

from __future__ import annotations

import numpy as np

from froog.backends.gpu.launch import Launch
from froog.backends.gpu.walker import GpuWalker
from froog.backends.gpu.writer import GpuWriter
from froog.compiler.plan import Call, View
from froog.composites.quantized import BLOCK, PANEL, Kind
from froog.core.dtypes import float16, float32, int32, uint16, uint32

PAIR = 2 * BLOCK  # the weights of a row that a thread takes at a time
HALF = BLOCK // 2  # these always share a scale
_UNIT_BIT = 15  # in the floats from 256 to 511, the bit that stands for 1


class Pair:
    """Two blocks of a few neighbouring rows, in one thread's registers. `row` counts among those rows.

    Converting an integer to a float is slow. So a code is put into the empty fraction of a power of two, its
    `base`, which gives the float `base + code` for a shift and a mask.
    """

    def __init__(
        self, w: GpuWriter, panels: View, kind: Kind, first_row: str, rows: int, number: str, vectors: bool
    ) -> None:
        self.w, self.kind = w, kind
        pairs = kind.span // PAIR
        self.place = w.let(f"{number} % {pairs}")  # within its span
        start = w.let(
            f"{w.count(panels.offset)} + {first_row} / {PANEL} * {w.count(panels.strides[0])}"
            f" + {number} / {pairs} * {kind.span_words * PANEL} + {first_row} % {PANEL}"
        )

        def words(first: str, count: int) -> list[str]:
            places = [f"{start} + ({first} + {word}) * {PANEL}" for word in range(count)]
            return [w.fetch(panels.storage, at, rows, vectors and panels.offset % rows == 0) for at in places]

        self.codes = words(f"{kind.header_words} + {self.place} * {2 * kind.bits}", 2 * kind.bits)
        tables, groups = 1 + kind.has_offsets, PAIR // kind.group
        self.halves = words("0", tables if pairs == 1 else 1)
        self.multipliers = [
            words(f"1 + ({table * pairs} + {self.place}) * {groups} / 4", 1)[0]
            for table in range(tables if pairs > 1 else 0)
        ]
        self.bases = [self.hidden(int(np.float32(self.base(half)).view(np.int32))) for half in range(2)]
        self.masks = [self.hidden(0x0F0F0F0F), self.hidden(((1 << kind.bits % 4) - 1) * 0x10101010)]

    def hidden(self, bits: int) -> str:
        """A constant that stays in a register. Compilers that know it find longer ways to use it."""
        return self.w.dialect.convert(self.w.argument(bits), int32, uint32)

    def base(self, half: int) -> int:
        """Codes of four bits are left in their halves of a byte, so that two share a shift."""
        return 16 if self.kind.bits == 4 and half else 256

    def raised(self, block: int, k: int, row: str) -> str:
        """The float `base + code` of weight `k`."""
        kind, words = self.kind, self.codes[block * self.kind.bits :]
        if len(kind.planes) == 1:
            quad, mask = f"{words[k // 4 % kind.bits]}[{row}]", (1 << kind.bits) - 1
            mask <<= k // (4 * kind.bits) * kind.bits
        else:
            width = kind.planes[1]
            low = _moved(f"{words[k // 4 % 4]}[{row}]", -4 * (k // HALF), self.masks[0])
            high = _moved(f"{words[4 + k // 4 % width]}[{row}]", 4 - k // (4 * width) * width, self.masks[1])
            quad, mask = f"({low} | {high})", 0xFF
        fraction = _moved(quad, _UNIT_BIT - k % 4 * 8, f"{mask << _UNIT_BIT}u")
        return self.w.dialect.bitcast(f"({fraction} | {self.bases[k // HALF]})", uint32, float32)

    def excess(self, half: int) -> str:
        """By how much `raised` is more than `code - zero`."""
        return self.w.dialect.literal(np.asarray(self.base(half) + self.kind.zero, np.float32))

    def factor(self, table: int, block: int, half: int, row: str) -> str:
        """The scale (table 0) or the offset (table 1) of half a block."""
        w, dialect, kind = self.w, self.w.dialect, self.kind
        word, upper = (self.halves[0], table) if self.multipliers else (self.halves[table], block)
        factor = dialect.bitcast(_moved(f"{word}[{row}]", -16 * upper, "0xFFFFu"), uint16, float16)
        if self.multipliers:
            group = f"{self.place} * {PAIR // kind.group} + {(block * BLOCK + half * HALF) // kind.group}"
            operands = [f"{self.multipliers[table]}[{row}]", f"(({group}) % 4 * 8)"]
            byte = f"((({dialect.arithmetic('shift_down', operands, uint32)}) & 255u) ^ 128u)"
            middle = dialect.literal(np.asarray(128, np.float32))
            factor += f" * ({dialect.convert(byte, uint32, float32)} - {middle})"
        return w.number(factor, float32)


def _moved(word: str, up: int, mask: str) -> str:
    return f"(({word} {'<<' if up > 0 else '>>'} {abs(up)}u) & {mask})"


def dequantizing(call: Call, walker: GpuWalker) -> list[Launch]:
    """A thread writes two blocks of one row."""
    w, kind = GpuWriter.of_call(call, walker.target, walker.generic), call.params["kind"]
    (depth, rows), result = call.outputs[0].shape, call.outputs[0].storage
    with w.threads(depth // PAIR * rows) as thread:
        row, number = w.digits(thread, [rows])
        pair, pitch = Pair(w, call.inputs[0], kind, row, 1, number, vectors=False), w.count(rows)
        for first in range(0, PAIR, HALF):
            block, half = divmod(first // HALF, 2)
            scale = pair.factor(0, block, half, "0")
            less = f" - {pair.factor(1, block, half, '0')}" if kind.has_offsets else ""
            for k in range(first, first + HALF):
                weight = f"({pair.raised(block, k % BLOCK, '0')} - {pair.excess(half)}) * {scale}{less}"
                at = f"({number} * {PAIR} + {k}) * {pitch} + {row}"
                w.put(result, at, w.dialect.rounded(weight, result.dtype))
    return [w.launch_threads(depth // PAIR * rows)]
