"""Keep Ctrl-C from leaving things half done. Internal."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

_T = TypeVar("_T")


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
