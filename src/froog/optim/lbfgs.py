"""Limited-memory BFGS (Nocedal, 1980): Newton's method, with the curvature guessed from the last steps."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

import froog
from froog.core import dtypes
from froog.core.dispatch import using
from froog.core.tensor import Tensor, wrap
from froog.functions.spellings import hinted
from froog.nn._loading import as_tensor
from froog.optim import _loading
from froog.optim.line_search import Point, strong_wolfe
from froog.optim.optimizer import Group, Optimizer, has_fresh_gradient, mark_used
from froog.support import saved
from froog.transforms.tracing import NeedsValuesError, is_tracing

_FORMAT = 1
_LEAST_CURVATURE = 1e-10  # a step that met less says nothing

Vector = Any  # all parameters in a row: a tensor or, on the CPU, an array, whose small operations cost less


class LBFGS(Optimizer):
    """For smooth losses over all the data, on tensors of any shape. Keeps `2 * history_size` copies.

    `step(closure)` takes up to `max_iter` steps. The closure computes the loss, calls `backward()` and
    returns the loss; jit the closure, not the step. `line_search_fn="strong_wolfe"` makes it far more robust.

    >>> w = froog.Tensor([5.0])
    >>> def closure():
    ...     loss = (w - 2) ** 2
    ...     loss.backward()
    ...     return loss
    >>> optim.LBFGS([w]).step(closure).item(), w.tolist()
    (9.0, [2.0])
    """

    _unguarded = ("_history", "_last")  # a jitted closure does not depend on them

    @hinted
    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        limits = {"max_iter": max_iter, "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval}
        limits |= {"history_size": history_size}
        tolerances = {"tolerance_grad": tolerance_grad, "tolerance_change": tolerance_change}
        super().__init__(params, {"lr": lr, **limits, **tolerances, "line_search_fn": line_search_fn})
        self._history: list[
            tuple[Vector, Vector, Any]
        ] = []  # moves, how the gradient changed, and their product
        self._last: tuple[Vector, Vector] | None = None  # the latest move, and the gradient before it

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        if self.param_groups:
            raise ValueError("LBFGS: all parameters move together, so they must be in one group")
        super().add_param_group(param_group)

    def _check(self, group: Group) -> None:
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            raise ValueError(
                f"LBFGS: line_search_fn is None or 'strong_wolfe', not {group['line_search_fn']!r}"
            )
        for key in self.defaults.keys() - {"line_search_fn"}:
            if not group[key] >= (least := int(key == "history_size")):
                raise ValueError(f"LBFGS: {key} must be at least {least}, not {group[key]}")

    # Between the parameters and one vector

    def _vector(self, tensors: Iterable[Tensor]) -> Vector:
        parts = [x.detach().to(self.params[0].device) for x in tensors]
        parts = [
            froog.stack([x.real(), x.imag()], axis=-1) if dtypes.is_complex(x.dtype) else x for x in parts
        ]
        row = froog.concat([x.flatten() for x in parts])
        row = row.astype(dtypes.promote(row.dtype, dtypes.float32))
        return row.numpy() if row.device == "cpu" else row

    def _move_to(self, vector: Vector) -> None:
        row, start = _as_tensor(vector), 0
        for parameter in self.params:
            is_complex = dtypes.is_complex(parameter.dtype)
            part = row[start : (start := start + parameter.size * (1 + is_complex))]
            parameter.assign(
                (froog.complex(part[::2], part[1::2]) if is_complex else part).reshape(parameter.shape)
            )

    def _evaluate(self, closure: Callable[[], Any]) -> tuple[Any, Vector]:
        with using(recording=True):
            loss = closure()
        if loss is None or not any(map(has_fresh_gradient, self.params)):
            raise RuntimeError("LBFGS: the closure must compute the loss, call its backward(), and return it")
        gradients: Any = [p.grad if has_fresh_gradient(p) else p._filled(0) for p in self.params]
        mark_used(self.params)
        return loss, self._vector(gradients)

    # The method

    def _direction(self, gradient: Vector) -> Vector:
        """Minus the gradient, times the inverse of the Hessian that the history implies."""
        if self._last is not None:
            move, change = self._last[0], gradient - self._last[1]
            if (curvature := move @ change) > _LEAST_CURVATURE:
                self._history.append((move, change, curvature))
                del self._history[: -int(self.param_groups[0]["history_size"])]
        direction, shares = -gradient, []
        for move, change, curvature in reversed(self._history):
            shares.append(move @ direction / curvature)
            direction -= change * shares[-1]
        for _, change, curvature in self._history[-1:]:
            direction *= curvature / (change @ change)
        for move, change, curvature in self._history:
            direction += move * (shares.pop() - change @ direction / curvature)
        return direction

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Take steps until `max_iter`, `max_eval` or a tolerance is reached. Returns the first loss."""
        if closure is None:
            raise TypeError(
                "LBFGS: step needs a closure that computes the loss, calls backward() and returns it"
            )
        if is_tracing():
            raise NeedsValuesError("LBFGS decides by the values of the loss; jit its closure, not its step")
        first, gradient = self._evaluate(closure)
        with np.errstate(all="ignore"):
            self._descend(closure, float(first), gradient)
        return first

    def _descend(self, closure: Callable[[], Any], loss: float, gradient: Vector) -> None:
        group, place, evaluations = self.param_groups[0], self._vector(self.params), 1
        tolerance = group["tolerance_change"]

        def at(direction: Vector, step: float) -> Point:
            nonlocal evaluations
            evaluations += 1
            self._move_to(place + direction * step)
            loss, gradient = self._evaluate(closure)
            return Point(step, float(loss), float(gradient @ direction), gradient)

        for left in reversed(range(int(group["max_iter"]))):
            if _largest(gradient) <= group["tolerance_grad"]:
                break
            direction, step = self._direction(gradient), float(group["lr"])
            if self._last is None:  # nothing is known of the scale yet
                step /= max(float(abs(gradient).sum()), 1)
            self._last = direction * step, gradient
            start = Point(0, loss, float(gradient @ direction), gradient)
            if start.slope > -tolerance:
                break
            if group["line_search_fn"]:
                retries, resolution = max(int(group["max_eval"]) - evaluations, 0), 1e-9 / _largest(direction)
                end = strong_wolfe(functools.partial(at, direction), start, step, retries, resolution)
            else:  # the next call will evaluate the last place itself
                end = at(direction, step) if left else start._replace(step=step)
            move = direction * end.step
            self._last, place, loss, gradient = (move, gradient), place + move, end.loss, end.gradient
            if (
                evaluations >= group["max_eval"]
                or _largest(move) <= tolerance
                or abs(loss - start.loss) < tolerance
            ):
                break
        self._move_to(place)

    # Saving, under PyTorch's names

    def state_dict(self) -> dict[str, Any]:
        """The settings and the history as they are now, ready for `froog.save`."""
        state = {}
        if self._last is not None:
            state["0"] = {
                "d": _as_tensor(self._last[0]),
                "t": 1.0,
                "prev_flat_grad": _as_tensor(self._last[1]),
                "old_stps": [_as_tensor(move) for move, _, _ in self._history],
                "old_dirs": [_as_tensor(change) for _, change, _ in self._history],
            }
        group = {**self.param_groups[0], "params": [*range(len(self.params))]}
        return {"format": _FORMAT, "state": state, "param_groups": [group]}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from `state_dict()`, or from that of PyTorch's twin. A failure changes nothing."""
        like = _as_tensor(self._vector(self.params))

        def vector(key: str, value: Any) -> Vector:
            if getattr(value, "shape", None) != like.shape:
                raise saved.misfit(key, f"a tensor of shape {like.shape}", value)
            return self._vector([as_tensor(value).astype(like.dtype)])

        with saved.refused_as("LBFGS.load_state_dict"):
            if isinstance(state_dict, Mapping) and "format" in state_dict:
                saved.check_version(state_dict, "format", _FORMAT)
            entry = _loading.entries_in(state_dict, [len(self.params)])[0]
            settings = _loading.settings_in(state_dict["param_groups"][0], self.defaults, False)
            self._check(Group({**self.param_groups[0], **settings}))
            last, history = None, []
            if entry.keys() - {"func_evals", "n_iter"}:
                move, gradient = (vector(key, saved.entry(entry, key)) for key in ("d", "prev_flat_grad"))
                last = move * saved.number(entry, "t"), gradient
                moves, changes = (
                    [vector(key, x) for x in saved.entry(entry, key, list, tuple)]
                    for key in ("old_stps", "old_dirs")
                )
                history = [(move, change, move @ change) for move, change in zip(moves, changes, strict=True)]
        self.param_groups[0].update(settings)
        self._last, self._history = last, history


def _as_tensor(vector: Vector) -> Tensor:
    return vector if isinstance(vector, Tensor) else wrap(vector)


def _largest(vector: Vector) -> float:
    return float(abs(vector).max())
