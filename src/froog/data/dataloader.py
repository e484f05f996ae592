"""Batches of any data set, made in this process or in several others."""

from __future__ import annotations

import itertools
import numbers
import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from froog.data.collating import default_collate
from froog.data.datasets import Dataset
from froog.data.examples import IterableDataset, Subset, TensorDataset
from froog.data.folders import ImageFolder
from froog.functions.spellings import hinted


class WorkerInfo(NamedTuple):
    id: int
    num_workers: int
    seed: int
    dataset: Any


_worker: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a loader's worker, its `id`, `num_workers`, `seed` and copy of the `dataset`; elsewhere None.

    >>> froog.data.get_worker_info() is None
    True
    """
    return _worker


class DataLoader:
    """Batches of a `dataset` that has `__len__` and `__getitem__`, or `__iter__`. Each loop is an epoch.

    `collate_fn` makes a batch of a list of examples. `num_workers` processes do that ahead of the loop; one
    that raises or dies raises in the loop. A `seed` fixes the order, and what the data set draws from
    `numpy.random`, `random` and froog, for any number of workers.

    >>> examples = froog.data.TensorDataset(froog.zeros((3, 8)), [5, 6, 7])
    >>> [(x.shape, y.tolist()) for x, y in froog.data.DataLoader(examples, batch_size=2)]
    [((2, 8), [5, 6]), ((1, 8), [7])]
    """

    @hinted
    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Sequence[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], Any] | None = None,
        multiprocessing_context: Any = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        seed: int | None = None,
    ) -> None:
        if type(dataset) is Dataset:
            raise TypeError(
                "DataLoader: these are four arrays; pass TensorDataset(train_images, train_labels)"
            )
        self._is_stream = _is_stream(dataset)
        if not (self._is_stream or hasattr(dataset, "__getitem__")):
            raise TypeError(f"DataLoader: a data set needs __len__ and __getitem__, or __iter__: {dataset!r}")
        orders = bool(shuffle) + (sampler is not None) + (batch_sampler is not None)
        if orders > (not self._is_stream):
            raise ValueError(
                "DataLoader: give at most one of shuffle, sampler and batch_sampler, and none for a stream"
            )
        if batch_sampler is not None and (batch_size != 1 or drop_last):
            raise ValueError(
                "DataLoader: a batch_sampler decides the batches; leave out batch_size and drop_last"
            )
        counts = {"batch_size": (batch_size, 1), "num_workers": (num_workers, 0)}
        for name, (value, least) in (
            counts | {"prefetch_factor": (prefetch_factor, 1), "seed": (seed, 0)}
        ).items():
            if value is not None and not (isinstance(value, numbers.Integral) and value >= least):
                raise ValueError(f"DataLoader: {name} must be an integer of at least {least}, not {value!r}")
        if not timeout >= 0:
            raise ValueError(f"DataLoader: timeout must be a number of seconds, or 0 for none, not {timeout}")
        self.dataset, self.batch_size, self.drop_last = dataset, batch_size, drop_last
        self.shuffle, self.sampler, self.batch_sampler = bool(shuffle), sampler, batch_sampler
        self.collate_fn, self.seed, self.epoch = collate_fn, seed, 0
        self.num_workers, self.prefetch_factor, self.timeout = num_workers, prefetch_factor or 2, timeout
        self.worker_init_fn, self.multiprocessing_context = worker_init_fn, multiprocessing_context

    def __len__(self) -> int:
        counted: Any = next(x for x in (self.batch_sampler, self.sampler, self.dataset) if x is not None)
        size = self.batch_size or 1
        return len(counted) // size if self.drop_last else -(-len(counted) // size)

    def __iter__(self) -> Iterator[Any]:
        is_random = self.shuffle or self.num_workers
        seed = int(np.random.randint(2**31)) if self.seed is None and is_random else self.seed or 0
        entropy, self.epoch = [seed, self.epoch * (self.seed is not None)], self.epoch + 1
        jobs = (_Job([*entropy, number], indices) for number, indices in enumerate(self._indices(entropy), 1))
        return self._from_workers(jobs, seed) if self.num_workers else self._from_here(jobs)

    def _indices(self, entropy: list[int]) -> Iterable[Any]:
        """Those of each batch."""
        if self._is_stream:
            return itertools.repeat(None)
        if self.batch_sampler is not None:
            return map(_plain, self.batch_sampler)
        order = range(len(self.dataset)) if self.sampler is None else _plain(self.sampler)
        if self.shuffle:
            order = np.random.default_rng(entropy).permutation(len(self.dataset)).tolist()
        return _in_groups(order, self.batch_size or 1, self.drop_last)

    def _maker(self, worker: WorkerInfo | None = None) -> _Maker:
        return _Maker(
            self.dataset, self.batch_size, self.drop_last, self.collate_fn, worker, self.worker_init_fn
        )

    def _from_here(self, jobs: Iterator[_Job]) -> Iterator[Any]:
        make = self._maker()
        for job in jobs:
            if self.seed is None:
                made = make.batch(job.indices)
            else:
                with _generators_kept():
                    made = make(job)
            if not made:
                return
            yield made[0]

    def _from_workers(self, jobs: Iterator[_Job], seed: int) -> Iterator[Any]:
        from froog.data.workers import Worker  # multiprocessing loads on first use

        with ExitStack() as running:
            workers = []
            for number in range(self.num_workers):
                make = self._maker(WorkerInfo(number, self.num_workers, seed + number, self.dataset))
                workers.append(Worker(number, make, self.multiprocessing_context))
                running.callback(workers[-1].stop)
            waiting: deque[Worker] = deque()  # who makes each of the coming batches

            def employ(worker: Worker) -> None:
                if job := next(jobs, None):
                    worker.send(job)
                    waiting.append(worker)

            for worker in workers * self.prefetch_factor:
                employ(worker)
            while waiting:
                worker = waiting.popleft()
                for batch in worker.receive(self.timeout):
                    employ(worker)
                    yield batch


class _Job(NamedTuple):
    entropy: list[int]
    indices: Any


@dataclass
class _Maker:
    """Makes batches. It is all that a worker gets of the loader."""

    dataset: Any
    batch_size: int | None
    drop_last: bool
    collate: Callable[[Any], Any] | None
    worker: WorkerInfo | None
    prepare_worker: Callable[[int], Any] | None
    stream: Iterator[list[Any]] | None = None

    def __call__(self, job: _Job) -> list[Any]:
        global _worker
        if self.worker is not None and _worker is not self.worker:
            _worker = self.worker
            if self.prepare_worker:
                self.prepare_worker(self.worker.id)
        np.random.seed(words := np.random.SeedSequence(job.entropy).generate_state(4))
        random.seed(words.tobytes())
        return self.batch(job.indices)

    def batch(self, indices: Any) -> list[Any]:
        """A list of one batch, or of none at the end of a stream."""
        if indices is None:
            self.stream = self.stream or _in_groups(self.dataset, self.batch_size or 1, self.drop_last)
            if (examples := next(self.stream, None)) is None:
                return []
        else:
            dataset = self.dataset
            while type(dataset) is Subset:
                dataset, indices = dataset.dataset, [dataset.indices[i] for i in indices]
            if type(dataset) is TensorDataset and self.batch_size and self.collate in (None, default_collate):
                return [[x.detach()[np.asarray(indices)] for x in dataset.tensors]]  # all rows at once
            examples = [_example(dataset, index) for index in indices]
        if self.batch_size is None:
            return [self.collate(examples[0]) if self.collate else examples[0]]
        return [(self.collate or default_collate)(examples)]


def _example(dataset: Any, index: Any) -> Any:
    if isinstance(dataset, ImageFolder) and dataset.augment:
        rng = np.random.default_rng(np.random.randint(2**31))
        return dataset.preprocessing(dataset.paths[index], rng), int(dataset.labels[index])
    return dataset[index]


def _is_stream(dataset: Any) -> bool:
    if not isinstance(dataset, Iterable):
        return False
    is_indexed = hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")
    return isinstance(dataset, IterableDataset) or not is_indexed


def _plain(indices: Any) -> Any:
    return indices.tolist() if hasattr(indices, "tolist") else indices


def _in_groups(items: Iterable[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    source = iter(items)
    while len(group := list(itertools.islice(source, size))) >= (size if drop_last else 1):
        yield group


@contextmanager
def _generators_kept() -> Iterator[None]:
    """What a data set draws then leaves the model's random numbers alone, as it does in a worker."""
    numpys, pythons = np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        np.random.set_state(numpys)
        random.setstate(pythons)
