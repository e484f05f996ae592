"""An operation that means no more than its definition."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from froog.core.autograd import Primitive, Pullbacks
from froog.core.dispatch import using
from froog.core.shapes import Buffer
from froog.core.tensor import Tensor, wrap


class Composite(Primitive):
    def __init__(
        self, compose: Callable[..., Any], infer: Callable[..., Any], rule: Callable[..., Pullbacks] | None
    ) -> None:
        super().__init__(compose.__name__.lstrip("_"), compose, infer, rule)
        self.compose = compose

    def evaluate(self, arrays: Sequence[Buffer], params: dict[str, Any]) -> Any:
        with using(recording=False):
            return self.expand([*map(wrap, arrays)], params)

    def expand(self, inputs: Sequence[Tensor], params: dict[str, Any]) -> Any:
        """The result's buffers, from running the composition under the mode in force."""
        result = self.compose(*inputs, **params)
        return result._buffer if isinstance(result, Tensor) else tuple(part._buffer for part in result)
