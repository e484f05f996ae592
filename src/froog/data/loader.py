"""Batches of arrays or of pictures, in an order that can be saved and resumed."""

from __future__ import annotations

import math
import operator
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from typing import Any

import numpy as np

from froog.core.tensor import Tensor
from froog.data.datasets import Dataset
from froog.data.folders import ImageFolder, decoding_threads
from froog.functions.spellings import hinted
from froog.support import callers, saved

_BATCHES_AHEAD = 2


@hinted
def batches(
    *sources: Any,
    size: int = 128,
    shuffle: bool = False,
    drop_last: bool = False,
    seed: int | None = None,
    shard: tuple[int, int] = (0, 1),
) -> Batches:
    """Cut arrays of equal length, or one `image_folder`, into batches of `size` rows.

    A batch is a tuple with one tensor for each array, or just the tensor if there is one array; a folder
    gives `(images, labels)`. The tensors are on the CPU and have no gradient. Each loop over the result is
    an epoch, in a new order if `shuffle` is set. Without a `seed`, one is drawn from `numpy.random`.

    With `shard=(rank, ranks)`, a process gets every `ranks`-th row of each batch, so that processes with
    the same seed share the very batches that one would see. A share of a short last batch may be empty.

    >>> [(x.shape, y.tolist()) for x, y in froog.data.batches(np.zeros((3, 8)), [5, 6, 7], size=2)]
    [((2, 8), [5, 6]), ((1, 8), [7])]
    """
    return Batches(sources, size, shuffle, drop_last, seed, shard)


class Batches:
    """What `batches` returns. `len` counts an epoch's batches, and `state_dict` says how far it has come.

    >>> loader = froog.data.batches(np.arange(6), size=2)
    >>> first = next(iter(loader))
    >>> again = froog.data.batches(np.arange(6), size=2)
    >>> again.load_state_dict(loader.state_dict())
    >>> [batch.tolist() for batch in again]
    [[2, 3], [4, 5]]
    """

    def __init__(
        self,
        sources: tuple[Any, ...],
        size: int,
        shuffle: bool,
        drop_last: bool,
        seed: int | None,
        shard: tuple[int, int],
    ) -> None:
        self._folder = sources[0] if len(sources) == 1 and isinstance(sources[0], ImageFolder) else None
        self._arrays = _as_arrays(sources) if self._folder is None else [self._folder.labels]
        if operator.index(size) < 1:
            raise ValueError(f"batches: size must be at least 1, not {size}")
        if not 0 <= shard[0] < shard[1] <= size:
            raise ValueError(f"batches: shard is (rank, ranks) with 0 <= rank < ranks <= size, not {shard}")
        self._rows = len(self._arrays[0])
        self._size, self._shuffle, self._drop_last, self._shard = size, shuffle, drop_last, shard
        is_random = shuffle or (self._folder is not None and self._folder.augment)
        # The seed, the epoch and the row decide every draw, so these numbers are the generator's whole state.
        self._seed = int(np.random.randint(2**31)) if seed is None and is_random else seed or 0
        self._epoch = 0
        self._position = 0
        self._is_resuming = False

    def __len__(self) -> int:
        return self._rows // self._size if self._drop_last else -(-self._rows // self._size)

    def __iter__(self) -> Iterator[Any]:
        if self._position and not self._is_resuming:  # the last loop was left early
            self._epoch, self._position = self._epoch + 1, 0
        self._is_resuming = False
        epoch, first = self._epoch, self._position
        order = np.arange(self._rows)
        if self._shuffle:
            np.random.default_rng([self._seed, epoch]).shuffle(order)
        rank, ranks = self._shard
        chosen = (order[i * self._size : (i + 1) * self._size][rank::ranks] for i in range(first, len(self)))
        if self._folder is None:
            groups = ([array[rows] for array in self._arrays] for rows in chosen)
        else:
            groups = _decode_ahead(self._folder, chosen, self._seed, epoch)
        with closing(groups):
            for self._position, arrays in enumerate(groups, first + 1):
                tensors = tuple(Tensor(array, requires_grad=False) for array in arrays)
                yield tensors if len(tensors) > 1 else tensors[0]
        self._epoch, self._position = epoch + 1, 0

    def state_dict(self) -> dict[str, int]:
        """The seed, the epoch, and the `position`: how many of that epoch's batches were handed out."""
        counts = {"rows": self._rows, "size": self._size, "epoch": self._epoch, "position": self._position}
        return {"version": 1, "seed": self._seed, **counts}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next loop go on from where `state_dict` was called. A failure changes nothing."""
        with saved.refused_as("batches.load_state_dict"):
            saved.check_version(state, "version", 1)
            rows, size = saved.whole(state, "rows"), saved.whole(state, "size", high=math.inf)
            if (rows, size) != (self._rows, self._size):
                raise ValueError(
                    f"the state is for {rows} rows in batches of {size}, "
                    f"not {self._rows} in batches of {self._size}"
                )
            seed, epoch = saved.whole(state, "seed", high=math.inf), saved.whole(state, "epoch")
            position = saved.whole(state, "position", high=len(self))
        self._seed, self._epoch, self._position = seed, epoch, position
        self._is_resuming = True


def _as_arrays(sources: tuple[Any, ...]) -> list[np.ndarray]:
    if any(isinstance(source, ImageFolder) for source in sources):
        raise TypeError("batches: an image folder brings its own labels; pass it alone, and size by name")
    if not (sources and _holds_examples(sources[0])) or any(map(np.ndim, sources[1:])):
        arrays = [np.asarray(source) for source in sources]
    else:
        arrays = [_stacked_examples(sources[0]), *map(np.asarray, sources[1:])]
    if not arrays or any(array.ndim == 0 for array in arrays):
        raise TypeError("batches: expected arrays and then size by name, as in batches(x, y, size=128)")
    if len({len(array) for array in arrays}) > 1:
        raise ValueError(f"batches: the arrays differ in length: {', '.join(str(a.shape) for a in arrays)}")
    return arrays


def _holds_examples(source: Any) -> bool:
    """Whether `source` looks like a data set of PyTorch's, whose items are tuples or dicts."""
    if isinstance(source, Dataset):
        return True
    if hasattr(source, "__array__") or isinstance(source, Mapping) or not hasattr(source, "__getitem__"):
        return False
    return hasattr(source, "__len__") and len(source) > 0 and isinstance(source[0], (tuple, Mapping))


def _stacked_examples(source: Any) -> np.ndarray:
    way_out = (
        "Use DataLoader(dataset), or give one array for each part, as in batches(images, labels, size=128)"
    )
    with suppress(ValueError):
        if (array := np.asarray(source)).dtype != object:
            callers.warn(f"batches: each batch is one tensor; it does not take the examples apart. {way_out}")
            return array
    raise ValueError(f"batches: expected arrays, not a data set of examples. {way_out}")


def _decode_ahead(
    folder: ImageFolder, chosen: Iterable[np.ndarray], seed: int, epoch: int
) -> Generator[list[np.ndarray], None, None]:
    """Decode on threads, a fixed number of batches ahead, so that memory does not grow with the folder."""
    from concurrent.futures import Future, ThreadPoolExecutor

    def decode(images: np.ndarray, slot: int, row: int) -> None:
        rng = np.random.default_rng([seed, epoch, 1 + row]) if folder.augment else None
        images[slot] = folder.preprocessing(folder.paths[row], rng)

    def oldest() -> list[np.ndarray]:
        batch, jobs = waiting.popleft()
        for job in jobs:
            job.result()
        return batch

    waiting: deque[tuple[list[np.ndarray], list[Future[None]]]] = deque()
    pool = ThreadPoolExecutor(decoding_threads(), "froog-decode")
    try:
        for rows in chosen:
            images = np.empty((len(rows), *folder.preprocessing.shape), np.float32)
            jobs = [pool.submit(decode, images, slot, row) for slot, row in enumerate(rows.tolist())]
            waiting.append(([images, folder.labels[rows]], jobs))
            if len(waiting) > _BATCHES_AHEAD:
                yield oldest()
        while waiting:
            yield oldest()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
