"""Our definitions of the few operators that PyTorch would take apart in a way that costs speed."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

aten = torch.ops.aten
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


def _random_key(x: Tensor) -> Tensor:
    return torch.randint(2**32, (2,), device=x.device)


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
    if not regular or mask is not None and mask.requires_grad:
        if mask is not None and mask.dtype == torch.bool:
            mask = torch.where(mask, q.new_zeros(()), -math.inf)
        options = {"scale": scale, "enable_gqa": enable_gqa}
        return aten._scaled_dot_product_attention_math(q, k, v, mask, dropout_p, is_causal, **options)[0]
    tensors = [x if x is None or x.ndim == 4 else x[(None,) * (4 - x.ndim)] for x in (q, k, v, mask)]
    drawn = _random_key(q) if dropout_p else None
    scale = int(q.shape[-1]) ** -0.5 if scale is None else scale
    mixed = torch.ops.froog.attention(*tensors, drawn, scale, is_causal, dropout_p)[0]
    return mixed if q.ndim == 4 else mixed[(0,) * (4 - q.ndim)]


def _dropout(x: Tensor, p: float, train: bool) -> Tensor:
    return torch.ops.froog.dropout(x, _random_key(x), p) if train and p else x


def _cross_entropy(
    x: Tensor,
    target: Tensor,
    weight: Any = None,
    reduction: int = 1,
    ignored: int = -100,
    smoothing: float = 0.0,
) -> Any:
    """Without the log-softmax, which is as large as the logits, and would be kept for the gradient."""
    if weight is not None or smoothing or x.ndim < 2 or x.itemsize < 4 or target.dtype != torch.int64:
        return NotImplemented
    counted, shifted = target != ignored, x - x.detach().amax(1, keepdim=True)
    picked = shifted.gather(1, torch.where(counted, target, 0).unsqueeze(1)).squeeze(1)
    losses = torch.where(counted, shifted.exp().sum(1).log() - picked, 0)
    return [losses, losses.sum() / counted.sum(), losses.sum()][reduction]


def _weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    return v * (g / torch.norm_except_dim(v, 2, dim))


def _or_usual(operator: Any, stand_in: Callable[..., Any], x: Tensor, *arguments: Any, **named: Any) -> Any:
    result = stand_in(x, *arguments, **named) if x.device.type in ("cpu", "cuda") else NotImplemented
    return operator._op_dk(_COMPOSITE, x, *arguments, **named) if result is NotImplemented else result


@contextlib.contextmanager
def in_place() -> Iterator[None]:
    """PyTorch defines these by others before any table of decompositions sees them."""
    stand_ins: dict[Any, Callable[..., Any]] = {
        aten.scaled_dot_product_attention.default: _attend,
        aten.dropout.default: _dropout,
        aten.cross_entropy_loss.default: _cross_entropy,
        aten._weight_norm.default: _weight_norm,
    }
    usual = {operator: operator.py_kernels for operator in stand_ins}
    try:
        for operator, stand_in in stand_ins.items():
            operator.py_kernels = {_COMPOSITE: functools.partial(_or_usual, operator, stand_in)}
            operator._dispatch_cache.clear()
        yield
    finally:
        for operator, kernels in usual.items():
            operator.py_kernels = kernels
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
    mask, need_weights, _, mask_type = rest[4:] + (None, True, True, None)[len(rest) - 4 :]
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

    for block, (weight, bias) in (attend, rest[7:9]), (feed, rest[9:11]):
        if norm_first:
            x = x + block(F.layer_norm(x, (width,), weight, bias, eps))
        else:
            x = F.layer_norm(x + block(x), (width,), weight, bias, eps)
    return x


DECOMPOSITIONS = {
    aten._native_multi_head_attention.default: _multi_head_attention,
    aten._transformer_encoder_layer_fwd.default: _encoder_layer,
}
