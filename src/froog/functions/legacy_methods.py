"""The properties, constructors and methods that tensors have had since froog 0.5."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import froog.core.tensor as tensors
from froog.core import autograd, devices, dtypes
from froog.functions import creation, elementwise, manipulation, products, reductions, spellings
from froog.functions.arguments import as_shape, leaf

if TYPE_CHECKING:
    from froog.core.tensor import Tensor


def sizes(given: tuple[Any, ...]) -> Any:
    """A shape, whether it was written `f(2, 3)` or `f((2, 3))`."""
    return given[0] if len(given) == 1 else given


@functools.cache
def _transposed_class() -> type:
    class Transposed(tensors.Tensor):
        def __call__(self, *axes: Any, **options: Any) -> None:
            raise TypeError(
                "transpose is a property that reverses all axes; to choose them, use permute_dims. "
                f"{spellings.find('x', 'transpose')}"
            )

        def __reduce__(self) -> Any:
            return object.__new__, (tensors.Tensor,), self.__getstate__()

    return Transposed


class LegacyMethods:
    sub = elementwise.subtract
    mul = elementwise.multiply
    div = elementwise.divide
    dot = products.matmul
    logsoftmax = reductions.log_softmax

    @property
    def gpu(self: Any) -> bool:
        """Whether the values are on a device other than the CPU.

        >>> froog.Tensor([1]).gpu
        False
        """
        return self.device != "cpu"

    is_gpu = gpu

    @property
    def transpose(self: Any) -> Tensor:
        """The same as `T`. It is not a method: `permute_dims` and `swapaxes` take axes.

        >>> froog.Tensor.zeros(2, 3).transpose.shape
        (3, 2)
        """
        result = self.T
        result.__class__ = _transposed_class()
        return result

    @staticmethod
    def zeros(*shape: Any, **options: Any) -> Tensor:
        """Zeros of `shape`, in float32. The keywords are those of `froog.zeros`.

        >>> froog.Tensor.zeros(1, 2).tolist()
        [[0.0, 0.0]]
        """
        return creation.zeros(sizes(shape), **options)

    @staticmethod
    def ones(*shape: Any, **options: Any) -> Tensor:
        """Ones of `shape`, in float32. The keywords are those of `froog.ones`.

        >>> froog.Tensor.ones(1, 2).tolist()
        [[1.0, 1.0]]
        """
        return creation.ones(sizes(shape), **options)

    @staticmethod
    def randn(
        *shape: Any, dtype: Any = dtypes.float32, device: str = "cpu", requires_grad: bool | None = None
    ) -> Tensor:
        """Standard normal values of `shape`, drawn by `numpy.random.randn`.

        >>> froog.Tensor.randn(2, 3).shape
        (2, 3)
        """
        shape = as_shape("randn", sizes(shape))
        draw = functools.partial(np.random.randn, *shape)
        return leaf(
            tensors.produced(draw, shape, dtypes.as_dtype(dtype), devices.resolve(device)), requires_grad
        )

    @staticmethod
    def eye(n: int, **options: Any) -> Tensor:
        """The identity matrix (n, n), in float32.

        >>> froog.Tensor.eye(1).tolist()
        [[1.0]]
        """
        return creation.eye(n, **options)

    @staticmethod
    def arange(
        start: float, stop: float | None = None, step: float = 1, dtype: Any = dtypes.float32, **options: Any
    ) -> Tensor:
        """The vector of `froog.arange`, but in float32.

        >>> froog.Tensor.arange(3).tolist()
        [0.0, 1.0, 2.0]
        """
        return creation.arange(start, stop, step, dtype, **options)

    def view(self: Any, *shape: Any) -> Tensor:
        """The same as `reshape`.

        >>> froog.Tensor.zeros(6).view(2, -1).shape
        (2, 3)
        """
        return manipulation.reshape(self, sizes(shape))

    def unsqueeze(self: Any, dim: int) -> Tensor:
        """The tensor with a new axis of size 1 at `dim`.

        >>> froog.Tensor.zeros(3).unsqueeze(0).shape
        (1, 3)
        """
        return manipulation.expand_dims(self, dim)

    def pad2d(self: Any, padding: Sequence[int] = (0, 0, 0, 0)) -> Tensor:
        """Zeros around (..., H, W), as many as `padding` says: (top, bottom, left, right).

        >>> froog.Tensor.ones(1, 1, 2, 2).pad2d(padding=(1, 0, 0, 2)).shape
        (1, 1, 3, 4)
        """
        if len(padding) != 4 or self.ndim < 2:
            raise ValueError(f"pad2d: expected (..., H, W) and four widths, not {self.shape} and {padding}")
        return manipulation.pad(self, [(0, 0)] * (self.ndim - 2) + [padding[:2], padding[2:]])

    def to_float(self: Any) -> Tensor:
        """The values in float32.

        >>> froog.asarray([1]).to_float().tolist()
        [1.0]
        """
        return self.astype(dtypes.float32)

    def to_int(self: Any) -> Tensor:
        """The values in int32, rounded toward zero.

        >>> froog.Tensor([1.9]).to_int().tolist()
        [1]
        """
        return self.astype(dtypes.int32)

    def to_bool(self: Any) -> Tensor:
        """Whether each value is not zero.

        >>> froog.Tensor([0, 2]).to_bool().tolist()
        [False, True]
        """
        return self.astype(dtypes.boolean)

    def cpu(self: Any) -> Tensor:
        """The tensor on the CPU, with its `.grad`; itself if it is there already.

        >>> froog.Tensor([1]).cpu().device
        'cpu'
        """
        return self._moved("cpu")

    to_cpu = cpu

    def to_gpu(self: Any) -> Tensor:
        """The tensor on the best accelerator, with its `.grad`. Without one, this raises DeviceError.

        >>> x = froog.Tensor([1])
        >>> x = x if froog.best_device() == "cpu" else x.to_gpu()
        """
        device = self.device if self.gpu else devices.best_device()
        if device == "cpu":
            raise devices.DeviceError(
                "to_gpu: no GPU works here; `froog devices` says why, and what to install"
            )
        return self._moved(device)

    def gpu_(self: Any) -> Tensor:
        """Move this very tensor, and its `.grad`, to the best accelerator. Without one it stays where it
        is.

        >>> froog.Tensor([1]).gpu_().device == froog.best_device()
        True
        """
        if not self.gpu and (device := devices.best_device()) != "cpu":
            self._set(self.detach().to(device))
            if self.requires_grad:  # the old graph expects gradients on the old device
                self._own(autograd.Node((), (), self.shape))
            if self.grad is not None:
                self.grad = self.grad.to(device)
        return self

    def _moved(self: Any, device: str) -> Tensor:
        if device == self.device:
            return self
        moved = self.to(device)
        # On a tensor that was computed, a `.grad` would be taken as the seed of the next `backward`.
        if self.grad is not None and not (self._node and self._node.parents):
            moved.grad = self.grad.to(device)
        return moved
