"""The checkpoint of `froog finetune`: what it holds, and reading it back with every part checked."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

import froog
from froog.cli.checkpoints import resuming_from
from froog.support import saved

NAME = "checkpoint.safetensors"
_VERSION = 1


@dataclass(frozen=True)
class Settings:
    """All that decides the result of a run. Each is an option of the command."""

    data: str
    model: str | None
    weights: str | None
    adapter: str | None
    quantize: int | None
    rank: int
    alpha: float
    targets: list[str] | None
    validation: float
    max_length: int
    epochs: int
    batch_size: int
    lr: float
    seed: int


@dataclass(frozen=True)
class Checkpoint:
    settings: Settings
    fingerprint: str  # changes when the tokens or the model do
    adapters: np.ndarray  # all their weights, end to end
    optimizer: Any  # which checks its own state
    losses: np.ndarray  # one for each step
    held_out: np.ndarray  # the loss before the first epoch, and after each; NaN without held-out rows

    def write(self, path: Path) -> None:
        froog.save({"finetune_version": _VERSION, **vars(self), "settings": asdict(self.settings)}, path)


def read(path: Path) -> Checkpoint:
    with resuming_from(path):
        state = froog.load(path)
        saved.check_version(state, "finetune_version", _VERSION)
        return Checkpoint(
            settings=_settings(saved.entry(state, "settings", Mapping)),
            fingerprint=saved.entry(state, "fingerprint", str),
            adapters=saved.array(state, "adapters", np.float32),
            optimizer=saved.entry(state, "optimizer"),
            losses=saved.array(state, "losses", np.float64),
            held_out=saved.array(state, "held_out", np.float64),
        )


def is_finished(path: Path) -> bool:
    with suppress(OSError, ValueError):  # one that cannot be read may be a newer froog's
        checkpoint = read(path)
        return len(checkpoint.held_out) > checkpoint.settings.epochs
    return False


def _settings(state: Mapping[str, Any]) -> Settings:
    above_zero, none = sys.float_info.min, type(None)
    return Settings(
        data=saved.entry(state, "data", str),
        model=saved.entry(state, "model", str, none),
        weights=saved.entry(state, "weights", str, none),
        adapter=saved.entry(state, "adapter", str, none),
        quantize=saved.entry(state, "quantize", int, none),
        rank=saved.whole(state, "rank", 1),
        alpha=saved.number(state, "alpha", above_zero),
        targets=saved.entry(state, "targets", list, none),
        validation=saved.number(state, "validation", 0, 1),
        max_length=saved.whole(state, "max_length", 1),
        epochs=saved.whole(state, "epochs", 1),
        batch_size=saved.whole(state, "batch_size", 1),
        lr=saved.number(state, "lr", above_zero),
        seed=saved.whole(state, "seed", 0, 2**32 - 1),
    )
