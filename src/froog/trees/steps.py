"""How far each leaf moves its rows, for losses on which Newton's step cannot be trusted."""

from __future__ import annotations

import numpy as np

from froog.trees.losses import Objective

_MOST_TRIALS = 100
_FLOOR = 0.01  # of the mean curvature; flatter rows would win every split and ask for huge steps
_CONVEX_SHARE = 0.9


def usable_curvature(gradient: np.ndarray, curvature: np.ndarray) -> np.ndarray | None:
    """A positive stand-in for `curvature`, or None if too many rows have none to speak of."""
    curvature = np.nan_to_num(curvature, nan=0, posinf=0, neginf=0)
    moving = gradient != 0
    if not moving.any() or np.mean(curvature[moving] > 0) < _CONVEX_SHARE:
        return None
    size = np.abs(curvature)
    return np.maximum(size, _FLOOR * size.mean())


class Line:
    """The loss when the rows of each leaf move together, along one column of the predictions."""

    def __init__(
        self,
        objective: Objective,
        raw: np.ndarray,
        column: int,
        leaf: np.ndarray,
        weight: np.ndarray,
        l2: float,
    ) -> None:
        self.objective, self.raw, self.column = objective, raw, column
        self.leaf, self.weight, self.l2 = leaf, weight, l2

    def _moved(self, steps: np.ndarray) -> np.ndarray:
        moved = self.raw.copy()
        moved[:, self.column] += steps[self.leaf]
        return moved

    def _loss(self, steps: np.ndarray) -> np.ndarray:
        losses = self.weight * self.objective.values(self._moved(steps))
        return np.bincount(self.leaf, losses, len(steps)) + self.l2 / 2 * steps**2

    def _slope(self, steps: np.ndarray) -> np.ndarray:
        slopes = self.weight * self.objective.gradient(self._moved(steps))[:, self.column]
        sums = np.bincount(self.leaf, slopes, len(steps)) + self.l2 * steps
        return np.where(np.abs(sums) < 1e-12 * np.bincount(self.leaf, np.abs(slopes), len(steps)), 0, sums)

    @np.errstate(all="ignore")  # a trial may leave the loss's domain, and then counts as too far
    def shortened(self, steps: np.ndarray) -> np.ndarray:
        """`steps`, each halved until it does not raise the loss of its leaf."""
        before = self._loss(np.zeros_like(steps))
        before += 1e-12 * np.abs(before)
        for _ in range(_MOST_TRIALS):
            if (fine := self._loss(steps) <= before).all():
                break
            steps = np.where(fine, steps, steps / 2)
        return np.where(fine, steps, 0)

    @np.errstate(all="ignore")
    def lowest(self, leaves: int, guess: float, limit: float, precision: float) -> np.ndarray:
        """The step, of at most `limit`, after which each leaf's loss stops falling; by bisection."""
        direction = -np.sign(np.nan_to_num(self._slope(np.zeros(leaves))))
        low, high = np.zeros(leaves), np.where(direction, np.inf, 0)
        trial = np.full(leaves, min(guess, limit))
        for _ in range(_MOST_TRIALS):
            falling = self._slope(direction * trial) * direction < 0
            low, high = np.where(falling, trial, low), np.where(falling, high, np.minimum(trial, high))
            if ((low >= limit) | (high - low <= precision * np.maximum(low, guess))).all():
                break
            trial = np.where(high == np.inf, np.minimum(4 * low, limit), (low + high) / 2)
        else:
            if (high == np.inf).any():
                raise ValueError(f"{self.objective.at} the loss falls without end; check its sign")
        return direction * low
