"""`froog generate`."""

from __future__ import annotations

import argparse
import json
import os
import sys
import time
from pathlib import Path

from froog import models
from froog.cli import common, language
from froog.cli.common import notice, printable, whole_number
from froog.models.checkpoint import Checkpoint
from froog.models.decoder_files.text_files import gpt2_tokenizer
from froog.models.loading import repository_of
from froog.models.text.chatting import sampling_options, tokenizer_of

SUMMARY = "continue a text with a language model"

_DEFAULT_MODEL = "gpt2"
_DEFAULT_SAMPLING = {"temperature": 0.8, "top_k": 50}  # for a model that suggests nothing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("prompt", help="the text to continue")
    language.add_model_arguments(parser, _DEFAULT_MODEL)
    add("--tokens", type=whole_number(1), default=50, help="how many tokens to add at most (default: 50)")
    language.add_sampling_arguments(parser)
    common.add_device_argument(parser)


def run(args: argparse.Namespace) -> int:
    device = common.chosen_device(args)
    model = language.load_model(args, _DEFAULT_MODEL)
    if isinstance(model, models.GPT2) and model.tokenizer is None:  # all GPT-2s have much the same
        model.tokenizer = gpt2_tokenizer(
            Checkpoint(Path(args.weights), repository_of(args.model or "gpt2")), {}
        )
    tokenizer = tokenizer_of(model)
    text = os.fsencode(args.prompt).decode("utf-8", "replace")
    prompt = tokenizer.encode(text) or [*tokenizer.end_ids, 0][:1]
    room = model.context - len(prompt)
    if room < 1:
        raise ValueError(
            f"the prompt has {len(prompt)} tokens, and the model's context holds {model.context}, "
            f"new ones included; shorten the prompt"
        )
    if room < args.tokens:
        notice(f"the model's context of {model.context} tokens leaves room for only {room} after this prompt")

    model.to(device)
    started, limit = time.perf_counter(), min(args.tokens, room)
    options = sampling_options(model, language.given_sampling(args), _DEFAULT_SAMPLING)
    cache = models.Cache(model, quick_start=True)
    tokens = models.generate(
        model, prompt, limit, stop=tokenizer.end_ids, seed=args.seed, cache=cache, **options
    )
    stream = models.TextStream(tokens, limit, tokenizer, args.stop, before=prompt)
    unshown = text
    for piece in stream:
        if not args.json:
            print(printable(unshown + piece), end="", flush=True)
            unshown = ""
    seconds = time.perf_counter() - started

    if args.json:
        texts = {"prompt": text, "completion": stream.text, "text": text + stream.text}
        details = {"ending": stream.ending, "tokens_per_second": stream.tokens_per_second}
        print(json.dumps({**texts, "tokens": stream.ids, **details, "seconds": seconds, "device": device}))
    else:
        print(printable(unshown), flush=True)
        cut = "; cut by --tokens" if len(stream.ids) == args.tokens and stream.ending == "length" else ""
        took = f"{len(stream.ids)} tokens in {seconds:.1f} s on {device}"
        print(f"{took}{language.speed(stream)}{cut}", file=sys.stderr)
    return 0
