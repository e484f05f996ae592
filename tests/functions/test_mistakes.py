"""Calls that cannot mean what they do keep their results, and warn. Their innocent twins stay quiet."""

import numpy as np
import pytest

import froog
from froog import nn, optim

pytestmark = pytest.mark.filterwarnings("error")


def run(code):
    x = froog.asarray([[1.0, -2, 3], [4, 5, -6]])
    exec(code, {"froog": froog, "nn": nn, "optim": optim, "np": np, "x": x, "batches": froog.data.batches})


@pytest.mark.parametrize(
    "code, words",
    [
        ("x[1][2] = 7", "source did not change"),
        ("x[0][1:] += 1", "source did not change"),
        ("x.T[0] = 1", "source did not change"),
        ("x.reshape(6)[4] = 0", "source did not change"),
        ("x.detach()[0] = 0", "source did not change"),
        ("x[0].assign([1, 2, 3])", "source did not change"),
        ("nn.init.zeros_(x[0])", "source did not change"),
        ("row = x[0]; row += 1; del row", "source did not change"),
        ("for row in x: row *= 2\ndel row", "source did not change"),
        ("x.where(x > 0, 0.0)", r"froog.where\(mask, x, y\)"),
        ("froog.Tensor(2, 3)", r"froog.zeros\(\(2, 3\)\)"),
        ("values, indices = x.max(1)", "argmax"),
        ("values, indices = froog.sort(x)", "argsort"),
        ("x.min(1)[0]", "argmin"),
        ("x.repeat(2, 1)", "tile"),
        ("optim.SGD([x], 0.02, 0.9)", "momentum=0.9"),
        ("optim.RMSprop([x], 1e-2)", "lr=0.01"),
        ("batches([(0.5, 1), (0.25, 0)])", "one array for each part"),
        ("(x.sum() + np.linalg.norm(x)).backward()", "numpy.norm"),
        ("m = np.mean(x, axis=0)\ny = x - m\n(y * y).sum().backward()", "froog.mean"),
        ("froog.grad(lambda x: froog.sum(x) + float(np.std(x)))(x)", "froog.std"),
        ("froog.grad(lambda x: np.sum(x * x))(x)", "froog.sum"),
        ("n = float(np.std(x))\npenalty = n * 0.1\n(x.sum() + penalty).backward()", "froog.std"),
        ("def f(): return abs(np.flip(x)) * 2\nscale = f()\n(x * scale).sum().backward()", "froog.flip"),
        ("froog.Tensor(np.concatenate([x, x])).sum().backward()", "froog.concat"),
    ],
)
def test_warns_at_the_users_line(code, words):
    with pytest.warns(UserWarning, match=words) as heard:
        run(code)
    assert {warning.filename for warning in heard} == {"<string>"}


@pytest.mark.parametrize(
    "code",
    [
        "x[1, 2] = 7; x[0] += 1; x[:, 1] *= 2",
        "row = x[0]; row[1] = 7; assert row.tolist() == [1, 7, 3]; del row",
        "row = x[0]; row += 1; y = x + row; del row",
        "y = x.copy(); y[0] = 1; del y",
        "(x > 0).where(x, 0.0)",
        "first, second = x.max(axis=1)",
        "x.repeat(2, axis=1)",
        "optim.SGD([x], 0.02, 1e-4); optim.RMSprop([x], 0.9, 1e-2)",
        "batches([[1, 2], [3, 4]]); batches([(1, 2), (3, 4)], [0, 1])",
        "loss = (x * x).sum(); log = [np.mean(x), np.histogram(x)]; (loss * 0.5).backward()",
        "(x.sum() + np.linalg.norm(x.numpy())).backward()",
        "rate = len(x) / 3; n = np.std(x); log = f'{n}'; (x * rate).sum().backward()",
        "def f(): return x.sum(), np.std(x)\nloss, n = f(); (loss * (len(x) / 3)).backward()",
        "(x * np.ones_like(x)).sum().backward()",
        "assert (np.ones(3) + x).requires_grad and (np.float32(2) * x).requires_grad",
    ],
)
def test_stays_quiet(code):
    run(code)


@pytest.mark.parametrize(
    "code, words",
    [
        ("np.exp(x)", "froog.exp"),
        ("x.data -= 0.1 * x", "w -= y"),
        ("batches([(np.zeros(3), 1), (np.ones(3), 0)], 32)", "one array for each part"),
        ("batches(froog.data.digits())", "one array for each part"),
    ],
)
def test_refuses(code, words):
    with pytest.raises((TypeError, ValueError), match=words):
        run(code)


def test_a_load_that_changes_values_warns():
    model = nn.Module()
    model.register_buffer("q", froog.zeros(1, dtype=froog.int8))
    model.load_state_dict({"q": froog.asarray([3.0])})
    for value in 2.5, 300:
        with pytest.warns(UserWarning, match="q holds"):
            model.load_state_dict({"q": froog.asarray([value])})
