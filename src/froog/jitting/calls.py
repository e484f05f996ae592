"""The programs of one jitted function: pick the one that fits a call, or trace a new one."""

from __future__ import annotations

import functools
import threading
import warnings
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import numpy as np

from froog.core import devices, dtypes
from froog.core.dispatch import context
from froog.core.tensor import Tensor, wrap
from froog.jitting.capture import Capture, Trace, tracing
from froog.jitting.floats import LateFloat
from froog.jitting.guards import Survey
from froog.jitting.mistakes import checked_call
from froog.jitting.replay import Replay
from froog.support import interrupts, nesting
from froog.transforms.tracing import DeviceMismatch

_MOST_PROGRAMS = 64  # for each function; the one used longest ago goes first
_TRACES_BEFORE_WARNING = 10
_ARRAYS = {Tensor, np.ndarray}
_FORM = attrgetter("_buffer.shape", "_buffer.dtype", "_buffer.device", "_asked_for_grad", "_is_parameter")


class Programs:
    def __init__(self, function: Callable[..., Any], frozen: bool) -> None:
        self.function, self.frozen = function, frozen
        self.by_key: dict[Any, list[Replay]] = {}
        self.floats: dict[int, float] = {}  # this call's float arguments
        self.float_variables: set[str] = set()  # the names of those that a trace has left such floats in
        self.array_type: dtypes.DType | None = None  # that NumPy's floats take, as they do in any operation
        self.traces = 0
        self.last: Replay | None = None
        self.last_call: list[Any] | None = None
        self.lock = threading.RLock()

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with self.lock:
            replay: Any = self.last
            if kwargs or not self.is_like_last(args) or type(tensors := replay.bind(args)) is str:
                replay, tensors = self.find(args, kwargs) or (None, None)
            if replay and replay.stores_afterwards:
                with interrupts.deferred():
                    return replay.run(tensors)
            if replay:
                return replay.run(tensors)
        return self.function(*args, **kwargs)

    def is_like_last(self, args: tuple[Any, ...]) -> bool:
        """A quick way to see that `describe` would say what it said last time, for tensors alone."""
        if not self.last_call:
            return False
        try:
            return _outline(args) == self.last_call
        except (AttributeError, LookupError):  # the second from a dict that serves its items as attributes
            return False

    def find(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Replay, list[Tensor]] | None:
        """The program for these arguments and its tensors; None on a CPU without a compiler."""
        if kwargs or not _ARRAYS.issuperset(map(type, args)):
            given, structure = nesting.flatten((args, kwargs))
        else:
            given, structure = list(args), _positional(len(args))
        self.last_call = None
        if not self.traces:
            survey = self.survey(given)
            if _device(survey) == "cpu" and not devices.get("cpu").can_compile():
                return None
            floats = [x.dtype for x in survey.tensors if dtypes.is_float(x.dtype)]
            self.array_type = functools.reduce(dtypes.promote, floats) if floats else None
        leaves, assumed = self.describe(given)
        key = (structure, context.recording, context.autocast, *assumed)
        reason = "the shape, dtype or value of an argument"
        for replay in self.by_key.get(key, ()):
            bound = replay.bind(leaves)
            if not isinstance(bound, str):
                break
            reason = bound
        else:
            replay, bound = self.compile(leaves, structure, reason)
            self.by_key.setdefault(key, []).insert(0, replay)
        if replay is not self.last:
            self.last = replay
            self.by_key[key] = self.by_key.pop(key)
            self.evict()
        if not kwargs and all(map(_is_plain, args)):
            self.last_call = _outline(args)
        return replay, bound

    def describe(self, given: list[Any]) -> tuple[list[Any], list[Any]]:
        """The arguments with arrays as tensors, and all that a program assumes about them."""
        leaves, key = [], []
        first: dict[int, int] = {}
        for number, leaf in enumerate(given):
            alias = first.setdefault(id(leaf), number)
            if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biuf":
                wanted = self.array_type if leaf.dtype.kind == "f" else None
                leaf = wrap(np.asarray(leaf, wanted or dtypes.as_dtype(leaf.dtype)))
            if isinstance(leaf, Tensor):
                buffer = leaf._buffer
                part: Any = buffer.shape, buffer.dtype, buffer.device, _wants_gradient(leaf), alias
            elif isinstance(leaf, (float, np.floating)):
                self.floats[number], part = float(leaf), float
            else:
                part = (type(leaf), leaf) if _is_hashable(leaf) else id(leaf)
            leaves.append(leaf)
            key.append(part)
        return leaves, key

    def survey(self, leaves: list[Any]) -> Survey:
        survey = Survey()
        survey.visit(self.function, *(leaf for leaf in leaves if not isinstance(leaf, np.ndarray)))
        return survey

    def compile(self, leaves: list[Any], structure: Any, reason: str) -> tuple[Replay, list[Tensor]]:
        self.traces += 1
        if self.traces == _TRACES_BEFORE_WARNING:
            warnings.warn(
                f"jit: {getattr(self.function, '__name__', type(self.function).__name__)} has been compiled "
                f"{self.traces} times, last because {reason} changed. Keep shapes fixed, and pass a number "
                f"that changes as a float argument or a tensor.",
                stacklevel=5,
            )
        pinned: dict[int, Tensor] = {}
        with tracing:
            try:
                trace = self.trace(leaves, structure, pinned, device := None)
            except DeviceMismatch as mismatch:  # parameters that the survey could not see
                trace = self.trace(
                    leaves, structure, pinned, device := max(mismatch.devices, key="cpu".__ne__)
                )
            pinned = _also_reached(trace, leaves)
            if pinned:
                trace = self.trace(leaves, structure, pinned, device)
            tensors = [x.tensor if x.argument is None else leaves[x.argument] for x in trace.outside]
        kept = [leaf for leaf in leaves if not isinstance(leaf, Tensor)]  # so that their ids stay theirs
        return Replay(trace, pinned, kept), tensors

    def trace(
        self, leaves: list[Any], structure: Any, pinned: dict[int, Tensor], device: str | None
    ) -> Trace:
        survey = self.survey(leaves)
        capture, device = Capture(survey, self.float_variables), device or _device(survey)
        stand_ins: dict[int, Tensor] = {}
        arguments = list(leaves)
        for number, leaf in enumerate(leaves):
            if isinstance(leaf, Tensor) and number not in pinned:
                if id(leaf) not in stand_ins:
                    place = device if leaf.device == "cpu" else leaf.device
                    stand_ins[id(leaf)] = capture.argument(number, leaf, place, _wants_gradient(leaf))
                arguments[number] = stand_ins[id(leaf)]
            elif isinstance(leaf, (float, np.floating)):
                current = functools.partial(self.floats.__getitem__, number)
                arguments[number] = LateFloat(current(), current, capture)
        args, kwargs = nesting.unflatten(structure, arguments)
        return capture.call(lambda: checked_call(self.function, args, kwargs, survey), self.frozen)

    def evict(self) -> None:
        while sum(map(len, self.by_key.values())) > _MOST_PROGRAMS:
            oldest = next(iter(self.by_key))
            self.by_key[oldest].pop()
            if not self.by_key[oldest]:
                del self.by_key[oldest]


@functools.cache
def _positional(count: int) -> nesting.Structure:
    return nesting.flatten(((None,) * count, {}))[1]


def _wants_gradient(tensor: Tensor) -> bool:
    return tensor._node is not None and (tensor._asked_for_grad or tensor._is_parameter)


def _outline(args: tuple[Any, ...]) -> list[Any] | None:
    """What picks the program for these tensors. None if one of them is given twice."""
    if len(args) > 1 and len({*map(id, args)}) < len(args):
        return None
    return [context.recording, context.autocast, *map(_FORM, args)]


def _is_plain(value: Any) -> bool:
    return type(value) is Tensor and not value._asked_for_grad and not value._is_parameter


def _is_hashable(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _device(survey: Survey) -> str:
    return next((tensor.device for tensor in survey.tensors if tensor.device != "cpu"), "cpu")


def _also_reached(trace: Trace, leaves: list[Any]) -> dict[int, Tensor]:
    """Arguments that the function also reaches by name, where a write makes that matter."""
    written = [x for x in trace.outside if x.value or x.writes_grad or x.stepped is not None]
    relevant = trace.outside if any(x.argument is not None for x in written) else written
    reached = {id(x.tensor) for x in relevant if x.argument is None}
    return {number: leaf for number, leaf in enumerate(leaves) if id(leaf) in reached}
