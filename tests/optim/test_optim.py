"""Optimizers, schedules and clipping against PyTorch, and their bookkeeping."""

import copy
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from support import need

import froog
from froog import nn, optim

torch = need("torch")
rng = np.random.default_rng(0)
STARTS = [rng.standard_normal(shape).astype(np.float32) for shape in [(6, 4), (3, 5)]]


def loss_of(params, phase):
    return sum(((p - phase) ** 2).sum() + (p**4).sum() * 0.1 for p in params)


def both(device="cpu"):
    ours = [froog.Tensor(x.copy(), device=device) for x in STARTS]
    return ours, [torch.tensor(x, requires_grad=True) for x in STARTS]


def stepper(params, opt):
    def step(phase):
        opt.zero_grad()
        loss_of(params, phase).backward()
        opt.step()

    return step


def assert_close(ours, theirs, tolerance=2e-5):
    for p, twin in zip(ours, theirs):
        np.testing.assert_allclose(p.numpy(), twin.detach().numpy(), atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize(
    "name, options",
    [
        ("SGD", {}),
        ("SGD", {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
        ("SGD", {"momentum": 0.9, "nesterov": True}),
        ("Adam", {"eps": 1e-3}),
        ("Adam", {"betas": (0.8, 0.9), "weight_decay": 0.1, "amsgrad": True}),
        ("AdamW", {"weight_decay": 0.2}),
        ("RMSprop", {"alpha": 0.99}),
        ("RMSprop", {"alpha": 0.9, "momentum": 0.5, "centered": True, "weight_decay": 0.1, "eps": 1e-2}),
        ("Adagrad", {"lr_decay": 0.1, "weight_decay": 0.1, "initial_accumulator_value": 0.5}),
        ("Adadelta", {"rho": 0.8, "weight_decay": 0.1, "eps": 1e-2}),
        ("Muon", {}),
        ("Muon", {"nesterov": False, "adjust_lr_fn": "match_rms_adamw"}),
    ],
)
def test_100_steps_match_pytorch(name, options, device, mode):
    ours, theirs = both(device)

    def build(library, params, **extra):
        groups = [{"params": params[:1]}, {"params": params[1:], "lr": 0.003}]
        return stepper(params, getattr(library, name)(groups, lr=0.01, **options, **extra))

    step = mode(build(optim, ours, **({"max_grad": 0} if name == "Adam" else {})))
    twin_step = build(torch.optim, theirs)
    for phase in np.sin(np.arange(100)).tolist():
        step(phase)
        twin_step(phase)
    assert_close(ours, theirs, 1e-2 if name == "Muon" else 2e-5)  # PyTorch's Muon iterates in bfloat16


def test_changing_the_rate_compiles_once(device, mode):
    w, traces, seen = froog.Tensor([1.0], device=device), [], []
    opt = optim.SGD([w], lr=0.1)

    @mode
    def step():
        traces.append(None)
        w.sum().backward()
        opt.step()

    for opt.lr in 0.1, 0.1, 0.1, 0.01, 0:
        step()
        seen.append(w.item())
    assert seen == pytest.approx([0.9, 0.8, 0.7, 0.69, 0.69])
    assert len(traces) == (1 if mode is froog.jit else 5)
    opt.param_groups[0].update(lr=1, weight_decay=1)
    step()
    assert w.item() == pytest.approx(-1)


def test_parameters_keep_their_own_step_counts_and_group_settings(mode):
    start = np.random.default_rng(0).standard_normal((4, 3))
    ours = [froog.Tensor(row, requires_grad=True) for row in start]
    theirs = [torch.tensor(row, requires_grad=True) for row in start]

    def groups(weights):
        return [{"params": weights[:3]}, {"params": weights[3:], "lr": 0.3, "betas": (0.5, 0.9)}]

    opt, twin = optim.AdamW(groups(ours), lr=0.1), torch.optim.AdamW(groups(theirs), lr=0.1)

    def train(optimizer, weights, skipped):
        optimizer.zero_grad()
        sum((w * w).sum() for number, w in enumerate(weights) if number != skipped).backward()
        optimizer.step()

    step = mode(lambda skipped: train(opt, ours, skipped))
    for skipped in 1, 1, None, 2, None, 1, None:
        step(skipped)
        train(twin, theirs, skipped)
    np.testing.assert_allclose([w.numpy() for w in ours], [w.detach().numpy() for w in theirs], rtol=1e-10)


def test_a_rate_passed_as_an_argument(mode):
    w, traces = froog.Tensor([1.0]), []
    opt = optim.SGD([w])

    @mode
    def step(lr):
        traces.append(None)
        opt.lr = lr
        w.sum().backward()
        opt.step()

    for lr in 0.5, 0.25, 0.5:
        step(lr)
    assert w.item() == -0.25 and opt.lr == 0.5
    assert len(traces) == (1 if mode is froog.jit else 3)


@pytest.mark.parametrize(
    "build",
    [
        lambda s, opt: s.StepLR(opt, 3, 0.5),
        lambda s, opt: s.MultiStepLR(opt, [2, 7]),
        lambda s, opt: s.ExponentialLR(opt, 0.9),
        lambda s, opt: s.CosineAnnealingLR(opt, 8, 0.01),
        lambda s, opt: s.LambdaLR(opt, lambda step: 1 / (step + 2)),
        lambda s, opt: s.SequentialLR(
            opt, [s.LinearLR(opt, 0.1, total_iters=4), s.CosineAnnealingLR(opt, 8)], [4]
        ),
    ],
)
@pytest.mark.parametrize("inside", [False, True])
def test_schedules_match_pytorch(build, inside, mode):
    (ours, theirs), traces = both(), []
    opt, twin = optim.SGD(ours, lr=0.1), torch.optim.SGD(theirs, lr=0.1)
    schedule, twin_schedule = build(optim.lr_scheduler, opt), build(torch.optim.lr_scheduler, twin)

    @mode
    def step():
        traces.append(None)
        stepper(ours, opt)(0.5)
        if inside:
            schedule.step()

    for _ in range(12):
        step()
        if not inside:
            schedule.step()
        stepper(theirs, twin)(0.5)
        twin_schedule.step()
        assert schedule.get_last_lr() == pytest.approx(twin_schedule.get_last_lr())
    assert_close(ours, theirs)
    assert len(traces) == (1 if mode is froog.jit else 12)


@pytest.mark.parametrize("max_norm, norm_type", [(1.0, 2), (1e3, 2), (1.0, 1), (1.0, np.inf)])
def test_norm_clipping_matches_pytorch(max_norm, norm_type, device, mode):
    ours, theirs = both(device)

    @mode
    def run():
        loss_of(ours, 0.5).backward()
        return optim.clip_grad_norm(ours, max_norm, norm_type)

    loss_of(theirs, 0.5).backward()
    assert_close([run()], [torch.nn.utils.clip_grad_norm_(theirs, max_norm, norm_type)])
    assert_close([p.grad for p in ours], [p.grad for p in theirs])


def test_elementwise_clipping():
    for build, mean in (optim.Adam, 1.0), (optim.AdamW, 10.0):
        w = froog.Tensor([0.0])
        opt, w.grad = build([w]), [100.0]
        opt.step()
        assert opt.state_dict()["state"]["0"]["exp_avg"].item() == pytest.approx(mean)
    w = froog.Tensor([0.0, 0.0])
    w.grad = [100.0, -0.5]
    optim.SGD([w], 1.0, 0, 2).step()
    assert w.tolist() == [-2, 0.5] and w.grad.tolist() == [100, -0.5]


def test_a_parameter_that_backward_missed_is_left_alone(device, mode):
    ours, theirs = both(device)
    opt, twin = optim.AdamW(ours, lr=0.1), torch.optim.AdamW(theirs, lr=0.1)

    @mode
    def step(count):
        loss_of(ours[:count], 0.5).backward()
        opt.step()

    for count in 2, 1, 1, 2, 1, 2:
        step(count)
        stepper(theirs[:count], twin)(0.5)
    assert_close(ours, theirs)


class Plain(optim.Optimizer):
    def __init__(self, params, lr):
        super().__init__(params)
        self.lr = lr

    def step(self):
        for p in self.params:
            p -= p.grad * self.lr


@pytest.mark.parametrize("build", [Plain, optim.SGD])
def test_only_a_lost_gradient_warns(build, mode, monkeypatch):
    monkeypatch.setattr("froog.support.ledger._warned", False)
    w = froog.Tensor([1.0])
    opt = build([w], 0.0)

    @mode
    def step():
        w.sum().backward()
        opt.step()

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for opt.lr in 0.5, 0.5, 0.25:
            step()
        w.sum().backward()
    assert w.item() == -0.25
    with pytest.warns(UserWarning, match="accumulate=True"):
        w.sum().backward()


RESUME = """
import sys, froog
saved = froog.load(sys.argv[1])
w = froog.Tensor(saved["w"])
opt = froog.optim.Adam([w])
schedule = froog.optim.WarmupCosineLR(opt, 3, 10)
opt.load_state_dict(saved["optimizer"])
schedule.load_state_dict(saved["schedule"])
for _ in range(5):
    (w * w * w).sum().backward()
    opt.step()
    schedule.step()
print(w.tolist())
"""


def test_adam_resumes_in_a_new_process(tmp_path):
    w = froog.Tensor([1.0, -2.0])
    opt = optim.Adam([w], lr=0.1, b1=0.8)
    schedule = optim.WarmupCosineLR(opt, 3, 10)
    for step in range(10):
        if step == 5:
            state = {"w": w, "optimizer": opt.state_dict(), "schedule": schedule.state_dict()}
            froog.save(state, tmp_path / "run.safetensors")
        (w * w * w).sum().backward()
        opt.step()
        schedule.step()
    for path in tmp_path / "run.safetensors", Path(__file__).parents[1] / "files" / "adam-1.safetensors":
        output = subprocess.check_output([sys.executable, "-c", RESUME, path], text=True)
        assert [float(x) for x in output.strip("[]\n").split(",")] == pytest.approx(w.tolist(), abs=1e-6)


def test_pytorch_state_loads_between_compiled_steps(device, mode):
    ours, theirs = both(device)
    opt, twin = optim.AdamW(ours, lr=0.5), torch.optim.AdamW(theirs, lr=0.1)
    step, twin_step = mode(stepper(ours, opt)), stepper(theirs, twin)
    step(0.0)
    for _ in range(3):
        twin_step(0.5)
    opt.load_state_dict(twin.state_dict())
    for p, source in zip(ours, theirs):
        p.assign(source.detach().numpy())
    step(0.5)
    twin_step(0.5)
    assert_close(ours, theirs)


def test_a_misfit_state_changes_nothing():
    params, _ = both()
    opt, other, sgd = optim.Adam(params), optim.Adam(params[::-1], lr=0.5), optim.SGD(params, momentum=0.5)
    for source, message in (other, "has shape"), (sgd, "needs"), (optim.Adam(params[:1]), "groups of"):
        with pytest.raises(ValueError, match=message):
            opt.load_state_dict(source.state_dict())
    assert opt.lr == 0.001


@pytest.mark.parametrize(
    "twin, message",
    [
        (lambda p: torch.optim.Adam(p, maximize=True), "maximize"),
        (torch.optim.AdamW, "load it into an AdamW"),
    ],
)
def test_a_pytorch_state_of_another_rule_is_refused(twin, message):
    ours, theirs = both()
    with pytest.raises(ValueError, match=message):
        optim.Adam(ours).load_state_dict(twin(theirs).state_dict())


@pytest.mark.parametrize("before, after", [(0.9, 0), (0, 0.9)])
def test_a_state_saved_after_a_change_of_settings_loads(before, after):
    w = froog.Tensor([1.0])
    opt, again = optim.SGD([w], momentum=before), optim.SGD([w])
    w.sum().backward()
    opt.step()
    opt.momentum = after
    again.load_state_dict(opt.state_dict())
    assert again.momentum == after and again.state_dict()["state"]["0"]["step"] == 1


@pytest.mark.parametrize("count", [0.5, 10**6])
def test_muon_refuses_an_unusable_count_of_iterations(count):
    opt = optim.Muon([froog.ones((2, 2))])
    state = opt.state_dict()
    state["param_groups"][0]["ns_steps"] = count
    with pytest.raises(ValueError, match="ns_steps"):
        opt.load_state_dict(state)


def test_state_follows_the_model(device, mode):
    model = nn.Linear(2, 1)
    opt = optim.Adam(model.parameters(), lr=0.125)
    step = mode(lambda x: (model(x).sum().backward(), opt.step())[1])
    model.load_state_dict({"weight": [[1.0, 1.0]], "bias": [1.0]})
    step(froog.ones(2))
    model.to(device, froog.float16)
    step(froog.ones(2, dtype=froog.float16, device=device))
    mean = opt.state_dict()["state"]["0"]["exp_avg"]
    assert (mean.device, mean.dtype, model.weight.dtype) == (device, froog.float32, froog.float16)
    assert model.weight.tolist() == [[0.75, 0.75]]


def test_a_copy_trains_its_own_parameters():
    w = froog.Tensor([1.0])
    twin, opt = copy.deepcopy((w, optim.Adam([w], lr=0.5)))
    twin.sum().backward()
    opt.step()
    assert (w.item(), twin.item()) == pytest.approx((1, 0.5))


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda w: optim.SGD([]), "no parameters"),
        (lambda w: optim.SGD(w), "list of tensors"),
        (lambda w: optim.SGD([w], lr=-1), "lr must be"),
        (lambda w: optim.SGD([w], nesterov=True), "needs a momentum"),
        (lambda w: optim.SGD([{"params": [w]}, {"params": [w]}]), "two groups"),
        (lambda w: optim.Adam([w], 0.1, (0.9, 0.99)), "write betas="),
        (lambda w: optim.Adam([w], b2=1), "betas must be"),
        (lambda w: optim.Muon([w]), "trains matrices"),
        (lambda w: optim.StepLR(Plain([w], 0.1), 1), "no 'lr'"),
    ],
)
def test_mistakes_are_explained(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(froog.Tensor([1.0]))
