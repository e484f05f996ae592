"""Quantised matrices: how their bits are laid out, and products with them.

A weight is `scale * (code - zero) - offset`, where a code is a small unsigned integer and neighbours in a
row share a scale and an offset. A row is a string of 32-bit words, in spans of 64 or 256 weights: first a
header with the span's scales, then its codes, in blocks of 32. Rows are stored sixteen to a panel, word by
word, as a uint32 tensor (panels, words, 16). So one vector load gives each lane a word of another row, and
every device multiplies with the same bytes that are saved.
"""

from __future__ import annotations

from typing import NamedTuple

from froog.composites.composite import composite
from froog.core import dtypes
from froog.core import primitives as P
from froog.core.autograd import Pullbacks, Result
from froog.core.shapes import Shape
from froog.core.tensor import Tensor

PANEL, BLOCK = 16, 32  # rows, and weights of a row
_MOST_WIDENED = 1 << 25  # weights that a gradient dequantises at a time


class Kind(NamedTuple):
    """The options of the layout. The header's float16 numbers come two to a word, and its bytes four.

    A span of 64 has each block's scale, then each block's offset. One of 256 has a scale and an offset, then
    a signed byte for each group that multiplies the scale, then one for each that multiplies the offset.
    """

    bits: int
    has_offsets: bool = False
    span: int = 64
    group: int = BLOCK  # the weights that share a scale

    @property
    def zero(self) -> int:
        return 0 if self.has_offsets else 1 << self.bits - 1

    @property
    def planes(self) -> Shape:
        """The widths that codes are cut into, lowest bits first. A plane of width `p` takes `p` words of a
        block, and has weight `k` in byte `k % 4p`, from bit `k // 4p * p`."""
        return (self.bits,) if self.bits in (4, 8) else (4, self.bits - 4)

    @property
    def header_words(self) -> int:
        tables = 1 + self.has_offsets
        return tables if self.span == 64 else 1 + tables * self.span // self.group // 4

    @property
    def span_words(self) -> int:
        return self.header_words + self.span // BLOCK * self.bits

    def depth(self, words: int) -> int:
        """The weights in a row of so many words."""
        return words // self.span_words * self.span


# Each holds exactly what GGUF's blocks of this name do.
KINDS = {
    "Q4_0": Kind(4),
    "Q5_0": Kind(5),
    "Q8_0": Kind(8),
    "Q4_1": Kind(4, has_offsets=True),
    "Q5_1": Kind(5, has_offsets=True),
    "Q4_K": Kind(4, has_offsets=True, span=256),
    "Q5_K": Kind(5, has_offsets=True, span=256),
    "Q6_K": Kind(6, span=256, group=16),
}


def _count(like: Tensor, count: int, step: int, later_axes: int = 0) -> Tensor:
    return P.reshape(P.iota(like._scalar(0), shape=(count,)), shape=(count,) + (1,) * later_axes) * step


def _fields(words: Tensor, width: int) -> Tensor:
    """(spans, words) cut into numbers of `width` bits, lowest first."""
    fields = (words[:, :, None] >> _count(words, 32 // width, width)) & (1 << width) - 1
    return fields.reshape(words.shape[0], words.shape[1] * 32 // width)


def _codes(blocks: Tensor, kind: Kind) -> Tensor:
    """(blocks, bits) words as (blocks, 32) codes."""
    codes, done = blocks._scalar(0), 0
    for width in kind.planes:
        shifts = _count(blocks, 8 // width, width, later_axes=2) + _count(blocks, 4, 8)
        plane = (blocks[:, None, done : done + width, None] >> shifts) & (1 << width) - 1
        codes = codes | plane.reshape(blocks.shape[0], BLOCK) << done
        done += width
    return codes


def _factors(header: Tensor, kind: Kind) -> Tensor:
    """(spans, words) headers as the scale of each group, and then any offsets: (spans, 1 or 2, groups)."""
    spans, tables, groups = header.shape[0], 1 + kind.has_offsets, kind.span // kind.group
    halves = _fields(header[:, :tables], 16).astype(dtypes.uint16)
    halves = P.bitcast(halves, dtype=dtypes.float16).astype(dtypes.float32)
    if kind.span == 64:
        return halves.reshape(spans, tables, groups)
    multipliers = (_fields(header[:, 1:], 8) ^ 128).astype(dtypes.float32) - 128
    return halves[:, :tables, None] * multipliers.reshape(spans, tables, groups)


def unpack(rows: Tensor, kind: Kind) -> Tensor:
    """(rows, words) as float32 (rows, depth)."""
    count, words = rows.shape
    spans = rows.reshape(count * words // kind.span_words, kind.span_words)
    blocks = spans[:, kind.header_words :].reshape(spans.shape[0] * kind.span // BLOCK, kind.bits)
    codes = _codes(blocks, kind).reshape(spans.shape[0], kind.span // kind.group, kind.group)
    factors = _factors(spans[:, : kind.header_words], kind)
    weights = (codes.astype(dtypes.float32) - kind.zero) * factors[:, 0, :, None]
    if kind.has_offsets:
        weights = weights - factors[:, 1, :, None]
    return weights.reshape(count, kind.depth(words))


def take_rows(panels: Tensor, index: Tensor, kind: Kind) -> Tensor:
    """The rows `index` (n,), which has been checked, as float32 (n, depth)."""
    index, shape = index[:, None, None], (index.size, panels.shape[1])
    chosen = P.gather(panels, P.broadcast(index >> 4, shape=(*shape, PANEL)), axis=0)
    return unpack(P.gather(chosen, P.broadcast(index & 15, shape=(*shape, 1)), axis=2).reshape(shape), kind)


@composite
def dequantize(panels: Tensor, user: Tensor, kind: Kind) -> Tensor:
    """The matrix, transposed, in the dtype of `user`: the tensor that it is to be multiplied with.

    Since it depends on `user`, the compiler makes it just then, and neither keeps it nor shares it.
    """
    rows = P.swap(panels).reshape(panels.shape[0] * PANEL, panels.shape[1])
    return P.swap(unpack(rows, kind)).astype(user.dtype)


@composite
def quantized_matmul(x: Tensor, panels: Tensor, kind: Kind) -> Tensor:
    """(M, depth) times the transpose of the matrix."""
    return P.matmul(x, dequantize(panels, x.detach(), kind=kind))


@quantized_matmul.gradient
def _one_piece_at_a_time(out: Result, x: Tensor, panels: Tensor, kind: Kind) -> Pullbacks:
    def pullback(g: Tensor) -> Tensor:
        parts, most = [], max(1, _MOST_WIDENED // (kind.depth(panels.shape[1]) * PANEL))
        for first in range(0, panels.shape[0], most):
            weights = dequantize(panels[first : first + most], g.detach(), kind=kind)
            parts.append(P.matmul(g[:, first * PANEL : (first + most) * PANEL], P.swap(weights)))
        return sum(parts[1:], parts[0])

    return pullback, None
