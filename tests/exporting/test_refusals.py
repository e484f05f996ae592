"""What cannot be exported is named with its line, and no file is harmed."""

import numpy as np
import pytest
from support import need

import froog
from froog import nn
from froog.nn import functional as F
from froog.tensor import Function

need("onnx")
X, COUNT = np.ones((2, 3), np.float32), froog.zeros(())


class Sinc(Function):
    @staticmethod
    def forward(ctx, x):
        return np.sinc(x)


CASES = {
    "a call of Python": lambda x: Sinc.apply(x) + 1,
    "cholesky": lambda x: froog.linalg.cholesky(x @ x.T),
    "inverse": lambda x: froog.linalg.inv(x.sum() + froog.eye(100)),
    "needs the value of a tensor": lambda x: x if x.sum() > 0 else -x,
    "random numbers of dropout": lambda x: F.dropout(x, 0.5, training=True),
    "changes a tensor from outside": lambda x: x + COUNT.assign(COUNT + 1),
}


@pytest.mark.parametrize("suffix", [".onnx", ".c"])
@pytest.mark.parametrize("message", CASES)
def test_named_with_its_line(message, suffix, tmp_path):
    (path := tmp_path / f"net{suffix}").write_text("old")
    line = CASES[message].__code__.co_firstlineno
    with pytest.raises(froog.TraceError, match=f"^export: .*test_refusals.py:{line} .*{message}"):
        froog.export(CASES[message], (X,), path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


def test_a_module_in_training_mode_gets_advice_and_keeps_its_state(tmp_path):
    with pytest.raises(froog.TraceError, match=r"eval\(\)"):
        froog.export(norm := nn.BatchNorm1d(3), (X,), tmp_path / "net.onnx")
    assert norm.training and norm.running_mean.tolist() == [0, 0, 0]


@pytest.mark.parametrize("suffix", [".onnx", ".c"])
def test_a_failed_write_leaves_the_old_files(suffix, tmp_path, monkeypatch):
    def full(*_):
        raise OSError("the disk is full")

    froog.export(froog.exp, (X,), tmp_path / f"net{suffix}")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="disk is full"):
        froog.export(froog.sum, (X,), tmp_path / f"net{suffix}")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("function", "inputs", "name", "options", "message"),
    [
        (froog.exp, (X,), "net.pt", {}, "must end in .onnx or .c"),
        (froog.exp, X, "net.c", {}, r"a tuple, such as \(x,\)"),
        (3, (X,), "net.c", {}, "a function or a module"),
        (lambda x: None, (X,), "net.c", {}, "gives no tensor"),
        (froog.exp, (X,), "net.c", {"dynamic_axes": {0: [0]}}, "fixed shapes"),
        (froog.exp, (X,), "net.c", {"threads": 0}, "from 1 to 256"),
    ],
)
def test_bad_arguments(function, inputs, name, options, message, tmp_path):
    with pytest.raises((TypeError, ValueError), match=message):
        froog.export(function, inputs, tmp_path / name, **options)
