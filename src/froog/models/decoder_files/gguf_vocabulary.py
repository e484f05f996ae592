"""The vocabulary in a GGUF file, written out as the tokenizer.json that it was made from."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping
from typing import Any

from froog.models.text.tokenizer import Tokenizer
from froog.support import saved

Values = Mapping[str, Any]

_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED = 1, 2, 3, 4
_SPACE = "▁"  # SentencePiece's sign for one
_NAMED_TOKENS = {"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown", "pad_token": "padding"}
# A file names one end token, and often leaves out the one that ends a turn.
_USUAL_ENDS = ("<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>", "<end_of_turn>")

# The patterns that cut a text into words, one after the other. They are part of each model.
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)
_QWEN2 = _LLAMA3.replace("{1,3}", "")
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_TEKKEN = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_SPLITS = {
    "default": [r"[\p{P}\$\+<=>\^~\|]+", _GPT2, r"\p{N}+", "[0-9][0-9][0-9]"],
    "gpt-2": [_GPT2],
    "smollm": [r"\p{N}", _GPT2],
    "llama-bpe": [_LLAMA3],
    "llama3": [_LLAMA3],
    "llama-v3": [_LLAMA3],
    "qwen2": [_QWEN2],
    "deepseek-r1-qwen": [_QWEN2],
    "tekken": [_TEKKEN],
}


def tokenizer(values: Values) -> Tokenizer | None:
    """From the file's values under `tokenizer.`, without that prefix."""
    if "ggml.tokens" not in values:
        return None
    tokens = saved.entry(values, "ggml.tokens", list)
    named = {
        name: tokens[saved.whole(values, key, 0, len(tokens) - 1)]
        for name, short in _NAMED_TOKENS.items()
        if (key := f"ggml.{short}_token_id") in values
    }
    ends = [values[key] for short in ("eos", "eot", "eom") if (key := f"ggml.{short}_token_id") in values]
    ends += [number for number, token in enumerate(tokens) if token in _USUAL_ENDS]
    return Tokenizer(functools.partial(_definition, values), values.get("chat_template"), named, ends)


def _definition(values: Values) -> str:
    tokens, model = values["ggml.tokens"], values.get("ggml.model")
    kinds = values.get("ggml.token_type") or [_NORMAL] * len(tokens)
    ids = {token: number for number, token in enumerate(tokens)}
    if model == "gpt2":
        parts, adds_start = _byte_level(values, ids)
    elif model == "llama":
        parts, adds_start = _sentence_piece(values, ids, kinds), True
    else:
        raise ValueError(f"it is of the kind {model!r}, and froog reads 'gpt2' and 'llama'")

    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    parts["added_tokens"] = [
        {"id": number, "content": token, "special": kind != _USER_DEFINED, **flags}
        for number, (token, kind) in enumerate(zip(tokens, kinds))
        if kind in (_UNKNOWN, _CONTROL, _USER_DEFINED) and (model == "gpt2" or " " not in token)
    ]
    if (
        values.get("ggml.add_bos_token", adds_start)
        and (start := values.get("ggml.bos_token_id")) is not None
    ):
        first = {"SpecialToken": {"id": tokens[start], "type_id": 0}}
        one, other = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
        parts["post_processor"] = {
            "type": "TemplateProcessing",
            "single": [first, one],
            "pair": [first, one, other],
            "special_tokens": {
                tokens[start]: {"id": tokens[start], "ids": [start], "tokens": [tokens[start]]}
            },
        }
    return json.dumps({"version": "1.0", **parts})


def _byte_level(values: Values, ids: dict[str, int]) -> tuple[dict[str, Any], bool]:
    """The parts of a tokenizer like GPT-2's, and whether it starts a text with a token, unless told."""
    rule = values.get("ggml.pre", "default")
    if rule not in _SPLITS:
        raise ValueError(f"its tokenizer.ggml.pre is {rule!r}, and froog knows {', '.join(_SPLITS)}")
    patterns = _SPLITS[rule]
    is_like_llama3 = patterns in ([_LLAMA3], [_TEKKEN])
    splits = [
        {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
        for pattern in patterns
    ]
    as_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    merges = values.get("ggml.merges", [])
    parts = {
        "normalizer": {"type": "NFC"} if patterns == [_QWEN2] else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*splits, as_bytes]},
        "model": {"type": "BPE", "vocab": ids, "merges": merges, "ignore_merges": is_like_llama3},
        "decoder": as_bytes,
    }
    return parts, is_like_llama3


def _sentence_piece(values: Values, ids: dict[str, int], kinds: list[int]) -> dict[str, Any]:
    """SentencePiece joins the two neighbours that make the token with the best score, so those are merges."""
    # The file spells Gemma's runs of spaces plainly. They are joined before all else.
    ids = {token.replace(" ", _SPACE): number for token, number in ids.items()}
    scores = values.get("ggml.scores") or [0.0] * len(kinds)
    ranked = [(-scores[i], i, token) for token, i in ids.items() if kinds[i] == _NORMAL]
    ranked += [
        (-1e30, i, token) for token, i in ids.items() if kinds[i] != _NORMAL and not token.strip(_SPACE)
    ]
    merges = [
        (token[:cut], token[cut:])
        for _, _, token in sorted(ranked)
        for cut in range(1, len(token))
        if token[:cut] in ids and token[cut:] in ids
    ]
    before = [{"type": "Replace", "pattern": {"String": " "}, "content": _SPACE}]
    after: list[dict[str, Any]] = [{"type": "Replace", "pattern": {"String": _SPACE}, "content": " "}]
    after += [{"type": "ByteFallback"}, {"type": "Fuse"}]
    if values.get("ggml.add_space_prefix", True):
        before.insert(0, {"type": "Prepend", "prepend": _SPACE})
        after.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    return {
        "normalizer": {"type": "Sequence", "normalizers": before},
        "model": {"type": "BPE", "vocab": ids, "merges": merges, "byte_fallback": True},
        "decoder": {"type": "Sequence", "decoders": after},
    }
