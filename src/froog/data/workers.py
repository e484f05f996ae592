"""Processes that do jobs in order, and whose failures reach the caller.

Each has a pipe of its own. On a queue that all share, as in the standard library's pools, one that is killed
in the middle of a message leaves the reader waiting for ever.
"""

from __future__ import annotations

import math
import multiprocessing
import os
import pickle
import signal
import sys
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import wait
from typing import Any

_PATIENCE = 0.2  # seconds between looks at whether a silent worker is alive


class Worker:
    """A process that answers each job that it is sent with `work(job)`."""

    def __init__(self, number: int, work: Callable[[Any], Any], context: Any) -> None:
        if context is None or isinstance(context, str):  # only Linux forks safely
            context = multiprocessing.get_context(context or ("fork" if sys.platform == "linux" else "spawn"))
        self.name = f"DataLoader: worker {number}"
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end, work), daemon=True)
        with far_end:
            self._process.start()

    def send(self, job: Any) -> None:
        with suppress(ConnectionError):  # it has died, which `receive` reports after its last answers
            self._pipe.send(job)

    def receive(self, timeout: float) -> Any:
        """The answer to the oldest job. A `timeout` of 0 waits for as long as the worker lives."""
        deadline = time.monotonic() + (timeout or math.inf)
        while not self._pipe.poll(_PATIENCE) and self._process.is_alive():
            if time.monotonic() > deadline:
                raise RuntimeError(f"{self.name} timed out: it made no batch in {timeout} seconds")
        try:
            if not self._pipe.poll():
                raise EOFError
            message = self._pipe.recv_bytes()
        except (EOFError, OSError):
            raise RuntimeError(f"{self.name} died ({self._cause()}). Debug with num_workers=0") from None
        result, failure = pickle.loads(message)
        if failure:
            raise _rebuilt(self.name, *failure)
        return result

    def _cause(self) -> str:
        self._process.join(1)
        code = self._process.exitcode or 0
        if code >= 0:
            return f"exit code {code}"
        return f"signal {-code}, {signal.strsignal(-code)}" + ": out of memory?" * (code == -signal.SIGKILL)

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()


class _Text(str):
    """Shows as it is in a KeyError, which would else escape the traceback's newlines."""

    def __repr__(self) -> str:
        return str(self)


def _rebuilt(name: str, pickled_kind: bytes, report: str) -> Exception:
    """The worker's own kind of error if that can be made from a message, so that `except` clauses work."""
    message = _Text(f"{name} failed:\n\n{report}")
    with suppress(Exception):
        error = pickle.loads(pickled_kind)(message)
        if isinstance(error, Exception) and report in str(error):
            return error
    return RuntimeError(message)


def _serve(pipe: Any, work: Callable[[Any], Any]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which then stops us
    parent: Any = multiprocessing.parent_process()
    sender = ThreadPoolExecutor(1)  # so that the next job starts while the parent is too busy to read
    with suppress(EOFError, ConnectionError):
        while parent.sentinel not in wait([pipe, parent.sentinel]):
            sender.submit(pipe.send_bytes, _answer(work, pipe.recv()))
    os._exit(0)  # an orderly exit would wait for the sender, whom nobody hears


def _answer(work: Callable[[Any], Any], job: Any) -> bytes:
    try:
        return pickle.dumps((work(job), None), pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        pickled_kind = b""
        with suppress(pickle.PicklingError, AttributeError):  # a class that was defined in a function
            pickled_kind = pickle.dumps(type(error))
        return pickle.dumps((None, (pickled_kind, traceback.format_exc())))
