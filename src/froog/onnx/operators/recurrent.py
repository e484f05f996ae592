"""RNN, GRU and LSTM: three cells, and one `scan` that runs them through time in either direction."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import froog
from froog.core import dtypes
from froog.core.tensor import Tensor
from froog.onnx.operators import elementwise
from froog.onnx.operators.table import choose, operator
from froog.onnx.values import like

State = tuple[Tensor, ...]  # h, and for an LSTM also c; each (batch, hidden)


def _affine(x: Tensor, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    return alpha * x + beta


def _scaled_tanh(x: Tensor, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    return alpha * froog.tanh(beta * x)


_ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    **{name.lower(): elementwise.UNARY[name] for name in ("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus")},
    "leakyrelu": elementwise.leaky_relu,
    "thresholdedrelu": elementwise.thresholded_relu,
    "hardsigmoid": elementwise.hard_sigmoid,
    "elu": elementwise.elu,
    "affine": _affine,
    "scaledtanh": _scaled_tanh,
}


class _Cell(NamedTuple):
    """One direction's weights and settings."""

    r: Tensor  # (gates * hidden, hidden)
    r_bias: Tensor
    peepholes: Tensor | None
    activations: Sequence[Callable[[Tensor], Tensor]]
    linear_before_reset: int
    input_forget: int


def _rnn(cell: _Cell, from_x: Tensor, h: Tensor) -> State:
    return (cell.activations[0](from_x + h @ cell.r.T + cell.r_bias),)


def _gru(cell: _Cell, from_x: Tensor, h: Tensor) -> State:
    (gate, squash), cut = cell.activations, 2 * h.shape[-1]
    update, reset = froog.split(gate(from_x[:, :cut] + h @ cell.r[:cut].T + cell.r_bias[:cut]), 2, -1)
    r, bias = cell.r[cut:].T, cell.r_bias[cut:]
    from_h = reset * (h @ r + bias) if cell.linear_before_reset else (reset * h) @ r + bias
    return ((1 - update) * squash(from_x[:, cut:] + from_h) + update * h,)


def _lstm(cell: _Cell, from_x: Tensor, h: Tensor, c: Tensor) -> State:
    gate, squash, squash_output = cell.activations
    write, show, keep, new = froog.split(from_x + h @ cell.r.T + cell.r_bias, 4, -1)
    peepholes = None if cell.peepholes is None else froog.split(cell.peepholes, 3)
    if peepholes:
        write, keep = write + peepholes[0] * c, keep + peepholes[2] * c
    c = (1 - gate(write) if cell.input_forget else gate(keep)) * c + gate(write) * squash(new)
    return gate(show + peepholes[1] * c if peepholes else show) * squash_output(c), c


def _activations(names: Sequence[str], alphas: Any, betas: Any, clip: float | None) -> list[Any]:
    """Each function that has an alpha or a beta takes the next one in its list."""
    settings, functions = {"alpha": list(alphas), "beta": list(betas)}, []
    for name in names:
        function = choose("an activation", name.lower(), _ACTIVATIONS)
        takes = inspect.signature(function).parameters
        own = {key: values.pop(0) for key, values in settings.items() if values and key in takes}
        functions.append(functools.partial(function, **own))
    return functions if clip is None else [lambda x, f=f: f(froog.clip(x, -clip, clip)) for f in functions]


def _through_time(
    step: Callable[..., State], from_x: Tensor, state: State, lengths: Tensor | None, reverse: bool
) -> tuple[State, Tensor]:
    """The last state, and `h` at every time. Past its length, a sequence keeps its state and gives zeros."""

    def advance(old: State, now: tuple[Tensor, Tensor]) -> tuple[State, Tensor]:
        new = step(now[0], *old)
        if lengths is None:
            return new, new[0]
        running = (now[1] < lengths)[:, None]
        return tuple(froog.where(running, a, b) for a, b in zip(new, old)), froog.where(running, new[0], 0)

    times = like(from_x, np.arange(from_x.shape[0]), dtypes.int32)
    return froog.scan(advance, state, (from_x, times), reverse=reverse)


def _recurrent(
    step: Callable[..., State],
    usual_activations: Sequence[str],
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    activation_alpha: Any = (),
    activation_beta: Any = (),
    activations: Any = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> State:
    def swapped(tensor: Tensor) -> Tensor:
        return froog.swapaxes(tensor, 0, 1) if layout else tensor

    reversals = choose(
        "direction", direction, {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    )
    x, each = swapped(x), len(usual_activations)
    functions = _activations(activations or [*usual_activations] * 2, activation_alpha, activation_beta, clip)
    zeros = x._filled(0, (len(reversals), x.shape[1], r.shape[-1]))
    first = [zeros if part is None else swapped(part) for part in ((h, c) if step is _lstm else (h,))]
    w_bias, r_bias = froog.split(
        x._filled(0, (len(reversals), 2 * w.shape[1])) if bias is None else bias, 2, 1
    )
    runs = []
    for i, reverse in enumerate(reversals):
        own = None if peepholes is None else peepholes[i]
        cell = _Cell(r[i], r_bias[i], own, functions[i * each :][:each], linear_before_reset, input_forget)
        from_x, state = x @ w[i].T + w_bias[i], tuple(part[i] for part in first)
        runs.append(
            _through_time(functools.partial(step, cell), from_x.astype(x.dtype), state, lengths, reverse)
        )
    y = froog.stack([hs for _, hs in runs], 1)  # (time, directions, batch, hidden)
    last = [swapped(froog.stack(parts)) for parts in zip(*(state for state, _ in runs))]
    return froog.moveaxis(y, 2, 0) if layout else y, *last


operator("RNN")(functools.partial(_recurrent, _rnn, ["Tanh"]))
operator("GRU")(functools.partial(_recurrent, _gru, ["Sigmoid", "Tanh"]))
operator("LSTM")(functools.partial(_recurrent, _lstm, ["Sigmoid", "Tanh", "Tanh"]))
