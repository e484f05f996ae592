"""Elementwise primitives.

The compiler's `Formulas` spell out the awkward ones, such as Python's rounding in `//` and shifts beyond a
type's width. So only the few scalar operations that a kernel is made of need an operator here.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from froog.compiler.formulas import Formulas
from froog.compiler.plan import Expr, reachable
from froog.core import dtypes
from froog.core import primitives as P
from froog.exporting.to_onnx.builder import Builder, Value
from froog.transforms.graph import CONSTANT, Node

# fmt: off
_NAMES = {
    "add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "quotient": "Div", "negative": "Neg",
    "less": "Less", "less_equal": "LessOrEqual", "equal": "Equal", "bitwise_and": "BitwiseAnd",
    "bitwise_or": "BitwiseOr", "bitwise_xor": "BitwiseXor", "fabs": "Abs", "floor": "Floor", "sqrt": "Sqrt",
    "pow": "Pow", "exp": "Exp", "log": "Log", "sin": "Sin", "cos": "Cos", "atan": "Atan", "tanh": "Tanh",
    "erf": "Erf", "rint": "Round", "sigmoid": "Sigmoid",
}
_LOGIC = {"bitwise_and": "And", "multiply": "And", "bitwise_or": "Or", "add": "Or", "bitwise_xor": "Xor"}
_FOR_FLOATS = {P.relu: "Relu", P.maximum: "Max", P.minimum: "Min"}
# fmt: on


def _expm1(f: Formulas, x: Expr) -> Expr:
    """Kahan's way: dividing by the log of the rounded power cancels the rounding."""
    power = f("exp", x)
    plain = f("subtract", power, 1)
    corrected = f("where", f("equal", power, 1), x, f("multiply", plain, f("divide", x, f("log", power))))
    return f("where", f("less", f("fabs", x), 1), corrected, plain)


def _log1p(f: Formulas, x: Expr) -> Expr:
    total = f("add", x, 1)
    plain = f("log", total)
    corrected = f(
        "where", f("equal", total, 1), x, f("multiply", plain, f("divide", x, f("subtract", total, 1)))
    )
    return f("where", f("less", f("fabs", x), 1), corrected, plain)


def _atan2(f: Formulas, y: Expr, x: Expr) -> Expr:
    def has_sign(value: Expr) -> Expr:
        return f("less", f("add", value, f("divide", 1, value)), 0)  # also for -0.0

    rise, run = f("fabs", y), f("fabs", x)
    slope = f("where", f("equal", rise, run), f.cast(f("less", 0, run), x.dtype), f("divide", rise, run))
    angle = f("where", has_sign(x), f("subtract", math.pi, f("atan", slope)), f("atan", slope))
    return f("where", has_sign(y), f("negative", angle), angle)


def _from_bits(f: Formulas, bits: Expr) -> Expr:
    """A float16, as the scales of quantised weights are, without the new opset that BitCast asks for."""
    bits = f.cast(bits, dtypes.uint32)
    exponent = f.cast(f("bitwise_and", f("shift_down", bits, 10), 31), dtypes.float32)
    fraction = f.cast(f("bitwise_and", bits, 1023), dtypes.float32)
    digits = f("where", f("equal", exponent, 0), f("add", fraction, fraction), f("add", fraction, 1024))
    size = f("multiply", digits, f("pow", 2, f("subtract", exponent, 25)))  # infinite in 16 bits from 2^16 on
    size = f("where", f("less", 65536, size), math.nan, size)
    return f.cast(
        f("where", f("equal", f("bitwise_and", bits, 32768), 0), size, f("negative", size)), dtypes.float16
    )


_SPELLED_OUT: dict[str, Callable[..., Expr]] = {"expm1": _expm1, "log1p": _log1p, "atan2": _atan2}


def unspread(node: Node) -> Node:
    """What was broadcast to make `node`, since ONNX's operators broadcast by themselves."""
    while node.op is P.broadcast:
        node = node.inputs[0]
    return node


def elementwise(g: Builder, node: Node) -> Value:
    f, sources = Formulas(), [unspread(x) for x in node.inputs]
    args = [
        f.constant(x.params["value"], x.dtype) if x.op is CONSTANT else f.make("given", x.dtype, value=g[x])
        for x in sources
    ]
    if node.op is P.bitcast and (args[0].dtype, node.dtype) == (dtypes.uint16, dtypes.float16):
        formula = _from_bits(f, args[0])
    elif node.op in (P.cast, P.bitcast) or node.op in _FOR_FLOATS and dtypes.is_float(node.dtype):
        formula = f.make(_FOR_FLOATS.get(node.op, node.op.name), node.dtype, *args)
    elif node.op.name in _SPELLED_OUT:
        wide = dtypes.promote(node.dtype, dtypes.float32)
        formula = f.cast(_SPELLED_OUT[node.op.name](f, *(f.cast(x, wide) for x in args)), node.dtype)
    else:
        formula = f(node.op.name, *args)
    values: dict[Expr, Value] = {}
    for expr in reachable([formula]):
        values[expr] = g.cast(_scalar(g, expr, [values[x] for x in expr.args]), expr.dtype)
    shape = np.broadcast_shapes(*(x.shape for x in sources if x.op is not CONSTANT))
    return values[formula] if shape == node.shape else g.expand(values[formula], node.shape)


def _scalar(g: Builder, expr: Expr, args: list[Value]) -> Value:
    op = expr.op
    if not args:
        return expr.value if op == "given" else g.constant(expr.value, expr.dtype)
    if op == "cast":
        return args[0]
    if op == "bitcast":
        return g("BitCast", args[0], dtype=expr.dtype, to=expr.dtype)
    if op == "where":
        return g.where(*args)
    if op in ("shift_up", "shift_down"):
        return _shifted(g, args[0], args[1], "LEFT" if op == "shift_up" else "RIGHT")
    dtype = args[0].dtype
    if dtype == dtypes.boolean and op in _LOGIC:
        return g(_LOGIC[op], *args)
    if dtype.name in ("bool", "bfloat16") or dtype.kind == "u" and op == "negative":
        args = [g.carried(x) for x in args]
    if op == "fmod":
        return g("Mod", *args, fmod=1)
    if op not in _NAMES and op not in _FOR_FLOATS.values():
        raise NotImplementedError("which ONNX cannot express")
    if op in ("erf", "atan") and dtype == dtypes.float64:
        raise NotImplementedError("which ONNX Runtime lacks for float64; convert to float32 with astype")
    return g(
        _NAMES.get(op, op), *args, dtype=dtypes.boolean if expr.dtype == dtypes.boolean else args[0].dtype
    )


def _shifted(g: Builder, x: Value, places: Value, direction: str) -> Value:
    """ONNX shifts unsigned types only. Inverting a negative number before and after keeps its sign."""
    unsigned = np.dtype(f"uint{8 * x.dtype.itemsize}")

    def shift(bits: Value) -> Value:
        moved = g("BitShift", g.cast(bits, unsigned), g.cast(places, unsigned), direction=direction)
        return g.cast(moved, x.dtype)

    if x.dtype == unsigned or direction == "LEFT":
        return shift(x)
    sign = g("Neg", g.cast(g("Less", x, g.constant(0, x.dtype), dtype=dtypes.boolean), x.dtype))
    return g("BitwiseXor", shift(g("BitwiseXor", x, sign)), sign)
