"""What the compiler may ask about an operation, so that no pass has to know it by name."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

# Kinds
ELEMENTWISE = "elementwise"  # each cell comes from the same cell of the inputs
LOOKUP = "lookup"  # each cell is found from its position
MOVEMENT = "movement"  # another view of the one input's cells
REDUCTION = "reduction"
SEQUENTIAL = "sequential"  # pieces are written one after another
HEAVY = "heavy"  # needs a hand-written kernel

# Effects
CHECKS = "checks"  # may raise an error that depends on values
FENCES = "fences"  # nothing may be fused or merged across it
CALLS_PYTHON = "calls Python"  # so it runs even if nothing reads its results


@dataclass(eq=False, repr=False)
class Op:
    name: str
    kind: str
    infer: Callable[..., Any] | None = None  # (name, *buffers, **params) -> (shape, dtype), or a clear error
    effect: str | None = None

    def __repr__(self) -> str:
        return self.name
