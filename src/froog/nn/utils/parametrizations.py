"""Weight norm and spectral norm, with the `state_dict` keys of PyTorch's newer versions of them."""

from __future__ import annotations

from typing import TypeVar

from froog.core.tensor import Tensor
from froog.nn.module import Module
from froog.nn.utils import norms
from froog.nn.utils.parametrize import register_parametrization

__all__ = ["spectral_norm", "weight_norm"]

M = TypeVar("M", bound=Module)

_FIRST_ROUNDS = 15  # of power iteration, so that even the first estimate is a fair one


class _WeightNorm(Module):
    def __init__(self, dim: int | None) -> None:
        self.dim = dim

    def forward(self, length: Tensor, direction: Tensor) -> Tensor:
        return norms.rescaled(direction, length)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return norms.lengths_along(weight, self.dim), weight


class _SpectralNorm(Module):
    _u: Tensor
    _v: Tensor

    def __init__(self, weight: Tensor, iteration: norms.PowerIteration) -> None:
        self.iteration = iteration
        for name, vector in zip(("_u", "_v"), iteration.first_vectors(weight)):
            self.register_buffer(name, vector)
        iteration.improve(weight, self._u, self._v, _FIRST_ROUNDS, left_first=True)

    def forward(self, weight: Tensor) -> Tensor:
        if self.training:
            self.iteration.improve(weight, self._u, self._v, self.iteration.rounds, left_first=True)
        return self.iteration.divided(weight, self._u, self._v)


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Train the length and the direction of each slice along `dim` apart, as `original0` and `original1`.

    >>> list(nn.utils.parametrizations.weight_norm(nn.Linear(2, 3, bias=False)).state_dict())
    ['parametrizations.weight.original0', 'parametrizations.weight.original1']
    """
    return register_parametrization(module, name, _WeightNorm(dim))


def spectral_norm(
    module: M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> M:
    """Divide a weight (out, ...) by its largest singular value. In training, each read improves the estimate.

    >>> nn.utils.parametrizations.spectral_norm(nn.Linear(2, 3)).weight.shape
    (3, 2)
    """
    if not isinstance(weight := getattr(module, name, None), Tensor):
        raise ValueError(f"spectral_norm: {name!r} of this {type(module).__name__} is not a parameter")
    iteration = norms.PowerIteration(module, weight, n_power_iterations, eps, dim)
    return register_parametrization(module, name, _SpectralNorm(weight, iteration))
