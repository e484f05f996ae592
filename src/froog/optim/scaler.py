"""Loss scaling, which keeps small gradients from rounding to zero in float16."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from froog.core import dtypes
from froog.core import primitives as P
from froog.core.dispatch import Mode, context, using
from froog.core.tensor import Tensor, constant
from froog.functions.arguments import wide
from froog.functions.logic import isfinite
from froog.jitting.watched import Watched
from froog.optim.optimizer import Optimizer, Rule, has_fresh_gradient, mark_used
from froog.support import saved
from froog.transforms import modes

_FORMAT = 1


class GradScaler(Watched):
    """Multiplies a loss, (), by as large a scale as its gradients bear, and skips the steps that overflow.

    An overflow multiplies the scale by `backoff_factor`, and `growth_interval` good steps in a row by
    `growth_factor`. The scale follows the loss to its device, whatever `device` says.

    >>> w, scaler = froog.Tensor([1.0]), optim.GradScaler()
    >>> opt = optim.SGD([w], lr=0.25)
    >>> scaler.scale(w * w).backward()
    >>> scaler.step(opt)
    >>> scaler.update()
    >>> w.tolist(), scaler.get_scale()
    ([0.5], 65536.0)
    """

    def __init__(
        self,
        device: str | None = None,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if not (device is None or isinstance(device, str)):
            raise TypeError(f"GradScaler: the first argument is a device; write init_scale={device}")
        with saved.refused_as("GradScaler", "Leave them out for the defaults"):
            _check(init_scale, growth_factor, backoff_factor, growth_interval)
        self.growth_factor, self.backoff_factor = growth_factor, backoff_factor
        self.growth_interval, self.enabled = growth_interval, enabled
        self._scale = constant(init_scale, dtypes.float32, "cpu")
        self._streak = constant(0, dtypes.int32, "cpu")  # of good steps
        self._finite: dict[int, Tensor] = {}  # for each optimizer, by id, that was unscaled since `update`
        self._stepped: set[int] = set()

    def scale(self, outputs: Any) -> Any:
        """A loss of any shape, or each in a list, times the scale."""
        if not self.enabled:
            return outputs
        if isinstance(outputs, (list, tuple)):
            return type(outputs)(map(self.scale, outputs))
        for state in self._scale, self._streak:
            if state.device != outputs.device:
                with using(mode=Mode()):
                    state._set(state.to(outputs.device))
        return wide(outputs) * self._scale

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the gradients by the scale now, in order to clip or look at them. Else `step` does it."""
        if not self.enabled:
            return
        if id(optimizer) in self._finite:
            raise RuntimeError("unscale_: these gradients are unscaled already; call update() after step()")
        finite = self._scale._scalar(True, dtypes.boolean)
        with using(recording=False):
            for parameter in filter(has_fresh_gradient, optimizer.params):
                gradient: Any = parameter.grad
                parameter.grad = gradient = wide(gradient) * (1 / self._scale.to(gradient.device))
                finite = finite & isfinite(gradient).all().to(finite.device)
        self._finite[id(optimizer)] = finite

    def step(self, optimizer: Optimizer) -> None:
        """Step with the unscaled gradients, unless one of them is infinite or NaN."""
        if not self.enabled:
            optimizer.step()
            return
        if not any(map(has_fresh_gradient, optimizer.params)):
            raise RuntimeError("step: there are no new gradients; call scaler.scale(loss).backward() first")
        if id(optimizer) in self._stepped:
            raise RuntimeError("step: this optimizer has stepped already; call update() after each step")
        if id(optimizer) not in self._finite:
            self.unscale_(optimizer)
        self._stepped.add(id(optimizer))
        if type(context.mode) is not Mode:
            _step_or_undo(optimizer, self._finite[id(optimizer)])
        elif self._finite[id(optimizer)]:
            optimizer.step()
        else:
            mark_used(optimizer.params)

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """Adjust the scale, once all optimizers have stepped; or set it."""
        if not self.enabled:
            return
        if new_scale is not None:
            self._scale.assign(new_scale)
        elif not self._finite:
            raise RuntimeError("update: no step was taken since the last update; call step(optimizer) first")
        else:
            finite = functools.reduce(operator.and_, self._finite.values())
            streak, grown = (self._streak + 1) * finite, self._scale * self.growth_factor
            is_due = streak >= self.growth_interval
            scale = P.where(is_due & isfinite(grown), grown, self._scale)
            self._scale.assign(P.where(finite, scale, scale * self.backoff_factor))
            self._streak.assign(streak * ~is_due)
        self._finite.clear()
        self._stepped.clear()

    def get_scale(self) -> float:
        """The present scale. Read it outside a jitted function."""
        return self._scale.item() if self.enabled else 1.0

    def is_enabled(self) -> bool:
        """False if this scaler only passes losses and steps on."""
        return self.enabled

    def state_dict(self) -> dict[str, Any]:
        """The scale and the settings, ready for `froog.save`."""
        settings = {key: getattr(self, key) for key in ("growth_factor", "backoff_factor", "growth_interval")}
        return {
            "format": _FORMAT,
            "scale": self._scale.item(),
            "_growth_tracker": self._streak.item(),
            **settings,
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from `state_dict()`, or from PyTorch's. A failure changes nothing."""
        with saved.refused_as("GradScaler.load_state_dict"):
            scale, growth, backoff = (
                saved.number(state_dict, key) for key in ("scale", "growth_factor", "backoff_factor")
            )
            if "format" in state_dict:
                saved.check_version(state_dict, "format", _FORMAT)
            interval, streak = (
                saved.whole(state_dict, key, high=2**31 - 1) for key in ("growth_interval", "_growth_tracker")
            )
            _check(scale, growth, backoff, interval)
        self.growth_factor, self.backoff_factor, self.growth_interval = growth, backoff, interval
        self._scale.assign(scale)
        self._streak.assign(streak)


def _check(scale: float, growth: float, backoff: float, interval: int) -> None:
    if not (scale > 0 and 0 < backoff < 1 < growth and interval >= 1):
        raise ValueError(
            f"the scale, {scale}, and growth_interval, {interval}, must be positive, growth_factor, "
            f"{growth}, above 1, and backoff_factor, {backoff}, between 0 and 1"
        )


class _Undoable(modes.Layer):
    """Keeps the first value of each tensor that is written."""

    def __init__(self) -> None:
        super().__init__()
        self.before: dict[int, tuple[Tensor, Tensor]] = {}

    def touch(self, owner: Any, attribute: str, writing: bool = False) -> None:
        if writing and attribute == "_buffer" and id(owner) not in self.before:
            self.before[id(owner)] = owner, modes.snapshot(owner)
        self.parent.touch(owner, attribute, writing)


def _step_or_undo(optimizer: Optimizer, finite: Tensor) -> None:
    """A compiled program cannot leave the step out. It takes it, and keeps the new values or the old."""
    stepped = [number for number, parameter in enumerate(optimizer.params) if has_fresh_gradient(parameter)]
    with using(mode=(writes := _Undoable())):
        optimizer.step()

    def uncount(is_finite: np.ndarray) -> list[np.ndarray]:
        if isinstance(optimizer, Rule) and not is_finite:  # its step counts are kept in Python
            for number in stepped:
                optimizer._steps[number] -= 1
        return [np.array(is_finite)]

    (finite,) = P.host(finite, function=uncount, results=(((), dtypes.boolean),))
    with using(recording=False):
        for tensor, old in writes.before.values():
            tensor._set(P.where(finite.to(tensor.device), tensor, old))
