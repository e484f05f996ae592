"""`Tensor` under its public name, with the methods that need the floors above the core."""

from __future__ import annotations

import sys
import types
from typing import TYPE_CHECKING, Any

import froog
from froog.core.tensor import Tensor
from froog.functions import guidance, spellings

if TYPE_CHECKING:
    from froog.transforms.custom import Function, register

__all__ = ["Function", "Tensor", "register"]


def _method(function: Any) -> None:
    function.__qualname__ = f"Tensor.{function.__name__}"
    setattr(Tensor, function.__name__, function)


@_method
def conv2d(self: Any, w: Any, stride: Any = 1, groups: int = 1, **options: Any) -> Tensor:
    """(N, C, H, W) convolved with (K, C / groups, R, S). Other keywords go to `nn.functional.conv2d`.

    >>> froog.Tensor.ones(1, 3, 5, 5).conv2d(froog.Tensor.ones(8, 3, 3, 3)).shape
    (1, 8, 3, 3)
    """
    return froog.nn.functional.conv2d(self, w, stride=stride, groups=groups, **options)


@_method
def im2col2dconv(self: Any, w: Any) -> Tensor:
    """The same as `conv2d` with stride 1.

    >>> froog.Tensor.ones(1, 3, 5, 5).im2col2dconv(froog.Tensor.ones(8, 3, 3, 3)).shape
    (1, 8, 3, 3)
    """
    return self.conv2d(w)


@_method
def max_pool2d(self: Any, kernel_size: Any = (2, 2), **options: Any) -> Tensor:
    """The largest value in each tile of (N, C, H, W).

    >>> froog.Tensor.ones(1, 3, 4, 6).max_pool2d().shape
    (1, 3, 2, 3)
    """
    return froog.nn.functional.max_pool2d(self, kernel_size, **options)


@_method
def avg_pool2d(self: Any, kernel_size: Any = (2, 2), **options: Any) -> Tensor:
    """The mean of each tile of (N, C, H, W).

    >>> froog.Tensor.ones(1, 3, 4, 6).avg_pool2d().shape
    (1, 3, 2, 3)
    """
    return froog.nn.functional.avg_pool2d(self, kernel_size, **options)


@_method
def dropout(self: Any, p: float = 0.5, training: bool = True) -> Tensor:
    """In training, each value is 0 with probability `p`, and the rest grow to keep the mean. The shape
    stays.

    >>> set(froog.Tensor.ones(100).dropout().tolist()) == {0.0, 2.0}
    True
    """
    return froog.nn.functional.dropout(self, p, training)


@_method
def __array_namespace__(self: Any, *, api_version: str | None = None) -> Any:
    if api_version not in (None, "2021.12", "2022.12", "2023.12", "2024.12"):
        raise ValueError(f"froog follows the Array API standard up to 2024.12, not {api_version!r}")
    return froog


guidance.install(Tensor)


class _Module(types.ModuleType):
    def __call__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError(f"froog.tensor is a module. {spellings.find('torch', 'tensor')}")


sys.modules[__name__].__class__ = _Module

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in ("Function", "register"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from froog.transforms import custom

        return getattr(custom, name)
