"""`froog.jit`. The compiler behind it loads at the first call."""

from collections.abc import Callable
from typing import Any


def jit(fn: Callable[..., Any], *, frozen: bool = False) -> Any:
    return fn
