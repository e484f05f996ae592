"""Random GGUF tensors, with the values that the `gguf` package reads from them."""

import gguf
import numpy as np

from froog import nn

KINDS = nn.QuantizedWeight.KINDS
# Where each kind of block keeps its float16 numbers.
_HALVES = {"Q4_1": [0, 2], "Q5_1": [0, 2], "Q4_K": [0, 2], "Q5_K": [0, 2], "Q6_K": [208]}


def random_blocks(kind, rows, depth, seed=0):
    """Bytes in which every bit varies, and their float32 values."""
    rng, number = np.random.default_rng(seed), gguf.GGMLQuantizationType[kind]
    weights, size = gguf.GGML_QUANT_SIZES[number]
    raw = rng.integers(0, 256, (rows * depth // weights, size), np.uint8)
    for at in _HALVES.get(kind, [0]):
        halves = rng.normal(0, 1e-2 if weights == 32 else 2e-4, (len(raw), 1))
        raw[:, at : at + 2] = halves.astype(np.float16).view(np.uint8)
    raw = raw.reshape(rows, -1)
    return raw, gguf.quants.dequantize(raw, number)


def random_weight(kind, rows, depth, seed=0):
    raw, values = random_blocks(kind, rows, depth, seed)
    return nn.QuantizedWeight.from_gguf(kind, (rows, depth), raw), values


def relative_error(result, expected):
    result = np.asarray(result.numpy(), np.float64)
    assert result.shape == expected.shape
    return np.linalg.norm(result - expected) / np.linalg.norm(expected)
