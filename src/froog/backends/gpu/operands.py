"""Matrix products and convolutions, all described as batches of (M, K) by (K, N) matrices.

A convolution's matrices are never written out. A row or column number is split into digits, such as image,
height and width, and each digit moves the address.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from froog.compiler.plan import Call, View
from froog.core import primitives as P
from froog.core.records import Op


class Digit(NamedTuple):
    size: int
    stride: int = 0  # in memory
    moves: tuple[int, int] = (0, 0)  # down and across an image


class Side(NamedTuple):
    """The height or the width of an image. Points between its cells, or outside them, read as 0."""

    start: int
    cells: int
    stride: int  # in memory
    apart: int = 1  # points from one cell to the next
    exceeded: bool = True  # whether any point misses the cells


@dataclass
class Operand:
    view: View
    batch: Sequence[Digit]
    outer: Sequence[Digit]  # M or N
    inner: Sequence[Digit]  # K
    sides: Sequence[Side] = ()

    @property
    def runs_along_inner(self) -> bool:
        return self._step(self.inner) < self._step(self.outer)

    def _step(self, digits: Sequence[Digit]) -> float:
        for digit in reversed(digits):
            if digit.size > 1:
                return abs(digit.stride + sum(by * side.stride for by, side in zip(digit.moves, self.sides)))
        return math.inf


@dataclass
class Product:
    a: Operand
    b: Operand
    batch_stride: int  # of the result, whose columns are neighbours
    row_stride: int

    @property
    def sizes(self) -> tuple[int, ...]:
        """Batch, M, N and K."""
        axes = (self.a.batch, self.a.outer, self.b.outer, self.a.inner)
        return tuple(math.prod(digit.size for digit in digits) for digits in axes)


def describe(call: Call) -> Product:
    """Results of convolutions are channels-last."""
    return _DESCRIPTIONS[call.op](call)


def _digits(view: View) -> list[Digit]:
    return [Digit(size, stride) for size, stride in zip(view.shape, view.strides)]


def _matmul(call: Call) -> Product:
    a, b = call.inputs
    (*a_batch, rows, a_inner), (*b_batch, b_inner, columns) = _digits(a), _digits(b)
    left, right = Operand(a, a_batch, [rows], [a_inner]), Operand(b, b_batch, [columns], [b_inner])
    return Product(left, right, rows.size * columns.size, columns.size)


def _grouped(digit: Digit, groups: int) -> tuple[Digit, Digit]:
    each = digit.size // groups
    return Digit(groups, each * digit.stride), Digit(each, digit.stride)


def _moving(sizes: Sequence[int], steps: Sequence[int]) -> list[Digit]:
    return [Digit(sizes[0], 0, (steps[0], 0)), Digit(sizes[1], 0, (0, steps[1]))]


def _patches(call: Call, x: View, window: Sequence[int], results: Sequence[int]) -> Operand:
    """A row for each place of the window on `x`, holding the cells under it."""
    params, (images, channels, *plane) = call.params, _digits(x)
    group, channel = _grouped(channels, params["groups"])
    sides = [
        Side(-padding[0], side.size, side.stride, exceeded=any(padding))
        for side, padding in zip(plane, params["padding"])
    ]
    places, taps = _moving(results, params["stride"]), _moving(window, params["dilation"])
    return Operand(x, [group], [images, *places], [*taps, channel], sides)


def _conv(call: Call) -> Product:
    (x, w), shape = call.inputs, call.outputs[0].shape
    filters, channel, *taps = _digits(w)
    group, filter = _grouped(filters, call.params["groups"])
    weights = Operand(w, [group], [filter], [*taps, channel])
    return Product(_patches(call, x, w.shape[2:], shape[2:]), weights, filter.size, filters.size)


def _conv_input(call: Call) -> Product:
    (g, w), shape, params = call.inputs, call.outputs[0].shape, call.params
    (images, results, *plane), (filters, channel, *taps) = _digits(g), _digits(w)
    sides = [
        Side(padding[0], side.size, side.stride, apart)
        for side, padding, apart in zip(plane, params["padding"], params["stride"])
    ]
    group, result = _grouped(results, params["groups"])
    backwards = _moving(w.shape[2:], [-step for step in params["dilation"]])
    gradients = Operand(g, [group], [images, *_moving(shape[2:], (1, 1))], [*backwards, result], sides)
    group, filter = _grouped(filters, params["groups"])
    return Product(gradients, Operand(w, [group], [channel], [*taps, filter]), channel.size, shape[1])


def _conv_weight(call: Call) -> Product:
    (x, g), shape = call.inputs, call.outputs[0].shape
    images, results, *plane = _digits(g)
    group, result = _grouped(results, call.params["groups"])
    patches = _patches(call, x, shape[2:], g.shape[2:])
    patches.outer, patches.inner = patches.inner, patches.outer
    each = math.prod(shape[1:])
    return Product(Operand(g, [group], [result], [images, *plane]), patches, result.size * each, each)


_DESCRIPTIONS: dict[Op, Callable[[Call], Product]] = {
    P.matmul: _matmul,
    P.conv: _conv,
    P.conv_input: _conv_input,
    P.conv_weight: _conv_weight,
}
