"""Modules, their state, initialisers, and the cases that layers tend to get wrong."""

import copy
import pickle

import numpy as np
import pytest

import froog
from froog import nn
from froog.nn import functional as F


def network():
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Linear(4, 2))


def values(model):
    return {key: value.tolist() for key, value in model.state_dict().items()}


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(5, 3), nn.Linear(3, 5, bias=False)
        self.head.weight = self.table.weight


def test_cross_entropy_of_extreme_logits(device, mode):
    logits = froog.Tensor([[1, -np.inf, 1], [2000, 0, -np.inf]], device=device, requires_grad=True)

    @mode
    def run(x, labels):
        losses = F.cross_entropy(x, labels, reduction="none")
        losses.sum().backward()
        return losses, x.grad

    losses, gradient = run(logits, froog.asarray([0, 1], device=device))
    np.testing.assert_allclose(losses.numpy(), [0.693147, 2000], rtol=1e-6)
    np.testing.assert_allclose(gradient.numpy(), [[-0.5, 0, 0.5], [1, -1, 0]], atol=1e-6)


@pytest.mark.parametrize("label", [3, -1])
def test_labels_out_of_range_are_named(label, device, mode):
    table, labels = froog.ones((3, 3), device=device), froog.asarray([0, label, 1], device=device)
    for function in F.cross_entropy, F.nll_loss, lambda table, labels: F.embedding(labels, table):
        with pytest.raises(IndexError, match=f"{label} is out of range"):
            mode(function)(table, labels).numpy()


def test_a_bad_label_on_the_cpu_names_its_operation(mode):
    @mode
    def loss(tokens, labels):
        return F.cross_entropy(F.embedding(tokens, froog.ones((30, 3))), labels)

    line = r" at .*test_nn.py:\d+" if mode is froog.jit else ""
    for token, label, operation in (30, 0, "embedding"), (0, 3, "cross_entropy"):
        with pytest.raises(IndexError, match=f"^{operation}{line}: index or label"):
            loss(np.array([token]), np.array([label]))


def test_running_statistics_then_eval_then_loading(device, mode):
    layer = nn.BatchNorm1d(1, eps=0).to(device)
    run, x = mode(lambda x: layer(x)), froog.Tensor([[2], [6]], device=device)
    assert run(x).tolist() == [[-1], [1]]
    np.testing.assert_allclose([layer.running_mean.item(), layer.running_var.item()], [0.4, 1.7], rtol=1e-6)
    layer.eval()
    np.testing.assert_allclose(run(x).numpy(), (x.numpy() - 0.4) / 1.7**0.5, rtol=1e-6)
    layer.load_state_dict({**layer.state_dict(), "running_mean": [2.0], "running_var": [4.0]})
    assert run(x).tolist() == [[0], [2]] and layer.num_batches_tracked.item() == 1


def test_same_padding_puts_the_extra_cell_last(device, mode):
    x, w = froog.Tensor([[1, 2, 3, 4]], device=device), froog.ones((1, 1, 3), device=device)
    assert mode(lambda x: F.conv1d(x, w, stride=2, padding="same"))(x).tolist() == [[6, 7]]


def test_dropout(device, mode):
    layer, x = nn.Dropout(0.75), froog.ones(4000, device=device)
    run = mode(lambda x: layer(x))
    first, second = run(x).numpy(), run(x).numpy()
    assert set(first) == {0, 4} and abs(first.mean() - 1) < 0.1 and (first != second).any()
    layer.eval()
    assert (run(x).numpy() == 1).all()
    assert not F.dropout(x, 1).numpy().any()
    planes = nn.Dropout2d()(froog.ones((8, 8, 2, 2), device=device)).numpy()
    assert set(planes.sum((2, 3)).ravel()) == {0, 8}


def test_binary_cross_entropy_of_certainty_is_finite():
    x = froog.Tensor([0, 1, 0, 1])
    losses = F.binary_cross_entropy(x, [0.0, 1.0, 1.0, 0.0], reduction="none")
    losses.sum().backward()
    assert losses.tolist() == [0, 0, 100, 100] and np.isfinite(x.grad.numpy()).all()
    assert x.grad.tolist()[2] < 0 < x.grad.tolist()[3]


def test_autocast(device, mode):
    layers = nn.Sequential(nn.Conv1d(2, 3, 1), nn.BatchNorm1d(3), nn.GELU(), nn.Linear(4, 4), nn.LayerNorm(4))
    layers.to(device)

    @mode
    def run(x):
        outputs = [x]
        with froog.autocast(froog.bfloat16):
            for layer in layers:
                outputs.append(layer(outputs[-1]))
            loss = F.mse_loss(outputs[-2], outputs[-1])
        loss.backward()
        return [*outputs[1:], loss]

    x = froog.Tensor.randn(5, 2, 4).to(device)
    outputs = run(x)
    assert [y.dtype.name for y in outputs] == ["bfloat16"] * 4 + ["float32"] * 2
    assert all(p.grad.dtype == froog.float32 for p in layers.parameters())
    np.testing.assert_allclose(outputs[-2].numpy(), layers(x).numpy(), atol=0.1)


def test_one_error_lists_every_misfit_and_nothing_changes():
    model, state = network(), network().state_dict()
    before = values(model)
    del state["0.bias"], state["1.running_var"]
    state.update({"extra": np.zeros(1), "3.weight": np.zeros((4, 2)), "3.bias": "text"})
    with pytest.raises(ValueError) as error:
        model.load_state_dict(state)
    for part in "0.bias", "1.running_var", "extra", "3.weight has shape (4, 2)", "3.bias is a str":
        assert part in str(error.value)
    assert values(model) == before
    del state["3.weight"], state["3.bias"]
    missing, unexpected = model.load_state_dict(state, strict=False)
    assert missing == ["0.bias", "1.running_var", "3.weight", "3.bias"] and unexpected == ["extra"]
    assert values(model)["0.weight"] == state["0.weight"].tolist()


@pytest.mark.parametrize(
    "saved",
    [
        lambda state: {f"module.{key}": value for key, value in state.items()},
        lambda state: {"epoch": 3, "state_dict": {f"module.{key}": value for key, value in state.items()}},
        lambda state: {key: value.numpy().astype(np.float64) for key, value in state.items()},
        lambda state: {**state, "1.num_batches_tracked": np.zeros(1)},
        lambda state: {key: value for key, value in state.items() if "num_batches" not in key},
    ],
)
def test_checkpoints_load_however_they_were_saved(saved):
    source, model = network(), network()
    model.load_state_dict(saved(source.state_dict()))
    assert values(model) == values(source) and model[0].weight.dtype == froog.float32


def test_tied_weights():
    source, model = Tied(), Tied()
    assert len(list(model.parameters())) == 1 and list(model.state_dict()) == ["table.weight", "head.weight"]
    model.load_state_dict({"head.weight": source.head.weight})
    assert values(model) == values(source) and model.head.weight is model.table.weight
    model.load_state_dict(source.state_dict())
    with pytest.raises(ValueError, match="ties them"):
        model.load_state_dict({**source.state_dict(), "head.weight": np.zeros((5, 3))})


def test_state_is_a_snapshot_and_arrays_are_not_kept():
    layer, array = nn.Linear(1, 1, bias=False), np.ones((1, 1), np.float32)
    layer.load_state_dict({"weight": array})
    state = layer.state_dict()
    array[:] = 5
    layer.weight += 1
    assert state["weight"].item() == 1 and layer.weight.item() == 2


def test_modules_are_found_in_lists_and_owners_are_not_followed():
    model = nn.Module()
    model.blocks, model.scale = [nn.Dropout(), {"head": nn.Linear(1, 1, bias=False)}], nn.Parameter([1.0])
    model.blocks[0].owner = model
    model.register_buffer("cache", np.zeros(2), persistent=False)
    assert list(model.state_dict()) == ["scale", "blocks.1.head.weight"]
    assert not any(module.training for module in model.eval().modules())
    seen = []
    model.apply(seen.append)
    assert len(seen) == 3 and seen[-1] is model and "2 parameters" in repr(model)


def test_containers():
    model = network()
    assert list(model[1:].state_dict())[0] == "1.weight" and model[-1].out_features == 2
    del model[1]
    model.insert(0, nn.Flatten())
    model[2] = nn.Tanh()
    assert [type(layer).__name__ for layer in model.append(nn.ReLU())] == [
        "Flatten",
        "Linear",
        "Tanh",
        "Linear",
        "ReLU",
    ]
    assert list(model.state_dict()) == ["1.weight", "1.bias", "3.weight", "3.bias"]


def test_printing_shows_layers_and_counts():
    assert repr(
        nn.Sequential(nn.Conv2d(3, 64, 3, stride=2, bias=False), nn.Sequential(nn.ReLU()))
    ).splitlines() == [
        "Sequential(  # 1,728 parameters",
        "  (0): Conv2d(in_channels=3, out_channels=64, kernel_size=(3, 3), stride=(2, 2), bias=False)"
        "  # 1,728 parameters",
        "  (1): Sequential(",
        "    (0): ReLU()",
        "  )",
        ")",
    ]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copies_are_independent_and_train(clone):
    model = network()
    twin = clone(model)
    assert values(twin) == values(model)
    twin(froog.Tensor.randn(4, 3)).sum().backward()
    assert [p.grad is not None for p in twin.parameters()] == [True] * 6
    assert model[0].weight.grad is None and model[1].num_batches_tracked.item() == 0


def test_to_keeps_the_objects(device):
    model = network()
    weight = model[0].weight
    model(froog.Tensor.randn(4, 3)).sum().backward()
    model.to(device).to("float16")
    assert model[0].weight is weight and weight.requires_grad
    assert (weight.dtype, weight.device) == (weight.grad.dtype, weight.grad.device) == (froog.float16, device)
    assert model[1].num_batches_tracked.dtype == froog.int64


@pytest.mark.parametrize(
    "fill, std",
    [
        (nn.init.xavier_uniform_, (2 / 1200) ** 0.5),
        (nn.init.xavier_normal_, (2 / 1200) ** 0.5),
        (nn.init.kaiming_uniform_, (2 / 400) ** 0.5),
        (lambda w: nn.init.kaiming_normal_(w, mode="fan_out", nonlinearity="tanh"), 5 / 3 / 800**0.5),
        (nn.init.trunc_normal_, 0.8796),
        (nn.init.orthogonal_, 400**-0.5),
        (lambda w: w, (3 * 400) ** -0.5),
    ],
)
def test_initialisers(fill, std):
    weight = nn.Conv2d(100, 200, 2).weight
    assert fill(weight) is weight and weight.dtype == froog.float32
    assert weight.numpy().std() == pytest.approx(std, rel=0.02) and abs(weight.numpy().mean()) < std / 50


def test_skipped_initialisation_draws_nothing():
    with nn.init._skipped():
        assert not nn.Linear(3, 3).weight.numpy().any()
    assert np.random.rand() == np.random.RandomState(0).rand()


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda x: nn.Linear(5, 2)(x), r"linear: input \(2, 3, 4, 4\) does not fit weight \(2, 5\)"),
        (lambda x: nn.Conv2d(4, 2, 3)(x), "conv2d: input"),
        (lambda x: nn.Conv2d(3, 2, 5)(x), "does not fit an input"),
        (lambda x: nn.Conv2d(3, 2, 3, stride=0), "stride must be"),
        (lambda x: nn.Conv2d(3, 2, 3, groups=2), "must divide"),
        (lambda x: nn.BatchNorm2d(4)(x), r"must be \(N, 4"),
        (lambda x: nn.BatchNorm1d(3)(froog.ones((1, 3))), "more than one value"),
        (lambda x: nn.LayerNorm(3)(x), "must end in"),
        (lambda x: nn.Dropout(1.5), "between 0 and 1"),
        (lambda x: nn.LSTM(4, 2)(x), "2 or 3 axes"),
        (lambda x: F.mse_loss(froog.ones((3, 1)), froog.ones(3)), "differ in shape"),
        (lambda x: F.cross_entropy(froog.ones((2, 3)), froog.Tensor([0, 1])), "integer labels"),
        (lambda x: F.l1_loss(x, x, reduction="average"), "reduction must be"),
        (lambda x: nn.Sequential(nn.ReLU), "expected a Module"),
        (lambda x: nn.ReLU().load_state_dict("weights.pth"), "froog.load"),
    ],
)
def test_mistakes_are_explained(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(froog.ones((2, 3, 4, 4)))
