"""An operation that is defined by others, but stays one node, so that a back end can take it whole."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from froog.core.autograd import Node, Primitive, Pullbacks, Result, gradients
from froog.core.dispatch import using
from froog.core.records import HEAVY
from froog.core.shapes import Buffer
from froog.core.tensor import Tensor, wrap


class Composite(Primitive):
    """Its definition takes tensors by position and hashable options by name, and depends on nothing else."""

    def __init__(self, definition: Callable[..., Any]) -> None:
        # It needs no shape rule: tracing the definition tells.
        no_rule: Any = None
        super().__init__(definition.__name__.lstrip("_"), definition, no_rule, HEAVY, rule=self._derived)
        self.definition = definition

    def gradient(self, rule: Callable[..., Pullbacks]) -> Callable[..., Pullbacks]:
        """Decorates a rule, written like a primitive's, that is steadier or cheaper than the derived one."""
        self.rule = rule
        return rule

    def evaluate(self, arrays: Sequence[Buffer], params: dict[str, Any]) -> Any:
        with using(recording=False):
            return self.expand([*map(wrap, arrays)], params)

    def expand(self, inputs: Sequence[Tensor], params: dict[str, Any]) -> Any:
        """The result's buffers, from running the definition under the mode in force."""
        result = self.definition(*inputs, **params)
        return result._buffer if isinstance(result, Tensor) else tuple(part._buffer for part in result)

    def _derived(self, out: Result, *inputs: Tensor, **params: Any) -> Pullbacks:
        """Run the definition again, with a graph, and walk that. Under `jit` the two runs become one."""

        def pullback(g: Any) -> list[Tensor | None]:
            # A node of its own for each input, since one tensor may be given twice.
            gates = [x._node and Node([x._node], lambda g: g, x.shape) for x in inputs]
            with using(recording=True, autocast=None):
                result = self.definition(*(wrap(x._buffer, gate) for x, gate in zip(inputs, gates)), **params)
            pairs = [(result, g)] if isinstance(result, Tensor) else zip(result, g)
            seeds = [(part._node, seed) for part, seed in pairs if part._node and seed is not None]
            wanted = [gate for gate in gates if gate]
            found = {node: total for node, total in gradients(seeds, wanted) if node in wanted}
            return [found.get(gate) if gate else None for gate in gates]

        return pullback


composite = Composite  # as a decorator
