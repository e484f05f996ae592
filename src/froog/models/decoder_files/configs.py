"""A config.json of transformers, as the options of our decoder."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from froog.models.decoder import DecoderConfig
from froog.support import saved

Config = Mapping[str, Any]

MOST_LAYERS, MOST_HEAD_SIZE, MOST_SIZE = 1024, 4096, 2**24
# What transformers assumes where the file is silent, if that is not what it assumes of a Llama.
_DEFAULTS: dict[str, Config] = {
    "llama": {},
    "mistral": {"sliding_window": 4096, "num_key_value_heads": 8, "max_position_embeddings": 131_072},
    "qwen2": {"sliding_window": 4096, "max_window_layers": 28, "max_position_embeddings": 32_768},
    "qwen3": {
        "sliding_window": 4096,
        "max_window_layers": 28,
        "max_position_embeddings": 32_768,
        "head_dim": 128,
    },
    "gemma3_text": {
        "vocab_size": 262_208,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "max_position_embeddings": 131_072,
        "tie_word_embeddings": True,
        "query_pre_attn_scalar": 256,
        "sliding_window": 4096,
        "sliding_window_pattern": 6,
        "rope_theta": 1e6,
        "rope_local_base_freq": 1e4,
    },
}
_LLAMA_DEFAULTS = {"rms_norm_eps": 1e-6, "rope_theta": 1e4, "max_position_embeddings": 2048}
MODEL_TYPES = (*_DEFAULTS, "gemma3")
FAMILIES = "Llama, Mistral, Qwen2, Qwen3, Gemma 3 and GPT-2"
_ABSENT = ("final_logit_softcapping", "attn_logit_softcapping", "use_bidirectional_attention")


def family_options(family: str, width: int) -> dict[str, Any]:
    """What sets a family apart, whichever file it comes from."""
    if family.startswith("gemma3"):
        return {"head_norms": True, "output_norms": True, "gelu": True, "embedding_scale": math.sqrt(width)}
    return {"head_norms": family == "qwen3"}


def decoder_config(given: Config) -> DecoderConfig:
    if given.get("quantization_config"):
        method = given["quantization_config"].get("quant_method", "another library")
        raise ValueError(f"it is quantised by {method}; take the original weights, or a GGUF file of them")
    family = given["model_type"]
    if family == "gemma3":  # with a part for pictures, which is left out
        family, given = "gemma3_text", saved.entry(given, "text_config", Mapping)
    config = {**_LLAMA_DEFAULTS, **_DEFAULTS[family], **given}
    _check_supported(config, family)

    width, heads = size(config, "hidden_size"), size(config, "num_attention_heads")
    layers = size(config, "num_hidden_layers", MOST_LAYERS)
    head_size = size({"head_dim": config.get("head_dim") or width // heads}, "head_dim", MOST_HEAD_SIZE)
    options = family_options(family, width)
    rotations = config.get("rope_parameters") or {}
    rotation = rotations.get("full_attention", rotations) or config.get("rope_scaling") or {}
    theta = positive({**config, **rotation}, "rope_theta")
    if family == "gemma3_text":
        near = {"rope_theta": config["rope_local_base_freq"], **rotations.get("sliding_attention", {})}
        options["window_theta"] = positive(near, "rope_theta")
        options["score_scale"] = positive(config, "query_pre_attn_scalar") ** -0.5
        options["norm_offset"] = 1.0
    return DecoderConfig(
        vocabulary=size(config, "vocab_size"),
        width=width,
        hidden=size(config, "intermediate_size"),
        layers=layers,
        heads=heads,
        kv_heads=size(config, "num_key_value_heads") if config.get("num_key_value_heads") else heads,
        head_size=head_size,
        context=size(config, "max_position_embeddings"),
        eps=saved.number(config, "rms_norm_eps"),
        tied=bool(config.get("tie_word_embeddings")),
        theta=theta,
        stretch=_stretch(rotation, theta, head_size),
        windows=_windows(config, family, layers),
        biases=_biases(config, family),
        **options,
    )


def size(config: Config, key: str, most: int = MOST_SIZE) -> int:
    return saved.whole(config, key, 1, most)


def positive(config: Config, key: str) -> float:
    return float(saved.number(config, key, 1e-6))


def _check_supported(config: Config, family: str) -> None:
    key, usual = ("hidden_activation", "gelu_pytorch_tanh") if "gemma" in family else ("hidden_act", "silu")
    if config.get(key, usual) != usual:
        raise ValueError(f"its {key} is {config[key]!r}, and froog's {family} has {usual!r}")
    for key in _ABSENT:
        if config.get(key):
            raise ValueError(f"it has {key}, which froog's decoder lacks")
    if any(
        part.get("partial_rotary_factor", 1) != 1 for part in (config, config.get("rope_parameters") or {})
    ):
        raise ValueError("it has a partial_rotary_factor, which froog's decoder lacks")


def _stretch(rotation: Config, theta: float, head_size: int) -> tuple[float, ...]:
    kind = rotation.get("rope_type", rotation.get("type", "default"))
    if kind == "default":
        return ()
    if kind == "linear":
        return (positive(rotation, "factor"),) * (head_size // 2)
    if kind != "llama3":
        raise ValueError(f"its rope_type is {kind!r}, and froog has 'default', 'linear' and 'llama3'")
    # Pairs that turned often within the first training's length stay, the slow ones are stretched fully,
    # and those between get a blend.
    factor, length = positive(rotation, "factor"), size(rotation, "original_max_position_embeddings")
    few, many = positive(rotation, "low_freq_factor"), positive(rotation, "high_freq_factor")
    stretch = []
    for pair in range(head_size // 2):
        turns = length * theta ** (-2 * pair / head_size) / math.tau
        kept = 1 if turns >= many else 0 if turns <= few else (turns - few) / (many - few)
        stretch.append(1 / (kept + (1 - kept) / factor))
    return tuple(stretch)


def _windows(config: Config, family: str, layers: int) -> tuple[int, ...]:
    is_qwen = family.startswith("qwen")
    if (
        family == "llama"
        or not config["sliding_window"]
        or (is_qwen and not config.get("use_sliding_window"))
    ):
        return ()
    if config.get("layer_types"):
        sliding = [kind == "sliding_attention" for kind in config["layer_types"]]
    elif family == "gemma3_text":
        sliding = [(layer + 1) % size(config, "sliding_window_pattern") > 0 for layer in range(layers)]
    else:
        sliding = [not is_qwen or layer >= config["max_window_layers"] for layer in range(layers)]
    return tuple(size(config, "sliding_window") if slides else 0 for slides in sliding)


def _biases(config: Config, family: str) -> tuple[str, ...]:
    if family == "qwen2":
        return "q_proj", "k_proj", "v_proj"
    attention = ("q_proj", "k_proj", "v_proj", "o_proj") if config.get("attention_bias") else ()
    return attention + (("gate_proj", "up_proj", "down_proj") if config.get("mlp_bias") else ())
