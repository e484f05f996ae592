"""Two hundred bfloat16 steps on real data follow PyTorch's loss. It takes a GPU that PyTorch can use too."""

import importlib
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from support import need

import froog
from froog import optim
from froog.nn import functional as F

torch = need("torch")
if not torch.cuda.is_available():
    pytest.skip("needs a GPU, and PyTorch built for it", allow_module_level=True)

STEPS, RATE = 200, 1e-4
GPT2 = {"vocabulary": 50257, "context": 1024, "width": 768, "layers": 12, "heads": 12}


def digits(rng):
    images, labels, *_ = froog.data.digits()
    images = images.repeat(3, axis=1).repeat(4, axis=2).repeat(4, axis=3)
    return [(images[chosen], labels[chosen]) for chosen in rng.integers(len(images), size=(STEPS, 32))]


def python_source(rng):
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    text = np.frombuffer(b"".join(path.read_bytes() for path in files), np.uint8).astype(np.int64)
    runs = text[rng.integers(len(text) - 513, size=(STEPS, 8, 1)) + np.arange(513)]
    return [(run[:, :-1].copy(), run[:, 1:].reshape(-1)) for run in runs]


@pytest.mark.parametrize("name", ["resnet18", "gpt2"])
def test_bfloat16_training_follows_pytorch(name, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    twins = importlib.import_module("benchmarks.twins")
    torch.manual_seed(0)
    if name == "gpt2":
        model, twin, data = froog.models.GPT2(**GPT2), twins.GPT(**GPT2), python_source
    else:
        model, twin, data = froog.models.ResNet(18), twins.ResNet(18), digits
    model.load_state_dict({key: value.numpy().copy() for key, value in twin.state_dict().items()})
    ours = optim.Adam(model.to("cuda").parameters(), lr=RATE, max_grad=0)
    theirs = torch.optim.Adam(twin.cuda().parameters(), lr=RATE, fused=True)

    @froog.jit
    def step(x, y):
        with froog.autocast(froog.bfloat16):
            loss = F.cross_entropy(model(x).reshape((len(y), -1)), y)
        loss.backward()
        ours.step()
        return loss

    def twin_step(x, y):
        with torch.autocast("cuda", torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(twin(x).reshape(len(y), -1), y)
        theirs.zero_grad()
        loss.backward()
        theirs.step()
        return loss

    batches = data(np.random.default_rng(0))
    found = np.array([step(*batch).item() for batch in batches])
    wanted = np.array([twin_step(*(torch.from_numpy(x).cuda() for x in batch)).item() for batch in batches])
    means = [losses.reshape(10, -1).mean(axis=1) for losses in (found, wanted)]
    print(name, "froog, then PyTorch:", *np.round(means, 3), sep="\n")
    assert wanted[-10:].mean() < wanted[0] / 3
    np.testing.assert_allclose(found[:5], wanted[:5], rtol=0.01)
    np.testing.assert_allclose(*means, rtol=0.03, atol=0.03)
