"""The loop of `froog finetune`, which can be saved after any step."""

from __future__ import annotations

import hashlib
import math
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from froog.cli.checkpoints import resuming_from
from froog.cli.finetuning.checkpoint import Checkpoint, Settings
from froog.cli.finetuning.examples import Example
from froog.cli.finetuning.packing import Batch
from froog.cli.finetuning.steps import Steps
from froog.cli.training import deferred_interrupts, finite, schedule
from froog.core.tensor import Tensor
from froog.distributed import job
from froog.models.text.cache import LanguageModel

_SECONDS_BETWEEN_CHECKPOINTS = 20


class Run:
    """Adapters on their way through the epochs. Each rank has one, and all call its methods together."""

    def __init__(
        self,
        model: LanguageModel,
        examples: Sequence[Example],
        held_out: Sequence[Example],
        settings: Settings,
    ) -> None:
        self.settings, self.job = settings, job.current()
        self.fingerprint = _fingerprint(model, [*examples, *held_out])
        self.batches: list[Batch] = []  # one for each step
        for epoch in range(settings.epochs):
            order = np.random.default_rng([settings.seed, epoch]).permutation(len(examples))
            self.batches += _in_batches([examples[number] for number in order], settings.batch_size)
        self.epoch_steps = len(self.batches) // settings.epochs
        self.held_out_batches = _in_batches(held_out, settings.batch_size)
        self.steps = Steps(model, self.batches + self.held_out_batches)
        self.losses: list[float] = []  # one for each step so far
        self.held_out: list[float] = []  # before the first epoch, and after each

    def check_ranks_agree(self) -> None:
        settings = replace(self.settings, data=self.fingerprint, weights=None, adapter=None)
        if len(set(self.job.gather("the start of training", (repr(settings), len(self.losses))))) > 1:
            raise ValueError(
                "the ranks differ in their options, their data or the checkpoint that they found; keep "
                "--data and --out where every machine sees the same files"
            )

    def train(self, checkpoint: Path) -> None:
        from tqdm import tqdm

        total, saved_at = len(self.batches), time.monotonic()
        hidden = None if self.job.rank == 0 else True  # None leaves it to whether there is a terminal
        bar = tqdm(total=total, initial=len(self.losses), unit="step", disable=hidden, leave=False)
        with bar, deferred_interrupts() as interrupted:
            while len(self.held_out) <= self.settings.epochs:
                step, epoch = len(self.losses), len(self.held_out)
                is_between_epochs = step == epoch * self.epoch_steps
                if is_between_epochs:
                    self.held_out.append(self._held_out_loss())
                else:
                    rate = self.settings.lr * schedule(step, total)
                    self.losses.append(finite(self.steps.train(self.batches[step], rate)))
                    bar.set_description(f"epoch {epoch}/{self.settings.epochs}", refresh=False)
                    bar.set_postfix_str(f"loss {self.losses[-1]:.3f}", refresh=False)
                    bar.update()
                is_due = is_between_epochs or time.monotonic() - saved_at > _SECONDS_BETWEEN_CHECKPOINTS
                # A signal or a clock may tell one rank before the others, and all must act together.
                news = self.job.gather("the end of a step", (interrupted.is_set(), is_due))
                must_stop, must_save = map(any, zip(*news))
                if must_stop or (must_save and self.losses):
                    saved_at = self._save(checkpoint)
                if must_stop:
                    raise KeyboardInterrupt("interrupted; add --resume to go on from here")
                is_news = is_between_epochs or (must_save and bar.disable)
                if is_news and self.job.rank == 0 and (line := self._progress(is_between_epochs)):
                    bar.write(line, file=sys.stderr)

    def history(self) -> list[dict[str, Any]]:
        """The losses of each epoch so far."""
        epochs = np.reshape(
            self.losses[: (len(self.held_out) - 1) * self.epoch_steps], (-1, self.epoch_steps)
        )
        return [
            {"train_loss": float(losses.mean()), "validation_loss": loss if self.held_out_batches else None}
            for losses, loss in zip(epochs, self.held_out[1:])
        ]

    def restore(self, saved: Checkpoint, path: Path) -> None:
        if saved.fingerprint != self.fingerprint:
            raise ValueError(
                f"cannot resume: the model, or the data in {self.settings.data}, is not what the run began "
                f"with; put it back, or leave out --resume to start again"
            )
        if len(saved.losses) > len(self.batches):
            raise ValueError(f"cannot resume with --epochs {self.settings.epochs}: {path} is past that epoch")
        with resuming_from(path):
            into_epoch = len(saved.losses) - (len(saved.held_out) - 1) * self.epoch_steps
            if not 0 <= into_epoch <= self.epoch_steps or saved.adapters.shape != self.steps.weights.shape:
                raise ValueError("its parts do not agree")
            self.steps.optimizer.load_state_dict(saved.optimizer)
        self.steps.set_weights(Tensor(saved.adapters))
        self.losses, self.held_out = saved.losses.tolist(), saved.held_out.tolist()

    def _held_out_loss(self) -> float:
        return finite(self.steps.loss(self.held_out_batches)) if self.held_out_batches else math.nan

    def _progress(self, is_between_epochs: bool) -> str:
        if not is_between_epochs:
            return f"step {len(self.losses)}/{len(self.batches)}: loss {self.losses[-1]:.4f}"
        held_out = f"held-out loss {self.held_out[-1]:.4f}" if self.held_out_batches else ""
        if not self.losses:
            return held_out and f"before training: {held_out}"
        epoch = f"epoch {len(self.held_out) - 1}/{self.settings.epochs}"
        return f"{epoch}: loss {self.history()[-1]['train_loss']:.4f}{held_out and ', '}{held_out}"

    def _save(self, path: Path) -> float:
        """Write a checkpoint, and return the time."""
        if self.job.rank == 0:
            state = self.steps.weights.numpy(), self.steps.optimizer.state_dict()
            curves = np.array(self.losses), np.array(self.held_out)
            Checkpoint(self.settings, self.fingerprint, *state, *curves).write(path)
        return time.monotonic()


def _in_batches(examples: Sequence[Example], size: int) -> list[Batch]:
    return [examples[start : start + size] for start in range(0, len(examples), size)]


def _fingerprint(model: LanguageModel, examples: Sequence[Example]) -> str:
    """The norms' weights and the biases tell one model from another, and are few."""
    digest = hashlib.sha256()
    for parameter in model.parameters():
        if parameter.ndim == 1:
            digest.update(parameter.numpy().tobytes())
    for ids, counted in examples:
        digest.update(np.concatenate([ids, [-1], counted, [-1]], dtype="<i4").tobytes())
    return digest.hexdigest()
