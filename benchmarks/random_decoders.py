"""Llamas of real sizes with random weights, the same in every library, in memory or as a GGUF file.

Each matrix repeats a few random rows, so that 8 billion weights take seconds to make.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from froog.models import DecoderConfig

SIZES = {  # of SmolLM2, Llama 3.2 and Llama 3
    "135m": DecoderConfig(49152, 576, 1536, layers=30, heads=9, kv_heads=3, tied=True),
    "360m": DecoderConfig(49152, 960, 2560, layers=32, heads=15, kv_heads=5, tied=True),
    "1b": DecoderConfig(128256, 2048, 8192, layers=16, heads=32, kv_heads=8, tied=True),
    "3b": DecoderConfig(128256, 3072, 8192, layers=28, heads=24, kv_heads=8, tied=True),
    "8b": DecoderConfig(128256, 4096, 14336, layers=32, heads=32, kv_heads=8),
}
DISTINCT_ROWS = 208
# For each kind: a block's weights and bytes, where its float16 numbers are, and values for a spread of 1.
_BLOCKS = {
    "Q4_0": (32, 18, 0, [0.22]),
    "Q5_0": (32, 22, 0, [0.11]),
    "Q8_0": (32, 34, 0, [0.014]),
    "Q4_K": (256, 144, 0, [0.004, 0.03]),
    "Q6_K": (256, 210, 208, [0.0007]),
}


class Matrix(NamedTuple):
    key: str  # as in transformers
    gguf_name: str
    rows: int
    depth: int
    kind: str  # of GGUF's blocks, or a float type
    first: int  # the distinct row that it starts with, a multiple of 16


def matrices(config: DecoderConfig, mixture: str) -> Iterator[Matrix]:
    """Their kinds are about those that llama-quantize picks for `mixture`."""
    width, keys = config.width, config.kv_heads * config.head_size
    finer = "Q6_K" if mixture in ("Q4_0", "Q4_K_M") else mixture
    usual = mixture.removesuffix("_M")
    found = [("model.embed_tokens", "token_embd", config.vocabulary, width, finer if config.tied else usual)]
    found += [] if config.tied else [("lm_head", "output", config.vocabulary, width, finer)]
    for layer in range(config.layers):
        some = finer if mixture == "Q4_K_M" and layer % 2 else usual
        parts = [
            ("self_attn.q_proj", "attn_q", width, width, usual),
            ("self_attn.k_proj", "attn_k", keys, width, usual),
            ("self_attn.v_proj", "attn_v", keys, width, some),
            ("self_attn.o_proj", "attn_output", width, width, usual),
            ("mlp.gate_proj", "ffn_gate", config.hidden, width, usual),
            ("mlp.up_proj", "ffn_up", config.hidden, width, usual),
            ("mlp.down_proj", "ffn_down", width, config.hidden, some),
        ]
        found += [(f"model.layers.{layer}.{key}", f"blk.{layer}.{name}", *rest) for key, name, *rest in parts]
    for number, (key, name, rows, depth, kind) in enumerate(found):
        kind = {"Q4_K": "Q5_0", "Q6_K": "Q8_0"}.get(kind, kind) if depth % 256 else kind
        yield Matrix(f"{key}.weight", f"{name}.weight", rows, depth, kind, 16 * number)


@functools.cache
def distinct_rows(depth: int, kind: str) -> np.ndarray:
    """Floats, or the bytes of GGUF's blocks."""
    rng, spread = np.random.default_rng(depth), 0.5 / depth**0.5
    if kind not in _BLOCKS:
        return rng.standard_normal((DISTINCT_ROWS, depth), np.float32) * spread
    weights, size, at, factors = _BLOCKS[kind]
    blocks = rng.integers(0, 256, (DISTINCT_ROWS * depth // weights, size), np.uint8)
    halves = rng.choice([-spread, spread], (len(blocks), 1)) * factors
    blocks[:, at : at + 2 * len(factors)] = halves.astype(np.float16).view(np.uint8)
    return blocks.reshape(DISTINCT_ROWS, -1)


def nbytes(matrix: Matrix) -> int:
    weights, size, *_ = _BLOCKS.get(matrix.kind, (1, 4 if matrix.kind == "float32" else 2))
    return matrix.rows * matrix.depth // weights * size


def row_numbers(matrix: Matrix) -> np.ndarray:
    return (matrix.first + np.arange(matrix.rows)) % DISTINCT_ROWS


def in_froog(config: DecoderConfig, mixture: str, device: str) -> Any:
    import froog
    from froog import nn
    from froog.nn.quantized_weight import key_of

    with nn.init._skipped(1 << 40):
        model = froog.models.Decoder(config)
    dtype, modules = "bfloat16" if mixture.startswith("Q") else mixture, dict(model.named_modules())

    @functools.cache
    def source(depth: int, kind: str) -> Any:
        rows = distinct_rows(depth, kind)
        if kind not in _BLOCKS:
            return froog.asarray(rows, device=device).astype(dtype)
        return nn.QuantizedWeight.from_gguf(kind, (DISTINCT_ROWS, depth), rows)._panels.to(device)

    for matrix in matrices(config, mixture):
        if matrix.kind in _BLOCKS:
            weight: Any = nn.QuantizedWeight(matrix.kind, (16, matrix.depth), dtype).to(device)
            weight.shape = matrix.rows, matrix.depth
            panels = source(matrix.depth, matrix.kind)[row_numbers(matrix)[::16] // 16]
            weight.register_buffer(key_of(matrix.kind), panels)
        else:
            weight = nn.Parameter(source(matrix.depth, matrix.kind)[row_numbers(matrix)])
        modules[matrix.key.removesuffix(".weight")].weight = weight
    for module in modules.values():
        if isinstance(module, nn.RMSNorm):
            module.weight = nn.Parameter(froog.asarray(np.ones(config.width), dtype=dtype, device=device))
    if config.tied:
        model.lm_head.weight = model.model.embed_tokens.weight
    return model


def write_gguf(path: Path, config: DecoderConfig, mixture: str) -> None:
    import gguf

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.context)
    writer.add_embedding_length(config.width)
    writer.add_feed_forward_length(config.hidden)
    writer.add_block_count(config.layers)
    writer.add_head_count(config.heads)
    writer.add_head_count_kv(config.kv_heads)
    writer.add_layer_norm_rms_eps(config.eps)
    writer.add_vocab_size(config.vocabulary)
    writer.add_tokenizer_model("none")
    norms = [f"blk.{layer}.{part}_norm" for layer in range(config.layers) for part in ("attn", "ffn")]
    for name in ["output_norm", *norms]:
        writer.add_tensor(f"{name}.weight", np.ones(config.width, np.float32))
    for matrix in matrices(config, mixture):
        rows = distinct_rows(matrix.depth, matrix.kind)[row_numbers(matrix)]
        if matrix.kind in _BLOCKS:
            writer.add_tensor(matrix.gguf_name, rows, raw_dtype=gguf.GGMLQuantizationType[matrix.kind])
        else:
            writer.add_tensor(matrix.gguf_name, rows.astype(matrix.kind))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
