"""Weight norm (Salimans and Kingma, 2016) and spectral norm (Miyato et al., 2018)."""

from __future__ import annotations

from typing import Any, TypeVar

from froog import random
from froog.core import primitives as P
from froog.core.dispatch import using
from froog.core.tensor import Tensor
from froog.functions.arguments import one_axis, wide
from froog.functions.manipulation import moveaxis
from froog.nn._checks import sizes
from froog.nn.module import Module, Parameter
from froog.nn.normalization import normalize
from froog.nn.utils import _computed

M = TypeVar("M", bound=Module)


def lengths_along(weight: Tensor, dim: int | None) -> Tensor:
    """The norm of each slice along `dim`. As in PyTorch, None and -1 ask for that of the whole."""
    squares = wide(weight) * wide(weight)
    if dim is None or dim == -1:
        return P.sqrt(squares.sum().reshape(())).astype(weight.dtype)
    others = tuple(axis for axis in range(weight.ndim) if axis != one_axis("weight_norm", dim, weight.ndim))
    return P.sqrt(squares.sum(others, keepdims=True)).astype(weight.dtype)


def rescaled(direction: Tensor, length: Tensor) -> Tensor:
    """`direction`, with the norms that `lengths_along` would find replaced by `length`."""
    x = wide(direction)
    return (x * (wide(length) / P.sqrt(P.sum_to(x * x, length.shape)))).astype(direction.dtype)


def _weight_normed(module: Module, name: str) -> Tensor:
    return rescaled(getattr(module, f"{name}_v"), getattr(module, f"{name}_g"))


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Train the length and the direction of each slice along `dim` apart, as `weight_g` and `weight_v`.

    >>> layer = nn.utils.weight_norm(nn.Linear(2, 3))
    >>> layer.weight_g.shape, layer.weight_v.shape, layer.weight.shape
    ((3, 1), (3, 2), (3, 2))
    """
    weight = _computed.parameter_of("weight_norm", module, name)
    setattr(module, f"{name}_g", Parameter(lengths_along(weight, dim), weight.requires_grad))
    setattr(module, f"{name}_v", weight)
    _computed.compute(module, name, _weight_normed)
    return module


def remove_weight_norm(module: M, name: str = "weight") -> M:
    """Make the weight a plain parameter again, with its present value.

    >>> list(nn.utils.remove_weight_norm(nn.utils.weight_norm(nn.Linear(2, 3))).state_dict())
    ['bias', 'weight']
    """
    return _removed("remove_weight_norm", module, name, _weight_normed, "v", "g")


class PowerIteration:
    """Estimates a weight's largest singular value, by its singular vectors `u` and `v`."""

    def __init__(self, module: Module, weight: Tensor, rounds: int, eps: float, dim: int | None) -> None:
        dim = int(getattr(module, "_transposed", False)) if dim is None else dim  # the axis of the outputs
        self.axis, self.eps = one_axis("spectral_norm", dim, weight.ndim), eps
        (self.rounds,) = sizes("spectral_norm", "n_power_iterations", rounds, 1)

    def _matrix(self, weight: Tensor) -> Tensor:
        return wide(moveaxis(weight, self.axis, 0).reshape(weight.shape[self.axis], -1))

    def first_vectors(self, weight: Tensor) -> list[Tensor]:
        drawn = (
            random.normal(size, dtype=weight.dtype, device=weight.device)
            for size in self._matrix(weight).shape
        )
        return [normalize(vector, dim=0) for vector in drawn]

    def improve(self, weight: Tensor, u: Tensor, v: Tensor, rounds: int, left_first: bool) -> None:
        with using(recording=False, autocast=None):
            matrix = self._matrix(weight)
            halves = [(u, matrix, v), (v, matrix.T, u)]
            for vector, side, other in (halves if left_first else halves[::-1]) * rounds:
                vector.assign(normalize(side @ other, dim=0, eps=self.eps))

    def divided(self, weight: Tensor, u: Tensor, v: Tensor) -> Tensor:
        with using(autocast=None):
            return (wide(weight) / (u @ (self._matrix(weight) @ v))).astype(weight.dtype)


def _spectral_parts(module: Module, name: str) -> list[Any]:
    return [getattr(module, f"{name}_{part}") for part in ("iteration", "orig", "u", "v")]


def _spectral_normed(module: Module, name: str) -> Tensor:
    iteration, *tensors = _spectral_parts(module, name)
    return iteration.divided(*tensors)


def _improve_estimates(module: Any, _: Any) -> None:
    for name, formula in module._formulas.items():
        if module.training and formula is _spectral_normed:
            iteration, *tensors = _spectral_parts(module, name)
            iteration.improve(*tensors, iteration.rounds, left_first=False)


def spectral_norm(
    module: M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> M:
    """Divide a weight (out, ...) by its largest singular value. In training, each call improves the estimate.

    >>> list(nn.utils.spectral_norm(nn.Linear(2, 3)).state_dict())
    ['bias', 'weight_orig', 'weight_u', 'weight_v']
    """
    weight = _computed.parameter_of("spectral_norm", module, name)
    iteration = PowerIteration(module, weight, n_power_iterations, eps, dim)
    setattr(module, f"{name}_iteration", iteration)
    setattr(module, f"{name}_orig", weight)
    u, v = iteration.first_vectors(weight)
    iteration.improve(weight, u, v, 1, left_first=False)  # or `eval()` would divide by a random number
    module.register_buffer(f"{name}_u", u)
    module.register_buffer(f"{name}_v", v)
    _computed.compute(module, name, _spectral_normed)
    if not hasattr(module, "_spectral_hook"):
        module._spectral_hook = module.register_forward_pre_hook(_improve_estimates)
    return module


def remove_spectral_norm(module: M, name: str = "weight") -> M:
    """Make the weight a plain parameter again, with its present value.

    >>> list(nn.utils.remove_spectral_norm(nn.utils.spectral_norm(nn.Linear(2, 3))).state_dict())
    ['bias', 'weight']
    """
    _removed("remove_spectral_norm", module, name, _spectral_normed, "orig", "u", "v", "iteration")
    if _spectral_normed not in getattr(module, "_formulas", {}).values():
        vars(module).pop("_spectral_hook").remove()
    return module


def _removed(caller: str, module: M, name: str, formula: _computed.Formula, *parts: str) -> M:
    """The first of the `parts` becomes the weight, so that an optimizer goes on training it."""
    if _computed.formula_of(module, name) is not formula:
        raise ValueError(f"{caller}: {name!r} of this {type(module).__name__} has no such norm")
    weight = getattr(module, f"{name}_{parts[0]}").assign(getattr(module, name))
    for part in parts:
        delattr(module, f"{name}_{part}")
    _computed.restore(module, name, weight)
    return module
