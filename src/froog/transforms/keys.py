"""Many random keys in one draw, for loops and batches. Internal."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from froog import random


@dataclass(frozen=True)
class Keys:
    """Makes the keys that so many `draws` in a row would get, each of them for so many `examples`."""

    draws: int = 1
    examples: int = 1

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.draws, self.examples, 2

    def __call__(self) -> np.ndarray:
        return random._draw(self.draws, self.examples)


def keys_of(make: Callable[[], Any]) -> Keys | None:
    """What a producer draws, or None if it makes something else, such as a learning rate."""
    return make if isinstance(make, Keys) else Keys() if make is random._draw else None
