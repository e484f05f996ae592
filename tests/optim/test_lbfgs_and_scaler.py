"""LBFGS and loss scaling against PyTorch."""

from pathlib import Path

import numpy as np
import pytest
from support import need

import froog
from froog import nn, optim

torch = need("torch")
FILES = Path(__file__).parents[1] / "files"
START = np.array([-1.2, 1.0, 0.5, -0.3])


def rosenbrock(x, opt):
    def closure():
        opt.zero_grad()
        loss = (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()
        loss.backward()
        return loss

    return closure


@pytest.mark.filterwarnings("error:jit")
@pytest.mark.parametrize(
    "options",
    [
        {"lr": 0.1, "max_iter": 4, "history_size": 3},
        {"line_search_fn": "strong_wolfe", "max_iter": 6},
        {"line_search_fn": "strong_wolfe", "max_iter": 3, "lr": 30, "max_eval": 40},
        {"line_search_fn": "strong_wolfe", "max_iter": 3, "lr": 1e-3, "max_eval": 40},
    ],
)
def test_lbfgs_takes_pytorchs_path(options, mode):
    x, twin = froog.Tensor(START.copy()), torch.tensor(START, requires_grad=True)
    opt, twin_opt = optim.LBFGS([x], **options), torch.optim.LBFGS([twin], **options)
    closure = mode(rosenbrock(x, opt))
    for number in range(5):
        assert opt.step(closure).item() == pytest.approx(
            twin_opt.step(rosenbrock(twin, twin_opt)).item(), rel=1e-5
        )
        np.testing.assert_allclose(x.numpy(), twin.detach(), atol=1e-6)
        if number in (1, 2):
            opt.load_state_dict((opt if number == 1 else twin_opt).state_dict())


def test_lbfgs_backs_away_from_a_loss_that_is_nan(device):
    x = froog.Tensor([4.0], device=device)

    def closure():
        (loss := x - x.log()).backward()
        return loss

    optim.LBFGS([x], lr=50, line_search_fn="strong_wolfe", max_eval=200).step(closure)
    assert x.item() == pytest.approx(1, abs=1e-2)


def test_a_jitted_lbfgs_step_runs_eagerly():
    x = froog.Tensor(START[:2].copy())
    opt = optim.LBFGS([x], line_search_fn="strong_wolfe", max_iter=200)
    with pytest.warns(UserWarning, match="jit its closure"):
        froog.jit(lambda: opt.step(rosenbrock(x, opt)))()
    np.testing.assert_allclose(x.numpy(), 1, atol=1e-3)


def test_stored_states_open():
    stored, x, scaler = (
        froog.load(FILES / "lbfgs-scaler-1.safetensors"),
        froog.Tensor(START),
        optim.GradScaler(),
    )
    opt = optim.LBFGS([x.assign(stored["x"])])
    opt.load_state_dict(stored["lbfgs"])
    opt.step(rosenbrock(x, opt))
    np.testing.assert_allclose(x.numpy(), stored["next x"], atol=1e-9)
    scaler.load_state_dict(stored["scaler"])
    assert (scaler.get_scale(), scaler.growth_interval) == (128, 7)
    with pytest.raises(ValueError, match="Nothing has changed"):
        optim.LBFGS([froog.Tensor([1.0])]).load_state_dict(stored["lbfgs"])


@pytest.mark.filterwarnings("error")
def test_the_scaler_skips_and_grows_like_pytorchs(device, mode):
    def build(w, optim, scaler, clip):
        opt, scaler = optim.AdamW([w], lr=0.1), scaler("cpu", growth_interval=2)

        def step(factor):
            opt.zero_grad()
            scaler.scale((w * w * factor).sum()).backward()
            scaler.unscale_(opt)
            clip([w], 1.0)
            scaler.step(opt)
            scaler.update()

        return step, scaler, opt

    w, twin = froog.Tensor([1.0, -2.0], device=device), torch.tensor([1.0, -2.0], requires_grad=True)
    step, scaler, opt = build(w, optim, optim.GradScaler, optim.clip_grad_norm)
    twin_step, twin_scaler, _ = build(twin, torch.optim, torch.amp.GradScaler, torch.nn.utils.clip_grad_norm_)
    step = mode(step)
    for factor in 1e36, 1.0, 0.1, 2.0, np.nan, 1e36, 0.2, 1.0:
        step(factor)
        twin_step(factor)
        np.testing.assert_allclose(w.numpy(), twin.detach(), rtol=1e-5)
        assert scaler.get_scale() == twin_scaler.get_scale()
    assert opt.state_dict()["state"]["0"]["step"] == 5


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("enabled", [True, False])
def test_scaling_saves_gradients_that_float16_would_lose(enabled, mode):
    layer, scaler = nn.Linear(1, 1, bias=False), optim.GradScaler(enabled=enabled)
    opt, before = optim.SGD(layer.parameters(), lr=1e8), layer.weight.item()

    @mode
    def step(x):
        with froog.autocast(froog.float16):
            loss = layer(x).astype(froog.float32).sum() * 1e-8
        scaler.scale(loss).backward()
        scaler.step(opt)
        scaler.update()

    step(froog.ones((1, 1)))
    assert before - layer.weight.item() == pytest.approx(float(enabled), abs=1e-2)
