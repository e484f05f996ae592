"""Cut a graph into as few segments for froog as will do, with PyTorch running whatever lies between.

Views and arithmetic on sizes cost nothing, so each side repeats those that it needs. Only whole tensors
cross, and a result that eager PyTorch gives as a view is a view here too.
"""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Collection, Iterable
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from froog.pytorch import memory
from froog.pytorch.operators import TABLE, results_of, translates
from froog.pytorch.segment import Segment

FROOG, PYTORCH, EITHER = "froog", "pytorch", "either"
# These speak of PyTorch's own memory or of Python's values, so that they are not missing from froog.
_ITS_OWN = ("aten.as_strided", "aten._assert", "aten._local_scalar_dense", "aten.sym_constrain")


class Splitter:
    """For the graphs of one function: forward and backward share the one warning."""

    def __init__(self) -> None:
        self.named: set[str] = set()

    def takes_all(self, graph: fx.Graph) -> bool:
        sides = self._sides(graph)
        return all(sides[node] != PYTORCH for node in graph.nodes if node.op == "call_function")

    def split(
        self,
        module: fx.GraphModule,
        seen_by_user: int | None = None,
        frozen: Collection[int] = (),
        for_gradients: bool = False,
    ) -> Callable[..., Any]:
        """Outputs after the first `seen_by_user` may have any strides. `frozen` numbers some inputs."""
        nodes, sides = list(module.graph.nodes), self._sides(module.graph)
        stages = _stages(nodes, sides)
        seen = fx.node.map_arg(nodes[-1].args[0][:seen_by_user], lambda node: node)
        read = [x for node in nodes[:-1] if sides[node] == PYTORCH for x in node.all_input_nodes]
        exact = _reached([x for x in (*seen, *read) if isinstance(x, fx.Node)], sides)
        outside = _reached([*nodes[-1].all_input_nodes, *read], sides)
        members = {stage: [x for x in nodes if stages[x] == stage] for stage in sorted({*stages.values()})}
        needs = {
            stage: _reached([x for node in own if sides[node] == FROOG for x in node.all_input_nodes], sides)
            for stage, own in members.items()
        }
        crossing = outside.union(*({x for x in needs[stage] if stages[x] < stage} for stage in members))

        weights = {nodes[i] for i in frozen}
        graph, new = fx.Graph(), dict[fx.Node, fx.Node]()
        for stage, own in members.items():
            ours = {x for x in own if sides[x] == FROOG}
            if outputs := [x for x in own if x in ours and x in crossing]:
                inside = ours | {x for x in needs[stage] if sides[x] == EITHER}
                inputs = [x for x in nodes if x in needs[stage] and x not in inside]
                body = [x for x in nodes if x in inside]
                segment = Segment(inputs, body, outputs, exact, () if for_gradients else exact, weights)
                module.add_module(f"segment_{stage}", segment)
                call = graph.call_module(f"segment_{stage}", tuple(new[x] for x in inputs))
                new |= {x: graph.call_function(operator.getitem, (call, i)) for i, x in enumerate(outputs)}
            for node in own:
                if sides[node] == PYTORCH or sides[node] == EITHER and node in outside:
                    new[node] = graph.node_copy(node, new.__getitem__)
                    if node.target is torch.ops.aten.view.default:  # its source may have other strides now
                        new[node].target = torch.ops.aten.reshape.default
        return fx.GraphModule(module, graph).forward

    def _sides(self, graph: fx.Graph) -> dict[fx.Node, str]:
        devices = [x.device for node in graph.nodes for x in results_of(node) if isinstance(x, torch.Tensor)]
        device = next((x for x in devices if x.type != "cpu"), torch.device("cpu"))
        sides: dict[fx.Node, str] = {}
        missing, usable = set(), memory.is_usable(device)
        for node in graph.nodes:
            if not usable or node.op != "call_function" or _is_beyond_reach(node, device):
                sides[node] = PYTORCH
            elif node.target is operator.getitem:
                sides[node] = sides[node.all_input_nodes[0]]
            elif _is_about_sizes(node):
                sides[node] = EITHER
            elif node.target in TABLE and translates(node, memory.of(device).backend.name):
                sides[node] = EITHER if node.target.is_view else FROOG
            else:
                sides[node] = PYTORCH
                missing.add(str(node.target))
        self._warn({name for name in missing if not name.startswith(_ITS_OWN)})
        return sides

    def _warn(self, missing: set[str]) -> None:
        if names := sorted(missing - self.named):
            self.named |= missing
            warnings.warn(
                f"froog has no translation for this use of {', '.join(names)}, which will run in PyTorch. "
                "The results are the same, and the rest of the graph is compiled.",
                stacklevel=2,
            )


def _is_beyond_reach(node: fx.Node, device: torch.device) -> bool:
    """On another device, or with sizes that depend on data: those would be compiled anew at each call."""
    inputs = [x for source in node.all_input_nodes for x in results_of(source)]
    if node.target is operator.getitem:
        return False
    if any(isinstance(x, torch.Tensor) and x.device != device for x in results_of(node)):
        return True
    if any(isinstance(x, torch.Tensor) and x.device != device and x.ndim for x in inputs):
        return True
    known = node.target in TABLE or _is_about_sizes(node)
    return known and any(free_unbacked_symbols(x) for x in (*inputs, *results_of(node)) if x is not None)


def _is_about_sizes(node: fx.Node) -> bool:
    if isinstance(node.target, torch._ops.OperatorBase):
        return node.target in (torch.ops.aten.sym_size.int, torch.ops.aten.sym_numel.default)
    return not any(isinstance(x, torch.Tensor) for n in (node, *node.all_input_nodes) for x in results_of(n))


def _stages(nodes: list[fx.Node], sides: dict[fx.Node, str]) -> dict[fx.Node, int]:
    """Each node runs as early as it can. The even stages are PyTorch's, and the odd ones are froog's."""
    stages: dict[fx.Node, int] = {}
    for node in nodes:
        stage = max((stages[x] for x in node.all_input_nodes), default=0)
        stage = max(stages.values(), default=0) if node.op == "output" else stage
        stages[node] = stage + (sides[node] == (PYTORCH if stage % 2 else FROOG))
    return stages


def _reached(nodes: Iterable[fx.Node], sides: dict[fx.Node, str]) -> set[fx.Node]:
    """These nodes, and the sources of those that either side can compute."""
    found, waiting = set(), list(nodes)
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += node.all_input_nodes if sides[node] == EITHER else ()
    return found
