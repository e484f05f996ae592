"""A rule for each primitive that is not elementwise."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import froog
from froog.composites.pooling import window_cells
from froog.core import dtypes
from froog.core import primitives as P
from froog.core.dispatch import using
from froog.core.shapes import Shape
from froog.core.tensor import Tensor
from froog.exporting.to_onnx.builder import FAR, WEIGHT, Builder, Value, rule
from froog.exporting.to_onnx.scalars import unspread
from froog.transforms.graph import CONSTANT, PICK, Node
from froog.transforms.tracing import trace


@rule(CONSTANT)
def _constant(g: Builder, node: Node, value: np.ndarray) -> Value:
    return g.constant(np.broadcast_to(value, node.shape), node.dtype)


@rule(PICK)
def _pick(g: Builder, node: Node, results: list[Value], index: int) -> Value:
    return results[index]


@rule(P.barrier)
def _barrier(g: Builder, node: Node, x: Value) -> Value:
    return x


@rule(P.iota)
def _iota(g: Builder, node: Node, shape: Shape) -> Value:
    return g.cast(g.count(shape[0]), node.dtype)


# Reductions


def _comparable(g: Builder, x: Value) -> Value:
    if x.dtype == dtypes.uint64:
        raise NotImplementedError("which ONNX Runtime lacks for uint64; convert to int64 with astype")
    return g.carried(x)


def _is_nan(g: Builder, x: Value) -> Value:
    return g.cast(g("IsNaN", x, dtype=dtypes.boolean), dtypes.uint8)


@rule(P.sum)
def _sum(g: Builder, node: Node, x: Value, axes: Shape) -> Value:
    if dtypes.is_float(node.dtype):
        return g.cast(g("ReduceSum", g.carried(x), axes), node.dtype) if axes else x
    if not node.inputs[0].size:
        return g.constant(np.zeros(node.shape), node.dtype)
    for axis in axes:  # ONNX Runtime's ReduceSum rounds large integers, and does not wrap around
        x = g("Slice", g("CumSum", g.carried(x), axis), [-1], [FAR], [axis])
    return g.cast(x, node.dtype)


@rule(P.max, P.min)
def _extreme(g: Builder, node: Node, x: Value, axes: Shape) -> Value:
    if not axes:
        return x
    best = g("ReduceMax" if node.op is P.max else "ReduceMin", x := _comparable(g, x), axes)
    if dtypes.is_float(x.dtype):  # ONNX does not say what a NaN does
        spoilt = g.cast(g("ReduceMax", _is_nan(g, x), axes), dtypes.boolean)
        best = g.where(spoilt, g.constant(math.nan, x.dtype), best)
    return g.cast(best, node.dtype)


@rule(P.cumsum)
def _cumsum(g: Builder, node: Node, x: Value, axis: int) -> Value:
    return g.cast(g("CumSum", g.carried(x), axis), node.dtype)


@rule(P.argsort)
def _argsort(g: Builder, node: Node, x: Value, axis: int) -> Value:
    def order(keys: Value) -> Value:
        inputs = keys, [node.shape[axis]]
        return g.several("TopK", inputs, [keys.dtype, dtypes.int64], axis=axis, largest=0)[1]

    x = _comparable(g, x)
    if not dtypes.is_float(x.dtype):
        return order(x)
    # TopK is stable, so sorting again by whether a value is NaN puts those last.
    is_nan = _is_nan(g, x)
    first = order(g.where(g.cast(is_nan, dtypes.boolean), g.constant(0, x.dtype), x))
    second = order(g.carried(g("GatherElements", is_nan, first, axis=axis)))
    return g("GatherElements", first, second, axis=axis)


# Movement


@rule(P.reshape)
def _reshape(g: Builder, node: Node, x: Value, shape: Shape) -> Value:
    return g.reshape(x, shape)


@rule(P.permute)
def _permute(g: Builder, node: Node, x: Value, axes: Shape) -> Value:
    return x if list(axes) == sorted(axes) else g("Transpose", x, perm=axes)


@rule(P.broadcast)
def _broadcast(g: Builder, node: Node, x: Value, shape: Shape) -> Value:
    return x if x.shape == shape else g.expand(x, shape)


@rule(P.concat)
def _concat(g: Builder, node: Node, *parts: Value, axis: int) -> Value:
    return g("Concat", *(x for x, part in zip(parts, node.inputs) if part.size), axis=axis)


@rule(P.slice)
def _slice(g: Builder, node: Node, x: Value, starts: Shape, steps: Shape, shape: Shape) -> Value:
    # A table of positions stays a slice at the longest length too, so that all lengths have the same steps.
    cuts, is_table = [], x.maker is not None and x.maker.op == WEIGHT
    for axis, (size, start, step, count) in enumerate(zip(node.inputs[0].shape, starts, steps, shape)):
        end = start + step * count
        if not count:
            cuts.append((0, 0, axis, 1))
        elif is_table or (start, step, count) != (0, 1, size):
            cuts.append((start, -FAR if end < 0 else FAR if end >= size and step > 1 else end, axis, step))
    if not cuts:
        return x
    firsts, *rest = zip(*cuts)
    return g("Slice", x, g.sizes(firsts, "starts"), *rest)


@rule(P.pad)
def _pad(g: Builder, node: Node, x: Value, starts: Shape, steps: Shape, shape: Shape, value: float) -> Value:
    sizes, before = list(node.inputs[0].shape), list(starts)
    if not math.prod(sizes):
        return g.expand(g.constant(value, node.dtype), shape)
    x = g.carried(x)
    fill = g.cast(g.constant(value, node.dtype), x.dtype)
    for axis, step in enumerate(steps):
        if step < 0:
            x = g("Slice", x, [-1], [-FAR], [axis], [-1])
            before[axis] += step * (sizes[axis] - 1)
        if abs(step) > 1:  # each cell gets a row of its own, which is filled up to the next cell
            rows = g("Pad", g("Unsqueeze", x, [axis + 1]), [0, abs(step) - 1], fill, [axis + 1])
            sizes[axis] *= abs(step)
            x = g("Slice", g.reshape(rows, tuple(sizes)), [0], [1 - abs(step)], [axis])
            sizes[axis] -= abs(step) - 1
    after = [whole - first - size for whole, first, size in zip(shape, before, sizes)]
    return g.cast(g("Pad", x, before + after, fill) if sizes else x, node.dtype)


def _cells_of_windows(g: Builder, count: int, size: int, stride: int) -> Value:
    corners = g("Unsqueeze", g("Mul", g.count(count), stride), [1])
    return g("Add", corners, g.count(size))  # (count, size)


@rule(P.windows)
def _windows(g: Builder, node: Node, x: Value, size: Shape, stride: Shape) -> Value:
    rank, lead = len(node.shape), len(node.shape) - 2 * len(size)
    for axis in reversed(range(len(size))):
        cells = _cells_of_windows(g, node.shape[lead + axis], size[axis], stride[axis])
        x = g("Gather", x, cells, axis=lead + axis)
    return _permute(g, node, x, (*range(lead), *range(lead, rank, 2), *range(lead + 1, rank, 2)))


@rule(P.overlap_add)
def _overlap_add(g: Builder, node: Node, x: Value, stride: Shape, shape: Shape) -> Value:
    given, lead = node.inputs[0].shape, len(shape) - len(stride)
    pairs = [(axis, axis + len(stride)) for axis in range(lead, len(shape))]  # of windows, and of their cells
    sizes = [*shape[:lead], *(given[a] * given[b] for a, b in pairs)]
    x = g.cast(g.carried(x), dtypes.float32) if x.dtype == dtypes.float16 else g.carried(x)
    x = g.reshape(_permute(g, node, x, (*range(lead), *sum(pairs, ()))), tuple(sizes))
    for (axis, other), step in zip(pairs, stride):
        cells = _cells_of_windows(g, given[axis], given[other], step)
        cells = g.expand(g.reshape(cells, (sizes[axis],) + (1,) * (len(shape) - axis - 1)), tuple(sizes))
        sizes[axis] = shape[axis]
        zeros = g.expand(g.constant(0, x.dtype), tuple(sizes))
        x = g("ScatterElements", zeros, cells, x, axis=axis, reduction="add")
    return g.cast(x, node.dtype)


# Indexing


@rule(P.check_index)
def _check_index(g: Builder, node: Node, index: Value, size: int, what: str) -> Value:
    """Looking an index up in 0, 1, 2... counts a negative one from the end, and fails for a bad one."""
    if what != "index":
        index = g.where(g("Less", index, 0, dtype=dtypes.boolean), g.constant(size, dtypes.int64), index)
    return g("Gather", g.count(size), index)


@rule(P.gather)
def _gather(g: Builder, node: Node, x: Value, index: Value, axis: int) -> Value:
    source, later = unspread(node.inputs[1]), len(node.shape) - axis - 1
    line = (node.shape[axis],) + (1,) * later
    if source.size == line[0] and (source.shape[-len(line) :] == line or source.size == 1):
        return g("Gather", x, g.reshape(g[source], line[:1]), axis=axis)  # whole slices, as in an embedding
    return g("GatherElements", x, index, axis=axis)


@rule(P.scatter)
def _scatter(g: Builder, node: Node, x: Value, index: Value, updates: Value, axis: int, add: bool) -> Value:
    if not add:
        return g("ScatterElements", x, index, updates, axis=axis)
    x, updates = (
        g.cast(y, dtypes.float32) if y.dtype.itemsize == 2 else y for y in map(g.carried, (x, updates))
    )
    return g.cast(g("ScatterElements", x, index, updates, axis=axis, reduction="add"), node.dtype)


# Products


@rule(P.matmul)
def _matmul(g: Builder, node: Node, a: Value, b: Value) -> Value:
    return g.cast(g("MatMul", g.carried(a), g.carried(b)), node.dtype)


def _has_kernel(node: Node) -> bool:
    """Runtimes convolve neither integers nor float64."""
    return dtypes.is_float(node.dtype) and node.dtype != dtypes.float64 and node.size > 0


@rule(P.conv)
def conv(
    g: Builder, node: Node, *inputs: Value, stride: Shape, padding: Any, dilation: Shape, groups: int
) -> Value | None:
    if not _has_kernel(node):
        return None
    pads, size = sum(zip(*padding), ()), node.inputs[1].shape[2:]
    geometry: Any = {"kernel_shape": size, "strides": stride, "pads": pads, "dilations": dilation}
    return g.cast(g("Conv", *map(g.carried, inputs), group=groups, **geometry), node.dtype)


@rule(P.conv_input)
def _conv_input(
    g: Builder,
    node: Node,
    *inputs: Value,
    shape: Shape,
    stride: Shape,
    padding: Any,
    dilation: Shape,
    groups: int,
) -> Value | None:
    given, size = (x.shape[2:] for x in node.inputs)
    axes = zip(shape[2:], padding, given, stride, size, dilation)
    more = tuple(n + sum(pad) - (m - 1) * step - (taps - 1) * gap - 1 for n, pad, m, step, taps, gap in axes)
    pads = sum(zip(*padding), ())
    if not _has_kernel(node) or not all(0 <= extra < step for extra, step in zip(more, stride)):
        return None
    geometry: Any = {"kernel_shape": size, "strides": stride, "pads": pads, "dilations": dilation}
    return g.cast(
        g("ConvTranspose", *map(g.carried, inputs), output_padding=more, group=groups, **geometry), node.dtype
    )


def _convolved(x: Tensor, w: Tensor, groups: int, **window: Any) -> Tensor:
    cells = window_cells(x, w.shape[2:], **window, value=0)
    cells = cells.reshape(x.shape[0], groups, w.shape[1], *cells.shape[2:])
    y = froog.einsum("ngchwrs,gkcrs->ngkhw", cells, w.reshape(groups, w.shape[0] // groups, *w.shape[1:]))
    return y.reshape(x.shape[0], w.shape[0], *y.shape[3:])


@rule(P.conv, P.conv_input, P.conv_weight)
def _as_product_of_windows(
    g: Builder, node: Node, *inputs: Value, shape: Shape = (), **geometry: Any
) -> Value:
    """A convolution is linear, so its two gradients are its pullbacks at zero."""

    def spelled_out(a: Tensor, b: Tensor) -> Tensor:
        if node.op is P.conv:
            return _convolved(a, b, **geometry)
        if node.op is P.conv_input:
            return froog.vjp(lambda x: _convolved(x, b, **geometry), a._filled(0, shape))[1](a)[0]
        return froog.vjp(lambda w: _convolved(a, w, **geometry), a._filled(0, shape))[1](b)[0]

    with using(autocast=None):
        examples = [np.broadcast_to(np.zeros((), x.dtype), x.shape) for x in node.inputs]
        return g.graph(trace(spelled_out, examples).graph.pruned(), inputs)[0]
