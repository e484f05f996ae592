"""Attention and dropout as operators of our own in PyTorch's graphs. `stand_ins` puts them there."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

import froog
from froog.composites import attention as composites
from froog.functions.arguments import wide

_REST = "Tensor? mask, Tensor? key, float scale, bool causal, float dropout) -> (Tensor, Tensor, Tensor)"
_library = torch.library.Library("froog", "DEF")
_library.define(f"attention(Tensor q, Tensor k, Tensor v, {_REST}")
_library.define(
    "attention_backward(Tensor q, Tensor k, Tensor v, Tensor mixed, Tensor peak, Tensor log_total, "
    f"Tensor g, {_REST}"
)
_library.define("dropout(Tensor x, Tensor key, float p) -> Tensor")


def _dropout(x: froog.Tensor, key: froog.Tensor, p: float) -> froog.Tensor:
    rows = wide(x).reshape((1, 1, math.prod(x.shape[:-1]), math.prod(x.shape[-1:])))
    return composites.dropped(rows, composites.Rules(1.0, dropout=p, key=key.astype(froog.uint32))).reshape(
        x.shape
    )


def _on_composite(composite: Callable[..., Any]) -> Callable[..., Any]:
    def operator(*arguments: Any) -> Any:
        *tensors, mask, key, scale, causal, dropout = arguments
        extras = {}
        if mask is not None:
            extras["mask"] = mask if mask.dtype == froog.bool else wide(mask)
        if key is not None:
            extras["key"] = key.astype(froog.uint32)
        options = {"scale": scale, "causal": causal, "window": 0, "dropout": dropout}
        return composite(*tensors, *extras.values(), given=tuple(extras), **options)

    return operator


def _forward_shapes(q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    # The strides that eager PyTorch would give, since the model may go on with `view`.
    spelled_out = q.shape[-1] != v.shape[-1] or rest[-1] and q.device.type == "cpu"
    mixed = q.new_empty((*q.shape[:-1], v.shape[-1])) if spelled_out else torch.empty_like(q)
    dtype = torch.promote_types(q.dtype, torch.float32)
    return mixed, *(q.new_empty((*q.shape[:-1], 1), dtype=dtype) for _ in range(2))


def _backward_shapes(q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    return tuple(torch.empty_like(x) for x in (q, k, v))


def _define(name: str, operator: Callable[..., Any], shapes: Callable[..., Any]) -> Callable[..., Any]:
    def alone(*arguments: Any) -> Any:
        """For a graph that PyTorch runs itself, such as a branch of `torch.cond`."""
        given = [froog.from_dlpack(x.detach()) if isinstance(x, Tensor) else x for x in arguments]
        return tree_map(lambda x, y: x.copy_(torch.from_dlpack(y)), shapes(*arguments), operator(*given))

    _library.impl(name, alone, "CompositeExplicitAutograd")
    torch.library.register_fake(f"froog::{name}", shapes, lib=_library)
    return operator


OPERATORS = {
    "attention": _define("attention", _on_composite(composites.attention), _forward_shapes),
    "attention_backward": _define(
        "attention_backward", _on_composite(composites.attention_backward), _backward_shapes
    ),
    "dropout": _define("dropout", _dropout, lambda x, key, p: torch.empty_like(x)),
}


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.mark_non_differentiable(*output[1:])
    ctx.save_for_backward(*inputs[:3], *output, *inputs[3:5])
    ctx.options = inputs[5:]


def _gradient(ctx: Any, g: Tensor, *unused: Any) -> Any:
    *tensors, mask, key = ctx.saved_tensors
    return *torch.ops.froog.attention_backward(*tensors, g, mask, key, *ctx.options), *[None] * 5


def _save_key(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.p = inputs[2]


def _dropout_gradient(ctx: Any, g: Tensor) -> Any:
    """The same draw again, which costs less than to store it."""
    return torch.ops.froog.dropout(g, *ctx.saved_tensors, ctx.p), None, None


torch.library.register_autograd("froog::attention", _gradient, setup_context=_save, lib=_library)
torch.library.register_autograd("froog::dropout", _dropout_gradient, setup_context=_save_key, lib=_library)
