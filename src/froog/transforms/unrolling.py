"""Notice that a trace is writing out a long Python loop, round after round. Internal."""

from __future__ import annotations

import os
from collections import Counter
from types import FrameType
from typing import Any

from froog.core import autograd
from froog.support import callers
from froog.transforms.graph import Node

_MOST_ROUNDS = 150
_OVER_WEIGHTS = tuple(callers.PACKAGE + folder + os.sep for folder in ("optim", "distributed", "pytorch"))


class Unrolling:
    """Counts how often each place in the user's code asks for the same operation on the same shape."""

    def __init__(self, name: str) -> None:
        self.name, self.has_warned = name, False
        self.counts: Counter[Any] = Counter()
        self.weights = 0

    def notice(self, node: Node, frame: FrameType, weights: int) -> None:
        """A loop that reads more `weights` in each round goes over layers, which is as it should be."""
        if weights != self.weights:
            self.weights = weights
            self.counts.clear()
        key = node.line, frame.f_lasti, node.op, node.shape
        self.counts[key] += not node.is_view
        if self.counts[key] == _MOST_ROUNDS and not self.has_warned and not _is_our_own_loop():
            self.has_warned = True
            callers.warn(
                f"{self.name}: this line has run {_MOST_ROUNDS} times in one trace. Python's loops are "
                f"unrolled, so compiling takes longer with each round; froog.scan and froog.fori_loop "
                f"compile their body once."
            )


def _is_our_own_loop() -> bool:
    codes = [frame.f_code for frame in callers.frames()]
    return any(x is autograd.gradients.__code__ or x.co_filename.startswith(_OVER_WEIGHTS) for x in codes)
