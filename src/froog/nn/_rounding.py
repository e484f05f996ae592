"""Choosing the scales, offsets and codes that come closest to some floats.

Blocks are (blocks in a span, 32, spans), and their scales and offsets (blocks in a span, spans). A few ways
of laying the codes over a block are tried, each is improved by least squares, and the best is kept.
"""

from __future__ import annotations

import numpy as np

from froog.composites.quantized import BLOCK, Kind

_LARGEST_MULTIPLIER = 127
# In steps: how far the largest weight lies beyond the lowest code, which has no positive twin...
_OVERHANGS = 0, -0.8, -0.4, 0.4, 0.8
# ...and, where there are offsets, how far the least and the greatest weight lie beyond the ends.
_END_OVERHANGS = (0.2, 0.2), (-0.2, 0.4), (0.4, -0.2)


def kind_for(bits: int, depth: int) -> str:
    """At four bits, offsets take away a third of the squared error. In spans of 256 they are nearly free."""
    return f"Q{bits}_0" if bits > 4 else "Q4_1" if depth % 256 else "Q4_K"


def rounded(blocks: np.ndarray, kind: Kind) -> tuple[list[np.ndarray], np.ndarray]:
    """The words of the spans' headers, and the codes."""
    tables = _scales_and_offsets(blocks, kind) if kind.has_offsets else _scales(blocks, kind)[None]
    if kind.span == 64:
        halves = tables.astype(np.float16)
        header, tables = [_word(pair.view(np.uint16)) for pair in halves], halves.astype(np.float32)
    else:  # rounded up, so that no multiplier overflows and tiny weights do not vanish
        units = np.abs(tables).max(1) / _LARGEST_MULTIPLIER
        halves = np.nextafter(units.astype(np.float16), np.float16(np.inf))
        units = halves.astype(np.float32)[:, None]
        multipliers = np.rint(tables / units)
        fours = multipliers.astype(np.int8).view(np.uint8).reshape(-1, 4, blocks.shape[2])
        header, tables = [_word(halves.view(np.uint16)), *map(_word, fours)], multipliers * units
    if not np.isfinite(halves).all():
        raise ValueError("the weights must be finite, and within the range of float16")
    return header, _codes(
        blocks + tables[1][:, None] if kind.has_offsets else blocks, tables[0], kind
    ) + kind.zero


def _word(parts: np.ndarray) -> np.ndarray:
    shifted = [part.astype(np.uint32) << 8 * parts.itemsize * place for place, part in enumerate(parts)]
    return np.bitwise_or.reduce(shifted)


def _codes(blocks: np.ndarray, scales: np.ndarray, kind: Kind) -> np.ndarray:
    """Less their zero."""
    codes = blocks * np.where(np.abs(scales) > 1e-30, 1 / scales, 0)[:, None]
    return np.clip(np.rint(codes, out=codes), -kind.zero, (1 << kind.bits) - 1 - kind.zero, out=codes)


def _fitted(blocks: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The best scales for these codes, which are overwritten, and their squared errors."""
    scales = np.einsum("ijk,ijk->ik", blocks, codes) / np.einsum("ijk,ijk->ik", codes, codes)
    codes *= scales[:, None]
    codes -= blocks
    return scales, np.einsum("ijk,ijk->ik", codes, codes)


def _scales(blocks: np.ndarray, kind: Kind) -> np.ndarray:
    most, least = blocks.max(1), blocks.min(1)
    largest = np.where(most > -least, most, least)
    best, best_error = largest / -kind.zero, np.full_like(largest, np.inf)
    for overhang in _OVERHANGS:
        scales, error = _fitted(blocks, _codes(blocks, largest / -(kind.zero + overhang), kind))
        best, best_error = np.where(error < best_error, scales, best), np.fmin(error, best_error)
    return best


def _scales_and_offsets(blocks: np.ndarray, kind: Kind) -> np.ndarray:
    most, least, mean = blocks.max(1), blocks.min(1), blocks.mean(1)
    centred, top = blocks - mean[:, None], (1 << kind.bits) - 1
    best, best_error = np.stack([(most - least) / top, -least]), np.full_like(mean, np.inf)
    for below, above in _END_OVERHANGS:
        step = (most - least) / (top + below + above)
        codes = _codes(blocks - (least + below * step)[:, None], step, kind)
        middle = codes.sum(1) / BLOCK
        codes -= middle[:, None]
        scales, error = _fitted(centred, codes)
        best = np.where(error < best_error, [scales, scales * middle - mean], best)
        best_error = np.fmin(error, best_error)
    return best
