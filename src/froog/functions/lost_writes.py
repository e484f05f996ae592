"""Warn of a write that was meant for another tensor, as in `c[1][2] = 7`.

What PyTorch and NumPy give as a view is a value of its own here. It remembers its source. After a write it
changes its class until anybody looks at it; if it is freed first, the write has had no effect.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

import froog.core.tensor as tensors
from froog.support import callers

if TYPE_CHECKING:
    from froog.core.tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])

_MESSAGE = (
    "this write went into a tensor that was cut from another and never read again. froog has no views, so "
    "the source did not change. Write to the source itself, as in x[1, 2] = 7 or x[0] += 1"
)


def cut_from(source: Any, part: Tensor) -> Tensor:
    part._source = source._source or weakref.ref(source)
    return part


def cuts(method: F) -> F:
    """For a method whose result, or results, a user may take for views."""

    @functools.wraps(method)
    def call(source: Tensor, *args: Any, **kwargs: Any) -> Any:
        result = method(source, *args, **kwargs)
        if type(result) is tensors.Tensor:
            result._source = source._source or weakref.ref(source)
        else:
            for part in result if type(result) in (list, tuple) else (result,):
                cut_from(source, part)
        return result

    return cast(F, call)


def writes(method: F) -> F:
    """For a method that changes its tensor."""

    @functools.wraps(method)
    def call(x: Any, *args: Any, **kwargs: Any) -> Any:
        result = method(x, *args, **kwargs)
        # One with a gradient is being trained, and its last update may well go unread.
        if x._source and x._source() is not None and x._grad is None and type(x) is tensors.Tensor:
            vars(x)["_written_at"] = callers.place()
            x.__class__ = _unread_class()
        return result

    return cast(F, call)


@functools.cache
def _unread_class() -> type:
    class Tensor(tensors.Tensor):
        def __getattribute__(self, name: str) -> Any:
            object.__setattr__(self, "__class__", tensors.Tensor)
            vars(self).pop("_written_at", None)
            return getattr(self, name)

        def __del__(self) -> None:
            object.__getattribute__(self, "_written_at").warn(_MESSAGE)

    return Tensor
