"""Connectionist temporal classification (Graves et al., 2006): a loss that sums over all alignments."""

from __future__ import annotations

import math
from typing import Any

import froog
from froog.core import dtypes
from froog.core import primitives as P
from froog.core.tensor import Tensor
from froog.functions.arguments import wide
from froog.nn import _lengths
from froog.nn._checks import floats, narrowed, one_of, tensor_like
from froog.nn.module import Module
from froog.transforms.control import scan

_NEVER = -1e30  # the logarithm of 0; infinity would make the gradients NaN


def _shifted(x: Tensor, by: int, value: float) -> Tensor:
    """(N, states), moved `by` states on."""
    padded = P.pad(x, starts=(0, by), steps=(1, 1), shape=(x.shape[0], x.shape[1] + by), value=value)
    return P.slice_axis(padded, 1, 0, x.shape[1])


def _reached(emitted: Tensor, may_skip: Tensor, running: Tensor) -> list[Tensor]:
    """The log-probability of all paths that end in each state, (N, states), from (T, N, states)."""

    def step(here: Tensor, given: tuple[Tensor, Tensor]) -> tuple[Tensor, None]:
        one_back, two_back = (
            _shifted(here, 1, _NEVER),
            froog.where(may_skip, _shifted(here, 2, _NEVER), _NEVER),
        )
        top = P.maximum(here, P.maximum(one_back, two_back)).detach()
        total = top + P.log(P.exp(here - top) + P.exp(one_back - top) + P.exp(two_back - top))
        return P.where(given[1], total + given[0], here), None

    is_first = froog.arange(emitted.shape[2], device=emitted.device) == 0
    start = P.where(is_first, emitted._scalar(0), emitted._filled(_NEVER, emitted.shape[1:]))
    return [scan(step, start, (emitted, running))[0]]


def _states(targets: Tensor, lengths: _lengths.Lengths, blank: int) -> Tensor:
    """Each example's labels with a blank before, between and after them: (N, 2 * longest + 1)."""
    longest = targets.shape[-1] if isinstance(lengths, Tensor) else int(lengths.max(initial=0))
    places, counts = froog.arange(longest, device=targets.device), _lengths.beside(lengths, targets)[:, None]
    if targets.ndim == 1:  # one example's labels after another's
        starts = froog.cumulative_sum(counts, axis=0) - counts
        targets = froog.take(targets, froog.where(places < counts, starts + places, 0), 0)
    labels = froog.where(places < counts, targets[:, :longest], blank)
    return P.pad(labels, starts=(0, 1), steps=(1, 2), shape=(labels.shape[0], 2 * longest + 1), value=blank)


def ctc_loss(
    log_probs: Any,
    targets: Any,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Minus the log-probability that `log_probs`, (T, N, C), spell `targets`, but for repeats and blanks.

    `targets` is (N, S), or all examples' labels in one row. "mean" divides each loss by its target's length
    first. A target that does not fit into its input costs infinity, or 0 with `zero_infinity`.

    >>> round(F.ctc_loss(froog.full((2, 1, 2), 0.5).log(), [[1]], [2], [1]).item(), 4)  # -log(3 / 4)
    0.2877
    """
    from froog.backends.whole import run_whole  # the compiler loads on first use

    name = "ctc_loss"
    one_of(name, "reduction", reduction, "mean", "sum", "none")
    (source,) = floats(name, log_probs)
    x = wide(source[:, None] if source.ndim == 2 else source)
    targets = tensor_like(targets, x).to(x.device)
    fits = x.ndim == 3 and (targets.ndim == 1 or targets.shape[:-1] == x.shape[1:2])
    if not fits or targets.size and targets.dtype.kind not in "iu":
        raise ValueError(
            f"{name}: expected log_probs (T, N, C) and integer targets (N, S) or (total,), not "
            f"{source.shape} and {targets.dtype} of {targets.shape}"
        )
    steps, batch, classes = x.shape
    if not 0 <= blank < classes:
        raise ValueError(f"{name}: blank must be one of the {classes} classes, not {blank}")
    input_lengths = _lengths.checked(name, "input_lengths", input_lengths, batch, 0, steps)
    target_lengths = _lengths.checked(name, "target_lengths", target_lengths, batch, 0, targets.shape[-1])
    if targets.ndim == 1 and not isinstance(target_lengths, Tensor) and target_lengths.sum() > targets.size:
        raise ValueError(f"{name}: target_lengths {target_lengths} add up to more than {targets.size} labels")

    states = P.check_index(
        _states(targets.astype(dtypes.int64), target_lengths, blank), size=classes, what=name
    )
    running = _lengths.within(input_lengths, x)
    emitted = P.gather(x, P.broadcast(states[None], shape=(steps, *states.shape)), axis=2)
    emitted = froog.where(running, froog.maximum(emitted, _NEVER), 0)
    may_skip = states != _shifted(states, 2, blank)  # the blank between equal labels cannot be left out
    (reached,) = run_whole(_reached, emitted, may_skip, running)

    # A path ends in the last label, or in the blank after it.
    counts = _lengths.beside(target_lengths, x)
    beyond = froog.arange(states.shape[1], device=x.device) - 2 * counts[:, None]
    losses = -froog.logsumexp(froog.where((beyond == 0) | (beyond == -1), reached, _NEVER), 1)
    losses = froog.where(losses > -_NEVER / 2, 0 if zero_infinity else math.inf, losses)
    if reduction == "none":
        return narrowed(losses.reshape(source.shape[1:-1]), source.dtype)
    if reduction == "mean":
        losses = losses / (froog.maximum(counts, 1) * batch).astype(x.dtype)
    return narrowed(froog.sum(losses), source.dtype)


class CTCLoss(Module):
    """`F.ctc_loss` of log-probabilities (T, N, C), targets, and the lengths of both.

    >>> nn.CTCLoss(reduction="none")(froog.zeros((4, 2, 3)), [[1, 2], [2, 0]], [4, 3], [2, 1]).shape
    (2,)
    """

    def __init__(self, blank: int = 0, reduction: str = "mean", zero_infinity: bool = False) -> None:
        self.blank, self.reduction, self.zero_infinity = blank, reduction, zero_infinity

    def forward(self, log_probs: Any, targets: Any, input_lengths: Any, target_lengths: Any) -> Tensor:
        options = self.blank, self.reduction, self.zero_infinity
        return ctc_loss(log_probs, targets, input_lengths, target_lengths, *options)
