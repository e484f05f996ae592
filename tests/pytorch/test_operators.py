"""Each entry of the table against PyTorch, on PyTorch's own samples (`OpInfo`).

A sample runs in PyTorch, forward and backward. Each operator that it reaches also runs through the table.
FROOG_TEST_OPINFO=all takes every sample of every OpInfo, in six dtypes.
"""

import collections
import contextlib
import itertools
import os
from operator import getitem

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

import froog
from froog.core import devices
from froog.pytorch import lowering, operators

aten = torch.ops.aten
EVERYTHING = os.environ.get("FROOG_TEST_OPINFO") == "all"
DTYPES = [torch.float32, torch.int64, torch.bool]
DTYPES += [torch.float64, torch.bfloat16, torch.uint8] if EVERYTHING else []
TOLERANCE = {torch.float32: 2e-4, torch.float64: 1e-8, torch.bfloat16: 4e-2, torch.float16: 5e-3}
NAMES = {operator.overloadpacket.__name__ for operator in operators.TABLE}
ALSO = """softmax log_softmax max_pool2d max_pool3d avg_pool3d adaptive_avg_pool2d conv1d conv2d
    conv_transpose2d group_norm batch_norm __getitem__ to _unsafe_masked_index_put_accumulate"""
# No sample reaches these. test_backend.py does.
ONLY_IN_GRAPHS = """__lshift__ __rshift__ _native_batch_norm_legit_no_training _safe_softmax _unsafe_view
    alias attention attention_backward bernoulli copy dropout lift_fresh_copy rand_like"""
WITHOUT_VALUES = {"empty", "empty_like", "empty_strided", "empty_permuted"}
# Ties may fall either way, so only the values count.
VALUES_ONLY = {"topk", "sort"}


def is_ill_conditioned(operator, args, kwargs):
    if operator is aten.native_layer_norm_backward.default:
        return args[2] == [1]  # the gradient is 0, and PyTorch's is its rounding error, magnified
    return kwargs.get("rounding_mode") == "trunc" and args[0].dtype == torch.bfloat16  # it rounds first


class Comparing(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.agreed, self.refused, self.wrong = collections.Counter(), collections.Counter(), {}

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        result = operator(*args, **kwargs)
        if operator in operators.TABLE:
            self.compare(operator, args, kwargs, result)
        elif operator is aten.native_batch_norm.default and args[3] is not None:
            functional = aten._native_batch_norm_legit_functional.default
            self.compare(functional, args, {}, functional(*args))
        elif operator in lowering._decompositions() and not operator._schema.is_mutable:
            # Some take fewer cases than PyTorch's kernels do.
            with self, contextlib.suppress(RuntimeError, AssertionError):
                lowering._decompositions()[operator](*args, **kwargs)
        return result

    def compare(self, operator, args, kwargs, expected):
        if EVERYTHING and is_ill_conditioned(operator, args, kwargs):
            return
        # Such zeros have no memory.
        args, expected = pytree.tree_map_only(
            torch.Tensor, lambda x: x.clone() if x._is_zerotensor() else x, (args, expected)
        )
        graph = torch.fx.Graph()

        def placeholder(x):
            node = graph.placeholder("x")
            node.meta["val"] = x
            return node

        node = graph.call_function(operator, *pytree.tree_map_only(torch.Tensor, placeholder, (args, kwargs)))
        node.meta["val"], name = expected, operator.overloadpacket.__name__
        wanted = operators.results_of(node)
        for i in range(len(wanted) * isinstance(expected, (tuple, list))):
            graph.call_function(getitem, (node, i))
        if not operators.translates(node, "cpu"):
            self.refused[operator] += 1
            return
        found = operators.apply(
            node, lambda x: froog.from_dlpack(x.meta["val"].detach().resolve_neg()), "cpu"
        )
        self.agreed[operator] += 1
        if name in WITHOUT_VALUES or torch.Tag.nondeterministic_seeded in operator.tags:
            return
        types = [x.dtype for x in pytree.tree_leaves((args, expected)) if isinstance(x, torch.Tensor)]
        tolerance = max(TOLERANCE.get(dtype, 0) for dtype in types)
        pairs = zip([found] if isinstance(found, froog.Tensor) else found, wanted)
        for ours, theirs in itertools.islice(pairs, 1 if name in VALUES_ONLY else None):
            if theirs is not None:
                scale = theirs.double().nan_to_num(0, 0, 0).abs().mean().nan_to_num(0).clamp(min=1).item()
                try:
                    torch.testing.assert_close(
                        torch.from_dlpack(ours),
                        theirs,
                        rtol=tolerance,
                        atol=tolerance * scale,
                        equal_nan=True,
                    )
                except AssertionError as error:
                    self.wrong.setdefault(operator, f"{operator}{(args, kwargs)}: {error}"[-900:])


def run(info, dtype, mode):
    with_gradient = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
    samples = list(info.sample_inputs("cpu", dtype, requires_grad=with_gradient))
    for sample in samples[:: 1 if EVERYTHING else len(samples) // 4 + 1]:
        with mode:
            results = pytree.tree_leaves(info(sample.input, *sample.args, **sample.kwargs))
            results = [x for x in results if isinstance(x, torch.Tensor) and x.requires_grad]
            if results := [x for x in results if x.layout == torch.strided and not x.is_complex()]:
                torch.autograd.backward(results, [torch.randn_like(x) for x in results])


def is_selected(info):
    name = info.name.removeprefix("nn.functional.")
    return (
        name in NAMES
        or name in ALSO.split()
        or EVERYTHING
        and not name.startswith(("linalg", "fft", "special", "sparse", "jiterator"))
    )


@pytest.mark.filterwarnings("ignore")
def test_the_table_agrees_with_pytorch(monkeypatch):
    monkeypatch.setattr(
        devices.get("cpu"), "_eager_kernels", False
    )  # meanings are what counts, and NumPy needs no compiling
    mode = Comparing()
    torch.manual_seed(0)
    for info in filter(is_selected, op_db):
        for dtype in DTYPES:
            if info.supports_dtype(dtype, "cpu"):
                run(info, dtype, mode)
    reached = {operator.overloadpacket.__name__ for operator in mode.agreed}
    assert not mode.wrong, "\n\n".join(mode.wrong.values())
    assert NAMES - reached <= set(ONLY_IN_GRAPHS.split())
    assert mode.refused.total() < 0.02 * mode.agreed.total(), mode.refused
