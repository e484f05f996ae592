"""Data sets that give one example at a time, as PyTorch's do."""

from __future__ import annotations

import bisect
import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from froog.core.tensor import Tensor
from froog.functions.creation import asarray
from froog.functions.spellings import hinted


class Examples:
    """What a subclass of `Dataset` is built on."""

    __class_getitem__: Any = classmethod(lambda cls, _: cls)

    def __getitem__(self, index: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no __getitem__ method; write one, and __len__")

    def __add__(self, other: Any) -> ConcatDataset:
        return ConcatDataset([self, other])


class IterableDataset(Examples):
    """The base of streams of examples; write `__iter__`. Each worker runs it: see `get_worker_info`.

    >>> class Count(froog.data.IterableDataset):
    ...     def __iter__(self):
    ...         return iter(range(3))
    >>> [batch.tolist() for batch in froog.data.DataLoader(Count(), batch_size=2)]
    [[0, 1], [2]]
    """

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} has no __iter__ method; write one")


class TensorDataset(Examples):
    """Tensors or arrays (N, ...). Example `i` is the tuple of their rows `i`.

    >>> [part.tolist() for part in froog.data.TensorDataset(froog.eye(2), [7, 8])[1]]
    [[0.0, 1.0], 8]
    """

    def __init__(self, *tensors: Any) -> None:
        self.tensors = tuple(x if isinstance(x, Tensor) else asarray(x) for x in tensors)
        if len({x.shape[:1] for x in self.tensors}) != 1 or not self.tensors[0].ndim:
            shapes = [x.shape for x in self.tensors]
            raise ValueError(
                f"TensorDataset: expected tensors with the same number of rows, not shapes {shapes}"
            )

    def __len__(self) -> int:
        return len(self.tensors[0])

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(x[index] for x in self.tensors)


class Subset(Examples):
    """The examples of `dataset` at `indices`.

    >>> list(froog.data.Subset("abcd", [3, 0]))
    ['d', 'a']
    """

    def __init__(self, dataset: Any, indices: Sequence[int]) -> None:
        self.dataset = dataset
        self.indices: Any = indices.tolist() if hasattr(indices, "tolist") else indices

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: Any) -> Any:
        return self.dataset[
            [self.indices[i] for i in index] if isinstance(index, list) else self.indices[index]
        ]


class ConcatDataset(Examples):
    """The examples of several data sets, one after another.

    >>> list(froog.data.ConcatDataset(["ab", "c"]))
    ['a', 'b', 'c']
    """

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        self._starts = [0, *itertools.accumulate(map(len, self.datasets))]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Any:
        if not -len(self) <= index < len(self):
            raise IndexError(f"ConcatDataset: index {index} is out of range for {len(self)} examples")
        index = operator.index(index) % len(self)
        number = bisect.bisect_right(self._starts, index) - 1
        return self.datasets[number][index - self._starts[number]]


@hinted
def random_split(dataset: Any, lengths: Sequence[float], *, seed: int | None = None) -> list[Subset]:
    """Deal a data set out at random. `lengths` are counts that add up to its own, or fractions of 1.

    Without a `seed`, it draws from `numpy.random`.

    >>> [len(part) for part in froog.data.random_split(range(11), [0.8, 0.2])]
    [9, 2]
    """
    total, counts = len(dataset), list(lengths)
    if math.isclose(sum(counts), 1):
        counts = [math.floor(total * fraction) for fraction in counts]
        for extra in range(total - int(sum(counts))):
            counts[extra % len(counts)] += 1
    if sum(counts) != total or any(count < 0 or count % 1 for count in counts):
        raise ValueError(
            f"random_split: {list(lengths)} must add up to the {total} examples, or as fractions to 1"
        )
    order = (np.random if seed is None else np.random.default_rng(seed)).permutation(total).tolist()
    ends = itertools.accumulate(map(int, counts))
    return [Subset(dataset, order[start:end]) for start, end in itertools.pairwise([0, *ends])]
