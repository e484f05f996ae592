"""Continuing a text, one token at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

import froog
from froog.core.tensor import Tensor
from froog.models.gpt2 import GPT2

# The prompt goes in by chunks, and caches come in powers of two, so that few shapes are ever compiled.
_CHUNK = 32
_SHORTEST_CACHE = 128


def generate(
    model: GPT2,
    prompt: Sequence[int],
    tokens: int = 50,
    *,
    temperature: float = 1.0,
    top_k: int | None = None,
    seed: int | None = None,
) -> Iterator[int]:
    """Yield the next `tokens` token ids after those of `prompt`, each as soon as it is known.

    Each is drawn from the `top_k` likeliest, if given. A `temperature` of 0 always takes the likeliest.
    Without a `seed`, one is drawn from `numpy.random`. Call `model.eval()` first to turn dropout off.

    >>> model = froog.models.GPT2(vocabulary=50, context=16, width=32, layers=2, heads=4).eval()
    >>> len(list(froog.models.generate(model, [1, 2, 3], tokens=4)))
    4
    """
    ids = np.asarray(prompt)
    if ids.ndim != 1 or not len(ids) or ids.dtype.kind not in "iu":
        raise ValueError("generate: the prompt must be a list of at least one token id")
    if ids.min() < 0 or ids.max() >= model.vocabulary:
        raise ValueError(f"generate: the prompt has token ids outside 0 to {model.vocabulary - 1}")
    if not 0 <= tokens <= model.context - len(ids):
        raise ValueError(
            f"generate: {len(ids)} tokens of prompt and {tokens} new ones do not fit into the model's "
            f"context of {model.context}; shorten the prompt, or ask for fewer"
        )
    if not 0 <= temperature < math.inf or (top_k is not None and top_k < 1):
        raise ValueError("generate: the temperature must be 0 or more, and top_k 1 or more")
    rng = np.random.default_rng(np.random.randint(2**31) if seed is None else seed)
    return _continue(model, ids.tolist(), tokens, temperature, top_k, rng)


def _continue(
    model: GPT2,
    unread: list[int],
    count: int,
    temperature: float,
    top_k: int | None,
    rng: np.random.Generator,
) -> Iterator[int]:
    caches = model._new_caches(max(_SHORTEST_CACHE, 1 << (len(unread) + count - 1).bit_length()))
    device = model.wte.weight.device
    position = 0
    for _ in range(count):
        size = _CHUNK if len(unread) > 1 else 1
        for start in range(0, len(unread), size):
            chunk = unread[start : start + size]
            # What the padding leaves in the caches is overwritten before any token can attend to it.
            inputs = chunk + [0] * (size - len(chunk)), range(position, position + size), [len(chunk) - 1]
            with froog.no_grad():
                logits = model._extend_jitted(
                    *(Tensor(np.array(x, np.int64), device=device) for x in inputs), caches
                )
            position += len(chunk)
        unread = [_draw(logits.numpy(), temperature, top_k, rng)]
        yield unread[0]


def _draw(logits: np.ndarray, temperature: float, top_k: int | None, rng: np.random.Generator) -> int:
    if np.isnan(logits).any():
        raise ValueError("generate: the model gives NaN; its weights are damaged, or its training diverged")
    if temperature == 0:
        return int(logits.argmax())
    candidates = np.arange(len(logits))
    if top_k is not None and top_k < len(logits):
        candidates = np.sort(np.argpartition(logits, -top_k)[-top_k:])
    scores = logits[candidates].astype(np.float64)
    weights = np.exp((scores - scores.max()) / temperature)
    return int(rng.choice(candidates, p=weights / weights.sum()))
