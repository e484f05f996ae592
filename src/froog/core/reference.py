"""What the primitives mean, in plain NumPy. Every compiled kernel is tested against these."""

import builtins
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from froog.core import shapes
from froog.core.dtypes import DType, complex_of, float64, is_float, promote
from froog.core.shapes import Shape

Array = np.ndarray


def _wide(x: Array) -> Array:
    """16-bit floats are computed in float32 and rounded once."""
    return x.astype(np.float32) if is_float(x.dtype) and x.itemsize < 4 else x


def cast(x: Array, dtype: DType) -> Array:
    """A complex number gives a real type its real part."""
    return (x.real if x.dtype.kind == "c" and dtype.kind not in "bc" else x).astype(dtype)


def from_parts(real: Array, imag: Array) -> Array:
    out = np.empty(np.broadcast_shapes(real.shape, imag.shape), complex_of(real.dtype))
    out.real, out.imag = real, imag  # `real + 1j * imag` would turn an infinity into NaN
    return out


def sigmoid(x: Array) -> Array:
    return (1 / (1 + np.exp(-_wide(x)))).astype(x.dtype, copy=False)


def expm1(x: Array) -> Array:
    if x.dtype.kind == "c":  # NumPy's makes NaN of complex infinities
        return np.where(np.isfinite(x) & (x != 0), np.expm1(x), np.exp(x) - 1)
    return np.expm1(x)


def erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.ravel().tolist()), np.float64, x.size).reshape(x.shape).astype(x.dtype)


def power(base: Array, exponent: Array) -> Array:
    if is_float(base.dtype):
        return np.power(base, exponent)
    # A negative power of an integer truncates to 0, unless the base is 1 or -1.
    whole = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, whole)


def index_range(size: int, what: str) -> str:
    return f"at least {-size if what == 'index' else 0} and below {size}"


def index_error(value: int, size: int, what: str) -> IndexError:
    # A kernel says "label" for any operation: it reports only that negative values were not allowed.
    kind = {"index": "index", "label": "index or label"}.get(what, f"{what}: index or label")
    return IndexError(f"{kind} {value} is out of range: it must be {index_range(size, what)}")


def check_index(index: Array, size: int, what: str) -> Array:
    wrapped = np.where(index < 0, index + size, index) if what == "index" else index
    wrong = (wrapped < 0) | (wrapped >= size)
    if wrong.any():
        raise index_error(int(index[wrong][0]), size, what)
    return wrapped


def random_bits(key0: Array, key1: Array, counter: Array) -> Array:
    """The first word of Threefry-2x32 with 20 rounds (Salmon et al., 2011)."""
    keys = [key0, key1, key0 ^ key1 ^ np.uint32(0x1BD11BDA)]
    a, b = counter + key0, key1
    for block in range(1, 6):
        for turn in (13, 15, 26, 6) if block % 2 else (17, 29, 16, 24):
            a = a + b
            b = (b << turn | b >> (32 - turn)) ^ a
        a, b = a + keys[block % 3], b + keys[(block + 1) % 3] + np.uint32(block)
    return a


def _total_type(x: Array) -> DType:
    """NumPy's float32 sums drift on long columns."""
    return promote(x.dtype, float64) if x.dtype.kind == "c" else float64 if is_float(x.dtype) else x.dtype


def sum(x: Array, axes: Shape) -> Array:
    return np.add.reduce(x, axes, _total_type(x), keepdims=True).astype(x.dtype)


def cumsum(x: Array, axis: int) -> Array:
    return np.cumsum(x, axis, _total_type(x)).astype(x.dtype)


def argsort(x: Array, axis: int) -> Array:
    return np.argsort(_wide(x), axis, stable=True)  # before version 0.7, ml_dtypes misplaces NaN


@functools.lru_cache(maxsize=1024)  # building these takes ten times as long as using them
def _slices(starts: Shape, steps: Shape, counts: Shape) -> tuple[Any, ...]:
    stops = [start + step * count for start, step, count in zip(starts, steps, counts)]
    return *(builtins.slice(a, b if b >= 0 else None, step) for a, b, step in zip(starts, stops, steps)), ...


def slice(x: Array, starts: Shape, steps: Shape, shape: Shape) -> Array:
    return x[_slices(starts, steps, shape)]


def pad(x: Array, starts: Shape, steps: Shape, shape: Shape, value: float) -> Array:
    out = np.full(shape, value, x.dtype)
    out[_slices(starts, steps, x.shape)] = x
    return out


def windows(x: Array, size: Shape, stride: Shape) -> Array:
    lead = x.ndim - len(size)
    view = np.lib.stride_tricks.sliding_window_view(x, size, tuple(range(lead, x.ndim)))
    return view[(builtins.slice(None),) * lead + tuple(builtins.slice(None, None, step) for step in stride)]


def overlap_add(x: Array, stride: Shape, shape: Shape) -> Array:
    out, n = _wide(np.zeros(shape, x.dtype)), len(stride)
    for tap in np.ndindex(x.shape[-n:]):
        out[(..., *_slices(tap, stride, x.shape[-2 * n : -n])[:-1])] += x[(..., *tap)]
    return out.astype(x.dtype, copy=False)


def _along(index: Array, axis: int) -> tuple[Array, ...]:
    grid = np.indices(index.shape, sparse=True)
    return *grid[:axis], index, *grid[axis + 1 :]


def gather(x: Array, index: Array, axis: int) -> Array:
    if index.size and not any(step for other, step in enumerate(index.strides) if other != axis):
        line = index[tuple(builtins.slice(None) if other == axis else 0 for other in range(index.ndim))]
        return np.take(x, line, axis)  # whole rows at a time, as in an embedding
    return np.take_along_axis(x, index, axis)


def scatter(x: Array, index: Array, updates: Array, axis: int, add: bool) -> Array:
    out = x.copy()
    if add:
        np.add.at(out, _along(index, axis), updates)
    else:
        out[_along(index, axis)] = updates
    return out


def matmul(a: Array, b: Array) -> Array:
    return np.matmul(_wide(a), _wide(b)).astype(a.dtype, copy=False)


def _taps(size: Shape, counts: Shape, stride: Shape, dilation: Shape) -> Iterator[tuple[Any, Any]]:
    """For each cell of a filter: its index, and the cells of the padded input that it meets."""
    for row, column in np.ndindex(size):
        cells = _slices((row * dilation[0], column * dilation[1]), stride, counts)[:-1]
        yield (..., row, column), (..., *cells)


def _grouped(x: Array, groups: int) -> Array:
    """(N, C, H, W) as (N, groups, C / groups, H * W)."""
    return _wide(x).reshape(x.shape[0], groups, x.shape[1] // groups, x.shape[2] * x.shape[3])


def _filters(w: Array, groups: int) -> Array:
    return _wide(w).reshape(groups, w.shape[0] // groups, *w.shape[1:])


def conv(x: Array, w: Array, stride: Shape, padding: Any, dilation: Shape, groups: int) -> Array:
    shape, _ = shapes.conv("conv2d", x, w, stride, padding, dilation, groups)
    padded, filters = np.pad(x, ((0, 0), (0, 0), *padding)), _filters(w, groups)
    taps = _taps(w.shape[2:], shape[2:], stride, dilation)
    total = builtins.sum(filters[tap] @ _grouped(padded[cells], groups) for tap, cells in taps)
    return np.reshape(total, shape).astype(x.dtype)


def conv_input(
    g: Array, w: Array, shape: Shape, stride: Shape, padding: Any, dilation: Shape, groups: int
) -> Array:
    rows, filters = _grouped(g, groups), _filters(w, groups)
    padded = np.pad(np.zeros(shape, rows.dtype), ((0, 0), (0, 0), *padding))
    for tap, cells in _taps(w.shape[2:], g.shape[2:], stride, dilation):
        padded[cells] += (filters[tap].mT @ rows).reshape(*shape[:2], *g.shape[2:])
    return slice(padded, (0, 0, padding[0][0], padding[1][0]), (1, 1, 1, 1), shape).astype(g.dtype)


def conv_weight(
    x: Array, g: Array, shape: Shape, stride: Shape, padding: Any, dilation: Shape, groups: int
) -> Array:
    padded, rows, out = np.pad(x, ((0, 0), (0, 0), *padding)), _grouped(g, groups), np.empty(shape, x.dtype)
    for tap, cells in _taps(shape[2:], g.shape[2:], stride, dilation):
        out[tap] = sum(rows @ _grouped(padded[cells], groups).mT, (0,)).reshape(shape[:2])
    return out


def host(*arrays: Array, function: Callable[..., Any], results: tuple[tuple[Shape, DType], ...]) -> Any:
    values = function(*arrays)
    return tuple(np.asarray(value, dtype).reshape(shape) for value, (shape, dtype) in zip(values, results))
