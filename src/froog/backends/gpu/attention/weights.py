"""From a block's scores to its weights: the scale, the exponential and dropout."""

from __future__ import annotations

import math
from collections.abc import Callable

from froog.backends.gpu.attention.sweep import Sweep
from froog.backends.gpu.writer import GpuWriter
from froog.core import dtypes
from froog.core.dtypes import DType


class Weights:
    """If the sweep leaves its scores unscaled, exponents have the base two, and one step leads to them."""

    def __init__(self, sweep: Sweep) -> None:
        self.sweep, self.w, self.in_bits = sweep, sweep.w, not sweep.scales
        self.unit = math.log2(math.e) if self.in_bits else 1.0  # a natural exponent of 1
        self.factor = sweep.constant(sweep.params["scale"] * self.unit)
        self.chance = 1 - sweep.params["dropout"]
        self.seed = sweep.per_query(sweep.pieces["seeds"], 0) if "seeds" in sweep.pieces else None
        self.gain = 1 / self.chance if self.seed and self.chance else 1.0  # makes up for what dropout takes

    def exponent(self, score: str) -> str:
        return self.w.number(f"{score} * {self.factor}" if self.in_bits else score, self.sweep.dtype)

    def power(self, exponent: str) -> str:
        if self.in_bits:
            return self.w.number(f"quick_exp2({exponent})", self.sweep.dtype)
        return exp(self.w, exponent, self.sweep.dtype)

    def of(self, score: str, *shifts: str) -> str:
        """The power of the score's exponent less the shifts."""
        if self.in_bits:
            (shift,) = shifts
            return self.power(f"fmaf({score}, {self.factor}, -{shift})")
        return self.power(" - ".join([score, *shifts]))

    def dropping(self, i: str, j: str) -> Callable[[str], str]:
        """Gives a value, or zero if dropout takes this cell. The draw is the composite's."""
        if self.seed is None:
            return lambda value: value
        w, word, constant = self.w, dtypes.uint32, self.sweep.constant
        _, key = self.sweep.place(i, j)
        seed, key = (w.dialect.convert(x, dtypes.int32, word) for x in (self.seed(i, j), key))
        x = w.number(f"{seed} + {key} * {constant(0x9E3779B9, word)}", word)
        for shift, factor in (16, 0x7FEB352D), (15, 0x846CA68B):
            x = w.number(f"({x} ^ ({x} >> {shift}u)) * {constant(factor, word)}", word)
        kept = w.number(f"({x} >> 8u) < {math.ceil(self.chance * 2**24)}u", dtypes.boolean)
        return lambda value: w.dialect.select(kept, value, constant(0))


def exp(w: GpuWriter, exponent: str, dtype: DType) -> str:
    is_quick = w.dialect.has_quick_functions and dtype == dtypes.float32
    return w.number(f"{'quick_exp' if is_quick else w.dialect.function('exp', dtype)}({exponent})", dtype)
