"""The keys and values that one layer of attention keeps of the tokens so far."""

from __future__ import annotations

from typing import Any, NamedTuple

import froog
from froog.core.tensor import Tensor
from froog.nn import functional as F


class LayerCache(NamedTuple):
    """It has a fixed length, so that one program serves every position. Only the filled part is read."""

    keys: Tensor  # (1, heads, length, head size)
    values: Tensor

    def attend(
        self, queries: Tensor, keys: Tensor, values: Tensor, positions: Tensor, **options: Any
    ) -> Tensor:
        """Store the new tokens at `positions`, which are consecutive, and attend to all up to each."""
        self.keys[:, :, positions] = keys
        self.values[:, :, positions] = values
        options |= {"query_offset": positions[0], "key_length": positions[-1] + 1}
        return F.scaled_dot_product_attention(
            queries, self.keys, self.values, is_causal=True, enable_gqa=True, **options
        )


def layer_caches(layers: int, shape: tuple[int, ...], dtype: Any, device: str) -> list[LayerCache]:
    def empty() -> Tensor:
        return froog.zeros(shape, dtype=dtype, device=device, requires_grad=False)

    return [LayerCache(empty(), empty()) for _ in range(layers)]
