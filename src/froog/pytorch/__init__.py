"""`torch.compile(model, backend="froog")`. PyTorch finds `backend` by an entry point; froog never loads it.

`lowering` has PyTorch bring a graph down to its basic operators. `splitting` cuts that into the segments
that `operators` can translate and the rest, which stays with PyTorch. `segment` compiles and runs each.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

__all__ = ["backend"]


def backend(
    graph: Any, example_inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: Any = None
) -> Callable[..., Any]:
    """Compile one of PyTorch's graphs. It is `torch.compile(model, backend="froog")` that calls this.

    With `options={"frozen": True}`, inference prepares the weights once, and again when they are updated.
    `mode` chooses among Inductor's settings, and has no effect here.

    >>> model = torch.compile(model, backend="froog")  # doctest: +SKIP
    """
    from froog.pytorch.lowering import compile_module

    if unknown := sorted(set(options or ()) - {"frozen"}):
        raise ValueError(f"torch.compile: froog has no option {unknown[0]!r}; its one option is 'frozen'")
    return compile_module(graph, example_inputs, frozen=bool(options and options["frozen"]))
