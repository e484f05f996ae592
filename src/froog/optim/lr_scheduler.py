"""Schedules. Each sets every group's rate from its initial one and the number of `step()` calls so far."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from froog.optim.optimizer import Optimizer, at_run_time
from froog.support import saved

__all__ = [
    "CosineAnnealingLR", "ExponentialLR", "LRScheduler", "LambdaLR", "LinearLR", "MultiStepLR",
    "SequentialLR", "StepLR", "WarmupCosineLR",
]  # fmt: skip

_FORMAT = 1


class LRScheduler:
    """The base of schedules. A subclass writes `rate`. Call `step()` after the optimizer's, jitted or not.

    >>> class Harmonic(optim.LRScheduler):
    ...     def rate(self, initial, step):
    ...         return initial / (step + 1)
    >>> schedule = Harmonic(optim.SGD([froog.Tensor([1.0])], lr=1.0))
    >>> schedule.step()
    >>> schedule.get_last_lr()
    [0.5]
    """

    def __init__(self, optimizer: Optimizer) -> None:
        if not all("lr" in group for group in optimizer.param_groups):
            raise TypeError(
                f"{type(self).__name__}: the groups of {type(optimizer).__name__} have no 'lr'; "
                f"pass defaults={{'lr': ...}} to Optimizer.__init__, and read it from param_groups"
            )
        self.optimizer = optimizer
        self._go_to(0)

    def rate(self, initial: float, step: int) -> float:
        """The rate after `step` steps, for a group that started at `initial`."""
        raise NotImplementedError(f"{type(self).__name__} has no rate method; write one")

    def _go_to(self, step: int) -> None:
        self.last_epoch = step
        for group in self.optimizer.param_groups:
            group["lr"] = self.rate(group.setdefault("initial_lr", group["lr"]), step)

    def step(self) -> None:
        """Move on by one step."""
        at_run_time(lambda: self._go_to(self.last_epoch + 1))

    def get_last_lr(self) -> list[float]:
        """Each group's present rate."""
        return [group["lr"] for group in self.optimizer.param_groups]

    def state_dict(self) -> dict[str, Any]:
        """How far the schedule has come, ready for `froog.save`."""
        initial = [group.get("initial_lr", group["lr"]) for group in self.optimizer.param_groups]
        return {"format": _FORMAT, "last_epoch": self.last_epoch, "base_lrs": initial}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from `state_dict()`. A failure changes nothing."""
        groups = self.optimizer.param_groups
        with saved.refused_as(f"{type(self).__name__}.load_state_dict"):
            if isinstance(state_dict, Mapping) and "format" in state_dict:
                saved.check_version(state_dict, "format", _FORMAT)
            step = saved.whole(state_dict, "last_epoch")
            given = saved.entry(state_dict, "base_lrs", list, tuple)
            initial = [saved.as_number("base_lrs", rate) for rate in given]
            if len(initial) != len(groups):
                raise ValueError(f"the state is for {len(initial)} groups, but there are {len(groups)}")
            try:
                rates = [self.rate(float(start), step) for start in initial]
            except (ArithmeticError, LookupError) as error:
                raise ValueError(f"this schedule has no rate for step {step} ({error!r})") from None
        self.last_epoch = step
        for group, start, rate in zip(groups, initial, rates):
            group["initial_lr"], group["lr"] = float(start), rate


def _positive(owner: LRScheduler, what: str, steps: int) -> int:
    if steps < 1:
        raise ValueError(f"{type(owner).__name__}: {what} must be at least 1, not {steps}")
    return steps


def _cosine(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


class LambdaLR(LRScheduler):
    """The initial rate times `lr_lambda(step)`.

    >>> optim.LambdaLR(optim.SGD([froog.Tensor([1.0])], lr=1.0), lambda step: 0.5).get_last_lr()
    [0.5]
    """

    def __init__(self, optimizer: Optimizer, lr_lambda: Callable[[int], float]) -> None:
        self.lr_lambda = lr_lambda
        super().__init__(optimizer)

    def rate(self, initial: float, step: int) -> float:
        return initial * self.lr_lambda(step)


class StepLR(LRScheduler):
    """Multiplies the rate by `gamma` every `step_size` steps.

    >>> optim.StepLR(optim.SGD([froog.Tensor([1.0])]), 10, gamma=0.5).rate(1.0, 25)
    0.25
    """

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1) -> None:
        self.step_size, self.gamma = _positive(self, "step_size", step_size), gamma
        super().__init__(optimizer)

    def rate(self, initial: float, step: int) -> float:
        return initial * self.gamma ** (step // self.step_size)


class ExponentialLR(StepLR):
    """Multiplies the rate by `gamma` at every step.

    >>> optim.ExponentialLR(optim.SGD([froog.Tensor([1.0])]), 0.5).rate(1.0, 3)
    0.125
    """

    def __init__(self, optimizer: Optimizer, gamma: float) -> None:
        super().__init__(optimizer, 1, gamma)


class MultiStepLR(LRScheduler):
    """Multiplies the rate by `gamma` at each of the `milestones`.

    >>> optim.MultiStepLR(optim.SGD([froog.Tensor([1.0])]), [30, 80], gamma=0.5).rate(1.0, 30)
    0.5
    """

    def __init__(self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1) -> None:
        self.milestones, self.gamma = sorted(milestones), gamma
        super().__init__(optimizer)

    def rate(self, initial: float, step: int) -> float:
        return initial * self.gamma ** bisect.bisect_right(self.milestones, step)


class LinearLR(LRScheduler):
    """Warm-up: the rate's factor moves from `start_factor` to `end_factor` in `total_iters` steps.

    >>> optim.LinearLR(optim.SGD([froog.Tensor([1.0])]), 0.5, total_iters=10).rate(1.0, 5)
    0.75
    """

    def __init__(
        self, optimizer: Optimizer, start_factor: float = 1 / 3, end_factor: float = 1.0, total_iters: int = 5
    ) -> None:
        self.start_factor, self.end_factor = start_factor, end_factor
        self.total_iters = _positive(self, "total_iters", total_iters)
        super().__init__(optimizer)

    def rate(self, initial: float, step: int) -> float:
        progress = min(step / self.total_iters, 1)
        return initial * (self.start_factor + (self.end_factor - self.start_factor) * progress)


class CosineAnnealingLR(LRScheduler):
    """Falls to `eta_min` along a cosine in `T_max` steps. As in PyTorch, it then rises again.

    >>> optim.CosineAnnealingLR(optim.SGD([froog.Tensor([1.0])]), 100).rate(1.0, 50)
    0.5
    """

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0) -> None:
        self.T_max, self.eta_min = _positive(self, "T_max", T_max), eta_min
        super().__init__(optimizer)

    def rate(self, initial: float, step: int) -> float:
        return _cosine(initial, self.eta_min, step / self.T_max)


class WarmupCosineLR(LRScheduler):
    """Rises linearly for `warmup_steps`, falls along a cosine to `eta_min` at `total_steps`, and stays.

    >>> schedule = optim.WarmupCosineLR(optim.SGD([froog.Tensor([1.0])]), 2, 10)
    >>> [schedule.rate(1.0, step) for step in (0, 1, 6, 10, 99)]
    [0.5, 1.0, 0.5, 0.0, 0.0]
    """

    def __init__(
        self, optimizer: Optimizer, warmup_steps: int, total_steps: int, eta_min: float = 0.0
    ) -> None:
        if not 0 <= warmup_steps <= total_steps:
            raise ValueError(f"WarmupCosineLR: warmup_steps, {warmup_steps}, must be in [0, {total_steps}]")
        self.warmup_steps, self.total_steps, self.eta_min = warmup_steps, total_steps, eta_min
        super().__init__(optimizer)

    def rate(self, initial: float, step: int) -> float:
        if step < self.warmup_steps:
            return initial * (step + 1) / self.warmup_steps
        if step >= self.total_steps:
            return self.eta_min
        return _cosine(
            initial, self.eta_min, (step - self.warmup_steps) / (self.total_steps - self.warmup_steps)
        )


class SequentialLR(LRScheduler):
    """Follows one schedule after another, switching at the `milestones`.

    >>> opt = optim.SGD([froog.Tensor([1.0])])
    >>> optim.SequentialLR(opt, [optim.LinearLR(opt), optim.ExponentialLR(opt, 0.5)], [5]).rate(1.0, 6)
    0.5
    """

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int]
    ) -> None:
        if len(milestones) != len(schedulers) - 1 or list(milestones) != sorted(milestones):
            raise ValueError(f"SequentialLR: needs {len(schedulers) - 1} rising milestones, not {milestones}")
        self.schedulers, self.milestones = list(schedulers), list(milestones)
        super().__init__(optimizer)

    def rate(self, initial: float, step: int) -> float:
        stage = bisect.bisect_right(self.milestones, step)
        return self.schedulers[stage].rate(initial, step - (self.milestones[stage - 1] if stage else 0))
