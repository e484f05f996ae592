"""Making the panels of composites/quantized.py, from GGUF's blocks or from floats.

Work is done a few rows at a time, so that it stays in the cache and needs no room beside the result. Arrays
have the words of a span or block on their first axis, which leaves NumPy long runs to work on. A quad is the
codes of four neighbouring weights, a byte each, in one word.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from froog.composites.quantized import BLOCK, KINDS, PANEL, Kind
from froog.core.shapes import Shape
from froog.nn import _rounding
from froog.support import huge_pages

_WEIGHTS_AT_A_TIME, _FLOATS_AT_A_TIME = 1 << 20, 1 << 17
_BYTES = 0x01010101  # times a byte: that byte in all four places
_NEGATIVE = 0x8000  # the sign of a float16
# The fields of GGUF's blocks, in order. Those of span 256 hold that many weights, and the others 32.
_SCALE, _OFFSET = ("scale", "<u2"), ("offset", "<u2")
GGUF_BLOCKS = {
    "Q4_0": np.dtype([_SCALE, ("low", "<u4", 4)]),
    "Q5_0": np.dtype([_SCALE, ("high", "<u4", (1,)), ("low", "<u4", 4)]),
    "Q8_0": np.dtype([_SCALE, ("low", "<u4", 8)]),
    "Q4_1": np.dtype([_SCALE, _OFFSET, ("low", "<u4", 4)]),
    "Q5_1": np.dtype([_SCALE, _OFFSET, ("high", "<u4", (1,)), ("low", "<u4", 4)]),
    "Q4_K": np.dtype([_SCALE, _OFFSET, ("multipliers", "<u4", 3), ("low", "<u4", 32)]),
    "Q5_K": np.dtype([_SCALE, _OFFSET, ("multipliers", "<u4", 3), ("high", "<u4", 8), ("low", "<u4", 32)]),
    "Q6_K": np.dtype([("low", "<u4", 32), ("high", "<u4", 16), ("multipliers", "<u4", 4), _SCALE]),
}

Spans = tuple[list[np.ndarray], np.ndarray]  # each word of the headers (spans,), and quads (blocks, 8, spans)


def shape_of_panels(rows: int, depth: int, kind: Kind) -> Shape:
    return -(-rows // PANEL), -(-depth // kind.span) * kind.span_words, PANEL


def zero_panels(shape: Shape) -> np.ndarray:
    panels = huge_pages.empty_bytes(4 * math.prod(shape)).view(np.uint32).reshape(shape)
    panels.fill(0)
    return panels


def _fill(panels: np.ndarray, kind: Kind, convert: Callable[[slice], Spans], at_a_time: int) -> None:
    """`convert` gives the spans of whole panels, ordered by panel, then span, then row."""
    step = max(1, at_a_time // (kind.depth(panels.shape[1]) * PANEL))
    for first in range(0, len(panels), step):
        words, quads = convert(slice(first * PANEL, (first + step) * PANEL))
        for block in quads:
            words += _planes(block, kind)
        target = panels[first : first + step].reshape(-1, kind.span_words, PANEL)
        for number, word in enumerate(words):
            target[:, number] = word.reshape(-1, PANEL)


def _planes(quads: np.ndarray, kind: Kind) -> list[np.ndarray]:
    words, done = [], 0
    for width in kind.planes:
        parts = (_bits(quads, done, width) if len(kind.planes) > 1 else quads).reshape(8 // width, width, -1)
        plane = parts[0]
        for turn in range(1, len(parts)):
            plane = plane | parts[turn] << turn * width
        words += list(plane)
        done += width
    return words


def _bits(words: np.ndarray, first: int, count: int) -> np.ndarray:
    """Some bits of each byte."""
    return words >> first & ((1 << count) - 1) * _BYTES


def _by_panel(rows: np.ndarray, span: int) -> np.ndarray:
    """(rows, cells) as (span, panels, spans, 16), filled up with zeros."""
    if len(rows) % PANEL or rows.shape[1] % span:
        whole = np.zeros((len(rows) + -len(rows) % PANEL, rows.shape[1] + -rows.shape[1] % span), rows.dtype)
        whole[: len(rows), : rows.shape[1]] = rows
        rows = whole
    return rows.reshape(len(rows) // PANEL, PANEL, -1, span).transpose(3, 0, 2, 1)


def fill_from_gguf(panels: np.ndarray, name: str, blocks: np.ndarray, order: np.ndarray | None) -> None:
    """`blocks` is (rows, blocks) of `GGUF_BLOCKS[name]`. `order`, if given, picks the rows."""
    kind = KINDS[name]
    each = 2 if kind.span == 64 else 1  # blocks of the file in a span
    as_bytes = blocks.view(np.uint8)  # which NumPy copies far faster than records

    def convert(rows: slice) -> Spans:
        chosen = _by_panel(as_bytes[rows if order is None else order[rows]].view(blocks.dtype), each)
        fields = {}  # each (blocks, words, spans)
        for field in blocks.dtype.names or ():
            words = np.moveaxis(chosen[field].reshape(*chosen.shape, -1), -1, 1)
            fields[field] = words.astype(np.uint32, order="C").reshape(*words.shape[:2], -1)
        if kind.span == 64:
            return _small_blocks(kind, **fields)
        return (_blocks_with_offsets if kind.has_offsets else _six_bit_blocks)(
            **{field: words[0] for field, words in fields.items()}
        )

    _fill(panels, kind, convert, _WEIGHTS_AT_A_TIME)


def _small_blocks(
    kind: Kind,
    scale: np.ndarray,
    low: np.ndarray,
    offset: np.ndarray | None = None,
    high: np.ndarray | None = None,
) -> Spans:
    halves = [scale] if offset is None else [scale, offset ^ _NEGATIVE]  # the file adds these offsets
    header = [pair[0, 0] | pair[1, 0] << 16 for pair in halves]
    if kind.bits == 8:
        return header, low ^ 0x80 * _BYTES  # the file's are signed
    quads = np.concatenate([_bits(low, 0, 4), _bits(low, 4, 4)], axis=1)
    if high is not None:  # a bit for each weight; the product copies each of four into its own byte
        nibbles = high >> np.arange(0, 32, 4, dtype=np.uint32)[:, None] & 15
        quads |= (nibbles * 0x204081 & _BYTES) << 4
    return header, quads


def _blocks_with_offsets(
    scale: np.ndarray,
    offset: np.ndarray,
    multipliers: np.ndarray,
    low: np.ndarray,
    high: np.ndarray | None = None,
) -> Spans:
    """Q4_K and Q5_K. Multipliers have six bits, and those of the later four blocks are stored in pieces."""
    header = [scale[0] | offset[0] << 16]
    for table in 0, 1:
        later = _bits(multipliers[2], 4 * table, 4) | _bits(multipliers[table], 6, 2) << 4
        header += [_bits(multipliers[table], 0, 6), later]
    pairs = low.reshape(4, 8, -1)  # a byte holds a weight of one block, and the same one of the next
    quads = np.stack([_bits(pairs[block // 2], block % 2 * 4, 4) for block in range(8)])
    if high is not None:
        for block in range(8):
            quads[block] |= _bits(high, block, 1) << 4
    return header, quads


def _six_bit_blocks(scale: np.ndarray, multipliers: np.ndarray, low: np.ndarray, high: np.ndarray) -> Spans:
    """Q6_K, whose halves hold four blocks each."""
    low, high = low.reshape(2, 2, 8, -1), high.reshape(2, 8, -1)
    quads = [
        _bits(low[half, block % 2], block // 2 * 4, 4) | _bits(high[half], 2 * block, 2) << 4
        for half in range(2)
        for block in range(4)
    ]
    return [scale[0], *multipliers], np.stack(quads)


def fill_from_floats(panels: np.ndarray, kind: Kind, weights: np.ndarray) -> None:
    """For a kind whose groups are whole blocks."""

    def convert(rows: slice) -> Spans:
        blocks = _by_panel(weights[rows], kind.span).astype(np.float32, order="C")
        with np.errstate(all="ignore"):
            header, codes = _rounding.rounded(blocks.reshape(kind.span // BLOCK, BLOCK, -1), kind)
        quads = codes.astype(np.uint32).reshape(len(codes), 8, 4, -1)
        return header, quads[:, :, 0] | quads[:, :, 1] << 8 | quads[:, :, 2] << 16 | quads[:, :, 3] << 24

    _fill(panels, kind, convert, _FLOATS_AT_A_TIME)
