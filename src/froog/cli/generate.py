"""`froog generate`."""

from __future__ import annotations

import argparse
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

from froog import models
from froog.cli import common
from froog.cli.common import notice, number, printable, whole_number
from froog.models.hub import hub_file
from froog.models.loading import repository_of

SUMMARY = "continue a text with GPT-2"

_END_OF_TEXT = "<|endoftext|>"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("prompt", help="the text to continue")
    add("--model", default="gpt2", help="gpt2 (default), distilgpt2, or a repository of the hub")
    add("--weights", metavar="PATH", help="a file or folder to use instead of the hub's weights")
    add("--tokens", type=whole_number(1), default=50, help="how many tokens to add at most (default: 50)")
    add(
        "--temperature",
        type=number("of 0 or more", lambda value: value >= 0),
        default=0.8,
        help="higher is wilder, and 0 always takes the likeliest token (default: 0.8)",
    )
    add("--top-k", type=whole_number(0), default=50, help="draw from the K likeliest; 0 is all (default: 50)")
    add("--seed", type=whole_number(0), help="gives the same text each time")
    common.add_device_argument(parser)


def run(args: argparse.Namespace) -> int:
    device = common.chosen_device(args)
    tokenizer = _tokenizer(args.model, args.weights)
    end = tokenizer.token_to_id(_END_OF_TEXT)
    text = os.fsencode(args.prompt).decode("utf-8", "replace")
    prompt = tokenizer.encode(text).ids or [end or 0]
    model = models.load(args.model, args.weights)
    if not isinstance(model, models.GPT2):
        raise ValueError(f"{args.weights or args.model} is not a model of text")
    room = model.context - len(prompt)
    if room < 1:
        raise ValueError(
            f"the prompt has {len(prompt)} tokens, and the model's context holds {model.context}, "
            f"new ones included; shorten the prompt"
        )
    if room < args.tokens:
        notice(f"the model's context of {model.context} tokens leaves room for only {room} after this prompt")

    model.to(device)
    started = time.perf_counter()
    options = {"temperature": args.temperature, "top_k": args.top_k or None, "seed": args.seed}
    stream = _Stream(silent=args.json)
    tokens: list[int] = []
    for token in models.generate(model, prompt, min(args.tokens, room), **options):
        if token == end:
            break
        tokens.append(token)
        # A character can span several tokens, and shows as U+FFFD until it is whole.
        stream.extend_to(text + tokenizer.decode(tokens).rstrip("\ufffd"))
    completion = tokenizer.decode(tokens)
    stream.extend_to(f"{text}{completion}\n")
    seconds = time.perf_counter() - started

    if args.json:
        texts = {"prompt": text, "completion": completion, "text": text + completion}
        print(json.dumps({**texts, "tokens": tokens, "seconds": seconds, "device": device}))
    else:
        print(f"{len(tokens)} tokens in {seconds:.1f} s on {device}", file=sys.stderr)
    return 0


class _Stream:
    """Prints the part of a growing text that it has not printed yet."""

    def __init__(self, silent: bool) -> None:
        self.silent, self.shown = silent, 0

    def extend_to(self, text: str) -> None:
        if not self.silent:
            print(printable(text[self.shown :]), end="", flush=True)
        self.shown = max(self.shown, len(text))


def _tokenizer(name: str, weights: str | None) -> Any:
    """The tokenizer.json beside the weights, or else the hub's."""
    tokenizers = common.optional_library("tokenizers", "generating text")
    path = None
    if weights is not None:
        os.stat(weights)
        path = (Path(weights) if os.path.isdir(weights) else Path(weights).parent) / "tokenizer.json"
    if path is None or not path.is_file():
        repository = repository_of(name)
        if repository.startswith("timm/"):
            raise ValueError(f"{name} is not a model of text; use gpt2 or distilgpt2")
        path = hub_file(repository, "tokenizer.json")
    try:
        tokenizer = tokenizers.Tokenizer.from_str(path.read_text("utf-8-sig"))
    except Exception as error:  # the library raises nothing more specific
        raise ValueError(f"cannot read {path}: {error}") from None
    if hasattr(tokenizer, "compile"):  # from version 1 of the library on, only its result can encode
        tokenizer.truncation = tokenizer.padding = None
        return tokenizer.compile()
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer
