"""Making one batch of several examples."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from froog.core.tensor import Tensor
from froog.functions.manipulation import stack

_WAY_OUT = "Make the examples alike, or pass a collate_fn, which may call nn.utils.rnn.pad_sequence"


def default_collate(batch: Sequence[Any]) -> Any:
    """N examples as one: each tensor, array or number becomes a tensor (N, ...) without a gradient.

    Dicts, named tuples and lists keep their form, a plain tuple becomes a list, and texts stay texts.

    >>> numbers, texts = froog.data.default_collate([(1, "a"), (2, "b")])
    >>> numbers.tolist(), texts
    ([1, 2], ['a', 'b'])
    """
    first = batch[0]
    if isinstance(first, (str, bytes)):
        return list(batch)
    if isinstance(first, Mapping):
        _expect_alike("keys", {tuple(sorted(map(str, example))) for example in batch})
        return {key: default_collate([example[key] for example in batch]) for key in first}
    if isinstance(first, (tuple, list)):
        _expect_alike("lengths", set(map(len, batch)))
        return getattr(first, "_make", list)(map(default_collate, zip(*batch)))
    if isinstance(first, Tensor) and first.device != "cpu":
        return stack([example.detach() for example in batch])
    if isinstance(first, numbers.Number) or hasattr(first, "__array__"):
        arrays = [x.numpy() if isinstance(x, Tensor) else np.asarray(x) for x in batch]
        _expect_alike("shapes", {array.shape for array in arrays})
        if (stacked := np.stack(arrays)).dtype.kind not in "OSU":
            return Tensor(stacked, requires_grad=False)
    raise TypeError(
        f"default_collate: cannot make a tensor of this {type(first).__name__}. Give tensors, arrays, "
        f"numbers or texts, in tuples, lists and dicts; or pass a collate_fn"
    )


def _expect_alike(what: str, found: set[Any]) -> None:
    if len(found) > 1:
        first, second, *_ = sorted(found)
        raise ValueError(f"default_collate: examples have the {what} {first} and {second}. {_WAY_OUT}")
