"""A LoRA step on the CPU, beside transformers with PEFT: `python -m benchmarks.lora`.

Both start from the same float32 weights and adapters, and take forward, backward and Adam on one batch.
`texts` is a plain jitted step on rows of one length, in which every token counts. `chats` is the step of
`froog finetune`, on rows of a quarter of the length or more, whose second half counts; PyTorch pads them.
"""

from __future__ import annotations

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import peft
import torch
import transformers

import froog
from benchmarks import machine
from froog import models, nn, optim
from froog.backends.cpu import threads
from froog.cli.finetuning.examples import Example
from froog.cli.finetuning.steps import Steps
from froog.nn import functional as F

Step = Callable[[], float]

RATE = 1e-3
CHECKED_STEPS = 2  # the second loss is right only if the gradients and the optimizer are


def froog_texts(model: Any, batch: list[Example]) -> Step:
    optimizer, rows = optim.Adam(model.parameters(), lr=RATE), np.stack([ids for ids, _ in batch])

    @froog.jit
    def step(tokens: froog.Tensor) -> froog.Tensor:
        loss = F.cross_entropy(
            model(tokens[:, :-1]).reshape((-1, model.vocabulary)), tokens[:, 1:].reshape(-1)
        )
        loss.backward()
        optimizer.step()
        return loss

    return lambda: step(rows).item()


def froog_chats(model: Any, batch: list[Example]) -> Step:
    steps = Steps(model, [batch])
    return lambda: steps.train(batch, RATE)


def with_peft(name: str, adapter: str, batch: list[Example], clips: bool) -> Step:
    base = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    model = peft.PeftModel.from_pretrained(base, adapter, is_trainable=True).train()
    trained = [each for each in model.parameters() if each.requires_grad]
    optimizer = torch.optim.Adam(trained, lr=RATE, fused=True)
    tokens = torch.zeros((len(batch), max(example.length for example in batch)), dtype=torch.int64)
    targets = torch.full_like(tokens, -100)
    for row, (ids, counted) in enumerate(batch):  # padded on the right, so it needs no mask
        tokens[row, : len(ids) - 1], targets[row, counted] = (
            torch.tensor(ids[:-1]),
            torch.tensor(ids[counted + 1]),
        )

    def step() -> float:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(
            model(tokens, use_cache=False).logits.flatten(0, 1), targets.flatten()
        )
        loss.backward()
        if clips:
            torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        return loss.item()

    return step


def examples(task: str, count: int, longest: int, vocabulary: int) -> list[Example]:
    rng = np.random.default_rng(0)
    lengths = [longest] * count if task == "texts" else rng.integers(longest // 4, longest + 1, count)
    return [
        Example(
            rng.integers(vocabulary, size=length + 1),
            np.arange(0 if task == "texts" else length // 2, length),
        )
        for length in lengths
    ]


def seconds(step: Step) -> float:
    time.sleep(0.25)  # the other's threads fall asleep
    started = time.perf_counter()
    step()
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.lora", description=__doc__)
    parser.add_argument("tasks", nargs="*", metavar="TASK", default=["texts", "chats"], help="texts or chats")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="or a folder")
    parser.add_argument("--rows", type=int, default=4)
    parser.add_argument("--tokens", type=int, default=128, help="in the longest row")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    torch.set_num_threads(threads.count())
    for task in options.tasks:
        source = {"weights" if os.path.isdir(options.model) else "name": options.model}
        model = nn.add_lora(models.load(**source, dtype=froog.float32))
        batch = examples(task, options.rows, options.tokens, model.vocabulary)
        with tempfile.TemporaryDirectory() as adapter:
            models.save_adapter(model, adapter)
            theirs = with_peft(options.model, adapter, batch, clips=task == "chats")
        ours = {"texts": froog_texts, "chats": froog_chats}[task](model, batch)
        found, expected = ([step() for _ in range(CHECKED_STEPS)] for step in (ours, theirs))
        np.testing.assert_allclose(found, expected, atol=0.02 * np.ptp(expected), err_msg="the losses differ")
        rounds = [(seconds(ours), seconds(theirs)) for _ in range(options.rounds)]
        mine, other = map(statistics.median, zip(*rounds))
        print(
            f"{task}: froog {mine:.2f} s, transformers with PEFT {other:.2f} s, {other / mine:.2f}x",
            flush=True,
        )
    print(f"{machine.processor()}, {threads.count()} threads")


if __name__ == "__main__":
    main()
