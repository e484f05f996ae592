"""The optimizers. Each update is a composite, so that it is one pass over memory even eagerly."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from froog.composites.composite import composite
from froog.core import primitives as P
from froog.core.tensor import Tensor
from froog.functions.habits import warns
from froog.functions.spellings import hinted
from froog.optim.optimizer import Group, Rule


def _numbers(factors: Tensor) -> list[Tensor]:
    cells = (P.slice(factors, starts=(row,), steps=(1,), shape=(1,)) for row in range(factors.shape[0]))
    return [P.reshape(cell, shape=()) for cell in cells]


def _clipped(g: Tensor, limit: float) -> Tensor:
    return P.minimum(P.maximum(g, g._scalar(-limit)), g._scalar(limit)) if limit else g


def _chosen(group: Group, *keys: str) -> dict[str, Any]:
    return {key: group[key] for key in keys}


@composite
def _sgd(
    p: Tensor,
    g: Tensor,
    factors: Tensor,
    *state: Tensor,
    weight_decay: float,
    clip_value: float,
    momentum: float,
    nesterov: bool,
) -> tuple[Tensor, ...]:
    lr, share = _numbers(factors)
    g = _clipped(g + p * weight_decay if weight_decay else g, clip_value)
    if not momentum:
        return (p - g * lr,)
    velocity = state[0] * momentum + g * share
    return p - (g + velocity * momentum if nesterov else velocity) * lr, velocity


def _momentum_by_position(*given: Any, **_: Any) -> str | None:
    if len(given) > 3 and (third := given[3]) >= 0.1:  # far above any usual decay
        return (
            f"SGD: the third argument is weight_decay, not momentum as in PyTorch. Write momentum={third}, "
            f"or weight_decay={third} if that is meant"
        )
    return None


class SGD(Rule):
    """Gradient descent on tensors of any shape. `clip_value` bounds each element of the gradient.

    >>> w = froog.Tensor([1.0])
    >>> opt = optim.SGD([w], lr=0.25, momentum=0.9)
    >>> (w * w).backward()
    >>> opt.step()
    >>> w.tolist()
    [0.5]
    """

    @warns(_momentum_by_position)
    @hinted
    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 0.001,
        weight_decay: float = 0,
        clip_value: float = 0,
        *,
        momentum: float = 0,
        dampening: float = 0,
        nesterov: bool = False,
    ) -> None:
        motion = {"momentum": momentum, "dampening": dampening, "nesterov": nesterov}
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay, "clip_value": clip_value, **motion})

    def _check(self, group: Group) -> None:
        super()._check(group)
        if group["nesterov"] and (not group["momentum"] or group["dampening"]):
            raise ValueError("SGD: nesterov needs a momentum above 0 and no dampening")

    def _slots(self, group: Group) -> tuple[str, ...]:
        return ("momentum_buffer",) if group["momentum"] else ()

    def _factors(self, group: Group, lr: float, step: int) -> tuple[float, ...]:
        return lr, 1 - float(group["dampening"]) if step > 1 else 1.0  # the first gradient enters whole

    def _update(self, group: Group, *tensors: Tensor) -> Any:
        return _sgd(*tensors, **_chosen(group, "weight_decay", "clip_value", "momentum", "nesterov"))


@composite
def _adam(
    p: Tensor,
    g: Tensor,
    factors: Tensor,
    *state: Tensor,
    betas: Any,
    max_grad: float,
    weight_decay: float,
    decoupled: bool,
) -> tuple[Tensor, ...]:
    size, eps, kept = _numbers(factors)
    g = _clipped(g, max_grad)
    if weight_decay:
        p, g = (p * kept, g) if decoupled else (p, g + p * weight_decay)
    mean = state[0] * betas[0] + g * (1 - betas[0])
    square = state[1] * betas[1] + g * g * (1 - betas[1])
    peak = [P.maximum(old, square) for old in state[2:]]  # only with amsgrad
    return p - mean * size / (P.sqrt(peak[0] if peak else square) + eps), mean, square, *peak


class Adam(Rule):
    """Adam, on tensors of any shape. `max_grad` bounds each element of the gradient; 0 turns that off.

    `betas=(b1, b2)` is PyTorch's spelling of `b1` and `b2`.

    >>> w = froog.Tensor([1.0])
    >>> opt = optim.Adam([w], lr=0.25)
    >>> (w * w).backward()
    >>> opt.step()
    >>> round(w.item(), 4)
    0.75
    """

    _decoupled = False

    @hinted
    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 0.001,
        b1: float = 0.9,
        b2: float = 0.999,
        eps: float = 1e-8,
        max_grad: float = 10.0,
        *,
        betas: tuple[float, float] | None = None,
        weight_decay: float = 0,
        amsgrad: bool = False,
    ) -> None:
        if isinstance(b1, (tuple, list)):
            raise TypeError(f"Adam: the third argument is b1; write betas={b1}")
        limits = {"eps": eps, "max_grad": max_grad, "weight_decay": weight_decay, "amsgrad": amsgrad}
        super().__init__(params, {"lr": lr, "betas": (b1, b2) if betas is None else tuple(betas), **limits})

    @property
    def b1(self) -> float:
        """The decay of the mean gradient."""
        return self.betas[0]

    @b1.setter
    def b1(self, value: float) -> None:
        self.betas: tuple[float, float] = (value, self.b2)

    @property
    def b2(self) -> float:
        """The decay of the mean squared gradient."""
        return self.betas[1]

    @b2.setter
    def b2(self, value: float) -> None:
        self.betas = (self.b1, value)

    def _check(self, group: Group) -> None:
        super()._check(group)
        if len(group["betas"]) != 2 or not all(0 <= beta < 1 for beta in group["betas"]):
            raise ValueError(
                f"{type(self).__name__}: betas must be two numbers in [0, 1), not {group['betas']}"
            )

    def _slots(self, group: Group) -> tuple[str, ...]:
        return ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")[: 3 if group["amsgrad"] else 2]

    def _factors(self, group: Group, lr: float, step: int) -> tuple[float, ...]:
        b1, b2 = map(float, group["betas"])
        # Both bias corrections move into the step size and eps, leaving one root and one division.
        root = math.sqrt(1 - b2**step)
        return lr * root / (1 - b1**step), float(group["eps"]) * root, 1 - lr * float(group["weight_decay"])

    def _update(self, group: Group, *tensors: Tensor) -> Any:
        settings = _chosen(group, "max_grad", "weight_decay")
        return _adam(*tensors, betas=tuple(group["betas"]), decoupled=self._decoupled, **settings)


class AdamW(Adam):
    """Adam with weight decay applied straight to the weights, of any shape. It never clips.

    >>> opt = optim.AdamW(nn.Linear(2, 2).parameters(), lr=3e-4, weight_decay=0.1)
    """

    _decoupled = True

    @hinted
    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 0.001,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        amsgrad: bool = False,
    ) -> None:
        super().__init__(
            params, lr, eps=eps, max_grad=0, betas=betas, weight_decay=weight_decay, amsgrad=amsgrad
        )


@composite
def _rmsprop(
    p: Tensor,
    g: Tensor,
    factors: Tensor,
    *state: Tensor,
    alpha: float,
    eps: float,
    weight_decay: float,
    momentum: float,
    centered: bool,
) -> tuple[Tensor, ...]:
    g = g + p * weight_decay if weight_decay else g
    variance = state[0] * alpha + g * g * (1 - alpha)
    updated = [variance]
    if centered:
        mean = state[1] * alpha + g * (1 - alpha)
        variance = variance - mean * mean
        updated.append(mean)
    direction = g / (P.sqrt(variance) + eps)
    if momentum:
        direction = state[-1] * momentum + direction
        updated.append(direction)
    return p - direction * _numbers(factors)[0], *updated


def _rate_by_position(*given: Any, **_: Any) -> str | None:
    if len(given) > 2 and (second := given[2]) < 0.5:  # far below any usual decay
        return (
            f"RMSprop: the second argument is decay, not lr as in PyTorch. Write lr={second}, or "
            f"decay={second} if that is meant"
        )
    return None


class RMSprop(Rule):
    """Divides each gradient, of any shape, by its running root mean square. `alpha` is PyTorch's `decay`.

    >>> opt = optim.RMSprop(nn.Linear(2, 2).parameters(), lr=0.01, alpha=0.99)
    """

    @warns(_rate_by_position)
    @hinted
    def __init__(
        self,
        params: Iterable[Any],
        decay: float = 0.9,
        lr: float = 0.001,
        eps: float = 1e-8,
        *,
        alpha: float | None = None,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
    ) -> None:
        extras = {"weight_decay": weight_decay, "momentum": momentum, "centered": centered}
        super().__init__(params, {"lr": lr, "alpha": decay if alpha is None else alpha, "eps": eps, **extras})

    @property
    def decay(self) -> float:
        """The decay of the mean squared gradient."""
        return self.alpha

    @decay.setter
    def decay(self, value: float) -> None:
        self.alpha: float = value

    def _slots(self, group: Group) -> tuple[str, ...]:
        wanted = {"square_avg": True, "grad_avg": group["centered"], "momentum_buffer": group["momentum"]}
        return tuple(slot for slot, used in wanted.items() if used)

    def _factors(self, group: Group, lr: float, step: int) -> tuple[float, ...]:
        return (lr,)

    def _update(self, group: Group, *tensors: Tensor) -> Any:
        return _rmsprop(*tensors, **_chosen(group, "alpha", "eps", "weight_decay", "momentum", "centered"))


@composite
def _adagrad(
    p: Tensor,
    g: Tensor,
    factors: Tensor,
    total: Tensor,
    weight_decay: float,
    initial_accumulator_value: float,
    eps: float,
) -> tuple[Tensor, ...]:
    g = g + p * weight_decay if weight_decay else g
    total = (
        P.maximum(total, total._scalar(initial_accumulator_value)) + g * g
    )  # like all state, it starts at 0
    return p - g * _numbers(factors)[0] / (P.sqrt(total) + eps), total


class Adagrad(Rule):
    """Divides each gradient, of any shape, by the root of the sum of all its squares so far.

    >>> opt = optim.Adagrad(nn.Embedding(10, 4).parameters(), lr=0.1)
    """

    @hinted
    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 0.01,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
    ) -> None:
        settings = {"lr": lr, "lr_decay": lr_decay, "weight_decay": weight_decay, "eps": eps}
        super().__init__(params, {**settings, "initial_accumulator_value": initial_accumulator_value})

    def _slots(self, group: Group) -> tuple[str, ...]:
        return ("sum",)

    def _factors(self, group: Group, lr: float, step: int) -> tuple[float, ...]:
        return (lr / (1 + (step - 1) * float(group["lr_decay"])),)

    def _update(self, group: Group, *tensors: Tensor) -> Any:
        return _adagrad(*tensors, **_chosen(group, "weight_decay", "initial_accumulator_value", "eps"))


@composite
def _adadelta(
    p: Tensor, g: Tensor, factors: Tensor, *state: Tensor, rho: float, eps: float, weight_decay: float
) -> tuple[Tensor, ...]:
    g = g + p * weight_decay if weight_decay else g
    square = state[0] * rho + g * g * (1 - rho)
    move = g * P.sqrt((state[1] + eps) / (square + eps))
    return p - move * _numbers(factors)[0], square, state[1] * rho + move * move * (1 - rho)


class Adadelta(Rule):
    """Scales each gradient, of any shape, by the running size of the steps over that of the gradients.

    >>> opt = optim.Adadelta(nn.Linear(2, 2).parameters())
    """

    @hinted
    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(params, {"lr": lr, "rho": rho, "eps": eps, "weight_decay": weight_decay})

    def _check(self, group: Group) -> None:
        super()._check(group)
        if group["rho"] > 1:
            raise ValueError(f"Adadelta: rho must be between 0 and 1, not {group['rho']}")

    def _slots(self, group: Group) -> tuple[str, ...]:
        return "square_avg", "acc_delta"

    def _factors(self, group: Group, lr: float, step: int) -> tuple[float, ...]:
        return (lr,)

    def _update(self, group: Group, *tensors: Tensor) -> Any:
        return _adadelta(*tensors, **_chosen(group, "rho", "eps", "weight_decay"))


def _orthogonalized(x: Tensor, coefficients: Any, steps: int, eps: float) -> Tensor:
    """A matrix with its singular values moved close to 1, by Newton-Schulz iteration."""
    if x.shape[0] > x.shape[1]:
        return P.swap(_orthogonalized(P.swap(x), coefficients, steps, eps))
    a, b, c = coefficients
    x = x * (1 / P.maximum(P.sqrt(P.sum(x * x, axes=(0, 1))), x._scalar(eps)))
    for _ in range(steps):
        gram = P.matmul(x, P.swap(x))
        x = P.matmul(P.matmul(gram, gram) * c + gram * b, x) + x * a
    return x


class Muon(Rule):
    """Momentum, orthogonalised, for (out, in) weights; filters (out, ...) count as matrices.

    Give biases, gains and embeddings to AdamW. `adjust_lr_fn="match_rms_adamw"` lets both share a rate.

    >>> opt = optim.Muon([nn.Linear(4, 4).weight], lr=0.02)
    """

    @hinted
    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 0.001,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        motion = {"weight_decay": weight_decay, "momentum": momentum, "nesterov": nesterov}
        iteration = {"ns_coefficients": ns_coefficients, "eps": eps, "ns_steps": ns_steps}
        super().__init__(params, {"lr": lr, "adjust_lr_fn": adjust_lr_fn, **motion, **iteration})

    def _check(self, group: Group) -> None:
        super()._check(group)
        if group["adjust_lr_fn"] not in (None, "original", "match_rms_adamw"):
            raise ValueError(
                f"Muon: adjust_lr_fn is 'original' or 'match_rms_adamw', not {group['adjust_lr_fn']!r}"
            )
        if not isinstance(group["ns_steps"], (int, np.integer)) or group["ns_steps"] >= 100:
            raise ValueError(f"Muon: ns_steps must be a whole number below 100, not {group['ns_steps']!r}")
        for parameter in group["params"]:
            if parameter.ndim < 2:
                raise ValueError(f"Muon: trains matrices, not shape {parameter.shape}; give that to AdamW")

    def _slots(self, group: Group) -> tuple[str, ...]:
        return ("momentum_buffer",)

    def _factors(self, group: Group, lr: float, step: int) -> tuple[float, ...]:
        return lr, 1 - lr * float(group["weight_decay"])

    def _update(self, group: Group, *tensors: Tensor) -> Any:
        p, g, factors, velocity = tensors
        (lr, kept), momentum = _numbers(factors), group["momentum"]
        velocity = velocity * momentum + g * (1 - momentum)
        direction = velocity * momentum + g * (1 - momentum) if group["nesterov"] else velocity
        rows, columns = p.shape[0], math.prod(p.shape[1:])
        matrix = P.reshape(direction, shape=(rows, columns))
        matrix = _orthogonalized(matrix, group["ns_coefficients"], group["ns_steps"], group["eps"])
        if group["adjust_lr_fn"] == "match_rms_adamw":
            gain = 0.2 * math.sqrt(max(rows, columns))
        else:
            gain = math.sqrt(max(1, rows / columns))
        return p * kept - P.reshape(matrix, shape=p.shape) * (lr * gain), velocity
