"""`FROOG_JIT=check`: run a call eagerly, undo it, run it compiled, and raise where the two differ."""

from __future__ import annotations

import random
from collections.abc import Callable
from typing import Any

import numpy as np

from froog.core import autograd, dtypes
from froog.core.dispatch import TraceError, using
from froog.core.tensor import Tensor, wrap
from froog.jitting.capture import wants_gradient
from froog.jitting.places import CONTAINERS, Contents, Values, is_plain, table_of
from froog.jitting.running import Listener
from froog.jitting.survey import Survey
from froog.jitting.turns import tracing
from froog.support import nesting
from froog.support.interrupts import call_then
from froog.transforms.modes import Layer

_TOLERANCES = {8: 1e-7, 4: 2e-3, 2: 5e-2}  # by the bytes of a float, as a share of the largest value
_NOISE = 1e-5


class _Undoable(Layer):
    def __init__(self) -> None:
        super().__init__()
        self.before: dict[int, tuple[Tensor, dict[str, Any]]] = {}
        self.chance, self.passes = (np.random.get_state(), random.getstate()), autograd.passes[0]

    def touch(self, owner: Any, attribute: str, writing: bool = False) -> None:
        if isinstance(owner, Tensor) and id(owner) not in self.before:
            self.before[id(owner)] = owner, dict(vars(owner))

    def undo(self) -> None:
        np.random.set_state(self.chance[0])
        random.setstate(self.chance[1])
        autograd.passes[0] = self.passes
        for tensor, attributes in self.before.values():
            tensor.__dict__ = attributes


def checked_call(name: str, function: Callable[..., Any], compiled: Any, args: Any, kwargs: Any) -> Any:
    survey, mode = Survey(), _Undoable()
    given = [x for x in nesting.flatten((args, kwargs))[0] if isinstance(x, Tensor)]
    bystanders = {id(x) for x in given if not wants_gradient(x)}
    remembered: list[Any] = []

    def outcome(result: Any) -> dict[str, Any]:
        found = {"its result": result}
        for number, place in enumerate(remembered[0]):
            now = np.array(place.owner) if isinstance(place.way, Values) else place.read()
            found[f"{place.name} #{number}"] = now
        for number, tensor in enumerate(remembered[1]):
            if id(tensor) not in bystanders:
                found[f"the gradient of a tensor of shape {tensor.shape} #{number}"] = tensor._grad
            found[f"a tensor of shape {tensor.shape} that it updates #{number}"] = _reliable(tensor)
        return {what: _plain(value, survey, ()) for what, value in found.items()}

    def eagerly() -> dict[str, Any]:
        survey.expect(function)
        survey.visit((args, tuple(kwargs.values())), "an argument")
        with using(mode=mode):
            result = Listener(survey.notice).during(lambda: function(*args, **kwargs))
        remembered.append([place for place, _ in survey.changes()])
        remembered.append([x for x in survey.tensors if id(x) in mode.before])
        return outcome(result)

    def undo() -> None:
        mode.undo()
        survey.undo()

    steady: dict[int, np.ndarray] = {}

    def _reliable(tensor: Tensor) -> Any:
        """Adam makes a full step of a gradient that is only rounding noise, so such cells are left out."""
        if tensor._grad is None or tensor._observer is None:
            return wrap(tensor._buffer)
        return np.asarray(tensor._buffer)[steady.setdefault(id(tensor), abs(tensor._grad.numpy()) > _NOISE)]

    with tracing.lock:
        expected = call_then(eagerly, undo)
    result = compiled(args, kwargs)
    for what, found in outcome(result).items():
        if difference := _difference(expected[what], found):
            raise TraceError(
                f"jit: {name} differs from eager mode in {what.partition(' #')[0]}: {difference}"
            )
    return result


def _plain(value: Any, survey: Survey, above: tuple[int, ...]) -> Any:
    """A lasting description: arrays, plain values and lists of them. Outside objects give their class."""
    if is_plain(value):
        return np.array(value) if isinstance(value, (float, np.floating)) else value
    if isinstance(value, (Tensor, np.ndarray)):
        return np.array(value)
    if id(value) in survey.objects or id(value) in above or callable(value):
        return f"a {type(value).__name__}"
    parts = list(value) if isinstance(value, tuple) else []
    parts += [Contents.of(value).read(value)] if isinstance(value, CONTAINERS) else []
    parts += (table_of(value) or {}).values()
    return [_plain(part, survey, (*above, id(value))) for part in parts]


def _difference(eager: Any, jitted: Any) -> str | None:
    if isinstance(eager, list) and isinstance(jitted, list):
        if len(eager) != len(jitted):
            return f"it has {len(jitted)} parts, not {len(eager)}"
        return next(filter(None, map(_difference, eager, jitted)), None)
    if not (isinstance(eager, np.ndarray) and isinstance(jitted, np.ndarray)):
        is_equal = (
            not isinstance(eager, np.ndarray) and not isinstance(jitted, np.ndarray) and eager == jitted
        )
        return None if is_equal else f"it is {jitted!r}, not {eager!r}"
    if eager.shape != jitted.shape:
        return f"its shape is {jitted.shape}, not {eager.shape}"
    is_close = eager == jitted
    if dtypes.is_float(eager.dtype) and eager.size:
        tolerance = _TOLERANCES[min(dtypes.real_of(x.dtype).itemsize for x in (eager, jitted))]
        eager, jitted = (x.astype(dtypes.promote(x.dtype, dtypes.float64)) for x in (eager, jitted))
        largest = np.abs(eager[np.isfinite(eager)]).max(initial=0)
        is_close = np.isclose(jitted, eager, rtol=0, atol=tolerance * (largest + 0.01), equal_nan=True)
    if np.all(is_close):
        return None
    where = tuple(np.argwhere(~np.atleast_1d(is_close))[0][: eager.ndim].tolist())
    return f"at {list(where)} it is {jitted[where]}, not {eager[where]}"
