"""Random tensors, made on their device by a counter-based generator (Threefry).

Each call draws a key from `numpy.random`, so one seed gives the same numbers eagerly, under `jit` and on
every device. The results are constants, except for what flows to tensors passed as bounds or moments.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import froog.core.tensor as tensors
from froog.core import devices, dtypes, shapes
from froog.core import primitives as P
from froog.core.dispatch import context
from froog.core.dtypes import DType
from froog.core.shapes import Shape
from froog.functions import spellings
from froog.functions.arguments import as_shape, cast, one_axis, tensor, widened
from froog.functions.promotion import promoted

if TYPE_CHECKING:
    from froog.core.tensor import Tensor

__all__ = ["bernoulli", "categorical", "normal", "permutation", "randint", "seed", "uniform"]

Size = int | Sequence[int]

_stream = 0  # mixed into every key, so that processes with one seed can draw different numbers


def _draw(*counts: int) -> np.ndarray:
    key = np.random.randint(0, 2**32, (*counts, 2), np.uint32)
    return key ^ np.array([0, _stream * 0x9E3779B9 % 2**32], np.uint32)


def _key(device: str) -> Tensor:
    """Two words of uint32, new at each call."""
    return tensors.produced(_draw, (2,), dtypes.uint32, device)


def _bits(name: str, shape: Size, device: str | None) -> Tensor:
    shape = as_shape(name, shape)
    if (count := math.prod(shape)) > 2**32:
        raise ValueError(f"{name}: shape {shape} has more than 2**32 values; draw it in parts")
    key = _key(devices.resolve(device or "cpu"))
    words = (P.reshape(P.slice_axis(key, 0, i, 1), shape=()) for i in range(2))
    return P.random_bits(*words, P.reshape(P.iota(key._scalar(0), shape=(count,)), shape=shape))


def _float_type(name: str, dtype: Any) -> DType:
    dtype = dtypes.float32 if dtype is None else dtypes.as_dtype(dtype)
    if not dtypes.is_float(dtype):
        raise TypeError(f"{name}: expected a float type, not {dtype}; randint draws integers")
    return dtype


def _unit(name: str, shape: Size, dtype: DType, device: str | None) -> Tensor:
    """Values in [0, 1), with no more bits than `dtype` holds, so that none rounds up to 1."""
    digits = {"float16": 11, "bfloat16": 8}.get(dtype.name, 24)
    wide = dtypes.promote(dtype, dtypes.float32)
    unit = cast(_bits(name, shape, device) >> (32 - digits), wide) * 2.0**-digits
    if dtype == dtypes.float64:
        unit = unit + cast(_bits(name, shape, device) >> 3, wide) * 2.0**-53
    return unit


def _layout(name: str, shape: Size, device: str | None, *parameters: Any) -> tuple[Shape, str | None]:
    """The shape and device of a draw. Each cell that the parameters broadcast to gets a number of its own."""
    sizes = [() if hasattr(x, "_as_tensor") else np.shape(x) for x in parameters]
    device = device or next((x.device for x in parameters if isinstance(x, tensors.Tensor)), None)
    return shapes.common(name, as_shape(name, shape), *sizes), device


def seed(n: int | None, /) -> None:
    """Make all that follows repeatable: initial weights, dropout, `froog.random`. It seeds `numpy.random`.

    >>> froog.seed(1)
    >>> first = froog.random.uniform(3).tolist()
    >>> froog.seed(1)
    >>> first == froog.random.uniform(3).tolist()
    True
    """
    context.mode.produce(lambda: np.random.seed(n) or 0, (), dtypes.int32, "cpu")  # under jit, at each call


def uniform(
    shape: Size = (), low: Any = 0.0, high: Any = 1.0, *, dtype: Any = None, device: str | None = None
) -> Tensor:
    """Floats of `shape`, spread evenly from `low` up to `high`. The bounds broadcast with the shape.

    >>> x = froog.random.uniform((2, 3), -1, 1)
    >>> x.shape, bool(froog.all(abs(x) <= 1))
    ((2, 3), True)
    """
    dtype = _float_type("uniform", dtype)
    shape, device = _layout("uniform", shape, device, low, high)
    unit, low, high = promoted("uniform", _unit("uniform", shape, dtype, device), low, high)
    drawn = cast(unit * (high - low) + low, dtype)
    # What rounds up to the open end goes to the other, which rounding had left with half a share.
    return P.where(drawn == cast(high, dtype), cast(low, dtype), drawn)


def normal(
    shape: Size = (), mean: Any = 0.0, std: Any = 1.0, *, dtype: Any = None, device: str | None = None
) -> Tensor:
    """Floats of `shape` from a normal distribution. `mean` and `std` broadcast with the shape.

    >>> round(froog.random.normal(10_000, mean=5).mean().item())
    5
    """
    dtype = _float_type("normal", dtype)
    shape, device = _layout("normal", shape, device, mean, std)
    u, v = (_unit("normal", shape, dtypes.promote(dtype, dtypes.float32), device) for _ in range(2))
    standard = P.sqrt(P.log(1 - u) * -2) * P.cos(v * (2 * math.pi))  # Box and Muller
    return cast(standard * std + mean, dtype)


def bernoulli(p: Any = 0.5, shape: Size | None = None, *, device: str | None = None) -> Tensor:
    """Booleans that are true with probability `p`, in the shape that `p` and `shape` broadcast to.

    >>> froog.random.bernoulli([0.0, 1.0]).tolist()
    [False, True]
    """
    if isinstance(p, (int, float)) and not 0 <= p <= 1:
        raise ValueError(f"bernoulli: the probability must be from 0 to 1, not {p}")
    shape, device = _layout("bernoulli", () if shape is None else shape, device, p)
    return _unit("bernoulli", shape, dtypes.float32, device) < p


def randint(
    low: int, high: int | None = None, shape: Size = (), *, dtype: Any = None, device: str | None = None
) -> Tensor:
    """Integers of `shape` from `low` up to but without `high`; with one bound, from 0 up to it.

    >>> froog.random.randint(3, 4, (2,)).tolist()
    [3, 3]
    """
    low, high = map(operator.index, (0, low) if high is None else (low, high))
    dtype = dtypes.int64 if dtype is None else dtypes.as_dtype(dtype)
    if dtype.kind not in "iu":
        raise TypeError(f"randint: expected an integer type, not {dtype}")
    if not np.iinfo(dtype).min <= low < high <= np.iinfo(dtype).max + 1 or high - low >= 2**63:
        raise ValueError(
            f"randint: from {low} up to {high} is not a range of 1 to 2**63 - 1 values of {dtype}"
        )
    span = high - low
    first, second = (_bits("randint", shape, device) for _ in range(2))
    # Two words, since the remainder of one would favour small values.
    if span <= 2**16:
        offset = (first % span * (2**32 % span) + second % span) % span
    else:
        offset = (cast(first, dtypes.uint64) << 32 | cast(second, dtypes.uint64)) % span
    return cast(offset, dtype) + low


def permutation(x: Any, /, axis: int = 0, *, device: str | None = None) -> Tensor:
    """The integers below `x` in random order; or, for a tensor, its slices along `axis`, in the same shape.

    >>> sorted(froog.random.permutation(4).tolist())
    [0, 1, 2, 3]
    """
    if not isinstance(x, (int, np.integer)):
        x = tensor("permutation", x, devices.resolve(device or "cpu"))
        return x.take(permutation(x.shape[one_axis("permutation", axis, x.ndim)], device=x.device), axis=axis)
    # Two rounds, since equal words would keep their order in one.
    first, second = (P.argsort(_bits("permutation", int(x), device), axis=0) for _ in range(2))
    return P.gather(first, second, axis=0)


def categorical(logits: Any, /, axis: int = -1) -> Tensor:
    """A position along `axis`, which leaves the shape, drawn with the probabilities `softmax(logits)`.

    >>> froog.random.categorical([[0.0, -froog.inf], [-froog.inf, 0.0]]).tolist()
    [0, 1]
    """
    logits = widened("categorical", logits)[0].detach()
    unit = _unit("categorical", logits.shape, logits.dtype, logits.device).maximum(2.0**-54)
    return (logits - P.log(-P.log(unit))).argmax(one_axis("categorical", axis, logits.ndim))  # Gumbel's trick


if not TYPE_CHECKING:  # so that type checkers still catch a misspelt name
    __getattr__ = spellings.explain_missing(__name__, "torch")
