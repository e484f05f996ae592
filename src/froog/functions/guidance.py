"""Lay the checks for mistakes over Tensor's methods, so that neither the core nor the functions hold any."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from froog.functions import habits, lost_writes, numpy_calls, spellings

_CUTTING = (
    "detach", "expand_dims", "flatten", "moveaxis", "permute_dims", "reshape", "split", "squeeze", "swapaxes",
    "unsqueeze", "unstack", "view",
)  # fmt: skip


def install(cls: Any) -> None:
    def wrap(name: str, *decorators: Callable[[Any], Any]) -> None:
        found = getattr(cls, name)
        function: Any = found.fget if isinstance(found, property) else found
        for decorate in decorators:
            function = decorate(function)
        setattr(cls, name, found.getter(function) if isinstance(found, property) else function)

    wrap("__init__", _constructing)
    wrap("backward", _differentiating, spellings.hinted)
    wrap("to", spellings.hinted)
    wrap("where", habits.warns(habits.check_where))
    wrap("repeat", habits.warns(habits.check_repeat))
    wrap("split", habits.warns(habits.check_split))
    wrap("size", habits.guarded_size)
    wrap("data", habits.guarded_data)
    for name in (*_CUTTING, "T", "mT"):
        wrap(name, lost_writes.cuts)
    for name in ("_update", "assign"):
        wrap(name, lost_writes.writes)
    spellings.explain_absent(cls, "x")


def _constructing(construct: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(construct)
    def call(x: Any, data: Any, gpu: Any = False, *more: Any, **options: Any) -> None:
        if more:
            raise TypeError(f"Tensor: it takes values, not sizes. {spellings.find('torch', 'Tensor')}")
        construct(x, data, gpu, **options)
        if gpu is not False:
            habits.check_sizes(data, gpu)
        if numpy_calls.recent and x._node and not (x._is_parameter or x._asked_for_grad):
            numpy_calls.notice(data, x)

    return call


def _differentiating(backward: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(backward)
    def call(x: Any, *args: Any, **kwargs: Any) -> None:
        backward(x, *args, **kwargs)
        numpy_calls.check([x._node])

    return call
