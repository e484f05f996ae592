"""The training loop of `froog train`, which can be saved after any step."""

from __future__ import annotations

import math
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import froog
from froog import distributed, optim
from froog.cli import checkpoints
from froog.cli.checkpoints import Checkpoint, Settings
from froog.core.tensor import Tensor
from froog.distributed import batches, job
from froog.models import Classifier
from froog.models.loading import description_of
from froog.nn import functional as F

_SECONDS_BETWEEN_CHECKPOINTS = 60
_WARM_UP = 0.05  # of all steps
_HEAD_RATE = 10  # times --lr
_TEST_PIXELS = 250 * 28 * 28  # in a batch, unless training takes more


@dataclass(frozen=True)
class Examples:
    """`train` and `test` are what `batches` takes. `fingerprint` changes when the data does."""

    train: tuple[Any, ...]
    test: tuple[Any, ...]
    held_out: str  # what to call the second part
    fingerprint: str


class Run:
    """A model on its way through the epochs. It can be saved after any step, and goes on exactly.

    Each rank has one, and all call its methods together.
    """

    def __init__(
        self, model: Classifier, examples: Examples, settings: Settings, device: str, eager: bool
    ) -> None:
        self.model, self.examples, self.settings = model.to(device), examples, settings
        self.job = job.current()
        self.batch_size = size = min(settings.batch_size, len(examples.train[0]))
        if size < self.job.size:
            raise ValueError(
                f"{self.job.size} ranks cannot share a batch of {size} images; --batch-size is for all of "
                f"them together, so raise it, or start fewer ranks"
            )
        self.adam = optim.Adam(_parameter_groups(model, settings), lr=settings.lr)
        optimizer = distributed.DataParallel(self.adam, model)
        self.optimizer = optimizer
        self.loader = batches(*examples.train, size=size, shuffle=True, drop_last=True, seed=settings.seed)
        self.losses: list[float] = []  # one for each step
        self.history: list[dict[str, float]] = []  # one for each epoch
        self.predictions = np.zeros((2, 0), np.int64)  # the true and the predicted classes at the last test

        def step(images: Tensor, labels: Tensor) -> Tensor:
            loss = F.cross_entropy(model(images.to(device)), labels.to(device))
            loss.backward()
            optimizer.step(rows=labels.shape[0])
            return loss

        def judge(images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
            with froog.no_grad():
                logits = model(images.to(device))
                return F.cross_entropy(logits, labels.to(device), reduction="sum"), logits.argmax(axis=1)

        self.step = step if eager else froog.jit(step)
        self.judge = judge if eager else froog.jit(judge)

    def check_ranks_agree(self) -> None:
        settings = replace(self.settings, data=self.examples.fingerprint, weights=None)
        if len(set(self.job.gather("the start of training", (settings, len(self.losses))))) > 1:
            raise ValueError(
                "the ranks differ in their options, their data or the checkpoint that they found; keep "
                "--data and --out where every machine sees the same files"
            )

    def train(self, checkpoint: Path, options: str) -> None:
        """`options` are those that resume this run."""
        from tqdm import tqdm

        steps = self.settings.epochs * len(self.loader)
        hidden = None if self.job.rank == 0 else True  # None leaves it to whether there is a terminal
        bar = tqdm(total=steps, initial=len(self.losses), unit="step", disable=hidden, leave=False)
        saved_at = time.monotonic()
        with bar, deferred_interrupts() as interrupted:
            while len(self.history) < self.settings.epochs:
                epoch = f"epoch {len(self.history) + 1}/{self.settings.epochs}"
                bar.set_description(epoch)
                self.model.train()
                for images, labels in self.loader:
                    rate = self.settings.lr * schedule(len(self.losses), steps)
                    for group, factor in zip(self.adam.param_groups, (1, _HEAD_RATE)):
                        group["lr"] = rate * factor
                    loss = self.step(images, labels).item() * (labels.shape[0] / self.batch_size)
                    is_due = time.monotonic() - saved_at > _SECONDS_BETWEEN_CHECKPOINTS
                    # A signal or a clock may tell one rank before the others, and all must act together.
                    news = self.job.gather("the end of a step", (loss, interrupted.is_set(), is_due))
                    loss, must_stop, must_save = map(sum, zip(*news))
                    self.losses.append(finite(loss))
                    bar.set_postfix_str(f"loss {self.losses[-1]:.3f}", refresh=False)
                    bar.update()
                    if must_stop:
                        self.save(checkpoint)
                        raise KeyboardInterrupt(f"interrupted; add {options} to go on from here")
                    if must_save:
                        saved_at = self.save(checkpoint)
                self.history.append(result := self.test())
                saved_at = self.save(checkpoint)
                accuracy = f"{self.examples.held_out} accuracy {result['test_accuracy']:.2%}"
                if self.job.rank == 0:
                    bar.write(f"{epoch}: loss {result['train_loss']:.4f}, {accuracy}", file=sys.stderr)

    def test(self) -> dict[str, float]:
        self.model.eval()
        self.optimizer.average_buffers()
        size = max(self.settings.batch_size, _TEST_PIXELS // math.prod(self.model.preprocessing.size))
        total_loss, pairs = 0.0, []
        for images, labels in batches(*self.examples.test, size=size):
            if labels.size:  # a short last batch may leave a rank nothing
                loss, predicted = self.judge(images, labels)
                total_loss += loss.item()
                pairs.append([labels.numpy(), predicted.numpy()])
        totals, shares = zip(*self.job.gather("the end of a test", (total_loss, pairs)))
        true, predicted = self.predictions = np.concatenate([x for share in shares for x in share], axis=1)
        return {
            "train_loss": float(np.mean(self.losses[-len(self.loader) :])),
            "test_loss": finite(sum(totals)) / len(true),
            "test_accuracy": float(np.mean(true == predicted)),
        }

    def confusion(self) -> np.ndarray:
        """Counts of `[true, predicted]` classes at the last test."""
        counts = np.zeros((len(self.model.classes),) * 2, np.int64)
        np.add.at(counts, tuple(self.predictions), 1)
        return counts

    def save(self, path: Path) -> float:
        """Write a checkpoint, and return the time. `models.load` reads it as a model, too."""
        self.optimizer.average_buffers()
        if self.job.rank > 0:
            return time.monotonic()
        state = {
            "version": checkpoints.VERSION,
            "settings": asdict(self.settings),
            "fingerprint": self.examples.fingerprint,
            "model": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "loader": self.loader.state_dict(),
            "random": list(np.random.get_state()),  # the source of dropout's keys
            "losses": np.array(self.losses),
            "history": self.history,
            "predictions": self.predictions,
        }
        froog.save(state, path, description_of(self.model))
        return time.monotonic()

    def restore(self, saved: Checkpoint) -> None:
        if saved.fingerprint != self.examples.fingerprint:
            raise ValueError(
                f"cannot resume: the data in {self.settings.data} is not what the run began with; "
                f"put it back, or leave out --resume to start again"
            )
        with checkpoints.resuming_from(saved.path):
            self.optimizer.load_state_dict(saved.optimizer)
            self.loader.load_state_dict(saved.loader)
            epochs, classes = len(saved.history), range(len(self.model.classes))
            steps = epochs * len(self.loader) + saved.position
            if self.loader.state_dict()["epoch"] != epochs or len(saved.losses) != steps:
                raise ValueError("its parts disagree on how far the run has come")
            if len(saved.predictions) != 2 or not np.isin(saved.predictions, classes).all():
                raise ValueError("its predictions are not among the model's classes")
        np.random.set_state(saved.random)
        self.losses, self.history, self.predictions = saved.losses, saved.history, saved.predictions


def _parameter_groups(model: Classifier, settings: Settings) -> list[dict[str, Any]]:
    """In fine-tuning the last layer is a group of its own: it starts from nothing, and must learn faster."""
    if not settings.pretrained and settings.weights is None:
        return [{"params": list(model.parameters())}]
    body = [each for name, each in model.named_parameters() if not name.startswith(f"{model._head}.")]
    return [{"params": body}, {"params": list(getattr(model, model._head).parameters())}]


def schedule(step: int, steps: int) -> float:
    """The share of the full learning rate: a quick rise, then half a cosine down to zero."""
    return min(1, (step + 1) / (_WARM_UP * steps)) * (1 + math.cos(math.pi * step / steps)) / 2


def finite(loss: float) -> float:
    if not math.isfinite(loss):
        raise ValueError(f"training diverged: the loss is {loss}. Try a lower --lr")
    return loss


@contextmanager
def deferred_interrupts() -> Iterator[threading.Event]:
    """Turn the first Ctrl-C or SIGTERM into an event, so that no step is cut short. The next stops all."""
    interrupted = threading.Event()

    def on_signal(*_: object) -> None:
        if interrupted.is_set():
            raise KeyboardInterrupt
        interrupted.set()

    kinds = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {kind: signal.signal(kind, on_signal) for kind in kinds}
    try:
        yield interrupted
    except Exception:
        if interrupted.is_set():  # Ctrl-C also reaches a running C compiler, whose failure is no news
            raise KeyboardInterrupt from None
        raise
    finally:
        for kind, handler in before.items():
            signal.signal(kind, handler)
