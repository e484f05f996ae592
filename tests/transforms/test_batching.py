"""Each primitive under vmap, against a loop over the examples."""

import itertools

import numpy as np
import pytest

from froog import Tensor
from froog.composites import attention, pooling
from froog.composites.composite import Composite
from froog.core import primitives as P
from froog.core.autograd import Primitive
from froog.routines import factorizations, fourier
from froog.transforms import grad, vmap
from froog.transforms.batching_rules import RULES, rule_for

B = 3
CONV = {"stride": (2, 1), "padding": ((1, 0), (0, 1)), "dilation": (1, 2), "groups": 2}
X, W, Y = (2, 4, 5, 5), (6, 2, 2, 2), (2, 6, 3, 4)
POOL = {"size": (2, 2), "stride": (2, 1), "padding": ((1, 0), (0, 0)), "dilation": (1, 1)}
QKV = [(2, 2, 3, 4), (2, 2, 5, 4), (2, 2, 5, 3)]
ATTEND = {"scale": 0.5, "causal": True}
# An input is a shape, or a list: a shape, and the number of values that its integers take.
CASES = [
    (P.multiply, [(2, 1), (4,)], {}),
    (P.add, [(), (3, 3)], {}),
    (P.less, [(3,), (2, 3)], {}),
    (P.stop_gradient, [(2,)], {}),
    (P.transfer, [(2,)], {"device": "cpu"}),
    (P.check_index, [[(2,), 4]], {"size": 4, "what": "index"}),
    *[(p, [(2, 3, 4)], {"axes": (0, 2)}) for p in (P.sum, P.max, P.min)],
    *[(p, [(2, 4)], {"axis": 0}) for p in (P.cumsum, P.argsort)],
    (P.iota, [()], {"shape": (4,)}),
    (P.reshape, [(2, 3)], {"shape": (6,)}),
    (P.permute, [(2, 3, 4)], {"axes": (2, 0, 1)}),
    (P.broadcast, [(3, 1)], {"shape": (2, 3, 4)}),
    (P.slice, [(4, 5)], {"starts": (3, 1), "steps": (-1, 2), "shape": (2, 2)}),
    (P.pad, [(2, 2)], {"starts": (1, 0), "steps": (1, 2), "shape": (4, 3), "value": 7.0}),
    (P.concat, [(2, 3), (1, 3)], {"axis": 0}),
    (P.windows, [(2, 5)], {"size": (3,), "stride": (2,)}),
    (P.overlap_add, [(2, 2, 3)], {"stride": (2,), "shape": (2, 5)}),
    (P.gather, [(4, 2), [(3, 2), 4]], {"axis": 0}),
    *[(P.scatter, [(4, 2), [(3, 2), 4], (3, 2)], {"axis": 0, "add": add}) for add in (True, False)],
    (P.matmul, [(2, 3), (3, 4)], {}),
    (P.matmul, [(5, 2, 3), (5, 3, 4)], {}),
    (P.conv, [X, W], CONV),
    (P.conv_input, [Y, W], {"shape": X, **CONV}),
    (P.conv_weight, [X, Y], {"shape": W, **CONV}),
    (P.host, [(2,), ()], {"function": lambda a, b: [a * b], "results": (((2,), np.dtype("f8")),)}),
    (pooling.max_pool, [X], POOL),
    (pooling.max_pool, [(5, 5)], POOL),
    (pooling.max_unpool, [(2, 4, 3, 4), [(2, 4, 3, 4), 4, np.int32]], {"shape": X, **POOL}),
    (attention.attention, QKV, ATTEND),
    (attention.attention_backward, [*QKV, (2, 2, 3, 3), (2, 2, 3, 1), (2, 2, 3, 1), (2, 2, 3, 3)], ATTEND),
    (Composite(lambda a, b: a * b + a), [(2,), (2,)], {}),
]


def test_every_primitive_has_a_rule():
    found = [p for part in (P, attention, pooling) for p in vars(part).values() if isinstance(p, Primitive)]
    assert len(found) > 50 and [p.name for p in found if not rule_for(p)] == []
    elsewhere = {*factorizations.ALL, *fourier.ALL}  # in tests/linalg and tests/fft
    elsewhere |= {p for p in RULES if p.name in ("scan", "while", "cond")}  # in test_control.py
    assert set(RULES) <= {primitive for primitive, _, _ in CASES} | elsewhere


def draw(spec, lead):
    if isinstance(spec, list):
        return np.random.randint(spec[1], size=lead + spec[0], dtype=spec[2] if spec[2:] else np.int64)
    return np.random.standard_normal(lead + spec)


@pytest.mark.parametrize("primitive, specs, params", CASES, ids=[case[0].name for case in CASES])
def test_a_rule_equals_the_loop(primitive, specs, params):
    def f(*inputs):
        result = primitive(*inputs, **params)
        return result if isinstance(result, Tensor) else result[0]

    def loss(function):
        return lambda *inputs: P.sum_to(P.sin(function(*inputs)), ())

    floats = [i for i, spec in enumerate(specs) if isinstance(spec, tuple)]
    for axes in itertools.islice(itertools.product([0, None], repeat=len(specs)), 7):
        if 0 not in axes:
            continue
        arrays = [draw(spec, (B,) if axis == 0 else ()) for spec, axis in zip(specs, axes)]
        inputs = [Tensor(array) for array in arrays]
        examples = [[Tensor(a[i] if axis == 0 else a) for a, axis in zip(arrays, axes)] for i in range(B)]
        expected = np.stack([f(*example).numpy() for example in examples])
        np.testing.assert_allclose(vmap(f, axes)(*inputs).numpy(), expected, atol=1e-10, strict=True)
        if expected.dtype != np.float64:
            continue
        each = [grad(loss(f), floats)(*example) for example in examples]
        inside, around = (
            vmap(grad(loss(f), floats), axes)(*inputs),
            grad(loss(vmap(f, axes)), floats)(*inputs),
        )
        for n, i in enumerate(floats):
            stack = np.stack([gradients[n].numpy() for gradients in each])
            np.testing.assert_allclose(inside[n].numpy(), stack, atol=1e-10)
            np.testing.assert_allclose(around[n].numpy(), stack if axes[i] == 0 else stack.sum(0), atol=1e-10)
