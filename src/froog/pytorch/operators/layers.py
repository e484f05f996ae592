"""Convolutions, norms and pooling, which stay whole so that they reach froog's own kernels."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import froog
from froog import Tensor
from froog.composites import normalization as norms
from froog.composites import pooling
from froog.core.shapes import Shape
from froog.functions.arguments import wide
from froog.nn import functional as F
from froog.nn.pooling import _avg_pool, _window
from froog.pytorch.operators.arithmetic import backward_of


def _sizes(values: Sequence[int]) -> Any:
    """A list of one size stands for every axis, and an empty one for the default."""
    return tuple(values) if len(values) > 1 else values[0] if values else None


def _convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
    stride, padding, dilation, transposed, extra, groups = geometry
    name = f"conv{'_transpose' * transposed}{weight.ndim - 2}d"
    if not hasattr(F, name):
        raise NotImplementedError(name)
    options = {"output_padding": _sizes(extra)} if transposed else {}
    options |= {"dilation": _sizes(dilation), "groups": groups}
    return getattr(F, name)(x, weight, bias, _sizes(stride), _sizes(padding), **options)


def _convolution_backward(g: Tensor, x: Tensor, weight: Tensor, _: Any, *rest: Any) -> list[Tensor]:
    pullback = froog.vjp(lambda x, weight: _convolution(x, weight, None, *rest[:-1]), x, weight)[1]
    return [*pullback(g), froog.sum(wide(g), (0, *range(2, g.ndim)))]


def _shaped(weight: Tensor | None, default: float, x: Tensor, shape: Shape) -> Tensor:
    return x._filled(default, shape) if weight is None else weight.astype(x.dtype).reshape(shape)


def _normalize(x: Tensor, weight: Any, bias: Any, shape: Shape, **how: Any) -> list[Tensor]:
    """The result, the mean and the variance. `shape` is the weight's, against `x`."""
    x = wide(x)
    return [*norms.normalize(x, _shaped(weight, 1, x, shape), _shaped(bias, 0, x, shape), **how)]


def _normalize_backward(
    g: Tensor, x: Tensor, weight: Any, mean: Tensor, scale: Tensor, shape: Shape, axes: Shape, groups: int = 0
) -> Any:
    """PyTorch keeps the scale, 1 / sqrt(variance + eps), where we keep the variance."""
    x, scale = wide(x), wide(scale)
    given = x, _shaped(weight, 1, x, shape), wide(mean), 1 / (scale * scale), wide(g)
    return norms.normalize_backward(*given, axes=axes, eps=0.0, groups=groups)


def _last_axes(x: Tensor, sizes: Sequence[int]) -> dict[str, Any]:
    lead = x.ndim - len(sizes)
    return {"shape": (1,) * lead + tuple(sizes), "axes": tuple(range(lead, x.ndim))}


def _layer_norm(x: Tensor, sizes: Sequence[int], weight: Any, bias: Any, eps: float) -> list[Tensor]:
    y, mean, variance = _normalize(x, weight, bias, **_last_axes(x, sizes), eps=eps)
    return [y, mean, froog.rsqrt(variance + eps)]


def _layer_norm_backward(g: Tensor, x: Tensor, sizes: Sequence[int], *saved: Any) -> list[Tensor]:
    mean, scale, weight, *_ = saved
    to_x, *others = _normalize_backward(g, x, weight, mean, scale, **_last_axes(x, sizes))
    return [to_x, *(other.reshape(tuple(sizes)) for other in others)]


def _channels(x: Tensor, *batch: int) -> dict[str, Any]:
    return {"shape": (1, x.shape[1]) + (1,) * (x.ndim - 2), "axes": (*batch, *range(2, x.ndim))}


def _group_norm(x: Tensor, weight: Any, bias: Any, batch: int, channels: int, *rest: Any) -> list[Tensor]:
    _, groups, eps = rest
    y, *moments = _normalize(x, weight, bias, **_channels(x), eps=eps, groups=groups)
    mean, variance = (moment.reshape((batch, channels))[:, :: channels // groups] for moment in moments)
    return [y, mean, froog.rsqrt(variance + eps)]


def _group_norm_backward(g: Tensor, x: Tensor, mean: Tensor, scale: Tensor, weight: Any, *rest: Any) -> Any:
    batch, channels, _, groups, _ = rest
    shape = (batch, channels) + (1,) * (x.ndim - 2)
    mean, scale = (froog.repeat(moment, channels // groups, 1).reshape(shape) for moment in (mean, scale))
    to_x, *others = _normalize_backward(g, x, weight, mean, scale, **_channels(x), groups=groups)
    return [to_x, *map(froog.flatten, others)]


def _batch_norm(x: Tensor, weight: Any, bias: Any, *rest: Any) -> list[Any]:
    """The result, the batch's mean and scale, and the new running mean and variance."""
    *running, training, momentum, eps = rest
    if not training:  # then the gradient reads the running statistics, and CUDA alone saves any
        saved = running if x.device != "cpu" else [running[0][:0]] * 2
        return [F.batch_norm(x, running[0], running[1], weight, bias, eps=eps), *saved, *running]
    y, *moments = _normalize(x, weight, bias, **_channels(x, 0), eps=eps)
    (mean, variance), count = map(froog.flatten, moments), x.size // x.shape[1]
    seen = mean, variance * (count / max(count - 1, 1))
    running = [wide(old) * (1 - momentum) + new * momentum for old, new in zip(running, seen)]
    return [y, mean, froog.rsqrt(variance + eps), *running]


def _batch_norm_backward(g: Tensor, x: Tensor, weight: Any, *rest: Any) -> list[Tensor]:
    *running, mean, scale, training, eps, _ = rest
    where = _channels(x, 0)
    if training:
        moments = (moment.reshape(where["shape"]) for moment in (mean, scale))
        to_x, *others = _normalize_backward(g, x, weight, *moments, **where)
        return [to_x, *map(froog.flatten, others)]
    x = wide(x)
    weight, bias = (_shaped(value, 1, x, x.shape[1:2]) for value in (weight, None))
    pullback = froog.vjp(lambda *given: _batch_norm(*given, *running, False, 0, eps)[0], x, weight, bias)[1]
    return list(pullback(wide(g)))


def _max_pool(rank: int, x: Tensor, *window: Any) -> list[Tensor]:
    """The largest values, and where in the flattened picture each one lies."""
    kernel, stride, padding, dilation = map(_sizes, window[:4])
    how = _window("max_pool", rank, x, kernel, stride, padding, dilation, window[4])
    best, winners = pooling.max_pool(x, **how)
    places: Any = 0
    for i, axis in enumerate(range(-rank, 0)):
        starts = froog.arange(best.shape[axis], device=x.device) * how["stride"][i] - how["padding"][i][0]
        tap = winners // math.prod(how["size"][i + 1 :]) % how["size"][i]
        places = (
            places * x.shape[axis] + starts.reshape((-1,) + (1,) * (-axis - 1)) + tap * how["dilation"][i]
        )
    return [best, places]


def _average_pool(rank: int, x: Tensor, *window: Any) -> Tensor:
    *sizes, ceil_mode, count_padding, divisor = window
    if divisor is not None:
        raise NotImplementedError("divisor_override")
    kernel, stride, padding = map(_sizes, sizes)
    return _avg_pool(rank, x, kernel, stride, padding, ceil_mode, count_padding)


def _adaptive_pool_backward(g: Tensor, x: Tensor) -> Tensor:
    return backward_of(F.adaptive_avg_pool2d)(g, x, g.shape[-2:])


OPERATORS: dict[str, Callable[..., Any]] = {
    "convolution": _convolution,
    "convolution_backward": _convolution_backward,
    "native_layer_norm": _layer_norm,
    "native_layer_norm_backward": _layer_norm_backward,
    "native_group_norm": _group_norm,
    "native_group_norm_backward": _group_norm_backward,
    "_native_batch_norm_legit_functional _native_batch_norm_legit.no_stats": _batch_norm,
    "_native_batch_norm_legit_no_training": lambda *given: _batch_norm(*given[:5], False, *given[5:]),
    "native_batch_norm_backward": _batch_norm_backward,
    "max_pool2d_with_indices": functools.partial(_max_pool, 2),
    "max_pool3d_with_indices": functools.partial(_max_pool, 3),
    "max_pool2d_with_indices_backward": backward_of(lambda *given: _max_pool(2, *given[:-1])[0]),
    "max_pool3d_with_indices_backward": backward_of(lambda *given: _max_pool(3, *given[:-1])[0]),
    "avg_pool2d": functools.partial(_average_pool, 2),
    "avg_pool3d": functools.partial(_average_pool, 3),
    "avg_pool2d_backward": backward_of(functools.partial(_average_pool, 2)),
    "avg_pool3d_backward": backward_of(functools.partial(_average_pool, 3)),
    "_adaptive_avg_pool2d": lambda x, size: F.adaptive_avg_pool2d(x, tuple(size)),
    "_adaptive_avg_pool2d_backward": _adaptive_pool_backward,
}
