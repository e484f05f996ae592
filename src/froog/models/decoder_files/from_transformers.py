"""A decoder from the files that transformers writes, in a folder or on the hub."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import numpy as np

from froog.formats.arrays import Stored
from froog.models.checkpoint import Checkpoint
from froog.models.decoder import Decoder
from froog.models.decoder_files.configs import Config, decoder_config
from froog.models.decoder_files.weights import EMBEDDING, HEAD, Source, filled_decoder

_UNUSED = re.compile(r"rotary_emb\.inv_freq$|^(model\.)?(vision_tower|multi_modal_projector)\.")


def decoder(checkpoint: Checkpoint, config: Config, dtype: Any, bits: int | None) -> Decoder:
    options = decoder_config(config)
    sources = {_our_key(key): x for key, x in checkpoint.unread_tensors().items() if not _UNUSED.search(key)}
    if options.tied and HEAD in sources:
        if EMBEDDING not in sources or _same(sources[EMBEDDING], sources[HEAD]):
            sources[EMBEDDING] = sources.pop(HEAD)
        else:
            options = replace(options, tied=False)
    return filled_decoder(options, sources, dtype, bits)


def _our_key(key: str) -> str:
    """Gemma 3 keeps its text model beside one for pictures, in two ways."""
    return key.removeprefix("language_model.").replace("model.language_model.", "model.")


def _same(*sources: Source) -> bool:
    first, second = (x.read() if isinstance(x, Stored) else x.numpy() for x in sources)
    return np.array_equal(first, second)
