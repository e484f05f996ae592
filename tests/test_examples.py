"""Each example runs as a script, and gives what it promises."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import need

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def example(tmp_path):
    def run(name, *arguments):
        command = [sys.executable, EXAMPLES / f"{name}.py", *arguments]
        env = {**os.environ, "MPLBACKEND": "agg"}
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def accuracy(output):
    return float(re.search(r"test accuracy ([\d.]+)%", output)[1])


def test_linear_regression(example, tmp_path):
    need("matplotlib")
    found, exact = re.findall(r"y = .*", example("linear_regression"))
    assert found == exact and (tmp_path / "linear_regression.png").stat().st_size > 10_000


def test_mnist_mlp(example):
    assert accuracy(example("mnist_mlp")) > 90


def test_mnist_convnet(example):
    assert accuracy(example("mnist_convnet", "--epochs", "2")) > 92


def test_custom_operation(example):
    output = example("custom_operation")
    assert "[-1.0, -0.5, 0.25, 1.0]" in output and re.findall("True|False", output) == ["True", "False"]


def test_neural_ode(example):
    first, *_, last = map(float, re.findall(r"loss ([\d.]+)", example("neural_ode", "--steps", "200")))
    assert last < first / 2.5


@pytest.mark.thorough
def test_physics_informed(example, tmp_path):
    need("matplotlib")
    assert float(re.search(r"largest error ([\d.]+)", example("physics_informed"))[1]) < 0.02
    assert (tmp_path / "physics_informed.png").stat().st_size > 10_000


def test_sentence_embeddings(example):
    need("tokenizers")
    best = example("sentence_embeddings").splitlines()[0]
    assert best.startswith("0.533  Frogs catch flies")


def test_char_gpt(example, tmp_path):
    (tmp_path / "text.txt").write_text("the frog sat on a log. " * 20)
    output = example("char_gpt", "text.txt", "--steps", "80")
    first, last = map(float, re.findall(r"loss ([\d.]+)", output))
    assert last < first / 5 and output.count("frog") > 3


@pytest.mark.thorough
def test_digits_in_c(example):
    assert accuracy(example("digits_in_c", "--epochs", "2")) > 92


@pytest.mark.thorough
def test_onnx_finetune(example):
    need("onnx")
    output = example("onnx_finetune", "--steps", "8")
    first, last = map(float, re.findall(r"\d\.\d+", output))
    assert last < first / 2 and re.findall(r"(\w+): ", output) == ["billing", "bug"]


def test_gaussian_process(example, tmp_path):
    need("matplotlib")
    noise = float(re.search(r"noise ([\d.]+)", example("gaussian_process"))[1])
    assert 0.15 < noise < 0.25 and (tmp_path / "gaussian_process.png").stat().st_size > 10_000


@pytest.mark.thorough
def test_vae(example, tmp_path):
    need("matplotlib")
    first, *_, last = map(float, re.findall(r"loss ([\d.]+)", example("vae", "--epochs", "5")))
    assert last < 190 < first and (tmp_path / "vae.png").stat().st_size > 10_000
