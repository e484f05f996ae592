"""A BERT-style encoder, a ViT and a Llama-style decoder, from plain layers, as a user would write them."""

from __future__ import annotations

import froog
from froog import Tensor, nn
from froog.nn import functional as F


def split_heads(x: Tensor, heads: int) -> Tensor:
    return x.reshape((*x.shape[:2], heads, -1)).swapaxes(1, 2)  # (B, heads, T, C / heads)


def join_heads(x: Tensor) -> Tensor:
    return x.swapaxes(1, 2).reshape((x.shape[0], x.shape[2], -1))  # (B, T, C)


class EncoderBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        self.heads = heads
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        q, k, v = (split_heads(layer(x), self.heads) for layer in (self.query, self.key, self.value))
        x = self.norm1(x + self.out(join_heads(F.scaled_dot_product_attention(q, k, v, mask))))
        return self.norm2(x + self.down(F.gelu(self.up(x))))


class Encoder(nn.Module):
    def __init__(
        self, vocabulary: int, context: int, width: int, layers: int, heads: int, classes: int
    ) -> None:
        self.words, self.places = nn.Embedding(vocabulary, width), nn.Embedding(context, width)
        self.norm = nn.LayerNorm(width)
        self.blocks = nn.ModuleList(EncoderBlock(width, heads) for _ in range(layers))
        self.head = nn.Linear(width, classes)

    def forward(self, tokens: Tensor) -> Tensor:
        is_word = tokens != 0  # 0 is padding
        x = self.norm(self.words(tokens) + self.places.weight[: tokens.shape[1]])
        for block in self.blocks:
            x = block(x, is_word[:, None, None, :])
        counted = is_word[:, :, None].astype(x.dtype)
        return self.head((x * counted).sum(1) / counted.sum(1))


class ViT(nn.Module):
    def __init__(self, side: int, patch: int, width: int, layers: int, heads: int, classes: int) -> None:
        self.patches = nn.Conv2d(3, width, patch, patch)
        self.token = nn.Parameter(froog.zeros((1, 1, width)))
        self.places = nn.Parameter(froog.random.normal((1, (side // patch) ** 2 + 1, width), std=0.02))
        self.blocks = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(
                    width, heads, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True
                )
                for _ in range(layers)
            )
        )
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, classes)

    def forward(self, images: Tensor) -> Tensor:
        x = self.patches(images)
        x = x.reshape((*x.shape[:2], -1)).swapaxes(1, 2)
        x = froog.concat([froog.broadcast_to(self.token, (len(x), 1, x.shape[2])), x], axis=1) + self.places
        return self.head(self.norm(self.blocks(x))[:, 0])


def rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = froog.split(x, 2, axis=-1)
    return (x * cos + froog.concat([-second, first], axis=-1) * sin).astype(x.dtype)


class DecoderBlock(nn.Module):
    def __init__(self, width: int, hidden: int, heads: int, key_heads: int) -> None:
        self.heads, self.key_heads = heads, key_heads
        self.query, self.out = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.key, self.value = (nn.Linear(width, width // heads * key_heads, bias=False) for _ in range(2))
        self.gate, self.up = (nn.Linear(width, hidden, bias=False) for _ in range(2))
        self.down = nn.Linear(hidden, width, bias=False)
        self.norm1, self.norm2 = nn.RMSNorm(width, 1e-5), nn.RMSNorm(width, 1e-5)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        y = self.norm1(x)
        q = rotated(split_heads(self.query(y), self.heads), cos, sin)
        k = rotated(split_heads(self.key(y), self.key_heads), cos, sin)
        v = split_heads(self.value(y), self.key_heads)
        x = x + self.out(join_heads(F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)))
        y = self.norm2(x)
        return x + self.down(F.silu(self.gate(y)) * self.up(y))


class Decoder(nn.Module):
    def __init__(
        self, vocabulary: int, context: int, width: int, hidden: int, layers: int, heads: int, key_heads: int
    ) -> None:
        self.words = nn.Embedding(vocabulary, width)
        self.blocks = nn.ModuleList(DecoderBlock(width, hidden, heads, key_heads) for _ in range(layers))
        self.norm, self.head = nn.RMSNorm(width, 1e-5), nn.Linear(width, vocabulary, bias=False)
        size = width // heads
        angles = froog.arange(context)[:, None] * 10000 ** (-froog.arange(0, size, 2) / size)
        angles = froog.tile(angles, (1, 2))
        self.register_buffer("cos", angles.cos())
        self.register_buffer("sin", angles.sin())

    def forward(self, tokens: Tensor) -> Tensor:
        x, length = self.words(tokens), tokens.shape[1]
        for block in self.blocks:
            x = block(x, self.cos[:length], self.sin[:length])
        return self.head(self.norm(x))


MODELS = {"encoder": Encoder, "vit": ViT, "decoder": Decoder}
