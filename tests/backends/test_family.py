"""The programs of one jitted function share kernels, prepared weights and working memory."""

import gc
import weakref

import numpy as np
import pytest

import froog
from froog import Tensor, nn
from froog.backends import family
from froog.backends.cpu import toolchain


class Encoder(nn.Module):
    def __init__(self):
        self.words, self.places = nn.Embedding(50, 48), nn.Parameter(froog.random.normal((200, 48)))
        self.layers = [nn.TransformerEncoderLayer(48, 3, 80, 0.0, "gelu", batch_first=True) for _ in range(4)]

    def forward(self, tokens):
        x = self.words(tokens) + self.places[: tokens.shape[1]].tanh()
        is_padding = tokens == 0
        for layer in self.layers:
            x = layer(x, src_key_padding_mask=is_padding)
        return x.mean(1)


def check(function, model, batch, length, device="cpu"):
    is_word = np.arange(length) < np.random.randint(1, length + 1, (batch, 1))
    tokens = Tensor(np.random.randint(1, 50, (batch, length)) * is_word, device=device)
    with froog.no_grad():
        np.testing.assert_allclose(function(tokens).numpy(), model(tokens).numpy(), rtol=2e-3, atol=2e-4)


def prepared(function):
    return [x.buffer for x in function._programs.shared.family.prepared.values()]


def test_after_a_few_sizes_another_needs_no_compiler(monkeypatch):
    model = Encoder().eval()
    function = froog.jit(model.forward, frozen=True)
    for length in 11, 24, 40:
        check(function, model, 2, length)
    for batch, length in (2, 33), (5, 9), (3, 48), (7, 16), (2, 150), (16, 64):
        tokens = np.ones((batch, length), np.int64)
        with monkeypatch.context() as patch, froog.no_grad():
            patch.setattr(toolchain, "load", lambda *_: pytest.fail(f"compiled for {tokens.shape}"))  # noqa: B023
            function(tokens)
        check(function, model, batch, length)


def test_generic_kernels_serve_short_and_long_sequences(device, monkeypatch):
    monkeypatch.setattr(family, "_OWN_SIZES", 0)
    layer = nn.TransformerEncoderLayer(32, 2, 32, 0.0, batch_first=True).to(device)
    slope = froog.grad(lambda x, is_padding: layer(x, src_key_padding_mask=is_padding).sin().sum())
    function = froog.jit(slope)
    for length in 5, 64, 70:
        x = froog.random.normal((2, length, 32), device=device)
        is_padding = Tensor(np.arange(length) >= np.array([[3], [length]]), device=device)
        np.testing.assert_allclose(function(x, is_padding).numpy(), slope(x, is_padding).numpy(), atol=2e-3)


def test_prepared_weights_are_shared_and_follow_the_weights(device):
    model = Encoder().eval().to(device)
    function, held = froog.jit(model.forward, frozen=True), []
    for length in 20, 21, 22:
        check(function, model, 2, length, device)
        held.append({id(x) for x in prepared(function)})
    assert len(held[1] - held[0]) == len(held[2] - held[1]) == 1  # the places
    assert device != "cpu" or len(held[0]) >= 16

    old = [*map(weakref.ref, prepared(function))]
    for weight in model.parameters():
        weight.assign(weight * 0.5)
    for length in 21, 23, 20, 22:
        check(function, model, 2, length, device)
    gc.collect()
    assert not [x for x in old if x() is not None]


def test_a_size_that_proves_hot_gets_the_kernels_that_a_first_one_does(device, monkeypatch):
    monkeypatch.setattr(family, "_HOT_RUNS", 5)
    weight = froog.random.normal((20, 20), device=device)

    def total(x):
        return (x @ weight.exp()).softmax(0).square().mean(0)

    function, fresh = (froog.jit(total, frozen=True) for _ in range(2))
    for rows in 3, 4, 37:
        function(x := froog.random.normal((rows, 20), device=device))
    expected = fresh(x).numpy()
    assert function.source() != fresh.source()
    for _ in range(5):
        np.testing.assert_allclose(function(x).numpy(), expected, rtol=1e-4)
    assert function.source() == fresh.source()


def test_equal_layers_of_a_new_size_are_compiled_once(device, monkeypatch):
    model = Encoder().eval().to(device)
    function = froog.jit(model.forward)
    for length in 20, 21, 22:
        check(function, model, 2, length, device)
    stages = function._programs.last.compiled.program.code.stages
    assert len(stages) >= 5 and len({whole for whole, _ in stages}) <= len(stages) - 2
    monkeypatch.setattr(family, "_HOT_RUNS", 3)
    for _ in range(3):
        check(function, model, 2, 22, device)
    assert not function._programs.last.compiled.member.cold


@pytest.mark.parametrize("seed", range(4))
def test_layers_that_only_look_equal_stay_apart(seed, monkeypatch):
    """They differ in constants, wiring and weights; results of some are returned, or used much later."""
    monkeypatch.setattr(family, "_OWN_SIZES", 0)
    rng, weights = np.random.default_rng(seed), [froog.random.normal((6, 6)) for _ in range(3)]
    choices = rng.integers(0, 3, (7, 3)) * (rng.random((7, 3)) < 0.2)

    def network(x):
        seen = [x, x.T]
        for scale, back, which in choices.tolist():
            y = (seen[-1] @ weights[which].cos() * (scale + 1)).tanh()
            seen.append(nn.functional.layer_norm(y - seen[-1 - back % 2].T, (6,)).sin() + y[::-1])
        return seen[-1].T, seen[4][1:], x, seen[-1]

    function, x = froog.jit(network, frozen=True), froog.random.normal((6, 6))
    for found, expected in zip(function(x), network(x)):
        np.testing.assert_allclose(found.numpy(), expected.numpy(), atol=5e-3)
    assert len(function._programs.last.compiled.program.code.stages) > 4


def test_training_on_many_sizes_equals_eager_mode(device):
    def trained(wrapped):
        froog.seed(0)
        layer, head = nn.GRU(3, 5).to(device), nn.Linear(5, 2).to(device)
        optimizer = froog.optim.SGD([*layer.parameters(), *head.parameters()], lr=0.5)

        def step(x):
            head(layer(x)[0]).square().mean().backward()
            optimizer.step()

        step = wrapped(step)
        for length in 4, 9, 6, 13, 4, 6:
            step(froog.random.normal((length, 2, 3), device=device))
        return layer.weight_hh_l0.numpy()

    np.testing.assert_allclose(trained(froog.jit), trained(lambda f: f), atol=1e-5)
