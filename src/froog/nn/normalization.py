"""Normalisation layers. All compute in at least float32."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from froog.composites import normalization as norms
from froog.core import primitives as P
from froog.core.dispatch import using
from froog.core.shapes import Shape
from froog.core.tensor import Tensor
from froog.functions.arguments import one_axis, wide
from froog.nn import init
from froog.nn._checks import Size, expect_shape, expect_spatial, floats, narrowed, view
from froog.nn.module import Module


def _fitted(
    name: str, what: str, value: Any, default: float, x: Tensor, given: Shape, shape: Shape
) -> Tensor:
    """A weight or bias of shape `given`, in the dtype of `x` and reshaped to broadcast against it."""
    if value is None:
        return x._filled(default, shape)
    value = value if isinstance(value, Tensor) else x._scalar(value)
    if value.shape != given:
        raise ValueError(f"{name}: the input needs a {what} of shape {given}, but it has {value.shape}")
    return view(value if value.dtype == x.dtype else value.astype(x.dtype), *shape)


def _affine(
    name: str, x: Tensor, weight: Any, bias: Any, given: Shape, shape: Shape
) -> tuple[Tensor, Tensor]:
    return _fitted(name, "weight", weight, 1, x, given, shape), _fitted(
        name, "bias", bias, 0, x, given, shape
    )


def batch_norm(
    x: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: Any = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each channel of (N, C, ...). Training updates the running statistics, (C,), in place.

    >>> F.batch_norm(froog.Tensor([[2], [6]]), None, None, training=True, eps=0).tolist()
    [[-1.0], [1.0]]
    """
    (source,) = floats("batch_norm", x)
    if source.ndim < 2:
        raise ValueError(f"batch_norm: the input must be (N, C, ...), not {source.shape}")
    x, channels = wide(source), source.shape[1:2]
    if not training:
        if running_mean is None or running_var is None:
            raise ValueError("batch_norm: without running statistics, training must be True")
        weight, bias = _affine("batch_norm", x, weight, bias, channels, channels)
        mean = _fitted("batch_norm", "running_mean", running_mean, 0, x, channels, channels)
        variance = _fitted("batch_norm", "running_var", running_var, 1, x, channels, channels)
        return norms.normalize_by(x, mean, variance, weight, bias, eps=float(eps)).astype(source.dtype)

    count = x.shape[0] * math.prod(x.shape[2:])
    if count == 1:
        raise ValueError(
            f"batch_norm: training needs more than one value for each channel, but the input is {x.shape}; "
            f"use a larger batch, or call eval()"
        )
    for running in running_mean, running_var:
        expect_shape("batch_norm", f"for an input of {x.shape}, running statistics", running, channels)
    weight, bias = _affine("batch_norm", x, weight, bias, channels, (1, *channels) + (1,) * (x.ndim - 2))
    if count == 0:  # such as a rank's share of a short last batch; it leaves the statistics alone
        return (x * weight + bias).astype(source.dtype)
    y, mean, variance = norms.normalize(x, weight, bias, axes=(0, *range(2, x.ndim)), eps=float(eps))
    _track(running_mean, running_var, mean, variance, count, momentum)
    return y.astype(source.dtype)


def instance_norm(
    x: Any,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each channel of each example in (N, C, ...). Any running statistics, (C,), are updated.

    >>> F.instance_norm(froog.Tensor([[[2, 6], [0, 2]]]), eps=0).tolist()
    [[[-1.0, 1.0], [-1.0, 1.0]]]
    """
    if not use_input_stats:
        return batch_norm(x, running_mean, running_var, weight, bias, eps=eps)
    (source,) = floats("instance_norm", x)
    x, channels, count = wide(source), source.shape[1:2], math.prod(source.shape[2:])
    if count < 2:
        raise ValueError(
            f"instance_norm: the input must be (N, C, ...) with several values in a channel, not {x.shape}"
        )
    for running in running_mean, running_var:
        expect_shape("instance_norm", f"for an input of {x.shape}, running statistics", running, channels)
    weight, bias = _affine("instance_norm", x, weight, bias, channels, (1, *channels) + (1,) * (x.ndim - 2))
    y, mean, variance = norms.normalize(x, weight, bias, axes=tuple(range(2, x.ndim)), eps=float(eps))
    if x.shape[0] and (running_mean is not None or running_var is not None):
        _track(running_mean, running_var, norms.mean(mean, (0,)), norms.mean(variance, (0,)), count, momentum)
    return y.astype(source.dtype)


def _track(
    running_mean: Any, running_var: Any, mean: Tensor, variance: Tensor, count: int, momentum: Any
) -> None:
    with using(recording=False):
        for running, seen in (running_mean, mean), (running_var, variance * (count / (count - 1))):
            if running is not None:
                running.assign(wide(running) * (1 - momentum) + view(seen, *running.shape) * momentum)


def _last_axes(name: str, x: Tensor, normalized_shape: Size) -> tuple[Shape, Shape, Shape]:
    """The normalised sizes, their axes, and the sizes with ones in front."""
    given = _as_shape(normalized_shape)
    lead = x.ndim - len(given)
    if not given or x.shape[-len(given) :] != given:
        raise ValueError(f"{name}: the input's shape {x.shape} must end in {given}")
    return given, tuple(range(lead, x.ndim)), (1,) * lead + given


def _as_shape(size: Any) -> Shape:
    return tuple(map(int, size)) if isinstance(size, (tuple, list)) else (int(size),)


def layer_norm(
    x: Any, normalized_shape: Size, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    """Give (..., *normalized_shape) mean 0 and variance 1 over its last axes, then scale and shift.

    >>> F.layer_norm(froog.Tensor([2, 6]), 2, eps=0).tolist()
    [-1.0, 1.0]
    """
    (source,) = floats("layer_norm", x)
    x = wide(source)
    given, axes, shape = _last_axes("layer_norm", x, normalized_shape)
    weight, bias = _affine("layer_norm", x, weight, bias, given, shape)
    return narrowed(norms.normalize(x, weight, bias, axes=axes, eps=float(eps))[0], source.dtype)


def group_norm(x: Any, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Tensor:
    """Normalise each group of channels of each example in (N, C, ...), then scale and shift by (C,).

    >>> F.group_norm(froog.Tensor([[2, 6, 0, 2]]), 2, eps=0).tolist()
    [[-1.0, 1.0, -1.0, 1.0]]
    """
    (source,) = floats("group_norm", x)
    if source.ndim < 2 or num_groups < 1 or source.shape[1] % num_groups:
        raise ValueError(
            f"group_norm: input {source.shape} must be (N, C, ...), with {num_groups} dividing C"
        )
    x, channels, axes = wide(source), source.shape[1], tuple(range(2, source.ndim))
    weight, bias = _affine("group_norm", x, weight, bias, (channels,), (1, channels) + (1,) * len(axes))
    y = norms.normalize(x, weight, bias, axes=axes, eps=float(eps), groups=num_groups)[0]
    return narrowed(y, source.dtype)


def rms_norm(x: Any, normalized_shape: Size, weight: Any = None, eps: float | None = None) -> Tensor:
    """Divide (..., *normalized_shape) by its root mean square over the last axes, then scale.

    >>> F.rms_norm(froog.Tensor([2, -2]), 2, eps=0).tolist()
    [1.0, -1.0]
    """
    (source,) = floats("rms_norm", x)
    x = wide(source)
    given, axes, shape = _last_axes("rms_norm", x, normalized_shape)
    y = x * (1 / P.sqrt(norms.mean(x * x, axes) + (float(np.finfo(x.dtype).eps) if eps is None else eps)))
    if weight is not None:
        y = y * _fitted("rms_norm", "weight", weight, 1, x, given, shape)
    return narrowed(y, source.dtype)


def _norm(x: Tensor, p: float, axis: int, eps: float) -> Tensor:
    """The p-norm, but at least `eps`, with a gradient that is finite at zero."""
    if p == math.inf:
        return P.maximum(P.max(P.absolute(x), axes=(axis,)), x._scalar(eps))
    total = P.sum(x * x if p == 2 else P.absolute(x) ** p, axes=(axis,))
    safe = P.where(total == 0, x._scalar(1), total)
    return P.maximum(P.where(total == 0, total, P.sqrt(safe) if p == 2 else safe ** (1 / p)), x._scalar(eps))


def normalize(x: Any, p: float = 2.0, dim: int = 1, eps: float = 1e-12) -> Tensor:
    """Scale the vectors along `dim` of any shape to a p-norm of 1.

    >>> F.normalize(froog.Tensor([[0, 5]])).tolist()
    [[0.0, 1.0]]
    """
    (x,) = floats("normalize", x)
    return narrowed(wide(x) / _norm(wide(x), p, one_axis("normalize", dim, x.ndim), eps), x.dtype)


def cosine_similarity(x1: Any, x2: Any, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine between vectors along `dim`, which the result lacks: two (N, D) give (N,).

    >>> F.cosine_similarity(froog.Tensor([[0, 5]]), froog.Tensor([[0, -2]])).tolist()
    [-1.0]
    """
    a, b = floats("cosine_similarity", x1, x2)
    shape = (a * b).shape
    a, b = (normalize(P.broadcast(x, shape=shape), 2, dim, eps) for x in (a, b))
    axis = one_axis("cosine_similarity", dim, a.ndim)
    return view(P.sum(a * b, axes=(axis,)), *shape[:axis], *shape[axis + 1 :])


class _BatchNorm(Module):
    _ranks: Shape = (4,)
    running_mean: Any
    running_var: Any
    num_batches_tracked: Any

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        self.weight = init._parameter(num_features, value=1) if affine else None
        self.bias = init._parameter(num_features) if affine else None
        for name, start in (
            ("running_mean", np.zeros(num_features, np.float32)),
            ("running_var", np.ones(num_features, np.float32)),
            ("num_batches_tracked", np.zeros((), np.int64)),
        ):
            self.register_buffer(name, start if track_running_stats else None)

    def forward(self, x: Any) -> Tensor:
        if len(x.shape) not in self._ranks or x.shape[1] != self.num_features:
            ranks = " or ".join(map(str, self._ranks))
            raise ValueError(
                f"{type(self).__name__}: the input must be (N, {self.num_features}, ...) with {ranks} axes, "
                f"not {x.shape}"
            )
        tracks = self.training and self.track_running_stats
        momentum: Any = self.momentum
        if momentum is None:  # the plain average of all batches
            momentum = 1 / (self.num_batches_tracked + 1) if tracks else 0
        mean, var = (self.running_mean, self.running_var) if tracks or not self.training else (None, None)
        y = batch_norm(
            x, mean, var, self.weight, self.bias, self.training or mean is None, momentum, self.eps
        )
        if tracks:
            self.num_batches_tracked.assign(self.num_batches_tracked + 1)
        return y


class BatchNorm1d(_BatchNorm):
    """Normalises each channel of (N, C) or (N, C, L) over the batch.

    >>> nn.BatchNorm1d(1, eps=0)(froog.Tensor([[2], [6]])).tolist()
    [[-1.0], [1.0]]
    """

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Normalises each channel of (N, C, H, W) over the batch; after `eval()`, by its running statistics.

    >>> nn.BatchNorm2d(3)(froog.ones((2, 3, 4, 4))).shape
    (2, 3, 4, 4)
    """


class BatchNorm3d(_BatchNorm):
    """Normalises each channel of (N, C, D, H, W) over the batch; after `eval()`, by its running statistics.

    >>> nn.BatchNorm3d(3)(froog.ones((1, 3, 4, 8, 8))).shape
    (1, 3, 4, 8, 8)
    """

    _ranks = (5,)


class BatchNorm2D(_BatchNorm):
    """froog 0.5's batch norm for (N, size, H, W). It starts in inference mode.

    >>> nn.BatchNorm2D(3).training
    False
    """

    def __init__(self, size: int, eps: float = 0.001) -> None:
        super().__init__(size, eps)
        self.size, self.training = size, False
        self.register_buffer("num_batches_tracked", np.zeros(1, np.int64))  # 0.5 programs write .data[:]


class _InstanceNorm(_BatchNorm):
    _rank = 2

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats)

    def forward(self, x: Any) -> Tensor:
        (x,) = floats(type(self).__name__, x)
        expect_spatial(type(self).__name__, x, self._rank)
        batch = x if x.ndim == self._rank + 2 else view(x, 1, *x.shape)
        state = self.running_mean, self.running_var, self.weight, self.bias
        uses_input = self.training or not self.track_running_stats
        return view(instance_norm(batch, *state, uses_input, self.momentum or 0, self.eps), *x.shape)


class InstanceNorm1d(_InstanceNorm):
    """Normalises each channel of each example in (N, C, L).

    >>> nn.InstanceNorm1d(3)(froog.ones((2, 3, 4))).shape
    (2, 3, 4)
    """

    _rank = 1


class InstanceNorm2d(_InstanceNorm):
    """Normalises each channel of each example in (N, C, H, W).

    >>> nn.InstanceNorm2d(3)(froog.ones((2, 3, 4, 4))).shape
    (2, 3, 4, 4)
    """

    _rank = 2


class InstanceNorm3d(_InstanceNorm):
    """Normalises each channel of each example in (N, C, D, H, W).

    >>> nn.InstanceNorm3d(3)(froog.ones((2, 3, 4, 4, 4))).shape
    (2, 3, 4, 4, 4)
    """

    _rank = 3


class LayerNorm(Module):
    """Normalises (..., *normalized_shape) over its last axes.

    >>> nn.LayerNorm(2, eps=0)(froog.Tensor([2, 6])).tolist()
    [-1.0, 1.0]
    """

    def __init__(
        self, normalized_shape: Size, eps: float = 1e-5, elementwise_affine: bool = True, bias: bool = True
    ) -> None:
        self.normalized_shape, self.eps = _as_shape(normalized_shape), eps
        self.elementwise_affine = elementwise_affine
        self.weight = init._parameter(*self.normalized_shape, value=1) if elementwise_affine else None
        self.bias = init._parameter(*self.normalized_shape) if elementwise_affine and bias else None

    def forward(self, x: Any) -> Tensor:
        return layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


class GroupNorm(Module):
    """Normalises groups of channels in each example of (N, num_channels, ...).

    >>> nn.GroupNorm(2, 6)(froog.ones((1, 6, 4, 4))).shape
    (1, 6, 4, 4)
    """

    def __init__(self, num_groups: int, num_channels: int, eps: float = 1e-5, affine: bool = True) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ValueError(f"GroupNorm: {num_groups} groups must divide {num_channels} channels")
        self.num_groups, self.num_channels, self.eps, self.affine = num_groups, num_channels, eps, affine
        self.weight = init._parameter(num_channels, value=1) if affine else None
        self.bias = init._parameter(num_channels) if affine else None

    def forward(self, x: Any) -> Tensor:
        return group_norm(x, self.num_groups, self.weight, self.bias, self.eps)


class RMSNorm(Module):
    """Divides (..., *normalized_shape) by its root mean square over the last axes.

    >>> nn.RMSNorm(2, eps=0)(froog.Tensor([2, -2])).tolist()
    [1.0, -1.0]
    """

    def __init__(
        self, normalized_shape: Size, eps: float | None = None, elementwise_affine: bool = True
    ) -> None:
        self.normalized_shape, self.eps = _as_shape(normalized_shape), eps
        self.elementwise_affine = elementwise_affine
        self.weight = init._parameter(*self.normalized_shape, value=1) if elementwise_affine else None

    def forward(self, x: Any) -> Tensor:
        return rms_norm(x, self.normalized_shape, self.weight, self.eps)
