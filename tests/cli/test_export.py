"""`froog export`."""

import json

import numpy as np
import pytest
from export_support import assert_same, built, eager, session

from froog import cli, models


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    models.save(model := models.MLP(), "mlp.safetensors")
    return model


def test_to_onnx_and_from_there_to_c(saved, tmp_path, capsys):
    x = np.random.rand(3, 1, 28, 28).astype(np.float32)
    assert cli.main(["export", "mlp.safetensors", "net.onnx", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["inputs"][0]["shape"] == ["batch", 1, 28, 28]
    assert_same(session("net.onnx")(x), eager(saved, x))
    assert cli.main(["export", "--weights", "net.onnx", "--out", "net.c", "--batch-size", "3"]) == 0
    assert "float32[3, 1, 28, 28]" in capsys.readouterr().out
    assert built(tmp_path / "net.c", "-O0")(x, y := np.empty((3, 10), np.float32)) == 0
    assert_same([y], eager(saved, x))


def test_a_language_model_takes_any_length(saved):
    models.save(
        model := models.GPT2(vocabulary=30, context=12, width=8, layers=1, heads=2), "gpt.safetensors"
    )
    assert cli.main(["export", "gpt.safetensors"]) == 0
    tokens = np.random.randint(30, size=(2, 11))
    assert_same(session("model.onnx")(tokens), eager(model.eval(), tokens))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "give one model"),
        ("mlp.safetensors net.txt", "must end in"),
        ("a.onnx a.onnx", "the model itself"),
    ]
    + [("missing.safetensors", "missing.safetensors")],
)
def test_bad_input(arguments, message, saved, capsys):
    assert cli.main(["export", *arguments.split()]) == 1
    assert message in capsys.readouterr().err
