"""Attention, and the transformer layers built on it."""

from __future__ import annotations

import copy
import functools
import math
import numbers
import operator
from collections.abc import Callable
from typing import Any

from froog import random
from froog.composites.attention import Rules, attention, attention_weights
from froog.core import dtypes, shapes
from froog.core import primitives as P
from froog.core.shapes import Shape
from froog.core.tensor import Tensor
from froog.functions.arguments import reshaped, spread
from froog.functions.manipulation import split
from froog.nn import activations, init
from froog.nn._checks import expect_shape, floats, lowered, one_of, probability, tensor_like, view
from froog.nn.basic import Dropout, Linear, linear
from froog.nn.containers import ModuleList
from froog.nn.module import Module
from froog.nn.normalization import LayerNorm

_FARTHEST = 2**30  # positions are int32, and two of them are added


def _repeat_heads(x: Tensor, heads: int) -> Tensor:
    *lead, few, length, width = x.shape
    copies = spread(view(x, *lead, few, 1, length, width), (*lead, few, heads // few, length, width))
    return view(copies, *lead, heads, length, width)


def _checked_mask(name: str, mask: Tensor, q: Tensor, shape: Shape) -> Tensor:
    """Booleans, or floats as wide as the scores."""
    if dtypes.category(mask.dtype) == 1:
        raise TypeError(f"{name}: a mask must be boolean or float, not {mask.dtype}; use astype(froog.bool)")
    if shapes.common(name, mask.shape, shape) != shape:
        raise ValueError(f"{name}: a mask of shape {mask.shape} does not fit scores of shape {shape}")
    mask = mask if mask.dtype == dtypes.boolean else mask.astype(dtypes.promote(q.dtype, dtypes.float32))
    return view(mask, *(1,) * (len(shape) - mask.ndim), *mask.shape)


def _per_example(name: str, what: str, value: Any, q: Tensor) -> Tensor:
    """One integer, or one for each example, as int32 with as many axes as `q`."""
    value = tensor_like(value, q)
    if value.dtype.kind not in "iu":
        raise TypeError(f"{name}: {what} must be integers, not {value.dtype}; use froog.asarray or astype")
    if value.shape not in ((), (1,), q.shape[:1]):
        raise ValueError(
            f"{name}: {what} must be one number, or one for each of {q.shape[0]} examples, not {value.shape}"
        )
    return view(value.astype(dtypes.int32), value.size, *(1,) * (q.ndim - 1))


def _with_heads(name: str, q: Tensor, k: Tensor, v: Tensor, grouped: bool) -> tuple[Tensor, Tensor, Tensor]:
    """All three with the same axes before the heads, at least one. Keys and values keep their fewer heads."""
    if grouped:
        if any(not x.shape[-3] or q.shape[-3] % x.shape[-3] for x in (k, v)):
            raise ValueError(f"{name}: the heads of key {k.shape} and value must divide those of {q.shape}")
        k, v = (_repeat_heads(x, math.lcm(k.shape[-3], v.shape[-3])) for x in (k, v))
        heads, key_heads = q.shape[-3], k.shape[-3]
    else:
        heads = math.prod(shapes.common(name, q.shape[:-2], k.shape[:-2], v.shape[:-2])[-1:])
        key_heads = math.prod(shapes.common(name, k.shape[-3:-2], v.shape[-3:-2]))
    batch = shapes.common(name, (1,), q.shape[:-3], k.shape[:-3], v.shape[:-3])
    k, v = (spread(x, (*batch, key_heads, *x.shape[-2:])) for x in (k, v))
    return spread(q, (*batch, heads, *q.shape[-2:])), k, v


def _one_batch_axis(x: Tensor, batch: Shape) -> Tensor:
    if math.prod(x.shape[:-3]) == 1:
        return view(x, 1, *x.shape[-3:])
    return view(spread(x, batch + x.shape[-3:]), math.prod(batch), *x.shape[-3:])


def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
    window: int | None = None,
    query_offset: Any = 0,
    key_length: Any = None,
) -> Tensor:
    """Queries (..., L, D), keys (..., S, D) and values (..., S, E) give (..., L, E).

    `attn_mask` broadcasts to (..., L, S): True where a query may look, or floats to add to the scores.
    With `enable_gqa`, keys and values may have fewer heads (axis -3) than the queries.

    Query `i` stands at key `query_offset + i`. With `is_causal` it sees no later key, and with `window`
    only those that are nearer than that. Only the first `key_length` keys count. The offset and the length
    may be integer tensors, also with a value for each example: one compiled program then serves them all.

    >>> x = froog.Tensor([[0], [4]])
    >>> F.scaled_dot_product_attention(x * 0, x, x, is_causal=True).tolist()
    [[0.0], [2.0]]
    >>> F.scaled_dot_product_attention(x[:1], x, x, is_causal=True, query_offset=1, window=1).tolist()
    [[4.0]]
    """
    name = "scaled_dot_product_attention"
    q, k, v = lowered(name, query, key, value)
    if (
        min(q.ndim, k.ndim, v.ndim) < 2 + enable_gqa
        or q.shape[-1] != k.shape[-1]
        or k.shape[-2] != v.shape[-2]
    ):
        raise ValueError(
            f"{name}: query {q.shape}, key {k.shape} and value {v.shape} must be "
            f"(..., L, D), (..., S, D) and (..., S, E)"
        )
    if window is not None and not (isinstance(window, numbers.Integral) and int(window) > 0):
        raise ValueError(f"{name}: window must be a whole number of keys, at least 1, or None: {window!r}")
    rank = max(q.ndim, k.ndim, v.ndim)
    q, k, v = _with_heads(name, q, k, v, enable_gqa)
    shape, extras = (*q.shape[-rank:-1], v.shape[-1]), {}
    if attn_mask is not None:
        mask = _checked_mask(name, tensor_like(attn_mask, q), q, (*shape[:-1], k.shape[-2]))
        extras["mask"] = view(mask, *(1,) * (q.ndim - rank), *mask.shape)
    if rank == 3 and not enable_gqa:  # the first axis is one of examples, not of heads
        k, v = (spread(x, q.shape[:2] + x.shape[2:]) for x in (k, v))
        q, k, v, *masks = (view(x, x.shape[1], 1, *x.shape[2:]) for x in (q, k, v, *extras.values()))
        extras = dict(zip(extras, masks))
    if type(query_offset) is not int or query_offset:
        extras["offset"] = _per_example(name, "query_offset", query_offset, q)
    if key_length is not None:
        extras["length"] = _per_example(name, "key_length", key_length, q)
    tensors = [_one_batch_axis(x, q.shape[:-3]) for x in (q, k, v, *extras.values())]
    drawn = [random._key(q.device)] if probability(name, "dropout_p", dropout_p) else []
    mixed, *_ = attention(
        *tensors,
        *drawn,
        given=(*extras, *["key"] * len(drawn)),
        scale=q.shape[-1] ** -0.5 if scale is None else float(scale),
        causal=bool(is_causal),
        window=min(int(window or 0), _FARTHEST),
        dropout=float(dropout_p),
    )
    return reshaped(mixed, shape)


class MultiheadAttention(Module):
    """Queries (L, N, E) attend to keys and values (S, N, E); with `batch_first`, N comes first.

    Returns the output, shaped like the queries, and the weights (N, L, S). `need_weights=False` is faster.
    In `attn_mask`, (L, S) or (N * heads, L, S), and in `key_padding_mask`, (N, S), True hides a key.

    >>> x = froog.ones((2, 5, 8))
    >>> output, weights = nn.MultiheadAttention(8, 2, batch_first=True)(x, x, x)
    >>> output.shape, weights.shape
    ((2, 5, 8), (2, 5, 5))
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
    ) -> None:
        if num_heads < 1 or embed_dim % num_heads:
            raise ValueError(f"MultiheadAttention: {num_heads} heads must divide embed_dim, {embed_dim}")
        self.embed_dim, self.num_heads, self.kdim, self.vdim = embed_dim, num_heads, kdim, vdim
        self.dropout, self.batch_first = probability("MultiheadAttention", "dropout", dropout), batch_first
        self._packed = {kdim, vdim} <= {None, embed_dim}
        if self._packed:
            self.in_proj_weight = init._parameter(3 * embed_dim, embed_dim)
        else:
            self.q_proj_weight = init._parameter(embed_dim, embed_dim)
            self.k_proj_weight = init._parameter(embed_dim, kdim or embed_dim)
            self.v_proj_weight = init._parameter(embed_dim, vdim or embed_dim)
        for weight in self.parameters():
            init.xavier_uniform_(weight)
        self.in_proj_bias = init._parameter(3 * embed_dim) if bias else None
        self.out_proj = Linear(embed_dim, embed_dim, bias)
        if self.out_proj.bias is not None:
            init.zeros_(self.out_proj.bias)

    def _projected(self, query: Any, key: Any, value: Any) -> list[Tensor]:
        if self._packed and query is key is value:
            together = linear(query, self.in_proj_weight, self.in_proj_bias)
            return split(together, 3, together.ndim - 1)
        weights: Any = (
            split(self.in_proj_weight, 3, 0)
            if self._packed
            else [self.q_proj_weight, self.k_proj_weight, self.v_proj_weight]
        )
        biases: Any = [None] * 3 if self.in_proj_bias is None else split(self.in_proj_bias, 3, 0)
        return list(map(linear, (query, key, value), weights, biases))

    def _heads(self, x: Tensor, batch_first: bool) -> Tensor:
        """(N, heads, L, E / heads)."""
        x = view(x, *(1,) * (3 - x.ndim), *x.shape[:-1], self.num_heads, self.embed_dim // self.num_heads)
        return P.permute(x, axes=(0, 2, 1, 3) if batch_first else (1, 2, 0, 3))

    def _mask(self, q: Tensor, keys: int, attn_mask: Any, key_padding_mask: Any) -> Tensor | None:
        """Both masks as one: True where a query may look, or else floats to add to the scores."""
        name, (batch, heads, queries, _), masks = "MultiheadAttention", q.shape, []
        if attn_mask is not None:
            mask = tensor_like(attn_mask, q)
            expect_shape(
                name, "attn_mask", mask, (batch * heads, queries, keys)[0 if mask.ndim == 3 else 1 :]
            )
            masks.append(view(mask, batch, heads, queries, keys) if mask.ndim == 3 else mask)
        if key_padding_mask is not None:
            mask = tensor_like(key_padding_mask, q)
            expect_shape(
                name, "key_padding_mask", mask, (keys,) if mask.ndim == batch == 1 else (batch, keys)
            )
            masks.append(view(mask, batch, 1, 1, keys))
        masks = [_checked_mask(name, mask, q, (batch, heads, queries, keys)) for mask in masks]
        if all(mask.dtype == dtypes.boolean for mask in masks):
            return ~functools.reduce(operator.or_, masks) if masks else None
        zero = next(mask for mask in masks if mask.dtype != dtypes.boolean)._scalar(0)
        biases = (
            P.where(x, zero._scalar(-math.inf), zero) if x.dtype == dtypes.boolean else x for x in masks
        )
        return functools.reduce(operator.add, biases)

    def forward(
        self,
        query: Any,
        key: Any,
        value: Any,
        key_padding_mask: Any = None,
        need_weights: bool = True,
        attn_mask: Any = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        q, k, v = self._projected(query, key, value)
        shape, batch_first, batch_axis = q.shape, self.batch_first or q.ndim == 2, int(not self.batch_first)
        if (
            q.ndim not in (2, 3)
            or k.shape != v.shape
            or k.ndim != q.ndim
            or q.ndim == 3
            and q.shape[batch_axis] != k.shape[batch_axis]
        ):
            raise ValueError(
                f"MultiheadAttention: query {query.shape}, key {key.shape} and value {value.shape} do not "
                f"fit together with batch_first={self.batch_first}"
            )
        q, k, v = (self._heads(x, batch_first) for x in (q, k, v))
        mask = self._mask(q, k.shape[2], attn_mask, key_padding_mask)
        p, weights = self.dropout if self.training else 0, None
        if need_weights:
            drawn = random._key(q.device) if p else None
            rules = Rules(q.shape[3] ** -0.5, is_causal, dropout=p, mask=mask, key=drawn)
            weights, *_ = attention_weights(q, k, rules)
            mixed = P.matmul(weights, v)
            if average_attn_weights:
                weights = view(P.sum(weights, axes=(1,)) / self.num_heads, q.shape[0], *weights.shape[2:])
            weights = view(weights, *weights.shape[3 - len(shape) :])
        else:
            mixed = scaled_dot_product_attention(q, k, v, mask, p, is_causal)
        mixed = P.permute(mixed, axes=(0, 2, 1, 3) if batch_first else (2, 0, 1, 3))
        return self.out_proj(view(mixed, *shape)), weights


def chosen_activation(name: str, activation: str | Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    if not isinstance(activation, str):
        return activation
    one_of(name, "activation", activation, "relu", "gelu")
    return getattr(activations, activation)


class TransformerEncoderLayer(Module):
    """Self-attention, then a two-layer network, on (L, N, d_model); with `batch_first`, N comes first.

    >>> nn.TransformerEncoderLayer(8, 2, 16)(froog.ones((5, 2, 8))).shape
    (5, 2, 8)
    """

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Tensor], Tensor] = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
    ) -> None:
        self.self_attn = MultiheadAttention(d_model, nhead, dropout, bias, batch_first=batch_first)
        self.linear1, self.linear2 = (
            Linear(d_model, dim_feedforward, bias),
            Linear(dim_feedforward, d_model, bias),
        )
        self.norm1 = LayerNorm(d_model, layer_norm_eps, bias=bias)
        self.norm2 = LayerNorm(d_model, layer_norm_eps, bias=bias)
        self.dropout, self.norm_first = Dropout(dropout), norm_first
        self.activation = chosen_activation("TransformerEncoderLayer", activation)

    def forward(
        self, src: Any, src_mask: Any = None, src_key_padding_mask: Any = None, is_causal: bool = False
    ) -> Tensor:
        def attend(x: Tensor) -> Tensor:
            return self.self_attn(x, x, x, src_key_padding_mask, False, src_mask, is_causal=is_causal)[0]

        def feed(x: Tensor) -> Tensor:
            return self.linear2(self.dropout(self.activation(self.linear1(x))))

        (x,) = floats("TransformerEncoderLayer", src)
        for block, norm in (attend, self.norm1), (feed, self.norm2):
            x = x + self.dropout(block(norm(x))) if self.norm_first else norm(x + self.dropout(block(x)))
        return x


class TransformerEncoder(Module):
    """`num_layers` copies of an encoder layer, then `norm` if given. Keeps the shape, (L, N, d_model).

    >>> nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16), 2)(froog.ones((5, 2, 8))).shape
    (5, 2, 8)
    """

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        self.layers = ModuleList(copy.deepcopy(encoder_layer) for _ in range(num_layers))
        self.num_layers, self.norm = num_layers, norm

    def forward(
        self, src: Any, mask: Any = None, src_key_padding_mask: Any = None, is_causal: bool = False
    ) -> Tensor:
        for layer in self.layers:
            src = layer(src, mask, src_key_padding_mask, is_causal)
        return src if self.norm is None else self.norm(src)
