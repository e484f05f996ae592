"""Answering a conversation."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from froog.models.text.cache import Cache, LanguageModel
from froog.models.text.generation import generate
from froog.models.text.stream import TextStream
from froog.models.text.tokenizer import Message, Tokenizer

_CALM = {"temperature": 0.6, "top_p": 0.9}  # for a model that suggests nothing


def chat(
    model: LanguageModel,
    messages: Sequence[Message],
    tokens: int | None = None,
    *,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    repetition_penalty: float | None = None,
    stop: str | Iterable[str] | None = None,
    seed: int | None = None,
    cache: Cache | None = None,
) -> TextStream:
    """Yield the model's reply to `messages` in pieces of text. Each message has a "role" and a "content".

    The reply ends at an end token, before any of the strings in `stop`, after `tokens` tokens, or with the
    context. Options of sampling are as for `generate`; those left out are the model's own, and `top_k=0`
    is all tokens. With the same `cache` in each turn, only what is new in the conversation is read.

    >>> model = froog.models.load("HuggingFaceTB/SmolLM2-135M-Instruct")  # doctest: +SKIP
    >>> question = {"role": "user", "content": "What is the capital of France?"}
    >>> "".join(froog.models.chat(model, [question], temperature=0))  # doctest: +SKIP
    'The capital of France is Paris.'
    """
    is_list = isinstance(messages, Sequence) and len(messages) > 0
    if not is_list or not all(
        isinstance(each, Mapping) and {"role", "content"} <= each.keys() for each in messages
    ):
        raise ValueError('chat: messages must be a list such as [{"role": "user", "content": "Hello"}]')
    tokenizer = tokenizer_of(model)
    prompt = tokenizer.encode_chat(messages)
    room = model.context - len(prompt)
    if room < 1:
        raise ValueError(
            f"chat: the conversation has {len(prompt)} tokens, which leaves no room for a reply in the "
            f"model's context of {model.context}; leave out old messages, or shorten them"
        )
    given = {
        "temperature": temperature,
        "top_k": top_k,
        "top_p": top_p,
        "repetition_penalty": repetition_penalty,
    }
    limit = room if tokens is None else min(tokens, room)
    options = sampling_options(model, given, _CALM)
    ids = generate(model, prompt, limit, stop=tokenizer.end_ids, seed=seed, cache=cache, **options)
    return TextStream(ids, limit, tokenizer, () if stop is None else stop)


def tokenizer_of(model: LanguageModel) -> Tokenizer:
    if getattr(model, "tokenizer", None) is None:
        raise ValueError("this model came without a tokenizer; put its tokenizer.json beside the weights")
    return model.tokenizer


def sampling_options(
    model: LanguageModel, given: Mapping[str, Any], fallback: Mapping[str, Any]
) -> dict[str, Any]:
    """Options for `generate`: those that were given, and else the model's own."""
    options = {**(model.sampling or fallback), **{key: x for key, x in given.items() if x is not None}}
    return options | {"top_k": options.get("top_k") or None}
