"""A jitted function is a part like any other: a jitted module is a module, and gradients flow through it."""

import copy
import pickle

import numpy as np
import pytest

import froog
from froog import Tensor, nn, optim
from froog.nn import functional as F

pytestmark = pytest.mark.filterwarnings("error:jit")


def same_both_ways(program, tolerance=1e-5):
    results = []
    for wrap in (lambda function: function, froog.jit):
        froog.seed(0)
        results.append(program(wrap))
    assert len(results[0]) == len(results[1])
    for eager, jitted in zip(*results):
        assert (eager is None) == (jitted is None)
        if eager is not None:
            np.testing.assert_allclose(jitted.numpy(), eager.numpy(), atol=tolerance, rtol=tolerance)


def test_a_jitted_module_keeps_its_keys_mode_and_class():
    inner = nn.Sequential(nn.Dropout(0.5), nn.Linear(2, 2))
    plain, model = nn.Sequential(nn.Linear(2, 2), inner), nn.Sequential(nn.Linear(2, 2), froog.jit(inner))
    assert list(model.state_dict()) == list(plain.state_dict()) and repr(model) == repr(plain)
    assert isinstance(model[1], nn.Sequential) and len(model[1]) == 2 and model[1][1] is inner[1]
    model.load_state_dict(plain.state_dict())
    x = froog.ones((8, 2))
    assert model(x).tolist() != model(x).tolist()
    model.eval()
    assert not inner.training
    for version in model, copy.deepcopy(model), pickle.loads(pickle.dumps(model)), froog.jit(model):
        np.testing.assert_allclose(version(x).numpy(), plain(x).numpy(), atol=1e-6)
    copy.deepcopy(model).train()
    assert not inner.training and inner[1].weight is model[1][1].weight


def test_an_eager_loop_trains_a_jitted_model(device):
    def program(wrap):
        layers = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(0.2), nn.Flatten()
        model = wrap(nn.Sequential(*layers, nn.Linear(16, 3)).to(device))
        opt, losses = optim.SGD(model.parameters(), lr=0.1), []
        for _ in range(4):
            x = froog.random.normal((5, 2, 4, 4), device=device)
            losses.append(F.cross_entropy(model(x), froog.arange(5, device=device) % 3))
            losses[-1].backward()
            opt.step()
        return [*losses, *model.state_dict().values()]

    same_both_ways(program, 1e-5 if device == "cpu" else 2e-3)


def test_gradients_pass_through_many_calls_and_eager_layers():
    def program(wrap):
        before, cell, found = nn.Linear(2, 3), wrap(nn.Sequential(nn.Linear(3, 3), nn.Tanh())), []
        for _ in range(2):
            x = Tensor([[1.0, 2.0]])
            h = before(x)
            for _ in range(3):
                h = cell(h) + h
            h.sum().backward()
            found += [x.grad, before.weight.grad, cell[0].weight.grad]
        return found

    same_both_ways(program)


def test_a_result_without_a_gradient_gives_none_to_its_weights():
    def program(wrap):
        a, b, found = nn.Parameter([1.0, 2.0]), nn.Parameter([0.0, 3.0]), []
        both = wrap(lambda x, rate: {"a": froog.exp(a * x * rate), "b": froog.log(b * x), "n": x > 0})
        for used in "a", "a", "ab", "a":
            a.grad = b.grad = None
            results = both(froog.ones(2), float(len(found)) / 10)
            sum(results[key][1] for key in used).backward()
            found += [a.grad, b.grad]
        return found

    same_both_ways(program)


@pytest.mark.parametrize("kind", ["recurrent", "attention", "checkpoint"])
def test_gradients_pass_through_loops_composites_and_checkpoints(kind):
    def program(wrap):
        layer = nn.GRU(4, 4) if kind == "recurrent" else nn.TransformerEncoderLayer(4, 2, 8)
        run, found = wrap(froog.checkpoint(layer) if kind == "checkpoint" else layer), []
        for _ in range(2):
            result = run(froog.random.normal((3, 2, 4)))
            (result[0] ** 3).sum().backward()
            found += [p.grad for p in layer.parameters()]
        return found

    same_both_ways(program, 1e-4)


def test_a_gradient_is_that_of_the_call_not_of_later_values():
    def program(wrap):
        w, scale = nn.Parameter([2.0]), froog.ones(1)

        @wrap
        def noisy():
            result = w * w * scale * froog.random.normal((1,))
            scale.assign(scale + 1)
            return result

        first, second = noisy(), noisy()
        w.assign([5.0])
        (first + second).backward()
        return [w.grad, scale]

    same_both_ways(program)


class Inverse(froog.tensor.Function):
    seen = []

    @staticmethod
    def forward(ctx, a):
        Inverse.seen.append(a.copy())
        ctx.inverse = np.linalg.inv(a)
        return ctx.inverse

    @staticmethod
    def backward(ctx, grad):
        return -ctx.inverse.T @ grad @ ctx.inverse.T


def test_a_function_on_arrays_sees_only_real_input():
    def program(wrap):
        Inverse.seen.clear()
        a, invert = Tensor([[2.0, 0], [1, 4]]), wrap(lambda a: Inverse.apply(Inverse.apply(a * 2) * 4))
        (invert(a) + invert(a * 2) ** 2).sum().backward()
        batched = wrap(froog.vmap(Inverse.apply))(froog.stack([a, a * 2]).detach())
        assert all(x[0, 1] == 0 for x in Inverse.seen)
        return [a.grad, batched]

    same_both_ways(program)


def test_a_function_that_declares_its_shape_runs_once():
    class Counted(froog.tensor.Function):
        runs = []
        result_shape = staticmethod(lambda x, bins: ((bins,), froog.int64))

        @staticmethod
        def forward(ctx, x, bins):
            Counted.runs.append(x)
            return np.bincount(x, minlength=bins)

    assert froog.jit(lambda x: Counted.apply(x, bins=3))(froog.asarray([0, 2, 2])).tolist() == [1, 0, 2]
    assert len(Counted.runs) == 1


def test_a_result_of_a_function_with_its_own_backward_says_what_to_do():
    w = Tensor([1.0])

    @froog.jit
    def step():
        (loss := (w * w).sum()).backward()
        return loss

    with pytest.raises(froog.TraceError, match=r"Move the backward\(\)"):
        step().backward()


def test_a_backward_inside_that_misses_weights_outside_says_so():
    encoder, w = nn.Linear(1, 1), Tensor([1.0])
    with pytest.warns(UserWarning, match=r"test_jit_modules\.py:\d+ stops at an argument"):
        froog.jit(lambda h: (h * w).sum().backward())(encoder(froog.ones(1)))


def test_a_backward_inside_that_reaches_only_plain_arguments_says_so():
    step = froog.jit(lambda x: (x * x).sum().backward())
    with pytest.warns(UserWarning, match=r"test_jit_modules\.py:\d+ gives no tensor a gradient"):
        step(Tensor([3.0]))
    step(x := Tensor([3.0], requires_grad=True))
    assert x.grad.tolist() == [6.0]
