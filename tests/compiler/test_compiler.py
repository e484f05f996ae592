"""What the passes promise: few kernels, little memory, and addresses that are right."""

import numpy as np
import pytest

import froog
from froog import Tensor, nn, optim
from froog.compiler import index as ix
from froog.compiler import views
from froog.compiler.plan import Call
from froog.core import devices, primitives
from froog.nn import functional as F


def plan_of(fn, *args, **options):
    jitted = froog.jit(fn, **options)
    jitted(*args)
    return getattr(jitted, "_jitted", jitted)._programs.last.plan


def value_at(index, position):
    total = index.offset
    for atom, weight in index.terms:
        inner = position if atom.kind == "digit" else value_at(atom.of, position)
        digit = (
            min(max(inner, 0), atom.size - 1) if atom.kind == "clamp" else inner // atom.stride % atom.size
        )
        total += weight * digit
    return total


def test_index_division_is_exact():
    rng = np.random.default_rng(0)
    for _ in range(300):
        shape = tuple(int(n) for n in rng.integers(1, 7, 3))
        size, weights = int(np.prod(shape)), [int(n) for n in rng.integers(-12, 13, 3)]
        index = ix.combine(ix.unravel(ix.position(size), shape, tuple(rng.permutation(3).tolist())), weights)
        index = index.shifted(int(rng.integers(0, 5)) - index.bounds()[0])
        by = int(rng.integers(1, 13))
        quotient, remainder = ix.divide(index, by)
        for position in range(size):
            expected = divmod(value_at(index, position), by)
            assert (value_at(quotient, position), value_at(remainder, position)) == expected


def test_a_reshape_and_its_inverse_cancel():
    cell = ix.unravel(ix.position(120), (4, 5, 6), (0, 1, 2))
    assert ix.combine(cell, (30, 6, 1)) == ix.position(120)


def test_reshaped_strides_agree_with_numpy():
    rng = np.random.default_rng(1)
    for _ in range(200):
        array = np.arange(48, dtype=np.int8).reshape(2, 4, 6).transpose(rng.permutation(3))
        shape = [(48,), (8, 6), (2, 24), (4, 2, 6), (2, 2, 2, 6), (6, 1, 8), (12, 4)][rng.integers(7)]
        moved, expected = (
            views.moved(primitives.reshape, {"shape": shape}, array.shape, array.strides),
            array.reshape(shape),
        )
        assert (moved is not None) == np.shares_memory(array, expected)
        if moved:
            np.testing.assert_array_equal(np.lib.stride_tricks.as_strided(array, shape, moved[0]), expected)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: froog.tanh(x.T * 2 + 1).reshape(-1) / 3,
        lambda x: froog.softmax(x * 2, axis=-1),
        lambda x: F.layer_norm(x, (64,)),
        lambda x: (froog.exp(x).sum(axis=0) + 1, x.max(axis=0)),
        lambda x: (froog.exp(x) + 1, froog.exp(x) * 2),
    ],
)
def test_these_take_one_kernel_and_no_working_memory(fn):
    plan = plan_of(fn, Tensor.randn(40, 64))
    assert len(plan.steps) == 1 and plan.arena_bytes <= 1024


def test_a_border_of_zeros_becomes_the_convolutions_padding():
    x, weight = Tensor(np.random.randn(2, 4, 7, 6)), Tensor(np.random.randn(8, 4, 3, 3))

    def padded(x, value=0.0):
        return F.conv2d(F.pad(x, (0, 1, 4, 2), value=value), weight, stride=2, padding=1)

    for value in 0.0, 1.0:
        np.testing.assert_allclose(froog.jit(lambda x, v=value: padded(x, v))(x), padded(x, value), atol=1e-9)
    (call,) = [step for step in plan_of(padded, x).steps if "conv" in str(getattr(step, "op", ""))]
    assert call.inputs[0].shape == x.shape


def test_frozen_inference_is_one_call_for_each_convolution():
    blocks = [(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.SiLU()) for _ in range(3)]
    model = nn.Sequential(*(layer for block in blocks for layer in block)).eval()
    plan = plan_of(model, Tensor.randn(2, 8, 9, 9), frozen=True)
    assert [isinstance(step, Call) for step in plan.steps] == [False, True, True, True]  # after a copy
    channels_last = Tensor(np.zeros((2, 9, 9, 8), np.float32).transpose(0, 3, 1, 2))
    assert len(plan_of(model, channels_last, frozen=True).steps) == 3


def test_arguments_may_come_in_any_order_in_memory():
    bump = froog.jit(lambda x, y: (x * 2, y.assign(y + x)))
    cells = np.arange(24, dtype=np.float32)
    for shape, axes in [((4, 2, 3), (1, 2, 0)), ((2, 3, 4), (0, 1, 2)), ((3, 4, 2), (2, 0, 1))] * 2:
        x = cells.reshape(shape).transpose(axes)
        y = Tensor(x)
        np.testing.assert_array_equal(bump(Tensor(x), y)[0].numpy(), x * 2)
        np.testing.assert_array_equal(y.numpy(), x * 2)


def test_weights_are_updated_where_they_lie():
    model = nn.Linear(30, 20)
    opt = optim.Adam(model.parameters())
    step = froog.jit(lambda x: (model(x).sum().backward(), opt.step()))
    x = Tensor.randn(8, 30)
    addresses = set()
    for _ in range(4):
        step(x)
        addresses.add((model.weight.data.ctypes.data, model.weight.grad.data.ctypes.data))
    assert len(addresses) == 1


def test_working_memory_does_not_grow_with_depth():
    def deep(x, depth):
        for _ in range(depth):
            x = froog.tanh(x @ x)
        return x

    sizes = [plan_of(deep, Tensor.randn(64, 64), depth).arena_bytes for depth in (4, 40)]
    assert sizes[0] == sizes[1]


def test_a_cache_entry_is_written_without_copying_the_cache():
    cache = froog.zeros((4, 500, 8), requires_grad=False)

    def write(at, row):
        cache[:, at] = row

    plan = plan_of(write, froog.asarray(3), froog.ones((4, 8)))
    assert max(step.size for step in plan.steps) == 32
    assert cache.numpy().sum(axis=(0, 2)).nonzero()[0].tolist() == [3]


def test_an_index_into_an_empty_axis_is_refused():
    pick = froog.jit(lambda x, index: x[index])
    with pytest.raises(IndexError, match="out of range for an empty axis"):
        pick(froog.zeros((0, 3)), np.array([0, 1]))
    assert pick(froog.zeros((0, 3)), np.zeros(0, int)).shape == (0, 3)


@pytest.mark.parametrize("half", [1, 5, 16])
def test_a_rotary_embedding_is_one_kernel(half, device):
    def rotate(x, angles):
        first, second = froog.split(x.swapaxes(0, 1), 2, axis=-1)
        return x.swapaxes(0, 1) * angles + froog.concat([-second, first], axis=-1) * (1 - angles)

    def pulled(x, angles):
        return froog.vjp(lambda x: rotate(x, angles), x)[1](x.swapaxes(0, 1))[0]

    arrays = [np.random.randn(*shape, 2 * half).astype(np.float32) for shape in [(7, 3), (7,)]]
    tensors = [froog.asarray(x, device=device) for x in arrays]
    for function in rotate, pulled:
        wanted = function(*map(froog.asarray, arrays)).numpy()
        np.testing.assert_allclose(froog.jit(function)(*tensors).numpy(), wanted, atol=1e-6)
    assert len(plan_of(rotate, *tensors).steps) == 1


@pytest.mark.parametrize("shifted", [False, True])
@pytest.mark.parametrize("dtype", [None, froog.bfloat16])
def test_the_logits_and_their_gradient_share_their_memory(dtype, shifted, device):
    head, tokens = (
        nn.Linear(8, 3001).to(device),
        froog.asarray(np.random.randint(3001, size=(4, 90)), device=device),
    )

    def step(x):
        with froog.autocast(dtype):
            logits, labels = (head(x)[:, :-1], tokens[:, 1:]) if shifted else (head(x), tokens)
            loss = F.cross_entropy(logits.reshape((-1, 3001)), labels.reshape((-1,)))
        loss.backward()
        return loss, head.weight.grad, head.bias.grad

    x, jitted = froog.random.normal((4, 90, 8)).to(device), froog.jit(step)
    for found, wanted in zip([y.numpy() for y in jitted(x)], step(x)):
        wanted = wanted.numpy().astype(np.float32)
        np.testing.assert_allclose(
            found.astype(np.float32), wanted, atol=abs(wanted).max() * (2e-2 if dtype else 1e-5)
        )
    if not dtype or device == "cuda":  # other devices widen a 16-bit operand
        assert jitted._programs.last.plan.arena_bytes < 1.3 * 360 * 3001 * (2 if dtype else 4)


@pytest.mark.parametrize("has_epilogues", [False, True])
@pytest.mark.parametrize("bias", [False, True])
def test_products_that_share_an_input_become_one(bias, has_epilogues, device, monkeypatch):
    monkeypatch.setattr(devices.get(device), "products_have_epilogues", has_epilogues)
    layers = nn.ModuleList(nn.Linear(24, width, bias) for width in (24, 7, 7)).to(device)

    def step():
        y = x.tanh()
        q, k, v = (layer(y) for layer in layers)
        ((q.sin() + y).sum(2, keepdims=True) * k.cos() * v).sum().backward()
        return [x.grad, *(weight.grad for weight in layers.parameters())]

    x, jitted = Tensor(np.random.randn(3, 50, 24).astype(np.float32), device=device), froog.jit(step)
    for found, wanted in zip([y.numpy() for y in jitted()], step(), strict=True):
        np.testing.assert_allclose(found, wanted.numpy(), atol=1e-4 * abs(found).max())
    products = [x for x in jitted._programs.last.plan.steps if isinstance(x, Call) and "matmul" in x.op.name]
    assert len(products) == (9 if has_epilogues else 3)
    infer = froog.jit(lambda x: [layer(x) for layer in layers], frozen=True)
    for found, layer in zip(infer(x), layers):
        np.testing.assert_allclose(found.numpy(), layer(x).numpy(), atol=1e-5)
    assert sum(isinstance(x, Call) for x in infer._programs.last.plan.steps) == 1


@pytest.mark.parametrize("cuts", [np.s_[5:, :2, 2:5], np.s_[1::3, ::3, 2::3]])
def test_the_gradient_of_three_slices_is_one_concat(cuts):
    def loss(x):
        a, b, c = (x[:, cut] for cut in cuts)
        return (a.exp().sum(1) * b.sin().sum(1) * c.cos().sum(1)).sum()

    x, jitted = Tensor.randn(4, 9), froog.jit(froog.grad(loss))
    np.testing.assert_allclose(jitted(x).numpy(), froog.grad(loss)(x).numpy(), rtol=1e-4, atol=1e-5)
    steps = jitted._programs.last.plan.steps
    assert not any(expr.op == "inside" for step in steps for expr in step.expressions())
