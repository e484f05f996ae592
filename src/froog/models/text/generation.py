"""Continuing a text, one token at a time."""

from __future__ import annotations

import queue
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from froog.models.text.cache import Cache, LanguageModel, checked_ids
from froog.models.text.sampling import NOT_A_NUMBER, REMEMBERED, Sampler, Sampling

# A GPU gets steps for about this long before Python waits for their tokens, since it idles after each wait.
_SECONDS_AHEAD = 0.05
_FIRST_AHEAD = 4  # steps, while their time is not known


def generate(
    model: LanguageModel,
    prompt: Sequence[int],
    tokens: int = 50,
    *,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    repetition_penalty: float = 1.0,
    stop: int | Iterable[int] | None = None,
    seed: int | None = None,
    cache: Cache | None = None,
) -> Iterator[int]:
    """Yield the next `tokens` token ids after those of `prompt`, each as soon as it is known.

    Each is drawn from the `top_k` likeliest, and of those from the fewest that make up `top_p`, if given. A
    `temperature` of 0 always takes the likeliest. An id in `stop` ends the text early, and is not yielded.
    Without a `seed`, one is drawn from `numpy.random`. Call `model.eval()` first to turn dropout off.

    >>> model = froog.models.GPT2(vocabulary=50, context=16, width=32, layers=2, heads=4).eval()
    >>> len(list(froog.models.generate(model, [1, 2, 3], tokens=4)))
    4
    """
    ids = checked_ids("generate", model, prompt)
    if not 0 <= tokens <= model.context - len(ids):
        raise ValueError(
            f"generate: {len(ids)} tokens of prompt and {tokens} new ones do not fit into the model's "
            f"context of {model.context}; shorten the prompt, or ask for fewer"
        )
    if cache is not None and cache.model is not model:
        raise ValueError("generate: the cache is another model's; make one with Cache(model)")
    ends = list(stop) if isinstance(stop, Iterable) else [] if stop is None else [stop]
    if not all(isinstance(end, (int, np.integer)) for end in ends):
        raise TypeError(f"generate: stop takes token ids, not {stop!r}; froog.models.chat takes strings")
    sampler = Sampler(Sampling(temperature, top_k, top_p, repetition_penalty), ids, seed)
    return _continue(model, cache, ids, tokens, sampler, set(ends))


def _continue(
    model: LanguageModel, given: Cache | None, prompt: list[int], count: int, sampler: Sampler, stop: set[int]
) -> Iterator[int]:
    if not count:
        return
    with _cache_for(model, given) as cache:
        token, recent = sampler.draw(cache.read(prompt))
        text, end, steps, ahead, started = prompt, len(prompt) + count, 1, 1, None
        while steps:
            found = recent.tolist()[-steps:]
            if model._device() != "cpu":
                fitting = (
                    _SECONDS_AHEAD * steps / (time.perf_counter() - started) if started else _FIRST_AHEAD
                )
                ahead = min(max(int(fitting), 1), REMEMBERED)
            cache.ids = text + found[:-1]
            for each in found:
                if each == NOT_A_NUMBER:
                    cache._discard()
                    raise ValueError(
                        "generate: the model gives NaN; its weights are damaged, or its training diverged"
                    )
                if each in stop:
                    return
                yield each
            text = text + found
            if cache.ids != text[:-1]:  # another text was given the same cache meanwhile
                cache.read(text[:-1])

            started, steps = time.perf_counter(), min(ahead, end - len(text))
            for position in range(len(text), len(text) + steps):
                token, recent = sampler.draw(cache._write(token, position - 1))


class _IdleCaches(queue.SimpleQueue[Cache]):
    """They are kept with their model, so that only its first text waits for the compiler."""

    def __reduce__(self) -> Any:
        return _IdleCaches, ()  # a copy of the model starts without any


@contextmanager
def _cache_for(model: LanguageModel, given: Cache | None) -> Iterator[Cache]:
    if given is not None:
        yield given
        return
    idle = vars(model).setdefault("_idle_caches", _IdleCaches())
    try:
        cache = idle.get_nowait()
    except queue.Empty:
        cache = Cache(model)
    cache.clear()  # the weights may have changed
    try:
        yield cache
    finally:
        idle.put(cache)
