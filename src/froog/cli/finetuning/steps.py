"""The compiled work of fine-tuning: the loss of a batch, and a step on the adapters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import froog
from froog import distributed, nn, optim
from froog.cli.finetuning.packing import IGNORED, Batch, Packer
from froog.core.tensor import Tensor
from froog.distributed import job
from froog.models.text.cache import LanguageModel
from froog.nn import functional as F

_LARGEST_GRADIENT = 1.0  # its norm
# Of the usual strip. A CPU is at its full speed with fewer tokens, and each takes memory.
_CPU_TOKENS, _GPU_TOKENS = 512, 2048


class Steps:
    """Every rank passes whole batches, of those given at the start, and works on its share.

    Losses and gradients are summed over the strips and the ranks, and only then divided by the number of
    tokens, so that each token weighs the same however a batch is cut. Hundreds of small adapters are one
    long vector, `weights`, to the optimizer and between the ranks.
    """

    def __init__(self, model: LanguageModel, batches: Sequence[Batch]) -> None:
        self.model, self.device = model, model._device()
        most = _CPU_TOKENS if self.device == "cpu" else _GPU_TOKENS
        self.packer = Packer([_share(batch) for batch in batches], most)
        self.trained = [each for each in model.parameters() if each.requires_grad]
        self.weights = nn.Parameter(
            _joined([each.detach().to("cpu") for each in self.trained]).to(self.device)
        )
        self.gradient = froog.zeros_like(self.weights, requires_grad=False)
        self.optimizer = optim.Adam([self.weights])
        self._judge, self._add_gradient = froog.jit(self._loss), froog.jit(self._backward)
        self._update = froog.jit(self._descend)
        self.set_weights(distributed.broadcast(self.weights.detach()))

    def set_weights(self, values: Tensor) -> None:
        self.weights.assign(values.to(self.device))
        self._hand_out()

    def loss(self, batches: Sequence[Batch]) -> float:
        """The mean over all tokens that count."""
        with froog.no_grad():
            return sum(self._summed(self._judge, batch) for batch in batches) / sum(map(counted, batches))

    def train(self, batch: Batch, lr: float) -> float:
        loss = self._summed(self._add_gradient, batch) / counted(batch)
        if distributed.size() > 1:
            self.gradient.assign(distributed.all_reduce(self.gradient))
        self.optimizer.param_groups[0]["lr"] = lr
        self._update(1 / counted(batch))
        return loss

    def _summed(self, function: Any, batch: Batch) -> float:
        losses = [function(*map(Tensor, strip)) for strip in self.packer.arrays(_share(batch))]
        return sum(job.current().gather("the loss of a batch", sum(loss.item() for loss in losses)))

    def _loss(self, tokens: Tensor, wanted: Tensor) -> Tensor:
        (ids, positions, examples), (places, targets) = tokens.to(self.device), wanted.to(self.device)
        logits = self.model._packed(ids, positions, examples[:, None] == examples, places)
        return F.cross_entropy(logits.astype(froog.float32), targets, ignore_index=IGNORED, reduction="sum")

    def _backward(self, tokens: Tensor, wanted: Tensor) -> Tensor:
        loss = self._loss(tokens, wanted)
        loss.backward()
        self.gradient.assign(self.gradient + _joined([each.grad for each in self.trained]))
        for each in self.trained:
            each.grad = None
        return loss.detach()

    def _descend(self, scale: float) -> None:
        self.weights.grad = self.gradient * scale
        optim.clip_grad_norm(self.weights, _LARGEST_GRADIENT)
        self.optimizer.step()
        self.gradient.assign(froog.zeros_like(self.gradient))
        self._hand_out()

    def _hand_out(self) -> None:
        start = 0
        for each in self.trained:
            each.assign(self.weights.detach()[start : start + each.size].reshape(each.shape))
            start += each.size


def counted(batch: Batch) -> int:
    return sum(example.counted.size for example in batch)


def _share(batch: Batch) -> Batch:
    return sorted(batch, key=lambda example: example.length)[distributed.rank() :: distributed.size()]


def _joined(tensors: Sequence[Any]) -> Tensor:
    return froog.concat([each.reshape(-1).astype(froog.float32) for each in tensors])
