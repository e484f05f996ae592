"""Recurrent layers. The loop over time is a `scan`, which is compiled even without `jit`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from froog.core import dtypes
from froog.core import primitives as P
from froog.core.tensor import Tensor
from froog.functions.manipulation import split
from froog.nn import _lengths, init
from froog.nn._checks import expect_shape, floats, probability, view
from froog.nn.basic import dropout, linear
from froog.nn.module import Module
from froog.nn.utils.rnn import PackedSequence
from froog.transforms.control import scan

State = list[Tensor]  # h, and for an LSTM c
Advance = Callable[[Tensor, Tensor, State], State]


def _lstm(from_input: Tensor, from_state: Tensor, state: State) -> State:
    write, keep, candidate, read = split(from_input + from_state, 4, 1)
    cell = P.sigmoid(keep) * state[1] + P.sigmoid(write) * P.tanh(candidate)
    return [P.sigmoid(read) * P.tanh(cell), cell]


def _gru(from_input: Tensor, from_state: Tensor, state: State) -> State:
    (reset_x, keep_x, new_x), (reset_h, keep_h, new_h) = split(from_input, 3, 1), split(from_state, 3, 1)
    candidate = P.tanh(new_x + P.sigmoid(reset_x + reset_h) * new_h)
    return [candidate + P.sigmoid(keep_x + keep_h) * (state[0] - candidate)]


def _tanh(from_input: Tensor, from_state: Tensor, state: State) -> State:
    return [P.tanh(from_input + from_state)]


def _relu(from_input: Tensor, from_state: Tensor, state: State) -> State:
    return [P.relu(from_input + from_state)]


def _sweep(
    x: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    *rest: Tensor,
    advance: Advance,
    parts: int,
    masked: bool,
    reverse: bool,
) -> State:
    """One layer in one direction over (L, N, features), which gives all h and then the last state.

    `rest` is the `parts` of the first state, both biases if there are any and, if `masked`, the steps that
    count, (L, N, 1). At the others the state stays as it is.
    """
    rest, running = (rest[:-1], rest[-1]) if masked else (rest, None)
    state, (b_ih, b_hh) = rest[:parts], rest[parts:] or (None, None)
    if b_ih is not None and advance is not _gru:  # only their sum counts, so the loop needs neither
        b_ih, b_hh = b_ih + b_hh, None
    from_inputs = linear(x, w_ih, b_ih)  # one product for all steps
    dtype = dtypes.promote(from_inputs.dtype, state[0].dtype)

    def step(old: State, given: tuple[Tensor, Tensor | None]) -> tuple[State, Tensor]:
        from_input, counts = given
        new = [part.astype(dtype) for part in advance(from_input, linear(old[0], w_hh, b_hh), old)]
        new = new if counts is None else [P.where(counts, *choices) for choices in zip(new, old)]
        return new, new[0]

    last, outputs = scan(
        step, [part.astype(dtype) for part in state], (from_inputs, running), reverse=reverse
    )
    return [outputs, *last]


class _Recurrent(Module):
    _gates: int
    _state_count: int
    _advance: Advance

    def __init__(self, input_size: int, hidden_size: int) -> None:
        if hidden_size < 1:
            raise ValueError(f"{type(self).__name__}: hidden_size must be at least 1, not {hidden_size}")
        self.input_size, self.hidden_size = input_size, hidden_size

    def _add_weights(self, suffix: str, width: int, bias: bool) -> None:
        rows, bound = self._gates * self.hidden_size, self.hidden_size**-0.5
        setattr(self, f"weight_ih{suffix}", init._parameter(rows, width, bound=bound))
        setattr(self, f"weight_hh{suffix}", init._parameter(rows, self.hidden_size, bound=bound))
        for side in "ih", "hh":
            setattr(self, f"bias_{side}{suffix}", init._parameter(rows, bound=bound) if bias else None)

    def _project(self, x: Tensor, side: str, suffix: str) -> Tensor:
        return linear(x, getattr(self, f"weight_{side}{suffix}"), getattr(self, f"bias_{side}{suffix}"))

    def _input(self, x: Any, ranks: tuple[int, ...]) -> Tensor:
        name = type(self).__name__
        (x,) = floats(name, x)
        if x.ndim not in ranks or x.shape[-1] != self.input_size:
            raise ValueError(
                f"{name}: the input must have {' or '.join(map(str, ranks))} axes, the last of size "
                f"{self.input_size}, not shape {x.shape}"
            )
        return x

    def _initial(self, hx: Any, x: Tensor, shape: tuple[int, ...]) -> State:
        if hx is None:
            return [x._filled(0, shape)] * self._state_count
        name, parts = type(self).__name__, hx if isinstance(hx, (tuple, list)) else [hx]
        if len(parts) != self._state_count:
            raise ValueError(
                f"{name}: the state must be {'h' if self._state_count == 1 else 'a pair, (h, c)'}"
            )
        state = floats(name, x, *parts)[1:]
        for part in state:
            expect_shape(name, "the state", part, shape)
        return state


class _Cell(_Recurrent):
    def __init__(self, input_size: int, hidden_size: int, bias: bool = True) -> None:
        super().__init__(input_size, hidden_size)
        self._add_weights("", input_size, bias)

    def forward(self, x: Any, hx: Any = None) -> Any:
        x = self._input(x, (1, 2))
        batch, shape = x.shape[0] if x.ndim == 2 else 1, (*x.shape[:-1], self.hidden_size)
        state = [view(part, batch, self.hidden_size) for part in self._initial(hx, x, shape)]
        from_input = self._project(view(x, batch, self.input_size), "ih", "")
        state = self._advance(from_input, self._project(state[0], "hh", ""), state)
        return _packed([view(part, *shape) for part in state])


class _Stack(_Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
    ) -> None:
        super().__init__(input_size, hidden_size)
        if num_layers < 1:
            raise ValueError(f"{type(self).__name__}: num_layers must be at least 1, not {num_layers}")
        self.num_layers, self.batch_first, self.bidirectional = num_layers, batch_first, bidirectional
        self.dropout = probability(type(self).__name__, "dropout", dropout)
        for layer in range(num_layers):
            for suffix in self._suffixes(layer):
                self._add_weights(suffix, hidden_size * (1 + bidirectional) if layer else input_size, bias)

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    def _scan(self, x: Tensor, state: State, suffix: str, running: Tensor | None) -> tuple[Tensor, State]:
        from froog.backends.whole import run_whole  # the compiler loads on first use

        weights = [getattr(self, f"weight_{side}{suffix}") for side in ("ih", "hh")]
        biases = [b for side in ("ih", "hh") if (b := getattr(self, f"bias_{side}{suffix}")) is not None]
        options = {"advance": self._advance, "parts": len(state), "reverse": suffix.endswith("reverse")}
        masks = [] if running is None else [running]
        outputs, *last = run_whole(
            _sweep, x, *weights, *state, *biases, *masks, masked=bool(masks), **options
        )
        return outputs, last

    def forward(self, x: Any, hx: Any = None) -> tuple[Any, Any]:
        if not isinstance(x, PackedSequence):
            return self._run(self._input(x, (2, 3)), hx, self.batch_first, None)
        padded = self._input(x._padded, (3,))
        running = _lengths.within(x._lengths, padded)
        padded = P.where(running, padded, padded._scalar(0))  # a NaN in the padding would reach the gradients
        output, state = self._run(padded, hx, False, running)
        return x._holding(output), state

    def _run(self, x: Tensor, hx: Any, batch_first: bool, running: Tensor | None) -> tuple[Tensor, Any]:
        batched = x.ndim == 3
        swapped = batched and batch_first
        x = P.permute(x, axes=(1, 0, 2)) if swapped else x
        length, batch, count = (
            x.shape[0],
            x.shape[1] if batched else 1,
            self.num_layers * (1 + self.bidirectional),
        )
        if not length:
            raise ValueError(f"{type(self).__name__}: the sequence is empty; it needs at least one step")
        shape = (count, *x.shape[1:-1], self.hidden_size)
        parts = [view(part, count * batch, self.hidden_size) for part in self._initial(hx, x, shape)]
        starts = zip(*(split(part, count, 0) for part in parts))
        x, finals = view(x, length, batch, self.input_size), []
        for layer in range(self.num_layers):
            x = dropout(x, self.dropout, self.training) if layer else x
            scans = [self._scan(x, list(next(starts)), suffix, running) for suffix in self._suffixes(layer)]
            x = P.concat(*(output for output, _ in scans), axis=2) if self.bidirectional else scans[0][0]
            finals += [state for _, state in scans]
        x = P.permute(x, axes=(1, 0, 2)) if swapped else x if batched else view(x, length, x.shape[2])
        return x, _packed([view(P.concat(*part, axis=0), *shape) for part in zip(*finals)])


def _packed(state: State) -> Any:
    return state[0] if len(state) == 1 else tuple(state)


class _Elman(_Recurrent):
    _gates, _state_count = 1, 1

    def _choose(self, nonlinearity: str) -> None:
        if nonlinearity not in ("tanh", "relu"):
            raise ValueError(
                f"{type(self).__name__}: nonlinearity must be 'tanh' or 'relu', not {nonlinearity!r}"
            )
        self.nonlinearity = nonlinearity

    @property
    def _advance(self) -> Advance:  # type: ignore[override]
        return _relu if self.nonlinearity == "relu" else _tanh


class RNN(_Stack, _Elman):
    """Maps (L, N, input_size) to (L, N, directions * hidden_size); with `batch_first`, N comes first.

    Each step is `h = tanh(W x + U h + b)`, or the same with "relu". Also takes and returns the state,
    (directions * num_layers, N, hidden_size).

    >>> output, h = nn.RNN(3, 8, nonlinearity="relu")(froog.ones((5, 2, 3)))
    >>> output.shape, h.shape
    ((5, 2, 8), (1, 2, 8))
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
    ) -> None:
        self._choose(nonlinearity)
        super().__init__(input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional)


class RNNCell(_Cell, _Elman):
    """One step of an RNN: (N, input_size) and h, (N, hidden_size), give the next h.

    >>> nn.RNNCell(3, 8)(froog.ones((2, 3))).shape
    (2, 8)
    """

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, nonlinearity: str = "tanh"
    ) -> None:
        self._choose(nonlinearity)
        super().__init__(input_size, hidden_size, bias)


class LSTM(_Stack):
    """Maps (L, N, input_size) to (L, N, directions * hidden_size); with `batch_first`, N comes first.

    Also takes and returns the state (h, c), each (directions * num_layers, N, hidden_size).

    >>> output, (h, c) = nn.LSTM(3, 8)(froog.ones((5, 2, 3)))
    >>> output.shape, h.shape
    ((5, 2, 8), (1, 2, 8))
    """

    _gates, _state_count, _advance = 4, 2, staticmethod(_lstm)


class GRU(_Stack):
    """Maps (L, N, input_size) to (L, N, directions * hidden_size); with `batch_first`, N comes first.

    Also takes and returns the state, (directions * num_layers, N, hidden_size).

    >>> output, h = nn.GRU(3, 8, bidirectional=True)(froog.ones((5, 2, 3)))
    >>> output.shape, h.shape
    ((5, 2, 16), (2, 2, 8))
    """

    _gates, _state_count, _advance = 3, 1, staticmethod(_gru)


class LSTMCell(_Cell):
    """One step of an LSTM: (N, input_size) and (h, c), each (N, hidden_size), give the next (h, c).

    >>> h, c = nn.LSTMCell(3, 8)(froog.ones((2, 3)))
    >>> h.shape
    (2, 8)
    """

    _gates, _state_count, _advance = 4, 2, staticmethod(_lstm)


class GRUCell(_Cell):
    """One step of a GRU: (N, input_size) and h, (N, hidden_size), give the next h.

    >>> nn.GRUCell(3, 8)(froog.ones((2, 3))).shape
    (2, 8)
    """

    _gates, _state_count, _advance = 3, 1, staticmethod(_gru)
