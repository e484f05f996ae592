"""Hooks, computed weights, and `device=` and `dtype=`."""

import copy
import inspect
import pickle

import numpy as np
import pytest
from layer_support import close, compare, normal, torch

import froog
from froog import nn


def network(nn):
    return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))


def test_hooks_replace_values_and_gradients(device, mode):
    def build(nn):
        model = network(nn)
        model[0].register_forward_pre_hook(lambda _, args: args[0] + 1)
        model[0].register_forward_hook(lambda _, args, y: y * 2)
        model[0].register_forward_hook(
            lambda _, args, kwargs, y: y + args[0].sum(), prepend=True, with_kwargs=True
        )
        model[1].register_full_backward_hook(lambda _, inputs, outputs: (inputs[0] + outputs[0],))
        model[2].register_full_backward_pre_hook(lambda _, outputs: (outputs[0] * 3,))
        model[2].weight.register_hook(lambda gradient: gradient.clip(-1, 1))
        return model

    compare(build, [normal(5, 3)], device, mode)


@pytest.mark.parametrize("jitted", ["nothing", "step", "model"])
@pytest.mark.parametrize("on", ["module", "tensor"])
def test_grad_cam_sees_each_call(jitted, on, recwarn):
    def watch(model):
        seen = {}

        def forward(_, args, output):
            seen["values"] = output.detach()
            if on == "tensor":
                output.register_hook(lambda gradient: seen.update(gradients=gradient))

        model[0].register_forward_hook(forward)
        if on == "module":
            model[0].register_full_backward_hook(lambda _, __, outputs: seen.update(gradients=outputs[0]))
        return seen

    ours, theirs = network(nn), network(torch.nn)
    ours.load_state_dict(theirs.state_dict())
    model = froog.jit(ours) if jitted == "model" else ours

    def step(x):
        model(x)[:, 1].sum().backward()

    step = froog.jit(step) if jitted == "step" else step
    step(froog.asarray(normal(2, 3)))  # before there are hooks
    seen, expected = watch(ours), watch(theirs)
    for x in normal(3, 2, 3):
        step(froog.asarray(x))
        theirs(torch.tensor(x))[:, 1].sum().backward()
        for key in "values", "gradients":
            close(seen[key], expected[key])
    assert any("eagerly" in str(x.message) for x in recwarn) == (jitted == "model")


def test_adding_and_removing_hooks_is_seen(mode):
    layer, x = nn.Linear(1, 1), froog.Tensor([1.0], requires_grad=True)
    layer.load_state_dict({"weight": np.float32([[2]]), "bias": np.float32([0])})

    @mode
    def step(x):
        layer(x).backward()
        return layer.weight.grad, x.grad

    def gradients():
        return [gradient.item() for _ in range(3) for gradient in step(x)][-2:]

    assert gradients() == [1, 2]
    for register, hook, expected in [
        (layer.register_forward_hook, lambda _, __, y: y * 3, [3, 6]),
        (layer.weight.register_hook, lambda g: g * 5, [5, 2]),
        (x.register_hook, lambda g: -g, [1, -2]),
    ]:
        with register(hook):
            assert gradients() == expected
        assert gradients() == [1, 2]


def test_a_hook_must_return_a_gradient():
    x = froog.Tensor([1.0, 2.0])
    x.register_hook(lambda gradient: gradient.sum())
    with pytest.raises(ValueError, match="register_hook.*shape"):
        x.sum().backward()


NORMS = {
    "weight": lambda nn: nn.utils.weight_norm(nn.Conv1d(2, 3, 2)),
    "whole weight": lambda nn: nn.utils.parametrizations.weight_norm(nn.Conv1d(2, 3, 2), dim=None),
    "spectral": lambda nn: nn.utils.spectral_norm(nn.ConvTranspose1d(2, 3, 2)),
    "newer spectral": lambda nn: nn.utils.parametrizations.spectral_norm(
        nn.Conv1d(2, 3, 2), n_power_iterations=2
    ),
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", NORMS)
def test_norms_match_pytorch(name, device, mode):
    compare(NORMS[name], [normal(2, 2, 4)], device, mode, lambda layer, x: [layer(x), layer(x * 2)])


@pytest.mark.parametrize("name", NORMS)
def test_a_normed_layer_can_be_copied_and_made_plain(name):
    layer, x = NORMS[name](nn).eval(), normal(2, 4)
    expected = layer(x).numpy()
    remove = {"weight": nn.utils.remove_weight_norm, "spectral": nn.utils.remove_spectral_norm}
    for twin in copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
        remove.get(name, nn.utils.parametrize.remove_parametrizations)(twin, "weight")
        assert sorted(twin.state_dict()) == ["bias", "weight"]
        np.testing.assert_allclose(twin.train()(x), expected, atol=1e-6)
    np.testing.assert_array_equal(layer(x), expected)


def test_every_layer_takes_a_device_and_a_dtype(device):
    arguments = {"dropout": 0.0, "nhead": 2, "num_heads": 2}
    for name in set(nn.__all__) - {
        "Parameter",
        "QuantizedWeight",
        "TransformerEncoder",
        "TransformerDecoder",
    }:
        if inspect.isclass(kind := getattr(nn, name)) and inspect.isfunction(kind.__init__):
            wanted = inspect.signature(kind).parameters.values()
            given = {
                p.name: arguments.get(p.name, 4)
                for p in wanted
                if p.default is p.empty and p.kind == p.POSITIONAL_OR_KEYWORD
            }
            if name not in ("Transformer", "Unflatten"):
                state = kind(**given, device=device, dtype=froog.float16).state_dict().values()
                assert {(x.device, x.dtype.name) for x in state} <= {
                    (device, "float16"),
                    (device, "int64"),
                }, name
    assert nn.Transformer(4, 2, 1, 1, 4, dtype=froog.float64).decoder.norm.weight.dtype == froog.float64
