"""What a program should give: NumPy's results, and how far honest rounding could move them."""

import numpy as np

from froog import Tensor
from froog.core import dtypes
from froog.core import primitives as P
from froog.core.dispatch import Mode
from froog.core.tensor import constant

_ROUNDED = {"exp", "expm1", "log", "log1p", "sin", "cos", "atan2", "tanh", "sigmoid", "erf", "power"}
_SUMS = {"sum", "cumsum", "overlap_add", "scatter", "matmul", "conv", "conv_input", "conv_weight"}
_EITHER_ZERO = _SUMS | {"maximum", "minimum", "max", "min", "relu", "floor_divide", "remainder"}


class Reference(Mode):
    """Runs every primitive on NumPy, whatever its size."""

    def run(self, primitive, inputs, params):
        return primitive.evaluate([tensor._buffer for tensor in inputs], params)


class Shaken(Reference):
    """Also moves each inexact result by a few roundings, as another correct kernel might."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.coarse = seed == 3  # noise breaks ties, and rounding to fewer bits makes them
        self.exact = seed == 4  # no noise: NumPy's own products drift over long sums, and miss true ties

    def run(self, primitive, inputs, params):
        result, name = super().run(primitive, inputs, params), primitive.name
        if name not in _ROUNDED | _EITHER_ZERO or not dtypes.is_float(result.dtype):
            return result
        if self.exact and name == "matmul":
            return np.matmul(*(x._buffer.astype(np.float64) for x in inputs)).astype(result.dtype)
        if self.exact:
            return result
        moved = result.astype(np.float64)
        if name in _ROUNDED or name in _SUMS and params.get("add", True):
            sizes = [np.abs(x._buffer) if dtypes.is_float(x.dtype) else x._buffer for x in inputs]
            scale = (
                np.abs(moved) if name in _ROUNDED else primitive.evaluate(sizes, params).astype(np.float64)
            )
            step = {"float64": 1e-13, "float32": 6e-7, "float16": 1e-3, "bfloat16": 8e-3}[result.dtype.name]
            scale = scale * step + (1e-300 if result.itemsize == 8 else 1e-44) * (scale > 0)
            scale = np.where(np.isfinite(scale), scale, 0)
            if self.coarse:
                grid = np.ldexp(1.0, np.frexp(scale)[1])
                moved = np.where(scale > 0, np.round(moved / grid) * grid, moved)
            else:
                moved = moved + scale * self.rng.uniform(-1, 1, moved.shape)
        if name.startswith("conv"):  # a kernel may skip the padding, where NumPy gets 0 * inf
            moved = np.where(np.isnan(moved) & (self.rng.random() < 0.5), 0, moved)
        zeros = self.rng.choice([0.0, -0.0], moved.shape)
        return np.where(moved == 0, zeros, moved).astype(result.dtype)


def tensor(array, device, is_state):
    is_float = dtypes.is_float(array.dtype)
    return Tensor(array, device=device, requires_grad=is_state and is_float)


def _number(value, dtype, beside):
    return constant(value, dtypes.as_dtype(dtype), beside.device)


def _tamed(x):
    size = P.absolute(x)
    return P.where(P.less(size, x._scalar(100)), size, x._scalar(7))


def _index(x, size):
    return P.check_index(
        P.subtract(P.remainder(x, x._scalar(2 * size)), x._scalar(size)), size=size, what="index"
    )


def _through_python(x):
    return P.host(x, function=lambda array: [array], results=((x.shape, x.dtype),))[0]


def _backward(x, weights, accumulate):
    if x.requires_grad:
        P.sum_to(P.multiply(x, weights), ()).backward(accumulate=accumulate)


def _gradient(x):
    return x._filled(0) if x.grad is None else x.grad


OPERATIONS = {
    "P": P,
    "dtype": dtypes.as_dtype,
    "number": _number,
    "tamed": _tamed,
    "index": _index,
    "through_python": _through_python,
    "backward": _backward,
    "gradient": _gradient,
}
