"""A language model from one GGUF file."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from froog.formats import gguf_file
from froog.formats.arrays import Stored
from froog.models.decoder import Decoder, DecoderConfig
from froog.models.decoder_files import gguf_vocabulary
from froog.models.decoder_files.configs import MOST_HEAD_SIZE, MOST_LAYERS, family_options, positive, size
from froog.models.decoder_files.weights import EMBEDDING, HEAD, filled_decoder
from froog.support import saved

_FAMILIES = ("llama", "qwen2", "qwen3", "gemma3")  # Mistral's files say "llama"
_OUTER_NAMES = {"token_embd": "model.embed_tokens", "output_norm": "model.norm", "output": "lm_head"}
_BLOCK_NAMES = {
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}
_GEMMA_NAMES = _BLOCK_NAMES | {
    "post_attention_norm": "post_attention_layernorm",
    "ffn_norm": "pre_feedforward_layernorm",
    "post_ffw_norm": "post_feedforward_layernorm",
}
_SAMPLING = {
    "temp": "temperature",
    "top_k": "top_k",
    "top_p": "top_p",
    "penalty_repeat": "repetition_penalty",
}
_GEMMA_27B_LAYERS = 62


def decoder(path: Path, dtype: Any, bits: int | None) -> Decoder:
    values, tensors = gguf_file.read(path)
    family = values.get("general.architecture")
    if values.get("split.count", 1) > 1:
        raise ValueError("it is one part of a split file; join the parts with `llama-gguf-split --merge`")
    if family not in _FAMILIES:
        raise ValueError(f"its architecture is {family!r}, and froog reads {', '.join(_FAMILIES)}")
    stretch = tensors.pop("rope_freqs.weight", None)
    sources = {_our_key(name, family): tensor for name, tensor in tensors.items()}
    config = _config(family, _under(values, family), sources, stretch)

    row_orders = {}
    for key, source in sources.items():
        if family == "llama" and re.search(r"\.[qk]_proj\.", key) and source.shape[0] % config.head_size == 0:
            # These files keep the two features that turn together side by side, and we half a head apart.
            rows = np.arange(source.shape[0]).reshape(-1, config.head_size // 2, 2)
            row_orders[key] = rows.swapaxes(1, 2).reshape(-1)
    model = filled_decoder(config, sources, dtype, bits, row_orders)
    model.tokenizer = gguf_vocabulary.tokenizer(_under(values, "tokenizer"))
    suggested = _under(values, "general.sampling")
    model.sampling = {ours: suggested[key] for key, ours in _SAMPLING.items() if key in suggested}
    return model


def _under(values: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    return {key.removeprefix(f"{prefix}."): x for key, x in values.items() if key.startswith(f"{prefix}.")}


def _our_key(name: str, family: str) -> str:
    inner = _GEMMA_NAMES if family == "gemma3" else _BLOCK_NAMES
    match name.split("."):
        case ["blk", layer, part, leaf] if part in inner:
            return f"model.layers.{layer}.{inner[part]}.{leaf}"
        case [part, leaf] if part in _OUTER_NAMES:
            return f"{_OUTER_NAMES[part]}.{leaf}"
    return name


def _config(
    family: str, given: dict[str, Any], sources: Mapping[str, Stored], stretch: Stored | None
) -> DecoderConfig:
    for lacking in ("expert_count", "attn_logit_softcapping", "final_logit_softcapping"):
        if given.get(lacking):
            raise ValueError(f"it has {lacking}, which froog's decoder lacks")
    width, heads = size(given, "embedding_length"), size(given, "attention.head_count")
    defaults = {
        "attention.head_count_kv": heads,
        "attention.key_length": width // heads,
        "rope.freq_base": 1e6 if family == "gemma3" else 1e4,
        "rope.freq_base_swa": 1e4,
    }
    given = defaults | given
    layers, head_size = (
        size(given, "block_count", MOST_LAYERS),
        size(given, "attention.key_length", MOST_HEAD_SIZE),
    )
    if given.get("rope.dimension_count", head_size) != head_size:
        raise ValueError("it rotates only a part of each head, which froog's decoder cannot")

    options = family_options(family, width)
    window = size(given, "attention.sliding_window") if given.get("attention.sliding_window") else 0
    if family == "gemma3":  # its norms' weights already hold their offset
        options["windows"] = [window if (layer + 1) % 6 else 0 for layer in range(layers)]
        options["window_theta"] = positive(given, "rope.freq_base_swa")
        # The file does not say so, but the largest model scales its scores in its own way.
        options["score_scale"] = (width / heads if layers == _GEMMA_27B_LAYERS else head_size) ** -0.5
    elif family == "llama":
        options["windows"] = [window] * layers
    return DecoderConfig(
        vocabulary=saved.entry(sources, EMBEDDING).shape[0],
        width=width,
        hidden=size(given, "feed_forward_length"),
        layers=layers,
        heads=heads,
        kv_heads=size(given, "attention.head_count_kv"),
        head_size=head_size,
        context=size(given, "context_length"),
        eps=saved.number(given, "attention.layer_norm_rms_epsilon"),
        tied=HEAD not in sources,
        theta=positive(given, "rope.freq_base"),
        stretch=_stretch(given, stretch, head_size),
        biases=tuple(sorted({key.split(".")[-2] for key in sources if key.endswith("_proj.bias")})),
        **options,
    )


def _stretch(given: Mapping[str, Any], stored: Stored | None, head_size: int) -> tuple[float, ...]:
    kind = given.get("rope.scaling.type", "linear")
    if kind not in ("none", "linear"):
        raise ValueError(f"its rope.scaling.type is {kind!r}, and froog has 'none' and 'linear'")
    factor = given.get("rope.scaling.factor", given.get("rope.scale_linear")) if kind == "linear" else None
    if stored is not None and stored.stored_shape != (head_size // 2,):
        raise ValueError(f"its rope_freqs has shape {stored.shape}, but its heads call for {head_size // 2}")
    factors = (np.ones(head_size // 2) if stored is None else stored.read().astype(float)) * (factor or 1)
    if not (factors > 0).all():
        raise ValueError("the factors of its rotation are not all above 0, so it is damaged")
    return tuple(factors.tolist())
