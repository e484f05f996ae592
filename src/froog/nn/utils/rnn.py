"""Batches of sequences of unequal length."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import froog
from froog.core import primitives as P
from froog.core.tensor import Tensor
from froog.nn import _lengths
from froog.nn._checks import one_of

__all__ = [
    "PackedSequence", "pack_padded_sequence", "pack_sequence", "pad_packed_sequence", "pad_sequence",
    "unpack_sequence", "unpad_sequence",
]  # fmt: skip


class PackedSequence:
    """Sequences with their lengths, so that `RNN`, `LSTM` and `GRU` stop at the end of each.

    Inside it is a padded batch, whose shape does not depend on the lengths: one jitted program serves them
    all. PyTorch's four fields are worked out when they are read.

    >>> packed = nn.utils.rnn.pack_sequence([froog.asarray([1, 2, 3]), froog.asarray([4])])
    >>> packed.data.tolist(), packed.batch_sizes.tolist()
    ([1, 4, 2, 3], [2, 1, 1])
    """

    _padded: Tensor  # (T, N, ...) in the batch's own order; what lies beyond a length means nothing
    _lengths: _lengths.Lengths
    _order: Any  # the sequences from the longest to the shortest, or None if they come like that

    def __init__(
        self, data: Any, batch_sizes: Any, sorted_indices: Any = None, unsorted_indices: Any = None
    ) -> None:
        sizes = np.asarray(batch_sizes)
        if sizes.ndim != 1 or not sizes.size or sizes[-1] < 1 or (np.diff(sizes) > 0).any():
            raise ValueError(f"PackedSequence: batch_sizes must be positive, and never rise: {sizes}")
        self._order = None if sorted_indices is None else np.asarray(sorted_indices)
        lengths = (sizes[:, None] > np.arange(sizes[0])).sum(0)
        self._lengths = lengths if self._order is None else lengths[np.argsort(self._order)]
        self._padded = self._spread(froog.asarray(data))

    def _cells(self) -> np.ndarray:
        """Where each row of `data` lies among the T * N of the padded batch."""
        lengths = np.asarray(self._lengths)
        order = np.arange(len(lengths)) if self._order is None else np.asarray(self._order)
        steps, ranks = np.nonzero(np.arange(lengths.max())[:, None] < lengths[order])
        return steps * len(lengths) + order[ranks]

    def _spread(self, data: Tensor) -> Tensor:
        cells, lengths = self._cells(), np.asarray(self._lengths)
        if data.shape[:1] != cells.shape:
            raise ValueError(f"PackedSequence: the data must have {len(cells)} rows, not shape {data.shape}")
        rows = np.zeros((lengths.max(), len(lengths)), np.int64)
        rows.flat[cells] = np.arange(len(cells))
        return froog.take(data, rows, 0)

    def _holding(self, padded: Tensor) -> PackedSequence:
        twin = copy.copy(self)
        twin._padded = padded
        return twin

    def _replace(self, *, data: Tensor) -> PackedSequence:
        return self._holding(self._spread(data))

    @property
    def data(self) -> Tensor:
        """The first step of every sequence, then the second of those that have one, and so on."""
        return froog.take(froog.flatten(self._padded, 0, 1), self._cells(), 0)

    @property
    def batch_sizes(self) -> Tensor:
        """How many sequences there are at each step."""
        return froog.asarray(np.bincount(self._cells() // self._padded.shape[1]))

    @property
    def sorted_indices(self) -> Tensor | None:
        """The sequences from the longest to the shortest, or None if they were given like that."""
        return None if self._order is None else _lengths.beside(self._order, self._padded)

    @property
    def unsorted_indices(self) -> Tensor | None:
        """The inverse of `sorted_indices`."""
        return None if self.sorted_indices is None else froog.argsort(self.sorted_indices)

    def to(self, device: str) -> PackedSequence:
        """The same sequences on `device`."""
        return self._holding(self._padded.to(device))

    def __iter__(self) -> Iterator[Any]:
        return iter((self.data, self.batch_sizes, self.sorted_indices, self.unsorted_indices))

    def __getitem__(self, index: int) -> Any:
        return tuple(self)[index]

    def __repr__(self) -> str:
        return f"PackedSequence(padded shape {self._padded.shape}, lengths {self._lengths})"


def _lengthened(x: Tensor, length: int, start: int, value: float) -> Tensor:
    starts = (start,) + (0,) * (x.ndim - 1)
    return P.pad(
        x, starts=starts, steps=(1,) * x.ndim, shape=(length, *x.shape[1:]), value=x.dtype.type(value).item()
    )


def pad_sequence(
    sequences: Sequence[Any],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """N tensors (L, ...) of any lengths as one, (T, N, ...); with `batch_first`, (N, T, ...).

    >>> nn.utils.rnn.pad_sequence([froog.asarray([1, 2]), froog.asarray([3])], batch_first=True).tolist()
    [[1, 2], [3, 0]]
    """
    one_of("pad_sequence", "padding_side", padding_side, "right", "left")
    tensors = [x if isinstance(x, Tensor) else froog.asarray(x) for x in sequences]
    if not tensors or any(not x.ndim or x.shape[1:] != tensors[0].shape[1:] for x in tensors):
        raise ValueError(
            f"pad_sequence: expected one or more sequences whose shapes differ in the first axis alone, not "
            f"{sorted({x.shape for x in tensors})}"
        )
    longest = max(map(len, tensors))
    padded = [
        _lengthened(x, longest, longest - len(x) if padding_side == "left" else 0, padding_value)
        for x in tensors
    ]
    return froog.stack(padded, axis=0 if batch_first else 1)


def unpad_sequence(padded_sequences: Tensor, lengths: Any, batch_first: bool = False) -> list[Tensor]:
    """The reverse of `pad_sequence`: each sequence of (T, N, ...), cut to its length.

    >>> [x.tolist() for x in nn.utils.rnn.unpad_sequence(froog.asarray([[1, 3], [2, 0]]), [2, 1])]
    [[1, 2], [3]]
    """
    rows = padded_sequences if batch_first else froog.swapaxes(padded_sequences, 0, 1)
    lengths = _lengths.checked("unpad_sequence", "lengths", lengths, len(rows), 0, rows.shape[1])
    return [rows[i, :length] for i, length in enumerate(lengths.tolist())]


def pack_padded_sequence(
    input: Any, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """A padded batch (T, N, ...) with its N lengths. They must not rise, unless `enforce_sorted=False`.

    >>> packed = nn.utils.rnn.pack_padded_sequence(froog.ones((5, 2, 3)), [2, 5], enforce_sorted=False)
    >>> output, h = nn.GRU(3, 8)(packed)
    >>> output.data.shape, h.shape
    ((7, 8), (1, 2, 8))
    """
    name, x = "pack_padded_sequence", input if isinstance(input, Tensor) else froog.asarray(input)
    if x.ndim < 2 or 0 in x.shape[:2]:
        raise ValueError(
            f"{name}: the input must be (T, N, ...) with some steps and sequences, not {x.shape}"
        )
    x = froog.swapaxes(x, 0, 1) if batch_first else x
    lengths = _lengths.checked(name, "lengths", lengths, x.shape[1], 1, x.shape[0])
    packed = PackedSequence.__new__(PackedSequence)
    if isinstance(lengths, Tensor):
        order: Any = froog.argsort(-lengths)
    else:
        if enforce_sorted and (np.diff(lengths) > 0).any():
            raise ValueError(f"{name}: the lengths {lengths} rise; sort them, or pass enforce_sorted=False")
        order = np.argsort(-lengths, kind="stable")
    packed._padded, packed._lengths, packed._order = x._alias(), lengths, None if enforce_sorted else order
    return packed


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The padded batch (T, N, ...) and the lengths. T is `total_length`, or else the longest length.

    >>> padded, lengths = nn.utils.rnn.pad_packed_sequence(nn.utils.rnn.pack_sequence([[1, 2], [3]]))
    >>> padded.tolist(), lengths.tolist()
    ([[1, 3], [2, 0]], [2, 1])
    """
    name, x = "pad_packed_sequence", sequence._padded
    most = len(x) if total_length is None else total_length
    lengths = _lengths.checked(
        name, "to fit total_length, the lengths", sequence._lengths, x.shape[1], 1, most
    )
    if total_length is None and isinstance(lengths, Tensor):  # a shape cannot wait for the values
        what = f"{name}: under jit, give total_length unless the longest sequence fills the batch"
        lengths = lengths + P.check_index(most - lengths.max(keepdims=True), size=1, what=what)
    elif total_length is None:
        most = int(lengths.max())
    x = x[:most] if most <= len(x) else _lengthened(x, most, 0, 0)
    x = P.where(_lengths.within(lengths, x), x, x._scalar(padding_value))
    return froog.swapaxes(x, 0, 1) if batch_first else x, froog.asarray(lengths)


def pack_sequence(sequences: Sequence[Any], enforce_sorted: bool = True) -> PackedSequence:
    """Pack N tensors (L, ...) of any lengths.

    >>> nn.utils.rnn.pack_sequence([[1], [2, 3]], enforce_sorted=False).data.tolist()
    [2, 1, 3]
    """
    return pack_padded_sequence(pad_sequence(sequences), [*map(len, sequences)], False, enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """The reverse of `pack_sequence`: a tensor (L, ...) for each sequence.

    >>> [x.tolist() for x in nn.utils.rnn.unpack_sequence(nn.utils.rnn.pack_sequence([[1, 2], [3]]))]
    [[1, 2], [3]]
    """
    return unpad_sequence(packed_sequences._padded, packed_sequences._lengths)
