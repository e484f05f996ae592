"""The primitives. Above each stands its meaning in NumPy; its body is its gradient.

A body receives `out`, which returns the result when called, and then the inputs. It returns a pullback
for each input, written in primitives: so gradients run on every device and can be differentiated again.

Primitives trust their callers: inputs share one dtype, and axes are sorted and not negative. Elementwise
primitives broadcast, and `autograd.gradients` sums their gradients back to shape.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from froog.core import dtypes, reference, shapes
from froog.core.autograd import Primitive, Pullbacks, Result
from froog.core.records import CALLS_PYTHON, CHECKS, FENCES, HEAVY, LOOKUP, MOVEMENT, REDUCTION, SEQUENTIAL
from froog.core.shapes import Shape

if TYPE_CHECKING:
    from froog.core.tensor import Tensor


def primitive(*record: Any, **named: Any) -> Callable[[Callable[..., Pullbacks]], Primitive]:
    """Takes what `Primitive` takes, but for the name and the rule: those are the decorated function's."""
    return lambda rule: Primitive(rule.__name__, *record, **named, rule=rule)  # type: ignore[misc]


# Elementwise, without gradients

less = Primitive("less", np.less, shapes.comparison)
less_equal = Primitive("less_equal", np.less_equal, shapes.comparison)
equal = Primitive("equal", np.equal, shapes.comparison)
bitwise_and = Primitive("bitwise_and", np.bitwise_and)
bitwise_or = Primitive("bitwise_or", np.bitwise_or)
bitwise_xor = Primitive("bitwise_xor", np.bitwise_xor)
left_shift = Primitive("left_shift", np.left_shift)
right_shift = Primitive("right_shift", np.right_shift)
bitcast = Primitive("bitcast", lambda x, dtype: x.view(dtype))  # types of one size
random_bits = Primitive("random_bits", reference.random_bits)  # all uint32
# Takes int64. With what="index" negatives count from the end; any other names an operation that has none.
check_index = Primitive("check_index", reference.check_index, effect=CHECKS)
stop_gradient = Primitive("stop_gradient", lambda x: x)


# Elementwise


@primitive(reference.cast)
def cast(out: Result, x: Tensor, dtype: dtypes.DType) -> Pullbacks:
    source = x.dtype
    return lambda g: cast(g, dtype=source)


@primitive(np.negative)
def negative(out: Result, x: Tensor) -> Pullbacks:
    return lambda g: -g


@primitive(np.add)
def add(out: Result, a: Tensor, b: Tensor) -> Pullbacks:
    return lambda g: g, lambda g: g


@primitive(np.subtract)
def subtract(out: Result, a: Tensor, b: Tensor) -> Pullbacks:
    return lambda g: g, lambda g: -g


@primitive(np.multiply)
def multiply(out: Result, a: Tensor, b: Tensor) -> Pullbacks:
    return lambda g: g * b, lambda g: g * a


@primitive(np.divide)
def divide(out: Result, a: Tensor, b: Tensor) -> Pullbacks:
    return lambda g: g / b, lambda g: -g * out() / b


@primitive(np.floor_divide)
def floor_divide(out: Result, a: Tensor, b: Tensor) -> Pullbacks:
    return lambda g: g._filled(0), lambda g: g._filled(0)


@primitive(np.remainder)
def remainder(out: Result, a: Tensor, b: Tensor) -> Pullbacks:
    return lambda g: g, lambda g: -g * (a // b)


@primitive(reference.power)
def power(out: Result, a: Tensor, b: Tensor) -> Pullbacks:
    # At a base of 0 the formulas would give 0 * inf, so those cells take a harmless base instead.
    return (
        lambda g: g * b * power(where((a == 0) & (b == 0), a._scalar(1), a), b - 1),
        lambda g: g * out() * log(where((a == 0) & (b.real >= 0), a._scalar(1), a)),
    )


def _share(g: Tensor, loses: Tensor, tie: Tensor) -> Tensor:
    return where(loses, g._scalar(0), where(tie, g * 0.5, g))


@primitive(np.maximum)
def maximum(out: Result, a: Tensor, b: Tensor) -> Pullbacks:
    return lambda g: _share(g, a < b, a == b), lambda g: _share(g, b < a, a == b)


@primitive(np.minimum)
def minimum(out: Result, a: Tensor, b: Tensor) -> Pullbacks:
    return lambda g: _share(g, a > b, a == b), lambda g: _share(g, b > a, a == b)


@primitive(np.where)
def where(out: Result, mask: Tensor, a: Tensor, b: Tensor) -> Pullbacks:
    return None, lambda g: where(mask, g, g._scalar(0)), lambda g: where(mask, g._scalar(0), g)


@primitive(lambda x: np.maximum(x, x.dtype.type(0)))
def relu(out: Result, x: Tensor) -> Pullbacks:
    return lambda g: where(out() <= 0, g._scalar(0), g)


@primitive(np.abs)
def absolute(out: Result, x: Tensor) -> Pullbacks:
    return lambda g: where(x > 0, g, where(x < 0, -g, g._scalar(0)))


@primitive(np.floor)
def floor(out: Result, x: Tensor) -> Pullbacks:
    return lambda g: g._filled(0)


@primitive(np.rint)
def rint(out: Result, x: Tensor) -> Pullbacks:
    return lambda g: g._filled(0)


@primitive(np.sqrt)
def sqrt(out: Result, x: Tensor) -> Pullbacks:
    return lambda g: g / (out() * 2)


@primitive(np.exp)
def exp(out: Result, x: Tensor) -> Pullbacks:
    return lambda g: g * out()


@primitive(reference.expm1)
def expm1(out: Result, x: Tensor) -> Pullbacks:
    return lambda g: g * exp(x)


@primitive(np.log)
def log(out: Result, x: Tensor) -> Pullbacks:
    return lambda g: g / x


@primitive(np.log1p)
def log1p(out: Result, x: Tensor) -> Pullbacks:
    return lambda g: g / (x + 1)


@primitive(np.sin)
def sin(out: Result, x: Tensor) -> Pullbacks:
    return lambda g: g * cos(x)


@primitive(np.cos)
def cos(out: Result, x: Tensor) -> Pullbacks:
    return lambda g: -g * sin(x)


@primitive(np.arctan2)
def atan2(out: Result, y: Tensor, x: Tensor) -> Pullbacks:
    return lambda g: g * x / (x * x + y * y), lambda g: -g * y / (x * x + y * y)


@primitive(np.tanh)
def tanh(out: Result, x: Tensor) -> Pullbacks:
    return lambda g: g * (1 - out() * out())


@primitive(reference.sigmoid)
def sigmoid(out: Result, x: Tensor) -> Pullbacks:
    return lambda g: g * (out() * (1 - out()))


@primitive(reference.erf)
def erf(out: Result, x: Tensor) -> Pullbacks:
    return lambda g: g * (exp(-x * x) * (2 / math.sqrt(math.pi)))


# Reductions. They keep the reduced axes, with size 1.


@primitive(reference.sum, shapes.reduce, REDUCTION)
def sum(out: Result, x: Tensor, axes: Shape) -> Pullbacks:
    shape = x.shape
    return lambda g: broadcast(g, shape=shape)


def _among_ties(g: Tensor, ties: Tensor, axes: Shape) -> Tensor:
    count = sum(cast(ties, dtype=dtypes.promote(g.dtype, dtypes.float32)), axes=axes)
    return where(ties, (g / count).astype(g.dtype), g._scalar(0))


@primitive(lambda x, axes: np.maximum.reduce(x, axes, keepdims=True), shapes.reduce, REDUCTION)
def max(out: Result, x: Tensor, axes: Shape) -> Pullbacks:
    return lambda g: _among_ties(g, (x == out()) | (x != x), axes)


@primitive(lambda x, axes: np.minimum.reduce(x, axes, keepdims=True), shapes.reduce, REDUCTION)
def min(out: Result, x: Tensor, axes: Shape) -> Pullbacks:
    return lambda g: _among_ties(g, (x == out()) | (x != x), axes)


@primitive(reference.cumsum, shapes.given, SEQUENTIAL)
def cumsum(out: Result, x: Tensor, axis: int) -> Pullbacks:
    def backward(t: Tensor) -> Tensor:
        return slice_axis(t, axis, t.shape[axis] - 1, t.shape[axis], step=-1)

    return lambda g: backward(cumsum(backward(g), axis=axis))


# Stable and ascending, with NaN last.
argsort = Primitive("argsort", reference.argsort, shapes.positions, HEAVY)


# Movement

# 0, 1, 2... in a vector of the given shape. The input, a scalar, only sets the dtype and the device.
iota = Primitive("iota", lambda x, shape: np.arange(shape[0]).astype(x.dtype), shapes.given, LOOKUP)


@primitive(lambda x, shape: x.reshape(shape), shapes.given, MOVEMENT)
def reshape(out: Result, x: Tensor, shape: Shape) -> Pullbacks:
    before = x.shape
    return lambda g: reshape(g, shape=before)


@primitive(lambda x, axes: x.transpose(axes), shapes.permute, MOVEMENT)
def permute(out: Result, x: Tensor, axes: Shape) -> Pullbacks:
    return lambda g: permute(g, axes=tuple(axes.index(axis) for axis in range(len(axes))))


@primitive(lambda x, shape: np.broadcast_to(x, shape), shapes.given, MOVEMENT)
def broadcast(out: Result, x: Tensor, shape: Shape) -> Pullbacks:
    return lambda g: g


@primitive(reference.slice, shapes.given, MOVEMENT)
def slice(out: Result, x: Tensor, starts: Shape, steps: Shape, shape: Shape) -> Pullbacks:
    """On each axis, `shape` cells from `starts`, `steps` apart."""
    before = x.shape
    return lambda g: pad(g, starts=starts, steps=steps, shape=before, value=0)


@primitive(reference.pad, shapes.given, MOVEMENT)
def pad(out: Result, x: Tensor, starts: Shape, steps: Shape, shape: Shape, value: float) -> Pullbacks:
    """The reverse of `slice`: `x` goes into those cells of a tensor that is `value` elsewhere."""
    before = x.shape
    return lambda g: slice(g, starts=starts, steps=steps, shape=before)


@primitive(lambda *parts, axis: np.concatenate(parts, axis), shapes.concat, SEQUENTIAL)
def concat(out: Result, *parts: Tensor, axis: int) -> Pullbacks:
    sizes = [part.shape[axis] for part in parts]
    starts = [0, *itertools.accumulate(sizes)]
    return lambda g: [slice_axis(g, axis, start, size) for start, size in zip(starts, sizes)]


@primitive(reference.windows, shapes.windows, MOVEMENT)
def windows(out: Result, x: Tensor, size: Shape, stride: Shape) -> Pullbacks:
    """Sliding windows over the last axes: (..., H, W) becomes (..., rows, columns, *size)."""
    before = x.shape
    return lambda g: overlap_add(g, stride=stride, shape=before)


@primitive(reference.overlap_add, shapes.given, SEQUENTIAL)
def overlap_add(out: Result, x: Tensor, stride: Shape, shape: Shape) -> Pullbacks:
    """The reverse of `windows`: each window is added back where it came from."""
    size = x.shape[-len(stride) :]
    return lambda g: windows(g, size=size, stride=stride)


@primitive(reference.gather, shapes.gather, LOOKUP)
def gather(out: Result, x: Tensor, index: Tensor, axis: int) -> Pullbacks:
    """`index` has passed `check_index`, and has the shape of `x` on all other axes."""
    shape, dtype = x.shape, x.dtype

    def to_cells(g: Tensor) -> Tensor:
        g = g.astype(dtypes.promote(dtype, dtypes.float32))  # in bfloat16, 256 + 1 is 256
        return scatter(g._filled(0, shape), index, g, axis=axis, add=True).astype(dtype)

    return to_cells, None


@primitive(reference.scatter, shapes.given, SEQUENTIAL)
def scatter(out: Result, x: Tensor, index: Tensor, updates: Tensor, axis: int, add: bool) -> Pullbacks:
    """`x` with `updates` added to, or put in, the cells that `gather` would read. The last write wins."""
    if add:
        return lambda g: g, None, lambda g: gather(g, index, axis=axis)

    def to_winners(g: Tensor) -> Tensor:
        turn = positions(index, axis)
        winner = scatter(turn._filled(0, g.shape), index, turn, axis=axis, add=False)
        return where(gather(winner, index, axis=axis) == turn, gather(g, index, axis=axis), g._scalar(0))

    return lambda g: scatter(g, index, g._filled(0, index.shape), axis=axis, add=False), None, to_winners


@primitive(lambda x, device: x, shapes.given)
def transfer(out: Result, x: Tensor, device: str) -> Pullbacks:
    source = x.device
    return lambda g: transfer(g, device=source)


@primitive(lambda x: x, effect=FENCES)
def barrier(out: Result, x: Tensor) -> Pullbacks:
    """`x` itself, but what is computed from it is computed anew, and no earlier than here."""
    return lambda g: g


# Calls `function(*arrays)` in Python; `results` gives the shape and dtype of each array that it returns.
host = Primitive("host", reference.host, shapes.host, HEAVY, CALLS_PYTHON)


# Products


@primitive(reference.matmul, shapes.matmul, HEAVY)
def matmul(out: Result, a: Tensor, b: Tensor) -> Pullbacks:
    """(..., M, K) by (..., K, N), with equal leading axes."""
    return lambda g: matmul(g, swap(b)), lambda g: matmul(swap(a), g)


@primitive(reference.conv, shapes.conv, HEAVY)
def conv(out: Result, x: Tensor, w: Tensor, **geometry: Any) -> Pullbacks:
    """(N, C, H, W) by (K, C / groups, R, S). `padding` is ((top, bottom), (left, right))."""
    return (
        lambda g: conv_input(g, w, shape=x.shape, **geometry),
        lambda g: conv_weight(x, g, shape=w.shape, **geometry),
    )


@primitive(reference.conv_input, shapes.given, HEAVY)
def conv_input(out: Result, y: Tensor, w: Tensor, shape: Shape, **geometry: Any) -> Pullbacks:
    """The gradient of a convolution's input, also known as transposed convolution."""
    return lambda g: conv(g, w, **geometry), lambda g: conv_weight(g, y, shape=w.shape, **geometry)


@primitive(reference.conv_weight, shapes.given, HEAVY)
def conv_weight(out: Result, x: Tensor, y: Tensor, shape: Shape, **geometry: Any) -> Pullbacks:
    """The gradient of a convolution's weight."""
    return lambda g: conv_input(y, g, shape=x.shape, **geometry), lambda g: conv(x, g, **geometry)


# Complex numbers. The gradient of `x + iy` is that of `x`, plus `i` times that of `y`, as in PyTorch.
# The real part is a `cast`. What only moves or adds numbers needs nothing more.


@primitive(reference.from_parts, shapes.from_parts)
def from_parts(out: Result, x: Tensor, y: Tensor) -> Pullbacks:
    return lambda g: cast(g, dtype=dtypes.real_of(g.dtype)), lambda g: imag(g)


@primitive(np.imag, shapes.part)
def imag(out: Result, x: Tensor) -> Pullbacks:
    return lambda g: from_parts(g._scalar(0), g)


@primitive(np.conj)
def conj(out: Result, x: Tensor) -> Pullbacks:
    return lambda g: conj(g)


@primitive(np.abs, shapes.part)
def magnitude(out: Result, x: Tensor) -> Pullbacks:
    return lambda g: g * x.sign()


for _each in (less, less_equal, floor_divide, remainder, maximum, minimum, relu, absolute, floor, rint):
    _each.real_only = True
for _each in (atan2, erf, max, min, argsort, bitcast):
    _each.real_only = True
# These multiply the gradient by a slope, which has to be conjugated.
for _each in (multiply, divide, power, sqrt, exp, expm1, log, log1p, sin, cos, tanh, sigmoid):
    _each.holomorphic = True
for _each in (matmul, conv, conv_input, conv_weight):
    _each.holomorphic = True


# Shorthands


def swap(x: Tensor) -> Tensor:
    """Exchange the last two axes."""
    return permute(x, axes=(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def slice_axis(x: Tensor, axis: int, start: int, count: int, step: int = 1) -> Tensor:
    shape = x.shape
    starts, steps, sizes = [0] * len(shape), [1] * len(shape), [*shape]
    starts[axis], steps[axis], sizes[axis] = start if count else 0, step, count
    return slice(x, starts=tuple(starts), steps=tuple(steps), shape=tuple(sizes))


def positions(x: Tensor, axis: int, dtype: dtypes.DType = dtypes.int64) -> Tensor:
    """Each cell's position along `axis`, in the shape of `x`."""
    line = iota(x._scalar(0, dtype), shape=(x.shape[axis],))
    return broadcast(reshape(line, shape=line.shape + (1,) * (x.ndim - axis - 1)), shape=x.shape)


def sum_to(x: Tensor, shape: Shape) -> Tensor:
    """Add up the axes that broadcasting from `shape` would have made."""
    padded = (1,) * (x.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size != x.shape[axis])
    return reshape(sum(x, axes=axes) if axes else x, shape=shape)
