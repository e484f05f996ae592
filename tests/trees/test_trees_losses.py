"""Boosting on losses that users write."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from support import need

import froog
from froog import trees
from froog.nn import functional as F
from froog.tensor import Function
from froog.trees import GradientBoostingClassifier, GradientBoostingRegressor, losses

rng = np.random.default_rng(0)
X = rng.uniform(-2, 2, (1000, 3))
SIGNAL = np.sin(2 * X[:, 0]) + X[:, 1]
Y = SIGNAL + rng.normal(0, 0.3, len(X))
QUICK = {"max_iter": 25, "learning_rate": 0.25, "max_leaf_nodes": 8}


def regress(loss, y=Y, weight=None, **params):
    return GradientBoostingRegressor(loss, **QUICK | params).fit(X, y, weight)


def test_derivatives_match_closed_forms():
    logits, target = np.array([[-800.0], [-2], [0], [0], [3], [800]]), np.array([1.0, 0, 0, 1, 1, 0])
    gradient, curvature = losses.Objective(losses.log_loss, target, logits[2], "").derivatives(logits)
    p = (1 + np.tanh(logits / 2)) / 2
    np.testing.assert_allclose([gradient, curvature], [p - target[:, None], p * (1 - p)], atol=1e-14)

    logits, target = np.random.default_rng(0).normal(size=(6, 3)), np.arange(6) % 3
    p = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    for loss in (losses.log_loss, F.cross_entropy):
        found = losses.Objective(loss, target, logits[0], "").derivatives(logits)
        np.testing.assert_allclose(found, [p - np.eye(3)[target], p * (1 - p)], atol=1e-14)


@pytest.mark.parametrize("loss", [lambda p, t: (p - t) ** 2, lambda p, t: ((p - t) ** 2).sum(), F.mse_loss])
def test_each_row_a_sum_or_a_mean(loss):
    weight = np.arange(len(Y)) % 4
    expected = regress("squared_error", weight=weight, max_iter=5).predict(X)
    np.testing.assert_allclose(regress(loss, weight=weight, max_iter=5).predict(X), expected, atol=1e-6)


class Quartic(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**4

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 4 * ctx.saved_tensors[0] ** 3


AWKWARD = {
    "absolute": lambda p, t: abs(p - t),
    "huber": lambda p, t: froog.where(abs(p - t) < 1, (p - t) ** 2 / 2, abs(p - t) - 0.5),
    "pseudo-huber": lambda p, t: froog.sqrt(1 + (p - t) ** 2),
    "cauchy": lambda p, t: froog.log1p((p - t) ** 2),
    "coupled": lambda p, t: froog.sqrt(froog.mean((p - t) ** 2)),
    "tiny": lambda p, t: 1e-20 * (p - t) ** 2,
    "on arrays": lambda p, t: Quartic.apply(p - t),
}


@pytest.mark.parametrize("scale", [1, 1000])
@pytest.mark.parametrize("name", AWKWARD)
def test_flat_negative_or_absent_curvature(name, scale):
    least = 0.7 if (name, scale) == ("cauchy", 1000) else 0.97  # there, nearly every row is an outlier
    assert regress(AWKWARD[name], Y * scale).score(X, SIGNAL * scale) > least


def test_a_robust_loss_ignores_outliers():
    spoilt = np.where(np.arange(len(Y)) % 20, Y, 1e6)
    assert regress("absolute_error", spoilt).score(X, SIGNAL) > 0.95
    assert regress("squared_error", spoilt).score(X, SIGNAL) < 0


@pytest.mark.parametrize("loss", ["quantile", "absolute_error", "poisson", "gamma"])
def test_named_losses_do_as_well_as_in_scikit_learn(loss, tmp_path):
    metrics, y = need("sklearn.metrics"), 1000 * np.exp(Y)
    measure = {
        "quantile": lambda *pair: metrics.mean_pinball_loss(*pair, alpha=0.8),
        "absolute_error": metrics.mean_absolute_error,
        "poisson": metrics.mean_poisson_deviance,
        "gamma": metrics.mean_gamma_deviance,
    }[loss]
    with need("threadpoolctl").threadpool_limits(1, "openmp"):
        peer = need("sklearn.ensemble").HistGradientBoostingRegressor(loss, quantile=0.8, **QUICK).fit(X, y)
        theirs = measure(y, peer.predict(X))
    regress(loss, y, quantile=0.8).save(tmp_path / "model")
    assert measure(y, trees.load(tmp_path / "model").predict(X)) < 1.1 * theirs


def test_a_loss_on_several_classes():
    def focal(logits, target):
        log_p = froog.take_along_axis(froog.log_softmax(logits, axis=1), target[:, None], axis=1)
        return -((1 - froog.exp(log_p)) ** 2) * log_p

    y = np.digitize(SIGNAL, [-1, 1])
    model = GradientBoostingClassifier(focal, max_iter=10, learning_rate=0.3, early_stopping=True).fit(X, y)
    assert model.score(X, y) > 0.95 and (np.diff(model.train_score_) > 0).all()


@pytest.mark.parametrize("loss", ["squared_error", F.l1_loss, lambda p, t: (p - t) ** 2 / t.max().item()])
def test_compiled_losses_equal_eager_ones(loss, monkeypatch):
    expected = regress(loss, max_iter=3).predict(X)
    monkeypatch.setattr(losses, "_WORTH_COMPILING", 0)
    np.testing.assert_allclose(regress(loss, max_iter=3).predict(X), expected, atol=1e-9)


def test_a_file_keeps_the_model_but_not_its_loss(tmp_path):
    model = regress(AWKWARD["huber"], max_iter=2)
    model.save(tmp_path / "model")
    loaded = trees.load(tmp_path / "model")
    assert np.array_equal(loaded.predict(X), model.predict(X))
    with pytest.raises(ValueError, match="does not keep a loss function"):
        loaded.fit(X, Y)


@pytest.mark.parametrize(
    "loss, message",
    [
        (lambda p, t: 1.0, "must return a float Tensor, not float"),
        (lambda p, t: p > t, "not bool"),
        (lambda p, t: p[:7], r"not the shape \(7,\)"),
        (lambda p, t: froog.sqrt(p - t), "NaN or infinite"),
        (lambda p, t: p - t, "falls without end"),
        (lambda p, t: (p.detach() - t) ** 2, "no gradient"),
    ],
)
def test_bad_losses(loss, message):
    with pytest.raises((TypeError, ValueError), match=message):
        regress(loss)


def example(name, capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / name))
    return capsys.readouterr().out


def test_quantile_example(capsys):
    assert 87 < float(re.search(r"holds ([\d.]+)%", example("quantile_boosting.py", capsys))[1]) < 93


def test_focal_example(capsys):
    plain, focal = re.findall(r"recall (\d+)%, precision (\d+)%", example("focal_boosting.py", capsys))
    assert int(focal[0]) > int(plain[0]) + 5 and int(focal[1]) > 50


def test_the_example_in_the_manual(tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs/trees.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    assert float(capsys.readouterr().out.split()[0]) > 0.85
