"""`froog finetune`: from the options to the data, the model and the report."""

from __future__ import annotations

import argparse
import json
import os
import time
from dataclasses import fields
from pathlib import Path

import numpy as np

import froog
from froog import distributed, models, nn
from froog.cli import checkpoints, common, language, plots
from froog.cli.common import notice, number, printable, whole_number
from froog.cli.finetuning import checkpoint, examples, rows
from froog.cli.finetuning.checkpoint import Settings
from froog.cli.finetuning.run import Run
from froog.distributed import job
from froog.models import adapters, decoder, gpt2
from froog.models.loading import repository_of
from froog.models.text.cache import LanguageModel
from froog.models.text.chatting import tokenizer_of

SUMMARY = "teach a language model your own examples, with LoRA"

_DEFAULTS = {"rank": 8, "alpha": 16, "max_length": 2048, "batch_size": 8, "lr": 1e-3, "seed": 0}
_PATHS = ("data", "weights", "adapter")
_FEWEST_EPOCHS, _MOST_EPOCHS, _ENOUGH_ROWS = 2, 8, 400  # by default; a small set gets more epochs
_MOST_HELD_OUT, _FEWEST_TO_SPLIT = 200, 5  # rows, by default


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, positive = parser.add_argument, number("above 0", lambda value: value > 0)
    add(
        "--data",
        metavar="FILE",
        help="JSON Lines or a JSON list: of messages, prompt and completion, or text",
    )
    add(
        "--out", required=True, metavar="FOLDER", help="for the adapter, in PEFT's format, and the checkpoint"
    )
    language.add_model_arguments(parser, language.CHAT_MODEL)
    add("--adapter", metavar="FOLDER", help="start from this adapter, not from a new one")
    add("--rank", type=whole_number(1, 1024), help="of the adapters (default: 8)")
    add("--alpha", type=positive, help="the adapters count alpha / rank times (default: 16)")
    add("--targets", nargs="+", metavar="LAYER", help="such as q_proj v_proj (default: all but the output's)")
    add("--epochs", type=whole_number(1, 10_000), help="passes over the data (default: 2 to 8, by its size)")
    add("--batch-size", type=whole_number(1), help="rows in a step, over all ranks (default: 8)")
    add("--lr", type=positive, help="the highest learning rate (default: 0.001)")
    add("--max-length", type=whole_number(1), metavar="TOKENS", help="of a row (default: 2048)")
    add(
        "--validation",
        type=number("from 0 to below 1", lambda value: 0 <= value < 1),
        help="the fraction of the rows to hold out (default: 0.1, and at most 200 rows)",
    )
    add("--seed", type=whole_number(0), help="for the adapters, the order and the split (default: 0)")
    add("--recompute", action="store_true", help="save memory, by running each layer twice")
    add("--resume", action="store_true", help="go on from the checkpoint in --out")
    add("--plot", metavar="FILE", help="draw the losses; VIZ=1 opens a window")
    common.add_device_argument(parser)


def run(args: argparse.Namespace) -> int:
    started = time.perf_counter()
    ranks, is_first = distributed.size(), distributed.rank() == 0
    common.job = job.current() if ranks > 1 else None
    device, path = distributed.device(args.device), Path(args.out, checkpoint.NAME)
    saved = _saved_run(args, path)
    if args.data is None:
        raise ValueError("give --data FILE, with the examples to learn")
    data = rows.read(args.data)
    common.check_writable(path)
    wants_plot = is_first and plots.prepare(args.plot)

    model = language.load_model(args, language.CHAT_MODEL)
    settings = _with_defaults(args, len(data))
    tokenizer, longest = tokenizer_of(model), min(settings.max_length, model.context)
    parts = _split(data, settings)
    learnt, held_out = (examples.of_rows(part, tokenizer, longest, model.vocabulary) for part in parts)
    training = Run(_adapted(model, settings, args.recompute).to(device), learnt, held_out, settings)
    if saved:
        training.restore(saved, path)
    training.check_ranks_agree()
    if is_first and not saved and path.is_file() and not checkpoint.is_finished(path):
        checkpoints.set_aside(path)
    base = settings.weights or (
        repository_of(settings.model) if settings.model else adapters.base_of(args.adapter)
    )
    place = common.place_of(device, ranks)
    notice(
        f"training {training.steps.weights.size:,} weights beside {base} on {len(parts[0]):,} rows, with "
        f"{len(parts[1]):,} held out, on {place}" + (f", from step {len(training.losses)}" if saved else "")
    )
    training.train(path)
    if not is_first:
        return 0
    models.save_adapter(model, args.out, base)

    seconds, history = time.perf_counter() - started, training.history()
    before, last = training.held_out[0] if held_out else None, history[-1]
    if args.json:
        report = {
            **last,
            "validation_loss_before": before,
            "seconds": seconds,
            "device": device,
            "ranks": ranks,
        }
        counts = {"rows": len(parts[0]), "validation_rows": len(parts[1]), "steps": len(training.losses)}
        details = {"adapter": args.out, "model": base, "epochs": len(history), "history": history}
        print(json.dumps({**report, **counts, **details}))
    else:
        change = f", held-out loss {last['validation_loss']:.4f} (from {before:.4f})" if held_out else ""
        print(f"loss {last['train_loss']:.4f}{change} in {seconds:.1f} s on {place}")
        print(f"adapter saved to {printable(args.out)}; `froog chat` and `generate` take it as --adapter")
    if wants_plot:
        plots.finetuning(training.losses, training.held_out, args.plot)
    return 0


def _saved_run(args: argparse.Namespace, path: Path) -> checkpoint.Checkpoint | None:
    """The checkpoint to resume from, if any. Its settings fill in the options that were not given."""
    if not args.resume:
        return None
    if not path.exists():
        notice(f"there is no {path} to resume from, so this run starts at the beginning")
        return None
    saved = checkpoint.read(path)
    language.take_path_as_weights(args)
    # Files may have moved, since their content is checked, and a run may be made longer.
    checkpoints.fill_in(args, saved.settings, path, may_change=(*_PATHS, "epochs"))
    return saved


def _with_defaults(args: argparse.Namespace, count: int) -> Settings:
    defaults = _DEFAULTS | {
        "epochs": min(max(_ENOUGH_ROWS // count, _FEWEST_EPOCHS), _MOST_EPOCHS),
        "validation": min(0.1, _MOST_HELD_OUT / count) if count >= _FEWEST_TO_SPLIT else 0.0,
    }
    given = {field.name: getattr(args, field.name) for field in fields(Settings)}
    given |= {name: os.path.abspath(given[name]) for name in _PATHS if os.path.exists(given[name] or "")}
    given |= {name: value for name, value in defaults.items() if given[name] is None}
    return Settings(**given)


def _split(data: list[rows.Row], settings: Settings) -> tuple[list[rows.Row], list[rows.Row]]:
    """The rows to learn, and those to hold out."""
    count = min(max(round(settings.validation * len(data)), 1), len(data) - 1) if settings.validation else 0
    held = set(np.random.default_rng(settings.seed).permutation(len(data))[:count].tolist())
    return [row for number, row in enumerate(data) if number not in held], [data[x] for x in sorted(held)]


def _adapted(model: LanguageModel, settings: Settings, recompute: bool) -> LanguageModel:
    froog.seed(settings.seed)
    if settings.adapter is None:
        nn.add_lora(model, settings.rank, settings.alpha, settings.targets)
    for module in model.modules() if recompute else ():
        if isinstance(module, (decoder.Block, gpt2.Block)):
            vars(module)["forward"] = froog.checkpoint(module.forward)
    return model
