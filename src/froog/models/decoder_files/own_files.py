"""What `models.save` notes about a language model beside its weights, so that one file holds it whole."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from froog import nn
from froog.core.tensor import Tensor
from froog.models.decoder import Decoder, DecoderConfig
from froog.models.decoder_files.configs import MOST_HEAD_SIZE, MOST_LAYERS, size
from froog.models.text.cache import LanguageModel
from froog.models.text.tokenizer import Tokenizer
from froog.nn import lora


def described(model: LanguageModel) -> dict[str, Any]:
    if lora.adapters(model):
        raise ValueError("save: the model has adapters; use save_adapter, or call nn.merge_lora first")
    description: dict[str, Any] = {"sampling": dict(model.sampling)}
    if isinstance(tokenizer := model.tokenizer, Tokenizer):
        description["tokenizer"] = {
            "definition": tokenizer._definition(),
            "template": tokenizer.template,
            "named_tokens": tokenizer._named_tokens,
            "end_ids": tokenizer._end_ids,
        }
    return description


def tokenizer_in(description: Mapping[str, Any]) -> Tokenizer:
    parts = dict(description["tokenizer"])
    return Tokenizer(functools.partial(str, parts.pop("definition")), **parts)


def stored_state(model: nn.Module) -> dict[str, Tensor]:
    """The `state_dict`, with a tied output layer left out."""
    is_tied = isinstance(model, Decoder) and model._options["tied"]
    return {key: x for key, x in model.state_dict().items() if not (is_tied and key.startswith("lm_head."))}


def decoder(options: Mapping[str, Any], state: Mapping[str, Tensor]) -> Decoder:
    """A decoder whose weights have the dtypes and the kinds of `state`, but not its values yet."""
    size(options, "layers", MOST_LAYERS)
    size(options, "head_size", MOST_HEAD_SIZE)
    with nn.init._skipped():
        model = nn.quantize(Decoder(DecoderConfig(**options)), like=state)
    for key, parameter in model.named_parameters():
        if key in state and state[key].shape == parameter.shape:
            parameter.data = state[key]
    return model
