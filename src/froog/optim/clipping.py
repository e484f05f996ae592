"""Bounding gradients between `backward` and `step`."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from froog.core import dtypes
from froog.core import primitives as P
from froog.core.dispatch import using
from froog.core.tensor import Tensor
from froog.optim.optimizer import has_fresh_gradient


def _gradients(parameters: Tensor | Iterable[Tensor]) -> dict[Tensor, Any]:
    """The gradients that a step would use."""
    parameters = [parameters] if isinstance(parameters, Tensor) else parameters
    return {parameter: parameter.grad for parameter in parameters if has_fresh_gradient(parameter)}


def clip_grad_norm(parameters: Tensor | Iterable[Tensor], max_norm: float, norm_type: float = 2.0) -> Tensor:
    """Scale gradients of any shape so that their joint norm is at most `max_norm`. Returns the old norm, ().

    >>> w = froog.Tensor([0.0, 0.0])
    >>> w.grad = [3.0, 4.0]
    >>> optim.clip_grad_norm([w], 1.0).item(), [round(g, 3) for g in w.grad.tolist()]
    (5.0, [0.6, 0.8])
    """
    if not norm_type > 0 or isinstance(max_norm, (int, float)) and not max_norm >= 0:
        raise ValueError(
            f"clip_grad_norm: max_norm, {max_norm}, and norm_type, {norm_type}, must be positive"
        )
    gradients = {parameter: g for parameter, g in _gradients(parameters).items() if g.size}
    if not gradients:
        return Tensor(0.0, requires_grad=False)
    device = next(iter(gradients)).device
    dtype = "float64" if any(g.dtype in dtypes.SINGLE for g in gradients.values()) else "float32"
    reduce = P.max if norm_type == math.inf else P.sum

    def part(g: Tensor) -> Tensor:
        g = (abs(g) if dtypes.is_complex(g.dtype) else g).astype(dtype)
        if norm_type == 2:
            g = g * g
        else:
            g = P.absolute(g) if norm_type == math.inf else P.absolute(g) ** norm_type
        return P.reshape(reduce(g, axes=tuple(range(g.ndim))) if g.ndim else g, shape=(1,)).to(device)

    with using(recording=False):
        total = P.reshape(reduce(P.concat(*map(part, gradients.values()), axis=0), axes=(0,)), shape=())
        norm = (
            P.sqrt(total) if norm_type == 2 else total if norm_type == math.inf else total ** (1 / norm_type)
        )
        scale = P.minimum(norm._scalar(max_norm) / (norm + 1e-6), norm._scalar(1))
        for parameter, g in gradients.items():
            parameter.grad = (g.astype(dtypes.promote(g.dtype, scale.dtype)) * scale.to(g.device)).astype(
                g.dtype
            )
    return norm


def clip_grad_value(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Keep each element of gradients of any shape within plus or minus `clip_value`.

    >>> w = froog.Tensor([0.0, 0.0])
    >>> w.grad = [3.0, -0.5]
    >>> optim.clip_grad_value([w], 1.0)
    >>> w.grad.tolist()
    [1.0, -0.5]
    """
    if isinstance(clip_value, (int, float)) and not clip_value >= 0:
        raise ValueError(f"clip_grad_value: clip_value must be at least 0, not {clip_value}")
    with using(recording=False):
        for parameter, g in _gradients(parameters).items():
            parameter.grad = P.minimum(P.maximum(g, -g._scalar(clip_value)), g._scalar(clip_value))
