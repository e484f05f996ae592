"""Sharing out the batches, and averaging the gradients."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from froog.core import dtypes
from froog.core import primitives as P
from froog.core.dispatch import Mode, TraceError, context, using
from froog.core.tensor import Tensor, produced
from froog.data.loader import Batches
from froog.distributed import job
from froog.distributed.collectives import all_reduce, broadcast
from froog.nn import Module
from froog.optim.optimizer import Optimizer, has_fresh_gradient

_BUCKET_BYTES = 32 << 20


class _Shares(Batches):
    last_was_uneven = False

    def __iter__(self) -> Iterator[Any]:
        for batch in super().__iter__():
            rows = min(self._size, self._rows - (self._position - 1) * self._size)
            _Shares.last_was_uneven = rows % self._shard[1] > 0
            yield batch
        _Shares.last_was_uneven = False


def batches(
    *sources: Any, size: int = 128, shuffle: bool = False, drop_last: bool = False, seed: int | None = None
) -> Batches:
    """Like `froog.data.batches`, but each rank gets its share of every batch. `size` is the whole batch.

    All ranks pass the same data, and get equally many batches, in the order that rank 0 draws. Where a
    batch does not divide evenly, shares differ by a row, and may be empty.

    >>> [x.tolist() for x in froog.distributed.batches(np.arange(3), size=2)]
    [[0, 1], [2]]
    """
    ranks = job.current()
    if 0 < size < ranks.size:
        raise ValueError(f"batches: {ranks.size} ranks cannot share a batch of {size}; use a larger one")
    loader = _Shares(sources, size, shuffle, drop_last, seed, (ranks.rank, ranks.size))
    purpose = f"batches of {loader._rows} rows with {size=}, {shuffle=}, {drop_last=}"
    loader._seed = ranks.gather(purpose, loader._seed)[0]
    return loader


class DataParallel(Optimizer):
    """Wraps any optimizer so that all ranks train one model: `step` first averages their gradients.

    The parameters start as rank 0's. So do the buffers and frozen weights of `model`, if it is given.
    All else, such as `lr`, `param_groups` and `state_dict`, is that of `optimizer`.

    >>> w = froog.Tensor([3.0])
    >>> opt = froog.distributed.DataParallel(optim.SGD([w], lr=0.25))
    >>> (w * w).backward()
    >>> opt.step()
    >>> w.tolist()
    [1.5]
    """

    optimizer: Any
    model: Module | None

    def __init__(self, optimizer: Optimizer, model: Module | None = None) -> None:
        if not isinstance(optimizer, Optimizer) or not isinstance(model, (Module, type(None))):
            raise TypeError(
                f"DataParallel: expected an optimizer and then, if any, the model, not "
                f"{type(optimizer).__name__} and {type(model).__name__}"
            )
        vars(self).update(optimizer=optimizer, model=model)
        _copy_from_first(
            [*optimizer.params, *((*model.parameters(), *model.buffers()) if model is not None else ())]
        )

    def __getattr__(self, name: str) -> Any:
        if "optimizer" not in vars(self):  # while it is being copied or unpickled
            raise AttributeError(name)
        return getattr(self.optimizer, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):
            super().__setattr__(name, value)
        else:
            setattr(self.optimizer, name, value)

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Train more parameters, which start as rank 0's."""
        self.optimizer.add_param_group(param_group)
        _copy_from_first(self.param_groups[-1]["params"])

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget this rank's gradients."""
        self.optimizer.zero_grad(set_to_none)

    def step(self, closure: Callable[[], Any] | None = None, *, rows: int | None = None) -> Any:
        """Average the gradients as `average_gradients` does, and update the parameters."""
        if closure is None:
            self.average_gradients(rows)
            return self.optimizer.step()

        def averaged() -> Any:
            loss = closure()
            self.average_gradients(rows)
            return loss

        return self.optimizer.step(averaged)

    def average_gradients(self, rows: int | None = None) -> None:
        """Replace each gradient by its average over the ranks. `step` does so; call this to clip after it.

        `rows` is how many examples this rank's loss is the mean of, and weighs its gradients. Without it
        all ranks weigh the same, which is right only if their shares of the batch are equal.
        """
        if rows is not None and (not isinstance(rows, (int, np.integer)) or rows < 0):
            raise ValueError(f"DataParallel: rows must be a whole number, such as len(x), not {rows!r}")
        if job.current().size == 1:
            return
        context.mode.touch(self, "attributes")
        census = _Census([has_fresh_gradient(p) for p in self.params], rows, type(context.mode) is Mode)
        with using(recording=False, autocast=None):
            dtype = dtypes.float64 if any(p.dtype == dtypes.float64 for p in self.params) else dtypes.float32
            share = produced(census.take, (), dtype, "cpu")
            for bucket in _buckets([p for p, chosen in zip(self.params, census.anywhere) if chosen]):
                _average(bucket, share, is_empty=rows == 0)

    def average_buffers(self) -> None:
        """Average the model's float buffers, such as batch norm's statistics, which each rank keeps itself.

        Call it before evaluating or saving.
        """
        if self.model is None:
            raise ValueError("average_buffers: pass the model too, as in DataParallel(optimizer, model)")
        for buffer in self.model.buffers() if job.current().size > 1 else ():
            if dtypes.is_float(buffer.dtype):  # in float64, so that equal values stay as they are
                buffer.assign(
                    all_reduce(buffer.to("cpu").astype(dtypes.float64), "mean").astype(buffer.dtype)
                )


class _Census:
    """Tells each step what share of the batch this rank has, and which parameters have a gradient."""

    def __init__(self, here: list[bool], rows: int | None, is_eager: bool) -> None:
        self.here = self.anywhere = here
        self.rows, self.is_eager = rows, is_eager

    def take(self) -> float:
        ranks, rows = job.current(), 1 if self.rows is None else self.rows
        if self.rows is None and _Shares.last_was_uneven:
            warnings.warn(
                "DataParallel: this batch does not divide evenly among the ranks, which skews the average. "
                "Call step(rows=len(x)).",
                stacklevel=1,
            )
        ranks.meet(f"a step of {len(self.here)} parameters with{'out' * (self.rows is None)} rows")
        counts = np.array([rows, *self.here], np.int64)
        ranks.world.Allreduce(ranks.mpi.IN_PLACE, counts)
        self.anywhere = (counts[1:] > 0).tolist()
        if self.anywhere != self.here and not self.is_eager:
            missing = [a != b for a, b in zip(self.anywhere, self.here)].index(True)
            raise TraceError(
                f"DataParallel: parameter {missing} has a gradient on other ranks, but none on rank "
                f"{ranks.rank}. Inside jit all ranks must use the same parameters; run this step eagerly."
            )
        return rows / max(int(counts[0]), 1)


def _copy_from_first(tensors: Iterable[Tensor]) -> None:
    distinct = {id(tensor): tensor for tensor in tensors}
    job.current().meet(f"DataParallel of {len(distinct)} tensors")
    for tensor in distinct.values() if job.current().size > 1 else ():
        tensor.assign(broadcast(tensor))


def _buckets(parameters: list[Tensor]) -> Iterator[list[Tensor]]:
    """Runs of parameters of one device and dtype, since a few large messages beat many small ones."""
    kinds: dict[Any, list[Tensor]] = {}
    for parameter in parameters:
        kinds.setdefault((parameter.device, parameter.dtype), []).append(parameter)
    for members in kinds.values():
        bucket, cells = list[Tensor](), 0
        for parameter in members:
            if bucket and (cells + parameter.size) * parameter.dtype.itemsize > _BUCKET_BYTES:
                yield bucket
                bucket, cells = [], 0
            bucket.append(parameter)
            cells += parameter.size
        yield bucket


def _average(bucket: list[Tensor], share: Tensor, is_empty: bool) -> None:
    dtype = dtypes.promote(bucket[0].dtype, dtypes.float32)
    share = share.astype(dtype).to(bucket[0].device)

    def weighted(parameter: Tensor) -> Tensor:
        if is_empty or not has_fresh_gradient(parameter):  # the mean of no rows is NaN
            return share._filled(0, (parameter.size,))
        gradient: Any = parameter.grad
        return P.reshape(gradient.astype(dtype) * share, shape=(parameter.size,))

    total, start = all_reduce(P.concat(*map(weighted, bucket), axis=0)), 0
    for parameter in bucket:
        part = P.slice_axis(total, 0, start, parameter.size)
        parameter.grad = P.reshape(part, shape=parameter.shape).astype(parameter.dtype)
        start += parameter.size
