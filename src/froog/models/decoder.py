"""The decoder of Llama, Mistral, Qwen and Gemma 3. Keys and weight shapes are those of transformers.

The families differ only in the options of `DecoderConfig`.
Shapes: B sequences, T tokens, C features, H heads of queries, G heads of keys and values, D a head's size.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import froog
from froog import nn
from froog.core.tensor import Tensor
from froog.models.layer_cache import LayerCache, layer_caches
from froog.nn import functional as F


@dataclass(frozen=True)
class DecoderConfig:
    """The sizes and options of a `Decoder`. With the defaults it is a Llama.

    >>> froog.models.DecoderConfig(vocabulary=50, width=32, hidden=64, layers=2, heads=4).head_size
    8
    """

    vocabulary: int
    width: int
    hidden: int  # inside the feed-forward part
    layers: int
    heads: int
    kv_heads: int = 0  # 0 is as many as `heads`
    head_size: int = 0  # 0 is `width / heads`
    context: int = 2048  # the longest sequence
    eps: float = 1e-5
    tied: bool = False  # the output layer shares the embedding's weights
    theta: float = 10_000.0  # the base of the rotation's wavelengths
    stretch: tuple[float, ...] = ()  # a factor on each wavelength, for longer texts: Llama 3
    windows: tuple[int, ...] = ()  # how many tokens each layer sees; 0 is all: Mistral, Gemma
    window_theta: float = 0.0  # if not 0, layers with a window rotate by this, unstretched: Gemma
    biases: tuple[str, ...] = ()  # the layers that have one, such as "q_proj": Qwen2
    head_norms: bool = False  # on queries and keys: Qwen3, Gemma
    output_norms: bool = False  # on what each branch adds: Gemma
    norm_offset: float = 0.0  # is added to the norms' weights: Gemma
    gelu: bool = False  # instead of SiLU: Gemma
    embedding_scale: float = 1.0  # Gemma
    score_scale: float = 0.0  # 0 is `1 / sqrt(head_size)`

    def __post_init__(self) -> None:
        sizes = self.vocabulary, self.width, self.hidden, self.layers, self.heads, self.context
        if min(sizes) < 1 or min(self.kv_heads, self.head_size) < 0:
            raise ValueError(f"DecoderConfig: sizes must be above 0, not {sizes}")
        filled_in = {
            "kv_heads": self.kv_heads or self.heads,
            "head_size": self.head_size or self.width // self.heads,
            "windows": tuple(self.windows) or (0,) * self.layers,
            "stretch": tuple(self.stretch),
            "biases": tuple(self.biases),
        }
        vars(self).update(filled_in)
        if self.heads % self.kv_heads or self.head_size % 2 or not self.head_size:
            raise ValueError(
                f"DecoderConfig: kv_heads, {self.kv_heads}, must divide heads, {self.heads}, and "
                f"head_size, {self.head_size}, must be even"
            )
        if len(self.windows) != self.layers or len(self.stretch) not in (0, self.head_size // 2):
            raise ValueError(
                "DecoderConfig: give a window for each layer, and a stretch for each pair of a head"
            )


class Rotation(NamedTuple):
    """Tells a head where its token stands, by turning pairs of features: cell i and cell i + D / 2."""

    cos: Tensor  # (B or 1, T, 1, 1, D / 2)
    sin: Tensor  # (B or 1, T, 1, 2, D / 2), negated for the first of a pair

    @classmethod
    def at(cls, positions: Tensor, head_size: int, theta: float, stretch: tuple[float, ...] = ()) -> Rotation:
        stretch = stretch or (1.0,) * (head_size // 2)
        speeds = [theta ** (-2 * i / head_size) / factor for i, factor in enumerate(stretch)]
        # Always in float32: bfloat16 cannot tell position 8,000 from 8,001.
        turns = Tensor(speeds, device=positions.device, requires_grad=False)
        angles = positions.astype(froog.float32)[..., None, None, None] * turns
        sin = froog.sin(angles)
        return cls(froog.cos(angles), froog.concat([-sin, sin], axis=-2))

    def turn(self, x: Tensor) -> Tensor:
        B, T, H, D = x.shape
        pairs = x.reshape((B, T, H, 2, D // 2))
        turned = pairs * self.cos + froog.flip(pairs, axis=-2) * self.sin
        return turned.astype(x.dtype).reshape(x.shape)


class Place(NamedTuple):
    """Where the tokens stand, and so what they may look at."""

    positions: Tensor  # (B or 1, T)
    visible: Tensor | None = None  # (B, 1, T or 1, T), False for padding and for other texts


class Norm(nn.RMSNorm):
    def __init__(self, size: int, config: DecoderConfig) -> None:
        super().__init__(size, config.eps)
        self.offset = config.norm_offset
        if self.offset:
            self.weight = nn.Parameter(froog.full((size,), 1.0 - self.offset))

    def forward(self, x: Tensor) -> Tensor:
        weight: Any = self.weight
        if self.offset:
            weight = weight.astype(froog.float32) + self.offset
        return F.rms_norm(x, self.normalized_shape, weight, self.eps)


class Attention(nn.Module):
    def __init__(self, config: DecoderConfig, window: int) -> None:
        C, H, G, D = config.width, config.heads, config.kv_heads, config.head_size
        self.head_size, self.window, self.scale = D, window, config.score_scale or 1 / math.sqrt(D)
        self.q_proj = nn.Linear(C, H * D, bias="q_proj" in config.biases)
        self.k_proj = nn.Linear(C, G * D, bias="k_proj" in config.biases)
        self.v_proj = nn.Linear(C, G * D, bias="v_proj" in config.biases)
        self.o_proj = nn.Linear(H * D, C, bias="o_proj" in config.biases)
        self.q_norm = Norm(D, config) if config.head_norms else nn.Identity()
        self.k_norm = Norm(D, config) if config.head_norms else nn.Identity()

    def forward(self, x: Tensor, rotation: Rotation, place: Place, cache: LayerCache | None) -> Tensor:
        B, T, _ = x.shape
        heads = (B, T, -1, self.head_size)
        q = rotation.turn(self.q_norm(self.q_proj(x).reshape(heads)))  # (B, T, H, D)
        k = rotation.turn(self.k_norm(self.k_proj(x).reshape(heads)))  # (B, T, G, D)
        v = self.v_proj(x).reshape(heads)
        q, k, v = (froog.permute_dims(each, (0, 2, 1, 3)) for each in (q, k, v))
        options: dict[str, Any] = {"scale": self.scale, "window": self.window or None}
        if cache is not None:
            y = cache.attend(q, k, v, place.positions[0], **options)
        else:
            y = F.scaled_dot_product_attention(
                q, k, v, place.visible, is_causal=True, enable_gqa=True, **options
            )
        return self.o_proj(froog.permute_dims(y, (0, 2, 1, 3)).reshape((B, T, -1)))


class FeedForward(nn.Module):
    def __init__(self, config: DecoderConfig) -> None:
        self.gate_proj = nn.Linear(config.width, config.hidden, bias="gate_proj" in config.biases)
        self.up_proj = nn.Linear(config.width, config.hidden, bias="up_proj" in config.biases)
        self.down_proj = nn.Linear(config.hidden, config.width, bias="down_proj" in config.biases)
        self.activation = nn.GELU(approximate="tanh") if config.gelu else nn.SiLU()

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(self.activation(self.gate_proj(x)) * self.up_proj(x))


class Block(nn.Module):
    def __init__(self, config: DecoderConfig, window: int) -> None:
        self.output_norms = config.output_norms
        self.input_layernorm = Norm(config.width, config)
        self.self_attn = Attention(config, window)
        self.post_attention_layernorm = Norm(config.width, config)
        self.mlp = FeedForward(config)
        if config.output_norms:
            self.pre_feedforward_layernorm = Norm(config.width, config)
            self.post_feedforward_layernorm = Norm(config.width, config)

    def forward(self, x: Tensor, rotation: Rotation, place: Place, cache: LayerCache | None) -> Tensor:
        attended = self.self_attn(self.input_layernorm(x), rotation, place, cache)
        if self.output_norms:
            x = x + self.post_attention_layernorm(attended)
            return x + self.post_feedforward_layernorm(self.mlp(self.pre_feedforward_layernorm(x)))
        x = x + attended
        return x + self.mlp(self.post_attention_layernorm(x))


class Body(nn.Module):
    """All but the output layer: tokens `(B, T)` to features `(B, T, C)`."""

    def __init__(self, config: DecoderConfig) -> None:
        self.config = config
        self.embed_tokens = nn.Embedding(config.vocabulary, config.width)
        nn.init.normal_(self.embed_tokens.weight, std=0.02)
        self.layers = nn.ModuleList([Block(config, window) for window in config.windows])
        self.norm = Norm(config.width, config)

    def working_dtype(self) -> Any:
        """Of the activations. 16 bits pay only on a GPU, and there Gemma outgrows float16."""
        weight = self.embed_tokens.weight
        if weight.device == "cpu" or (weight.dtype == froog.float16 and self.config.output_norms):
            return froog.result_type(weight.dtype, froog.float32)
        return weight.dtype

    def forward(self, tokens: Tensor, place: Place, caches: list[LayerCache] | None = None) -> Tensor:
        config = self.config
        x = self.embed_tokens(tokens).astype(self.working_dtype()) * config.embedding_scale
        far = near = Rotation.at(place.positions, config.head_size, config.theta, config.stretch)
        if config.window_theta:
            near = Rotation.at(place.positions, config.head_size, config.window_theta)
        for number, (block, window) in enumerate(zip(self.layers, config.windows)):
            x = block(x, near if window else far, place, caches[number] if caches else None)
        return self.norm(x)


class Decoder(nn.Module):
    """An untrained language model: tokens `(B, T)` to logits for the token after each, `(B, T, vocabulary)`.

    `attention_mask`, `(B, T)`, is 0 or False for padding, which may be on either side.

    >>> config = froog.models.DecoderConfig(vocabulary=50, width=32, hidden=64, layers=2, heads=4, kv_heads=2)
    >>> froog.models.Decoder(config)(froog.asarray([[1, 2, 3]])).shape
    (1, 3, 50)
    """

    # `load` sets these, if the checkpoint has them.
    tokenizer: Any = None
    sampling: Mapping[str, Any] = {}  # options of `generate` that the model's makers suggest

    def __init__(self, config: DecoderConfig) -> None:
        self.config, self.vocabulary, self.context = config, config.vocabulary, config.context
        self.model = Body(config)
        self.lm_head = nn.Linear(config.width, config.vocabulary, bias=False)
        if config.tied:
            self.lm_head.weight = self.model.embed_tokens.weight

    def forward(self, tokens: Any, attention_mask: Any = None) -> Tensor:
        device = self._device()
        tokens = froog.asarray(tokens, device=device)
        if tokens.ndim != 2 or not 0 < tokens.shape[1] <= self.context:
            raise ValueError(
                f"Decoder: expected tokens of shape (batch, length) with a length from 1 to {self.context}, "
                f"not {tokens.shape}"
            )
        if attention_mask is None:
            return self.lm_head(self.model(tokens, Place(froog.arange(tokens.shape[1], device=device)[None])))
        is_real = froog.asarray(attention_mask, device=device) != 0
        if is_real.shape != tokens.shape:
            raise ValueError(f"Decoder: the attention_mask has shape {is_real.shape}, not {tokens.shape}")
        positions = froog.cumulative_sum(is_real, axis=1) - 1
        return self.lm_head(self.model(tokens, Place(positions, is_real[:, None, None])))

    # What saving, fine-tuning and `Cache` need of a language model

    @property
    def _options(self) -> dict[str, Any]:
        return asdict(self.config) | {"tied": self.lm_head.weight is self.model.embed_tokens.weight}

    def _packed(self, tokens: Tensor, positions: Tensor, visible: Tensor, wanted: Tensor) -> Tensor:
        """The logits after the `wanted` tokens of a row of texts, `(T,)`, which `visible` keeps apart."""
        return self.lm_head(self.model(tokens[None], Place(positions[None], visible))[0][wanted])

    def _device(self) -> str:
        return self.lm_head.weight.device

    def _new_caches(self, length: int) -> list[LayerCache]:
        shape = (1, self.config.kv_heads, length, self.config.head_size)
        return layer_caches(self.config.layers, shape, self.model.working_dtype(), self._device())

    def _extend(self, tokens: Tensor, positions: Tensor, last: Tensor, caches: list[LayerCache]) -> Tensor:
        """Add `tokens`, `(T,)`, to the caches at `positions`. Gives the logits after `tokens[last]`."""
        features = self.model(tokens[None], Place(positions[None]), caches)[0]
        return self.lm_head(features[last] if tokens.size > 1 else features)[0]
