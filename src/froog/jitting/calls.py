"""The programs of one jitted function: pick the one that fits a call, or trace a new one."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from froog.core import devices, dtypes
from froog.core.tensor import Tensor, wrap
from froog.jitting import checking
from froog.jitting.arguments import Arguments, outline
from froog.jitting.compiled import Shared
from froog.jitting.replay import Replay
from froog.jitting.state import Path
from froog.jitting.survey import Survey
from froog.jitting.trace import Trace, device_of
from froog.jitting.turns import tracing
from froog.support import callers, interrupts
from froog.transforms.tracing import DeviceMismatch, NeedsValuesError

_MOST_PROGRAMS = 64  # for each function; the one used longest ago goes first
_TRACES_BEFORE_WARNING = 10
_MOST_RESTLESS = 8  # calls in a row that may each need a trace because of what the one before changed


class Programs:
    def __init__(self, function: Callable[..., Any], frozen: bool) -> None:
        self.function, self.frozen, self.shared = function, frozen, Shared()
        self.name = getattr(function, "__name__", type(function).__name__)
        self.by_key: dict[Any, list[Replay]] = {}
        self.last: Replay | None = None
        self.last_outline: list[Any] | None = None
        self.had_arrays = False
        # What traces have taught:
        self.changing: dict[str, set[Path]] = {}  # the numbers that the function changes, by their places
        self.late_integers: set[tuple[Any, int]] = set()  # the same among its arguments
        self.has_doubles = True  # whether its device has float64
        self.traces = self.surprises = 0  # the second leaves out those for a new size, which cost little
        self.forms: set[int] = set()  # of the arguments, but for their sizes
        self.restless = 0
        self.told: set[str] = set()
        self.eager_device: str | None = None  # once no program can serve it: where its arguments go
        setting = os.environ.get("FROOG_JIT") or "on"
        if setting not in ("on", "off", "check"):
            raise ValueError(f"jit: FROOG_JIT must be on, off or check, not {setting!r}")
        self.is_off, self.is_checked = setting == "off", setting == "check"

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.is_checked and not self.eager_device:
            with self.shared.lock:
                return checking.checked_call(self.name, self.function, self.run, args, kwargs)
        with self.shared.lock:
            replay: Any = self.last
            if self.last_outline and not kwargs and outline(args) == self.last_outline:
                leaves = [wrap(x) if type(x) is np.ndarray else x for x in args] if self.had_arrays else args
                if type(tensors := replay.bind(leaves, (args, ()))) is list:
                    self.restless = 0
                    return _whole(replay, tensors) if replay.stores_afterwards else replay.run(tensors)
        return self.run(args, kwargs)

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not (self.is_off or self.eager_device):
            arguments = Arguments(args, kwargs)
            with self.shared.lock:
                if found := self.find(arguments):
                    replay, tensors = found
                    result = _whole(replay, tensors) if replay.stores_afterwards else replay.run(tensors)
                    for number in replay.written_arguments:
                        if isinstance(array := arguments.given[number], np.ndarray) and array.flags.writeable:
                            array[...] = arguments.leaves[number].numpy()
                    return result
        if self.eager_device and self.eager_device != "cpu":
            args = tuple([_uploaded(x, self.eager_device) for x in args])
        return self.function(*args, **kwargs)

    def find(self, arguments: Arguments) -> tuple[Replay, list[Tensor]] | None:
        """The program for these arguments and its tensors; None if the function must run eagerly."""
        self.last_outline = None
        key, call = arguments.key(self.late_integers, self.has_doubles), (arguments.given, arguments.tree)
        if not self.traces and not self.can_compile(arguments):
            return None
        reasons = []
        for replay in self.by_key.get(key, ()):
            bound = replay.bind(arguments.leaves, call)
            if not isinstance(bound, str):
                self.restless = 0
                break
            reasons.append(bound)
        else:
            with tracing.lock:
                try:
                    trace = self.trace(arguments)
                except NeedsValuesError as error:
                    _warn(f"{error}. So {self.name} runs eagerly.")
                    self.eager_device, self.by_key, self.last = "cpu", {}, None
                    return None
                if self.has_doubles and _lacks_doubles(trace.device, arguments):
                    self.has_doubles = False
                    return self.find(arguments)
            is_new_size = not reasons and arguments.without_sizes(key) in self.forms
            self.forms.add(arguments.without_sizes(key))
            if not self.accepts(trace, reasons[0] if reasons else None, is_new_size):
                self.eager_device, self.by_key, self.last = trace.device, {}, None
                return None
            replay = Replay(trace, self.shared)
            for put, owner, value in trace.state.once:
                put(owner, value)
            trace.release()
            bound = replay.bind(arguments.leaves, call, is_first=True)
            assert not isinstance(bound, str), bound
            self.by_key.setdefault(key, []).insert(0, replay)
        if replay is not self.last:
            if self.last:
                self.last.compiled.rest()
            self.last = replay
            self.by_key[key] = self.by_key.pop(key)
            self.evict()
        self.had_arrays = np.ndarray in map(type, arguments.given)
        if not (arguments.tree[1] or arguments.are_converted or self.had_arrays and replay.written_arguments):
            self.last_outline = outline(arguments.tree[0])
        return replay, bound

    def can_compile(self, arguments: Arguments) -> bool:
        if devices.get("cpu").can_compile():
            return True
        survey = Survey()
        survey.expect(self.function)
        return device_of(survey, arguments) != "cpu"

    def trace(self, arguments: Arguments) -> Trace:
        def attempt(pinned: dict[int, Tensor], device: str | None) -> Trace:
            return Trace(self.function, arguments, self.changing, pinned, device, self.frozen)

        try:
            trace = attempt({}, device := None)
        except DeviceMismatch as mismatch:  # weights that were found only as the code ran
            trace = attempt({}, device := max(mismatch.devices, key="cpu".__ne__))
        pinned = _also_reached(trace, arguments.leaves)
        return attempt(pinned, device) if pinned else trace

    def accepts(self, trace: Trace, reason: str | None, is_new_size: bool) -> bool:
        """Say what is wrong with a trace. False if the function is better run eagerly from now on."""
        self.traces += 1
        self.surprises += not is_new_size
        arguments = trace.arguments
        self.late_integers |= {(arguments.structure, number) for number in trace.changed_arguments}
        is_restless = trace.changed_arguments or trace.resizes_arguments or reason and trace.state.changes
        self.restless = self.restless + 1 if is_restless else 0
        why = trace.hopeless
        if self.restless == _MOST_RESTLESS:
            why = f"changes {trace.changes(reason or '')}, and needs a new program for each call"
        complaints = [x for x in dict.fromkeys(trace.complaints()) if x not in self.told]
        self.told.update(complaints)
        if why:
            complaints.insert(0, f"{self.name} {why}. So it runs eagerly. Keep state in tensors")
        if complaints:
            _warn(". Also, ".join(complaints) + ".")
        if self.surprises == _TRACES_BEFORE_WARNING and not (why or is_new_size):
            _warn(
                f"{self.name} has been compiled {self.surprises} times, last because "
                f"{reason or 'the dtype or value of an argument'} changed. Pass a number that changes "
                f"as a float argument or a tensor."
            )
        return not why

    def evict(self) -> None:
        while sum(map(len, self.by_key.values())) > _MOST_PROGRAMS:
            oldest = next(iter(self.by_key))
            self.by_key[oldest].pop()
            if not self.by_key[oldest]:
                del self.by_key[oldest]


def _warn(text: str) -> None:
    callers.warn(f"jit: {text}")


def _whole(replay: Replay, tensors: list[Tensor]) -> Any:
    with interrupts.deferred():
        return replay.run(tensors)


def _uploaded(value: Any, device: str) -> Any:
    return value.to(device) if isinstance(value, Tensor) and value.device == "cpu" else value


def _lacks_doubles(device: str, arguments: Arguments) -> bool:
    if device != "cpu" and any(
        isinstance(x, np.ndarray) and x.dtype == dtypes.float64 for x in arguments.given
    ):
        try:
            devices.get(device).allocate(1, dtypes.float64)
        except devices.DeviceError:
            return True
    return False


def _also_reached(trace: Trace, leaves: list[Any]) -> dict[int, Tensor]:
    """Arguments that the function also reaches by name, where a write makes that matter."""
    written = [x for x in trace.outside if x.value or x.writes_grad or x.stepped is not None]
    relevant = trace.outside if any(x.argument is not None for x in written) else written
    reached = {id(x.tensor) for x in relevant if x.argument is None}
    return {number: leaf for number, leaf in enumerate(leaves) if id(leaf) in reached}
