"""NumPy's own functions, given tensors. Their results have no gradient, which must not go unnoticed.

Most such calls only log or plot, and are left in peace. So the latest results are remembered. When one
comes back as an operand, its node is marked, and a gradient that reaches the mark raises a warning.
"""

from __future__ import annotations

import collections
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import froog
import froog.core.tensor as tensors
from froog.core import autograd
from froog.core.dispatch import context
from froog.functions import spellings
from froog.support import callers, flow, nesting

if TYPE_CHECKING:
    from froog.core.tensor import Tensor

# What `array + tensor` and its like become in NumPy, and our method for each.
_OPERATORS = {
    "add": "__radd__", "subtract": "__rsub__", "multiply": "__rmul__", "divide": "__rtruediv__",
    "floor_divide": "__rfloordiv__", "remainder": "__rmod__", "power": "__rpow__", "matmul": "__rmatmul__",
    "bitwise_and": "__rand__", "bitwise_or": "__ror__", "bitwise_xor": "__rxor__",
    "left_shift": "__rlshift__", "right_shift": "__rrshift__", "equal": "__eq__", "not_equal": "__ne__",
    "less": "__gt__", "less_equal": "__ge__", "greater": "__lt__", "greater_equal": "__le__",
}  # fmt: skip
_RENAMED = {"absolute": "abs", "power": "pow", "rint": "round", "invert": "bitwise_invert"}
_PATIENCE = 1000  # operands that are looked at after a call, so that one call does not slow all that follows


class Escape(NamedTuple):
    """A result that NumPy computed from tensors with gradients."""

    name: str
    result: Any  # a scalar, or a weak reference to an array
    time: int  # of the youngest of those tensors' nodes
    place: callers.Place
    origin: flow.Origin


recent: collections.deque[Escape] = collections.deque(maxlen=8)
_marks: weakref.WeakKeyDictionary[autograd.Node, Escape] = weakref.WeakKeyDictionary()
_looks_left = 0


def _ours(name: str) -> str:
    name = _RENAMED.get(name, name)
    if name in froog.__all__:
        return f"froog.{name}"
    row = spellings.find("torch", name)
    return f"froog's functions, as in `{row.ours}`" if row and row.ours else "froog's functions"


def call_ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    name = ufunc.__name__
    if method == "__call__" and name in _OPERATORS and not isinstance(inputs[0], tensors.Tensor):
        if not options:
            return getattr(inputs[1], _OPERATORS[name])(inputs[0])
        if options.get("out", (None,))[0] is inputs[0]:
            raise TypeError(
                f"{name}: a NumPy array cannot take a tensor in place; give it x.numpy(). "
                f"{spellings.find('x', 'data')}"
            )
    raise TypeError(
        f"numpy.{name} does not take tensors, since their gradients would be lost. Use {_ours(name)}, or "
        f"give it x.numpy()"
    )


def call_function(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """NumPy's functions get arrays. Otherwise `np.sum` would call our `sum` with keywords of its own."""
    plain = getattr(function, "__wrapped__", function)
    if function in (np.shape, np.ndim, np.size):  # these need no values
        return plain(*args, **kwargs)
    nodes: list[autograd.Node] = []

    def arrays(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(arrays, value))
        if isinstance(value, tensors.Tensor) and value._node:
            nodes.append(value._node)
        return np.asarray(value) if isinstance(value, tensors.Tensor) else value

    result = plain(*arrays(args), **{key: arrays(value) for key, value in kwargs.items()})
    if nodes and context.recording and not function.__name__.endswith("_like"):
        _remember(function.__name__, result, max(node.time for node in nodes))
    return result


def _remember(name: str, results: Any, time: int) -> None:
    global _looks_left
    for result in nesting.flatten(results)[0]:
        if isinstance(result, (np.ndarray, np.generic)) and result.dtype.kind in "fV":
            kept = weakref.ref(result) if isinstance(result, np.ndarray) else result
            recent.append(Escape(name, kept, time, callers.place(), flow.origin(callers.frame())))
            _looks_left = _PATIENCE


def notice(value: Any, x: Tensor) -> Tensor:
    """`x`, which was made of `value`; marked, if that came from a recent call."""
    global _looks_left
    if recent and context.recording and isinstance(value, (float, np.floating, np.ndarray)):
        for escape in list(recent):
            if x.dtype.kind in "fV" and _comes_from(escape, value):
                _marks[x._node or x._own(autograd.Node((), (), x.shape))._node] = escape  # type: ignore[index]
        if (_looks_left := _looks_left - 1) <= 0:
            recent.clear()
    return x


def _comes_from(escape: Escape, value: Any) -> bool:
    is_scalar = isinstance(escape.result, np.generic)
    if isinstance(value, np.ndarray):
        array = None if is_scalar else escape.result()
        if array is not None and (value is array or value.base is array):
            return True
    elif any(value is literal for frame in callers.frames() for literal in frame.f_code.co_consts):
        return False
    elif is_scalar and value == escape.result and value not in (0, 1):
        return True
    return flow.reaches(escape.origin, callers.frame())


def check(roots: Sequence[autograd.Node | None], since: int = 0) -> None:
    """Warn if a gradient from `roots` meets a mark. Tensors older than `since` are not differentiated."""
    recent.clear()
    pending = [root for root in roots if root] if _marks else []
    seen = set(pending)
    while pending:
        node = pending.pop()
        if (escape := _marks.get(node)) and escape.time >= since:
            del _marks[node]
            escape.place.warn(
                f"numpy.{escape.name} was given a tensor, and its result is being differentiated, but no "
                f"gradient flows through NumPy. Use {_ours(escape.name)}; if the result is meant to be a "
                f"constant, give NumPy x.numpy()"
            )
        pending += (new := {parent for parent in node.parents if parent} - seen)
        seen |= new
