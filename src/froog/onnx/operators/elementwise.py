"""Arithmetic, logic, casts and activations."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

import froog
from froog.core import dtypes
from froog.core import primitives as P
from froog.core.tensor import Tensor
from froog.nn import functional as F
from froog.onnx.operators.table import choose, operator
from froog.onnx.values import Value, as_tensor, dtype_of, like

# fmt: off
UNARY: dict[str, Callable[..., Tensor]] = {
    "Abs": froog.abs, "Acos": froog.acos, "Acosh": froog.acosh, "Asin": froog.asin, "Asinh": froog.asinh,
    "Atan": froog.atan, "Atanh": froog.atanh, "BitwiseNot": froog.bitwise_invert, "Ceil": froog.ceil,
    "Cos": froog.cos, "Cosh": froog.cosh, "Exp": froog.exp, "Expm1": froog.expm1, "Floor": froog.floor,
    "HardSwish": F.hardswish, "IsNaN": froog.isnan, "Log": froog.log, "Log1p": froog.log1p, "Mish": F.mish,
    "Neg": froog.negative, "Not": froog.logical_not, "Reciprocal": froog.reciprocal, "Relu": froog.relu,
    "Round": froog.round, "Sigmoid": froog.sigmoid, "Sign": froog.sign, "Sin": froog.sin, "Sinh": froog.sinh,
    "Sqrt": froog.sqrt, "Tan": froog.tan, "Tanh": froog.tanh,
    "Erf": lambda x: froog.erf(x).astype(x.dtype),
    "Softplus": lambda x: froog.logaddexp(x, 0),
    "Softsign": lambda x: x / (1 + abs(x)),
}
_BINARY: dict[str, Callable[..., Tensor]] = {
    "Add": froog.add, "And": froog.logical_and, "BitwiseAnd": froog.bitwise_and,
    "BitwiseOr": froog.bitwise_or, "BitwiseXor": froog.bitwise_xor, "Equal": froog.equal,
    "Greater": froog.greater,
    "GreaterOrEqual": froog.greater_equal, "Less": froog.less, "LessOrEqual": froog.less_equal,
    "Max": froog.maximum, "Min": froog.minimum, "Mul": froog.multiply, "Or": froog.logical_or,
    "Sub": froog.subtract, "Sum": froog.add, "Xor": froog.logical_xor,
    "PRelu": lambda x, slope: froog.where(x < 0, x * slope, x),
}
# fmt: on


def _unary(function: Callable[..., Tensor], x: Tensor) -> Tensor:
    return function(x)


def _chained(function: Callable[..., Tensor], *operands: Tensor) -> Tensor:
    return functools.reduce(function, operands)


for _name, _function in UNARY.items():
    operator(_name)(functools.partial(_unary, _function))
for _name, _function in _BINARY.items():
    operator(_name)(functools.partial(_chained, _function))


@operator("Mean")
def mean(*operands: Tensor) -> Tensor:
    return functools.reduce(froog.add, operands) / len(operands)


def _rounds_differently(a: Tensor, b: Tensor) -> Tensor:
    """Where rounding `a / b` down is not rounding it toward zero."""
    return (a % b != 0) & ((a < 0) != (b < 0))


@operator("Div")
def divide(a: Tensor, b: Tensor) -> Tensor:
    return a / b if dtypes.is_float(a.dtype) else a // b + _rounds_differently(a, b).astype(a.dtype)


@operator("Mod")
def modulo(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    if not fmod:
        return a % b
    if dtypes.is_float(a.dtype):
        return froog.copysign(abs(a) % abs(b), a)
    return froog.where(_rounds_differently(a, b), a % b - b, a % b)


@operator("Pow")
def power(base: Tensor, exponent: Value) -> Tensor:
    if isinstance(exponent, np.ndarray) and not exponent.ndim and exponent.item() in (2, 3):
        return base * base if exponent.item() == 2 else base * base * base
    exponent = as_tensor(exponent, base.device)
    mixed = not dtypes.is_float(base.dtype) and dtypes.is_float(exponent.dtype)
    dtype = dtypes.float64 if mixed else base.dtype
    return (base.astype(dtype) ** exponent.astype(dtype)).astype(base.dtype)


@operator("BitShift")
def shift(x: Tensor, places: Tensor, *, direction: str) -> Tensor:
    shifted = choose("direction", direction, {"LEFT": P.left_shift, "RIGHT": P.right_shift})
    return shifted(x, places)


@operator("IsInf")
def is_infinite(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return froog.isinf(x) & froog.where(x > 0, bool(detect_positive), bool(detect_negative))


@operator("Where")
def where(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return froog.where(condition, a, b)


@operator("Clip")
def clip(x: Tensor, min: Tensor | None = None, max: Tensor | None = None) -> Tensor:
    return froog.clip(x, min, max)


@operator("Cast")
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return x.astype(dtype_of(to))  # the other attributes are for 8-bit floats


@operator("CastLike")
def cast_like(x: Value, target: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return x.astype(target.dtype)  # a constant stays one, whatever `target` is


@operator("BitCast")
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    if dtype_of(to).itemsize != x.dtype.itemsize:
        raise ValueError(f"{x.dtype} and {dtype_of(to)} differ in size")
    return P.bitcast(x, dtype=dtype_of(to))


# Activations


@operator("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return F.leaky_relu(x, alpha)


@operator("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return froog.where(x > alpha, x, like(x, 0))


@operator("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return F.elu(x, alpha)


@operator("Selu")
def selu(x: Tensor, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Tensor:
    return F.elu(x, alpha) * gamma


@operator("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return froog.clip(x * alpha + beta, 0, 1)


@operator("Gelu")
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return F.gelu(x, approximate)
