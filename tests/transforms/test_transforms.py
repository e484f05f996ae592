import collections
import contextlib
import tracemalloc

import numpy as np
import pytest
from support import need

import froog
from froog import Tensor, checkpoint, grad, jvp, nn, value_and_grad, vjp, vmap
from froog.nn import functional as F
from froog.support import nesting
from froog.transforms import functional_call

torch = need("torch")
Point = collections.namedtuple("Point", "x y")


def randn(*shape):
    return np.random.standard_normal(shape).astype(np.float32)


def close(got, expected, tolerance=2e-5):
    expected = expected.detach().numpy() if isinstance(expected, torch.Tensor) else np.asarray(expected)
    assert got.shape == expected.shape
    np.testing.assert_allclose(got.numpy(), expected, rtol=tolerance, atol=tolerance)


def twins(device="cpu"):
    def build(n):
        convolutions = n.Conv2d(2, 4, 3, padding=1), n.Tanh(), n.MaxPool2d(2), n.Conv2d(4, 4, 2, groups=2)
        return n.Sequential(*convolutions, n.GroupNorm(2, 4), n.ReLU(), n.Flatten(), n.Linear(16, 3))

    torch.manual_seed(0)
    ours, theirs = build(nn), build(torch.nn)
    ours.load_state_dict({name: Tensor(value.numpy()) for name, value in theirs.state_dict().items()})
    return ours.to(device), theirs


def test_nesting_round_trip():
    tree = {"a": [1, (2, None)], "b": Point(3, collections.OrderedDict(c=4)), "d": ()}
    leaves, structure = nesting.flatten(tree)
    assert leaves == [1, 2, None, 3, 4] and hash(structure) == hash(nesting.flatten(tree)[1])
    assert repr(nesting.unflatten(structure, leaves)) == repr(tree)


def test_per_example_gradients_of_a_convnet(mode, device):
    (ours, theirs), x, y = twins(device), randn(5, 2, 6, 6), np.array([0, 2, 1, 1, 0])

    def loss(parameters, image, label):
        return F.cross_entropy(functional_call(ours, parameters, image[None]), label[None])

    each = mode(vmap(grad(loss), in_axes=(None, 0, 0)))
    got = each(dict(ours.named_parameters()), Tensor(x, device=device), Tensor(y, device=device))
    for i in range(len(x)):
        theirs.zero_grad()
        torch.nn.functional.cross_entropy(
            theirs(torch.tensor(x[i : i + 1])), torch.tensor(y[i : i + 1])
        ).backward()
        for name, parameter in theirs.named_parameters():
            close(got[name][i], parameter.grad)
    assert all(parameter.grad is None for parameter in ours.parameters())


def test_hessian_vector_product(mode, device):
    (ours, theirs), x, v = twins(device), randn(2, 2, 6, 6), randn(2, 2, 6, 6)
    _, expected = torch.autograd.functional.hvp(
        lambda x: theirs(x).pow(2).sum(), torch.tensor(x), torch.tensor(v)
    )
    slope = grad(lambda x: (ours(x) ** 2).sum())

    @mode
    def both(x, v):
        return jvp(slope, (x,), (v,))[1], grad(lambda x: (slope(x) * v).sum())(x)

    for product in both(Tensor(x, device=device), Tensor(v, device=device)):
        close(product, expected, 1e-4)


@pytest.mark.parametrize("wrap", [lambda f: f, checkpoint], ids=["plain", "checkpointed"])
def test_gradient_penalty(mode, device, wrap):
    (ours, theirs), x = twins(device), randn(3, 2, 6, 6)

    @mode
    def penalize(x):
        slopes = grad(lambda x: wrap(ours)(x).sum())(x)
        (((slopes**2).sum(axis=(1, 2, 3)).sqrt() - 1) ** 2).mean().backward()

    penalize(Tensor(x, device=device))
    point = torch.tensor(x, requires_grad=True)
    (slopes,) = torch.autograd.grad(theirs(point).sum(), point, create_graph=True)
    ((slopes.flatten(1).norm(dim=1) - 1) ** 2).mean().backward()
    for a, b in zip(ours.parameters(), theirs.parameters()):
        if a.grad is None:
            assert b.grad is None or not b.grad.any()
        else:
            close(a.grad, b.grad, 1e-4)


def test_nested_arguments_and_extras(mode):
    def f(p, scale, unused):
        return (p["w"].x * p["w"].y).sum() * scale, {"seen": p["w"].x + 1}

    p = {"w": Point(Tensor([1, 2]), Tensor([3, 4]))}
    (value, aux), (dp, dscale, dunused) = mode(value_and_grad(f, (0, 1, -1), True))(p, 2.0, Tensor([5]))
    assert (value.item(), aux["seen"].tolist(), dscale.item(), dunused.tolist()) == (22, [2, 3], 11, [0])
    assert (dp["w"].x.tolist(), dp["w"].y.tolist(), p["w"].x.grad) == ([6, 8], [2, 4], None)


def test_derivatives_of_any_order_do_not_mix():
    assert grad(grad(grad(grad(lambda x: x**5))))(2.0).item() == 240
    assert grad(lambda x: x * grad(lambda y: x + y)(x))(3.0).item() == 1
    assert jvp(lambda x: x * jvp(lambda y: x * y, (x,), (1.0,))[1], (3.0,), (1.0,))[1].item() == 6
    x = Tensor(3.0)
    assert grad(lambda y: x * y)(x).item() == 3
    assert [g.item() for g in grad(lambda a, b: a * b * b, (0, 1))(x, x)] == [9, 18]


def test_no_grad_decorates_stacks_and_refuses_a_second_block():
    x = Tensor([1.0])

    @froog.no_grad()
    def doubled(times):
        return doubled(times - 1) * 2 if times else x

    assert not doubled(3).requires_grad and (x * 2).requires_grad
    with contextlib.ExitStack() as stack:
        stack.enter_context(block := froog.no_grad())
        with pytest.raises(RuntimeError, match="one block each"), block:
            pass
        assert not (x * 2).requires_grad
    assert (x * 2).requires_grad
    with froog.no_grad():
        del block  # freeing it restores nothing
        assert not (x * 2).requires_grad


def test_transforms_under_no_grad_work_and_record_nothing():
    x = Tensor([1, 2])
    with froog.no_grad():
        results = [
            *value_and_grad(lambda x: (x**3).sum())(x),
            *jvp(lambda x: x**3, (x,), (x,)),
            vmap(grad(grad(lambda x: x**3)))(x),
            vmap(lambda x: x)(x),
        ]
    assert [r.tolist() for r in results] == [[9], [3, 12], [1, 8], [3, 24], [6, 12], [1, 2]]
    assert not any(result.requires_grad for result in results)


def test_an_argument_updated_in_place_stays_the_callers():
    def f(x):
        x *= x
        return x

    x = Tensor([3.0])
    assert [t(f)(x).tolist() for t in (grad, vmap, checkpoint)] == [[6], [9], [9]] and x.item() == 3


def test_jacobians_by_rows_and_by_columns(mode):
    w, x = randn(3, 4), randn(3)
    expected = torch.func.jacrev(lambda x: torch.tanh(x @ torch.tensor(w)))(torch.tensor(x))

    def f(x):
        return checkpoint(froog.tanh)(x @ w)

    @mode
    def both(x):
        return vmap(vjp(f, x)[1])(Tensor.eye(4))[0], vmap(lambda v: jvp(f, (x,), (v,))[1], 0, 1)(
            Tensor.eye(3)
        )

    for jacobian in both(Tensor(x)):
        close(jacobian, expected)


def test_vmap_axes_and_nesting(mode):
    a, b, c = randn(2, 3, 4), randn(3), randn(4)
    f = vmap(lambda p, *, k: (p["a"] * p["c"] + k, p["c"]), ({"c": None, "a": -2},), (2, None))
    first, second = mode(f)({"a": Tensor(a), "c": Tensor(c)}, k=Tensor(b))
    close(first, (a * c + b[:, None]).transpose(0, 2, 1))
    close(second, c)
    outer = vmap(lambda x: vmap(lambda y: x * y)(Tensor(c)))
    close(mode(outer)(Tensor(b)), np.outer(b, c))
    close(mode(grad(lambda x: outer(x).sum()))(Tensor(b)), np.full(3, c.sum()))
    assert vmap(lambda x: x * 2)(np.zeros((0, 2), np.float32)).shape == (0, 2)


def test_backward_through_vmap_reaches_closed_over_weights(mode):
    (ours, theirs), x = twins(), randn(3, 2, 2, 6, 6)
    mode(lambda x: (vmap(checkpoint(ours))(x) ** 2).sum().backward())(Tensor(x))
    (theirs(torch.tensor(x).flatten(0, 1)) ** 2).sum().backward()
    for a, b in zip(ours.parameters(), theirs.parameters()):
        close(a.grad, b.grad, 1e-4)


def test_vmap_respects_what_is_constant_inside():
    def f(x):
        with froog.no_grad():
            frozen = x.astype(x.dtype)
        return x * frozen * x.detach()

    assert grad(lambda x: vmap(f)(x).sum())(Tensor([2, 3])).tolist() == [4, 9]


def test_vmap_allows_local_updates_and_refuses_shared_ones(mode):
    def f(x):
        total = froog.zeros(2)
        total[0] = x
        total += x
        return total

    assert mode(vmap(f))(Tensor([1, 2])).tolist() == [[2, 1], [4, 2]]
    norm = nn.BatchNorm1d(2)
    with pytest.raises(RuntimeError, match="batch norm"):
        mode(vmap(norm))(Tensor(randn(3, 4, 2)))
    assert norm.running_mean.tolist() == [0, 0] and norm.num_batches_tracked.item() == 0


def test_each_example_draws_its_own_dropout_mask(mode):
    f = mode(vmap(value_and_grad(lambda x: F.dropout(x, 0.5).sum())))
    (values, masks), (_, later) = f(froog.ones((2, 64))), f(froog.ones((2, 64)))
    close(values, masks.numpy().sum(1, keepdims=True))
    assert masks[0].tolist() != masks[1].tolist() and masks.tolist() != later.tolist()


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda x: grad(lambda x: x)(x), r"one number, not shape \(2,\)"),
        (lambda x: grad(froog.sum)(x.astype("int32")), "only floats"),
        (lambda x: grad(froog.sum, 1)(x), "argnums"),
        (lambda x: grad(froog.sum, has_aux=True)(x), "pair"),
        (lambda x: grad(lambda m: m(x))(nn.ReLU()), "functional_call"),
        (lambda x: vjp(froog.exp, x)[1](Tensor([1, 2, 3])), r"shape \(2,\), not \(3,\)"),
        (lambda x: jvp(froog.exp, x, x), "tuples"),
        (lambda x: vmap(froog.add)(x, Tensor([1, 2, 3])), r"\[2, 3\]"),
        (lambda x: vmap(froog.add, (0,))(x, x), "in_axes.*length 2"),
        (lambda x: vmap(froog.exp, 1)(x), "no axis 1"),
        (lambda x: vmap(froog.exp, 0, None)(x), "out_axes"),
        (lambda x: vmap(lambda x: x.item())(x), "vmap"),
        (lambda x: vmap(lambda x: x.backward())(x), r"vmap\(grad"),
        (lambda x: functional_call(nn.Linear(2, 1), {"wieght": x}, x), "wieght"),
    ],
)
def test_mistakes_are_explained(call, message):
    with pytest.raises((TypeError, ValueError, RuntimeError, KeyError), match=message):
        call(Tensor([1, 2]))


def test_checkpoint_trains_like_the_plain_model(mode, device):
    def train(wrap):
        froog.seed(1)
        block = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(0.3), nn.Tanh()).to(device)
        optimizer = froog.optim.SGD(block.parameters(), lr=0.1)

        @mode
        def step(x):
            (wrap(lambda x: wrap(block)(block(x)))(x) ** 2).mean().backward()
            optimizer.step()

        for _ in range(3):
            step(Tensor(randn(8, 4), device=device))
        return block.state_dict()

    plain, saving = train(lambda f: f), train(checkpoint)
    for name in plain:
        close(saving[name], plain[name].numpy())


def test_checkpoint_counts_related_closed_over_tensors_once():
    w = Tensor(3.0)
    h = w * w
    out = checkpoint(lambda: {"y": h * w, "same": w, "label": "text"})()
    (out["y"] + out["same"]).backward()
    assert (w.grad.item(), h.grad.item(), out["label"]) == (28, 3, "text")


def test_checkpoint_uses_the_state_of_the_forward_pass():
    def gradient(wrap):
        froog.seed(0)
        model, x = nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.5), nn.Tanh()), Tensor(randn(4, 8))
        with froog.autocast(froog.bfloat16):
            loss = wrap(model)(x).sum()
        model.eval()
        model[0].weight.assign(np.zeros((8, 8)))
        loss.backward()
        assert not model[1].training and not model[0].weight.numpy().any()
        return x.grad.tolist(), model[0].weight.grad.tolist()

    assert gradient(checkpoint) == gradient(lambda f: f)


def test_checkpoint_notices_a_late_bound_loop_variable():
    x = Tensor([1.0])
    for w in [Tensor([2.0]), Tensor([3.0])]:
        x = checkpoint(lambda x: x * w)(x)  # noqa: B023
    with pytest.raises(RuntimeError, match="in a loop"):
        x.backward()


def test_checkpoint_saves_memory():
    def block(x):
        for _ in range(8):
            x = froog.sin(x)
        return x

    def peak(f):
        x = froog.ones(4000, dtype=froog.float64)
        tracemalloc.start()
        for _ in range(12):
            x = f(x)
        x.sum().backward()
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert peak(checkpoint(block)) < 0.4 * peak(block)


@pytest.mark.parametrize(
    "transform",
    [grad, checkpoint, lambda f: lambda x: vmap(grad(f))(x[None])[0]],
    ids=["grad", "checkpoint", "vmap"],
)
def test_jit_sees_changes_behind_a_transform(transform):
    power, weight, x = 2, Tensor(1.0), Tensor(3.0)

    def f(x):
        return weight * x**power

    plain = transform(f)
    jitted = froog.jit(plain)
    for power in (2, 3):
        for value in (1.0, 5.0):
            weight.assign(Tensor(value))
            assert jitted(x).item() == plain(x).item(), power


def test_a_jitted_function_inlines_in_each_transform():
    f, x = froog.jit(lambda x: x**3), Tensor(2.0)
    assert f(x).item() == 8 and grad(grad(f))(x).item() == jvp(f, (x,), (1.0,))[1].item() == 12
    assert vmap(f)(Tensor([1, 2])).tolist() == [1, 8]
    checkpoint(f)(x).backward()
    assert x.grad.item() == 12


def test_float_arguments_of_a_jitted_function_pass_through():
    @froog.jit
    def f(x, scale):
        return vmap(grad(lambda x: x * scale))(x), grad(lambda x: checkpoint(froog.multiply)(x, scale).sum())(
            x
        )

    for scale in (2.0, 3.0):
        assert [result.tolist() for result in f(Tensor([1, 2]), scale)] == [[scale, scale]] * 2
