"""GPT-2 (Radford et al., 2019). Keys and weight shapes are those of the transformers checkpoints.

Shapes: B sequences, T tokens, C features, H heads.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import froog
from froog import nn
from froog.core.tensor import Tensor
from froog.models.layer_cache import LayerCache, layer_caches
from froog.nn import functional as F
from froog.nn.basic import TransposedLinear

_INITIAL_STD = 0.02


class Projection(TransposedLinear):
    def __init__(self, inputs: int, outputs: int, std: float = _INITIAL_STD) -> None:
        super().__init__()
        self.weight = nn.init.normal_(nn.Parameter(froog.zeros((inputs, outputs))), std=std)
        self.bias = nn.Parameter(froog.zeros((outputs,)))


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, output_std: float) -> None:
        super().__init__()
        self.heads = heads
        self.c_attn = Projection(width, 3 * width)
        self.c_proj = Projection(width, width, output_std)

    def forward(
        self, x: Tensor, positions: Tensor | None, cache: LayerCache | None, visible: Tensor | None
    ) -> Tensor:
        B, T, C = x.shape
        q, k, v = (
            froog.permute_dims(part.reshape((B, T, self.heads, C // self.heads)), (0, 2, 1, 3))
            for part in froog.split(self.c_attn(x), 3, axis=-1)
        )  # each (B, H, T, C / H)
        if cache is None or positions is None:
            y = F.scaled_dot_product_attention(q, k, v, visible, is_causal=True)
        else:
            y = cache.attend(q, k, v, positions)
        return self.c_proj(froog.permute_dims(y, (0, 2, 1, 3)).reshape((B, T, C)))


class FeedForward(nn.Module):
    def __init__(self, width: int, output_std: float) -> None:
        super().__init__()
        self.c_fc = Projection(width, 4 * width)
        self.c_proj = Projection(4 * width, width, output_std)

    def forward(self, x: Tensor) -> Tensor:
        return self.c_proj(F.gelu(self.c_fc(x), approximate="tanh"))


class Block(nn.Module):
    def __init__(self, width: int, heads: int, output_std: float, dropout: float) -> None:
        super().__init__()
        self.ln_1 = nn.LayerNorm(width)
        self.attn = Attention(width, heads, output_std)
        self.ln_2 = nn.LayerNorm(width)
        self.mlp = FeedForward(width, output_std)
        self.dropout = nn.Dropout(dropout)

    def forward(
        self, x: Tensor, positions: Tensor | None, cache: LayerCache | None, visible: Tensor | None = None
    ) -> Tensor:
        x = x + self.dropout(self.attn(self.ln_1(x), positions, cache, visible))
        return x + self.dropout(self.mlp(self.ln_2(x)))


class GPT2(nn.Module):
    """An untrained GPT-2: tokens `(B, T)` to logits for the token after each, `(B, T, vocabulary)`.

    The defaults are those of the model with 124 million weights. `context` is the longest sequence.

    >>> model = froog.models.GPT2(vocabulary=50, context=16, width=32, layers=2, heads=4)
    >>> model(froog.asarray([[1, 2, 3]])).shape
    (1, 3, 50)
    """

    tokenizer: Any = None  # `load` sets it, if the checkpoint has one
    sampling: Mapping[str, Any] = {}  # as a `Decoder`'s

    def __init__(
        self,
        vocabulary: int = 50257,
        context: int = 1024,
        width: int = 768,
        layers: int = 12,
        heads: int = 12,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        sizes = {
            "vocabulary": vocabulary,
            "context": context,
            "width": width,
            "layers": layers,
            "heads": heads,
        }
        if min(sizes.values()) < 1 or width % heads:
            raise ValueError(f"GPT2: sizes must be above 0, and the heads must divide the width: {sizes}")
        self._options = {**sizes, "dropout": dropout}
        self.vocabulary, self.context = vocabulary, context
        self.wte = nn.Embedding(vocabulary, width)
        self.wpe = nn.Embedding(context, width)
        for table in (self.wte, self.wpe):
            nn.init.normal_(table.weight, std=_INITIAL_STD)
        self.dropout = nn.Dropout(dropout)
        output_std = _INITIAL_STD / math.sqrt(2 * layers)  # two branches a layer add to the same stream
        self.h = nn.ModuleList([Block(width, heads, output_std, dropout) for _ in range(layers)])
        self.ln_f = nn.LayerNorm(width)

    def forward(self, tokens: Tensor) -> Tensor:
        if tokens.ndim != 2 or tokens.shape[1] > self.context:
            raise ValueError(
                f"GPT2: expected tokens of shape (batch, length) with a length of at most {self.context}, "
                f"not {tokens.shape}"
            )
        x = self.dropout(self.wte(tokens) + self.wpe.weight[: tokens.shape[1]])  # (B, T, C)
        for block in self.h:
            x = block(x, None, None)
        return self._logits(x)

    def _logits(self, x: Tensor) -> Tensor:
        return F.linear(self.ln_f(x), self.wte.weight)  # the head is tied to the embedding

    # What fine-tuning and `Cache` need of a language model

    def _packed(self, tokens: Tensor, positions: Tensor, visible: Tensor, wanted: Tensor) -> Tensor:
        """The logits after the `wanted` tokens of a row of texts, `(T,)`, which `visible` keeps apart."""
        x = (self.wte(tokens) + self.wpe(positions))[None]
        for block in self.h:
            x = block(x, None, None, visible)
        return self._logits(x[0][wanted])

    def _device(self) -> str:
        return next(self.ln_f.parameters()).device

    def _new_caches(self, length: int) -> list[LayerCache]:
        like = next(self.ln_f.parameters())
        heads = self.h[0].attn.heads
        shape = (1, heads, length, like.size // heads)
        return layer_caches(len(self.h), shape, like.dtype, like.device)

    def _extend(self, tokens: Tensor, positions: Tensor, last: Tensor, caches: list[LayerCache]) -> Tensor:
        """Add `tokens`, `(T,)`, to the caches at `positions`. Gives the logits after `tokens[last]`."""
        within_context = froog.minimum(positions, self.context - 1)  # padding may lie past the end
        x = (self.wte(tokens) + self.wpe(within_context))[None]  # (1, T, C)
        for block, cache in zip(self.h, caches):
            x = block(x, positions, cache)
        return self._logits(x[0][last])[0]
