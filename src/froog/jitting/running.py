"""Hear of each piece of Python code that starts to run, and tell the user's code from a library's."""

from __future__ import annotations

import functools
import sys
import sysconfig
import threading
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, TypeVar

from froog.core.dispatch import Mode, context
from froog.support.interrupts import call_then
from froog.transforms.tracing import APPLICATIONS

_T = TypeVar("_T")
_STANDARD_FOLDER = sysconfig.get_path("stdlib")
# The parts of the standard library that hold or walk their caller's data. They count as the caller's code.
_CARRIERS = frozenset(
    {"collections", "collections.abc", "configparser", "copy", "dataclasses", "os", "string", "weakref"}
)
# What these call is their own business.
_ERRANDS = (
    "importlib.",
    "_frozen_importlib.",
    "logging.",
    "warnings.",
    "froog.backends.",
    "froog.jitting.survey.",
)


@functools.cache
def is_library(module: str | None) -> bool:
    """True of froog, NumPy and the standard library, whose own state steers no computation."""
    top, _, rest = (module or "").partition(".")
    if top == "froog":
        return rest.partition(".")[0] not in APPLICATIONS
    if top in sys.stdlib_module_names:  # unless a file of the user's has that name
        return (getattr(sys.modules.get(top), "__file__", None) or _STANDARD_FOLDER).startswith(
            _STANDARD_FOLDER
        )
    return top in ("numpy", "ml_dtypes") or top.startswith("namedtuple_")


@functools.cache
def is_installed(module: str) -> bool:
    return "-packages" in (getattr(sys.modules.get(module), "__file__", None) or "")


def unheard(function: Callable[..., _T], *arguments: Any) -> _T:
    """Call code of our own without the trace hook, which would halve its speed."""
    hook = sys.gettrace()
    if getattr(hook, "__module__", None) != __name__:
        return function(*arguments)
    try:
        sys.settrace(None)
        return function(*arguments)
    finally:
        sys.settrace(hook)


class Listener:
    """Calls `notice` with the frame of each piece of the user's code, before its first instruction runs."""

    def __init__(self, notice: Callable[[FrameType], None]) -> None:
        self.notice = notice
        self.settled: dict[int, CodeType] = {}  # by identity: hashing code is slow
        self.noticed: set[int] = set()
        self.was_displaced = False  # by a debugger that started meanwhile

    def during(self, function: Callable[[], _T]) -> _T:
        self.top = sys._getframe()
        try:
            return self._monitoring(function) if hasattr(sys, "monitoring") else self._hooking(function)
        finally:
            del self.top

    def _started(self, frame: FrameType) -> None:
        code, module = frame.f_code, frame.f_globals.get("__name__")
        if module in _CARRIERS:
            if frame.f_back is None or id(frame.f_back.f_code) not in self.noticed:
                return
        elif is_library(module):
            self.settled[id(code)] = code
            return
        if type(context.mode) is not Mode and not self._is_on_an_errand(frame):
            self.settled[id(code)] = code
            self.noticed.add(id(code))
            self.notice(frame)
            if sys.version_info < (3, 11):  # which would copy its older view of the closure back
                frame.f_locals  # noqa: B018

    def _is_on_an_errand(self, frame: FrameType | None) -> bool:
        while frame and frame is not self.top:
            if f"{frame.f_globals.get('__name__')}.".startswith(_ERRANDS):
                return True
            frame = frame.f_back
        return False

    def _monitoring(self, function: Callable[[], _T]) -> _T:
        """From Python 3.12. A library's code reports once in a process, and then runs at full speed."""
        monitoring, thread = sys.monitoring, threading.get_ident()  # type: ignore[attr-defined]
        tool = next((number for number in (4, 3, 5, 2, 1, 0) if not monitoring.get_tool(number)), None)
        if tool is None:
            return self._hooking(function)

        def started(code: CodeType, _: int) -> Any:
            frame = sys._getframe(1)
            module = frame.f_globals.get("__name__")
            if module not in _CARRIERS and is_library(module):
                return monitoring.DISABLE
            if id(code) not in self.settled and threading.get_ident() == thread:
                self._started(frame)
            return None

        def listening() -> _T:
            monitoring.use_tool_id(tool, "froog.jit")
            for event in monitoring.events.PY_START, monitoring.events.PY_RESUME:
                monitoring.register_callback(tool, event, started)
            monitoring.set_events(tool, monitoring.events.PY_START | monitoring.events.PY_RESUME)
            return function()

        def stop() -> None:
            if monitoring.get_tool(tool):
                monitoring.set_events(tool, 0)
                for event in monitoring.events.PY_START, monitoring.events.PY_RESUME:
                    monitoring.register_callback(tool, event, None)
                monitoring.free_tool_id(tool)

        return call_then(listening, stop)

    def _hooking(self, function: Callable[[], _T]) -> _T:
        """The trace hook costs least. If a debugger or coverage has it, the profile hook serves."""
        get, install = (sys.getprofile, sys.setprofile) if sys.gettrace() else (sys.gettrace, sys.settrace)
        earlier: Any = get()
        settled = self.settled

        def hook(frame: FrameType, event: str, _: Any) -> None:
            if id(frame.f_code) not in settled and event == "call":
                self._started(frame)

        def listening() -> _T:
            install(hook)
            return function()

        def stop() -> None:
            if get() is not hook:
                self.was_displaced = True
            elif hasattr(earlier, "enable"):  # cProfile's, which cannot be called
                earlier.enable()
            else:
                install(earlier)

        return call_then(listening, stop)
