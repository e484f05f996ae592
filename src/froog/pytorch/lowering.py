"""AOTAutograd makes a forward and a backward graph of basic operators, free of mutation and aliasing."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition

from froog.pytorch import stand_ins
from froog.pytorch.operators import TABLE
from froog.pytorch.splitting import Splitter

# Operators that Core ATen keeps or lacks, but which PyTorch can spell in those of our table.
_ALSO_DECOMPOSED = """
    _addmm_activation _batch_norm_no_update _batch_norm_with_update_functional addmv
    adaptive_max_pool2d batch_norm_backward bucketize diagonal_scatter erfc exp2 fmax fmin grid_sampler_2d
    lift linalg_vector_norm narrow_copy native_batch_norm native_dropout new_empty_strided normal permute_copy
    unbind_copy uniform upsample_bicubic2d upsample_bilinear2d upsample_trilinear3d var_mean view_copy
"""


@functools.cache
def _decompositions() -> dict[Any, Callable[..., Any]]:
    more = get_decompositions([getattr(torch.ops.aten, name) for name in _ALSO_DECOMPOSED.split()])
    every = {**core_aten_decompositions(), **more, **stand_ins.DECOMPOSITIONS}
    return {operator: rule for operator, rule in every.items() if operator not in TABLE}


def compile_module(module: fx.GraphModule, examples: Sequence[Any], frozen: bool) -> Callable[..., Any]:
    splitter = Splitter()
    seen_by_user: int | None = None  # the forward graph's other outputs are saved for the backward graph

    def partition(joint: fx.GraphModule, inputs: Any, **options: Any) -> Any:
        nonlocal seen_by_user
        if splitter.takes_all(joint.graph):  # else an operator of PyTorch's may count on its usual strides
            seen_by_user = options["num_fwd_outputs"]
        return min_cut_rematerialization_partition(joint, inputs, **options)

    def forward(module: fx.GraphModule, _: Any) -> Any:
        return make_boxed_func(splitter.split(module, seen_by_user))

    def backward(module: fx.GraphModule, _: Any) -> Any:
        return make_boxed_func(splitter.split(module, for_gradients=True))

    def inference(module: fx.GraphModule, _: Any) -> Any:
        facts: Any = torch._guards.TracingContext.get().fw_metadata
        weights = facts.static_input_indices if frozen else ()
        return make_boxed_func(splitter.split(module, frozen=weights))

    compiler = aot_autograd(
        fw_compiler=forward,
        bw_compiler=backward,
        inference_compiler=inference,
        partition_fn=partition,
        decompositions=_decompositions(),
    )
    with stand_ins.in_place():
        compiled = compiler(module, examples)

    def run(*arguments: Any) -> Any:
        try:
            return compiled(*arguments)
        except IndexError as error:
            ours = str(error)
        results = module.forward(*arguments)  # raises the error that the user knows; no input has changed yet
        warnings.warn(
            f"froog refused an index that PyTorch takes, so PyTorch ran this call: {ours}", stacklevel=2
        )
        return results

    return run
