"""Filling a decoder from its files, a few tensors at a time, so that the model is never held twice."""

from __future__ import annotations

import math
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from froog import nn
from froog.backends.cpu import threads
from froog.core import dtypes
from froog.core.tensor import Tensor
from froog.formats.arrays import Stored
from froog.models.decoder import Decoder, DecoderConfig
from froog.nn._rounding import kind_for

Source = Stored | Tensor
EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
_MOST_NAMED = 3
_MOST_READERS = 4  # each holds one tensor twice


def filled_decoder(
    config: DecoderConfig,
    sources: Mapping[str, Source],
    dtype: Any,
    bits: int | None,
    row_orders: Mapping[str, np.ndarray] | None = None,
) -> Decoder:
    """Weights keep their dtype unless one is given. `row_orders` has the rows to take, for some keys."""
    # With room to spare, so that files that only lack a few weights get an error that names them.
    with nn.init._skipped(4 * sum(math.prod(source.shape) for source in sources.values()) + 1_000_000):
        model = Decoder(config)
    shapes = {key: parameter.shape for key, parameter in model.named_parameters()}
    _check_fit(shapes, {key: source.shape for key, source in sources.items()})
    usual = dtype or (sources[EMBEDDING].dtype if _is_float(sources[EMBEDDING]) else dtypes.float32)

    def read(key: str) -> Any:
        source, rows = sources[key], (row_orders or {}).get(key)
        if isinstance(source, Stored) and source.blocks and len(source.shape) == 2:
            return nn.QuantizedWeight.from_gguf(source.blocks, source.shape, source.read(), rows, usual)
        if not _is_float(source):
            raise ValueError(f"{key} holds {source.dtype}, not floats; take the original weights")
        array = source.read() if isinstance(source, Stored) else source.numpy()
        array = array if rows is None else array[rows]
        if bits and array.ndim == 2:
            return _quantized(array, 8 if key == EMBEDDING else bits, usual)
        # A bias of another dtype would widen its whole product.
        return nn.Parameter(array.astype(usual if key.endswith("bias") else dtype or array.dtype, copy=False))

    modules = dict(model.named_modules())
    with ThreadPoolExecutor(min(threads.count(), _MOST_READERS)) as readers:
        for key, weight in zip(shapes, readers.map(read, shapes)):
            owner, _, name = key.rpartition(".")
            setattr(modules[owner], name, weight)
    if config.tied:
        model.lm_head.weight = model.model.embed_tokens.weight
    return model


def _is_float(source: Source) -> bool:
    return dtypes.is_float(source.dtype)


def _quantized(array: np.ndarray, bits: int, dtype: Any) -> Any:
    return nn.QuantizedWeight.from_float(array, kind_for(bits, array.shape[1])).to(dtype)


def _check_fit(wanted: Mapping[str, tuple[int, ...]], found: Mapping[str, tuple[int, ...]]) -> None:
    if missing := [key for key in wanted if key not in found]:
        raise ValueError(f"it lacks {_some(missing)}, which its sizes call for")
    if unexpected := [key for key in found if key not in wanted]:
        raise ValueError(f"it holds {_some(unexpected)}, for which this architecture has no place")
    for key, shape in wanted.items():
        if found[key] != shape:
            raise ValueError(f"{key} has shape {found[key]}, but its sizes call for {shape}")


def _some(keys: list[str]) -> str:
    more = f" and {len(keys) - _MOST_NAMED} more" if len(keys) > _MOST_NAMED else ""
    return ", ".join(keys[:_MOST_NAMED]) + more
