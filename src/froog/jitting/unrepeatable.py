"""State that can be neither undone nor set again, such as an iterator's. Changing it gets a warning."""

from __future__ import annotations

import gc
import io
import itertools
import operator
import pickle
import queue
import random
import types
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from froog.jitting.names import Names

_LARGEST_SUMMED = 2**26  # bytes of an array
_SEEDING = ["random", "seed"]
_CHANCE = (
    "draws random numbers from NumPy or Python, or seeds them, and every call will use those same numbers. "
    "Use froog.random and froog.seed, or draw outside the function"
)


class Complaint(NamedTuple):
    words: list[str]  # that the guilty line is likely to have
    text: str


class Unrepeatable:
    def __init__(self) -> None:
        self.watched: list[tuple[Callable[[], Any], Any, Complaint]] = []
        self.iterators: list[Complaint] = []

    def _watch(self, state: Callable[[], Any], complaint: Complaint) -> None:
        self.watched.append((state, state(), complaint))

    def consider(self, value: Any, name: str) -> None:
        kind, word = type(value), name.rpartition(".")[2]
        if value is random or value is np.random:
            state = random.getstate if value is random else np.random.get_state
            self._watch(lambda: pickle.dumps(state()), Complaint(_SEEDING, _CHANCE))
        elif kind is random.Random or issubclass(kind, (np.random.Generator, np.random.RandomState)):
            self._watch(lambda: pickle.dumps(value), Complaint([word, "random"], _CHANCE))
        elif issubclass(kind, (queue.Queue, queue.SimpleQueue)):
            text = f"uses the queue {name} only while it is traced. Do that outside the function"
            self._watch(value.qsize, Complaint([word], text))
        elif isinstance(getattr(kind, "__next__", None), types.WrapperDescriptorType):
            if issubclass(kind, io.IOBase):
                return
            text = f"takes from the iterator {name} only while it is traced. Pass the item as an argument"
            self.iterators.append(Complaint([word, "next"], text))
            self._watch(lambda: _position(value), self.iterators[-1])

    def watch_array(self, array: np.ndarray, name: str) -> None:
        if array.flags.writeable and array.nbytes <= _LARGEST_SUMMED:
            text = f"writes into the large array {name} only while it is traced. Make it a tensor"
            self._watch(lambda: zlib.crc32(array.tobytes()), Complaint([name.rpartition(".")[2]], text))

    def complaints(self, names: Names) -> Iterator[Complaint]:
        yield from (complaint for state, before, complaint in self.watched if state() != before)
        if names.seeds_chance:  # perhaps to the very state that it found
            yield from (x for _, _, x in self.watched if x.words == _SEEDING)
        if not names.mentioned.isdisjoint(
            ("next", "__next__", "send")
        ):  # not every iterator shows how far it is
            yield from self.iterators


def _position(iterator: Any) -> Any:
    if type(iterator) is types.GeneratorType:
        frame = iterator.gi_frame
        return frame and (frame.f_lasti, [*map(id, frame.f_locals.values())])
    if type(iterator) is itertools.count:
        return repr(iterator)
    sources = [x for x in gc.get_referents(iterator) if hasattr(type(x), "__next__")]
    return operator.length_hint(iterator), [*map(_position, sources)]
