"""The checkpoint of `froog train`: what it holds, and reading it back with every part checked."""

from __future__ import annotations

import argparse
import itertools
import math
import sys
from collections.abc import Container, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

import froog
from froog.cli.common import notice
from froog.support import saved

VERSION = 1
SIDES = (10, 4096)  # the least and the most of --size
_RESULTS = ("train_loss", "test_loss", "test_accuracy")
_TWISTER_WORDS = 624


@dataclass(frozen=True)
class Settings:
    """All that decides the result of a run. Each is an option of the command."""

    data: str
    model: str
    pretrained: bool
    weights: str | None
    size: int | None
    validation: float
    epochs: int
    batch_size: int
    lr: float
    seed: int


@dataclass(frozen=True)
class Checkpoint:
    """All but the model, which `models.load` reads. The optimizer and the loader check their own states."""

    path: Path
    settings: Settings
    fingerprint: str
    optimizer: Any
    loader: Any
    position: int  # in the epoch after those of `history`
    random: tuple[Any, ...]
    losses: list[float]
    history: list[dict[str, float]]
    predictions: np.ndarray


def resuming_from(path: Path) -> AbstractContextManager[None]:
    """Within this block, a ValueError is the checkpoint's fault."""
    return saved.refused_as(f"cannot resume from {path}", "Leave out --resume to start again")


def read(path: Path) -> Checkpoint:
    with resuming_from(path):
        state = froog.load(path)
        if not isinstance(state, dict) or not {"version", "settings"} <= state.keys():
            raise ValueError("it is not a checkpoint of `froog train`")
        saved.check_version(state, "version", VERSION)
        epochs = saved.entry(state, "history", list)
        return Checkpoint(
            path,
            settings=_settings(saved.entry(state, "settings", Mapping)),
            fingerprint=saved.entry(state, "fingerprint", str),
            optimizer=saved.entry(state, "optimizer"),
            loader=saved.entry(state, "loader"),
            position=saved.whole(state["loader"], "position"),
            random=_random_state(saved.entry(state, "random", list)),
            losses=saved.array(state, "losses", np.float64).tolist(),
            history=[{key: saved.number(epoch, key, -math.inf) for key in _RESULTS} for epoch in epochs],
            predictions=saved.array(state, "predictions", np.int64, ndim=2),
        )


def fill_in(args: argparse.Namespace, settings: Any, path: Path, may_change: Container[str]) -> None:
    """Give the options that were left out the values of the run to resume, and refuse others that differ."""
    for name, before in asdict(settings).items():
        given = getattr(args, name)
        if given is None:
            setattr(args, name, before)
        elif given != before and name not in may_change:
            option = f"--{name.replace('_', '-')}"
            raise ValueError(
                f"cannot resume with {option} {given}: the run in {path} has {before}. Leave out "
                f"{option}, or leave out --resume to start again"
            )


def is_finished(path: Path) -> bool:
    with suppress(OSError, ValueError):  # one that cannot be read may be a newer froog's
        checkpoint = read(path)
        return len(checkpoint.history) >= checkpoint.settings.epochs
    return False


def set_aside(path: Path) -> None:
    """Rename a checkpoint that may still be wanted: forgetting --resume must not cost hours of training."""
    names = (path.with_name(f"{path.name}.old{n if n > 1 else ''}") for n in itertools.count(1))
    kept = path.replace(next(name for name in names if not name.exists()))
    notice(f"starting again, since --resume was not given; the earlier run is kept as {kept}")


def _settings(state: Mapping[str, Any]) -> Settings:
    above_zero = sys.float_info.min
    return Settings(
        data=saved.entry(state, "data", str),
        model=saved.entry(state, "model", str),
        pretrained=saved.entry(state, "pretrained", bool),
        weights=saved.entry(state, "weights", str, type(None)),
        size=None if saved.entry(state, "size") is None else saved.whole(state, "size", *SIDES),
        validation=saved.number(state, "validation", above_zero, 1),
        epochs=saved.whole(state, "epochs", 1),
        batch_size=saved.whole(state, "batch_size", 1),
        lr=saved.number(state, "lr", above_zero),
        seed=saved.whole(state, "seed", 0, 2**32 - 1),
    )


def _random_state(parts: list[Any]) -> tuple[Any, ...]:
    """For `np.random.set_state`, which takes any position, and then reads outside its memory."""
    state = dict(zip(("generator", "words", "position", "has_gauss", "gauss"), parts))
    words = saved.array(state, "words", np.uint32)
    if saved.entry(state, "generator", str) != "MT19937" or len(words) != _TWISTER_WORDS or not words.any():
        raise saved.misfit("random", "the state of NumPy's generator", parts)
    position, has_gauss = saved.whole(state, "position", 0, len(words)), saved.whole(state, "has_gauss", 0, 1)
    return "MT19937", words, position, has_gauss, saved.number(state, "gauss", -math.inf)
