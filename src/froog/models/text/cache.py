"""A text that a language model has read, and the compiled programs that read on."""

from __future__ import annotations

import operator
from collections.abc import Sequence

import numpy as np

import froog
from froog.core.tensor import Tensor
from froog.models.decoder import Decoder
from froog.models.gpt2 import GPT2
from froog.models.layer_cache import LayerCache

LanguageModel = Decoder | GPT2

# Prompts go in by chunks, and the room grows by doubling, so that few shapes are ever compiled.
_CPU_CHUNKS, _GPU_CHUNKS = (32, 128), (64, 512)
_LEAST_ROOM = 1024
_MOST_EAGER = 256  # tokens


class Cache:
    """The keys and values of one text. Given to `generate` or `chat`, it spares reading that text again.

    It keeps whatever a new text shares with the start of the last. Call `clear` after changing the weights.
    With `quick_start`, a CPU reads short prompts eagerly, which takes longer but needs no tracing first.

    >>> model = froog.models.GPT2(vocabulary=50, context=16, width=32, layers=2, heads=4).eval()
    >>> cache = froog.models.Cache(model)
    >>> cache.read([1, 2, 3]).shape, cache.ids
    ((50,), [1, 2, 3])
    """

    def __init__(self, model: LanguageModel, *, quick_start: bool = False) -> None:
        if not isinstance(model, LanguageModel):
            raise TypeError(f"expected a Decoder or a GPT2 of froog.models, not a {type(model).__name__}")
        self.model, self.quick_start = model, quick_start
        self.ids: list[int] = []
        self._layers: list[LayerCache] = []
        self._step = froog.jit(self._run)

    def clear(self) -> None:
        """Forget the text."""
        self.ids = []

    def _discard(self) -> None:
        self.ids, self._layers = [], []

    def read(self, ids: Sequence[int]) -> Tensor:
        """The logits for the token after the whole text `ids`: `(vocabulary,)`."""
        ids = checked_ids("read", self.model, ids)
        self._reserve(len(ids))
        shared = [*map(operator.eq, self.ids, ids[:-1]), False].index(False)
        del self.ids[shared:]
        while unread := ids[len(self.ids) :]:
            size, is_eager = self._next_chunk(len(unread))
            chunk = unread[:size]
            # What the padding leaves in the cache is overwritten before any token can attend to it.
            padded = np.array(chunk + [0] * (size - len(chunk)), np.int64)
            tokens = Tensor(padded, device=self.model._device())
            logits = self._write(tokens, len(self.ids), len(chunk), is_eager)
            self.ids += chunk
        return logits

    def _next_chunk(self, unread: int) -> tuple[int, bool]:
        """How many tokens to read at once, and whether eagerly."""
        is_cpu = self.model._device() == "cpu"
        small, large = _CPU_CHUNKS if is_cpu else _GPU_CHUNKS
        if is_cpu and self.quick_start and unread <= _MOST_EAGER:
            return unread, True
        return 1 if unread == 1 else large if unread > large - small else small, False

    def _write(self, tokens: Tensor, start: int, count: int = 1, is_eager: bool = False) -> Tensor:
        """Put `tokens` at `start`. Gives the logits after the first `count`, which a GPU may still owe."""
        if start + tokens.size > self._layers[0].keys.shape[2]:
            self._reserve(start + tokens.size)
        with froog.no_grad():
            step = self._run if is_eager else self._step
            return step(tokens, Tensor(np.array([start, count - 1], np.int64)))

    def _run(self, tokens: Tensor, where: Tensor) -> Tensor:
        where = where.to(tokens.device)
        positions = where[0] + froog.arange(tokens.size, device=tokens.device)
        return self.model._extend(tokens, positions, where[1:], self._layers)

    def _reserve(self, length: int) -> None:
        """Make room for so many tokens, on the device and in the dtype that the model has now."""
        old = self._layers
        wanted = self.model._new_caches(0)[0].keys
        if old and (old[0].keys.device, old[0].keys.dtype) != (wanted.device, wanted.dtype):
            old, self.ids = [], []
        if old and old[0].keys.shape[2] >= length:
            return
        new = self.model._new_caches(max(_LEAST_ROOM, 1 << (length - 1).bit_length()))
        for before, after in zip(old, new):
            for filled, empty in zip(before, after):
                empty.assign(froog.concat([filled, empty[:, :, filled.shape[2] :]], axis=2))
        self._layers = new


def checked_ids(name: str, model: LanguageModel, prompt: Sequence[int]) -> list[int]:
    ids = np.asarray(prompt)
    if ids.ndim != 1 or not len(ids) or ids.dtype.kind not in "iu":
        raise ValueError(f"{name}: the prompt must be a list of at least one token id")
    if ids.min() < 0 or ids.max() >= model.vocabulary:
        raise ValueError(f"{name}: the prompt has token ids outside 0 to {model.vocabulary - 1}")
    if len(ids) > model.context:
        raise ValueError(
            f"{name}: {len(ids)} tokens of prompt do not fit into the model's context of {model.context}; "
            f"shorten the prompt"
        )
    return ids.tolist()
