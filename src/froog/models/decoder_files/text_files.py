"""The files of transformers that lie beside the weights: the tokenizer, its template, and how to sample."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from froog.models import hub
from froog.models.checkpoint import Checkpoint, read_json
from froog.models.decoder_files.configs import Config
from froog.models.text.tokenizer import Tokenizer

_SAMPLING = ("temperature", "top_k", "top_p", "repetition_penalty")
_NAMED_TOKENS = ("bos_token", "eos_token", "unk_token", "pad_token")


def sampling(checkpoint: Checkpoint) -> dict[str, Any]:
    """The options of `generate` that the model's makers suggest."""
    given = read_json(checkpoint.beside("generation_config.json"))
    options = {key: given[key] for key in _SAMPLING if isinstance(given.get(key), (int, float))}
    return options | {"temperature": 0.0} if given.get("do_sample") is False else options


def tokenizer(checkpoint: Checkpoint, config: Config) -> Tokenizer | None:
    if (path := checkpoint.beside("tokenizer.json")) is None:
        return None
    definition = functools.partial(path.read_bytes().decode, "utf-8-sig")
    return Tokenizer(definition, **_settings(checkpoint, config, {}))


def gpt2_tokenizer(checkpoint: Checkpoint, config: Config) -> Tokenizer | None:
    """GPT-2 loads from its weights alone, so the hub is asked for the vocabulary only when that is used."""
    nearby, repository = replace(checkpoint, repository=None), checkpoint.repository
    path = nearby.beside("tokenizer.json")
    if path is None and repository is None:
        return None
    definition = functools.partial(_read_or_fetch, path, repository or "")
    return Tokenizer(definition, **_settings(nearby, config, {"eos_token": "<|endoftext|>"}))


def _read_or_fetch(path: Path | None, repository: str) -> str:
    return (path or hub.hub_file(repository, "tokenizer.json")).read_text("utf-8-sig")


def _settings(checkpoint: Checkpoint, config: Config, usual: Config) -> dict[str, Any]:
    settings = read_json(checkpoint.beside("tokenizer_config.json"))
    given = {**usual, **settings}
    if not given.get("eos_token"):
        given |= read_json(checkpoint.beside("special_tokens_map.json"))
    named = {key: _token_text(given[key]) for key in _NAMED_TOKENS if given.get(key)}
    ends: list[int] = []
    for part in config, config.get("text_config", {}), read_json(checkpoint.beside("generation_config.json")):
        ids = part.get("eos_token_id")
        ends += [int(each) for each in (ids if isinstance(ids, list) else [ids]) if each is not None]
    return {"template": _template(checkpoint, settings), "named_tokens": named, "end_ids": ends}


def _token_text(token: str | Mapping[str, Any]) -> str:
    return token if isinstance(token, str) else token["content"]


def _template(checkpoint: Checkpoint, settings: Config) -> str | None:
    # On the hub a template in the settings is enough, so that a cached model needs no request.
    given = settings.get("chat_template")
    if not (given and checkpoint.repository) and (path := checkpoint.beside("chat_template.jinja")):
        return path.read_text("utf-8-sig")
    if isinstance(given, list):
        return {each["name"]: each["template"] for each in given}.get("default")
    return given
