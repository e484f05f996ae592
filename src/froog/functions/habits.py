"""Calls that run in froog, but mean something else in PyTorch. They keep their results, and warn."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

from froog.functions import spellings
from froog.support import callers

F = TypeVar("F", bound=Callable[..., Any])


def warns(check: Callable[..., str | None]) -> Callable[[F], F]:
    """After a call that worked, warn of what `check` finds to say about the same arguments."""

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            result = function(*args, **kwargs)
            if message := check(*args, **kwargs):
                callers.warn(message)
            return result

        return cast(F, call)

    return decorate


def values_only(function: F) -> F:
    """For `max`, `min` and `sort`, whose twins give values and indices. `axis=` shows that ours is meant."""
    name = function.__name__
    message = (
        f"{name}: froog gives the values alone, not PyTorch's (values, indices), so this picks among them. "
        f"Write x.{name}(axis=...) for the values, and x.arg{name}(axis=...) for the indices"
    )

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        if result.ndim and not callers.is_ours(frame := sys._getframe(1)):
            if "axis" in kwargs:
                is_mistaken = len(result) != 2 and callers.unpacks_pair(frame)
            else:
                is_mistaken = callers.unpacks_pair(frame) or callers.picks_from_pair(frame)
            if is_mistaken:
                callers.warn(message)
        return result

    return cast(F, call)


def check_where(x: Any, a: Any, b: Any) -> str | None:
    if x.dtype.kind != "b" and getattr(a, "dtype", x.dtype).kind == "b":
        return f"where: x.where(a, b) takes x as the condition. {spellings.find('x', 'where')}"
    return None


def check_repeat(x: Any, *given: Any, **_: Any) -> str | None:
    if len(given) == 2 and all(type(number) is int and number > 0 for number in given):
        return (
            f"repeat: this repeats each element along axis {given[1]}; write axis={given[1]} if that is "
            f"meant. PyTorch's x.repeat{given} is x.tile({given})"
        )
    return None


def check_split(x: Any, *given: Any, **_: Any) -> str | None:
    if len(given) == 2 and (type(given[0]) is not int or given[0] ** 2 != x.shape[given[1]]):
        return f"split: write axis={given[1]} if NumPy's split is meant. {spellings.find('x', 'split')}"
    return None


def check_sizes(data: Any, gpu: Any) -> None:
    if type(gpu) is int and type(data) is int:
        callers.warn(
            f"Tensor: this is the one number {data}, since the second argument is `gpu`. For a tensor of "
            f"that shape, write froog.zeros(({data}, {gpu}))"
        )


# Two properties give an int and a NumPy array, whose own errors would say nothing of froog.


def guarded_size(size: Callable[[Any], int]) -> Callable[[Any], int]:
    @functools.wraps(size)
    def read(x: Any) -> int:
        frame = sys._getframe(1)
        if not frame.f_code.co_filename.startswith(callers.PACKAGE) and callers.is_calling(frame):
            raise TypeError(f"size is the number of elements, not a method. {spellings.find('x', 'size')}")
        return size(x)

    return read


def guarded_data(data: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @functools.wraps(data)
    def read(x: Any) -> Any:
        values, frame = data(x), sys._getframe(1)
        name = None if callers.is_ours(frame) else callers.next_method(frame)
        if name and not hasattr(values, name):
            row = spellings.find("x", name)
            advice = f"Call it on the tensor itself{f'. {row}' if row else ', or on x.detach()'}"
            raise AttributeError(f"x.data is a plain array, which has no attribute {name!r}. {advice}")
        return values

    return read
