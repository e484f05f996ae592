"""Losses, and their derivatives by autograd."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import froog
from froog import Tensor

Loss = Callable[[Tensor, Tensor], Tensor]

_WORTH_COMPILING = 20_000  # predictions; for fewer, a whole fit takes less time than the compiler


def squared_error(prediction: Tensor, target: Tensor) -> Tensor:
    return 0.5 * froog.square(prediction - target)


def absolute_error(prediction: Tensor, target: Tensor) -> Tensor:
    return froog.abs(prediction - target)


def poisson(prediction: Tensor, target: Tensor) -> Tensor:
    return froog.exp(prediction) - target * prediction


def gamma(prediction: Tensor, target: Tensor) -> Tensor:
    return prediction + target * froog.exp(-prediction)


def pinball(quantile: float) -> Loss:
    return lambda prediction, target: quantile * (target - prediction) + froog.relu(prediction - target)


def log_loss(prediction: Tensor, target: Tensor) -> Tensor:
    if prediction.ndim == 2:
        return -froog.take_along_axis(froog.log_softmax(prediction, axis=1), target[:, None], axis=1)[:, 0]
    # softplus(x) - x * target, with exp kept below 1. Unlike abs, `where` has the right curvature at 0.
    positive = prediction > 0
    small = froog.exp(froog.where(positive, -prediction, prediction))
    return froog.log1p(small) + prediction * (positive.astype(target.dtype) - target)


def _tensor(array: np.ndarray) -> Tensor:
    return Tensor(array, requires_grad=False)


class Objective:
    """A loss on fixed rows. Predictions are arrays of (rows, outputs), and the results are not weighted."""

    def __init__(self, loss: Loss, target: np.ndarray, start: np.ndarray, at: str) -> None:
        self.loss, self.target, self.at = loss, _tensor(target), at
        self.compiled: dict[str, Any] = {}
        self.reduced = self.coupled = self.once_differentiable = False
        self._inspect(np.tile(start, (len(target), 1)))

    def _call(self, prediction: Tensor, target: Tensor) -> Tensor:
        return self.loss(prediction[:, 0] if prediction.shape[1] == 1 else prediction, target)

    def _checked(self, prediction: Tensor) -> Tensor:
        result = self._call(prediction, self.target)
        if not (isinstance(result, Tensor) and froog.isdtype(result.dtype, "real floating")):
            got = result.dtype if isinstance(result, Tensor) else type(result).__name__
            raise TypeError(
                f"{self.at} the loss must return a float Tensor, not {got}; use froog's functions"
            )
        if not result.requires_grad:
            raise ValueError(
                f"{self.at} the loss has no gradient; compute it from the prediction, in tensors"
            )
        return result

    def _inspect(self, raw: np.ndarray) -> None:
        """Find out what kind of result the loss gives."""
        raw = raw + np.random.default_rng(0).uniform(0, 0.1, raw.shape)  # so that no two rows are alike
        result = froog.vjp(self._checked, _tensor(raw))[0]
        if result.shape in ((len(raw),), (len(raw), 1), raw.shape):
            return
        if result.size != 1:
            raise ValueError(
                f"{self.at} the loss must return one number, or one for each of the {len(raw)} rows, "
                f"not the shape {result.shape}"
            )
        # A mean or a sum is taken apart by giving the loss one row at a time. Anything else couples them.
        self.reduced = True
        try:
            rows = self._rows(_tensor(raw), self.target).numpy()
        except (ValueError, TypeError, RuntimeError, IndexError, froog.TraceError):
            self.coupled = True
        else:
            self.coupled = not np.isclose([rows.mean(), rows.sum()], result.item(), 1e-6, 0).any()

    def _rows(self, prediction: Tensor, target: Tensor) -> Tensor:
        if self.coupled:
            return froog.broadcast_to(self._call(prediction, target).reshape(1), target.shape)
        if self.reduced:
            losses = froog.vmap(self._call)(prediction[:, None], target[:, None])
        else:
            losses = self._call(prediction, target)
        return losses if losses.ndim == 1 else froog.sum(losses.reshape(target.shape[0], -1), axis=1)

    def _gradient(self, prediction: Tensor, target: Tensor) -> Tensor:
        return froog.grad(lambda x: froog.sum(self._rows(x, target)))(prediction)

    def _with_curvature(self, prediction: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        outputs = prediction.shape[1]
        if self.loss is log_loss and outputs > 1:  # spares a backward pass for each class
            probability = froog.softmax(prediction, axis=1)
            return self._gradient(prediction, target), probability * (1 - probability)
        # Rows are independent, so one more backward pass gives the Hessian's diagonal for a whole column.
        gradient, pullback = froog.vjp(lambda x: self._gradient(x, target), prediction)
        columns = [
            pullback(froog.broadcast_to(_tensor(direction), prediction.shape))[0][:, column]
            for column, direction in enumerate(np.eye(outputs))
        ]
        return gradient, froog.stack(columns, axis=1)

    def _run(self, function: Callable[[Tensor, Tensor], Any], raw: np.ndarray) -> Any:
        name = function.__name__
        if name not in self.compiled:
            self.compiled[name] = froog.jit(function) if raw.size >= _WORTH_COMPILING else function
        with froog.no_grad():
            try:
                return self.compiled[name](_tensor(raw), self.target)
            except froog.TraceError:  # the loss looks at its values, which only works eagerly
                self.compiled[name] = function
                return function(_tensor(raw), self.target)

    def values(self, raw: np.ndarray) -> np.ndarray:
        return self._run(self._rows, raw).numpy()

    def gradient(self, raw: np.ndarray) -> np.ndarray:
        return self._run(self._gradient, raw).numpy()

    def derivatives(self, raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient, and the curvature: zero where that cannot be had."""
        if not (self.coupled or self.once_differentiable):
            try:
                gradient, curvature = self._run(self._with_curvature, raw)
                return gradient.numpy(), curvature.numpy()
            except RuntimeError:  # from a Function on NumPy arrays; any other cause shows again below
                self.once_differentiable = True
        return self.gradient(raw), np.zeros_like(raw)
