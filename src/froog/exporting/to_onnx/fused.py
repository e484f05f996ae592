"""Where ONNX has an operator for several of our nodes: composites, and a few formulas that all models use."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from froog.composites import activations, normalization, pooling, softmax
from froog.composites.attention import attention
from froog.core import dtypes
from froog.core import primitives as P
from froog.core.shapes import Shape
from froog.exporting.to_onnx.builder import Builder, Value, rule
from froog.exporting.to_onnx.scalars import unspread
from froog.transforms.graph import CONSTANT, Node

# Composites


def _is_usual(node: Node) -> bool:
    """Runtimes have these operators for float32 and float16, and some fail on an empty tensor."""
    return dtypes.is_float(node.dtype) and node.dtype != dtypes.float64 and node.size > 0


@rule(activations.gelu)
def _gelu(g: Builder, node: Node, x: Value, tanh: bool) -> Value | None:
    if not _is_usual(node):
        return None
    return g.cast(g("Gelu", g.carried(x), approximate="tanh" if tanh else "none"), x.dtype)


@rule(activations.silu)
def _silu(g: Builder, node: Node, x: Value) -> Value:
    return g.cast(g("Swish", g.carried(x)), x.dtype)


@rule(softmax.log_softmax)
def _log_softmax(g: Builder, node: Node, x: Value, axis: int) -> Value:
    return g.cast(g("LogSoftmax", g.carried(x), axis=axis), x.dtype)


def _spread(g: Builder, node: Node, shape: Shape) -> Value:
    """A weight or a bias without its axes of size 1. Where a layer has none, it is one number."""
    return (
        g.reshape(g[node], shape)
        if node.size == math.prod(shape)
        else g.expand(g.reshape(g[node], ()), shape)
    )


@rule(normalization.normalize_by)
def _batch_norm(g: Builder, node: Node, x: Value, *_: Value, eps: float) -> Value | None:
    if not _is_usual(node):
        return None
    centre, variance, weight, bias = (_spread(g, part, node.shape[1:2]) for part in node.inputs[1:])
    return g("BatchNormalization", x, weight, bias, centre, variance, epsilon=eps)


@rule(normalization.normalize)
def _norm(
    g: Builder, node: Node, x: Value, *_: Value, axes: Shape, eps: float, groups: int = 0
) -> Value | None:
    source, *affine = node.inputs
    shape, first = source.shape, len(source.shape) - len(axes)
    if not _is_usual(source) or not axes or axes[0] != first:
        return None
    if not groups and all(y.size == 1 or y.shape == (1,) * first + shape[first:] for y in affine):
        return g(
            "LayerNormalization", x, *(_spread(g, y, shape[first:]) for y in affine), axis=first, epsilon=eps
        )
    if first != 2 or any(y.size != 1 and y.shape != (1, shape[1]) + (1,) * len(axes) for y in affine):
        return None
    weight, bias = (_spread(g, y, shape[1:2]) for y in affine)
    if groups in (0, shape[1]):
        return g("InstanceNormalization", x, weight, bias, epsilon=eps)
    return g("GroupNormalization", x, weight, bias, epsilon=eps, num_groups=groups)


def _pooled(g: Builder, op: str, source: Node, shape: Shape, size: Shape, **attributes: Any) -> Value | None:
    """ONNX pools (N, C, ...) with up to three more axes."""
    if not _is_usual(source) or len(size) > 3:
        return None
    lead = source.shape[: -len(size)]
    x = (
        g[source]
        if len(lead) == 2
        else g.reshape(g[source], (math.prod(lead), 1, *source.shape[len(lead) :]))
    )
    y = g.cast(g(op, g.carried(x), kernel_shape=size, **attributes), x.dtype)
    return y if len(lead) == 2 else g.reshape(y, shape)


@rule(pooling.max_pool)
def _max_pool(
    g: Builder, node: Node, x: Value, size: Shape, stride: Shape, padding: Any, dilation: Shape
) -> Value | None:
    if any(max(pad) >= taps for pad, taps in zip(padding, size)) or not node.results:
        return None
    window = {"strides": stride, "pads": sum(zip(*padding), ()), "dilations": dilation}
    return _pooled(g, "MaxPool", node.inputs[0], node.results[0][0], size, **window)


@rule(attention)
def _attention(
    g: Builder, node: Node, *inputs: Value, scale: float, causal: bool = False, **options: Any
) -> Value | None:
    q, k, v, *masks = node.inputs
    is_plain = options.pop("given", ()) in ((), ("mask",)) and not any(options.values())
    if not is_plain or scale <= 0 or not all(map(_is_usual, (q, k, v))):
        return None
    values = [g.carried(x) for x in inputs[:3]]
    if masks and masks[0].dtype not in (dtypes.boolean, values[0].dtype):
        values = [g.cast(x, masks[0].dtype) for x in values]
    for mask in masks:  # runtimes broadcast its first two axes only
        typed = g[mask]
        if mask.dtype != dtypes.boolean:  # they take the lowest float for minus infinity, and we do not
            lowest = g.constant(np.finfo(np.float32).min, mask.dtype)
            is_lowest = g("Equal", typed, lowest, dtype=dtypes.boolean)
            typed = g.where(
                is_lowest, g.constant(np.nextafter(np.finfo(np.float32).min, 0), mask.dtype), typed
            )
        values.append(g.expand(typed, (*mask.shape[:2], q.shape[2], k.shape[2])))
    return g.cast(g("Attention", *values, scale=scale, is_causal=int(causal)), q.dtype)


# Formulas. A pattern is a name for any node, a number, or (name, primitive, *inputs).

_SHIFTED = ("shifted", P.subtract, "x", ("peak", P.max, "x"))
_TOTAL = ("total", P.sum, ("powers", P.exp, _SHIFTED))
_SOFTMAX = ("y", P.multiply, "powers", ("share", P.divide, 1, _TOTAL))
_LOG_SOFTMAX = ("y", P.subtract, "shifted", ("log", P.log, _TOTAL))
_MEAN_SQUARE = ("mean", P.multiply, ("total", P.sum, ("squares", P.multiply, "x", "x")), "share")
_ROOT = ("root", P.sqrt, ("sum", P.add, _MEAN_SQUARE, "eps"))
_RMS_NORM = ("y", P.multiply, ("unit", P.multiply, "x", ("inverse", P.divide, 1, _ROOT)), "weight")


def _bare(node: Node) -> Node:
    """Without broadcasts, and views that move nothing."""
    node = unspread(node)
    moves = node.op not in (P.reshape, P.slice) or set(node.params.get("steps", ())) - {1}
    return node if moves or node.shape != node.inputs[0].shape else _bare(node.inputs[0])


def _matches(pattern: Any, node: Node, found: dict[str, Node]) -> bool:
    node = _bare(node)
    if isinstance(pattern, int):
        return node.op is CONSTANT and node.params["value"] == pattern
    if isinstance(pattern, str):
        return found.setdefault(pattern, node) is node
    name, op, *parts = pattern
    if node.op is not op or found.setdefault(name, node) is not node:
        return False
    return all(_matches(part, x, found) for part, x in zip(parts, node.inputs))


def _match(pattern: Any, node: Node) -> Iterator[dict[str, Node]]:
    found: dict[str, Node] = {}
    if _matches(pattern, node, found) and found["x"].shape == node.shape and _is_usual(node):
        yield found


@rule(P.multiply, P.subtract)
def _softmax(g: Builder, node: Node, *_: Value) -> Value | None:
    op, pattern = ("Softmax", _SOFTMAX) if node.op is P.multiply else ("LogSoftmax", _LOG_SOFTMAX)
    for found in _match(pattern, node):
        axes = found["total"].params["axes"]
        if len(axes) == 1 and found["peak"].params["axes"] == axes:
            return g.cast(g(op, g.carried(g[found["x"]]), axis=axes[0]), node.dtype)
    return None


@rule(P.multiply)
def _rms_norm(g: Builder, node: Node, *_: Value) -> Value | None:
    for found in _match(_RMS_NORM, node):
        axes, weight = found["total"].params["axes"], found["weight"]
        share, eps = (
            found[name].params["value"] if found[name].op is CONSTANT else 0 for name in ("share", "eps")
        )
        last = node.shape[len(node.shape) - len(axes) :]
        fits = axes and axes[0] + len(axes) == len(node.shape) and weight.shape[-len(axes) :] == last
        if (
            fits
            and eps > 0
            and weight.size == math.prod(last)
            and math.isclose(share * weight.size, 1, rel_tol=1e-6)
        ):
            return g(
                "RMSNormalization",
                g[found["x"]],
                g.reshape(g[weight], last),
                axis=axes[0],
                epsilon=float(eps),
            )
    return None


@rule(P.sum)
def _window_sums(g: Builder, node: Node, x: Value, axes: Shape) -> Value | None:
    windows = _bare(node.inputs[0])
    if windows.op is not P.windows or windows.shape != node.inputs[0].shape:
        return None
    (source,), size = windows.inputs, windows.params["size"]
    if axes != tuple(range(len(source.shape), len(windows.shape))):
        return None
    means = _pooled(g, "AveragePool", source, node.shape[: axes[0]], size, strides=windows.params["stride"])
    return means and g.reshape(g("Mul", means, g.constant(math.prod(size), node.dtype)), node.shape)


def _product(x: Value, op: str) -> list[Value] | None:
    return x.maker.inputs if x.maker and x.maker.op == op and len(x.maker.inputs) == 2 else None


@rule(P.add)
def _with_bias(g: Builder, node: Node, y: Value, _: Value) -> Value | None:
    bias, channels = unspread(node.inputs[1]), node.shape[1:2]
    padded = (1,) * (len(node.shape) - len(bias.shape)) + bias.shape
    if not y.maker or not _is_usual(node) or padded != (1, *channels) + (1,) * (len(node.shape) - 2):
        return None
    if factors := _product(y, "Conv") or _product(y, "ConvTranspose"):
        return g(y.maker.op, *factors, g.reshape(g[bias], channels), **y.maker.attributes)
    if len(node.shape) == 2 and (factors := _product(y, "MatMul")):
        a, b = factors
        turned = b.maker.inputs[0] if b.maker and b.maker.op == "Transpose" else None
        return g("Gemm", a, turned or b, g.reshape(g[bias], channels), transB=int(turned is not None))
    return None
