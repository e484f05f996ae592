"""Locks that a forked child gets anew, since the threads that held them are not there to let go."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable

_all: weakref.WeakSet[Turns] = weakref.WeakSet()
unfinished: list[tuple[int, Callable[[], None]]] = []  # traces under way: each one's thread, and its undoing


class Turns:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        _all.add(self)


tracing = Turns()  # a trace borrows the tensors and variables that it reaches, so only one runs at a time


def _after_fork() -> None:
    for turns in _all:
        turns.lock = threading.RLock()
    while unfinished and unfinished[-1][0] != threading.get_ident():
        unfinished.pop()[1]()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
