"""Keep Ctrl-C from leaving things half done. Internal."""

from __future__ import annotations

import io
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ContextDecorator, contextmanager
from functools import partial
from typing import Any, TypeVar

_T = TypeVar("_T")


class Override(io.IOBase, ContextDecorator):
    """Set attributes of `holder` for the length of one block, or of each decorated call.

    Ctrl-C can stop an `__exit__` that is written in Python before its first line, and the settings would
    stay. So this borrows the one of `IOBase`, which is in C and only calls `close`.
    """

    closed = True  # or `IOBase` would call `close` again when the object is freed

    def __init__(self, holder: threading.local, settings: dict[str, Any]) -> None:
        self.holder, self.settings = holder, settings

    def __enter__(self) -> None:  # type: ignore[override]
        if "close" in vars(self):
            raise RuntimeError(
                "with: no_grad() and autocast() serve one block each; call them anew for this one"
            )
        current, before = vars(self.holder), {name: getattr(self.holder, name) for name in self.settings}
        self.close = partial(current.update, before)  # type: ignore[method-assign]
        current |= self.settings  # not `update`: Ctrl-C arrives after calls

    def _recreate_cm(self) -> Override:
        return Override(self.holder, self.settings)


def call_then(function: Callable[[], _T], clean_up: Callable[[], None]) -> _T:
    """Like `try` and `finally`, but a `clean_up` that Ctrl-C cuts short is run again from its start."""
    try:
        return function()
    finally:
        try:
            clean_up()
        except KeyboardInterrupt:
            clean_up()
            raise


@contextmanager
def deferred() -> Iterator[None]:
    """The first Ctrl-C in this block is delivered at its end. A second one is delivered at once."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    waiting: list[Any] = []

    def wait(*details: Any) -> None:
        waiting.append(details)
        signal.signal(signal.SIGINT, handler)

    signal.signal(signal.SIGINT, wait)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if waiting:
            handler(*waiting[0])
