"""Attention as one operator of our own. Left to itself, PyTorch would pick a kernel, or spell it out."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

import froog
from froog.composites import attention as composites
from froog.functions.arguments import wide

aten = torch.ops.aten
_REST = "Tensor? mask, Tensor? key, float scale, bool causal, float dropout) -> (Tensor, Tensor, Tensor)"
_library = torch.library.Library("froog", "DEF")
_library.define(f"attention(Tensor q, Tensor k, Tensor v, {_REST}")
_library.define(
    "attention_backward(Tensor q, Tensor k, Tensor v, Tensor mixed, Tensor peak, Tensor log_total, "
    f"Tensor g, {_REST}"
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


def _define(name: str, composite: Callable[..., Any], shapes: Callable[..., Any]) -> Callable[..., Any]:
    operator = _on_composite(composite)

    def alone(*arguments: Any) -> Any:
        """For a graph that PyTorch runs itself, such as a branch of `torch.cond`."""
        given = [froog.from_dlpack(x.detach()) if isinstance(x, Tensor) else x for x in arguments]
        return tuple(x.copy_(torch.from_dlpack(y)) for x, y in zip(shapes(*arguments), operator(*given)))

    _library.impl(name, alone, "CompositeExplicitAutograd")
    torch.library.register_fake(f"froog::{name}", shapes, lib=_library)
    return operator


OPERATORS = {
    "attention": _define("attention", composites.attention, _forward_shapes),
    "attention_backward": _define("attention_backward", composites.attention_backward, _backward_shapes),
}


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.mark_non_differentiable(*output[1:])
    ctx.save_for_backward(*inputs[:3], *output, *inputs[3:5])
    ctx.options = inputs[5:]


def _gradient(ctx: Any, g: Tensor, *unused: Any) -> Any:
    *tensors, mask, key = ctx.saved_tensors
    return *torch.ops.froog.attention_backward(*tensors, g, mask, key, *ctx.options), *[None] * 5


torch.library.register_autograd("froog::attention", _gradient, setup_context=_save, lib=_library)


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    q, k, v, mask = query, key, value, attn_mask
    shared = -3 if enable_gqa else -2
    regular = q.ndim == k.ndim <= 4 and k.shape[:-1] == v.shape[:-1] and q.shape[:shared] == k.shape[:shared]
    if not regular or q.device.type not in ("cpu", "cuda") or mask is not None and mask.requires_grad:
        if mask is not None and mask.dtype == torch.bool:
            mask = torch.where(mask, q.new_zeros(()), -math.inf)
        options = {"scale": scale, "enable_gqa": enable_gqa}
        return aten._scaled_dot_product_attention_math(q, k, v, mask, dropout_p, is_causal, **options)[0]
    tensors = [x if x is None or x.ndim == 4 else x[(None,) * (4 - x.ndim)] for x in (q, k, v, mask)]
    drawn = torch.randint(2**32, (2,), device=q.device) if dropout_p else None
    scale = int(q.shape[-1]) ** -0.5 if scale is None else scale
    mixed = torch.ops.froog.attention(*tensors, drawn, scale, is_causal, dropout_p)[0]
    return mixed if q.ndim == 4 else mixed[(0,) * (4 - q.ndim)]


@contextlib.contextmanager
def kept_whole() -> Iterator[None]:
    """PyTorch takes attention apart before any table of decompositions sees it, so we stand in meanwhile."""
    operator = aten.scaled_dot_product_attention.default
    usual = dict(operator.py_kernels)
    try:
        operator.py_kernels[torch._C.DispatchKey.CompositeImplicitAutograd] = _attend
        operator._dispatch_cache.clear()
        yield
    finally:
        operator.py_kernels = usual
        operator._dispatch_cache.clear()


# In inference, `nn.MultiheadAttention` and `nn.TransformerEncoderLayer` each run as one native operator.


def _self_attention(
    x: Tensor, heads: int, weights: Any, mask: Tensor | None, mask_type: int | None
) -> Tensor:
    q, k, v = F.linear(x, *weights[:2]).unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    if mask is not None:  # anything but 0 hides a key; type 1 is a mask of padding
        mask = (mask[:, None, None] if mask_type == 1 else mask) == 0
    return F.linear(_attend(q, k, v, mask).transpose(1, 2).flatten(2), *weights[2:])


def _multi_head_attention(q: Tensor, k: Tensor, v: Tensor, width: int, heads: int, *rest: Any) -> Any:
    mask, need_weights, _, mask_type = *rest[4:], *(None, True, True, None)[len(rest) - 4 :]
    if need_weights or q is not k or k is not v:
        return NotImplemented
    return _self_attention(q, heads, rest[:4], mask, mask_type), q.new_empty(0)


def _encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    use_gelu, norm_first, eps = rest[4:7]
    mask, mask_type = (*rest[15:], None, None)[:2]

    def attend(x: Tensor) -> Tensor:
        return _self_attention(x, heads, rest[:4], mask, mask_type)

    def feed(x: Tensor) -> Tensor:
        return F.linear((F.gelu if use_gelu else F.relu)(F.linear(x, *rest[11:13])), *rest[13:15])

    for block, norm in (attend, rest[7:9]), (feed, rest[9:11]):
        if norm_first:
            x = x + block(F.layer_norm(x, (width,), *norm, eps))
        else:
            x = F.layer_norm(x + block(x), (width,), *norm, eps)
    return x


DECOMPOSITIONS = {
    aten._native_multi_head_attention.default: _multi_head_attention,
    aten._transformer_encoder_layer_fwd.default: _encoder_layer,
}
