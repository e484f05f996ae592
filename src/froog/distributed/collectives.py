"""Exchanging tensors. Each exchange is a `host` primitive, so `jit` keeps it, in program order."""

from __future__ import annotations

import functools
import math
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from froog.core import dtypes
from froog.core import primitives as P
from froog.core.dispatch import Mode, context, using
from froog.core.dtypes import DType
from froog.core.shapes import Shape
from froog.core.tensor import Tensor, constant, wrap
from froog.distributed import job
from froog.functions.arguments import tensor

_REDUCTIONS = ("sum", "mean", "max", "min")
_MOST_BYTES = 2**30  # in one call: before MPI 4, a count is a 32-bit int


@dataclass(frozen=True)
class Exchange:
    """One collective on row-major memory: through MPI on the host, and through NCCL between GPUs."""

    kind: str  # all_reduce (which sums), broadcast or all_gather
    shape: Shape
    dtype: DType
    root: int = 0

    def apply(self, x: Tensor) -> Tensor:
        if type(context.mode) is Mode and x.device.startswith("cuda"):
            from froog.backends.cuda.operations import compacted

            backend = x._read().backend
            source, target = compacted(x._read()), backend.empty(self.result_shape, self.dtype)
            if self.enqueue(backend.gpu, source.allocation.memory, target.allocation.memory):
                return wrap(target)
        return P.host(x.detach(), function=self, results=((self.result_shape, self.dtype),))[0]

    @property
    def result_shape(self) -> Shape:
        return (job.current().size, *self.shape) if self.kind == "all_gather" else self.shape

    def __str__(self) -> str:
        return f"{self.kind} of {self.dtype} {self.shape}" + f" from rank {self.root}" * (
            self.kind == "broadcast"
        )

    def __call__(self, array: np.ndarray) -> tuple[np.ndarray]:
        result = np.empty(self.result_shape, self.dtype)
        self.fill([np.ascontiguousarray(array)], [result])
        return (result,)

    def fill(self, inputs: list[np.ndarray], outputs: list[np.ndarray]) -> None:
        """A compiled CPU program calls this on its own memory."""
        ranks, source, target = job.current(), inputs[0].reshape(-1), outputs[0].reshape(-1)
        ranks.meet(str(self))
        step = max(_MOST_BYTES // (source.itemsize * ranks.size), 1)
        for start in range(0, source.size, step):
            ours = source[start : start + step]
            theirs = target.reshape(-1, source.size)[:, start : start + step]  # a row for each rank, or one
            if self.kind == "all_reduce":
                ranks.world.Allreduce(ours, theirs[0])
            elif self.kind == "all_gather":
                gathered = np.ascontiguousarray(theirs)
                ranks.world.Allgather(ours.view(np.uint8), gathered.view(np.uint8))
                theirs[:] = gathered
            else:
                if ranks.rank == self.root:
                    theirs[0] = ours
                ranks.world.Bcast(theirs[0].view(np.uint8), self.root)

    def enqueue(self, gpu: Any, source: int, target: int) -> bool:
        """Queue the exchange between two addresses on a GPU. False if it has to go through the host."""
        count = math.prod(self.shape)
        if not count or (nccl := _nccl(gpu)) is None:
            return False
        job.current().meet(f"{self} through NCCL")
        if self.kind == "all_reduce":
            nccl.all_reduce(source, target, count, self.dtype)
        elif self.kind == "all_gather":
            nccl.all_gather(source, target, count * self.dtype.itemsize)
        else:
            nccl.broadcast(source, target, count * self.dtype.itemsize, self.root)
        return True


@functools.cache
def _nccl(gpu: Any) -> Any:
    from froog.backends.cuda import nccl

    ranks = job.current()
    return nccl.connect(gpu, ranks.rank, functools.partial(ranks.gather, "its first exchange on a GPU"))


def _exchanged(kind: str, x: Tensor, root: int = 0) -> Tensor:
    exchange = Exchange(kind, x.shape, x.dtype, root)
    if job.current().size == 1:
        return P.reshape(x.detach(), shape=exchange.result_shape)
    return exchange.apply(x)


def all_reduce(x: Any, op: str = "sum") -> Tensor:
    """The "sum", "mean", "max" or "min" of every rank's `x`, cell by cell. No gradient flows through it.

    The shape stays, and so does the dtype, except that booleans add up to int64 and means are floats.

    >>> froog.distributed.all_reduce(froog.Tensor([1, 2]), "mean").tolist()
    [1.0, 2.0]
    """
    if op not in _REDUCTIONS:
        raise ValueError(f"all_reduce: op is one of {', '.join(_REDUCTIONS)}, not {op!r}")
    x = tensor("all_reduce", x)
    with using(recording=False, autocast=None):
        if op in ("max", "min"):  # MPI's own would keep or drop a NaN by the order of the ranks
            return P.reshape(getattr(P, op)(all_gather(x), axes=(0,)), shape=x.shape)
        dtype = x.dtype
        if not dtypes.is_float(dtype):
            dtype = dtypes.float32 if op == "mean" else dtypes.int64 if dtype == dtypes.boolean else dtype
        wide = dtype if dtype.itemsize >= 4 else dtypes.float32 if dtypes.is_float(dtype) else dtypes.int32
        total = _exchanged("all_reduce", x.astype(wide))
        return (total / job.current().size if op == "mean" else total).astype(dtype)


def broadcast(x: Any, root: int = 0) -> Tensor:
    """The `x` of rank `root`, as a new constant. The others pass a tensor of the same shape and dtype.

    >>> froog.distributed.broadcast(froog.Tensor([1, 2])).tolist()
    [1.0, 2.0]
    """
    if not 0 <= operator.index(root) < job.current().size:
        raise ValueError(f"broadcast: root must be a rank from 0 to {job.current().size - 1}, not {root}")
    return _exchanged("broadcast", tensor("broadcast", x), int(root))


def all_gather(x: Any) -> Tensor:
    """Every rank's `x`, stacked in the order of the ranks: `(size(), *x.shape)`, as a constant.

    >>> froog.distributed.all_gather(froog.Tensor([1, 2])).tolist()
    [[1.0, 2.0]]
    """
    return _exchanged("all_gather", tensor("all_gather", x))


def barrier() -> None:
    """Wait until every rank has come here.

    >>> froog.distributed.barrier()
    """

    def meet(nothing: np.ndarray) -> tuple[np.ndarray]:
        job.current().meet("barrier")
        return (nothing,)

    if job.current().size > 1:
        P.host(constant(0, dtypes.int32, "cpu"), function=meet, results=(((), dtypes.int32),))
