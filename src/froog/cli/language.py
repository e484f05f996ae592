"""What `froog chat`, `froog generate` and `froog finetune` share: their options, and loading the model."""

from __future__ import annotations

import argparse
import gc
import os
from typing import Any

from froog import models
from froog.cli.common import number, whole_number
from froog.models.loading import REPOSITORIES, repository_of
from froog.models.text.cache import LanguageModel
from froog.models.text.extras import text_library

CHAT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"


def add_model_arguments(parser: argparse.ArgumentParser, default: str) -> None:
    add = parser.add_argument
    add(
        "--model",
        help=f"a repository of the Hugging Face hub, or OWNER/REPOSITORY/FILE.gguf (default: {default})",
    )
    add(
        "--weights",
        metavar="PATH",
        help="a folder or a file, such as a GGUF file, instead of the hub's model",
    )
    add("--quantize", type=int, choices=(4, 8), help="round the weights to so many bits while loading")


def add_sampling_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--adapter", metavar="FOLDER", help="a LoRA adapter, from `froog finetune` or PEFT")
    add = parser.add_argument_group("sampling", "By default, as the model's files suggest.").add_argument
    add(
        "--temperature",
        type=number("of 0 or more", lambda value: value >= 0),
        help="higher is wilder, and 0 always takes the likeliest token",
    )
    add("--top-k", type=whole_number(0), metavar="K", help="draw from the K likeliest tokens; 0 is all")
    add(
        "--top-p",
        type=number("from 0 to 1", lambda value: 0 <= value <= 1),
        metavar="P",
        help="draw from the fewest tokens whose probabilities add up to P",
    )
    add(
        "--repetition-penalty",
        type=number("above 0", lambda value: value > 0),
        metavar="FACTOR",
        help="above 1, makes the tokens that the text already has less likely",
    )
    add("--stop", action="append", default=[], type=_not_empty, metavar="TEXT", help="end before this text")
    add("--seed", type=whole_number(0), help="gives the same text each time")


def given_sampling(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in ("temperature", "top_k", "top_p", "repetition_penalty")}


def load_model(args: argparse.Namespace, default: str) -> LanguageModel:
    """The model that the options name. Where they leave it open, `args.model` becomes the default."""
    adapter = args.adapter
    text_library("tokenizers")  # if it is missing, say so before the download
    take_path_as_weights(args)
    if args.weights:
        os.stat(args.weights)
    elif not args.model and not adapter:
        args.model = default
    if args.model and repository_of(args.model).startswith("timm/"):
        raise ValueError(f"{args.model} is not a model of text; try {default}")
    model = models.load(args.model, args.weights, quantize=args.quantize, adapter=adapter)
    if not isinstance(model, LanguageModel):
        raise ValueError(f"{args.weights or args.model} is not a model of text")
    gc.freeze()  # or each collection would walk through the whole model and its vocabulary again
    return model


def take_path_as_weights(args: argparse.Namespace) -> None:
    """`--model` may name a file or a folder too, but a folder such as gpt2 does not hide our model."""
    if args.model and not args.weights and os.path.exists(args.model) and args.model not in REPOSITORIES:
        args.model, args.weights = None, args.model


def speed(stream: models.TextStream) -> str:
    rate = stream.tokens_per_second
    return f", {rate:.1f} tokens/s" if rate else ""


def _not_empty(text: str) -> str:
    if not text:
        raise argparse.ArgumentTypeError("expected some text")
    return text
