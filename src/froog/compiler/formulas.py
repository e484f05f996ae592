"""Making expressions. Awkward primitives are spelled out here once, so that no dialect has to."""

from __future__ import annotations

from typing import Any

import numpy as np

from froog.compiler.index import Index
from froog.compiler.plan import Expr, values_in
from froog.core import dtypes
from froog.core.dtypes import DType, is_float

_COMPARISONS = ("less", "less_equal", "equal")


class Formulas:
    def __init__(self, generic: bool = False) -> None:
        self.generic = generic
        self._known: dict[Any, Expr] = {}

    def make(self, op: str, dtype: DType, *args: Expr, value: Any = None, index: Index | None = None) -> Expr:
        key = (op, dtype, args, value.tobytes() if op == "constant" else value, index)
        if key not in self._known:
            needs = args if index is None else (*args, *values_in(index))
            stage = max((arg.stage for arg in needs), default=0) + (op == "reduce")
            self._known[key] = Expr(op, dtype, args, value, index, len(self._known), needs, stage)
        return self._known[key]

    def constant(self, value: Any, dtype: DType) -> Expr:
        return self.make("constant", dtype, value=np.asarray(value).astype(dtype))

    def number(self, value: np.ndarray, dtype: DType) -> Expr:
        """A constant that may follow from a size, like a mean's count. Generic kernels take it as one."""
        if not self.generic or dtype.kind in "bu" or not 0 < (size := abs(float(value))) < 2**30:
            return self.constant(value, dtype)
        if size <= 3 and size % 0.5 == 0:  # a literal makes a power or a product cheaper
            return self.constant(value, dtype)
        if is_float(dtype) and dtype.itemsize <= 4:
            bits = self.make("index", dtypes.int32, index=Index(int(np.float32(size).view(np.int32))))
            x = self.cast(self.make("bitcast", dtypes.float32, bits), dtype)
        elif size % 1 == 0:
            x = self.make("index", dtype, index=Index(int(size)))
        else:
            return self.constant(value, dtype)
        return self("negative", x) if value < 0 else x

    def cast(self, x: Expr, dtype: DType) -> Expr:
        if (x.dtype, dtype) == (dtypes.float64, dtypes.float16):
            x = _rounded_to_odd(self, x)
        return x if x.dtype == dtype else self.make("cast", dtype, x)

    def __call__(self, op: str, *operands: Expr | float) -> Expr:
        """The primitive `op`. Plain numbers take the type of the operands beside them."""
        dtype = next(x.dtype for x in reversed(operands) if isinstance(x, Expr))
        args = [x if isinstance(x, Expr) else self.constant(x, dtype) for x in operands]
        if op in _SPELLED_OUT:
            # 16-bit floats go through float32, and are rounded once.
            wide = dtypes.promote(dtype, dtypes.float32) if is_float(dtype) else dtype
            return self.cast(_SPELLED_OUT[op](self, *(self.cast(x, wide) for x in args)), dtype)
        return self.make(op, dtypes.boolean if op in _COMPARISONS else dtype, *args)


def _rounded_to_odd(f: Formulas, x: Expr) -> Expr:
    """A float32 that rounds to 16 bits as the float64 `x` does. The nearest one may make a false tie."""
    nearest = f.cast(x, dtypes.float32)
    bits, back = f.make("bitcast", dtypes.uint32, nearest), f.cast(nearest, x.dtype)
    bits = f("where", f("less", f("fabs", x), f("fabs", back)), f("subtract", bits, 1), bits)
    return f.make("bitcast", dtypes.float32, f("where", f("equal", back, x), bits, f("bitwise_or", bits, 1)))


def _maximum(f: Formulas, a: Expr, b: Expr) -> Expr:
    larger = f("where", f("less", a, b), b, a)  # a NaN in `a` passes through
    return f("where", f("equal", b, b), larger, b) if is_float(a.dtype) else larger


def _minimum(f: Formulas, a: Expr, b: Expr) -> Expr:
    smaller = f("where", f("less", b, a), b, a)
    return f("where", f("equal", b, b), smaller, b) if is_float(a.dtype) else smaller


def _absolute(f: Formulas, x: Expr) -> Expr:
    return f("fabs", x) if is_float(x.dtype) else f("where", f("less", x, 0), f("negative", x), x)


def _rint(f: Formulas, x: Expr) -> Expr:
    """Halves go to the even neighbour."""
    negative = f("less", x, 0)
    size = f("where", negative, f("negative", x), x)
    low = f("floor", size)
    even = f("multiply", f("floor", f("multiply", low, 0.5)), 2)
    excess, is_odd = f("subtract", size, low), f("less", even, low)
    goes_up = f("bitwise_or", f("less", 0.5, excess), f("bitwise_and", f("equal", excess, 0.5), is_odd))
    nearest = f("where", goes_up, f("add", low, 1), low)
    return f("where", negative, f("negative", nearest), nearest)


def _divmod(f: Formulas, a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """Rounding down, as in Python. C rounds toward zero, and traps on integer division by 0 or -1."""
    by_zero = f("equal", b, 0)
    if is_float(a.dtype):
        left = f("fmod", a, b)
        nearly = f("divide", f("subtract", a, left), b)
        below = f("floor", nearly)  # adding a half first would round from 2^23 on
        quotient = f("where", f("less", 0.5, f("subtract", nearly, below)), f("add", below, 1), below)
        quotient = f("where", by_zero, f("divide", a, b), quotient)
    else:
        flips = f("equal", b, -1) if a.dtype.kind == "i" else by_zero
        quotient = f("quotient", a, f("where", f("bitwise_or", by_zero, flips), 1, b))
        quotient = f("where", by_zero, 0, f("where", flips, f("negative", a), quotient))
        left = f("where", by_zero, 0, f("subtract", a, f("multiply", quotient, b)))
    too_high = f(
        "bitwise_or",
        f("bitwise_and", f("less", left, 0), f("less", 0, b)),
        f("bitwise_and", f("less", 0, left), f("less", b, 0)),
    )
    return f("where", too_high, f("subtract", quotient, 1), quotient), f(
        "where", too_high, f("add", left, b), left
    )


def _power(f: Formulas, base: Expr, exponent: Expr) -> Expr:
    if is_float(base.dtype):
        return f("pow", base, exponent)
    odd, negative = f("bitwise_and", exponent, 1), f("less", exponent, 0)
    bits = f("where", negative, odd, exponent)
    # A result that overflows wraps around, so every bit of the exponent counts.
    width = base.dtype.itemsize * 8 - (base.dtype.kind == "i")
    if exponent.op == "constant":
        width = max(1, int(exponent.value)).bit_length()
    result, square = f.constant(1, base.dtype), base
    for bit in range(width):
        skip = f("equal", f("bitwise_and", bits, 1 << bit), 0)
        result = f("where", skip, result, f("multiply", result, square))
        # Stopping at the last bit also breaks up a chain of squares, on which GCC can take exponential time.
        is_last = f("less_equal", bits, (2 << bit) - 1)
        square = f("where", is_last, square, f("multiply", square, square))
    return f("where", negative, f("where", f("equal", f("absolute", base), 1), result, 0), result)


def _shift(f: Formulas, op: str, x: Expr, by: Expr) -> Expr:
    """C leaves a shift by the type's width or more undefined."""
    width = x.dtype.itemsize * 8
    valid = f("bitwise_and", f("less_equal", 0, by), f("less", by, width))
    sign = f("shift_down", x, width - 1) if op == "shift_down" and x.dtype.kind == "i" else 0
    return f("where", valid, f(op, x, f("bitwise_and", by, width - 1)), sign)


def _random_bits(f: Formulas, key0: Expr, key1: Expr, counter: Expr) -> Expr:
    keys = [key0, key1, f("bitwise_xor", f("bitwise_xor", key0, key1), 0x1BD11BDA)]
    a, b = f("add", counter, key0), key1
    for block in range(1, 6):
        for turn in (13, 15, 26, 6) if block % 2 else (17, 29, 16, 24):
            a = f("add", a, b)
            b = f("bitwise_xor", f("bitwise_or", f("shift_up", b, turn), f("shift_down", b, 32 - turn)), a)
        a, b = f("add", a, keys[block % 3]), f("add", b, f("add", keys[(block + 1) % 3], block))
    return a


_SPELLED_OUT: dict[str, Any] = {
    "maximum": _maximum,
    "minimum": _minimum,
    "absolute": _absolute,
    "relu": lambda f, x: f("where", f("less", x, 0), 0, x),
    "rint": _rint,
    "floor_divide": lambda f, a, b: _divmod(f, a, b)[0],
    "remainder": lambda f, a, b: _divmod(f, a, b)[1],
    "power": _power,
    "left_shift": lambda f, x, by: _shift(f, "shift_up", x, by),
    "right_shift": lambda f, x, by: _shift(f, "shift_down", x, by),
    "random_bits": _random_bits,
}
